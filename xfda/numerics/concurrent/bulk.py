"""The sandwich's pass over many independent, complete samples, with the least arithmetic.

Nearly all of them add only to the meat, Σ zz′ e²/(1 − h). That sum is made here, in buffers that
stay in the cache. The few that also stand for the rest in the degrees of freedom and the bands, or
that have a high leverage h, are set aside for the general code. The result is the same.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xfda.numerics.arrays import FEW_COLUMNS, weighted_sum
from xfda.numerics.blocks import Array, Block, Samples, joined
from xfda.numerics.concurrent.columns import predictor_columns
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.meat import HIGH_LEVERAGE, Meats

MANY_SAMPLES = 20 / HIGH_LEVERAGE
"""For each predictor. With fewer, too many have a high leverage for setting them aside to pay."""

TILE_VALUES = 2**16
"""In each buffer. Smaller ones are no quicker, and leave threads waiting for the GIL."""

ASIDE_VALUES = 2**14
"""Samples that were set aside are scored once their responses have this many values."""


def in_bulk(samples: Samples, fit: Pointwise) -> Samples:
    """For the `pointwise_scores` of samples that are each a cluster of their own."""
    size = len(fit.slopes)
    plain = fit.complete and fit.penalty is None and size <= FEW_COLUMNS
    if not plain or fit.count.min() < MANY_SAMPLES * size or fit.aliased.any():
        return samples
    # With X′X = L D L′, the columns z of X = z L′ are orthogonal, and the first is that of X.
    factors = Covariance.dense(np.moveaxis(fit.cross[:-1, :-1], (0, 1), (-2, -1)))
    lower, squares = factors.vectors, np.where(factors.values > 0, factors.values, 1e100)
    first = int(fit.intercept)
    basis = np.zeros_like(fit.whitener)
    basis[..., 0, 0], basis[..., first:, first:] = 1, lower
    return _Bulk(  # type: ignore[return-value]
        samples,
        _Orthogonal(
            intercept=fit.intercept,
            centre=fit.centre[:, :, None],
            lower=np.moveaxis(lower, (-2, -1), (0, 1))[..., None, :].copy(),
            slopes=np.einsum("ctij,ict->jct", lower, fit.slopes)[:, :, None].copy(),
            squares=np.moveaxis(squares, -1, 0)[:, :, None].copy(),
            room=(1 - first / fit.count)[:, None],
        ),
        fit.whitener.mT @ basis,
    )


@dataclass(frozen=True)
class _Orthogonal:
    """The fit on orthogonal columns. Arrays end with (cells, 1, points).

    `squares` are the columns' sums of squares, and `room` is 1 less the intercept's leverage.
    """

    intercept: bool
    centre: Array
    lower: Array
    slopes: Array
    squares: Array
    room: Array

    def meat(self, block: Block) -> tuple[Array, Array]:
        """(columns, columns, cells, points), the lower half; and which samples it leaves out."""
        given = [*predictor_columns(block), block.response]
        (cells, n, points), size = block.response.shape, len(self.slopes)
        aside, step = block.named["stands_for"][0] > 0, max(TILE_VALUES // (cells * points), 16)
        meat = np.zeros((1 + size, 1 + size, cells, points))
        buffers, ones = np.empty((size + 2, cells, min(step, n), points)), np.ones((cells, step))
        # 1 − h is kept times the first column's sum of squares, which saves scaling that column.
        scale = self.squares[0]
        for start in range(0, n, step):
            own, length = slice(start, start + step), min(step, n - start)
            *columns, errors, spare = buffers[:, :, :length]
            np.subtract(given[-1][:, own], self.centre[-1], out=errors)
            for j, column in enumerate(columns):
                np.subtract(given[j][:, own], self.centre[j], out=column)
                for i in range(j):
                    column -= np.multiply(columns[i], self.lower[j, i], out=spare)
                errors -= np.multiply(column, self.slopes[j], out=spare)
            room = np.subtract(self.room * scale, np.square(columns[0], out=spare), out=spare)
            for column, squares in zip(columns[1:], self.squares[1:], strict=True):
                room -= column**2 * (scale / squares)
            if (room.min(1, keepdims=True) < (least := (1 - HIGH_LEVERAGE) * scale)).any():
                aside[own] |= (room < least).any((0, 2))
            room[:, aside[own]] = np.inf
            errors *= errors
            errors /= room
            meat[0, 0] += weighted_sum(ones[:, :length], errors)
            for j, column in enumerate(columns, 1):
                weighted = np.multiply(errors, column, out=spare)
                meat[j, 0] += weighted_sum(ones[:, :length], weighted)
                for i, other in enumerate(columns[:j], 1):
                    meat[j, i] += np.einsum("cnt,cnt->ct", weighted, other)
        return meat[1 - self.intercept :, 1 - self.intercept :] * scale[:, 0], aside


@dataclass(frozen=True)
class _Sums:
    """The `meat` of `count` samples, the others that are still `aside`, and those `scored`."""

    score: Callable[[Block], Meats]
    meat: Array
    count: int
    aside: tuple[Block, ...]
    scored: Meats | None

    def merge(self, other: "_Sums") -> "_Sums":
        scored = _both(self.scored, other.scored)
        sums = self.meat + other.meat, self.count + other.count, self.aside + other.aside
        merged = _Sums(self.score, *sums, scored)
        if sum(block.response.size for block in merged.aside) < ASIDE_VALUES:
            return merged
        return replace(merged, aside=(), scored=merged.all_scored())

    def all_scored(self) -> Meats | None:
        return _both(self.scored, self.score(joined(self.aside)) if self.aside else None)


def _both(left: Meats | None, right: Meats | None) -> Meats | None:
    return left.merge(right) if left and right else left or right


def _sums(fit: _Orthogonal, score: Callable[[Block], Meats], block: Block) -> _Sums:
    if "stands_for" not in block.named or {"weights", "absorbed"} & set(block.named):
        return _Sums(score, np.zeros((1, 1, 1, 1)), 0, (), score(block))
    meat, aside = fit.meat(block)
    return _Sums(score, meat, int((~aside).sum()), (block.take(np.flatnonzero(aside)),), None)


@dataclass(frozen=True)
class _Bulk:
    """Samples that give only `Meats`. `whitener` turns [1, z] into the rows of the scores."""

    samples: Samples
    fit: _Orthogonal
    whitener: Array

    @property
    def n_cells(self) -> int:
        return self.samples.n_cells

    def reduce(self, statistic: Callable[[Block], Meats]) -> Any:
        sums = self.samples.reduce(partial(_sums, self.fit, statistic))
        found = sums.all_scored()
        if not sums.count:
            return found
        assert found is not None and found.alone is not None  # noqa: PT018
        meat = np.moveaxis(sums.meat, (0, 1), (-2, -1))
        meat = self.whitener @ (meat + np.tril(meat, -1).mT) @ self.whitener.mT
        products, count = found.alone.products + meat, found.alone.n_clusters + sums.count
        return replace(found, alone=replace(found.alone, products=products, n_clusters=count))
