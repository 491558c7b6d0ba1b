"""A fit to curves, applied to new samples and read term by term."""

from dataclasses import replace

import numpy as np

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Block
from xfda.numerics.engine.model import whole
from xfda.numerics.function_on_function.fitting import CurveFit, CurveModel, fixed_covariance
from xfda.numerics.inference.bands import t_quantile
from xfda.numerics.inference.linear_functions import Linearised
from xfda.numerics.inference.surfaces import (
    Evaluated,
    Interval,
    Points,
    Surface,
    evaluate_pointwise,
)
from xfda.numerics.roots import symmetric_root
from xfda.numerics.terms.integrals import Integral, Whole, Window

BAND_POINTS = 32
"""Along each side of a slope, for its band: about two for each basis function."""
RANGE_POINTS = 400
"""Along s, for a whole surface's mean and range. Its functions are so smooth that these give them
to about four digits, in memory that is linear in the response's length."""


def _fitted(model: CurveModel, fit: CurveFit, block: Block) -> tuple[Array, Array]:
    """The rows, and the prediction: NaN for a sample that lacks too much."""
    design = model.design
    screened = design.screen(block, fit.states)
    rows = design.rows(block, screened, fit.states).values
    fitted = model.fitted(fit, rows)
    if fit.groups is not None:
        fitted += fit.groups.of(design.groups, design.groups.membership(block))
    seen = ~np.isnan(fit.states[-1].mean_curve[:, None])
    return rows, np.where(
        (screened.usable & block.has_covariates)[..., None] & seen, fitted, np.nan
    )


def predict(model: CurveModel, fit: CurveFit, block: Block) -> Array:
    return _fitted(model, fit, block)[1]


def linearised(model: CurveModel, fit: CurveFit, block: Block) -> Linearised:
    rows, fitted = _fitted(model, replace(fit, groups=None), block)
    return Linearised(fitted, fitted + model.design.fixed_columns(rows) @ _taken(fit), rows)


def _taken(fit: CurveFit) -> Array:
    """What smoothing took from the coefficient curves."""
    return whole(fit.coef_debiased, fit.others_debiased) - whole(fit.coef, fit.others)


def _variance(model: CurveModel, fit: CurveFit, fixed: Array, rows: Array) -> Array:
    projected = rows[..., model.design.n_covariates :] - fixed @ fit.loadings
    variance = fit.fixed.of(fixed[:, None]).mT
    for cell, covariance in enumerate(fit.covariance.matrix()):
        local = model.surfaces.local(projected[cell]).swapaxes(0, 1)
        forms = np.vecdot(local @ model.surfaces.at_each_time(covariance), local)
        variance[cell] += np.maximum(forms, 0).T * fit.scale[cell] ** 2
    return variance


def variance_of_rows(model: CurveModel, fit: CurveFit, rows: Array) -> Array:
    """Of (cells, n, columns) rows, without the constant, times the coefficients."""
    fixed = model.design.fixed_columns(rows)
    fixed[..., : int(model.design.intercept)] = 0
    return _variance(model, fit, fixed, rows)


def predict_interval(
    model: CurveModel, fit: CurveFit, block: Block, confidence: float, kind: str
) -> tuple[Array, Array, Array]:
    """The errors of the fixed columns, and of the scores less their regression on those, add.

    The interval is centred on α and θ before smoothing, whose errors have no bias.
    """
    rows, fitted = _fitted(model, fit, block)
    variance, df = np.zeros(()), fit.df
    if fit.groups is not None:
        membership = model.design.groups.membership(block)
        rows -= membership.times(fit.groups.loadings)
        variance = fit.groups.variance(model.design.groups, membership)
    fixed = model.design.fixed_columns(rows)
    variance = variance + _variance(model, fit, fixed, rows)
    if kind != "mean":
        variance, df = variance + fit.sigma[:, None] ** 2, fit.residual_df
    half = t_quantile(confidence, df)[:, None, None] * np.sqrt(variance)
    middle = fitted + fixed @ _taken(fit)
    return fitted, middle - half, middle + half


def evaluate(
    model: CurveModel,
    fit: CurveFit,
    number: int,
    effect: Array,
    values: Points | Array | None,
    interval: Interval,
    points: Array | slice = slice(None),
) -> Evaluated:
    """One cell's surface of a term: (times, values) at (inputs, values), or (times, points).

    A stationary slope is given at the (1, lags) `values`, as if at one time. Slopes are per unit
    of their curve's domain [0, 1]. Any other slope is given at these of its curve's `points`.
    """
    design, surfaces, term = model.design, model.surfaces, model.design.terms[number]
    v, df = surfaces.v, float(fit.df[0])
    known = ~np.isnan(fit.states[-1].mean_curve[0, :, None])
    scale, damping = fit.scale[0, :, None], fit.damping[0, :, None]
    if isinstance(term, Window) and isinstance(values, np.ndarray):
        across, v, known = term.at_lags(values), v[:1], np.ones((1, 1), bool)
        scale = damping = np.ones((1, 1))
    elif isinstance(term, Integral):
        across, effect = term.functions()[:, points], np.eye(term.basis.rank)
        known = known & ~np.isnan(fit.states[number].mean_curve[0, points])
    else:
        assert isinstance(values, Points)
        across = design.features_at(number, fit.states, values)[None]
    if not term.prior:
        rows = design.selecting(number, effect, design.intercept)[:, : design.n_fixed]
        covariance = fixed_covariance(
            surfaces, rows, fit.covariance, fit.fixed, fit.loadings, fit.scale
        )
        dfs = np.where(known[:, 0], df, np.nan)
        curves = rows @ whole(fit.coef_debiased, fit.others_debiased)[0]
        return evaluate_pointwise(across[0], curves.T, covariance, dfs, interval)

    own = surfaces.columns[[t.name for t in surfaces.terms].index(term.name)]
    coefficients, covariance = fit.coefficients[0, own], fit.covariance.matrix(own)[0]
    if term.by is not None:
        combination = np.kron(effect, np.eye(v.shape[1]))
        coefficients, covariance = (
            combination @ coefficients,
            combination @ covariance @ combination.T,
        )
    surface = Surface(across, ((across.shape[2], v),))
    found = surface.evaluate(coefficients, covariance, df, interval)
    level = found.level
    if interval.simultaneous:
        if values is None:
            times, few = (_thinned(size) for size in surface.shape)
            across = across[times if len(across) > 1 else [0]][:, few]
            surface = Surface(across, ((across.shape[2], v[times]),))
        level = max(level, surface.band_level(symmetric_root(covariance), df, interval))
    estimate, error = np.where(
        known, [found.estimate * scale * damping, found.error * scale], np.nan
    )
    return Evaluated(estimate, error, level)


def slope_range(model: CurveModel, fit: CurveFit, number: int, lags: Array | None) -> Array:
    """One cell's mean, least and greatest slope, and its mean error, where it is estimated.

    `lags` are those of a stationary slope.
    """
    term = model.design.terms[number]
    assert isinstance(term, Integral)
    points, values = np.arange(len(term.domain.points)), None if lags is None else lags[None]
    if isinstance(term, Whole) and len(points) > RANGE_POINTS:
        points = np.unique(term.domain.points.searchsorted(np.linspace(0, 1, RANGE_POINTS)))
        points = points[points < len(term.domain.points)]
    found = evaluate(model, fit, number, np.eye(0), values, Interval(0.95, False), points)
    if lags is None:
        along = replace(term.domain, points=term.domain.points[points])
        area = np.outer(model.surfaces.domain.weights, along.weights)
    else:
        area = Domain(np.linspace(0, 1, len(lags))).weights[None]
    if not (known := found.error > 0).any():
        return np.full(4, np.nan)
    slope, error, area = found.estimate[known], found.error[known], area[known] / area[known].sum()
    return np.array([slope @ area, slope.min(), slope.max(), error @ area])


def _thinned(size: int) -> Array:
    return np.unique(np.linspace(0, size - 1, BAND_POINTS).round().astype(int))
