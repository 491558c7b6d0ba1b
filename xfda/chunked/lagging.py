"""A series as curves of its own past, made for one region at a time."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.blocks import Array


@dataclass(frozen=True, eq=False)
class Windows:
    """Each sample along `dim` has the values that lie `lags` before it.

    `ticks` are the samples' times in whole steps, distinct and in any order. The lags ascend by 1.
    """

    dim: Hashable
    ticks: Array
    lags: Array

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.ticks)

    @cached_property
    def _ranks(self) -> tuple[Array, Array]:
        """Where each sample's window starts and stops, among the times in order."""
        ordered = self.ticks[self._order]
        return (
            np.searchsorted(ordered, self.ticks - self.lags[-1]),
            np.searchsorted(ordered, self.ticks - self.lags[0], "right"),
        )

    @cached_property
    def complete(self) -> Array:
        """The samples whose whole window is on the time axis."""
        start, stop = self._ranks
        return stop - start == len(self.lags)

    def reach(self, samples: slice) -> tuple[Array, Array]:
        """The positions that these samples read, in order of time, and where among those each
        one's window starts; −1 if it is not complete."""
        start, complete = self._ranks[0][samples], self.complete[samples]
        first = np.unique(start[complete])
        if not len(first):
            return self._order[:1], np.full(len(start), -1)
        # Each window adds what lies before the next one's start.
        lengths = np.minimum(np.diff(first, append=first[-1] + len(self.lags)), len(self.lags))
        ranks = np.repeat(first - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
        return self._order[ranks], np.where(complete, np.searchsorted(ranks, start), -1)


def windowed(values: Array, starts: Array, axis: int, size: int) -> Array:
    """From the values that `Windows.reach` asked for, the windows, along a new last axis."""
    steps = np.maximum(starts[:, None], 0) + np.arange(size)[::-1]
    found = np.take(np.moveaxis(values, axis, -1).astype(float), steps, axis=-1, mode="clip")
    found[..., starts < 0, :] = np.nan
    return np.moveaxis(found, -2, axis)
