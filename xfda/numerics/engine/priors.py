"""Prior covariances of coefficients: weighted sums of candidates, each a Kronecker product."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import slices
from xfda.numerics.blocks import Array
from xfda.numerics.roots import factor


def _flat_product(rows: Array, matrix: Array) -> Array:
    """One product for all cells, which BLAS does faster than one for each."""
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(*rows.shape[:2], matrix.shape[1])


@dataclass(frozen=True)
class TensorPrior:
    """The candidates outer[i] ⊗ inner[j] for a block of coefficients laid out (outer, inner)."""

    outer: Array
    inner: Array

    @classmethod
    def of(cls, candidates: Array) -> "TensorPrior":
        """From (J, size, size) covariances that have no such structure."""
        return cls(np.ones((1, 1, 1)), candidates)

    @property
    def width(self) -> int:
        return self.inner.shape[-1]

    @property
    def size(self) -> int:
        return self.outer.shape[-1] * self.width

    @property
    def n_candidates(self) -> int:
        return len(self.outer) * len(self.inner)

    @property
    def candidates(self) -> Array:
        """(J, size, size), written out."""
        return np.array([np.kron(outer, inner) for outer in self.outer for inner in self.inner])

    @cached_property
    def factors(self) -> tuple[list[Array], list[Array]]:
        return [factor(outer) for outer in self.outer], [factor(inner) for inner in self.inner]

    def smooth_span(self) -> Array:
        """A factor of the inner candidates' mean, for tests."""
        return factor(self.inner.mean(0))

    def times(self, rows: Array, weights: Array) -> Array:
        """(cells, n, size) rows times each cell's sum of candidates, weighted (cells, J)."""
        cells, n, _ = rows.shape
        blocks = rows.reshape(cells, n, self.outer.shape[-1], self.width)
        weights = weights.reshape(cells, len(self.outer), -1)
        if self.outer.size == 1:
            return self._inner_times(rows, weights[:, 0] * self.outer.item())
        total = sum(
            self._inner_times((outer @ blocks).reshape(cells, -1, self.width), weights[:, i])
            for i, outer in enumerate(self.outer)
        )
        return np.reshape(total, rows.shape)

    def whitened(self, rows: Array, active: Array) -> Iterator[Array]:
        """R L_j, where L_j L_j′ is each active candidate."""
        cells, n, _ = rows.shape
        height, active = self.outer.shape[-1], active.reshape(len(self.outer), -1)
        flat = rows.reshape(-1, self.width) if active.any() else rows
        if self.outer.size == 1:
            root = np.sqrt(self.outer.item())
            for j in np.flatnonzero(active).tolist():
                yield root * self._halved(flat, j).reshape(cells, n, -1)
            return
        halves = {
            j: np.ascontiguousarray(self._halved(flat, j).reshape(cells * n, height, -1).mT)
            for j in np.flatnonzero(active.any(0)).tolist()
        }
        for i, j in np.argwhere(active).tolist():
            yield (halves[j].reshape(-1, height) @ self.factors[0][i]).reshape(cells, n, -1)

    def reached(self, rows: Array, active: Array) -> Array:
        """Columns that span all that the active candidates make of the rows."""
        return rows if active.any() else rows[..., :0]

    def _inner_times(self, rows: Array, weights: Array) -> Array:
        return rows @ np.tensordot(weights, self.inner, 1)

    def _halved(self, rows: Array, j: int) -> Array:
        return rows @ self.factors[1][j]


@dataclass(frozen=True)
class PointPrior(TensorPrior):
    """For a coefficient at each of many points, whose covariances are never written out.

    The inner candidates act through (points, rank) `functions`. After them come one with the
    factor `fine`, and white noise of the variances `white`.
    """

    functions: Array
    fine: Array
    white: Array

    @property
    def width(self) -> int:
        return len(self.white)

    @property
    def n_candidates(self) -> int:
        return len(self.outer) * (len(self.inner) + 2)

    def smooth_span(self) -> Array:
        return self.functions @ super().smooth_span()

    def reached(self, rows: Array, active: Array) -> Array:
        if active.reshape(len(self.outer), -1)[:, -2:].any() or not active.any():
            return super().reached(rows, active)
        return (rows.reshape(-1, self.width) @ self.functions).reshape(*rows.shape[:2], -1)

    def _inner_times(self, rows: Array, weights: Array) -> Array:
        total = rows * (self.white * weights[:, -1, None, None])
        if weights[:, :-2].any():
            smooth = super()._inner_times(_flat_product(rows, self.functions), weights[:, :-2])
            total += _flat_product(smooth, self.functions.T)
        if weights[:, -2].any():
            fine = _flat_product(rows, self.fine) * weights[:, -2, None, None]
            total += _flat_product(fine, self.fine.T)
        return total

    def _halved(self, rows: Array, j: int) -> Array:
        if j < len(self.inner):
            return rows @ (self.functions @ self.factors[1][j])
        return rows @ self.fine if j == len(self.inner) else rows * np.sqrt(self.white)


@dataclass(frozen=True)
class Prior:
    """Independent blocks of coefficients, side by side."""

    blocks: tuple[TensorPrior, ...]

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def n_candidates(self) -> int:
        return sum(block.n_candidates for block in self.blocks)

    @property
    def columns(self) -> list[slice]:
        return slices([block.size for block in self.blocks])

    def used(self, rows: Array, active: Array) -> tuple[Array, "Prior", Array]:
        """The columns, the prior and the flags of those blocks that have an active candidate."""
        kept = [each for each in self._by_block(rows, active) if each[2].any()]
        if len(kept) in (0, len(self.blocks)):
            return rows, self, active
        blocks, columns, flags = zip(*kept, strict=True)
        return np.concatenate(columns, axis=-1), Prior(blocks), np.concatenate(flags)

    def times(self, rows: Array, weights: Array) -> Array:
        """(cells, n, size) rows times each cell's prior covariance."""
        products = [
            block.times(own, weight) if weight.any() else np.zeros(own.shape)
            for block, own, weight in self._by_block(rows, weights)
        ]
        return np.concatenate(products, axis=-1)

    def whitened(self, rows: Array, active: Array) -> Iterator[Array]:
        """R L_j for each active candidate, whose kernel is that times its transpose."""
        for block, own, flags in self._by_block(rows, active):
            yield from block.whitened(own, flags)

    def reached(self, rows: Array, active: Array) -> Array:
        return np.concatenate([b.reached(*rest) for b, *rest in self._by_block(rows, active)], -1)

    def _by_block(self, rows: Array, values: Array) -> Iterator[tuple[TensorPrior, Array, Array]]:
        """Each block with its columns, and its part of (..., J) values."""
        candidates = slices([block.n_candidates for block in self.blocks])
        for block, columns, own in zip(self.blocks, self.columns, candidates, strict=True):
            yield block, rows[..., columns], values[..., own]
