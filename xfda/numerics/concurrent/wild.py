"""Leaving wild values out of a concurrent fit, at no cost to data that has none.

A wild value shows in the first pass as a spike in a curve's variance along the grid. Only then are
the curves surveyed, and a value beyond their fences becomes a gap at its own grid point.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array, Block, Samples, Statistic, Together
from xfda.numerics.moments import Moments
from xfda.numerics.screening.extent import Extremes, without_wild
from xfda.numerics.screening.samples import whole_curves

SPIKE = 100.0
"""How many times the variance at one point must exceed that at three quarters of the points."""


@dataclass(frozen=True)
class Tamed:
    """Samples whose curves, the response last, are NaN beyond their (cells, 2) fences."""

    samples: Samples
    fences: tuple[Array, ...]

    @property
    def n_cells(self) -> int:
        return self.samples.n_cells

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        return self.samples.reduce(partial(_within, self.fences, statistic))


def tamed(samples: Samples, moments: Moments, is_curve: tuple[bool, ...]) -> Tamed | None:
    """None if no value is wild. `is_curve` says which predictors are curves."""
    variances = ratio(diagonal(moments.cross), moments.weight[..., None])[..., [*is_curve, True]]
    ordered = np.sort(variances, axis=1)
    usual = ordered[:, (ordered.shape[1] - 1) * 3 // 4]
    spiked = ((ordered[:, -1] > SPIKE * usual) & (usual > 0)).T
    if not spiked.any():
        return None
    fences, found = [], False
    for survey, suspect in zip(samples.reduce(_survey).parts, spiked, strict=True):
        limits = np.where(
            suspect[:, None], survey.extent(trust_all=False).fences, [-np.inf, np.inf]
        )
        found |= bool(
            (np.isnan(without_wild(survey.extremes, limits)) != np.isnan(survey.extremes)).any()
        )
        fences.append(limits)
    return Tamed(samples, tuple(fences)) if found else None


def _survey(block: Block) -> Together:
    return Together(tuple(Extremes.of(values, block.weights > 0) for values in whole_curves(block)))


def _within(
    fences: tuple[Array, ...], statistic: Callable[[Block], Statistic], block: Block
) -> Statistic:
    curves = map(without_wild, whole_curves(block), fences)
    predictors = tuple(next(curves) if values.ndim == 3 else values for values in block.predictors)
    named = {**block.named, "response": next(curves)}
    return statistic(replace(block, predictors=predictors, named=named))
