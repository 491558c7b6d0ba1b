"""A regression's inputs as a table, at the fit and again for new data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import xarray as xr

from xfda.chunked import Field, Table
from xfda.inputs.arrays import Named, aligned, coordinates, plain_labels, with_distinct_names
from xfda.inputs.clusters import CLUSTER_ROLES, groupings
from xfda.inputs.dims import Dims, Sizes, cells_and_samples
from xfda.inputs.grids import Grid
from xfda.inputs.namesakes import TRANSFORMED
from xfda.inputs.series import Timeline
from xfda.inputs.times import Clock, is_times
from xfda.inputs.values import is_categorical, numeric
from xfda.inputs.variables import Variable, categorical_variable, group_variable
from xfda.numerics.engine.design import INTERCEPT
from xfda.numerics.inference.dependence import Dependence
from xfda.warning import warn

LOST_TO_GAPS = 0.25
"""Seasons cut from a series lose a smaller share of their times than this to their lags."""


@dataclass(frozen=True)
class Input:
    """An array, with its grid if it is a curve or, with `weighs`, the weights of one.

    With `labels`, its values name groups. With a `timeline` it is a series, on a grid of lags.
    """

    item: Named
    grid: Grid | None = None
    weighs: bool = False
    labels: bool = False
    timeline: Timeline | None = None

    def is_same_as(self, other: "Input") -> bool:
        """Whether terms can share them. Each curve stands alone."""
        mine, theirs = self.item.array, other.item.array
        same = mine.variable is theirs.variable
        if self.grid or other.grid:
            return same and self.weighs and other.weighs
        return (
            self.labels == other.labels
            and mine.name == theirs.name
            and (same or mine.equals(theirs))
        )


@dataclass(frozen=True)
class Formula:
    """What a fit remembers of its inputs.

    Attributes
    ----------
    extras
        By role, those of "weights", "offset", "trials" and `CLUSTER_ROLES` that were given.
    serial
        The coordinate of dates along which errors were allowed to be correlated.
    cutoff
        That of Conley errors, in km.
    """

    response: Variable | None
    predictors: tuple[Variable, ...]
    sample_dims: tuple[Hashable, ...]
    intercept: bool = False
    extras: Mapping[str, Variable] = field(default_factory=dict)
    serial: str | None = None
    cutoff: float | None = None

    @property
    def curves(self) -> list[Variable]:
        return [each for each in self.predictors if each.grid and not each.weighting]

    @property
    def variables(self) -> list[Variable]:
        """The response, if any, and the predictors that new data has to hold."""
        given = [each for each in self.predictors if each.weighting != "kept"]
        return [*([] if self.response is None else [self.response]), *given]

    @property
    def grids(self) -> list[Grid]:
        """The grid of the response, if it has one, and of each curve."""
        return [each.grid for each in self.variables if each.grid and not each.weighting]

    @property
    def grid_dims(self) -> list[Hashable]:
        return [dim for grid in self.grids for dim in grid.dims]

    def variable(self, name: str) -> Variable:
        return next(each for each in self.predictors if each.name == name)


@dataclass(frozen=True)
class Frame:
    """Data that is ready to fit. `coords` label its cells and samples."""

    formula: Formula
    table: Table
    coords: xr.Coordinates
    dependence: Dependence = field(default_factory=Dependence)

    def cell_labels(self) -> xr.DataArray:
        """An array of nothing over the cells, with their labels."""
        cells = self.table.cells
        labels = {
            dim: plain_labels(self.coords.variables[dim]) for dim in cells if dim in self.coords
        }
        return xr.DataArray(np.broadcast_to(0, tuple(cells.values())), labels, list(cells))


def build_frame(
    response: Input | None,
    predictors: Sequence[Input],
    *,
    sample_dims: Dims | None,
    intercept: bool = False,
    extras: Mapping[str, Named] | None = None,
    robust: bool = False,
) -> Frame:
    """Check and line up a model's inputs.

    With `robust`, the samples are also grouped by how their errors may be correlated.
    """
    extras = extras or {}
    modelled = [*predictors, *([] if response is None else [response])]
    items = with_distinct_names([each.item for each in modelled]) + list(extras.values())
    if response and any(
        e.timeline and e.item.array.identical(response.item.array) for e in predictors
    ):
        # A series that is regressed on its own past is one variable of new data.
        items[len(predictors)] = response.item
    grids = [each.grid for each in modelled] + [None] * len(extras)
    grid_dims = [dim for grid in grids if grid is not None for dim in grid.dims]
    for item, grid in zip(items, grids, strict=True):
        check_grid_dims(item, grid, grid_dims)
    _check_shared_dims(
        [(e.item, axis) for e in modelled if e.grid and not e.weighs for axis in e.grid.axes]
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
    scalar_response = items[lead] if response is not None and response.grid is None else None
    shaping = [item for item, grid in zip(items, grids, strict=True) if grid] + items[lead:]
    variables = []
    for item, each in zip(items, predictors, strict=False):
        _check_varies(item, items[lead], shaping, cells, samples)
        if each.weighs:
            mask = "mask" if item.array.dtype.kind == "b" else "numbers"
            weighting = mask if samples.keys() & set(item.dims) else "kept"
            variables.append(replace(Variable.of(item, each.grid), weighting=weighting))
        elif (line := each.timeline) is not None:
            series = {"series": str(line.dim), "step": line.step, "timed": line.timed}
            variables.append(replace(Variable.of(item, each.grid), **series))  # type: ignore[arg-type]
        elif each.labels:
            variables.append(group_variable(item))
        elif each.grid is None and is_times(item.array.variable):
            clock = Clock.in_days(item.array.variable.to_base_variable().compute())
            variables.append(replace(Variable.of(item, None), units=None, clock=clock))
        elif each.grid is None and is_categorical(item.array):
            used = _used_samples(scalar_response, given.get("weights"))
            variables.append(categorical_variable(item, used))
        else:
            variables.append(Variable.of(item, each.grid))
    # Those that the fit keeps come last, where a prediction adds them to the new data's.
    pairs = sorted(
        zip(map(_noted, variables, items), items, strict=False),
        key=lambda p: p[0].weighting == "kept",
    )
    fields = [variable.field(item, strict=False) for variable, item in pairs]
    outcome = (
        None if response is None else _noted(Variable.of(items[lead], grids[lead]), items[lead])
    )
    fields += [outcome.field(items[lead], "response")] if outcome else []
    roles = {role: _noted(Variable(item.name), item) for role, item in given.items()}
    fields += [roles[role].field(given[role], role) for role in given if role not in CLUSTER_ROLES]
    fields += _histories(pairs)

    table = Table(tuple(fields), cells, samples)
    weighed = partial(_used_samples, None, given.get("weights"))
    grouped = groupings(items, samples, given, weighed, robust)
    cutoff = given["cutoff"].array.item() if "cutoff" in given else None
    ordered = tuple(variable for variable, _ in pairs)
    return Frame(
        Formula(outcome, ordered, tuple(samples), intercept, roles, grouped.serial, cutoff),
        table.with_fields(*grouped.fields),
        coordinates([items[lead], *items], table.sizes),
        grouped.dependence,
    )


def _noted(variable: Variable, item: Named) -> Variable:
    """A transformed variable that has been given a name of its own, such as z_2, needs no note."""
    transformed = TRANSFORMED in item.array.attrs and variable.source == str(item.array.name)
    return replace(variable, transformed=transformed)


def _histories(predictors: Sequence[tuple[Variable, Named]]) -> list[Field]:
    """For each series, NaN at the times whose past is not on its axis. They lack no value that
    could have been there, so they are dropped without the warning for gaps in curves."""
    fields = []
    for variable, item in (pair for pair in predictors if pair[0].series):
        windows = variable.windows(item)
        lacking, at_start = (~windows.complete).mean(), len(windows.lags) / len(windows.ticks)
        if lacking - at_start > LOST_TO_GAPS:
            warn(
                f"{lacking:.0%} of the times of {item.name!r} are left out, because their lags "
                f"reach across a gap in {variable.series!r}. To have short gaps filled, reindex "
                "the data to a whole time axis."
            )
        known = xr.Variable(variable.series, np.where(windows.complete, 0, np.nan))
        fields.append(Field(f"past of {variable.name}", known))
    return fields


def check_grid_dims(item: Named, grid: Grid | None, grid_dims: Sequence[Hashable]) -> None:
    own = () if grid is None else grid.dims
    if stray := [dim for dim in item.dims if dim in grid_dims and dim not in own]:
        raise ValueError(
            f"{item.name!r} varies along the grid dim {stray[0]!r}, but must have one value for "
            f"each sample. Reduce it over {stray[0]!r}, or pass it as a curve."
        )


def _check_shared_dims(curves: Sequence[tuple[Named, Grid]]) -> None:
    for item, grid in curves:
        other, first = next(pair for pair in curves if pair[1].dim == grid.dim)
        # A map may number a longitude otherwise than a curve does.
        if grid.coordinate is not None and grid.coordinate.equals(first.coordinate):
            continue
        if not first.has_points_of(grid) or (first.order != grid.order).any():
            raise ValueError(
                f"{other.name!r} and {item.name!r} have different points along {grid.dim!r}. Give "
                "them the same coordinate, or rename the dim in one of them."
            )


def _check_varies(
    item: Named, lead: Named, shaping: Sequence[Named], cells: Sizes, samples: Sizes
) -> None:
    """Cells come from the inputs in `shaping`: a covariate alone makes none."""
    own = [dim for dim in item.dims if dim in cells and dim not in lead.dims]
    if own and not samples.keys() & set(item.dims):
        raise ValueError(
            f"{item.name!r} lies along {own}, but the samples of {lead.name!r} lie along "
            f"{list(samples)}. Rename the dim, so that their samples can be matched."
        )
    if stray := [dim for dim in own if not any(dim in other.dims for other in shaping)]:
        raise ValueError(
            f"{item.name!r} has the dim {stray[0]!r}, which {lead.name!r} lacks. For one covariate "
            f"for each entry, pass list(da.transpose({stray[0]!r}, ...)), or for a spline basis an "
            "xfda.terms.Smooth. For a separate fit with each, give the response that dim too, "
            "with broadcast_like."
        )


def _used_samples(response: Named | None, weights: Named | None) -> xr.Variable | None:
    """Where there is a response and a positive weight; None for everywhere. This reads both."""
    masks = []
    if response is not None:
        masks.append(numeric(response).to_base_variable().compute().notnull())
    if weights is not None:
        masks.append(numeric(weights).to_base_variable().compute() > 0)
    return masks[0] & masks[-1] if masks else None
