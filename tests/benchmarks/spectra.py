"""Held-out errors of the default fits on spectra and other curves, beside PLS and ridge.

python -m tests.benchmarks.spectra [--half guide|held-out|simulated] [--cache FILE] [NAME ...]

The sets were dealt into halves by source before any was fitted. Only the guide half and the
simulations shaped xfda's defaults, but for one rule that the biscuits prompted: the halving
of a nonlinear fit's share in the stack. `spectra_sources.py` writes most of the sets to
XFDA_DATA (docs/data.md); any that is absent is skipped. The rivals need scikit-learn.
"""

import importlib.util

import numpy as np
import xarray as xr
from scipy import stats

import xfda
from tests.benchmarks import designs
from tests.benchmarks.real_tasks import FOLDS
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for, remembered
from tests.real_data import DATA

# Each set with its responses.
HALVES = {
    "guide": {
        "corn": ["analyte"],
        "wheat_kernels": ["protein"],
        "peach": ["brix"],
        "tecator": ["fat", "water", "protein"],
        "tree_rings": ["vessel_area"],
        "gasoline": ["octane"],
        "mash": ["glucose", "ethanol"],
    },
    "held-out": {
        "biscuits": ["fat", "sucrose", "flour", "water"],
        "wheat": ["moisture"],
        "yarn": ["density"],
        "cereal": ["heating_value", "nitrogen", "starch"],
        "tablets": ["assay"],
        "fermentation": ["glucose"],
        "covid_cases": ["death_rate"],
    },
}
# The name of the curve, where it is not x.
CURVES = {
    "corn": "spectrum",
    "wheat_kernels": "absorbance",
    "peach": "spectrum",
    "tree_rings": "temperature",
}
# Each design with its number of training samples and of seeds. 500 more samples are the test.
SIMULATED = {designs.faint_signal: (32, 20), designs.narrow_peaks: (500, 2)}
MOST_COMPONENTS = 20


def load(name):
    """A set with its curves as `x` on (sample, t), or None if its file is absent."""
    if name == "tecator":
        return xfda.datasets.load_tecator().rename(absorbance="x", wavelength="t")
    if not (DATA / f"{name}.nc").exists():
        return None
    data = xr.load_dataset(DATA / f"{name}.nc").rename({CURVES.get(name, "x"): "x"})
    data = data.rename(dict(zip(data.x.dims, ("sample", "t"), strict=True)))
    # The rivals cannot take the 25 days that the tree rings' temperatures lack.
    return data.assign(x=data.x.interpolate_na("t", fill_value="extrapolate"))


def splits(data, response):
    """The origin's split, or else folds dealt in turn, a repeated curve joining its first copy."""
    task = xr.Dataset({"x": data.x, "y": data[response]}).astype(float).reset_coords(drop=True)
    task = task.drop_vars("sample", errors="ignore")
    if "train" in data:
        tests = [data.train.values == 0]
    else:
        _, first, copy = np.unique(task.x, axis=0, return_index=True, return_inverse=True)
        tests = [first[copy] % FOLDS == fold for fold in range(FOLDS)]
    return [(task.isel(sample=~test), task.isel(sample=test)) for test in tests]


def tasks(half="guide"):
    """Yield each task's name and its (train, test) pairs, which hold `x` (sample, t) and `y`."""
    if half == "simulated":
        for design, (n, seeds) in SIMULATED.items():
            sets = (design(np.random.default_rng(seed), n + 500) for seed in range(seeds))
            yield design.__name__, [(s.head(sample=n), s.tail(sample=500)) for s in sets]
        return
    for name, responses in HALVES[half].items():
        if (data := load(name)) is not None:
            for response in responses:
                label = f"{name}_{response}" if len(responses) > 1 else name
                yield label, splits(data, response)


def rmse(predict, pairs):
    """Over all the test samples, of `predict(train, test)`."""
    errors = [np.asarray(predict(train, test)) - test.y.values for train, test in pairs]
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


def plfm(train, test):
    return xfda.plfm(train.y, train.x).fda.predict(test)


def plafm(train, test):
    return xfda.plafm(train.y, train.x).fda.predict(test)


def mean(train, test):
    return train.y.mean()


def ridge(train, test):
    from sklearn.linear_model import RidgeCV

    penalties = train.x.var("sample").sum().item() * train.y.size * np.logspace(-12, 2, 57)
    return RidgeCV(penalties).fit(train.x.values, train.y.values).predict(test.x.values)


def pls(train, test):
    """With the number of components that ten-fold cross-validation prefers."""
    from sklearn.cross_decomposition import PLSRegression

    x, y = train.x.values, train.y.values
    fold = np.arange(y.size) % 10
    most = min(MOST_COMPONENTS, np.sum(fold != 0) - 2)

    def path(rows, new):
        fit = PLSRegression(most, scale=False).fit(x[rows], y[rows])
        return y[rows].mean() + np.cumsum(fit.transform(new) * fit.y_loadings_, axis=1)

    errors = [path(fold != k, x[fold == k]) - y[fold == k, None] for k in np.unique(fold)]
    return path(slice(None), test.x.values)[:, np.sum(np.concatenate(errors) ** 2, 0).argmin()]


def rival_errors(name, pairs, cache=None):
    """Of "mean", "pls" and "ridge"; None without the cache or scikit-learn."""

    def measure():
        if importlib.util.find_spec("sklearn"):
            return {rival.__name__: rmse(rival, pairs) for rival in (mean, pls, ridge)}

    return remembered(cache, name, measure)


def main(quick, half="guide", names=(), cache=None):
    ratios = []

    def row(name, pairs):
        theirs = rival_errors(name, pairs, cache) or dict.fromkeys(["mean", "pls", "ridge"], np.nan)
        linear, additive = rmse(plfm, pairs), rmse(plafm, pairs)
        best = min(theirs["pls"], theirs["ridge"])
        ratios.append([linear / best, additive / best, additive / linear])
        errors = (f"{error:.4g}" for error in (*theirs.values(), linear, additive))
        shape = "{} × {}".format(*pairs[0][0].x.shape)
        return [name, shape, *errors, *(f"{ratio:.2f}" for ratio in ratios[-1])]

    def rows():
        for name, pairs in tasks(half):
            if not names or name.startswith(tuple(names)):
                yield row(name, pairs[:1] if quick else pairs)
                if quick:
                    break
        for label, summary in (("Geometric mean", stats.gmean), ("Worst", np.max)) * bool(ratios):
            yield [label, *[""] * 6, *(f"{ratio:.3f}" for ratio in summary(ratios, axis=0))]

    cache = None if quick else cache
    header = ["Task", "Training curves", "Mean", "PLS", "Ridge", "`plfm`", "`plafm`"]
    print_table([*header, "`plfm` ÷ best rival", "`plafm` ÷ best rival", "÷ `plfm`"], rows())


if __name__ == "__main__":
    parser = parser_for(__doc__, ["the sets in the chosen half"])
    parser.add_argument("--half", choices=[*HALVES, "simulated"], default="guide")
    main(**vars(parser.parse_args()))
