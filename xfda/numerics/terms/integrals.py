"""A curve's part in a curve: ∫ β(s, t) X(s) ds for β = Σ γ_ab u_a v_b(t), whole or in a window.

A curve is first reduced to the features, or scores, that the integral depends on. These give its
local scores ξ_a(t) = ∫ u_a X(s) ds, and the integral is Σ γ_ab ξ_a(t) v_b(t).
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.bases.curves import LADDER_TOLERANCE
from xfda.numerics.bases.grid import GridBasis, grid_basis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import TensorPrior
from xfda.numerics.interpolation import Interpolation
from xfda.numerics.saved import saved
from xfda.numerics.screening.samples import Curves
from xfda.numerics.terms.protocol import CurveState, CurveTerm

SURFACE_SCALES = (0.07, 0.2, 0.5)
"""In fractions of a side. The finest takes 15 functions, and a surface their square."""
STATIONARY_SCALES = (0.025, 0.08, 0.3, 1.5)

LAG_STEPS = 256
"""Functions of the lag are tabulated at this many even steps, and are linear in between."""

FREE_LAGS = {True: 64, False: 16}
"""Up to this many summed lags each have a coefficient of their own, by whether β is stationary."""

_RUN = 32
_ROUNDING = 1e-9


def surface_basis(domain: Domain) -> GridBasis:
    """The functions along one side of a surface."""
    return grid_basis(domain, SURFACE_SCALES, LADDER_TOLERANCE)


def window_basis(*, stationary: bool, periodic: bool) -> GridBasis:
    """Functions across a window, at both its ends too. A lag kernel can afford finer ones."""
    steps = np.arange(LAG_STEPS + 1)
    domain = Domain(steps[: LAG_STEPS + 1 - periodic] / LAG_STEPS, periodic)
    basis = grid_basis(
        domain, STATIONARY_SCALES if stationary else SURFACE_SCALES, LADDER_TOLERANCE
    )
    return GridBasis(basis.functions[steps % len(domain.points)], basis.priors)


def summed_basis(lags: Array, *, stationary: bool, periodic: bool) -> GridBasis:
    """Functions of these even lags, of which the last repeats the first if they are `periodic`.

    Beside the smooth priors, one lets lag 0 and the ends stand apart. That is where a discrete
    effect is sharp, and where a continuous one has only half a step.
    """
    count = len(lags) - periodic
    domain = Domain(np.linspace(0, 1, len(lags))[:count], periodic)
    smooth = grid_basis(
        domain, STATIONARY_SCALES if stationary else SURFACE_SCALES, LADDER_TOLERANCE
    )
    apart = np.zeros(count, bool)
    apart[[0, -1]] = not periodic
    apart[np.abs(lags[:count]).argmin()] = True
    if count <= FREE_LAGS[stationary]:
        functions, priors = np.eye(count), smooth.functions @ smooth.priors @ smooth.functions.T
        sharp = [np.diag(apart), functions]
    else:
        functions = np.hstack([smooth.functions, np.equal.outer(range(count), *apart.nonzero())])
        priors = np.pad(smooth.priors, [(0, 0), *[(0, apart.sum())] * 2])
        sharp = [np.diag(np.arange(functions.shape[1]) >= smooth.rank)]
    # A Gaussian prior's variance at a point.
    sharp_priors = np.array(sharp) / np.sqrt(2 * np.pi)
    return GridBasis(
        functions[np.arange(len(lags)) % count], np.concatenate([priors, sharp_priors])
    )


@dataclass(frozen=True, kw_only=True)
class Integral(CurveTerm):
    """`basis` holds the functions u."""

    basis: GridBasis

    @property
    def domain(self) -> Domain:
        return self.rule.domain

    @property
    def prior(self) -> tuple[TensorPrior, ...]:
        return (TensorPrior.of(self.basis.priors),)

    def formula(self) -> str:
        return f"∫β(s, t)·{self.name}"

    @abstractmethod
    def functions(self) -> Array:
        """u on the two grids: (times or 1, points, rank)."""


@saved("whole_integral")
@dataclass(frozen=True, kw_only=True)
class Whole(Integral):
    """The integral over the whole domain. Here u is a function of s, and ξ is free of t."""

    @property
    def size(self) -> int:
        return self.basis.rank

    def write_features(
        self, curves: Curves, filled: Array, state: CurveState, out: Array, weights: object
    ) -> None:
        rule = self.domain.weights[:, None] * self.basis.functions
        np.matmul(state.where_seen(filled), rule, out=out)

    def functions(self) -> Array:
        return self.basis.functions[None]


@saved("window_integral")
@dataclass(frozen=True, kw_only=True)
class Window(Integral):
    """The integral over `first` ≤ t − s ≤ `last`. Here u is a function of the lag t − s.

    `times` are the response's points. They and the lags are measured like the curve's domain.
    """

    times: Array
    first: float
    last: float
    stationary: bool

    @property
    def size(self) -> int:
        return len(self.domain.points)

    def formula(self) -> str:
        return f"∫β(t − s)·{self.name}" if self.stationary else super().formula()

    def write_features(
        self, curves: Curves, filled: Array, state: CurveState, out: Array, weights: object
    ) -> None:
        out[...] = state.where_seen(filled)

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

    def functions(self) -> Array:
        """0 off the window."""
        lags = self.times[:, None] - self.domain.points
        if self.domain.periodic:
            lags = lags - np.floor(lags - self.first + _ROUNDING)
        inside = (self.first - _ROUNDING <= lags) & (lags <= self.last + _ROUNDING)
        return self.at_lags(lags) * inside[..., None]

    def at_lags(self, lags: Array) -> Array:
        steps = np.linspace(self.first, self.last, len(self.basis.functions))
        return Interpolation.at(steps, lags)(self.basis.functions, axis=0)

    @cached_property
    def _rules(self) -> list[tuple[slice, Array, Array]]:
        """For each run of times, the points that its windows reach and their weights in ξ."""
        runs = [slice(start, start + _RUN) for start in range(0, len(self.times), _RUN)]
        return [(run, *self._rule(self.times[run])) for run in runs]

    def _rule(self, times: Array) -> tuple[Array, Array]:
        """The trapezoid rule on the points inside a window and its two ends.

        An end that falls between two points takes the curve's value by linear interpolation.
        """
        knots, index = self.domain.points, np.arange(self.size)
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


@saved("window_sum")
@dataclass(frozen=True, kw_only=True)
class LagSum(Window):
    """Σ β X(t − lag) Δ over lags a step Δ apart, one for each row of the basis.

    The curve's points, and each time less each lag, lie a whole number of steps from 0.
    """

    @property
    def step(self) -> float:
        return (self.last - self.first) / (len(self.basis.functions) - 1)

    def functions(self) -> Array:
        lags = self._steps(self.times - self.first)[:, None] - self._steps(self.domain.points)
        if self.domain.periodic:
            lags %= round(1 / self.step)
        inside = (lags >= 0) & (lags < len(self.basis.functions))
        return self.basis.functions[lags * inside] * inside[..., None]

    def _steps(self, positions: Array) -> Array:
        return np.rint(positions / self.step).astype(int)

    def _rule(self, times: Array) -> tuple[Array, Array]:
        """A point that the grid skips is interpolated, as a gap in the curve would be."""
        knots, functions, cycle = self._steps(self.domain.points), self.basis.functions, 0
        if self.domain.periodic:
            # Lags a whole cycle apart are one.
            cycle = round(1 / self.step)
            knots, functions = np.r_[knots, cycle], functions[:cycle]
        reached = self._steps(times - self.first)[:, None] - np.arange(len(functions))
        reached = reached % cycle if cycle else reached
        time, lag = np.nonzero((reached >= 0) & (reached <= knots[-1]))
        at = Interpolation.at(knots, reached[time, lag])
        points, rows = np.unique(np.r_[at.left, at.right] % self.size, return_inverse=True)
        rule = np.zeros((len(points), len(times), self.basis.rank))
        for own, share in zip(np.split(rows, 2), (1 - at.share, at.share), strict=True):
            np.add.at(rule, (own, time), functions[lag] * (share * self.step)[:, None])
        return points, rule
