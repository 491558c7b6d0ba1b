"""`pool=` beside separate fits and one common fit: errors, coverage and CPU time.

Run as `python -m tests.benchmarks.pooling`. The common fit has an intercept for each cell, as the
others do. Errors are root mean squares over cells, points and repeats.
"""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

import xfda
from tests.benchmarks.reporting import print_table, run
from tests.benchmarks.timing import peak_megabytes
from tests.real_data import DATA

T = np.linspace(0, 1, 60)
FAR = 3
"""New curves are this many times as large, so that a cell's intercept does not hide its slope."""


def smooth_curves(rng, *shape):
    k = np.arange(1, 21)[:, None]
    return rng.standard_normal((*shape, 20)) @ (np.sqrt(2) * np.cos(np.pi * k * T) / k)


def linear_cells(rng, x, beta, noise):
    ds = xr.Dataset({"x": (("cell", "year", "t"), x), "slope": (("cell", "t"), beta)}, {"t": T})
    level = xr.DataArray(rng.normal(size=len(x)), dims="cell")
    ds["y"] = (ds.x * ds.slope).integrate("t") + level + noise
    ds["new_x"] = ("cell", "new", "t"), FAR * smooth_curves(rng, len(x), 10)
    return ds.assign(new_mean=(ds.new_x * ds.slope).integrate("t") + level)


def slopes(rng, cells, spread):
    own = rng.standard_normal((cells, 3)) @ np.cos(np.pi * np.arange(1, 4)[:, None] * T)
    return 2 * np.sin(2 * np.pi * T) + spread * own


def similar_cells(rng, cells=200, years=30, spread=0.2):
    """Each cell's slope is a common one plus `spread` times one of its own."""
    x, beta = smooth_curves(rng, cells, years), slopes(rng, cells, spread)
    return linear_cells(rng, x, beta, rng.normal(size=(cells, years)))


def shared_shocks(rng, cells=200, years=30, spread=0.2):
    """Most of a year's curve, and half of its error's variance, is the same in all cells."""
    x = 0.5 * smooth_curves(rng, cells, years) + smooth_curves(rng, years)
    noise = (rng.normal(size=years) + rng.normal(size=(cells, years))) / np.sqrt(2)
    return linear_cells(rng, x, slopes(rng, cells, spread), noise)


def unequal_cells(rng, cells=200, years=30):
    """The noise's sd is lognormal, and records last from six years to all of them."""
    noise = rng.lognormal(0, 0.7, (cells, 1)) * rng.normal(size=(cells, years))
    noise[np.arange(years) >= rng.integers(6, years + 1, (cells, 1))] = np.nan
    return linear_cells(rng, smooth_curves(rng, cells, years), slopes(rng, cells, 0.5), noise)


def few_cells(rng, cells=200, years=30):
    """A fiftieth as many cells, with ten times the record."""
    return similar_cells(rng, max(cells // 50, 2), 10 * years, spread=0.5)


def odd_cells(rng, cells=200, years=30):
    """One cell in twenty has the opposite slope, which no normal departure describes."""
    beta = slopes(rng, cells, 0) * np.where(np.arange(cells) % 20, 1, -1)[:, None]
    noise = rng.normal(size=(cells, years))
    return linear_cells(rng, smooth_curves(rng, cells, years), beta, noise)


def regional_shocks(rng, cells=200, years=30):
    """Weather, errors and departures are all correlated in space, over a third of the map."""
    places = rng.uniform(size=(cells, 2))
    distance = np.linalg.norm(places[:, None] - places, axis=-1)
    regional = partial(np.tensordot, np.linalg.cholesky(np.exp(-3 * distance)), axes=1)
    common = slopes(rng, 1, 0)
    beta = common + regional(slopes(rng, cells, 0.5) - common)
    noise = 0.85 * regional(rng.normal(size=(cells, years))) + rng.normal(0, 0.5, (cells, years))
    return linear_cells(rng, regional(smooth_curves(rng, cells, years)), beta, noise)


def climates(rng, cells=200, years=30):
    """One F that bends at 28 degrees, in cells whose mean runs from 18 to 30."""
    x = np.linspace(18, 30, cells)[:, None, None] + 3 * smooth_curves(rng, cells, years + 10)
    # These curves integrate to 0. Without warm and cold years, the intercepts would take F's line.
    x += rng.normal(0, 1.5, (cells, years + 10, 1))
    mean = np.trapezoid(0.2 * x - np.logaddexp(0, x - 28), T) + rng.normal(size=(cells, 1))
    ds = xr.Dataset({"x": (("cell", "year", "t"), x[:, :years])}, {"t": T})
    ds["new_x"] = ("cell", "new", "t"), x[:, years:]
    ds["new_mean"] = ("cell", "new"), mean[:, years:]
    ds["slope"] = (0.2 - 1 / (1 + np.exp(28 - ds.x))).mean("year")
    return ds.assign(y=(("cell", "year"), mean[:, :years] + rng.normal(0, 0.5, (cells, years))))


DESIGNS = {
    "similar, spread 0": partial(similar_cells, spread=0),
    "similar, spread 0.2": similar_cells,
    "similar, spread 2": partial(similar_cells, spread=2),
    "shared shocks, spread 0.2": shared_shocks,
    "shared shocks, spread 2": partial(shared_shocks, spread=2),
    "regional shocks": regional_shocks,
    "unequal cells": unequal_cells,
    "few cells": few_cells,
    "odd cells": odd_cells,
    "climates": climates,
}


@dataclass
class Outcome:
    """Means over cells: of the slope, then of the mean response at new curves."""

    squared_error: float
    coverage: float
    variance: float
    new_squared_error: float
    new_coverage: float
    new_half_width: float
    seconds: float


def judged(fitting, ds):
    start = time.process_time()
    fit = fitting()
    seconds = time.process_time() - start
    slope, limits = fit.fda.slope(), fit.fda.confint("slope")
    scores = [(slope.slope - ds.slope) ** 2, covers(limits, ds.slope), slope.slope_se**2]
    if "cell" in fit.dims:
        new = fit.fda.predict_interval(ds.new_x.rename("x"), kind="mean")
        scores += (new.prediction - ds.new_mean) ** 2, covers(new, ds.new_mean)
        scores += [((new.upper - new.lower) / 2) ** 2]
    return [*(float(each.mean()) for each in scores), *[np.nan] * (6 - len(scores)), seconds]


def covers(limits, truth):
    return (limits.lower <= truth) & (truth <= limits.upper)


def common_fit(ds, model):
    """A label gives each cell its intercept. For a linear model, so does taking out its means."""
    fit = partial(model, sample_dims=["cell", "year"])
    if model is xfda.plfm:
        return fit(ds.y - ds.y.mean("year"), ds.x - ds.x.where(ds.y.notnull()).mean("year"))
    return fit(ds.y, ds.x, covariates=ds.cell.astype(str).rename("label"), cluster=ds.year)


def row(name, model, repeats, **sizes):
    found = []
    for seed in range(repeats):
        ds = DESIGNS[name](np.random.default_rng(seed), **sizes)
        separate = partial(model, ds.y, ds.x, sample_dims="year")
        ways = partial(separate, pool="cell"), separate, partial(common_fit, ds, model)
        found.append([judged(way, ds) for way in ways])
    pooled, separate, common = (Outcome(*each) for each in np.mean(found, axis=0))
    errors = np.sqrt([each.squared_error for each in (pooled, separate, common)])
    return [
        name,
        model.__name__,
        *(f"{error:.3f}" for error in errors),
        f"{errors[0] / errors[1]:.2f}",
        f"{errors[0] / errors[1:].min():.2f}",
        f"{pooled.coverage:.1%}",
        " / ".join(f"{np.sqrt(each.variance):.2f}" for each in (pooled, separate, common)),
        f"{pooled.new_coverage:.1%} / {separate.new_coverage:.1%}",
        f"{np.sqrt(pooled.new_half_width / pooled.new_squared_error):.2f}",
        f"{pooled.seconds / separate.seconds:.2f}",
    ]


def air_row(response, curve, days):
    """Twelve stations' pollution on the day's weather, tested on the last two years."""
    air = xr.load_dataset(DATA / "beijing_air.nc")[[response, curve]]
    air = air.where(air[curve].notnull().all("hour"))
    train = air.isel(date=np.linspace(0, 729, days).astype(int))
    test, fit = air.isel(date=slice(730, None)), partial(train.fda.plafm, response, curve)
    label = air.station.astype(str).rename("label")
    fits = [fit(sample_dims="date", pool="station"), fit(sample_dims="date")]
    fits.append(fit(sample_dims=["station", "date"], covariates=label))
    found = [
        each.fda.predict_interval(test.assign(label=label), kind="observation") for each in fits
    ]
    errors = [float(np.sqrt(((each.prediction - test[response]) ** 2).mean())) for each in found]
    covered = covers(found[0], test[response]).where(test[response].notnull()).mean()
    return [
        f"{response} ~ {curve}",
        days,
        *(f"{error:.1f}" for error in errors),
        f"{float(covered):.1%}",
    ]


def growth_row(cells):
    """On lazy data. The fit itself grows with the cells, so its size is shown too."""
    ds = similar_cells(np.random.default_rng(0), cells).chunk(cell=250)
    start = time.process_time()
    fitting = partial(xfda.plafm, ds.y, ds.x, sample_dims="year", pool="cell")
    size = fitting().nbytes / 1e6
    seconds = time.process_time() - start
    shared = peak_megabytes(partial(fitting, compute=False))
    return [cells, f"{seconds:.1f}", f"{size:.0f}", f"{shared:.0f}"]


def main(quick=False):
    repeats, sizes = (1, {"cells": 4, "years": 8}) if quick else (5, {})
    cases = [(name, model) for name in DESIGNS for model in (xfda.plfm, xfda.plafm)]
    header = ["Design", "Model", "Pooled", "Separate", "Common", "÷ separate", "÷ better"]
    header += ["Coverage", "se of the three", "Coverage of means: pooled / separate"]
    header += ["Their half-width ÷ error", "Time ÷ separate"]
    print_table(header, (row(*case, repeats, **sizes) for case in cases[: 2 if quick else None]))
    header = ["Cells", "CPU seconds", "The fit, MB", "Peak MB with compute=False"]
    print_table(header, map(growth_row, [4] if quick else [500, 2000, 8000]))
    if DATA.exists() and not quick:
        header = ["Model", "Days", "Pooled", "Separate", "Common", "Coverage of observations"]
        pairs = [("o3_max", "temperature"), ("pm25_mean", "wind_speed")]
        print_table(header, (air_row(*pair, days) for pair in pairs for days in (30, 120, 730)))


if __name__ == "__main__":
    run(main)
