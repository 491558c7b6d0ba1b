"""One curve's β in one cell: its values, its errors and its simultaneous band."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import factor
from xfda.numerics.function_on_function.integrals import Window
from xfda.numerics.function_on_function.model import CurveModel
from xfda.numerics.function_on_function.prediction import quadratic_forms
from xfda.numerics.inference.intervals import standard_draws

BAND_POINTS = 32
"""Along each side of a surface, for its band: about two for each basis function."""

_TIMES_AT_ONCE = 64


@dataclass(frozen=True)
class Slope:
    """β of the curve `number`, per unit of its domain [0, 1].

    `coefficients` and `covariance` are those of all the curves. A stationary β is given at
    `n_lags` even steps across its window, as if at one time.
    """

    model: CurveModel
    number: int
    n_lags: int
    coefficients: Array
    covariance: Array

    def values(self) -> tuple[Array, Array]:
        """β and its standard error, each (points, times)."""
        model, own = self.model, self.model.prior.columns[self.number]
        points, times = self._positions()
        coefficients = self.coefficients[own].reshape(-1, model.v.shape[1])
        estimate, variance = np.empty((2, len(points), len(times)))
        for run in np.array_split(times, -(-len(times) // _TIMES_AT_ONCE)):
            u = self._functions(points, run)
            estimate[:, run] = (u @ (model.v[run] @ coefficients.T)[..., None])[..., 0].T
            variance[:, run] = quadratic_forms(
                u, model.at_each_time(self.covariance[own, own], run)
            )
        return estimate, np.sqrt(variance)

    def band_level(self, confidence: float, df: float) -> float:
        """The half-width, in standard errors, of a band that holds everywhere at once."""
        model, own = self.model, self.model.prior.columns[self.number]
        points, times = self._positions()
        if not model.stationary:
            points, times = _thinned(points), _thinned(times)
        rows = self._functions(points, times)[..., None] * model.v[times, None, None]
        rows = rows.reshape(-1, own.stop - own.start)
        root = factor(self.covariance[own, own])
        # A symmetric root, unlike eigenvectors, does not flip with rounding errors.
        spread = rows @ root @ (root / np.sqrt(squared_norm(root.T))).T
        scale = ratio(1, np.sqrt(squared_norm(spread)))
        draws = standard_draws(spread.shape[1], df) @ (spread.T * scale)
        return float(np.quantile(np.abs(draws).max(1), confidence))

    def _positions(self) -> tuple[Array, Array]:
        if self.model.stationary:
            return np.arange(self.n_lags), np.arange(1)
        points = self.model.integrals[self.number].domain.points
        return np.arange(len(points)), np.arange(self.model.n_times)

    def _functions(self, points: Array, times: Array) -> Array:
        integral = self.model.integrals[self.number]
        if self.model.stationary and isinstance(integral, Window):
            return integral.at_lags(np.linspace(integral.first, integral.last, self.n_lags))[None]
        return integral.functions(points, times)


def _thinned(positions: Array) -> Array:
    return np.unique(np.linspace(0, len(positions) - 1, BAND_POINTS).round().astype(int))
