"""`inner`, `norm` and `distance`, in L² on the grid's own coordinate."""

from collections.abc import Callable
from functools import partial

import xarray as xr

from xfda.chunked import Output, map_pairs, map_samples
from xfda.curves.operand import frame_of, subject
from xfda.inputs.arguments import gap_limit
from xfda.inputs.arrays import Named, Source
from xfda.inputs.dims import Dims, as_dims, cells_and_samples, grid_or_map
from xfda.inputs.grids import Grid
from xfda.inputs.maps import Period, grid_of, weighted
from xfda.inputs.pairs import pair_up
from xfda.numerics.blocks import Array
from xfda.numerics.curves import products
from xfda.numerics.screening.samples import GapRule
from xfda.results.labels import Entry, measure_units, multiply_units, raise_units


def norm(
    curves: xr.DataArray,
    dim: Dims | None = None,
    *,
    period: Period = None,
    grid_weights: Source | None = None,
    max_missing: float = 0.1,
) -> xr.DataArray:
    """The norm of each curve, ‖X‖ = √∫ X(t)² dt, by the trapezoid rule; lazy if the curves are.

    Parameters
    ----------
    curves
        The curves.
    dim
        The grid dim, or two for maps. A map's NaN, such as land, are no part of its domain.
    period
        The length of a cycle, for a grid that wraps around.
    grid_weights
        Along the grid: they replace the trapezoid rule, or a geographic map's areas in km².
    max_missing
        A curve that lacks at most this share of its domain is filled; any other gives NaN.

    Examples
    --------
    >>> float(norm(xr.DataArray([3.0, 3.0, 3.0], {"t": [0, 1, 4]}), "t"))
    6.0
    """
    item, grid = _operand(curves, dim, period, None, grid_weights)
    frame = frame_of(item, grid)
    function = partial(products.norms, _rule(grid, max_missing), grid.length)
    values = map_samples(frame.table, function, {"norm": Output()})["norm"]
    entry = Entry((), f"L2 norm of {subject(item)}", norm_units(item.units, grid))
    return xr.DataArray(entry.variable(values, list(frame.table.sizes)), frame.coords, name="norm")


def inner(
    curves: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    dim: Dims | None = None,
    sample_dims: Dims | None = None,
    period: Period = None,
    grid_weights: Source | None = None,
    max_missing: float = 0.1,
) -> xr.DataArray:
    """The inner product of each pair of curves, ⟨X, Y⟩ = ∫ X(t) Y(t) dt; lazy if either is.

    Parameters
    ----------
    curves
        The curves X.
    other
        The curves Y; by default `curves`. They are interpolated if their grid differs.
    dim
        The grid dim, or two for maps. A map's NaN, such as land, are no part of its domain.
    sample_dims
        The dims along which every X meets every Y; those of Y get the suffix ``_2``. Other dims
        that both have are matched label by label, so ``[]`` pairs each X with its own Y.
    period
        The length of a cycle, for a grid that wraps around.
    grid_weights
        Along the grid: they replace the trapezoid rule, or a geographic map's areas in km².
    max_missing
        A curve that lacks at most this share of its domain is filled; any other gives NaN.
        Two maps are compared where both have values, if that leaves out at most this share.

    Examples
    --------
    >>> lines = xr.DataArray([[1, 1, 1], [0, 1, 2]], {"t": [0, 1, 2]}, ("line", "t"))
    >>> inner(lines, dim="t").values.round(12)
    array([[2., 2.],
           [2., 3.]])
    """
    item, grid = _operand(curves, dim, period, sample_dims, grid_weights)
    second = item if other is None else Named.of(other, "other")
    units = multiply_units(item.units, second.units, measure_units(grid))
    entry = Entry((), f"inner product of {subject(item)} and {subject(second)}", units)
    # Unlike a distance, a product may mix units.
    bare = None if other is None else _without_units(second)
    found = _pairwise(item, grid, bare, sample_dims, max_missing, products.inner_products, entry)
    return found.rename("inner")


def distance(
    curves: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    dim: Dims | None = None,
    sample_dims: Dims | None = None,
    period: Period = None,
    grid_weights: Source | None = None,
    max_missing: float = 0.1,
) -> xr.DataArray:
    """The distance between each pair of curves, √∫ (X(t) − Y(t))² dt; lazy if either is.

    The arguments are those of `inner`. Equal curves are at a distance of exactly zero.

    Examples
    --------
    >>> levels = xr.DataArray([[1, 1], [4, 4]], {"t": [0, 4]}, ("level", "t"))
    >>> distance(levels, dim="t").values.round(12)
    array([[0., 6.],
           [6., 0.]])
    """
    item, grid = _operand(curves, dim, period, sample_dims, grid_weights)
    second = item if other is None else Named.of(other, "other")
    units = norm_units(item.units, grid)
    entry = Entry((), f"L2 distance between {subject(item)} and {subject(second)}", units)
    found = _pairwise(item, grid, other, sample_dims, max_missing, products.distances, entry)
    return found.rename("distance")


def norm_units(units: str | None, grid: Grid) -> str | None:
    return multiply_units(units, raise_units(measure_units(grid), 0.5))


def _operand(
    curves: xr.DataArray,
    dim: Dims | None,
    period: Period,
    sample_dims: Dims | None,
    weights: Source | None,
) -> tuple[Named, Grid]:
    item = Named.of(curves, "curve")
    grid = grid_of(item, grid_or_map(item, dim, as_dims(sample_dims)), period)
    return item, weighted(grid, weights, item)


def _rule(grid: Grid, max_missing: float) -> GapRule:
    return GapRule(grid.domain, gap_limit(max_missing))


def _without_units(item: Named) -> xr.DataArray:
    bare = item.array.copy(deep=False)
    bare.attrs = {}
    return bare


def _pairwise(
    item: Named,
    grid: Grid,
    other: xr.DataArray | None,
    sample_dims: Dims | None,
    max_missing: float,
    product: Callable[[Array, Array], Array],
    entry: Entry,
) -> xr.DataArray:
    outer = [dim for dim in item.dims if dim not in grid.dims]
    alone = [] if other is None else [dim for dim in outer if dim not in other.dims]
    chosen = as_dims(sample_dims)
    if sample_dims is None and alone != outer:
        chosen = list(cells_and_samples([item], grid.dims, None)[1])
    frame = frame_of(item, grid, [*chosen, *alone])
    pairs = pair_up(frame, other)
    rule = _rule(grid, max_missing)
    if len(grid.dims) > 1:
        product = partial(products.where_shared, rule, product)
    factor = partial(products.embedded, rule, grid.length)
    values = map_pairs(frame.table, pairs.right, factor, product)
    result = xr.DataArray(entry.variable(values, pairs.dims), pairs.coords)
    # The suffix is needed only where a name would repeat.
    taken = {*item.dims, *frame.coords}
    added = {*result.dims, *result.coords} - taken
    return result.rename({name: stem for name in added if (stem := str(name)[:-2]) not in taken})
