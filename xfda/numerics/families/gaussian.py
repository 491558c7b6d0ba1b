"""Least squares."""

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.criteria import floored_log
from xfda.numerics.families.protocol import Controls, Family, Local, Observed


class Gaussian(Family):
    name, link, least_squares = "gaussian", "identity", True

    def start(self, observed: Observed) -> tuple[Array, Local]:
        return observed.y, self.local(observed, observed.y, None)

    def local(self, observed: Observed, eta: Array, controls: Controls | None) -> Local:
        error = observed.y - eta
        return Local(error**2, error, np.ones_like(error), error**2)

    def log_constant(self, observed: Observed, weights: Array) -> Array:
        """A weight is a precision."""
        return np.log(np.where(weights > 0, weights, 1)) / 2

    def aic(self, deviance: Array, count: Array, unit: Array, constant: Array) -> Array:
        return count * (floored_log(2 * np.pi * deviance * unit / count) + 1) - 2 * constant + 2
