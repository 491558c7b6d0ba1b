"""What a cell of a fit stores, and how far that moves its errors from the whole covariance's.

python -m tests.benchmarks.size
"""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from tests.benchmarks.calibration import as_replicates
from tests.benchmarks.reporting import print_table, run
from xfda.datasets import load_tecator, simulate_additive
from xfda.numerics.inference import packing


def errors(fit, data):
    interval = fit.fda.predict_interval(data, kind="mean")
    found = fit.fda.effect().effect_se, fit.fda.slope().slope_se, fit.fda.cumulative().cumulative_se
    return np.concatenate(
        [each.values.ravel() for each in (*found, interval.upper - interval.lower)]
    )


def row(name, data, *arguments, **options):
    fit = data.fda.plafm(*arguments, sample_dims="sample", **options)
    with mock.patch.multiple(packing, TOLERANCE=0, MOST_GROWTH=0):
        whole = errors(data.fda.plafm(*arguments, sample_dims="sample", **options), data)
    change = np.nanmax(np.abs(errors(fit, data) - whole)[whole > 0] / whole[whole > 0])
    with tempfile.TemporaryDirectory() as folder:
        compressed = {name: {"zlib": True} for name in ("xfda_vectors", "xfda_values")}
        fit.to_netcdf(path := Path(folder, "fit.nc"), encoding=compressed)
        sizes = fit.nbytes, path.stat().st_size
    cells = fit.status.size
    return [name, cells, *(f"{size / cells / 1e3:.0f}" for size in sizes), f"{change:.2%}"]


def rows(cells):
    for n, points, sigma in ((240, 50, 0.5), (240, 50, 0.001), (40, 180, 0.5)):
        data = simulate_additive(cells * n, n_points=points, sigma=sigma, rng=0)
        name = f"{n} × {points}, noise {sigma}"
        yield row(name, as_replicates(data, cells), "y", "x", covariates=["z1", "z2"])
    yield row("Tecator", load_tecator(), "fat", "absorbance")


def main(quick):
    header = ["Data", "Cells", "kB a cell: memory", "compressed file", "Largest change in an error"]
    print_table(header, rows(2 if quick else 200))


if __name__ == "__main__":
    run(main)
