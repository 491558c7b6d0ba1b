"""Least squares and ridge at every grid point, from the moments of [predictors, response]."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.concurrent.penalty import Penalty
from xfda.numerics.concurrent.thin import FEW_DF, nearby_sums
from xfda.numerics.engine.design import Design
from xfda.numerics.engine.solver import COLLINEAR
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.moments import CENTRING_ERROR, Moments


def sweep(matrix: Array, pivots: Iterable[int]) -> tuple[Array, Array]:
    """Regress the other columns of (k, k, ...) cross-products on the `pivots`.

    Afterwards the pivots' block holds minus its inverse, their rows the coefficients, and the rest
    the residuals' cross-products. A pivot that depends on earlier ones is left out, with zeros;
    the second result says which were used.
    """
    swept = matrix.copy()
    used = np.zeros(matrix.shape[1:], bool)
    for j in pivots:
        used[j] = swept[j, j] > COLLINEAR**2 * matrix[j, j]
        reciprocal = ratio(1, swept[j, j] * used[j])
        row = swept[j] * reciprocal
        swept -= swept[j][:, None] * row
        swept[j] = swept[:, j] = row
        swept[j, j] = -reciprocal
    return swept, used


def apply(matrix: Array, vector: Array) -> Array:
    """(i, j, ...) times (j, ...)."""
    return np.einsum("ij...,j...->i...", matrix, vector)


@dataclass(frozen=True)
class Pointwise:
    """The regression at each point, without the ridge.

    Attributes
    ----------
    complete
        Whether every sample was used at every point.
    weight
        The sum of the weights, which have mean 1 over the samples used.
    centre
        (k + 1, cells, points): the means if there is an intercept, or else zeros.
    cross
        The cross-products about `centre`, plus the precision of any `penalty`.
    inverse, slopes, rss
        (X′X)⁻¹, the coefficients, and the residual sum of squares.
    identified
        Which slopes the data determines.
    df
        The residual degrees of freedom; a point with fewer than 1 is not `valid`.
    thin
        The valid points that most samples lack, and that have few degrees of freedom left.
    unit
        The mean of the weights as they were given.
    """

    intercept: bool
    complete: bool
    count: Array
    weight: Array
    centre: Array
    cross: Array
    inverse: Array
    slopes: Array
    rss: Array
    tss: Array
    identified: Array
    df: Array
    valid: Array
    thin: Array
    penalty: Penalty | None
    unit: Array

    @classmethod
    def of(
        cls,
        moments: Moments,
        design: Design,
        unit: Array,
        n_samples: Array,
        thin: Array,
        penalty: Penalty | None,
    ) -> "Pointwise":
        intercept = design.intercept
        mean, weight = np.moveaxis(moments.mean, -1, 0), moments.weight / unit[:, None]
        cross = np.ascontiguousarray(np.moveaxis(moments.cross, (-2, -1), (0, 1))) / unit[:, None]
        k = len(mean) - 1
        varies = np.einsum("ii...->i...", cross) > CENTRING_ERROR**2 * weight * mean**2
        if not varies.all():
            cross *= varies[:, None] & varies
        tss = cross[k, k].copy()
        if not intercept:
            cross += weight * mean[:, None] * mean
        if penalty is not None:
            cross[:k, :k] += penalty.precision
        swept, used = sweep(cross, range(k))
        inverse, slopes = -swept[:k, :k], swept[:k, k]
        return cls(
            intercept=intercept,
            complete=bool((moments.count == n_samples[:, None]).all()),
            count=moments.count,
            weight=weight,
            centre=mean * intercept,
            cross=cross,
            inverse=inverse,
            slopes=slopes,
            rss=np.maximum(swept[k, k] - _penalty(penalty, slopes), 0),
            tss=tss,
            identified=used[:k],
            df=moments.count - used.sum(0) - intercept + _spared(penalty, inverse),
            valid=moments.count > design.n_fixed,
            thin=thin & (moments.count > design.n_fixed),
            penalty=penalty,
            unit=unit,
        )

    @cached_property
    def variance(self) -> Array:
        """At a thin point, pooled with the nearest residuals."""
        variance, cells = ratio(self.rss, self.df), self.thin.any(-1)
        if cells.any():
            own = (np.stack([self.rss, self.df]) * self.valid)[:, cells]
            nearby = ratio(*nearby_sums(own, own[1], np.full(cells.sum(), 2 * FEW_DF)))
            variance[cells] = np.where(self.thin[cells], nearby, variance[cells])
        return variance

    @property
    def borrowed_df(self) -> Array:
        """What that adds: less than the residuals pooled, which may repeat a few samples."""
        return FEW_DF * self.thin

    @property
    def aliased(self) -> Array:
        """The points where a predictor varies, but only as others do."""
        varies = np.einsum("ii...->i...", self.cross)[:-1] > 0
        return (varies & ~self.identified).any(0)

    @cached_property
    def whitener(self) -> Array:
        """(cells, points, columns, columns): makes [1, centred predictors] orthonormal."""
        first = int(self.intercept)
        whitener = np.zeros((*[first + len(self.slopes)] * 2, *self.weight.shape))
        whitener[0, 0] = ratio(1, np.sqrt(self.weight))
        whitener = np.moveaxis(whitener, (0, 1), (-2, -1))
        inverse = np.moveaxis(self.inverse, (0, 1), (-2, -1))
        whitener[..., first:, first:] = Covariance.dense(inverse).root()
        return whitener

    def whitened(self, matrix: Array) -> Array:
        """σ² times a (k, k, cells, 1) matrix of the penalty, in the `whitener`'s coordinates."""
        slopes = self.whitener[..., self.intercept :, :]
        inner = slopes.mT @ np.moveaxis(matrix, (0, 1), (-2, -1)) @ slopes
        return self.variance[..., None, None] * inner

    def meat(self) -> Array:
        """The covariance of the whitened scores, if errors are independent and alike."""
        meat = np.multiply.outer(np.eye(self.whitener.shape[-1]), self.variance)
        meat = np.moveaxis(meat, (0, 1), (-2, -1))
        return meat if self.penalty is None else meat - self.whitened(self.penalty.precision)

    def ridge(self, penalties: Array) -> tuple[Array, Array]:
        """The slopes under (k, cells, points or 1) penalties, and their degrees of freedom."""
        k = len(self.slopes)
        matrix = self.cross.copy()
        np.einsum("ii...->i...", matrix)[:k] += penalties
        swept, used = sweep(matrix, range(k))
        edf = used[:k] + penalties * np.einsum("ii...->i...", swept)[:k]
        return swept[:k, k], edf.sum(0) + self.intercept - _spared(self.penalty, -swept[:k, :k])

    def with_intercept(self, slopes: Array) -> Array:
        """The terms' coefficients: the best intercept for these slopes, if any, then the slopes."""
        if not self.intercept:
            return slopes
        level = self.centre[-1] - (self.centre[:-1] * slopes).sum(0)
        return np.concatenate([level[None], slopes])

    def rss_at(self, coefficients: Array) -> Array:
        slopes = coefficients[self.intercept :]
        step = slopes - self.slopes
        rss = self.rss + (step * apply(self.cross[:-1, :-1], step)).sum(0)
        rss += _penalty(self.penalty, self.slopes) - _penalty(self.penalty, slopes)
        if self.intercept:
            rss += self.weight * (coefficients[0] - self.with_intercept(slopes)[0]) ** 2
        return rss


def _penalty(penalty: Penalty | None, slopes: Array) -> Array | float:
    return 0 if penalty is None else (slopes * apply(penalty.precision, slopes)).sum(0)


def _spared(penalty: Penalty | None, inverse: Array) -> Array | float:
    """The degrees of freedom that the penalty leaves to the residuals."""
    return 0 if penalty is None else (penalty.precision * inverse).sum((0, 1))
