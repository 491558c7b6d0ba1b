"""The one sandwich: from a model's scores to their covariance and its degrees of freedom.

A direction that one cluster determines alone leaves no residual. It gets the variance that the
other clusters suggest, and if there are none to suggest one, estimates along it get no error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from xfda.numerics.arrays import cross_products, ratio, transformed
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Meat, Products, Scoring
from xfda.numerics.inference.places import Places
from xfda.numerics.inference.repair import FLOOR, above_floor, along, repaired
from xfda.numerics.inference.term_tests import combined

UNSEEN_SHARE = 0.01
"""An estimate has no error if more of its variance than this lies in unknown clusters' effects."""

EVIDENCE = (0.2, 0.05)
"""A panel's dim starts to count when the p-value for correlation along it falls below the first,
and counts in full below the second. They are lenient, since a missed correlation costs more than a
few degrees of freedom."""

FEW_LEVELS = 10
"""Along a dim with fewer, differences in level alone are no evidence: they would leave every
estimate that few degrees of freedom for the intercept's sake. Other evidence must be stronger too,
by the square of the loss in degrees of freedom, and what such a dim shows can only add variance."""

LONG_MEMORY = (0.12, 0.24)
"""Runs of m dates that show a design effect D miss about D/2m of the variance, across their ends.
Longer runs take over as (D − 1)/m passes from the first of these to the second."""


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
    places = dependence.places
    found = samples.reduce(partial(replace(scoring, keep=places is not None).sums, dependence))
    meats = [each.total() for each in found.clustered] + [found.alone] * bool(found.alone)
    if places is not None:
        meats.append(_with_neighbours(meats[0], scoring, places))
    *ways, last = (
        _variance(m, scoring.contrasts, variance, df, dependence.declared) for m in meats
    )
    if dependence.n_long_runs:
        memory = ratio((_design_effect(meats[0], variance) - 1) * meats[0].n_clusters, df)
        memory = np.nan_to_num(memory).reshape(len(memory), -1).mean(-1)
        long = np.interp(memory, LONG_MEMORY, [0, 1])
        return _mixed([last, ways[0]], [long, 1 - long], scoring.contrasts)
    if not ways:
        return last
    if places is not None:
        return _never_negative(last, ways[0], scoring.contrasts)
    if dependence.declared:
        return _two_way(ways, last, scoring.contrasts)
    weights = [_evidence(way, last, scoring.contrasts) for way in ways]
    for way, weight, leaky in zip(ways, weights, dependence.leaky, strict=False):
        # Effects for the units of a short panel make its periods mirror each other.
        weight[leaky & (_n_levels(way) < FEW_LEVELS)] = 0
    replacing = [w * (_n_levels(way) >= FEW_LEVELS) for w, way in zip(weights, ways, strict=True)]
    return _mixed([*ways, last], [*weights, 1 - np.sum(replacing, axis=0)], scoring.contrasts)


def _with_neighbours(meat: Meat, scoring: Scoring, places: Places) -> Meat:
    """From Σ aᵢaᵢ′ over the places' scores to Conley's (1999) Σ Kᵢⱼ aᵢaⱼ′.

    The shares' Σ vᵢ² likewise becomes Σ Kᵢⱼ vᵢvⱼ. Where K holds only 0 and 1, both are just what
    clusters give.
    """
    assert meat.kept is not None
    weight, shares, *scores = meat.kept.in_order()
    nearby, own = [places.neighbour_sums(each) for each in scores], Products()
    products = cross_products(scores[0], nearby[0])
    if scoring.summarise is not None:
        # A model supplies only squares, and a′Ka = ¼ [(a + Ka)² − (a − Ka)²].
        for arrays in (scores, nearby):
            arrays[0] = transformed(arrays[0], scoring.contrasts)
        plus, minus = (scoring.summarise(*map(f, scores, nearby)) for f in (np.add, np.subtract))
        pairs = (plus.near, minus.near), (plus.matrix, minus.matrix)
        own = Products(*(None if a is None else (a - b) / 4 for a, b in pairs))
    count = np.rint(places.n_independent(weight[..., 0] > 0)).astype(int)
    return replace(
        meat,
        products=(products + products.mT) / 2,
        squared_shares=places.overlap(shares),
        n_clusters=np.maximum(count, np.minimum(meat.n_clusters, 2)),
        own=own,
    )


def _never_negative(found: Variance, base: Variance, contrasts: Array) -> Variance:
    """`found`, held above the `FLOOR` that the true covariance `base` sets."""
    near, matrix = found.own.near, found.own.matrix
    if near is not None:
        near = near.copy()
        near[..., 0] = np.maximum(near[..., 0], FLOOR * base.own.near[..., 0])
    if matrix is not None:
        matrix = above_floor(matrix, base.own.matrix)
    meat = repaired(found.meat, base.meat, contrasts)
    return replace(found, meat=meat, own=Products(near, matrix))


def _two_way(ways: Sequence[Variance], both: Variance, contrasts: Array) -> Variance:
    """V₁ + V₂ − V₁₂, the last being clustered by the intersections of the two ways."""
    parts, one = [*ways, both], np.ones(len(both.meat))
    found = _mixed(parts, [one, one, -one], contrasts, as_is=True)
    # Under independence the sum has the noise of both ways, and so half their degrees of freedom.
    # Where either way gives no error, NaN carries through.
    fewest = np.maximum(np.min([part.contrast_df for part in parts], axis=0) / 2, 1)
    count = np.minimum(*(way.n_clusters for way in ways))
    found = replace(found, contrast_df=np.maximum(found.contrast_df, fewest), n_clusters=count)
    return _never_negative(found, both, contrasts)


def _design_effect(meat: Meat, variance: Array) -> Array:
    """Kish's: how many times a cluster's total varies more than if samples were independent."""
    return np.maximum(ratio(meat.totals, meat.expected_totals * variance), 1)


def _variance(meat: Meat, contrasts: Array, variance: Array, df: Array, declared: bool) -> Variance:
    # The effective number of clusters (Carter, Schnepel and Steigerwald 2017), less one.
    effective = np.maximum(ratio(meat.shares**2, meat.squared_shares) - 1, 1)
    overall = np.minimum(df, np.where(meat.n_clusters > 1, meat.n_clusters - 1, np.nan))
    total, unseen = meat.products, np.zeros_like(meat.products)
    if np.any(meat.unseen):
        known = np.asarray(meat.totals_df) > 0.5
        design_effect = np.where(known, _design_effect(meat, variance), 1)
        unseen = meat.unseen + (design_effect - 1)[..., None, None] * meat.unseen_shared
        unseen = variance[..., None, None] * unseen
        total = total + unseen
        # Satterthwaite's degrees of freedom, for a sum of two variances.
        borrowed = ratio(along(contrasts, unseen), along(contrasts, total))
        lender = np.maximum(np.where(known, meat.totals_df, df), 1)[..., None]
        effective = 1 / ((1 - borrowed) ** 2 / effective + borrowed**2 / lender)
        if declared and np.any(meat.unseen_shared):
            lost = along(contrasts, np.asarray(meat.unseen_shared)) > UNSEEN_SHARE * meat.shares
            effective = np.where(lost & ~known[..., None], np.nan, effective)
    contrast_df = np.minimum(effective, overall[..., None])
    return Variance(total, unseen, contrast_df, overall, meat.n_clusters, meat.own)


def _n_levels(way: Variance) -> Array:
    return way.n_clusters.reshape(len(way.n_clusters), -1).max(-1)


def _evidence(way: Variance, alone: Variance, contrasts: Array) -> Array:
    """From 0 to 1 in each cell, as a panel's dim gives more variance than chance explains."""
    excess = ratio(along(contrasts, way.meat), along(contrasts, alone.meat), np.nan)
    p = scipy.special.chdtrc(way.contrast_df, way.contrast_df * excess)
    p[..., :1] = np.where(way.n_clusters[..., None] < FEW_LEVELS, np.nan, p[..., :1])
    needed = EVIDENCE[0] * np.clip((_n_levels(way) - 1) / (FEW_LEVELS - 1), 1e-3, 1) ** 2
    evidence = np.log(needed / np.maximum(combined(p.reshape(len(p), -1)), 1e-12))
    return np.nan_to_num(evidence / np.log(EVIDENCE[0] / EVIDENCE[1])).clip(0, 1)


def _mixed(
    parts: Sequence[Variance], weights: Sequence[Array], contrasts: Array, *, as_is: bool = False
) -> Variance:
    """Σ w V, with weights for each cell. The last part has the finest clusters.

    Weights of 1, 1 and −1 give the two-way clusters of Cameron, Gelbach and Miller (2011). Unless
    the sum is wanted `as_is`, it is made non-negative, and has at least the degrees of freedom of
    its noisiest part.
    """
    *ways, base = parts

    def weighted(arrays: Sequence[Array]) -> list[Array]:
        """A dim that does not count may have no estimate."""
        pairs = zip(weights, arrays, strict=True)
        return [np.where(w != 0, w * a.T, 0).T for w, a in pairs]

    def matrix(matrices: Sequence[Array], as_is: bool = as_is) -> Array:
        total = np.sum(weighted(matrices), axis=0)
        return total if as_is or (weights[-1] >= 0).all() else Covariance.dense(total).matrix()

    near, products = base.own.near, base.own.matrix
    if near is not None:
        each = np.stack([part.own.near for part in parts])
        near = np.sum(weighted(list(each)), axis=0)
        if not as_is:
            near[..., 0] = np.maximum(near[..., 0], each[..., 0].min(0))
    if products is not None:
        products = matrix([part.own.matrix for part in parts])
    # Satterthwaite's degrees of freedom for the sum, within those of its parts.
    shares = weighted([along(contrasts, part.meat) for part in parts])
    noise = sum(ratio(s**2, part.contrast_df) for s, part in zip(shares, parts, strict=True))
    fewest = np.fmin.reduce(np.broadcast_arrays(*(part.contrast_df for part in parts)))
    noisiest = np.max([*weighted(weighted([1 / p.df for p in parts]))[:-1], 1 / base.df], axis=0)
    n_clusters = [
        np.where((w > 0.5) & (way.n_clusters.T > 1), way.n_clusters.T, base.n_clusters.T).T
        for w, way in zip(weights, ways, strict=False)
    ]
    return Variance(
        meat=matrix([part.meat for part in parts]),
        unseen=matrix([part.unseen for part in parts], as_is=False),
        contrast_df=np.clip(
            ratio(sum(shares) ** 2, noise), 0 if as_is else fewest, base.contrast_df
        ),
        df=1 / noisiest,
        n_clusters=np.min(n_clusters, axis=0),
        own=Products(near, products),
    )
