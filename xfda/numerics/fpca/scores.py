"""From curves to scores and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.fpca.components import MeanCovariance
from xfda.numerics.fpca.conditional import Posterior
from xfda.numerics.screening.gaps import has_gaps
from xfda.numerics.screening.samples import GapRule, screen


@dataclass(frozen=True)
class Components:
    """One variable's part of a fit, as (cells, ...) arrays. The last two are empty without PACE."""

    mean_curve: Array
    eigenfunctions: Array
    scale: Array
    covariance_root: Array
    noise_variance: Array


Reader = Callable[[Block], list[Components]]
"""Finds each variable's components in the state of a block."""


@dataclass(frozen=True)
class Scoring:
    rules: tuple[GapRule, ...]
    lengths: tuple[float, ...]
    read: Reader

    def __call__(self, block: Block) -> Arrays:
        pace = block.state["pace"] == 1
        if not pace.any():
            return {"scores": self._integrated(block)}
        scores = np.full((*block.shape, self._probes(block)[0].shape[-1]), np.nan)
        if not pace.all():
            scores[~pace] = self._integrated(block.select(~pace))
        for cell in np.flatnonzero(pace & (block.state["status"] == 0)):
            scores[cell] = self._expected(block.select(np.array([cell])))
        return {"scores": scores}

    def _probes(self, block: Block) -> list[Array]:
        """(cells, points, components), by which a centred curve is multiplied to give scores."""
        return [
            (np.nan_to_num(each.eigenfunctions) * (length * rule.domain.weights) / each.scale).mT
            for each, rule, length in zip(self.read(block), self.rules, self.lengths, strict=True)
        ]

    def _integrated(self, block: Block) -> Array:
        """∫ (X − μ) φ dt, with gaps filled as at the fit."""
        means, probes = [each.mean_curve for each in self.read(block)], self._probes(block)

        def projected(curves: Sequence[Array]) -> Array:
            return np.add.reduce([c @ probe for c, probe in zip(curves, probes, strict=True)])

        scores = projected(block.curves)
        if has_gaps(scores):
            screened = screen(block.curves, self.rules, means)
            scores = np.where(screened.usable[..., None], projected(screened.curves), np.nan)
        scores -= projected([np.nan_to_num(mean)[:, None] for mean in means])
        scores[block.state["status"] != 0] = np.nan
        return scores

    def _expected(self, block: Block) -> Array:
        """E[score | observed values] in a block of one cell."""
        parts = self.read(block)
        means, roots = [p.mean_curve[0] for p in parts], [p.covariance_root[0] for p in parts]
        noise = np.concatenate([part.noise_variance for part in parts])
        found = Posterior.of(MeanCovariance(means, roots), noise, block)
        to_scores = np.hstack(roots) @ np.hstack(self._probes(block))[0]
        return np.where(found.seen[:, None], found.mean @ to_scores, np.nan)


def rebuild(read: Reader, components: Array, block: Block) -> Arrays:
    """μ + Σ score · φ for each variable; the block's predictors are the scores of `components`."""
    scores, curves = np.stack(block.predictors, axis=-1), {}
    for i, each in enumerate(read(block)):
        functions = each.eigenfunctions[:, components] * each.scale
        curves[f"curves_{i}"] = each.mean_curve[:, None] + scores @ functions
    return curves
