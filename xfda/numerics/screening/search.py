"""The pass that settles a suspicion of wild values. It sorts all the values, so it is exact."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xfda.numerics.blocks import Array, Block, Totals
from xfda.numerics.screening import amid
from xfda.numerics.screening.seen import Key, Seen, weighed
from xfda.numerics.screening.wild import Ends, Rule


@dataclass(frozen=True)
class _Search(Totals):
    """All that the rule needs of one input, in the cells where it is suspect."""

    values: Ends
    samples: Ends
    distances: Ends
    n_values: Array
    n_samples: Array

    @classmethod
    def of(cls, values: Array, codes: Array) -> "_Search":
        """`codes` are those suspected amid each cell's values, or NaN."""
        flat = values.reshape(len(values), -1)
        lows, highs = np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)
        counts = ((~np.isnan(each)).sum(-1) for each in (flat, lows))
        distances = np.abs((flat[:, :1] if np.isnan(codes).all() else flat) - codes[:, None])
        return cls(
            Ends.of(flat, flat), Ends.of(lows, highs), Ends.of(distances, distances), *counts
        )

    def judge(self, place: int, rule: Rule, code: float, seen: Seen) -> None:
        """Note in one cell's `seen` what is wild. Codes go first, as they may hide the rest."""

        def note(bounds: Array, found: Array) -> None:
            np.copyto(bounds, found * [1, -1], where=~np.isnan(found))

        values, samples, distances = (
            Ends(e.values[place], e.counts[place])
            for e in (self.values, self.samples, self.distances)
        )
        if verdict := rule.by_value(values, self.n_values[place]):
            note(seen.codes, verdict.wild)
        elif verdict := rule.by_sample(samples, self.n_samples[place]):
            note(seen.far, verdict.wild)
            note(seen.fences, verdict.fences)
        elif amid.is_code(code, distances) and np.isnan(seen.amid[1]):
            seen.amid[:] = code, seen.amid[0]


@dataclass(frozen=True)
class Searches(Totals):
    each: tuple[_Search, ...]

    @classmethod
    def of(cls, cells: Mapping[Key, Array], codes: Mapping[Key, Array], block: Block) -> "Searches":
        return cls(
            tuple(
                _Search.of(weighed(block, key)[own], codes[key][own]) for key, own in cells.items()
            )
        )
