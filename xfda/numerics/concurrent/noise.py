"""How far the pointwise estimates' errors are from independent, which tuning must know.

Both measures come from the sandwich, so tuning allows for just what the errors allow for.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal, ratio, slices, squared_norm
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.concurrent.columns import pointwise_scores
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Products, Scoring
from xfda.numerics.inference.sandwich import Variance, sandwich

HIGHEST_CORRELATION = 0.999
"""An error that is one shift of the whole curve has 1, and a singular covariance."""


@dataclass(frozen=True)
class Noise:
    """For the mean response, if there is an intercept, and then each slope: (cells, columns).

    Attributes
    ----------
    design_effect
        The estimate's variance, over that which independent samples would give it (Kish 1965).
    correlation
        Of its errors at neighbouring points.
    """

    design_effect: Array
    correlation: Array

    @classmethod
    def independent(cls, fit: Pointwise) -> "Noise":
        shape = len(fit.df), fit.intercept + len(fit.slopes)
        return cls(np.ones(shape), np.zeros(shape))

    @classmethod
    def measure(
        cls,
        samples: Samples,
        fit: Pointwise,
        dependence: Dependence,
        groups: list[int],
        periodic: bool,
    ) -> "Noise":
        """In one pass. `groups` are the sizes of runs of columns that share their values."""
        contrasts = _standardised(fit).mT
        scores, steps = partial(pointwise_scores, fit), partial(_steps, periodic)
        scoring = Scoring(scores, contrasts, contrasts.shape[-1], steps, subsample=False)
        found = sandwich(samples, scoring, dependence, fit.variance, fit.df)
        squares, changes = (pooled(found.own.near[..., k], groups) for k in (0, 1))
        correlation = np.clip(1 - ratio(changes, squares, 1.0), 0, HIGHEST_CORRELATION)
        return cls(design_effects(fit, found, groups), correlation)


def design_effects(fit: Pointwise, found: Variance, groups: list[int]) -> Array:
    """(cells, columns), over the whole grid; 1 where the errors took each sample on its own."""
    rows = _standardised(fit)
    actual, expected = (
        pooled(np.vecdot(rows @ meat, rows).sum(1), groups) for meat in (found.meat, fit.meat())
    )
    count, n = found.n_clusters.max(-1)[:, None], fit.count.max(-1)[:, None]
    # Independence counts as one degree of freedom, so that a few clusters cannot make it zero.
    effect = ratio(ratio(actual, expected, 1.0) * (count - 1) + 1, count, 1.0)
    return np.where(count < n, np.minimum(effect, n), 1)


def _standardised(fit: Pointwise) -> Array:
    """From scores to the estimates, each scaled to the variance of the errors."""
    lengths = np.sqrt(diagonal(fit.whitener @ fit.whitener.mT)) * fit.valid[..., None]
    return ratio(fit.whitener, lengths[..., None])


def _steps(periodic: bool, moves: Array) -> Products:
    """Σ a² + b² and Σ (a − b)² over neighbours a and b: their ratio is 1 − the correlation."""
    curves = moves.transpose(0, 3, 2, 1)
    curves = np.concatenate([curves, curves[..., :1]], axis=-1) if periodic else curves
    late, early = curves[..., 1:], curves[..., :-1]
    sums = squared_norm(late) + squared_norm(early), squared_norm(late - early)
    return Products(np.stack(sums, axis=-1).sum(-2))


def pooled(values: Array, groups: list[int]) -> Array:
    totals = np.stack([values[:, columns].sum(-1) for columns in slices(groups)], axis=-1)
    return np.repeat(totals, groups, axis=-1)
