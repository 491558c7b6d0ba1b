"""Reads, laziness, schedulers and threads."""

import collections
import gc
import io
import pickle
import tracemalloc

import dask
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from dask.sizeof import sizeof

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
from xfda.chunked import graphs, mapping, progress, rechunking, solving, table, threads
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
@pytest.mark.slow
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
@pytest.mark.slow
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
        files = []
        with Callback(posttask=lambda *_: files.extend(scratch.iterdir())):
            assert_same(fit.fda.predict(lazy), fit.fda.predict(data))
        assert files
        gc.collect()
        assert not any(scratch.iterdir())


@pytest.mark.parametrize("model", [additive, concurrent])
@pytest.mark.slow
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


@pytest.mark.parametrize("chunks", [{"sample": 23}, {"sample": (20, 21, 19), "t": 4}])
def test_lazy_results_can_be_written_to_zarr(chunks, small_tasks, monkeypatch, tmp_path):
    monkeypatch.setattr(mapping, "PAIR_BLOCK_SAMPLES", 10)
    monkeypatch.setattr(rechunking, "TASK_VALUES", 90)
    x = curves(60, 9).x
    for name in ("gram", "distance", "norm"):
        found, expected = (getattr(each.fda, name)(dim="t") for each in (x.chunk(chunks), x))
        found.to_zarr(tmp_path / name)
        assert_same(xr.open_zarr(tmp_path / name)[name], expected)


def test_a_lazy_fit_can_be_written_to_zarr(small_tasks, tmp_path):
    data = curves(12, 4, cells=15)
    concurrent(data.chunk(lat=7), compute=False).to_zarr(tmp_path / "fit")
    assert_same(
        xr.open_zarr(tmp_path / "fit").fda.slope().slope, concurrent(data).fda.slope().slope
    )


def test_dask_weighs_what_a_task_returns():
    result = {"factor": mapping._Factor((np.ones(10**6),), (), ())}
    assert 8e6 <= sizeof(graphs.boxed(result, 2)) < 8.01e6


@pytest.mark.parametrize("name", ["distance", "inner", "gram"])
def test_too_many_pairs_are_refused_in_memory_and_not_if_lazy(name):
    x = xr.DataArray(np.zeros((100_000, 2)), {"t": [0, 1]}, ("sample", "t"))
    with pytest.raises(ValueError, match=r"10,000,000,000 pairs \(80.0 GB\).*268,435,456"):
        getattr(x.fda, name)(dim="t")
    assert getattr(x.chunk().fda, name)(dim="t").shape == (100_000, 100_000)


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
@pytest.mark.slow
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

    def test_the_bar_with_a_client_that_is_not_the_default(self, cluster, terminal, monkeypatch):
        from distributed import Client

        data, screen = curves(), terminal()
        monkeypatch.setattr(progress, "PATIENCE", 0)
        with Client(cluster, set_as_default=False) as client:
            for using in (client.as_current, lambda: dask.config.set(scheduler=client.get)):
                with using():
                    assert_same_fit(concurrent(data.chunk(sample=20)), concurrent(data))
        assert "xfda, pass 2" in screen.getvalue()

    def test_a_regrouping_runs_on_a_later_scheduler(self, cluster, monkeypatch):
        monkeypatch.setattr(rechunking, "IN_MEMORY_BYTES", 0)
        x = curves(2000, 9).x
        monkeypatch.setattr(rechunking, "TASK_VALUES", 2000)
        lazy = x.chunk(t=1).fda.norm("t")
        with cluster.get_client():
            lazy = lazy.persist()
            gc.collect()
            assert_same(lazy, x.fda.norm("t"))
            lazy = x.chunk(t=1).fda.norm("t")
        assert_same(lazy, x.fda.norm("t"))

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
