"""Summing within many clusters in bounded memory.

A cluster's sums at every grid point are kept until its last sample has been read. Where too many
would be open at once, each of several passes takes a share of the clusters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xfda.numerics.blocks import Array, Block, Samples, Statistic, merged
from xfda.numerics.inference.meat import LEVERAGE_VALUES

OPEN_VALUES = 2**24
"""In the sums of open clusters: 134 MB, of which merging makes a few copies."""

IN_A_BLOCK = 64
"""Clusters that are open at once even if they come in order: a block has so many samples."""


def values_of_a_cluster(n_clusters: int, n_columns: int, n_points: int) -> int:
    """Its leverage, as far as the sandwich keeps that, its scores, and those of a joint fit."""
    return (min(n_columns**2, LEVERAGE_VALUES // n_clusters) + 2 * n_columns) * n_points


@dataclass(frozen=True)
class Turns:
    """In how many passes the clusters of a block's input `role` are read."""

    role: str = ""
    count: int = 1

    @classmethod
    def of(cls, role: str, labels: Array, values_each: int) -> "Turns":
        """For all samples' labels, in the order in which they are read."""
        first = np.unique(labels, return_index=True)[1]
        last = len(labels) - 1 - np.unique(labels[::-1], return_index=True)[1]
        opened, closed = (np.bincount(each, minlength=len(labels)) for each in (first, last))
        most = max(int((opened - closed).cumsum().max()), min(len(first), IN_A_BLOCK))
        return cls(role, min(math.ceil(most * values_each / OPEN_VALUES), len(first)))

    def over(self, samples: Samples) -> Samples:
        return samples if self.count == 1 else _InTurns(samples, self)


@dataclass(frozen=True)
class _InTurns:
    samples: Samples
    turns: Turns

    @property
    def n_cells(self) -> int:
        return self.samples.n_cells

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        each = (partial(self._in_turn, self.turns, i, statistic) for i in range(self.turns.count))
        return merged(map(self.samples.reduce, each))

    @staticmethod
    def _in_turn(turns: Turns, turn: int, statistic: Callable[[Block], Any], block: Block) -> Any:
        (own,) = np.nonzero(block.named[turns.role][0] % turns.count == turn)
        return statistic(block.take(own))
