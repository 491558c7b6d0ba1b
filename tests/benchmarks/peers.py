"""xfda beside its fastest peer, on the same data. A peer that is not installed is left out."""

import importlib.util
import warnings
from functools import partial

import numpy as np
import xarray as xr
from scipy import special

import xfda
from tests.benchmarks import r
from tests.benchmarks.calibration import as_replicates
from tests.benchmarks.reporting import print_table
from tests.benchmarks.timing import seconds, shown, times
from tests.oracles import direct_gram, trapezoid_weights
from xfda.datasets import simulate_additive, simulate_concurrent

PAPER = {"kernel": xfda.kernels.Gaussian(1, 1), "lam": "gcv", "intercept": False, "se": "model"}

R_SETUP = """
suppressMessages({library(mgcv); library(refund)})
frame <- function(i) list(
  y = y[i], z1 = z1[i], z2 = z2[i], X = X[i, ],
  T = outer(rep(1, length(i)), t), L = outer(rep(1, length(i)), w))
typical <- function(call) {
  spent <- c()
  while (sum(spent) < 2 || (length(spent) < 3 && sum(spent) < 20))
    spent <- c(spent, system.time(fit <<- call())[[3]])
  median(spent)
}
"""
R_FITS = {
    "mgcv `gam`": "gam(y ~ te(X, T, by = L) + z1 + z2, data = d, family = family)",
    "mgcv `bam`": "bam(y ~ te(X, T, by = L) + z1 + z2, data = d, family = family)",
    "mgcv `bam`, discrete": "bam(y ~ te(X, T, by = L) + z1 + z2, data = d, family = family, "
    "discrete = TRUE)",
    "refund `pfr`": 'pfr(y ~ af(X, argvals = t, integration = "trapezoidal") + z1 + z2, '
    "data = d, family = family)",
}


def additive(data, **options):
    return data.fda.plafm("y", "x", covariates=["z1", "z2"], sample_dims="sample", **options)


def in_r(script, data):
    arrays = {name: data[name].values for name in ("y", "z1", "z2", "t")}
    return r.run_r(R_SETUP + script, X=data.x.values, w=trapezoid_weights(data.t), **arrays)


def r_fit(name, data, n, family="gaussian"):
    """Seconds to fit the first n samples, and the predictions for the rest."""
    script = f"""
    d <- frame(1:{n}); family <- {family}()
    spent <- typical(function() {R_FITS[name]})
    list(seconds = spent, new = predict(fit, frame(({n} + 1):length(y))))"""
    found = in_r(script, data)
    return float(found["seconds"]), found["new"]


def row(work, ours, peers, note=""):
    """`peers` maps names to seconds."""
    if not peers:
        return [work, shown(ours), "not installed", "", "", note]
    name = min(peers, key=peers.get)
    return [work, shown(ours), name, shown(peers[name]), times(peers[name] / ours), note]


def additive_rows(sizes, have_r):
    for n in sizes:
        data = simulate_additive(n + 2000, n_points=100, rng=n)
        train, new = data.isel(sample=slice(n)), data.isel(sample=slice(n, None))
        ours = seconds(partial(additive, train))
        theirs = {name: r_fit(name, data, n) for name in R_FITS if have_r}
        predictions = [additive(train).fda.predict(new).values, *(p for _, p in theirs.values())]
        error, *others = (
            np.sqrt(np.mean((p - new.mean_response.values) ** 2)) for p in predictions
        )
        note = f"error {error:.3f}" + (f"; best peer's {min(others):.3f}" if others else "")
        if theirs:
            note += f"; {times(theirs['mgcv `gam`'][0] / ours)} `gam`"
        yield row(f"`plafm`, n = {n:,}", ours, {name: s for name, (s, _) in theirs.items()}, note)
        if n == sizes[-1]:
            gam = {name: s for name, (s, _) in theirs.items() if name == "mgcv `gam`"}
            yield row(
                f"The paper's estimator, n = {n:,}", seconds(partial(additive, train, **PAPER)), gam
            )


def binomial_row(n, have_r):
    data = simulate_additive(n + 10, n_points=100, rng=0)
    data["y"] = np.random.default_rng(0).random(n + 10) < special.expit(data.mean_response - 2)
    ours = seconds(partial(additive, data.isel(sample=slice(n)), family="binomial"))
    peers = {"refund `pfr`": r_fit("refund `pfr`", data, n, "binomial")[0]} if have_r else {}
    return row(f"Binomial `plafm`, n = {n:,}", ours, peers)


def cells_row(cells, have_r):
    data, timed = simulate_additive(cells * 40, n_points=180, rng=0), min(cells, 50)
    script = f"""
    family <- gaussian()
    one <- function(d) {R_FITS["mgcv `gam`"]}
    loop <- function() for (i in 1:{timed}) one(frame(40 * (i - 1) + 1:40))
    list(seconds = typical(loop))"""
    peers = {}
    if have_r:
        sample = data.isel(sample=slice(40 * timed))
        peers["a loop of `gam`"] = float(in_r(script, sample)["seconds"]) * cells / timed
    grouped = as_replicates(data, cells)
    note = f"{timed} cells timed in R; {additive(grouped).nbytes / cells / 1e3:.0f} kB a cell"
    return row(
        f"`plafm`, {cells:,} cells × 40 × 180", seconds(partial(additive, grouped)), peers, note
    )


def concurrent_rows(n, have_fdars):
    data = simulate_concurrent(n, rng=0)
    x, y = data.x, data.y
    fit = partial(xfda.concurrent_ridge, dim="t", sample_dims="sample")
    ours, work = seconds(partial(fit, y, x)), f"`concurrent_ridge`, n = {n:,}"
    peers = {}
    if have_fdars:
        from fdars.regression import concurrent_regression

        peers["fdars"] = seconds(partial(concurrent_regression, [x.values], y.values, x.t.values))
    yield row(work, ours, peers)
    by_hand = seconds(lambda: (x * y).sum("sample") / ((x**2).sum("sample") + 1))
    yield row(work, ours, {"`(x*y).sum()`": by_hand}, "the peer gives β alone, at a given λ")
    by_dot = seconds(lambda: xr.dot(x, y, dim="sample") / (xr.dot(x, x, dim="sample") + 1))
    yield row(
        f'{work}, `se="model"`',
        seconds(partial(fit, y, x, se="model")),
        {"`xr.dot`": by_dot},
        "likewise",
    )


def gram_row(n):
    x = simulate_additive(n, n_points=100, rng=0).x
    rows = min(n, 20)
    direct = seconds(partial(direct_gram, x.values[:rows], x.values, x.t)) * (n + 1) / (2 * rows)
    note = f"{rows} rows timed, and scaled to one triangle"
    return row(
        f"`gram`, n = {n:,}",
        seconds(partial(xfda.gram, x, dim="t")),
        {"the direct sum": direct},
        note,
    )


def curve_on_curve_row(n, have_r):
    data = simulate_concurrent(n, rng=0)
    x = data.x.rename(t="s")
    y = data.x.cumulative_integrate("t") + data.y - data.beta * data.x
    script = """
    suppressMessages(library(refund))
    call <- function() pffr(Y ~ ff(X, xind = t, integration = "trapezoidal"), yind = t)
    list(seconds = system.time(call())[[3]])"""
    peers = {"refund `pffr`": float(r.run_r(script, X=x, Y=y, t=y.t)["seconds"])} if have_r else {}
    return row(
        f"`function_on_function`, n = {n:,}",
        seconds(partial(xfda.function_on_function, y, x)),
        peers,
    )


def python_peers(values, t):
    """For each curve operation, the peers' calls."""
    calls = {"fpca": {}, "smooth": {}, "depth": {}}
    if importlib.util.find_spec("fdars"):
        import fdars

        calls["fpca"]["fdars"] = partial(fdars.regression.fpca, values, t, 5)
        calls["smooth"]["fdars, given λ"] = partial(fdars.basis.pspline_fit_1d, values, t, 20, 1.0)
        calls["depth"]["fdars"] = partial(fdars.depth.modified_band_1d, values, values)
    if importlib.util.find_spec("skfda"):
        import skfda
        from skfda.exploratory.depth import ModifiedBandDepth
        from skfda.misc.hat_matrix import NadarayaWatsonHatMatrix
        from skfda.preprocessing.dim_reduction import FPCA
        from skfda.preprocessing.smoothing import BasisSmoother, KernelSmoother
        from skfda.representation.basis import BSplineBasis

        curves = skfda.FDataGrid(values, t)
        smoothers = {
            "basis": BasisSmoother(BSplineBasis((0, 1), 20)),
            "kernel": KernelSmoother(NadarayaWatsonHatMatrix(bandwidth=0.05)),
        }
        calls["fpca"]["scikit-fda"] = partial(FPCA(5).fit_transform, curves)
        calls["smooth"] |= {
            f"scikit-fda {name}, untuned": partial(s.fit_transform, curves)
            for name, s in smoothers.items()
        }
        calls["depth"]["scikit-fda"] = partial(ModifiedBandDepth(), curves)
    return calls


def curve_rows(n, with_peers):
    x = simulate_concurrent(n, rng=0).x
    x = x + np.random.default_rng(0).normal(0, 0.2, x.shape)
    ours = {
        "fpca": lambda: x.fda.fpca("t", n_components=5).fda.transform(x),
        "smooth": partial(x.fda.smooth, "t"),
        "depth": partial(x.fda.depth, "t"),
    }
    with warnings.catch_warnings(action="ignore"):
        theirs = python_peers(x.values, x.t.values) if with_peers else {}
        for name, call in ours.items():
            peers = {peer: seconds(run) for peer, run in theirs.get(name, {}).items()}
            yield row(
                f"`{name}`{' with scores' * (name == 'fpca')}, n = {n:,}", seconds(call), peers
            )


def rows(quick, with_r):
    have_r = with_r and not quick and r.available()
    yield from additive_rows((50, 100) if quick else (200, 1000, 10_000), have_r)
    yield cells_row(4 if quick else 1000, have_r)
    yield binomial_row(200 if quick else 10_000, have_r)
    yield gram_row(10 if quick else 1000)
    have_fdars = not quick and importlib.util.find_spec("fdars")
    yield from concurrent_rows(100 if quick else 200_000, have_fdars)
    yield curve_on_curve_row(50 if quick else 1000, have_r)
    yield from curve_rows(50 if quick else 200_000, not quick)


def table(quick, with_r=True):
    return print_table(
        ["Work", "xfda", "Fastest peer", "Its time", "Ratio", "Note"], rows(quick, with_r)
    )
