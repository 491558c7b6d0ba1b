"""`register`: lining up the features of curves by warping their grid."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import xarray as xr
from numpy.typing import ArrayLike

from xfda.chunked import Field, Output, map_samples, solve_cells
from xfda.curves.collection import Collection
from xfda.curves.landmarks import landmark_fields
from xfda.curves.operand import subject
from xfda.inputs.arguments import gap_limit, one_of
from xfda.inputs.arrays import Named, Source, aligned, named
from xfda.inputs.dims import Dims
from xfda.inputs.grids import Grid
from xfda.inputs.times import Duration, as_length
from xfda.inputs.variables import Variable
from xfda.inputs.watching import guarded
from xfda.numerics.blocks import Array
from xfda.numerics.curves.landmarks import align_by_landmarks
from xfda.numerics.curves.shifts import Procrustes, ShiftSearch, align_by_shifts
from xfda.numerics.curves.warping import MeanCurve
from xfda.numerics.screening.samples import GapRule
from xfda.results.labels import Along, Entry, multiply_units

_OPTIONS = {"shift": ("template", "max_shift"), "landmark": ("landmarks", "target")}


def register(
    curves: xr.DataArray,
    dim: Hashable | None = None,
    *,
    method: Literal["shift", "landmark"] = "shift",
    sample_dims: Dims | None = None,
    template: xr.DataArray | None = None,
    max_shift: Duration | None = None,
    landmarks: Source | None = None,
    target: ArrayLike | None = None,
    hold_ends: bool = False,
    period: Duration | None = None,
    max_missing: float = 0.1,
) -> xr.Dataset:
    """Line up the curves' features: aligned(t) = x(h(t)), with a warp h for each curve.

    With ``method="shift"``, h(t) = t + δ, where δ minimises the mean of (x(s) − μ(s − δ))² over
    the s at which both are known. With ``method="landmark"``, h is the monotone cubic (PCHIP) that
    takes each target to the curve's landmark, and keeps the ends of a grid that does not wrap.

    Parameters
    ----------
    curves
        The curves, which are read between their points by linear interpolation.
    dim, sample_dims
        The grid dim, and the dims whose curves are aligned with each other. Along any other dim,
        each position is aligned on its own.
    method
        The kind of warp.
    template
        For shifts: the curve μ. By default it is the mean of the aligned curves, found by
        iteration and placed so that the shifts average about zero.
    max_shift
        The largest shift allowed, in the grid's units or as a duration. By default a quarter of
        the domain, or half a cycle.
    landmarks
        For landmarks: where each curve has its feature, as labels of the grid, with one more dim
        for several features. A curve that lacks one gives NaN.
    target
        For landmarks: where each is to lie. By default at its mean position.
    hold_ends
        Whether a curve shifted past an end of the grid keeps its last value there, or is NaN.
    period
        The length of a cycle, for a grid that wraps around.
    max_missing
        A curve that lacks at most this share of the domain is filled. Any other gives NaN.

    Returns
    -------
    xarray.Dataset
        ``aligned`` and ``warp``, shaped like `curves`; for shifts also ``offset`` (δ, positive for
        a late curve) and ``template``. Dates are counted from the first one, in the ``units`` of
        the warp. The mean curve, the template and the landmarks are computed at the call, and the
        rest is lazy if the curves are.

    Examples
    --------
    >>> import numpy as np
    >>> t = xr.DataArray(np.arange(100.0), dims="t")
    >>> peaks = np.exp(-(((t - xr.DataArray([42, 50, 58], dims="sample")) / 10) ** 2))
    >>> found = register(peaks, "t")
    >>> found.offset.values.round(1) + 0
    array([-8.,  0.,  8.])
    >>> found.aligned.argmax("t").values
    array([50, 50, 50])
    """
    one_of(method, _OPTIONS, "method")
    given = {"template": template, "max_shift": max_shift, "landmarks": landmarks, "target": target}
    if unused := [k for k, v in given.items() if v is not None and k not in _OPTIONS[method]]:
        raise ValueError(f"method={method!r} does not use {unused}. Change it, or leave them out.")
    if method == "landmark" and landmarks is None:
        raise ValueError(
            "method='landmark' needs the position of each curve's features. For their peaks, "
            "pass landmarks=curves.idxmax(dim)."
        )
    if isinstance(landmarks, xr.DataArray):  # idxmax passes on the curves' own valid range.
        landmarks = landmarks.drop_attrs(deep=False)
    marks = named(landmarks, "landmarks", [Named.of(curves, "curves")])
    marked_dims = [marked for item in marks for marked in item.dims]
    collection = Collection.of(curves, dim, sample_dims, period, at_least=1, other_dims=marked_dims)
    rule = GapRule(collection.grid.domain, gap_limit(max_missing))
    if method == "shift":
        search = ShiftSearch(rule, _shift_limit(max_shift, collection.grid))
        return _by_shifts(collection, search, template, hold_ends)
    table = collection.table.with_fields(
        *landmark_fields(collection, marks[0], target), _mean_curve(collection, rule)
    )
    found = map_samples(table, partial(align_by_landmarks, rule, hold_ends), _curves(collection))
    return _labelled(collection, found)


def _shift_limit(max_shift: Duration | None, grid: Grid) -> float:
    """The largest shift as a share of the domain."""
    if max_shift is None:
        return 0.25 if grid.period is None else 0.5
    limit = as_length(max_shift, grid.clock, "max_shift") / grid.length
    if not 0 < limit <= 0.5:
        raise ValueError(
            f"max_shift must be positive and at most {grid.length / 2:g}, half the domain of "
            f"{grid.dim!r}; got {max_shift!r}."
        )
    return limit


def _by_shifts(
    collection: Collection, search: ShiftSearch, template: xr.DataArray | None, hold_ends: bool
) -> xr.Dataset:
    if template is None:
        fitted = solve_cells(collection.table, guarded(collection.table, Procrustes(search)))
        common, mean = fitted["template"], collection.state("mean_curve", fitted["mean_curve"])
    else:
        common, mean = _given_template(collection, template), _mean_curve(collection, search.rule)
    found = map_samples(
        collection.table.with_fields(mean, collection.state("template", common)),
        partial(align_by_shifts, search, hold_ends),
        {**_curves(collection), "offset": Output()},
    )
    item = collection.item
    entry = Entry((Along(collection.grid),), f"template for {subject(item)}", item.units)
    return collection.with_cells(
        _labelled(collection, found), {"template": entry}, {"template": common}
    )


def _given_template(collection: Collection, template: xr.DataArray) -> Array:
    """The template as (*cell dims, ascending points) on the curves' grid."""
    cells, grid = collection.table.cells, collection.grid
    item = replace(Named.of(template, "template"), name="template")
    if stray := [dim for dim in item.dims if dim != grid.dim and dim not in cells]:
        raise ValueError(
            f"template varies along {stray}, but must be one curve for all the samples of "
            f"{collection.item.name!r}. Select one, or average over {stray}."
        )
    item = aligned([collection.item, item], cells)[1]
    field = Variable(item.name, collection.item.units, grid).field(item)
    sizes = {**cells, grid.dim: item.array.sizes[grid.dim]}
    return field.prepare(field.variable.set_dims(sizes).values)


def _mean_curve(collection: Collection, rule: GapRule) -> Field:
    found = solve_cells(collection.table, guarded(collection.table, MeanCurve(rule)))
    return collection.state("mean_curve", found["mean_curve"])


def _curves(collection: Collection) -> dict[str, Output]:
    return dict.fromkeys(("aligned", "warp"), Output({collection.grid.dim: collection.grid.size}))


def _labelled(collection: Collection, found: dict[str, Any]) -> xr.Dataset:
    """Label the results, with positions in the grid's own units."""
    item, grid = collection.item, collection.grid
    # In place, because the warps are as large as the data.
    found["warp"] *= grid.length
    found["warp"] += grid.positions[0]
    if "offset" in found:
        found["offset"] *= grid.length
    entries = {
        "aligned": Entry((Along(grid),), f"aligned {subject(item)}", item.units),
        "warp": Entry((Along(grid),), f"original position along {grid.dim}", grid.units),
        "offset": Entry((), f"shift along {grid.dim}", multiply_units(grid.units)),
    }
    return collection.for_samples(entries, found)
