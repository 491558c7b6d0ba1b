"""The first pass over curves: their mean and their range.

Everything here merges exactly, so it does not depend on chunks, and follows a change of units.
The most extreme curves are set aside whole until the end, so that they can be clipped in the bulk.
"""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.moments import Moments

SET_ASIDE = 8
"""Curves kept at each extreme. More would weigh on every merge."""

BULK_DEVIATIONS = 6.0
"""The bulk ends within this many standard deviations: all but 2 in 10⁹ of Gaussian values."""


@dataclass(frozen=True)
class Extent:
    """Where a cell's curves lie. Bounds are (cells, 2): low, high.

    Attributes
    ----------
    mean_curve
        (cells, points); NaN where no curve has a value.
    limits
        The range of the values.
    bulk
        The range without its far tails.
    """

    mean_curve: Array
    limits: Array
    bulk: Array


@dataclass(frozen=True)
class Extremes:
    n_curves: Array
    extremes: Array
    others: Moments

    @classmethod
    def of(cls, values: Array, used: Array) -> "Extremes":
        """From (cells, samples, points) values, of which only the `used` samples count."""
        highs, lows = (
            np.where(used, f.reduce(values, axis=-1), np.nan) for f in (np.fmax, np.fmin)
        )
        rank = np.minimum(*(order.argsort(-1).argsort(-1) for order in (-highs, lows)))
        cells, chosen = np.arange(len(values))[:, None], rank.argsort(-1)[:, : 2 * SET_ASIDE]
        extremes = np.where(used[cells, chosen][..., None], values[cells, chosen], np.nan)
        weights = used.astype(float)
        weights[cells, chosen] = 0
        return cls(used.sum(-1), extremes, Moments.pointwise([values], weights[..., None]))

    def merge(self, other: "Extremes") -> "Extremes":
        pooled = np.concatenate([self.extremes, other.extremes], axis=1)
        kept = Extremes.of(pooled, np.ones(pooled.shape[:2], bool))
        others = self.others.merge(other.others).merge(kept.others)
        return Extremes(self.n_curves + other.n_curves, kept.extremes, others)

    def extent(self) -> Extent:
        extremes = np.pad(self.extremes, ((0, 0), (0, SET_ASIDE), (0, 0)), constant_values=np.nan)
        # The usual range omits 1% of the curves at each end, or as many as were set aside.
        trimmed = np.clip(1 + self.n_curves // 100, 1, SET_ASIDE - 1)[:, None]
        low = np.take_along_axis(np.sort(np.fmin.reduce(extremes, axis=-1)), trimmed, -1)
        high = -np.take_along_axis(np.sort(-np.fmax.reduce(extremes, axis=-1)), trimmed, -1)
        usual = np.concatenate([low, high], axis=-1)
        outward = np.where(high > low, high - low, np.inf) * [-1, 1]
        usual = np.nan_to_num(usual)

        moments = self._with(extremes)
        mean_curve = np.where(moments.count > 0, moments.mean[..., 0], np.nan)
        limits = np.stack([f.reduce(extremes, axis=(1, 2)) for f in (np.fmin, np.fmax)], axis=-1)
        limits = np.nan_to_num(limits)
        # Winsorised a little beyond the usual range, so that no far value inflates the deviation.
        near = usual + outward / 4
        mean, deviation = _pooled(self._with(np.clip(extremes, *near.T[..., None, None])))
        bulk = np.clip(
            mean[:, None] + BULK_DEVIATIONS * deviation[:, None] * [-1, 1], *near.T[..., None]
        )
        return Extent(mean_curve, limits, np.clip(bulk, *limits.T[..., None]))

    def _with(self, extremes: Array) -> Moments:
        return self.others.merge(Moments.pointwise([extremes], None))


def _pooled(moments: Moments) -> tuple[Array, Array]:
    """The mean and standard deviation over all grid points."""
    count, means = moments.weight, moments.mean[..., 0]
    mean = ratio((count * means).sum(-1), count.sum(-1))
    squares = moments.scatter[..., 0, 0] + count * (means - mean[:, None]) ** 2
    return mean, np.sqrt(ratio(squares.sum(-1), count.sum(-1)))
