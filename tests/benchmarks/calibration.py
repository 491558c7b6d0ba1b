"""How often intervals cover and tests reject, by seeded simulation. Each replicate is a cell.

python -m tests.benchmarks.calibration
"""

import numpy as np
import xarray as xr
from scipy import signal, special

import xfda
from tests.benchmarks.reporting import print_table, run

THETA = xr.DataArray([1, 0.5], {"term": ["z1", "z2"]})
POINTS = 50


def as_replicates(data, replicates):
    size = data.sizes["sample"] // replicates
    return (
        data.drop_vars("sample", errors="ignore")
        .coarsen(sample=size)
        .construct(sample=("replicate", "sample"))
    )


def additive_data(replicates, n, rng, **design):
    data = xfda.datasets.simulate_additive(replicates * n, n_points=POINTS, rng=rng, **design)
    return as_replicates(data, replicates)


def noise(like, rng):
    return like.copy(data=rng.normal(size=like.shape))


def autocorrelated(like, rng, rho=0.6):
    axis = like.get_axis_num("sample")
    return like.copy(data=signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise(like, rng), axis))


def shared(like, labels, rng):
    """Noise that is the same within each cluster."""
    return noise(like, rng).isel(sample=labels.values)


def additive_scenario(name, replicates, n, rng):
    """Training data, and the options that suit it."""
    data = additive_data(replicates, n, rng, case=4, dependent=name != "independent")
    error, options = 0.5 * noise(data.y, rng), {}
    if name == "unequal variances":
        error = error * (0.3 + abs(data.z1))
    elif name == "30 clusters":
        options["cluster"] = xr.DataArray(np.arange(n) % 30, dims="sample")
        error = (error + 0.5 * shared(error, options["cluster"], rng)) / np.sqrt(2)
        data["z1"] = (data.z1 + shared(error, options["cluster"], rng)) / np.sqrt(2)
        data["z2"] = shared(error, options["cluster"], rng)
    elif name == "autocorrelated dates":
        error = 0.5 * autocorrelated(error, rng)
        data = data.assign(z1=autocorrelated(error, rng), z2=autocorrelated(error, rng))
        data["sample"] = xr.date_range("2000", periods=n)
    data["mean_response"] = data.signal + data.z1 + 0.5 * data.z2
    return data.assign(y=data.mean_response + error), options


def fit_additive(data, **options):
    return data.fda.plafm("y", "x", covariates=["z1", "z2"], sample_dims="sample", **options)


def covers(limits, truth):
    return ((limits.lower <= truth) & (truth <= limits.upper)).where(limits.lower.notnull())


def additive_coverage(name, n, replicates, seed=0):
    """Of θ₁, of θ₂, of new observations, and of their means."""
    rng = np.random.default_rng(seed)
    data, options = additive_scenario(name, replicates, n, rng)
    new, _ = additive_scenario(name, replicates, 30, rng)
    fit = fit_additive(data, **options)
    theta = covers(fit.fda.confint(), THETA).mean("replicate")
    observation = covers(fit.fda.predict_interval(new), new.y).mean()
    mean = covers(fit.fda.predict_interval(new, kind="mean"), new.mean_response).mean()
    return *theta.values.tolist(), observation.item(), mean.item()


def family_coverage(name, n, replicates, seed=0):
    rng = np.random.default_rng(seed)
    data = additive_data(replicates, n, rng, case=4)
    eta = (data.mean_response - 2) / 2
    y = {
        "binomial": lambda: rng.random(eta.shape) < special.expit(eta),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "poisson, dispersion 20": lambda: rng.negative_binomial(30 * np.exp(eta) / 19, 1 / 20),
        "gamma": lambda: rng.gamma(3, np.exp(eta) / 3),
    }[name]()
    fit = fit_additive(data.assign(y=eta.copy(data=y)), family=name.partition(",")[0])
    return covers(fit.fda.confint(), THETA / 2).mean("replicate").values.tolist()


def curve_test_rate(test, case, n, replicates, scenario="equal", seed=0):
    """How often a test rejects at 5%. Case 0 has no effect, and Case 1 a linear one."""
    rng = np.random.default_rng(seed)
    if scenario == "equal":
        data, options = additive_data(replicates, n, rng, case=case or 4), {}
    else:
        data, options = additive_scenario(scenario, replicates, n, rng)
        data["y"] = data.y - data.signal + case * (data.x * np.cos(3 * data.t)).integrate("t")
        data["signal"] = 0 * data.signal
    fit = fit_additive(data.assign(y=data.y - data.signal * (case == 0)), **options)
    return (fit[f"p_{test}"] < 0.05).mean().item()


def concurrent_scenario(name, replicates, n, rng):
    t = xr.DataArray(np.linspace(0.01, 1, 100), dims="t")
    blank = xr.DataArray(np.empty((replicates, n, 100)), {"t": t}, ("replicate", "sample", "t"))

    def smooth():
        k = np.arange(8)[:, None]
        return blank.copy(
            data=rng.normal(size=(replicates, n, 8)) @ (np.cos(np.pi * k * t.values) / (1 + k))
        )

    x, options = smooth(), {}
    other = 0.9 * x + np.sqrt(0.19) * smooth() if name == "correlation 0.9" else smooth()
    error = (
        noise(blank, rng).cumsum("t").assign_coords(t=t) / 10 if "Brownian" in name else smooth()
    )
    if name == "Brownian errors and predictor":
        x = noise(blank, rng).cumsum("t").assign_coords(t=t) / 10
    elif name == "independent errors":
        error = noise(blank, rng)
    elif name == "unequal variances":
        error = error * (0.3 + abs(x))
    elif name == "30 clusters":
        options["cluster"] = xr.DataArray(np.arange(n) % 30, dims="sample")
        x, error = (a + smooth().isel(sample=options["cluster"].values) for a in (x, error))
    beta = (0.05 if name == "weak effect" else 1) * (1 + np.sin(2 * np.pi * t)).assign_coords(t=t)
    return xr.Dataset({"y": 1 + beta * x + error, "x": x, "null": other, "beta": beta}), options


def concurrent_coverage(name, n, replicates, seed=0, **model):
    """Pointwise and simultaneous coverage of β, and the global test's rate for a null term."""
    data, options = concurrent_scenario(name, replicates, n, np.random.default_rng(seed))
    fit = data.fda.concurrent_ridge(
        "y", ["x", "null"], dim="t", sample_dims="sample", **options, **model
    )
    point, band = (
        covers(fit.fda.confint(simultaneous=s).sel(term="x"), data.beta) for s in (False, True)
    )
    p = fit.fda.summary().table.p_value.sel(term="null")
    return point.mean().item(), band.min("t").mean().item(), (p < 0.05).mean().item()


def pooled(function, *arguments, replicates, batch=250, **options):
    """Percentages over batches of replicates, each with a seed of its own."""
    batch = min(batch, replicates)
    rates = [
        function(*arguments, batch, seed=seed, **options) for seed in range(replicates // batch)
    ]
    return [f"{100 * rate:.1f}" for rate in np.atleast_1d(np.mean(rates, axis=0))]


def additive_tables(replicates, sizes):
    scenarios = "independent", "correlated with the curves", "unequal variances", "30 clusters"
    settings = [(name, n) for name in scenarios for n in sizes] + [
        ("autocorrelated dates", sizes[-1])
    ]
    print_table(
        ["`plafm`: covariates and errors", "n", "θ₁", "θ₂", "New observation", "Its mean"],
        ([*s, *pooled(additive_coverage, *s, replicates=replicates)] for s in settings),
    )


def family_tables(replicates, sizes):
    names = "binomial", "poisson", "poisson, dispersion 20", "gamma"
    settings = [(name, n) for name in names for n in (2 * sizes[0], sizes[-1])]
    print_table(
        ["Family", "n", "θ₁", "θ₂"],
        ([*s, *pooled(family_coverage, *s, replicates=replicates)] for s in settings),
    )


def curve_test_tables(replicates, sizes):
    def row(case, truth, test, n, scenario):
        return [
            test,
            truth,
            scenario,
            n,
            *pooled(curve_test_rate, test, case, n, scenario=scenario, replicates=replicates),
        ]

    designs = [(n, "equal") for n in sizes] + [
        (2 * sizes[0], "unequal variances"),
        (3 * sizes[0], "30 clusters"),
    ]
    settings = [(0, "no effect", "effect", *d) for d in designs]
    settings += [(1, "linear", "nonlinear", *d) for d in designs]
    settings += [(case, f"Case {case}", "nonlinear", 2 * sizes[0], "equal") for case in (3, 4)]
    print_table(["Test", "Truth", "Errors", "n", "Rejected"], (row(*s) for s in settings))


def concurrent_tables(replicates, sizes):
    names = "smooth errors", "Brownian errors", "Brownian errors and predictor", "weak effect"
    names += "correlation 0.9", "unequal variances", "30 clusters"
    settings = [(name, sizes[0], {}) for name in names] + [
        (name, sizes[-1], {}) for name in names[:2]
    ]
    for model in ({"gls": True}, {"smooth": True}, {"smooth": True, "gls": True}):
        settings += [(name, sizes[0], model) for name in ("Brownian errors", "independent errors")]
    print_table(
        ["`concurrent_ridge`", "Options", "n", "Pointwise", "Simultaneous", "Null term rejected"],
        (
            [
                name,
                ", ".join(model),
                n,
                *pooled(
                    concurrent_coverage,
                    name,
                    n,
                    replicates=replicates // (1 + bool(model)),
                    batch=100,
                    **model,
                ),
            ]
            for name, n, model in settings
        ),
    )


def main(quick):
    for tables in (additive_tables, curve_test_tables, family_tables, concurrent_tables):
        tables(*((2, (30, 60)) if quick else (1000, (100, 1000))))


if __name__ == "__main__":
    run(main)
