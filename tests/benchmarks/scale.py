"""Growth with the number of curves, the grid's length, the chunks and the workers."""

import collections
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import xarray as xr

from tests.benchmarks.calibration import as_replicates
from tests.benchmarks.peers import additive
from tests.benchmarks.reporting import print_table
from tests.benchmarks.timing import peak_megabytes, seconds, shown, times
from xfda.datasets import simulate_additive


def concurrent(data):
    return data.fda.concurrent_ridge("u", "x", dim="t", sample_dims="sample")


MODELS = {"`plafm`": additive, "`concurrent_ridge`": concurrent}


def simulate(n, points=100, chunks=None):
    data = simulate_additive(n, n_points=points, rng=0, chunks=chunks)
    return data.assign(u=data.x * data.t + data.y).drop_vars(["sample", "signal", "mean_response"])


def opened(files):
    return xr.open_mfdataset(
        files, combine="nested", concat_dim="sample", chunks={"sample": 50_000}, data_vars="minimal"
    )


def _fit_files(model, files):
    with opened(files) as data:
        spent = seconds(partial(model, data))
    return spent, _peak_resident_bytes()


def _peak_resident_bytes():
    """Linux's getrusage would count the parent's memory at the time of the fork."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def file_rows(files, per_file):
    tenth = files[: len(files) // 10]
    for name, model in MODELS.items():
        found = []
        for some in (tenth, files):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                found.append(fresh.submit(_fit_files, model, some).result())
        (few, _), (many, peak) = found
        result = (
            f"{shown(many)}, {times(many / few)} that of a tenth; process peak {peak / 1e9:.2f} GB"
        )
        yield [f"{name}, {len(files) * per_file:,} curves in {len(files)} netCDF files", result]


def worker_rows(files, n):
    from distributed import Client

    spent = collections.defaultdict(list)
    for workers in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=workers, silence_logs=50, **options), opened(files) as read:
            held = simulate(n, chunks=50_000).persist()
            for name, model in MODELS.items():
                model(held)
                spent[f"{name}, {n:,} curves in the workers' memory"].append(
                    seconds(partial(model, held), 5)
                )
                spent[f"{name}, {read.sizes['sample']:,} curves in files"].append(
                    seconds(partial(model, read), 5)
                )
            del held
    for name, (one, two) in spent.items():
        yield [
            f"Two worker processes against one: {name}",
            f"{shown(two)} against {shown(one)}: {times(one / two)}",
        ]


def masked_rows(cells):
    data = as_replicates(simulate(40 * cells, 180), cells)
    coast = data.where(data.replicate % 10 == 0)
    for name, model in MODELS.items():
        spent = [shown(seconds(partial(model, each))) for each in (data, coast)]
        yield [f"{name}, {cells:,} cells × 40 × 180: none / 90% masked", " / ".join(spent)]


def memory_rows(million, n, lengths, chunks):
    data = simulate_additive(million, n_points=100, rng=0)
    fit = additive(data)
    yield [f"`plafm`, {million:,} curves in memory", shown(seconds(partial(additive, data)))]
    yield ["`predict` for them", shown(seconds(partial(fit.fda.predict, data)))]
    yield ["`predict` for one curve", shown(seconds(partial(fit.fda.predict, data.isel(sample=0))))]
    for name, model in MODELS.items():
        calls = [partial(model, simulate(n, points)) for points in lengths]
        results = [f"{shown(seconds(call))}, {peak_megabytes(call):.0f} MB" for call in calls]
        yield [
            f"{name}, {n:,} curves of {' / '.join(f'{m:,}' for m in lengths)} points",
            " / ".join(results),
        ]
    lazy = [simulate(count * 100).chunk(sample=100) for count in chunks]
    results = [shown(seconds(partial(additive, each))) for each in lazy]
    yield [
        f"`plafm`, {' / '.join(f'{c:,}' for c in chunks)} chunks of 100 curves",
        " / ".join(results),
    ]
    results = [f"{len(fit.fda.predict(each).data.dask):,}" for each in lazy]
    yield ["Tasks in the graph of their `predict`", " / ".join(results)]


def rows(quick):
    yield from memory_rows(
        *(
            (200, 50, (20, 40), (2, 4))
            if quick
            else (10**6, 2000, (100, 1440, 10_000), (1000, 10_000))
        )
    )
    yield from masked_rows(2 if quick else 2000)
    count, per_file = (10, 100) if quick else (40, 250_000)
    with tempfile.TemporaryDirectory() as folder:
        data, files = (
            simulate(count * per_file, chunks=per_file),
            [Path(folder, f"{i}.nc") for i in range(count)],
        )
        for i, file in enumerate(files):
            data.isel(sample=slice(i * per_file, (i + 1) * per_file)).compute().to_netcdf(file)
        if not quick:
            yield from file_rows(files, per_file)
            yield from worker_rows(files[: count // 5], 10**6)
        else:
            yield ["`plafm` from files", shown(_fit_files(additive, files)[0])]


def table(quick):
    return print_table(["Work", "Result"], rows(quick))
