"""A curve's part in a scalar response: Σ_t w(t) F(t, X(t))."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from xfda.kernels import Gaussian, Kernel, Linear
from xfda.numerics.arrays import ratio, slices
from xfda.numerics.bases.curves import (
    CurveBasis,
    FunctionSums,
    curve_basis,
    has_value_scale,
    value_scaling,
)
from xfda.numerics.bases.maps import MapDomain, Patches
from xfda.numerics.blocks import Array, Totals
from xfda.numerics.engine.priors import TensorPrior
from xfda.numerics.inference.surfaces import Points, Surface
from xfda.numerics.records import private
from xfda.numerics.saved import saved
from xfda.numerics.screening.extent import Extent
from xfda.numerics.screening.samples import Curves
from xfda.numerics.terms.protocol import CurveState, CurveTerm

saved("gaussian_kernel")(Gaussian)
saved("linear_kernel")(Linear)

Weighting = Literal["trapezoid", "given", "observed"]
"""The weights w: the grid's own, those in a second input, or 1 wherever the curve has a value."""

N_BINS = 64
HISTOGRAM_POINTS = 24
"""The distribution of a curve's values is counted at about this many points, evenly spread."""


@dataclass(frozen=True)
class FunctionalState(CurveState):
    scaling: Array = private("centre and scale of the values", "pair")
    support: Array = private("range of the training curves", "point", "pair", use="report")
    weights: Array = private("mean weight of each point", "point", use="report")
    means: Array = private("means of the functions of the value", "patch", "function", use="report")
    clipped: Array = private("shares of values beyond their range", "patch", "pair", use="report")
    bulk: Array = private("range of the values without its far tails", "pair", use="report")
    histogram: Array = private("shares of the values in even bins of that", "bin", use="report")


@dataclass(frozen=True)
class _Range:
    """The lowest and highest value at each grid point."""

    low: Array
    high: Array

    def merge(self, other: "_Range") -> "_Range":
        return _Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class _Description(Totals):
    weight: Array
    sums: FunctionSums
    range: _Range
    histogram: Array
    point_weights: Array


@saved("functional")
@dataclass(frozen=True, kw_only=True)
class Functional(CurveTerm):
    """F is a combination of the `basis`, per unit of the domain [0, 1].

    Attributes
    ----------
    length
        Of the domain, in the units of given weights.
    ragged
        Whether the weights differ between samples.
    centred
        Whether an intercept absorbs any F that is a function of t alone, as it cannot if `ragged`.
    first_lag
        In steps, if the curve is a series' own past.
    patches
        Of a large map. The basis is then on those, and so are the state's `means` and `clipped`.
    """

    kernel: Kernel
    basis: CurveBasis
    length: float
    centred: bool
    ragged: bool = False
    weighting: Weighting = "trapezoid"
    first_lag: int | None = None
    patches: Patches | None = None

    State: ClassVar[type] = FunctionalState

    @property
    def size(self) -> int:
        return self.basis.size

    @property
    def prior(self) -> tuple[TensorPrior, ...]:
        return tuple(part.prior for part in self.basis.parts)

    @property
    def sizes(self) -> dict[str, int]:
        sizes = super().sizes | {"pair": 2, "bin": N_BINS, "function": self.basis.n_functions}
        return sizes | {"patch": self.patches.size if self.patches else sizes["point"]}

    def formula(self) -> str:
        sign = "∫" if self.weighting == "trapezoid" else "Σ"
        return sign + (f"β·{self.name}" if isinstance(self.kernel, Linear) else f"F({self.name})")

    def covering(self, value_range: float) -> "Functional":
        """With a basis for values that span this range, if its kernel needs one."""
        if not has_value_scale(self.kernel):
            return self
        domain, lag = self.rule.domain, self.first_lag
        basis = curve_basis(
            self.kernel, domain, self.name, self.centred, value_range, first_lag=lag
        )
        return replace(self, basis=basis)

    def spans(self) -> tuple[Array, Array]:
        return self.basis.spans

    def read(self, values: Sequence[Array]) -> Curves:
        curves = values[0]
        if self.weighting == "trapezoid":
            return Curves(curves)
        if self.weighting == "observed":
            # A curve without any value lacks all of its domain.
            seen = ~np.isnan(curves)
            return Curves(curves, (seen | ~seen.any(-1, keepdims=True)) / self.length)
        weights = values[1] if self.ragged else values[1][:, :1]
        if (unknown := np.isnan(weights)).any():
            if (unknown & ~np.isnan(curves)).any():
                raise ValueError(
                    f"The grid_weights of {self.name!r} are NaN where it has values. Use fillna(0) "
                    "to leave those points out."
                )
            weights = np.where(unknown, unknown.all(-1, keepdims=True), weights)
        read = curves if weights.all() else np.where(weights > 0, curves, np.nan)
        return Curves(read, weights / self.length)

    def learn(self, extent: Extent) -> FunctionalState:
        """The rest comes with `described`."""
        scaling, later = value_scaling(self.kernel, extent, self.centred), extent.limits[:, :0]
        described = dict.fromkeys(["support", "weights", "means", "clipped", "histogram"], later)
        return FunctionalState(extent.mean_curve, scaling, bulk=extent.bulk, **described)

    def write_features(
        self,
        curves: Curves,
        filled: Array,
        state: FunctionalState,
        out: Array,
        weights: Array | None,
    ) -> _Description | None:
        live = ~np.isnan(state.mean_curve[:, None])
        live = live[:1] if live.all() else live
        if self.ragged and not live.all():
            # F is smooth, so it goes on where a new curve is longer than all before it.
            live = live | ~np.isnan(curves.values)
        quadrature = (self.rule.domain.weights if curves.weights is None else curves.weights) * live
        values, shares = filled, self._pooled(quadrature)
        if self.patches:
            values = ratio(self.patches.sums(filled, quadrature), shares)
        sums = self.basis.features(values, state.scaling, shares, out, weights)
        if weights is None:
            return None
        read = (weights > 0)[..., None] & (quadrature > 0 if self.ragged else True)
        where = True if read.all() else read
        low = filled.min(1, initial=np.inf, where=where)
        high = filled.max(1, initial=-np.inf, where=where)
        # A stride through a map could meet only land, or one meridian.
        is_map = isinstance(self.rule.domain, MapDomain)
        stride = 1 if is_map else -(-values.shape[-1] // HISTOGRAM_POINTS)
        histogram, by_point = _histogram(values, shares, weights, state.bulk, stride), sums.weight
        if self.patches:
            each = weights if quadrature.shape[1] > 1 else weights.sum(1, keepdims=True)
            by_point = (each[:, None] @ quadrature)[:, 0]
        return _Description(weights.sum(-1), sums, _Range(low, high), histogram, by_point)

    def described(self, state: FunctionalState, statistic: _Description) -> FunctionalState:
        sums, bounds = statistic.sums, statistic.range
        support = np.stack([bounds.low, bounds.high], axis=-1)
        return replace(
            state,
            support=np.where(statistic.point_weights[..., None] > 0, support, np.nan),
            weights=ratio(statistic.point_weights, statistic.weight[:, None]),
            means=ratio(sums.functions, sums.weight[..., None]),
            clipped=ratio(sums.clipped, sums.weight[..., None]),
            histogram=ratio(
                statistic.histogram, statistic.histogram.sum(-1, keepdims=True), np.nan
            ),
        )

    def mean_features(self, state: FunctionalState) -> Array:
        """(cells, size), over the training samples."""
        sums = state.means * self._pooled(state.weights)[..., None]
        parts = zip(self.basis.parts, self._functions, strict=True)
        blocks = [sums[..., own].mT @ part.grid.functions for part, own in parts]
        return np.concatenate([block.reshape(len(sums), -1) for block in blocks], axis=1)

    def held_at(self, state: FunctionalState, values: Array, window: Array) -> Array:
        """(cells, values, size): the features of the (points,) `window` of curves that are constant
        at (cells, values), under the training curves' mean weights."""
        shares = self._pooled(state.weights * window)
        curves = np.broadcast_to(values[..., None], (*values.shape, shares.shape[-1]))
        out = np.empty((*values.shape, self.size))
        self.basis.features(curves, state.scaling, shares[:, None], out)
        return out

    def effect(self, state: FunctionalState, at: Points, *, centred: bool) -> Surface:
        """F at each point and value, if `centred` less its mean there. `state` is of one cell."""

        def functions(values: Array) -> Array:
            z = (values[0] - state.scaling[0, 0]) / state.scaling[0, 1]
            return np.stack([function.copy() for function in self.basis.functions(z)], axis=-1)

        mean = state.means[0, :, None] * (centred and at.reference is None)
        return self._surface(at.features(functions) - mean)

    def slope(self, state: FunctionalState) -> Surface:
        """dF/dx at each point, averaged over the training curves of one cell."""
        return self._surface(self.mean_derivatives(state)[0, :, None])

    def mean_derivatives(self, state: FunctionalState) -> Array:
        """(cells, points, functions): those of the functions of the value, per unit of it."""
        derivatives = [
            part.values.mean_derivatives(state.means[..., own], state.clipped)
            for part, own in zip(self.basis.parts, self._functions, strict=True)
        ]
        return np.concatenate(derivatives, axis=-1) / state.scaling[:, 1, None, None]

    def at_points(self, values: Array) -> Array:
        """From the first axis of a `Surface` to the grid's points."""
        return values[self.patches.index] if self.patches else values

    def at_patches(self, flags: Array) -> Array:
        """The reverse, for flags: whether any of its points has one."""
        return self._pooled(flags.T).T > 0

    def _pooled(self, weights: Array) -> Array:
        return self.patches.sums(weights) if self.patches else weights

    @property
    def _functions(self) -> list[slice]:
        return slices([part.values.size for part in self.basis.parts])

    def _surface(self, across: Array) -> Surface:
        along = tuple((part.values.size, part.grid.functions) for part in self.basis.parts)
        return Surface(across, along)


def _histogram(values: Array, quadrature: Array, weights: Array, bulk: Array, stride: int) -> Array:
    """(cells, bins) sums of weights. The end bins take the tails."""
    points = slice(None, None, stride)
    low, high = bulk.T[..., None, None]
    bins = ((values[..., points] - low) * ratio(N_BINS, high - low)).clip(0, N_BINS - 1).astype(int)
    bins += N_BINS * np.arange(len(values))[:, None, None]
    counted = (weights[..., None] * quadrature[..., points]).ravel()
    return np.bincount(bins.ravel(), counted, N_BINS * len(values)).reshape(-1, N_BINS)
