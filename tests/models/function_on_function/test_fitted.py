import numpy as np
import pytest
import xarray as xr

import xfda
from tests.benchmarks.function_on_function import MODELS, simulate
from xfda.models.function_on_function import function_on_function


@pytest.fixture(scope="module")
def data():
    data = simulate("historical", 80, np.random.default_rng(0), "serial", (11, 9))
    other = np.random.default_rng(1).standard_normal((80, 9))
    data = data[["x", "y", "z"]].assign(other=(("sample", "t"), other))
    data = data.assign_coords(s=data.s * 10, t=data.t * 10)
    for name, units in {"y": "MW", "x": "K", "s": "hour", "t": "hour"}.items():
        data[name].attrs["units"] = units
    return data.isel(t=slice(None, None, -1))


@pytest.fixture(scope="module")
def fit(data):
    return function_on_function(data.y, [data.x, data.other], covariates=data.z)


def test_the_prediction_is_the_models_equation(data, fit):
    expected = fit.coef.sel(term="intercept", drop=True) + data.z * fit.coef.sel(
        term="z", drop=True
    )
    expected = expected + (xfda.slope(fit, "x").slope * data.x).integrate("s")
    other = xfda.slope(fit, "other").slope * data.other.rename(t="t_2")
    expected = expected + other.sortby("t_2").integrate("t_2")
    xr.testing.assert_allclose(xfda.predict(fit, data), expected.transpose("sample", "t"))
    xr.testing.assert_allclose(xfda.residuals(fit, data), data.y - expected)
    assert xfda.slope(fit, "x").slope.attrs["units"] == "MW/K/hour"


@pytest.mark.parametrize("model", list(MODELS))
@pytest.mark.parametrize("intercept", [True, False])
def test_a_reopened_fit_gives_the_same(data, model, intercept, tmp_path):
    options = MODELS[model] | ({} if model == "surface" else {"lags": {"x": (0, np.inf)}})
    fit = function_on_function(data.y, data.x, intercept=intercept, **options)
    fit.to_netcdf(tmp_path / "fit.nc")
    reopened = xr.load_dataset(tmp_path / "fit.nc")
    xr.testing.assert_identical(xfda.slope(reopened), xfda.slope(fit))
    xr.testing.assert_allclose(
        xfda.predict_interval(reopened, data.x), xfda.predict_interval(fit, data)
    )


def test_the_summary_tests_terms_and_curves(fit):
    summary = xfda.summary(fit)
    table = summary.to_dataframe()
    assert table.index.tolist() == ["intercept", "z", "x", "other"]
    assert table.p_value["x"] < 0.001 < 0.05 < table.p_value["other"]
    assert "serial correlation along sample" in str(summary)


@pytest.mark.parametrize("of", ["coef", "slope"])
def test_a_band_lies_between_pointwise_and_bonferroni_intervals(fit, of):
    pointwise = xfda.confint(fit, of, curve="x")
    band = xfda.confint(fit, of, curve="x", simultaneous=True)
    bonferroni = xfda.confint(fit, of, curve="x", confidence=1 - 0.05 / pointwise.upper.size)
    assert ((pointwise.upper < band.upper) & (band.upper < bonferroni.upper)).all()


def test_a_curve_of_uncertain_shape_is_still_found_to_matter():
    bikes = xfda.datasets.load_bike_sharing().dropna("date")
    fit = function_on_function(bikes.rentals, bikes.temperature, dim="hour")
    assert fit.p_effect.item() < 1e-3


def test_cross_validation_refits_with_the_same_options(data):
    options = {"lags": {"x": (0, 3)}, "period": {"other": 12}}
    fit = function_on_function(data.y, [data.x, data.other], **options)
    found = xfda.cross_validate(fit, data, folds=2)
    train, test = (data.isel(sample=found.fold.values == k) for k in (0, 1))
    expected = xfda.predict(function_on_function(train.y, [train.x, train.other], **options), test)
    np.testing.assert_allclose(found.prediction[40:], expected, atol=1e-6)
