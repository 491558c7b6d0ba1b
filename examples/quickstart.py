"""Both models on the embedded data, and a fit that is saved and used again."""

import tempfile
from pathlib import Path

import xarray as xr

import xfda

# A number from a curve: the fat content of meat from its near-infrared spectrum.
meat = xfda.datasets.load_tecator()
train, test = (
    meat.where(meat.subset != "test", drop=True),
    meat.where(meat.subset == "test", drop=True),
)
fit = train.fda.plafm("fat", "absorbance", covariates="protein")
print(fit.fda.summary(), end="\n\n")

# A fit is a plain Dataset.
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "fit.nc"
    fit.to_netcdf(path)
    predicted = xr.load_dataset(path).fda.predict(test)
error = ((predicted - test.fat) ** 2).mean() ** 0.5
print(f"Error of the reopened fit on {predicted.size} new samples: {error:.2f} percent fat\n")

# A curve from curves: bike rentals at each hour from the weather at that hour.
bikes = xfda.datasets.load_bike_sharing()
fit = bikes.rentals.fda.concurrent_ridge([bikes.temperature, bikes.humidity], dim="hour")
print(fit.fda.summary())
