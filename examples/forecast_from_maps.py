"""Forecast an index from maps of sea surface temperature.

    python examples/forecast_from_maps.py [path/to/sst_ndjfm_anom.nc]

The index is the mean anomaly of the subtropical North Pacific, and it is forecast from the whole
basin's map of the winter before. The file, from the package `eofs`, holds 50 winters of `sst` on
`time`, `latitude` and `longitude`. Without it, the maps are simulated.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import xfda

MAP = ["latitude", "longitude"]
REGION = {"latitude": slice(15, 35), "longitude": slice(140, 200)}


def simulated(winters: int = 80) -> xr.DataArray:
    """Random fields, in which the eastern tropics of one winter warm the region in the next."""
    coords = {
        "time": xr.date_range("1941", periods=winters, freq="YS"),
        "latitude": np.arange(-22.5, 65, 5),
        "longitude": np.arange(117.5, 265, 5),
    }
    noise = np.random.default_rng(0).normal(size=[len(each) for each in coords.values()])
    maps = xr.DataArray(5 * gaussian_filter(noise, (0, 2, 3)), coords, attrs={"units": "K"})
    tropics = maps.sel(latitude=slice(-10, 10), longitude=slice(210, 260)).mean(MAP)
    maps.loc[REGION] += tropics.shift(time=1, fill_value=0)
    return maps.where(maps.latitude + maps.longitude < 285).rename("sst")


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", help="a netCDF file")
path = parser.parse_args().path
sst = simulated() if path is None else xr.load_dataset(path).sst

index = sst.sel(REGION).weighted(np.cos(np.radians(sst.latitude))).mean(MAP).drop_attrs()
data = xr.Dataset({"sst": sst, "next_winter": index.shift(time=-1).assign_attrs(units="K")})

fit = data.fda.plfm("next_winter", "sst", dim=MAP)
print(xfda.summary(fit))

known = data.isel(time=slice(-1))
print(f"\nError on held-out winters: {fit.fda.cross_validate(known).rmse:.3f} K")
print(f"Of the long-term mean:     {known.next_winter.std():.3f} K")
print(f"Of no change:              {np.sqrt((index.diff('time') ** 2).mean()):.3f} K")

last = fit.fda.predict_interval(data.isel(time=-1), kind="observation")
print(f"\nForecast for the coming winter: {last.prediction:.2f} K", end=" ")
print(f"({last.lower:.2f} to {last.upper:.2f})")

fit.fda.plot.slope()
xfda.fpca(sst, MAP, n_components=3).fda.plot()
plt.show()
