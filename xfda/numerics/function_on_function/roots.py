"""Roots of covariances that may be singular, and regressions whitened by them."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.solver import Problem

UNIT_VARIANCE = np.ones(1)


def root_of(covariance: Array) -> Array:
    """A square R with R′R the covariance, by pivoted Cholesky: a tenth of the work of `eigh`."""
    scale = np.sqrt(np.maximum(diagonal(covariance), 0))
    upper, order, rank, _ = dpstrf(ratio(covariance, np.outer(scale, scale)), tol=1e-14)
    root = np.zeros_like(covariance)
    root[:rank, order - 1] = np.triu(upper[:rank])
    return root * scale


def cholesky(covariance: Array) -> Array:
    """A trace of ridge serves a singular one."""
    own = diagonal(covariance)
    return np.linalg.cholesky(covariance + np.diag(np.where(own > 0, 1e-10 * own, 1)))


def whitened(features: Array, responses: Array, root: Array, df: float) -> Problem:
    """Regressions with variance 1, of (k, rows) responses whose errors have this root."""
    rows = solve_triangular(root, np.hstack([features, responses.T]), lower=True)
    count, size = len(responses), features.shape[1]
    return Problem(
        features=np.tile(rows[:, :size], (count, 1, 1)),
        response=rows[:, size:].T,
        df=np.full(count, df),
        centre=np.zeros((count, 0)),
        whitener=np.zeros((count, 0, 0)),
        loadings=np.zeros((count, 0, size + 1)),
        culprit=np.full(count, -1),
    )
