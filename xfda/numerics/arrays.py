"""Array idioms that recur in batched formulas."""

import numpy as np
from numpy.typing import ArrayLike

from xfda.numerics.blocks import Array


def ratio(numerator: ArrayLike, denominator: ArrayLike, otherwise: float = 0.0) -> Array:
    """numerator / denominator where the denominator is positive, and `otherwise` elsewhere."""
    positive = np.greater(denominator, 0)
    if positive.all():
        return np.asarray(np.divide(numerator, denominator))
    return np.where(positive, np.divide(numerator, np.where(positive, denominator, 1)), otherwise)


def diagonal(matrices: Array) -> Array:
    """A view of the diagonals of (..., k, k); writable if the matrices are."""
    return np.einsum("...ii->...i", matrices)


def weighted_sum(weights: Array, values: Array) -> Array:
    """`np.vecmat` over a block's samples.

    A long sum with a short result holds the GIL in `vecmat` but not in `dot`, and passes run on
    several threads.
    """
    if weights.shape[:-1] == values.shape[:-2] == (1,):
        return np.dot(weights[0], values[0])[None]
    return np.vecmat(weights, values)


def squared_norm(vectors: Array) -> Array:
    """Sums of squares along the last axis."""
    return np.einsum("...i,...i->...", vectors, vectors)
