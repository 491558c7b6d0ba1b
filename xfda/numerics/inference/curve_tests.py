"""Tests that coefficient curves are zero all along the grid."""

from dataclasses import replace

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.inference.bands import exceedance
from xfda.numerics.inference.term_tests import Test


def band_test(estimate: Array, error: Array, df: Array, neighbours: Array) -> Test:
    """For one (..., points) curve. It rejects just when the simultaneous band leaves out zero."""
    df = np.where(error > 0, df, np.nan)
    squares = ratio(estimate, error, np.nan) ** 2
    strongest = Test.of(squares, 1, df).at(np.nan_to_num(squares, nan=-1).argmax(-1))
    level = np.sqrt(strongest.term_f)[..., None]
    return replace(strongest, p_term=exceedance(level, df, neighbours))
