import numpy as np
import pytest
from numpy.testing import assert_allclose

from xfda.datasets import simulate_additive


def printed_beta(t):
    terms = (4 * 2**0.5 * (-1) ** (k + 1) / k**2 * np.cos(k * np.pi * t) for k in range(2, 51))
    return 0.3 + sum(terms)


@pytest.mark.parametrize("dependent", [False, True])
@pytest.mark.parametrize(
    ("case", "effect"),
    [
        (1, lambda t, x: printed_beta(t) * x),
        (2, lambda t, x: np.cos(t - x - 5)),
        (3, lambda t, x: t * np.exp(x)),
        (4, lambda t, x: t * x**2),
    ],
)
def test_response_follows_the_printed_model(case, effect, dependent):
    data = simulate_additive(2000, case=case, sigma=2, n_points=31, dependent=dependent, rng=0)
    assert_allclose(data.signal, effect(data.t, data.x).integrate("t"), atol=1e-12)
    assert_allclose(data.mean_response, data.signal + data.z1 + data.z2 / 2)
    assert_allclose((data.y - data.mean_response).std(), 2, rtol=0.05)


def test_case_4_is_dependent_with_the_symmetric_covariance():
    data = simulate_additive(20_000, rng=0)
    level = data.x.integrate("t")
    expected = [[1, 0.3, 0], [0.3, 1, 0.3], [0, 0.3, 1]]
    assert_allclose(np.cov([data.z1, data.z2, level]), expected, atol=0.03)


def test_case_1_has_uniform_covariates_and_the_printed_spectrum():
    data = simulate_additive(10_000, case=1, rng=0)
    assert_allclose(np.quantile(data.z1, [0, 0.5, 1]), [0, 2.5, 5], atol=0.1)
    assert abs(np.corrcoef(data.z2, data.x.integrate("t"))[0, 1]) < 0.03
    for k, variance in [(1, 0), (2, 2**-1.1), (50, 50**-1.1), (51, 0)]:
        score = (data.x * 2**0.5 * np.cos(k * np.pi * data.t)).integrate("t")
        assert_allclose(score.var(), variance, rtol=0.05, atol=1e-12)


@pytest.mark.parametrize("case", [2, 3])
def test_smooth_curves_are_two_sinusoids_of_amplitude_one(case):
    data = simulate_additive(20, case=case, rng=0)
    angle = np.pi * data.t.values / 5
    waves = np.stack([np.sin(angle), np.sin(2 * angle), np.cos(angle), np.cos(2 * angle)], axis=1)
    coef = np.linalg.lstsq(waves, data.x.values.T)[0]
    assert_allclose(np.hypot(coef[:2], coef[2:]), 1)


@pytest.mark.parametrize(
    "bad", [{"case": 5}, {"sigma": -1}, {"n": 0}, {"n": 1e3}, {"n_points": 1}, {"chunks": 0}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        simulate_additive(**bad)
