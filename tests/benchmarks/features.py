"""Every public feature: small and large, function and accessor, NumPy and dask."""

import dask
import numpy as np
import xarray as xr

import xfda
from tests.benchmarks.reporting import print_table
from tests.benchmarks.timing import peak_megabytes, seconds, shown


def make_data(n):
    rng = np.random.default_rng(0)
    data = xfda.datasets.simulate_additive(n, n_points=100, rng=0)
    return data.assign(
        u=data.x * np.sin(3 * data.t) + rng.normal(size=data.x.shape).cumsum(1) / 10,
        event=data.y > 2 + rng.logistic(size=n),
        count=("sample", rng.poisson(np.exp(data.mean_response / 4))),
        depth_of=data.t + 0.01 * data.z1,
        subject=("sample", np.arange(n) // 5),
    )


def as_series(data):
    time = xr.date_range("1900", periods=data.x.size, freq="h")
    return xr.DataArray(data.x.data.reshape(-1), {"time": time})


def as_ragged(data):
    sizes = ("sample", np.full(data.sizes["sample"], 100), {"sample_dimension": "obs"})
    return xr.Dataset({"row_size": sizes, "x": ("obs", data.x.data.reshape(-1))})


def features(data, fits):
    """Each feature's label, function, first argument and other arguments."""
    scalar, curve, surface, modes = fits
    x, z, t = data.x, {"covariates": [data.z1, data.z2]}, {"dim": "t"}
    few = x[:2000]
    return [
        ("", "plafm", data.y, [x], z),
        ("clustered", "plafm", data.y, [x], z | {"cluster": data.subject}),
        ("binomial", "plafm", data.event, [x], z | {"family": "binomial"}),
        ("poisson", "plafm", data["count"], [x], z | {"family": "poisson"}),
        ("quantile", "plafm", data.y, [x], z | {"quantile": 0.9}),
        ("", "plfm", data.y, [x], z),
        ("", "concurrent_ridge", data.u, [x], t),
        ("clustered", "concurrent_ridge", data.u, [x], t | {"cluster": data.subject}),
        ("smooth, gls", "concurrent_ridge", data.u, [x], t | {"smooth": True, "gls": True}),
        ("", "function_on_function", data.u, [x], t),
        ("with lags", "function_on_function", data.u, [x], t | {"lags": (0, 0.2)}),
        ("of `plafm`", "predict", scalar, [data], {}),
        ("of `concurrent_ridge`", "predict", curve, [data], {}),
        ("of `function_on_function`", "predict", surface, [data], {}),
        *(
            ("", name, scalar, [data], {})
            for name in ("residuals", "predict_interval", "extrapolation", "cross_validate")
        ),
        *(("", name, scalar, [], {}) for name in ("effect", "slope", "summary")),
        ("band of a slope", "confint", scalar, ["slope"], {"simultaneous": True}),
        ("bands of curves", "confint", curve, [], {"simultaneous": True}),
        *(("at most 2,000 curves", name, few, [], t) for name in ("gram", "inner", "distance")),
        *(
            ("", name, x, [], t)
            for name in ("smooth", "norm", "fpca", "depth", "outliers", "register")
        ),
        ("", "transform", modes, [x], {}),
        ("", "inverse_transform", modes, [modes.fda.transform(x)], {}),
        (
            "hours into days",
            "fold",
            as_series(data.isel(sample=slice(20_000))),
            ["time"],
            {"by": "day"},
        ),
        (
            "",
            "regrid",
            data[["x", "depth_of"]],
            [],
            t | {"coord": "depth_of", "grid": data.t.values},
        ),
        ("", "from_ragged", as_ragged(data), [], {}),
    ]


def calls(feature):
    _, name, first, arguments, options = feature
    function, method = getattr(xfda, name), getattr(first.fda, name)
    return (
        lambda: _computed(function(first, *arguments, **options)),
        lambda: _computed(method(*arguments, **options)),
    )


def _computed(result):
    return result.compute() if dask.is_dask_collection(result) else result


def rows(small, large, budget):
    data = make_data(small)
    fits = (
        data.fda.plafm("y", "x", covariates=["z1", "z2"]),
        data.fda.concurrent_ridge("u", "x", dim="t"),
        data.fda.function_on_function("u", "x", dim="t"),
        data.fda.fpca("x", "t", n_components=5),
    )
    big = make_data(large)
    inputs = data, data.chunk(sample=small // 2), big, big.chunk(sample=large // 10)
    for variants in zip(*(features(each, fits) for each in inputs), strict=True):
        (function, accessor), *others = map(calls, variants)
        timed = [function, accessor, others[0][1], others[1][0], others[1][1], others[2][1]]
        label = ", ".join(filter(None, [f"`{variants[0][1]}`", variants[0][0]]))
        memory = f"{peak_megabytes(others[1][1]):.0f}"
        yield [label, *(shown(seconds(call, budget)) for call in timed), memory]


def table(quick):
    small, large = (100, 200) if quick else (200, 100_000)
    header = ["Feature", f"n = {small}: function", "accessor", "dask"]
    header += [f"n = {large:,}: function", "accessor", "dask", "Peak MB, NumPy"]
    return print_table(header, rows(small, large, 1e-9 if quick else 0.3))
