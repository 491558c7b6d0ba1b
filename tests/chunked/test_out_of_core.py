"""Reads, laziness, schedulers and threads."""

import collections
import io
import pickle
import threading
import tracemalloc

import dask
import numpy as np
import pytest
import threadpoolctl
import xarray as xr

import xfda
from tests.factories import (
    LEAST_SQUARES,
    MODELS,
    additive,
    assert_same,
    assert_same_fit,
    concurrent,
    curves,
    poisson,
    smooth_gls,
)
from xfda.chunked import progress, rechunking, solving, table, threads
from xfda.kernels import Gaussian


def counted(data, **chunks):
    """The data in chunks, and a count of how often each chunk of each variable is read."""
    reads = collections.Counter()

    def read(values, name, block_id=None):
        reads.update([(name, block_id)])
        return values

    lazy = data.chunk(chunks)
    for name, variable in lazy.data_vars.items():
        meta = np.empty((0,) * variable.ndim, variable.dtype)
        lazy[name] = variable.copy(data=variable.data.map_blocks(read, name, meta=meta))
    return lazy, reads


@pytest.fixture
def small_tasks(monkeypatch):
    """Makes small data take the paths of large data."""
    for module in (table, threads, solving, rechunking):
        monkeypatch.setattr(module, "TASK_VALUES", 2000)
    for module in (table, threads, solving, rechunking):
        monkeypatch.setattr(module, "BLOCK_VALUES", 500)


@pytest.mark.parametrize(
    ("model", "options", "most"),
    [
        (additive, {}, 3),
        (additive, {"se": "model"}, 2),
        (additive, {"kernel": Gaussian(1, 1), "cluster": "group"}, 3),
        (concurrent, {}, 2),
        (concurrent, {"smooth": True, "gls": True}, 2),
        (concurrent, {"se": "model"}, 1),
    ],
)
def test_each_chunk_is_read_once_in_each_pass(model, options, most):
    lazy, reads = counted(curves(), sample=15)
    fit = model(lazy, **options)
    assert {count for (name, _), count in reads.items() if name in ("x", "z")} == {most}
    reads.clear()
    limits = fit.fda.predict_interval(lazy)
    assert not reads
    limits.compute()
    assert set(reads.values()) == {1}


def test_a_binomial_fit_reads_the_data_at_most_ten_times():
    data = xfda.datasets.simulate_additive(2000, n_points=20, rng=0)
    data["y"] = data.mean_response - 2 + np.random.default_rng(0).logistic(size=2000) > 0
    lazy, reads = counted(data, sample=1000)
    lazy.fda.plafm("y", "x", covariates=["z1", "z2"], family="binomial")
    assert max(reads.values()) <= 10


@pytest.mark.parametrize("model", LEAST_SQUARES)
def test_small_cells_are_read_once_and_not_at_all_if_lazy(model, tmp_path):
    data = curves(30, 9, cells=4)
    lazy, reads = counted(data, sample=1)
    fit = model(lazy, compute=False)
    assert not reads
    fit.to_netcdf(tmp_path / "fit.nc")
    assert set(reads.values()) == {1}
    fit.to_zarr(tmp_path / "fit.zarr")
    for saved in (xr.load_dataset(tmp_path / "fit.nc"), xr.open_zarr(tmp_path / "fit.zarr")):
        assert_same_fit(saved, model(data))


def test_gram_factors_each_chunk_once(tmp_path):
    lazy, reads = counted(curves(), sample=20)
    lazy.fda.gram("x", dim="t").to_netcdf(tmp_path / "gram.nc")
    assert list(reads.values()) == [1, 1, 1]
    assert_same(xr.load_dataarray(tmp_path / "gram.nc"), curves().x.fda.gram(dim="t"), 1e-12)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("chunks", [None, {"sample": 7}, {"t": 2, "lat": 2}])
def test_tasks_and_blocks_change_nothing(model, chunks, request):
    data = curves(300, 11, cells=3)
    data["x"][1] = np.nan
    cluster = xr.DataArray(np.random.default_rng(0).integers(40, size=300), dims="sample")
    expected = model(data, cluster=cluster)
    request.getfixturevalue("small_tasks")
    split = data if chunks is None else data.chunk(chunks)
    fit = model(split, cluster=cluster)
    assert_same_fit(fit, expected)
    assert_same(fit.fda.predict(split), expected.fda.predict(data))


@pytest.mark.parametrize("model", [additive, concurrent])
def test_a_file_for_each_time_step_goes_through_disk(model, small_tasks, monkeypatch, tmp_path):
    data = curves(400, 9)
    for step in range(9):
        data[["x", "u"]].isel(t=[step]).to_netcdf(tmp_path / f"step_{step}.nc")
    monkeypatch.setattr(rechunking, "IN_MEMORY_BYTES", 10_000)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    files = sorted(tmp_path.glob("*.nc"))
    with xr.open_mfdataset(files) as opened, dask.config.set({"temporary-directory": scratch}):
        lazy, reads = counted(opened)
        lazy = lazy.assign(y=data.y, z=data.z)
        fit = model(lazy)
        assert set(reads.values()) == {1}
        assert_same_fit(fit, model(data))
        predicted = fit.fda.predict(lazy)
        assert any(scratch.iterdir())
        assert_same(predicted, fit.fda.predict(data))


@pytest.mark.parametrize("model", [additive, concurrent])
def test_a_plain_file_is_read_in_slices(model, monkeypatch, tmp_path):
    data = curves(30_000, 100)[["x", "u", "y", "z"]]
    data.transpose().to_netcdf(tmp_path / "data.nc")
    monkeypatch.setattr(threads, "TASK_VALUES", 2**16)
    with xr.open_dataset(tmp_path / "data.nc") as opened, dask.config.set(num_workers=1):
        tracemalloc.start()
        fit = model(opened)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < data.x.nbytes / 2
    assert_same_fit(fit, model(data))


def test_the_graph_is_linear_in_the_chunks_with_no_repeated_constant():
    fit = additive(curves(points=101), covariates=None)

    def size(chunks):
        x = xfda.datasets.simulate_additive(10 * chunks, rng=0, chunks=10).x
        graph = dict(fit.fda.predict(x).data.dask)
        return len(graph), len(pickle.dumps(graph))

    (tasks, size_100), (more_tasks, size_1000) = size(100), size(1000)
    assert more_tasks <= 10 * tasks
    assert (size_1000 - size_100) / 900 < 2000


def test_another_thread_may_be_the_last_to_leave_the_blas_limit():
    before, holders = (
        threadpoolctl.threadpool_info(),
        [threads.single_threaded_blas() for _ in "ab"],
    )
    for holder in holders:
        holder.__enter__()
    assert {
        each["num_threads"]
        for each in threadpoolctl.threadpool_info()
        if each["user_api"] == "blas"
    } == {1}
    holders[0].__exit__(None, None, None)
    last = threading.Thread(target=holders[1].__exit__, args=[None] * 3)
    last.start()
    last.join()
    assert threadpoolctl.threadpool_info() == before


def test_fits_leave_the_blas_threads_as_they_were():
    before, data = threadpoolctl.threadpool_info(), curves(3000)
    workers = [threading.Thread(target=additive, args=[data]) for _ in range(3)]
    for worker in workers:
        worker.start()
    with pytest.raises(ValueError, match="infinite"):
        additive(data.assign(x=data.x + np.inf))
    for worker in workers:
        worker.join()
    assert threadpoolctl.threadpool_info() == before


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    def install():
        monkeypatch.setattr("sys.stderr", screen := Terminal())
        return screen

    return install


@pytest.mark.parametrize("chunks", [None, 100])
def test_a_bar_shows_only_for_long_work_and_can_be_turned_off(
    chunks, small_tasks, terminal, monkeypatch
):
    data, screen = curves(300), terminal()
    data = data if chunks is None else data.chunk(sample=chunks)
    monkeypatch.setattr(progress, "PATIENCE", 1000)
    additive(data)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    with xfda.set_options(progress=False):
        additive(data)
    assert not screen.getvalue()
    additive(data)
    assert "xfda, pass 3" in screen.getvalue()


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, silence_logs=50, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with cluster.get_client() as client:
        yield client


@pytest.mark.xdist_group("cluster")
class TestOnACluster:
    @pytest.mark.parametrize("model", [additive, concurrent, smooth_gls, poisson])
    def test_results_agree_with_memory(self, model, client, tmp_path):
        data = curves(200, cells=2).drop_vars("group")
        data.to_netcdf(tmp_path / "data.nc")
        with xr.open_dataset(tmp_path / "data.nc", chunks={"sample": 5, "t": 11}) as lazy:
            for pick in ({}, {"lat": 0}):
                fit = model(lazy.isel(pick))
                assert_same_fit(fit, model(data.isel(pick)))
            assert_same(fit.fda.predict(lazy.isel(lat=0)), fit.fda.predict(data.isel(lat=0)))

    def test_gram_a_shuffle_and_the_bar(self, client, terminal, monkeypatch):
        data, screen = curves(), terminal()
        monkeypatch.setattr(progress, "PATIENCE", 0)
        monkeypatch.setattr(rechunking, "IN_MEMORY_BYTES", 0)
        assert_same_fit(additive(data.chunk(t=1)), additive(data))
        assert "xfda, pass 3" in screen.getvalue()
        assert_same(data.x.chunk(sample=25).fda.gram(dim="t"), data.x.fda.gram(dim="t"))

    def test_a_worker_that_dies_changes_nothing(self, client, tmp_path):
        def die_once(values, block_id=None):
            import os

            if block_id == (7, 0) and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return values

        data = curves(200)
        lazy = data.chunk(sample=20)
        lazy["x"] = lazy.x.copy(data=lazy.x.data.map_blocks(die_once, meta=np.empty((0, 0))))
        assert_same_fit(additive(lazy), additive(data))
        assert (tmp_path / "died").exists()
