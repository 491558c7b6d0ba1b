"""A term's effect or slope in every cell, labelled and in the data's own units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xfda.chunked import single_threaded_blas
from xfda.inputs.variables import Variable
from xfda.models.regression import Regression
from xfda.numerics.blocks import Array
from xfda.numerics.inference.surfaces import Interval
from xfda.numerics.records import select
from xfda.numerics.status import Status
from xfda.numerics.terms.functional import Functional
from xfda.numerics.terms.protocol import ScalarTerm
from xfda.results.labels import Along, Entry, along, described, divide_units

Values = Sequence[Any] | Array | xr.DataArray

N_VALUES = {1: 101, 2: 41}
"""Along each axis, for a function of one variable and of two."""

MULTIPLIED = ("at 0", "per unit")
"""The labels of the two effects of a term that varies by a number."""


def effect_of(
    model: Regression, name: str | None, values: Values | None, interval: Interval | None
) -> xr.Dataset:
    number = model.function_number(name)
    term, state = model.model.design.terms[number], model.record("predict", "report").states[number]
    variables = [model.formula.variable(each) for each in term.inputs]
    grid, per = model.response.grid, []
    if isinstance(term, Functional):
        variables, grid, per = variables[:1], variables[0].grid, [model.weight_units(number)]
        support = state.support[:, :, None]
    else:
        assert isinstance(term, ScalarTerm)
        unknown = np.full((model.fit.cells.size, len(variables), 2), np.nan)
        support = (unknown if (known := term.support(state)) is None else known)[:, None]
    if values is not None and len(variables) > 1 and len(values) != len(variables):
        raise ValueError(f"{term.name!r} needs values= for each of its variables, as a pair.")
    given = [values] * len(variables) if values is None or len(variables) == 1 else list(values)
    ticks = [
        _ticks(variable, each, support[..., i, :], N_VALUES.get(len(variables), 11))
        for i, (variable, each) in enumerate(zip(variables, given, strict=True))
    ]
    at = np.stack(np.meshgrid(*ticks, indexing="ij")).reshape(len(ticks), -1)
    within = ((support[..., :1] <= at) & (at <= support[..., 1:])).all(2)
    if isinstance(term, ScalarTerm) and term.support(state) is None:
        within[:] = True

    dims = ["value", *(f"value_{i + 2}" for i in range(len(ticks) - 1))]
    axes, shape = (*along(grid), *dims), [len(each) for each in ticks]
    found = evaluated(model, number, "effect", axes, per, at, interval, within=within, shape=shape)
    inside = {"support": Entry(axes, "whether the training data reached this value")}
    within = np.repeat(within, grid.size // within.shape[1], 1) if grid else within[:, 0]
    found.update(model.fit.label(inside, {"support": within.reshape(*within.shape[:-1], *shape)}))
    for dim, variable, each in zip(dims, variables, ticks, strict=True):
        labels = variable.clock.times(each) if variable.clock else each
        found.coords[dim] = (
            dim,
            labels,
            described(variable.long_name or variable.name, variable.units),
        )
    return found


def _ticks(variable: Variable, values: Values | None, support: Array, count: int) -> Array:
    if values is not None:
        labels = np.atleast_1d(values)
        if variable.clock and labels.dtype.kind == "U":
            labels = labels.astype("M8[us]")
        return variable.numbers(xr.Variable("value", labels))
    seen = support[~np.isnan(support)]
    return np.linspace(seen.min(), seen.max(), count) if seen.size else np.array([np.nan])


@single_threaded_blas()
def evaluated(
    model: Regression,
    number: int,
    name: str,
    axes: tuple[str | Along, ...],
    per: Sequence[str | None],
    at: Array | None,
    interval: Interval | None,
    scale: float = 1.0,
    within: Array | None = None,
    shape: Sequence[int] = (),
) -> xr.Dataset:
    """An estimate and its error, and its limits if an `interval` is asked for.

    They are multiplied by `scale`, and are in the linear predictor's units divided by those in
    `per`. `shape` has the sizes of the axes that are not grids.
    """
    fit, design = model.fit, model.model.design
    term, effects = design.terms[number], design.effects(number)
    record, asked = model.record("predict", "interval", "report"), interval or Interval(0.95, False)
    shape = [*(axis.grid.size for axis in axes if isinstance(axis, Along)), *shape]
    estimate, error, half = np.full((3, fit.cells.size, len(effects), *shape), np.nan)
    for cell in np.flatnonzero(fit.arrays("status")["status"] == Status.OK).tolist():
        own = select(record, slice(cell, cell + 1))
        asked = asked if within is None else replace(asked, within=within[cell])
        for i, effect in enumerate(effects):
            found = model.evaluate(model.model, own, number, effect, at, asked)
            values = found.estimate, found.error, found.error * found.level
            for out, each in zip((estimate, error, half), values, strict=True):
                out[cell, i] = scale * each.reshape(shape)

    long_name, units = f"{name} of {term.name}", divide_units(model.link_units, *per)
    arrays = {name: estimate, f"{name}_se": error}
    names = {name: long_name, f"{name}_se": f"standard error of the {long_name}"}
    if interval is not None:
        arrays |= {"lower": estimate - half, "upper": estimate + half}
        names |= {side: f"{side} limit of {long_name}" for side in ("lower", "upper")}
    if term.by is None:
        entries = {key: Entry(axes, text, units) for key, text in names.items()}
        return fit.label(entries, {key: values[:, 0] for key, values in arrays.items()})
    entries = {key: Entry((term.by.name, *axes), text, units) for key, text in names.items()}
    labels = np.array(term.by.levels or MULTIPLIED, object)
    return fit.label(entries, arrays).assign_coords({term.by.name: labels})
