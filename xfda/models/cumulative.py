"""A curve's cumulative effect, labelled."""

from collections.abc import Mapping
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xfda.chunked import single_threaded_blas
from xfda.inputs.arrays import Named, aligned, plain_labels
from xfda.inputs.geography import LONGITUDE, eastward
from xfda.inputs.grids import Grid
from xfda.inputs.maps import MapGrid
from xfda.inputs.series import Timeline
from xfda.inputs.units import check_units
from xfda.inputs.variables import Variable
from xfda.kernels import Linear
from xfda.models.additive import Additive
from xfda.models.effects import Values, answer_names, by_effect, ticks_of
from xfda.numerics.additive.cumulative import Held, nearest_shares
from xfda.numerics.blocks import Array
from xfda.results.labels import Entry, described

Reference = float | str | xr.DataArray
Window = slice | tuple[Any, Any] | Mapping[Any, slice | tuple[Any, Any]]

_REFERENCES = {
    "reference": "reference value",
    "reference_lower": "lower limit of the value at the minimum",
    "reference_upper": "upper limit of the value at the minimum",
}


@single_threaded_blas()
def cumulative_of(
    model: Additive,
    number: int,
    values: Values | None,
    reference: Reference | None,
    window: Window | None,
    confidence: float,
) -> xr.Dataset:
    fit, design = model.fit, model.model.design
    term, record = design.terms[number], model.record("predict", "interval", "report")
    variable = model.formula.variable(term.inputs[0])
    assert variable.grid is not None
    inside = _points_in(variable.grid, _in_steps(variable, window))
    support = record.states[number].support[:, inside, None]
    ((numbers, _),) = ticks_of(term.name, [variable], values, support)
    given, searched = _given(reference, fit.cells), isinstance(reference, str)
    check_held(model, number, reference, values)
    # Every lag sees the same series, so any window of lags has all its values.
    whole = bool(inside.all() or variable.series)

    shape = fit.cells.size, len(design.effects(number))
    outputs = answer_names("cumulative", f"cumulative effect of {term.name}")
    arrays = {name: np.full((*shape, len(numbers)), np.nan) for name, _ in outputs.values()}
    references, shares = np.full((3, *shape), np.nan), np.full((shape[0], len(numbers)), np.nan)
    for cell, own in model.fitted_cells(record):
        shares[cell] = nearest_shares(own.states[number], numbers)
        for i, effect in enumerate(design.effects(number, own.states)):
            held = Held(model.model, own, number, effect, inside)
            if searched:
                references[:, cell, i] = held.minimum(confidence, whole=whole)
            else:
                references[0, cell, i] = held.mean() if given is None else given[cell]
            found = held.against(numbers, references[0, cell, i], confidence)
            for key, (name, _) in outputs.items():
                arrays[name][cell, i] = found[key][0]

    entries = {name: Entry(("value",), text, model.link_units) for name, text in outputs.values()}
    names = list(_REFERENCES)[: 3 if searched else 1]
    entries |= {name: Entry((), _REFERENCES[name], variable.units) for name in names}
    result = by_effect(model, number, entries, arrays | dict(zip(names, references, strict=False)))
    low, high = np.fmin.reduce(support[..., 0], axis=1), np.fmax.reduce(support[..., 1], axis=1)
    reached = Entry(("value",), "whether the training data reached this value")
    within = (low <= numbers) & (numbers <= high)
    result.update(fit.label({"support": reached}, {"support": within}))
    if whole and np.isfinite(shares).any():
        share = Entry(("value",), "share of the training values that lie nearest to this one", "1")
        result.update(fit.label({"share": share}, {"share": shares}))
    attrs = described(variable.title, variable.units)
    return result.assign_coords(value=("value", numbers, attrs)).set_coords("reference")


def check_reference(reference: object) -> None:
    if isinstance(reference, str):
        valid = reference == "minimum"
    else:
        single = isinstance(reference, xr.DataArray) or np.ndim(reference) == 0  # type: ignore[arg-type]
        valid = single and np.asarray(reference).dtype.kind in "iuf"
    if not valid:
        raise ValueError(
            f"reference must be a value of the curve, a DataArray of values, or 'minimum'; got "
            f"{reference!r}."
        )


def check_held(model: Additive, number: int, reference: object, *others: object) -> None:
    """Refuse values in other units than a curve's, and a reference that it never came near."""
    term = model.model.design.terms[number]
    variable = model.formula.variable(term.inputs[0])
    for given in (each for each in (reference, *others) if isinstance(each, xr.DataArray)):
        check_units(f"A value of {variable.name!r}", Named.of(given, "").units, variable.units)
    if reference is None or isinstance(reference, str) or isinstance(term.kernel, Linear):  # type: ignore[attr-defined]
        return
    support = model.record("report").states[number].support
    low, high = np.fmin.reduce(support, axis=None), np.fmax.reduce(support, axis=None)
    numbers = np.asarray(reference)
    if (far := (numbers < 2 * low - high) | (numbers > 2 * high - low)).any():
        raise ValueError(
            f"reference={numbers[far].flat[0]:g} lies far outside the training values of "
            f"{variable.name!r}, {low:.4g} to {high:.4g}. Give it in their units."
        )


def _in_steps(variable: Variable, window: Any) -> Any:
    """A window whose lags may be durations."""
    if variable.series is None or window is None:
        return window
    assert variable.grid is not None
    if isinstance(window, Mapping):
        lag = variable.grid.dims[0]
        return {dim: _in_steps(variable, w) if dim == lag else w for dim, w in window.items()}
    ends = (window.start, window.stop) if isinstance(window, slice) and not window.step else window
    if not isinstance(ends, tuple | list):
        return window
    timeline = Timeline(variable.series, np.zeros(0), variable.step, variable.timed)
    return tuple(None if end is None else timeline.in_steps(end) for end in ends)


def _given(reference: Reference | None, cells: xr.DataArray) -> Array | None:
    """Each cell's reference, unless it is to be found."""
    if reference is not None:
        check_reference(reference)
    if reference is None or isinstance(reference, str):
        return None
    item = Named.of(xr.DataArray(reference), "reference")
    if not set(item.dims) <= set(cells.dims):
        raise ValueError(
            f"reference has the dims {list(item.dims)}, but may vary only over the fit's cells, "
            f"{list(cells.dims)}."
        )
    _, item = aligned([Named("the fit", cells, None), item], cells.dims)
    return item.array.variable.set_dims(cells.sizes).values.ravel()


def _points_in(grid: Grid, window: Window | None, role: str | None = None) -> Array:
    """Flags the ascending points from one label to another, both included.

    On a cyclic grid, a window whose start is after its end wraps around.
    """
    positions = np.arange(grid.size)
    if window is None:
        return positions >= 0
    if isinstance(window, Mapping) and window.keys() <= set(grid.dims):
        axes = zip(grid.axes, grid.roles if isinstance(grid, MapGrid) else [None], strict=True)
        flags = [_points_in(axis, window.get(axis.dim), role) for axis, role in axes]
        return reduce(np.logical_and.outer, flags).ravel()
    if isinstance(window, Mapping) or len(grid.axes) > 1:
        raise ValueError(
            f"window must give a slice for some of {list(grid.dims)}, as in "
            f"{{{grid.dims[0]!r}: slice(first, last)}}; got {window!r}."
        )
    if isinstance(window, tuple | list) and len(window) == 2:
        window = slice(*window)
    if not isinstance(window, slice) or window.step is not None:
        raise ValueError(f"window must be a slice(first, last) of {grid.dim!r}; got {window!r}.")
    ends = window.start, window.stop
    if grid.clock is None and not all(isinstance(end, Real | None) for end in ends):
        raise ValueError(f"{grid.dim!r} holds numbers, and so must window; got {window!r}.")
    labels = grid.numbers if grid.coordinate is None else plain_labels(grid.coordinate)
    if role == LONGITUDE:
        inside = eastward(labels[grid.order], window.start, window.stop)
    else:
        inside = _between(labels[grid.order], window, bool(grid.period))
    if not inside.any():
        raise ValueError(
            f"The window {window.start} to {window.stop} holds no point of {grid.dim!r}, which "
            f"runs from {grid.describe()}."
        )
    return inside


def _between(labels: Array, window: slice, periodic: bool) -> Array:
    positions = np.arange(len(labels))
    points = xr.DataArray(positions, {"point": labels}, "point")
    slices = [window]
    if not points.sel(point=window).size and None not in (window.start, window.stop):
        wrapped = [slice(window.start, None), slice(window.stop)]
        between = points.sel(point=slice(window.stop, window.start)).size
        slices = wrapped if periodic and between else [slice(window.stop, window.start)]
    return np.isin(positions, np.concatenate([points.sel(point=each) for each in slices]))
