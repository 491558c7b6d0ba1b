"""Recovery and coverage of `function_on_function` in simulation.

Run as `python -m tests.benchmarks.function_on_function [--quick] [NAME ...]`.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

import xfda
from tests.benchmarks import designs
from tests.benchmarks.designs import autoregressive, normal
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for
from xfda import function_on_function

POINTS = (50, 40)
WINDOW = 0.3
MODELS = {
    "surface": {},
    "historical": {"lags": (0, WINDOW)},
    "stationary": {"lags": (0, WINDOW), "stationary": True},
}


def true_slope(model, s, t):
    if model == "surface":
        bump = np.exp(-((s - 0.6) ** 2 + (t - 0.4) ** 2) / 0.05)
        return 2 * np.sin(np.pi * s) * np.cos(2 * np.pi * t) + 3 * bump
    kernel = 8 * np.exp(-(((t - s - 0.1) / 0.1) ** 2))
    return kernel if model == "stationary" else kernel * (1 + 0.5 * np.sin(2 * np.pi * t))


def waves(points):
    """Curves are sums of these, so that their integrals need not use the grid."""
    k = np.arange(1, 16)[:, None]
    angle = 1.5 * np.pi * k * np.ravel(points)
    stacked = np.concatenate([np.ones_like(angle[:1]), np.sin(angle) / k, np.cos(angle) / k])
    return stacked.reshape(-1, *np.shape(points))


def true_integrals(model, t):
    """Of each wave at each t, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(80)
    low, high = (0 * t, 0 * t + 1) if model == "surface" else (np.maximum(t - WINDOW, 0), t)
    half = (high - low)[:, None] / 2
    s = low[:, None] + half * (1 + nodes)
    return (waves(s) * true_slope(model, s, t[:, None]) * half) @ weights


def simulate(model, n, rng, errors="independent", points=POINTS):
    """Errors are Brownian along t, plus white noise. `errors` says how samples relate."""
    s, t = (np.linspace(0, 1, size) for size in points)
    group = np.arange(n) % 30

    def draws(size):
        values = rng.standard_normal((n, size))
        if errors == "clustered":
            values = (values + rng.standard_normal((30, size))[group]) / np.sqrt(2)
        if errors == "serial":
            for i in range(1, n):
                values[i] = 0.6 * values[i - 1] + 0.8 * values[i]
        return values

    amounts = draws(len(waves(s)))
    z = draws(1)[:, 0] + 0.5 * amounts[:, 1]
    noise = 0.5 * draws(1) + draws(len(t)).cumsum(1) / np.sqrt(len(t)) + 0.2 * draws(len(t))
    if errors == "unequal":
        noise *= np.sqrt(0.2 + 0.4 * amounts[:, :1] ** 2 + 0.3 * z[:, None] ** 2)
    coef = np.stack([np.sin(3 * t), 1 - t**2])
    mean = coef[0] + z[:, None] * coef[1] + amounts @ true_integrals(model, t)
    days = np.datetime64("2000-01-01") + np.arange(n).astype("m8[D]")
    variables = {
        "y": (("sample", "t"), mean + noise),
        "x": (("sample", "s"), amounts @ waves(s)),
        "z": ("sample", z),
        "group": ("sample", group),
        "expected": (("sample", "t"), mean),
        "coef": (("term", "t"), coef),
    }
    labels = {"sample": days if errors == "serial" else np.arange(n), "term": ["intercept", "z"]}
    return xr.Dataset(variables, {"s": s, "t": t, **labels})


@dataclass(frozen=True)
class Outcome:
    """Means over the runs: the slope's relative error, and how often 95% intervals cover."""

    error: float
    slope: float
    slope_band: float
    coef: float
    coef_band: float
    mean: float
    observation: float


def study(model, n, runs, errors="independent", se="robust", bands=True, points=POINTS):
    rng, found = np.random.default_rng([n, list(MODELS).index(model)]), []
    for _ in range(runs):
        data, new = (simulate(model, size, rng, errors, points) for size in (n, 30))
        cluster = data.group if errors == "clustered" else None
        fit = function_on_function(
            data.y, data.x, covariates=data.z, cluster=cluster, se=se, **MODELS[model]
        )
        slope = xfda.slope(fit)
        at = (0, slope.lag) if model == "stationary" else (slope.s, slope.t)
        truth = true_slope(model, *at).where(slope.slope_se > 0)
        error = np.sqrt(((slope.slope - truth) ** 2).mean() / (truth**2).mean())
        shares = []
        for of, values in (("slope", truth), ("coef", data.coef)):
            shares.append(_covered(xfda.confint(fit, of), values).mean())
            if not bands:
                shares.append(np.nan)
                continue
            inside = _covered(xfda.confint(fit, of, simultaneous=True), values)
            shares.append(inside.min([dim for dim in inside.dims if dim != "term"]).mean())
        for kind, values in (("mean", new.expected), ("observation", new.y)):
            shares.append(_covered(xfda.predict_interval(fit, new, kind=kind), values).mean())
        found.append([float(value) for value in (error, *shares)])
    return Outcome(*np.mean(found, axis=0))


def _covered(limits, truth):
    return ((limits.lower <= truth) & (truth <= limits.upper)).where(truth.notnull())


def rejections(model, n, runs, errors="independent", se="robust"):
    """How often the 5% test finds an effect of a curve that has none."""
    rng, found = np.random.default_rng([n, list(MODELS).index(model)]), []
    for _ in range(runs):
        data = simulate(model, n, rng, errors)
        cluster = data.group if errors == "clustered" else None
        fit = function_on_function(
            data.y - data.expected, data.x, cluster=cluster, se=se, **MODELS[model]
        )
        found.append(fit.p_effect.item() < 0.05)
    return np.mean(found)


def _percent(share):
    return "" if np.isnan(share) else f"{share:.1%}"


def coverage_table(quick):
    settings = [
        (30, "independent", "robust"),
        (100, "independent", "robust"),
        (1000, "independent", "robust"),
        (10000, "independent", "robust"),
        (100, "independent", "model"),
        (300, "unequal", "robust"),
        (300, "clustered", "robust"),
        (1000, "serial", "robust"),
    ]

    def row(model, n, errors, se):
        runs = 1 if quick else 10 if n > 1000 else 100
        bands = errors == "independent" and se == "robust" and n in (100, 1000)
        error, *shares = vars(study(model, n, runs, errors, se, bands)).values()
        shares.append(rejections(model, n, runs, errors, se))
        return [model, f"{n:,}", errors, se, f"{error:.3f}", *map(_percent, shares)]

    header = ["Model", "n", "Errors", "se", "Relative error of β", "β", "β, band", "α and θ"]
    header += ["α and θ, band", "Mean", "Observation", "False positives"]
    chosen = settings[1:2] if quick else settings
    print_table(header, (row(model, *setting) for model in MODELS for setting in chosen))


def random_curves(rng, **sizes):
    """Their levels vary too, or nothing could be known of β's."""
    return designs.random_curves(rng, **sizes) + normal(rng, **sizes)


def dependent(design, rng, points=16):
    """`x`, its `expected` effect, the errors, and the options of a fit that allows for `design`."""
    t = xr.DataArray(np.linspace(0, 1, points), dims="time")

    def errors(**sizes):
        brownian = normal(rng, **sizes, time=points).cumsum("time") / np.sqrt(points)
        return 0.7 * (normal(rng, **sizes) + brownian)

    options = {}
    if design in ("visits", "few subjects", "labels only"):
        subjects, visits = (15, 20) if design == "few subjects" else (60, 8)
        subject = xr.DataArray(np.arange(subjects).repeat(visits), dims="sample", name="subject")
        x, noise = random_curves(rng, sample=subject.size), errors(sample=subject.size)
        if design != "labels only":
            x = random_curves(rng, person=subjects).isel(person=subject) + 0.05 * x
            noise = errors(person=subjects).isel(person=subject) + 0.3 * noise
        options = {"cluster": subject}
    elif design in ("dates", "dates only"):
        rho, dates = 0.9 * (design == "dates"), {"sample": xr.date_range("2000", periods=500)}
        x, noise = (
            autoregressive(each, "sample", rho).assign_coords(dates)
            for each in (random_curves(rng, sample=500), errors(sample=500))
        )
    else:
        sizes = {"county": 30, "year": 30}
        x, noise = random_curves(rng, **sizes), errors(**sizes)
        if design != "panel only":
            # A year moves all counties alike, or the east against the west.
            side = 1 if design == "panel" else xr.DataArray(np.resize([-1, 1], 30), dims="county")
            x, noise = 0.5 * x + side * random_curves(rng, year=30), noise + side * errors(year=30)
        options = {"sample_dims": list(sizes)}
    x = x.rename(t="s").rename("x")
    beta = designs.SLOPE.rename(t="s") * np.cos(np.pi * t) + 2 * x.s * t
    data = xr.Dataset({"x": x, "beta": beta, "noise": noise + 0.2 * normal(rng, **noise.sizes)})
    return data.assign(expected=(x * beta).integrate("s")).assign_coords(time=t), options


DEPENDENT = "visits", "few subjects", "dates", "panel", "contrasting panel"
INDEPENDENT = "labels only", "dates only", "panel only"


def tuning(design, runs):
    """The error of a new sample's mean response under several fits, and how β's intervals fare."""
    new, found = random_curves(np.random.default_rng(0), new=300).rename(t="s"), []
    for rng in np.random.default_rng(1).spawn(runs):
        data, options = dependent(design, rng)
        data["y"], truth = data.expected + data.noise, (new * data.beta).integrate("s")
        samples = [dim for dim in data.y.dims if dim != "time"]
        fit = function_on_function(data.y, data.x, **options)
        rivals = [function_on_function(data.y, data.x, sample_dims=samples, se="model")]
        if design in ("visits", "few subjects"):
            means = data[["x", "y"]].groupby(options["cluster"]).mean()
            rivals.append(function_on_function(means.y, means.x))
        predictions = [data.y.mean(samples), *(f.fda.predict(new) for f in (fit, *rivals))]
        errors = [np.sqrt(((each - truth) ** 2).mean()) for each in predictions]
        slope = xfda.confint(fit, "slope")
        width = (slope.upper - slope.lower).mean() / (2 * 1.96)
        actual = np.sqrt((((slope.upper + slope.lower) / 2 - data.beta) ** 2).mean())
        mean = _covered(xfda.predict_interval(fit, new, kind="mean"), truth).mean()
        figures = [*[*errors, np.nan][:4], _covered(slope, data.beta).mean(), width, actual, mean]
        found.append([float(value) for value in figures])
    names = (
        "mean",
        "default",
        "independent",
        "averaged",
        "covers",
        "stated",
        "actual",
        "mean covers",
    )
    return dict(zip(names, np.mean(found, axis=0), strict=True))


def detections(design, runs, signal=0.0):
    """How often the 5% test finds an effect that is `signal` times the design's."""
    found = []
    for rng in np.random.default_rng(2).spawn(runs):
        data, options = dependent(design, rng, points=6)
        y = (data.noise + signal * data.expected).rename("y")
        found.append(function_on_function(y, data.x, **options).p_effect.item() < 0.05)
    return np.mean(found)


def dependence_table(quick):
    def row(design):
        *errors, covers, stated, actual, mean = tuning(design, 1 if quick else 12).values()
        errors = ["" if np.isnan(each) else f"{each:.3f}" for each in errors]
        tests = (detections(design, 1 if quick else n, size) for n, size in ((200, 0), (20, 0.5)))
        intervals = _percent(covers), f"{stated / actual:.2f}", _percent(mean)
        return [design, *errors, *intervals, *map(_percent, tests)]

    header = ["Design", "Error: the mean", "Default", '`se="model"`', "Visits averaged"]
    header += ["β covered", "Width over need", "Mean covered", "Size", "Power"]
    print_table(header, map(row, DEPENDENT[:1] if quick else DEPENDENT + INDEPENDENT))


TABLES = {"coverage": coverage_table, "dependence": dependence_table}


def main(quick, names=()):
    for name in names or TABLES:
        TABLES[name](quick)


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, TABLES, cache=None).parse_args()))
