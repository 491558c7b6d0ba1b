"""How well `Smooth` recovers known functions, beside mgcv's `s()` tuned by REML.

python -m tests.benchmarks.smooth_terms [--quick] [--cache FILE] [NAME ...]
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

import xfda  # noqa: F401 (registers the accessor)
from tests.benchmarks import r
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for, remembered

GRID = np.linspace(0, 1, 20)
WAVES = np.cos(np.pi * np.arange(3)[:, None] * GRID)
YEAR = 365.25
FIRST_DAY = np.datetime64("2000-01-01", "ns")
# The curve is a sum of three waves, so mgcv loses nothing by taking their amounts as columns.
MGCV = """
    library(mgcv)
    list(found = sapply(seq_len(nrow(y)), function(i) {{
      samples <- data.frame(y = y[i, ], v = v[i, ], w = w[i, ], a = amounts[i, , ])
      fit <- {function}(
        y ~ {term} + a.1 + a.2 + a.3, data = samples, method = "{method}", knots = {knots}
      )
      predict(fit, type = "terms")[, 4]
    }}))
"""


def uniform(rng, n):
    return rng.random(n)


def skewed(rng, n):
    return rng.lognormal(0, 1, n)


def daily(rng, n):
    return np.arange(float(n))


def bump(v):
    """Gu and Wahba's, as in mgcv's `gamSim`."""
    return 0.2 * v**11 * (10 * (1 - v)) ** 6 + 10 * (10 * v) ** 3 * (1 - v) ** 10


def cycle(v):
    return np.exp(np.sin(2 * np.pi * v)) + 0.4 * np.cos(4 * np.pi * v)


def hills(v, w):
    first = np.exp(-((v - 0.2) ** 2) / 0.09 - (w - 0.3) ** 2 / 0.16)
    return 3 * first + 2 * np.exp(-((v - 0.7) ** 2) / 0.09 - (w - 0.8) ** 2 / 0.16)


def seasons(day):
    """A trend, and winters that differ in strength."""
    angle = 2 * np.pi * day / YEAR
    return (1 + 0.4 * np.sin(angle / 3.3)) * np.cos(angle) + 0.3 * np.cos(2 * angle) - angle / 80


@dataclass(frozen=True)
class Case:
    """`terms` are mgcv's: its default first, then any with a larger basis."""

    truth: Callable
    noise: float = 0.5
    draw: Callable = uniform
    terms: tuple[str, ...] = ("s(v)", "s(v, k = 30)")
    sizes: tuple[int, ...] = (100, 400, 2000)
    seeds: int = 20
    period: float | None = None
    surface: bool = False


CASES = {
    "line": Case(lambda v: 2 * v),
    "gentle": Case(lambda v: 2 * v + (v - 0.5) ** 2 * 2),
    "sine": Case(lambda v: np.sin(2 * np.pi * v)),
    "bump": Case(bump, noise=2),
    "kink": Case(lambda v: 5 * np.maximum(v - 0.6, 0)),
    "skewed": Case(np.log1p, draw=skewed),
    "cyclic": Case(cycle, terms=('s(v, bs = "cc")', 's(v, bs = "cc", k = 30)'), period=1),
    "surface": Case(hills, terms=("s(v, w)", "te(v, w)"), sizes=(200, 2000), surface=True),
    "dates": Case(seasons, 1, daily, ("s(v)", 's(v, bs = "cr", k = 200)'), sizes=(5113,), seeds=5),
}


def simulate(case, n, seed):
    """`truth` is the smooth effect at each sample, centred. `v` is a number even for dates."""
    rng = np.random.default_rng([n, seed])
    v, w, amounts = case.draw(rng, n), rng.random(n), rng.standard_normal((n, len(WAVES)))
    truth = case.truth(v, w) if case.surface else case.truth(v)
    x = amounts @ WAVES
    y = truth + np.trapezoid(x * 2 * (1 - GRID), GRID) + rng.normal(0, case.noise, n)
    scalars = {"y": y, "v": v, "w": w, "truth": truth - truth.mean()}
    return xr.Dataset(
        {"x": (("sample", "t"), x), "amounts": (("sample", "wave"), amounts)}
        | {name: ("sample", values) for name, values in scalars.items()},
        {"t": GRID},
    )


def error(found, data):
    """Root mean square over the training samples, once the estimate is centred on them."""
    return float(np.std(np.asarray(found) - data.truth.values))


def mgcv_errors(case, term, n, seeds):
    """One for each seed. Long series go to `bam`, whose "fREML" is the same criterion."""
    sets = [simulate(case, n, seed) for seed in range(seeds)]
    script = MGCV.format(
        term=term,
        function="gam" if n < 2000 else "bam",
        method="REML" if n < 2000 else "fREML",
        knots=f"list(v = c(0, {case.period}))" if case.period else "NULL",
    )
    arrays = {name: [data[name].values for data in sets] for name in ("y", "v", "w", "amounts")}
    found = r.run_r(script, **arrays)["found"]
    return [error(column, data) for column, data in zip(found.T, sets, strict=True)]


def xfda_error(case, n, seed):
    from xfda.terms import Smooth

    data = simulate(case, n, seed)
    if case.draw is daily:
        data["v"] = FIRST_DAY + data.v.astype(int) * np.timedelta64(1, "D")
    term = Smooth(["v", "w"]) if case.surface else Smooth("v", period=case.period)
    fit = data.fda.plfm("y", "x", covariates=[term])
    if case.surface:
        return error(fit.fda.predict(data.assign(x=xr.zeros_like(data.x))), data)
    return error(fit.fda.effect("v", values=data.v.values).effect, data)


def rival_errors(name, n, seeds, cache=None):
    """Each of mgcv's terms with its errors, if they are in the cache or R is there."""
    case = CASES[name]

    def measure():
        if r.available("mgcv"):
            return {term: mgcv_errors(case, term, n, seeds) for term in case.terms}

    return remembered(cache, f"{name}, n = {n}, {seeds} seeds", measure) or {}


def main(quick, names=(), cache=None):
    def row(name, n):
        seeds = 1 if quick else CASES[name].seeds
        ours = np.mean([xfda_error(CASES[name], n, seed) for seed in range(seeds)])
        theirs = {term: np.mean(e) for term, e in rival_errors(name, n, seeds, cache).items()}
        shown = [
            cell for term, e in theirs.items() for cell in (f"{e:.4f} `{term}`", f"{ours / e:.2f}")
        ]
        return [name, f"{n:,}", seeds, f"{ours:.4f}", *(shown or ["skipped", ""] * 2)]

    names = names or (["sine"] if quick else CASES)
    print_table(
        ["Function", "n", "Seeds", "xfda", "mgcv", "Ratio", "mgcv, another basis", "Ratio"],
        (row(name, n) for name in names for n in CASES[name].sizes[: 1 if quick else None]),
    )


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, CASES).parse_args()))
