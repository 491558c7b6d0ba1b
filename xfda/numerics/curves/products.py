"""L² inner products, norms and distances, as Euclidean ones of weighted values."""

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.screening.samples import GapRule, screen

CANCELLATION = 1e-4
"""A squared distance below this share of the squared norms has lost 4 digits, and is redone."""


def embedded(rule: GapRule, length: float, block: Block) -> Array:
    """The curves times the roots of their quadrature weights; NaN for one that lacks too much."""
    (curves,) = block.curves
    screened = screen([curves], [rule], [np.zeros((len(curves), curves.shape[-1]))])
    vectors = screened.curves[0] * np.sqrt(length * rule.domain.weights)
    vectors[~screened.usable] = np.nan
    return vectors


def norms(rule: GapRule, length: float, block: Block) -> Arrays:
    return {"norm": np.sqrt(squared_norm(embedded(rule, length, block)))}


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
