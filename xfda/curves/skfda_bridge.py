"""To scikit-fda's containers and back. scikit-fda is imported only when it is needed."""

from collections.abc import Hashable
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named, coordinates, labels_of
from xfda.inputs.dims import Dims, as_dims, grid_dim, outer_sizes
from xfda.inputs.grids import Grid
from xfda.inputs.times import Duration
from xfda.inputs.values import Numbers, numeric
from xfda.numerics.blocks import Array
from xfda.results.labels import Along, Entry, labelled

if TYPE_CHECKING:
    import skfda


def to_skfda(
    curves: xr.DataArray,
    dim: Hashable | None = None,
    *,
    sample_dims: Dims | None = None,
    period: Duration | None = None,
) -> "skfda.FDataGrid":
    """Copy curves into a scikit-fda ``FDataGrid``, which holds them all in memory.

    Parameters
    ----------
    curves
        The curves. All dims but the grid become one axis of samples, the last varying fastest.
        Gaps stay NaN, which few of scikit-fda's methods accept.
    dim, sample_dims
        The grid dim, or else all the other dims.
    period
        The length of a cycle. The first point is repeated to close it, and the curves
        extrapolate periodically.

    Returns
    -------
    skfda.FDataGrid
        The curves on the ascending grid. Dates are counted from the first one, in days, or in the
        largest of hours, minutes and seconds that the grid spans twice.

    Examples
    --------
    >>> import xfda
    >>> spectra = xfda.datasets.load_tecator().absorbance
    >>> to_skfda(spectra, "wavelength").data_matrix.shape  # doctest: +SKIP
    (215, 100, 1)
    """
    item = Named.of(curves, "curves")
    grid = Grid.of(item, grid_dim(item, dim, as_dims(sample_dims)), period)
    container = _skfda().FDataGrid
    raw = numeric(item).transpose(..., grid.dim).values
    values = Numbers(item.name)(raw).reshape(-1, grid.size)[:, grid.order]
    points = grid.positions
    if points[0] + grid.length > points[-1] + grid.tolerance:
        points = np.append(points, points[0] + grid.length)
        values = np.concatenate([values, values[:, :1]], axis=1)
    others = list(outer_sizes([item], [grid.dim]))
    labels = labels_of(curves, others[0]) if len(others) == 1 else None
    return container(
        values,
        points,
        dataset_name=curves.attrs.get("long_name"),
        argument_names=[str(grid.dim)],
        coordinate_names=[None if curves.name is None else item.name],
        sample_names=None if labels is None else list(labels),
        extrapolation=None if period is None else "periodic",
    )


def from_skfda(
    fdata: "skfda.FData", dim: Hashable | None = None, *, like: xr.DataArray | None = None
) -> xr.DataArray:
    """Copy scikit-fda's curves into a DataArray.

    Parameters
    ----------
    fdata
        An ``FDataGrid``, or anything that converts to one, such as an ``FDataBasis``.
    dim
        The name of the grid dim; by default the name of `fdata`'s argument. If it has none, the
        one dim of `like` that leaves as many curves as `fdata` has, or else ``t``.
    like
        The array that went into `to_skfda`. The result gets its dims and labels, and the curves
        are evaluated on its grid. A grid of times must keep its first and last point.

    Returns
    -------
    xarray.DataArray
        Without `like`, on (``sample``, `dim`); curves with several values at a point gain the dim
        ``coordinate``. It has no units, because scikit-fda keeps none.

    Examples
    --------
    >>> import xfda
    >>> spectra = xfda.datasets.load_tecator().absorbance
    >>> slopes = to_skfda(spectra, "wavelength").derivative()  # doctest: +SKIP
    >>> from_skfda(slopes, like=spectra).dims  # doctest: +SKIP
    ('sample', 'wavelength')
    """
    if not isinstance(fdata, _skfda().FData):
        raise TypeError(
            f"from_skfda needs scikit-fda's FDataGrid or FDataBasis, not {type(fdata).__name__}. "
            "Wrap plain arrays with xr.DataArray(values, dims=...)."
        )
    if fdata.dim_domain != 1:
        raise ValueError(
            f"These functions have {fdata.dim_domain} arguments, and a curve has one. Wrap "
            "surfaces with xr.DataArray(fdata.data_matrix, dims=...)."
        )
    dim = fdata.argument_names[0] if dim is None else dim
    if like is None:
        on_grid = fdata.to_grid()
        dim = "t" if dim is None else dim
        names = list(fdata.sample_names)
        coords = {dim: on_grid.grid_points[0]} | ({} if None in names else {"sample": names})
        blank = np.broadcast_to(0.0, on_grid.data_matrix.shape[:2])
        fdata, like = on_grid, xr.DataArray(blank, coords, ("sample", dim))
    item = Named.of(like, "like")
    # Many of scikit-fda's methods drop the argument's name, but the number of curves remains.
    misfits = [d for d, size in like.sizes.items() if size * fdata.n_samples != like.size]
    others = misfits if len(misfits) < like.ndim else []
    grid = Grid.of(item, grid_dim(item, dim, others))
    sizes = outer_sizes([item], [grid.dim])
    if fdata.n_samples * grid.size != like.size:
        raise ValueError(
            f"There are {fdata.n_samples} curve(s), but like has the sizes {sizes}. Select the "
            "matching curves of like, or leave it out."
        )
    several = fdata.dim_codomain > 1
    name = "curves" if several else fdata.coordinate_names[0] or "curves"
    entry = Entry((Along(grid), *["coordinate"] * several), fdata.dataset_name or name)
    shape = (*sizes.values(), grid.size, *[fdata.dim_codomain] * several)
    values = {name: _evaluated(fdata, grid).reshape(shape)}
    result = labelled({name: entry}, values, list(sizes), coordinates([item], item.dims))[name]
    if several and None not in fdata.coordinate_names:
        result = result.assign_coords(coordinate=list(fdata.coordinate_names))
    return result.transpose(*like.dims, ...)


def _evaluated(fdata: "skfda.FData", grid: Grid) -> Array:
    """Values at the grid's points; copied where possible, because evaluation spreads gaps."""
    if grid.clock is not None:
        _check_whole_span(fdata, grid)
    if isinstance(fdata, _skfda().FDataGrid) and np.array_equal(
        fdata.grid_points[0][: grid.size], grid.positions
    ):
        return np.array(fdata.data_matrix[:, : grid.size])
    ((low, high),) = fdata.domain_range
    beyond = max(low - grid.positions[0], grid.positions[-1] - high) > grid.tolerance
    if beyond and fdata.extrapolation is None:
        raise ValueError(
            f"The grid {grid.dim!r} of like covers {grid.describe()}, beyond the curves' domain, "
            f"{low:g} to {high:g}. Select that part of like, or leave it out."
        )
    return fdata(grid.positions)


def _check_whole_span(fdata: "skfda.FData", grid: Grid) -> None:
    """scikit-fda keeps neither the origin nor the unit of times, so only like can tell them."""
    ((low, high),) = fdata.domain_range
    ends = [high]
    if isinstance(fdata.extrapolation, _skfda().representation.extrapolation.PeriodicExtrapolation):
        # `to_skfda` closed the cycle with a point of its own.
        on_grid = isinstance(fdata, _skfda().FDataGrid)
        ends.append(fdata.grid_points[0][-2] if on_grid else high - np.diff(grid.positions)[-1])
    first, last = grid.positions[[0, -1]]
    if max(abs(first - low), np.abs(last - np.array(ends)).min()) > grid.tolerance:
        raise ValueError(
            f"The times {grid.dim!r} of like span {grid.length:g} {grid.units}s, and the curves "
            f"run from {low:g} to {high:g}, so it is unknown which times they are at. Pass the "
            "whole array that went into to_skfda as like, and select afterwards."
        )


def _skfda() -> ModuleType:
    try:
        import skfda
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "Converting needs scikit-fda: pip install scikit-fda 'multimethod<2'."
        ) from error
    return skfda
