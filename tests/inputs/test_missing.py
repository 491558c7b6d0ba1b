import numpy as np
import pytest
import xarray as xr

import xfda
from tests.factories import (
    MODELS,
    additive,
    assert_same,
    assert_same_fit,
    concurrent,
    curves,
    smooth_gls,
)


@pytest.mark.parametrize("name", ["y", "z", "group", "w"])
def test_a_sample_without_a_scalar_is_dropped(name):
    data = curves()
    data["group"] = data.group.astype(object)
    data[name][:4] = np.nan
    options = {"covariates": ["z", "group"], "weights": "w"}
    fit = additive(data, **options)
    assert (fit.n_obs, fit.n_dropped) == (56, 4)
    assert_same_fit(fit, additive(data.isel(sample=slice(4, None)), **options))
    assert fit.fda.predict(data).isnull().sum() == (4 if name in ("z", "group") else 0)


def test_missing_responses_on_dates_give_the_same_errors_under_dask():
    data = curves().assign_coords(sample=xr.date_range("2000", periods=60))
    data["y"] = data.y.where(data.group != "a")
    data["w"][:7] = 0
    options = {"covariates": ["z", "group"], "weights": "w"}
    assert_same_fit(additive(data.chunk(sample=25), **options), additive(data, **options))


def test_short_gaps_are_filled():
    data = curves(64, 50)
    complete = additive(data).fda.predict(data)
    for i in range(13):
        data["x"][i, 3 * i : 3 * i + 4] = np.nan
    fit = additive(data)
    assert (fit.n_obs, fit.n_filled, fit.n_dropped) == (64, 13, 0)
    assert "curves filled    13" in repr(fit.fda.summary())
    assert_same(fit.fda.predict(data), complete, 0.01)


def test_the_departure_from_the_mean_curve_is_what_gets_filled():
    data = curves(points=41)
    data["x"] = data.x + 20 * np.sin(5 * data.t)
    fit, mean = additive(data, max_missing=0.3), data.x.mean("sample")
    new = data.isel(sample=[0])
    departure = (new.x - mean).where((data.t < 0.85) & (abs(data.t - 0.3) > 0.04))
    known = departure[0].dropna("t")
    filled = mean + np.interp(data.t, known.t, known)
    assert_same(
        fit.fda.predict(new.assign(x=mean + departure)),
        fit.fda.predict(new.assign(x=filled + 0 * new.x)),
        1e-10,
    )


@pytest.mark.parametrize("chunk", [None, 1, 7])
def test_a_curve_with_a_long_gap_is_dropped_with_one_warning(chunk):
    data = curves(30)
    data["x"][:3, 5:12] = np.nan
    with pytest.warns(UserWarning, match=r"3 sample.*'x'.*max_missing") as caught:
        fit = additive(data if chunk is None else data.chunk(sample=chunk))
    assert [warning.filename.endswith("factories.py") for warning in caught] == [True]
    assert (fit.n_obs, fit.n_dropped) == (27, 3)
    assert_same_fit(fit, additive(data.isel(sample=slice(3, None))))
    assert fit.fda.predict(data).isnull().values.tolist() == [True] * 3 + [False] * 27
    assert additive(data, max_missing={"x": 0.5}).n_filled == 3


def test_a_point_that_no_curve_has_counts_against_none():
    data = curves()
    complete = data.copy(deep=True)
    data["x"][:, 12:] = np.nan
    fit = additive(data)
    assert (fit.n_obs, fit.n_filled, fit.sizes["t"]) == (60, 0, 21)
    assert fit.fda.slope().slope.isnull().sum() == 9
    assert_same(fit.fda.predict(complete), fit.fda.predict(data))


@pytest.mark.filterwarnings("ignore:.*were dropped")
@pytest.mark.parametrize("model", MODELS)
def test_a_year_of_nan_spoils_no_cell(model):
    data = curves(30, cells=3)
    data["x"][:, 7] = np.nan
    assert_same_fit(model(data.chunk(sample=1)), model(data.drop_isel(sample=7)))


@pytest.mark.parametrize("model", [model for model in MODELS if model is not smooth_gls])
@pytest.mark.parametrize("name", ["x", "z", "w"])
@pytest.mark.parametrize(
    ("value", "cause"), [(-np.inf, "infinite"), (9.97e36, "fill value"), (1e30, "fill value")]
)
def test_infinities_and_fill_values_are_errors_that_name_the_variable(model, name, value, cause):
    data = curves()
    data[name] = data[name].astype(np.float32)
    data[name][2], data[name][5] = value, np.nan
    with pytest.raises(ValueError, match=f"'{name}' contains .*{cause}.*NaN"):
        model(data.chunk(sample=20), weights="w")


@pytest.mark.parametrize("model", [xfda.plafm, xfda.plfm])
def test_one_wild_value_hardly_changes_the_error_on_clean_curves(model):
    meat = xfda.datasets.load_tecator()
    train, new = meat.isel(sample=slice(150)).copy(deep=True), meat.isel(sample=slice(150, None))
    clean = model(train.fat, train.absorbance)
    train["absorbance"][20, 40] += 1e6 * train.absorbance.std()
    with pytest.warns(UserWarning, match=r"1 sample.*wild values of 'absorbance'"):
        spoilt = model(train.fat, train.absorbance)
    assert (spoilt.n_obs, spoilt.n_wild, spoilt.sizes) == (149, 1, clean.sizes)
    errors = [np.sqrt((fit.fda.residuals(new) ** 2).mean()) for fit in (clean, spoilt)]
    assert errors[1] < 1.1 * errors[0]


@pytest.mark.parametrize("model", [concurrent, smooth_gls])
@pytest.mark.parametrize("name", ["x", "u"])
def test_a_wild_value_is_a_gap_in_a_concurrent_fit(model, name):
    data = curves(cells=2)
    data[name][0, 5, 7] = np.nan
    expected = model(data)
    data[name][0, 5, 7] = 1e6
    with pytest.warns(UserWarning, match="1 wild value"):
        fit = model(data.chunk(sample=25))
    assert_same_fit(fit, expected)
    assert fit.n_wild_values.values.tolist() == [1, 0]


@pytest.mark.parametrize(("storm", "n_wild"), [(60, 0), (600, 1)])
@pytest.mark.filterwarnings("ignore:.*wild values")
def test_one_real_storm_in_a_desert_does_not_ruin_the_fit(storm, n_wild):
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.random((200, 30)) * (rng.random((200, 30)) < 0.05), dims=["sample", "t"])
    x[7, 20] = storm
    y = x.sum("t") + 0.1 * rng.normal(size=200)
    fit = xfda.plfm(y, x)
    assert fit.n_wild == n_wild
    assert fit.fda.predict(x[7]).item() == pytest.approx(y[7].item(), rel=0.1)


def test_rain_needs_no_larger_basis_and_loses_no_storm():
    rng = np.random.default_rng(0)
    rain = rng.lognormal(0, 1.5, (600, 60)) * (rng.random((600, 60)) < 0.1)
    x = xr.DataArray(rain, dims=["sample", "t"], name="x")
    signal = np.log1p(x).mean("t") * 10
    y = signal + 0.1 * rng.normal(size=600)
    fit = xfda.plafm(y[:400], x[:400])
    assert fit.n_wild == 0
    assert fit.sizes["xfda_feature"] == additive(curves(points=60)).sizes["xfda_feature"]
    assert (fit.fda.predict(x) - signal)[400:].std() < 0.25 * signal.std()
