"""Recovery and coverage of `function_on_function` in simulation.

Run as `python -m tests.benchmarks.function_on_function [--quick]`.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

import xfda
from tests.benchmarks.reporting import print_table, run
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


def main(quick: bool) -> None:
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


if __name__ == "__main__":
    run(main)
