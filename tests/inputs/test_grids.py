import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xfda
from tests.factories import MODELS, additive, assert_same, assert_same_fit, concurrent, curves
from xfda.inputs.arrays import Named
from xfda.inputs.grids import Grid

STEPS = np.arange(21)
GRIDS = {
    "integer": STEPS,
    "unsigned descending": (20 - STEPS).astype(np.uint8),
    "float32": (STEPS / 20).astype(np.float32),
    "datetime64[s]": np.datetime64("2001-01-01", "s") + STEPS * np.timedelta64(1, "D"),
    "datetime64[ns], 400 years": (
        np.datetime64("1750-01-01") + STEPS * np.timedelta64(7305, "D")
    ).astype("M8[ns]"),
    "milliseconds": np.datetime64("2020-01-01", "ms") + STEPS * np.timedelta64(5, "ms"),
    "time zone": pd.date_range("2020-01-01", periods=21, freq="h", tz="Europe/Paris"),
    "timedelta": STEPS * np.timedelta64(30, "m").astype("m8[s]"),
    "360_day": xr.date_range("2001-02-20", periods=21, calendar="360_day", use_cftime=True),
    "noleap": xr.date_range("2004-02-20", periods=21, calendar="noleap", use_cftime=True),
    "standard cftime": xr.date_range("2004-02-20", periods=21, use_cftime=True),
    "none": None,
}


@pytest.mark.parametrize("model", [additive, concurrent])
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.slow
def test_every_kind_of_even_grid_gives_the_same_saved_fit(model, grid, tmp_path):
    plain = curves()
    data = plain.drop_vars("t") if grid == "none" else plain.assign_coords(t=GRIDS[grid])
    model(data).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_dataset(tmp_path / "fit.nc", decode_timedelta=True)
    assert_same(fit.fda.predict(data), model(plain).fda.predict(plain).values, 1e-5)
    assert fit.fda.slope().slope.notnull().all()


@pytest.mark.parametrize(
    ("points", "period", "total"),
    [
        (np.linspace(0, 1, 30), None, 1),
        ([0, 10, 50, 100, 200], None, 200),
        ([3, 2, 0], None, 3),
        (np.arange(24), 24, 24),
    ],
)
def test_the_constant_one_integrates_to_the_length(points, period, total):
    grid = Grid.of(Named.of(xr.DataArray(np.ones(len(points)), {"t": points}), "x"), "t", period)
    assert grid.domain.weights.sum() * grid.length == pytest.approx(total)
    if period is None:
        integral = grid.domain.weights @ grid.positions * grid.length
        assert integral == pytest.approx(total**2 / 2)


def test_the_length_and_resolution_of_the_grid_do_not_matter():
    coarse, fine = curves(200, 51), curves(200, 101)
    fine["y"] = coarse.y
    expected = additive(coarse).fda.predict(coarse)
    days = coarse.assign_coords(t=coarse.t * 365)
    assert_same(additive(days).fda.predict(days), expected)
    assert_same(additive(fine).fda.predict(fine), expected, 2e-3)


def test_a_slope_on_dates_is_per_day():
    data = curves()
    data.x.attrs["units"], data.y.attrs["units"] = "K", "t"
    slope = additive(data.assign_coords(t=GRIDS["datetime64[s]"])).fda.slope().slope
    assert slope.units == "t/K/day"
    assert_same(slope, additive(data).fda.slope().slope.values / 20)


def test_a_cyclic_fit_does_not_depend_on_where_the_cycle_starts():
    data = curves(100, 24).assign_coords(t=np.arange(24))
    data["x"][:5, 0] = np.nan
    turned = data.assign_coords(t=(data.t + 9) % 24 * np.timedelta64(3600, "s"))
    fit, other = additive(data, period=24), additive(turned, period="1D")
    assert_same_fit(other, fit)
    assert_same(other.fda.slope().slope, fit.fda.slope().slope.values)


@pytest.mark.parametrize("model", MODELS)
def test_predict_accepts_the_grid_after_float32(model):
    data = curves()
    rounded = data.assign_coords(t=data.t.astype(np.float32))
    fit = model(data)
    np.testing.assert_array_equal(fit.fda.predict(rounded), fit.fda.predict(data))
    assert_same(
        (rounded.u - concurrent(data).fda.predict(rounded)),
        concurrent(data).fda.residuals(data).values,
    )


@pytest.mark.parametrize("model", [additive, concurrent])
@pytest.mark.parametrize("points", [11, 34])
def test_predict_interpolates_from_a_grid_that_covers_the_domain(model, points):
    data, new = curves(), curves(5, points, seed=1).isel(t=slice(None, None, -1))
    fit = model(data)
    expected = fit.fda.predict(
        new.assign(x=new.x.interp(t=data.t).rename(t="s")).drop_dims("t").rename(s="t")
    )
    assert_same(fit.fda.predict(new), expected, 1e-12)
    assert_same(fit.fda.predict(new.chunk(sample=2)), expected, 1e-12)


def test_predict_interpolates_around_a_cycle():
    data = curves(60, 24).assign_coords(t=np.arange(24.0))
    fit = additive(data, period=24)
    midway = data.assign(x=(data.x + data.x.roll(t=1)) / 2)
    assert_same(fit.fda.predict(data.assign_coords(t=data.t + 0.5)), fit.fda.predict(midway))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.isel(t=slice(2, None)), r"'x' covers 0.1 to 1.0.*needs 0.0 to 1.0"),
        (lambda d: d.isel(t=slice(None, None, 4)), r"'x' is up to 4 times as coarse"),
        (lambda d: d.rename(t="s"), r"'x' lacks its grid dim 't'.*Rename"),
        (lambda d: d.drop_vars("t").isel(t=slice(5)), r"'x' has 5 grid points.*21"),
        (lambda d: d.assign_coords(t=GRIDS["noleap"]), "same kind of coordinate"),
    ],
)
def test_predict_refuses_a_grid_that_it_cannot_use(change, message):
    data = curves()
    with pytest.raises(ValueError, match=message):
        additive(data).fda.predict(change(data))


def test_predict_refuses_another_calendar():
    data = curves()
    fit = additive(data.assign_coords(t=GRIDS["noleap"]))
    with pytest.raises(ValueError, match=r"360_day calendar.*noleap.*convert_calendar"):
        fit.fda.predict(data.assign_coords(t=GRIDS["360_day"]))


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.r_[0, STEPS[:-1]], r"duplicate points.*overlapping files"),
        ((1.6e9 + STEPS).astype(np.float32), r"duplicate points.*float32"),
        (np.r_[np.nan, STEPS[1:]], "missing or infinite"),
        ([f"p{i}" for i in STEPS], "numbers or times"),
    ],
)
def test_a_broken_grid_is_refused(points, message):
    with pytest.raises(ValueError, match=rf"'t' of 'x'.*{message}"):
        additive(curves().assign_coords(t=points))


def test_an_outer_join_of_float32_and_float64_is_named_as_the_cause():
    data = curves(points=101)
    rounded = data.u.assign_coords(t=data.t.astype(np.float32))
    with pytest.raises(ValueError, match=r"near-duplicate.*outer join"):
        additive(xr.merge([data.drop_vars("u"), rounded], join="outer", compat="override"))
    assert_same(
        xfda.concurrent_ridge(rounded, data.x, dim="t").coef,
        data.u.fda.concurrent_ridge(data.x, dim="t").coef.values,
        1e-6,
    )


def test_a_period_shorter_than_the_grid_is_refused():
    with pytest.raises(ValueError, match=r"period=0.5 is shorter"):
        additive(curves(), period=0.5)


def test_two_curves_on_their_own_grids_in_either_order():
    data = curves(80, 55)
    data["v"] = curves(80, 93, seed=4).x.rename(t="s")
    data["y"] = data.y + data.v.integrate("s")
    first = data.fda.plafm("y", ["x", "v"])
    second = xfda.plafm(data.y, [data.v, data.x], dim={"x": "t", "v": "s"})
    expected = first.fda.predict(data)
    assert_same(second.fda.predict(data), expected)
    assert_same(first.fda.predict([data.v, data.x]), expected)
    assert_same(second.fda.slope("v").slope, first.fda.slope("v").slope, 1e-5)
    assert first.fda.slope("v").slope.mean() == pytest.approx(1, abs=0.3)
    with pytest.raises(ValueError, match=r"curve= to one of.*\['x', 'v'\]"):
        first.fda.effect()


@pytest.mark.parametrize("form", ["dates", "seconds", "float seconds", "days"])
def test_exact_stamps_a_second_apart_are_no_join(form):
    seconds = np.sort(np.r_[5 * 86400 * np.arange(20), 90 * 86400 + 1])
    grid = {
        "dates": np.datetime64("2020-01-01", "ns") + seconds.astype("m8[s]"),
        "seconds": 1_600_000_000 + seconds,
        "float seconds": 1.6e9 + seconds,
        "days": seconds / 86400,
    }[form]
    line = xr.DataArray(seconds / 86400, {"t": grid})
    assert_same(xfda.smooth(line, "t"), line)


def test_a_join_of_dates_decoded_from_float32_and_float64_is_refused():
    days = np.arange(2400) / 24
    both = np.union1d(days, days.astype(np.float32))
    stamps = np.datetime64("2020-01-01", "ns") + (both * 86400e9).astype("m8[ns]")
    with pytest.raises(ValueError, match="near-duplicate"):
        xfda.norm(xr.DataArray(both, {"t": stamps}), "t")


def test_a_part_of_dates_is_a_variable():
    data = curves().assign_coords(date=("sample", pd.date_range("2000", periods=60, freq="47D")))
    spelt = data.assign(season=data["date.season"].variable, month=data["date.month"].variable)
    expected = additive(spelt, covariates="season", cluster="month").fda.predict(spelt)
    options = {"covariates": "date.season", "cluster": "date.month"}
    for fit in (additive(data, **options), xfda.plafm(data.y, data.x, **options)):
        assert_same(fit.fda.predict(data), expected)
        assert_same(fit.fda.predict(data.x), expected)
    assert xfda.cross_validate(fit, data, folds=5).prediction.notnull().all()
    with pytest.raises(ValueError, match=r"no variable or coordinate 'date\.saison'"):
        additive(data, covariates="date.saison")
