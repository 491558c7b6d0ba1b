"""The fitted F(t, x) of one curve, and its mean slope, with their errors.

Both are, at each t, combinations of the coefficient curves f_k(t) in F = Σ_k f_k(t) v_k(x).
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xfda.numerics.additive.basis import CurveBasis
from xfda.numerics.additive.model import AdditiveModel
from xfda.numerics.additive.prediction import covariance_of
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import factor, slices
from xfda.numerics.inference.intervals import standard_draws

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Surface:
    """One curve's part of one cell's fit, on the domain [0, 1]."""

    basis: CurveBasis
    coefficients: Array
    covariance: Array
    scaling: Array
    function_means: Array
    support: Array
    df: float

    @classmethod
    def of(cls, model: AdditiveModel, curve: int, state: Mapping[str, Array]) -> "Surface":
        """From one cell's state, which keeps its axis for cells."""
        columns, start = model.columns[curve], 1 + model.n_covariates
        own = np.eye(model.bases[curve].size, model.n_coefficients, start + columns.start)
        return cls(
            model.bases[curve],
            own @ state["xfda_coefficients"][0],
            covariance_of(model, state).between(own[None])[0],
            state[f"xfda_scaling_{curve}"][0],
            state[f"xfda_function_means_{curve}"][0],
            state[f"xfda_support_{curve}"][0],
            float(state["xfda_df"][0]),
        )

    @property
    def live(self) -> Array:
        return ~np.isnan(self.support[:, 0])

    def effect_contrasts(self, values: Array) -> Array:
        """(points, values, functions): each function less its mean over the training curves."""
        z = (values - self.scaling[0]) / self.scaling[1]
        functions = np.stack([function.copy() for function in self.basis.functions(z)], axis=-1)
        return functions - self.function_means[:, None, :-2]

    def slope_contrasts(self) -> Array:
        """(points, 1, functions): each function's mean derivative over the training curves."""
        parts, clipped = self.basis.parts, self.function_means[:, -2:]
        derivatives = [
            part.values.mean_derivatives(self.function_means[:, own], clipped)
            for part, own in zip(parts, slices([part.values.size for part in parts]), strict=True)
        ]
        return np.concatenate(derivatives, axis=-1)[:, None] / self.scaling[1]

    def mean_effect(self) -> float:
        """The constant that, over the live domain, integrates to the curve's mean contribution."""
        weights = self.basis.domain.weights * self.live
        means = self.estimate(self.function_means[:, None, :-2])[:, 0]
        return float(np.nansum(weights * means) / weights.sum())

    def estimate(self, contrasts: Array) -> Array:
        values = (contrasts @ self._curves(self.coefficients[:, None]))[..., 0]
        return np.where(self.live[:, None], values, np.nan)

    def standard_error(self, contrasts: Array) -> Array:
        variance = np.empty(contrasts.shape[:2])
        functions = slices([part.values.size for part in self.basis.parts])
        for rows in self._runs(self.basis.n_functions * self.basis.size):
            # The covariance of the coefficient curves at each t, one side at a time.
            half = self._curves(self.covariance, rows)
            full = np.empty((len(half), half.shape[1], half.shape[1]))
            for part, columns, own in zip(
                self.basis.parts, self.basis.columns, functions, strict=True
            ):
                block = half[..., columns].reshape(len(half), -1, part.grid.rank)
                product = block @ part.grid.functions[rows, :, None]
                full[..., own] = product.reshape(len(half), -1, part.values.size)
            variance[rows] = ((contrasts[rows] @ full) * contrasts[rows]).sum(-1)
        return np.where(self.live[:, None], np.sqrt(np.maximum(variance, 0)), np.nan)

    def band_level(
        self, contrasts: Array, errors: Array, within: Array, confidence: float
    ) -> float:
        """The multiple of the errors that holds at all points `within` at once, by simulation."""
        if not self.covariance.any():
            return 0.0
        root = factor(self.covariance)
        draws = standard_draws(root.shape[1], self.df).T
        scaled = contrasts * ratio(within, np.nan_to_num(errors))[..., None]
        largest = np.zeros(draws.shape[1])
        # The errors are smooth along the grid, so a few hundred points stand for a long one.
        stride = -(-len(contrasts) // 300)
        for rows in self._runs(max(contrasts.shape[1:]) * draws.shape[1], stride):
            errors_at = scaled[rows] @ (self._curves(root, rows) @ draws)
            largest = np.maximum(largest, np.abs(errors_at).max((0, 1)))
        return float(np.quantile(largest, confidence))

    def _curves(self, coefficients: Array, rows: slice = slice(None)) -> Array:
        """(features, k) coefficients as (points, functions, k) coefficient curves."""
        curves = [
            part.grid.functions[rows]
            @ coefficients[own].reshape(part.values.size, part.grid.rank, -1)
            for part, own in zip(self.basis.parts, self.basis.columns, strict=True)
        ]
        return np.concatenate(curves).swapaxes(0, 1)

    def _runs(self, values_each: int, stride: int = 1) -> list[slice]:
        step = max(_VALUES_AT_ONCE // values_each, 1) * stride
        return [slice(start, start + step, stride) for start in range(0, len(self.support), step)]
