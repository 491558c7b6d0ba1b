"""Quick versions of the calibration benchmark. Each bound is three binomial errors wide."""

import numpy as np
import pytest
import xarray as xr

from tests.benchmarks import calibration
from tests.factories import additive, concurrent, curves


def near(rate, replicates):
    return pytest.approx(rate, abs=3 * np.sqrt(rate * (1 - rate) / replicates))


@pytest.mark.parametrize(
    "name",
    ["independent", "correlated", "unequal variances", "30 clusters", "autocorrelated dates"],
)
def test_additive_intervals_cover(name):
    assert (
        calibration.additive_coverage(name, 300 if "dates" in name else 100, 200)
        == (near(0.95, 200),) * 4
    )


@pytest.mark.parametrize("name", ["binomial", "poisson, dispersion 20"])
def test_intervals_cover_in_other_families(name):
    assert np.mean(calibration.family_coverage(name, 200, 60)) == near(0.95, 120)


@pytest.mark.parametrize(("test", "case"), [("effect", 0), ("nonlinear", 1)])
def test_curve_tests_hold_their_level(test, case):
    assert calibration.curve_test_rate(test, case, 100, 300) == near(0.05, 300)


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
def test_concurrent_intervals_and_bands_cover(name, model):
    point, band, rejected = calibration.concurrent_coverage(name, 100, 100, **model)
    assert (point, band, rejected) == (
        pytest.approx(0.95, abs=0.03),
        near(0.95, 100),
        near(0.05, 100),
    )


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


def test_curve_tests_hold_their_level_when_noise_grows_with_skewed_curves():
    rng = np.random.default_rng(0)
    data = calibration.as_replicates(curves(100 * 200, 10), 100)
    data["x"] = np.exp(data.x)
    fit = additive(data.assign(y=data.x.mean("t") * rng.normal(size=data.y.shape)))
    assert max((fit.p_effect < 0.05).mean(), (fit.p_nonlinear < 0.05).mean()) < 0.115


def test_intervals_hold_when_a_subjects_visits_share_one_curve():
    rng, subject = np.random.default_rng(0), np.arange(240) // 8
    data = calibration.as_replicates(curves(100 * 30, 10, noise=1), 100).isel(sample=subject)
    data["y"] = data.y + 0.3 * rng.normal(size=data.y.shape)
    fit = additive(data, cluster=xr.DataArray(subject, dims="sample"))
    assert calibration.covers(fit.fda.confint().sel(term="z"), 1).mean() > 0.885
