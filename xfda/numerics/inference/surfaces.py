"""A term's effect or slope over points and values: its estimate, its error and its band."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio, slices, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.inference.bands import band_level, simulated_level, t_quantile

_VALUES_AT_ONCE = 2**21
_ROWS_AT_ONCE = 1000
"""Both keep temporary arrays to some tens of MB."""


@dataclass(frozen=True)
class Interval:
    """What is asked of an estimate's interval. A band holds at all the points `within` at once."""

    confidence: float
    simultaneous: bool
    within: Array | bool = True


@dataclass(frozen=True)
class Points:
    """The (inputs, values) at which an effect is asked for, and any (inputs, 1) `reference`."""

    values: Array
    reference: Array | None = None

    def features(self, function: Callable[[Array], Array]) -> Array:
        """The function's (values, size) features, less those of the reference."""
        return function(self.values) - (0 if self.reference is None else function(self.reference))


@dataclass(frozen=True)
class Evaluated:
    """(points, values) estimates and errors, and the intervals' half-width in those errors."""

    estimate: Array
    error: Array
    level: Array | float


@dataclass(frozen=True)
class Surface:
    """Σ_k a_k(t, x) f_k(t), where each f_k is a combination of functions of t.

    Attributes
    ----------
    across
        The a_k: (points or 1, values, functions).
    along
        For each run of the k: its length, and its (points, rank) functions. The coefficients are
        laid out likewise.
    """

    across: Array
    along: tuple[tuple[int, Array], ...]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.along[0][1]), self.across.shape[1]

    def evaluate(
        self, coefficients: Array, covariance: Array, df: float, interval: Interval
    ) -> Evaluated:
        """With pointwise intervals; `band_level` widens them."""
        estimate = (self.across @ self._curves(coefficients[:, None], slice(None)))[..., 0]
        variance = np.empty(self.shape)
        for points in self._runs(self.across.shape[2] * len(covariance) + self.across[0].size):
            # The covariance of the f_k at each t, one side at a time.
            half, across = self._curves(covariance, points), self._across(points)
            sides = []
            for own, (count, functions) in zip(self._columns, self.along, strict=True):
                block = half[..., own].reshape(len(half), -1, functions.shape[1])
                sides.append((block @ functions[points, :, None]).reshape(len(half), -1, count))
            variance[points] = np.vecdot(across @ np.concatenate(sides, axis=-1), across)
        error = np.sqrt(np.maximum(variance, 0))
        return Evaluated(estimate, error, t_quantile(interval.confidence, df))

    def band_level(self, root: Array, df: float, interval: Interval) -> float:
        """The half-width of a simultaneous band, in errors. `root` root′ is the covariance."""
        within = np.broadcast_to(interval.within, self.shape)

        def roots() -> Iterator[Array]:
            # The errors are smooth along the grid, so a few hundred points stand for a long one.
            stride = -(-self.shape[0] // 300)
            for points in self._runs(self.shape[1] * _VALUES_AT_ONCE // _ROWS_AT_ONCE, stride):
                rows = (self._across(points) @ self._curves(root, points))[within[points]]
                if len(rows):
                    yield ratio(rows, np.sqrt(squared_norm(rows))[:, None])

        return simulated_level(interval.confidence, df, roots())

    @property
    def _columns(self) -> list[slice]:
        return slices([count * functions.shape[1] for count, functions in self.along])

    def _across(self, points: slice) -> Array:
        return self.across if len(self.across) == 1 else self.across[points]

    def _curves(self, coefficients: Array, points: slice) -> Array:
        """(coefficients, j) as (points, functions, j) values of the f_k."""
        curves = [
            functions[points] @ coefficients[own].reshape(count, functions.shape[1], -1)
            for own, (count, functions) in zip(self._columns, self.along, strict=True)
        ]
        return np.concatenate(curves).swapaxes(0, 1)

    def _runs(self, values_each: int, stride: int = 1) -> list[slice]:
        step = max(_VALUES_AT_ONCE // values_each, 1) * stride
        return [slice(start, start + step, stride) for start in range(0, self.shape[0], step)]


def evaluate_pointwise(
    features: Array, coefficients: Array, covariance: Array, df: Array, interval: Interval
) -> Evaluated:
    """For (values, k) features, where each point has (k,) coefficients and a covariance of its own.

    The points' correlation is unknown, so a band allows for none.
    """
    weighted = features @ covariance
    error = np.sqrt(np.maximum(np.vecdot(weighted, features), 0))
    level = t_quantile(interval.confidence, df)[:, None]
    if interval.simultaneous:
        neighbours = np.zeros((*error.shape, 2))
        for k in (1, 2):
            products = np.vecdot(weighted[:, k:], features[:-k])
            neighbours[:, k:, k - 1] = ratio(products, error[:, k:] * error[:, :-k])
        dfs = np.where(interval.within & (error > 0), df[:, None], np.nan)
        widened = band_level(interval.confidence, dfs.ravel(), neighbours.reshape(-1, 2))
        level = np.where(np.isnan(widened), level, widened)
    return Evaluated(coefficients @ features.T, error, level)
