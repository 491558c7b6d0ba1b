import itertools
import tracemalloc

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import rankdata

from xfda.chunked import rechunking, summing, threads
from xfda.curves.depth import depth

GRID = np.array([0.0, 10, 50, 100, 200])
WEIGHTS = np.array([5, 25, 45, 75, 50]) / 200
METHODS = ["modified_band", "integrated"]


def curves(values, grid=GRID):
    return xr.DataArray(values, {"t": grid}, ("cell", "sample", "t")[-np.ndim(values) :], "x")


def by_definition(values, method):
    """The depth of each value, by listing the pairs or by SciPy's ranks."""
    depths = np.full(values.shape, np.nan)
    for column, found in zip(values.T, depths.T, strict=True):
        known = column[~np.isnan(column)]
        if method == "integrated":
            found[~np.isnan(column)] = 1 - abs(0.5 - rankdata(known) / len(known))
        else:
            low, high = np.sort(list(itertools.combinations(known, 2))).T
            found[~np.isnan(column)] = [np.mean((low <= x) & (x <= high)) for x in known]
    return depths


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("decimals", [0, 12])
def test_matches_the_definition_with_and_without_ties(method, decimals):
    values = np.random.default_rng(0).normal(size=(15, 5)).round(decimals)
    found = depth(curves(values), "t", method=method)
    assert_allclose(found, by_definition(values, method) @ WEIGHTS)


def test_every_band_holds_curves_that_are_all_alike():
    assert_allclose(depth(curves(np.zeros((6, 5), "int16")), "t"), 1)


@pytest.mark.parametrize("method", METHODS)
def test_gaps_are_passed_over(method):
    values = np.random.default_rng(1).normal(size=(9, 5)).round()
    values[:, 4] = values[0, 0] = values[1, 2] = values[2] = np.nan
    pointwise = np.ma.masked_invalid(by_definition(values[:, :4], method))
    expected = np.ma.average(pointwise, axis=1, weights=WEIGHTS[:4]).filled(np.nan)
    assert_allclose(depth(curves(values), "t", method=method, max_missing=1), expected)
    expected[1] = np.nan
    assert_allclose(depth(curves(values), "t", method=method), expected)


def test_a_cycle_weighs_its_points_alike():
    values = np.random.default_rng(2).normal(size=(8, 6))
    hours = xr.date_range("2000-01-01", periods=6, freq="4h")
    found = depth(curves(values, hours), sample_dims="sample", period="24h")
    assert_allclose(found, by_definition(values, "modified_band").mean(1))


@given(st.permutations(range(5)), st.permutations(range(12)), st.sampled_from(METHODS))
def test_only_ranks_matter(points, samples, method):
    x = curves(np.random.default_rng(3).integers(5, size=(12, 5)))
    moved = np.exp(x + x.t / 100).isel(t=list(points), sample=list(samples)).T
    assert_allclose(depth(moved, "t", method=method), depth(x, "t", method=method)[list(samples)])


@given(st.integers(1, 3), st.integers(2, 10), st.integers(1, 5))
def test_cells_are_ranked_apart_under_any_chunks(cells, samples, points):
    x = curves(np.random.default_rng(4).normal(size=(3, 10, 5)).round(1))
    x[0] = x[1, 2, 0] = np.nan
    lazy = x.chunk(cell=cells, sample=samples, t=points)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        found = depth(lazy, "t", sample_dims="sample")
    assert found[0].isnull().all()
    assert_allclose(found, [depth(cell, "t") for cell in x])
    assert_allclose(found, depth(x, "t", sample_dims="sample"))


def test_sample_dims_pool_and_keep_their_labels():
    x = curves(np.random.default_rng(5).normal(size=(3, 4, 5))).assign_coords(cell=list("abc"))
    found = depth(x.transpose("sample", "t", "cell"), sample_dims=["cell", "sample"])
    stacked = depth(x.stack(curve=["cell", "sample"]), "t")
    xr.testing.assert_allclose(found.T, stacked.unstack().drop_vars("sample"))
    assert found.attrs == {"long_name": "modified band depth of x", "units": "1"}


def test_a_file_is_read_a_few_points_at_a_time(tmp_path, monkeypatch):
    x = curves(np.random.default_rng(6).normal(size=(5000, 400)), np.arange(400))
    x.to_netcdf(tmp_path / "x.nc")
    expected = depth(x, "t")
    monkeypatch.setattr(threads, "TASK_VALUES", 2**16)
    with xr.open_dataarray(tmp_path / "x.nc") as opened, dask.config.set(num_workers=1):
        tracemalloc.start()
        found = depth(opened, "t")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_allclose(found, expected)
    assert peak < x.nbytes / 2


def test_chunks_may_be_regrouped_through_disk(monkeypatch):
    monkeypatch.setattr(rechunking, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(summing, "TASK_VALUES", 80)
    x = curves(np.random.default_rng(7).normal(size=(40, 5)))
    assert_allclose(depth(x.chunk(sample=8), "t"), depth(x, "t"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_agrees_with_scikit_fda():
    skfda = pytest.importorskip("skfda")
    from skfda.exploratory.depth import IntegratedDepth, ModifiedBandDepth

    # Curves that never cross have the same depth under Simpson's rule and the trapezoid rule.
    values = np.random.default_rng(8).normal(size=(20, 1)) + GRID
    for method, peer in zip(METHODS, [ModifiedBandDepth, IntegratedDepth], strict=True):
        expected = peer()(skfda.FDataGrid(values, GRID))
        assert_allclose(depth(curves(values), "t", method=method), expected)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.ones((3, 5)), {"dim": None}, "Set dim="),
        (np.ones((2, 3, 5)), {}, "Set sample_dims="),
        (np.ones((1, 5)), {}, "'x' has 1 curve"),
        (np.ones((3, 5)), {"method": "band"}, "method must be one of"),
        (np.full((3, 5), np.inf), {}, "'x' contains infinite"),
    ],
)
def test_errors_name_the_cause(values, options, message):
    with pytest.raises(ValueError, match=message):
        depth(curves(values), **{"dim": "t", **options})
