"""A regression's inputs as a table, at the fit and again for new data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from xfda.chunked import Field, Table
from xfda.inputs.arrays import Named, aligned, coordinates, plain_labels, with_distinct_names
from xfda.inputs.clusters import cluster_fields, date_coordinate, date_runs, group_codes
from xfda.inputs.dims import Dims, Sizes, cells_and_samples
from xfda.inputs.grids import Grid
from xfda.inputs.values import is_categorical, numeric
from xfda.inputs.variables import Variable, categorical_variable

INTERCEPT = "intercept"


@dataclass(frozen=True)
class Formula:
    """What a fit remembers of its inputs.

    Attributes
    ----------
    extras
        By role, those of "weights", "cluster", "offset" and "trials" that were given.
    serial
        The coordinate of dates along which errors were allowed to be correlated.
    """

    response: Variable | None
    predictors: tuple[Variable, ...]
    sample_dims: tuple[Hashable, ...]
    intercept: bool = False
    extras: Mapping[str, Variable] = field(default_factory=dict)
    serial: str | None = None

    @property
    def curves(self) -> list[Variable]:
        return [term for term in self.predictors if term.grid is not None]

    @property
    def covariates(self) -> list[Variable]:
        return [term for term in self.predictors if term.grid is None]

    @property
    def n_covariates(self) -> int:
        """The number of coefficients that the covariates have."""
        return sum(len(term.labels) for term in self.covariates)

    @property
    def terms(self) -> list[Variable]:
        return [*([] if self.response is None else [self.response]), *self.predictors]

    @property
    def grids(self) -> list[Grid]:
        """The grid of each term that has one, the response's first."""
        return [term.grid for term in self.terms if term.grid is not None]

    def labels(self, terms: Sequence[Variable]) -> list[str]:
        """The labels of the intercept, if any, and of the terms' coefficients."""
        return [INTERCEPT] * self.intercept + [label for term in terms for label in term.labels]


@dataclass(frozen=True)
class Design:
    """Data that is ready to fit. `coords` label its cells and samples."""

    formula: Formula
    table: Table
    coords: xr.Coordinates

    def cell_labels(self) -> xr.DataArray:
        """An array of nothing over the cells, with their labels."""
        cells = self.table.cells
        labels = {
            dim: plain_labels(self.coords.variables[dim]) for dim in cells if dim in self.coords
        }
        return xr.DataArray(np.broadcast_to(0, tuple(cells.values())), labels, list(cells))

    @property
    def clustered(self) -> bool:
        return any(field.role == "cluster" for field in self.table.fields)


def build_design(
    response: tuple[Named, Grid | None] | None,
    predictors: Sequence[tuple[Named, Grid | None]],
    *,
    sample_dims: Dims | None,
    intercept: bool = False,
    extras: Mapping[str, Named] | None = None,
    robust: bool = False,
) -> Design:
    """Check and line up a model's inputs, each given with its grid if it is a curve.

    With `robust`, samples that are dates and have no clusters are grouped into runs.
    """
    extras = extras or {}
    modelled = [*predictors, *([] if response is None else [response])]
    items = with_distinct_names([item for item, _ in modelled]) + list(extras.values())
    grids = [grid for _, grid in modelled] + [None] * len(extras)
    grid_dims = [grid.dim for grid in grids if grid is not None]
    for item, grid in zip(items, grids, strict=True):
        check_grid_dims(item, grid, grid_dims)
    _check_shared_dims(
        [(i, grid) for i, grid in zip(items, grids, strict=True) if grid is not None]
    )
    if intercept and any(item.name == INTERCEPT for item in items[: len(predictors)]):
        raise ValueError(
            f"The name {INTERCEPT!r} is taken by the model's own. Rename the variable."
        )

    # The response leads: it decides the order of dims and of labels.
    lead = 0 if response is None else len(predictors)
    cells, samples = cells_and_samples([items[lead], *items], grid_dims, sample_dims)
    items = aligned([items[lead], *items], [*cells, *samples])[1:]
    given = dict(zip(extras, items[len(modelled) :], strict=True))
    for item in items[: len(predictors)]:
        _check_varies(item, items[lead], cells, samples)
    scalar_response = items[lead] if response is not None and response[1] is None else None
    terms: list[Variable] = []
    for item, grid in zip(items[: len(predictors)], grids, strict=False):
        if grid is not None or not is_categorical(item.array):
            terms.append(Variable.of(item, grid))
            continue
        # Without an intercept, the first categorical predictor keeps all its levels.
        baseline = intercept or any(term.levels for term in terms)
        used = _used_samples(scalar_response, given.get("weights"))
        terms.append(categorical_variable(item, used, baseline=baseline))
    fields = [
        f for term, item in zip(terms, items, strict=False) for f in term.fields(item, strict=False)
    ]
    response_term = None
    if response is not None:
        response_term = Variable.of(items[lead], grids[lead])
        fields += response_term.fields(items[lead], "response")
    extra_terms = {role: Variable(item.name) for role, item in given.items()}
    for role in given.keys() - {"cluster"}:
        fields += extra_terms[role].fields(given[role], role)

    table = Table(tuple(fields), cells, samples)
    serial, cluster = _clusters(table, items, given, robust)
    formula = Formula(response_term, tuple(terms), tuple(samples), intercept, extra_terms, serial)
    return Design(
        formula, table.with_fields(*cluster), coordinates([items[lead], *items], table.sizes)
    )


def check_grid_dims(item: Named, grid: Grid | None, grid_dims: Sequence[Hashable]) -> None:
    own = None if grid is None else grid.dim
    if stray := [dim for dim in item.dims if dim in grid_dims and dim != own]:
        raise ValueError(
            f"{item.name!r} varies along the grid dim {stray[0]!r}, but must have one value for "
            f"each sample. Reduce it over {stray[0]!r}, or pass it as a curve."
        )


def _check_shared_dims(curves: Sequence[tuple[Named, Grid]]) -> None:
    for item, grid in curves:
        other, first = next(pair for pair in curves if pair[1].dim == grid.dim)
        if not first.has_points_of(grid) or (first.order != grid.order).any():
            raise ValueError(
                f"{other.name!r} and {item.name!r} have different points along {grid.dim!r}. Give "
                "them the same coordinate, or rename the dim in one of them."
            )


def _check_varies(item: Named, lead: Named, cells: Sizes, samples: Sizes) -> None:
    own = [dim for dim in item.dims if dim in cells and dim not in lead.dims]
    if own and not samples.keys() & set(item.dims):
        raise ValueError(
            f"{item.name!r} lies along {own}, but the samples of {lead.name!r} lie along "
            f"{list(samples)}. Rename the dim, so that their samples can be matched."
        )


def _used_samples(response: Named | None, weights: Named | None) -> xr.Variable | None:
    """Where there is a response and a positive weight; None for everywhere. This reads both."""
    masks = []
    if response is not None:
        masks.append(numeric(response).to_base_variable().compute().notnull())
    if weights is not None:
        masks.append(numeric(weights).to_base_variable().compute() > 0)
    return masks[0] & masks[-1] if masks else None


def _clusters(
    table: Table, items: Sequence[Named], given: Mapping[str, Named], robust: bool
) -> tuple[str | None, list[Field]]:
    cluster = given.get("cluster")
    if cluster is not None:
        if not robust:
            raise ValueError("se='model' assumes independent errors. Leave out se= or cluster=.")
        groups = group_codes(cluster, table.samples)
        if not groups.values.any():
            raise ValueError(f"{cluster.name!r} has one label; clustered errors need at least two.")
        return None, cluster_fields(groups, table.n_samples)
    dates = date_coordinate(items, table.samples) if robust else None
    if (
        dates is None
        or (codes := date_runs(dates, _used_samples(None, given.get("weights")))) is None
    ):
        return None, []
    return dates.name, cluster_fields(codes, table.n_samples)
