"""Sampling curves as if at random, but alike in any order, chunks and units."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array


def uniform_hash(curves: Array) -> Array:
    """A number in [0, 1) for each of (..., points) curves: a hash of its shape and its gaps."""
    observed = ~np.isnan(curves)
    mean = ratio(np.nansum(curves, axis=-1), observed.sum(-1))
    centred = np.where(observed, curves - mean[..., None], 0)
    probe = np.sin(np.arange(1, curves.shape[-1] + 1) ** 2)
    shape = ratio(np.abs(centred @ probe), np.sqrt(squared_norm(centred)))
    # Any large factor leaves a fractional part that is nearly uniform.
    return 997 * (shape + observed @ probe) % 1


@dataclass(frozen=True)
class Subsample:
    """Of `count` curves, the at most `size` with the lowest hashes: a bottom-k sample."""

    size: int
    count: int
    curves: Array

    @classmethod
    def of(cls, curves: Array, size: int) -> "Subsample":
        kept = curves if len(curves) <= size else curves[np.argsort(uniform_hash(curves))[:size]]
        return cls(size, len(curves), kept)

    def merge(self, other: "Subsample") -> "Subsample":
        kept = Subsample.of(np.concatenate([self.curves, other.curves]), self.size)
        return Subsample(self.size, self.count + other.count, kept.curves)
