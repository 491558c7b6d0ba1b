"""Properties that every model has under its defaults."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.factories import (
    LEAST_SQUARES,
    MODELS,
    WITH_LINKS,
    additive,
    assert_same,
    assert_same_fit,
    curves,
    on_curves,
    quantile,
)
from xfda.kernels import Gaussian

pytestmark = pytest.mark.parametrize("model", MODELS)

seeds = st.integers(0, 1000)
sizes = st.sampled_from([25, 300])
scales = st.sampled_from([1e-6, 1 / 24, 1.8, -1, 1e5])


@given(
    seeds,
    sizes,
    st.sampled_from(["x", "z", "t", "response"]),
    scales,
    st.sampled_from([0, 273.15, 1e8]),
)
@pytest.mark.slow
def test_units_and_offsets_do_not_matter(model, seed, n, name, scale, offset):
    assume(name != "response" or model in LEAST_SQUARES or (model is quantile and scale > 0))
    data = curves(n, 17, seed=seed)
    expected = model(data).fda.predict(data)
    names = ["y", "u"] if name == "response" else [name]
    changed = data.assign({name: (data[name] + offset) * scale for name in names})
    found = model(changed).fda.predict(changed)
    assert_same(found / scale - offset if name == "response" else found, expected.values, 1e-5)


@given(seeds, sizes, st.permutations(range(11)))
@pytest.mark.slow
def test_the_order_of_the_grid_the_samples_and_the_dims_does_not_matter(model, seed, n, order):
    data = curves(n, 11, seed=seed)
    expected = model(data).fda.predict(data)
    changed = data.isel(t=list(order), sample=slice(None, None, -1)).transpose("t", "sample")
    fit = model(changed)
    assert fit.t.equals(changed.t)
    assert_same(fit.fda.predict(data), expected)
    assert_same(fit.fda.predict(changed).reindex_like(expected), expected)


@given(seeds, sizes, st.lists(st.floats(0, 1), max_size=5), st.integers(4, 11))
@pytest.mark.slow
def test_chunks_do_not_matter(model, seed, n, cuts, t_chunk):
    data = curves(n, 11, seed=seed)
    chunks = tuple(np.diff([0, *sorted(int(n * cut) for cut in cuts), n]).tolist())
    lazy = data.chunk(sample=chunks, t=t_chunk).assign(z=data.z.chunk(sample=17), y=data.y)
    fit, expected = model(lazy), model(data)
    assert_same_fit(fit, expected)
    assert_same(fit.fda.predict(lazy), expected.fda.predict(data))


@pytest.mark.parametrize("options", [{}, {"compute": False}, {"cluster": "group"}])
@pytest.mark.parametrize("chunks", [None, {"lat": 2, "sample": 25}])
@pytest.mark.slow
def test_a_fit_over_cells_equals_a_loop(model, chunks, options):
    if "compute" in options and model not in LEAST_SQUARES:
        with pytest.raises(ValueError, match="compute=False is for least-squares fits"):
            model(curves(), **options)
        return
    data = curves(points=8 if model is on_curves else 21, cells=4)
    data["x"] = data.x * (1 + data.lat) + data.lat
    data["z"] = data.z.isel(lat=0, drop=True)
    data["x"][1] = np.nan
    data["x"][2, :, -3:] = np.nan
    fit = model(data if chunks is None else data.chunk(chunks), **options)
    assert fit.status.values.tolist() == [0, 1, 0, 0]
    predicted = fit.fda.predict(data)
    assert predicted[1].isnull().all()
    for lat in (0, 20, 30):
        cell = data.sel(lat=lat)
        alone = model(cell, **options).compute()
        assert_same_fit(fit.sel(lat=lat), alone)
        assert_same(predicted.sel(lat=lat), alone.fda.predict(cell))
        assert_same(fit.sel(lat=lat).fda.slope().slope_se, alone.fda.slope().slope_se, 1e-4)
        assert_same(fit.fda.predict(cell), alone.fda.predict(cell))


def test_pooled_sample_dims_equal_stacked_ones(model):
    data = curves(20, cells=3)
    # By default, two dims are a panel and one is not.
    pooled = model(data, sample_dims=["lat", "sample"], se="model")
    stacked = data.stack(both=["sample", "lat"])
    fit = model(stacked, sample_dims="both", se="model")
    assert_same_fit(fit, pooled)
    assert_same(fit.fda.predict(stacked).unstack("both"), pooled.fda.predict(data))


@pytest.mark.parametrize("dates", [False, True])
def test_a_weight_of_zero_leaves_the_sample_out(model, dates):
    data = curves()
    if dates:
        data["sample"] = xr.date_range("2000", periods=60)
    data["w"][::4] = 0
    data["x"][4] = 1e12
    assert_same_fit(model(data, weights="w"), model(data.isel(sample=data.w > 0), weights="w"))


def test_weights_are_relative(model):
    data = curves()
    fit = model(data, weights="w", lam=0.01)
    assert_same_fit(model(data, weights=data.w * 1000, lam=0.01), fit)


def test_shifting_the_response_moves_only_the_intercept(model):
    if model in WITH_LINKS:
        pytest.skip("a link does not commute with a shift")
    data = curves()
    fit, shifted = model(data), model(data.assign(y=data.y + 100, u=data.u + 100))
    assert_same_fit(shifted.assign(coef=shifted.coef - 100 * (fit.term == "intercept")), fit)


def test_inputs_are_never_modified(model):
    data = curves().isel(t=slice(None, None, -1))
    data["x"][3, 4] = np.nan
    data.t.encoding["dtype"] = "float32"
    before = data.copy(deep=True)
    for variable in data.data_vars.values():
        variable.values.flags.writeable = False
    options = {"kernel": Gaussian(1, 1)} if model is additive else {}
    fit = model(data, weights="w", **options)
    fit.fda.residuals(data), fit.fda.cross_validate(data, folds=2)
    fit.fda.predict_interval(data, kind="mean" if model is quantile else "observation")
    xr.testing.assert_identical(data, before)
    assert data.t.encoding == {"dtype": "float32"}
