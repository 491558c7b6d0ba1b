"""The normal equations Gγ = b of one cell, and the covariance M of their errors.

With Φ_i(t) = ξ_i(t) ⊗ v(t) and the covariates projected out,

    G = Σ_i ∫ Φ_i Φ_i′ dt,    b = Σ_i ∫ Φ_i Y_i dt,    M = Σ_i ∫∫ Φ_i(t) C(t, t′) Φ_i(t′)′ dt dt′,

where C is the covariance of an error curve. The sums run over the rows of a root of the
cross-products, which stand in for the samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.roots import factor

ROUGH_CURVES = 24
"""With the smooth functions, these keep the cost of M to that of about 40 error curves."""
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Equations:
    """From (rows, scores) and (rows, times) roots. `weights` are the response's quadrature."""

    surfaces: Surfaces
    scores: Array
    response: Array
    weights: Array

    @cached_property
    def gram(self) -> Array:
        """G."""
        pointwise = sum(
            local.transpose(1, 2, 0) @ local.swapaxes(0, 1) for _, local in self._batches()
        )
        v, size = self.surfaces.v, self.surfaces.prior.size
        pairs = (self.weights[:, None] * v)[:, :, None] * v[:, None]
        return _over_times(np.transpose(pointwise), pairs).swapaxes(1, 2).reshape(size, size)

    @cached_property
    def target(self) -> Array:
        """b."""
        weighted = self._triangle[1] * self.weights
        parts = [self.surfaces.gradients(local, weighted[rows]) for rows, local in self._batches()]
        return np.concatenate(parts).sum(0)

    def residuals(self, coefficients: Array) -> Array:
        return self.response - self.surfaces.evaluate(self.scores, coefficients[None])[0]

    def gradient(self, coefficients: Array) -> Array:
        """b − Gγ, without forming G."""
        return replace(self, response=self.residuals(coefficients)).target

    def squares(self, curves: Array) -> float:
        """The integral along t of the sum of squares of (rows, times) curves."""
        return float((curves**2).sum(0) @ self.weights)

    def noise(self, residuals: Array) -> Array:
        """M, for the C that is the cross-product of the (rows, times) `residuals`."""
        curves, size = self._few(residuals) * self.weights, self.surfaces.prior.size
        probes = curves.T[:, :, None] * self.surfaces.v[:, None]
        total = np.zeros((size, size))
        for _, local in self._batches():
            gradients = _over_times(local.mT, probes).swapaxes(1, 2).reshape(-1, size)
            total += gradients.T @ gradients
        return total

    def _few(self, residuals: Array) -> Array:
        """A few curves with the residuals' covariance, exactly so against all smooth functions.

        What is left matters only with lags. Its principal components are added up in
        `ROUGH_CURVES` groups; products between those in a group largely cancel in M.
        """
        span, _ = np.linalg.qr((residuals * self.weights) @ self.surfaces.basis.functions)
        smooth = span.T @ residuals
        if not self.surfaces.lagged:
            return smooth
        rough = (residuals - span @ smooth) * (self.weights > 0)
        components = factor(rough.T @ rough).T
        largest = np.take_along_axis(components, np.abs(components).argmax(1)[:, None], 1)
        groups = np.zeros((min(len(components), ROUGH_CURVES), self.surfaces.n_times))
        np.add.at(groups, np.arange(len(components)) % ROUGH_CURVES, components * np.sign(largest))
        return np.concatenate([smooth, groups])

    @cached_property
    def _triangle(self) -> tuple[Array, Array]:
        """The scores in as few rows as hold them, and the response in the same rows."""
        span, triangle = np.linalg.qr(self.scores)
        return triangle, span.T @ self.response

    def _batches(self) -> Iterator[tuple[slice, Array]]:
        scores = self._triangle[0]
        for start in range(0, len(scores), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            yield rows, self.surfaces.local(scores[rows])


def _over_times(left: Array, right: Array) -> Array:
    """The sum over t of (..., times) by (times, ...). One time on the left stands for all."""
    return np.tensordot(left, right.sum(0, keepdims=True) if left.shape[-1] == 1 else right, 1)
