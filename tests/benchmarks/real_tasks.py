"""Regressions of a number on a curve in real data, each posed alike to xfda and to refund."""

from dataclasses import dataclass, field

import numpy as np
import xarray as xr

import xfda
from tests.benchmarks.r import run_r

FOLDS = 5
# The first is refund's default additive model.
REFUND_TERMS = {
    "af 5 × 5": 'af(X, argvals = grid, integration = "trapezoidal")',
    "af 8 × 8": 'af(X, argvals = grid, integration = "trapezoidal", k = c(8, 8))',
    "lf": 'lf(X, argvals = grid, integration = "trapezoidal")',
    "lf, k = 20": 'lf(X, argvals = grid, integration = "trapezoidal", k = 20)',
}


@dataclass(frozen=True)
class Task:
    """`data` holds `y`, the curve `x`, `fold` and numeric covariates: the complete cases only."""

    name: str
    data: xr.Dataset
    # The least five-fold error among REFUND_TERMS in refund 0.1-37, for use where R is absent.
    refund_best: float | None = None
    options: dict = field(default_factory=dict)

    @property
    def covariates(self):
        return [name for name in self.data.data_vars if name not in ("y", "x", "fold")]

    def fit(self, data=None, **options):
        data = self.data if data is None else data
        return data.fda.plafm("y", "x", covariates=self.covariates, **self.options, **options)

    def held_out(self):
        """Each sample's prediction by the default `plafm`, fitted to the other folds."""
        fold, found = self.data.fold.values, np.empty(self.data.y.shape)
        for left_out in (fold == number for number in range(FOLDS)):
            fit = self.fit(self.data.isel(sample=~left_out))
            found[left_out] = fit.fda.predict(self.data.isel(sample=left_out))
        return found

    def rmse(self, prediction):
        return np.sqrt(np.mean((self.data.y.values - prediction) ** 2))

    def in_refund(self, script, term, family="gaussian"):
        """Run a script that has the data frame `samples`, and `fit(rows)` to call `pfr`."""
        columns = ["y", *self.covariates]
        preamble = f"""
            library(refund)
            samples <- data.frame({", ".join(columns)})
            samples$X <- X
            fit <- function(rows) pfr(
              y ~ {" + ".join([term, *self.covariates])},
              data = samples[rows, ], family = {family}()
            )
        """
        x = self.data.x.transpose("sample", ...)
        scalars = {name: self.data[name] for name in [*columns, "fold"]}
        return run_r(preamble + script, X=x, grid=x[x.dims[1]], **scalars)

    def held_out_in_refund(self, term, family="gaussian"):
        script = """
            found <- numeric(nrow(samples))
            for (k in unique(fold))
              found[fold == k] <- predict(fit(fold != k), samples[fold == k, ], type = "response")
            list(found = found)
        """
        return self.in_refund(script, term, family)["found"]


def table(y, x, *, run=1, groups=None, **covariates):
    """Complete cases in file order. Runs of samples, or else groups, are dealt to folds in turn."""
    data = xr.Dataset({"y": y, "x": x, **covariates}).astype(float).dropna(y.dims[0])
    units = np.arange(data.y.size) // run
    if groups is not None:
        units = np.unique(data[groups], return_inverse=True)[1]
    if "sample" not in data.dims:
        data = data.rename({y.dims[0]: "sample"})
    return data.assign(fold=("sample", units % FOLDS))


def bike_table(folder):
    bikes = xr.load_dataset(folder / "bike_sharing.nc")
    year = bikes.date.dt.year - 2011
    return table(
        bikes.daily_rentals, bikes.temperature, working_day=bikes.working_day, year=year, run=14
    )


def least_squares_tasks(folder):
    meat = xfda.datasets.load_tecator()
    curvature = meat.absorbance
    for _ in range(2):
        curvature = curvature.differentiate("wavelength", edge_order=2)
    canada, dti, covid, adelaide, beijing = (
        xr.load_dataset(folder / f"{name}.nc")
        for name in ("canadian_weather", "dti", "covid_age", "adelaide_electricity", "beijing_air")
    )
    dti, beijing = dti.isel(scan=dti.visit == 1), beijing.isel(station=0)
    latitude = covid.abs_latitude
    return [
        Task("Tecator", table(meat.fat, meat.absorbance), 2.594),
        Task("Tecator, second derivative", table(meat.fat, curvature), 0.730),
        Task("Canada", table(canada.log10_annual_precipitation, canada.temperature), 0.1463),
        Task("DTI", table(dti.pasat, dti.cca, male=dti.sex == "male"), 12.87),
        Task(
            "COVID-19",
            table(covid.mortality, covid.age_cdf, latitude=latitude, latitude2=latitude**2),
            0.03711,
        ),
        Task(
            "Adelaide",
            table(adelaide.peak_demand, adelaide.temperature, weekend=adelaide.weekend, run=14),
            143.4,
        ),
        Task("Bikes", bike_table(folder), 848.4),
        Task(
            "Beijing",
            table(beijing.o3_max, beijing.temperature, weekend=beijing.weekend, run=14),
            41.16,
        ),
    ]


def family_tasks(folder):
    dti = xr.load_dataset(folder / "dti.nc")
    return [
        Task("DTI", table(dti.case, dti.cca, groups="subject"), options={"family": "binomial"}),
        Task("Bikes", bike_table(folder), options={"family": "poisson"}),
    ]
