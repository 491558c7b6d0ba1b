"""The errors along the grid as a Markov chain: e(t) = φ(t) e(t − 1) + an innovation.

The chain starts afresh after a gap. It is estimated from the pointwise residuals, whose products
follow from the first pass's moments.
"""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.concurrent.pointwise import Pointwise, apply
from xfda.numerics.moments import Moments

SMALLEST_VARIANCE = 1e-8
"""Relative to the largest along the grid: Brownian errors, for one, have none at the start."""


@dataclass(frozen=True)
class Chain:
    """The chain, each array (cells, points), and the normal equations that it gives.

    `own` and `previous` are (terms + 1, terms + 1, cells, points): the weighted products of the
    columns [terms, response] at t with themselves, and with those at t − 1. `prior` is the
    part of `own` that is the penalised terms' precision, and `bias` its pull's mean square.
    """

    variance: Array
    carry: Array
    innovation: Array
    own: Array
    previous: Array
    prior: Array
    bias: Array

    @classmethod
    def of(
        cls, fit: Pointwise, moments: Moments, pairs: Moments | None, centre: Array, unit: Array
    ) -> "Chain":
        """Without `pairs`, the points are independent. `centre` is (k + 1, cells, 1)."""
        single = products_about(moments, centre, unit, fit.intercept) * fit.valid
        floor = SMALLEST_VARIANCE * (fit.variance * fit.valid).max(-1, keepdims=True)
        floor = (
            np.maximum(floor, 1e-16 * ratio(fit.tss, fit.weight).max(-1, keepdims=True)) + 1e-100
        )
        variance = np.maximum(fit.variance, floor)
        own, penalty, bias = single / variance, np.zeros_like(single), np.zeros_like(single)
        if fit.penalty is not None:
            slopes = slice(fit.intercept, -1)
            penalty[slopes, slopes] = fit.penalty.precision / variance
            bias[slopes, slopes] = fit.penalty.bias / variance
            own += penalty
        if pairs is None:
            return cls(variance, 0 * variance, variance, own, 0 * single, penalty, bias)

        joint = products_about(pairs, np.concatenate([centre, centre]), unit, fit.intercept)
        size, k = len(single), len(centre)
        now, before = np.arange(size), np.r_[[0] * fit.intercept, size : size + k].astype(int)
        # With the degrees of freedom of the variances, the chain is the same in both directions.
        df = pairs.count - (fit.count - fit.df)[:, 1:]
        full = fit.valid & ~fit.thin
        linked = (df >= 3) & full[:, 1:] & full[:, :-1]
        late, mixed, early = (
            joint[np.ix_(i, j)] * linked for i, j in ((now, now), (now, before), (before, before))
        )
        residual = np.concatenate([-recentred(fit, centre), np.ones((1, *variance.shape))])
        after, prior = residual[..., 1:], residual[..., :-1]
        s11, s10 = (after * apply(late, after)).sum(0), (after * apply(mixed, prior)).sum(0)
        s00 = (prior * apply(early, prior)).sum(0)
        carry = ratio(s10, s00 * (variance[:, :-1] > floor))
        innovation = np.where(
            linked, np.maximum(ratio(s11 - carry * s10, df), floor), variance[:, 1:]
        )

        # An innovation cannot exceed the variance; with few pairs its estimate can, by far.
        innovation = np.minimum(innovation, 2 * variance[:, 1:])

        own[..., 1:] += late * (1 / innovation - 1 / variance[:, 1:])
        own[..., :-1] += early * carry**2 / innovation
        previous = np.zeros_like(own)
        previous[..., 1:] = -mixed * carry / innovation
        first = variance[:, :1]
        return cls(
            variance,
            np.hstack([0 * first, carry]),
            np.hstack([first, innovation]),
            own,
            previous,
            penalty,
            bias,
        )

    def weigh(self, residuals: Array, present: Array) -> Array:
        """Each sample's residual curve times its inverse covariance."""
        variance, carry, innovation = (
            a[:, None] for a in (self.variance, self.carry, self.innovation)
        )
        residuals = residuals * present
        linked = present & np.roll(present, 1, axis=-1)
        fresh = (residuals - carry * np.roll(residuals, 1, axis=-1)) / innovation
        return np.where(linked, fresh, residuals / variance) - np.roll(
            carry * fresh * linked, -1, -1
        )


def recentred(fit: Pointwise, centre: Array) -> Array:
    """The pointwise coefficients for columns that are centred on `centre`."""
    if not fit.intercept:
        return fit.slopes
    offset = fit.centre - centre
    level = offset[-1] - (offset[:-1] * fit.slopes).sum(0)
    return np.concatenate([level[None], fit.slopes])


def products_about(moments: Moments, centre: Array, unit: Array, intercept: bool) -> Array:
    """The cross-products of [1, columns − centre], without the 1 unless `intercept`."""
    mean = np.moveaxis(moments.mean, -1, 0) - centre
    mean = np.concatenate([np.ones_like(mean[:1]), mean])
    products = moments.weight * mean[:, None] * mean
    products[1:, 1:] += np.moveaxis(moments.cross, (-2, -1), (0, 1))
    return products[1 - intercept :, 1 - intercept :] / unit[:, None]
