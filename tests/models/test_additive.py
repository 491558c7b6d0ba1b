import numpy as np
import pytest
import xarray as xr
from scipy.optimize import minimize_scalar

import xfda
from tests.factories import additive, assert_same, assert_same_fit, curves
from tests.oracles import cr2, dense_solve, direct_gram, hat_matrix
from xfda.kernels import Gaussian, Linear

PAPER = Gaussian(1, 1)


def fixed_columns(data, intercept):
    return np.column_stack([np.ones(data.sizes["sample"])] * intercept + [data.z])


@pytest.mark.parametrize("lam", [1e-2, 1e-6])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("n", "kernel"), [(50, PAPER), (450, PAPER), (50, Gaussian(0.3, 2)), (50, Linear(0.1))]
)
@pytest.mark.filterwarnings("ignore:.*wholly unlike")
def test_a_given_penalty_matches_the_dense_solve_even_far_outside(n, kernel, intercept, lam):
    data, new = curves(n, 11), curves(24, 11, seed=1)
    data["x"] += 3
    new["x"] = new.x * np.repeat([1, 3, 1, 1], 6)[:, None] + np.repeat([3, 3, 9, 60], 6)[:, None]
    fit = additive(data, kernel=kernel, lam=lam, intercept=intercept, weights="w")
    scales = kernel.grid_scale, getattr(kernel, "value_scale", None)
    gram = direct_gram(data.x.values, data.x.values, data.t, *scales)
    weights = data.w.values / data.w.values.mean()
    theta, c = dense_solve(gram, fixed_columns(data, intercept), data.y.values, lam, weights)
    expected = fixed_columns(new, intercept) @ theta
    expected += direct_gram(new.x.values, data.x.values, data.t, *scales) @ c
    np.testing.assert_allclose(fit.coef.sel(term="z"), theta[-1], 1e-6)
    np.testing.assert_allclose(fit.fda.predict(new), expected, 1e-6, 1e-6)
    if intercept:
        np.testing.assert_allclose(fit.coef[0], theta[0] + np.mean(weights * (gram @ c)), 1e-6)


@pytest.mark.parametrize("rule", ["gcv", "loo", "reml"])
@pytest.mark.parametrize("intercept", [True, False])
def test_each_rule_picks_the_dense_minimum(rule, intercept):
    data = curves(70, 11)
    gram = direct_gram(data.x.values, data.x.values, data.t)
    z, y, n = fixed_columns(data, intercept), data.y.values, 70

    def score(log_lam):
        rest = np.eye(n) - hat_matrix(gram, z, np.exp(log_lam))
        if rule == "gcv":
            return np.sum((rest @ y) ** 2) / (np.trace(rest) / n) ** 2
        if rule == "loo":
            return np.sum((rest @ y / np.diag(rest)) ** 2)
        df = n - z.shape[1]
        return df * np.log(y @ rest @ y) - np.log(np.linalg.eigvalsh(rest)[-df:]).sum()

    grid = np.linspace(-20, 2, 45)
    start = grid[np.argmin([score(x) for x in grid])]
    best = minimize_scalar(score, bounds=(start - 0.5, start + 0.5), method="bounded").x
    fit = additive(data, kernel=PAPER, lam=rule, intercept=intercept)
    assert np.log(fit.lam) == pytest.approx(best, abs=0.01)
    assert fit.edf == pytest.approx(np.trace(hat_matrix(gram, z, fit.lam.item())), rel=1e-6)


def test_errors_match_the_dense_formulas():
    data, lam, n = curves(80, 11), 1e-4, 80
    gram = direct_gram(data.x.values, data.x.values, data.t)
    z, y = fixed_columns(data, True), data.y.values
    rest = np.eye(n) - hat_matrix(gram, z, lam)
    variance = np.sum((rest @ y) ** 2) / np.trace(rest)
    eta = n * lam * np.linalg.solve(gram + n * lam * np.eye(n), z)
    bread = np.linalg.inv(z.T @ eta)
    model = additive(data, kernel=PAPER, lam=lam, se="model")
    assert model.sigma == pytest.approx(np.sqrt(variance), rel=1e-6)
    assert model.coef_se[1] == pytest.approx(np.sqrt(variance * bread[1, 1]), rel=1e-4)

    influence = (eta @ bread)[:, 1]
    bias = variance * (bread[1, 1] - influence @ influence)
    for clusters in (None, np.arange(n) % 9):
        (sandwich,) = cr2(influence[None], np.eye(n) - rest, rest @ y, clusters)
        labels = None if clusters is None else data.y.copy(data=clusters).rename("cluster")
        robust = additive(data, kernel=PAPER, lam=lam, cluster=labels)
        assert robust.coef_cov[1, 1] == pytest.approx(sandwich + bias, rel=1e-3)


def test_mean_intervals_match_the_dense_posterior():
    data, new, lam, n = curves(40, 11), curves(5, 11, seed=3), 1e-4, 40
    x = np.concatenate([data.x, new.x])
    z = np.concatenate([fixed_columns(data, True), fixed_columns(new, True)])
    prior = direct_gram(x, x, data.t) / (n * lam) + 1e6 * z @ z.T
    posterior = prior[n:, n:] - prior[n:, :n] @ np.linalg.solve(
        prior[:n, :n] + np.eye(n), prior[:n, n:]
    )
    fit = additive(data, kernel=PAPER, lam=lam, se="model")
    found = fit.fda.predict_interval(new, kind="mean")
    level = (fit.fda.confint().upper - fit.coef)[0] / fit.coef_se[0]
    np.testing.assert_allclose(
        (found.upper - found.prediction) / level / fit.sigma, np.sqrt(np.diag(posterior)), 1e-3
    )


@pytest.mark.parametrize("kernel", [None, PAPER, Gaussian(), Gaussian(value_scale=2), Linear()])
@pytest.mark.parametrize("intercept", [True, False])
def test_integrating_the_effect_along_a_curve_gives_its_prediction(kernel, intercept):
    data = curves(60).assign_coords(t=np.linspace(850, 1050, 21))
    fit = additive(data, kernel=kernel, intercept=intercept)
    along = np.array([np.diag(fit.fda.effect(values=x).effect) for x in data.x.values[:3]])
    linear = fixed_columns(data, intercept)[:3] @ fit.coef.values
    assert_same(fit.fda.predict(data)[:3], linear + np.trapezoid(along, data.t))


@pytest.mark.parametrize("kernel", [None, PAPER])
def test_effect_is_centred_and_slope_is_its_mean_derivative(kernel):
    data = curves(60)
    data["x"][0] = data.x[0] + 7
    fit = additive(data, kernel=kernel, weights="w")
    x, weights, step = data.x.values[:, 13], data.w.values, 1e-5
    effect = [fit.fda.effect(values=x + h).effect.values[13] for h in (0, step, -step)]
    assert np.average(effect[0], weights=weights) == pytest.approx(0, abs=1e-8)
    derivative = np.average((effect[1] - effect[2]) / (2 * step), weights=weights)
    assert fit.fda.slope().slope[13] == pytest.approx(derivative, rel=1e-4)


def test_plfm_recovers_a_slope_in_real_units_with_its_error():
    data = curves(2000).assign_coords(t=("t", np.linspace(0, 10, 21), {"units": "m"}))
    beta = np.cos(np.pi * data.t / 10)
    data["y"] = (beta * data.x).integrate("t") + 0.1 * data.z
    data.y.attrs["units"], data.x.attrs["units"] = "kg", "K"
    fit = data.fda.plfm("y", "x")
    slope = fit.fda.slope()
    assert slope.slope.units == "kg/K/m"
    assert abs(slope.slope - beta).max() < 0.05
    assert (abs(slope.slope - beta) < 4 * slope.slope_se).all()
    assert_same_fit(fit, data.fda.plafm("y", "x", kernel=Linear()))
    effect = fit.fda.effect(values=[0.0, 1.0])
    assert_same(effect.effect.diff("value").squeeze("value"), slope.slope)


def test_the_default_finds_a_nonlinear_effect_that_plfm_cannot():
    train, test = (xfda.datasets.simulate_additive(300, rng=seed) for seed in (0, 1))
    errors = [
        np.sqrt(
            (
                (model("y", "x", covariates=["z1", "z2"]).fda.predict(test) - test.mean_response)
                ** 2
            ).mean()
        )
        for model in (train.fda.plafm, train.fda.plfm)
    ]
    assert errors[0] < 0.15 < 0.5 < errors[1]


def test_the_default_fits_noiseless_data_closely():
    data = curves(3000, noise=0)
    assert additive(data, covariates=["z", "group"]).sigma < 2e-3


def test_refitting_at_the_chosen_penalty_changes_no_prediction():
    data = curves()
    fit = additive(data)
    assert_same(additive(data, lam=fit.lam).fda.predict(data), fit.fda.predict(data))


def test_categorical_and_boolean_covariates_are_indicators():
    data = curves()
    fit = additive(data, covariates=["z", "group"])
    assert fit.term.values.tolist() == ["intercept", "z", "group[b]", "group[c]"]
    flags = data.assign(b=data.group == "b", c=data.group == "c")
    assert_same_fit(fit, additive(flags, covariates=["z", "b", "c"]))
    without = additive(data, covariates="group", intercept=False)
    assert without.term.values.tolist() == ["group[a]", "group[b]", "group[c]"]


def test_support_and_extrapolation():
    data = curves()
    fit = additive(data)
    assert (fit.fda.extrapolation(data) == 0).all()
    assert fit.fda.extrapolation(data.x[0] + 100) == 1
    assert fit.fda.extrapolation(data.x[0].where(data.t < 0.51, 100)) == pytest.approx(0.475)
    effect = fit.fda.effect()
    inside = (data.x.min("sample") <= effect.value) & (effect.value <= data.x.max("sample"))
    assert (effect.support == inside).all()


@pytest.mark.parametrize("of", ["coef", "effect", "slope"])
def test_simultaneous_limits_are_wider_but_not_absurd(of):
    fit = additive(curves(100))
    point, band = (fit.fda.confint(of, simultaneous=flag) for flag in (False, True))
    widening = (band.upper - band.lower) / (point.upper - point.lower)
    assert 1.1 < widening.min() <= widening.max() < 2.2


def test_a_curve_that_never_varies_has_no_effect():
    data = curves()
    data["x"] = xr.zeros_like(data.x) + 0.1 * data.t
    slope = np.polyfit(data.z, data.y, 1)[0]
    fit = additive(data)
    assert fit.coef.sel(term="z") == pytest.approx(slope)
    assert fit.edf == pytest.approx(2)


def test_a_rank_past_the_limit_is_refused_with_the_remedy():
    data = curves()
    with pytest.raises(ValueError, match=r"'x'.*rank.*larger value_scale"):
        additive(data.assign(x=data.x * 1e4), kernel=PAPER)
