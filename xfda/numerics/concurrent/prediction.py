"""A concurrent fit, applied to new samples and read term by term."""

import numpy as np

from xfda.numerics.arrays import squared_norm
from xfda.numerics.blocks import Array, Block
from xfda.numerics.concurrent.columns import as_columns, combine, predictor_columns
from xfda.numerics.concurrent.fitting import ConcurrentModel
from xfda.numerics.concurrent.record import ConcurrentFit
from xfda.numerics.engine.model import whole
from xfda.numerics.inference.bands import t_quantile
from xfda.numerics.inference.linear_functions import Linearised
from xfda.numerics.inference.surfaces import Evaluated, Interval, Points, evaluate_pointwise


def _fitted(coefficients: Array, columns: list[Array]) -> Array:
    """From (cells, columns, points); a row more than there are columns is the intercept."""
    fitted = combine(coefficients.swapaxes(0, 1)[None, -len(columns) :], columns)[0]
    if coefficients.shape[1] > len(columns):
        fitted += coefficients[:, :1]
    return fitted


def predict(model: ConcurrentModel, fit: ConcurrentFit, block: Block) -> Array:
    columns = predictor_columns(as_columns(model.design, fit.states, block))
    fitted = _fitted(whole(fit.coef, fit.others), columns)
    if fit.groups is not None:
        fitted += fit.groups.of(model.design.groups, model.design.groups.membership(block))
    return fitted


def linearised(model: ConcurrentModel, fit: ConcurrentFit, block: Block) -> Linearised:
    columns = predictor_columns(as_columns(model.design, fit.states, block))
    fitted = _fitted(whole(fit.coef, fit.others), columns)
    centre = _fitted(whole(fit.coef_debiased, fit.others_debiased), columns)
    return Linearised(fitted, centre, np.stack(np.broadcast_arrays(*columns, fitted)[:-1], -1))


def variance_of_rows(model: ConcurrentModel, fit: ConcurrentFit, rows: Array) -> Array:
    """Of (cells, n, points, columns) rows, without the constant, times the coefficients."""
    return squared_norm(
        np.vecmat(rows, fit.covariance.root()[:, None, :, int(model.design.intercept) :])
    )


def predict_interval(
    model: ConcurrentModel, fit: ConcurrentFit, block: Block, confidence: float, kind: str
) -> tuple[Array, Array, Array]:
    """Centred on the estimate without the ridge, whose error has no bias."""
    columns = predictor_columns(as_columns(model.design, fit.states, block))
    prediction, variance = _fitted(whole(fit.coef, fit.others), columns), np.zeros(())
    if fit.groups is not None:
        membership = model.design.groups.membership(block)
        prediction += fit.groups.of(model.design.groups, membership)
        parts = np.moveaxis(membership.times(fit.groups.loadings), -1, 0)
        columns = [column - part for column, part in zip(columns, parts, strict=True)]
        variance = fit.groups.variance(model.design.groups, membership)
    shrunk = whole(fit.coef_debiased, fit.others_debiased) - whole(fit.coef, fit.others)
    middle = prediction + _fitted(shrunk, columns)
    # The variance is the squared length of [1, columns] times the covariance's root.
    variance, df = variance + np.zeros(middle.shape), fit.df
    for root in np.ascontiguousarray(fit.covariance.root().transpose(3, 0, 2, 1)):
        part = _fitted(root, columns)
        variance += np.square(part, out=part)
    if kind != "mean":
        variance += fit.sigma[:, None] ** 2
        df = fit.residual_df
    half = np.sqrt(variance, out=variance)
    half *= t_quantile(confidence, df)[:, None]
    return prediction, middle - half, middle + half


def evaluate(
    model: ConcurrentModel,
    fit: ConcurrentFit,
    number: int,
    effect: Array,
    values: Points,
    interval: Interval,
) -> Evaluated:
    """One cell's effect of a function, without the ridge."""
    design = model.design
    own = design.selecting(number, effect, design.intercept)
    return evaluate_pointwise(
        design.features_at(number, fit.states, values),
        (own @ whole(fit.coef_debiased, fit.others_debiased)[0]).T,
        fit.covariance.between(own)[0],
        fit.df[0],
        interval,
    )
