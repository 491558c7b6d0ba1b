from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from xfda.numerics.curves.subsample import Subsample, uniform_hash


def gapped(n):
    rng = np.random.default_rng(0)
    return np.where(rng.random((n, 30)) < 0.3, np.nan, rng.normal(size=(n, 30)))


def test_hashes_are_uniform():
    assert kstest(uniform_hash(gapped(2000)), "uniform").pvalue > 1e-3


@given(st.integers(1, 20), st.floats(1e-3, 1e3), st.floats(-100, 100))
def test_a_subsample_ignores_chunks_order_and_units(n_chunks, gain, shift):
    curves = gapped(100)
    parts = np.array_split(-gain * (curves[::-1] + shift), n_chunks)
    kept = reduce(Subsample.merge, (Subsample.of(part, 10) for part in parts))
    assert kept.count == 100
    np.testing.assert_allclose(
        kept.curves / -gain - shift, Subsample.of(curves, 10).curves, atol=1e-9
    )
