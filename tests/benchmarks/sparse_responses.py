"""Size, power and coverage of `concurrent_ridge(smooth=True)` on sparse curves.

python -m tests.benchmarks.sparse_responses [design ...]
"""

import sys

import numpy as np
import xarray as xr

import xfda
from tests.real_data import DATA

DIMS = "replicate", "subject", "t"
EFFECTS = {
    "constant": lambda t: 1 + 0 * t,
    "wave": lambda t: np.sin(2 * np.pi * t),
    "bump": lambda t: 2 * np.exp(-(((t - 0.4) / 0.1) ** 2)),
}


def visits(rng, replicates, subjects=100, points=60, mean_visits=6, dropout=False, heavy=False):
    """Errors with a level, a trend and a wave of each subject's own, on an uneven grid."""
    t = np.sort(np.r_[0, rng.random(points - 2), 1])
    shape = replicates, subjects, points
    draw = (lambda size: rng.standard_t(3, size) / 3**0.5) if heavy else rng.standard_normal
    shapes = np.stack([0.8 + 0 * t, t - 0.3, 0.4 * np.sin(5 * t)])
    error = draw((*shape[:2], 3)) @ shapes + 0.4 * draw(shape)
    rate = rng.gamma(4, mean_visits / 4 / points, (*shape[:2], 1))
    rate = rate * 4 * np.exp(-4 * t) if dropout else rate
    y = np.where(rng.random(shape) < rate, 3 * np.exp(-4 * t) + error * (1 + heavy * t), np.nan)
    return xr.DataArray(y, {"t": t}, DIMS, name="y")


def real(name, variable, rng, replicates):
    """The same curves in each replicate; only the labels will differ."""
    y = xr.load_dataset(DATA / f"{name}.nc")[variable]
    y = y.rename(dict(zip(y.dims, DIMS[1:], strict=True))).rename("y")
    y = y.assign_coords(t=(y.t - y.t[0]) / (y.t[-1] - y.t[0]))
    return (y / y.std()).expand_dims(replicate=replicates)


DESIGNS = {
    "child_growth": lambda *args: real("child_growth", "length_z", *args),
    "cd4": lambda *args: real("cd4", "cd4", *args),
    "even": visits,
    "few_subjects": lambda *args: visits(*args, subjects=30, points=25, mean_visits=5),
    "own_times": lambda *args: visits(*args, subjects=80, points=400, mean_visits=4),
    "dropout": lambda *args: visits(*args, dropout=True),
    "heavy_tails": lambda *args: visits(*args, heavy=True),
}


def labels(rng, y, share=0.5):
    chosen = np.arange(y.sizes["subject"]) < share * y.sizes["subject"]
    values = rng.permuted(np.tile(1.0 * chosen, (y.sizes["replicate"], 1)), axis=1)
    return xr.DataArray(values, dims=DIMS[:2], name="x")


def figures(y, x, beta, **options):
    """Of a fit to y + βx: percentages, and the root mean squared error of `coef`."""
    options = {"dim": "t", "sample_dims": "subject", "smooth": True, **options}
    fit = xfda.concurrent_ridge((y + beta * x).rename("y"), x, **options)
    each, band = (fit.fda.confint(simultaneous=s).sel(term="x") for s in (False, True))
    return {
        "rejects": 100 * float(((band.lower > 0) | (band.upper < 0)).any("t").mean()),
        "intervals": 100 * float(((each.lower <= beta) & (beta <= each.upper)).mean()),
        "band": 100 * float((~((band.lower > beta) | (beta > band.upper))).all("t").mean()),
        "error": float(((fit.coef.sel(term="x") - beta) ** 2).mean() ** 0.5),
    }


def means_reject(y, x, beta):
    """The plainest rival: a two-sample z test of the subjects' mean departures from the mean."""
    y = y + beta * x
    powers = np.vander(y.t, 5)
    trend = y.mean(DIMS[:2]).fillna(y.mean()).values
    means = (y - powers @ np.linalg.lstsq(powers, trend)[0]).mean("t")
    groups = [means.where(x == label) for label in (0, 1)]
    step = groups[1].mean("subject") - groups[0].mean("subject")
    variance = sum(g.var("subject", ddof=1) / g.count("subject") for g in groups)
    return 100 * float((step**2 > 1.96**2 * variance).mean())


def main(names=tuple(DESIGNS), replicates=400, **options):
    print("| Design | Size | Power: constant, wave, bump | Subjects' means | Intervals | Bands |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in names:
        rng = np.random.default_rng(0)
        y = DESIGNS[name](rng, replicates)
        x = labels(rng, y)
        size = figures(y, x, 0 * y.t, **options)["rejects"]
        y, x = (each.isel(replicate=slice(max(replicates // 4, 2))) for each in (y, x))
        # Three standard errors of a difference between two halves of the subjects.
        betas = [6 / y.sizes["subject"] ** 0.5 * effect(y.t) for effect in EFFECTS.values()]
        found = [figures(y, x, beta, **options) for beta in betas]
        columns = [[each[key] for each in found] for key in ("rejects", "intervals", "band")]
        columns.insert(1, [means_reject(y, x, beta) for beta in betas])
        cells = [", ".join(f"{value:.0f}" for value in column) for column in columns]
        print(f"| {name} | {size:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or tuple(DESIGNS))
