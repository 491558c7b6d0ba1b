"""A grid mapped onto [0, 1], with its trapezoid weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.saved import saved


@saved("domain")
@dataclass(frozen=True)
class Domain:
    """Ascending points in [0, 1]. On a periodic domain 1 is the same place as 0."""

    points: Array
    periodic: bool = False

    @cached_property
    def weights(self) -> Array:
        """Trapezoid weights, which sum to 1."""
        wrap = 1 - self.points[-1] + self.points[0] if self.periodic else 0.0
        steps = np.concatenate([[wrap], np.diff(self.points), [wrap]])
        return (steps[:-1] + steps[1:]) / 2

    def distance(self, t: Array, s: Array) -> Array:
        """The matrix of t − s, or of the chords sin(π(t − s))/π if periodic."""
        difference = t[:, None] - s
        return np.sin(np.pi * difference) / np.pi if self.periodic else difference


@saved("weighted_domain")
@dataclass(frozen=True, kw_only=True)
class WeightedDomain(Domain):
    """With weights that replace the trapezoid rule's."""

    given: Array

    @cached_property
    def weights(self) -> Array:
        return self.given
