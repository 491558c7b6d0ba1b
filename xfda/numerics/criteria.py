"""Criteria for the penalty of a smoother that is diagonal in some orthonormal basis."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Totals


@dataclass(frozen=True)
class ResidualSums(Totals):
    """The RSS and residual degrees of freedom of `n` values, at each of (..., trials) penalties."""

    rss: Array
    df: Array
    n: Array

    @classmethod
    def of(
        cls, shrinkage: Array, squares: Array, n: Array | int, rest: Array | float = 0.0
    ) -> "ResidualSums":
        """RSS = Σ s²z² + rest and df = n − Σ (1 − s), where `n` and `rest` are (...).

        Of each component z the fit removes the share s. `shrinkage` is s, (..., trials, k);
        `squares` is z², (..., k); and `rest` is the sum of squares outside the basis.
        """
        n, rest = np.asarray(n)[..., None], np.asarray(rest)[..., None]
        df = shrinkage.sum(-1) + (n - shrinkage.shape[-1])
        return cls(np.matvec(shrinkage**2, squares) + rest, df, n)

    def log_gcv(self) -> Array:
        """log of RSS / (df / n)², which is n times the GCV of Craven and Wahba (1979)."""
        return floored_log(self.rss) - 2 * floored_log(ratio(self.df, self.n))

    def mallows_cp(self, dispersion: Array) -> Array:
        """RSS / σ² + 2 edf, for a known (...) σ²."""
        return self.rss / dispersion[..., None] + 2 * (self.n - self.df)


def floored_log(values: Array) -> Array:
    """Finite at zero, so that a perfect fit can still be compared with others."""
    return np.log(np.maximum(values, 1e-300))
