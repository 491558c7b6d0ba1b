"""L² inner products, norms and distances, as Euclidean ones of weighted values."""

from collections.abc import Callable

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.bases.maps import MapDomain
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.screening.gaps import fillable, has_gaps
from xfda.numerics.screening.samples import GapRule, screen

CANCELLATION = 1e-4
"""A squared distance below this share of the squared norms has lost 4 digits, and is redone."""


def embedded(rule: GapRule, length: float, block: Block) -> Array:
    """The curves times the roots of their quadrature weights; NaN for one that lacks too much.

    A map keeps its NaN, since alone it cannot tell a gap from land.
    """
    (curves,) = block.curves
    if isinstance(rule.domain, MapDomain):
        return curves * np.sqrt(length * rule.domain.weights)
    screened = screen([curves], [rule], [np.zeros((len(curves), curves.shape[-1]))])
    vectors = screened.curves[0] * np.sqrt(length * rule.domain.weights)
    vectors[~screened.usable] = np.nan
    return vectors


def norms(rule: GapRule, length: float, block: Block) -> Arrays:
    vectors = embedded(rule, length, block)
    if not has_gaps(vectors):
        return {"norm": np.sqrt(squared_norm(vectors))}
    missing = np.isnan(vectors)
    squares = squared_norm(np.where(missing, 0, vectors))
    return {"norm": np.sqrt(np.where(missing.all(-1), np.nan, squares))}


def where_shared(
    rule: GapRule, product: Callable[[Array, Array], Array], left: Array, right: Array
) -> Array:
    """The product of each pair of maps over the points that both have; NaN if that leaves out more
    than `max_missing` of what either has."""
    has, other_has = ~np.isnan(left), ~np.isnan(right)
    if product is distances:
        # About a common centre, a point that one map lacks adds little to be taken off again.
        centre = ratio(np.nansum(left, 1, keepdims=True), has.sum(1, keepdims=True))
        left, right = left - centre, right - centre
    a, b = np.where(has, left, 0), np.where(other_has, right, 0)
    found, weights = product(a, b), rule.domain.weights
    if (has == has[:, :1]).all() and (other_has == has[:, :1]).all():
        return np.where(has[:, :1].any(-1, keepdims=True), found, np.nan)
    if product is distances:
        unshared = a**2 @ (1.0 - other_has).mT + (1.0 - has) @ (b**2).mT
        found = np.sqrt(np.maximum(found**2 - unshared, 0))
    both = (has * weights) @ other_has.mT.astype(float)
    either = (has @ weights)[..., None] + (other_has @ weights)[:, None] - both
    return np.where(fillable(1 - ratio(both, either), rule.max_missing), found, np.nan)


def inner_products(left: Array, right: Array) -> Array:
    return left @ right.mT


def distances(left: Array, right: Array) -> Array:
    """From ‖a‖² + ‖b‖² − 2⟨a, b⟩, about a centre that keeps the three terms small."""
    centre = ratio(np.nansum(left, 1, keepdims=True), (~np.isnan(left)).sum(1, keepdims=True))
    a = left - centre
    b = a if right is left else right - centre
    squares, a_squares, b_squares = a @ b.mT, squared_norm(a), squared_norm(b)
    # Strips of rows keep the temporaries in the cache.
    step = max(2**16 // (len(b) * b.shape[1]), 1)
    for first in range(0, a.shape[1], step):
        rows = slice(first, first + step)
        strip, sizes = squares[:, rows], a_squares[:, rows, None] + b_squares[:, None]
        strip *= -2
        strip += sizes
        close = np.flatnonzero(strip < CANCELLATION * sizes)
        cell, i, j = np.unravel_index(close, strip.shape)
        strip[cell, i, j] = squared_norm(left[cell, first + i] - right[cell, j])
        np.sqrt(strip, out=strip)
    return squares
