"""COVID-19 mortality by country, on the distribution of ages and the latitude of the capital.

    python examples/covid.py path/to/covid_age.nc [--replicates 1000]

This is the application in Liu, Lu, Lian, Liu and Zhu, Partially Linear Additive Functional
Regression, doi:10.5705/ss.202020.0418:

    mortality = θ₁ z + θ₂ z² + ∫ F(age, share of people younger than that) d age + ε

The file holds `mortality` (deaths ÷ cases on 22 May 2020) and `abs_latitude` on `country`, and
`age_cdf` on (`country`, `age`).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import xfda
from xfda.kernels import Gaussian, Linear

DIFFERENCES = """\
These data are a reconstruction, so the paper's figures cannot be matched exactly:
- Deaths and cases come from Johns Hopkins University; the paper's come from the WHO.
- Both have 127 countries or regions outside Africa, but the paper does not list its own.
- The paper trains on its first 101 rows, in an order it does not give. These are alphabetical.
- Latitudes come from the package countryinfo, five of them model-corrected; the paper's come from
  latlong.net. It does not give their unit. Here z is the absolute latitude ÷ 90°.
- Ages come from the same source, the UN's World Population Prospects 2019, in five-year groups.
"""
ESTIMATORS = {
    "PLAFM": {"kernel": Gaussian(1, 1), "lam": "gcv", "intercept": False},
    # The paper names no kernel for its linear model. This one has the same scale along the ages.
    "PLFM": {"kernel": Linear(1), "lam": "gcv", "intercept": False},
    "default": {},
}
PUBLISHED = {"PLAFM": (0.0556, 0.0227, -0.0659), "PLFM": (0.0572, 0.0274, -0.0684)}
N_TRAINING = 101


def fit_mortality(data, **options):
    return xfda.plafm(
        data.mortality,
        data.age_cdf,
        covariates=[data.z, data["z²"]],
        sample_dims="country",
        **options,
    )


def rmse(residuals, training):
    """Over the countries left out of training."""
    return np.sqrt((residuals**2).where(~training).mean("country"))


def one_split(data):
    """As in the paper: train on the first rows, and test on the rest."""
    training = xr.DataArray(np.arange(data.country.size) < N_TRAINING, dims="country")
    rows = {}
    for name, options in ESTIMATORS.items():
        if name in PUBLISHED:
            rows[f"{name}, paper"] = PUBLISHED[name]
        fit = fit_mortality(data.isel(country=training), **options)
        error = rmse(fit.fda.residuals(data), training)
        rows[f"{name}, xfda"] = error.item(), *fit.coef.sel(term=["z", "z²"]).values
    return pd.DataFrame.from_dict(rows, orient="index", columns=["test RMSE", "θ₁", "θ₂"])


def random_splits(data, replicates, rng):
    """One split of so few rows says little. Weights with a dim `split` fit many in one call."""
    ranks = rng.random((replicates, data.country.size)).argsort()
    training = xr.DataArray(ranks < N_TRAINING, dims=("split", "country"))
    residuals = {
        name: fit_mortality(data, weights=training.astype(float), **options).fda.residuals(data)
        for name, options in ESTIMATORS.items()
    }
    residuals["the training mean"] = data.mortality - data.mortality.where(training).mean("country")
    errors = pd.DataFrame({name: rmse(each, training).values for name, each in residuals.items()})
    return pd.DataFrame({"test RMSE": errors.mean(), "±": stats.sem(errors)})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, help="of covid_age.nc")
    parser.add_argument("--replicates", type=int, default=200, help="number of random splits")
    arguments = parser.parse_args()
    if not arguments.path.is_file():
        parser.error(f"there is no file {arguments.path}")
    if arguments.replicates < 2:
        parser.error("--replicates must be at least 2")

    data = xr.load_dataset(arguments.path)
    z = (data.abs_latitude / 90).drop_attrs()
    data = data.assign({"z": z, "z²": z**2})

    print(DIFFERENCES)
    print(f"Trained on the first {N_TRAINING} countries")
    print(one_split(data).round(4), end="\n\n")
    print(f"Mean over {arguments.replicates} random splits ± its Monte Carlo error")
    print(random_splits(data, arguments.replicates, np.random.default_rng(0)).round(4), end="\n\n")
    print("The default model, on all countries")
    print(fit_mortality(data).fda.summary())


if __name__ == "__main__":
    main()
