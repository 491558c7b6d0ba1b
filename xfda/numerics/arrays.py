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


def matvec(matrices: Array, vectors: Array) -> Array:
    """(..., i, j) times (..., j)."""
    return (matrices @ vectors[..., None])[..., 0]


def vecmat(vectors: Array, matrices: Array) -> Array:
    """(..., i) times (..., i, j)."""
    if vectors.shape[:-1] == matrices.shape[:-2] == (1,):
        # Unlike matmul, dot lets other threads run even when its result is short.
        return np.dot(vectors[0], matrices[0])[None]
    return (vectors[..., None, :] @ matrices)[..., 0, :]


def squared_norm(vectors: Array) -> Array:
    """Sums of squares along the last axis."""
    return np.einsum("...i,...i->...", vectors, vectors)
