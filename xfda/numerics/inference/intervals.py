"""Critical values and p-values for estimates with t-distributed errors."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array

N_DRAWS = 4000
N_RESCALINGS = 7


def t_quantile(confidence: float, df: ArrayLike) -> Array:
    """The half-width of a two-sided interval, in standard errors."""
    return scipy.special.stdtrit(df, (1 + confidence) / 2)


def t_p_value(statistic: ArrayLike, df: ArrayLike) -> Array:
    return 2 * scipy.special.stdtr(df, -np.abs(statistic))


def score_p_value(scores: Array, meat: Array, rank: Array, clusters: Array, df: Array) -> Array:
    """For (..., k) scores with covariance `meat`, estimated from `clusters`.

    Their sum of squares is a weighted sum of χ² variables, matched here to an F distribution
    (Satterthwaite). Noise in the meat inflates tr(M²), and is taken out.
    """
    trace = diagonal(meat).sum(-1)
    squared = np.maximum((meat**2).sum((-2, -1)) - trace**2 / clusters, ratio(trace**2, rank))
    numerator = np.maximum(ratio(trace**2, squared), 1)
    denominator = np.minimum(numerator * (clusters - 1), df)
    statistic = ratio(squared_norm(scores), trace, np.nan)
    return np.where(rank > 0, scipy.special.fdtrc(numerator, denominator, statistic), np.nan)


def sign_flip_p_value(scores: Array, meat: Array, fourth_powers: Array) -> Array:
    """For (..., k) sums of independent scores s, given Σ ss′ and Σ ‖s‖⁴.

    Were each score's sign drawn at random, the sum's squared length would have the mean tr M and
    the variance 2(tr M² − Σ ‖s‖⁴), however unequal the scores. A χ² is matched to those.
    """
    trace = diagonal(meat).sum(-1)
    df = ratio(trace**2, (meat**2).sum((-2, -1)) - fourth_powers, np.nan)
    return scipy.special.chdtrc(df, df * ratio(squared_norm(scores), trace, np.nan))


def exceedance(level: Array, df: Array, neighbours: Array) -> Array:
    """The chance that a t process along the last axis leaves ±level anywhere.

    `level` and `df` are (..., points), NaN where there is no estimate; `neighbours` is
    (..., points, 2), each point's correlation with the two before it.

    The chance is at most that at the first point plus the expected number of later exits
    (Hunter-Worsley), which is tight for a smooth process. A rough one leaves in bursts, so where
    the two correlations show roughness the count is scaled by Siegmund's random-walk correction.
    """
    near, far = np.moveaxis(np.clip(np.nan_to_num(neighbours), -1, 1), -1, 0)
    tail = t_p_value(level, df)
    # Owen's T gives the exit rate of a Gaussian process; it is used at the level with this tail.
    normal = -scipy.special.ndtri(np.maximum(tail, 1e-300) / 2)
    near = np.maximum(near, 0)
    exits = 4 * scipy.special.owens_t(normal, np.sqrt((1 - near) / (1 + near)))
    smoothness = np.log2(np.clip(ratio(1 - far, 1 - near, 4.0), 2, 4))
    half_step = normal * np.sqrt((1 - near) / 2)
    density = np.exp(-(half_step**2) / 2) / np.sqrt(2 * np.pi)
    bursts = np.minimum(half_step / (half_step * scipy.special.ndtr(half_step) + density), 1)
    exits = np.where(near > 0, exits * bursts ** (2 / smoothness - 1), tail)
    total = np.nansum(exits, axis=-1)
    return np.where(np.isnan(tail).all(-1), np.nan, np.minimum(total, 1))


def band_level(confidence: float, df: Array, neighbours: Array) -> Array:
    """The (..., 1) level that the process exceeds anywhere with chance 1 − confidence."""
    known = ~np.isnan(df)
    count = np.maximum(known.sum(-1, keepdims=True), 1)
    typical = ratio(count, np.nansum(1 / df, axis=-1, keepdims=True), np.nan)
    # The chance is nearly proportional to that at one point, so rescaling this converges quickly.
    tail = (1 - confidence) / count
    for _ in range(N_RESCALINGS):
        level = -scipy.special.stdtrit(typical, tail / 2)
        chance = exceedance(level, df, neighbours)[..., None]
        tail = np.minimum(tail * ratio(1 - confidence, chance, 1.0), 1)
    return -scipy.special.stdtrit(typical, tail / 2)


def standard_draws(size: int, df: float) -> Array:
    """Fixed draws (N_DRAWS, size) of a standard multivariate t, so that bands are repeatable."""
    rng = np.random.default_rng(0)
    scale = np.sqrt(rng.chisquare(df, (N_DRAWS, 1)) / df)
    return rng.standard_normal((N_DRAWS, size)) / scale
