"""Prior covariances of coefficients: weighted sums of candidates, each a Kronecker product."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import slices
from xfda.numerics.blocks import Array


def factor(covariance: Array) -> Array:
    """L with L L′ = covariance, its columns in order of importance and none negligible."""
    values, vectors = np.linalg.eigh(covariance)
    keep = values > 1e-15 * values[-1]
    return (vectors[:, keep] * np.sqrt(values[keep]))[:, ::-1]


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
    def size(self) -> int:
        return self.outer.shape[-1] * self.inner.shape[-1]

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

    def times(self, rows: Array, weights: Array) -> Array:
        """(cells, n, size) rows times each cell's sum of candidates, weighted (cells, J)."""
        cells, n, _ = rows.shape
        blocks = rows.reshape(cells, n, self.outer.shape[-1], self.inner.shape[-1])
        inner = np.tensordot(weights.reshape(cells, len(self.outer), -1), self.inner, 1)
        total = sum(
            (outer @ blocks).reshape(cells, -1, blocks.shape[-1]) @ inner[:, i]
            for i, outer in enumerate(self.outer)
        )
        return np.reshape(total, rows.shape)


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

    def times(self, rows: Array, weights: Array) -> Array:
        """(cells, n, size) rows times each cell's prior covariance."""
        candidates = slices([block.n_candidates for block in self.blocks])
        products = [
            block.times(rows[..., columns], weights[:, own])
            for block, columns, own in zip(self.blocks, self.columns, candidates, strict=True)
        ]
        return np.concatenate(products, axis=-1)

    def kernels(self, rows: Array) -> Array:
        """R P_j R′ for every candidate j: (cells, n, size) to (cells, J, n, n)."""
        cells, n, _ = rows.shape
        kernels = np.empty((cells, self.n_candidates, n, n))
        for j, features in enumerate(self._whitened(rows)):
            np.matmul(features, features.mT, out=kernels[:, j])
        return kernels

    def _whitened(self, rows: Array) -> Iterator[Array]:
        cells, n, _ = rows.shape
        for block, columns in zip(self.blocks, self.columns, strict=True):
            height, width = block.outer.shape[-1], block.inner.shape[-1]
            flat = rows[..., columns].reshape(-1, width)
            halves = [
                np.ascontiguousarray((flat @ inner).reshape(cells * n, height, -1).mT)
                for inner in block.factors[1]
            ]
            for outer in block.factors[0]:
                for half in halves:
                    yield (half.reshape(-1, height) @ outer).reshape(cells, n, -1)
