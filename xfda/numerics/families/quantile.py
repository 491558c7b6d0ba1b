"""The check loss, convolved with a logistic density of scale h: τr + h log(1 + exp(−r/h))."""

from dataclasses import dataclass

import numpy as np
import scipy

from xfda.numerics.blocks import Array, Totals
from xfda.numerics.families.protocol import (
    Controls,
    Family,
    Local,
    Loss,
    Observed,
    Progress,
)

LOGISTIC_SCALE = 0.55
"""√3/π: the scale of a logistic distribution whose standard deviation is 1."""

GEOMETRIC_TO_SIGMA = 1.89
"""σ over the geometric mean of |e|, for normal errors: √2 exp(γ/2), γ being Euler's constant."""

FENCE = 3.0
"""A response this many interdecile ranges beyond the deciles has no say in any scale."""

STEADY = 0.2
"""A fit whose steps are below this many σ is near enough to be judged by its level."""


@dataclass(frozen=True)
class _Residuals(Totals):
    """Their density at zero, whether they are negative less the level, and their size."""

    density: Array
    excess: Array
    size: Array
    log_size: Array


@dataclass(frozen=True)
class SmoothedLoss(Loss):
    """h, and the residuals' density at zero, which is the loss's expected curvature."""

    bandwidth: Array
    density: Array

    def adapted(self, progress: Progress) -> tuple["SmoothedLoss", Array]:
        """h narrows towards a standard deviation of σ((edf + log n)/n)^0.4.

        That is the rate of He, Pan, Tan and Zhou's smoothed quantile regression. At the steep side
        of a skewed response it is too wide, so h goes on narrowing while the fit misses its level.
        """
        means, n, edf = progress.means, np.maximum(progress.count, 2), np.abs(progress.edf)
        # Outliers do not inflate the geometric mean, but ties send it to zero.
        sigma = np.maximum(GEOMETRIC_TO_SIGMA * np.exp(means.log_size), means.size / 100) + 1e-100
        # Errors on new samples are larger. By its residuals alone, a fit that nearly interpolates
        # would narrow h to nothing, and every quantile would be the mean.
        held_out = sigma * n / np.maximum(n - edf, 1e-3)
        target = LOGISTIC_SCALE * held_out * ((edf + np.log(n)) / n) ** 0.4
        # A miss of under a percentage point, under the level's own sampling error, or by half of
        # the edf samples that an exact fit passes through, is none.
        allowed = 0.006 + 0.3 / np.sqrt(n) + edf / (2 * n)
        missed = (np.abs(means.excess) > allowed) & (progress.moved < STEADY)
        target = np.where(missed, np.clip(self.bandwidth / 2, target / 50, target), target)
        # A loss that sharpens much faster than this leaves Newton's method no curvature to use.
        bandwidth = np.clip(target, self.bandwidth / 3, self.bandwidth)
        # Narrowing raises the density by at most this factor, and too high a guess slows a step.
        density = np.maximum(means.density * self.bandwidth / bandwidth, self.density / 4)
        # A fifth of h changes no estimate that counts, and is not worth more passes.
        narrowing = (
            ~progress.frozen & (bandwidth < 0.8 * self.bandwidth) & (missed | ~progress.held)
        )
        keep = ~narrowing & (progress.frozen | progress.held | (progress.moved < STEADY / 4))
        return SmoothedLoss(
            np.where(keep, self.scale, np.minimum(sigma, 20 * bandwidth)),
            np.where(keep, self.bandwidth, bandwidth),
            np.where(keep, self.density, density),
        ), narrowing


class Quantile(Family):
    name, link, adapts, needs_bulk = "quantile", "identity", True, True

    def start(self, observed: Observed) -> tuple[Array, Local]:
        """Least squares within the fences, which gives the bandwidth a scale.

        What lies beyond them has next to no weight, or tuning would learn to follow it.
        """
        zeros, fenced = np.zeros_like(observed.y), _fenced(observed)
        return fenced, Local(zeros, zeros, np.where(fenced == observed.y, 1, 1e-6), zeros)

    def loss(self, sigma: Array) -> SmoothedLoss:
        """As wide as the residuals, whose density is then about the normal's at its centre."""
        scale = sigma + 1e-100
        return SmoothedLoss(scale, 0.6 * scale, 0.35 / scale)

    def local(self, observed: Observed, eta: Array, controls: Controls | None) -> Local:
        assert controls is not None and isinstance(controls.loss, SmoothedLoss)  # noqa: PT018
        level, h = observed.level, controls.loss.bandwidth[:, None]
        expected, fenced = controls.loss.density[:, None], _fenced(observed)
        error, beyond = observed.y - eta, observed.y - fenced
        below = scipy.special.expit(-error / h)
        density, score = below * (1 - below) / h, level - below
        # The floor changes the steps but not where they lead.
        floored = np.maximum(density, controls.damping[:, None] * expected)
        curvature = np.where(controls.tuning[:, None], expected, floored)
        # Less a constant, so that an outlier's loss does not hide the others' rise or fall.
        loss = level * error - h * scipy.special.log_expit(error / h)
        loss -= beyond * (level - (beyond < 0))
        size = np.minimum(np.abs(error), np.abs(fenced - eta))
        own = _Residuals(density, (error < 0) - level, size, np.log(size + 1e-300))
        return Local(2 * loss, score, curvature, score**2, curvature, own)

    def check_interval(self) -> None:
        raise ValueError(
            "A quantile fit has no interval for an observation: fit two levels and predict both. "
            "For the uncertainty of the quantile itself, use kind='mean'."
        )


def _fenced(observed: Observed) -> Array:
    low, high = observed.bulk
    reach = np.where(high > low, FENCE * (high - low), np.inf)
    return np.clip(observed.y, low - reach, high + reach)
