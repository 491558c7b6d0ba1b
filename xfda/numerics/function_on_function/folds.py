"""What dependence between samples adds to M, seen in folds of whole clusters.

The folds' parts of b − Gγ are independent, so their spread estimates M. But ten folds cannot fill
a matrix of hundreds of rows. So, with LL′ the M of independent samples, the excess is taken to be
L (A ⊗ B) L′: A says in which directions the curves of a cluster are alike, and B along which
functions of t its errors are. If both are equicorrelated, this is Moulton's (1986) design effect.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.bases.grid import GridBasis
from xfda.numerics.blocks import Array
from xfda.numerics.function_on_function.equations import Equations

EVIDENCE = (2, 4)
"""In standard errors: an excess starts to count at the first, and counts in full from the second.
With ten folds and a full surface, these are design effects of only 1.06 and 1.13."""

MAX_LEVERAGE = 0.9
"""A cluster's is an estimate, so the correction for it must be bounded."""


@dataclass(frozen=True)
class Folds:
    """One grouping in one cell: each fold's own equations, and its share of the weight."""

    equations: tuple[Equations, ...]
    shares: Array
    n_clusters: int

    def gradients(self, coefficients: Array) -> Array:
        """(folds, p), centred and scaled so that their cross-products estimate M."""
        found = np.stack([each.gradient(coefficients) for each in self.equations])
        found -= self.shares[:, None] * found.sum(0)
        return found * np.sqrt(ratio(1, max(1 - self.shares @ self.shares, 0)))

    def excess(self, gradients: Array, hidden: float, independent: Array, root: Array) -> Array:
        """Of the `gradients`' cross-products over the `independent` M, which is nearly root root′.

        Where there is `EVIDENCE` of one, the products are multiplied by what the fit has `hidden`.
        """
        surfaces, df = self.equations[0].surfaces, max(np.count_nonzero(self.shares) - 1, 1)
        half = solve_triangular(root, np.hstack([gradients.T, independent]), lower=True).T
        seen, half = np.split(half, [len(gradients)])
        expected = solve_triangular(root, half, lower=True)
        found, error = (seen**2).sum(), np.sqrt(2 * (expected**2).sum() / df)
        weight = np.interp(ratio(found - expected.trace(), error), EVIDENCE, [0, 1])
        if not weight:
            return np.zeros_like(root)
        size = weight * (hidden * found - expected.trace())
        seen = np.sqrt(hidden) * seen.reshape(len(seen), -1, surfaces.v.shape[1])
        expected = expected.reshape(seen.shape[1:] * 2)
        even = expected.trace(axis1=1, axis2=3)
        across = _beyond(_steadied(seen @ seen.mT, even, df * seen.shape[2]), even)
        along = (seen.mT @ seen).sum(0) * (alike(surfaces.basis) if seen.shape[2] > 1 else 1)
        along = _beyond(along, expected.trace(axis1=0, axis2=2))
        return size * root @ np.kron(across, along) @ root.T

    def leverage(self, coefficients: Array, influence: Array) -> float:
        """The share of its own part of b's error that a fit takes from a typical cluster."""
        gradients = self.gradients(coefficients)
        moves, whole = gradients @ influence.T, self.equations[0]
        own = rest = 0.0
        for number, fold in enumerate(self.equations):
            squares = (whole.surfaces.evaluate(fold.scores, moves) ** 2).sum(1) @ whole.weights
            own, rest = own + squares[number], rest + squares.sum() - squares[number]
        # The other clusters of its fold follow a cluster's move as those of any other fold do.
        folds = len(self.equations)
        own -= rest / (folds - 1) * (1 - folds / self.n_clusters)
        return float(np.clip(ratio(own, (gradients * moves).sum()), 0, MAX_LEVERAGE))


def alike(basis: GridBasis) -> Array:
    """1 between functions that are equally rough, as a sine and its cosine are, and else near 0.

    The choice among such functions is arbitrary, so whatever is done to one is done to all.
    """
    roughness = np.log(diagonal(basis.priors).sum(0))
    return np.exp(-(((roughness[:, None] - roughness) / 0.1) ** 2))


def _steadied(parts: Array, expected: Array, df: int) -> Array:
    """The sum of the folds' `parts`, shrunk towards a multiple of the `expected` sum.

    It goes as far as their own noise explains the difference (Ledoit and Wolf 2004).
    """
    total = parts.sum(0)
    even = expected * ratio(total.trace(), expected.trace())
    noise = max(((parts - parts.mean(0)) ** 2).sum(), total.trace() ** 2 / df)
    share = min(float(ratio(noise, ((total - even) ** 2).sum(), 1.0)), 1)
    return share * even + (1 - share) * total


def _beyond(found: Array, expected: Array) -> Array:
    """The positive part of their difference, scaled to a trace of 1."""
    values, vectors = np.linalg.eigh(found - expected)
    values = np.maximum(values, 0)
    return (vectors * ratio(values, values.sum())) @ vectors.T
