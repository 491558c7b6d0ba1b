"""Where the three regressions fit the same least-squares problem, they give the same errors."""

import numpy as np
import pytest
import xarray as xr

from tests import oracles
from tests.factories import assert_same, curves

N = 40
DESIGNS = {
    "plain": {},
    "model": {"se": "model"},
    "weighted": {"weights": "w"},
    "clustered": {"cluster": "site"},
    "weighted clusters": {"weights": "w", "cluster": "site"},
    "dated": {},
    "panel": {"sample_dims": ["unit", "wave"]},
}


def problem(design):
    """A skewed covariate and unequal variances. Each point of `u` is a multiple of `y`."""
    data, rng = curves(N, 5), np.random.default_rng(1)
    data["z"] = np.exp(data.z)
    data["site"] = "sample", np.sort(rng.integers(0, 9, N))
    data["y"] = data.z + data.z**0.5 * rng.normal(size=N) + np.sin(data.sample / 3)
    data["u"] = data.y * (1 + data.t)
    if design == "dated":
        return data.assign_coords(sample=xr.date_range("2001-01-01", periods=N))
    if design == "panel":
        return data.drop_vars("sample").coarsen(sample=5).construct(sample=("unit", "wave"))
    return data


def errors_of_each(data, lam, **options):
    """As (term, t), on the scale of `y`."""
    options = {"sample_dims": "sample", **options}
    scalar = data.fda.plfm("y", "x", covariates=["z", "group"], lam=lam, **options)
    on_grid = [
        data.fda.concurrent_ridge("u", ["z", "group"], **options),
        data.fda.function_on_function("u", "x", covariates=["z", "group"], lam=lam, **options),
    ]
    return scalar.coef_se, [fit.coef_se / (1 + data.t) for fit in on_grid]


@pytest.mark.parametrize(
    ("design", "removal"),
    # In a panel, a curve that varies is evidence of correlation too, so it is another problem.
    [(d, r) for d in DESIGNS for r in ("zero", "penalised") if (d, r) != ("panel", "penalised")],
)
def test_the_three_regressions_agree(design, removal):
    data, options = problem(design), DESIGNS[design]
    if removal == "zero":
        data["x"] = 0 * data.x
    scalar, others = errors_of_each(data, "reml" if removal == "zero" else 1e14, **options)
    for other in others:
        assert_same(other / scalar, xr.ones_like(other))
    if design in ("dated", "panel"):
        return
    x = np.column_stack([np.ones(N), data.z, data.group == "b", data.group == "c"])
    if design == "model":
        variances = np.linalg.lstsq(x, data.y)[1] / (N - 4) * np.diag(np.linalg.inv(x.T @ x))
    else:
        given = [data[options[k]].values if k in options else None for k in ("weights", "cluster")]
        variances = oracles.least_squares_cr2(x, data.y.values, *given)
    np.testing.assert_allclose(scalar, np.sqrt(variances), rtol=1e-6)
