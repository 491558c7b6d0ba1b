"""Least squares."""

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.families.protocol import Controls, Family, Local, Observed


class Gaussian(Family):
    name, link, least_squares = "gaussian", "identity", True

    def start(self, observed: Observed) -> tuple[Array, Local]:
        return observed.y, self.local(observed, observed.y, None)

    def local(self, observed: Observed, eta: Array, controls: Controls | None) -> Local:
        error = observed.y - eta
        return Local(error**2, error, np.ones_like(error), error**2)
