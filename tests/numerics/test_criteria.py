import numpy as np
from numpy.testing import assert_allclose

from xfda.numerics.criteria import ResidualSums


def test_criteria_match_those_of_the_hat_matrix():
    rng = np.random.default_rng(0)
    x, y, penalties = rng.normal(size=(12, 4)), rng.normal(size=12), np.array([0.1, 3, 50])
    hats = np.array([x @ np.linalg.solve(x.T @ x + lam * np.eye(4), x.T) for lam in penalties])
    rss, edf = ((y - hats @ y) ** 2).sum(-1), np.trace(hats, axis1=1, axis2=2)

    basis, singular, _ = np.linalg.svd(x, full_matrices=False)
    squares, shrinkage = (y @ basis) ** 2, 1 / (1 + singular**2 / penalties[:, None])
    found = ResidualSums.of(shrinkage, squares, 12, y @ y - squares.sum())
    assert_allclose(np.exp(found.log_gcv()), rss / (1 - edf / 12) ** 2)
    assert_allclose(found.mallows_cp(np.array(2.0)), rss / 2 + 2 * edf)
    assert_allclose(found.merge(found).log_gcv(), found.log_gcv() + np.log(2))
