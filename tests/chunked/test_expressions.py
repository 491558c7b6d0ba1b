"""dask's array expressions are chosen on import, so these checks run in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import xfda
from tests.factories import assert_same, concurrent, curves
from xfda.chunked import rechunking


def linear(data, **options):
    return data.fda.plfm("y", "x", sample_dims="sample", **options)


CALLS = [
    lambda d: linear(d, covariates="group", weights="w", cluster="group").fda.predict(d),
    lambda d: linear(d, quantile=[0.3, 0.7]).fda.predict(d),
    lambda d: concurrent(d).fda.predict_interval(d).upper,
    lambda d: concurrent(d, compute=False).coef,
    lambda d: d.x.fda.distance(dim="t"),
    lambda d: d.x.fda.depth("t"),
    lambda d: d.x.fda.regrid(coord="t", dim="t", grid=[0.2, 0.5]),
]


def test_a_lone_lazy_fit_has_the_eager_one_s_values():
    data = curves(30, 7)
    assert_same(concurrent(data.chunk(sample=9), compute=False).coef, concurrent(data).coef)


@pytest.mark.skipif(not hasattr(da, "array_expr_enabled"), reason="this dask has no expressions")
@pytest.mark.slow
def test_under_array_expressions():
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    command = [sys.executable, "-m", "tests.chunked.test_expressions"]
    subprocess.run(command, check=True, env=environment, cwd=Path(__file__).parents[2])


if __name__ == "__main__":
    assert da.array_expr_enabled()
    rechunking.IN_MEMORY_BYTES = 0
    data = curves(30, 7).isel(t=slice(None, None, -1))
    for call in CALLS:
        assert_same(call(data.chunk(sample=16, t=2)).compute(), call(data).compute())
    drawn = (xfda.datasets.simulate_additive(9, rng=0, chunks=c).y.compute() for c in (4, None))
    assert_same(*drawn)
    series = xr.DataArray(np.arange(730.0), {"time": xr.date_range("2001", periods=730)})
    with pytest.raises(NotImplementedError, match=r"array expressions.*fold.*compute\(\)"):
        series.chunk().fda.fold("time")
