"""Small synthetic data sets, with switches."""

import numpy as np
import xarray as xr


def curves(n=60, points=21, *, seed=0, cells=0, noise=0.3):
    """Smooth curves `x`, covariates, a scalar response `y` and a concurrent response `u`.

    `event`, `tally` and `mass` are binary, counted and positive responses that follow `y`.
    """
    if cells:
        parts = [curves(n, points, seed=seed + i, noise=noise) for i in range(cells)]
        return xr.concat(
            parts, xr.DataArray(10.0 * np.arange(cells), dims="lat", name="lat"), data_vars="all"
        )
    rng = np.random.default_rng(seed)
    t = np.linspace(0, 1, points)
    k = np.arange(6)[:, None]
    x = rng.normal(size=(n, 6)) @ (np.cos(np.pi * k * t) / (1 + k))
    z = rng.normal(size=n)
    group = np.array(["a", "b", "c"])[np.arange(n) % 3]
    signal = np.trapezoid(t * x**2 + np.sin(3 * t) * x, t)
    y = 1 + signal + z + (group == "b") + noise * rng.normal(size=n)
    u = t + (1 + np.sin(4 * t)) * x + z[:, None] * t + noise * rng.normal(size=x.shape)
    return xr.Dataset(
        {
            "x": (("sample", "t"), x),
            "u": (("sample", "t"), u),
            "y": ("sample", y),
            "z": ("sample", z),
            "group": ("sample", group),
            "w": ("sample", rng.uniform(0.5, 2, n)),
            "event": ("sample", 1.0 * (rng.logistic(size=n) < (y - 1.5) / 3)),
            "tally": ("sample", 1.0 * rng.poisson(3 * np.exp(y / 3))),
            "mass": ("sample", rng.gamma(8, np.exp(y / 3) / 8)),
        },
        {"sample": np.arange(n), "t": t},
    )


def additive(data, **options):
    return data.fda.plafm("y", "x", **{"covariates": "z", "sample_dims": "sample", **options})


def concurrent(data, **options):
    return data.fda.concurrent_ridge(
        "u", ["x", "z"], **{"dim": "t", "sample_dims": "sample", **options}
    )


def smooth_gls(data, **options):
    return concurrent(data, smooth=True, gls=True, **options)


def on_curves(data, **options):
    options = {"covariates": "z", "dim": "t", "sample_dims": "sample", **options}
    return data.fda.function_on_function("u", "x", **options)


def _linear(data, response, **options):
    """`plfm`, which goes through the same iterations as `plafm` in a fraction of the time."""
    return data.fda.plfm(response, "x", **{"covariates": "z", "sample_dims": "sample", **options})


def binomial(data, **options):
    return _linear(data, "event", family="binomial", **options)


def poisson(data, **options):
    return _linear(data, "tally", family="poisson", **options)


def gamma(data, **options):
    return _linear(data, "mass", family="gamma", **options)


def quantile(data, **options):
    return _linear(data, "y", quantile=0.7, **options)


LEAST_SQUARES = [additive, concurrent, smooth_gls, on_curves]
WITH_LINKS = [binomial, poisson, gamma]
MODELS = [*LEAST_SQUARES, *WITH_LINKS, quantile]


def assert_same(found, expected, tolerance=1e-6):
    """Equal values, relative to the largest, whatever the order of dims and the labels."""
    expected = np.asarray(
        expected.transpose(*found.dims) if hasattr(expected, "dims") else expected
    )
    np.testing.assert_allclose(
        found, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected), initial=0)
    )


def assert_same_fit(found, expected, tolerance=1e-6):
    for name in ("coef", "coef_se", "edf", "sigma", "r2", "n_obs", "status"):
        assert_same(found[name], expected[name], tolerance)
