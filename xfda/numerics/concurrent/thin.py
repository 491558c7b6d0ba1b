"""Grid points at which few samples were seen, and curves that are seen at few points."""

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.moments import Moments

FEW_DF = 10
"""A variance on fewer degrees of freedom is below half the truth more than one time in ten."""

THIN_SHARE = 0.05
"""If more of the grid is thin, a smooth fit cannot start from the fits at single points."""

UNFITTED_SHARE = 0.25
"""If more of the grid has too few cases for any fit, what is left is no curve."""


def thin_points(count: Array, n_used: Array, n_fixed: int) -> Array:
    """(cells, points) with few cases because most samples lack them; not those with none."""
    return (count > 0) & (count < np.minimum(n_fixed + FEW_DF, n_used[:, None] / 2))


def is_sparse(count: Array, n_used: Array, n_fixed: int) -> Array:
    """The cells whose curves lack half the points that any has, or that have many thin points."""
    seen = np.count_nonzero(count, axis=-1)
    thin = thin_points(count, n_used, n_fixed).sum(-1)
    return (count.sum(-1) < n_used * seen / 2) | (thin > THIN_SHARE * seen)


def is_too_sparse(count: Array, n_used: Array, n_fixed: int) -> Array:
    """The cells that have samples enough, but not at single points."""
    unfitted = thin_points(count, n_used, n_fixed) & (count <= n_fixed)
    return unfitted.sum(-1) > UNFITTED_SHARE * np.count_nonzero(count, axis=-1)


def nearby_sums(values: Array, count: Array, reach: Array) -> Array:
    """Of (k, cells, points) values, over `reach` of the `count` on either side of each point.

    A point at the edge of that window counts in part, and a point's own values always count.
    """
    sums = np.empty(values.shape)
    for cell, (own, width) in enumerate(zip(count, reach, strict=True)):
        edges = np.r_[0, own.cumsum()]
        middle, half = edges[1:] - own / 2, np.maximum(width, own / 2)
        for row, out in zip(values[:, cell], sums[:, cell], strict=True):
            low, high = np.interp([middle - half, middle + half], edges, np.r_[0, row.cumsum()])
            out[:] = high - low
    return sums


def in_stretches(moments: Moments, n_stretches: int) -> Moments:
    """The (cells, points) moments, merged over stretches of the grid with about equal counts."""
    middle = moments.count.cumsum(-1) - moments.count / 2
    stretch = ratio(middle * n_stretches, moments.count.sum(-1, keepdims=True)).astype(int)
    inside = stretch[:, None] == np.arange(n_stretches)[:, None]
    weights = inside * moments.weight[:, None]
    mean = ratio(weights @ moments.mean, weights.sum(-1, keepdims=True))
    steps = moments.mean[:, None] - mean[:, :, None]
    cross = np.einsum("cst,ctij->csij", inside, moments.cross)
    cross += (steps * weights[..., None]).mT @ steps
    return Moments(np.matvec(inside, moments.count), weights.sum(-1), mean, cross)
