"""What a fit remembers of the values of its inputs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import ratio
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

    def overall(self) -> "Seen":
        """Of (..., facts): one cell whose pairs span those of all."""
        pairs = self.facts.reshape(-1, self.SIZE // 2, 2)
        spans = np.fmin.reduce(pairs[..., 0]), np.fmax.reduce(pairs[..., 1])
        return Seen(np.stack(spans, axis=-1).reshape(1, -1))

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
    """(cells, samples, points), a scalar having one point. Any positions of visits are left out."""
    values = block.named[key] if isinstance(key, str) else block.predictors[key]
    return values[:, :, 0] if values.ndim == 4 else np.atleast_3d(values)


def weighed(block: Block, key: Key) -> Array:
    """An input, with NaN in the samples that a weight of 0 leaves out."""
    values = read(block, key)
    if "weights" in block.named and not block.weights.all():
        return np.where(block.weights[..., None] == 0, np.nan, values)
    return values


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


@dataclass(frozen=True)
class Spread:
    """The count, mean and centred sum of squares along the last axis, NaN aside."""

    count: Array
    mean: Array
    squares: Array

    @classmethod
    def of(cls, values: Array) -> "Spread":
        if np.isnan(total := values.sum(-1)).any():
            known = ~np.isnan(values)
            mean = ratio(np.where(known, values, 0).sum(-1), count := known.sum(-1))
            centred = np.where(known, values - mean[..., None], 0)
        else:
            mean = ratio(total, count := np.full(total.shape, values.shape[-1]))
            centred = values - mean[..., None]
        return cls(count, mean, np.vecdot(centred, centred))

    def merge(self, other: "Spread") -> "Spread":
        count, step = self.count + other.count, other.mean - self.mean
        share = ratio(other.count, count)
        squares = self.squares + other.squares + step**2 * share * self.count
        return Spread(count, self.mean + share * step, squares)

    @property
    def moments(self) -> Array:
        deviation = np.sqrt(ratio(self.squares, self.count, np.nan))
        return np.stack([self.mean + 0 * deviation, deviation], axis=-1)
