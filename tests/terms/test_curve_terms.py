"""`grid_weights`, `by` and `grid_scale=np.inf`."""

import numpy as np
import pytest
import xarray as xr

import xfda
from tests import monte_carlo, oracles
from tests.factories import assert_same, curves
from tests.terms.regressions import ALL, reopened, sample, stacked
from xfda.kernels import Gaussian, Linear

plfm, plafm = ALL["plfm"], ALL["plafm"]


@pytest.mark.parametrize("lags", [[0, 1], [1, 0], [0, 1, 2, 3], [3, 2, 1, 0]], ids=str)
def test_summed_slopes_are_the_coefficients_of_the_lags(lags):
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.normal(size=(200, len(lags))), {"lag": lags}, ["sample", "lag"], "x")
    y = (x.sel(lag=0) + 0.5 * x.sel(lag=1)).rename("y") + 1e-4 * rng.normal(size=200)
    slope = xfda.slope(xfda.plfm(y, x, grid_weights="sum")).slope
    np.testing.assert_allclose(slope, [{0: 1, 1: 0.5}.get(lag, 0) for lag in lags], atol=1e-4)


def test_every_soybean_season_is_used_as_it_is(shared_data):
    trials = xr.load_dataset(shared_data / "embeddable" / "soybean_trials.nc")
    assert trials.tmax.isnull().any("day").sum() > 500
    fit = trials.fda.plafm("seed_yield", "tmax", grid_weights=trials.tmax.notnull())
    assert (fit.n_obs, fit.n_filled, fit.n_dropped) == (591, 0, 0)
    assert fit.fda.predict(trials.tmax).notnull().all()


def weights_of(data, kind):
    """On a grid that descends, in real units."""
    shared = 1 + np.cos(data.t) ** 2
    return {
        "shared": shared,
        "holed": shared * (data.t != data.t[2]),
        "cell": shared + data.lat * data.t,
        "sample": (shared * data.w * (data.t < 2 + 4 * data.r)).transpose("t", ...),
        "mask": data.t < 2 + 4 * data.r,
    }[kind].rename("area")


@pytest.fixture(scope="module")
def cells():
    data = stacked("lat", 2, n=50)
    return data.assign_coords(t=4 * data.t).isel(t=slice(None, None, -1))


@pytest.mark.parametrize("kind", ["shared", "holed", "cell", "sample", "mask"])
@pytest.mark.parametrize(
    ("scales", "intercept"),
    [((0.3, None), True), ((0.3, None), False), ((0.3, 1.5), True), ((np.inf, 1.5), False)],
    ids=str,
)
def test_weighted_fits_match_a_dense_solve(cells, kind, scales, intercept):
    data = cells.assign(area=weights_of(cells, kind))
    kernel = Gaussian(*scales) if scales[1] else Linear(scales[0])
    unread = data.assign(x=data.x.where(data.area > 0))
    fit = plafm(unread, grid_weights="area", kernel=kernel, lam=1e-3, intercept=intercept)
    own = data.sel(lat=1)
    # Like the kernel's scales, the weights count in fractions of the domain.
    w = own.area.broadcast_like(own.x).transpose("sample", "t").values / 4
    points = oracles.point_kernel(np.tile(own.t / 4, 50), own.x.values.ravel(), *scales)
    gram = np.einsum("is,isjt,jt->ij", w, points.reshape(*w.shape, *w.shape), w)
    z = np.column_stack([np.ones(50), own.z][1 - intercept :])
    theta, c = oracles.dense_solve(gram, z, own.y.values, 1e-3)
    assert_same(fit.fda.predict(unread).sel(lat=1), z @ theta + gram @ c, 1e-5)
    assert not fit.n_filled.any()


@pytest.mark.parametrize("kind", [None, "holed", "cell", "sample"])
@pytest.mark.parametrize("by", [None, "group", "dose"])
@pytest.mark.parametrize("intercept", [True, False])
def test_coef_and_effect_add_up_to_the_prediction(cells, kind, by, intercept):
    data = cells.assign(area=weights_of(cells, kind or "shared"))
    options = {"grid_weights": kind and "area", "by": by, "intercept": intercept}
    fit = plafm(data, kernel=Gaussian(0.5, 2), lam=1e-3, **options).sel(lat=1)
    one = data.sel(lat=1, sample=4)
    effect = fit.fda.effect(values=one.x.values).effect.drop_vars("value")
    along = effect.isel(value=xr.DataArray(np.arange(7), dims="t"), t=xr.Variable("t", range(7)))
    total = (along * one.area).sum("t") if kind else along.sortby("t").integrate("t")
    if by:
        total = total.sel(group="b") if by == "group" else total[0] + one.dose * total[1]
    columns = {"intercept": 1, "z": one.z, "dose": one.dose, "group[b]": 1, "group[c]": 0}
    total += sum(fit.coef.sel(term=term) * columns[term] for term in fit.term.values)
    assert_same(total, fit.fda.predict(one))


@pytest.mark.parametrize("kind", ["shared", "cell"])
def test_weights_that_samples_share_are_kept_in_the_fit(cells, kind, tmp_path):
    data = cells.assign(area=weights_of(cells, kind))
    fit = plfm(data, grid_weights="area")
    expected, fit = fit.fda.predict(data), reopened(fit, tmp_path)
    assert_same(fit.fda.predict([cells.x, cells.z]), expected)
    assert_same(fit.fda.predict(cells.sortby("t").sel(lat=1)), expected.sel(lat=1))
    assert not fit.fda.extrapolation(cells.x).any()
    assert fit.fda.cross_validate(cells, folds=2).rmse.notnull().all()


def test_weights_of_each_sample_are_needed_again(cells):
    data = cells.assign(area=weights_of(cells, "sample"))
    fit = plfm(data, grid_weights="area")
    assert not fit.fda.extrapolation(data).any()
    with pytest.raises(ValueError, match="'area'"):
        fit.fda.predict(cells)


def test_a_mask_of_the_values_is_not_needed_again():
    data = sample()
    data["x"] = data.x.where(data.t < 0.4 + data.r)
    given = plfm(data, grid_weights=1.0 * data.x.notnull().rename("seen"))
    fit = plfm(data, grid_weights=data.x.notnull())
    assert_same(fit.fda.predict(data), given.fda.predict(data.assign(seen=data.x.notnull())))


def test_a_mask_with_a_name_of_its_own_is_read_from_new_data():
    data = sample()
    data["season"] = (data.t < 0.4 + data.r).T
    masked = data.assign(x=data.x.where(data.season))
    fit = plfm(masked, grid_weights="season")
    assert_same(fit.fda.predict(data), fit.fda.predict(masked))


def test_units_follow_the_weights():
    data = sample()
    data["area"] = (1 + data.t).assign_attrs(units="km2")
    for name, units in {"y": "kg", "x": "K", "t": "day", "dose": "m"}.items():
        data[name].attrs["units"] = units
    for weights, units in {None: "kg/day", "sum": "kg", "area": "kg/km2"}.items():
        fit = plfm(data, grid_weights=weights)
        assert fit.fda.effect().effect.units == units
        assert fit.fda.slope().slope.units == units.replace("kg", "kg/K")
    assert "units" not in plfm(data, by="dose").fda.slope().slope.attrs


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda d: d.t - 0.5, "negative"),
        (lambda d: d.t.where(d.t > 0), "NaN where it has values.*fillna"),
        (lambda d: d.t[1:], "different points"),
        (lambda d: d.w, "grid_weights.*'t'"),
        (lambda d: 0 * d.t, "grid_weights.*are all 0"),
        (lambda d: "mean", "no variable or coordinate 'mean'"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    data = sample()
    with pytest.raises(ValueError, match=message):
        plfm(data, grid_weights=weights(data))


def varied(data, departure, seed=5):
    """The curves are sums of cosines, so only such slopes are identified."""
    slope = np.cos(2 * np.pi * data.t) + departure
    noise = 0.2 * np.random.default_rng(seed).normal(size=data.z.shape)
    return data.assign(y=(data.x * slope).integrate("t") + data.z + noise)


@pytest.mark.parametrize(("model", "count"), [(plfm, 20), (plafm, 4)], ids=["plfm", "plafm"])
def test_slopes_by_level_beat_least_squares_in_each(model, count):
    data = stacked("replicate", count, n=300, points=6).assign(group=curves(300).group)
    data = varied(data, np.cos(np.pi * data.t) * (data.group == "b"))
    fit = model(data, by="group")
    slope = fit.fda.slope().slope
    assert slope.dims == ("replicate", "group", "t")
    assert fit.term.values.tolist() == ["intercept", "z", "group[b]", "group[c]"]
    truth = np.cos(2 * np.pi * data.t) + np.cos(np.pi * data.t) * (slope.group == "b")
    apart = []
    for _, own in data.groupby("group"):
        x = np.dstack([own.x * oracles.trapezoid_weights(own.t), own.z, np.ones(own.z.shape)])
        apart.append(np.matvec(np.linalg.pinv(x), own.y.transpose(*own.z.dims).values)[:, :6])
    apart = slope.copy(data=np.stack(apart, axis=1))
    assert ((slope - truth) ** 2).mean() < ((apart - truth) ** 2).mean()


def test_a_slope_per_unit_is_recovered_with_its_error():
    data = stacked("replicate", 40, n=150, points=6)
    fit = plfm(varied(data, data.dose * np.cos(np.pi * data.t)), by="dose")
    truth = xr.concat([np.cos(2 * np.pi * data.t), np.cos(np.pi * data.t)], "dose")
    # The errors allow for the bias under the prior, which is not that of these slopes.
    monte_carlo.assert_calibrated(fit.fda.confint("slope"), truth, slack=0.2)


def test_the_origin_of_a_number_changes_only_the_effect_at_zero():
    data = sample()
    near, far = (plfm(data.assign(year=origin + data.dose), by="year") for origin in (0, 2000))
    at_zero, per_unit = near.fda.slope().slope
    np.testing.assert_allclose(far.fda.slope().slope, [at_zero - 2000 * per_unit, per_unit], 1e-5)
    np.testing.assert_allclose(far.fda.slope().slope_se[1], near.fda.slope().slope_se[1], 1e-5)
    np.testing.assert_allclose(
        far.fda.predict(data.assign(year=2000 + data.dose)),
        near.fda.predict(data.assign(year=data.dose)),
        atol=1e-6,
    )


def test_departures_shrink_when_there_are_none():
    data = varied(stacked("replicate", 10, n=150), 0)
    joint = plfm(data, by="group").fda.slope().slope
    apart = plfm(data, weights=1.0 * (data.group == xr.DataArray(["a", "b", "c"], dims="level")))
    assert joint.std("group").mean() < 0.3 * apart.fda.slope().slope.std("level").mean()


def test_too_many_levels_are_refused_before_reading_the_curves(no_compute):
    data = curves(600, 60)
    data = data.assign(site=(data.sample % 150).astype(str), x=data.x.chunk())
    for model, kernel in ((plfm, None), (plafm, None), (plafm, Gaussian(0.05, 1))):
        with no_compute(), pytest.raises(ValueError, match=r"the limit is.*levels"):
            model(data, by="site", kernel=kernel)


def test_an_unseen_level_is_refused():
    data = sample()
    with pytest.raises(ValueError, match="unseen level 'd'"):
        plfm(data, by="group").fda.predict(data.assign(group=data.group.where(data.z < 0, "d")))


def test_an_infinite_grid_scale_gives_one_function_for_all_points():
    data = curves(300, 11)
    data["y"] = np.abs(data.x).integrate("t") + data.z + 0.05 * np.sin(data.sample)
    found = plafm(data, kernel=Gaussian(np.inf)).fda.effect(values=[-2, -1, 1, 2]).effect
    assert_same(found.diff("value"), np.tile([-1, 0, 1], (11, 1)), 0.15)
    assert found.diff("value").std("t").max() < 1e-9

    slope = plfm(data, kernel=Linear(np.inf), lam=1e-12).fda.slope().slope
    x = np.column_stack([data.x.integrate("t"), np.ones(300), data.z])
    assert_same(slope, np.full(11, np.linalg.lstsq(x, data.y)[0][0]))
