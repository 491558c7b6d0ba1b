"""A number or a category with plain coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.saved import saved
from xfda.numerics.terms.protocol import ScalarTerm, Stateless


@saved("linear")
@dataclass(frozen=True, kw_only=True)
class LinearTerm(ScalarTerm):
    """The value itself or, given `levels`, an indicator for each after the first `baseline`."""

    levels: tuple[str, ...] | None = None
    baseline: int = 1

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def labels(self) -> tuple[str, ...]:
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels[self.baseline :])

    def features(self, values: Sequence[Array], state: Stateless) -> Array:
        column = values[0][..., None]
        if self.levels is None:
            return column
        return (column == np.arange(self.baseline, len(self.levels))).astype(float)
