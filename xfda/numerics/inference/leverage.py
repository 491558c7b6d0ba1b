"""Functions of each cluster's leverage B, applied to its scores."""

import math
from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.roots import pivoted_cholesky

SATURATED = 1 - 1e-6
"""From this leverage up a residual is rounding error, and the direction is fitted exactly."""

SERIES_NORM = 0.6
"""Below this norm of B, a power series reaches eight digits sooner than an eigendecomposition."""

WIDE = 48
"""From this size, it pays to find the rank of B first: a cluster reaches few of many columns."""


@dataclass(frozen=True)
class Leverages:
    """(..., size, size) matrices. Each is in `small`, or diagonalised and zero there.

    `seen` flags the eigenvalues that are not saturated.
    """

    small: Array
    values: Array
    vectors: Array
    seen: Array

    @classmethod
    def of(cls, matrices: Array, saturated: float) -> "Leverages":
        large = _squares(matrices) > SERIES_NORM**2
        found = _spectra(matrices[large])
        values, vectors = (np.zeros(large.shape + each.shape[1:]) for each in found)
        values[large], vectors[large] = found
        small = matrices * ~large[..., None, None] if large.any() else matrices
        return cls(small, values, vectors, values < saturated)

    def corrected(self, scores: Array) -> Array:
        """(I − B)^(−1/2) s, less any saturated directions."""
        return self._applied(scores, 0.5, ratio(self.seen, np.sqrt(np.abs(1 - self.values))))

    def moves(self, scores: Array, local: Array | None) -> Array:
        """(I − B)⁻¹ s: how leaving a cluster out moves the fit, and so the cluster's residuals.

        A smooth term of time would have to bridge a whole run of dates, and its wild errors there
        would hide any effect. So a direction gets only the correction of `corrected`, as far as it
        lies along the columns that have these (..., size) `local` shares.
        """
        room, power = np.where(self.seen, 1 - self.values, 1), np.ones(())
        if local is not None:
            power = 1 - np.vecmat(local[..., None, : self.small.shape[-1]], self.vectors**2) / 2
        gains = ratio(np.expm1(-power * np.log(room)), self.values, 1.0)
        return self._applied(scores, 1.0, gains * self.seen)

    def mean_correction(self) -> Array:
        """(..., 1): the factor (1 − b)^(−1/2) at B's mean eigenvalue."""
        values = self.values * self.seen
        squares = _squares(self.small) + squared_norm(values)
        trace = np.einsum("...ii->...", self.small) + values.sum(-1)
        mean = np.minimum(ratio(squares, trace * (trace > 1e-9)), SATURATED)
        return 1 / np.sqrt(1 - mean)[..., None]

    def unseen(self) -> Array | None:
        """(..., size, k): the saturated directions, padded with zeros; None if there are none."""
        count = (~self.seen).sum(-1).max(initial=0)
        return self.vectors[..., -count:] * ~self.seen[..., None, -count:] if count else None

    def _applied(self, scores: Array, power: float, gains: Array) -> Array:
        """(I − B)^(−power) s by its series, or with these `gains` along the large ones' vectors."""
        found, term = scores.copy(), scores
        largest = math.sqrt(_squares(self.small).max(initial=1e-30))
        for order in range(1, math.ceil(math.log(1e-8) / math.log(largest))):
            term = np.einsum("...ij,...j->...i", self.small, term)
            term *= 1 - (1 - power) / order
            found += term
        if self.values.size:
            found += np.matvec(self.vectors, (gains - 1) * np.vecmat(scores, self.vectors))
        return found


def _squares(matrices: Array) -> Array:
    return np.einsum("...ij,...ij->...", matrices, matrices)


def _spectra(matrices: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues with their vectors, less some of those that are zero."""
    if not len(matrices):
        return np.zeros((0, 0)), matrices[..., :0]
    if matrices.shape[-1] < WIDE:
        return np.linalg.eigh(matrices)
    roots = pivoted_cholesky(matrices, 1e-12)
    values, vectors = np.linalg.eigh(roots @ roots.mT)
    return values, roots.mT @ vectors * ratio(values > 1e-12, np.sqrt(np.abs(values)))[:, None]
