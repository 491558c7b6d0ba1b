import tracemalloc

import numpy as np
import pytest
import xarray as xr

from xfda.datasets import simulate_additive, simulate_concurrent

pytestmark = pytest.mark.parametrize("simulate", [simulate_additive, simulate_concurrent])


@pytest.mark.parametrize("chunks", [77, 256, 1000])
def test_values_do_not_depend_on_chunks(simulate, chunks):
    lazy = simulate(600, rng=1, chunks=chunks)
    assert lazy.x.chunks[0][0] == min(chunks, 600)
    xr.testing.assert_identical(lazy.compute(), simulate(600, rng=1))


def test_one_generator_gives_new_samples_at_each_call(simulate):
    rng = np.random.default_rng(0)
    both = xr.concat([simulate(300, rng=rng, chunks=100).x for _ in range(2)], "sample")
    assert len(np.unique(both.isel(t=-1))) == 600


def test_ten_million_curves_are_declared_in_little_memory(simulate):
    tracemalloc.start()
    data = simulate(10_000_000, rng=0, chunks=100_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert data.x.nbytes >= 8e9
    assert peak < 10e6
