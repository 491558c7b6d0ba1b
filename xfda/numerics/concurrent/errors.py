"""The errors of the coefficient curves, estimated without the ridge so that no bias enters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Samples, Sums
from xfda.numerics.concurrent import banded
from xfda.numerics.concurrent.columns import centred_columns, combine, residuals_of
from xfda.numerics.concurrent.joint import Joint
from xfda.numerics.concurrent.markov import Chain
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.inference.sandwich import ClusterSums, Correction
from xfda.numerics.moments import pointwise_products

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
    covariance, lagged = _unscaled_covariance(fit) * fit.variance, np.zeros((len(LAGS), *df.shape))
    return Errors(fit.centre[:-1], covariance, lagged, np.ones(1), df)


def _unscaled_covariance(fit: Pointwise) -> Array:
    """(X′X)⁻¹ for the intercept, if any, and the centred predictors."""
    covariance = np.zeros((*[len(fit.slopes) + fit.intercept] * 2, *fit.weight.shape))
    covariance[0, 0] = ratio(1, fit.weight)
    covariance[fit.intercept :, fit.intercept :] = fit.inverse
    return covariance


def sandwich_errors(
    samples: Samples, fit: Pointwise, coupling: Coupling | None, unit: Array, clustered: bool
) -> Errors:
    """Residuals are too small by n/(n − k) on average, and more so where few samples count.

    Both are corrected after summing, which costs far less than a leverage for every value.
    """
    centre = fit.centre[:-1] if coupling is None else coupling.centre
    sums = samples.reduce(partial(_influences, fit, coupling, unit)).total()
    covariance, lagged, squared_shares, n_clusters = sums
    if coupling is None and fit.intercept:
        covariance[0] *= ratio(1, fit.weight)
        covariance[:, 0] *= ratio(1, fit.weight)
    shares = _raw_products(_unscaled_covariance(fit), fit.centre[:-1])
    correction = Correction.of(shares, squared_shares, fit.df, clustered=True)
    groups = np.maximum(n_clusters[:, None] if clustered else fit.count, 2)
    overall = groups / (groups - 1)
    scale = ratio(fit.count - 1, fit.df) * overall
    covariance, lagged = covariance * scale, lagged * scale
    if coupling is not None:
        bias, lagged_bias = coupling.errors_from(coupling.joint.bias_covariance())
        covariance, lagged = covariance + bias, lagged + lagged_bias
    factor = correction.factor / overall
    if not clustered and coupling is None and (lone := shares**2 < 1.5 * squared_shares).any():
        # A term that rests on one sample fits it exactly, and its residual says nothing.
        found = _raw_products(covariance, centre)
        factor = np.where(lone, np.maximum(ratio(shares * fit.variance, found), factor), factor)
    return Errors(
        centre, covariance, lagged, factor, correction.df, n_clusters if clustered else None
    )


def _influences(
    fit: Pointwise, coupling: Coupling | None, unit: Array, block: Block
) -> ClusterSums:
    """How each sample moves the centred terms and the raw intercept, and its variance shares.

    In a pointwise fit the centred intercept's move is left as it is, Σw times too large.
    """
    columns, weights = centred_columns(block, fit, unit)
    residuals, influence = residuals_of(fit, columns), combine(fit.inverse, columns[:-1])
    if fit.intercept:
        level = combine(-fit.centre[None, :-1], influence)[0]
        level += ratio(1, fit.weight)[:, None]
        influence.insert(0, level)
    if coupling is None:
        residuals = residuals if weights is None else residuals * weights
        moves = [residuals] * fit.intercept + [own * residuals for own in influence]
    else:
        moves = _joint_moves(fit, coupling, columns, residuals, weights)
    for own in influence:
        own *= own if weights is None else own * weights
    return ClusterSums.of(
        block, moves + influence, partial(_summarise, fit.intercept, "cluster" in block.named)
    )


def _joint_moves(
    fit: Pointwise,
    coupling: Coupling,
    columns: list[Array],
    residuals: Array,
    weights: Array | None,
) -> list[Array]:
    weights = np.ones((1, 1, 1)) if weights is None else weights
    weighed = weights * coupling.chain.weigh(residuals, (weights > 0) & fit.valid[:, None])
    shifts = fit.centre[:-1] - coupling.centre
    scores = [(x + shift[:, None]) * weighed for x, shift in zip(columns, shifts, strict=False)]
    flat = coupling.joint.flat(np.stack([weighed] * fit.intercept + scores))
    moves = list(coupling.joint.by_term(coupling.factor.solve(flat.swapaxes(0, 1)).swapaxes(0, 1)))
    if fit.intercept:
        moves.insert(1, moves[0] - combine(coupling.centre[None], moves[1:])[0])
    return moves


def _summarise(intercept: bool, clustered: bool, sums: Sequence[Array]) -> Sums:
    terms = len(sums) // 2
    raw, shares = sums[-2 * terms : -terms], sums[-terms:]
    centred = [sums[0], *raw[1:]] if intercept else raw
    cells, _, points = raw[0].shape
    lagged = np.zeros((len(LAGS), terms, cells, points))
    for term, moves in enumerate(raw):
        for i, lag in enumerate(LAGS):
            lagged[i, term, :, lag:] = np.einsum("cnt,cnt->ct", moves[..., lag:], moves[..., :-lag])
    squares = np.stack([np.einsum("cnt,cnt->ct", share, share) for share in shares])
    present = np.count_nonzero(shares[0].sum(-1), axis=1) if clustered else np.zeros(cells, int)
    return Sums((pointwise_products(centred).transpose(2, 3, 0, 1), lagged, squares, present))
