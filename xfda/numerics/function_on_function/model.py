"""The model's shape, and the rows [covariates, scores, response] that it makes of a block."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.bases.grid import GridBasis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Block
from xfda.numerics.engine.priors import Prior, TensorPrior, slices
from xfda.numerics.function_on_function.integrals import Integral, Window
from xfda.numerics.screening.samples import GapRule, Screened, screen, tally, whole_curves

MAX_COEFFICIENTS = 1500
MAX_LAGGED_POINTS = 2000


@dataclass(frozen=True)
class CurveModel:
    """What all cells share. The coefficients γ are laid out (u of each curve in turn, v).

    Attributes
    ----------
    domain, basis
        The response's grid, and smooth functions on it.
    rules
        One for each curve, and last the response's.
    """

    integrals: tuple[Integral, ...]
    domain: Domain
    basis: GridBasis
    stationary: bool
    rules: tuple[GapRule, ...]
    n_covariates: int
    intercept: bool

    @cached_property
    def v(self) -> Array:
        """The (times, rank) functions of t in β."""
        return np.ones((self.n_times, 1)) if self.stationary else self.basis.functions

    @cached_property
    def prior(self) -> Prior:
        inner = np.ones((1, 1, 1)) if self.stationary else self.basis.priors
        return Prior(tuple(TensorPrior(each.basis.priors, inner) for each in self.integrals))

    @property
    def n_times(self) -> int:
        return len(self.domain.points)

    @property
    def n_fixed(self) -> int:
        return self.intercept + self.n_covariates

    @property
    def n_scores(self) -> int:
        return sum(integral.n_scores for integral in self.integrals)

    @property
    def lagged(self) -> bool:
        return any(isinstance(integral, Window) for integral in self.integrals)

    def check_size(self) -> None:
        windows = [each.n_scores for each in self.integrals if isinstance(each, Window)]
        if windows and (points := sum(windows) + self.n_times) > MAX_LAGGED_POINTS:
            raise ValueError(
                f"The response and the curves with lags have {points:,} grid points together, and "
                f"the limit is {MAX_LAGGED_POINTS:,}. Coarsen the grids, or fold them into shorter "
                "curves."
            )
        if self.prior.size > MAX_COEFFICIENTS:
            raise ValueError(
                f"The slopes of {len(self.integrals)} curves need {self.prior.size:,} "
                f"coefficients, and the limit is {MAX_COEFFICIENTS:,}. Use fewer curves, or "
                "stationary=True."
            )

    def scores(
        self, block: Block, state: Mapping[str, Array], *, training: bool
    ) -> tuple[Array, Screened]:
        """The curves' (cells, samples, scores). In training the response is screened with them."""
        curves = whole_curves(block) if training else block.curves
        means = [state[f"xfda_mean_curve_{i}"] for i in range(len(curves))]
        fences = [state[f"fences_{i}"] for i in range(len(curves))] if training else None
        screened = screen(curves, self.rules[: len(curves)], means, fences)
        scores = [
            integral.scores(_where_seen(values, mean))
            for integral, values, mean in zip(self.integrals, screened.curves, means, strict=False)
        ]
        return np.concatenate(scores, axis=2), screened

    def rows(self, block: Block, state: Mapping[str, Array]) -> tuple[Array, Array, Array]:
        """The training rows, their weights, and the counts in `TALLIES`."""
        scores, screened = self.scores(block, state, training=True)
        response = _where_seen(screened.curves[-1], state[f"xfda_mean_curve_{len(self.integrals)}"])
        covariates = [np.nan_to_num(values)[..., None] for values in block.covariates]
        return np.concatenate([*covariates, scores, response], axis=2), *tally(block, screened)

    def fixed_columns(self, block: Block, centre: Array) -> Array:
        """(cells, samples, fixed): the constant, if any, and the covariates less `centre`."""
        columns = np.ones((*block.shape, self.n_fixed))
        for j, values in enumerate(block.covariates):
            columns[..., self.intercept + j] = values - centre[:, j, None]
        return columns

    def local(self, scores: Array) -> Array:
        """ξ as (n, times, u), or as (n, 1, u) if it is the same at all times."""
        parts = [each.local(own) for each, own in self._with_scores(scores)]
        times = max(part.shape[1] for part in parts)
        spread = [np.broadcast_to(part, (len(part), times, part.shape[2])) for part in parts]
        return np.concatenate(spread, axis=2)

    def evaluate(self, scores: Array, coefficients: Array) -> Array:
        """Σ ∫ β X for (n, scores) curves under each of (k, p) coefficients: (k, n, times)."""
        total = np.zeros((len(coefficients), len(scores), self.n_times))
        for (each, own), columns in zip(self._with_scores(scores), self.prior.columns, strict=True):
            shape = len(coefficients), each.basis.rank, self.v.shape[1]
            total += each.evaluate(own, coefficients[:, columns].reshape(shape), self.v)
        return total

    def gradients(self, local: Array, curves: Array) -> Array:
        """(n, p): Σ_t ξ_a(t) v_b(t) curve(t), for each sample with its own curve."""
        if local.shape[1] == 1:
            products = local.mT * (curves @ self.v)[:, None]
        else:
            products = (local * curves[..., None]).mT @ self.v
        return products.reshape(len(local), self.prior.size)

    def at_each_time(self, covariance: Array, times: Array | slice = slice(None)) -> Array:
        """From the covariance of γ to that of Σ_b γ_ab v_b(t), as (times, u, u)."""
        v = self.v[times]
        size = len(covariance) // v.shape[1]
        blocks = covariance.reshape(size, v.shape[1], size, v.shape[1])
        return np.tensordot(v[:, :, None] * v[:, None], blocks, ((1, 2), (1, 3)))

    def _with_scores(self, scores: Array) -> list[tuple[Integral, Array]]:
        columns = slices([integral.n_scores for integral in self.integrals])
        return [(each, scores[:, own]) for each, own in zip(self.integrals, columns, strict=True)]


def _where_seen(values: Array, mean_curve: Array) -> Array:
    """Zero at the points that no training curve has."""
    unseen = np.isnan(mean_curve)
    return np.where(unseen[:, None], 0.0, values) if unseen.any() else values
