"""Rerun the simulations of the paper on ridge regression for the functional concurrent model.

    python examples/concurrent_paper.py [--replicates 1000]

Manrique, Hilgert, Crambes and Mas, Ridge Regression for the Functional Concurrent Model,
hal-02741882. In Y(t) = β(t) X(t) + ε(t), X and ε are Brownian motions, and the error of an
estimate is max |β̂ − β| / max |β|. Both motions are 0 at t = 0, so the data say nothing of β(0):
that point is left out of the error. (β(0) is 0 in both simulations, as is the paper's estimate
there, so its figures are the same either way.)

There is no loop over replicates: they are a dim of the data, and xfda fits one model for each.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import stats

import xfda

# For each (simulation, n) and λ, the error's mean and standard deviation over the paper's trials.
PUBLISHED = {
    (1, 100): {0.1: (0.13864, 0.04018), 0.01: (0.13919, 0.03943), 0.001: (0.139452, 0.03932)},
    (1, 200): {0.1: (0.10032, 0.02601), 0.01: (0.10007, 0.02629), 0.001: (0.10008, 0.02634)},
    (2, 100): {0.1: (0.05176, 0.01390), 0.01: (0.03762, 0.01080), 0.001: (0.03760, 0.01062)},
    (2, 200): {0.1: (0.03233, 0.00922), 0.01: (0.02702, 0.00711), 0.001: (0.02698, 0.00710)},
}
PUBLISHED_TRIALS = 100
SETTING = ["simulation", "n"]
SMOOTH_GLS = {"smooth": True, "gls": True}


def simulate(case, n, replicates, rng):
    """Independent data sets of n pairs of curves each, along the dim `replicate`."""
    data = xfda.datasets.simulate_concurrent(replicates * n, case=case, rng=rng)
    return data.drop_vars("sample").coarsen(sample=n).construct(sample=("replicate", "sample"))


def errors(data, **options):
    """Each replicate's relative error. Like the paper's, the model has no intercept."""
    fit = data.fda.concurrent_ridge(
        "y", "x", dim="t", sample_dims="sample", intercept=False, se="model", **options
    )
    gap = abs(fit.coef.sel(term="x") - data.beta).isel(t=slice(1, None))
    return (gap.max("t", skipna=False) / abs(data.beta).max()).values


def summarise(name, found):
    return {name: found.mean(), f"{name} ±": stats.sem(found)}


def reproduction(data_sets):
    """The paper's estimator. `z` is its gap from the paper, in Monte Carlo errors of that gap."""
    rows = {}
    for setting, data in data_sets.items():
        for lam, (mean, deviation) in PUBLISHED[setting].items():
            row = {"paper": mean, "paper ±": deviation / np.sqrt(PUBLISHED_TRIALS)}
            row |= summarise("xfda", errors(data, lam=lam))
            row["z"] = (row["xfda"] - mean) / np.hypot(row["paper ±"], row["xfda ±"])
            rows[*setting, f"{lam:g}"] = row
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis([*SETTING, "λ"])


def improvement(data_sets, **options):
    """A fit with other options, against the paper's figure at its best λ."""
    rows = {}
    for setting, data in data_sets.items():
        best = min(mean for mean, _ in PUBLISHED[setting].values())
        rows[setting] = {"paper": best} | summarise("xfda", errors(data, **options))
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(SETTING)
    return table.assign(ratio=table["xfda"] / table["paper"])


def with_independent_errors(data_sets, rng):
    """The same options where there is no correlation to use, against the plain ridge."""
    rows = {}
    for setting, data in data_sets.items():
        # White noise with the Brownian motion's variance, t.
        noise = data.y.copy(data=rng.normal(size=data.y.shape)) * np.sqrt(data.t)
        white = data.assign(y=data.beta * data.x + noise)
        rows[setting] = summarise("plain", errors(white))
        rows[setting] |= summarise("smooth, gls", errors(white, **SMOOTH_GLS))
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(SETTING)
    return table.assign(ratio=table["smooth, gls"] / table["plain"])


def show(title, table):
    print(title, table.to_string(float_format="{:.4f}".format), sep="\n")
    if "ratio" in table:
        print(f"Geometric mean of the ratios: {stats.gmean(table.ratio):.3f}")
    print()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--replicates", type=int, default=PUBLISHED_TRIALS)
    replicates = parser.parse_args().replicates
    if replicates < 2:
        parser.error("--replicates must be at least 2")

    rng = np.random.default_rng(0)
    data_sets = {setting: simulate(*setting, replicates, rng) for setting in PUBLISHED}
    print(f"Mean relative errors over {replicates} replicates; ± is the Monte Carlo error.\n")
    show("The paper's estimator (|z| is mostly below 2 if it reproduces)", reproduction(data_sets))
    show("smooth=True, gls=True beside the paper's best", improvement(data_sets, **SMOOTH_GLS))
    show("Errors independent along t", with_independent_errors(data_sets, rng))


if __name__ == "__main__":
    main()
