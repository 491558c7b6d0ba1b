"""Discrete lags read back as they were put in, and long grids stay within their limits."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

import xfda
from tests.benchmarks.function_on_function import MODELS, simulate, true_slope
from xfda import function_on_function

TRUE = {0: 1.0, 1: -0.5, 3: 0.7}


def lagged(points, true=TRUE, *, wraps=False, n=60):
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.standard_normal((n, len(points))), {"t": points}, ["n", "t"], "x")
    y = sum(b * (x.roll(t=k) if wraps else x.shift(t=k, fill_value=0)) for k, b in true.items())
    return (y + rng.normal(0, 0.01, y.shape)).rename("y"), x


def kernel(y, x, **options):
    fit = function_on_function(y, x, sample_dims="n", stationary=True, se="model", **options)
    return xfda.slope(fit).slope


def assert_reads(slope, step, true=TRUE):
    expected = [true.get(round(lag / step), 0) for lag in slope.lag.values]
    assert np.count_nonzero(expected) >= len(true)
    np.testing.assert_allclose(slope * step, expected, atol=0.005)


@pytest.mark.parametrize(
    ("points", "lags", "step"),
    [
        (np.arange(20), (0, 3), 1),
        (np.arange(20), (-0.4, 3.6), 1),
        (np.arange(20), (-2, np.inf), 1),
        (np.arange(20), None, 1),
        (np.arange(20, dtype="f4") / 10 + 7, (0, 0.3), 0.1),
        (xr.date_range("2000", periods=20, freq="6h"), ("0h", "18h"), 0.25),
        (xr.date_range("2000", periods=25, freq="MS"), ("0D", "90D"), 731 / 24),
    ],
)
def test_discrete_lags_read_back(points, lags, step):
    assert_reads(kernel(*lagged(points), lags=lags), step)


@pytest.mark.parametrize(("count", "lags"), [(12, (0, 3)), (12, (0, 12)), (12, None), (7, None)])
def test_they_read_back_round_a_cycle(count, lags):
    assert_reads(kernel(*lagged(np.arange(count), wraps=True), lags=lags, period=count), 1)


def test_they_read_back_ahead_and_at_the_ends_of_a_long_window():
    true = {-2: 0.3, 0: 1.0, 70: -0.4}
    assert_reads(kernel(*lagged(np.arange(90), true), lags=(-2, 70)), 1, true)


def test_they_read_back_where_the_response_has_other_points():
    y, x = lagged(np.arange(30))
    y = y.isel(t=slice(6, None, 2)).rename(t="u")
    assert_reads(kernel(y, x, lags=(0, 3)), 1)
    later = kernel(y.assign_coords(u=y.u + 0.5), x, lags=(0.5, 3.5))
    assert_reads(later.assign_coords(lag=later.lag - 0.5), 1)


def test_a_point_that_the_grid_skips_is_interpolated():
    _, x = lagged(np.arange(20))
    x = x.drop_sel(t=[5, 11, 12])
    whole = x.interp(t=np.arange(20))
    y = sum(b * whole.shift(t=k, fill_value=0) for k, b in TRUE.items()).sel(t=x.t).rename("y")
    assert_reads(kernel(y, x, lags=(0, 3)), 1)


@pytest.mark.parametrize(("last", "wraps"), [(3, False), (3, True), (19, False)])
def test_a_surface_holds_each_lags_coefficient_and_gives_the_predictions(last, wraps):
    true = TRUE if last == 3 else {0: 1.0}
    y, x = lagged(2 * np.arange(20), true, wraps=wraps)
    period = 40 if wraps else None
    fit = function_on_function(y, x, dim="t", lags=(0, 2 * last), period=period, se="model")
    slope = xfda.slope(fit).slope
    lag = (slope.t - slope.t_2) // 2 % (20 if wraps else 1000)
    expected = sum(b * (lag == k) for k, b in true.items())
    assert abs(2 * slope - expected).max() < 0.02
    rebuilt = fit.coef.sel(term="intercept", drop=True) + 2 * slope.dot(x.rename(t="t_2"))
    assert abs(rebuilt - xfda.predict(fit, x)).max() < 1e-9


@pytest.mark.parametrize(
    ("lag_rule", "inside"), [("sum", slice(1, -1)), ("trapezoid", slice(None))]
)
def test_a_continuous_kernel_is_recovered(lag_rule, inside):
    data = simulate("stationary", 500, np.random.default_rng(0), points=(51, 51))
    options = MODELS["stationary"] | {"covariates": data.z, "se": "model", "lag_rule": lag_rule}
    slope = xfda.slope(function_on_function(data.y, data.x, **options)).slope[inside]
    true = true_slope("stationary", 0, slope.lag)
    assert ((slope - true) ** 2).sum() < 0.06**2 * (true**2).sum()


def test_a_huge_surface_is_summarised_without_being_built():
    rng = np.random.default_rng(0)
    y, x = (xr.DataArray(rng.standard_normal((12, 5100)), dims=["n", dim]) for dim in "ts")
    fit = function_on_function(y, x, se="model")
    tracemalloc.start()
    xfda.summary(fit)
    with pytest.raises(ValueError, match="limit is 25,000,000"):
        xfda.confint(fit, "slope")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5100**2 * 8


def test_the_summary_of_a_long_curve_is_that_of_its_whole_slope():
    data = simulate("surface", 60, np.random.default_rng(0), points=(900, 8))
    fit = function_on_function(data.y, data.x, se="model")
    row, found = xfda.summary(fit).to_dataframe().loc["x"], xfda.slope(fit)
    means = found.integrate(["s", "t"])
    expected = means.slope, found.slope.min(), found.slope.max(), means.slope_se
    np.testing.assert_allclose(row[:4], expected, atol=1e-3)
