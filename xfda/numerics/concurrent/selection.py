"""Choosing the ridge penalty, on predictors scaled so that their units do not matter."""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Samples, Squares
from xfda.numerics.concurrent.columns import centred_columns, combine, leverage_of, residuals_of
from xfda.numerics.concurrent.pointwise import Pointwise, apply, sweep
from xfda.numerics.engine.solver import COLLINEAR
from xfda.numerics.search import minimise

LOG_PENALTIES = np.linspace(-24, 10, 18)
"""Relative to a predictor's mean sum of squares: from no shrinkage that counts, to nothing left."""


@dataclass(frozen=True)
class RidgePath:
    """The curve predictors' principal components at each point, with the scalars projected out.

    Attributes
    ----------
    scales
        (k, cells, 1): what turns a relative penalty into each predictor's λ; 0 for scalars.
    components
        (p, k, cells, points): each component as a combination of the centred predictors.
    values, scores
        (p, cells, points): its sum of squares, and its product with the response.
    effects
        (p, cells, points): its design effect, by which its degrees of freedom cost more.
    """

    fit: Pointwise
    quadrature: Array
    scales: Array
    components: Array
    values: Array
    scores: Array
    effects: Array | float

    @classmethod
    def of(
        cls, fit: Pointwise, penalised: Array, weights: Array, effects: Array | None
    ) -> "RidgePath":
        """`effects` are the slopes' design effects, (cells, k), if samples are grouped."""
        curves, scalars = np.flatnonzero(penalised), np.flatnonzero(~penalised)
        quadrature = weights * fit.valid
        squares = np.einsum("ii...->i...", fit.cross)[:-1]
        scales = ratio((squares * quadrature).sum(-1), quadrature.sum(-1))[..., None]
        scales *= penalised[:, None, None]
        root = ratio(1, np.sqrt(scales[curves]))
        swept = sweep(fit.cross, scalars)[0] if len(scalars) else fit.cross
        matrix = swept[np.ix_(curves, curves)] * root[:, None] * root
        if len(curves) == 1:
            values, rotation = matrix[0], np.ones_like(matrix)
        else:
            values, rotation = np.linalg.eigh(np.moveaxis(matrix, (0, 1), (-2, -1)))
            values, rotation = np.moveaxis(values, -1, 0), np.moveaxis(rotation, (-1, -2), (0, 1))
        values = np.where(values > COLLINEAR**2 * (squares[curves] * root**2).sum(0), values, 0)
        mixed = 1.0 if effects is None else apply(rotation**2, effects.T[curves, :, None])
        rotation = rotation * root * (values > 0)[:, None]
        components = np.zeros((len(curves), *squares.shape))
        components[:, curves] = rotation
        for j in scalars:
            components[:, j] = -apply(rotation, swept[j, curves])
        scores = apply(rotation, swept[curves, -1])
        return cls(fit, quadrature, scales, components, np.ascontiguousarray(values), scores, mixed)

    def gcv(self, log_penalty: Array) -> Array:
        """RSS/(1 − edf/n)² at each point, less its unpenalised value, which would swamp it.

        `log_penalty` is (cells, trials, points or 1), and the result (cells, trials, points).
        """
        penalty, (least, per_point, gains, base) = np.exp(log_penalty), self._gcv_terms
        shrinkage = self.values[:, :, None] + penalty
        np.divide(penalty, shrinkage, out=shrinkage)
        freed = reduce(np.add, shrinkage * per_point)
        left = freed + least
        # (Σ shrinkage² gain − freed (left + least) base) / left², in place.
        score = reduce(np.add, shrinkage * shrinkage * gains)
        freed *= base
        freed *= left + least
        score -= freed
        score /= np.square(left, out=left)
        return score

    @cached_property
    def _gcv_terms(self) -> tuple[Array, ...]:
        """1 − edf/n without a penalty; each component's edf/n and sum of squares; and the GCV."""
        fit, count = self.fit, np.maximum(self.fit.count, 1)
        least = np.where(fit.valid, fit.df / count, 1)
        gains = ratio(self.scores**2, self.values)
        shares = (self.values > 0) * self.effects / count
        return tuple(a[..., None, :] for a in (least, shares, gains, fit.rss / least**2))

    @cached_property
    def _scan(self) -> Array:
        return self.integrated_gcv(self._grid(1))

    def integrated_gcv(self, log_penalty: Array) -> Array:
        return np.matvec(self.gcv(log_penalty[..., None]), self.quadrature)

    def by_gcv(self) -> Array:
        return self._penalties(
            minimise(self.integrated_gcv, self._grid(1), scanned=self._scan)[:, None]
        )

    def selection_curve(self, predictor: int) -> Array:
        """(cells, 2, trials): one predictor's λ, and `integrated_gcv` there."""
        lam = self.scales[predictor] * np.exp(LOG_PENALTIES)
        return np.stack([lam, self._scan], axis=1)

    def by_pointwise_gcv(self) -> Array:
        return self._penalties(minimise(lambda grid: self.gcv(grid.mT).mT, self._grid(2)))

    def by_leave_one_out(self, samples: Samples) -> Array:
        """Plus what dependence adds to GCV: a sample's fellows stay in when it is left out."""
        independent = replace(self, effects=1.0)

        def score(grid: Array) -> Array:
            optimism = self.integrated_gcv(grid) - independent.integrated_gcv(grid)
            return samples.reduce(partial(self._left_out, np.exp(grid))).squares + optimism

        return self._penalties(minimise(score, self._grid(1))[:, None])

    def _left_out(self, penalties: Array, block: Block) -> Squares:
        """A left-out residual is the ordinary one over (1 − leverage), exactly."""
        fit = self.fit
        columns, weights = centred_columns(block, fit)
        residuals, leverage = residuals_of(fit, columns), leverage_of(fit, columns)
        components = list(combine(self.components, columns[:-1]))
        weights = np.ones((1, 1, 1)) if weights is None else weights
        errors = np.empty(penalties.shape)
        for trial, penalty in enumerate(penalties.T[..., None]):
            lost = ratio(penalty, self.values * (self.values + penalty))
            error = residuals + combine((lost * self.scores)[None], components)[0]
            own = leverage - combine(lost[None], [component**2 for component in components])[0]
            error /= np.maximum(1 - weights * own, 1e-6)
            errors[:, trial] = ((weights * error**2).sum(1) * self.quadrature).sum(-1)
        return Squares(errors)

    def _grid(self, ndim: int) -> Array:
        return np.broadcast_to(LOG_PENALTIES, (*self.quadrature.shape[:ndim], len(LOG_PENALTIES)))

    def _penalties(self, log_penalty: Array) -> Array:
        return self.scales * np.exp(log_penalty)
