"""Statistics give the direct answer however their samples are split."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xfda.numerics.blocks import Totals, merged
from xfda.numerics.inference.clusters import ClusterSums, Members, PartialSums
from xfda.numerics.moments import Moments
from xfda.numerics.screening.extent import Extremes
from xfda.numerics.screening.wild import KEPT, Ends

seeds = st.integers(0, 1000)
cuts = st.lists(st.floats(0, 1), max_size=6)


@dataclass(frozen=True)
class Squares(Totals):
    total: float


def pieces(size, shares):
    return np.split(np.arange(size), sorted(int(size * share) for share in shares))


@given(seeds, st.sampled_from([5, 60]), cuts)
def test_moments_of_rows(seed, n, shares):
    rng = np.random.default_rng(seed)
    rows, weights = 1e6 + rng.normal(size=(1, n, 12)), rng.integers(3, size=(1, n)) + np.eye(1, n)
    found = merged(Moments.of_rows(rows[:, i], weights[:, i]) for i in pieces(n, shares))
    expected = np.cov(rows[0].T, aweights=weights[0], ddof=0) * weights.sum()
    np.testing.assert_allclose(found.cross[0], expected, atol=1e-7)
    np.testing.assert_allclose(found.root()[0].T @ found.root()[0], expected, atol=1e-7)
    assert found.count == np.count_nonzero(weights)


@pytest.mark.parametrize("offset", [0, 5, 1e7])
@pytest.mark.parametrize("gaps", [0, 0.2])
@given(seeds, cuts)
def test_pointwise_moments(offset, gaps, seed, shares):
    rng = np.random.default_rng(seed)
    x, z = offset + rng.normal(size=(1, 900, 3)), rng.normal(size=(1, 900, 1))
    x[rng.random(x.shape) < gaps] = np.nan
    found = merged(Moments.pointwise([x[:, i], z[:, i]], None) for i in pieces(900, shares))
    keep = ~np.isnan(x[0, :, 2])
    expected = np.cov(x[0, keep, 2], z[0, keep, 0], ddof=0) * keep.sum()
    np.testing.assert_allclose(found.cross[0, 2], expected, rtol=1e-9, atol=1e-6)


@given(seeds, cuts)
def test_the_extent_and_the_ends_merge(seed, shares):
    x = np.random.default_rng(seed).normal(size=(1, 250, 5)).round(1)
    used = np.ones((1, 250), bool)
    extent = merged(Extremes.of(x[:, i], used[:, i]) for i in pieces(250, shares)).extent()
    np.testing.assert_allclose(extent.mean_curve, x.mean(1), atol=1e-12)
    np.testing.assert_array_equal(extent.limits[0], [x.min(), x.max()])
    ends = merged(Ends.of(x[0, i].ravel(), x[0, i].ravel()) for i in pieces(250, shares))
    for side, sign in enumerate((1, -1)):
        values, counts = np.unique(sign * x, return_counts=True)
        np.testing.assert_array_equal(ends.values[side], values[:KEPT])
        np.testing.assert_array_equal(ends.counts[side], counts[:KEPT])


@given(seeds, cuts)
def test_scattered_clusters_are_each_summed_once(seed, shares):
    rng = np.random.default_rng(seed)
    labels, values = rng.integers(25, size=100), rng.normal(size=(1, 100))
    sizes = np.bincount(labels)[labels]

    def statistic(i):
        members = Members.of(labels[i])
        counts, sums = np.bincount(members.groups), [members.total(values[:, i, None])]
        part = PartialSums(members.labels, counts, sizes[i][members.first], sums)
        return ClusterSums.of(part, lambda sums, labels: Squares((sums**2).sum()))

    found = merged(map(statistic, pieces(100, shares))).total().total
    assert found == pytest.approx((np.bincount(labels, values[0]) ** 2).sum())
