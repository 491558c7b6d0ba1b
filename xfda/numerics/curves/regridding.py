"""Read curves that each have their own points at the points of one grid.

``points`` and ``values`` broadcast, with each curve on the last axis. Points and grid may come in
any order, and a point that is not finite is no observation.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from xfda.numerics.interpolation import Interpolation

# Values handled at a time, so that the temporaries stay in the cache.
_BLOCK_SIZE = 2**15


def interpolate_linear(points: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Join each curve's observations by lines, and give NaN beyond its first and last.

    NaN values are passed over, and values at the same point are averaged.
    """
    return _by_blocks(_linear, points, values, grid, np.result_type(values, np.float32))


def interpolate_nearest(
    points: np.ndarray, values: np.ndarray, grid: np.ndarray, missing: np.ndarray
) -> np.ndarray:
    """Take the value at each curve's nearest point, and `missing` beyond its first and last."""
    dtype = np.result_type(values, missing)
    return _by_blocks(partial(_nearest, missing=missing), points, values, grid, dtype)


def _by_blocks(
    interpolate: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    points: np.ndarray,
    values: np.ndarray,
    grid: np.ndarray,
    dtype: np.dtype,
) -> np.ndarray:
    *batch, n_points = np.broadcast_shapes(points.shape, values.shape)
    points, values = (a.reshape(-1, n_points) for a in np.broadcast_arrays(points, values))
    order = np.argsort(grid)
    result = np.empty((len(points), len(grid)), dtype)
    n_rows = max(1, _BLOCK_SIZE // max(n_points, len(grid)))
    for first in range(0, len(points), n_rows):
        rows = slice(first, first + n_rows)
        result[rows, order] = interpolate(points[rows], values[rows], grid[order])
    return result.reshape(*batch, len(grid))


def _linear(points: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    points, values = _sort(np.where(np.isnan(values), np.nan, points), values)
    # Every curve starts a run, so runs of equal points never join two curves.
    starts_run = np.diff(points, prepend=np.nan) != 0
    run = np.cumsum(starts_run) - 1
    means = (np.bincount(run, values.ravel()) / np.bincount(run))[run]
    found = _bracket(points, grid)
    start = means[found.left]
    with np.errstate(invalid="ignore"):  # Infinite values pass through, for the models to refuse.
        return np.where(
            (found.share == 0) | (np.isinf(start) & (found.share > 0)), start, found(means)
        )


def _nearest(
    points: np.ndarray, values: np.ndarray, grid: np.ndarray, missing: np.ndarray
) -> np.ndarray:
    points, values = _sort(points, values)
    found = _bracket(points, grid)
    nearest = np.where(found.share > 0.5, found.right, found.left)
    return np.where(np.isnan(found.share), missing, values.take(nearest))


def _sort(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order each curve by its points, with the unobserved ones last, as NaN."""
    points = np.where(np.isfinite(points), points.astype(np.float64), np.nan)
    order = np.argsort(points, kind="stable")
    return np.take_along_axis(points, order, -1), np.take_along_axis(values, order, -1)


def _bracket(points: np.ndarray, grid: np.ndarray) -> Interpolation:
    """From the flattened curves to the grid, both sorted. The share is NaN outside a curve."""
    n_curves, n_points = points.shape
    curve = np.arange(n_curves)[:, None]
    # Searching the one grid for all points, and counting, stands in for a search in each curve.
    n_bins = len(grid) + 1
    bins = curve * n_bins + np.searchsorted(grid, points)
    counts = np.bincount(bins.ravel(), minlength=n_curves * n_bins).reshape(n_curves, n_bins)
    n_reached = counts[:, :-1].cumsum(-1)
    below = curve * n_points + np.maximum(n_reached - 1, 0)
    above = curve * n_points + np.minimum(n_reached, n_points - 1)
    low, high = points.take(below), points.take(above)
    share = np.where(grid == low, 0.0, np.nan)
    np.divide(grid - low, high - low, out=share, where=high > low)
    return Interpolation(below, above, share)
