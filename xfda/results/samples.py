"""Applying a fit to new samples."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import xarray as xr

from xfda.chunked import Field, Output, Table, map_samples
from xfda.inputs.new_data import NewData, NewSamples, new_samples
from xfda.inputs.variables import Variable
from xfda.inputs.watching import compared, with_early_masks
from xfda.numerics.blocks import Arrays, Block
from xfda.numerics.screening.seen import SEEN
from xfda.results.format import Fit
from xfda.results.labels import Along, Entry, labelled


def apply_fit(
    fit: Fit,
    new: NewData,
    roles: Sequence[tuple[str, Variable]],
    state: Sequence[str],
    function: Callable[[Block], Arrays],
    entries: Mapping[str, Entry],
    *,
    kept: Sequence[str] = (),
    derived: int = 0,
    compare: bool = True,
) -> xr.Dataset:
    """Map `function` over the samples of `new`, lazily if they are lazy.

    Each block holds the terms under their `roles`, and the fit's `state` variables for its cells.
    The fit's `kept` variables follow the predictors. `derived` is as in `Table`.
    With `compare`, the roles are those of the fit, and their values are held against its own.
    The result has the labels of `new`, and its grid too where that has the fit's points.
    """
    samples = new_samples(roles, new, fit.cells)
    axes = {axis for entry in entries.values() for axis in entry.axes if isinstance(axis, str)}
    if clashing := axes & samples.table.sizes.keys():
        raise ValueError(f"The dim {clashing.pop()!r} has a name that the result uses. Rename it.")

    def sized(axis: str | Along) -> tuple[Hashable, int]:
        if isinstance(axis, Along):
            return axis.dim if len(axis.dims) == 1 else "xfda_map", axis.grid.size
        return axis, fit.dataset.sizes[axis]

    outputs = {name: Output(dict(map(sized, entry.axes))) for name, entry in entries.items()}
    table = with_state(fit, samples, state, kept, derived)
    arrays = map_samples(table, compared(table, function) if compare else function, outputs)

    def relabelled(axis: str | Along) -> str | Along:
        for (_, term), item in zip(roles, samples.items, strict=True):
            if isinstance(axis, Along) and term.grid and term.grid.dims == axis.dims:
                seen = axis.grid.seen_in(item, fewest=1)
                has_labels = all(each.coordinate is not None for each in seen.axes)
                if has_labels and axis.grid.has_points_of(seen):
                    return Along(seen)
        return axis

    entries = {name: replace(e, axes=tuple(map(relabelled, e.axes))) for name, e in entries.items()}
    result = labelled(entries, arrays, list(samples.table.sizes), samples.coords)
    if own := axes & set(fit.dataset.coords):
        result = result.assign_coords({dim: fit.dataset[dim].values for dim in own})
    first = [dim for dim in samples.items[0].dims if dim in result.dims]
    return result.transpose(*dict.fromkeys([*first, *samples.dims]), ...)


def with_state(
    fit: Fit, samples: NewSamples, state: Sequence[str], kept: Sequence[str], derived: int
) -> Table:
    """The samples' table, with those of the fit's variables."""
    fields = [
        Field(
            "predictor" if name in kept else name,
            fit.variable(name).isel(samples.cell_positions, missing_dims="ignore"),
            fit.core_dims(name),
            is_state=name not in kept,
        )
        for name in (*state, *[SEEN] * (SEEN in fit), *kept)
    ]
    fields = [replace(f, variable=_on_own_dims(f), core_dims=_own_dims(f)) for f in fields]
    return with_early_masks(replace(samples.table, derived=derived).with_fields(*fields))


def _own_dims(field: Field) -> tuple[str, ...]:
    """State keeps off the data's dims, whose sizes differ when curves are interpolated."""
    return tuple(f"xfda_state_{dim}" for dim in field.core_dims)


def _on_own_dims(field: Field) -> xr.Variable:
    cell_dims = field.variable.dims[: field.variable.ndim - len(field.core_dims)]
    return xr.Variable((*cell_dims, *_own_dims(field)), field.variable.data)
