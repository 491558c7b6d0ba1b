"""Which samples a model of whole curves can use, and their curves with the gaps filled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Block, Samples, Totals
from xfda.numerics.records import public
from xfda.numerics.saved import saved
from xfda.numerics.screening.extent import Extent, Extremes
from xfda.numerics.screening.gaps import fill_gaps, fillable, has_gaps, missing_share


@saved("gap_rule")
@dataclass(frozen=True)
class GapRule:
    """How one curve is screened. With `trust_all`, only a known code is a wild value."""

    domain: Domain
    max_missing: float
    trust_all: bool = False


@dataclass(frozen=True)
class Curves:
    """A block's (cells, samples, points) values of one curve.

    `weights`, shaped likewise, replace the domain's. Where they are 0 the values are NaN, and
    that is no gap.
    """

    values: Array
    weights: Array | None = None

    def lacking(self, rule: GapRule, live: Array) -> Array:
        """The share of its weight that each curve lacks, among the (cells, points) `live` ones."""
        missing = np.isnan(self.values)
        if self.weights is None:
            return missing_share(missing, rule.domain.weights * live)
        weights = self.weights * live[:, None]
        return ratio(np.vecdot(weights, missing), weights.sum(-1))


@dataclass(frozen=True)
class Screened:
    """A block's curves, all finite, and (cells, samples) flags for what that took."""

    curves: list[Array]
    usable: Array
    filled: Array


@dataclass(frozen=True)
class Tallies(Totals):
    """What became of the samples."""

    n_dropped: Array = public("number of samples dropped for missing values", count=True)
    n_dropped_curves: Array = public(
        "number of samples dropped for gaps in their curves", count=True
    )
    n_filled: Array = public("number of samples whose curves were filled", count=True)


def has_scalars(block: Block) -> Array:
    """The samples that have a positive weight and all their scalars."""
    present = block.weights > 0
    for values in (*block.predictors, *block.named.values()):
        if values.ndim == 2 and values.dtype.kind == "f":
            present = present & ~np.isnan(values)
    return present


def screen(
    curves: Sequence[Array | Curves],
    rules: Sequence[GapRule],
    mean_curves: Sequence[Array],
) -> Screened:
    """Fill the gaps."""
    given = [each if isinstance(each, Curves) else Curves(each) for each in curves]
    usable = np.ones(given[0].values.shape[:2], bool)
    filled, finite = ~usable, []
    for each, rule, mean in zip(given, rules, mean_curves, strict=True):
        values, live = each.values, ~np.isnan(mean)
        if each.weights is None and not live.all():
            values = np.where(live[:, None], values, np.nan)
        if has_gaps(values):
            share = Curves(values, each.weights).lacking(rule, live)
            usable &= fillable(share, rule.max_missing)
            filled |= share > 0
            if each.weights is not None:
                # Points that get no weight need only be finite.
                values = np.where((share == 0)[..., None] & np.isnan(values), 0, values)
            values = fill_gaps(values, np.nan_to_num(mean), rule.domain)
        finite.append(values)
    return Screened(finite, usable, filled)


def tally(block: Block, screened: Screened) -> tuple[Array, Tallies]:
    """The samples' weights, zero for those not used, and their counts."""
    candidates = has_scalars(block)
    used = candidates & screened.usable
    return np.where(used, block.weights, 0.0), Tallies(
        n_dropped=((block.weights != 0) & ~used).sum(-1),
        n_dropped_curves=(candidates & ~used).sum(-1),
        n_filled=(used & screened.filled).sum(-1),
    )


@dataclass(frozen=True)
class Measured:
    """The first pass: each cell's number of usable samples, and what was found among them."""

    count: Array
    extents: tuple[Extent, ...]
    others: tuple[Any, ...]


@dataclass(frozen=True)
class _Measures(Totals):
    """`seen` flags the points that some curve has, and `excused` those that a kept curve lacks
    only because its block never saw them."""

    count: Array
    extremes: tuple[Extremes, ...]
    seen: tuple[Array, ...]
    excused: tuple[Array, ...]
    others: tuple[Any, ...]


Reader = Callable[[Block], Sequence[Curves]]
Gatherer = Callable[[Block, Array], tuple[Any, ...]]
"""From a block and its usable samples to statistics that merge."""


def measure_curves(
    samples: Samples,
    rules: Sequence[GapRule],
    read: Reader | None = None,
    gather: Gatherer | None = None,
) -> Measured:
    """The extent of each curve, by default the block's predictors, among the usable samples.

    Points that no curve has count against none, but are known only after the pass. Each block
    therefore judges by the points that it sees itself, and the pass is repeated in the rare case
    that a block was too lenient.
    """
    statistic = partial(_measure, rules, read, gather)
    found = samples.reduce(partial(statistic, None))
    if any((seen & excused).any() for seen, excused in zip(found.seen, found.excused, strict=True)):
        found = samples.reduce(partial(statistic, found.seen))
    extents = tuple(each.extent() for each in found.extremes)
    return Measured(found.count, extents, found.others)


def _measure(
    rules: Sequence[GapRule],
    read: Reader | None,
    gather: Gatherer | None,
    known: Sequence[Array] | None,
    block: Block,
) -> _Measures:
    curves = read(block) if read else [Curves(values) for values in block.curves]
    used = candidates = has_scalars(block)
    seen, excused = [], []
    live: Any
    for i, (each, rule) in enumerate(zip(curves, rules, strict=True)):
        live = np.repeat(candidates.any(1, keepdims=True), each.values.shape[-1], axis=1)
        unseen = np.zeros_like(live)
        if has_gaps(each.values):
            missing, everywhere = np.isnan(each.values), np.ones_like(live)
            live = (candidates[..., None] & ~missing).any(1) if known is None else known[i]
            kept = candidates & fillable(each.lacking(rule, live), rule.max_missing)
            doubtful = kept & ~fillable(each.lacking(rule, everywhere), rule.max_missing)
            used, unseen = used & kept, ~live & doubtful.any(1, keepdims=True)
        seen.append(live)
        excused.append(unseen)
    extremes = tuple(Extremes.of(each.values, used) for each in curves)
    others = gather(block, used) if gather else ()
    return _Measures(used.sum(-1), extremes, tuple(seen), tuple(excused), others)
