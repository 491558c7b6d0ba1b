"""From a solved problem to coefficients on the raw columns [1, covariates, features]."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.solver import Problem, Solution

NEGLIGIBLE = 1e-4
"""A direction whose eigenvalue is below this share of the penalty keeps its prior variance."""


def uncentring(centre: Array, intercept: bool) -> Array:
    """The matrices that turn coefficients on [1, covariates − (..., k) centre] into those on
    [1, covariates]. Without an intercept there is no 1, and nothing to turn."""
    size = centre.shape[-1] + intercept
    matrix = np.multiply.outer(np.eye(size), np.ones(centre.shape[:-1]))
    if intercept:
        matrix[0, 1:] = -np.moveaxis(centre, -1, 0)
    return np.moveaxis(matrix, (0, 1), (-2, -1))


def on_raw_columns(problem: Problem, fixed: Array) -> Array:
    """(cells, fixed columns, k) coefficients, re-expressed on [1, uncentred covariates]."""
    if fixed.shape[1] == problem.centre.shape[1]:
        return np.pad(fixed, ((0, 0), (1, 0), (0, 0)))
    return uncentring(problem.centre, True) @ fixed


def lifted(problem: Problem, directions: Array) -> Array:
    """For (cells, features, k) directions, the coefficients that give them with F projected out."""
    fixed = on_raw_columns(problem, -problem.loadings[..., :-1] @ directions)
    return np.concatenate([fixed, directions], axis=1)


def coefficients_of(solution: Solution) -> Array:
    fixed = on_raw_columns(solution.spectrum.problem, solution.fixed[..., None])[..., 0]
    return np.concatenate([fixed, solution.penalised], axis=1)


def linear_predictor(features: Array, coefficients: Array) -> Array:
    """For (cells, samples, columns), and coefficients that begin with the constant."""
    return coefficients[:, :1] + np.matvec(features, coefficients[:, 1:])


def project(rows: Array, matrix: Array) -> Array:
    """Rows [covariates, features, response] times a matrix over [1, covariates, features]."""
    product = rows[..., :-1] @ matrix[:, 1:]
    product += matrix[:, :1]
    return product


@dataclass(frozen=True)
class Whitening:
    """Coordinates in which the penalised Hessian is the identity.

    A sample's row times `basis` has its leverage as squared length. The first coordinates span
    the fixed columns, with no shrinkage; the rest are the spectrum's directions that matter.
    """

    basis: Array
    shrinkage: Array
    n_fixed: int

    @classmethod
    def of(cls, solution: Solution) -> "Whitening":
        spectrum, penalty = solution.spectrum, solution.penalty[:, None]
        matters = spectrum.values > np.maximum(NEGLIGIBLE * penalty, 1e-14 * spectrum.values[:, :1])
        count = int(matters.sum(-1).max())
        scale = (matters / np.sqrt(spectrum.values + penalty))[:, None, :count]
        penalised = lifted(spectrum.problem, spectrum.directions(count) * scale)
        fixed = on_raw_columns(spectrum.problem, spectrum.problem.whitener)
        fixed = np.pad(fixed, ((0, 0), (0, penalised.shape[1] - fixed.shape[1]), (0, 0)))
        shrinkage = np.pad(solution.shrinkage[:, :count], ((0, 0), (fixed.shape[2], 0)))
        return cls(np.concatenate([fixed, penalised], axis=2), shrinkage, fixed.shape[2])

    def excess_over_prior(self, meat: Array, dispersion: Array) -> tuple[Array, Array]:
        """(W, c) such that the coefficients' covariance is their prior's plus W diag(c) W′.

        In these coordinates the covariance is the sandwich's meat plus σ²·shrinkage, the expected
        square of the smoothing bias; the prior's is σ²/shrinkage.

        The first `n_fixed` vectors carry all that is correlated with the fixed columns. For the
        others, W W′ is the prior's covariance over σ² in the directions that the data sees.
        """
        penalised, q = self.shrinkage > 0, self.n_fixed
        root = np.sqrt(np.where(penalised, self.shrinkage, 1))
        excess = meat * root[:, :, None] * root[:, None]
        diagonal(excess)[...] += dispersion[:, None] * (self.shrinkage**2 - penalised)
        # A cell with fewer directions than others of its batch has zeros for the rest.
        diagonal(excess)[...] *= self.basis.any(1)
        first, turn = np.linalg.eigh(excess[:, :q, :q])
        first = first * (first > 1e-14 * first[:, -1:])
        fixed = ratio(excess[..., :q] @ turn, first[:, None])
        explained = (fixed[:, q:] * first[:, None]) @ fixed[:, q:].mT
        values, vectors = np.linalg.eigh(excess[:, q:, q:] - explained)
        basis = self.basis / root[:, None]
        return np.dstack([basis @ fixed, basis[..., q:] @ vectors]), np.hstack([first, values])
