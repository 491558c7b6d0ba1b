"""Smooth α and θ, dependent samples, and a response whose scale varies along t."""

import numpy as np
import pytest
import xarray as xr

import xfda
from tests.benchmarks import dependence
from tests.benchmarks.designs import normal
from tests.benchmarks.function_on_function import dependent, detections, random_curves, tuning
from xfda import function_on_function

T = xr.DataArray(np.linspace(0, 1, 48), dims="time")


def rms(error):
    return float(np.sqrt((error**2).mean()))


def few_points(rng, **sizes):
    return random_curves(rng, **sizes).isel(t=slice(None, None, 12)).rename("x")


@pytest.mark.parametrize("shape", ["smooth", "spike", "jagged"])
def test_only_noise_is_smoothed_away(shape):
    rng = np.random.default_rng(0)
    truth = (
        np.sin(4 * T)
        + {"smooth": 0, "spike": 3 * (T[20] == T), "jagged": np.cos(999 * T**2)}[shape]
    )
    z = normal(rng, sample=60).rename("z")
    y = truth * (1 + z) + normal(rng, replicate=4, sample=60, time=48)
    fit = function_on_function(
        y, few_points(rng, sample=60), covariates=z, response_dim="time", sample_dims="sample"
    )
    low, high = {"smooth": (0.2, 0.6), "spike": (0.4, 1.02), "jagged": (0.9, 1.02)}[shape]
    assert low < rms(fit.coef - truth) / rms(fit.coef_debiased - truth) < high
    limits = xfda.confint(fit)
    assert 0.91 < ((limits.lower < truth) & (truth < limits.upper)).mean() < 0.99


@pytest.mark.parametrize("design", ["few subjects", "dates", "contrasting panel"])
def test_tuning_allows_for_dependence(design):
    found = tuning(design, 2)
    assert 0.1 < found["default"] < min(0.85 * found["independent"], 0.5 * found["mean"])
    assert not found["default"] > 1.3 * found["averaged"]
    assert 0.6 < found["stated"] / found["actual"] < 2


@pytest.mark.parametrize("design", ["labels only", "dates only", "panel only"])
def test_independent_samples_lose_little(design):
    found = tuning(design, 1)
    assert found["default"] == pytest.approx(found["independent"], rel=0.03)


def test_an_effect_is_tested_across_a_panel_whose_shocks_have_mean_zero():
    assert detections("contrasting panel", 12) < 0.2
    assert detections("contrasting panel", 3, signal=1) == 1


def test_tuning_by_clusters_is_free_of_chunks_and_order():
    data, options = dependent("visits", np.random.default_rng(0), points=6)
    data = data.assign(y=data.expected + data.noise, subject=options["cluster"])
    other = data.isel(sample=np.random.default_rng(1).permutation(480)).chunk(sample=170)
    first, second = (function_on_function(d.y, d.x, cluster=d.subject) for d in (data, other))
    xr.testing.assert_allclose(xfda.slope(first), xfda.slope(second), atol=1e-5)


def test_a_covariate_that_tells_two_clusters_apart_has_no_error():
    rng, z = np.random.default_rng(0), xr.DataArray(np.arange(40.0) % 2, dims="sample", name="z")
    y, x = normal(rng, sample=40, time=5), few_points(rng, sample=40)
    with dependence.caught_warnings():
        fit = function_on_function(y, x, covariates=z, cluster=z.rename("group"))
    assert fit.coef.notnull().all()
    assert fit.coef_se.sel(term="z").isnull().all()


@pytest.mark.parametrize("scale", [xr.where(T[20] == T, 0.005, 1), 1e-4**T], ids=["point", "trend"])
def test_every_point_is_fitted_whatever_its_scale(scale):
    rng = np.random.default_rng(0)
    x = few_points(rng, sample=60)
    y = 280 + scale * (x.mean("t") + 0.3 * normal(rng, sample=60, time=48))
    fit = function_on_function(y, x)
    assert 0.8 < fit.r2.min() < 0.95
    squares = (xfda.residuals(fit, xr.Dataset({"response": y, "x": x})) ** 2).mean("sample")
    np.testing.assert_allclose(fit.r2, 1 - squares / y.var("sample"), atol=1e-6)


def test_a_still_point_of_the_sea_is_fitted_as_well_as_by_its_mean(shared_data):
    assert all(-1e-9 < r2 < 0.5 for r2 in dependence.constant_point(1).values())
