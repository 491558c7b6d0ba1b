"""Keeping wild values out of any procedure, without a pass of its own for data that has none.

The procedure's first pass also takes a glance at each input. Only if that raises a suspicion are
the values searched, and only if some are wild does the procedure start again without them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from xfda.numerics.blocks import Array, Arrays, Block, Mapped, Samples, Statistic, Totals, prepared
from xfda.numerics.screening import amid
from xfda.numerics.screening.search import Searches
from xfda.numerics.screening.seen import (
    ROLES,
    SEEN,
    Key,
    Seen,
    Spread,
    probes,
    read,
    row_of,
    weighed,
    without,
)
from xfda.numerics.screening.wild import Ends, Rule

RUNS = 64
"""A glance takes the extremes of so many runs of a block's samples, and as many single values."""


@dataclass(frozen=True)
class Guard:
    """The rule for each input.

    A far value takes its whole curve with it, unless the model is `pointwise`: were the value real,
    a filled one beside its response would mislead the fit. `trends` are expected to run on.
    """

    rules: Mapping[Key, Rule]
    n_predictors: int
    pointwise: bool = False
    trends: tuple[Key, ...] = ()

    def blank(self) -> Arrays:
        nothing = Seen.nothing(len(ROLES) + self.n_predictors).facts
        return {SEEN: nothing, "n_wild": np.array(0), "n_wild_values": np.array(0)}


@dataclass(frozen=True)
class Guarded:
    """A procedure that never meets a wild value. Its results gain those of `Guard.blank`."""

    procedure: Any
    guard: Guard

    def blank(self) -> Arrays:
        return self.procedure.blank() | self.guard.blank()

    def __call__(self, samples: Samples) -> Arrays:
        seen = Seen.nothing(samples.n_cells, len(ROLES) + self.guard.n_predictors)
        while True:
            watched = _Watched(samples, self.guard, seen)
            try:
                return watched.added_to(self.procedure(watched))
            except _WildValuesError as found:
                seen = found.args[0]


def tamed(samples: Samples, seen: Seen, pointwise: bool = False) -> Samples:
    """With NaN for what was found wild in each cell."""
    if not seen.wild_inputs.size:
        return samples
    return Mapped(samples, partial(_without_wild, seen, pointwise))


def _without_wild(seen: Seen, pointwise: bool, block: Block) -> Block:
    return _screened(seen, pointwise, block)[0]


def _screened(seen: Seen, pointwise: bool, block: Block) -> tuple[Block, "_Counts"]:
    if not seen.wild_inputs.size:
        return block, _Counts(*np.zeros((3, block.shape[0]), int))
    dropped, gaps, n_values = *np.zeros((2, *block.shape), bool), np.zeros(block.shape, int)
    wanted, keys = block.weights != 0, [*ROLES, *range(len(block.predictors))]
    for row in seen.wild_inputs:
        values, own = read(block, keys[row]), seen.of(keys[row])
        coded, far = (_beyond(values, bounds) for bounds in (own.codes, own.fences))
        coded |= own.is_amid(values)
        if pointwise:
            coded |= far
        else:
            far = (far & ~coded).max(-1, keepdims=True)
            dropped |= far[..., 0]
            gaps |= far[..., 0] & (values.shape[-1] > 1)
        n_values += coded.sum(-1)
        block = without(block, keys[row], coded | far)
    return block, _Counts(*((each * wanted).sum(-1) for each in (dropped, gaps, n_values)))


def _beyond(values: Array, bounds: Array) -> Array:
    low, high = bounds.T[..., None, None]
    return (values <= low) | (values >= high)


@dataclass(frozen=True)
class _Counts(Totals):
    samples: Array
    curves: Array
    values: Array


class _WildValuesError(Exception):
    """Ends a procedure. It holds all that is `Seen` to be wild so far."""


@dataclass
class _Watched:
    """Samples without the wild values that are known, whose first pass looks for more."""

    samples: Samples
    guard: Guard
    seen: Seen
    glance: "_Glance | None" = field(default=None, init=False)

    @property
    def n_cells(self) -> int:
        return self.samples.n_cells

    @property
    def tame(self) -> Samples:
        return tamed(self.samples, self.seen, self.guard.pointwise)

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        if self.glance is not None:
            return self.tame.reduce(statistic)
        found = self.samples.reduce(partial(_with_glance, self.guard, self.seen, statistic))
        self._search(found.glance)
        if isinstance(found.outcome.value, ValueError):
            raise found.outcome.value
        self.glance = found.glance
        return found.outcome.value

    def kept(self, function: Callable[[Block], Block], values_each: int) -> Samples | None:
        tame = self.tame
        return None if (kept := prepared(tame, function, values_each)) is tame else kept

    def added_to(self, results: Arrays) -> Arrays:
        if self.glance is None:
            self.reduce(_nothing)
        assert self.glance is not None
        seen, counts = Seen(self.seen.facts.copy()), self.glance.counts
        rows = [row_of(key) for key in self.guard.rules]
        seen.limits[:, rows] = self.glance.ends.values[..., 0] * [1, -1]
        seen.moments[:, rows] = self.glance.spread.moments
        seen.moments[:, [row_of(key) for key in self.guard.trends], 1] = np.nan
        own = {SEEN: seen.facts, "n_wild": counts.samples, "n_wild_values": counts.values}
        if "n_dropped_curves" in results:
            own["n_dropped_curves"] = np.maximum(results["n_dropped_curves"] - counts.curves, 0)
        return results | own

    def _search(self, glance: "_Glance") -> None:
        rules, outermost = self.guard.rules, glance.ends.values[..., 0] * [1, -1]
        suspect: Any = glance.ends.openings().any((-2, -1))
        for i, rule in enumerate(rules.values()):
            suspect[:, i] &= not rule.only_codes
            suspect[:, i] |= rule.codes(outermost[:, i]).any(-1)
        codes = amid.suspects(glance.excess, outermost)
        suspect |= ~np.isnan(codes)
        cells = {key: np.flatnonzero(s) for key, s in zip(rules, suspect.T, strict=True) if s.any()}
        if not cells:
            return
        seen = Seen(self.seen.facts.copy())
        found = self.tame.reduce(
            partial(Searches.of, cells, dict(zip(rules, codes.T, strict=True)))
        ).each
        for (key, numbers), search in zip(cells.items(), found, strict=True):
            for place, cell in enumerate(numbers):
                code = codes[cell, list(rules).index(key)]
                search.judge(place, rules[key], code, Seen(seen.of(key).facts[cell]))
        if not np.array_equal(seen.facts, self.seen.facts, equal_nan=True):
            raise _WildValuesError(seen)


@dataclass(frozen=True)
class _Glance(Totals):
    """For (cells, inputs). Of its `ends`, only the outermost do not depend on the blocks."""

    ends: Ends
    spread: Spread
    excess: Array
    counts: _Counts


@dataclass(frozen=True)
class _Outcome:
    """A statistic, or the error that it raised, of which a wild value may be the cause."""

    value: Any

    def merge(self, other: "_Outcome") -> "_Outcome":
        failed = [each for each in (self, other) if isinstance(each.value, ValueError)]
        return failed[0] if failed else _Outcome(self.value.merge(other.value))


@dataclass(frozen=True)
class _FirstPass(Totals):
    outcome: _Outcome
    glance: _Glance


def _with_glance(
    guard: Guard, seen: Seen, statistic: Callable[[Block], Any], block: Block
) -> _FirstPass:
    block, counts = _screened(seen, guard.pointwise, block)
    n_cells, n_samples = block.shape
    starts = np.arange(0, n_samples, max(-(-n_samples // RUNS), 1))
    found, spreads = np.empty((3, n_cells, len(guard.rules), len(starts))), []
    excess = np.empty((n_cells, len(guard.rules), len(amid.CANDIDATES)), int)
    for i, key in enumerate(guard.rules):
        values = weighed(block, key)
        flat, points = values.reshape(n_cells, -1), values.shape[-1]
        found[0, :, i] = np.fmin.reduceat(flat, starts * points, axis=1)
        found[1, :, i] = np.fmax.reduceat(flat, starts * points, axis=1)
        found[2, :, i] = values[:, starts, np.arange(len(starts)) * 7 % points]
        low = np.fmin.reduce(found[0, :, i], axis=None, initial=np.inf)
        high = np.fmax.reduce(found[1, :, i], axis=None, initial=-np.inf)
        excess[:, i] = amid.excess(few := probes(values), low, high)
        spreads.append(vars(Spread.of(few)).values())
    lows, highs = (np.concatenate([each, found[2]], axis=-1) for each in found[:2])
    spread = Spread(*(np.stack(each, axis=1) for each in zip(*spreads, strict=True)))
    try:
        outcome = statistic(block)
    except ValueError as error:
        outcome = error
    return _FirstPass(_Outcome(outcome), _Glance(Ends.of(lows, highs), spread, excess, counts))


def _nothing(_: Block) -> Totals:
    return Totals()
