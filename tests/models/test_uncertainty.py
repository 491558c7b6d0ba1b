"""Quick versions of the calibration benchmark, with its designs and the default tuning."""

import numpy as np
import pytest
import xarray as xr

from tests.benchmarks import calibration, designs
from tests.factories import additive, concurrent, curves
from tests.monte_carlo import assert_calibrated, assert_rate, assert_uniform, covered


@pytest.mark.parametrize(
    "name",
    ["independent", "correlated", "unequal variances", "30 clusters", "autocorrelated dates"],
)
@pytest.mark.slow
def test_additive_intervals_cover(name):
    rng = np.random.default_rng(0)
    data, options = calibration.additive_scenario(name, 200, 300 if "dates" in name else 100, rng)
    new, _ = calibration.additive_scenario(name, 200, 30, rng)
    fit = calibration.fit_additive(data, **options)
    assert_calibrated(fit.fda.confint().sel(term=["z1", "z2"]), calibration.THETA, 0.1)
    assert_calibrated(fit.fda.predict_interval(new, kind="mean"), new.mean_response, 0.15)
    # With unequal variances, an observation's error has heavier tails than its interval assumes.
    assert_calibrated(fit.fda.predict_interval(new), new.y, 0.1 if "unequal" in name else 0.05)


def test_intervals_cover_when_correlation_outlasts_a_run_of_dates():
    rng, sizes = np.random.default_rng(0), {"replicate": 300, "date": 400}
    x = designs.random_curves(rng, **sizes).isel(t=slice(None, None, 12))
    y = designs.autoregressive(designs.normal(rng, **sizes), "date", 0.85)
    data = xr.Dataset({"x": x, "y": y}, {"date": xr.date_range("2000", periods=400)})
    # The short runs alone give a mean squared z score of 1.7.
    assert_calibrated(data.fda.plfm("y", "x", sample_dims="date").fda.confint(), 0, 0.1)


def test_intervals_cover_for_binary_responses():
    rng = np.random.default_rng(0)
    data = calibration.as_replicates(curves(400 * 200, 8), 400)
    eta = data.x.integrate("t") + data.z / 2 - data.w
    data["y"] = eta + rng.logistic(size=eta.shape) > 0
    fit = data.fda.plfm("y", "x", covariates=["z", "w"], sample_dims="sample", family="binomial")
    truth = xr.DataArray([0.5, -1], {"term": ["z", "w"]})
    assert_calibrated(fit.fda.confint().sel(term=truth.term), truth, 0.1)


@pytest.mark.parametrize(("test", "case"), [("effect", 0), ("nonlinear", 1)])
@pytest.mark.slow
def test_curve_tests_hold_their_level(test, case):
    data = calibration.additive_data(300, 100, np.random.default_rng(0), case=case or 4)
    fit = calibration.fit_additive(data.assign(y=data.y - data.signal * (case == 0)))
    assert_uniform(fit[f"p_{test}"])


@pytest.mark.parametrize("case", [3, 4])
def test_nonlinear_cases_are_found(case):
    assert calibration.curve_test_rate("nonlinear", case, 200, 30) >= 0.9


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("weak effect", {}),
        ("correlation 0.9", {}),
        ("Brownian errors", {}),
        ("30 clusters", {}),
        ("Brownian errors", {"gls": True, "smooth": True}),
    ],
)
@pytest.mark.slow
def test_concurrent_intervals_and_bands_cover(name, model):
    data, options = calibration.concurrent_scenario(name, 400, 100, np.random.default_rng(0))
    data = data.isel(t=slice(3, None, 4))
    fit = data.fda.concurrent_ridge(
        "y", ["x", "null"], dim="t", sample_dims="sample", **options, **model
    )
    slack = 0.15 if model else 0.05
    assert_calibrated(fit.fda.confint().sel(term="x"), data.beta, slack)
    band = fit.fda.confint(confidence=0.9, simultaneous=True).sel(term="x")
    assert_rate(covered(band, data.beta).all("t"), 0.9, 0.02)
    assert_rate(fit.fda.summary().table.p_value.sel(term="null") < 0.1, 0.1, 0.01)


@pytest.mark.parametrize("model", [additive, concurrent])
def test_the_summary_says_which_errors_were_used(model):
    data = curves()
    dated = data.assign_coords(
        sample=xr.date_range("2000", periods=60, calendar="noleap", use_cftime=True)
    )
    expected = {
        "robust to unequal variances": model(data),
        "model-based": model(dated, se="model"),
        "serial correlation along sample (15 runs": model(dated),
        "clustered by group (3 clusters)": model(dated, cluster="group"),
    }
    for words, fit in expected.items():
        assert words in repr(fit.fda.summary())


def test_the_summary_holds_the_fits_numbers():
    fit = additive(curves())
    frame, limits = fit.fda.summary().to_dataframe(), fit.fda.confint()
    assert frame.index.tolist() == ["intercept", "z", "x: any effect", "x: nonlinear"]
    expected = np.column_stack([fit.coef, fit.coef_se, limits.lower, limits.upper])
    np.testing.assert_array_equal(frame.values[:2, :4], expected)
    assert frame.p_value["x: nonlinear"] == fit.p_nonlinear


@pytest.mark.parametrize("model", [additive, concurrent])
def test_dates_count_however_they_are_attached(model):
    data, dates = curves(), xr.date_range("2000", periods=60)
    expected = model(data.assign_coords(sample=dates)).coef_se
    for other in (
        data.assign_coords(time=("sample", dates)),
        data.assign_coords(sample=dates.date),
    ):
        np.testing.assert_allclose(model(other).coef_se, expected)


def test_the_only_sample_of_a_level_gets_no_tight_error():
    data = curves(100).assign(rare=("sample", np.arange(100) == 0))
    for fit in (
        additive(data, covariates=["z", "group", "rare"]),
        data.fda.concurrent_ridge("u", ["x", "z", "rare"], dim="t"),
    ):
        assert (fit.coef_se.sel(term="rare") > 0.9 * fit.sigma).all()


def skewed_curves(replicates):
    rng = np.random.default_rng(0)
    data = calibration.as_replicates(curves(replicates * 200, 10), replicates)
    data["x"] = np.exp(data.x)
    return data.assign(y=data.x.mean("t") * rng.normal(size=data.y.shape))


@pytest.mark.slow
def test_curve_tests_hold_their_level_when_noise_grows_with_skewed_curves():
    skewed = additive(skewed_curves(100))
    assert_uniform(skewed.p_effect, 0.1)
    assert (skewed.p_nonlinear < 0.05).mean() < 0.08


def test_nonlinearity_is_found_when_noise_grows_with_skewed_curves():
    data = skewed_curves(20)
    fit = additive(data.assign(y=data.y + 6 * np.log(data.x).mean("t")))
    assert (fit.p_nonlinear < 0.05).mean() > 0.7


@pytest.fixture(scope="module")
def visits():
    """Intervals for a coefficient of 1, from 30 subjects with 8 visits each."""
    rng, subject = np.random.default_rng(0), np.arange(240) // 8
    data = calibration.as_replicates(curves(100 * 30, 10, noise=1), 100).isel(sample=subject)
    data["y"] = data.y + 0.3 * rng.normal(size=data.y.shape)
    return additive(data, cluster=xr.DataArray(subject, dims="sample")).fda.confint().sel(term="z")


def test_intervals_hold_when_a_subjects_visits_share_one_curve(visits):
    assert covered(visits, 1).mean() > 0.885


def test_intervals_are_not_too_wide_when_a_subjects_visits_share_one_curve(visits):
    assert_calibrated(visits, 1, 0.1)
