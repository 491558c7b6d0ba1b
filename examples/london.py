"""Deaths due to cold and heat in London, 1993 to 2006.

    python examples/london.py path/to/london_deaths.nc

This reruns Gasparrini and Leone (2014), Attributable risk from distributed lag models,
doi:10.1186/1471-2288-14-55, with a tuned surface in place of their chosen knots. They found 13.59%
of deaths (10.04 to 17.09) attributable to temperature: 12.95 to cold, and 0.66 to heat.

The file holds daily `deaths`, `temperature` in °C and `weekday`, on `time`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import xfda
from xfda.terms import Smooth

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", help="a netCDF file")
london = xr.load_dataset(parser.parse_args().path)

fit = london.fda.plafm(
    "deaths",
    "temperature",
    lags=(0, 25),
    family="poisson",
    covariates=["weekday", Smooth("time", df=140)],
)
print(xfda.summary(fit))

least = fit.fda.cumulative(reference="minimum")
print(
    f"\nFewest die at {least.reference:.1f} °C "
    f"({least.reference_lower:.1f} to {least.reference_upper:.1f})."
)

extremes = london.temperature.quantile([0.01, 0.99])
risks = np.exp(fit.fda.cumulative(values=extremes, reference=20)[["cumulative", "lower", "upper"]])
print("\nRelative risks against 20 °C, at the 1st and 99th percentiles:")
print(risks.drop_vars("reference").to_dataframe().round(3), end="\n\n")

for cause, values in {"temperature": None, "cold": "below", "heat": "above"}.items():
    found = fit.fda.attributable(london, reference=20, values=values)
    print(
        f"Due to {cause}: {found['count']:,.0f} deaths, {found.fraction:.2%} "
        f"({found.lower:.2%} to {found.upper:.2%})"
    )

fit.fda.plot()
plt.show()
