"""Errors, intervals, bands and tests by seeded simulation, each replicate being a cell.

The bounds say what is statistically right, so they hold for any sound correction or tuning.
"""

import numpy as np
import pytest
import xarray as xr
from scipy import signal, special, stats

from tests.factories import additive, concurrent
from tests.monte_carlo import (
    assert_calibrated,
    assert_rate,
    assert_standard,
    assert_uniform,
    covered,
)
from xfda.kernels import Gaussian, Linear

pytestmark = pytest.mark.slow

SCENARIOS = ["model", "unequal", "clustered", "dated"]
each_scenario = pytest.mark.parametrize("scenario", SCENARIOS)
T = xr.DataArray(np.linspace(0, 1, 8), dims="t", name="t")
T["t"] = T


class Study:
    """Replicates of curves `x`, a covariate `z` and errors of variance 1, related as named.

    "model" has independent samples of equal variance, and asks for model-based errors. In the
    others, model-based errors for `z` would be too small by about a quarter.
    """

    def __init__(self, scenario, replicates, n=None, seed=0):
        self.scenario, self.replicates, self.rng = scenario, replicates, np.random.default_rng(seed)
        self.n = n or {"clustered": 200, "dated": 400}.get(scenario, 120)
        self.data = xr.Dataset({"x": self.curve(), "z": self.normal()})
        self.options = {"sample_dims": "sample"}
        if scenario == "model":
            self.options["se"] = "model"
        elif scenario == "clustered":
            self.options["cluster"] = xr.DataArray(np.arange(self.n) // 4, dims="sample")
        elif scenario == "dated":
            self.data["sample"] = xr.date_range("2000", periods=self.n)

    def normal(self, **sizes):
        shape = self.replicates, self.n, *sizes.values()
        values = self.rng.normal(size=shape)
        if self.scenario == "clustered":
            values = (values + self.rng.normal(size=shape)[:, np.arange(self.n) // 4]) / np.sqrt(2)
        elif self.scenario == "dated":
            values[:, 0] /= 0.8
            values = signal.lfilter([0.8], [1, -0.6], values, axis=1)
        return xr.DataArray(values, dims=("replicate", "sample", *sizes))

    def curve(self):
        k = xr.DataArray(np.arange(T.size), dims="k")
        waves = np.cos(np.pi * k * T) / (1 + k)
        return xr.dot(self.normal(k=k.size), waves / np.sqrt((waves**2).sum("k")), dim="k")

    def errors(self, like_curves=False):
        errors = self.curve() if like_curves else self.normal()
        if self.scenario == "unequal":
            errors = errors * np.sqrt(0.3 + 0.4 * self.data.z**2 + 0.3 * self.data.x.mean("t") ** 2)
        return errors

    def unseen(self):
        return Study(self.scenario, self.replicates, n=10, seed=1)

    def constants(self, **sizes):
        """Standard normal numbers that a replicate's samples share."""
        values = self.rng.normal(size=(self.replicates, *sizes.values()))
        return xr.DataArray(values, dims=("replicate", *sizes))


class Surface:
    """For each replicate a random F(t, x), whose covariance is a Gaussian kernel's.

    Errors include the smoothing bias that the prior expects, so they are right on average over
    such surfaces, not for each one.
    """

    KERNEL, SIZE = Gaussian(0.6, 2), 2

    def __init__(self, study, bowl=0.0, count=10):
        """`bowl` adds that multiple of x + x²/2, an effect that no tuning can overlook."""
        self.bowl, self.height, self.waves = bowl, self.SIZE * (2 / count) ** 0.5, []
        for _ in range(count):
            phase = study.constants() * T / self.KERNEL.grid_scale + 100 * study.constants()
            self.waves.append((phase, study.constants() / self.KERNEL.value_scale))

    @classmethod
    def penalty(cls, n):
        """The λ whose prior, K/(nλ), is this one."""
        return stats.norm.pdf(0) / (n * cls.SIZE**2)

    def __call__(self, x):
        waves = sum(np.cos((phase + rate * x).astype("f4")) for phase, rate in self.waves)
        return self.height * waves + self.bowl * (x + x**2 / 2)

    def slope(self, x):
        waves = sum(rate * np.sin((phase + rate * x).astype("f4")) for phase, rate in self.waves)
        return self.bowl * (1 + x) - self.height * waves


def assert_errors_make_the_intervals(limits, se):
    """With a t quantile on at least 8 degrees of freedom."""
    level = ((limits.upper - limits.lower) / 2 / se).median()
    assert stats.norm.ppf(0.975) <= level <= stats.t.ppf(0.975, 8)


def assert_band_holds(band, truth, confidence, slack=0.02, where=True):
    inside = covered(band, truth) | np.logical_not(where)
    assert_rate(inside.all([d for d in inside.dims if d != "replicate"]), confidence, slack)


def p_values(fit, row):
    return fit.fda.summary().to_dataframe().p_value.to_xarray().sel(term=row)


def fitted_surface(scenario, tuned):
    study = Study(scenario, 150)
    surface, data = Surface(study, bowl=2.0 * tuned), study.data
    data["y"] = surface(data.x).integrate("t") + data.z + study.errors()
    prior = {"kernel": surface.KERNEL, "lam": surface.penalty(study.n)}
    return study, surface, additive(data, **study.options, **({} if tuned else prior))


@pytest.mark.parametrize(
    ("scenario", "tuned"), [*((name, False) for name in SCENARIOS[1:]), ("unequal", True)]
)
def test_additive_errors_and_intervals(scenario, tuned):
    study, surface, fit = fitted_surface(scenario, tuned)
    x, new, slack = study.data.x, study.unseen(), 0.2 if tuned else 0.05
    centre = surface(x).mean("sample")
    theta = xr.concat([centre.integrate("t"), 1 + 0 * centre.integrate("t")], fit.term)
    assert_calibrated(fit.fda.confint(), theta, slack)
    assert_errors_make_the_intervals(fit.fda.confint(), fit.coef_se)
    np.testing.assert_allclose(np.diagonal(fit.coef_cov, 0, 1, 2), fit.coef_se**2)

    mean = surface(new.data.x).integrate("t") + new.data.z
    assert_calibrated(fit.fda.predict_interval(new.data, kind="mean"), mean, slack)
    assert_calibrated(fit.fda.predict_interval(new.data), mean + new.errors())

    slope, effect = fit.fda.slope(), fit.fda.effect(values=[-1.5, 0, 1])
    assert_calibrated(fit.fda.confint("slope"), surface.slope(x).mean("sample"), slack)
    assert_errors_make_the_intervals(fit.fda.confint("slope"), slope.slope_se)
    z = (effect.effect - surface(effect.value) + centre) / effect.effect_se
    assert_standard(z, slack)
    few = fit.isel(replicate=slice(5))
    assert_errors_make_the_intervals(few.fda.confint("effect"), few.fda.effect().effect_se)


def test_additive_coefficients_hold_at_once():
    study = Study("unequal", 1000)
    data = study.data.assign(y=study.errors())
    fit = data.fda.plfm("y", "x", covariates="z", **study.options)
    assert_band_holds(fit.fda.confint(confidence=0.7, simultaneous=True), 0, 0.7)


def test_additive_bands():
    study = Study("unequal", 200)
    slope, x = Surface(study)(0 * T), study.data.x
    data = study.data.assign(y=(slope * x).integrate("t") + study.errors())
    kernel, lam = Linear(Surface.KERNEL.grid_scale), Surface.penalty(study.n)
    fit = data.fda.plfm("y", "x", kernel=kernel, lam=lam, **study.options)
    assert_band_holds(fit.fda.confint("slope", confidence=0.7, simultaneous=True), slope, 0.7)
    effect, band = fit.fda.effect(), fit.fda.confint("effect", confidence=0.7, simultaneous=True)
    assert_band_holds(band, slope * (effect.value - x.mean("sample")), 0.7, where=effect.support)


def test_a_weak_effect_gets_honest_errors():
    study = Study("model", 400)
    y = 0.15 * study.data.x.integrate("t") + study.errors()
    fit = study.data.assign(y=y).fda.plfm("y", "x", sample_dims="sample")
    assert covered(fit.fda.confint("slope"), 0.15).mean() > 0.9


@each_scenario
def test_additive_tests_hold_their_level(scenario):
    study = Study(scenario, 200)
    data, options = study.data, {"kernel": Surface.KERNEL, **study.options}
    fit = data.assign(y=study.errors()).fda.plfm("y", "x", covariates="z", **study.options)
    assert_uniform(fit.p_effect, 0.1)
    line = (data.x * np.cos(3 * T)).integrate("t")
    fit = additive(data.assign(y=2 * line + study.errors()), **options)
    assert_uniform(p_values(fit, "z"), 0.1)
    assert_uniform(fit.p_nonlinear, 0.1)
    np.testing.assert_array_equal(p_values(fit, "x: nonlinear"), fit.p_nonlinear.squeeze())


@pytest.mark.parametrize("scenario", ["model", "unequal"])
@pytest.mark.parametrize(("test", "power"), [("p_effect", 1), ("p_nonlinear", 2)])
def test_additive_tests_have_power(scenario, test, power):
    """An F test on eight directions that hold the effect would reject in 97% of these studies.

    Unequal variances inflate the effect's own variance, which brings that to about 85%.
    """
    study = Study(scenario, 60, n=300)
    effect = (study.data.x**power).integrate("t")
    y = 5 * effect / effect.std() / np.sqrt(study.n) + study.errors()
    fit = additive(study.data.assign(y=y), kernel=Surface.KERNEL, **study.options)
    assert (fit[test] < 0.05).mean() > {"model": 0.85, "unequal": 0.65}[scenario]


# Smoothing bias would blur these checks of each family's own variance, so they go without.
UNPENALISED = {"kernel": Linear(0.2), "lam": 1e-8, "sample_dims": "sample"}


def draw(family, eta, rng):
    if family == "binomial":
        return eta.copy(data=rng.binomial(60, special.expit(eta)))
    if family == "poisson":
        return eta.copy(data=rng.negative_binomial(30 * np.exp(eta) / 4, 1 / 5))
    return eta.copy(data=rng.gamma(4, np.exp(eta) / 4))


def linear_part(study):
    """A function that gives η, with a clear slope that differs among replicates; and that slope."""
    k = xr.DataArray(np.arange(5), dims="k")
    slope = xr.dot(study.constants(k=5), np.cos(np.pi * k * T) * np.exp(-(k**2) / 4) / 2, dim="k")
    slope = slope / 2 + np.sin(2 * np.pi * T) + 0.5
    return lambda data: (slope * data.x).integrate("t") + 0.3 * data.z, slope


@pytest.mark.parametrize(
    ("family", "se"),
    [("binomial", "robust"), ("poisson", "robust"), ("gamma", "robust"), ("gamma", "model")],
)
def test_errors_intervals_and_tests_of_other_families(family, se):
    study = Study("model", 400, n=200)
    (eta, slope), new = linear_part(study), study.unseen().data
    data = study.data.assign(y=draw(family, eta(study.data), study.rng), null=study.normal())
    options = {"family": family, "se": se, **UNPENALISED}
    if family == "binomial":
        data["trials"], new["trials"], options["trials"] = 60 + 0 * data.z, 60 + 0 * new.z, "trials"
    fit = data.fda.plfm("y", "x", covariates=["z", "null"], **options)
    new["null"] = 0 * new.z
    assert_calibrated(fit.fda.confint().sel(term="z"), 0.3)
    assert_errors_make_the_intervals(fit.fda.confint(), fit.coef_se)
    assert_uniform(p_values(fit, "null"))
    assert_calibrated(fit.fda.confint("slope"), slope, 0.1)
    link = special.logit if family == "binomial" else np.log
    limits = link(fit.fda.predict_interval(new, kind="mean"))
    assert_calibrated(limits, eta(new) + np.log(30) * (family == "poisson"), 0.1)

    # Each tail holds a tenth. A count that falls on a limit is partly in the tail.
    limits, y = fit.fda.predict_interval(new, confidence=0.8), draw(family, eta(new), study.rng)
    y = y / new.trials if family == "binomial" else y
    for beyond in (limits.lower - y, y - limits.upper):
        assert_rate(np.heaviside(beyond.round(9), 0.5), 0.1, 0.005)

    data["x"] = study.curve()
    data["y"] = draw(family, 0.3 * data.z, study.rng)
    assert_uniform(data.fda.plfm("y", "x", covariates="z", **options).p_effect)


@pytest.mark.parametrize(("level", "se"), [(0.5, "model"), (0.5, "robust"), (0.8, "robust")])
def test_errors_and_intervals_of_quantiles(level, se):
    study = Study("model", 400, n=300)
    (eta, slope), new = linear_part(study), study.unseen().data
    errors = 0.5 * (study.errors() - stats.norm.ppf(level))
    options = {"covariates": "z", "quantile": level, "se": se, **UNPENALISED}
    fit = study.data.assign(y=eta(study.data) + errors).fda.plfm("y", "x", **options)
    assert_calibrated(fit.fda.confint().sel(term="z"), 0.3, 0.1)
    assert_errors_make_the_intervals(fit.fda.confint(), fit.coef_se)
    assert_calibrated(fit.fda.confint("slope"), slope, 0.1)
    assert_calibrated(fit.fda.predict_interval(new, kind="mean"), eta(new), 0.1)


@pytest.mark.parametrize(("level", "se"), [(0.5, "model"), (0.5, "robust"), (0.8, "robust")])
def test_tests_of_quantiles_hold_their_level(level, se):
    study = Study("model", 800, n=300)
    data = study.data.assign(y=study.errors())
    fit = data.fda.plfm("y", "x", covariates="z", quantile=level, se=se, sample_dims="sample")
    assert_uniform(p_values(fit, "z"), 0.1)
    assert_uniform(fit.p_effect, 0.1)


def assert_curve_test_holds_its_level(p, slack=0.01):
    """These p-values come from a bound that is tight only where they are small."""
    assert_rate(p < 0.05, 0.05, slack)
    assert_rate(p < 0.2, 0.2, 4 * slack)


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        *((name, {}) for name in SCENARIOS),
        ("model", {"gls": True}),
        ("unequal", {"gls": True}),
        ("unequal", {"smooth": True}),
        ("clustered", {"smooth": True, "gls": True}),
    ],
    ids=str,
)
def test_concurrent_errors_intervals_bands_and_tests(scenario, options):
    study = Study(scenario, 600)
    data, new, slope = study.data, study.unseen(), linear_part(study)[1]
    # Plain model-based bands take errors to be independent along the grid, and are otherwise wide.
    white = scenario == "model" and not options
    errors = study.normal(t=T.size) if white else study.errors(like_curves=True)
    data["u"] = 1 + slope * data.x + errors
    fit = concurrent(data, **study.options, **options)
    slack = 0.15 if "smooth" in options else 0.1
    assert_calibrated(fit.fda.confint().sel(term="z"), 0, slack)
    assert_calibrated(fit.fda.confint("slope"), slope, slack)
    assert_errors_make_the_intervals(fit.fda.confint(), fit.coef_se)
    assert_errors_make_the_intervals(fit.fda.confint("slope"), fit.fda.slope().slope_se)
    mean = 1 + slope * new.data.x
    assert_calibrated(fit.fda.predict_interval(new.data, kind="mean"), mean, slack)
    assert_calibrated(fit.fda.predict_interval(new.data), mean + new.errors(like_curves=True))
    band = fit.fda.confint("slope", confidence=0.9, simultaneous=True)
    assert_band_holds(band, slope, 0.9)
    band = fit.fda.confint(confidence=0.9, simultaneous=True)
    assert_band_holds(band.sel(term="z"), 0, 0.9)
    assert_curve_test_holds_its_level(p_values(fit, "z"))


def on_curves(data, **options):
    return data.fda.function_on_function("u", "x", covariates="z", dim="t", **options)


def random_slope(study):
    """A smooth β(s, t) for each replicate, as `slope` labels it, and what it makes of curves."""
    s, surface = T.rename(t="t_2"), Surface(study)
    rule = s.copy(data=np.trapezoid(np.eye(T.size), T))
    slope = surface(3.5 * s)
    return slope, lambda data: xr.dot(slope * rule, data.x.rename(t="t_2"), dim="t_2")


@each_scenario
def test_errors_intervals_and_bands_of_curves_on_curves(scenario):
    study = Study(scenario, 150)
    data, new, (slope, mean) = study.data, study.unseen(), random_slope(study)
    fit = on_curves(data.assign(u=mean(data) + study.errors(like_curves=True)), **study.options)
    assert_calibrated(fit.fda.confint(), 0, 0.1)
    assert_errors_make_the_intervals(fit.fda.confint(), fit.coef_se)
    assert_calibrated(fit.fda.confint("slope"), slope, 0.25)
    assert_errors_make_the_intervals(fit.fda.confint("slope"), fit.fda.slope().slope_se)
    assert_calibrated(fit.fda.predict_interval(new.data, kind="mean"), mean(new.data), 0.15)
    observed = mean(new.data) + new.errors(like_curves=True)
    assert_calibrated(fit.fda.predict_interval(new.data), observed)
    band = fit.fda.confint(confidence=0.8, simultaneous=True)
    assert_band_holds(band.sel(term="z"), 0, 0.8)
    assert_curve_test_holds_its_level(p_values(fit, "z"))


@pytest.mark.parametrize("scenario", ["unequal", "clustered"])
def test_unpenalised_slopes_of_curves_on_curves_have_tight_errors_and_bands(scenario):
    study = Study(scenario, 200)
    data = study.data.assign(u=study.errors(like_curves=True))
    data["x"] = data.x.isel(t=[0, 2, 5, 7]).rename(t="s")
    fit = data.fda.function_on_function("u", "x", lam=1e-10, **study.options)
    assert_calibrated(fit.fda.confint("slope"), 0)
    assert_band_holds(fit.fda.confint("slope", confidence=0.7, simultaneous=True), 0, 0.7)


@pytest.mark.parametrize(
    ("scenario", "options"),
    [*((name, {}) for name in SCENARIOS), ("unequal", {"lags": (0, 0.5), "stationary": True})],
    ids=str,
)
def test_the_test_of_curves_on_curves_holds_its_level_and_has_power(scenario, options):
    study = Study(scenario, 150)
    data, options = study.data.assign(u=study.errors(like_curves=True)), options | study.options
    fit = on_curves(data, **options)
    assert_uniform(fit.p_effect, 0.1)
    np.testing.assert_array_equal(p_values(fit, "x"), fit.p_effect.squeeze())
    few = data.isel(replicate=slice(30))
    fit = on_curves(few.assign(u=few.u + 6 * few.x / np.sqrt(study.n)), **options)
    assert (fit.p_effect < 0.05).mean() > 0.8
