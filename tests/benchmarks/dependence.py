"""Tuning, errors and tests where samples depend on each other or the data are awkward.

python -m tests.benchmarks.dependence [--quick] [--share SHARE] [NAME ...]

Each design is a function of the number of replicates that returns its figures by name. Tests are
at 5% and intervals at 95%.
"""

import contextlib
import time
import warnings

import numpy as np
import xarray as xr
from scipy import special, stats

import xfda
from tests.benchmarks import against_refund, designs
from tests.benchmarks.designs import autoregressive, independent_samples, linear_effect, normal
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for
from tests.real_data import DATA

SEPARATED = 4


def generators(replicates):
    return map(np.random.default_rng, range(replicates))


def as_cells(design, replicates, **options):
    sets = [design(rng, **options) for rng in generators(replicates)]
    return xr.concat(sets, "replicate", data_vars="all", coords="minimal", compat="override")


def rms(error, dim=None):
    return np.sqrt((error**2).mean(dim, skipna=False))


def percent(events):
    return 100 * float(np.mean(np.asarray(events)))


def covers(limits, truth):
    """A missing interval does not cover."""
    return (limits.lower <= truth) & (truth <= limits.upper)


def excludes_zero(limits):
    return (limits.lower > 0) | (limits.upper < 0)


@contextlib.contextmanager
def caught_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


def visits(replicates):
    """Errors are those of the mean response of new subjects."""
    data = as_cells(designs.repeated_visits, replicates)
    new = independent_samples(np.random.default_rng(replicates), sample=300)

    def fit(y, model=xfda.plafm):
        return model(y.rename("y"), data.x, sample_dims="visit", cluster=data.subject)

    def error(fitted):
        return rms(fitted.fda.predict(new) - new.expected, "sample").mean()

    additive, noise = fit(data.y), data.y - data.expected
    averaged = data.groupby("subject").mean().fda.plafm("y", "x", sample_dims="subject")
    curved = fit(data.y + (data.x**2).integrate("t"))
    return {
        "error, plafm": error(additive),
        "error, plfm": error(fit(data.y, xfda.plfm)),
        "error, visits averaged": error(averaged),
        "error, the mean": rms(data.y.mean("visit") - new.expected, "sample").mean(),
        "p_nonlinear: size %": percent(additive.p_nonlinear < 0.05),
        "p_nonlinear: power %": percent(curved.p_nonlinear < 0.05),
        "p_effect: size %": percent(fit(noise).p_effect < 0.05),
        "p_effect: power %": percent(fit(noise + 0.4 * data.expected).p_effect < 0.05),
    }


def panel(replicates, counties=190):
    """`plfm` with year effects, clustered by year."""

    def figures(rng):
        data = designs.crop_panel(rng, counties)
        data["season"] = data.year.astype(str)
        data["noise"] = data.y - (data.temperature * data.beta).integrate("day")
        options = {"covariates": "season", "sample_dims": ["county", "year"], "cluster": "year"}
        # The years' own effects get no error, and a warning that says so.
        with caught_warnings():
            fit, null = (data.fda.plfm(y, "temperature", **options) for y in ("y", "noise"))
        return [
            1000 * rms(fit.fda.slope().slope - data.beta).item(),
            100 * covers(fit.fda.confint("slope", simultaneous=True), data.beta).all().item(),
            percent(null.p_effect < 0.05),
            percent(fit.p_effect < 0.05),
        ]

    names = "slope's error, thousandths", "band covers %", "p_effect: size %", "p_effect: power %"
    return dict(zip(names, np.mean(list(map(figures, generators(replicates))), 0), strict=True))


def shocks(replicates, shocks=True, counties=100):
    """`plfm` with the default errors. Power is against z's coefficient being 0.5, not 1."""
    data = as_cells(designs.common_shocks, replicates, counties=counties, shocks=shocks)
    data["null"] = data.y - linear_effect(data.x)
    fit, null = (
        data.fda.plfm(y, "x", covariates="z", sample_dims=["county", "year"]) for y in ("y", "null")
    )
    limits = fit.fda.confint().sel(term="z")
    return {
        "z covers %": percent(covers(limits, 1)),
        "z: power %": percent(excludes_zero(limits - 0.5)),
        "z: interval's width": (limits.upper - limits.lower).mean(),
        "p_effect: size %": percent(null.p_effect < 0.05),
        "p_effect: power %": percent(fit.p_effect < 0.05),
    }


def no_shocks(replicates, counties=100):
    return shocks(replicates, shocks=False, counties=counties)


def short_event(replicates, days=3650):
    """An indicator of five days in a daily series. Power is against an effect of 0.15."""
    rng = np.random.default_rng(0)
    data = independent_samples(rng, date=days).assign_coords(
        date=xr.date_range("2000", periods=days)
    )
    data["y"] = data.expected + 0.1 * normal(rng, replicate=replicates, date=days)
    data["event"] = "date", 1.0 * (abs(np.arange(days) - days // 3) <= 2)
    fit = data.fda.plfm("y", "x", covariates="event", sample_dims="date")
    limits = fit.fda.confint().sel(term="event")
    return {
        "stated error": fit.coef_se.sel(term="event").median(),
        "true error": rms(fit.coef.sel(term="event")),
        "covers %": percent(covers(limits, 0)),
        "power %": percent(excludes_zero(limits + 0.15)),
    }


def null_coefficients(data, covariate, **options):
    """How the covariate's errors fare. Declining to state one is no false finding."""
    with caught_warnings() as caught:
        fit = data.fda.plfm("y", "x", covariates=covariate, sample_dims="sample", **options)
    last = {"term": fit.term.values[-1]}
    error = fit.coef_se.sel(last)
    return {
        "stated error": error.median() if error.notnull().any() else np.nan,
        "true error": rms(fit.coef.sel(last)),
        "no error stated %": percent(error.isnull()),
        "size %": percent(excludes_zero(fit.fda.confint().sel(last))),
        "warnings": len(caught),
    }


def two_clusters(replicates):
    """A covariate that tells two clusters apart."""
    rng = np.random.default_rng(0)
    data = independent_samples(rng, replicate=replicates, sample=100)
    data["group"] = "sample", np.arange(100) % 2
    data["y"] = data.y + 0.5 * normal(rng, replicate=replicates, site=2).isel(site=data.group)
    return null_coefficients(data.assign(z=1.0 * data.group), "z", cluster="group")


def level_seen_once(replicates):
    data = independent_samples(np.random.default_rng(0), replicate=replicates, sample=100)
    data["level"] = "sample", ["c", *np.resize(["a", "b"], 99)]
    return null_coefficients(data, "level")


def level_seen_once_in_curves(replicates):
    """The same for the models of a response that is a curve."""
    rng = np.random.default_rng(0)
    x = designs.random_curves(rng, sample=100).rename("x")
    noise = designs.random_curves(rng, replicate=replicates, sample=100)
    y = (x + noise + 0.3 * normal(rng, **noise.sizes)).rename("y")
    level = xr.DataArray(["c", *np.resize(["a", "b"], 99)], dims="sample", name="level")
    with caught_warnings():
        fits = {
            "concurrent": xfda.concurrent_ridge(y, [x, level], dim="t", sample_dims="sample"),
            "curve on curve": xfda.function_on_function(
                y, x, covariates=level, dim="t", sample_dims="sample"
            ),
        }
    figures = {}
    for name, fit in fits.items():
        last = {"term": [term for term in fit.term.values if "level" in term][-1]}
        figures |= {
            f"{name}: stated error": fit.coef_se.sel(last).median(),
            f"{name}: true error": rms(fit.get("coef_debiased", fit.coef).sel(last)),
            f"{name}: size %": percent(excludes_zero(fit.fda.confint().sel(last))),
        }
    return figures


def subject_dummies(replicates):
    """Twenty subjects who do not differ, each with a dummy and a cluster."""
    data = independent_samples(np.random.default_rng(0), replicate=replicates, sample=120)
    data["subject"] = "sample", np.repeat(list("abcdefghijklmnopqrst"), 6)
    return null_coefficients(data, "subject", cluster="subject")


def yearly_cells(cells, rho=0.0):
    """Thirty yearly dates in each cell. One cell in twenty has R² = 0.99, and the rest nothing."""
    rng = np.random.default_rng(0)
    x = autoregressive(designs.random_curves(rng, cell=cells, year=30), "year", rho)
    noise = autoregressive(normal(rng, cell=cells, year=30), "year", rho)
    effect, real = linear_effect(x), np.arange(cells) % 20 == 0
    y = noise + xr.DataArray(real, dims="cell") * np.sqrt(99) * effect / effect.std("year")
    data = xr.Dataset({"x": x, "y": y}, {"year": xr.date_range("1990", periods=30, freq="YS")})
    figures = {}
    for model in (xfda.plfm, xfda.plafm):
        p = model(data.y, data.x, sample_dims="year").p_effect.fillna(1).values.ravel()
        found = stats.false_discovery_control(p) < 0.05
        figures |= {
            f"{model.__name__}: median p of the real": np.median(p[real]),
            f"{model.__name__}: real found at 5% FDR %": percent(found[real]),
            f"{model.__name__}: size %": percent(p[~real] < 0.05),
        }
    return figures


def autocorrelated_cells(cells):
    return yearly_cells(cells, rho=0.6)


def persistent_series(replicates, days=400, rho=0.8):
    """Curves, a covariate and errors that all keep their correlation for longer than a run."""
    rng, sizes = np.random.default_rng(0), {"replicate": replicates, "date": days}
    x, z, y = (
        autoregressive(draw(rng, **sizes), "date", rho)
        for draw in (designs.random_curves, normal, normal)
    )
    data = xr.Dataset({"x": x, "z": z, "y": y}, {"date": xr.date_range("2000", periods=days)})
    fit = data.fda.plfm("y", "x", covariates="z", sample_dims="date")
    covered = covers(fit.fda.confint(), 0)
    return {
        "intercept covers %": percent(covered.sel(term="intercept")),
        "z covers %": percent(covered.sel(term="z")),
        "p_effect: size %": percent(fit.p_effect < 0.05),
    }


def faint_smooth(replicates):
    """A tuned `Smooth` of a sine of amplitude 1, under noise of sd 1 in 120 samples."""
    rng = np.random.default_rng(0)
    data = independent_samples(rng, replicate=replicates, sample=120)
    data["v"] = "sample", np.linspace(0, 1, 120)
    data["y"] = data.y + np.sin(2 * np.pi * data.v)
    fit = data.fda.plfm("y", "x", covariates=xfda.terms.Smooth("v"), sample_dims="sample")
    point, band = (fit.fda.confint("effect", curve="v", simultaneous=s) for s in (False, True))
    truth = np.sin(2 * np.pi * point.value)
    return {
        "pointwise covers %": percent(covers(point, truth)),
        "band covers %": percent(covers(band, truth).all("value")),
    }


def constant_slope(replicates):
    """`against_refund.py` has refund's rates on the same responses."""
    return {
        f"{model.__name__}: {name} %": 100
        * against_refund.xfda_rejections(model, signal, replicates)
        for model in (xfda.plfm, xfda.plafm)
        for name, signal in (("size", 0), ("power", against_refund.SIGNAL))
    }


def gait(replicates, period=None):
    """Knee on hip with `smooth=True`. The pointwise fit is the truth, its residuals resampled."""
    walks = xr.load_dataset(DATA / "gait.nc").drop_vars("child")
    hip = walks.hip_angle
    centred = walks - walks.mean("child")
    beta = xr.cov(hip, walks.knee_angle, "child") / hip.var("child", ddof=1)
    residuals = centred.knee_angle - beta * centred.hip_angle
    draws = np.random.default_rng(0).integers(hip.child.size, size=(replicates, hip.child.size))
    noise = residuals.rename(child="donor").isel(
        donor=xr.DataArray(draws, dims=["replicate", "child"])
    )
    knee = (walks.knee_angle - residuals + noise).rename("knee")
    fit = xfda.concurrent_ridge(
        knee, hip, dim="cycle", sample_dims="child", smooth=True, period=period
    )
    point, band = (
        covers(fit.fda.confint(simultaneous=s).sel(term="hip_angle"), beta) for s in (False, True)
    )
    found = fit.coef.sel(term="hip_angle")
    return {
        "band covers %": percent(band.all("cycle")),
        "pointwise covers %": percent(point),
        "β's error": rms(found - beta, "cycle").mean(),
        "β nearly constant %": percent(found.std("cycle") < 0.1 * beta.std()),
    }


def cyclic_gait(replicates):
    return gait(replicates, period=1)


def level_without_events(replicates):
    """Binomial, with a level of five samples that are all 0."""
    rng = np.random.default_rng(0)
    data = independent_samples(rng, replicate=replicates, sample=200)
    data["level"] = "sample", ["b"] * 5 + ["a"] * 195
    events = rng.random(data.y.shape) < special.expit(data.expected)
    data["y"] = events & (data.level == "a")
    with caught_warnings():
        fit = data.fda.plfm("y", "x", covariates="level", sample_dims="sample", family="binomial")
    return {
        "named as separation %": percent(fit.status == SEPARATED),
        "called significant %": percent(excludes_zero(fit.fda.confint().isel(term=-1))),
    }


def separate_classes(replicates):
    """Two classes whose mean curves lie eight standard deviations apart."""
    rng = np.random.default_rng(0)

    def draw(n):
        label = xr.DataArray(np.arange(n) % 2, dims="sample")
        x = designs.random_curves(rng, replicate=replicates, sample=n)
        return xr.Dataset({"x": x + 8 * label * np.sqrt(2) * np.cos(np.pi * x.t), "y": label})

    data, new, figures = draw(100), draw(200), {}
    data["y"] = data.y.broadcast_like(data.x.isel(t=0, drop=True))
    for model in (xfda.plfm, xfda.plafm):
        with caught_warnings():
            fit = model(data.y, data.x, sample_dims="sample", family="binomial")
        right = abs(fit.fda.predict(new) - new.y) < 0.5
        figures[f"{model.__name__}: fitted %"] = percent(fit.status == 0)
        figures[f"{model.__name__}: classified %"] = percent(right)
    return figures


def wild_responses(replicates, n=1000):
    """The median by `plafm`, with 1% of the responses replaced. A failed fit's error is inf."""
    rng = np.random.default_rng(0)
    data = independent_samples(rng, 0.1, replicate=replicates, sample=n)
    new = independent_samples(rng, sample=300)

    def errors(y):
        with caught_warnings():
            fit = xfda.plafm(y, data.x, sample_dims="sample", quantile=0.5)
        return rms(fit.fda.predict(new) - new.expected, "sample").fillna(np.inf)

    clean = errors(data.y)
    figures = {"clean error": clean.mean()}
    for wild in (9999, 1e8):
        spoilt = errors(data.y.where(data.sample % 100 > 0, wild))
        figures[f"{wild:g}: worst error over the clean"] = (spoilt / clean).max()
        figures[f"{wild:g}: failed %"] = percent(np.isinf(spoilt))
    return figures


def wild_among_few(replicates):
    return wild_responses(replicates, n=200)


def skewed_gamma(replicates):
    """Gamma responses of shape 0.1. The error is that of the log of the mean."""
    rng = np.random.default_rng(0)
    data = independent_samples(rng, replicate=replicates, sample=500)
    data["y"] = np.exp(data.expected / 2) * rng.gamma(0.1, 10, data.y.shape)
    with caught_warnings() as caught:
        fit = data.fda.plafm("y", "x", sample_dims="sample", family="gamma")
        errors = rms(np.log(fit.fda.predict(data)) - data.expected / 2, "sample")
    return {
        "fitted %": percent(fit.status == 0),
        "worst error": errors.fillna(np.inf).max(),
        "error of a constant": rms(data.expected / 2),
        "NumPy's warnings": sum(warning.category is RuntimeWarning for warning in caught),
    }


def huge_covariate(replicates):
    """A covariate's effect is 1e8 times the noise, whose sd is 0.1."""
    rng = np.random.default_rng(0)
    data = independent_samples(rng, 0.1, replicate=replicates, sample=1000)
    data["z"] = normal(rng, replicate=replicates, sample=1000)
    data["y"] = data.y + 1e7 * data.z
    curve = 1e7 * data.z + 0.1 * normal(rng, **data.x.sizes)
    data["u"], data["v"] = curve + data.x, curve + data.expected * np.cos(data.t)
    on_grid = {"dim": "t", "sample_dims": "sample"}
    fits = {
        "plfm": data.fda.plfm("y", "x", covariates="z", sample_dims="sample"),
        "plafm": data.fda.plafm("y", "x", covariates="z", sample_dims="sample"),
        "concurrent": data.fda.concurrent_ridge("u", ["x", "z"], **on_grid),
        "curve on curve": data.fda.function_on_function("v", "x", covariates="z", **on_grid),
    }
    return {
        f"{name}: sigma's worst error %": 100 * abs(fit.sigma / 0.1 - 1).max(skipna=False)
        for name, fit in fits.items()
    }


def constant_point(latitudes):
    """Sea temperature round the equator on the Pacific's, as it is and with one point stilled."""
    sea = xr.load_dataset(DATA / "wild" / "ostia_monthly.nc").surface_temperature
    sea = sea.reset_coords(drop=True).astype(float)

    def least_r2(latitude, damping):
        y = sea.isel(latitude=latitude, drop=True).dropna("longitude")
        x = y.sel(longitude=slice(160, 270)).rename(longitude="pacific").rename("x")
        scale = xr.where(y.longitude == x.pacific.values[60], damping, 1)
        y = y.mean("time") + scale * (y - y.mean("time"))
        return xfda.function_on_function(y.rename("y"), x, sample_dims="time").r2.min().item()

    return {
        f"least training R², {name}": min(least_r2(7 * k, damping) for k in range(latitudes))
        for name, damping in (("as observed", 1), ("one point's sd ÷ 200", 0.005))
    }


# Each design with its number of replicates.
DESIGNS = {
    visits: 200,
    panel: 100,
    shocks: 300,
    no_shocks: 300,
    short_event: 400,
    two_clusters: 200,
    level_seen_once: 400,
    level_seen_once_in_curves: 50,
    subject_dummies: 200,
    yearly_cells: 500,
    autocorrelated_cells: 500,
    persistent_series: 400,
    faint_smooth: 400,
    constant_slope: 400,
    gait: 400,
    cyclic_gait: 400,
    level_without_events: 10,
    separate_classes: 10,
    wild_responses: 20,
    wild_among_few: 20,
    skewed_gamma: 10,
    huge_covariate: 10,
    constant_point: 3,
}
REAL = constant_slope, gait, cyclic_gait, constant_point
QUICK = {
    panel: {"counties": 6},
    shocks: {"counties": 6},
    no_shocks: {"counties": 6},
    short_event: {"days": 100},
    wild_responses: {"n": 100},
}


def main(quick, names=(), share=1.0):
    def rows(design):
        if design in REAL and not DATA.is_dir():
            return [[design.__name__, "", "skipped: needs XFDA_DATA", "", ""]]
        replicates = 2 if quick else max(2, round(share * DESIGNS[design]))
        start = time.perf_counter()
        figures = design(replicates, **QUICK.get(design, {}) if quick else {})
        seconds = f"{time.perf_counter() - start:.0f}"
        return [
            [design.__name__, replicates, name, f"{float(value):.3g}", "" if k else seconds]
            for k, (name, value) in enumerate(figures.items())
        ]

    known = {design.__name__: design for design in DESIGNS}
    print_table(
        ["Design", "Replicates", "Figure", "Value", "Seconds"],
        (row for name in names or known for row in rows(known[name])),
    )


if __name__ == "__main__":
    parser = parser_for(__doc__, [design.__name__ for design in DESIGNS], cache=None)
    parser.add_argument("--share", type=float, default=1.0, help="scale the numbers of replicates")
    main(**vars(parser.parse_args()))
