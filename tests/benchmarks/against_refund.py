"""Two simulations beside refund: fitting curves on curves, and detecting a constant β.

python -m tests.benchmarks.against_refund [--quick] [--cache FOLDER] [pffr] [power]
"""

import numpy as np
import xarray as xr

import xfda
from tests.benchmarks import designs, r
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for, remembered
from tests.real_data import DATA

PFFR = """
    library(refund)
    set.seed(seed)
    samples <- pffrSim(scenario = "ff", n = 40)
    s <- attr(samples, "xindex")
    t <- attr(samples, "yindex")
    fit <- pffr(Y ~ ff(X1, xind = s), yind = t, data = samples)
    list(
      s = s, t = t, x = unclass(samples$X1), y = unclass(samples$Y),
      expected = attr(samples, "truth")$eta, pffr = fitted(fit)
    )
"""
PFR = """
    library(refund)
    list(p = apply(responses, 1, function(y)
      summary(pfr(y ~ lf(X, argvals = grid), method = "REML"))$s.table[1, "p-value"]
    ))
"""
# The sd of ∫ βX over that of the noise, chosen so that refund's power is near 0.9.
SIGNAL = 0.45


def pffr_case(seed, cache=None):
    """refund's simulated `x` and `y`, their `expected` value, and `pffr`'s fitted values."""
    path = cache and cache / f"pffr_{seed}.nc"
    if path and path.exists():
        return xr.load_dataset(path)
    if not r.available():
        return None
    found = r.run_r(PFFR, seed=seed)
    data = xr.Dataset(
        {name: (("sample", "t"), found[name]) for name in ("y", "expected", "pffr")},
        {"s": found["s"], "t": found["t"]},
    ).assign(x=(("sample", "s"), found["x"]))
    if path:
        data.to_netcdf(path)
    return data


def fitted_errors(data):
    """Of xfda and of `pffr`: the root mean squared error of E[Y(t) | X] on the training curves."""
    ours = xfda.function_on_function(data.y, data.x).fda.predict(data)
    return [np.sqrt(((found - data.expected) ** 2).mean()).item() for found in (ours, data.pffr)]


def pffr_table(quick, cache):
    cases = [pffr_case(seed, cache) for seed in range(1, 2 if quick else 9)]
    if any(data is None for data in cases):
        print(f"Skipping `pffr`: this {r.MISSING}.\n")
        return
    errors = {seed: fitted_errors(data) for seed, data in enumerate(cases, 1)}
    errors["Mean"] = np.mean(list(errors.values()), axis=0)
    print_table(
        ["`pffrSim`: seed", "xfda", "`pffr`", "Ratio"],
        ([seed, f"{a:.4f}", f"{b:.4f}", f"{a / b:.2f}"] for seed, (a, b) in errors.items()),
    )


def constant_slope(signal, replicates):
    """The 66 complete first scans of the DTI data, with simulated responses."""
    scans = xr.load_dataset(DATA / "dti.nc")
    x = scans.isel(scan=scans.visit == 1).dropna("scan").cca.reset_coords(drop=True)
    area = x.integrate("cca_position")
    noise = designs.normal(np.random.default_rng(0), replicate=replicates, scan=area.size)
    return xr.Dataset({"x": x, "y": noise + signal * (area - area.mean()) / area.std()})


def xfda_rejections(model, signal, replicates):
    data = constant_slope(signal, replicates)
    return (model(data.y, data.x, sample_dims="scan").p_effect < 0.05).mean().item()


def refund_rejections(signal, replicates, cache=None):
    def measure():
        if r.available():
            data = constant_slope(signal, replicates)
            p = r.run_r(PFR, responses=data.y, X=data.x, grid=data.cca_position)["p"]
            return float(np.mean(p < 0.05))

    key = f"signal {signal}, {replicates} replicates"
    return remembered(cache and cache / "dti_power.json", key, measure)


def power_table(quick, cache):
    if not DATA.is_dir():
        print("Skipping the DTI curves: this needs XFDA_DATA (docs/data.md).\n")
        return
    replicates = 2 if quick else 400

    def row(label, signal):
        rates = [xfda_rejections(model, signal, replicates) for model in (xfda.plfm, xfda.plafm)]
        rates.append(refund_rejections(signal, replicates, cache))
        return [label, *("skipped" if rate is None else f"{rate:.3f}" for rate in rates)]

    print_table(
        ["A constant β on 66 DTI curves", "`plfm`", "`plafm`", "refund's `lf`"],
        (row(*setting) for setting in (("Size", 0), ("Power", SIGNAL))),
    )


TABLES = {"pffr": pffr_table, "power": power_table}


def main(quick, names=(), cache=None):
    for name in names or TABLES:
        TABLES[name](quick, cache)


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, TABLES, "a folder").parse_args()))
