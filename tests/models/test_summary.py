"""What a summary reports, against direct formulas."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import xfda
from tests.benchmarks.factors import LAYOUTS, p_values
from tests.factories import additive, concurrent, curves, on_curves
from tests.monte_carlo import assert_rate
from xfda.kernels import Linear
from xfda.terms import Fixed, Random, Smooth


def linear(data, response="y", **options):
    return data.fda.plfm(response, "x", sample_dims="sample", **options)


def test_a_factor_has_the_f_test_of_least_squares():
    data = curves(60, 4)
    fit = linear(data, covariates=["group", "z"], se="model", lam=1e-11)
    base = np.column_stack([np.ones(60), data.z, data.x])
    full = np.column_stack([base, data.group == "b", data.group == "c"])
    without, rss = (np.linalg.lstsq(each, data.y)[1][0] for each in (base, full))
    statistic = (without - rss) / 2 / (rss / 52)
    row = fit.fda.summary().to_dataframe(terms=True).loc["group"]
    expected = 2, statistic, 2, 52, stats.f.sf(statistic, 2, 52)
    assert_allclose(row[["edf", "F", "df", "df_2", "p_value"]], expected, 1e-3)
    assert fit.p_term.sel(model_term="group") == row.p_value
    assert fit.fda.summary().facts["reference of group"] == "a"


@pytest.mark.parametrize(
    "model", [additive, on_curves, lambda data, **options: linear(data, pool="lat", **options)]
)
def test_the_tests_of_terms_are_those_of_the_other_table(model):
    fit = model(curves(45, 7, cells=2), covariates=["w", "group", Smooth("z", df=3)])
    assert fit.model_term.values.tolist() == ["x", "w", "group", "z"]
    assert_allclose(fit.p_term.sel(model_term=["x", "z"]), fit.p_effect)
    assert_allclose(fit.p_term.sel(model_term="w"), fit.fda.summary().table.p_value.sel(term="w"))
    scalar = "aic" in fit
    assert_allclose(fit.term_edf.sum("model_term") + scalar, fit.edf, 1e-6)


@pytest.mark.parametrize("name", ["4 levels of 30", "4 levels of 4 clusters"])
def test_the_test_of_a_factor_has_its_size_and_some_power(name):
    assert_rate(p_values("plfm", LAYOUTS[name], 0, 400) < 0.05, 0.05)
    assert (p_values("plfm", LAYOUTS[name], 2.5, 20) < 0.05).mean() > 0.8


@pytest.mark.parametrize("options", [{"intercept": False}, {"by": "group"}])
def test_a_factor_that_a_curve_can_mimic_has_the_wald_test(options):
    fit = additive(curves(60, 7), covariates="group", se="model", **options)
    own = [label for label in fit.term.values if label.startswith("group")]
    coef, covariance = fit.coef.sel(term=own).values, fit.coef_cov.sel(term=own, term_2=own)
    wald = coef @ np.linalg.solve(covariance, coef) / len(own)
    assert_allclose(fit.term_f.sel(model_term="group"), wald, 1e-4)


def test_each_curves_edf_is_its_part_of_the_hat_matrix():
    data = curves(50, 6)
    fit = data.fda.plfm("y", ["x", "u"], lam=1e-11, se="model")
    assert_allclose(fit.term_edf, [6, 6], 1e-3)
    fit = xfda.plafm(data.y, [data.x, data.u], kernel=Linear(0.2), lam=1e-3)
    t = data.t.values
    prior = stats.norm.pdf((t[:, None] - t) / 0.2)
    rows = [(c - c.mean(0)) * np.trapezoid(np.eye(6), t) for c in (data.x.values, data.u.values)]
    grams = [each @ prior @ each.T for each in rows]
    inverse = np.linalg.inv(sum(grams) + 50e-3 * np.eye(50))
    assert_allclose(fit.term_edf, [np.trace(gram @ inverse) for gram in grams], 1e-6)


def log_density(family, y, mean, data, deviance, weights):
    if family == "gaussian":
        return stats.norm.logpdf(y, mean, np.sqrt(deviance / len(y) / weights))
    if family == "gamma":
        shape = len(y) / deviance
        return weights * stats.gamma.logpdf(y, shape, scale=mean / shape)
    if family == "poisson":
        return weights * stats.poisson.logpmf(y, mean)
    return weights * stats.binom.logpmf(y * data.trials, data.trials, mean)


@pytest.mark.parametrize("group", [Fixed("group"), Random("group")], ids=["fixed", "random"])
@pytest.mark.parametrize(
    ("family", "response"),
    [("gaussian", "y"), ("poisson", "tally"), ("gamma", "mass"), ("binomial", "tally")],
)
def test_deviance_and_aic_follow_from_the_fitted_means(family, response, group):
    data = curves(60, 7)
    data["trials"], binomial = data.tally + 1 + data.sample % 4, family == "binomial"
    trials = {"trials": "trials"} if binomial else {}
    fit = linear(data, response, covariates=group, family=family, weights="w", **trials)
    y = (data[response] / data.trials if binomial else data[response]).values
    mean, weights = fit.fda.predict(data).values, (data.w / data.w.mean()).values

    # With a deviance of n, the scale is 1.
    perfect, fitted = (log_density(family, y, m, data, 60, weights).sum() for m in (y, mean))
    assert_allclose(fit.deviance, 2 * (perfect - fitted), 1e-3)
    likelihood = log_density(family, y, mean, data, fit.deviance.item(), weights).sum()
    has_scale = family in ("gaussian", "gamma")
    assert_allclose(fit.aic, 2 * (fit.edf + has_scale - likelihood), atol=0.02)


def test_the_printed_equation_gives_the_predictions():
    data = curves()
    data["x"] = data.x + 30 + data.t
    fit = linear(data, covariates="z", weights="w")
    summary, slope = fit.fda.summary(), fit.fda.slope().slope
    rest = fit.fda.predict(data) - fit.coef.sel(term="z", drop=True) * data.z
    assert summary.title == "plfm: y ~ ∫β·(x − its mean) + z"
    centred = data.x - data.x.weighted(data.w).mean("sample")
    assert_allclose(rest, fit.coef[0].item() + (slope * centred).integrate("t"))
    plain = rest - (slope * data.x).integrate("t")
    assert_allclose(plain, float(summary.facts["uncentred intercept"]), 1e-5)


@pytest.mark.parametrize("options", [{"intercept": False}, {"grid_weights": "seen"}])
def test_an_uncentred_equation_gives_them_too(options):
    data = curves()
    data["x"], data["seen"] = data.x + 30, (data.t < data.w) * 1.0
    fit = linear(data, **options)
    assert "mean" not in fit.fda.summary().title
    terms = fit.fda.slope().slope * data.x
    total = terms.dot(data.seen, dim="t") if "grid_weights" in options else terms.integrate("t")
    assert_allclose(fit.fda.predict(data), total + (fit.coef.sum() if "coef" in fit else 0))


def test_the_integral_of_beta_is_the_effect_of_a_flat_curve():
    data = curves().assign_coords(t=np.linspace(2, 7, 21))
    fit = linear(data, intercept=False, se="model")
    row = fit.fda.summary().to_dataframe(terms=True).loc["x"]
    flat = fit.fda.predict_interval(xr.ones_like(data.x[:1]), kind="mean")
    half = stats.t.ppf(0.975, 60 - fit.edf) * row.integral_se
    assert_allclose([row.integral, row.integral + half], [flat.prediction[0], flat.upper[0]])

    fit = linear(data, by="group")
    table = fit.fda.summary().to_dataframe(terms=True)
    assert_allclose(table.integral[["x[a]", "x[b]", "x[c]"]], fit.fda.slope().slope.integrate("t"))


def test_a_concurrent_summary_counts_curves_and_names_only_real_penalties():
    data = curves()
    data["u"] = data.u.where((data.sample + xr.Variable("t", range(21))) % 3 > 0)
    facts = data.fda.concurrent_ridge("u", "z", dim="t").fda.summary().facts
    assert (facts["samples used"], facts["samples used at a point"]) == ("60", "40")
    assert facts["penalty"] == concurrent(data, lam=0).fda.summary().facts["penalty"] == "none"
    assert concurrent(data, lam=1).fda.summary().facts["penalty"] == "ridge, as given"


@pytest.mark.parametrize("chunks", [None, {"sample": 25, "lat": 1}])
def test_binary_cross_validation_gives_log_loss_and_auc(chunks):
    data = curves(60, 5, cells=2)
    data["event"][0, :3] = np.nan
    fit = linear(data, "event", covariates="z", family="binomial")
    scores = fit.fda.cross_validate(data.chunk(chunks) if chunks else data, folds=2).isel(lat=0)
    p, y = scores.prediction.values[3:], data.event.values[0, 3:] == 1
    assert_allclose(scores.log_loss, -np.log(np.where(y, p, 1 - p)).mean())
    assert_allclose(scores.auc, stats.mannwhitneyu(p[y], p[~y])[0] / y.sum() / (~y).sum())


def test_trials_and_weights_count_as_repeated_outcomes():
    data = curves(40, 5)
    data["trials"], data["w"] = data.tally + 2, 1 + data.sample % 2
    fit = linear(data, "tally", family="binomial", trials="trials", weights="w")
    scores = fit.fda.cross_validate(data, folds=2)
    counts = ((each * data.w).values.astype(int) for each in (data.tally, data.trials - data.tally))
    hits, misses = (np.repeat(scores.prediction.values, each) for each in counts)
    assert_allclose(scores.log_loss, -np.log(np.r_[hits, 1 - misses]).mean())
    assert_allclose(scores.auc, stats.mannwhitneyu(hits, misses)[0] / len(hits) / len(misses))


@pytest.mark.filterwarnings("error")
def test_cross_validation_keeps_a_multi_index():
    data = curves(40, 5).coarsen(sample=8).construct(sample=("a", "b")).drop_vars("sample")
    data = data.stack(sample=["a", "b"])
    scores = linear(data).fda.cross_validate(data, folds=2)
    assert scores.indexes["sample"].equals(data.indexes["sample"])


@pytest.mark.parametrize("seen", [1.0, 0.1], ids=["dense", "sparse"])
def test_a_concurrent_fit_tests_each_term(seen):
    data = curves(120, 40)
    data["u"] = data.u + (data.group == "b")
    data["u"] = data.u.where(np.random.default_rng(0).random(data.u.shape) < seen)
    fit = data.fda.concurrent_ridge("u", ["x", "group", "w"], dim="t", smooth=True)
    single = fit.fda.summary().table.p_value.sel(term=["x", "w"])
    assert_allclose(fit.p_term.sel(model_term=["x", "w"]), single)
    assert fit.p_term.sel(model_term="group") < 1e-3
    assert fit.n_samples == data.u.notnull().any("t").sum()
