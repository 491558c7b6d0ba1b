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


def worker_rows(files):
    from distributed import Client

    spent = collections.defaultdict(list)
    for workers in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=workers, silence_logs=50, **options), opened(files) as read:
            for name, model in MODELS.items():
                label = f"{name}, {read.sizes['sample']:,} curves in files"
                spent[label].append(seconds(partial(model, read), 5))
    for name, (one, two) in spent.items():
        yield [
            f"Two worker processes against one: {name}",
            f"{shown(two)} against {shown(one)}: {times(one / two)}",
        ]


def cell_rows(cells):
    data = as_replicates(simulate(240 * cells, 50), cells)
    for name, model in MODELS.items():
        size = f"{model(data).nbytes / cells / 1e3:.0f} kB a cell"
        yield [
            f"{name}, {cells:,} cells × 240 × 50",
            f"{shown(seconds(partial(model, data)))}, {size}",
        ]


def several_curves_rows(sizes):
    """Three of the curves have an effect."""
    for count, n in sizes:
        sets = [simulate_additive(n, n_points=100, rng=seed) for seed in range(count)]
        y, curves = sum(each.y for each in sets[:3]), [each.x for each in sets]
        one, all_ = (partial(y.fda.plafm, own) for own in (curves[0], curves))
        spent = seconds(all_, fewest=3)
        result = f"{shown(spent)}, {peak_megabytes(all_):.0f} MB; {times(spent / seconds(one))} one"
        yield [f"`plafm` on {count} curves of each of {n:,} samples", result]


def memory_rows(million, n, lengths):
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
    x = data.x.isel(sample=slice(million // 10))
    yield [f"`register`, {len(x):,} curves", shown(seconds(partial(x.fda.register, "t"), fewest=3))]


def rows(quick):
    yield from memory_rows(*((200, 50, (20, 40)) if quick else (10**6, 2000, (1440, 10_000))))
    yield from several_curves_rows([(4, 50)] if quick else [(10, 2000), (30, 1000)])
    yield from cell_rows(2 if quick else 500)
    count, per_file = (10, 100) if quick else (20, 250_000)
    with tempfile.TemporaryDirectory() as folder:
        data, files = (
            simulate(count * per_file, chunks=per_file),
            [Path(folder, f"{i}.nc") for i in range(count)],
        )
        for i, file in enumerate(files):
            data.isel(sample=slice(i * per_file, (i + 1) * per_file)).compute().to_netcdf(file)
        if not quick:
            yield from file_rows(files, per_file)
            yield from worker_rows(files[: count // 5])
        else:
            yield ["`plafm` from files", shown(_fit_files(additive, files)[0])]


def table(quick):
    return print_table(["Work", "Result"], rows(quick))
