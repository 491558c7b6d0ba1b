"""The one test of a term: whether its scores in a few directions are all zero.

A Wald test on a tuned fit is badly calibrated, because the tuning has already looked at the
response. So the directions come from the predictors alone: the leading principal directions of a
smooth prior, once the other terms are projected out.
"""

import numpy as np
import scipy

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array

N_DIRECTIONS = 8
"""More would dilute a smooth effect, and a rough one shows in the first few as well."""


def leading(rows: Array, span: Array, known: Array, most: Array) -> Array:
    """Up to `most` principal directions in `span`, orthonormal in the (cells, n, p) `rows`.

    They are also orthogonal to the `known` directions. Those that a cell lacks are zero.
    """
    if not span.size:
        return known[..., :0]
    scores, known_scores = rows @ span, rows @ known
    # What the known directions leave below this is their rounding error.
    floor = 1e-9 * (scores**2).sum((1, 2))
    overlap = known_scores.mT @ scores
    scores = scores - known_scores @ overlap
    wide = scores.shape[1] < scores.shape[2]
    values, vectors = np.linalg.eigh(scores @ scores.mT if wide else scores.mT @ scores)
    count = max(int(most.max()), 0)
    values, vectors = values[:, ::-1][:, :count], vectors[..., ::-1][..., :count].copy()
    keep = (values > floor[:, None]) & (np.arange(values.shape[1]) < most[:, None])
    scale = np.sqrt(ratio(keep, values))[:, None]
    vectors = scores.mT @ vectors * scale**2 if wide else vectors * scale
    return span @ vectors - known @ (overlap @ vectors)


NESTED = {1: 0.5, 2: 0.15, 4: 0.15, N_DIRECTIONS: 0.2}
"""The weights of the tests on the first so many directions. Most effects lie mainly along the
first, which gets half; an effect in the last alone then needs a p-value five times as small."""

ALONE = 0.01
"""The weight of each later direction's own test. In a series the smoothest direction can be so
much noisier than the rest that it would hide them."""


def nested_p_value(scores: Array, meat: Array, df: Array, robust_df: Array | None) -> Array:
    """For (..., k) scores in order of importance. `robust_df` is given for each."""
    found = []
    for count in NESTED:
        block, each = meat[..., :count, :count], None
        if robust_df is not None:
            variances = diagonal(block)
            each = ratio(variances.sum(-1), (variances / robust_df[..., :count]).sum(-1), np.nan)
        found.append(p_value(scores[..., :count], block, df, each))
    p, weights = np.stack(found, axis=-1), np.array(list(NESTED.values()))
    if robust_df is not None:
        squares = ratio(scores**2, diagonal(meat), np.nan)[..., 1:]
        alone = scipy.special.fdtrc(1, np.minimum(robust_df[..., 1:], df[..., None]), squares)
        p, weights = np.concatenate([p, alone], -1), np.r_[weights, [ALONE] * alone.shape[-1]]
    return combined(p, weights)


def p_value(scores: Array, meat: Array, df: Array, robust_df: Array | None = None) -> Array:
    """For (..., k) scores whose covariance is `meat`; those of no variance are absent.

    Their sum of squares is a weighted sum of χ² variables, matched here to an F distribution
    (Satterthwaite). `df` is that of the residuals, and under their model the test is exact. A
    sandwich's entries each have `robust_df`; their noise inflates tr(M²), and is taken out.
    """
    rank, trace = (diagonal(meat) > 0).sum(-1), diagonal(meat).sum(-1)
    each = np.inf if robust_df is None else robust_df
    squared = ((meat**2).sum((-2, -1)) - trace**2 / each) / (1 + 1 / each)
    numerator = np.maximum(ratio(trace**2, np.maximum(squared, ratio(trace**2, rank))), 1)
    statistic = ratio(squared_norm(scores), trace, np.nan)
    return scipy.special.fdtrc(numerator, np.minimum(numerator * each, df), statistic)


def block_p_value(
    estimates: Array, covariance: Array, unscaled: Array, df: Array, robust_df: Array | None
) -> Array:
    """For (..., k) coefficients, in directions that make their `unscaled` (X′X)⁻¹ the identity."""
    values, vectors = np.linalg.eigh(unscaled)
    whitener = vectors * ratio(1, np.sqrt(np.maximum(values, 0)))[..., None, :]
    meat = whitener.mT @ covariance @ whitener
    return p_value(np.vecmat(estimates, whitener), meat, df, robust_df)


def combined(p_values: Array, weights: Array | float = 1.0) -> Array:
    """One p-value from those along the last axis, however they depend on each other.

    This is Liu and Xie's (2020) Cauchy combination. NaN counts as absent.
    """
    known = ~np.isnan(p_values)
    cauchy = 1 / np.tan(np.pi * np.where(known, p_values, 0.5).clip(1e-300, 0.999))
    return (
        np.arctan2(1, ratio((cauchy * weights).sum(-1), (known * weights).sum(-1), np.nan)) / np.pi
    )
