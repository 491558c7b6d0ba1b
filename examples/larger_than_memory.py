"""A fit on more curves than the workers can hold, on a local dask cluster.

Each of the two workers may use 500 MB, and two million curves take 1.6 GB. They are simulated
chunk by chunk; files from `xr.open_mfdataset` or `xr.open_zarr` work in the same way.
"""

import argparse

from distributed import Client

import xfda

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=int, default=2_000_000)
    count = parser.parse_args().curves

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "500MB"}
    with Client(n_workers=2, threads_per_worker=1, **options):
        data = xfda.datasets.simulate_additive(count, rng=0, chunks=20_000)
        fit = data.fda.plafm("y", "x", covariates=["z1", "z2"])
        print(fit.fda.summary())

        # The predictions are lazy too, so only their mean square ever reaches this process.
        error = ((fit.fda.predict(data) - data.mean_response) ** 2).mean().compute() ** 0.5
        print(f"Distance from the true mean response: {error:.4f}")
