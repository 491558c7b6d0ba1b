"""`lags=`: a series as curves of its own past."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xfda
from xfda.chunked.lagging import Windows, windowed
from xfda.kernels import Gaussian, Linear
from xfda.terms import Fixed, Smooth

WEIGHTS = np.array([1.0, 0.5, 0.0, -0.25])


def series(time=None, noise=0.1, **sizes):
    time = xr.date_range("2001-01-01", periods=160) if time is None else time
    rng, sizes = np.random.default_rng(0), {**sizes, "time": len(time)}
    x = xr.DataArray(rng.normal(size=tuple(sizes.values())), {"time": time}, list(sizes))
    y = sum(w * x.shift(time=lag, fill_value=0) for lag, w in enumerate(WEIGHTS))
    return xr.Dataset({"x": x, "y": y + noise * rng.normal(size=x.shape)})


def by_hand(data, first, last):
    lags = pd.Index(range(first, last + 1), name="lag")
    return data.assign(x=xr.concat([data.x.shift(time=lag) for lag in lags], lags))


@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=35, unique=True),
    st.integers(-3, 3),
    st.integers(2, 4),
    st.slices(35),
)
def test_a_window_holds_the_values_at_its_times(ticks, first, size, part):
    part, lags = slice(part.start, part.stop), np.arange(first, first + size)
    reach, starts = Windows("time", np.array(ticks), lags).reach(part)
    found = windowed(10.0 * np.array(ticks)[reach], starts, 0, size)
    for row, tick in zip(found, ticks[part], strict=True):
        whole = set(tick - lags) <= set(ticks)
        np.testing.assert_array_equal(row, 10.0 * (tick - lags) if whole else np.nan)


def test_the_slope_is_each_lags_coefficient():
    slope = series(noise=1e-4).fda.plfm("y", "x", lags=(0, 3)).fda.slope().slope
    np.testing.assert_allclose(slope, WEIGHTS, atol=1e-4)
    assert slope.lag.values.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("lags", [(0, 3), (2, 14), (-2, 2)])
@pytest.mark.parametrize("kernel", [Linear(0.3), Gaussian(0.5, 2)])
def test_it_equals_a_matrix_built_by_hand(lags, kernel):
    data = series()
    fit, matrix = data.fda.plafm("y", "x", lags=lags, kernel=kernel), by_hand(data, *lags)
    matrix["x"] = matrix.x.where(matrix.x.notnull().all("lag"))
    with pytest.warns(UserWarning, match="dropped"):
        other = matrix.fda.plafm("y", "x", kernel=kernel, grid_weights="sum")
    assert fit.n_obs == other.n_obs == 160 - max(lags[1], 0) + min(lags[0], 0)
    xr.testing.assert_allclose(fit.fda.predict_interval(data), other.fda.predict_interval(matrix))


AXES = {
    "360-day": xr.date_range("2001", periods=160, calendar="360_day", use_cftime=True),
    "month ends": xr.date_range("2001", periods=160, freq="ME"),
    "noleap months": xr.date_range("2001", periods=160, freq="MS", calendar="noleap"),
    "local days": pd.date_range("2001-01-01", periods=160, tz="Europe/London"),
    "composites": np.concatenate(
        [pd.date_range(str(year), periods=46, freq="8D") for year in range(2001, 2005)]
    )[:160],
    "years": np.arange(1850, 2010),
    "float32": (1000 + 0.1 * np.arange(160)).astype("f4"),
    "durations": pd.to_timedelta(np.arange(160), "h"),
}


@pytest.mark.parametrize("axis", AXES)
def test_any_regular_axis_counts_steps(axis):
    expected = series().drop_vars("time").fda.plfm("y", "x", lags=(0, 3))
    fit = series(AXES[axis]).fda.plfm("y", "x", lags=(0, 3), se="model")
    np.testing.assert_allclose(fit.fda.slope().slope, expected.fda.slope().slope)


def test_durations_are_turned_into_steps():
    data = series(xr.date_range("2001", periods=160, freq="6h"))
    fit = data.fda.plfm("y", "x", lags=(0, "18h"))
    xr.testing.assert_equal(fit, data.fda.plfm("y", "x", lags=(0, 3)))
    with pytest.raises(ValueError, match="whole number"):
        data.fda.plfm("y", "x", lags=(0, "20h"))


def test_no_window_reaches_across_a_gap_whatever_the_order():
    data = series(noise=1e-4, area=2).drop_isel(time=[40, *range(80, 100)])
    shuffled = data.isel(time=np.random.default_rng(0).permutation(139)).transpose()
    fit = shuffled.fda.plfm("y", "x", lags=(0, 12), sample_dims=["area", "time"], se="model")
    assert fit.n_obs == 2 * (139 - 3 * 12)
    np.testing.assert_allclose(fit.fda.slope().slope[:4], WEIGHTS, atol=1e-4)
    assert fit.fda.predict(data).isnull().sum() == 2 * 3 * 12


def test_many_gaps_are_named():
    with pytest.warns(UserWarning, match="reach across a gap"):
        series().drop_isel(time=range(0, 160, 9)).fda.plfm("y", "x", lags=(0, 3))


@pytest.mark.parametrize("chunks", [{"time": 2}, {"time": 47, "cell": 1}, None])
@pytest.mark.parametrize("sample_dims", ["time", ["cell", "time"]])
def test_chunks_and_files_change_nothing(chunks, sample_dims, tmp_path):
    data = series(cell=2).drop_isel(time=[50, 51]).isel(time=slice(None, 80))
    data.to_netcdf(tmp_path / "series.nc")
    fit = data.fda.plafm("y", "x", lags=(0, 5), sample_dims=sample_dims)
    with xr.open_dataset(tmp_path / "series.nc", chunks=chunks) as lazy:
        lazy.fda.plafm("y", "x", lags=(0, 5), sample_dims=sample_dims).to_netcdf(tmp_path / "f.nc")
        found = xr.load_dataset(tmp_path / "f.nc").fda.predict(lazy)
        assert bool(found.chunks) == bool(chunks)
        xr.testing.assert_allclose(found, fit.fda.predict(data), atol=1e-6)


def test_each_series_has_its_own_lags_and_the_response_may_be_one():
    data = series()
    fit = data.fda.plfm("y", ["x", "y"], lags={"x": (0, 3), "y": (1, 2)})
    assert fit.fda.slope("y").slope.dims == ("lag_y",)
    assert fit.fda.residuals(data).std() < 0.12
    assert fit.fda.cross_validate(data).rmse < 0.13


def test_new_data_needs_the_fits_step():
    fit = series().fda.plfm("y", "x", lags=(0, 3))
    model_days = series(AXES["360-day"])
    np.testing.assert_allclose(fit.fda.predict(model_days), fit.fda.predict(series()))
    with pytest.raises(ValueError, match=r"advances in hours.*count days"):
        fit.fda.predict(series(xr.date_range("2001", periods=99, freq="h")))
    with pytest.raises(ValueError, match="has all its lags"):
        fit.fda.predict(series().isel(time=[0, 1]))


@pytest.mark.parametrize(
    ("time", "options", "message"),
    [
        (np.repeat(np.arange(80), 2), {}, "same time twice"),
        (np.cumsum(np.random.default_rng(0).uniform(1, 3, 160)), {}, "no regular step"),
        (None, {"lags": 3}, "a pair"),
        (None, {"lags": (2, 2)}, "first < last"),
        (None, {"lags": (0, 10**6)}, "the limit"),
        (None, {"period": 7}, "wrap"),
        (np.arange(160), {"lags": (0, "3D")}, "must be a number"),
    ],
)
def test_refusals(time, options, message):
    with pytest.raises(ValueError, match=message):
        series(time).fda.plfm("y", "x", **{"lags": (0, 3)} | options)


def test_london_agrees_with_the_published_study(shared_data):
    """The limits are those of Gasparrini and Leone (2014), and of dlnm with P-splines."""
    london = xr.load_dataset(shared_data / "london_deaths.nc")
    terms = ["weekday", Smooth("time", df=140)]
    fit = london.fda.plafm(
        "deaths", "temperature", lags=(0, 25), family="poisson", covariates=terms
    )
    cold, heat = np.exp(xfda.cumulative(fit, values=[0.411, 23.717], reference=20)["cumulative"])
    assert 1.311 < cold < 1.498
    assert 1.128 < heat < 1.270
    assert 0.1004 < fit.fda.attributable(london, reference=20).fraction < 0.1709
    assert fit.p_nonlinear[0] < 0.01


def test_londons_small_areas_agree_with_gnm(shared_data):
    areas = xr.load_dataset(shared_data / "london_small_areas.nc")
    date = areas.time.dt
    areas = areas.assign(month=date.strftime("%Y-%m"), summer=date.strftime("%Y"))
    areas = areas.assign(day=date.dayofyear, weekday=date.strftime("%a"))
    terms = ["weekday", Fixed(["area", "month"]), Smooth("day", df=3, by="summer")]
    fit = areas.fda.plafm(
        "deaths",
        "temperature",
        sample_dims=["area", "time"],
        lags=(0, 3),
        family="poisson",
        covariates=terms,
    )
    assert 1.155 < np.exp(fit.fda.cumulative(values=[25], reference=16)["cumulative"]) < 1.436
