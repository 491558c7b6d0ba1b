"""M as a fit is tuned with it: from residuals, steadied, and with the samples' dependence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.bases.grid import GridBasis
from xfda.numerics.blocks import Array
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.folds import Folds, alike
from xfda.numerics.function_on_function.roots import cholesky


@dataclass(frozen=True)
class Trial:
    """A fit whose residuals show the errors. `influence` turned b into the `coefficients`."""

    equations: Equations
    coefficients: Array
    influence: Array

    @cached_property
    def residuals(self) -> Array:
        return self.equations.residuals(self.coefficients)

    @cached_property
    def squares(self) -> float:
        return self.equations.squares(self.residuals)

    @cached_property
    def products(self) -> Array:
        """M for independent samples, times the residuals' degrees of freedom."""
        return self.equations.noise(self.residuals)


@dataclass(frozen=True)
class Noise:
    """M from a trial, whose residuals have `left` of the `df` degrees of freedom."""

    trial: Trial
    groupings: tuple[Folds, ...]
    df: float
    left: float

    @property
    def size(self) -> float:
        """The variance's integral along t, times the design effect."""
        return self.trial.squares / self.left * self.design_effect

    @cached_property
    def excesses(self) -> list[Array]:
        """What each grouping adds to M."""
        trial, found = self.trial, []
        for folds in self.groupings:
            # As if each cluster were left out (CR3): a fit that follows them must not hide them.
            leverage = folds.leverage(trial.coefficients, trial.influence)
            hidden = ((1 - 1 / folds.n_clusters) / (1 - leverage)) ** 2 * self.left / self.df
            gradients = folds.gradients(trial.coefficients) * np.sqrt(self.df / self.left)
            independent, root = trial.products / self.left, cholesky(self._steadied)
            found.append(folds.excess(gradients, max(hidden, 1), independent, root))
        return found

    @property
    def matrix(self) -> Array:
        return sum(self.excesses, self._steadied)

    @property
    def added(self) -> Array:
        """By each grouping, relative to M for independent samples, on average over γ."""
        units = ratio(1, diagonal(self.trial.equations.gram))
        sizes = [diagonal(each) @ units for each in self.excesses]
        return ratio(sizes, diagonal(self._steadied) @ units) if sizes else np.zeros(0)

    @property
    def design_effect(self) -> float:
        return 1 + float(self.added.sum())

    def spent(self, influence: Array) -> float:
        """The residuals' degrees of freedom that a fit with this influence takes."""
        matrix = self.trial.products + self.left * sum(self.excesses)
        return float(ratio((influence * matrix).sum(), self.trial.squares))

    def leverage(self, coefficients: Array, influence: Array) -> float:
        """Of a typical cluster under another fit. A panel's dims count by their shares in M."""
        each = np.array([folds.leverage(coefficients, influence) for folds in self.groupings])
        return float(each @ self.added / self.design_effect if len(each) > 1 else each.sum())

    @cached_property
    def _steadied(self) -> Array:
        equations, surfaces = self.trial.equations, self.trial.equations.surfaces
        matrix, rank = self.trial.products / self.left, surfaces.v.shape[1]
        if rank > 1:
            errors = (self.trial.residuals * equations.weights) @ surfaces.v
            blocks = len(matrix) // rank
            matrix *= np.tile(taper(surfaces.basis, errors.T @ errors, self.df), (blocks, blocks))
        # The floor serves a perfect fit.
        return matrix + 1e-12 * equations.squares(equations.response) / self.df * equations.gram


def taper(basis: GridBasis, covariance: Array, df: float) -> Array:
    """What to multiply the errors' covariance along the basis functions by, to steady it.

    With few samples, it would otherwise promise directions that are free of error. Correlations
    lose the share of their squares that chance explains (Schäfer and Strimmer 2005), and at least
    that of a prior worth one sample for each function. Log variances are shrunk likewise, to a
    parabola in log frequency.
    """
    same = alike(basis)
    variances = same @ diagonal(covariance) / same.sum(1)
    squares = ratio(covariance**2, np.outer(variances, variances))
    chance = float(ratio((1 - same).sum() / df, ((1 - same) * squares).sum(), 1.0))
    kept = 1 - np.clip(chance, len(same) / (len(same) + df), 1) * (1 - same)
    if variances.min() <= 1e-12 * variances.max():
        return kept
    trend = np.vander(np.log(same @ np.arange(1, len(same) + 1) / same.sum(1)), 3)
    deviations = np.log(variances) - trend @ np.linalg.lstsq(trend, np.log(variances))[0]
    # A log variance has a variance of 2 / df.
    chance = float(ratio(max((1 / same.sum(1)).sum() - 3, 0) * 2 / df, deviations @ deviations))
    factors = np.exp(-min(chance, 1) * deviations / 2)
    return kept * np.outer(factors, factors)
