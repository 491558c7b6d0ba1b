"""What a hot day costs a soybean crop, from trials at 63 sites over 31 years.

The data are from Krause, Dias, Singh and Beavis (2022), under CC BY 4.0.
"""

import matplotlib.pyplot as plt
import numpy as np

import xfda
from xfda.terms import Fixed, Smooth

trials = xfda.datasets.load_soybean_trials()
trials["log_yield"] = np.log(trials.seed_yield)
trials["season_rain"] = trials.rain.sum("day")
trials["season_length"] = trials.tmax.count("day")

# Warm sites differ from cool ones in soil and varieties too, and later years in technology. With an
# effect for each site and year, only a site's own warm and cool seasons are compared.
fit = trials.fda.plafm(
    "log_yield",
    "tmax",
    covariates=[Fixed("site"), Fixed("year"), Smooth("season_rain"), "season_length"],
    kernel=xfda.kernels.Gaussian(grid_scale=np.inf),
    grid_weights=trials.tmax.notnull(),
    cluster=["site", "year"],
)
print(fit.fda.summary())

# The effect is the same on every day, so any day shows what one day at that temperature adds.
response = fit.fda.effect("tmax", values=np.arange(15, 39)).effect.isel(day=0, drop=True)
percent = 100 * (response - response.sel(value=27))
print(f"A day at 36 °C in place of 27 °C changes the yield by {percent.sel(value=36):.2f}%.")

warmer = fit.fda.predict(trials.assign(tmax=trials.tmax + 2)) - fit.fda.predict(trials)
print(f"Two degrees more on every day change it by {100 * warmer.mean():.1f}%.")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
percent.plot(ax=left)
left.set(xlabel="Daily maximum (°C)", ylabel="Yield, against a day at 27 °C (%)")
years = fit.fda.effect("year")
right.errorbar(years.year, 100 * years.effect, 196 * years.effect_se, fmt=".")
right.set(xlabel="Year", ylabel="The year's own effect (%)")
plt.show()
