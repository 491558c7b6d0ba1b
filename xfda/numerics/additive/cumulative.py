"""A curve held at one value throughout a window, against the same at another."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.additive.fitting import AdditiveFit, AdditiveModel
from xfda.numerics.additive.prediction import variance_of_rows
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays
from xfda.numerics.inference.linear_functions import Linearised
from xfda.numerics.roots import symmetric_root
from xfda.numerics.terms.functional import Functional, FunctionalState

SEARCHED = (0.01, 0.99)
"""A minimum is sought between these quantiles of the values, as is usual for minimum-mortality
temperatures: the tails hold too little data to be trusted with it."""
N_SEARCHED, N_DRAWS = 161, 2000


@dataclass(frozen=True)
class Held:
    """One `effect` of the curve that is the term `number`, over a (points,) `window`, in a cell."""

    model: AdditiveModel
    fit: AdditiveFit
    number: int
    effect: Array
    window: Array

    def against(self, values: Array, reference: float, confidence: float) -> Arrays:
        rows = self._rows(np.r_[values, reference])
        rows = (rows[:, :-1] - rows[:, -1:]) * (values != reference)[:, None]
        change = np.matvec(rows, self.fit.coefficients)
        variance = variance_of_rows(self.model, self.fit, rows)
        return Linearised(change, change, rows).limits(variance, self.fit.df, confidence)

    def mean(self) -> float:
        """Of the training curves, within the window."""
        weights = self._state.weights[0] * self.window
        return float(
            ratio(weights @ np.nan_to_num(self._state.mean_curve[0]), weights.sum(), np.nan)
        )

    def minimum(self, confidence: float, *, whole: bool) -> Array:
        """Where the curve is lowest, and the limits of that over draws of the coefficients
        (Tobías, Armstrong and Gasparrini 2017). `whole` if the window has all the values."""
        support = self._state.support[0, self.window]
        bounds = np.array([np.fmin.reduce(support[:, 0]), np.fmax.reduce(support[:, 1])])
        if np.isnan(bounds).any():
            return np.full(3, np.nan)
        edges, below = distribution(self._state)
        bounds = np.interp(SEARCHED, below, edges) if whole and below[-1] > 0 else bounds
        values = np.linspace(bounds[0], bounds[1], N_SEARCHED)
        rows = self._rows(values)
        rows -= rows.mean(1, keepdims=True)
        curve = rows[0] @ self.fit.coefficients[0]
        root = symmetric_root(self.fit.covariance.between(rows, self.model.design.prior)[0])
        draws = curve + np.random.default_rng(0).standard_normal((N_DRAWS, len(root))) @ root
        tails = (1 + confidence * np.array([-1, 1])) / 2
        best, (lower, upper) = values[curve.argmin()], np.quantile(values[draws.argmin(1)], tails)
        return np.array([best, min(lower, best), max(upper, best)])

    @property
    def _state(self) -> FunctionalState:
        return self.fit.states[self.number]

    def _rows(self, values: Array) -> Array:
        design = self.model.design
        term = design.terms[self.number]
        assert isinstance(term, Functional)
        features = term.held_at(self._state, values[None], self.window)
        return features @ design.selecting(self.number, self.effect, constant=True)


def distribution(state: FunctionalState) -> tuple[Array, Array]:
    """For one cell: some values, and the share of the training values below each."""
    histogram, (low, high) = state.histogram[0], state.bulk[0]
    return np.linspace(low, high, len(histogram) + 1), np.r_[0, histogram.cumsum()]


def nearest_shares(state: FunctionalState, values: Array) -> Array:
    """The share of one cell's training values that are nearer to each value than to the others."""
    order, (edges, below) = np.argsort(values), distribution(state)
    middles = (values[order][1:] + values[order][:-1]) / 2
    return np.diff(np.interp(middles, edges, below), prepend=0, append=below[-1])[order.argsort()]
