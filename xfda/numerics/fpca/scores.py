"""From curves to scores and back. The state's keys end in each variable's suffix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.fpca.components import Estimate
from xfda.numerics.fpca.conditional import Posterior
from xfda.numerics.screening.gaps import has_gaps
from xfda.numerics.screening.samples import GapRule, screen


@dataclass(frozen=True)
class Scoring:
    rules: tuple[GapRule, ...]
    lengths: tuple[float, ...]
    suffixes: tuple[str, ...]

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

    def _each(self, block: Block, name: str) -> list[Array]:
        return [block.state[name + suffix] for suffix in self.suffixes]

    def _probes(self, block: Block) -> list[Array]:
        """(cells, points, components), by which a centred curve is multiplied to give scores."""
        probes = []
        for rule, length, suffix in zip(self.rules, self.lengths, self.suffixes, strict=True):
            functions = np.nan_to_num(block.state[f"eigenfunctions{suffix}"])
            probes.append((functions * (length * rule.domain.weights) / _scale(block, suffix)).mT)
        return probes

    def _integrated(self, block: Block) -> Array:
        """∫ (X − μ) φ dt, with gaps filled as at the fit."""
        means, probes = self._each(block, "mean_curve"), self._probes(block)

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
        means, roots, noise = (
            [values[0] for values in self._each(block, name)]
            for name in ("mean_curve", "xfda_factors", "noise_variance")
        )
        found = Posterior.of(Estimate(means, roots), np.array(noise), block)
        to_scores = np.hstack(roots) @ np.hstack(self._probes(block))[0]
        return np.where(found.seen[:, None], found.mean @ to_scores, np.nan)


def rebuild(suffixes: Sequence[str], components: Array, block: Block) -> Arrays:
    """μ + Σ score · φ by suffix, the block's predictors being the scores of `components`."""
    scores, curves = np.stack(block.predictors, axis=-1), {}
    for suffix in suffixes:
        functions = block.state[f"eigenfunctions{suffix}"][:, components] * _scale(block, suffix)
        curves[f"curves{suffix}"] = block.state[f"mean_curve{suffix}"][:, None] + scores @ functions
    return curves


def _scale(block: Block, suffix: str) -> Array:
    return np.reshape(block.state.get(f"scale{suffix}", 1.0), (-1, 1, 1))
