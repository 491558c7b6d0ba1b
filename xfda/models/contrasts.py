"""Changes in a fit's predictions for new samples, alone or averaged, with their errors."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import scipy
import xarray as xr

from xfda.chunked import Field, Output, Table, map_samples, sum_samples
from xfda.inputs.arrays import Named, Source, aligned, as_list, labels_of, look_up
from xfda.inputs.new_data import NewData, NewSamples, find_variables, samples_of
from xfda.inputs.variables import Variable
from xfda.inputs.watching import compared
from xfda.models.beyond import outrun_message, splines_outrun
from xfda.models.regression import Regression
from xfda.numerics.blocks import Arrays, Block
from xfda.numerics.engine.contrasts import BASELINE, Reading, WeightedSums
from xfda.numerics.inference.linear_functions import Linearised
from xfda.results.labels import Entry, along, labelled
from xfda.results.samples import with_state

Quantity = Callable[[Block], Linearised]
Extras = Mapping[str, Named]
"""More numbers for each sample, by their roles in a block."""

MAX_LEVEL_SUMS = 2**27
"""Means times the coefficients of levels: 1 GB."""

_KEYS = ("estimate", "error", "lower", "upper")
_POINT, _COLUMN, _LEVEL = "xfda_point", "xfda_column", "xfda_level"


@dataclass(frozen=True)
class Means:
    """A quantity's weighted means, as Variables named like the fields of `WeightedSums`."""

    variables: xr.Dataset
    samples: NewSamples

    def less(self, other: "Means", over: Sequence[Hashable]) -> "Means":
        """The differences, averaged over more dims where both sides have a mean."""
        mine, theirs = self.variables, other.variables
        for dim in set(mine["estimate"].dims) & set(theirs.dims) - {_POINT}:
            pair = Named("new", mine["estimate"], None), Named("baseline", theirs["estimate"], None)
            if dim in (in_order := aligned(pair, [dim])[1].array).indexes:
                theirs = theirs.sel({dim: in_order.indexes[dim]})
        found = mine - theirs
        weights = mine["weight"].where(found["estimate"].notnull(), 0)
        whole = weights.max(_POINT) if _POINT in weights.dims else weights

        def mean(values: xr.DataArray) -> xr.DataArray:
            own = weights if _POINT in values.dims else whole
            return (values * own).sum(over) / own.sum(over).where(lambda total: total > 0)

        found = found.map(mean) if over else found
        return replace(self, variables=found.assign(levels=found["levels"].fillna(0)))


@dataclass(frozen=True)
class Question:
    """A quantity of new samples, asked of a fit. The answer has the variables in `_KEYS`."""

    model: Regression
    reading: Reading
    confidence: float

    @classmethod
    def of(cls, model: Regression, link: str, levels_differ: bool, confidence: float) -> "Question":
        with_levels = bool(model.groups) and (levels_differ or link != "identity")
        reading = Reading(model.model, model.linearised, model.variance_of_rows, link, with_levels)
        return cls(model, reading, confidence)

    def samples(self, new: NewData, extras: Extras, baseline: NewData | None = None) -> NewSamples:
        roles = self.model.roles()
        variables = [variable for _, variable in roles]
        items = find_variables(variables, new)
        if baseline is not None:
            items += find_variables(variables, baseline)
            roles += [
                (BASELINE + (str(i) if role == "predictor" else role), variable)
                for i, (role, variable) in enumerate(roles)
            ]
        roles += [(role, Variable(item.name)) for role, item in extras.items()]
        return samples_of(roles, [*items, *extras.values()], self.model.fit.cells)

    def each(self, quantity: Quantity, samples: NewSamples) -> xr.Dataset:
        grid = self.model.response.grid
        output = Output({_POINT: grid.size} if grid else {})
        table = self._table(samples, "predict", "interval")
        function = partial(_limits, self.reading, compared(table, quantity), self.confidence)
        arrays = map_samples(table, function, dict.fromkeys(_KEYS, output))
        entries = dict.fromkeys(_KEYS, Entry(along(grid), ""))
        found = labelled(entries, arrays, list(table.sizes), samples.coords)
        return found.transpose(*samples.dims, ...)

    def means(
        self,
        quantity: Quantity,
        samples: NewSamples,
        over: Sequence[Hashable],
        weights_as: str | None = None,
    ) -> Means:
        """The sample dims that are kept count as cells for this. `weights_as` is `compared`'s."""
        self.check_over(samples, over)
        grid = self.model.response.grid
        # The covariance is the largest part of a fit, and each mean would get a copy of it.
        state = "interval" if self.reading.with_levels or grid else "predict"
        table = self._table(samples, "predict", state)
        kept = {dim: size for dim, size in table.samples.items() if dim not in over}
        summed = {dim: size for dim, size in table.samples.items() if dim in over}
        table = replace(table, cells={**table.cells, **kept}, samples=summed)
        n_levels = self.model.model.design.groups.size * self.reading.with_levels
        if table.n_cells * n_levels > MAX_LEVEL_SUMS:
            raise ValueError(
                f"{table.n_cells:,} means that each depend on {n_levels:,} effects of levels pass "
                f"the limit of {MAX_LEVEL_SUMS:,} in all. Average over more dims, or select fewer."
            )
        points: dict[Hashable, int] = {_POINT: grid.size} if grid else {}
        *by_point, n_columns = self.model.row_shape
        rows = points if by_point else {}
        cores = {"weight": points, "row_weight": rows, "estimate": points, "centre": points}
        cores |= {"rows": {**rows, _COLUMN: n_columns}, "levels": {_LEVEL: n_levels}}
        outputs = {name: Output(core) for name, core in cores.items()}
        sums = sum_samples(table, compared(table, partial(_summed, quantity), weights_as), outputs)
        coords = samples.coords.to_dataset().drop_dims(over, errors="ignore").coords
        found = xr.Dataset({k: ([*table.cells, *cores[k]], v) for k, v in sums.items()}, coords)
        weight, row_weight = (found[k].where(found[k] > 0) for k in ("weight", "row_weight"))
        found["estimate"], found["centre"] = found["estimate"] / weight, found["centre"] / weight
        found["rows"] = found["rows"] / row_weight
        found["levels"] = (found["levels"] / row_weight.max(list(rows))).fillna(0)
        return Means(found if kept else found.compute(), samples)

    def of_means(self, means: Means) -> xr.Dataset:
        found, cells = means.variables, means.samples.table.cells
        own = (_POINT, _COLUMN, _LEVEL)
        fields = tuple(
            Field(name, found[name].variable, tuple(d for d in found[name].dims if d in own))
            for name in ("estimate", "centre", "rows", *["levels"] * self.reading.with_levels)
        )
        kept = {d: n for d, n in found["estimate"].sizes.items() if d not in (*cells, *own)}
        dims = tuple(dict.fromkeys([*(d for d in means.samples.dims if d in found.dims), *kept]))
        table = Table(fields, cells, kept)
        return self.each(
            _stored, replace(means.samples, table=table, coords=found.coords, dims=dims)
        )

    def _table(self, samples: NewSamples, *uses: Any) -> Table:
        model, derived = self.model, 3 * math.prod(self.model.row_shape)
        state = model.model.schema.names(*uses)
        return with_state(model.fit, samples, state, list(model.kept), derived)

    def check_over(self, samples: NewSamples, over: Sequence[Hashable]) -> None:
        if cells := [dim for dim in over if dim in samples.table.cells]:
            raise ValueError(
                f"over= has {cells}, along which the fit has separate cells. The correlation of "
                "their errors is unknown: average the result yourself for the estimate alone, or "
                "fit one model with those dims among sample_dims."
            )
        if unknown := [dim for dim in over if dim not in samples.table.samples]:
            raise ValueError(
                f"over= has {unknown}, but the samples lie along {list(samples.table.samples)}."
            )


def contrast_of(
    model: Regression,
    new: NewData,
    baseline: NewData,
    over: Sequence[Hashable],
    weights: Source | None,
    link: str,
    confidence: float,
) -> xr.Dataset:
    """Samples are paired, but for the averaged dims along which their labels differ."""
    variables, groups = [variable for _, variable in model.roles()], model.model.design.groups
    sides = [find_variables(variables, each) for each in (new, baseline)]
    labels = {dim: [_labels_along(side, dim) for side in sides] for dim in over}
    apart = [dim for dim, (mine, theirs) in labels.items() if mine and theirs and mine != theirs]
    changed = {
        variable.name
        for variable, mine, theirs in zip(variables, *sides, strict=True)
        if (variable.grid is None and not mine.array.equals(theirs.array))
    }
    for data in (new, baseline):
        if outrun := [v for v in splines_outrun(model, data, variables) if v.name in changed]:
            raise ValueError(outrun_message(outrun[0]))
    grouping = {name for term in groups.terms for name in term.inputs}
    question = Question.of(model, link, bool(apart or changed & grouping), confidence)
    reading = question.reading
    if not over:
        return question.each(reading.difference, question.samples(new, {}, baseline))
    if not apart:
        samples = question.samples(new, _weights(weights, new), baseline)
        return question.of_means(question.means(reading.difference, samples, over))
    if isinstance(weights, xr.DataArray) and set(weights.dims) & set(apart):
        raise ValueError(
            f"new and baseline have different labels along {apart}, and so need their own weights. "
            "Put those in each Dataset, and give their name."
        )
    mine, theirs = (
        question.means(reading.prediction, question.samples(data, _weights(weights, data)), apart)
        for data in (new, baseline)
    )
    question.check_over(mine.samples, over)
    return question.of_means(mine.less(theirs, [dim for dim in over if dim not in apart]))


def _weights(source: Source | None, data: NewData) -> Extras:
    if isinstance(source, str):
        source = look_up(source, [data] if isinstance(data, xr.Dataset) else as_list(data))  # type: ignore[arg-type]
    return {} if source is None else {"weights": Named.of(source, "weights")}


def _labels_along(items: Sequence[Named], dim: Hashable) -> set[object] | None:
    having = [item.array for item in items if dim in item.dims]
    labels = next((found for a in having if (found := labels_of(a, dim)) is not None), None)
    return None if not having else set(range(having[0].sizes[dim]) if labels is None else labels)


def _limits(reading: Reading, quantity: Quantity, confidence: float, block: Block) -> Arrays:
    return reading.limits(quantity(block), block, confidence)


def _summed(quantity: Quantity, block: Block) -> WeightedSums:
    return WeightedSums.of(quantity(block), block.weights)


def _stored(block: Block) -> Linearised:
    estimate, centre, rows = (block.named[name] for name in ("estimate", "centre", "rows"))
    levels = block.named.get("levels")
    sparse = (
        None if levels is None else scipy.sparse.csr_array(levels.reshape(-1, levels.shape[-1]))
    )
    return Linearised(estimate, centre, rows, sparse)
