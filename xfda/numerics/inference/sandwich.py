"""The one sandwich: from a model's scores to their covariance and its degrees of freedom.

A direction that one cluster determines alone leaves no residual. It gets the variance that the
other clusters suggest, and if there are none to suggest one, estimates along it get no error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Meat, Products, Scoring
from xfda.numerics.inference.term_tests import combined

UNSEEN_SHARE = 0.01
"""An estimate has no error if more of its variance than this lies in unknown clusters' effects."""

EVIDENCE = (0.2, 0.05)
"""A panel's dim starts to count when the p-value for correlation along it falls below the first,
and counts in full below the second. They are lenient, since a missed correlation costs more than a
few degrees of freedom."""

FEW_LEVELS = 10
"""Along a dim with fewer, differences in level alone are no evidence: they would leave every
estimate that few degrees of freedom for the intercept's sake."""


@dataclass(frozen=True)
class Variance:
    """What the sandwich found.

    Attributes
    ----------
    meat
        (..., columns, columns): the covariance of the rows' scores, `unseen` included.
    unseen
        Its part that no residual shows, which `own` lacks.
    contrast_df
        (..., contrasts): degrees of freedom, NaN where no honest error exists.
    df
        Those of other estimates.
    own
        The model's own summary of its corrected scores.
    """

    meat: Array
    unseen: Array
    contrast_df: Array
    df: Array
    n_clusters: Array
    own: Products


def sandwich(
    samples: Samples, scoring: Scoring, dependence: Dependence, variance: Array, df: Array
) -> Variance:
    """The last pass of a fit. `variance` and `df` are those of the residuals."""
    found = samples.reduce(partial(scoring.sums, dependence))
    meats = [each.total() for each in found.clustered] + [found.alone] * bool(found.alone)
    *ways, last = (
        _variance(m, scoring.contrasts, variance, df, dependence.declared) for m in meats
    )
    return _panel(ways, last, scoring.contrasts) if ways else last


def _along(contrasts: Array, matrix: Array) -> Array:
    return np.vecdot(contrasts.mT @ matrix, contrasts.mT)


def _variance(meat: Meat, contrasts: Array, variance: Array, df: Array, declared: bool) -> Variance:
    # The effective number of clusters (Carter, Schnepel and Steigerwald 2017), less one.
    effective = np.maximum(ratio(meat.shares**2, meat.squared_shares) - 1, 1)
    overall = np.minimum(df, np.where(meat.n_clusters > 1, meat.n_clusters - 1, np.nan))
    total, unseen = meat.products, np.zeros_like(meat.products)
    if np.any(meat.unseen):
        # Kish's design effect: how many times a cluster's total varies more than if independent.
        known = np.asarray(meat.totals_df) > 0.5
        design_effect = np.maximum(ratio(meat.totals, meat.expected_totals * variance * known), 1)
        unseen = meat.unseen + (design_effect - 1)[..., None, None] * meat.unseen_shared
        unseen = variance[..., None, None] * unseen
        total = total + unseen
        # Satterthwaite's degrees of freedom, for a sum of two variances.
        borrowed = ratio(_along(contrasts, unseen), _along(contrasts, total))
        lender = np.maximum(np.where(known, meat.totals_df, df), 1)[..., None]
        effective = 1 / ((1 - borrowed) ** 2 / effective + borrowed**2 / lender)
        if declared and np.any(meat.unseen_shared):
            lost = _along(contrasts, np.asarray(meat.unseen_shared)) > UNSEEN_SHARE * meat.shares
            effective = np.where(lost & ~known[..., None], np.nan, effective)
    contrast_df = np.minimum(effective, overall[..., None])
    return Variance(total, unseen, contrast_df, overall, meat.n_clusters, meat.own)


def _panel(ways: Sequence[Variance], alone: Variance, contrasts: Array) -> Variance:
    """V = V₀ + Σ w (V_dim − V₀), each dim weighing w by the evidence of correlation along it.

    With all w = 1 these are the multiway clusters of Cameron, Gelbach and Miller (2011).
    """
    parts, weights = [*ways, alone], []
    variances = [_along(contrasts, part.meat) for part in parts]
    for way, own in zip(ways, variances, strict=False):
        p = scipy.special.chdtrc(
            way.contrast_df, way.contrast_df * ratio(own, variances[-1], np.nan)
        )
        p[..., :1] = np.where(way.n_clusters[..., None] < FEW_LEVELS, np.nan, p[..., :1])
        evidence = np.log(EVIDENCE[0] / np.maximum(combined(p.reshape(len(p), -1)), 1e-9))
        weights.append(np.nan_to_num(evidence / np.log(EVIDENCE[0] / EVIDENCE[1])).clip(0, 1))
    weights.append(1 - sum(weights))

    def weighted(arrays: Sequence[Array]) -> list[Array]:
        """A dim that does not count may have no estimate."""
        pairs = zip(weights, arrays, strict=True)
        return [np.where(w != 0, w * a.T, 0).T for w, a in pairs]

    def matrix(matrices: Sequence[Array]) -> Array:
        total = np.sum(weighted(matrices), axis=0)
        return Covariance.dense(total).matrix() if (weights[-1] < 0).any() else total

    near, products = alone.own.near, alone.own.matrix
    if near is not None:
        each = np.stack([part.own.near for part in parts])
        near = np.sum(weighted(list(each)), axis=0)
        near[..., 0] = np.maximum(near[..., 0], each[..., 0].min(0))
    if products is not None:
        products = matrix([part.own.matrix for part in parts])
    shares = weighted(variances)
    noise = sum(ratio(s**2, part.contrast_df) for s, part in zip(shares, parts, strict=True))
    fewest = np.fmin.reduce(np.broadcast_arrays(*(part.contrast_df for part in parts)))
    counted = [
        np.where((w > 0.5) & (way.n_clusters.T > 1), way.n_clusters.T, alone.n_clusters.T).T
        for w, way in zip(weights, ways, strict=False)
    ]
    return Variance(
        meat=matrix([part.meat for part in parts]),
        unseen=matrix([part.unseen for part in parts]),
        contrast_df=np.clip(ratio(sum(shares) ** 2, noise), fewest, alone.contrast_df),
        df=1
        / np.max([*weighted(weighted([1 / part.df for part in parts]))[:-1], 1 / alone.df], axis=0),
        n_clusters=np.min(counted, axis=0),
        own=Products(near, products),
    )
