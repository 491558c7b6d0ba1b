import tracemalloc

import dask.array
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xfda
from tests.benchmarks.function_on_function import MODELS, simulate, study
from xfda.models.function_on_function import function_on_function

NO_PENALTY = 1e-9
each_model = pytest.mark.parametrize("model", list(MODELS))


def small(model="surface", n=60, points=(7, 6), seed=0):
    return simulate(model, n, np.random.default_rng(seed), points=points)


def fitted(data, model="surface", **options):
    return function_on_function(data.y, data.x, covariates=data.z, **MODELS[model], **options)


def assert_same(first, second, rtol=1e-6):
    for a, b in ((first, second), (xfda.slope(first), xfda.slope(second))):
        for name in {"coef", "coef_se", "sigma", "r2", "slope", "slope_se"} & set(a):
            np.testing.assert_allclose(a[name], b[name], atol=rtol * float(abs(b[name]).max()))


def trapezoid(points):
    return np.trapezoid(np.eye(len(points)), points)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("se", ["model", "robust", "cluster"])
def test_without_a_penalty_it_is_a_regression_at_each_time(intercept, se):
    data = small(n=120, points=(5, 6)).assign_coords(s=[10, 11, 13, 16, 17])
    w = np.random.default_rng(1).uniform(0.5, 2, 120)
    errors = {"cluster": data.group} if se == "cluster" else {"se": se}
    weights = xr.DataArray(w, dims="sample")
    fit = fitted(data, lam=NO_PENALTY, intercept=intercept, weights=weights, **errors)

    root, q = np.sqrt(w / w.mean())[:, None], 1 + intercept
    design = np.column_stack([np.ones(120), data.z, data.x * trapezoid(data.s.values)])
    design, y = design[:, 2 - q :] * root, data.y.values * root
    inverse, df = np.linalg.pinv(design), 120 - design.shape[1]
    residuals = y - design @ inverse @ y
    variance = (residuals**2).sum(0) / df
    moves = inverse.T[..., None] * residuals[:, None] * np.sqrt(120 / df)
    if se == "cluster":
        moves = moves.reshape(4, 30, *moves.shape[1:]).sum(0) * np.sqrt(30 / 29)
    error = np.sqrt(np.outer((inverse**2).sum(1), variance) if se == "model" else (moves**2).sum(0))

    slope = xfda.slope(fit)
    np.testing.assert_allclose(np.vstack([fit.coef, slope.slope]), inverse @ y, atol=1e-6)
    np.testing.assert_allclose(fit.sigma**2, variance, rtol=1e-6)
    # The sandwiches differ in their small-sample corrections.
    rtol = 1e-6 if se == "model" else 0.04
    np.testing.assert_allclose(np.vstack([fit.coef_se, slope.slope_se]), error, rtol=rtol)
    if se == "model":
        limits = xfda.predict_interval(fit, data, kind="mean")
        leverage = np.diag(design @ inverse)[:, None] / root**2
        half = xfda.confint(fit).upper[0, 0] - fit.coef[0, 0]
        expected = float(half / fit.coef_se[0, 0]) * np.sqrt(leverage * variance)
        np.testing.assert_allclose(limits.upper - limits.prediction, expected, rtol=1e-6)


def test_a_long_response_keeps_its_exact_sums_of_squares():
    data = small(n=200, points=(4, 90))
    fit = fitted(data.chunk(sample=70))
    squares = (xfda.residuals(fit, data) ** 2).sum("sample")
    np.testing.assert_allclose(fit.r2, 1 - squares / (200 * data.y.var("sample")), atol=1e-10)


@pytest.mark.parametrize("period", [None, 12])
@pytest.mark.parametrize("lag_rule", ["sum", "trapezoid"])
def test_a_stationary_fit_is_a_distributed_lag_regression(period, lag_rule):
    rng = np.random.default_rng(0)
    x, y = (xr.DataArray(rng.standard_normal((40, 12)), dims=["n", "t"], name=v) for v in "xy")
    y = y + x.roll(t=1)
    fit = function_on_function(
        y,
        x,
        dim="t",
        lags=(0, 2),
        stationary=True,
        lag_rule=lag_rule,
        lam=NO_PENALTY,
        period=period,
    )
    end = 1.0 if lag_rule == "sum" else 0.5
    rule, weights = np.tile([end, 1, end], (12, 1)), np.ones(12)
    if period is None:
        rule[:2], weights = [[2 * end - 1, 0, 0], [end, end, 0]], trapezoid(np.arange(12))
    design = np.stack([(x - x.mean("n")).roll(t=lag) for lag in range(3)], axis=-1) * rule
    rows = (design * np.sqrt(weights)[:, None]).reshape(-1, 3)
    expected = np.linalg.lstsq(rows, (y.values * np.sqrt(weights)).ravel())[0]
    slope = xfda.slope(fit).slope
    assert slope.lag.values.tolist() == [0, 1, 2]
    np.testing.assert_allclose(slope, expected, atol=1e-6)


def test_a_historical_fit_regresses_each_time_on_its_window():
    rng = np.random.default_rng(0)
    x, y = (xr.DataArray(rng.standard_normal((50, 5)), dims=["n", "t"], name=v) for v in "xy")
    fit = function_on_function(y, x, sample_dims="n", lags=(0, 2), lam=NO_PENALTY)
    expected = np.zeros((5, 5))
    for t in range(5):
        s = np.arange(max(t - 2, 0), t + 1)
        design = np.column_stack([np.ones(50), x[:, s]])
        expected[s, t] = np.linalg.lstsq(design, y[:, t])[0][1:]
    slope = xfda.slope(fit).slope
    assert slope.dims == ("t_2", "t")
    np.testing.assert_allclose(slope, expected, atol=1e-5)


@each_model
def test_the_slope_is_recovered_better_as_samples_grow(model):
    few, many = (study(model, n, 1, bands=False).error for n in (50, 4000))
    assert many < min(0.6 * few, 0.15)


@pytest.mark.parametrize(("errors", "se"), [("independent", "model"), ("clustered", "robust")])
@pytest.mark.slow
def test_intervals_cover_although_errors_are_correlated_along_t(errors, se):
    found = study("surface", 150, 40, errors, se, bands=False, points=(25, 8))
    assert min(found.slope, found.coef, found.mean, found.observation) > 0.88


def test_smooth_errors_are_not_taken_for_an_effect():
    data = small(n=100, points=(30, 200))
    noise = np.random.default_rng(3).standard_normal((100, 2)) @ np.vander(data.t, 2).T
    fit = function_on_function(data.y.copy(data=noise), data.x, se="model")
    assert fit.edf < 5


@each_model
@settings(max_examples=2)
@given(st.floats(-6, 6), st.floats(-6, 6), st.floats(0.1, 400), st.integers(9, 50))
def test_units_offsets_direction_and_chunks_change_nothing(model, log_x, log_y, length, chunk):
    data, a, b = small(model, points=(12, 45)), 10**log_x, -(10**log_y)
    other = data.assign(x=a * (data.x + 1e4), y=b * (data.y + 1e4), z=data.z + 1e4)
    other = other.assign_coords(s=data.s * length + 5, t=data.t * length + 5)
    other = other.isel(s=slice(None, None, -1), t=slice(None, None, -1)).chunk(sample=chunk)
    options = {
        k: np.multiply(v, length).tolist() if k == "lags" else v for k, v in MODELS[model].items()
    }
    first = fitted(data, model)
    second = function_on_function(other.y, other.x, covariates=other.z, **options)
    slope = xfda.slope(second)
    slope = slope.sortby(list(slope.dims)) * (a * length)
    np.testing.assert_allclose(slope.slope / b, xfda.slope(first).slope, atol=1e-4)
    np.testing.assert_allclose(slope.slope_se / -b, xfda.slope(first).slope_se, atol=1e-4)
    np.testing.assert_allclose(second.coef_se[1, ::-1] / -b, first.coef_se[1], rtol=1e-5)
    np.testing.assert_allclose(second.lam, first.lam, rtol=1e-4)


def test_a_weight_of_zero_or_a_missing_covariate_leaves_a_sample_out():
    data = small()
    kept, expected = data["sample"] >= 10, fitted(data.isel(sample=slice(10, None)))
    assert_same(fitted(data, weights=7.0 * kept), expected)
    fit = fitted(data.assign(z=data.z.where(kept)))
    assert_same(fit, expected)
    assert fit.n_dropped == 10


def test_its_own_penalty_refits():
    data = small()
    fit = fitted(data, lam="gcv")
    xr.testing.assert_allclose(
        xfda.predict(fitted(data, lam=fit.lam), data), xfda.predict(fit, data)
    )


@pytest.mark.parametrize("model", ["surface", "stationary"])
def test_gaps_are_filled_or_dropped_and_unseen_points_stay_empty(model):
    data = small(model, points=(20, 20))
    data.x[:5, 7] = data.y[5:8, 3] = data.x[9, :10] = data.x[:, -1] = data.y[:, 0] = np.nan
    with pytest.warns(UserWarning, match="1 sample"):
        fit = fitted(data, model)
    assert (fit.n_obs, fit.n_filled, fit.n_dropped_curves) == (59, 8, 1)
    missing = (data["sample"] == 9) | (data.t == 0)
    np.testing.assert_array_equal(xfda.predict_interval(fit, data).upper.isnull(), missing)
    np.testing.assert_array_equal(fit.coef_se.isnull().any("term"), data.t == 0)
    if model == "surface":
        np.testing.assert_array_equal(xfda.slope(fit).slope.isnull(), (data.s == 1) | (data.t == 0))


@pytest.mark.parametrize("compute", [True, False])
@pytest.mark.filterwarnings("ignore:1 cell.*no fit")
def test_cells_are_fitted_on_their_own(compute):
    parts = [small(seed=seed) for seed in range(4)]
    parts[1]["y"] = parts[1].y * np.nan
    parts[2]["z"] = parts[2].z * 0
    data = xr.concat([part[["x", "y", "z"]] for part in parts], "site")
    fit = fitted(data, sample_dims="sample", compute=compute)
    assert (fit.coef.chunks is None) == compute
    fit = fit.compute()
    assert fit.status.values.tolist() == [0, 1, 2, 0]
    assert_same(fit.isel(site=3), fitted(parts[3]))
    assert xfda.predict_interval(fit, data).lower.isnull().any(["sample", "t"]).values.sum() == 2
    assert xfda.summary(fit).to_dataframe().p_value.notna().sum() == 6


@pytest.mark.parametrize(("se", "reads"), [("robust", 3), ("model", 2)])
def test_the_data_is_read_at_most_three_times(se, reads):
    data, loads = small(), []

    def load(values):
        loads.append(1)
        return values

    lazy = dask.array.from_array(data.x.values, (20, -1)).map_blocks(load, meta=np.empty((0, 0)))
    data["x"] = data.x.copy(data=lazy)
    fit = fitted(data, se=se)
    assert xfda.predict(fit, data).chunks is not None
    assert len(loads) == 3 * reads


def test_memory_is_linear_in_the_grids_without_lags():
    rng = np.random.default_rng(0)
    y, x = (xr.DataArray(rng.standard_normal((30, 5000)), dims=["n", dim]) for dim in "ts")
    tracemalloc.start()
    function_on_function(y, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000**2 * 8 / 4
    with pytest.raises(ValueError, match="limit is 2,000"):
        function_on_function(y, x, lags=(0, 3))


@pytest.mark.parametrize("model", ["surface", "stationary"])
def test_degenerate_data_gives_the_plain_answer(model):
    data = small(model, points=(20, 6))
    flat = fitted(data.assign(x=data.x * 0 + 3), model)
    assert (xfda.slope(flat).slope == 0).all()
    constant = fitted(data.assign(y=data.y * 0 + 3), model)
    np.testing.assert_allclose(xfda.predict(constant, data), 3)
    exact = data.assign(y=xfda.predict(fitted(data, model), data))
    assert abs(xfda.residuals(fitted(exact, model), exact)).max() < 1e-3


def test_dims_are_inferred_where_they_can_be():
    data = small(points=(6, 6))
    y, x = data.y, data.x.rename(s="t")
    expected = function_on_function(y, data.x)
    for hint in ({"dim": "t"}, {"response_dim": "t"}, {"sample_dims": "sample"}):
        assert_same(function_on_function(y, x, **hint), expected)
    assert_same(function_on_function(y, x, covariates=data.z), fitted(data))
    with pytest.raises(ValueError, match="Set response_dim="):
        function_on_function(y, x)
    by_site = function_on_function(y.expand_dims(site=2), x, sample_dims="sample")
    assert by_site.coef.dims == ("site", "term", "t")


def test_lags_are_durations_on_time_axes_of_any_origin_and_unit():
    data = small("stationary", points=(13, 6))
    s, t = np.arange(13) * 6, 40 + np.arange(6) * 6
    start = np.datetime64("2020-01-01T00", "s")
    hours = data.assign_coords(s=s, t=t)
    dates = data.assign_coords(s=start + s.astype("m8[h]"), t=start + t.astype("m8[h]"))
    expected = function_on_function(hours.y, hours.x, lags=(0, 18), stationary=True)
    fit = function_on_function(dates.y, dates.x, lags=("0h", "18h"), stationary=True)
    slope = xfda.slope(fit).slope
    assert slope.lag.attrs["units"] == "day"
    np.testing.assert_allclose(slope.lag, [0, 0.25, 0.5, 0.75])
    np.testing.assert_allclose(slope / 24, xfda.slope(expected).slope, rtol=1e-5)
    with pytest.raises(ValueError, match="different kinds"):
        function_on_function(hours.y, dates.x, lags=(0, 1))


@pytest.mark.parametrize("options", [{}, {"lags": (-3, 7)}, {"stationary": True}])
def test_a_cycle_may_start_anywhere(options):
    data = small(points=(24, 24)).assign_coords(s=np.arange(24), t=np.arange(24))
    turned = data.roll(s=5, t=5)
    first, second = (
        xfda.predict(function_on_function(d.y, d.x, period=24, se="model", **options), d)
        for d in (data, turned)
    )
    np.testing.assert_allclose(first.roll(t=5), second, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": 3}, "must be a pair"),
        ({"lags": (0.2, 0.2)}, "first < last"),
        ({"lags": (2, 3)}, "reaches no part"),
        ({"lags": (0, "1h")}, "must be a number"),
        ({"lags": (0, np.inf), "period": 2}, "more than the period"),
        ({"lags": {"w": (0, 1)}}, "lags names"),
        ({"lag_rule": "simpson"}, "must be one of"),
        ({"lam": "loo"}, "must be one of"),
        ({"lam": 0}, "positive number"),
        ({"response_dim": "u"}, "has no dim 'u'"),
        ({"dim": "t"}, "has no dim 't'"),
    ],
)
def test_bad_options_are_refused(options, message):
    data = small()
    with pytest.raises(ValueError, match=message):
        function_on_function(data.y, data.x, **options)


def test_bad_data_is_refused():
    data = small()
    with pytest.raises(ValueError, match="use plafm"):
        function_on_function(data.z, data.x)
    with pytest.raises(ValueError, match="different grids"):
        function_on_function(data.y, data.x.rename(s="t"), dim="t")
    with pytest.raises(ValueError, match="the slope uses itself"):
        function_on_function(data.y, data.x.rename(s="lag"), stationary=True)
    with pytest.raises(ValueError, match="Too few samples"):
        fitted(data.isel(sample=slice(4)))
    with pytest.raises(ValueError, match="'z' is constant"):
        fitted(data.assign(z=data.z * 0))
    data = small(points=(30, 30))
    with pytest.raises(ValueError, match="limit is 1,500"):
        function_on_function(data.y, [data.x] * 8)


def test_adelaide_is_predicted_as_well_as_by_refund(shared_data):
    """refund 0.1-37, pffr(Y ~ ff(X, xind = s, integration = "trapezoidal"), yind = t): 210.76."""
    data = xr.load_dataset(shared_data / "adelaide_electricity.nc")
    fold, errors = np.arange(data.sizes["date"]) // 14 % 5, []
    for k in range(5):
        train = data.isel(date=fold != k)
        fit = function_on_function(train.demand, train.temperature, dim="hour", se="model")
        errors.append(xfda.residuals(fit, data.isel(date=fold == k)))
    assert np.sqrt((np.concatenate(errors) ** 2).mean()) < 1.02 * 210.76


def test_few_samples_with_little_noise_are_not_oversmoothed():
    data = small(n=30, points=(30, 20))
    data["y"] = data.expected + 0.01 * (data.y - data.expected)
    assert ((xfda.predict(fitted(data), data) - data.expected) ** 2).mean() ** 0.5 < 0.02


def test_errors_do_not_vanish_with_a_slope_that_is_shrunk_to_zero():
    data = small(points=(20, 10))
    data["y"] = data.y - data.expected
    # Each error curve comes twice, with opposite signs, so the curves explain none of it.
    fit = fitted(xr.concat([data, data.assign(y=-data.y)], "sample", data_vars="all"))
    assert fit.edf < 0.01
    assert xfda.slope(fit).slope_se.min() > 0.01
