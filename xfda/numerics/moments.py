"""Weighted means and centred cross-products that merge across blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xfda.numerics.arrays import FEW_COLUMNS, diagonal, ratio, weighted_sum
from xfda.numerics.blocks import Array
from xfda.numerics.roots import pivoted_cholesky
from xfda.numerics.screening.gaps import has_gaps

CENTRING_ERROR = 1e-13
"""Centring a constant leaves errors up to this share of it, which must not pass for variation."""

CANCELLED = 1e-8
"""The share of a sum of squares below which half the digits of what is left are rounding."""


@dataclass(frozen=True)
class Moments:
    """Moments of k columns, batched over leading axes.

    Attributes
    ----------
    count, weight
        The number of samples with positive weight, and the sum of their weights.
    mean
        (..., k).
    scatter
        Σ w (v − mean)(v − mean)′ as (..., k, k). With fewer samples than columns it is instead
        the shorter (..., rows, k) matrix R whose R′R is that sum.
    """

    count: Array
    weight: Array
    mean: Array
    scatter: Array

    @classmethod
    def of_rows(cls, rows: Array, weights: Array) -> Self:
        """From finite (..., samples, k) rows and their (..., samples) weights."""
        weight = weights.sum(-1)
        mean = ratio(weighted_sum(weights, rows), weight[..., None])
        centred = rows - mean[..., None, :]
        if not (weights == 1).all():
            centred *= np.sqrt(weights)[..., None]
        return cls(np.count_nonzero(weights, axis=-1), weight, mean, _shortest(centred))

    @classmethod
    def pointwise(cls, columns: Sequence[Array], weights: Array | None) -> Self:
        """The moments at each grid point, of the samples that have every column there.

        Columns broadcast to (cells, samples, points), and so do `weights`. The batch axes of the
        result are (cells, points), and are the fastest in memory.
        """
        shape = np.broadcast_shapes(*(column.shape for column in columns))
        batch = (shape[0], shape[2])
        means = [_sum_samples(column, weights) for column in columns]
        if any(has_gaps(mean) for mean in means):
            gapped: Any = np.isnan(np.broadcast_arrays(*means)).any(0).any(0)
            if 0 < gapped.sum() < len(gapped) and _never_complete(columns, gapped):
                return cls._beside_mask(columns, weights, ~gapped)
            columns, weights = complete_cases(columns, weights)
            means = [_sum_samples(column, weights) for column in columns]
        if weights is None:
            count = np.full(batch, shape[1])
            weight = count.astype(float)
        else:
            count = np.broadcast_to(np.count_nonzero(weights, axis=1), batch)
            weight = np.broadcast_to(weights.sum(1), batch)
        mean = ratio(np.stack([np.broadcast_to(total, batch) for total in means]), weight)
        if weights is None and all(map(_spreads_widely, columns, mean)):
            cross = pointwise_products(np.broadcast_arrays(*columns))
            cross -= (weight * mean[:, None] * mean).transpose(2, 3, 0, 1)
            return cls(count, weight, mean.transpose(1, 2, 0), cross)
        centred = [column - centre[:, None] for column, centre in zip(columns, mean, strict=True)]
        if weights is not None:
            root = np.sqrt(weights)
            for column in centred:
                column *= root
        return cls(count, weight, mean.transpose(1, 2, 0), pointwise_products(centred))

    @classmethod
    def _beside_mask(cls, columns: Sequence[Array], weights: Array | None, live: Array) -> Self:
        """Land costs less to leave out than to treat as gaps."""

        def kept(values: Array) -> Array:
            return values if values.shape[-1] == 1 else values.compress(live, axis=-1)

        found = cls.pointwise(list(map(kept, columns)), None if weights is None else kept(weights))
        whole = []
        for part in vars(found).values():
            whole.append(np.zeros((len(part), len(live), *part.shape[2:]), part.dtype))
            whole[-1][:, live] = part
        return cls(*whole)

    @property
    def cross(self) -> Array:
        """The centred cross-products, (..., k, k)."""
        return self.scatter.mT @ self.scatter if _is_root(self.scatter) else self.scatter

    @property
    def squares(self) -> Array:
        """The diagonal of `cross`."""
        return (self.scatter**2).sum(-2) if _is_root(self.scatter) else diagonal(self.scatter)

    @staticmethod
    def cross_of(scatter: Array, combinations: Array) -> Array:
        """The cross-products of (k, j) combinations of the columns that have this scatter."""
        left = scatter @ combinations
        return (left if _is_root(scatter) else combinations).mT @ left

    def about(self, mean: Array, weight: Array, *rows: Array) -> Self:
        """With another mean and weight, and the cross-products about it, of any more `rows` too."""
        shift = (self.mean - mean) * np.sqrt(self.weight)[..., None]
        more = _shortest(np.concatenate([shift[..., None, :], *rows], axis=-2))
        merged = self.merge(type(self)(0 * self.count, 0 * weight, self.mean, more))
        return type(self)(self.count, weight, mean, merged.scatter)

    def only(self, columns: Array) -> Self:
        """With the other columns constant, given (..., k) flags."""
        scatter = self.scatter * columns[..., None, :]
        scatter = scatter if _is_root(scatter) else scatter * columns[..., None]
        return type(self)(self.count, self.weight, self.mean, scatter)

    def merge(self, other: Self) -> Self:
        weight = self.weight + other.weight
        share = ratio(other.weight, weight)
        step = other.mean - self.mean
        between = step * np.sqrt(self.weight * share)[..., None]
        if _is_root(self.scatter) and _is_root(other.scatter):
            rows = [self.scatter, other.scatter, between[..., None, :]]
            scatter = _shortest(np.concatenate(rows, axis=-2))
        elif _is_root(other.scatter):
            # As the folds of a block are. One product then serves the step between the means too.
            rows = [other.scatter, between[..., None, :]]
            scatter = (joined := np.concatenate(rows, axis=-2)).mT @ joined
            scatter += self.scatter
        else:
            scatter = self.cross + other.cross
            scatter += between[..., :, None] * between[..., None, :]
        mean = self.mean + step * share[..., None]
        return type(self)(self.count + other.count, weight, mean, scatter)

    def root(self) -> Array:
        """(..., rows, k) with the cross-products of the centred data, and at most k rows.

        Least squares on these rows is least squares on the data, in the smaller of its primal
        and dual forms.
        """
        if _is_root(self.scatter):
            return self.scatter
        scale = np.sqrt(diagonal(self.scatter))
        correlation = ratio(self.scatter, scale[..., :, None] * scale[..., None, :])
        return pivoted_cholesky(correlation, 2e-15) * scale[..., None, :]


def complete_cases(columns: Sequence[Array], weights: Array | None) -> tuple[list[Array], Array]:
    """Columns with zeros for their gaps, and weights that are zero wherever any column has one."""
    gaps = [np.isnan(column) for column in columns]
    complete = ~np.logical_or.reduce(np.broadcast_arrays(*gaps))
    filled = [np.where(gap, 0.0, column) for gap, column in zip(gaps, columns, strict=True)]
    return filled, complete * (1.0 if weights is None else weights)


def _never_complete(columns: Sequence[Array], points: Array) -> bool:
    """Whether at each of the flagged points some column has no value at all."""
    empty = [np.isnan(np.fmax.reduce(column, axis=(0, 1))) for column in columns]
    return bool(np.any(np.broadcast_arrays(points & False, *empty), axis=0)[points].all())


def pointwise_products(columns: Sequence[Array]) -> Array:
    """Σ over samples of each pair's product: (cells, samples, points) to (cells, points, k, k)."""
    size = len(columns)
    if size > FEW_COLUMNS:
        stacked = np.stack([column.mT for column in columns], axis=-2)
        return stacked @ stacked.mT
    cells, _, points = columns[0].shape
    products = np.empty((size, size, cells, points))
    for i in range(size):
        for j in range(i + 1):
            products[i, j] = products[j, i] = np.einsum("cnt,cnt->ct", columns[i], columns[j])
    return products.transpose(2, 3, 0, 1)


def _spreads_widely(column: Array, mean: Array) -> bool:
    """Whether a few samples of a long column show that summing it uncentred loses few digits."""
    if column.shape[1] < 256:
        return False
    first = column[:, :8] - mean[:, None]
    return bool((mean**2 <= 10 * np.einsum("cnt,cnt->ct", first, first)).all())


def _sum_samples(column: Array, weights: Array | None) -> Array:
    if weights is None:
        return weighted_sum(np.ones(column.shape[:2]), column)
    return np.einsum("cnt,cnt->ct", *np.broadcast_arrays(column, weights))


def _is_root(scatter: Array) -> bool:
    return scatter.shape[-2] < scatter.shape[-1]


def _shortest(rows: Array) -> Array:
    return rows if _is_root(rows) else rows.mT @ rows
