"""From a grid for each curve to a common one."""

from collections.abc import Hashable
from functools import partial
from typing import TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xfda.chunked import apply_to_chunks
from xfda.curves.padding import is_codes, ready_for_gaps
from xfda.curves.rearranging import (
    bounds_of,
    rechunk_along,
    replace_variables,
    unwrapped,
    without_bounds,
)
from xfda.inputs.dims import one_dim
from xfda.inputs.units import check_units, points_and_units, unit_attrs, units_in
from xfda.numerics.curves.regridding import interpolate_linear, interpolate_nearest

Data = TypeVar("Data", xr.DataArray, xr.Dataset)


def regrid(data: Data, *, coord: Hashable | xr.DataArray, dim: Hashable, grid: ArrayLike) -> Data:
    """Interpolate curves that each have their own points onto one grid, never extrapolating.

    Parameters
    ----------
    data : xarray.DataArray or xarray.Dataset
        The curves. Variables without `dim` pass through.
    coord : hashable or xarray.DataArray
        Where each value was observed: the name of a coordinate or variable of `data`, or a named
        array. It holds numbers, datetime64 or timedelta64, in any order along `dim`.
    dim : hashable
        The dim along each curve.
    grid : array_like
        The common points, distinct and in the units of `coord`. Other units are an error.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        `data` with `dim` replaced by a dim named after `coord`, whose labels are `grid`. It is NaN
        beyond each curve's first and last observation, and lazy if the input is.

    Notes
    -----
    Numbers are interpolated linearly. An observation whose value or point is missing is passed
    over, so that gaps inside a curve are bridged, and values at the same point are averaged.

    What cannot be averaged (text, booleans, dates, CF flags and identifiers) takes the nearest
    observation. Cell bounds along `dim` are left out.

    Examples
    --------
    >>> casts = xr.Dataset({
    ...     "depth": (("cast", "level"), [[0, 10, 20], [15, 5, np.nan]]),
    ...     "temperature": (("cast", "level"), [[20, 18, 12], [15, 19, np.nan]]),
    ... })
    >>> regrid(casts, coord="depth", dim="level", grid=[0, 10, 15]).temperature.values
    array([[20., 18., 15.],
           [nan, 17., 15.]])
    """
    dim = one_dim(dim)
    if isinstance(data, xr.DataArray):
        key = object()
        curves = regrid(data.to_dataset(name=key), coord=coord, dim=dim, grid=grid)[key]
        curves.name = data.name
        return curves

    source = _find_coordinate(data, coord, dim)
    name, points = source.name, unwrapped(source.variable, source.name)
    labels, units = points_and_units(grid)
    _check_grid(labels)
    check_units(f"grid= for {name!r}", units, units_in(points.attrs))
    attrs = (unit_attrs(units) if labels.dtype.kind in "iuf" else {}) | without_bounds(points.attrs)
    points, targets = _as_numbers(name, points, labels)
    points = rechunk_along(points, dim, data.sizes[dim])
    along = [each for each in (source.variable, *data.variables.values()) if dim in each.dims]
    bounds: list[Hashable] = [key for each in along for key in bounds_of(each)]
    data = data.drop_vars([name, dim, *bounds], errors="ignore")
    variables = {
        key: _interpolate(unwrapped(variable, key), key, points, targets, dim, name)
        for key, variable in data.variables.items()
        if dim in variable.dims
    }
    return replace_variables(data, variables).assign_coords({name: ((name,), labels, attrs)})


def _find_coordinate(ds: xr.Dataset, coord: Hashable | xr.DataArray, dim: Hashable) -> xr.DataArray:
    if not ds.sizes.get(dim):
        raise ValueError(f"There are no values along {dim!r}. The dims are {dict(ds.sizes)}.")
    if isinstance(coord, xr.DataArray):
        if coord.name is None:
            raise ValueError("The new dim is named after coord: pass coord.rename('depth'), say.")
        xr.align(ds, coord, join="exact", copy=False)
    elif coord in ds.variables:
        coord = ds[coord]
    else:
        along = [key for key, v in ds.variables.items() if dim in v.dims and isinstance(key, str)]
        raise ValueError(
            f"There is no variable or coordinate {coord!r}; along {dim!r} there are {along}. "
            "Name one of them, or pass the array itself as coord."
        )
    if dim not in coord.dims:
        raise ValueError(
            f"{coord.name!r} does not vary along {dim!r}. Set dim to the one of {coord.dims} that "
            "runs along each curve. Ragged arrays go through from_ragged first."
        )
    if coord.name != dim and coord.name in ds.dims:
        raise ValueError(f"The new dim would be {coord.name!r}, which exists. Rename one of them.")
    return coord


def _check_grid(labels: np.ndarray) -> None:
    if labels.ndim != 1 or labels.size == 0 or labels.dtype.kind not in "iufmM":
        raise ValueError(
            "grid must list the points themselves, as numbers, datetime64 or timedelta64: "
            "np.linspace(0, 100, 21), say."
        )
    if not np.isfinite(labels).all() or len(np.unique(labels)) < len(labels):
        raise ValueError("grid has missing, infinite or repeated points. Remove them.")


def _as_numbers(
    name: Hashable, points: xr.Variable, grid: np.ndarray
) -> tuple[xr.Variable, np.ndarray]:
    kinds = {points.dtype.kind, grid.dtype.kind}
    if kinds in ({"M"}, {"m"}):
        second = np.timedelta64(1, "s")
        return (points - grid[0]) / second, (grid - grid[0]) / second
    if not kinds <= set("iuf"):
        raise TypeError(
            f"{name!r} holds {points.dtype} and grid holds {grid.dtype}. Convert them so that "
            "both hold numbers, both datetime64 or both timedelta64."
        )
    # Rounded as the points are, a grid point of 0.1 meets a curve that starts at float32 0.1.
    rounded = grid.astype(points.dtype) if points.dtype.kind == "f" else grid
    return points, rounded.astype(np.float64)


def _interpolate(
    variable: xr.Variable,
    name: Hashable,
    points: xr.Variable,
    grid: np.ndarray,
    dim: Hashable,
    new_dim: Hashable,
) -> xr.Variable:
    variable, missing = ready_for_gaps(variable, name)
    if variable.dtype.kind in "iuf" and not is_codes(variable):
        interpolate = partial(interpolate_linear, grid=grid)
    else:
        interpolate = partial(interpolate_nearest, grid=grid, missing=missing)
    result = apply_to_chunks(
        interpolate,
        points,
        rechunk_along(variable, dim, variable.sizes[dim]),
        dtype=missing.dtype,
        core_dims=[dim],
        new_sizes={new_dim: len(grid)},
    )
    result.attrs = without_bounds(variable.attrs)
    return result.transpose(..., *(new_dim if old == dim else old for old in variable.dims))
