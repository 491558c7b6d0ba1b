"""Distributed lags and questions to a fit: in simulation, on London's deaths, and at scale.

python -m tests.benchmarks.lags [--quick] [NAME ...]

The comparisons need `Rscript` on PATH, with dlnm, mgcv and gnm; each is skipped without them.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

from tests.benchmarks import designs, r, scale
from tests.benchmarks.dependence import as_cells, covers, generators, percent, rms
from tests.benchmarks.designs import autoregressive, normal
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for
from tests.benchmarks.timing import seconds, shown, times
from tests.real_data import DATA
from xfda.terms import Fixed, Smooth

LAST, REFERENCE = 21, 18
GUIDING = 30
"""The first replicates guided the choice of the prior, and are not reported."""
VALUES = np.linspace(0, 24, 25)


def plane(x, lag):
    return -0.0012 * (x - REFERENCE) * (1 - lag / (LAST + 1))


def j_shape(x, lag):
    heat = 0.004 * np.maximum(x - REFERENCE, 0) ** 2 * np.exp(-lag / 1.2)
    cold = 0.0012 * np.maximum(REFERENCE - x, 0) ** 1.3 * (lag / 3) * np.exp(-lag / 4)
    return heat + cold


def ridge(x, lag):
    """Cold acts about a week later, and at no other time."""
    return 0.004 * np.log1p(np.exp((10 - x) / 1.5)) * 1.5 * np.exp(-0.5 * ((lag - 7) / 1.2) ** 2)


SURFACES = {"plane": plane, "J-shape": j_shape, "narrow ridge": ridge}


def series(rng, surface, days=3650, epidemics=False):
    """London-like temperatures and deaths. `epidemics` are winter waves that no covariate holds."""
    day = xr.DataArray(np.arange(days), dims="time")
    season = np.cos(2 * np.pi * (day - 200) / 365.25)
    x = 11.7 + 6.8 * season + 2.8 * autoregressive(normal(rng, time=days), "time", 0.78)
    change = sum(
        surface(x.shift(time=lag), lag) - surface(REFERENCE, lag) for lag in range(LAST + 1)
    )
    eta = np.log(140) + change.fillna(0)
    if epidemics:
        waves = autoregressive(normal(rng, time=days), "time", 0.95)
        eta = eta - 0.05 * season + 0.03 * (1.2 - season) * waves
    deaths = eta.copy(data=rng.poisson(np.exp(eta)))
    fraction = (deaths * (1 - np.exp(-change))).sum() / deaths.where(change.notnull()).sum()
    data = xr.Dataset({"deaths": deaths, "temperature": x, "fraction": fraction})
    return data.assign_coords(time=xr.date_range("2000-01-01", periods=days))


def true_curve(surface):
    curve = sum(surface(VALUES, lag) - surface(REFERENCE, lag) for lag in range(LAST + 1))
    return xr.DataArray(curve, {"value": VALUES})


def lag_fit(data, last=LAST, **options):
    return data.fda.plafm(
        "deaths",
        "temperature",
        lags=(0, last),
        family="poisson",
        **{"sample_dims": "time"} | options,
    )


_PENALISED = """suppressMessages({library(dlnm); library(mgcv); library(splines)})
penalised <- function(x, last) crossbasis(x, lag = last, argvar = list(fun = "ps", df = 9),
  arglag = list(fun = "ps", df = 10))
"""


def _dlnm_curves(data):
    found = r.run_r(
        _PENALISED
        + """list(curves = sapply(seq_len(ncol(x)), function(i) {
          cb <- penalised(x[, i], last); z <- y[, i]
          m <- gam(z ~ cb, family = quasipoisson(),
            paraPen = list(cb = cbPen(cb)), method = "REML")
          crosspred(cb, m, at = at, cen = cen)$allfit }))""",
        x=data.temperature.transpose("time", ...),
        y=data.deaths.transpose("time", ...),
        last=LAST,
        at=VALUES,
        cen=REFERENCE,
    )
    return xr.DataArray(found["curves"], dims=["value", "replicate"])


def surfaces(quick):
    """The error is over the first replicates, which dlnm also fits, and coverage over all."""
    count, compared, days = (2, 2, 400) if quick else (100, 30, 3650)
    settings = [(name, False) for name in SURFACES] + [("J-shape", True)]

    def row(name, epidemics):
        options = {"surface": SURFACES[name], "days": days, "epidemics": epidemics}
        data = as_cells(series, GUIDING + count, **options).isel(replicate=slice(GUIDING, None))
        truth, df = true_curve(SURFACES[name]), 7 * round(days / 365) * epidemics
        fit = lag_fit(data, covariates=[Smooth("time", df=df)] if df else None)
        curve = fit.fda.cumulative(values=VALUES, reference=REFERENCE)
        error, theirs = (curve["cumulative"] - truth)[:compared], ""
        if r.available("dlnm", "mgcv") and not epidemics:
            theirs = f"{rms(_dlnm_curves(data.isel(replicate=slice(compared))) - truth):.4f}"
        covered = covers(curve.drop_sel(value=REFERENCE), truth.drop_sel(value=REFERENCE))
        share = covers(fit.fda.attributable(data, reference=REFERENCE), data.fraction)
        label = name + ", with epidemics" * epidemics
        return [
            label,
            f"{rms(error):.4f}",
            theirs,
            f"{percent(covered):.1f}%",
            f"{percent(share):.0f}%",
        ]

    header = [
        "Surface",
        "Error",
        "Penalised dlnm's",
        "`cumulative` covers",
        "`attributable` covers",
    ]
    return print_table(header, (row(*each) for each in settings[: 1 if quick else None]))


def warming(quick):
    """Two more degrees, on panels of 190 counties and 30 years."""
    found, sizes = [], {"counties": 12, "years": 8} if quick else {}
    for rng in generators(2 if quick else 100):
        crops = designs.crop_panel(rng, **sizes)
        dims = ["county", "year"]
        fit = crops.fda.plafm(
            "y_heat", "temperature", sample_dims=dims, covariates=list(map(Fixed, dims))
        )
        warmer = crops.assign(temperature=crops.temperature + 2)
        found.append(fit.fda.contrast(warmer, crops, over=dims).assign(truth=crops.warming))
    found = xr.concat(found, "replicate")
    error = found.difference - found.truth
    row = [
        f"{each:.4f}"
        for each in (found.truth.mean(), error.mean(), rms(error), rms(found.difference_se))
    ]
    header = ["True change", "Bias", "Error", "Standard error", "`contrast` covers"]
    return print_table(header, [[*row, f"{percent(covers(found, found.truth)):.0f}%"]])


def _risk(fit, value, reference):
    curve = np.exp(fit.fda.cumulative(values=[value], reference=reference).squeeze())
    return f"{curve['cumulative']:.3f} ({curve.lower:.3f} to {curve.upper:.3f})"


def _their_risk(found, i=0):
    return "{:.3f} ({:.3f} to {:.3f})".format(*found["risk"].reshape(-1, 3)[i])


_TIMED = """timed <- function(run, count) {
  seconds <- sapply(seq_len(count), function(i) system.time(p <<- run())[["elapsed"]])
  list(seconds = min(seconds), risk = cbind(p$allRRfit, p$allRRlow, p$allRRhigh)) }
"""


def london(quick):
    """Gasparrini and Leone (2014): lags 0 to 25, 10 degrees of freedom a year, and the weekday."""
    if not (DATA / "london_deaths.nc").exists():
        return print("Skipping London.")
    data = xr.load_dataset(DATA / "london_deaths.nc").isel(time=slice(730 if quick else None))
    df, values = round(data.time.size / 36.5), [0.411, 23.717]

    def fitted():
        return lag_fit(data, 25, covariates=["weekday", Smooth("time", df=df)])

    fit, own = (
        fitted(),
        seconds(lambda: fitted().fda.cumulative(reference=20), 1e-9 if quick else 5),
    )
    rows = [["xfda", *(_risk(fit, value, 20) for value in values), shown(own), ""]]
    models = {
        "dlnm, the paper's knots": """timed(function() {
          cb <- crossbasis(x, lag = 25, arglag = list(knots = logknots(25, 3)),
            argvar = list(fun = "bs", degree = 2, knots = quantile(x, c(.1, .75, .9))))
          m <- glm(y ~ cb + ns(t, df) + factor(t %% 7), family = quasipoisson())
          crosspred(cb, m, at = at, cen = 20) }, 5)""",
        "dlnm, penalised": """timed(function() {
          cb <- penalised(x, 25)
          m <- gam(y ~ cb + ns(t, df) + factor(t %% 7), family = quasipoisson(),
            paraPen = list(cb = cbPen(cb)), method = "REML")
          crosspred(cb, m, at = at, cen = 20) }, 1)""",
    }
    given = {"x": data.temperature, "y": data.deaths, "t": np.arange(data.time.size)}
    for name, script in models.items() if r.available("dlnm", "mgcv") and not quick else ():
        found = r.run_r(_PENALISED + _TIMED + script, **given, df=df, at=values)
        taken = float(found["seconds"])
        rows.append(
            [name, *(_their_risk(found, i) for i in (0, 1)), shown(taken), times(taken / own)]
        )
    print_table(["Fit", "Risk at 0.4 °C", "Risk at 23.7 °C", "Time", "Over xfda's"], rows)
    shares = (
        100 * fit.fda.attributable(data, reference=20, values=v) for v in (None, "below", "above")
    )
    row = [f"{s.fraction:.2f}% ({s.lower:.2f} to {s.upper:.2f})" for s in shares]
    return print_table(["Deaths attributable", "To cold", "To heat"], [row])


def small_areas(quick):
    """Gasparrini (2022): lags 0 to 3, strata of area and month, a season each year, the weekday."""
    if not (DATA / "london_small_areas.nc").exists():
        return print("Skipping the small areas.")
    data = xr.load_dataset(DATA / "london_small_areas.nc").isel(area=slice(30 if quick else None))
    date = data.time.dt
    data = data.assign(month=date.strftime("%Y-%m"), summer=date.strftime("%Y"))
    data = data.assign(day=date.dayofyear, weekday=date.strftime("%a"))

    def fitted():
        terms = ["weekday", Fixed(["area", "month"]), Smooth("day", df=3, by="summer")]
        return lag_fit(data, 3, sample_dims=["area", "time"], covariates=terms)

    own = seconds(lambda: fitted().fda.cumulative(reference=16), 1e-9 if quick else 5)
    rows = [["xfda", _risk(fitted(), 25, 16), shown(own), ""]]
    if r.available("dlnm", "gnm") and not quick:
        columns = {"x": data.temperature, "y": data.deaths, "day": data.day, "year": date.year}
        columns |= {"area": xr.DataArray(np.arange(data.area.size), dims="area")}
        columns |= {"month": date.month, "weekday": date.dayofweek}
        found = r.run_r(
            _PENALISED
            + _TIMED
            + """timed(function() {
              cb <- crossbasis(x, lag = 3, group = interaction(area, year),
                argvar = list(fun = "ns", knots = quantile(x, c(.5, .9))),
                arglag = list(fun = "ns", knots = 1))
              stratum <- interaction(area, year, month)
              m <- gnm::gnm(y ~ cb + ns(day, 3):factor(year) + factor(weekday), eliminate = stratum,
                family = quasipoisson(), subset = ave(y, stratum) > 0)
              crosspred(cb, m, at = 25, cen = 16) }, 3)""",
            **{k: v.broadcast_like(data.deaths).values.ravel() for k, v in columns.items()},
        )
        taken = float(found["seconds"])
        rows.append(["gnm", _their_risk(found), shown(taken), times(taken / own)])
    return print_table(["Fit", "Risk at 25 °C", "Time", "Over xfda's"], rows)


def _fit_files(paths):
    start = time.perf_counter()
    with xr.open_mfdataset(paths, data_vars="minimal") as data:
        fit = lag_fit(data, covariates=[Smooth("time", df=7 * len(paths))])
        fit.fda.attributable(data, reference="minimum")
    return time.perf_counter() - start, scale._peak_resident_bytes(), int((fit.status == 0).sum())


def files(quick):
    """In a fresh process, from a file for each year: the fits and their attributable shares."""
    cells, years = (3, 2) if quick else (1000, 10)
    data = as_cells(series, cells, surface=j_shape, days=365 * years).drop_vars("fraction")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{year}.nc" for year in range(years)]
        for year, path in enumerate(paths):
            data.isel(time=slice(365 * year, 365 * year + 365)).to_netcdf(path)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            taken, peak, count = pool.apply(_fit_files, (paths,))
    row = [f"{count:,}", f"{365 * years:,}", shown(taken), f"{peak / 1e9:.2f} GB"]
    return print_table(["Cells", "Days", "Time", "Process peak"], [row])


TABLES = {table.__name__: table for table in (surfaces, warming, london, small_areas, files)}


def main(quick, names=()):
    for name in names or TABLES:
        TABLES[name](quick)


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, TABLES, cache=None).parse_args()))
