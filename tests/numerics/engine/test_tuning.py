"""The parts of tuning, each against a dense computation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from xfda.numerics.engine import reml
from xfda.numerics.engine.holdout import Holdout
from xfda.numerics.engine.priors import Prior, TensorPrior
from xfda.numerics.engine.solver import Problem, Spectrum
from xfda.numerics.engine.stacking import HANDICAP, earned, shares
from xfda.numerics.moments import Moments

ONE = np.ones(1)


def problem_of(rows, weights):
    """Of [a covariate, features, the response]."""
    return Problem.of(Moments.of_rows(rows[None], weights[None]), 1, True, ONE)


def halves(size):
    """Two candidates: a variance for the first half of the coefficients, and one for the rest."""
    first = np.arange(size) < size // 2
    return Prior((TensorPrior.of(np.array([np.diag(1.0 * first), np.diag(1.0 * ~first)])),))


def draw(n, size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 1 + size))
    deviations = np.r_[5, np.repeat([1, 0.3], size // 2)]
    return np.c_[x, 2 + x @ rng.normal(0, deviations) + rng.normal(size=n)]


def dense_reml(log_weights, rows, dispersion):
    fixed, features, y = np.c_[np.ones(len(rows)), rows[:, 0]], rows[:, 1:-1], rows[:, -1]
    contrasts = np.linalg.svd(fixed)[0][:, 2:]
    z, y = contrasts.T @ features, y @ contrasts
    variance = np.eye(len(y)) + z * np.repeat(np.exp(log_weights), z.shape[1] // 2) @ z.T
    misfit = y @ np.linalg.solve(variance, y)
    fit = len(y) * np.log(misfit) if dispersion is None else misfit / dispersion
    return fit + np.linalg.slogdet(variance)[1]


@pytest.mark.parametrize("dispersion", [None, 2.0])
@pytest.mark.parametrize("scanned", [None, np.array([False, True])])
def test_weights_maximise_the_restricted_likelihood(dispersion, scanned):
    rows = draw(120, 24)
    best = optimize.minimize(dense_reml, [0, 0], (rows, dispersion), method="Nelder-Mead").x
    found = reml.tune_weights(
        problem_of(rows, np.ones(120)), halves(24), dispersion and dispersion * ONE, scanned=scanned
    )
    np.testing.assert_allclose(found[0], np.exp(best), rtol=0.02)


def test_a_held_weight_stays_and_the_other_is_tuned_beside_it():
    rows = draw(120, 24)
    best = optimize.minimize_scalar(lambda w: dense_reml([np.log(0.01), w], rows, None)).x
    held = np.array([[0.01, np.nan]])
    found = reml.tune_weights(problem_of(rows, np.ones(120)), halves(24), held=held)
    np.testing.assert_allclose(found[0], [0.01, np.exp(best)], rtol=0.02)


def refitted_residuals(rows, weights, variances, folds):
    x = np.c_[np.ones(len(rows)), rows[:, :-1]] * np.sqrt(weights)[:, None]
    y, penalty = rows[:, -1] * np.sqrt(weights), np.diag(np.r_[0, 0, 1 / variances])
    errors = np.empty(len(y))
    for fold in np.unique(folds):
        out = folds == fold
        fit = np.linalg.solve(x[~out].T @ x[~out] + penalty, x[~out].T @ y[~out])
        errors[out] = y[out] - x[out] @ fit
    return errors


@given(st.integers(20, 60), st.sampled_from([4, 16, 70]), st.floats(0.1, 100), st.integers(0, 99))
def test_held_out_residuals_are_those_of_refits(n, size, penalty, seed):
    rows, weights = draw(n, size, seed), np.linspace(0.5, 1.5, n)
    problem, variances = problem_of(rows, weights), np.repeat([1, 0.2], size // 2) / penalty
    spectrum = Spectrum.of(problem, halves(size), np.array([[1, 0.2]]))

    alone = Holdout.of_samples(problem, rows[None], weights[None])
    expected = refitted_residuals(rows, weights, variances, np.arange(n))
    found = alone.residuals(spectrum, penalty * ONE)[0]
    np.testing.assert_allclose(found, expected, atol=1e-3 * abs(expected).max())

    folds = np.arange(n) % 5
    moments = [Moments.of_rows(rows[None, folds == k], weights[None, folds == k]) for k in range(5)]
    found = Holdout.of_folds(problem, moments, ONE).residuals(spectrum, penalty * ONE)
    expected = refitted_residuals(rows, weights, variances, folds)
    assert (found**2).sum() == pytest.approx((expected**2).sum(), rel=1e-3)


@given(st.integers(0, 999))
def test_shares_minimise_the_held_out_error_with_its_handicap(seed):
    rng = np.random.default_rng(seed)
    residuals = rng.normal(size=30) + rng.normal(size=(3, 30)) * rng.uniform(0.1, 1.5, (3, 1))

    def score(share):
        return ((share @ residuals) ** 2).sum() / 1.5 + HANDICAP * share[1:].sum()

    whole = {"type": "eq", "fun": lambda share: share.sum() - 1}
    best = optimize.minimize(score, [1 / 3] * 3, bounds=[(0, 1)] * 3, constraints=whole, tol=1e-10)
    np.testing.assert_allclose(shares(residuals[None], 1.5 * ONE)[0], best.x, atol=1e-3)


@pytest.mark.parametrize(("gain", "kept"), [(0, 0.4), (4, 0.4), (6, 0.6), (8, 0.8), (50, 0.8)])
def test_a_fit_keeps_its_share_as_far_as_it_earns_its_parameters(gain, kept):
    residuals = np.sqrt([[[60 - gain], [60], [60]]])
    found = earned(np.array([[0.8, 0.2, 0]]), residuals, ONE, np.array([[4, 0, 0]]))
    np.testing.assert_allclose(found[0], [kept, 0.2, 0.8 - kept], atol=1e-12)
