import dask
import numpy as np
from numpy.testing import assert_array_equal

from xfda.chunked.generating import generate

sizes_drawn = []


def draw(rng, size):
    sizes_drawn.append(size)
    curves = rng.random((size, 3))
    return curves, curves.sum(1)


def test_each_chunk_is_drawn_once_for_all_outputs():
    sizes_drawn.clear()
    lazy = generate(draw, 1024, np.random.default_rng(0), chunks=256)
    assert sum(sizes_drawn) == 0
    curves, sums = dask.compute(*lazy, scheduler="synchronous")
    assert sum(sizes_drawn) == 1024
    assert_array_equal(curves.sum(1), sums)
