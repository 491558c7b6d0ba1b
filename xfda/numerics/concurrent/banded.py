"""Symmetric positive definite band matrices, batched over cells.

A matrix is (..., size, width) with band[..., j, d] = A[j + d, j], zero past the edge. All cells
go to LAPACK as one long block-diagonal matrix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cho_solve_banded, cholesky_banded

from xfda.numerics.arrays import diagonal
from xfda.numerics.blocks import Array

PANEL = 24
"""Many right-hand sides are solved this many unknowns at a time, by matrix products. LAPACK takes
them one by one, at a fifth of the speed."""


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

    def solve_rows(self, right: Array) -> Array:
        """For (cells, many, size) right-hand sides, which may be overwritten."""
        if right.shape[1] < 4 * PANEL:  # Too few to repay inverting the panels.
            return self.solve(right.swapaxes(0, 1)).swapaxes(0, 1)
        for own, before, inverse, link in self._panels:
            right[..., own.start : own.start + link.shape[1]] -= right[..., before] @ link.mT
            right[..., own] = right[..., own] @ inverse.mT
        for own, before, inverse, link in reversed(self._panels):
            right[..., own] = right[..., own] @ inverse
            right[..., before] -= right[..., own.start : own.start + link.shape[1]] @ link
        return right

    @cached_property
    def _panels(self) -> list[tuple[slice, slice, Array, Array]]:
        """Each run of unknowns, those before it that it depends on, the inverse of its own block of
        the root, and the block that links the two."""
        (_, size, width), panels = self.root.shape, []
        for start in range(0, size, length := max(PANEL, width - 1)):
            first, stop = max(start - width + 1, 0), min(start + length, size)
            rows, columns = np.ogrid[start:stop, first:stop]
            lag = rows - columns
            block = self.root[:, columns, lag.clip(0, width - 1)] * ((lag >= 0) & (lag < width))
            link, own = block[:, : width - 1, : start - first], block[..., start - first :]
            # Unknowns may differ in scale by any factor, which must not steer the pivoting.
            scale = diagonal(own)[..., None]
            inverse = np.linalg.inv(own / scale) / scale.mT
            panels.append((slice(start, stop), slice(first, start), inverse, link.copy()))
        return panels

    def inverse_band(self) -> Array:
        """The entries of A⁻¹ within the band, by Takahashi's recurrence, in linear time."""
        cells, size, width = self.root.shape
        if width > PANEL:
            return self._inverse_band_by_panels()
        inverse = np.zeros((cells, size + width, width))
        _, start, offset = place(*np.indices((width - 1, width - 1)))
        below, own = self.root[..., 1:] / self.root[..., :1], self.root[..., 0] ** -2
        for j in reversed(range(size)):
            column = -np.matvec(inverse[:, j + 1 + start, offset], below[:, j])
            inverse[:, j, 1:] = column
            inverse[:, j, 0] = own[:, j] - (column * below[:, j]).sum(-1)
        return inverse[:, :size]

    def _inverse_band_by_panels(self) -> Array:
        """The same recurrence on blocks, for a band so wide that each panel meets only the next."""
        (cells, _, width), band = self.root.shape, np.empty_like(self.root)
        later, link = np.zeros((cells, 0, 0)), None
        for own, _, inverse, before in reversed(self._panels):
            step = inverse[:, :0] if link is None else link @ inverse
            between = -later @ step
            later, link = inverse.mT @ inverse - step.mT @ between, before
            column = np.concatenate([later, between, np.zeros((cells, width, later.shape[1]))], 1)
            j = np.arange(later.shape[1])[:, None]
            band[:, own] = column[:, j + np.arange(width), j]
        return band
