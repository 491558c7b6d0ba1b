"""The errors of the coefficient curves, estimated without the ridge so that no bias enters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics import banded
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Samples, Sums
from xfda.numerics.concurrent.columns import centred_columns, combine, influence_of, residuals_of
from xfda.numerics.concurrent.joint import Joint
from xfda.numerics.concurrent.markov import Chain
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.moments import pointwise_products
from xfda.numerics.sandwich import ClusterSums, Correction, leverage_adjusted

LAGS = (1, 2)


@dataclass(frozen=True)
class Errors:
    """Errors of the terms. With an intercept, `covariance` is for predictors less `centre`.

    Attributes
    ----------
    covariance
        (terms, terms, cells, points).
    lagged
        (2, terms, cells, points): each term's covariance with itself one and two points before.
    factor, df
        (terms, cells, points): a correction to each term's variance, and its degrees of freedom.
    """

    centre: Array
    covariance: Array
    lagged: Array
    factor: Array
    df: Array
    n_clusters: Array | None = None

    def variances(self) -> Array:
        return _raw_products(self.covariance, self.centre)


@dataclass(frozen=True)
class Coupling:
    """A joint fit, of predictors less `centre` and a response less `level`."""

    joint: Joint
    chain: Chain
    factor: banded.Cholesky
    centre: Array
    level: Array

    def errors_from(self, band: Array) -> tuple[Array, Array]:
        lagged = [_raw_products(self.joint.blocks(band, lag), self.centre) for lag in LAGS]
        return self.joint.blocks(band, 0), np.stack(lagged)


def _raw_products(covariance: Array, centre: Array) -> Array:
    """The diagonal, with the intercept's entry (if there is one) that for uncentred predictors."""
    own = np.einsum("ii...->i...", covariance).copy()
    if len(covariance) > len(centre):
        contrast = np.concatenate([np.ones_like(centre[:1]), -centre])
        own[0] = (covariance * contrast[:, None] * contrast).sum((0, 1))
    return own


def model_errors(fit: Pointwise, coupling: Coupling | None) -> Errors:
    """For errors that are equal among samples, and independent but for any Markov chain."""
    terms = len(fit.slopes) + fit.intercept
    df = np.broadcast_to(fit.df, (terms, *fit.df.shape))
    if coupling is not None:
        covariance, lagged = coupling.errors_from(coupling.factor.inverse_band())
        return Errors(coupling.centre, covariance, lagged, np.ones(1), df)
    covariance = np.zeros((terms, *df.shape))
    covariance[0, 0] = ratio(1, fit.weight)
    covariance[fit.intercept :, fit.intercept :] = fit.inverse
    lagged = np.zeros((len(LAGS), *df.shape))
    return Errors(fit.centre[:-1], covariance * fit.variance, lagged, np.ones(1), df)


def sandwich_errors(
    samples: Samples, fit: Pointwise, coupling: Coupling | None, unit: Array, clustered: bool
) -> Errors:
    centre = fit.centre[:-1] if coupling is None else coupling.centre
    sums = samples.reduce(partial(_influences, fit, coupling, centre, unit)).total()
    covariance, lagged, shares, squared_shares, n_clusters = sums
    correction = Correction.of(shares, squared_shares, fit.df, clustered)
    overall = ratio(n_clusters, n_clusters - 1, np.nan)[:, None] if clustered else 1.0
    covariance, lagged = covariance * overall, lagged * overall
    if coupling is not None:
        bias, lagged_bias = coupling.errors_from(coupling.joint.bias_covariance())
        covariance, lagged = covariance + bias, lagged + lagged_bias
    factor = correction.factor / overall
    return Errors(
        centre, covariance, lagged, factor, correction.df, n_clusters if clustered else None
    )


def _influences(
    fit: Pointwise, coupling: Coupling | None, centre: Array, unit: Array, block: Block
) -> ClusterSums:
    """How each sample's residuals move the estimate, and its share in each term's variance."""
    columns, weights = centred_columns(block, fit.centre, unit)
    influence, leverage = influence_of(fit, columns)
    if fit.intercept:
        influence.insert(0, np.broadcast_to(ratio(1, fit.weight)[:, None], leverage.shape))
    shares = [raw * raw for raw in _uncentred(influence, fit.centre[:-1])]
    if weights is not None:
        leverage, shares = leverage * weights, [share * weights for share in shares]
    residuals = leverage_adjusted(residuals_of(fit, columns), leverage)
    if coupling is None:
        residuals = residuals if weights is None else residuals * weights
        moves = [own * residuals for own in influence]
    else:
        weights = np.ones((1, 1, 1)) if weights is None else weights
        weighed = weights * coupling.chain.weigh(residuals, (weights > 0) & fit.valid[:, None])
        shifts = fit.centre[:-1] - centre
        scores = [(x + shift[:, None]) * weighed for x, shift in zip(columns, shifts, strict=False)]
        flat = coupling.joint.flat(np.stack([weighed] * fit.intercept + scores))
        moves = list(
            coupling.joint.by_term(coupling.factor.solve(flat.swapaxes(0, 1)).swapaxes(0, 1))
        )
    return ClusterSums.of(block, moves + shares, partial(_summarise, centre))


def _uncentred(values: Sequence[Array], centre: Array) -> list[Array]:
    if len(values) == len(centre):
        return list(values)
    return [values[0] - combine(centre[None], list(values[1:]))[0], *values[1:]]


def _summarise(centre: Array, sums: Sequence[Array]) -> Sums:
    moves, shares = sums[: len(sums) // 2], sums[len(sums) // 2 :]
    cells, clusters, points = moves[0].shape
    lagged = np.zeros((len(LAGS), len(moves), cells, points))
    for term, raw in enumerate(_uncentred(moves, centre)):
        for i, lag in enumerate(LAGS):
            lagged[i, term, :, lag:] = np.einsum("cnt,cnt->ct", raw[..., lag:], raw[..., :-lag])
    totals = np.stack([np.ones(clusters) @ share for share in shares])
    squares = np.stack([np.einsum("cnt,cnt->ct", share, share) for share in shares])
    present = np.count_nonzero(sum(share @ np.ones(points) for share in shares), axis=1)
    covariance = np.moveaxis(pointwise_products(moves), (-2, -1), (0, 1))
    return Sums((covariance, lagged, totals, squares, present))
