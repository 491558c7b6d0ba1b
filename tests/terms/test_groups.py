"""Fixed and random effects, against dummies and against dense mixed models."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import xfda
from tests import monte_carlo
from tests.benchmarks import dependence, designs
from tests.benchmarks import groups as benchmark
from xfda.kernels import Linear
from xfda.numerics.groups import absorbed, elimination
from xfda.terms import Fixed, Random, Smooth

pytestmark = pytest.mark.filterwarnings("ignore:There are fewer than 10 binary")


def panel(seed=0, n=160):
    """Unbalanced. A and B are a and b as text, which makes dummies."""
    rng = np.random.default_rng(seed)
    data = designs.independent_samples(rng, sample=n).isel(t=slice(None, None, 10))
    a, b = rng.permutation(np.arange(n) % 12), rng.integers(5, size=n)
    data = data.assign(a=("sample", a), b=("sample", b), w=("sample", rng.uniform(1, 5, n)))
    data["z"] = designs.normal(rng, sample=n) + data.a / 5
    data["y"] = data.y + data.z + np.sin(data.a) + data.b / 3
    return data.assign(
        A=data.a.astype(str),
        B=data.b.astype(str),
        u=data.x + data.y * np.cos(data.t) + designs.normal(rng, **data.x.sizes),
        count=("sample", rng.poisson(np.exp(data.y / 4))),
        event=data.y > 2 + 3 * rng.logistic(size=n),
        amount=np.exp(data.y / 3),
    )


def scalar(response, **settings):
    def fit(data, covariates, **options):
        options = {"kernel": Linear(0.2), "lam": 1e-3, "sample_dims": "sample"} | settings | options
        return data.fda.plfm(response, "x", covariates=["z", *covariates], **options)

    return fit


def concurrent(data, covariates, **options):
    options = {"dim": "t", "lam": 1.0, "sample_dims": "sample"} | options
    return data.fda.concurrent_ridge("u", ["x", "z", *covariates], **options)


def on_curves(data, covariates, **options):
    options = {"dim": "t", "lam": 1e-3, "sample_dims": "sample"} | options
    return data.fda.function_on_function("u", "x", covariates=["z", *covariates], **options)


gaussian = scalar("y")
SCALAR = {
    "gaussian": gaussian,
    "poisson": scalar("count", family="poisson"),
    "binomial": scalar("event", family="binomial"),
    "gamma": scalar("amount", family="gamma"),
}
MODELS = {**SCALAR, "concurrent": concurrent, "on_curves": on_curves}
BOTH = [Fixed("a"), Fixed("b")]


def assert_close(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found, expected, atol=tolerance * np.nanmax(np.abs(expected)))


def assert_same_estimates(fit, other, tolerance=1e-6):
    for name in ("coef_debiased" if "coef_debiased" in fit else "coef", "coef_se", "coef_df"):
        assert_close(fit[name].sel(term="z"), other[name].sel(term="z"), tolerance)
    for name, values in fit.fda.slope("x").items():
        assert_close(values, other.fda.slope("x")[name], tolerance)
    assert_close(fit.sigma, other.sigma, tolerance)


@pytest.mark.parametrize("options", [{}, {"se": "model"}, {"weights": "w"}], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_absorbed_equals_dummies(name, options):
    data, model = panel(), MODELS[name]
    fit, dummies = model(data, BOTH, **options), model(data, ["A", "B"], **options)
    assert_same_estimates(fit, dummies)
    assert fit.n_absorbed == 11 + 4
    # Smoothing θ along t is not the same as smoothing the dummies with it.
    assert_close(
        fit.fda.predict(data), dummies.fda.predict(data), 1e-2 if name == "on_curves" else 1e-6
    )


@pytest.mark.filterwarnings("ignore:Some coefficients have no standard error")
@pytest.mark.parametrize("name", MODELS)
def test_clustered_errors_equal_those_with_dummies(name):
    data, model = panel(), MODELS[name]
    nested = model(data, [Fixed("a")], cluster="a"), model(data, ["A"], cluster="a")
    assert_same_estimates(*nested, 1e-2 if name == "on_curves" else 1e-6)
    crossed = model(data, BOTH, cluster="a"), model(data, ["A", "B"], cluster="a")
    assert_same_estimates(*crossed, 1e-6 if name in SCALAR else 0.05)
    # Nested effects cost no degrees of freedom.
    assert nested[0].coef_df.sel(term="z").min() > 12 / 2


@pytest.mark.filterwarnings("ignore:Some samples get NaN")
@settings(max_examples=10)
@given(st.sampled_from(sorted(MODELS)), st.integers(35, 159), st.integers(0, 9))
def test_any_chunking_gives_the_same_fit(name, size, seed):
    data, model = panel(seed), MODELS[name]
    lazy, eager = (model(each, BOTH, cluster="b") for each in (data.chunk(sample=size), data))
    assert_same_estimates(lazy, eager)
    assert_close(lazy.fda.predict(data.chunk(sample=size)), eager.fda.predict(data))


def test_a_quantile_equals_the_one_with_dummies():
    data, model = panel(n=400), scalar("y", quantile=0.3)
    assert_same_estimates(model(data, BOTH), model(data, ["A", "B"]), 1e-3)


def test_the_concurrent_model_absorbs_among_the_complete_cases_of_each_point():
    data = panel()
    data["u"] = data.u.where(np.random.default_rng(0).random(data.u.shape) > 0.15)
    assert_same_estimates(concurrent(data, BOTH), concurrent(data, ["A", "B"]))


def test_interactions_and_slopes_equal_their_columns():
    data = panel(n=400).assign(year=("sample", 1990 + np.arange(400) % 7))
    data["pair"] = data.A + "-" + (data.b % 2).astype(str)
    trends = [((data.b == k) * (data.year - 1993)).rename(f"trend{k}") for k in range(5)]
    fit = gaussian(data.assign(odd=data.b % 2), [Fixed(["a", "odd"]), Fixed("b", slope="year")])
    columns = [(data.b == k).rename(f"b{k}") for k in (2, 3, 4)]
    dummies = gaussian(data, ["pair", *columns, *trends])
    assert_same_estimates(fit, dummies)
    slopes = fit.fda.effect("b").effect.sel(coefficient="year")
    assert_close(slopes, dummies.coef[-5:])
    assert set(fit.fda.effect("a:odd").coords) == {"a", "odd"}


def test_any_number_of_factors_may_repeat_each_other():
    data = panel().assign(c=("sample", np.arange(160) % 7), half=lambda d: d.a > 5)
    fit = gaussian(data, [*BOTH, Fixed("c"), Fixed("half")])
    assert fit.n_absorbed == 11 + 4 + 6
    assert_same_estimates(fit, gaussian(data.assign(C=data.c.astype(str)), ["A", "B", "C"]))


def test_a_variable_may_be_a_group_and_a_slope_at_once():
    data = panel()
    fit = gaussian(data, [Fixed("b"), Fixed("a", slope="b")])
    residuals = fit.fda.residuals(data)
    assert abs((residuals * data.b).groupby(data.a).sum()).max() < 1e-8
    assert abs(residuals.groupby(data.b).sum()).max() < 1e-8


def test_a_disconnected_panel_loses_one_more_effect():
    data = panel()
    data["b"] = data.b + 5 * (data.a >= 6)
    columns = [(data.b == k).rename(f"b{k}") for k in (1, 2, 3, 4, 6, 7, 8, 9)]
    fit = gaussian(data, BOTH)
    assert fit.n_absorbed == 11 + 8
    assert_same_estimates(fit, gaussian(data, ["A", *columns]))


def test_large_tables_give_the_same_fit(monkeypatch):
    data = panel()
    expected = gaussian(data, BOTH)
    monkeypatch.setattr(elimination, "DENSE_VALUES", 0)
    assert_same_estimates(gaussian(data, BOTH), expected)
    monkeypatch.setattr(absorbed, "LEVERAGE_VALUES", 0)
    assert_same_estimates(gaussian(data, BOTH), expected, 0.01)


def test_levels_without_information_are_left_out_and_counted():
    data = panel()
    # Leaving out the level without events leaves the next one a single sample.
    data["a"][:4], data["b"][3:5], data["count"][:4] = 50, 50, 0
    model = scalar("count", family="poisson")
    fit = model(data, BOTH)
    assert (fit.n_uninformative, fit.n_obs) == (5, 155)
    assert_close(
        fit.coef.sel(term="z"), model(data.isel(sample=slice(5, None)), BOTH).coef[1], 1e-5
    )
    assert "samples in uninformative levels  5" in str(fit.fda.summary())
    assert fit.fda.effect("a").effect.sel(a=50).isnull()


@pytest.mark.parametrize("name", ["gaussian", "poisson", "concurrent", "on_curves"])
def test_what_the_effects_absorb_is_named(name):
    data, model = panel(), MODELS[name]
    with pytest.raises(ValueError, match=r"'altitude' is absorbed by Fixed\(a\) and Fixed\(b\)"):
        model(data.assign(altitude=np.sqrt(data.a) + data.b), ["altitude", *BOTH])
    with pytest.raises(ValueError, match=r"x.* is absorbed by Fixed\(a\)"):
        model(data.assign(x=data.x.isel(sample=data.a)), [Fixed("a")])


def test_an_effect_may_vary_by_what_the_levels_determine():
    data = panel().pipe(lambda d: d.assign(region=xr.where(d.a < 6, "north", "south")))
    fit = data.fda.plfm("y", "x", covariates=["z", Fixed("a")], by="region")
    assert fit.term.values.tolist() == ["intercept", "z"]
    assert fit.fda.slope().slope.dims == ("region", "t")


def test_level_effects_and_their_errors_are_those_of_dummies():
    data = panel()
    fit, dummies = gaussian(data, [Fixed("a")], se="model"), gaussian(data, ["A"], se="model")
    found = fit.fda.effect("a")
    assert found.a.dtype == data.a.dtype
    assert_close(found.effect.sel(a=3) - found.effect.sel(a=0), dummies.coef.sel(term="A[3]"))
    ours, theirs = (each.fda.predict_interval(data, kind="mean") for each in (fit, dummies))
    np.testing.assert_allclose(ours.upper - ours.lower, theirs.upper - theirs.lower, rtol=0.05)


LABELS = {
    "dates": lambda a: np.datetime64("2001-03-01") + a.astype("m8[D]"),
    "cftime": lambda a: xr.date_range("2001", periods=12, calendar="noleap").values[a],
    "float32": lambda a: (a / 10).astype("f4"),
    "bytes": lambda a: a.astype("S"),
    "objects": lambda a: a.astype(str).astype(object),
}


@pytest.mark.parametrize("kind", LABELS)
def test_any_dtype_is_a_label(kind, tmp_path):
    data = panel()
    expected = gaussian(data, [Fixed("a")]).fda.predict(data)
    data["a"] = "sample", LABELS[kind](data.a.values)
    gaussian(data, [Fixed("a")]).to_netcdf(tmp_path / "fit.nc")
    data.to_netcdf(tmp_path / "data.nc")
    fit, reopened = (xr.load_dataset(tmp_path / name) for name in ("fit.nc", "data.nc"))
    assert_close(fit.fda.predict(reopened), expected)
    assert fit.fda.effect("a").effect.shape == (12,)


def test_a_dim_is_a_label():
    data = designs.independent_samples(np.random.default_rng(0), county=15, season=8)
    options = {"covariates": Fixed("county"), "sample_dims": ["county", "season"]}
    fit = data.fda.plfm("y", "x", **options)
    assert abs(fit.fda.residuals(data).mean("season")).max() < 1e-10
    with pytest.raises(ValueError, match="'county' has no coordinate"):
        fit.fda.predict(data.isel(county=slice(3, None)))


@pytest.mark.parametrize("name", ["gaussian", "concurrent", "on_curves"])
def test_a_new_fixed_level_gets_nan_and_one_warning(name):
    data = panel()
    fit = MODELS[name](data, BOTH)
    with pytest.warns(UserWarning, match=r"Fixed\(a\) has no effect") as caught:
        found = fit.fda.predict_interval(data.assign(a=data.a.where(data.a > 0, 99)))
    assert len(caught) == 1
    assert (found.upper.isnull() == (data.a == 0)).all()


@pytest.mark.parametrize("term", [Fixed, Random])
@pytest.mark.parametrize("name", ["gaussian", "poisson"])
@pytest.mark.slow
def test_cells_equal_a_loop(term, name):
    cells = [panel(seed) for seed in range(3)]
    cells[1]["x"] *= np.nan
    terms, options = [term("a"), term("b")], {"kernel": None, "lam": "reml"}
    fit = MODELS[name](xr.concat(cells, "cell", data_vars="all"), terms, **options)
    assert fit.status.values.tolist() == [0, 1, 0]
    for i in (0, 2):
        alone = MODELS[name](cells[i], terms, **options)
        assert_same_estimates(fit.isel(cell=i), alone, 1e-4)
        assert_close(fit.fda.effect("a").effect_se[i], alone.fda.effect("a").effect_se, 1e-4)


def dense_mixed_model(y, x, factors, start):
    """REML by brute force. `factors` maps parameters to a root of the random part's covariance."""

    def parts(parameters):
        root = factors(parameters)
        precision = np.linalg.inv(np.eye(len(y)) + root @ root.T)
        information = x.T @ precision @ x
        coef = np.linalg.solve(information, x.T @ precision @ y)
        variance = (y - x @ coef) @ precision @ (y - x @ coef) / (len(y) - x.shape[1])
        score = np.linalg.slogdet(information)[1] - np.linalg.slogdet(precision)[1]
        return score + (len(y) - x.shape[1]) * np.log(variance), coef, variance, information

    best = optimize.minimize(lambda p: parts(p)[0], start).x
    _, coef, variance, information = parts(best)
    return best, coef, np.sqrt(variance), np.sqrt(variance * np.diag(np.linalg.inv(information)))


@pytest.mark.parametrize("design", ["intercepts", "slopes", "nested", "crossed"])
def test_random_terms_are_those_of_dense_reml(design):
    data = benchmark.clinics(np.random.default_rng(1), subjects=30, visits=4)
    fit, y = benchmark.mixed_fit(data, design, se="model")
    subject, clinic, rater = (np.eye(30)[data[name]] for name in ("subject", "clinic", "rater"))
    slope = subject * data.v.values[:, None]
    factors, start = {
        "intercepts": (lambda p: p[0] * subject, [1]),
        "slopes": (lambda p: np.c_[p[0] * subject + p[2] * slope, p[1] * slope], [1, 1, 0]),
        "nested": (lambda p: np.c_[p[0] * subject, p[1] * clinic], [1, 1]),
        "crossed": (lambda p: np.c_[p[0] * subject, p[1] * rater], [1, 1]),
    }[design]
    x = np.c_[np.ones(120), data.z, data.v]
    best, coef, sigma, errors = dense_mixed_model(y.values, x, factors, start)
    deviations = [best[0], np.hypot(*best[1:])] if design == "slopes" else best
    assert_close(fit.random_sd, sigma * np.abs(deviations), 1e-4)
    for found, expected in ((fit.coef, coef), (fit.coef_se, errors), (fit.sigma, sigma)):
        assert_close(found, expected, 1e-4)
    root = factors(best)
    predicted = root @ root.T @ np.linalg.solve(np.eye(120) + root @ root.T, y.values - x @ coef)
    assert_close(fit.fda.predict(data), x @ coef + predicted, 1e-4)


@pytest.fixture(scope="module")
def visits():
    data = dependence.as_cells(benchmark.clinics, 80, subjects=30, visits=4)
    data["subject"] = data.subject.isel(replicate=0)
    return data, *benchmark.mixed_fit(data, "intercepts", curve=True)


def test_intervals_cover_beside_random_effects(visits):
    data, fit, _ = visits
    monte_carlo.assert_calibrated(fit.fda.confint().sel(term=["z", "v"]), 1, 0.1)
    truth = data.mean_response + data.by_subject + data.expected
    monte_carlo.assert_calibrated(fit.fda.predict_interval(data, kind="mean"), truth, 0.15)
    effects = data.by_subject.groupby(data.subject).mean()
    monte_carlo.assert_calibrated(fit.fda.confint("effect", curve="subject"), effects, 0.15)
    assert 20 < fit.coef_df.sel(term="z").median() < 30 < fit.coef_df.sel(term="v").median()


def test_a_new_random_level_gets_the_population_and_a_wider_interval(visits):
    data, fit, y = visits
    new = data.roll(replicate=1).assign(subject=data.subject + 100)
    limits = fit.fda.predict_interval(new)
    monte_carlo.assert_calibrated(limits, y.roll(replicate=1), 0.1)
    known = fit.fda.predict_interval(data)
    assert (limits.upper - limits.lower).mean() > 1.2 * (known.upper - known.lower).mean()


def test_binary_responses_are_not_shrunk_by_random_effects():
    data = dependence.as_cells(benchmark.clinics, 12, subjects=150, visits=4)
    fit, _ = benchmark.mixed_fit(data, "intercepts", family="binomial")
    # The loss at the effects' modes alone gives about 0.85 and 0.75.
    assert fit.coef.sel(term=["z", "v"]).mean() == pytest.approx(1, abs=0.1)
    assert fit.random_sd.mean() == pytest.approx(1, abs=0.15)


def test_random_effects_go_with_other_terms_and_are_saved(tmp_path):
    data = panel()
    fit = data.fda.plafm("y", "x", covariates=[Smooth("z"), Random("a", slope="w"), Fixed("b")])
    fit.to_netcdf(tmp_path / "fit.nc")
    reopened = xr.load_dataset(tmp_path / "fit.nc")
    xr.testing.assert_allclose(reopened.fda.predict_interval(data), fit.fda.predict_interval(data))
    assert reopened.random_term.values.tolist() == ["a", "a: w"]
    assert "Random(a, slope=w)" in str(reopened.fda.summary())
    assert reopened.fda.cross_validate(data, folds=3).r2 > 0.4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: concurrent(d, [Random("a")]), "Random effects are for plafm and plfm"),
        (lambda d: gaussian(d, [Random("a")], quantile=0.5), "no likelihood"),
        (lambda d: gaussian(d, [Fixed("a")], lam="loo"), 'Use "gcv"'),
        (lambda d: gaussian(d, [Fixed("a"), Random("a")]), "group of two terms"),
        (lambda d: gaussian(d, [Fixed("a", slope="B")]), "'B' is categorical"),
        (lambda d: gaussian(d.expand_dims(lat=2), [Fixed("a")], pool="lat"), "takes no Fixed"),
        (lambda d: gaussian(d, [Random("sample")]), "each level has one sample"),
        (lambda d: gaussian(d, [Fixed("a"), Random((d.a > 5).rename("half"))]), "absorbs it"),
        (lambda d: gaussian(d, [Fixed("sample")]), "Too few samples"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(panel())


def test_the_soybean_trials_give_what_fixest_does():
    """The figures are those of fixest 0.14's `feols`."""
    trials = benchmark.soybeans()
    for options, error in (({"se": "model"}, 177.42e-6), ({"cluster": "site"}, 210.57e-6)):
        fit = benchmark.soybean_fit(trials, **options).sel(term="heat")
        assert fit.coef == pytest.approx(-425.78e-6, rel=1e-4)
        assert fit.coef_se == pytest.approx(error, rel=0.05 if "cluster" in options else 1e-4)


def test_the_effects_remove_the_confounding_of_a_crop_panel():
    data = designs.crop_panel(np.random.default_rng(0), counties=100)
    effects = [Fixed("county"), Fixed("year")]
    fit = xfda.plafm(
        data.y_heat, data.temperature, covariates=effects, sample_dims=["county", "year"]
    )
    change = fit.fda.predict(data.temperature + 2) - fit.fda.predict(data.temperature)
    assert change.mean().item() == pytest.approx(data.warming.item(), rel=0.15)


@pytest.mark.parametrize("name", [*MODELS, "quantile"])
def test_folds_of_levels_score_the_differences_within_them(name):
    data = panel(n=400)
    fit = {**MODELS, "quantile": scalar("y", quantile=[0.3, 0.6])}[name](data, BOTH)
    with pytest.warns(UserWarning, match=r"Each level of Fixed\(b\) lies in one fold") as caught:
        scores = fit.fda.cross_validate(data, groups="b")
    assert len(caught) == 1
    assert (scores.n_scored == 400).all()
    if name == "quantile":
        np.testing.assert_allclose(scores.coverage, [0.3, 0.6], atol=0.02)
    else:
        assert abs(scores.residual.groupby(data.b).mean()).max() < 1e-8
    if name == "gaussian":
        refit = gaussian(data.isel(sample=data.b != 0), BOTH)
        own = refit.fda.residuals(data.isel(sample=data.b == 0).assign(b=lambda d: d.b + 1))
        assert_close(scores.residual[data.b == 0], own - own.mean())
        within = data.y.groupby(data.b) - data.y.groupby(data.b).mean()
        assert_close(scores.r2, 1 - scores.rmse**2 / within.var())


def test_folds_across_levels_score_whole_predictions():
    data = panel()
    scores = gaussian(data, [Fixed("b"), Fixed("a", slope="w")]).fda.cross_validate(data)
    assert scores.n_scored == 160
    assert 1 < scores.rmse < 1.5


def test_two_way_and_conley_errors_equal_those_with_dummies():
    data = panel().assign(lat=lambda d: 40 + d.a / 3, lon=lambda d: 10.0 + d.a % 3)
    for cluster in (["a", "b"], xfda.Conley("lat", "lon", 60)):
        fit = gaussian(data, BOTH, cluster=cluster)
        with dependence.caught_warnings():
            dummies = gaussian(data, ["A", "B"], cluster=cluster)
        assert_close(fit.coef_se.sel(term="z"), dummies.coef_se.sel(term="z"))


def counties(years, replicates=1, shocks=0.0, deviation=1.0, count=60):
    """z's coefficient is 0.5."""
    rng, sizes = np.random.default_rng(0), {"replicate": replicates, "id": count, "year": years}
    data = designs.independent_samples(rng, **sizes).isel(t=slice(None, None, 10))
    data["z"] = designs.normal(rng, **sizes)
    data["eta"] = data.z / 2 + deviation * designs.normal(rng, replicate=replicates, id=count)
    noise = data.y - data.expected + shocks * designs.normal(rng, replicate=replicates, year=years)
    return data.assign(y=data.eta + noise)


def on_panel(data, term, **options):
    return data.fda.plfm("y", "x", covariates=["z", term], sample_dims=["id", "year"], **options)


@pytest.mark.parametrize(
    ("term", "years", "settings"),
    [(Random, 5, {"deviation": 100}), (Fixed, 2, {"shocks": 0.5, "count": 200})],
)
def test_default_errors_are_near_the_models_where_it_holds(term, years, settings):
    data = counties(years, 3, **settings)
    robust, model = (on_panel(data, term("id"), se=se) for se in ("robust", "model"))
    np.testing.assert_allclose(robust.coef_se[:, 1], model.coef_se[:, 1], rtol=0.25)


def test_the_mean_of_random_levels_has_the_error_of_the_levels_and_of_the_years():
    fit = on_panel(counties(30, 5, shocks=0.3), Random("id"))
    expected = np.sqrt(1 / 60 + 0.3**2 / 30 + 1 / 1800)
    assert fit.coef_se[:, 0].mean().item() == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(("group", "deviation"), [("id", 3.0), (["id", "year"], 1.0)], ids=str)
def test_counts_keep_the_variance_of_their_random_effects(group, deviation):
    rng, data = np.random.default_rng(1), counties(4, 3, deviation=deviation, count=100)
    eta = data.eta if group == "id" else data.z / 2 + designs.normal(rng, **data.z.sizes)
    fit = on_panel(
        data.assign(y=eta.copy(data=rng.poisson(np.exp(eta)))), Random(group), family="poisson"
    )
    assert fit.random_sd.mean().item() == pytest.approx(deviation, rel=0.2)
    np.testing.assert_allclose(fit.coef[:, 1], 0.5, atol=0.2)


def test_a_logit_with_few_samples_for_each_fixed_effect_is_warned_of():
    data = counties(4)
    with pytest.warns(UserWarning, match="inflates all coefficients.*Use Random"):
        on_panel(data.assign(y=data.y > 0), Fixed("id"), family="binomial")
