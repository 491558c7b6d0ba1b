import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import xfda
from xfda.curves.folding import fold


def numbered(time):
    return xr.DataArray(np.arange(len(time)), coords={"time": time}, name="v", attrs={"units": "K"})


def assert_keeps_every_value_in_order(curves, series):
    values = curves.values.ravel()
    assert_array_equal(values[~np.isnan(values)], series.sortby("time"))


@pytest.mark.parametrize(
    ("calendar", "n_days", "first_of_march"),
    [("standard", 366, 61), ("julian", 366, 61), ("noleap", 365, 60), ("360_day", 360, 61)],
)
def test_a_date_has_one_place_in_every_year(calendar, n_days, first_of_march):
    series = numbered(xr.date_range("1999-02-10 12:00", "2001-11-05", calendar=calendar))
    curves = fold(series)
    assert curves.dims == ("year", "dayofyear")
    assert (curves.name, curves.attrs) == ("v", {"units": "K"})
    assert_array_equal(curves.year, [1999, 2000, 2001])
    assert_array_equal(curves.dayofyear, np.arange(1, n_days + 1))
    march = series[(series.time.dt.month == 3) & (series.time.dt.day == 1)]
    assert_array_equal(curves.sel(dayofyear=first_of_march), march)
    assert_keeps_every_value_in_order(curves, series)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_shuffled_series_with_gaps_equals_a_pivot_table(unit):
    time = pd.date_range("2020-02-25 00:15", periods=500, freq="30min", unit=unit)
    series = numbered(time)[np.random.default_rng(0).permutation(500)[:400]]
    stamps = series.indexes["time"]
    table = pd.DataFrame(
        {"date": stamps.normalize(), "hour": stamps.hour + stamps.minute / 60, "v": series.values}
    )
    found, expected = fold(series, by="day"), table.pivot(index="date", columns="hour", values="v")
    assert_array_equal(found, expected)
    assert_array_equal(found.date, expected.index)
    assert_array_equal(found.hour, expected.columns)


@pytest.mark.parametrize("freq", ["MS", "D", "6h"])
def test_a_season_stays_in_order_and_is_named_by_its_end(freq):
    series = numbered(pd.date_range("1999-03-01", "2002-12-31", freq=freq))
    curves = fold(series, start="10-01")
    grid = curves[curves.dims[1]]
    assert grid.name == ("months_since_start" if freq == "MS" else "days_since_start")
    assert grid[0] == 0
    assert curves.sel(year=2001)[0] == series.sel(time=np.datetime64("2000-10-01T00:00"))
    assert_keeps_every_value_in_order(curves, series)
    if freq == "MS":
        assert_array_equal(curves.month, [10, 11, 12, *range(1, 10)])


@pytest.mark.parametrize(
    ("options", "resampling"),
    [
        ({"by": "day"}, {"time": "D"}),
        ({"by": "week"}, {"time": "W-SUN"}),
        ({"by": "week", "start": "Sun"}, {"time": "W-SAT"}),
    ],
)
def test_labels_and_sums_agree_with_resample(options, resampling):
    series = numbered(pd.date_range("2021-12-22 06:00", periods=200, freq="3h"))
    curves = fold(series, **options)
    expected = series.resample(resampling).sum()
    assert_array_equal(curves[curves.dims[0]], expected.time)
    assert_array_equal(curves.sum(curves.dims[1]), expected)


def test_a_day_can_start_in_the_morning():
    series = numbered(xr.date_range("2000-02-29", periods=72, freq="h", calendar="360_day"))
    curves = fold(series, by="day", start="09:00")
    assert_array_equal(curves.date.dt.day, [29, 30, 1, 2])
    assert_array_equal(curves[1], np.arange(9, 33))
    assert_array_equal(curves.hour, np.arange(9, 33) % 24)


def test_weeks_in_another_calendar():
    series = numbered(xr.date_range("2000-02-20", periods=30, calendar="noleap"))
    curves = fold(series, by="week")
    assert_array_equal(curves.sel(dayofweek=2).dropna("week"), series[series.time.dt.weekday == 2])


def test_local_clock_is_followed_and_the_repeated_hour_reported():
    time = pd.date_range("2021-03-01", "2021-11-30", freq="h", tz="Europe/Paris")
    series = numbered(time).copy(data=time.hour)
    with pytest.warns(UserWarning, match="1 values .* clocks go back"):
        curves = fold(series, by="day")
    assert curves.count() == len(time) - 1
    assert abs(curves - curves.hour).max() == 0
    assert curves.sel(date="2021-03-28", hour=2).isnull()
    in_utc = series.assign_coords(time=series.indexes["time"].tz_convert("UTC"))
    assert fold(in_utc, by="day").count() == len(time)


DAYS = pd.date_range("2001", "2008-12-31")
HOURS = pd.date_range("2001", periods=240, freq="h")


@pytest.mark.parametrize(
    ("time", "by", "n_points"),
    [
        pytest.param(DAYS[::7], "year", 53, id="weekly"),
        pytest.param(DAYS[DAYS.day_of_year % 8 == 1], "year", 46, id="8-day composites"),
        pytest.param(DAYS[DAYS.day.isin([1, 11, 21])], "year", 36, id="dekads"),
        pytest.param(DAYS[DAYS.day_of_week < 5], "year", 366, id="working days"),
        pytest.param(DAYS[DAYS.is_month_end], "year", 12, id="month ends"),
        pytest.param(DAYS[DAYS.is_quarter_start], "year", 4, id="quarters"),
        pytest.param(DAYS[np.random.default_rng(0).random(2922) < 0.1], "year", 366, id="visits"),
        pytest.param(pd.period_range("2001-01", periods=30, freq="M"), "year", 12, id="periods"),
        pytest.param(pd.date_range("1700", "2200", freq="MS", unit="ns"), "year", 12, id="long"),
        pytest.param(HOURS[HOURS.hour.isin([7, 14, 21])], "day", 3, id="timetable"),
        pytest.param(HOURS + pd.to_timedelta([-40, 3, 0] * 80, "us"), "day", 24, id="float noise"),
    ],
)
def test_steps_that_people_have(time, by, n_points):
    series = numbered(time)
    curves = fold(series, by=by)
    assert curves.shape[1] == n_points
    assert_keeps_every_value_in_order(curves, series)


def test_dataset_of_mixed_types_survives_a_file(tmp_path):
    series = xr.Dataset(
        {
            "count": ("row", np.arange(30)),
            "wet": ("row", np.arange(30) % 2 == 0),
            "sky": ("row", pd.Categorical(["clear", "grey"] * 15)),
            "height": 2.0,
        },
        coords={"when": ("row", HOURS[:30])},
    )
    series["count"].encoding = {"dtype": "int16", "scale_factor": 10.0}
    fold(series, "when", by="day").to_netcdf(tmp_path / "days.nc")
    days = xr.load_dataset(tmp_path / "days.nc")
    assert_array_equal(days["count"][1, 4:7], [28, 29, np.nan])
    assert_array_equal(days.wet[1, 4:7], [1, 0, np.nan])
    assert_array_equal(days.sky[1, 4:7], ["clear", "grey", ""])
    assert days.height == 2
    assert series["count"].encoding


@pytest.mark.parametrize("chunks", [7, 400, -1])
def test_lazy_equals_eager(chunks):
    series = numbered(DAYS[40:900]) + xr.DataArray([0, 0.5], dims="x")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = fold(series.chunk(time=chunks), start="07-01")
    assert len(lazy.chunksizes["days_since_start"]) == 1
    xr.testing.assert_identical(lazy.compute(), fold(series, start="07-01"))


def test_forty_years_of_maps_make_a_small_graph_of_bounded_chunks():
    time = pd.date_range("1980", "2019-12-31")
    for shape, max_tasks in [((180, 360), 1500), ((720, 1440), 20_000)]:
        maps = dask.array.zeros((len(time), *shape), chunks=(30, -1, -1), dtype="float32")
        curves = fold(xr.DataArray(maps, dims=("time", "y", "x"), coords={"time": time}))
        assert len(curves.data.dask) < max_tasks
        assert np.prod(curves.data.chunksize) * curves.dtype.itemsize <= 2**27


JITTERED = HOURS + pd.to_timedelta(np.random.default_rng(0).integers(600, size=240), "s")


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (numbered(DAYS), {"by": "fortnight"}, "by must be one of"),
        (numbered(DAYS), {"dim": "date"}, r"\['time'\]"),
        (numbered(DAYS), {"by": "day"}, "at most one value a day"),
        (numbered(DAYS), {"by": "decade"}, "resample"),
        (numbered(DAYS), {"start": "02-30"}, "month and day"),
        (numbered(DAYS), {"by": "week", "start": "s"}, "day of the week"),
        (numbered(HOURS), {"by": "day", "start": "10-01"}, "time of day"),
        (numbered(DAYS[DAYS.day == 15]), {"start": "10-15"}, "first of a month"),
        (numbered(DAYS[[0, 1, 1]]), {}, "repeats 2001-01-02.*drop_duplicates"),
        (numbered(DAYS.insert(3, pd.NaT)), {}, "missing dates"),
        (numbered(DAYS.insert(3, HOURS[5])), {}, "05:00:00 .* same point"),
        (numbered(JITTERED), {"by": "day"}, "uneven.*round"),
        (numbered(np.arange(9.0)), {}, "not dates"),
        (numbered(DAYS).assign_coords(year=1), {}, r"\['year'\].*Rename"),
    ],
)
def test_errors_name_the_cause(series, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fold(series, **options)


def test_darwin_index(shared_data):
    series = xr.load_dataset(shared_data / "wild" / "SOI_Darwin.nc").SOI_Darwin
    assert_array_equal(fold(series), series.values.reshape(148, 12))


def test_mid_month_maps_with_partial_years(shared_data, tmp_path):
    ocean = xr.load_dataset(shared_data / "wild" / "ostia_monthly.nc")
    curves = fold(ocean)
    expected = ocean.surface_temperature.groupby("time.month").mean()
    assert_allclose(curves.surface_temperature.mean("year"), expected, rtol=1e-6)
    curves.to_netcdf(tmp_path / "curves.nc")


def test_annual_360_day_model_run(shared_data):
    run = xr.load_dataset(shared_data / "wild" / "A1B_north_america.nc").air_temperature
    assert_array_equal(fold(run, by="decade").sel(decade=1990), run.sel(time=slice("1990", "1999")))
    with pytest.raises(ValueError, match="at most one value a year"):
        fold(run)


@pytest.mark.parametrize(("step", "first"), [(8, 1), (16, 1), (16, 9), (5, 1), (10, 1)])
def test_each_composite_keeps_its_column_whatever_the_start(step, first):
    time = DAYS[(DAYS.day_of_year - first) % step == 0]
    series = numbered(time)
    for month in range(1, 13):
        start = pd.Timestamp(2001, month, 1)
        curves = fold(series, start=f"{month}-01")
        days = fold(series.copy(data=time.day_of_year), start=f"{month}-01")
        assert abs(days - days.dayofyear).max() == 0
        assert curves.shape[1] == time.day_of_year.nunique()
        assert_keeps_every_value_in_order(curves, series)
        season = curves.sel(year=2001 + (month > 1))
        assert season[0] == series.sel(time=slice(start, None))[0]


@pytest.mark.parametrize("freq", ["MS", "D", "6h", "7D"])
@pytest.mark.parametrize(
    ("start", "end", "dates"),
    [
        ("04-01", "09-30", ("2003-04-01", "2003-09-30")),
        ("12-01", "02-29", ("2002-12-01", "2003-02-28")),
        ("10-01", "12-31", ("2003-10-01", "2003-12-31")),
        (None, "03-31", ("2003-01-01", "2003-03-31")),
    ],
)
def test_a_season_is_a_slice_named_by_the_year_of_its_end(freq, start, end, dates):
    series = numbered(pd.date_range("2001", "2005", freq=freq))
    curves = fold(series, start=start, end=end)
    assert_keeps_every_value_in_order(curves.sel(year=2003), series.sel(time=slice(*dates)))
    assert curves.notnull().any("year")[:-1].all()


def test_part_of_a_day_or_a_week():
    series = numbered(HOURS)  # From a Monday
    nights = fold(series, by="day", start="22:00", end="02:00")
    assert_array_equal(nights.sel(date="2001-01-02"), np.arange(22, 27))
    assert_array_equal(fold(series, by="day", start="09:00", end="11:00")[1], [33, 34, 35])
    working = fold(series, by="week", end="friday")
    assert_array_equal(working.sel(week="2001-01-05"), np.arange(120))
    with pytest.raises(ValueError, match="No time along 'time' lies between"):
        fold(series, start="06-01", end="06-30")


@pytest.mark.parametrize("by", ["day", "year"])
def test_millisecond_stamps_are_refused_before_they_are_padded(by):
    series = numbered(pd.date_range("2001", periods=10_000, freq="ms"))
    with pytest.raises(ValueError, match="The limit is 25,000,000"):
        fold(series, by=by)
    assert fold(series, by="day", end="00:00").shape == (1, 60_000)


@pytest.mark.parametrize(
    ("options", "period"),
    [({}, None), ({}, 366), ({"start": "10-01"}, None), ({"start": "02-01", "end": "04-30"}, None)],
)
def test_a_fit_predicts_years_with_and_without_leap_days_by_date(options, period):
    time = pd.date_range("1998", "2009-12-31")
    series = numbered(time).copy(data=np.random.default_rng(0).normal(size=len(time)))
    no_leap = series.convert_calendar("noleap")
    leap, common, gapped = (
        fold(each, **options).sel(year=slice(1999, 2009))
        for each in (series, no_leap, series.where((time.month != 2) | (time.day != 29)))
    )
    response = common.isel({common.dims[1]: slice(50, 80)}).mean(common.dims[1])
    fit = xfda.plfm(response, leap, period=period)
    assert_allclose(fit.fda.predict(common), fit.fda.predict(gapped), atol=1e-12)
    fit = xfda.plfm(response, common, period=period and 365)
    assert_allclose(fit.fda.predict(leap), fit.fda.predict(common), atol=1e-12)
    if "end" not in options:
        short = fold(numbered(xr.date_range("2001", periods=720, calendar="360_day")), **options)
        with pytest.raises(ValueError, match="years of 360 days, where 365"):
            fit.fda.predict(short)
