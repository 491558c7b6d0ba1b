"""A fit to a scalar response, applied to new samples and read term by term."""

from dataclasses import replace

import numpy as np

from xfda.numerics.additive.fitting import AdditiveFit, AdditiveModel
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.engine.coefficients import linear_predictor
from xfda.numerics.families.protocol import Forecast
from xfda.numerics.inference.bands import t_quantile
from xfda.numerics.inference.linear_functions import Linearised
from xfda.numerics.inference.surfaces import Evaluated, Interval, Points, Surface
from xfda.numerics.roots import factor
from xfda.numerics.terms.functional import Functional
from xfda.numerics.terms.protocol import ScalarTerm


def linearised(model: AdditiveModel, fit: AdditiveFit, block: Block) -> Linearised:
    features, eta = _without_levels(model, fit, block)
    return Linearised(eta, eta, _with_constant(features))


def _with_constant(features: Array) -> Array:
    return np.concatenate([np.ones((*features.shape[:2], 1)), features], axis=2)


def _without_levels(model: AdditiveModel, fit: AdditiveFit, block: Block) -> tuple[Array, Array]:
    block = model.completed(fit, block)
    screened = model.design.screen(block, fit.states)
    features = model.design.rows(block, screened, fit.states).values
    eta = linear_predictor(features, fit.coefficients) + block.named.get("offset", 0.0)
    return features, np.where(screened.usable & block.has_covariates, eta, np.nan)


def _linear(model: AdditiveModel, fit: AdditiveFit, block: Block) -> tuple[Array, Array]:
    """The features, and the linear predictor: NaN for a sample that lacks too much."""
    features, eta = _without_levels(model, fit, block)
    if fit.groups is not None:
        eta += fit.groups.of(model.design.groups, model.design.groups.membership(block))
    return features, eta


def predict(model: AdditiveModel, fit: AdditiveFit, block: Block) -> Array:
    return model.family.mean(_linear(model, fit, block)[1])


def variance_of_rows(model: AdditiveModel, fit: AdditiveFit, rows: Array) -> Array:
    """Of (cells, n, [1, columns]) rows times the coefficients."""
    return fit.covariance.of(rows, model.design.prior)


def predict_interval(
    model: AdditiveModel, fit: AdditiveFit, block: Block, confidence: float, kind: str
) -> tuple[Array, Array, Array]:
    features, eta = _linear(model, fit, block)
    family, df = model.family, (fit.df if kind == "mean" else fit.residual_df)[:, None]
    rows = _with_constant(features)
    variance: Array = np.zeros(())
    if fit.groups is not None:
        membership = model.design.groups.membership(block)
        rows -= membership.times(fit.groups.loadings)
        variance = fit.groups.variance(model.design.groups, membership)
    variance = variance + variance_of_rows(model, fit, rows)
    if kind == "mean":
        half = t_quantile(confidence, df) * np.sqrt(variance)
        return family.mean(eta), family.mean(eta - half), family.mean(eta + half)
    forecast = Forecast(eta, variance, fit.sigma[:, None] ** 2, df, block.named.get("trials", 1.0))
    return family.mean(eta), *family.interval(forecast, confidence)


def extrapolation(model: AdditiveModel, block: Block) -> Arrays:
    """The share of a curve's observed domain that lies outside the support; the worst curve's."""
    shares, fit = [], model.schema.read(block.state)
    block = model.completed(fit, block)
    for term, state in zip(model.design.terms, fit.states, strict=False):
        if isinstance(term, Functional):
            curves = term.read(model.design.inputs(term, block))
            values, (low, high) = curves.values, np.moveaxis(state.support[:, None], -1, 0)
            inside, weights = (low <= values) & (values <= high), curves.weights
            weights = term.rule.domain.weights * ~np.isnan(low) if weights is None else weights
            total = np.vecdot(weights, ~np.isnan(values))
            shares.append(1 - ratio(np.vecdot(weights, inside), total, np.nan))
    return {"extrapolation": np.max(shares, axis=0)}


def evaluate(
    model: AdditiveModel,
    fit: AdditiveFit,
    number: int,
    effect: Array,
    values: Points | None,
    interval: Interval,
) -> Evaluated:
    """One cell's effect of a term, or without `values` its slope."""
    design, term, state = model.design, model.design.terms[number], fit.states[number]
    own = design.selecting(number, effect, constant=True)
    coefficients, df = own @ fit.coefficients[0], float(fit.df[0])
    covariance = fit.covariance.between(own[None], design.prior)[0]
    constant, unit = 0.0, np.ones((1, 1))
    if isinstance(term, ScalarTerm):
        assert values is not None
        surface = Surface(
            design.features_at(number, fit.states, values)[None], ((term.size, unit),)
        )
    else:
        assert isinstance(term, Functional)
        live = state.weights[0, :, None] > 0
        unit = np.where(live, 1 / term.length, np.nan)
        interval = replace(interval, within=term.at_patches(interval.within & live))
        if values is None:
            surface = term.slope(state)
        else:
            surface = term.effect(state, values, centred=not term.ragged)
            if not term.ragged and not design.intercept and values.reference is None:
                # The constant whose integral is the curve's mean contribution.
                constant = term.mean_features(state)[0] @ coefficients / state.weights.sum()
    found = surface.evaluate(coefficients, covariance, df, interval)
    level = found.level
    if interval.simultaneous and covariance.any():
        level = np.maximum(level, surface.band_level(factor(covariance), df, interval))
    estimate, error = found.estimate + constant, found.error
    if isinstance(term, Functional):
        estimate, error = term.at_points(estimate), term.at_points(error)
    return Evaluated(estimate * unit, error * unit, level)
