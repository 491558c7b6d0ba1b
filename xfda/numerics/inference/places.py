"""Places on the globe, and Conley's (1999) weights between those that lie near each other."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array

EARTH_RADIUS = 6371.0
"""The mean radius, in km."""

PAIRS_AT_ONCE = 2**21
"""The search takes 24 bytes for each pair that it returns, so this many take 50 MB."""


@dataclass(frozen=True, eq=False)
class Places:
    """Distinct places, as (places, 3) `points` on the unit sphere.

    Two of them at the great-circle distance d have the weight max(1 − d / `cutoff`, 0), which is
    Bartlett's kernel. The matrix of these weights is called K.
    """

    points: Array
    cutoff: float

    @classmethod
    def at(cls, lat: Array, lon: Array, cutoff: float) -> "Places":
        """From degrees, and a cutoff in km."""
        lat, lon = np.radians(lat), np.radians(lon)
        points = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
        return cls(np.column_stack(points), cutoff)

    def __len__(self) -> int:
        return len(self.points)

    def __reduce__(self) -> tuple:
        """Without what is cached: K is far larger than the points, and few tasks need it."""
        return type(self), (self.points, self.cutoff)

    @cached_property
    def n_pairs(self) -> int:
        """Of distinct places within the cutoff. Counting them does not list them."""
        return (int(self._tree.count_neighbors(self._tree, self._chord)) - len(self)) // 2

    def neighbour_sums(self, values: Array) -> Array:
        """K times (..., places, k) values."""
        rows = np.moveaxis(values, -2, 0)
        flat = np.ascontiguousarray(rows, float).reshape(len(self), -1)
        total = self._upper @ flat
        total += self._upper.T @ flat
        total += flat
        return np.moveaxis(total.reshape(rows.shape), 0, -2)

    def overlap(self, sizes: Array) -> Array:
        """s′Ks, for each column s of (..., places, k) sizes."""
        return np.vecdot(sizes, self.neighbour_sums(sizes), axis=-2)  # type: ignore[call-overload]

    def n_independent(self, used: Array) -> Array:
        """How many equal clusters would give the (..., places) in use the same mean weight."""
        return ratio(used.sum(-1) ** 2, self.overlap(used[..., None])[..., 0])

    def blocks(self, count: int) -> Array:
        """Each place's number among `count` compact blocks of equally many places."""
        labels = np.empty(len(self), np.intp)
        uncut = [(np.arange(len(self)), 0, count)]
        while uncut:
            members, first, n_blocks = uncut.pop()
            if n_blocks == 1:
                labels[members] = first
                continue
            points, half = self.points[members], n_blocks // 2
            order = np.argsort(points[:, points.var(0).argmax()], kind="stable")
            low, high = np.split(members[order], [len(members) * half // n_blocks])
            uncut += [(low, first, half), (high, first + half, n_blocks - half)]
        return labels

    @property
    def _chord(self) -> float:
        """The cutoff as a straight line through the unit sphere, with room for rounding."""
        return 2 * np.sin(min(self.cutoff / EARTH_RADIUS, np.pi) / 2) * (1 + 1e-12)

    @cached_property
    def _tree(self) -> Any:
        return scipy.spatial.KDTree(self.points)

    @cached_property
    def _upper(self) -> Any:
        """K above its diagonal, as a sparse matrix."""
        n_strips = min(1 + 2 * self.n_pairs // PAIRS_AT_ONCE, len(self))
        edges = [len(self) * strip // n_strips for strip in range(n_strips + 1)]
        return scipy.sparse.vstack([self._strip(*ends) for ends in pairwise(edges)], format="csr")

    def _strip(self, start: int, stop: int) -> Any:
        own = scipy.spatial.KDTree(self.points[start:stop])
        pairs = own.sparse_distance_matrix(self._tree, self._chord, output_type="ndarray")
        pairs = pairs[pairs["i"] + start < pairs["j"]]
        distance = 2 * EARTH_RADIUS * np.arcsin(np.minimum(pairs["v"] / 2, 1))
        weights = np.maximum(1 - distance / self.cutoff, 0)
        positions = pairs["i"].astype(np.int32), pairs["j"].astype(np.int32)
        return scipy.sparse.csr_array((weights, positions), (stop - start, len(self)))
