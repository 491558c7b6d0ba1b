"""Successes among trials, with a logit link."""

import numpy as np
import scipy

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.families.protocol import Controls, Family, Forecast, Local, Observed


class Binomial(Family):
    name, link, separable = "binomial", "logit", True
    least_dispersion = 1.0
    domain = "0 or 1 or, with trials=, whole numbers of successes"

    def mean(self, eta: Array) -> Array:
        return scipy.special.expit(eta)

    def is_valid(self, observed: Observed) -> Array:
        y = observed.y
        return (y >= 0) & (y <= observed.trials) & (np.abs(y - y.round()) < 1e-6)

    def at_bound(self, observed: Observed) -> Array:
        return 1.0 * (observed.y == observed.trials) - (observed.y == 0)

    def known_dispersion(self, has_trials: bool) -> bool:
        return not has_trials

    def start(self, observed: Observed) -> tuple[Array, Local]:
        eta = scipy.special.logit((observed.y + 0.5) / (observed.trials + 1))
        return eta, self.local(observed, eta, None)

    def local(self, observed: Observed, eta: Array, controls: Controls | None) -> Local:
        y, trials = observed.y, observed.trials
        failures = trials - y
        fitted = y * scipy.special.log_expit(eta) + failures * scipy.special.log_expit(-eta)
        p, q = scipy.special.expit(eta), scipy.special.expit(-eta)
        score, curvature = y * q - failures * p, np.maximum(trials * p * q, 1e-12)
        return Local(2 * (_saturated(observed) - fitted), score, curvature, score**2 / curvature)

    def log_constant(self, observed: Observed, weights: Array) -> Array:
        y, trials = observed.y, observed.trials
        orders = -np.log1p(trials) - scipy.special.betaln(y + 1, trials - y + 1)
        return weights * (_saturated(observed) + orders)

    def interval(self, forecast: Forecast, confidence: float) -> tuple[Array, Array]:
        """As proportions, from the beta-binomial distribution with the same mean and variance."""
        trials, p = forecast.trials, np.clip(self.mean(forecast.eta), 1e-9, 1 - 1e-9)
        correlation = (forecast.dispersion - 1) / np.maximum(trials - 1, 1)
        size = 1 / np.clip(correlation + p * (1 - p) * forecast.variance, 1e-6, 0.999) - 1
        lower, upper = scipy.stats.betabinom.interval(confidence, trials, p * size, (1 - p) * size)
        return ratio(lower, trials, np.nan), ratio(upper, trials, np.nan)


def _saturated(observed: Observed) -> Array:
    """The log-likelihood of a perfect fit, without the binomial coefficient."""
    y, trials, xlogy = observed.y, observed.trials, scipy.special.xlogy
    return xlogy(y, y) + xlogy(trials - y, trials - y) - xlogy(trials, trials)
