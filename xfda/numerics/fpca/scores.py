"""From curves to scores and back, and the limits of a curve given its observed values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.fpca.conditional import NoisyProcess, residuals_of
from xfda.numerics.fpca.positions import Positions, observed_at
from xfda.numerics.screening.gaps import has_gaps
from xfda.numerics.screening.samples import GapRule, screen


@dataclass(frozen=True)
class Components:
    """One variable's part of a fit, as (cells, ...) arrays. The last three are PACE's."""

    mean_curve: Array
    eigenfunctions: Array
    scale: Array
    covariance_root: Array
    noise_variance: Array
    optimism: Array


Reader = Callable[[Block], list[Components]]
"""Finds each variable's components in the state of a block."""


def _process_of(parts: Sequence[Components], cell: int) -> NoisyProcess:
    return NoisyProcess(
        [part.mean_curve[cell] for part in parts],
        [part.covariance_root[cell] for part in parts],
        np.array([part.noise_variance[cell] for part in parts]),
    )


@dataclass(frozen=True)
class Scoring:
    """A block's curves lie at the `positions`."""

    positions: tuple[Positions, ...]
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

        curves = [p.resampling(c) for p, c in zip(self.positions, block.curves, strict=True)]  # type: ignore[misc]
        scores = projected(curves)
        if has_gaps(scores):
            screened = screen(curves, self.rules, means)
            scores = np.where(screened.usable[..., None], projected(screened.curves), np.nan)
        scores -= projected([np.nan_to_num(mean)[:, None] for mean in means])
        scores[block.state["status"] != 0] = np.nan
        return scores

    def _expected(self, block: Block) -> Array:
        """E[score | observed values] in a block of one cell."""
        process, probes = _process_of(self.read(block), 0), [p[0] for p in self._probes(block)]
        there, curves = observed_at(self.positions, process), [each[0] for each in block.curves]
        factors = there.expected(curves)
        scores = factors @ (np.hstack(process.roots) @ np.vstack(probes))
        if np.any(block.state.get("xfda_completed")):
            # These components are those of the values themselves, with their detail and noise.
            for own, fitted, at, probe in zip(
                curves, there.curves(factors), self.positions, probes, strict=True
            ):
                scores += (
                    at.resampling(residuals_of(own, fitted)[0]) @ probe if at.resampling else 0
                )
        return scores


@dataclass(frozen=True)
class Limits:
    """Each variable's expected curve, and limits for it or, `with_noise`, for a new value."""

    positions: tuple[Positions, ...]
    read: Reader
    confidence: float
    with_noise: bool

    def __call__(self, block: Block) -> Arrays:
        parts = self.read(block)
        shapes = [(*block.shape, part.mean_curve.shape[-1]) for part in parts]
        centres, variances = ([np.full(shape, np.nan) for shape in shapes] for _ in range(2))
        for cell in np.flatnonzero((block.state["pace"] == 1) & (block.state["status"] == 0)):
            process, curves = _process_of(parts, int(cell)), [each[cell] for each in block.curves]
            for found in observed_at(self.positions, process).posteriors(curves):
                for i, centre in enumerate(process.curves(found.mean)):
                    root, noise = process.roots[i], process.noise[i]
                    own = np.array([(each @ root * root).sum(0) for each in found.covariance])
                    own += parts[i].optimism[cell] * (own + noise) + self.with_noise * noise
                    centres[i][cell, found.rows], variances[i][cell, found.rows] = centre, own
        quantile, limits = scipy.special.ndtri((1 + self.confidence) / 2), Arrays()
        for i, (centre, variance) in enumerate(zip(centres, variances, strict=True)):
            half = quantile * np.sqrt(variance)
            limits |= {f"prediction_{i}": centre, f"lower_{i}": centre - half}
            limits[f"upper_{i}"] = centre + half
        return limits


def rebuild(read: Reader, components: Array, block: Block) -> Arrays:
    """μ + Σ score · φ for each variable; the block's predictors are the scores of `components`."""
    scores, curves = np.stack(block.predictors, axis=-1), {}
    for i, each in enumerate(read(block)):
        functions = each.eigenfunctions[:, components] * each.scale
        curves[f"curves_{i}"] = each.mean_curve[:, None] + scores @ functions
    return curves
