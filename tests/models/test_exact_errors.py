"""With se="model" and a given penalty, errors, intervals and tests have dense formulas."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.factories import additive, concurrent, curves, on_curves
from tests.oracles import band_level, dense_posterior, point_kernel, trapezoid_weights
from xfda.kernels import Gaussian, Linear

N, POINTS, LENGTH, LAM = 40, 6, 5.0, 1e-3
KERNELS = [Gaussian(0.4, 1.5), Linear(0.3)]


def assert_limits(limits, centre, half, rtol=1e-4):
    assert_allclose((limits.upper - limits.lower) / 2, half, rtol)
    assert_allclose((limits.upper + limits.lower) / 2, centre, atol=rtol * np.abs(centre).max())


def t_level(confidence, df):
    return stats.t.ppf((1 + confidence) / 2, df)


def samples(n=N, seed=0):
    data = curves(n, POINTS, seed=seed)
    return data.assign_coords(t=LENGTH * data.t)


class Process:
    """The additive model as a Gaussian process: F has the prior covariance σ²K/(nλ).

    Each quantity is a matrix that acts on θ and on F at a list of points. `precision` is each
    sample's, and `weights` those with which means over the samples are taken.
    """

    def __init__(self, data, new, kernel, values, y, precision, weights):
        x, step = data.x.values, 1e-3
        lines = np.repeat(np.asarray(values, float)[:, None], POINTS, axis=1)
        stacked = np.concatenate([x, new.x, x + step, x - step, lines])
        at = np.eye(stacked.size).reshape(*stacked.shape, -1)
        own, unseen, above, below, level = np.split(at, np.cumsum([N, len(new.x), N, N]))
        shares, rule = weights / weights.sum(), trapezoid_weights(data.t)
        parts = {
            "fitted": rule @ own,
            "mean": rule @ unseen,
            "slope": np.tensordot(shares, above - below, 1) / (2 * step * LENGTH),
            "effect": (level - np.tensordot(shares, own, 1)).swapaxes(0, 1) / LENGTH,
            "coef": np.outer([1, 0], shares @ (rule @ own)),
        }
        rows = np.concatenate([part.reshape(-1, stacked.size) for part in parts.values()])
        t = np.tile(data.t / LENGTH, len(stacked))
        scales = kernel.grid_scale, getattr(kernel, "value_scale", None)
        prior = rows @ point_kernel(t, stacked.ravel(), *scales) @ rows.T / (N * LAM)
        z, new_z = (np.column_stack([np.ones(len(d.z)), d.z]) for d in (data, new))
        self.mean, self.covariance = dense_posterior(prior, z, y, precision)
        sizes = [part.size // stacked.size for part in parts.values()]
        picks = np.split(np.eye(2 + len(rows))[2:], np.cumsum(sizes)[:-1])
        self.rows = dict(zip(parts, picks, strict=True))
        for name, fixed in {"fitted": z, "mean": new_z, "coef": np.eye(2)}.items():
            self.rows[name][:, :2] = fixed
        fitted, covariance = self.of("fitted")
        self.df = N - precision @ np.diag(covariance)
        self.variance = precision @ (y - fitted) ** 2 / self.df

    def of(self, name, variance=1.0):
        rows = self.rows[name]
        return rows @ self.mean, variance * rows @ self.covariance @ rows.T

    def with_errors(self, name, variance):
        estimate, covariance = self.of(name, variance)
        return estimate, np.sqrt(np.diag(covariance))


@pytest.fixture(scope="module", params=KERNELS, ids=["gaussian", "linear"])
def least_squares(request):
    """A weighted fit, its dense counterpart, and new samples."""
    data, new = samples(), samples(5, seed=1)
    fit = additive(data, kernel=request.param, lam=LAM, weights="w", se="model")
    w, values = data.w.values / data.w.values.mean(), fit.fda.effect().value
    return fit, Process(data, new, request.param, values, data.y.values, w, w), new


def test_additive_coefficients(least_squares):
    fit, dense, _ = least_squares
    assert_allclose(fit.coef_cov, dense.of("coef", dense.variance)[1], 1e-4)
    coef, se = dense.with_errors("coef", dense.variance)
    assert_allclose(fit.coef_se, se, 1e-4)
    assert_allclose(fit.coef_df, dense.df, 1e-4)
    assert_limits(fit.fda.confint(confidence=0.8), coef, t_level(0.8, dense.df) * se)
    sidak = t_level(np.sqrt(0.8), dense.df)
    assert_limits(fit.fda.confint(confidence=0.8, simultaneous=True), coef, sidak * se)
    table = fit.fda.summary().to_dataframe()[:2]
    assert_allclose(table.std_error, se, 1e-4)
    assert_limits(table, coef, t_level(0.95, dense.df) * se)
    assert_allclose(table.p_value, 2 * stats.t.sf(abs(coef / se), dense.df), 1e-2)


@pytest.mark.parametrize("of", ["effect", "slope"])
def test_additive_surfaces_and_their_bands(least_squares, of):
    fit, dense, _ = least_squares
    found = getattr(fit.fda, of)()
    shape = found[of].shape
    estimate, se = (a.reshape(shape) for a in dense.with_errors(of, dense.variance))
    assert_allclose(found[f"{of}_se"], se, 1e-3)
    assert_limits(fit.fda.confint(of, confidence=0.8), estimate, t_level(0.8, dense.df) * se, 1e-3)

    held = found.support.values.ravel() if of == "effect" else np.ones(POINTS, bool)
    level = band_level(dense.of(of)[1][np.ix_(held, held)], dense.df, 0.9)
    # Both levels are simulated, with errors of 1% and 0.4%.
    band = fit.fda.confint(of, confidence=0.9, simultaneous=True)
    assert_limits(band, estimate, level * se, 0.04)


@pytest.mark.parametrize("kind", ["mean", "observation"])
def test_additive_prediction_intervals(least_squares, kind):
    fit, dense, new = least_squares
    mean, se = dense.with_errors("mean", dense.variance)
    half = t_level(0.8, dense.df) * np.sqrt(se**2 + dense.variance * (kind == "observation"))
    assert_limits(fit.fda.predict_interval(new, kind=kind, confidence=0.8), mean, half)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_other_families_have_the_errors_of_their_last_weighted_fit(family):
    data, new, rng = samples(), samples(5, seed=1), np.random.default_rng(0)
    if family == "binomial":
        link, y = special.logit, rng.binomial(8, special.expit(data.y / 2 - 1))
        options = {"trials": xr.full_like(data.y, 8).rename("trials")}
    else:
        link, y, options = np.log, rng.poisson(np.exp(data.y / 2)), {}
    data["y"] = "sample", y
    fit = additive(data, kernel=KERNELS[1], lam=LAM, se="model", family=family, **options)
    mean = fit.fda.predict(data).values
    expected, precision = (8 * mean, 8 * mean * (1 - mean)) if options else (mean, mean)
    working = link(mean) + (y - expected) / precision
    dense = Process(data, new, KERNELS[1], [0], working, precision, np.ones(N))

    assert_allclose(fit.dispersion, dense.variance, 1e-3)
    assert_allclose(fit.coef_se[1], dense.with_errors("coef", dense.variance)[1][1], 1e-3)
    assert_allclose(fit.fda.slope().slope_se, dense.with_errors("slope", dense.variance)[1], 1e-3)
    eta, se = dense.with_errors("mean", dense.variance)
    limits = link(fit.fda.predict_interval(new, kind="mean"))
    assert_limits(limits, eta, t_level(0.95, dense.df) * se, 1e-3)


class LeastSquares:
    """Ordinary least squares of each column of y."""

    def __init__(self, x, y):
        self.inverse, self.df = np.linalg.inv(x.T @ x), len(x) - x.shape[1]
        self.coef = self.inverse @ x.T @ y
        residuals = y - x @ self.coef
        self.errors = residuals.T @ residuals / self.df
        self.variance = np.diag(self.errors)
        self.se = np.sqrt(np.outer(np.diag(self.inverse), self.variance))

    def interval(self, x, kind, confidence):
        leverage = np.sum(x @ self.inverse * x, axis=1) + (kind == "observation")
        half = t_level(confidence, self.df) * np.sqrt(np.outer(leverage, self.variance))
        return x @ self.coef, half


def test_the_effect_of_a_constant_slope_gets_the_ordinary_f_test():
    data = curves(N, 3, noise=2)
    fit = data.fda.plfm("y", "x", covariates="z", kernel=Linear(np.inf), lam=1e-10, se="model")
    x = np.column_stack([np.ones(N), data.z, data.x.integrate("t")])
    full, null = (LeastSquares(part, data.y.values[:, None]) for part in (x, x[:, :2]))
    statistic = (null.variance * null.df - full.variance * full.df) / full.variance
    assert_allclose(fit.p_effect, stats.f.sf(statistic, 1, full.df), 1e-4)
    assert fit.fda.summary().to_dataframe().p_value["x: any effect"] == fit.p_effect


def test_concurrent_intervals_are_those_of_least_squares_at_each_point():
    data, new = samples(), samples(5, seed=1)
    fit = concurrent(data, lam=5, se="model")
    for point in range(POINTS):
        x, new_x = (np.column_stack([np.ones(len(d.z)), d.x[:, point], d.z]) for d in (data, new))
        dense, at = LeastSquares(x, data.u.values[:, [point]]), {"t": [point]}
        half = t_level(0.8, dense.df) * dense.se
        assert_allclose(fit.coef_se[at], dense.se)
        assert_allclose(fit.fda.slope().slope_se[at], dense.se[1])
        assert_limits(fit.fda.confint(confidence=0.8)[at], dense.coef, half)
        assert_limits(fit.fda.confint("slope", confidence=0.8)[at], dense.coef[1], half[1])
        for kind in ("mean", "observation"):
            limits = fit.fda.predict_interval(new, kind=kind, confidence=0.8)
            assert_limits(limits[at], *dense.interval(new_x, kind, 0.8))


def test_unpenalised_curves_on_curves_have_the_intervals_of_least_squares():
    data, new = samples(), samples(5, seed=1)
    data["x"], new["x"] = (d.x.isel(t=[0, 2, 3, 5]).rename(t="s") for d in (data, new))
    data["u"] = data.u + np.random.default_rng(0).normal(size=data.u.shape).cumsum(1)
    fit = data.fda.function_on_function("u", "x", covariates="z", lam=1e-10, se="model")
    rule = LENGTH * trapezoid_weights(data.s)
    x, new_x = (np.column_stack([np.ones(len(d.z)), d.z, d.x * rule]) for d in (data, new))
    dense = LeastSquares(x, data.u.values)
    assert_allclose(np.vstack([fit.coef_se, fit.fda.slope().slope_se]), dense.se, 1e-4)
    for of, rows in {"coef": slice(2), "slope": slice(2, None)}.items():
        half = t_level(0.8, dense.df) * dense.se[rows]
        assert_limits(fit.fda.confint(of, confidence=0.8), dense.coef[rows], half)
    for kind in ("mean", "observation"):
        limits = fit.fda.predict_interval(new, kind=kind, confidence=0.8)
        assert_limits(limits, *dense.interval(new_x, kind, 0.8))

    level = band_level(np.kron(dense.inverse[2:, 2:], dense.errors), dense.df, 0.9)
    band = fit.fda.confint("slope", confidence=0.9, simultaneous=True)
    assert_limits(band, dense.coef[2:], level * dense.se[2:], 0.04)
    # The band of a coefficient curve comes from a bound, which is nearly tight.
    band = fit.fda.confint(confidence=0.9, simultaneous=True)
    assert_limits(
        band, dense.coef[:2], band_level(dense.errors, dense.df, 0.9) * dense.se[:2], 0.06
    )


@pytest.mark.parametrize("se", ["model", "robust"])
def test_a_band_of_curves_on_curves_touches_zero_at_the_p_value_of_its_term(se):
    data = samples()
    fit = on_curves(data.assign(u=data.u - 0.9 * data.z * data.t / LENGTH), se=se)
    p = fit.fda.summary().to_dataframe().p_value["z"]
    assert 1e-6 < p < 0.9
    band = fit.fda.confint(confidence=1 - p, simultaneous=True).sel(term="z")
    assert (abs(band.upper + band.lower) / (band.upper - band.lower)).max() == pytest.approx(
        1, 0.01
    )
