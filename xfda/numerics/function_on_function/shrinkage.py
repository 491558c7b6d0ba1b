"""Smoothing the fixed columns' coefficient curves, as far as their noise explains their shape.

In orthonormal columns, each curve's error has the covariance of one error curve. A curve's part in
the smooth basis gets its posterior mean, under a prior whose scales REML weighs; the rest is shrunk
by James and Stein's factor. Sharp features that stand above the noise survive both.
"""

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.bases.grid import GridBasis
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import Prior, TensorPrior
from xfda.numerics.engine.reml import tune_weights
from xfda.numerics.engine.solver import Spectrum
from xfda.numerics.function_on_function.noise import taper
from xfda.numerics.function_on_function.roots import UNIT_VARIANCE, cholesky, whitened

MOST_NOISE = 3
"""In standard errors. Noise is seldom larger, so a point that would move further is a feature: it
moves less, and at twice this not at all (Hampel's redescending rule)."""


def noise_in(
    curves: Array, basis: GridBasis, weights: Array, errors: Array, rest: Array, df: float
) -> Array:
    """What to take from (k, times) curves. Their levels are free.

    `errors` is a root of their errors' covariance, with `df` degrees of freedom, except for a part
    outside the basis whose variances are `rest`.
    """
    functions, root = basis.functions, np.sqrt(weights)
    analysis = root[:, None] * np.linalg.pinv(root[:, None] * functions, rtol=1e-6).T
    curves = curves - (curves @ weights / weights.sum())[:, None]
    scores, error_scores = curves @ analysis, errors @ analysis

    covariance = error_scores.T @ error_scores
    identity = np.eye(basis.rank)
    noise = cholesky(covariance * taper(basis, covariance, df))
    problem = whitened(identity, scores, noise, basis.rank)
    prior = Prior((TensorPrior.of(np.concatenate([basis.priors, identity[None]])),))
    spectrum = Spectrum.of(problem, prior, tune_weights(problem, prior, UNIT_VARIANCE))
    smooth = (scores - spectrum.solve(np.ones(len(scores))).penalised) @ functions.T

    rough = curves - scores @ functions.T
    variances = ((errors - error_scores @ functions.T) ** 2).sum(0) + rest
    signal = ratio(rough**2, variances) @ weights / weights.sum()
    # One standard error of that mean square is put down to chance.
    signal -= np.sqrt(2 / max(int((weights > 0).sum()) - basis.rank, 1))
    found = smooth + rough / np.maximum(signal, 1)[:, None]
    limit = MOST_NOISE * np.sqrt((errors**2).sum(0) + rest)
    return np.sign(found) * np.clip(2 * limit - np.abs(found), 0, np.abs(found)) * (weights > 0)
