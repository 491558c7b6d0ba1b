"""Tuning a kernel: REML weights for a ladder of candidate scales, without touching the data."""

import numpy as np
from scipy.linalg.lapack import dtrtri

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import Prior
from xfda.numerics.engine.solver import SMALLEST_PENALTY, Problem

STEPS = 8
OVERRELAXATION = 1.5


def tune_weights(problem: Problem, prior: Prior, dispersion: Array | None = None) -> Array:
    """Each candidate's weight (cells, J), relative to the noise variance.

    With V = I + Σ ρ_j K_j and u = V⁻¹y, REML is stationary where u′K_j u / σ² = tr(V⁻¹K_j), and
    each step multiplies ρ_j by the ratio of the two (MacKay's update). It starts from equal shares
    and stops after a fixed number of steps, so scales that the data cannot tell apart stay
    averaged, and the result is a smooth function of the data.
    """
    kernels = prior.kernels(problem.features)
    cells, count, size, _ = kernels.shape
    flat = kernels.reshape(cells, count, size * size)
    traces = diagonal(kernels).sum(-1)
    df = np.maximum(problem.df, 1)
    weights = ratio(df[:, None] / count, traces)
    for _ in range(STEPS):
        covariance = np.vecmat(weights, flat).reshape(cells, size, size)
        diagonal(covariance)[...] += 1
        precision = _inverse(covariance)
        u = np.matvec(precision, problem.response)
        noise = (u * problem.response).sum(-1) / df if dispersion is None else dispersion
        explained = np.matvec(
            np.matvec(flat.reshape(cells, -1, size), u).reshape(cells, count, size), u
        )
        expected = np.matvec(flat, precision.reshape(cells, -1)) * noise[:, None]
        weights = weights * np.clip(ratio(explained, expected, 1.0), 1e-3, 1e3) ** OVERRELAXATION
        total = (weights * traces).sum(-1, keepdims=True)
        weights /= np.maximum(total * SMALLEST_PENALTY, 1)
    return weights


def _inverse(matrices: Array) -> Array:
    """Of symmetric positive definite matrices, by Cholesky: a third of the work of `inv`."""
    roots = np.linalg.cholesky(matrices)
    for root in roots:
        dtrtri(root.T, lower=False, overwrite_c=True)
    return roots.mT @ roots
