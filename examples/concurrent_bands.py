"""At which hours does the weather move bike rentals? A concurrent model with simultaneous bands."""

import matplotlib.pyplot as plt

import xfda

bikes = xfda.datasets.load_bike_sharing()
fit = bikes.fda.concurrent_ridge(
    "rentals", ["temperature", "humidity", "working_day"], dim="hour", period=24, smooth=True
)
print(fit.fda.summary())

band = fit.fda.confint(simultaneous=True)
clear = (band.lower > 0) | (band.upper < 0)
for term in ("temperature", "humidity"):
    print(f"{term} matters at hours", fit.hour[clear.sel(term=term)].values.tolist())

fit.fda.plot()
plt.show()
