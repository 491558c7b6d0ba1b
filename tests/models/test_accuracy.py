"""The accuracy targets, with few replicates. The examples and the benchmark are the long runs."""

import numpy as np
import pytest
from scipy import stats

from examples import additive_paper, concurrent_paper
from tests.benchmarks.real_tasks import least_squares_tasks


def test_default_is_as_accurate_as_refunds_best_on_real_data(shared_data):
    ratios = {
        task.name: task.rmse(task.held_out()) / task.refund_best
        for task in least_squares_tasks(shared_data)
    }
    assert len(ratios) == 8
    assert stats.gmean(list(ratios.values())) <= 1.0, ratios
    assert max(ratios.values()) <= 1.1, ratios


@pytest.mark.parametrize(("table", "case"), [(1, 1), (1, 3), (2, 1), (2, 4)])
@pytest.mark.slow
def test_default_halves_the_additive_papers_prediction_error(table, case):
    setting = table, case, 0.5, 100
    found = additive_paper.rerun(
        *setting, replicates=50, rng=np.random.default_rng(0), estimators=["default"]
    )
    published = additive_paper.PUBLISHED[additive_paper.RMSPE, "PLAFM"][setting]
    assert found[additive_paper.RMSPE].values.mean() <= published / 2


@pytest.fixture(scope="module")
def data_sets():
    rng = np.random.default_rng(0)
    return {s: concurrent_paper.simulate(*s, 100, rng) for s in concurrent_paper.PUBLISHED}


def test_concurrent_papers_twelve_errors_reproduce(data_sets):
    z = concurrent_paper.reproduction(data_sets).z.values
    assert len(z) == 12
    assert (abs(z) < 3).all()


@pytest.mark.parametrize("lam", [0, "gcv"])
def test_smooth_gls_halves_the_concurrent_papers_best_error(data_sets, lam):
    table = concurrent_paper.improvement(data_sets, lam=lam, smooth=True, gls=True)
    assert stats.gmean(table.ratio) <= 0.5


def test_smooth_gls_does_no_harm_when_errors_are_independent(data_sets):
    table = concurrent_paper.with_independent_errors(data_sets, np.random.default_rng(1))
    assert (table.ratio <= 1).all()


def test_smooth_gls_does_no_harm_when_beta_starts_away_from_zero(data_sets):
    data = data_sets[1, 100]
    data = data.assign(y=data.y + 3 * data.x, beta=data.beta + 3)
    plain = concurrent_paper.errors(data).mean()
    assert concurrent_paper.errors(data, smooth=True, gls=True).mean() <= plain
