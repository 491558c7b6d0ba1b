"""Counts, with a log link and an estimated dispersion."""

import numpy as np
import scipy

from xfda.numerics.blocks import Array
from xfda.numerics.families.protocol import Controls, Family, Forecast, Local, Observed

LARGEST_ETA = 200.0
"""A step may overshoot this far and its squares still not overflow."""


class Poisson(Family):
    name, link, separable, needs_bulk = "poisson", "log", True, True
    least_dispersion = 1.0
    domain = "counts of 0 or more"

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, LARGEST_ETA))

    def bulk(self, responses: Array) -> Array:
        return np.nanmean(responses, 1, keepdims=True)[None]

    def is_valid(self, observed: Observed) -> Array:
        return observed.y >= 0

    def at_bound(self, observed: Observed) -> Array:
        return -1.0 * (observed.y == 0)

    def start(self, observed: Observed) -> tuple[Array, Local]:
        """Each count's posterior mean under a gamma prior of shape ½ about the mean count. From
        above, Newton's method descends by at most 1 a step, so rare events must start low."""
        eta = np.log((observed.y + 0.5) / (1 + 0.5 / np.maximum(observed.bulk[0], 0.01)))
        return eta, self.local(observed, eta, None)

    def local(self, observed: Observed, eta: Array, controls: Controls | None) -> Local:
        y, mean = observed.y, np.maximum(self.mean(eta), 1e-12)
        deviance = 2 * (scipy.special.xlogy(y, y / mean) - y + mean)
        return Local(deviance, y - mean, mean, (y - mean) ** 2 / mean)

    def log_constant(self, observed: Observed, weights: Array) -> Array:
        y = observed.y
        return weights * (scipy.special.xlogy(y, y) - y - scipy.special.gammaln(y + 1))

    def interval(self, forecast: Forecast, confidence: float) -> tuple[Array, Array]:
        """From the negative binomial distribution with the same mean and variance."""
        mean = self.mean(forecast.eta)
        success = 1 / np.maximum(forecast.dispersion + mean * forecast.variance, 1 + 1e-6)
        return scipy.stats.nbinom.interval(confidence, mean * success / (1 - success), success)
