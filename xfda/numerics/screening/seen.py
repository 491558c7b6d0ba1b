"""What a fit remembers of the values of its inputs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xfda.numerics.blocks import Array, Block
from xfda.numerics.screening.amid import is_at

SEEN = "xfda_seen"
"""The fit's variable: (cells, inputs, facts)."""

ROLES = ("response", "offset", "trials", "weights")
"""The first inputs. The predictors follow."""

Key = int | str
"""An input of a block: a predictor's number, or a role."""


@dataclass(frozen=True)
class Seen:
    """A view of (..., facts). Pairs are (..., 2): low, high. NaN stands for none."""

    facts: Array

    SIZE = 12

    @classmethod
    def nothing(cls, *shape: int) -> "Seen":
        return cls(np.full((*shape, cls.SIZE), np.nan))

    @cached_property
    def wild_inputs(self) -> Array:
        """Of (cells, inputs, facts), the inputs that have a wild value in some cell."""
        return np.flatnonzero(~np.isnan([self.codes, self.fences, self.amid]).all((0, 1, 3)))

    def of(self, key: Key) -> "Seen":
        return Seen(self.facts[..., row_of(key), :])

    @property
    def limits(self) -> Array:
        """The range of the values that were used."""
        return self.facts[..., 0:2]

    @property
    def moments(self) -> Array:
        """The mean and standard deviation of their `probes`. The latter is NaN for a trend."""
        return self.facts[..., 2:4]

    @property
    def codes(self) -> Array:
        """The innermost values that were taken as missing."""
        return self.facts[..., 4:6]

    @property
    def far(self) -> Array:
        """The innermost values that were too far out."""
        return self.facts[..., 6:8]

    @property
    def fences(self) -> Array:
        """Between those and the data."""
        return self.facts[..., 8:10]

    @property
    def amid(self) -> Array:
        """Up to two codes that lay among the data."""
        return self.facts[..., 10:12]

    def is_amid(self, values: Array) -> Array:
        """Of (cells, facts): flags those codes among (cells, samples, points) values."""
        first, second = self.amid.T[..., None, None]
        return is_at(values, first) | is_at(values, second)


def row_of(key: Key) -> int:
    return ROLES.index(key) if isinstance(key, str) else len(ROLES) + key


def read(block: Block, key: Key) -> Array:
    """(cells, samples, points), a scalar having one point."""
    values = block.named[key] if isinstance(key, str) else block.predictors[key]
    return values if values.ndim > 2 else values[..., None]


def without(block: Block, key: Key, missing: Array) -> Block:
    """With NaN where an input, as `read` gives it, is `missing`."""
    values = np.where(missing, np.nan, read(block, key))
    if isinstance(key, str):
        return replace(block, named={**block.named, key: values.reshape(block.named[key].shape)})
    predictors = list(block.predictors)
    predictors[key] = values.reshape(predictors[key].shape)
    return replace(block, predictors=tuple(predictors))


def probes(values: Array) -> Array:
    """(cells, values): three points of each curve, which cost far less to read than all."""
    points = values.shape[-1]
    return values[..., points // 6 :: -(-points // 3)].reshape(len(values), -1)
