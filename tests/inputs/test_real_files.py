"""Files as their publishers made them, from open_dataset to a saved fit and a prediction."""

import numpy as np
import pytest
import xarray as xr

import xfda

pytestmark = pytest.mark.filterwarnings("ignore:.*were dropped because a curve")


@pytest.fixture
def explained(tmp_path):
    """The share of the response's variance that a fit predicts, once saved and reopened."""

    def share(fit, data, name):
        fit.to_netcdf(tmp_path / "fit.nc")
        saved = xr.load_dataset(tmp_path / "fit.nc")
        assert name in repr(saved.fda.summary())
        error = (data[name] - saved.fda.predict(data)).astype(float)
        assert error.count() > 0.7 * data[name].count()
        return 1 - float((error**2).mean() / data[name].astype(float).var())

    return share


@pytest.mark.parametrize(
    ("file", "response", "curves", "options", "least"),
    [
        (
            "canadian_weather",
            "log10_annual_precipitation",
            "temperature",
            {"period": 365, "covariates": "region"},
            0.7,
        ),
        (
            "dti",
            "pasat",
            ["cca", "rcst"],
            {"covariates": "sex", "cluster": "subject", "max_missing": 0.25},
            0.1,
        ),
        ("covid_age", "mortality", "age_cdf", {"covariates": "abs_latitude"}, 0.15),
        ("adelaide_electricity", "peak_demand", "temperature", {"covariates": "weekend"}, 0.7),
        (
            "bike_sharing",
            "daily_rentals",
            ["temperature", "humidity"],
            {"covariates": "working_day"},
            0.55,
        ),
        ("beijing_air", "o3_max", ["temperature", "rain"], {"sample_dims": "date"}, 0.55),
        (
            "beijing_air",
            "o3_max",
            "no2",
            {"sample_dims": ["station", "date"], "covariates": "station"},
            0.3,
        ),
    ],
)
def test_scalar_responses(shared_data, explained, file, response, curves, options, least):
    with xr.open_dataset(shared_data / f"{file}.nc") as data:
        assert explained(data.fda.plafm(response, curves, **options), data, response) > least


@pytest.mark.parametrize(
    ("file", "response", "predictors", "options"),
    [
        ("gait", "knee_angle", "hip_angle", {"dim": "cycle", "period": 1, "smooth": True}),
        (
            "canadian_weather",
            "temperature",
            ["region", "lat", "precipitation"],
            {"dim": "day", "gls": True},
        ),
        (
            "wild/atlantic_profiles",
            "salinity",
            "theta",
            {"dim": "depth", "sample_dims": ["lat", "lon"]},
        ),
    ],
)
def test_curve_responses(shared_data, explained, file, response, predictors, options):
    with xr.open_dataset(shared_data / f"{file}.nc") as data:
        assert (
            explained(data.fda.concurrent_ridge(response, predictors, **options), data, response)
            > 0.8
        )


@pytest.mark.parametrize("file", ["5900865", "2901780"])
def test_argo_profiles(shared_data, explained, file):
    with xr.open_dataset(shared_data / "wild" / f"{file}_prof.nc") as argo:
        good = (argo.PRES_QC == b"1") & (argo.TEMP_QC == b"1") & (argo.PSAL_QC == b"1")
        data = argo[["PRES", "TEMP", "PSAL"]].where(good)
        data = data.fda.regrid(coord="PRES", dim="N_LEVELS", grid=np.arange(20, 1500, 40))
    by_the_mean_curve = 1 - data.PSAL.var("N_PROF").mean() / data.PSAL.var()
    fit = data.fda.concurrent_ridge("PSAL", "TEMP", dim="PRES")
    assert explained(fit, data, "PSAL") > by_the_mean_curve


def test_ragged_casts(shared_data, explained):
    with xr.open_dataset(shared_data / "wild" / "ocldb1570984477.6279_OSD.nc") as wod:
        data = xfda.from_ragged(wod).fda.regrid(
            coord="z", dim="z_obs", grid=[0, 10, 25, 50, 100, 200]
        )
        fit = data.fda.concurrent_ridge("Salinity", "Temperature", dim="z")
        assert explained(fit, data, "Salinity") > 0.1


def test_a_360_day_calendar_with_two_sample_dims(shared_data, explained):
    with xr.open_dataset(shared_data / "wild" / "A1B_north_america.nc") as model:
        air = model.air_temperature
        data = xr.Dataset({"past": air[:140], "future": air[-30:].mean("time", keep_attrs=True)})
        fit = data.fda.plafm("future", "past", sample_dims=["latitude", "longitude"])
        assert explained(fit, data, "future") > 0.99
        assert fit.fda.slope().slope.units == "K/K/day"


def test_a_land_mask(shared_data, explained):
    with xr.open_dataset(shared_data / "wild" / "ostia_monthly.nc") as ostia:
        sst = ostia.surface_temperature
        data = xr.Dataset({"before": sst[:-1], "last": sst[-1].reset_coords(drop=True)})
        fit = data.fda.plafm("last", "before", sample_dims="longitude")
        assert (fit.n_obs == data["last"].count("longitude")).all()
        assert explained(fit, data, "last") > 0.95


def test_a_series_folded_into_years(shared_data, explained):
    with xr.open_dataset(shared_data / "wild" / "SOI_Darwin.nc") as soi:
        years = soi.SOI_Darwin.fda.fold("time", by="year")
    data = xr.Dataset({"soi": years, "next_summer": years[:, :3].mean("month").shift(year=-1)})
    assert explained(data.fda.plafm("next_summer", "soi"), data, "next_summer") > 0.3


@pytest.mark.filterwarnings("ignore:.*_FillValue")
def test_packed_values_on_a_descending_grid(shared_data, explained):
    with xr.open_dataset(shared_data / "wild" / "eraint_uvz.nc") as era:
        fit = era.fda.concurrent_ridge("u", "z", dim="latitude", sample_dims="longitude")
        assert fit.latitude.equals(era.latitude.drop_attrs())
        assert explained(fit, era, "u") > 0.7


def test_a_missing_autumn_is_filled_from_the_mean_curve(shared_data):
    weather = xr.load_dataset(shared_data / "canadian_weather.nc")
    weather["annual_mean"] = weather.temperature.mean("day")
    fit = weather.fda.plfm("annual_mean", "temperature", max_missing=0.3)
    error = fit.fda.predict(weather.temperature.where(weather.day < 275)) - weather.annual_mean
    assert abs(error.mean()) < 0.1
