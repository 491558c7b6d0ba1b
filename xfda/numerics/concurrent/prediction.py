"""A concurrent fit, applied to new samples and read term by term."""

import numpy as np

from xfda.numerics.blocks import Array, Block
from xfda.numerics.concurrent.columns import as_columns, combine, predictor_columns
from xfda.numerics.concurrent.fitting import ConcurrentFit, ConcurrentModel
from xfda.numerics.inference.bands import t_quantile
from xfda.numerics.inference.surfaces import Evaluated, Interval, evaluate_pointwise


def _whole(coef: Array, others: Array | None) -> Array:
    return coef if others is None else np.concatenate([coef, others], axis=1)


def _fitted(coefficients: Array, columns: list[Array]) -> Array:
    """From (cells, columns, points); a row more than there are columns is the intercept."""
    fitted = combine(coefficients.swapaxes(0, 1)[None, -len(columns) :], columns)[0]
    if coefficients.shape[1] > len(columns):
        fitted += coefficients[:, :1]
    return fitted


def predict(model: ConcurrentModel, fit: ConcurrentFit, block: Block) -> Array:
    columns = predictor_columns(as_columns(model.design, fit.states, block))
    return _fitted(_whole(fit.coef, fit.others), columns)


def predict_interval(
    model: ConcurrentModel, fit: ConcurrentFit, block: Block, confidence: float, kind: str
) -> tuple[Array, Array, Array]:
    """Centred on the estimate without the ridge, whose error has no bias."""
    columns = predictor_columns(as_columns(model.design, fit.states, block))
    middle = _fitted(_whole(fit.coef_debiased, fit.others_debiased), columns)
    # The variance is the squared length of [1, columns] times the covariance's root.
    variance, df = np.zeros(middle.shape), fit.df
    for root in np.ascontiguousarray(fit.covariance.root().transpose(3, 0, 2, 1)):
        part = _fitted(root, columns)
        variance += np.square(part, out=part)
    if kind != "mean":
        variance += fit.sigma[:, None] ** 2
        df = fit.residual_df
    half = np.sqrt(variance, out=variance)
    half *= t_quantile(confidence, df)[:, None]
    return _fitted(_whole(fit.coef, fit.others), columns), middle - half, middle + half


def evaluate(
    model: ConcurrentModel,
    fit: ConcurrentFit,
    number: int,
    effect: Array,
    values: Array,
    interval: Interval,
) -> Evaluated:
    """One cell's effect of a function at (inputs, values), without the ridge."""
    design = model.design
    own = design.selecting(number, effect, design.intercept)
    return evaluate_pointwise(
        design.features_at(number, fit.states, values),
        (own @ _whole(fit.coef_debiased, fit.others_debiased)[0]).T,
        fit.covariance.between(own)[0],
        fit.df[0],
        interval,
    )
