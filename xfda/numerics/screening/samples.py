"""Which samples a model of whole curves can use, and their curves with the gaps filled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Block, Samples, Together
from xfda.numerics.screening.extent import Extent, Extremes, without_wild
from xfda.numerics.screening.gaps import fill_gaps, fillable, has_gaps, missing_share


@dataclass(frozen=True)
class GapRule:
    """How one curve is screened. With `trust_all`, no value is too wild to use."""

    domain: Domain
    max_missing: float
    trust_all: bool = False


@dataclass(frozen=True)
class Screened:
    """A block's curves, all finite, and (cells, samples) flags for what that took."""

    curves: list[Array]
    usable: Array
    filled: Array
    wild: Array


def whole_curves(block: Block) -> list[Array]:
    """The curve predictors, followed by the response if it is a curve."""
    response = block.named.get("response")
    return block.curves + ([response] if response is not None and response.ndim == 3 else [])


def has_scalars(block: Block) -> Array:
    """The samples that have a positive weight and all their scalars."""
    present = block.weights > 0
    for values in (*block.covariates, *block.named.values()):
        if values.ndim == 2 and values.dtype.kind == "f":
            present = present & ~np.isnan(values)
    return present


def screen(
    curves: Sequence[Array],
    rules: Sequence[GapRule],
    mean_curves: Sequence[Array],
    fences: Sequence[Array] | None = None,
) -> Screened:
    """Fill the gaps. Given `fences`, as in training, a curve beyond them is not usable."""
    shape = curves[0].shape[:2]
    usable, filled, wild = np.ones(shape, bool), np.zeros(shape, bool), np.zeros(shape, bool)
    finite = []
    for i, (values, rule, mean) in enumerate(zip(curves, rules, mean_curves, strict=True)):
        if fences is not None and _crosses(values, fences[i]):
            tame = without_wild(values, fences[i])
            wild |= (np.isnan(tame) != np.isnan(values)).any(-1)
            values = tame
        live = ~np.isnan(mean)
        if not live.all():
            values = np.where(live[:, None], values, np.nan)
        if has_gaps(values):
            share = missing_share(np.isnan(values), rule.domain.weights * live)
            usable &= fillable(share, rule.max_missing)
            filled |= share > 0
            values = fill_gaps(values, np.nan_to_num(mean), rule.domain)
        finite.append(values)
    # Were a wild value real, a filled one beside its response would mislead the fit.
    return Screened(finite, usable & ~wild, filled, wild)


def _crosses(values: Array, fences: Array) -> bool:
    if not values.size:
        return False
    low, high = (f.reduce(values, axis=(1, 2)) for f in (np.fmin, np.fmax))
    return bool(((low < fences[:, 0]) | (high > fences[:, 1])).any())


@dataclass(frozen=True)
class _Coverage:
    """The grid points that some curve has, and the largest gap of a curve that was kept."""

    seen: Array
    largest_gap: Array

    def merge(self, other: "_Coverage") -> "_Coverage":
        return _Coverage(self.seen | other.seen, np.maximum(self.largest_gap, other.largest_gap))


def measure_curves(samples: Samples, rules: Sequence[GapRule]) -> tuple[Array, list[Extent]]:
    """The number of usable samples in each cell, and the extent of each curve among them.

    Points that no curve has count against none, but are known only after the pass. Each block
    therefore judges by the points that it sees itself, and the pass is repeated in the rare case
    that a block was too lenient.
    """
    found = samples.reduce(partial(_measure_block, rules, None)).parts
    seen = [coverage.seen for coverage in found[len(rules) :]]
    for rule, coverage in zip(rules, found[len(rules) :], strict=True):
        live = coverage.seen @ rule.domain.weights
        if (coverage.largest_gap > 1 - live + live * rule.max_missing + 2e-9).any():
            found = samples.reduce(partial(_measure_block, rules, seen)).parts
            break
    extents = [s.extent(trust_all=rule.trust_all) for s, rule in zip(found, rules, strict=False)]
    return found[0].n_curves, extents


def _measure_block(
    rules: Sequence[GapRule], seen: Sequence[Array] | None, block: Block
) -> Together:
    curves, candidates = whole_curves(block), has_scalars(block)
    used, visible, gaps = candidates, [], []
    live: Array
    for i, (values, rule) in enumerate(zip(curves, rules, strict=True)):
        if has_gaps(values):
            missing = np.isnan(values)
            live = (
                np.asarray((candidates[..., None] & ~missing).any(1)) if seen is None else seen[i]
            )
            used = used & fillable(
                missing_share(missing, rule.domain.weights * live), rule.max_missing
            )
            gaps.append(missing @ rule.domain.weights)
        else:
            live = np.repeat(candidates.any(1, keepdims=True), values.shape[-1], axis=1)
            gaps.append(np.zeros(block.shape))
        visible.append(live)
    coverage = [
        _Coverage(live, (gap * used).max(-1, initial=0))
        for live, gap in zip(visible, gaps, strict=True)
    ]
    return Together((*(Extremes.of(values, used) for values in curves), *coverage))


def tally(block: Block, screened: Screened) -> tuple[Array, Array]:
    """The samples' weights, zero for those not used, and the (cells, 4) counts in `TALLIES`."""
    candidates = has_scalars(block)
    used = candidates & screened.usable
    flags = [
        (block.weights != 0) & ~used,
        candidates & ~used & ~screened.wild,
        used & screened.filled,
        candidates & screened.wild,
    ]
    return np.where(used, block.weights, 0.0), np.stack([flag.sum(-1) for flag in flags], axis=-1)


TALLIES = ("n_dropped", "n_dropped_curves", "n_filled", "n_wild")
