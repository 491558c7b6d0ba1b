"""Sums within clusters that merge across blocks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from xfda.numerics.arrays import FEW_COLUMNS
from xfda.numerics.blocks import Array

FEW_RUNS = 6
"""Up to here, a product summed in place for each run of equal groups beats one sparse product."""

Summary = Callable[..., Any]
"""Reduces (..., clusters, k) arrays over the clusters `labels=`, to a statistic that merges."""


@dataclass(frozen=True)
class Members:
    """Rows grouped by their labels. Sums replace the rows' axis by one for the `labels`."""

    labels: Array
    first: Array
    groups: Array

    @classmethod
    def of(cls, labels: Array) -> "Members":
        return cls(*np.unique(labels, return_index=True, return_inverse=True))

    def total(self, values: Array) -> Array:
        """Of (..., rows, k)."""
        if not values.shape[-1]:
            return np.empty((*values.shape[:-2], len(self.labels), 0))
        if values.shape[-1] == 1 or values.strides[-1] > values.strides[-2]:
            return self._by_column([(values[..., j],) for j in range(values.shape[-1])])
        rows = np.moveaxis(values, -2, 0)
        sums = self._indicators @ rows.reshape(len(rows), math.prod(rows.shape[1:]))
        return np.moveaxis(sums.reshape(len(sums), *rows.shape[1:]), 0, -2)

    def weighted(self, values: Array, weights: Array) -> Array:
        """The total of (..., rows, k) values times their (..., rows) weights."""
        if not 0 < values.shape[-1] <= FEW_COLUMNS:
            return self.total(values * weights[..., None])
        values, weights = np.broadcast_arrays(values, weights[..., None])
        weights = weights[..., 0]
        return self._by_column([(values[..., j], weights) for j in range(values.shape[-1])])

    def products(self, rows: Array) -> Array:
        """Each group's cross-products of (..., rows, k), as (..., groups, k²)."""
        size = rows.shape[-1]
        if 0 < size <= FEW_COLUMNS:
            columns = [rows[..., j] for j in range(size)]
            pairs = [(columns[min(i, j)], columns[max(i, j)]) for i, j in np.ndindex(size, size)]
            return self._by_column(pairs)
        counts, order = np.bincount(self.groups), np.argsort(self.groups, kind="stable")
        products = np.empty((*rows.shape[:-2], len(counts), size, size))
        for count in np.unique(counts):
            (groups,) = np.nonzero(counts == count)
            own = rows.take(order[counts.cumsum()[groups, None] - count + np.arange(count)], -2)
            products[..., groups, :, :] = own.mT @ own
        return products.reshape(*products.shape[:-2], size**2)

    def _by_column(self, columns: Sequence[tuple[Array, ...]]) -> Array:
        """The totals of products of (..., rows) factors, each column staying whole in memory."""
        batch, done = columns[0][0].shape[:-1], dict[tuple[int, ...], Array]()
        totals = np.empty((len(columns), len(self.labels), *batch))
        for factors, out in zip(columns, totals, strict=True):
            if (key := tuple(map(id, factors))) in done:
                out[...] = done[key]
                continue
            done[key], rows = out, [each.transpose(-1, *range(len(batch))) for each in factors]
            if not self._runs:
                product = reduce(np.multiply, rows).reshape(len(self.groups), math.prod(batch))
                out[...] = (self._indicators @ product).reshape(out.shape)
            for groups, own in self._runs:
                shape = len(out[groups]), (own.stop - own.start) // len(out[groups]), *batch
                formula = ",".join(["gn..."] * len(rows)) + "->g..."
                np.einsum(formula, *(each[own].reshape(shape) for each in rows), out=out[groups])
        return totals.transpose(*range(2, totals.ndim), 1, 0)

    @cached_property
    def _runs(self) -> list[tuple[slice, slice]]:
        """Runs of groups of one size, and their rows, if the rows are sorted into a few of them."""
        counts = np.bincount(self.groups)
        starts = np.flatnonzero(np.diff(counts, prepend=0))
        if len(starts) > FEW_RUNS or (np.diff(self.groups) < 0).any():
            return []
        edges = np.r_[0, counts.cumsum()]
        ends = pairwise([*starts, len(counts)])
        return [(slice(a, b), slice(edges[a], edges[b])) for a, b in ends]

    @cached_property
    def _indicators(self) -> Any:
        count = len(self.groups)
        entries = np.ones(count), (self.groups, np.arange(count))
        return scipy.sparse.csr_array(entries, (len(self.labels), count))


@dataclass(frozen=True)
class PartialSums:
    """(..., clusters, k) sums over `counts` of the clusters' `sizes` samples."""

    labels: Array
    counts: Array
    sizes: Array
    sums: Sequence[Array]

    def subset(self, chosen: Array) -> "PartialSums":
        if chosen.all():
            return self
        (at,) = np.nonzero(chosen)
        if len(at) and at[-1] - at[0] == len(at) - 1:
            # A slice copies nothing.
            at = slice(at[0], at[-1] + 1)  # type: ignore[assignment]
        sums = [each[..., at, :] for each in self.sums]
        return PartialSums(self.labels[at], self.counts[at], self.sizes[at], sums)


@dataclass(frozen=True)
class ClusterSums:
    """A summary of the clusters that are complete, and the sums of those that are not.

    Memory therefore follows the clusters that straddle blocks, not all of them.
    """

    summarise: Summary
    closed: Any
    pending: tuple[PartialSums, ...]

    @classmethod
    def of(cls, part: PartialSums, summarise: Summary) -> "ClusterSums":
        complete = part.counts == part.sizes
        whole = part.subset(complete)
        closed = summarise(*whole.sums, labels=whole.labels)
        return cls(summarise, closed, () if complete.all() else (part.subset(~complete),))

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        merged = ClusterSums(
            self.summarise, self.closed.merge(other.closed), self.pending + other.pending
        )
        # Compacting only once the list has doubled keeps scattered clusters from costing n².
        lengths = [len(part.labels) for part in merged.pending]
        return merged._compacted() if lengths and sum(lengths) >= 2 * lengths[0] else merged

    def total(self) -> Any:
        """The summary of all clusters, once every block is merged."""
        return (self._compacted() if self.pending else self).closed

    def _compacted(self) -> "ClusterSums":
        parts = self.pending
        members = Members.of(np.concatenate([part.labels for part in parts]))
        joined = PartialSums(
            members.labels,
            np.bincount(members.groups, np.concatenate([part.counts for part in parts])),
            np.concatenate([part.sizes for part in parts])[members.first],
            [
                members.total(np.concatenate(arrays, axis=-2))
                for arrays in zip(*(part.sums for part in parts), strict=True)
            ],
        )
        found = ClusterSums.of(joined, self.summarise)
        return ClusterSums(self.summarise, self.closed.merge(found.closed), found.pending)
