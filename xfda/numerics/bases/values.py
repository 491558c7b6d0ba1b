"""Bases in a curve's value z, centred and scaled. Each yields its functions one at a time.

A yielded array is reused for later functions, which keeps the work in the cache.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from xfda.numerics.blocks import Array
from xfda.numerics.saved import saved


@saved("identity")
@dataclass(frozen=True)
class Identity:
    """z itself."""

    size = 1

    def functions(self, z: Array) -> Iterator[Array]:
        yield z

    def line(self) -> Array:
        """The coefficients that give z."""
        return np.ones(1)

    def mean_derivatives(self, means: Array, clipped: Array) -> Array:
        """Mean derivatives, given the means (..., size) and the shares below −1 and above 1."""
        return np.ones_like(means)


@saved("chebyshev")
@dataclass(frozen=True)
class Chebyshev:
    """Chebyshev polynomials of degrees `first` to `last`, of z clipped to [−1, 1].

    Clipping is the bounded monotone transform that keeps the rank fixed whatever the data's range.
    """

    first: int
    last: int

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    def functions(self, z: Array) -> Iterator[Array]:
        current = np.clip(z, -1, 1)
        double, previous, spare = 2 * current, np.ones_like(current), np.empty_like(current)
        if self.first == 0:
            yield previous
        yield current
        for _ in range(self.last - 1):
            np.subtract(np.multiply(double, current, out=spare), previous, out=previous)
            previous, current = current, previous
            yield current

    def priors(self, scales: Sequence[float]) -> Array:
        """For each scale b, the covariance of the coefficients under exp(−(z − z′)²/2b²)."""
        nodes = chebyshev.chebpts1(4 * self.last)
        project = chebyshev.chebvander(nodes, self.last).T * 2 / len(nodes)
        project[0] /= 2
        kernels = np.exp(-0.5 * ((nodes[:, None] - nodes) / np.reshape(scales, (-1, 1, 1))) ** 2)
        return project[self.first :] @ kernels @ project[self.first :].T

    def spline_prior(self) -> Array:
        """The covariance under the cubic spline's penalty ∫ f″², of f less its best line."""
        nodes, weights = np.polynomial.legendre.leggauss(self.last + 1)
        values, every = chebyshev.chebvander(nodes, self.last), np.eye(self.last + 1)
        bends = chebyshev.chebval(nodes, chebyshev.chebder(every[:, 2:], 2))
        products = values.T @ (values * weights[:, None])
        curved = np.vstack([-np.linalg.solve(products[:2, :2], products[:2, 2:]), every[2:, 2:]])
        prior = curved @ np.linalg.solve(bends * weights @ bends.T, curved.T)
        return prior[self.first :, self.first :] / np.trace(prior)

    def line(self) -> Array:
        return np.eye(self.size)[1 - self.first]

    def mean_derivatives(self, means: Array, clipped: Array) -> Array:
        derivative = chebyshev.chebder(np.eye(self.last + 1))[:, self.first :]
        constant = np.ones_like(means[..., :1])
        lower = np.concatenate([constant, means[..., 1 - self.first : -1]], axis=-1)
        return (lower - clipped @ chebyshev.chebvander([-1, 1], self.last - 1)) @ derivative


@saved("bumps")
@dataclass(frozen=True)
class Bumps:
    """Gaussian bumps g_j(z) ∝ exp(−(z − jh)²), j from `first` to `last`.

    The Gaussian kernel is a bump convolved with itself, and at this spacing the trapezoid rule
    gives Σ g_j(z) g_j(z′) = exp(−(z − z′)²/2) to 1e-11. That holds for any z as long as z′ is
    covered, so predictions decay outside the training range as the exact estimator's do.
    """

    first: int
    last: int
    spacing: float = 0.43
    """h. The trapezoid rule's error is 2 exp(−π²/2h²)."""

    MARGIN = 5.0
    """A bump this far from every value adds exp(−25), which is below that error."""
    _RESTART = 16

    @classmethod
    def covering(cls, low: float, high: float) -> "Bumps":
        return cls(
            math.floor((low - cls.MARGIN) / cls.spacing),
            math.ceil((high + cls.MARGIN) / cls.spacing),
        )

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    @property
    def _height(self) -> float:
        return math.sqrt(self.spacing * math.sqrt(2 / math.pi))

    def functions(self, z: Array) -> Iterator[Array]:
        # One bump follows from the last by two products; restarts keep them from overflowing.
        h = self.spacing
        for start in range(self.first, self.last + 1, self._RESTART):
            offset = np.clip(z - start * h, -8, 8 + h * self._RESTART)
            bump = np.exp(math.log(self._height) - offset * offset)
            growth = np.exp(2 * h * offset - h * h)
            for _ in range(min(self._RESTART, self.last + 1 - start)):
                yield bump
                bump *= growth
                growth *= math.exp(-2 * h * h)

    def line(self) -> Array:
        centres = self.spacing * np.arange(self.first, self.last + 1)
        return centres * self.spacing / (self._height * math.sqrt(math.pi))

    def mean_derivatives(self, means: Array, clipped: Array) -> Array:
        # The means are band-limited in the bump's centre, so sinc differentiation is good to 1e-5.
        lag = np.subtract.outer(np.arange(self.size), np.arange(self.size))
        return means @ ((-1.0) ** lag / (self.spacing * np.where(lag, lag, np.inf)))


ValueBasis = Identity | Chebyshev | Bumps
