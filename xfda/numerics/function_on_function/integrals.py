"""The integral ∫ β(s, t) X(s) ds for β = Σ γ_ab u_a v_b(t), over the whole curve or a window.

A curve is first reduced to the `scores` that the integral depends on. These give its local scores
ξ_a(t) = ∫ u_a X(s) ds, and the integral is Σ γ_ab ξ_a(t) v_b(t).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.bases.grid import GridBasis, grid_basis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array

SURFACE_SCALES = (0.07, 0.2, 0.8)
STATIONARY_SCALES = (0.025, 0.08, 0.3, 1.5)
TOLERANCE = 1e-2

LAG_STEPS = 256
"""Functions of the lag are tabulated at this many even steps, and are linear in between."""

_RUN = 32
_ROUNDING = 1e-9


def surface_basis(domain: Domain) -> GridBasis:
    """The functions along one side of a surface."""
    return grid_basis(domain, SURFACE_SCALES, TOLERANCE)


def lag_basis(*, stationary: bool, periodic: bool) -> GridBasis:
    """Functions across a window, at both its ends too. A lag kernel can afford finer ones."""
    steps = np.arange(LAG_STEPS + 1)
    domain = Domain(steps[: LAG_STEPS + 1 - periodic] / LAG_STEPS, periodic)
    basis = grid_basis(domain, STATIONARY_SCALES if stationary else SURFACE_SCALES, TOLERANCE)
    return GridBasis(basis.functions[steps % len(domain.points)], basis.priors)


@dataclass(frozen=True)
class Whole:
    """The integral over the whole domain. Here u is a function of s, and ξ is free of t."""

    domain: Domain
    basis: GridBasis

    @property
    def n_scores(self) -> int:
        return self.basis.rank

    def scores(self, values: Array) -> Array:
        return values @ (self.domain.weights[:, None] * self.basis.functions)

    def local(self, scores: Array) -> Array:
        """(n, scores) to (n, 1, rank)."""
        return scores[:, None]

    def evaluate(self, scores: Array, coefficients: Array, v: Array) -> Array:
        """The (k, n, times) integrals of n curves under each of (k, rank, v's rank) γ."""
        return scores @ coefficients @ v.T

    def functions(self, points: Array, times: Array) -> Array:
        """u at the given positions in the two grids: (times, points, rank), or (1, ...)."""
        return self.basis.functions[None, points]


@dataclass(frozen=True)
class Window:
    """The integral over `first` ≤ t − s ≤ `last`. Here u is a function of the lag t − s.

    `times` are the response's points. They and the lags are measured like the curve's `domain`.
    """

    domain: Domain
    basis: GridBasis
    times: Array
    first: float
    last: float

    @property
    def n_scores(self) -> int:
        return len(self.domain.points)

    def scores(self, values: Array) -> Array:
        return values

    def local(self, scores: Array) -> Array:
        """(n, scores) to (n, times, rank)."""
        parts = [np.tensordot(scores[:, points], rule, 1) for _, points, rule in self._rules]
        return np.concatenate(parts, axis=1)

    def evaluate(self, scores: Array, coefficients: Array, v: Array) -> Array:
        """The (k, n, times) integrals of n curves under each of (k, rank, v's rank) γ."""
        parts = []
        for run, points, rule in self._rules:
            by_time = (coefficients @ v[run].T).T
            if len(scores) < len(coefficients):
                local = np.tensordot(scores[:, points], rule, 1)
                parts.append((local.swapaxes(0, 1) @ by_time).T)
            else:
                parts.append(scores[:, points] @ (rule.swapaxes(0, 1) @ by_time).T)
        return np.concatenate(parts, axis=2)

    def functions(self, points: Array, times: Array) -> Array:
        """u at the given positions in the two grids, (times, points, rank); 0 off the window."""
        lags = self.times[times, None] - self.domain.points[points]
        if self.domain.periodic:
            lags = lags - np.floor(lags - self.first + _ROUNDING)
        inside = (self.first - _ROUNDING <= lags) & (lags <= self.last + _ROUNDING)
        return self.at_lags(lags) * inside[..., None]

    def at_lags(self, lags: Array) -> Array:
        position = np.clip((lags - self.first) / (self.last - self.first), 0, 1) * LAG_STEPS
        left = np.minimum(position.astype(int), LAG_STEPS - 1)
        below, above = self.basis.functions[left], self.basis.functions[left + 1]
        return below + (above - below) * (position - left)[..., None]

    @cached_property
    def _rules(self) -> list[tuple[slice, Array, Array]]:
        """For each run of times, the points that its windows reach and their weights in ξ."""
        runs = [slice(start, start + _RUN) for start in range(0, len(self.times), _RUN)]
        return [(run, *self._rule(self.times[run])) for run in runs]

    def _rule(self, times: Array) -> tuple[Array, Array]:
        """The trapezoid rule on the points inside a window and its two ends.

        An end that falls between two points takes the curve's value by linear interpolation.
        """
        knots, index = self.domain.points, np.arange(self.n_scores)
        low, high = times - self.last, times - self.first
        if self.domain.periodic:
            turns = np.arange(np.floor(low.min()), np.floor(high.max()) + 2)
            knots, index = (turns[:, None] + knots).ravel(), np.tile(index, len(turns))
        (steps,) = np.nonzero((knots[1:] > low.min()) & (knots[:-1] < high.max()))
        left, right = knots[steps, None], knots[steps + 1, None]
        start, stop = np.clip(low, left, right), np.clip(high, left, right)
        # Rounding must not leave a sliver of a step in the window.
        half = np.where(stop - start > _ROUNDING, (stop - start) / 2, 0)
        points, rows = np.unique(index[[steps, steps + 1]].ravel(), return_inverse=True)
        rule = np.zeros((len(points), len(times), self.basis.rank))
        for end in (start, stop):
            weighted = self.at_lags(times - end) * half[..., None]
            share = np.divide(end - left, right - left, where=half > 0, out=np.zeros_like(end))
            np.add.at(rule, rows[: len(steps)], weighted * (1 - share[..., None]))
            np.add.at(rule, rows[len(steps) :], weighted * share[..., None])
        return points, rule


Integral = Whole | Window
