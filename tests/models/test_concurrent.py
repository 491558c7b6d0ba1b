import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.optimize import minimize_scalar

import xfda
from tests.benchmarks import concurrent as studies
from tests.benchmarks import dependence
from tests.factories import assert_same, assert_same_fit, concurrent, curves
from tests.oracles import least_squares_cr2, trapezoid_weights
from xfda.numerics.concurrent import banded, bulk, smoothness, turns


def gappy(n=40, points=9):
    data = curves(n, points)
    rng = np.random.default_rng(5)
    data["v"] = 50 * (data.x + rng.normal(size=data.x.shape))
    for name in ("u", "x"):
        data[name] = data[name].where(rng.random(data.x.shape) > 0.1)
    return data


def at_each_point(data):
    """The complete cases of u ~ 1 + x + v + z at each t."""
    for t in range(data.sizes["t"]):
        x = np.column_stack([np.ones_like(data.z), data.x[:, t], data.v[:, t], data.z])
        keep = ~np.isnan(x).any(1) & data.u[:, t].notnull().values
        yield t, x[keep], data.u.values[keep, t], (data.w / data.w.mean()).values[keep]


def fit_three(data, **options):
    return data.fda.concurrent_ridge("u", ["x", "v", "z"], dim="t", weights="w", **options)


@pytest.mark.parametrize("lam", [0, 1e-3, 0.1, 50])
def test_the_papers_formula(lam):
    data = xfda.datasets.simulate_concurrent(100, rng=0)
    fit = data.y.fda.concurrent_ridge(data.x, dim="t", lam=lam, intercept=False)
    x, y = data.x.values[:, 1:], data.y.values[:, 1:]
    np.testing.assert_allclose(
        fit.coef[0, 1:], (x * y).sum(0) / ((x * x).sum(0) + lam), 1e-12, 1e-14
    )
    assert fit.coef[0, 0] == 0
    assert np.isnan(fit.coef_se[0, 0])


def test_several_predictors_with_weights_and_gaps_match_dense_solves():
    data = gappy()
    lam = xr.DataArray([30.0, 2.0], {"term": ["v", "x"]})
    robust, model = fit_three(data, lam=lam), fit_three(data, lam=lam, se="model")
    for t, x, y, w in at_each_point(data):
        gram = x.T @ (w[:, None] * x)
        ridge = np.linalg.inv(gram + np.diag([0, 2, 30, 0]))
        np.testing.assert_allclose(robust.coef[:, t], ridge @ x.T @ (w * y), 1e-10)
        assert robust.edf[t] == pytest.approx(np.trace(ridge @ gram))
        assert robust.n_obs[t] == len(y)
        total = w @ (y - np.average(y, weights=w)) ** 2
        assert robust.r2[t] == pytest.approx(
            1 - w @ (y - x @ robust.coef[:, t].values) ** 2 / total
        )

        influence = np.linalg.solve(gram, x.T * w)
        errors = y - x @ influence @ y
        variance = w @ errors**2 / (len(y) - 4)
        np.testing.assert_allclose(robust.coef_debiased[:, t], influence @ y, 1e-10)
        np.testing.assert_allclose(
            model.coef_se[:, t] ** 2, variance * np.diag(np.linalg.inv(gram))
        )
        np.testing.assert_allclose(robust.coef_se[:, t] ** 2, least_squares_cr2(x, y, w))


@pytest.mark.parametrize("rule", ["gcv", "loo", "pointwise"])
def test_each_rule_picks_the_dense_minimum(rule):
    data = gappy(25, 5)
    data["u"] = data.u + 2 * np.random.default_rng(0).normal(size=data.u.shape)
    fit = fit_three(data, lam=rule)

    def scores(factor):
        found = []
        for t, x, y, w in at_each_point(data):
            lam = fit.lam.isel(t=t, missing_dims="ignore").values * np.exp(factor)
            hat = x @ np.linalg.solve(x.T @ (w[:, None] * x) + np.diag(lam), x.T * w)
            rest = 1 - (np.diag(hat) if rule == "loo" else np.trace(hat) / len(y))
            found.append(w @ ((y - hat @ y) / rest) ** 2)
        return np.array(found)

    if rule == "pointwise":
        trials = [scores(factor) for factor in np.linspace(-6, 6, 49)]
        assert (scores(0) <= np.min(trials, axis=0) * (1 + 1e-4)).all()
    else:
        best = minimize_scalar(lambda f: scores(f) @ trapezoid_weights(data.t), bounds=(-6, 6)).x
        assert best == pytest.approx(0, abs=0.02)
    assert_same_fit(fit_three(data, lam=fit.lam), fit)


def test_many_levels_match_least_squares():
    data = curves(90, 5)
    data["group"] = "sample", [f"g{i % 9}" for i in range(90)]
    fit = data.fda.concurrent_ridge("u", ["group", "x"], dim="t", lam=0)
    x = np.column_stack([np.ones(90), np.eye(9)[np.arange(90) % 9, 1:], data.x[:, 2]])
    influence = np.linalg.pinv(x)
    errors = data.u.values[:, 2] - x @ influence @ data.u.values[:, 2]
    np.testing.assert_allclose(fit.coef[:, 2], influence @ data.u.values[:, 2])
    np.testing.assert_allclose(fit.coef_se[:, 2] ** 2, least_squares_cr2(x, data.u.values[:, 2]))
    np.testing.assert_allclose(fit.fda.residuals(data)[:, 2], errors, atol=1e-12)


def test_clustered_errors_match_the_dense_sandwich():
    data, cluster = curves(90, 5), np.random.default_rng(0).integers(12, size=90)
    fit = concurrent(data.chunk(sample=20), cluster=xr.DataArray(cluster, dims="sample"))
    x, y = np.column_stack([np.ones(90), data.x[:, 2], data.z]), data.u.values[:, 2]
    expected = least_squares_cr2(x, y, clusters=cluster)
    np.testing.assert_allclose(fit.coef_se[:, 2] ** 2, expected)
    assert fit.n_clusters == 12
    assert fit.coef_df.max() < 11


def test_intervals_match_ordinary_least_squares():
    data = curves(30, 5)
    fit = concurrent(data, se="model", lam=5)
    x, y = np.column_stack([np.ones(30), data.x[:, 1], data.z]), data.u.values[:, 1]
    hat = x @ np.linalg.pinv(x)
    half = stats.t.ppf(0.95, 27) * np.sqrt(np.sum((y - hat @ y) ** 2) / 27 * (1 + np.diag(hat)))
    found = fit.fda.predict_interval(data, confidence=0.9)
    np.testing.assert_allclose(found.upper[:, 1], hat @ y + half)
    assert_same(found.prediction, fit.fda.predict(data))


def test_gls_is_dense_generalised_least_squares():
    n, points = 30, 6
    data = curves(n, points)
    data["u"] = data.u + np.random.default_rng(1).normal(size=(n, points)).cumsum(1)
    x = np.stack([np.ones((n, points)), data.x.values], axis=-1)
    e = np.array(
        [
            y - a @ np.linalg.lstsq(a, y)[0]
            for a, y in zip(x.swapaxes(0, 1), data.u.values.T, strict=True)
        ]
    )
    carry = (e[1:] * e[:-1]).sum(1) / (e[:-1] ** 2).sum(1)
    whiten = np.eye(points) - np.diag(carry, -1)
    whiten /= np.sqrt(((whiten @ e) ** 2).sum(1) / (n - 2))[:, None]
    design = np.einsum("st,ntj->nsjt", whiten, x).reshape(n * points, -1)
    expected = np.linalg.lstsq(design, (data.u.values @ whiten.T).ravel())[0]
    fit = data.fda.concurrent_ridge("u", "x", dim="t", lam=0, gls=True, se="model")
    np.testing.assert_allclose(fit.coef.values.ravel(), expected, 1e-6)
    np.testing.assert_allclose(
        fit.coef_se.values.ravel() ** 2, np.diag(np.linalg.inv(design.T @ design)), 1e-6
    )
    assert fit.edf.sum() == pytest.approx(2 * points)


def test_smoothing_lowers_the_error_and_its_standard_error():
    data = curves(40, 101, noise=1)
    rough, smooth = concurrent(data), concurrent(data, smooth=True)
    errors = [
        abs(fit.coef.sel(term="x") - 1 - np.sin(4 * data.t)).mean() for fit in (rough, smooth)
    ]
    assert errors[1] < errors[0] / 2
    assert smooth.coef_se.mean() < rough.coef_se.mean() / 2


def test_a_periodic_smooth_has_no_seam():
    data = curves(30, 24, noise=1).assign_coords(t=np.arange(24))
    fit = concurrent(data, smooth=True, period=24)
    turned = concurrent(data.assign_coords(t=(data.t + 7) % 24), smooth=True, period=24)
    assert_same(turned.coef, fit.coef.values, 1e-5)


def test_a_point_with_too_few_cases_is_nan():
    data = curves()
    data["u"][2:, 4] = np.nan
    for fit in (concurrent(data), concurrent(data, smooth=True, gls=True)):
        assert fit.coef.isnull().sum("term").values.tolist() == [0] * 4 + [3] + [0] * 16
        assert fit.n_obs[4] == 2


def test_the_global_test_agrees_with_the_band():
    data = curves(50)
    data["u"] = 0.07 * data.x + np.random.default_rng(0).normal(size=data.x.shape).cumsum(1) / 4
    fit = concurrent(data)
    p = fit.fda.summary().to_dataframe().p_value["x"]
    band = fit.fda.confint(confidence=1 - p, simultaneous=True).sel(term="x")
    assert np.maximum(band.lower, -band.upper).max() == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("options", [{"gls": True}, {"smooth": True, "gls": True}])
def test_a_constant_cell_spoils_no_other(options):
    data = curves(cells=3)
    data["u"][0] = -1.8
    fit = concurrent(data, **options)
    assert_same_fit(fit.isel(lat=1), concurrent(data.isel(lat=1), **options))
    np.testing.assert_allclose(fit.coef[0].T, [[-1.8, 0, 0]] * 21, atol=1e-9)


def test_smoothing_respects_hours_at_which_the_response_is_exactly_zero():
    data = curves(200, 24)
    day = abs(data.t - 0.5) < 0.3
    fit = concurrent(data.assign(u=data.u * day), smooth=True)
    assert abs(fit.coef.sel(term="x") - (1 + np.sin(4 * data.t)) * day).max() < 0.1


@pytest.mark.parametrize(("size", "width"), [(5, 3), (61, 6), (100, 40)])
def test_solving_by_panels_matches_lapack(size, width):
    rng = np.random.default_rng(0)
    inside = np.add.outer(np.arange(size), np.arange(width)) < size
    band = rng.uniform(-1, 1, (2, size, width)) * inside
    band[..., 0] = 2 * width
    factor, right = banded.Cholesky.of(band), rng.normal(size=(100, 2, size))
    found = factor.solve_rows(right.swapaxes(0, 1).copy()).swapaxes(0, 1)
    np.testing.assert_allclose(found, factor.solve(right), atol=1e-13)


@pytest.mark.usefixtures("shared_data")
@pytest.mark.parametrize("period", [None, 1])
def test_smoothing_keeps_the_shape_of_the_gait_slope(period):
    found = dependence.gait(400, period)
    assert 92 <= found["band covers %"] <= 98
    assert found["β nearly constant %"] < 2


def test_a_nearly_flat_slope_is_covered_by_a_band_that_smoothing_narrows():
    rng = np.random.default_rng(0)
    x = studies.rough_curves(rng, replicate=100, sample=50)
    error, beta = x.copy(data=rng.normal(size=x.shape)), 1 + studies.BETA / 3
    rough, smooth = (
        studies.slope_figures(x, error, beta, sample_dims="sample", smooth=s) for s in (False, True)
    )
    assert smooth.band_covers >= 92
    assert 0.3 < smooth.width / rough.width < 0.5


@pytest.mark.parametrize("options", [{}, {"lam": "loo"}, {"smooth": True, "gls": True}])
def test_copies_within_a_cluster_are_tuned_as_one_sample(options):
    """Taken as independent, they would make λ, and the smoothing's weight, a fifth as large."""
    rng = np.random.default_rng(0)
    x, error = (studies.rough_curves(rng, replicate=10, sample=60) for _ in range(2))
    data = xr.Dataset({"x": x, "y": studies.BETA * x + error, "subject": x.sample})
    once, copied = (
        each.fda.concurrent_ridge("y", "x", dim="t", sample_dims="sample", **own, **options)
        for each, own in (
            (data, {}),
            (data.isel(sample=np.arange(300) // 5), {"cluster": "subject"}),
        )
    )
    assert (copied.lam / once.lam).sel(term="x").median() == pytest.approx(5, rel=0.15)
    assert copied.edf.mean() == pytest.approx(once.edf.mean().item(), rel=0.1)


@pytest.mark.parametrize("design", [studies.visits, studies.dates, studies.panel])
@pytest.mark.parametrize(("dependent", "low", "high"), [(True, 0.65, 0.92), (False, 0.95, 1.05)])
def test_smoothing_gains_from_knowing_of_dependence_and_loses_little(design, dependent, low, high):
    x, error, options = design(np.random.default_rng(0), 15, dependent)
    told, untold = (
        studies.slope_figures(x, error, studies.BETA, smooth=True, **own)
        for own in (options, {"sample_dims": options["sample_dims"], "se": "model"})
    )
    assert low < told.error / untold.error < high
    assert told.intervals_cover > 92


def test_a_smooth_term_does_not_follow_the_clusters_errors():
    x, error, options = studies.visits(np.random.default_rng(0), 3)
    z = x.isel(t=0, drop=True).rename("z")
    y = (z + error.isel(t=slice(0, None, 3))).rename("y")
    told, untold = (
        xfda.concurrent_ridge(y, xfda.terms.Smooth(z), dim="t", **own).edf.mean()
        for own in (options, {"sample_dims": "sample"})
    )
    assert 1.8 < told < 4 < 6 < untold


JOINT = [{}, {"smooth": True}, {"gls": True}, {"smooth": True, "gls": True}]


@pytest.mark.parametrize("options", JOINT)
@pytest.mark.parametrize("days", [1, 5])
def test_a_short_event_has_an_honest_error(options, days):
    """Of one day, it is a level seen once. A smooth fit allows for a bias, and here has none."""
    noise = np.random.default_rng(0).normal(size=(40, 365, 6))
    coords = {"date": xr.date_range("2000", periods=365), "t": np.arange(6)}
    y = xr.DataArray(noise, coords, ["replicate", "date", "t"], name="y")
    event = xr.DataArray(1.0 * (abs(np.arange(365) - 120) < days / 2), dims="date", name="event")
    fit = xfda.concurrent_ridge(y, event, dim="t", sample_dims="date", **options)
    stated, actual = (dependence.rms(each.sel(term="event")) for each in (fit.coef_se, fit.coef))
    assert 0.85 < stated / actual < (2.2 if "smooth" in options else 1.15)
    assert dependence.covers(fit.fda.confint().sel(term="event"), 0).mean() > 0.92


@pytest.mark.parametrize("options", JOINT)
@pytest.mark.parametrize("clusters", [2, 6])
def test_the_clusters_own_levels_have_no_error(options, clusters):
    data = curves(60, 6).assign(site=("sample", [f"s{i % clusters}" for i in range(60)]))
    with pytest.warns(UserWarning, match="no standard error"):
        fit = data.fda.concurrent_ridge("u", ["x", "site"], dim="t", cluster="site", **options)
    assert fit.coef_se.isel(term=-1).isnull().all()
    assert (fit.coef_se.sel(term="x") > 0).all()


@pytest.mark.parametrize(("size", "width"), [(70, 30), (100, 40), (20, 30)])
def test_a_wide_band_of_the_inverse_matches_the_dense_inverse(size, width):
    row, lag = np.nonzero(np.add.outer(np.arange(size), np.arange(width)) < size)
    band, dense = np.zeros((1, size, width)), np.zeros((size, size))
    band[0, row, lag] = np.where(lag, np.random.default_rng(0).uniform(-1, 1, len(lag)), 2 * width)
    dense[row, row + lag] = dense[row + lag, row] = band[0, row, lag]
    found = banded.Cholesky.of(band).inverse_band()[0]
    np.testing.assert_allclose(found[row, lag], np.linalg.inv(dense)[row, row + lag], atol=1e-14)


@pytest.mark.parametrize("options", [{}, {"gls": True}, {"period": 1.1}])
def test_many_curves_tuned_alone_match_those_tuned_together(options, monkeypatch):
    data = curves(120, 12).assign(site=("sample", [f"s{i % 9}" for i in range(120)]))
    fits = []
    for many in (8, 99):
        monkeypatch.setattr(smoothness, "MANY_CURVES", many)
        fits.append(data.fda.concurrent_ridge("u", ["x", "site"], dim="t", smooth=True, **options))
    assert (abs(fits[0].coef - fits[1].coef) / fits[1].coef_se).max() < 0.05
    np.testing.assert_allclose(fits[0].coef_se, fits[1].coef_se, 0.15)


@pytest.mark.parametrize("options", [{}, {"smooth": True}])
@pytest.mark.parametrize("cluster", ["a", ["a", "b"]])
def test_clusters_read_in_turns_give_the_same_fit(cluster, options, monkeypatch):
    data = curves(90, 5).assign(a=("sample", np.arange(90) % 30), b=("sample", np.arange(90) // 9))
    at_once = concurrent(data, cluster=cluster, **options)
    monkeypatch.setattr(turns, "OPEN_VALUES", 400)
    monkeypatch.setattr("xfda.models.concurrent.OPEN_VALUES", 400)
    assert_same_fit(concurrent(data, cluster=cluster, **options), at_once)
    # Some blocks then have no sample in a turn.
    assert_same_fit(concurrent(data.chunk(sample=(2, 88)), cluster=cluster, **options), at_once)


def test_too_many_curves_for_the_grid_are_refused():
    y = xr.DataArray(np.zeros((300, 400)), dims=["sample", "t"], name="y")
    level = xr.DataArray([f"s{i % 150}" for i in range(300)], dims="sample", name="level")
    with pytest.raises(ValueError, match="limit is 5,000,000"):
        xfda.concurrent_ridge(y, level, dim="t", smooth=True)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_sum_over_many_samples_matches_the_dense_sandwich(intercept, monkeypatch):
    monkeypatch.setattr(bulk, "ASIDE_VALUES", 2000)
    data = curves(21_000, 4, cells=2)
    data["x"][:, 7] *= 40
    data["x"][:, :, 0] = 0
    options = {"dim": "t", "sample_dims": "sample", "intercept": intercept}
    fit = data.chunk(sample=5000).fda.concurrent_ridge("u", ["x", "z"], **options)
    at = data.isel(lat=1, t=2)
    x = np.column_stack([np.ones(21_000)] * intercept + [at.x, at.z])
    influence = np.linalg.pinv(x)
    squares = (at.u.values - x @ (influence @ at.u.values)) ** 2 / (1 - np.vecdot(x, influence.T))
    np.testing.assert_allclose(fit.coef_se[1, :, 2] ** 2, influence**2 @ squares)
    monkeypatch.setattr(bulk, "MANY_SAMPLES", np.inf)
    general = data.fda.concurrent_ridge("u", ["x", "z"], **options)
    for name in ("coef_se", "coef_df", "xfda_neighbours"):
        np.testing.assert_allclose(fit[name], general[name], 1e-8, 1e-12)


@pytest.mark.slow
def test_the_tables_of_accuracy_are_whole(capsys):
    studies.main(quick=True)
    printed = capsys.readouterr().out
    assert printed.count("| --- |\n") == 2
    assert "nan" not in printed
