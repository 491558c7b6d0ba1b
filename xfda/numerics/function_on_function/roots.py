"""Roots of covariances that may be singular, and regressions whitened by them."""

import numpy as np
from scipy.linalg import solve_triangular

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.solver import Problem
from xfda.numerics.roots import pivoted_cholesky

UNIT_VARIANCE = np.ones(1)


def pivoted_root(covariance: Array) -> Array:
    """A square R with R′R the covariance, by pivoted Cholesky: a tenth of the work of `eigh`."""
    scale = np.sqrt(np.maximum(diagonal(covariance), 0))
    root = pivoted_cholesky(ratio(covariance, np.outer(scale, scale)), 1e-14)
    return np.pad(root * scale, ((0, len(scale) - len(root)), (0, 0)))


def cholesky(covariance: Array) -> Array:
    """A trace of ridge serves a singular one."""
    own = diagonal(covariance)
    return np.linalg.cholesky(covariance + np.diag(np.where(own > 0, 1e-10 * own, 1)))


def whitened(features: Array, responses: Array, root: Array, df: float) -> Problem:
    """Regressions with variance 1, of (k, rows) responses whose errors have this root."""
    rows = solve_triangular(root, np.hstack([features, responses.T]), lower=True)
    count, size = len(responses), features.shape[1]
    tiled = np.tile(rows[:, :size], (count, 1, 1))
    return Problem.without_fixed(tiled, rows[:, size:].T, np.full(count, df))
