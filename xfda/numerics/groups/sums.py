"""D′WD and D′WR, as sums that merge in time and space that follow the levels met."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from xfda.numerics.blocks import Array, Totals
from xfda.numerics.groups.layout import Membership
from xfda.numerics.inference.clusters import Members


@dataclass(frozen=True)
class Keyed:
    """Parts that each have (keys, k) sums; a k of 1 stands for any."""

    keys: tuple[Array, ...]
    sums: tuple[Array, ...]

    def merge(self, other: "Keyed") -> "Keyed":
        merged = Keyed(self.keys + other.keys, self.sums + other.sums)
        # Compacting only once the list has doubled keeps scattered levels from costing n².
        return merged.compacted() if sum(map(len, merged.keys)) >= 2 * len(self.keys[0]) else merged

    def compacted(self) -> "Keyed":
        keys = np.unique(np.concatenate(self.keys))
        return Keyed((keys,), (self._added([keys.searchsorted(k) for k in self.keys], len(keys)),))

    def dense(self, size: int) -> Array:
        if len(self.keys) == 1 and len(self.keys[0]) == size:
            return self.sums[0]
        return self._added(list(self.keys), size)

    def _added(self, places: list[Array], size: int) -> Array:
        total = np.zeros((size, max(each.shape[1] for each in self.sums)))
        for own, sums in zip(places, self.sums, strict=True):
            total[own] += sums
        return total


@dataclass(frozen=True)
class LevelSums(Totals):
    """`products` has one triangle of D′WD, and `columns` has D′WR."""

    products: Keyed
    columns: Keyed

    @classmethod
    def of(cls, membership: Membership, rows: Array, weights: Array) -> "LevelSums":
        """From (cells, samples, points, k) rows and (cells, samples, points or 1) weights."""
        positions, values = membership.positions, membership.values
        met, places = np.unique(positions, return_inverse=True)
        matrix = membership.matrix(places, len(met))
        if weights.shape[-1] == 1:
            matrix.data = (values * weights).ravel()
        else:
            rows = rows * weights[..., None]
        sums = matrix.T @ rows.reshape(matrix.shape[0], rows.shape[2] * rows.shape[3])

        i, j = np.triu_indices(values.shape[-1])
        pairs = Members.of(
            (positions[..., i] * membership.size + positions[..., j] % membership.size).ravel()
        )
        each = (values[..., i] * values[..., j])[..., None] * weights[:, :, None]
        products = pairs.total(each.reshape(-1, weights.shape[-1]))
        return cls(Keyed((pairs.labels,), (products,)), Keyed((met,), (sums,)))

    def tables(self, n_cells: int, size: int) -> list[list[Any]]:
        """Each cell's sparse D′WD at each point, or just one if all points have the same."""
        found = self.products.compacted()
        (keys,), (sums,) = found.keys, found.sums
        edges, tables = keys.searchsorted(np.arange(n_cells + 1) * size**2), []
        for own in map(slice, edges[:-1], edges[1:]):
            i, j = np.divmod(keys[own] % size**2, size)
            values = sums[own] * np.where(i == j, 0.5, 1)[:, None]
            values = values[:, :1] if (values == values[:, :1]).all() else values
            places = np.r_[i, j], np.r_[j, i]
            tables.append(
                [scipy.sparse.csr_array((np.r_[v, v], places), (size, size)) for v in values.T]
            )
        return tables
