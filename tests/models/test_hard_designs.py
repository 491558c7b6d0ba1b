"""The defaults on the designs of `tests.benchmarks.dependence` and `spectra`, at small sizes.

Bounds on rates leave about three Monte Carlo errors; the benchmarks measure them closely.
"""

import numpy as np
import pytest
import xarray as xr

import xfda
from tests import oracles
from tests.benchmarks import dependence, designs, spectra
from xfda.terms import Smooth

pytestmark = pytest.mark.slow


def ridge(train, test):
    """On the curves' points, with λ by leave-one-out."""
    x, y = (train.x - train.x.mean("sample")).values, (train.y - train.y.mean()).values
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    kept = s**2 / (s**2 + s[0] ** 2 * np.logspace(-12, 1, 53)[:, None])
    left_out = (y - (kept * (y @ u)) @ u.T) / (1 - 1 / y.size - kept[:, :-1] @ u.T[:-1] ** 2)
    slope = (kept[(left_out**2).sum(1).argmin()] * (y @ u) / s)[:-1] @ vt[:-1]
    return train.y.mean().item() + (test.x - train.x.mean("sample")).values @ slope


@pytest.mark.parametrize("model", [spectra.plfm, spectra.plafm])
@pytest.mark.parametrize(
    ("design", "n", "seeds"), [(designs.faint_signal, 32, 10), (designs.narrow_peaks, 150, 1)]
)
def test_hard_spectra_are_predicted_as_ridge_does(model, design, n, seeds):
    sets = (design(rng, n + 200) for rng in dependence.generators(seeds))
    pairs = [(each.head(sample=n), each.tail(sample=200)) for each in sets]
    assert spectra.rmse(model, pairs) < 1.15 * spectra.rmse(ridge, pairs)


def test_a_slope_resolves_one_point_in_two_thousand():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 100)).repeat(20, axis=1) * (np.arange(2000) // 20 != 50)
    x[:, 1000:1020] = rng.normal(size=(300, 20))
    data = designs.as_spectra(x, x[:, 1010] + rng.normal(0, 0.01, 300))
    each = data.fda.plfm("y", "x").fda.slope().slope * oracles.trapezoid_weights(data.t)
    np.testing.assert_allclose(each[1000:1020], np.arange(20) == 10, atol=0.02)


def test_visits_predict_as_well_as_their_averages():
    found = dependence.visits(20)
    assert found["error, plafm"] < 1.15 * found["error, visits averaged"]
    assert found["p_nonlinear: size %"] <= 20
    assert found["p_nonlinear: power %"] >= 45  # 74% in 200 replicates


@pytest.mark.parametrize("shocks", [True, False])
def test_two_sample_dims_are_a_panel(shocks):
    found = dependence.shocks(60, shocks, counties=12)
    assert found["z covers %"] >= 86
    # With 30 years, a shock of sd 1 and z's of sd 1 leave an error near 0.19; without, 0.05.
    assert found["z: interval's width"] < (1 if shocks else 0.3)


def test_a_year_coordinate_is_a_time_axis():
    data = designs.independent_samples(np.random.default_rng(0), year=60)
    counted = data.assign_coords(year=np.arange(1950, 2010))
    dated = data.assign_coords(year=np.arange("1950", "2010", dtype="M8[Y]").astype("M8[s]"))
    fits = [xfda.plfm(each.y, each.x) for each in (counted, dated, data.rename(year="plot"))]
    np.testing.assert_allclose(fits[0].coef_se, fits[1].coef_se)
    assert fits[0].coef_df < 15 < fits[2].coef_df


@pytest.mark.parametrize("design", [dependence.short_event, dependence.level_seen_once])
def test_a_coefficient_that_rests_on_few_samples_has_an_honest_error(design):
    found = design(60, days=730) if design is dependence.short_event else design(100)
    assert float(found["stated error"] / found["true error"]) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("design", [dependence.two_clusters, dependence.subject_dummies])
def test_a_coefficient_that_no_residual_speaks_of_has_no_error_and_a_warning(design):
    found = design(5)
    assert (found["no error stated %"], found["warnings"]) == (100, 1)


def test_strong_effects_in_short_series_survive_a_false_discovery_rate():
    found = dependence.yearly_cells(200)
    for model in ("plfm", "plafm"):
        assert found[f"{model}: real found at 5% FDR %"] == 100
        assert found[f"{model}: size %"] < 10


def test_separation_is_named_only_where_no_penalty_holds_the_fit():
    assert dependence.level_without_events(3)["named as separation %"] == 100
    assert min(dependence.separate_classes(3).values()) > 98


def test_a_median_resists_wild_responses():
    found = dependence.wild_responses(3, n=300)
    assert found["9999: worst error over the clean"] < 2
    assert found["1e+08: worst error over the clean"] < 2


def test_a_low_quantile_that_nearly_interpolates_does_not_become_the_mean():
    """Three samples lie beyond the level, too few to hold it: about 0.2 is reached."""
    sets = [designs.faint_signal(rng, 232) for rng in dependence.generators(8)]
    fits = [each.head(sample=32).fda.plafm("y", "x", quantile=0.1) for each in sets]
    below = [f.fda.residuals(s.tail(sample=200)) < 0 for f, s in zip(fits, sets, strict=True)]
    assert 0.05 < np.mean(below) < 0.3


def test_very_skewed_gamma_responses_are_fitted():
    found = dependence.skewed_gamma(3)
    assert (found["fitted %"], found["NumPy's warnings"]) == (100, 0)
    assert found["worst error"] < found["error of a constant"]


def test_sigma_survives_a_huge_covariate():
    # The sampling error is 2.2%, and the curve models have 120 of them.
    assert all(error < 9 for error in dependence.huge_covariate(2).values())


def textbook(replicates, noise=1.0, **sizes):
    rng = np.random.default_rng(0)
    data = designs.independent_samples(rng, noise, replicate=replicates, **sizes)
    return data.assign(z=designs.normal(rng, **data.y.sizes))


def test_a_dim_of_two_levels_costs_independent_data_little():
    data = textbook(40, site=2, plot=100)
    limits = data.fda.plfm("y", "x", covariates="z", sample_dims=["site", "plot"]).fda.confint()
    width = (limits.upper - limits.lower).sel(term="z").mean().item()
    assert width == pytest.approx(2 * 1.96 / np.sqrt(200), rel=0.15)


def test_a_small_quantile_fit_has_errors_of_the_right_size():
    fit = textbook(30, sample=60).fda.plafm(
        "y", "x", covariates="z", sample_dims="sample", quantile=0.5
    )
    # That of a median of normal errors is √(π/2n).
    assert fit.coef_se.sel(term="z").median().item() == pytest.approx(0.16, rel=0.25)


def test_a_smooth_of_many_cycles_is_found():
    data = textbook(3, 0.3, sample=2000).assign(v=("sample", np.linspace(0, 1, 2000)))
    data["y"] = data.y + np.sin(10 * np.pi * data.v)
    fit = data.fda.plfm("y", "x", covariates=Smooth("v"), sample_dims="sample")
    effect = fit.fda.effect("v").effect
    assert dependence.rms(effect - np.sin(10 * np.pi * effect.value)) < 0.06


def test_a_covariate_may_repeat_the_line_of_a_smooth():
    data = textbook(3, 0.3, sample=300)
    data["y"] = data.y + 2 * data.z + np.cos(2 * data.z)
    fit = data.fda.plafm("y", "x", covariates=["z", Smooth("z")], sample_dims="sample")
    np.testing.assert_allclose(fit.coef.sel(term="z"), 2, atol=0.4)
    assert fit.coef_se.sel(term="z").max() < 0.4


def test_a_curve_is_found_beside_a_spline_that_follows_each_run_of_dates():
    data = textbook(10, date=1000).assign_coords(date=xr.date_range("2000", periods=1000))
    data["y"] = data.y - 0.7 * data.expected
    fit = data.fda.plfm("y", "x", covariates=Smooth("date", df=60), sample_dims="date")
    assert (fit.p_effect.sel(curve_term="x") < 0.001).all()


@pytest.mark.parametrize("model", [xfda.plfm, xfda.plafm])
def test_the_default_kernel_needs_no_intercept(model):
    meat = xfda.datasets.load_tecator()
    assert model(meat.fat, meat.absorbance, intercept=False).r2 > 0.95
