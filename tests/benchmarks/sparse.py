"""Sparse and noisy curves: the accuracy of FPCA and of `plfm`, and what their intervals cover.

python -m tests.benchmarks.sparse [--quick] [NAME ...]

Only `variables` is timed. Its memory is the process's peak, so it runs first.
"""

import resource
import time

import numpy as np
import scipy.signal
import xarray as xr

import xfda
from tests.benchmarks.rivals import parser_for


def matern(t):
    """A root of the Matérn 3/2 covariance."""
    distance = np.sqrt(3) * abs(t[:, None] - t) / 0.3
    return np.linalg.cholesky((1 + distance) * np.exp(-distance) + 1e-10 * np.eye(len(t))).T


def waves(t, deviations):
    angles = 2 * np.pi * np.outer([1, 1, 2, 2], t) + np.array([[0], [np.pi / 2]] * 2)
    return np.sqrt(2) * np.sin(angles[: len(deviations)]) * np.array(deviations)[:, None]


ROOTS = {
    "two modes": lambda t: waves(t, [2, 1]),
    "four modes": lambda t: waves(t, np.sqrt([1, 0.5, 0.25, 0.125])),
    "lines": lambda t: np.array([np.ones_like(t), 2 * t - 0.6]),
    "Matérn": matern,
    "Brownian": lambda t: np.linalg.cholesky(np.minimum.outer(t, t) + 0.1).T,
}


def draw(rng, kind, shape, visits, noise, points=51):
    """True curves, and their noisy values at `visits` random points each."""
    t = np.linspace(0, 1, points)
    root = ROOTS[kind](t)
    values = 3 * t**2 + rng.normal(size=(*shape, len(root))) @ root
    truth = xr.DataArray(values, {"t": t}, ("replicate", "subject", "t")[-values.ndim :], "x")
    seen = rng.random(truth.shape).argsort(-1) < visits
    return truth, (truth + rng.normal(0, noise, truth.shape)).where(seen)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def grids(rng, replicates):
    """Scores of new subjects on another grid, beside those from the true process."""
    training = draw(rng, "two modes", (replicates, 500), 8, 0.3)[1]
    fit = xfda.fpca(training, "t", sample_dims="subject", n_components=2)
    for points in (51, 77, 13, 1000):
        truth, new = draw(rng, "two modes", (300,), 8, 0.3, points)
        root, seen = ROOTS["two modes"](new.t.values), new.notnull().values
        departures = (new - 3 * new.t**2).fillna(0).values
        precision = (seen[:, None] * root) @ root.T + 0.09 * np.eye(2)
        ideal = np.linalg.solve(precision, (departures @ root.T)[..., None])[..., 0]
        factors = np.linalg.lstsq(root.T, (truth - 3 * new.t**2).values.T)[0].T
        root = ROOTS["two modes"](fit.t.values)
        rebuilt = fit.fda.inverse_transform(fit.fda.transform(new)) - 3 * fit.t**2
        error = rebuilt.transpose("replicate", ...).values - factors @ root
        print(
            f"{points:5} points: error {rms(error):.3f}, ideal {rms((ideal - factors) @ root):.3f}"
        )


def gaps(rng, replicates):
    """The share that three components explain in 64 years of AR(1) weather."""
    shocks = rng.normal(size=(replicates, 64, 365))
    values = scipy.signal.lfilter([1], [1, -0.7], shocks)
    whole = xr.DataArray(values, dims=("replicate", "year", "day"), name="x")
    gapped = whole.copy()
    for year, start in enumerate(rng.integers(0, 305, 7)):
        gapped[:, year, start : start + 60] = np.nan
    for name, data, method in [
        ("whole", whole, "auto"),
        ("gaps", gapped, "auto"),
        ("gaps", gapped, "pace"),
    ]:
        fit = xfda.fpca(data, "day", sample_dims="year", n_components=3, method=method)
        scores = fit.fda.transform(whole).var("year", ddof=1).sum("component")
        actual = (scores / whole.var("year", ddof=1).integrate("day")).mean()
        stated = fit.explained_variance_ratio.sum("component").mean()
        print(f"{name}, {method}: stated {stated:.3f}, of the whole curves' scores {actual:.3f}")


def noise(rng, replicates):
    """The example of refund's fpca.face, and others like it, under the defaults."""
    for n, points, deviation in [(1000, 50, 0.5), (200, 100, 1), (50, 3000, 2)][:replicates]:
        errors, counts = [], []
        for _ in range(replicates):
            truth, data = draw(rng, "four modes", (n,), points, deviation, points)
            fit = xfda.fpca(data, "t")
            errors.append(rms(fit.fda.inverse_transform(fit.fda.transform(data)) - truth))
            counts.append(fit.sizes["component"])
        print(
            f"{n} × {points}, noise {deviation}: error {np.mean(errors):.3f}, components {counts}"
        )


def limits(rng, replicates):
    """What 95% limits cover of new subjects' curves, and of further values."""
    for kind, n, visits, deviation in [
        ("two modes", 300, 8, 0.5),
        ("two modes", 100, 5, 0.5),
        ("four modes", 200, 6, 0.5),
        ("lines", 366, 5, 0.7),
        ("Matérn", 300, 8, 0.3),
        ("Brownian", 300, 8, 0.3),
    ][:replicates]:
        training = draw(rng, kind, (replicates, n), visits, deviation)[1]
        fit = xfda.fpca(training, "t", sample_dims="subject", n_components=2)
        truth, new = draw(rng, kind, (300,), visits, deviation)
        shares = []
        for what, target in [
            ("mean", truth),
            ("observation", truth + rng.normal(0, deviation, truth.shape)),
        ]:
            found = fit.fda.predict_interval(new, kind=what)
            shares.append(f"{what} {((found.lower < target) & (target < found.upper)).mean():.3f}")
        ratio = fit.noise_variance.mean() / deviation**2
        print(f"{kind}, {n} × {visits}: {', '.join(shares)}; noise {ratio:.2f} of the true")


def variables(rng, replicates):
    """The cost of a joint fit of variables with 500 × 100 values, a tenth of them seen."""
    count = 10 if replicates > 1 else 2
    truth = draw(rng, "four modes", (500,), 0, 0, 100)[0]
    own = [draw(rng, "four modes", (500,), 10, 0.3, 100)[1] for _ in range(count)]
    data = [(truth + each).rename(f"x{i}") for i, each in enumerate(own)]
    seconds = []
    for some in (data[:1], data):
        times = []
        for _ in range(min(replicates, 3)):
            start = time.process_time()
            fit = xfda.fpca(some, "t", n_components=4)
            times.append(time.process_time() - start)
        seconds.append(min(times))
    fit.fda.transform(data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    one, joint = seconds
    print(f"one {one:.2f} s, {count} {joint:.2f} s: {joint / one:.1f}×, {peak:.2f} GB")


def predictors(rng, replicates):
    """plfm on sparse curves, with a covariate that follows them: what 95% intervals cover."""
    for kind, n, visits, deviation, error in [
        ("lines", 366, 5, 0.7, 0.5),
        ("two modes", 150, 5, 0.5, 0.5),
        ("four modes", 300, 8, 0.5, 0.5),
        ("four modes", 300, 4, 0.5, 0.1),
        ("Matérn", 300, 6, 0.3, 0.3),
    ][:replicates]:
        truth, x = draw(rng, kind, (replicates**2 // 2 + 1, 2 * n), visits, deviation)
        beta = 1 + 2 * np.sin(2 * np.pi * x.t)
        # Only the part of β that the curves vary along can be known.
        root = ROOTS[kind](x.t.values)
        weighted = root * np.trapezoid(np.eye(51), x.t.values)
        beta = beta.copy(data=np.linalg.solve(weighted @ root.T, weighted @ beta.values) @ root)
        z = (truth.sel(t=0.3, method="nearest", drop=True) + rng.normal(size=x.shape[:2])).rename(
            "z"
        )
        y = ((beta * truth).integrate("t") + z + rng.normal(0, error, z.shape)).rename("y")
        data = xr.merge([x, y, z])
        fit = data.isel(subject=slice(n)).fda.plfm("y", "x", covariates="z", sample_dims="subject")
        new = data.isel(subject=slice(n, None))
        covered = {
            "θ": (fit.fda.confint().sel(term="z"), 1),
            "β": (fit.fda.confint("slope"), beta),
            "new y": (fit.fda.predict_interval(new), new.y),
        }
        shares = [
            f"{k} {((c.lower < v) & (v < c.upper)).mean():.3f}" for k, (c, v) in covered.items()
        ]
        theta = fit.coef.sel(term="z")
        error = fit.coef_se.sel(term="z").mean()
        spread = f"θ = {theta.mean():.3f} ± {theta.std():.3f}, se {error:.3f}"
        print(f"{kind}, {n} × {visits}: {', '.join(shares)}; {spread}")


PARTS = {part.__name__: part for part in (variables, grids, gaps, noise, limits, predictors)}


def main(quick, names=()):
    for name in names or PARTS:
        print(PARTS[name].__doc__)
        PARTS[name](np.random.default_rng(0), 1 if quick else 10)


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, PARTS, cache=None).parse_args()))
