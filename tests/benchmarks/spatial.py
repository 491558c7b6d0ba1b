"""Coverage and size of Conley errors and two-way clusters, beside one-way and default errors.

In each design the covariate z and the curve x are as correlated as the errors are, and have no
effect. Every replicate is a cell.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

import xfda
from tests.benchmarks.reporting import print_table, run
from tests.monte_carlo import covered
from tests.oracles import great_circle

POINTS, N_SHAPES = 8, 3
REACH = 200.0
"""In km: where the correlation ends, in a region about 3,000 km square."""


@dataclass(frozen=True)
class Design:
    """`root` is that of the samples' correlation, and `errors` are the values of cluster=."""

    root: np.ndarray
    labels: dict
    errors: dict


def in_space(n_places, shared=0.7):
    """Two samples at each place. A `shared` part of the variance has the spherical correlation."""
    lat, lon = np.random.default_rng(0).uniform([25, -115], [52, -80], (n_places, 2)).T
    near = np.minimum(great_circle(lat, lon) / REACH, 1)
    place = np.arange(2 * n_places) // 2
    correlation = (1 - 1.5 * near + 0.5 * near**3)[np.ix_(place, place)]
    errors = {
        f"Conley, {k * REACH:.0f} km": xfda.Conley("lat", "lon", k * REACH) for k in (1, 2, 3)
    }
    labels = {"lat": lat[place], "lon": lon[place], "place": place}
    return Design(
        _root(shared * correlation), labels, errors | {"by place": "place", "default": None}
    )


def crossed(n_levels, shared=0.5):
    """Two samples in each intersection. Each way has half of the `shared` part of the variance."""
    a, b, _ = np.indices((n_levels, n_levels, 2)).reshape(3, -1)
    correlation = sum(each[:, None] == each for each in (a, b)) / 2
    errors = {"two-way": ["a", "b"], "one-way": "a", "default": None}
    return Design(_root(shared * correlation), {"a": a, "b": b}, errors)


def _root(correlation):
    np.fill_diagonal(correlation, 1)
    return np.linalg.cholesky(correlation)


def simulate(design, replicates, seed=0):
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, POINTS)
    k = np.arange(N_SHAPES)[:, None]

    def fields(count):
        return design.root @ rng.normal(size=(replicates, len(design.root), count))

    dims, shapes = ("replicate", "sample", "t"), np.cos(np.pi * k * t) / (1 + k)
    scalars = {name: (dims[:2], fields(1)[..., 0]) for name in ("y", "z")}
    curves = {"x": (dims, fields(N_SHAPES) @ shapes)}
    curves["u"] = dims, fields(N_SHAPES) @ shapes + 0.3 * fields(POINTS)
    labels = {name: ("sample", values) for name, values in design.labels.items()}
    return xr.Dataset(scalars | curves, {"t": t, **labels})


def fitted(model, data, cluster):
    options = {"sample_dims": "sample", "cluster": cluster}
    if model == "concurrent_ridge":
        return data.fda.concurrent_ridge("u", ["z", "x"], dim="t", **options)
    if model == "plfm":
        return data.fda.plfm("y", "x", covariates="z", **options)
    return data.fda.function_on_function("u", "x", covariates="z", dim="t", **options)


def figures(model, data, cluster):
    """How often z's intervals cover; its errors over its spread; how often x's test rejects."""
    fit = fitted(model, data, cluster)
    z = fit.sel(term="z")
    estimate = z.get("coef_debiased", z.coef)
    if model == "concurrent_ridge":
        band = fit.fda.confint(simultaneous=True).sel(term="x")
        rejected = ~covered(band, 0).all("t")
    else:
        rejected = fit.p_effect < 0.05
    return (
        f"{100 * covered(fit.fda.confint().sel(term='z'), 0).mean():.1f}",
        f"{np.sqrt((z.coef_se**2).mean() / (estimate**2).mean()):.2f}",
        f"{100 * rejected.mean():.1f}",
    )


DESIGNS = {
    "600 places": partial(in_space, 600),
    "600 places, independent": partial(in_space, 600, 0),
    "25 × 25": partial(crossed, 25),
    "25 × 25, independent": partial(crossed, 25, 0),
    "8 × 8": partial(crossed, 8),
    "8 × 8, independent": partial(crossed, 8, 0),
}
MODELS = ("plfm", "concurrent_ridge", "function_on_function")


def rows(replicates, names):
    for name in names:
        design = DESIGNS[name]()
        data = simulate(design, replicates)
        for label, cluster in design.errors.items():
            yield name, label, *(" / ".join(figures(model, data, cluster)) for model in MODELS)


def main(quick=False):
    names = ["8 × 8"] if quick else DESIGNS
    print_table(["Design", "Errors", *MODELS], rows(2 if quick else 1000, names))


if __name__ == "__main__":
    run(main)
