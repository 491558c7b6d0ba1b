"""The one rule for wild values: those that stand apart from all the rest of an input in a cell.

How far apart depends on what else speaks against a value: least for a well-known code such as −999,
more for any number that repeats exactly, and most for the values of a few samples. The rule reads
only the distinct values at each end, which merge exactly, so it does not depend on chunks.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xfda.numerics.blocks import Array

_NINES = [999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999, 99999999]
_EITHER_SIGN = [*_NINES, 32767, 2**31, *10.0 ** np.arange(10, 30)]
CODES = np.array([*_EITHER_SIGN, *np.negative([*_EITHER_SIGN, 99, 99.9, 99.99, 32768]), 65535])
"""What archives write for a missing value. 99 and −9 are too often real."""

ANCHORS = (0, 1, 100)
"""Honest data repeats these: shares end at them, and normalised curves pass through them."""

FLOAT32 = 1.2e-7
"""The relative error of a code that was stored in single precision."""

KEPT = 32
"""Distinct values kept at each end."""

REPEATED, FAR = 8.0, 25.0
"""How many ranges of the rest must lie between it and a repeated value, or any other."""

AMOUNTS = 4.0
"""A factor on `FAR` for amounts, which start near 0: a storm or a city may dwarf all the others."""

NEAR = 0.05
"""A code is data if it is within this share of itself of other data."""

MOST_REPEATED = 0.25
"""A number that is no known code is data if it makes up more of the values than this."""

MOST_FAR = 7
"""So are far values in more samples than this, or in over 1% of them: they are a second mode."""


@dataclass(frozen=True)
class Codes:
    """An input's codes. A packed one has them rounded to its `scale`, or among its raw numbers."""

    scale: float = 0.0
    offset: float = 0.0

    def __call__(self, values: Array) -> Array:
        """Flags the values that are codes."""
        raw = np.array([-9999, -999, 9999] if self.scale else []) * self.scale + self.offset
        codes = np.sort([*CODES, *raw[np.abs(raw) > abs(self.scale)]])
        nearest = codes[np.searchsorted((codes[1:] + codes[:-1]) / 2, values)]
        slack = np.clip(abs(self.scale) / 2, FLOAT32 * np.abs(nearest), 1e-3 * np.abs(nearest))
        return np.abs(values - nearest) <= slack


@dataclass(frozen=True)
class Ends:
    """The outermost distinct values and how often each occurs, both (..., 2, KEPT).

    The low end comes first, and the high end is negated, so that both ascend inwards. NaN pads.
    """

    values: Array
    counts: Array

    @classmethod
    def of(cls, lows: Array, highs: Array) -> "Ends":
        """From (..., values) candidates for each end."""
        return cls._of_sorted(np.sort(np.stack([lows, -highs], axis=-2)), None)

    def merge(self, other: "Ends") -> "Ends":
        values = np.concatenate([self.values, other.values], axis=-1)
        order = values.argsort()
        counts = np.take_along_axis(np.concatenate([self.counts, other.counts], -1), order, -1)
        return self._of_sorted(np.take_along_axis(values, order, -1), counts)

    @classmethod
    def _of_sorted(cls, values: Array, counts: Array | None) -> "Ends":
        *outer, _ = values.shape
        is_new = np.ones(values.shape, bool)
        np.not_equal(values[..., 1:], values[..., :-1], out=is_new[..., 1:])
        rank = is_new.cumsum(-1) - 1
        kept, size = (rank < KEPT) & ~np.isnan(values), int(np.prod(outer)) * KEPT
        places = (rank + np.arange(0, size, KEPT).reshape(*outer, 1))[kept]
        distinct = np.full(size, np.nan)
        distinct[places] = values[kept]
        totals = np.bincount(places, None if counts is None else counts[kept], size)
        return cls(distinct.reshape(*outer, KEPT), totals.reshape(*outer, KEPT))

    def openings(self) -> Array:
        """Flags the values after which comes a step far longer than the next few together.

        Any value that is wild for its distance is flagged, even among a part of the values.
        """
        inner = np.fmax.accumulate(self.values, axis=-1)[..., 9:]
        outer, following = self.values[..., :-9], self.values[..., 1:-8]
        return (following - outer > REPEATED * (inner - following)) & (inner > following)


@dataclass(frozen=True)
class Verdict:
    """For each end, negated as in `Ends`: the innermost wild value, and where the data stops."""

    wild: Array
    fences: Array


@dataclass(frozen=True)
class _Rest:
    """What would be left at each end of one input in one cell."""

    ends: list[Array]

    @property
    def range(self) -> float:
        return -self.ends[1][0] - self.ends[0][0]

    @property
    def caution(self) -> float:
        """A factor on the margins, as a heavy tail or a few values say little of the next one.

        The range of Gaussian values is about twice what is left without the outermost; that of
        Cauchy values, some 30 times. The powers come from tests/benchmarks/wild_values.py.
        """
        count = len(np.union1d(self.ends[0], -self.ends[1]))
        inner = -sum(end[min(len(end), count // 2) // 2] for end in self.ends)
        heaviness = self.range / inner / 2 if inner > 0 else 1.0
        return max(heaviness, 1) ** 4 * max(16 / count, 1) ** 3

    def far(self, side: int) -> float:
        """The gap beyond which a value is wild for its distance alone."""
        are_amounts = 0 <= self.ends[1 - side][0] < self.range / 10
        return FAR * (AMOUNTS if are_amounts else 1) * self.caution * self.range


@dataclass(frozen=True)
class Rule:
    """The rule for one input.

    Attributes
    ----------
    copies
        How often a cell holds each value, as through lags or broadcasting.
    may_be_constant
        Whether 999 throughout could be meant, as of weights.
    only_codes
        Whether all other values are trusted.
    """

    codes: Codes = Codes()
    copies: float = 1.0
    may_be_constant: bool = False
    only_codes: bool = False

    def by_value(self, ends: Ends, n_values: int) -> Verdict | None:
        """Codes and repeated numbers, from one cell's `Ends` of all its values."""

        def is_wild(side: int, depth: int, rest: _Rest) -> bool:
            values, count = ends.values[side, :depth], ends.counts[side, depth - 1] / self.copies
            inside = rest.ends[side]
            gap, is_code = inside[0] - values[-1], coded[side, :depth]
            # Values that lie close together out there are a second mode.
            if (np.diff(values) < gap / 20)[~(is_code[1:] & is_code[:-1])].any():
                return False
            if _is_next_in_list(values[-1], inside):
                return False
            if is_code[-1] and gap > _code_margin(values[-1], count, inside, rest.range):
                return True
            # No chance makes -999 the one negative value, however wide the rest.
            if is_code[-1] and side == 0 and values[-1] < -998 and inside[0] >= 0:
                return True
            if self.only_codes or values[-1] * (-1) ** side in ANCHORS or not rest.range:
                return False
            if count * self.copies > MOST_REPEATED * n_values or (count < 3 and self.copies == 1):
                return False
            # In a panel each unit's value repeats, so only more repeats than usual are a sign.
            usual = np.median(ends.counts[side, depth : depth + 8]) if len(inside) >= 8 else 1
            if count < 3 * max(usual / self.copies, 1):
                return gap > rest.far(side)
            return gap > REPEATED * rest.caution**0.5 * rest.range

        coded = self.codes(ends.values * [[1], [-1]])
        # Data that varies a little about 1e10 is within rounding of a code, and is none.
        varies = (np.diff(ends.values) < 1e-5 * np.abs(ends.values[:, 1:])).any()
        if (coded | np.isnan(ends.values)).all() and not (varies or self.may_be_constant):
            return Verdict(np.array([-ends.values[1, 0], np.nan]), np.full(2, np.nan))
        return _innermost(ends, coded[:, :-9] | ends.openings(), is_wild)

    def by_sample(self, ends: Ends, n_samples: int) -> Verdict | None:
        """Far values, from one cell's `Ends` of each sample's lowest and highest."""

        def is_wild(side: int, depth: int, rest: _Rest) -> bool:
            few = ends.counts[side, :depth].sum() <= min(1 + n_samples // 100, MOST_FAR)
            gap = rest.ends[side][0] - ends.values[side, depth - 1]
            return few and rest.range > 0 and gap > rest.far(side)

        return None if self.only_codes else _innermost(ends, ends.openings(), is_wild)


def _is_next_in_list(value: float, inside: Array) -> bool:
    """Whether the highest value only continues a series of dilutions, or a list of prices.

    Both are negated, as in `Ends`.
    """
    top = -np.r_[value, inside[:3]]
    if top[1] <= 0:
        return False
    powers, step = np.log10(top[:2]), top[0] / top[1]
    are_decades = np.allclose(powers, powers.round(), rtol=0, atol=FLOAT32)
    end_in_nine = np.isin(np.round(100 * top) % 1000, [900, *range(99, 1000, 100)])
    return bool((are_decades and step < 101) or (end_in_nine.sum() == 4 and step < 5))


def _code_margin(code: float, count: float, inside: Array, span: float) -> float:
    """The gap that sets a code apart from the values `inside` it, whose whole range is `span`.

    Data that was capped at 999 runs up to it, the more closely the more was capped. And 999 hPa is
    a pressure, however far from the next.
    """
    tail, size = np.ptp(inside[:16]), abs(code)
    return max(tail if count >= 5 else max(2 * tail, min(size / 2, 3 * span)), NEAR * size)


def _innermost(
    ends: Ends, candidates: Array, is_wild: Callable[[int, int, _Rest], bool]
) -> Verdict | None:
    """The ends are judged together, since wild values at one would hide those at the other."""
    depths = itertools.product(*([0, *np.flatnonzero(each) + 1] for each in candidates))
    for pair in sorted(depths, key=sum, reverse=True)[:-1]:
        wild = np.array(
            [ends.values[i, depth - 1] if depth else np.nan for i, depth in enumerate(pair)]
        )
        left = [ends.values[i, depth:] for i, depth in enumerate(pair)]
        rest = _Rest([v[~np.isnan(v) & ~(-v <= wild[1 - i])] for i, v in enumerate(left)])
        if all(map(len, rest.ends)) and all(is_wild(i, d, rest) for i, d in enumerate(pair) if d):
            edges = np.array([end[0] for end in rest.ends])
            return Verdict(wild, np.where(pair, edges - rest.range, np.nan))
    return None
