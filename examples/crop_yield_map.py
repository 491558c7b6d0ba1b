"""A map of crop-yield models that share strength, from daily weather: netCDF in, netCDF out.

The weather is simulated. Heat above 28 °C around day 200 lowers the yield, more so in the south.
Forty years say little in one cell, so `pool=` lets each borrow from the rest.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy.signal import lfilter

import xfda


def write_inputs(folder: Path) -> None:
    """A file of daily temperature for each year, and one of yields."""
    rng = np.random.default_rng(0)
    time = xr.date_range("1981-01-01", "2020-12-31")
    coords = {"time": time, "lat": np.linspace(36, 46, 8), "lon": np.linspace(-100, -86, 10)}
    weather = xr.DataArray(lfilter([1], [1, -0.95], rng.normal(size=(len(time), 8, 10)), 0), coords)
    season = 14 - 14 * np.cos(2 * np.pi * (weather.time.dt.dayofyear - 15) / 365)
    temperature = (weather + season).rename("temperature").assign_attrs(units="degC")
    for year, one_year in temperature.groupby("time.year"):
        one_year.astype("float32").to_netcdf(folder / f"weather_{year}.nc")

    flowering = np.exp(-0.5 * ((temperature.time.dt.dayofyear - 200) / 20) ** 2)
    heat = ((temperature - 28).clip(min=0) * flowering).groupby("time.year").sum()
    crop = 8 + 0.05 * (heat.year - 2000) - heat * (50 - heat.lat) / 500
    crop = crop + 0.3 * rng.normal(size=crop.shape)
    farmland = (crop.lat - 46) ** 2 + (crop.lon + 86) ** 2 > 16
    crop.where(farmland).rename("yield").assign_attrs(units="t/ha").to_netcdf(folder / "yield.nc")


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    write_inputs(folder)

    with xr.open_mfdataset(sorted(folder.glob("weather_*.nc"))) as weather:
        years = xfda.fold(weather.temperature, "time", by="year").sel(dayofyear=slice(100, 279))
        crops = xr.load_dataset(folder / "yield.nc").assign(temperature=years)
        fit = crops.fda.plafm(
            "yield", "temperature", covariates="year", sample_dims="year", pool=["lat", "lon"]
        )
    fit.to_netcdf(folder / "fit.nc")
    fit = xr.load_dataset(folder / "fit.nc")

print(fit.fda.summary())
sensitivity = fit.fda.slope().slope.integrate("dayofyear")
sensitivity.attrs = {"long_name": "yield change in a season 1 °C warmer", "units": "t/ha"}
sensitivity.plot(x="lon", y="lat", center=0)
fit.isel(lat=0, lon=0).fda.plot()
plt.show()
