import numpy as np
import pytest

import xfda
from tests.factories import curves
from tests.oracles import direct_gram
from xfda.kernels import Gaussian, Linear


@pytest.mark.parametrize("period", [None, 1.25])
@pytest.mark.parametrize("points", [7, 120])
@pytest.mark.parametrize(
    "kernel", [Gaussian(1, 1), Gaussian(0.15, 0.6), Gaussian(3, 20), Linear(1), Linear(0.02)]
)
def test_gram_is_the_direct_sum(kernel, points, period):
    x = curves(12, points).x.assign_coords(t=np.linspace(0, 1, points) ** 1.5)
    found = x.fda.gram(dim="t", kernel=kernel, period=period)
    scales = kernel.grid_scale, getattr(kernel, "value_scale", None)
    np.testing.assert_allclose(
        found, direct_gram(x.values, x.values, x.t, *scales, period), 0, 1e-11
    )


def test_gram_of_the_papers_curves_is_the_direct_sum():
    x = xfda.datasets.simulate_additive(30, rng=0).x
    np.testing.assert_allclose(x.fda.gram(dim="t"), direct_gram(x.values, x.values, x.t), 1e-10)


def test_gram_against_other_curves_has_their_labels():
    x = curves(9).x + 280
    other = (curves(4, seed=1).x + 284).assign_coords(sample=list("abcd"))
    found = xfda.gram(x, other, sample_dims="sample")
    assert found.sample_2.values.tolist() == list("abcd")
    np.testing.assert_allclose(found, direct_gram(x.values, other.values, x.t), 0, 1e-11)


def test_gram_is_lazy_and_chunked_like_the_curves(no_compute):
    x = curves(20, cells=2).x
    x = x + 30 * (x["sample"] > 12)
    with no_compute():
        lazy = x.chunk(sample=7, t=10).fda.gram(dim="t", sample_dims="sample")
    assert dict(lazy.chunksizes) == {"lat": (2,), "sample": (7, 7, 6), "sample_2": (7, 7, 6)}
    for cell, found in zip(x, lazy.compute(), strict=True):
        np.testing.assert_allclose(found, direct_gram(cell.values, cell.values, x.t), 0, 1e-11)


def test_several_curves_add_and_gaps_give_nan():
    data = curves(6)
    data["x"][2, 3] = np.nan
    found = data.fda.gram(["x", "u"], dim="t", kernel={"x": Gaussian(1, 1), "u": Linear(0.5)})
    x, u = data.x.values, data.u.values
    np.testing.assert_allclose(
        found, direct_gram(x, x, data.t) + direct_gram(u, u, data.t, 0.5, None), 0, 1e-11
    )
    assert found.isnull().sum() == 11


def test_gram_needs_every_scale():
    with pytest.raises(ValueError, match=r"'x' needs every scale"):
        curves().x.fda.gram(dim="t", kernel=Gaussian(grid_scale=1))
