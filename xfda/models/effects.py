"""A term's effect or slope in every cell, labelled and in the data's own units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xfda.chunked import single_threaded_blas
from xfda.inputs.variables import Variable
from xfda.models.regression import Regression
from xfda.numerics.blocks import Array, Arrays
from xfda.numerics.inference.surfaces import Interval, Points
from xfda.numerics.terms.functional import Functional
from xfda.numerics.terms.protocol import ScalarTerm
from xfda.results.labels import Along, Entry, along, described, divide_units

Values = Sequence[Any] | Array | xr.DataArray

N_VALUES = {1: 101, 2: 41}
"""Along each axis, for a function of one variable and of two."""

MULTIPLIED = ("at 0", "per unit")
"""The labels of the two effects of a term that varies by a number."""


def effect_of(
    model: Regression,
    name: str | None,
    values: Values | None,
    interval: Interval | None,
    reference: Any = None,
) -> xr.Dataset:
    number = model.function_number(name)
    term, state = model.model.design.terms[number], model.record("predict", "report").states[number]
    variables = [model.formula.variable(each) for each in term.inputs]
    if isinstance(term, Functional):
        grid, per = variables[0].grid, [model.weight_units(number)]
        ticks = ticks_of(term.name, variables[:1], values, state.support[..., None, :])
    else:
        assert isinstance(term, ScalarTerm)
        grid, per = model.response.grid, []
        ticks = ticks_of(term.name, variables, values, term.support(state))
    numbers, shape = [each for each, _ in ticks], [len(each) for each, _ in ticks]
    at = np.stack(np.meshgrid(*numbers, indexing="ij")).reshape(len(ticks), -1)
    points = [grid.size] if grid else []
    if isinstance(term, Functional):
        within = (state.support[..., :1] <= at) & (at <= state.support[..., 1:])
    else:
        within = term.reaches(at, state)[:, None]
    within = within | np.zeros((model.fit.cells.size, *(points or [1]), 1), bool)

    dims = ["value", *(f"value_{i + 2}" for i in range(len(ticks) - 1))]
    axes = (*along(grid), *dims)
    asked = Points(at, _reference(term.name, variables[: len(ticks)], reference))
    found = evaluated(
        model, number, "effect", axes, per, asked, interval, within=within, shape=shape
    )
    inside = {"support": Entry(axes, "whether the training data reached this value")}
    found.update(model.fit.label(inside, {"support": within.reshape(-1, *points, *shape)}))
    for dim, variable, (_, labels) in zip(dims, variables, ticks, strict=False):
        attrs = described(variable.title, variable.units)
        found.coords[dim] = dim, labels, attrs
    return found


def _reference(name: str, variables: Sequence[Variable], reference: Any) -> Array | None:
    if reference is None:
        return None
    is_search = isinstance(reference, str) and not variables[0].clock
    if is_search or np.size(reference) != len(variables):
        raise ValueError(
            f"reference must be one value for each variable of {name!r}; got {reference!r}. "
            "For a curve's minimum, select one cell, and pass that cell's "
            "cumulative(reference='minimum').reference."
        )
    return np.array([numbers for numbers, _ in ticks_of(name, variables, reference, None)])


def ticks_of(
    name: str, variables: Sequence[Variable], values: Values | None, support: Array | None
) -> list[tuple[Array, Array]]:
    """For each variable, its values as numbers and as labels. `support` is (..., variables, 2)."""
    if values is not None:
        given: Any = [values] if len(variables) == 1 else values
        if not isinstance(given, list | tuple | np.ndarray) or len(given) != len(variables):
            raise ValueError(f"{name!r} needs values= for each of its variables, as a pair.")
        return [_given(*pair) for pair in zip(variables, given, strict=True)]
    if support is None:
        raise ValueError(f"{name!r} does not keep the range of its data. Give values=.")
    ticks, count = [], N_VALUES.get(len(variables), 11)
    for variable, limits in zip(variables, np.moveaxis(support, -2, 0), strict=True):
        seen = limits[~np.isnan(limits)]
        numbers = np.linspace(seen.min(), seen.max(), count) if seen.size else np.array([np.nan])
        ticks.append((numbers, variable.clock.times(numbers) if variable.clock else numbers))
    return ticks


def _given(variable: Variable, values: Any) -> tuple[Array, Array]:
    labels, clock = np.atleast_1d(values), variable.clock
    if labels.ndim > 1 or not labels.size:
        raise ValueError(f"values must be a list of one or more; got the shape {labels.shape}.")
    given = xr.Variable(
        "value", clock.parsed(labels) if clock and labels.dtype.kind == "U" else labels
    )
    numbers = variable.numbers(given)
    return numbers, given.values if clock else numbers


@single_threaded_blas()
def evaluated(
    model: Regression,
    number: int,
    name: str,
    axes: tuple[str | Along, ...],
    per: Sequence[str | None],
    at: Points | Array | None,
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
    for cell, own in model.fitted_cells(record):
        asked = asked if within is None else replace(asked, within=within[cell])
        for i, effect in enumerate(design.effects(number, own.states)):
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
    return by_effect(
        model, number, {key: Entry(axes, t, units) for key, t in names.items()}, arrays
    )


def answer_names(name: str, what: str) -> dict[str, tuple[str, str]]:
    """For each array of `Linearised.limits`, its variable's name and long name."""
    return {
        "estimate": (name, what),
        "error": (f"{name}_se", f"standard error of the {what}"),
        "lower": ("lower", f"lower limit of the {what}"),
        "upper": ("upper", f"upper limit of the {what}"),
    }


def by_effect(
    model: Regression, number: int, entries: Mapping[str, Entry], arrays: Arrays
) -> xr.Dataset:
    """Label (cells, effects, ...) arrays of a term. One with `by` gets a dim for its effects."""
    by = model.model.design.terms[number].by
    if by is None:
        return model.fit.label(entries, {key: values[:, 0] for key, values in arrays.items()})
    # The two effects of a number differ in their units.
    mixed = by.levels is None and model.formula.variable(by.name).units not in (None, "1")
    entries = {
        key: Entry((by.name, *entry.axes), entry.long_name, None if mixed else entry.units)
        for key, entry in entries.items()
    }
    labels = np.array(by.levels or MULTIPLIED, object)
    return model.fit.label(entries, arrays).assign_coords({by.name: labels})
