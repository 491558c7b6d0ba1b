import numpy as np
import pytest
from scipy import special, stats

import xfda
from tests.factories import additive, assert_same, assert_same_fit, curves
from tests.oracles import dense_irls, dense_solve, direct_gram
from xfda.kernels import Gaussian


def draw(family, n=120, seed=0, trials=1, cells=0):
    data = curves(n, 11, seed=seed, noise=0, cells=cells)
    rng, eta = np.random.default_rng(seed), (data.y - 2) / 2
    y = {
        "binomial": lambda: rng.binomial(trials, special.expit(2 * eta)),
        "poisson": lambda: rng.poisson(3 * np.exp(eta) * data.w),
        "gamma": lambda: rng.gamma(4, np.exp(eta) / 4),
    }[family]()
    return data.assign(y=(eta.dims, y), log_w=np.log(data.w), n=trials + 0 * data.w)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("binomial", {}),
        ("binomial", {"trials": "n"}),
        ("poisson", {"offset": "log_w"}),
        ("gamma", {}),
    ],
)
def test_each_family_matches_dense_irls(family, options):
    data = draw(family, trials=7 if "trials" in options else 1)
    fit = additive(data, family=family, kernel=Gaussian(1, 1), lam=1e-4, **options)
    gram = direct_gram(data.x.values, data.x.values, data.t)
    z = np.column_stack([np.ones(120), data.z])
    given = {role: data[name].values for role, name in options.items()}
    theta, c = dense_irls(gram, z, data.y.values, 1e-4, family, **given)
    eta = z @ theta + gram @ c + given.get("offset", 0)
    expected = special.expit(eta) if family == "binomial" else np.exp(eta)
    np.testing.assert_allclose(fit.fda.predict(data), expected, 1e-6)
    np.testing.assert_allclose(fit.coef, [theta[0] + (gram @ c).mean(), theta[1]], 1e-6)
    assert_same(fit.fda.residuals(data), data.y.values / given.get("trials", 1) - expected)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_cells_chunks_and_zero_weights_change_nothing(family):
    data = draw(family, cells=2)
    fit = additive(data.chunk(sample=50), family=family, weights=data["sample"] >= 10)
    for lat in (0, 1):
        alone = additive(data.isel(lat=lat, sample=slice(10, None)), family=family)
        assert_same_fit(fit.isel(lat=lat), alone, 1e-4)


@pytest.mark.parametrize("lam", ["gcv", "loo"])
def test_other_rules_give_much_the_same_probabilities(lam):
    data = draw("binomial", 500)
    found, reml = (
        additive(data, family="binomial", lam=x).fda.predict(data) for x in (lam, "reml")
    )
    assert abs(found - reml).mean() < 0.03


def test_overdispersed_counts_get_their_dispersion_and_honest_intervals():
    data = curves(3000, 11, noise=0)
    mean = 200 * np.exp(data.y.clip(max=5) / 4)
    data["y"] = "sample", np.random.default_rng(0).negative_binomial(mean / 29, 1 / 30)
    fit = additive(data.isel(sample=slice(1500)), covariates=["z", "group"], family="poisson")
    assert fit.dispersion == pytest.approx(30, rel=0.2)
    new = data.isel(sample=slice(1500, None))
    limits = fit.fda.predict_interval(new)
    assert ((limits.lower <= new.y) & (new.y <= limits.upper)).mean() == pytest.approx(
        0.95, abs=0.02
    )


@pytest.mark.parametrize(("family", "options"), [("gamma", {}), ("binomial", {"trials": "n"})])
def test_observation_intervals_cover(family, options):
    train, new = draw(family, 1000, trials=200), draw(family, 2000, seed=1, trials=200)
    limits = additive(
        train, covariates=["z", "group"], family=family, **options
    ).fda.predict_interval(new)
    y = new.y / (200 if options else 1)
    assert ((limits.lower <= y) & (y <= limits.upper)).mean() == pytest.approx(0.955, abs=0.02)


def test_separation_is_an_error_or_a_status():
    data = draw("binomial", cells=2)
    data["y"][0] = data.z[0] > 0
    with pytest.warns(UserWarning, match="1 cell.*no fit"):
        assert additive(data, family="binomial").status.values.tolist() == [4, 0]
    for options in ({}, {"lam": 1e-3, "kernel": Gaussian(1, 1)}):
        with pytest.raises(ValueError, match=r"Complete separation.*'y'"):
            additive(data.isel(lat=0), family="binomial", **options)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_without_events_and_a_response_without_events_are_separation(family):
    data = draw(family)
    with pytest.raises(ValueError, match="separation"):
        additive(data.assign(y=data.y * (data.group != "b")), covariates="group", family=family)
    with pytest.raises(ValueError, match="separation"):
        additive(data.assign(y=data.y * 0), family=family)


def test_curves_that_separate_the_classes_get_a_finite_fit():
    data = curves(100, 11)
    data["y"] = data.z > 0
    data["x"] = data.x + 20 * data.y
    fit = additive(data, covariates=None, family="binomial")
    assert np.isfinite(fit.fda.slope().to_array()).all()
    assert ((fit.fda.predict(data) > 0.5) == data.y).all()


@pytest.mark.parametrize(("family", "value"), [("binomial", 2), ("poisson", -1), ("gamma", 0)])
def test_a_response_outside_the_family_is_refused(family, value):
    data = draw(family)
    data["y"][3] = value
    with pytest.raises(ValueError, match=f"family='{family}', 'y' must hold"):
        additive(data, family=family)


def test_quantiles_cover_their_levels_and_do_not_cross():
    def heteroscedastic(n, seed):
        data = curves(n, 11, seed=seed, noise=0)
        return data.assign(y=data.y + np.random.default_rng(seed).normal(size=n) * data.w)

    train, new = heteroscedastic(5000, 0), heteroscedastic(20000, 1)
    fit = additive(train, covariates=["z", "w", "group"], quantile=[0.9, 0.1, 0.5])
    predicted = fit.fda.predict(new)
    np.testing.assert_allclose((new.y <= predicted).mean("sample"), [0.9, 0.1, 0.5], atol=0.02)
    np.testing.assert_allclose(fit.coef.sel(term="w"), stats.norm.ppf([0.9, 0.1, 0.5]), atol=0.2)
    wild = fit.fda.predict(new.assign(w=-new.w).chunk(sample=9000)).sortby("quantile")
    assert (wild.diff("quantile") >= 0).all()


@pytest.mark.parametrize("level", [0.02, 0.1, 0.5, 0.9])
def test_quantile_fits_keep_their_level_on_new_real_spectra(level):
    meat = xfda.datasets.load_tecator()
    halves = meat.isel(sample=slice(0, None, 2)), meat.isel(sample=slice(1, None, 2))
    residuals = [
        train.fda.plafm("fat", "absorbance", quantile=level).fda.residuals(new)
        for train, new in (halves, halves[::-1])
    ]
    assert (np.concatenate(residuals) < 0).mean() == pytest.approx(level, abs=0.06)


def test_quantiles_follow_the_units_of_the_response_and_resist_outliers():
    data = curves(200)
    fit = additive(data, quantile=0.5)
    scaled = additive(data.assign(y=1e4 * data.y + 5), quantile=0.5)
    assert_same((scaled.fda.predict(data) - 5) / 1e4, fit.fda.predict(data), 1e-4)
    spoilt = additive(data.assign(y=data.y + 1000 * (data["sample"] % 50 == 0)), quantile=0.5)
    assert abs(spoilt.fda.predict(data) - fit.fda.predict(data)).mean() < 0.15


def test_a_low_quantile_of_a_skewed_response_keeps_its_level():
    train, new = (curves(n, 11, seed=n, noise=0) for n in (5000, 20000))
    for data in (train, new):
        data["y"] = (
            data.z + data.x.integrate("t") + np.random.default_rng(1).lognormal(0, 2, data.y.size)
        )
    fit = additive(train, quantile=0.1)
    assert (fit.fda.residuals(new) < 0).mean() == pytest.approx(0.1, abs=0.02)


def test_a_quantile_fit_minimises_its_smoothed_check_loss():
    data, lam = curves(100, 11), 1e-4
    fit = additive(data, quantile=0.7, kernel=Gaussian(1, 1), lam=lam)
    gram, z = (
        direct_gram(data.x.values, data.x.values, data.t),
        np.column_stack([np.ones(100), data.z]),
    )
    y, h, eta = data.y.values, fit.bandwidth.item(), fit.fda.predict(data).values + 0.02
    for _ in range(20):
        below = special.expit((eta - y) / h)
        weights = np.maximum(below * (1 - below) / h, 1e-4)
        theta, c = dense_solve(gram, z, eta + (0.7 - below) / weights, lam, weights)
        eta = z @ theta + gram @ c
    assert_same(fit.fda.predict(data), eta)


def test_proportions_are_not_taken_for_counts():
    data = draw("binomial", trials=7)
    with pytest.raises(ValueError, match="whole numbers of successes"):
        additive(data.assign(y=data.y / 7), family="binomial", trials="n")
