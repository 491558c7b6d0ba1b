"""Depths that are integrals of a function of each value's rank at its grid point."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Totals
from xfda.numerics.screening.gaps import fillable, has_gaps

PointDepth = Callable[[Array, Array, Array], Array]
"""A value's depth, from how many lie strictly below it, strictly above it, and there in all."""

_VALUES_AT_ONCE = 2**16
"""Values ranked together, so that the temporaries stay in the cache."""


def modified_band(below: Array, above: Array, count: Array) -> Array:
    """The share of all pairs that are not both below the value, nor both above it."""
    return 1 - (below * (below - 1) + above * (above - 1)) / (count * (count - 1))


def integrated(below: Array, above: Array, count: Array) -> Array:
    """1 − |½ − rank / count|, where tied values have their average rank."""
    return 1 - np.abs(below - above + 1) / (2 * count)


POINT_DEPTHS: dict[str, PointDepth] = {"modified_band": modified_band, "integrated": integrated}


@dataclass(frozen=True)
class DepthSums(Totals):
    """Over some grid points: each curve's Σ weight · depth, the weight it lacks, and all weight."""

    total: Array
    lacking: Array
    live: Array


def depth_sums(point_depth: PointDepth, block: Block) -> DepthSums:
    """The block's samples are the grid points, with "values" (cells, points, *curves) and their
    quadrature weights. A point with fewer than two values ranks nothing, and has no weight.
    """
    n_cells, n_points, *shape = block.named["values"].shape
    values = block.named["values"].reshape(n_cells, n_points, -1)
    n_curves = values.shape[-1]
    total, lacking = np.zeros((2, n_cells, n_curves))
    live = np.zeros(n_cells)
    first_of_cell = n_curves * np.arange(n_cells)[:, None, None]
    # With neither ties nor gaps, the sorted values have the same depths at every point.
    position = np.arange(n_curves, dtype=float)
    untied = point_depth(position, position[::-1], np.array(n_curves, float))
    step = max(_VALUES_AT_ONCE // total.size, 1)
    for start in range(0, n_points, step):
        rows = values[:, start : start + step]
        weights = block.weights[:, start : start + step, None]
        count = np.array(n_curves, float)
        if gapped := has_gaps(rows):
            missing = np.isnan(rows)
            count = count - missing.sum(-1, keepdims=True)
            weights = weights * (count > 1)
            lacking += (weights * missing).sum(1)
            # NumPy's vectorised sort gives up on NaN.
            rows = np.where(missing, np.inf, rows)
        order = rows.argsort(-1) + first_of_cell
        ascending = np.sort(rows)
        rises = ascending[..., 1:] != ascending[..., :-1]
        depths = untied
        if gapped or not rises.all():
            below, up_to = _tie_bounds(rises)
            depths = point_depth(below, count - up_to, np.maximum(count, 2)) * (position < count)
        sums = np.bincount(order.ravel(), (weights * depths).ravel(), total.size)
        total += sums.reshape(total.shape)
        live += weights.sum((1, 2))
    return DepthSums(total.reshape(n_cells, *shape), lacking.reshape(n_cells, *shape), live)


def _tie_bounds(rises: Array) -> tuple[Array, Array]:
    """For each sorted value, the positions at which its run of equal values starts and stops."""
    shape = (*rises.shape[:-1], rises.shape[-1] + 1)
    opens = np.ones(shape, bool)
    opens[..., 1:] = rises
    starts = np.flatnonzero(opens)
    lengths = np.diff(starts, append=opens.size)
    below = (starts % shape[-1]).astype(float)
    return below.repeat(lengths).reshape(shape), (below + lengths).repeat(lengths).reshape(shape)


def mean_depth(total: Array, lacking: Array, live: Array, max_missing: float) -> Array:
    """The mean over the points that a curve has; NaN if it lacks more than `max_missing`."""
    usable = fillable(ratio(lacking, live, 1.0), max_missing)
    return np.where(usable, ratio(total, live - lacking), np.nan)
