"""Array idioms that recur in batched formulas."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from xfda.numerics.blocks import Array


def ratio(numerator: ArrayLike, denominator: ArrayLike, otherwise: ArrayLike = 0.0) -> Array:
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


FEW_COLUMNS = 5
"""Up to here, whole-array products for each column beat a small matrix product for each batch."""


def cross_products(left: Array, right: Array | None = None) -> Array:
    """left′ right, known to be symmetric, for (..., n, k) arrays. Without `right`, left′ left."""
    size = left.shape[-1]
    if size > FEW_COLUMNS or not size:
        left = _for_blas(left)
        return left.mT @ (left if right is None else _for_blas(right))
    right = left if right is None else right
    products = np.empty((size, size, *np.broadcast_shapes(left.shape, right.shape)[:-2]))
    for i in range(size):
        for j in range(i + 1):
            np.einsum("...n,...n->...", left[..., i], right[..., j], out=products[i, j])
            products[j, i] = products[i, j]
    return np.moveaxis(products, (0, 1), (-2, -1))


def transformed(rows: Array, matrix: Array) -> Array:
    """rows @ matrix for (..., n, k) and (..., k, j), keeping the memory order of few columns."""
    if rows.shape[-1] > FEW_COLUMNS:
        return _for_blas(rows) @ _for_blas(matrix)
    return np.einsum("...nk,...kj->...nj", rows, matrix)


def _for_blas(matrices: Array) -> Array:
    return matrices if matrices.itemsize in matrices.strides[-2:] else matrices.copy()


def slices(sizes: Sequence[int]) -> list[slice]:
    """Consecutive slices of the given sizes."""
    return [slice(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]
