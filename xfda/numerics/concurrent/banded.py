"""Symmetric positive definite band matrices, batched over cells.

A matrix is (..., size, width) with band[..., j, d] = A[j + d, j], zero past the edge. All cells
go to LAPACK as one long block-diagonal matrix.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cho_solve_banded, cholesky_banded

from xfda.numerics.blocks import Array


def place(rows: Array, columns: Array) -> tuple[slice, Array, Array]:
    """The index of A[rows, columns] in a band."""
    return slice(None), np.minimum(rows, columns), np.abs(rows - columns)


def times(band: Array, vectors: Array) -> Array:
    """A times (..., size) vectors."""
    product = band[..., 0] * vectors
    for d in range(1, min(band.shape[-2:])):
        product[..., d:] += band[..., :-d, d] * vectors[..., :-d]
        product[..., :-d] += band[..., :-d, d] * vectors[..., d:]
    return product


def outer(vectors: Array, width: int) -> Array:
    """The band of v v′, for (..., size) vectors."""
    padded = np.concatenate([vectors, np.zeros((*vectors.shape[:-1], width - 1))], axis=-1)
    return vectors[..., None] * sliding_window_view(padded, width, axis=-1)


@dataclass(frozen=True)
class Cholesky:
    root: Array

    @classmethod
    def of(cls, band: Array) -> "Cholesky":
        # A few units of rounding on the diagonal keep a huge, singular penalty definite.
        flat = band.reshape(-1, band.shape[-1]).copy()
        flat[:, 0] *= 1 + 4e-15
        root = cholesky_banded(flat.T, overwrite_ab=True, lower=True, check_finite=False)
        return cls(root.T.reshape(band.shape))

    @property
    def log_determinant(self) -> Array:
        return 2 * np.log(self.root[..., 0]).sum(-1)

    def solve(self, right: Array) -> Array:
        """For (..., cells, size) right-hand sides."""
        root = self.root.reshape(-1, self.root.shape[-1]).T
        flat = right.reshape(-1, root.shape[1]).T
        return cho_solve_banded((root, True), flat, check_finite=False).T.reshape(right.shape)

    def inverse_band(self) -> Array:
        """The entries of A⁻¹ within the band, by Takahashi's recurrence, in linear time."""
        cells, size, width = self.root.shape
        inverse = np.zeros((cells, size + width, width))
        _, start, offset = place(*np.indices((width - 1, width - 1)))
        below, own = self.root[..., 1:] / self.root[..., :1], self.root[..., 0] ** -2
        for j in reversed(range(size)):
            column = -np.matvec(inverse[:, j + 1 + start, offset], below[:, j])
            inverse[:, j, 1:] = column
            inverse[:, j, 0] = own[:, j] - (column * below[:, j]).sum(-1)
        return inverse[:, :size]
