"""`concurrent_ridge` where samples depend on each other, and where a slope is nearly flat.

python -m tests.benchmarks.concurrent [--quick]

Errors are root mean squares. Bands are simultaneous and intervals pointwise, both at 95%.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr

import xfda
from tests.benchmarks.dependence import covers, percent, rms
from tests.benchmarks.designs import GRID, autoregressive, normal, random_curves
from tests.benchmarks.reporting import print_table, run

T = xr.DataArray(GRID[::2], {"t": GRID[::2]})
BETA = 0.3 * np.sin(2 * np.pi * T)


def rough_curves(rng, **sizes):
    """Half of their variance is smooth along the grid, and half is white."""
    return (random_curves(rng, **sizes).sel(t=T) / 1.25 + normal(rng, **sizes, t=T.size)) / 2**0.5


def visits(rng, replicates, dependent=True):
    """Thirty subjects, whose eight visits nearly repeat one curve."""
    subject = xr.DataArray(np.arange(240) // 8, dims="sample")

    def draw(own):
        shared = rough_curves(rng, replicate=replicates, sample=30).isel(sample=subject)
        each = rough_curves(rng, replicate=replicates, sample=240)
        return np.sqrt(1 - own**2) * shared + own * each if dependent else each

    return draw(0.1), draw(0.3), {"sample_dims": "sample", "cluster": subject.rename("subject")}


def dates(rng, replicates, dependent=True):
    """400 days, with an autocorrelation of 0.8."""
    x, error = (
        autoregressive(rough_curves(rng, replicate=replicates, date=400), "date", 0.8 * dependent)
        for _ in range(2)
    )
    days = {"date": xr.date_range("2000", periods=400)}
    return x.assign_coords(days), error.assign_coords(days), {"sample_dims": "date"}


def panel(rng, replicates, dependent=True):
    """Fifteen counties in 25 seasons, half of whose variance is the season's."""
    x, error = (
        rough_curves(rng, replicate=replicates, county=15, season=25)
        + dependent * rough_curves(rng, replicate=replicates, season=25)
        for _ in range(2)
    )
    return x, error, {"sample_dims": ["county", "season"]}


class Figures(NamedTuple):
    error: float
    band_covers: float
    width: float
    intervals_cover: float


def slope_figures(x, error, beta, **options):
    fit = xfda.concurrent_ridge((beta * x + error).rename("y"), x.rename("x"), dim="t", **options)
    point, band = (fit.fda.confint(simultaneous=s).sel(term="x") for s in (False, True))
    return Figures(
        rms(fit.coef.sel(term="x") - beta).item(),
        percent(covers(band, beta).all("t")),
        (band.upper - band.lower).mean().item(),
        percent(covers(point, beta)),
    )


def function_figures(x, error, **options):
    """The mean's error and coverage, for a `Smooth` of a scalar as dependent as the curves."""
    z, new = x.isel(t=0, drop=True).rename("z"), xr.DataArray(np.linspace(-1, 1, 9), dims="new")
    y = (np.sin(2 * z) * (1 + T) / 2 + error).rename("y")
    fit = xfda.concurrent_ridge(y, xfda.terms.Smooth(z), dim="t", **options)
    found = fit.fda.predict_interval(xr.Dataset({"z": new}), kind="mean")
    truth = np.sin(2 * new) * (1 + T) / 2
    return rms(found.prediction - truth).item(), percent(covers(found, truth))


def dependent_rows(replicates):
    models = (
        {},
        {"lam": "loo"},
        {"lam": "pointwise"},
        {"smooth": True},
        {"smooth": True, "gls": True},
    )
    for design in (visits, dates, panel):
        for dependent in (True, False):
            x, error, options = design(np.random.default_rng(0), replicates, dependent)
            name = design.__name__ + ", but independent" * (not dependent)
            for model in models:
                found = slope_figures(x, error, BETA, **options, **model)
                yield [name, model.get("lam", ", ".join(model)), *(f"{v:.3g}" for v in found)]
            if hasattr(xfda, "terms"):
                few = {"replicate": slice(max(replicates // 4, 2))}
                found = function_figures(x.isel(few), error.isel(few), **options)
                yield [name, "`Smooth`", f"{found[0]:.3g}", "", "", f"{found[1]:.3g}"]


def flat_rows(replicates):
    rng = np.random.default_rng(0)
    x = rough_curves(rng, replicate=replicates, sample=50)
    error = normal(rng, replicate=replicates, sample=50, t=T.size)
    for size in (0, 0.03, 0.1, 0.3):
        beta = 1 + size * np.sin(2 * np.pi * T)
        found = slope_figures(x, error, beta, sample_dims="sample", smooth=True)
        yield [f"1 + {size} sin 2πt", "smooth", *(f"{value:.3g}" for value in found)]


def main(quick):
    figures = ["Options", "Error", "Band covers %", "Its width", "Intervals cover %"]
    print_table(["Design", *figures], dependent_rows(2 if quick else 100))
    print_table(["β", *figures], flat_rows(2 if quick else 500))


if __name__ == "__main__":
    run(main)
