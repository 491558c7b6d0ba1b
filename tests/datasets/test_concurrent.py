import numpy as np
import pytest
from numpy.testing import assert_allclose

from xfda.datasets import simulate_concurrent


def test_predictor_and_noise_are_independent_brownian_motions():
    data = simulate_concurrent(20_000, n_points=5, rng=0)
    noise = data.y - data.beta * data.x
    expected = np.kron(np.eye(2), np.minimum.outer(data.t.values, data.t.values))
    assert_allclose(np.cov(data.x.T, noise.T), expected, atol=0.03)


@pytest.mark.parametrize(("case", "printed"), [(1, 0.1392), (2, 0.0376)])
def test_ridge_formula_has_the_printed_error(case, printed):
    data = simulate_concurrent(100 * 100, case=case, rng=0)
    x, y = (data[name].values.reshape(100, 100, -1) for name in "xy")
    estimates = (x * y).sum(1) / ((x * x).sum(1) + 0.01)
    errors = abs(estimates - data.beta.values).max(1) / abs(data.beta.values).max()
    assert_allclose(errors.mean(), printed, rtol=0.12)


def test_unknown_case():
    with pytest.raises(ValueError, match="1 or 2"):
        simulate_concurrent(case=3)
