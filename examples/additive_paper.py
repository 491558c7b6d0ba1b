"""Rerun the simulations of the paper on the partially linear additive functional model.

    python examples/additive_paper.py [FOLDER] [--replicates 1000]

Liu, Lu, Lian, Liu and Zhu, Partially Linear Additive Functional Regression,
doi:10.5705/ss.202020.0418. This prints its Tables 1 and 2, each published figure beside the same
estimator in xfda and beside xfda's default, and draws its Q-Q and DD plots. There is no loop over
replicates: they are a dim of the data, and xfda fits one model for each.

What RMSPE measures
-------------------
In y = ∫ F(t, X(t)) dt + Z′θ + ε, the paper's RMSPE is the root mean squared error of ∫ F on new
curves. Adding to F a function of t with integral zero changes no prediction, and no RMSPE. But
once a model has an intercept, a constant can move between it and F, and only their sum is
identified. The true intercept is zero, so every fit is scored on its prediction at Z = 0, which
is that sum. Nothing is centred: an error in the constant counts in full.

In Table 1 the covariates lie in [0, 5], so Z = 0 is a corner, and an error in θ passes into the
constant. The "centred" RMSPE leaves the constant out. The paper has no such figure.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import xfda
from xfda.kernels import Gaussian, Linear

THETA = xr.DataArray([1, 0.5], {"term": ["z1", "z2"]})
NEW_CURVES = 100
ESTIMATORS = {
    "PLAFM": {"kernel": Gaussian(1, 1), "lam": "gcv", "intercept": False},
    # The paper names no kernel for its linear model. This one has the same scale along t.
    "PLFM": {"kernel": Linear(1), "lam": "gcv", "intercept": False},
    "default": {},
}
RMSPE, CENTRED, THETA_ERROR = "RMSPE", "centred RMSPE", "‖θ̂ − θ‖"
# Means over 1,000 replicates. Table 2's 0.0504 is as printed.
PUBLISHED = pd.DataFrame(
    [
        (1, 1, 0.5, 50, 0.7848, 0.7420, 0.0988, 0.0946),
        (1, 1, 0.5, 100, 0.7749, 0.7239, 0.0727, 0.0624),
        (1, 1, 1.0, 50, 0.7877, 0.7495, 0.1349, 0.1336),
        (1, 1, 1.0, 100, 0.7801, 0.7341, 0.0895, 0.0926),
        (1, 2, 0.5, 50, 0.1004, 0.1231, 0.0596, 0.0595),
        (1, 2, 0.5, 100, 0.0889, 0.1241, 0.0429, 0.0472),
        (1, 2, 1.0, 50, 0.1314, 0.1239, 0.1132, 0.1109),
        (1, 2, 1.0, 100, 0.1192, 0.1236, 0.0806, 0.0796),
        (1, 3, 0.5, 50, 0.5853, 0.8061, 0.1560, 0.2060),
        (1, 3, 0.5, 100, 0.4957, 0.8060, 0.1265, 0.1998),
        (1, 3, 1.0, 50, 0.5872, 0.8057, 0.1863, 0.2312),
        (1, 3, 1.0, 100, 0.4917, 0.8057, 0.1430, 0.2110),
        (2, 1, 0.5, 50, 0.6520, 0.3762, 0.7712, 0.7421),
        (2, 1, 0.5, 100, 0.6303, 0.2756, 0.7781, 0.7505),
        (2, 1, 1.0, 50, 0.6609, 0.6038, 0.7715, 0.7460),
        (2, 1, 1.0, 100, 0.6419, 0.5682, 0.7786, 0.7528),
        (2, 2, 0.5, 50, 0.0376, 0.0471, 0.7564, 0.7444),
        (2, 2, 0.5, 100, 0.0296, 0.0313, 0.7656, 0.7540),
        (2, 2, 1.0, 50, 0.0389, 0.0430, 0.7564, 0.0504),
        (2, 2, 1.0, 100, 0.0303, 0.0286, 0.7655, 0.7544),
        (2, 4, 0.5, 50, 1.5843, 4.7431, 0.7452, 0.7448),
        (2, 4, 0.5, 100, 1.2490, 4.5914, 0.7561, 0.7585),
        (2, 4, 1.0, 50, 1.4665, 4.7207, 0.7451, 0.7449),
        (2, 4, 1.0, 100, 1.1671, 4.5804, 0.7559, 0.7583),
    ],
    columns=[
        "table",
        "case",
        "σ",
        "n",
        *itertools.product([RMSPE, THETA_ERROR], ["PLAFM", "PLFM"]),
    ],
).set_index(["table", "case", "σ", "n"])


def simulate(table, case, sigma, n, replicates, rng):
    """Independent data sets of n samples each, along the dim `replicate`."""
    data = xfda.datasets.simulate_additive(
        replicates * n, case=case, sigma=sigma, dependent=table == 2, rng=rng
    )
    return data.drop_vars("sample").coarsen(sample=n).construct(sample=("replicate", "sample"))


def rerun(table, case, sigma, n, *, replicates, rng, estimators=tuple(ESTIMATORS)):
    """Each replicate's θ̂ and errors. All estimators see the same data."""
    data = simulate(table, case, sigma, n, replicates, rng)
    new = simulate(table, case, sigma, NEW_CURVES, replicates, rng)
    without_covariates = new.assign(z1=0 * new.z1, z2=0 * new.z2)
    results = []
    for name in estimators:
        fit = data.fda.plafm(
            "y", "x", covariates=["z1", "z2"], sample_dims="sample", se="model", **ESTIMATORS[name]
        )
        error = fit.fda.predict(without_covariates) - new.signal
        theta = fit.coef.sel(term=THETA.term)
        scores = {
            RMSPE: np.sqrt((error**2).mean("sample")),
            CENTRED: error.std("sample"),
            THETA_ERROR: np.sqrt(((theta - THETA) ** 2).sum("term", skipna=False)),
        }
        results.append(xr.Dataset({"theta": theta, **scores}))
    return xr.concat(results, pd.Index(estimators, name="estimator"))


def comparison(results, measure):
    """Means over replicates ± their Monte Carlo errors, beside the published means."""
    rows = {}
    for setting, result in results.items():
        row = rows[setting] = {}
        for name in ESTIMATORS:
            if (measure, name) in PUBLISHED:
                row[f"{name}, paper"] = f"{PUBLISHED[measure, name][setting]:.3f}"
            values = result[measure].sel(estimator=name).values
            row[f"{name}, xfda"] = f"{values.mean():.3f} ± {stats.sem(values):.3f}"
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(PUBLISHED.index.names)


def halfspace_depth(points, cloud):
    """The least share of a plane cloud on one side of a line through each point, to a degree."""
    angles = np.radians(np.arange(360))
    directions = np.stack([np.cos(angles), np.sin(angles)])
    along = zip((cloud @ directions).T, (points @ directions).T, strict=True)
    counts = [np.searchsorted(np.sort(others), own, side="right") for others, own in along]
    return np.min(counts, axis=0) / len(cloud)


def draw_quantiles(figure, results):
    """The paper's Figure 1: is each of θ̂₁ and θ̂₂ normal?"""
    panels = itertools.product([50, 100], THETA.term.values)
    for axes, (n, term) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        stats.probplot(results[1, 2, 1.0, n].theta.sel(estimator="PLAFM", term=term), plot=axes)
        axes.set(title=f"Coefficient of {term}, n = {n}", ylabel="Estimate")
    figure.suptitle("Q-Q plots: Case 2, independent covariates, σ = 1")


def draw_depths(figure, results, rng):
    """The paper's Figure 2: are they jointly normal? If so, the two depths are about equal."""
    normal = rng.normal(size=(5000, 2))
    panels = itertools.product([50, 100], [0.5, 1.0])
    for axes, (n, sigma) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        theta = results[2, 2, sigma, n].theta.sel(estimator="PLAFM").transpose(..., "term").values
        root = np.linalg.cholesky(np.cov(theta.T))
        standard = np.linalg.solve(root, (theta - theta.mean(0)).T).T
        axes.plot(halfspace_depth(standard, normal), halfspace_depth(standard, standard), ".")
        axes.axline((0, 0), slope=1, color="grey", linewidth=1)
        axes.set(
            title=f"n = {n}, σ = {sigma:g}",
            xlabel="Depth in a normal sample",
            ylabel="Depth among the standardised estimates",
        )
    figure.suptitle("DD plots: Case 2, dependent covariates")


def save_plots(results, folder, rng):
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        print("The plots need matplotlib: pip install matplotlib")
        return
    folder = folder or Path(tempfile.mkdtemp(prefix="xfda-"))
    folder.mkdir(parents=True, exist_ok=True)
    quantiles, depths = (Figure(figsize=(8, 8), layout="constrained") for _ in range(2))
    draw_quantiles(quantiles, results)
    draw_depths(depths, results, rng)
    for name, figure in {"qq.png": quantiles, "dd.png": depths}.items():
        figure.savefig(folder / name)
        print(f"Wrote {folder / name}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="for the plots; default: temporary")
    parser.add_argument("--replicates", type=int, default=50, help="the paper has 1000")
    arguments = parser.parse_args()
    if arguments.replicates < 3:
        parser.error("--replicates must be at least 3")

    rng = np.random.default_rng(0)
    results = {
        setting: rerun(*setting, replicates=arguments.replicates, rng=rng)
        for setting in PUBLISHED.index
    }
    print("Table 1 has independent covariates, and Table 2 dependent ones.")
    print("RMSPE is the error of intercept + ∫ F on new curves; centred, it omits the constant.\n")
    for measure in (RMSPE, THETA_ERROR, CENTRED):
        print(f"{measure}: mean of {arguments.replicates} replicates ± its Monte Carlo error")
        print(comparison(results, measure).to_string(), end="\n\n")
    save_plots(results, arguments.folder, rng)


if __name__ == "__main__":
    main()
