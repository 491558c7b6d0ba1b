"""The one test of a term: whether its scores in a few directions are all zero.

A Wald test on a tuned fit is badly calibrated, because the tuning has already looked at the
response. So the directions come from the predictors alone: the leading principal directions of a
smooth prior, once the other terms are projected out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import ArrayLike

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.records import public

N_DIRECTIONS = 8
"""More would dilute a smooth effect, and a rough one shows in the first few as well."""


@dataclass(frozen=True)
class Test:
    """F tests. One that joins several has the strongest one's statistic, and a p-value for all."""

    p_term: Array = public("p-value of the test of the whole term", "model_term", use="summary")
    term_f: Array = public("F statistic of the term", "model_term", use="summary")
    term_df: Array = public("degrees of freedom of F's numerator", "model_term", use="summary")
    term_df_2: Array = public("degrees of freedom of F's denominator", "model_term", use="summary")

    @classmethod
    def of(cls, statistic: Array, numerator: ArrayLike, denominator: ArrayLike) -> "Test":
        p = scipy.special.fdtrc(numerator, denominator, statistic)
        parts = (np.where(np.isnan(p), np.nan, a) for a in (statistic, numerator, denominator))
        return cls(p, *parts)

    @classmethod
    def stack(cls, tests: Sequence["Test"], axis: int = -1) -> "Test":
        fields = zip(*(vars(test).values() for test in tests), strict=True)
        return cls(*(np.stack(each, axis) for each in fields))

    def at(self, places: Array | int) -> "Test":
        """One from along the last axis."""
        index = np.broadcast_to(places, self.p_term.shape[:-1])[..., None]
        return Test(*(np.take_along_axis(a, index, -1)[..., 0] for a in vars(self).values()))

    def joined(self, weights: Array | float = 1.0) -> "Test":
        """All along the last axis as one."""
        strongest = self.at(np.nan_to_num(self.p_term / weights, nan=np.inf).argmin(-1))
        return replace(strongest, p_term=combined(self.p_term, weights))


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


def nested_test(scores: Array, meat: Array, df: Array, robust_df: Array | None) -> Test:
    """For (..., k) scores in order of importance. `robust_df` is given for each."""
    found = []
    for count in NESTED:
        block, each = meat[..., :count, :count], None
        if robust_df is not None:
            variances = diagonal(block)
            each = ratio(variances.sum(-1), (variances / robust_df[..., :count]).sum(-1), np.nan)
        found.append(score_test(scores[..., :count], block, df, each))
    weights = list(NESTED.values())
    if robust_df is not None:
        squares = ratio(scores**2, diagonal(meat), np.nan)
        alone = Test.of(squares, 1, np.minimum(robust_df, df[..., None]))
        found += [alone.at(place) for place in range(1, scores.shape[-1])]
        weights += [ALONE] * (scores.shape[-1] - 1)
    return Test.stack(found).joined(np.array(weights))


def score_test(scores: Array, meat: Array, df: Array, robust_df: Array | None = None) -> Test:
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
    return Test.of(statistic, numerator, np.minimum(numerator * each, df))


def block_test(
    estimates: Array, covariance: Array, unscaled: Array, df: Array, robust_df: Array | None
) -> Test:
    """For (..., k) coefficients, in directions that make their `unscaled` (X′X)⁻¹ the identity."""
    return score_test(*_whitened(estimates, covariance, unscaled), df, robust_df)


def factor_test(
    estimates: Array, covariance: Array, unscaled: Array, df: Array, robust_df: Array | None
) -> Test:
    """The same for k contrasts of k + 1 levels, where a sandwich gives each its own `robust_df`.

    If each level has d degrees of freedom, a contrast has 2d and all together (k + 1) d. The noise
    in tr(M²) is left in: taking it out rejected too often where whole clusters share a level.
    """
    found = score_test(*_whitened(estimates, covariance, unscaled), df)
    if robust_df is None:
        return found
    count, each = estimates.shape[-1], 1 / (1 / robust_df).mean(-1)
    denominator = found.term_df * each * (count + 1) / (2 * count)
    return Test.of(found.term_f, found.term_df, np.minimum(denominator, np.maximum(df, each)))


def _whitened(estimates: Array, covariance: Array, unscaled: Array) -> tuple[Array, Array]:
    if estimates.shape[-1] == 1:  # One coefficient is its own direction.
        return estimates, covariance
    values, vectors = np.linalg.eigh(unscaled)
    whitener = vectors * ratio(1, np.sqrt(np.maximum(values, 0)))[..., None, :]
    return np.vecmat(estimates, whitener), whitener.mT @ covariance @ whitener


def combined(p_values: Array, weights: Array | float = 1.0) -> Array:
    """One p-value from those along the last axis, however they depend on each other.

    This is Liu and Xie's (2020) Cauchy combination. NaN counts as absent.
    """
    known = ~np.isnan(p_values)
    cauchy = 1 / np.tan(np.pi * np.where(known, p_values, 0.5).clip(1e-300, 0.999))
    return (
        np.arctan2(1, ratio((cauchy * weights).sum(-1), (known * weights).sum(-1), np.nan)) / np.pi
    )
