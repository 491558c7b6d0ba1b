"""Leaving wild values out of a concurrent fit, at no cost to data that has none.

A wild value shows in the first pass as a spike in a curve's variance along the grid. Only then are
the curves searched, and a value beyond their fences becomes a gap at its own grid point.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array, Block, Mapped, Samples, Totals
from xfda.numerics.moments import Moments
from xfda.numerics.screening.extent import Extremes, without_wild

SPIKE = 100.0
"""How many times the variance at one point must exceed that at three quarters of the points."""


@dataclass(frozen=True)
class _Curves(Totals):
    """The curve predictors, and last the response."""

    each: tuple[Extremes, ...]


def without_wild_values(samples: Samples, moments: Moments, is_curve: Array) -> Samples | None:
    """None if no value is wild. `is_curve` says which predictors are curves."""
    variances = ratio(diagonal(moments.cross), moments.weight[..., None])[..., [*is_curve, True]]
    ordered = np.sort(variances, axis=1)
    usual = ordered[:, (ordered.shape[1] - 1) * 3 // 4]
    spiked = ((ordered[:, -1] > SPIKE * usual) & (usual > 0)).T
    if not spiked.any():
        return None
    fences, found = [], False
    for each, suspect in zip(samples.reduce(_extremes).each, spiked, strict=True):
        limits = np.where(suspect[:, None], each.extent(trust_all=False).fences, [-np.inf, np.inf])
        found |= bool(
            (np.isnan(without_wild(each.extremes, limits)) > np.isnan(each.extremes)).any()
        )
        fences.append(limits)
    return Mapped(samples, partial(_within, fences)) if found else None


def _extremes(block: Block) -> _Curves:
    curves = *block.curves, block.response
    return _Curves(tuple(Extremes.of(values, block.weights > 0) for values in curves))


def _within(fences: list[Array], block: Block) -> Block:
    curves = map(without_wild, (*block.curves, block.response), fences)
    predictors = tuple(next(curves) if values.ndim == 3 else values for values in block.predictors)
    return replace(block, predictors=predictors, named={**block.named, "response": next(curves)})
