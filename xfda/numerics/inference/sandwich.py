"""Sandwich errors: sums within clusters that merge across blocks, and small-sample corrections."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Sums

Summary = Callable[[Sequence[Array]], Sums]
"""Reduces (cells, clusters, ...) arrays over their clusters."""

SATURATED = 1 - 1e-6
"""From this leverage up, a sample is fitted exactly."""


@dataclass(frozen=True)
class _Open:
    """Sums for clusters that may have more samples to come."""

    labels: Array
    lacking: Array
    """The cluster's size, less the samples in these sums."""
    sizes: Array
    sums: Sequence[Array]


@dataclass(frozen=True)
class ClusterSums:
    """A summary of the clusters that are complete, and the sums of those that are not.

    Memory therefore follows the clusters that straddle blocks, not all of them.
    """

    summarise: Summary
    closed: Sums
    pending: tuple[_Open, ...]

    @classmethod
    def of(cls, block: Block, values: Sequence[Array], summarise: Summary) -> "ClusterSums":
        """From (cells, samples, ...) values. Without clusters, each sample is its own."""
        if "cluster" not in block.named:
            return cls(summarise, summarise(values), ())
        sizes = block.named["cluster_size"][0]
        closed, rest = _close(
            [_Open(block.named["cluster"][0], sizes - 1, sizes, values)], summarise
        )
        return cls(summarise, closed, (rest,))

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        merged = ClusterSums(
            self.summarise, self.closed.merge(other.closed), self.pending + other.pending
        )
        # Compacting only once the list has doubled keeps scattered clusters from costing n².
        lengths = [len(part.labels) for part in merged.pending]
        return merged._compacted() if lengths and sum(lengths) >= 2 * lengths[0] else merged

    def total(self) -> tuple[Array, ...]:
        """The summary of all clusters, once every block is merged."""
        return (self._compacted() if self.pending else self).closed.parts

    def _compacted(self) -> "ClusterSums":
        closed, rest = _close(self.pending, self.summarise)
        return ClusterSums(self.summarise, self.closed.merge(closed), (rest,))


def _close(parts: Sequence[_Open], summarise: Summary) -> tuple[Sums, _Open]:
    labels = np.concatenate([part.labels for part in parts])
    labels, first, cluster = np.unique(labels, return_index=True, return_inverse=True)
    columns = np.arange(len(cluster))
    membership = scipy.sparse.csr_array(
        (np.ones(len(cluster)), (cluster, columns)), (len(labels), len(cluster))
    )

    def total(arrays: Sequence[Array], axis: int) -> Array:
        joined = (arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)).swapaxes(0, axis)
        sums = membership @ joined.reshape(len(joined), math.prod(joined.shape[1:]))
        return sums.reshape(len(labels), *joined.shape[1:]).swapaxes(0, axis)

    sizes = np.concatenate([part.sizes for part in parts])[first]
    lacking = sizes - total([part.sizes - part.lacking for part in parts], 0)
    sums = [total(arrays, 1) for arrays in zip(*(part.sums for part in parts), strict=True)]
    done = lacking == 0
    rest = _Open(labels[~done], lacking[~done], sizes[~done], [s[:, ~done] for s in sums])
    return summarise([s[:, done] for s in sums]), rest


def leverage_adjusted(residuals: Array, leverage: Array, *, tuned: bool = False) -> Array:
    """Residuals scaled to the size of the errors.

    The factor is HC2's for a small leverage, and rises to that of leaving the sample out (HC3)
    for a large one. It rises sooner for a `tuned` fit, whose tuning has followed the noise too.
    """
    leverage = np.clip(leverage, 0, SATURATED)
    return residuals / (1 - leverage) ** ((1 + leverage ** (0.5 if tuned else 4)) / 2)


@dataclass(frozen=True)
class Correction:
    """A factor for a sandwich variance, and the degrees of freedom of its t distribution."""

    factor: Array
    df: Array

    @classmethod
    def of(cls, shares: Array, squared_shares: Array, df: Array, clustered: bool) -> "Correction":
        """From Σ v and Σ v², v being a cluster's share in the variance of an estimate.

        (Σ v)²/Σ v² is the effective number of clusters: it is below their number when a few of
        them carry most of the information. `df` is that of the residuals.
        """
        effective = np.maximum(ratio(shares**2, squared_shares), 2)
        if not clustered:
            return cls(np.ones_like(effective), np.minimum(effective, df))
        return cls(effective / (effective - 1), np.minimum(effective - 1, df))
