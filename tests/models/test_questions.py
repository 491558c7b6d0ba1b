"""`contrast`, `cumulative`, `attributable` and `effect(reference=)`."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import xfda
from tests.benchmarks import lags
from tests.benchmarks.dependence import as_cells, covers
from xfda.kernels import Linear
from xfda.models.checks import beside_data
from xfda.terms import Fixed, Random, Smooth

NO_CURVE = {"kernel": Linear(1), "lam": 1e12, "se": "model"}


def panel(**cells):
    rng, sizes = np.random.default_rng(0), {**cells, "site": 8, "year": 12}

    def normal(**more):
        return xr.DataArray(
            rng.normal(size=(*sizes.values(), *more.values())), dims=[*sizes, *more]
        )

    x = normal(t=9).cumsum("t").assign_coords(t=np.linspace(0, 4, 9))
    data = xr.Dataset({"x": x, "z": normal(), "w": np.exp(normal() / 3)})
    data = data.assign_coords(site=np.arange(8), year=2000 + np.arange(12))
    eta = 0.03 * (x**2).integrate("t") / 2 + 0.3 * data.z + 0.1 * data.site
    data["count"] = eta.copy(data=rng.poisson(5 * np.exp(eta)))
    data["half"] = "site", list("aaaabbbb")
    return data.assign(y=eta + 0.2 * normal(), curve=x * (1 + data.z) + data.site + normal(t=9))


SAMPLES = {"sample_dims": ["site", "year"]}
BOTH = SAMPLES["sample_dims"]


def held(data, value, window=slice(None)):
    return data.assign(x=data.x.where(~data.t.isin(data.t.sel(t=window)), value))


@pytest.mark.parametrize("scale", ["link", "response"])
@pytest.mark.parametrize("groups", [[], [Fixed("site")], [Random("site", slope="z")]])
def test_a_contrast_is_the_change_in_the_predictions(scale, groups):
    data = panel(cell=2)
    fit = data.fda.plafm("count", "x", covariates=["z", *groups], family="poisson", **SAMPLES)
    new = data.assign(x=data.x + 0.5, z=data.z - 1)
    undo = np.log if scale == "link" else np.positive
    change = undo(fit.fda.predict(new)) - undo(fit.fda.predict(data))
    xr.testing.assert_allclose(fit.fda.contrast(new, data, scale=scale).difference, change)
    for over in ("year", BOTH):
        found = fit.fda.contrast(new.chunk(year=5), data, over=over, weights="w", scale=scale)
        xr.testing.assert_allclose(found.difference, change.weighted(data.w).mean(over))


@pytest.mark.parametrize("over", [None, "year", BOTH])
def test_errors_on_the_response_scale_equal_the_delta_method_with_dummies(over):
    data = panel()
    terms = ["z", Fixed("site", slope="w")]
    fit = data.fda.plfm("count", "x", covariates=terms, family="poisson", **NO_CURVE, **SAMPLES)
    new = data.assign(z=data.z + 1, w=2 * data.w)

    def design(each):
        dummies = np.repeat(np.eye(8), 12, axis=0)
        return np.c_[each.z.values.ravel(), dummies, dummies * each.w.values.reshape(-1, 1)]

    before, after = (fit.fda.predict(each).values.reshape(-1, 1) for each in (data, new))
    covariance = fit.dispersion.item() * np.linalg.inv(design(data).T @ (before * design(data)))
    gradient = (after * design(new) - before * design(data)).reshape(8, 12, -1)
    gradient = gradient.mean(tuple(i for i, dim in enumerate(BOTH) if dim in (over or ())))
    found = fit.fda.contrast(new, data, over=over, scale="response")
    # A fit keeps the errors of the levels and of their mean apart, and so counts the mean's twice.
    twice = gradient[..., 1:9].sum(-1) ** 2 * fit.dispersion.item() / before.sum()
    expected = np.vecdot(gradient @ covariance, gradient) + twice
    np.testing.assert_allclose(found.difference_se**2, expected, rtol=2e-3)


def test_a_unit_of_a_covariate_has_its_coefficients_interval():
    data = panel()
    fit = data.fda.plafm("y", "x", covariates=["z", Fixed("site")], se="model", **SAMPLES)
    found = fit.fda.contrast(data.assign(z=data.z + 1), data, over=BOTH)
    limits = fit.fda.confint().sel(term="z", drop=True)
    xr.testing.assert_allclose(found[["lower", "upper"]], limits)


def test_two_periods_are_averaged_apart():
    data = panel()
    fit = data.fda.plafm("y", "x", covariates=["z", Fixed("site")], **SAMPLES)
    late, early = data.isel(year=slice(6, None)), data.isel(year=slice(6))
    paired = fit.fda.contrast(late.drop_vars("year"), early.drop_vars("year"), over="year")
    xr.testing.assert_allclose(fit.fda.contrast(late, early, over="year"), paired)
    with pytest.raises(ValueError, match="different labels"):
        fit.fda.contrast(late, early)


@pytest.mark.parametrize("model", ["concurrent_ridge", "function_on_function"])
@pytest.mark.parametrize("groups", [[], [Fixed("site")]])
def test_a_contrast_of_curves_has_the_interval_of_its_coefficient(model, groups):
    data = panel()
    data["curve"] = data.curve.where(data.t > 0).transpose(..., "t")
    given = {"predictors": ["x", "z", *groups]}
    if model == "function_on_function":
        given = {"curves": "x", "covariates": ["z", *groups]}
    fit = getattr(data.fda, model)("curve", **given, se="model", **SAMPLES)
    new = data.assign(z=data.z + 1)
    each, mean = fit.fda.contrast(new, data), fit.fda.contrast(new.chunk(site=3), data, over=BOTH)
    xr.testing.assert_allclose(each.difference, fit.fda.predict(new) - fit.fda.predict(data))
    xr.testing.assert_allclose(mean, each.isel(site=0, year=0, drop=True))
    np.testing.assert_allclose(mean.difference_se, fit.coef_se.sel(term="z"))
    np.testing.assert_allclose(mean.lower + mean.upper, 2 * fit.coef_debiased.sel(term="z"))


@pytest.mark.parametrize("window", [None, slice(1, 2.5), (2.5, 1)])
@pytest.mark.parametrize("options", [{}, {"grid_weights": "sum"}, {"by": "half"}])
def test_a_cumulative_effect_is_a_contrast_of_constant_curves(window, options, tmp_path):
    data = panel(cell=2)
    data.isel(t=slice(None, None, -1)).fda.plafm("y", "x", **options, **SAMPLES).to_netcdf(
        tmp_path / "f.nc"
    )
    fit, part = xr.load_dataset(tmp_path / "f.nc"), slice(None) if window is None else slice(1, 2.5)
    found = fit.fda.cumulative(values=[2.0], reference=-1, window=window).squeeze("value")
    found = found.sel(half="b") if "by" in options else found
    one = data.isel(site=-1, year=0)
    expected = fit.fda.contrast(held(one, 2, part), held(one, -1, part))
    np.testing.assert_allclose(found["cumulative"], expected.difference)
    np.testing.assert_allclose(found.upper, expected.upper)


def test_references_and_the_distribution_of_values():
    data = panel()
    fit = data.fda.plafm("y", "x", covariates="z", **SAMPLES)
    curve = fit.fda.cumulative(values=[-2, 0, 2])
    np.testing.assert_allclose(curve.reference, data.x.integrate("t").mean() / 4)
    np.testing.assert_allclose(
        curve.share[1], (1.0 * (abs(data.x) < 1)).integrate("t").mean() / 4, atol=0.02
    )
    least = fit.fda.cumulative(reference="minimum")
    assert least.reference_lower < least.reference < least.reference_upper
    assert least["cumulative"].min() > -1e-3


def test_a_window_wraps_around_a_cycle():
    fit = panel().fda.plfm("y", "x", period=4.5, **SAMPLES)

    def total(*window):
        return fit.fda.cumulative(values=[1], reference=0, window=window)["cumulative"]

    xr.testing.assert_allclose(total(3, 1), total(3, None) + total(None, 1))
    with pytest.raises(ValueError, match="holds no point"):
        total(7, 9)


@pytest.mark.parametrize("values", [None, "below", (0.5, None)])
def test_the_attributable_fraction_follows_its_formula(values):
    data = panel(cell=2)
    fit = data.fda.plafm("count", "x", covariates=Fixed("site"), family="poisson", **SAMPLES)
    inside = True if values is None else data.x <= 0.2 if values == "below" else data.x >= 0.5
    spared = fit.fda.predict(data.assign(x=xr.where(inside, 0.2, data.x))) / fit.fda.predict(data)
    count = (data["count"] * (1 - spared)).sum(BOTH)
    found = fit.fda.attributable(data.chunk(site=3), reference=0.2, values=values)
    np.testing.assert_allclose(found["count"], count)
    np.testing.assert_allclose(found.fraction, count / data["count"].sum(BOTH))


@pytest.mark.parametrize("case", ["valid range", "own past", "group and number"])
def test_a_list_of_arrays_serves_as_their_dataset_does(case):
    data, names = panel().drop_vars("curve"), ["count", "x"]
    options = {"family": "poisson", **SAMPLES}
    if case == "valid range":
        data["count"].attrs["valid_min"] = 0
    elif case == "own past":
        names, options = ["count"], {**options, "lags": (1, 3), "dim": "year"}
    else:
        options["covariates"] = [Fixed("site"), Random("year"), "year"]
    fit, arrays = data.fda.plfm("count", names[-1], **options), [data[name] for name in names]
    for ask in (partial(xfda.attributable, reference=1), beside_data):
        xr.testing.assert_allclose(ask(fit, arrays), ask(fit, data))


def test_each_level_is_set_to_its_own_minimum():
    data = panel()
    fit = data.fda.plafm("count", "x", by="half", family="poisson", **SAMPLES)
    least = fit.fda.cumulative(reference="minimum").reference
    counts = [
        xfda.attributable(fit, own, reference=least.sel(half=half).item())["count"]
        for half, own in data.groupby("half")
    ]
    np.testing.assert_allclose(
        fit.fda.attributable(data, reference="minimum")["count"], sum(counts)
    )


def test_intervals_cover_and_are_no_wider_than_they_need_be():
    data = as_cells(lags.series, 60, surface=lags.plane, days=300).drop_vars("time")
    fit = lags.lag_fit(data, kernel=Linear())
    share = fit.fda.attributable(data, reference=lags.REFERENCE)
    curve = fit.fda.cumulative(values=lags.VALUES[:1], reference=lags.REFERENCE)
    assert covers(share, data.fraction).mean() > 0.86
    assert covers(curve, lags.true_curve(lags.plane)).mean() > 0.86
    assert 0.75 < share.fraction_se.mean() / (share.fraction - data.fraction).std() < 1.35


def test_an_effect_against_a_reference():
    data = panel()
    fit = data.fda.plafm("y", "x", covariates=[Smooth("z"), Fixed("site")], **SAMPLES)
    one = data.isel(site=0, year=0)
    for name, base, new, step in [
        ("x", held(one, 1, slice(2, 2)), held(one, 3, slice(2, 2)), 0.5),
        ("z", one.assign(z=1), one.assign(z=3), 1),
    ]:
        found = fit.fda.effect(name, values=[3], reference=1).isel(t=4, missing_dims="ignore")
        expected = fit.fda.contrast(new, base)
        np.testing.assert_allclose(step * found.effect, expected.difference)
        np.testing.assert_allclose(step * found.effect_se, expected.difference_se)
    found = fit.fda.effect("site", reference=0).sel(site=5)
    expected = fit.fda.contrast(one.assign_coords(site=5), one)
    np.testing.assert_allclose([found.effect, found.effect_se], expected.to_array()[:2])
    band = fit.fda.confint("effect", curve="x", values=[1, 3], reference=1, simultaneous=True)
    assert not band.sel(value=1).to_array().any()


def test_questions_without_a_meaning_are_refused():
    data = panel(cell=2)
    fit = data.fda.plfm("y", "x", **SAMPLES)
    for message, ask in {
        "log link": lambda: fit.fda.attributable(data, reference=0),
        "separate cells": lambda: fit.fda.contrast(data, data, over="cell"),
        "Set over=": lambda: fit.fda.contrast(data, data, weights="w"),
        "reference must be": lambda: fit.fda.cumulative(reference="lowest"),
    }.items():
        with pytest.raises(ValueError, match=message):
            ask()


def test_windows_find_the_spring_in_tree_rings(shared_data):
    """The published window is days 73 to 132."""
    rings = xr.load_dataset(shared_data / "tree_rings.nc")
    fit = rings.fda.plfm("vessel_area", "temperature")
    effects = {
        day: fit.fda.cumulative(values=[1], reference=0, window=slice(day, day + 59))
        for day in range(1, 306, 5)
    }
    best = max(effects, key=lambda day: effects[day]["cumulative"])
    assert abs(best - 73) < 15
    assert effects[best].lower > 0


def test_a_window_of_lags_takes_durations_and_a_grid_of_numbers_does_not():
    fit = lags.lag_fit(lags.series(np.random.default_rng(0), lags.plane, 200), kernel=Linear())
    steps, days = (fit.fda.cumulative(window=w) for w in (slice(0, 7), slice("0D", "7D")))
    xr.testing.assert_identical(steps, days)
    with pytest.raises(ValueError, match="holds numbers"):
        panel().fda.plfm("y", "x", **SAMPLES).fda.cumulative(window=slice("0", "2"))


def test_values_in_other_units_are_refused():
    data = panel()
    fit = data.assign(x=data.x.assign_attrs(units="degC")).fda.plafm("y", "x", **SAMPLES)
    with pytest.raises(ValueError, match="far outside"):
        fit.fda.cumulative(reference=273)
    with pytest.raises(ValueError, match="units"):
        fit.fda.cumulative(values=xr.DataArray([1.0], attrs={"units": "K"}))
    assert fit.fda.cumulative(values=[0, 99]).support.values.tolist() == [True, False]


@pytest.mark.parametrize("arm", ["arm", Fixed("arm")])
def test_a_change_to_sparse_curves_is_not_shrunk(arm):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 21)
    treated = rng.integers(0, 2, 300)
    level = rng.normal(size=300) + 1.5 * treated
    x = np.where(rng.random((300, 21)) < 0.15, level[:, None] + rng.normal(size=(300, 21)), np.nan)
    y = level + rng.normal(0, 0.3, 300)
    data = xr.Dataset({"x": (("s", "t"), x), "arm": ("s", treated), "y": ("s", y)}, {"t": t})
    data = data.dropna("s", how="all", subset=["x"])
    fit = data.fda.plfm("y", "x", covariates=arm)
    whole = fit.fda.cumulative(values=[1], reference=0)["cumulative"].item()
    for new in (data, data.assign_coords(t=0.01 + 0.98 * t)):
        raised = fit.fda.contrast(new.assign(x=new.x + 1), new, over="s")
        np.testing.assert_allclose(raised.difference, whole)
    arms = fit.fda.contrast(
        data.assign(arm=0 * data.arm + 1), data.assign(arm=0 * data.arm), over="s"
    )
    assert arms.lower < 0 < arms.upper


def test_two_periods_are_compared_at_the_sites_that_both_have():
    data = panel()
    fit = data.fda.plafm("y", "x", covariates=Fixed("site"), **SAMPLES)
    later = data.assign_coords(year=data.year + 50).isel(site=slice(None, None, -1))
    later["x"] = later.x.where(later.site > 2) + 1
    paired = later.assign_coords(year=data.year)
    found, expected = (
        fit.fda.contrast(new, data, over=BOTH, weights="w") for new in (later, paired)
    )
    xr.testing.assert_allclose(found, expected)


def test_the_minimum_is_that_of_the_datas_own_cell():
    data = panel(cell=3).assign_coords(cell=list("abc"))
    fit = data.fda.plafm("count", "x", family="poisson", **SAMPLES)
    every = fit.fda.attributable(data, reference="minimum").fraction
    for cells in ("b", ["c", "a"]):
        found = fit.fda.attributable(data.sel(cell=cells), reference="minimum").fraction
        np.testing.assert_allclose(found, every.sel(cell=cells))


def test_fits_with_different_bases_are_asked_together():
    data = panel(cell=2).assign_coords(cell=[0, 1])
    data["x"] = data.x * (1 + 2 * data.cell)
    options = {"kernel": xfda.kernels.Gaussian(1, 2), "family": "poisson", **SAMPLES}
    fits = [data.isel(cell=i).fda.plafm("count", "x", **options) for i in range(2)]
    both = xr.concat(
        fits, "cell", data_vars="all", coords="different", compat="equals", join="outer"
    )
    for ask in (
        lambda fit, d: fit.fda.contrast(d.assign(x=d.x + 1), d, over=BOTH).upper,
        lambda fit, d: fit.fda.attributable(d, reference="minimum").upper,
        lambda fit, d: fit.fda.cumulative(values=[1], reference=d.cell / 2).upper,
    ):
        np.testing.assert_allclose(ask(both, data)[1], ask(fits[1], data.isel(cell=1)))


def test_a_seasonal_spline_is_not_carried_into_other_years():
    data = lags.series(np.random.default_rng(0), lags.plane, 730)
    fit = lags.lag_fit(data, kernel=Linear(), covariates=Smooth("time", df=14))
    later = data.assign_coords(time=data.time + np.timedelta64(3650, "D"))
    with pytest.raises(ValueError, match="beyond the dates"):
        fit.fda.contrast(later, data, over="time")
    with pytest.warns(UserWarning, match="beyond the dates"):
        fit.fda.predict(later)
