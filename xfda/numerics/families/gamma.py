"""Positive numbers whose spread is proportional to their mean, with a log link."""

import numpy as np
import scipy

from xfda.numerics.blocks import Array
from xfda.numerics.families.poisson import LARGEST_ETA
from xfda.numerics.families.protocol import Controls, Family, Forecast, Local, Observed


class Gamma(Family):
    name, link, needs_bulk = "gamma", "log", True
    domain = "positive numbers"

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, LARGEST_ETA))

    def is_valid(self, observed: Observed) -> Array:
        return observed.y > 0

    def start(self, observed: Observed) -> tuple[Array, Local]:
        """With a small shape, log y lies far below the log of the mean; a shift tempers that."""
        eta = np.log(observed.y + 0.1 * observed.bulk[1])
        return eta, self.local(observed, eta, None)

    def local(self, observed: Observed, eta: Array, controls: Controls | None) -> Local:
        log_ratio = np.minimum(np.log(observed.y) - eta, LARGEST_ETA / 2)
        excess, curvature = np.expm1(log_ratio), np.ones_like(eta)
        if controls is not None:
            floored = np.maximum(excess + 1, controls.damping[:, None])
            curvature = np.where(controls.tuning[:, None], 1.0, floored)
        return Local(2 * (excess - log_ratio), excess, curvature, excess**2)

    def log_constant(self, observed: Observed, weights: Array) -> Array:
        return -weights * np.log(observed.y)

    def aic(self, deviance: Array, count: Array, unit: Array, constant: Array) -> Array:
        shape = count / np.maximum(deviance, 1e-200)
        normaliser = shape * np.log(shape) - shape - scipy.special.gammaln(shape)
        return count * (1 - 2 * normaliser) - 2 * constant / unit + 2

    def interval(self, forecast: Forecast, confidence: float) -> tuple[Array, Array]:
        """From the gamma distribution with the same mean and variance."""
        shape = 1 / (forecast.dispersion + forecast.variance * (1 + forecast.dispersion))
        lower, upper = (scipy.special.gammaincinv(shape, (1 + s * confidence) / 2) for s in (-1, 1))
        return self.mean(forecast.eta) * lower / shape, self.mean(forecast.eta) * upper / shape
