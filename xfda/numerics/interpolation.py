"""Linear interpolation. `np.interp` takes one curve; here one search serves any number."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.blocks import Array


@dataclass(frozen=True)
class Interpolation:
    """For each target, the indices of its two neighbours and its `share` of the way between."""

    left: Array
    right: Array
    share: Array

    @classmethod
    def at(cls, points: Array, targets: Array, slack: float = 0.0) -> "Interpolation":
        """From ascending points to targets of any shape, holding the values beyond the ends.

        A target within `slack` steps of a point copies it, whatever gaps lie beside it.
        """
        index = np.interp(targets, points, np.arange(len(points)))
        left, right = (index + slack).astype(int), np.ceil(index - slack).astype(int)
        return cls(left, right, index - left)

    def __call__(self, values: Array, axis: int = -1) -> Array:
        """The values with the targets' axes in place of `axis`."""
        share = self.share[(..., *[None] * (values.ndim - 1 - axis % values.ndim))]
        start = values.take(self.left, axis)
        return start + (values.take(self.right, axis) - start) * share

    def by_row(self, values: Array) -> Array:
        """Each of (..., points) curves at its own row of (..., targets)."""
        first = np.arange(0, values.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
        return Interpolation(first + self.left, first + self.right, self.share)(values.ravel())
