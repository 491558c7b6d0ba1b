"""Solving (D′WD + Λ) Γ = S for one cell, Λ being the precision of any random effects.

The largest term's levels do not touch each other, so it is eliminated level by level. What that
leaves of the others (a Schur complement) is solved densely. As in lme4 (Bates et al. 2015), a
random term enters by a factor T of its covariance TT′, which may be singular.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy.linalg.lapack import dpstrf

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.groups.layout import Groups

MAX_OTHERS = 8000
"""The coefficients of all but the largest term, whose dense matrix then takes 0.5 GB."""

REDUNDANT = 1e-10
"""A coefficient that the others determine up to this share of its variance adds nothing."""

DENSE_VALUES = 2**22
"""A table of two terms' levels is kept dense up to this size, where BLAS is the faster."""

Factors = Mapping[int, Array]
"""For each random term, its T: relative to the noise in a sample of weight 1."""


@dataclass(frozen=True)
class LevelTable:
    """One cell's sparse D′WD, and its parts."""

    groups: Groups
    matrix: Any

    def blocks(self, number: int) -> Array:
        """(levels, width, width): each level's products with itself."""
        width, place = self.groups.terms[number].width, self.groups.places[number]
        blocks = np.empty(((place.stop - place.start) // width, width, width))
        for i, j in np.ndindex(width, width):
            blocks[:, i, j] = self.matrix.diagonal(abs(i - j))[place][min(i, j) :: width]
        return blocks

    @cached_property
    def own(self) -> Array:
        return self.blocks(self.groups.largest)

    @cached_property
    def coupling(self) -> Any:
        """The largest term's products with the others."""
        groups = self.groups
        found = self.matrix[groups.places[groups.largest]][:, groups.others]
        return found.toarray() if np.prod(found.shape) <= DENSE_VALUES else found

    @cached_property
    def among(self) -> Array:
        return self.matrix[self.groups.others][:, self.groups.others].toarray()

    @cached_property
    def totals(self) -> Array:
        """D′W1. Any one term's intercepts add up to the constant."""
        return self.matrix[self.groups.intercepts(0)].sum(0)

    @property
    def weight(self) -> float:
        return float(self.totals[self.groups.intercepts(0)].sum())


@dataclass(frozen=True)
class LevelBlocks:
    """One term's blocks A, as T′AT = U diag(values) U′ with `vectors` TU.

    A fixed term has no T, and is scaled to a unit diagonal in its place.
    """

    values: Array
    vectors: Array
    random: bool

    @classmethod
    def of(cls, blocks: Array, factor: Array | None) -> "LevelBlocks":
        scale = factor
        if scale is None:
            scale = ratio(1, np.sqrt(diagonal(blocks)))[..., None] * np.eye(blocks.shape[-1])
        if blocks.shape[-1] == 1:
            return cls((blocks * scale**2)[..., 0], scale + 0 * blocks, factor is not None)
        values, vectors = np.linalg.eigh(scale.mT @ blocks @ scale)
        return cls(np.maximum(values, 0), scale @ vectors, factor is not None)

    @cached_property
    def inverse(self) -> Array:
        """Of A + Λ."""
        x = self.values
        return self._function(1 / (1 + x) if self.random else ratio(x > REDUNDANT, x))

    @cached_property
    def whitener(self) -> Array:
        """K such that I − DKD′W is the inverse root of the variance that the term adds."""
        root = np.sqrt(1 + self.values)
        return self._function(1 / (root * (1 + root))) if self.random else self.inverse

    @property
    def edf(self) -> float:
        x = self.values
        return float(np.sum(x / (1 + x) if self.random else x > REDUNDANT))

    def _function(self, values: Array) -> Array:
        return np.einsum("lik,lk,ljk->lij", self.vectors, values, self.vectors)


def by_level(blocks: Array, matrix: Any) -> Any:
    """A block diagonal matrix times a dense or sparse one."""
    count, width, _ = blocks.shape
    if not isinstance(matrix, np.ndarray):
        return scipy.sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1))) @ matrix
    if width == 1:
        return blocks[:, 0] * matrix
    return (blocks @ matrix.reshape(count, width, matrix.shape[1])).reshape(matrix.shape)


@dataclass(frozen=True)
class Elimination:
    """`root` times its transpose is the (pseudo-)inverse of the Schur complement.

    `log_det` is that of the covariance which the random terms add, up to a constant. `edf` counts
    the dimensions that the terms take.
    """

    table: LevelTable
    factors: Factors
    largest: LevelBlocks
    root: Array
    log_det: float
    edf: float

    @classmethod
    def of(cls, table: LevelTable, factors: Factors) -> "Elimination":
        groups = table.groups
        largest = LevelBlocks.of(table.own, factors.get(groups.largest))
        log_det = float(np.log1p(largest.values).sum()) * largest.random
        if not len(groups.others):
            return cls(table, factors, largest, np.zeros((0, 0)), log_det, largest.edf)
        left = table.among - table.coupling.T @ by_level(largest.inverse, table.coupling)
        sizes, random = diagonal(table.among), np.zeros(len(left), bool)
        if factors:
            scaling, random = _scaling(groups, factors)
            left = scaling.T @ left @ scaling + np.diag(1.0 * random)
            sizes = np.where(random, 1, sizes)
        root, own_log_det = _inverse_root(left, sizes)
        edf = largest.edf + root.shape[1] - float((root[random] ** 2).sum())
        root = scaling @ root if factors else root
        return cls(table, factors, largest, root, log_det + own_log_det, edf)

    def solve(self, sums: Array, *, whitening: bool = False) -> Array:
        """Γ, for (coefficients, k) sums.

        For `whitening`, a random largest term takes only so much that R − DΓ has independent rows.
        """
        own, left = self._split(sums)
        return self._joined(own, self.root @ (self.root.T @ left), whitening)

    def explained(self, sums: Array) -> Array:
        """S′Γ: what the levels take from the columns' cross-products."""
        own, left = self._split(sums)
        left = self.root.T @ left
        return own.T @ by_level(self.largest.inverse, own) + left.T @ left

    def other_directions(self, whitening: bool) -> Array:
        """(coefficients, r): D times these has the leverage of all but the largest term."""
        return self._joined(np.zeros(()), self.root, whitening)

    def _split(self, sums: Array) -> tuple[Array, Array]:
        groups = self.table.groups
        own, left = sums[groups.places[groups.largest]], sums[groups.others]
        if len(left):
            left = left - by_level(self.largest.inverse, self.table.coupling).T @ own
        return own, left

    def _joined(self, own: Array, others: Array, whitening: bool) -> Array:
        groups, blocks = self.table.groups, self.largest
        matrix = blocks.whitener if whitening else blocks.inverse
        if own.ndim and not len(others):
            return by_level(matrix, own)
        found = np.empty((groups.size, others.shape[1]))
        found[groups.others] = others
        found[groups.places[groups.largest]] = by_level(matrix, own - self.table.coupling @ others)
        return found


def _scaling(groups: Groups, factors: Factors) -> tuple[Any, Array]:
    """For all but the largest term: the Ts as one matrix, and which coefficients have one."""
    blocks, random = [], []
    for number, term in enumerate(groups.terms):
        if number != groups.largest:
            factor = factors.get(number, np.eye(term.width))
            blocks.append(scipy.sparse.kron(scipy.sparse.eye_array(term.n_levels), factor))
            random += [term.random] * (term.n_levels * term.width)
    return scipy.sparse.block_diag(blocks, format="csr"), np.array(random)


def _inverse_root(matrix: Array, sizes: Array) -> tuple[Array, float]:
    """R with RR′ a pseudo-inverse, and the log of the determinant on the rest.

    Crossed factors are always redundant, and disconnected ones more so. Of all solutions, R gives
    the one of least size, so that it does not depend on which coefficients the pivots leave out.
    """
    scale = ratio(1, np.sqrt(sizes))
    upper, order, rank, _ = dpstrf(matrix * scale * scale[:, None], tol=REDUNDANT)
    rank *= upper[0, 0] ** 2 > REDUNDANT
    leading = np.triu(upper[:rank, :rank])
    inverse = scipy.linalg.solve_triangular(leading, np.eye(rank)) if rank else leading
    null, _ = np.linalg.qr(np.r_[-inverse @ upper[:rank, rank:], np.eye(len(matrix) - rank)])
    root = np.pad(inverse, ((0, len(matrix) - rank), (0, 0)))
    root -= null @ (null.T @ root)
    log_det = 2 * np.log(diagonal(leading) / scale[order[:rank] - 1]).sum()
    return root[np.argsort(order)] * scale[:, None], float(log_det)
