"""What `Smooth` estimates, in every regression."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import xfda
from tests import monte_carlo
from tests.factories import assert_same
from tests.terms.regressions import ALL, LEAST_SQUARES, THREE, sample, stacked, wave
from xfda.terms import Smooth

three = pytest.mark.parametrize("model", THREE.values(), ids=THREE)
VALUES = np.linspace(0.05, 0.95, 7)
AT = xr.DataArray(VALUES, dims="value")


def growth(found):
    """How the effect in `sample` varies along the response's grid."""
    return 1 + found.t if "t" in found.dims else 1


def rms(array):
    return float(np.sqrt((array**2).mean(skipna=False)))


def natural_columns(v, knots):
    """The truncated power basis (Hastie, Tibshirani and Friedman, equations 5.4 and 5.5)."""
    cubes = [np.maximum(v - knot, 0) ** 3 for knot in knots]
    d = [(cube - cubes[-1]) / (knots[-1] - k) for cube, k in zip(cubes[:-1], knots, strict=False)]
    return {f"b{i}": each for i, each in enumerate([v, *(each - d[-1] for each in d[:-1])])}


@three
@pytest.mark.parametrize("se", ["robust", "model"])
def test_df_is_the_natural_spline_given_as_columns(model, se):
    data, approximate = sample(), se == "robust" and model is THREE["on_curves"]
    model = partial(model, se=se)
    knots, new = np.quantile(data.v, np.linspace(0, 1, 5)), data.assign(v=3 * data.v - 1)
    columns = natural_columns(data.v, knots)
    fit, plain = model(data, Smooth("v", df=4)), model(data.assign(columns), *columns)
    for name in ("coef", "coef_se"):
        assert_same(fit[name].sel(term="z"), plain[name].sel(term="z"))
    found = fit.fda.predict_interval(new, kind="mean")
    expected = plain.fda.predict_interval(new.assign(natural_columns(new.v, knots)), kind="mean")
    for name in found:
        assert_same(found[name], expected[name])

    # The error of a difference is that of a coefficient, once the columns are arranged so.
    at = {k: each - columns[k].mean() for k, each in natural_columns(0.3, knots).items()}
    turned = {k: columns[k] - columns["b0"] * at[k] / at["b0"] for k in columns}
    turned["b0"] = columns["b0"] / at["b0"]
    direct = model(data.assign(turned), *turned).sel(term="b0")
    effect = fit.fda.effect("v", values=0.3).squeeze("value")
    assert_same(effect.effect, direct.get("coef_debiased", direct.coef))
    # function_on_function's effect leaves out the robust covariance with the surfaces' errors.
    assert_same(effect.effect_se, direct.coef_se, 0.1 if approximate else 1e-6)


@pytest.mark.parametrize("model", LEAST_SQUARES.values(), ids=LEAST_SQUARES)
def test_a_function_is_recovered(model):
    data = sample(300, 5)
    fit = model(data, Smooth("v"))
    found = fit.fda.effect("v", values=VALUES)
    error = found.effect - (wave(AT) - wave(data.v).mean()) * growth(found)
    assert rms(error) < 0.2
    assert 0.4 < rms(error / found.effect_se) < 2
    assert fit.p_effect.sel(curve_term="v") < 1e-10


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "quantiles"])
def test_a_function_is_recovered_on_the_scale_of_the_link(family):
    data, rng = sample(1200), np.random.default_rng(2)
    eta = wave(data.v) + data.z / 3
    data["event"] = rng.logistic(size=1200) < eta
    data["tally"] = "sample", rng.poisson(np.exp(eta))
    data["mass"] = "sample", rng.gamma(4, np.exp(eta))
    found = ALL[family](data, Smooth("v")).fda.effect("v", values=VALUES)
    error = found.effect - wave(AT) + wave(data.v).mean()
    assert rms(error) < 0.25
    assert rms(error / found.effect_se) < 2


@three
@pytest.mark.parametrize("df", [None, 4])
def test_a_surface_is_recovered(model, df):
    data = sample(600)
    hill = 8 * (data.v - 0.5) * (data.r - 0.5) ** 1
    data = data.assign(y=data.y + hill, u=data.u + hill * (1 + data.t))
    found = model(data, Smooth(["v", "r"], df=df)).fda.effect("v:r", values=(VALUES, VALUES[1:]))
    truth = wave(found.value) + 8 * (found.value - 0.5) * (found.value_2 - 0.5)
    assert found.effect.dims[-2:] == ("value", "value_2")
    assert rms(found.effect - (truth - (wave(data.v) + hill).mean()) * growth(found)) < 0.25


@three
@pytest.mark.parametrize("df", [None, 5])
def test_a_period_repeats(model, df):
    data = sample(300)
    fit = model(data.assign(v=data.v + data.sample % 3), Smooth("v", period=1, df=df))
    found = fit.fda.effect("v", values=VALUES)
    assert rms(found.effect - (wave(AT) - wave(data.v).mean()) * growth(found)) < 0.15
    later = fit.fda.effect("v", values=VALUES + 7)
    assert_same(later.effect, found.effect)
    assert later.support.all()
    assert fit.fda.effect("v").value.values[[0, -1]] == pytest.approx([0, 1], abs=0.05)


@three
@pytest.mark.parametrize(
    ("calendar", "period"),
    [("standard", None), ("noleap", "30D"), ("standard", np.timedelta64(30, "D"))],
    ids=str,
)
def test_dates_count_as_days(model, calendar, period):
    data = sample(60)
    dates = xr.date_range("2001-02-01", periods=60, calendar=calendar).values
    data["day"], data["date"] = ("sample", np.arange(60.0)), ("sample", dates)
    data = data.assign(y=data.y + wave(data.day / 30), u=data.u + wave(data.day / 30))
    dated = model(data, Smooth("date", period=period), se="model")
    counted = model(data, Smooth("day", period=period and 30), se="model")
    assert_same(dated.fda.predict(data), counted.fda.predict(data))
    lacking = dated.fda.predict(data.assign(date=data.date.where(data.day > 0)))
    assert_same(lacking, counted.fda.predict(data).where(data.day > 0))
    expected = counted.fda.effect("day", values=[3, 9]).effect
    for values in (dates[[3, 9]], ["2001-02-04", "2001-02-10"]):
        found = dated.fda.effect("date", values=values)
        assert_same(found.effect, expected)
        assert (found.value.values == dates[[3, 9]]).all()
    assert dated.fda.effect("date").value[0] == dates[0]


@three
@pytest.mark.parametrize("df", [None, 5])
@pytest.mark.parametrize("by", ["group", "dose"])
def test_a_function_varies_by_a_variable(model, df, by):
    data = sample(600, 4)
    extra = 8 * (data.v - 0.5) ** 2 * ((data.group == "b") if by == "group" else data.dose)
    data = data.assign(y=data.y + extra, u=data.u + extra * (1 + data.t))
    found = model(data, Smooth("v", df=df, by=by)).fda.effect("v", values=VALUES)
    labels = {"group": ["a", "b", "c"], "dose": ["at 0", "per unit"]}[by]
    assert found[by].values.tolist() == labels
    first = wave(AT) - wave(data.v).mean()
    second = 8 * ((AT - 0.5) ** 2 - ((data.v - 0.5) ** 2).mean())
    truths = [first, first + second, first] if by == "group" else [first, second]
    for label, truth in zip(labels, truths, strict=True):
        own = found.sel({by: label})
        assert rms((own.effect - truth * growth(found)) / own.effect_se) < 2
        assert rms(own.effect_se) < 0.25


@pytest.fixture(scope="module")
def replicates():
    return stacked("replicate", 60, n=120, points=4)


def true_model(data, noise):
    """`r` has no effect, and `v` a known one."""
    rng = np.random.default_rng(3)
    own, shared = rng.normal(size=data.u.shape), rng.normal(size=data.y.shape)
    y, u = wave(data.v) + data.z + noise * shared, wave(data.v) * (1 + data.t)
    return data.assign(y=y, u=u + noise * (own + shared[..., None]))


def test_intervals_of_a_faint_function_are_a_little_narrow(replicates):
    """They do not allow for the tuning's uncertainty. mgcv's cover 92% here."""
    fit = THREE["plfm"](true_model(replicates, 1), Smooth("v"))
    limits = fit.fda.confint("effect", curve="v", values=VALUES)
    truth = wave(AT) - wave(replicates.v).mean("sample")
    monte_carlo.assert_rate(monte_carlo.covered(limits, truth), 0.92)
    assert (fit.p_effect.sel(curve_term="v") < 0.01).mean() > 0.9


@three
@pytest.mark.parametrize("df", [None, 5])
def test_errors_bands_and_tests_are_calibrated(replicates, model, df):
    data, size = true_model(replicates, 0.3), {"df": df} if df else {"n_basis": 12}
    fit = model(data, Smooth("v", **size), Smooth("r", **size))
    limits = fit.fda.confint("effect", curve="v", values=VALUES)
    truth = (wave(AT) - wave(data.v).mean("sample")) * growth(limits)
    monte_carlo.assert_calibrated(limits, truth)
    band = fit.fda.confint("effect", curve="v", values=VALUES, simultaneous=True)
    inside = monte_carlo.covered(band, truth)
    monte_carlo.assert_rate(inside.all(set(inside.dims) - {"replicate"}), 0.95)
    widening = ((band.upper - band.lower) / (limits.upper - limits.lower)).mean()
    assert 1.2 < widening < (1.75 if "t" in band.dims else 1.45)
    monte_carlo.assert_uniform(fit.p_effect.sel(curve_term="r"))
    assert (fit.p_effect.sel(curve_term="v") < 0.01).all()


@three
def test_a_tuned_function_goes_on_as_a_line(model):
    data = sample()
    fit = model(data, Smooth("v"))
    found = fit.fda.effect("v", values=[2, 3, 4])
    limits = partial(fit.fda.confint, "effect", curve="v", values=[2, 3, 4])
    assert (limits(simultaneous=True).upper >= limits().upper).all()
    assert abs(found.effect.diff("value", 2)).max() < 1e-9
    assert not found.support.any()


@three
def test_results_have_units(model):
    data = sample()
    data.y.attrs["units"] = data.u.attrs["units"] = "kg"
    data.v.attrs.update(units="mm", long_name="rainfall")
    found = model(data, Smooth("v")).fda.effect("v")
    assert found.effect.units == found.effect_se.units == "kg"
    assert found.value.attrs == {"long_name": "rainfall", "units": "mm"}
    assert found.support.all()


def test_arrays_names_and_coordinates_are_the_same():
    data = sample()
    expected = THREE["plfm"](data, Smooth("v", by="group")).fda.predict(data)
    y = data.y.assign_coords(v=data.v, group=data.group)
    for term in (Smooth(data.v, by=data.group), Smooth("v", by="group")):
        fit = xfda.plfm(y, data.x, covariates=[data.z, term])
        assert_same(xfda.predict(fit, [data.x, data.z, data.v, data.group]), expected)
        assert_same(xfda.predict(fit, [data.group, data.v, data.x, data.z]), expected)


@three
@pytest.mark.parametrize("df", [None, 3])
def test_samples_without_the_variable_are_dropped(model, df):
    data = sample()
    holed = data.assign(v=data.v.where(data.sample >= 5))
    term = Smooth("v", df=df, n_basis=None if df else 12)
    fit, rest = model(holed, term), model(data.isel(sample=slice(5, None)), term)
    assert fit.n_dropped == 5
    assert_same(fit.fda.predict(holed), rest.fda.predict(data).where(holed.v.notnull()))
    assert_same(fit.fda.effect("v").effect_se, rest.fda.effect("v").effect_se)


@three
def test_two_values_give_their_difference_and_one_gives_nothing(model):
    data = sample()
    data["v"] = 1.0 * (data.v > 0.5)
    found = model(data, Smooth("v")).fda.effect("v", values=[0, 1]).effect.diff("value")
    assert_same(found.squeeze("value"), model(data, "v").coef.sel(term="v"), 0.15)
    with pytest.raises(ValueError, match=r"s\(v\).*distinct values.*df"):
        model(data, Smooth("v", df=4))
    with pytest.raises(ValueError, match=r"s\(v\).* constant"):
        model(data.assign(v=1 + 0 * data.v), Smooth("v"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Smooth(["v", "r", "dose"]), "one variable or a list of two"),
        (lambda: Smooth("v", df=0), "df must be a whole number"),
        (lambda: Smooth("v", df=2.5), "df must be a whole number"),
        (lambda: Smooth("v", df=3, n_basis=9), "Give one"),
        (lambda: Smooth(["v", "r"], period=1), "a value for each variable"),
        (lambda: Smooth("v", period=-1), "positive length"),
        (lambda: Smooth("v", period="1D"), "must be a number.*'v'"),
        (lambda: Smooth("group"), "categorical.*by="),
        (lambda: Smooth("rain"), "no variable or coordinate 'rain'"),
        (lambda: Smooth("x"), "varies along the grid dim"),
        (lambda: Smooth("v", by="date"), "'date' must hold real numbers"),
        (lambda: Smooth("v", by=["group", "dose"]), "by= takes one variable"),
        (lambda: Smooth("v", by="value"), "'value'.*Rename"),
        (lambda: Smooth("v", df=100), "Too few samples"),
        (lambda: Smooth("z", df=3), r"s\(z\).*collinear"),
    ],
)
def test_bad_declarations_are_refused(make, message):
    data = sample()
    data = data.assign(date=("sample", xr.date_range("2001", periods=90)), value=data.group)
    with pytest.raises(ValueError, match=message):
        THREE["plfm"](data, make())


@three
@pytest.mark.parametrize("df", [None, 40])
def test_too_many_levels_are_refused_before_reading_the_curves(model, df, no_compute):
    data = sample(600)
    data = data.assign(site=(data.sample % 150).astype(str), x=data.x.chunk())
    with no_compute(), pytest.raises(ValueError, match=r"the limit is.*levels"):
        model(data, Smooth("v", by="site", df=df))


@three
def test_a_covariate_with_a_dim_of_its_own_is_refused(model):
    data = sample()
    data["basis"] = data.v ** xr.DataArray([1, 2, 3], dims="k")
    with pytest.raises(ValueError, match=r"list\(da.transpose\('k', ...\)\).*broadcast_like"):
        model(data, "basis")
    assert model(data, *list(data.basis.transpose("k", ...))).status.ndim == 0


@three
def test_bad_questions_are_refused(model):
    data = sample()
    fit = model(data, Smooth(["v", "r"]))
    with pytest.raises(ValueError, match="'v:r'"):
        fit.fda.effect("v")
    for values in (0.5, [0.1, 0.2, 0.3]):
        with pytest.raises(ValueError, match="as a pair"):
            fit.fda.effect("v:r", values=values)
    with pytest.raises(ValueError, match="'r'"):
        fit.fda.predict(data.drop_vars("r"))
    with pytest.raises(ValueError, match="held numbers"):
        fit.fda.effect("v:r", values=[np.datetime64("2001")] * 2)
