import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import make_interp_spline

from xfda.numerics.interpolation import Interpolation

POINTS = np.array([0.0, 0.1, 0.5, 0.6, 2.0])


def test_any_axis_is_read_at_targets_of_any_shape():
    rng = np.random.default_rng(0)
    targets = rng.uniform(-1, 3, (6, 7))
    for axis in (0, 1, -1):
        values = np.moveaxis(rng.normal(size=(5, 2, 3)), 0, axis)
        expected = make_interp_spline(POINTS, values, k=1, axis=axis)(targets.clip(0, 2))
        assert_allclose(Interpolation.at(POINTS, targets)(values, axis), expected)


def test_each_row_has_its_own_targets():
    rng = np.random.default_rng(0)
    values, targets = rng.normal(size=(4, 5)), rng.uniform(-1, 3, (4, 9))
    expected = [np.interp(at, POINTS, row) for at, row in zip(targets, values, strict=True)]
    assert_allclose(Interpolation.at(POINTS, targets).by_row(values), expected)


def test_a_point_is_copied_despite_gaps_beside_it():
    values, targets = np.array([1, np.nan, 3, np.nan, 5]), 0.5 + np.array([-1e-12, 0, 1e-12])
    assert_array_equal(Interpolation.at(POINTS, targets)(values), [np.nan, 3, np.nan])
    assert_array_equal(Interpolation.at(POINTS, targets, slack=1e-9)(values), [3, 3, 3])
