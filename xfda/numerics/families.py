"""Response distributions, as Newton's method needs them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.inference.intervals import t_quantile

Given = Mapping[str, Array]
"""A block's named inputs, and each cell's controls.

While "tuning" is set, the curvature is its expected value (Fisher scoring): observed curvatures
near zero make huge working residuals, which a tuned kernel would chase. Quantiles also need their
"bandwidth", the "density" of the residuals at zero, and a "floor" for the curvature.
"""

_LARGEST_ETA = 200.0


@dataclass(frozen=True)
class Local:
    """Each sample's half deviance near the linear predictor η.

    Attributes
    ----------
    score, curvature
        Minus its first derivative in η, and its second.
    pearson, exposure
        Their sums' ratio estimates the dispersion.
    density, excess
        For quantiles, their means are the density of the residuals at zero, and the share of them
        below zero less the level.
    """

    deviance: Array
    score: Array
    curvature: Array
    pearson: Array
    exposure: Array | float = 1.0
    density: Array | float = 0.0
    excess: Array | float = 0.0


class Family:
    """The Gaussian family, from which the others differ."""

    name = "gaussian"
    link = "identity"
    domain = "numbers"

    def mean(self, eta: Array) -> Array:
        """The inverse link."""
        return eta

    def is_valid(self, y: Array, given: Given) -> Array:
        return np.ones(y.shape, bool)

    def start(self, y: Array, given: Given) -> Array:
        return y

    def local(self, y: Array, eta: Array, given: Given) -> Local:
        squared = (y - eta) ** 2
        return Local(squared, y - eta, np.ones_like(y), squared)

    def starting_local(self, y: Array, eta: Array, given: Given) -> Local:
        return self.local(y, eta, given)

    def interval(
        self,
        eta: Array,
        variance: Array,
        dispersion: Array,
        df: Array,
        confidence: float,
        given: Given,
    ) -> tuple[Array, Array]:
        """For a new observation, `variance` being that of the estimate η."""
        half = t_quantile(confidence, df) * np.sqrt(variance + dispersion)
        return eta - half, eta + half


class Binomial(Family):
    name, link = "binomial", "logit"
    domain = "0 or 1 or, with trials=, whole numbers of successes"

    def mean(self, eta: Array) -> Array:
        return scipy.special.expit(eta)

    def is_valid(self, y: Array, given: Given) -> Array:
        return (y >= 0) & (y <= given.get("trials", 1)) & (np.abs(y - y.round()) < 1e-6)

    def start(self, y: Array, given: Given) -> Array:
        return scipy.special.logit((y + 0.5) / (given.get("trials", 1.0) + 1))

    def local(self, y: Array, eta: Array, given: Given) -> Local:
        trials = given.get("trials", 1.0)
        failures = trials - y
        saturated = scipy.special.xlogy(y, y) + scipy.special.xlogy(failures, failures)
        saturated -= scipy.special.xlogy(trials, trials)
        fitted = y * scipy.special.log_expit(eta) + failures * scipy.special.log_expit(-eta)
        p, q = scipy.special.expit(eta), scipy.special.expit(-eta)
        score, curvature = y * q - failures * p, np.maximum(trials * p * q, 1e-12)
        return Local(2 * (saturated - fitted), score, curvature, score**2 / curvature)

    def interval(
        self,
        eta: Array,
        variance: Array,
        dispersion: Array,
        df: Array,
        confidence: float,
        given: Given,
    ) -> tuple[Array, Array]:
        """As proportions, from the beta-binomial distribution with the same mean and variance."""
        trials, p = given.get("trials", 1.0), np.clip(self.mean(eta), 1e-9, 1 - 1e-9)
        correlation = (dispersion - 1) / np.maximum(trials - 1, 1) + p * (1 - p) * variance
        size = 1 / np.clip(correlation, 1e-6, 0.999) - 1
        lower, upper = scipy.stats.betabinom.interval(confidence, trials, p * size, (1 - p) * size)
        return ratio(lower, trials, np.nan), ratio(upper, trials, np.nan)


class Poisson(Family):
    name, link = "poisson", "log"
    domain = "counts of 0 or more"

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, _LARGEST_ETA))

    def is_valid(self, y: Array, given: Given) -> Array:
        return y >= 0

    def start(self, y: Array, given: Given) -> Array:
        return np.log(y + 0.5)

    def local(self, y: Array, eta: Array, given: Given) -> Local:
        mean = np.maximum(self.mean(eta), 1e-12)
        deviance = 2 * (scipy.special.xlogy(y, y / mean) - y + mean)
        return Local(deviance, y - mean, mean, (y - mean) ** 2 / mean)

    def interval(
        self,
        eta: Array,
        variance: Array,
        dispersion: Array,
        df: Array,
        confidence: float,
        given: Given,
    ) -> tuple[Array, Array]:
        """From the negative binomial distribution with the same mean and variance."""
        mean = self.mean(eta)
        success = 1 / np.maximum(dispersion + mean * variance, 1 + 1e-6)
        return scipy.stats.nbinom.interval(confidence, mean * success / (1 - success), success)


class Gamma(Poisson):
    name = "gamma"
    domain = "positive numbers"

    def is_valid(self, y: Array, given: Given) -> Array:
        return y > 0

    def start(self, y: Array, given: Given) -> Array:
        return np.log(y)

    def local(self, y: Array, eta: Array, given: Given) -> Local:
        log_ratio = np.clip(np.log(y) - eta, -_LARGEST_ETA, _LARGEST_ETA / 2)
        excess = np.expm1(log_ratio)
        curvature = np.where(given.get("tuning", True), 1.0, np.maximum(excess + 1, 1e-8))
        return Local(2 * (excess - log_ratio), excess, curvature, excess**2)

    def interval(
        self,
        eta: Array,
        variance: Array,
        dispersion: Array,
        df: Array,
        confidence: float,
        given: Given,
    ) -> tuple[Array, Array]:
        """From the gamma distribution with the same mean and variance."""
        shape = 1 / (dispersion + variance * (1 + dispersion))
        lower, upper = (scipy.special.gammaincinv(shape, (1 + s * confidence) / 2) for s in (-1, 1))
        return self.mean(eta) * lower / shape, self.mean(eta) * upper / shape


class Quantile(Family):
    """The check loss convolved with a logistic density of scale h: τr + h log(1 + exp(−r/h))."""

    name = "quantile"

    def starting_local(self, y: Array, eta: Array, given: Given) -> Local:
        """Least squares, which gives the bandwidth a scale."""
        return Family.local(self, y, eta, given)

    def local(self, y: Array, eta: Array, given: Given) -> Local:
        level, h = given["quantile"], given["bandwidth"]
        scaled = (y - eta) / h
        below = scipy.special.expit(-scaled)
        density, expected = below * (1 - below) / h, given["density"]
        # The floor changes the steps but not where they lead.
        curvature = np.where(
            given["tuning"], expected, np.maximum(density, given["floor"] * expected)
        )
        loss = h * (level * scaled - scipy.special.log_expit(scaled))
        score, excess = level - below, (scaled < 0) - level
        return Local(2 * loss, score, curvature, score**2, curvature, density, excess)


FAMILIES = {
    family.name: family for family in (Family(), Binomial(), Poisson(), Gamma(), Quantile())
}
