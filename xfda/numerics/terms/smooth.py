"""Smooth functions of one or two numbers: tuned, or a natural spline of a given size."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import TensorPrior
from xfda.numerics.records import private
from xfda.numerics.saved import saved
from xfda.numerics.terms.protocol import ScalarTerm

CENTRING_SAMPLES = 10_000
"""Beyond this many samples, evenly ranked ones give the features' means to about 1e-4."""

DECAY = 4.5
"""The power by which the waves' variances fall. Half more than a cubic spline's errs 5% less on
smooth functions, and 2% more at a kink (`tests.benchmarks.smooth_terms`)."""

MARGIN = 0.15
"""Sines have no curvature at their ends, so these lie this share of the range beyond the data."""


@dataclass(frozen=True)
class Knots:
    """Each input's knots, the first and last being its range."""

    knots: Array = private("knots", "input", "knot")
    means: Array = private("means of the features", "feature")


@dataclass(frozen=True, kw_only=True)
class SmoothTerm(ScalarTerm):
    """A product of bases, one for each input, with mean zero over the training samples.

    An input with a period wraps around, and its range is that of its first cycle.
    """

    periods: tuple[float | None, ...]

    State: ClassVar[type] = Knots

    @property
    @abstractmethod
    def n_knots(self) -> int: ...

    @abstractmethod
    def basis(self, values: Array, knots: Array, period: float | None) -> Array:
        """(cells, samples, functions) of one input, the constant first."""

    @property
    def sizes(self) -> dict[str, int]:
        return {"input": len(self.inputs), "knot": self.n_knots, "feature": self.size}

    def formula(self) -> str:
        return f"s({', '.join(self.inputs)})"

    def learn(self, values: Sequence[Array]) -> Knots:
        levels = np.linspace(0, 1, self.n_knots)
        values = self._wrapped(values, [np.nanmin(each, 1, keepdims=True) for each in values])
        knots = np.stack([np.nanquantile(each, levels, axis=1).T for each in values], axis=1)
        uncentred = Knots(knots, np.zeros((len(knots), self.size)))
        count = (~np.isnan(values[0])).sum(1, keepdims=True)
        steps = np.arange(min(count.max(), CENTRING_SAMPLES))
        chosen = np.minimum(count, len(steps))
        ranks = (np.minimum(steps, chosen - 1) + 0.5) * count // chosen
        order = np.take_along_axis(np.lexsort(values), ranks.astype(int), 1)
        features = self.features([np.take_along_axis(v, order, 1) for v in values], uncentred)
        return replace(uncentred, means=np.vecmat((steps < chosen) / chosen, features))

    def features(self, values: Sequence[Array], state: Knots) -> Array:
        knots = np.nan_to_num(state.knots).swapaxes(0, 1)
        product, *others = map(self.basis, values, knots, self.periods)
        for other in others:
            product = (product[..., None] * other[..., None, :]).reshape(*other.shape[:2], -1)
        return product[..., 1:] - state.means[:, None]

    def support(self, state: Knots) -> Array:
        return state.knots[..., [0, -1]]

    def reaches(self, values: Array, state: Knots) -> Array:
        wrapped = self._wrapped(list(values), list(state.knots[..., :1].swapaxes(0, 1)))
        return super().reaches(np.stack(np.broadcast_arrays(*wrapped), axis=-2), state)

    def _wrapped(self, values: Sequence[Array], starts: Sequence[Array]) -> list[Array]:
        each = zip(values, starts, self.periods, strict=True)
        return [
            v if period is None else v - (v - low) // period * period for v, low, period in each
        ]


@saved("tuned_smooth")
@dataclass(frozen=True, kw_only=True)
class TunedSmooth(SmoothTerm):
    """A line plus sines of rising frequency, whose prior variances fall with that frequency.

    Variances ∝ frequency⁻⁴ would make this the cubic smoothing spline or, for two inputs, a thin
    plate spline. The line has a weight of its own, and so do each input's own waves and their
    interaction. Beyond the training range only the line goes on.

    `variances` is (candidates, size).
    """

    n_waves: int
    margin: float
    variances: Array

    @classmethod
    def of(
        cls, name: str, inputs: tuple[str, ...], periods: tuple[float | None, ...], size: int
    ) -> "TunedSmooth":
        """With about `size` features."""
        n_waves = 2 * max(math.ceil(size ** (1 / len(inputs)) / 2) - 1, 1)
        # In half-waves across the range. The constant and the line have none.
        each = [
            np.r_[0, 0, np.arange(1, n_waves + 1) / (1 + 2 * MARGIN)]
            if period is None
            else np.r_[0, np.arange(2, n_waves + 2) // 2 * 2]
            for period in periods
        ]
        frequency = np.sqrt(sum(axis**2 for axis in np.ix_(*each))).ravel()[1:]
        present = np.indices([len(axis) for axis in each]).reshape(len(each), -1)[:, 1:] > 0
        group = np.where(frequency > 0, 2 ** np.arange(len(each)) @ present, 0)
        variances = (group == np.unique(group)[:, None]) * ratio(1, frequency**DECAY, 1.0)
        return cls(
            name=name,
            inputs=inputs,
            periods=periods,
            n_waves=n_waves,
            margin=MARGIN,
            variances=variances,
        )

    @property
    def n_knots(self) -> int:
        return 2

    @property
    def size(self) -> int:
        return self.variances.shape[1]

    @cached_property
    def prior(self) -> tuple[TensorPrior, ...]:
        return (TensorPrior.of(self.variances[..., None] * np.eye(self.size)),)

    def basis(self, values: Array, knots: Array, period: float | None) -> Array:
        waves, constant = np.arange(self.n_waves), np.ones((*values.shape, 1))
        if period is not None:
            angle = 2 * np.pi * (values / period % 1)[..., None] * (waves // 2 + 1)
            return np.concatenate([constant, np.sin(angle + np.pi / 2 * (waves % 2))], axis=-1)
        place = ratio(values - knots[:, :1], knots[:, 1:] - knots[:, :1])[..., None]
        angle = np.pi * (place.clip(0, 1) + self.margin) / (1 + 2 * self.margin) * (waves + 1)
        return np.concatenate([constant, 2 * place - 1, np.sin(angle)], axis=-1)

    def spans(self) -> tuple[Array, Array]:
        line = np.eye(self.size)[:, : self.periods == (None,)]
        broad = np.diag(np.sqrt(self.variances.sum(0)))
        return (line, broad[:, 1:]) if line.size else (broad, line)


@saved("natural_spline")
@dataclass(frozen=True, kw_only=True)
class NaturalSpline(SmoothTerm):
    """A cubic spline without a penalty, `df` functions of each input beyond the constant.

    Knots lie at even quantiles, as in R's `ns`, and it is linear beyond the outer two. Around a
    period they are evenly spaced.
    """

    df: int

    @property
    def n_knots(self) -> int:
        return self.df + 1

    @property
    def size(self) -> int:
        return self.n_knots ** len(self.inputs) - 1

    def basis(self, values: Array, knots: Array, period: float | None) -> Array:
        # The splines that are 1 at one knot and 0 at the others, and for the first the constant.
        heights = np.eye(self.n_knots)
        heights[:, 0] = 1
        if period is not None:
            around, closed = np.linspace(0, period, self.n_knots + 1), [*heights, heights[0]]
            return scipy.interpolate.CubicSpline(around, closed, bc_type="periodic")(values)
        functions = np.zeros((*values.shape, self.n_knots))
        # Ties among the knots leave zeros, which the fit reports as collinear.
        for cell in np.flatnonzero((np.diff(knots) > 0).all(1)):
            spline = scipy.interpolate.CubicSpline(knots[cell], heights, bc_type="natural")
            inside = values[cell].clip(*knots[cell, [0, -1]])
            functions[cell] = spline(inside)
            if (beyond := values[cell] - inside).any():
                functions[cell] += spline(inside, 1) * beyond[:, None]
        return functions
