"""The first pass over curves: their mean, their range, and values too wild to be data.

Everything here merges exactly, so it does not depend on chunks, and follows a change of units.
The most extreme curves are set aside whole until the end, which keeps a wild value out of the sums.
"""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.moments import Moments

SET_ASIDE = 8
"""Curves kept at each extreme. Fewer may hold wild values; more would weigh on every merge."""

WILD = 25.0
"""A value this many ranges beyond the other curves' range is wild. The margin is wide because it
is meant for codes such as −9999, and not for the long tail of a skewed variable."""

BULK_DEVIATIONS = 6.0
"""The bulk ends within this many standard deviations: all but 2 in 10⁹ of Gaussian values."""


@dataclass(frozen=True)
class Extent:
    """Where a cell's curves lie. Bounds are (cells, 2): low, high.

    Attributes
    ----------
    mean_curve
        (cells, points); NaN where no curve has a value.
    fences
        Values beyond these are wild.
    limits
        The range of the values within the fences.
    bulk
        The range without its far tails.
    """

    mean_curve: Array
    fences: Array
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

    def extent(self, *, trust_all: bool) -> Extent:
        """With `trust_all`, no value is wild."""
        extremes = np.pad(self.extremes, ((0, 0), (0, SET_ASIDE), (0, 0)), constant_values=np.nan)
        # The usual range omits 1% of the curves at each end, or as many as were set aside.
        trimmed = np.clip(1 + self.n_curves // 100, 1, SET_ASIDE - 1)[:, None]
        low = np.take_along_axis(np.sort(np.fmin.reduce(extremes, axis=-1)), trimmed, -1)
        high = -np.take_along_axis(np.sort(-np.fmax.reduce(extremes, axis=-1)), trimmed, -1)
        usual = np.concatenate([low, high], axis=-1)
        outward = np.where(high > low, high - low, np.inf) * [-1, 1]
        usual = np.nan_to_num(usual)
        fences = usual + (np.inf if trust_all else WILD) * outward
        extremes = without_wild(extremes, fences)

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
        return Extent(mean_curve, fences, limits, np.clip(bulk, *limits.T[..., None]))

    def _with(self, extremes: Array) -> Moments:
        return self.others.merge(Moments.pointwise([extremes], None))


def without_wild(values: Array, fences: Array) -> Array:
    """(cells, samples, points) values with NaN for those beyond their cell's fences."""
    low, high = fences.T[..., None, None]
    return np.where((values < low) | (values > high), np.nan, values)


def _pooled(moments: Moments) -> tuple[Array, Array]:
    """The mean and standard deviation over all grid points."""
    count, means = moments.weight, moments.mean[..., 0]
    mean = ratio((count * means).sum(-1), count.sum(-1))
    squares = moments.scatter[..., 0, 0] + count * (means - mean[:, None]) ** 2
    return mean, np.sqrt(ratio(squares.sum(-1), count.sum(-1)))
