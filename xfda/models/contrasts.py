"""Changes in a fit's predictions for new samples, alone or averaged, with their errors."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import scipy
import xarray as xr

from xfda.chunked import Field, Output, Table, map_samples, sum_samples
from xfda.inputs.arrays import Named, labels_of
from xfda.inputs.new_data import NewData, NewSamples, find_variables, samples_of
from xfda.inputs.variables import Variable
from xfda.inputs.watching import compared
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
        self._check_over(samples, over)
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

    def _check_over(self, samples: NewSamples, over: Sequence[Hashable]) -> None:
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
    weights: Named | None,
    link: str,
    confidence: float,
) -> xr.Dataset:
    """Samples are paired, unless their labels differ along a dim that is averaged."""
    variables, groups = model.formula.variables[1:], model.model.design.groups
    sides = [find_variables([v for _, v in model.roles()], each) for each in (new, baseline)]
    paired = all(_labels_along(sides[0], dim) == _labels_along(sides[1], dim) for dim in over)
    grouping = {name for term in groups.terms for name in term.inputs}
    levels_differ = not paired or any(
        variable.name in grouping and not mine.array.equals(theirs.array)
        for variable, mine, theirs in zip(variables, *sides, strict=False)
    )
    question = Question.of(model, link, levels_differ, confidence)
    reading, extras = question.reading, {} if weights is None else {"weights": weights}
    if not over:
        return question.each(reading.difference, question.samples(new, {}, baseline))
    if paired:
        samples = question.samples(new, extras, baseline)
        return question.of_means(question.means(reading.difference, samples, over))
    means = []
    for data, items in zip((new, baseline), sides, strict=True):
        own = [dim for dim in over if any(dim in item.dims for item in items)]
        samples = question.samples(data, extras)
        own += [dim for dim in over if dim not in own and dim in samples.table.sizes]
        means.append(question.means(reading.prediction, samples, own))
    with xr.set_options(arithmetic_join="exact"):
        return question.of_means(Means(means[0].variables - means[1].variables, means[0].samples))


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
