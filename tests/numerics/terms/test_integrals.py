import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xfda.numerics.bases.grid import GridBasis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.screening.samples import GapRule
from xfda.numerics.terms.integrals import LAG_STEPS, Window, window_basis

LINES = GridBasis(np.vander(np.linspace(0, 1, LAG_STEPS + 1), 2, increasing=True), np.eye(2)[None])
"""1, and the position across the window."""


def lagged(domain, times, first, last):
    lags = {"times": times, "first": first, "last": last, "stationary": False}
    return Window(name="x", inputs=("x",), rule=GapRule(domain, 0), basis=LINES, **lags)


@given(st.floats(-0.5, 0.5), st.floats(0.001, 1.2), st.integers(0, 100))
def test_a_line_integrates_exactly_wherever_the_window_ends(first, width, seed):
    rng = np.random.default_rng(seed)
    points, times = np.sort(np.r_[0, rng.random(9), 1]), np.linspace(-0.2, 1.3, 70)
    window = lagged(Domain(points), times, first, first + width)
    low, high = np.clip(times - first - width, 0, 1), np.clip(times - first, 0, 1)
    local = window.local(np.stack([2 + 3 * points, np.ones(11)]))
    np.testing.assert_allclose(local[0, :, 0], (high - low) * (2 + 1.5 * (high + low)), atol=1e-8)
    across = (times - (high + low) / 2 - first) / width
    np.testing.assert_allclose(local[1, :, 1], (high - low) * across, atol=1e-8)


@pytest.mark.parametrize(("first", "last"), [(0, 0.333), (-0.5, 0.5), (1.21, 1.9)])
def test_a_window_wraps_around_a_cycle(first, last):
    points = np.arange(200) / 200
    window = lagged(Domain(points, periodic=True), points, first, last)
    found = window.local(np.cos(2 * np.pi * points)[None])[0, :, 0]
    exact = np.sin(2 * np.pi * (points - first)) - np.sin(2 * np.pi * (points - last))
    np.testing.assert_allclose(found, exact / (2 * np.pi), atol=5e-5)


@pytest.mark.parametrize(("curves", "sets"), [(2, 5), (5, 2)])
def test_either_order_of_products_gives_the_integral(curves, sets):
    rng, points = np.random.default_rng(0), np.linspace(0, 1, 45)
    window = lagged(Domain(points), points, 0.05, 0.4)
    x, gamma, v = rng.random((curves, 45)), rng.random((sets, 2, 3)), rng.random((45, 3))
    expected = np.einsum("nta,kab,tb->knt", window.local(x), gamma, v)
    np.testing.assert_allclose(window.evaluate(x, gamma, v), expected)


def test_a_periodic_lag_basis_joins_up():
    functions = window_basis(stationary=True, periodic=True).functions
    assert len(functions) == LAG_STEPS + 1
    np.testing.assert_array_equal(functions[0], functions[-1])
