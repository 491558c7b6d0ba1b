"""Every regression behind one signature, on data with a known smooth effect."""

import numpy as np
import xarray as xr

from tests import factories


def wave(v):
    return np.sin(2 * np.pi * v)


def sample(n=90, points=7, seed=0, noise=0.3):
    """`factories.curves`, with `v`, `r` and `dose`. `wave(v)` adds to `y` and, scaled, to `u`."""
    data, rng = (
        factories.curves(n, points, seed=seed, noise=noise),
        np.random.default_rng([seed, 1]),
    )
    data = data.assign(v=("sample", rng.random(n)), r=("sample", rng.random(n)))
    data["dose"] = 2 * (data.w - 1.25)
    return data.assign(y=data.y + wave(data.v), u=data.u + wave(data.v) * (1 + data.t))


def stacked(dim, count, **options):
    parts = [sample(seed=seed, **options) for seed in range(count)]
    return xr.concat(parts, xr.DataArray(np.arange(count), dims=dim, name=dim), data_vars="all")


def scalar(response, method="plfm", **fixed):
    def fit(data, *terms, **options):
        options = {"covariates": ["z", *terms], "sample_dims": "sample", **fixed, **options}
        return getattr(data.fda, method)(response, "x", **options)

    return fit


def concurrent(others=("x", "z"), **fixed):
    def fit(data, *terms, **options):
        options = {"dim": "t", "sample_dims": "sample", **fixed, **options}
        return data.fda.concurrent_ridge("u", [*others, *terms], **options)

    return fit


def on_curves(**fixed):
    def fit(data, *terms, **options):
        return factories.on_curves(data, covariates=["z", *terms], **fixed, **options)

    return fit


THREE = {"plfm": scalar("y"), "concurrent": concurrent(), "on_curves": on_curves()}
LEAST_SQUARES = THREE | {
    "plafm": scalar("y", "plafm"),
    "smooth": concurrent(smooth=True),
    "gls": concurrent(gls=True),
    "smooth_gls": concurrent(smooth=True, gls=True),
    "alone": concurrent(others=()),
    "lags": on_curves(lags=(0, 0.4)),
    "stationary": on_curves(lags=(0, 0.4), stationary=True),
}
ALL = LEAST_SQUARES | {
    "binomial": scalar("event", family="binomial"),
    "poisson": scalar("tally", family="poisson"),
    "gamma": scalar("mass", family="gamma"),
    "quantiles": scalar("y", quantile=[0.3, 0.7]),
}


def reopened(fit, folder, backend="netcdf"):
    if backend == "zarr":
        fit.to_zarr(folder / "fit.zarr")
        return xr.open_zarr(folder / "fit.zarr")
    fit.to_netcdf(folder / "fit.nc")
    return xr.load_dataset(folder / "fit.nc")
