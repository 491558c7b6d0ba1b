"""Labels, names, dtypes and units; and errors that name the variable and the remedy."""

import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr

import xfda
from tests.factories import additive, assert_same, assert_same_fit, concurrent, curves

both = pytest.mark.parametrize("model", [additive, concurrent])


def reopened(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    return xr.load_dataset(tmp_path / "fit.nc")


def test_functions_and_both_accessors_agree():
    data = curves()
    fit = xfda.plafm(data.y, data.x, covariates=data.z)
    xr.testing.assert_identical(data.fda.plafm("y", "x", covariates="z"), fit)
    xr.testing.assert_identical(data.set_coords("z").y.fda.plafm([data.x], covariates="z"), fit)
    expected = xfda.predict(fit, data)
    for new in (
        [data.z, data.x],
        data.set_coords("z").x,
        [data.x.rename(None), data.z.rename(None)],
    ):
        assert_same(fit.fda.predict(new), expected, 0)
    assert_same(fit.fda.residuals([data.y, data.x, data.z]), data.y - expected)


def test_unnamed_and_repeated_names_work():
    data = curves()
    x, covariates = data.x.rename(None), [data.z, data.z**2, data.w.rename(None)]
    fit = xfda.plafm(data.y.rename(None), x, covariates=covariates)
    assert fit.term.values.tolist() == ["intercept", "z", "z_2", "covariate"]
    named = additive(data.assign(square=data.z**2), covariates=["z", "square", "w"])
    assert_same(fit.fda.predict([x, *covariates]), named.fda.predict(data.assign(square=data.z**2)))


def test_the_same_labels_in_another_order_are_lined_up():
    data = curves()
    assert_same_fit(xfda.plafm(data.y, data.x[::-1]), xfda.plafm(data.y, data.x))


@both
def test_duplicate_labels_work_by_position(model):
    data = curves()
    repeated = data.assign_coords(sample=np.arange(60) // 3)
    assert_same(model(repeated).fda.predict(repeated), model(data).fda.predict(data).values)


@both
def test_later_dates_are_predicted_with_their_own_labels(model):
    data = curves(499).assign_coords(sample=xr.date_range("2020", periods=499))
    new = data.isel(sample=slice(300, None))
    predicted = model(data.isel(sample=slice(300))).fda.predict(new)
    assert predicted.indexes["sample"].equals(new.indexes["sample"])
    assert np.isfinite(predicted).all()


@pytest.mark.parametrize("dtype", ["category", "string", object, "S1", np.dtypes.StringDType()])
def test_every_kind_of_string_is_categorical(dtype, tmp_path):
    data = curves()
    values = data.group.values
    values = pd.array(values, dtype) if dtype in ("category", "string") else values.astype(dtype)
    changed = data.assign(group=("sample", values))
    fit = reopened(additive(changed, covariates="group"), tmp_path)
    assert fit.term.values.tolist() == ["intercept", "group[b]", "group[c]"]
    assert_same(
        fit.fda.predict(changed), additive(data, covariates="group").fda.predict(data.chunk())
    )


def test_a_categorical_keeps_its_order_and_nullable_numbers_are_numbers():
    data = curves()
    data["level"] = "sample", pd.Categorical(np.arange(60) % 3, [7, 2, 1, 0])
    data["count"] = "sample", pd.array([None, *range(59)], "Int64")
    fit = additive(data, covariates=["level", "count"])
    assert fit.term.values.tolist() == ["intercept", "level[1]", "level[0]", "count"]
    assert fit.n_dropped == 1


def test_a_level_seen_only_in_dropped_samples_gets_no_term():
    data = curves()
    fit = additive(data.assign(y=data.y.where(data.group != "a")), covariates="group")
    assert fit.term.values.tolist() == ["intercept", "group[c]"]


@both
@pytest.mark.parametrize("index", ["multi", "categorical", "interval", "time zone", "string"])
def test_cells_with_any_labels_can_be_saved(model, index, tmp_path):
    data = curves(30, 9, cells=2)
    labels = {
        "categorical": pd.CategoricalIndex(["north", "south"]),
        "interval": pd.interval_range(0, 2),
        "time zone": pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
        "string": ["x", "longer"],
    }
    data = (
        data.expand_dims(lon=[5]).stack(site=["lat", "lon"])
        if index == "multi"
        else data.assign_coords(lat=labels[index])
    )
    fit = model(data)
    assert_same(reopened(fit, tmp_path).fda.predict(data), fit.fda.predict(data).values)


@pytest.mark.parametrize("name", ["a/b", "air temperature", " température (°C)", "coef", "<b>"])
def test_odd_variable_names_survive(name, tmp_path):
    data = curves().rename(x=name, z=f"{name}!", t="longueur d'onde é")
    fit = reopened(data.fda.plafm("y", name, covariates=f"{name}!"), tmp_path)
    assert_same(fit.fda.predict(data), additive(curves()).fda.predict(curves()))
    assert "<b>!" not in fit.fda.summary()._repr_html_()


@both
def test_pint_quantities_are_unwrapped_and_their_units_checked(model):
    units, plain = pint.UnitRegistry(), curves()
    data = plain.assign(x=plain.x.copy(data=units.Quantity(plain.x.values, "degC")))
    fit = model(data)
    assert_same(fit.fda.predict(data), model(plain).fda.predict(plain))
    with pytest.raises(ValueError, match=r"'x' has units 'kelvin', where 'degree_Celsius'"):
        fit.fda.predict(data.assign(x=data.x.copy(data=data.x.data.to("K"))))


@both
@pytest.mark.parametrize("name", ["x", "z", "t"])
def test_other_units_at_predict_are_an_error(model, name):
    data = curves()
    data[name].attrs["units"] = "degC"
    fit = model(data)
    data[name].attrs["units"] = "K"
    with pytest.raises(ValueError, match=rf"'{name}'.*units 'K', where 'degC'"):
        fit.fda.predict(data)
    del data[name].attrs["units"]
    assert fit.fda.predict(data).notnull().all()


@both
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d.drop_vars("z"), {}, r"no variable or coordinate 'z'.*'x'"),
        (lambda d: d.assign(z=d.z * 0 + 0.1), {}, r"'z' is constant.*Remove"),
        (lambda d: d.isel(sample=slice(3)), {}, r"Too few samples.*3 of 3.*more samples"),
        (lambda d: d.isel(sample=slice(0)), {}, r"Too few samples.*0 of 0"),
        (lambda d: d.assign(w=-d.w), {"weights": "w"}, r"'w' has negative values"),
        (
            lambda d: d.assign(z=("sample", xr.date_range("2000", periods=60))),
            {},
            r"'z' must hold real numbers.*dt.year",
        ),
        (lambda d: d.assign(x=d.x * 1j), {}, r"'x' must hold real numbers"),
        (lambda d: d.expand_dims(term=2), {}, r"dim 'term'.*Rename"),
        (lambda d: d.expand_dims(lam=2), {}, r"dim 'lam'.*Rename"),
        (lambda d: d.expand_dims({"a/b": 2}), {}, r"dim named 'a/b'.*Rename"),
        (lambda d: d, {"sample_dims": "nope"}, r"sample_dims has \['nope'\].*\['sample'\]"),
        (lambda d: d, {"dim": "nope"}, r"no dim 'nope'"),
        (lambda d: d, {"lam": "aic"}, r"lam.*must be one of"),
        (lambda d: d, {"lam": -1}, r"lam must be"),
        (lambda d: d, {"se": "boot"}, r"se must be one of \['robust', 'model'\]"),
        (lambda d: d, {"se": "model", "cluster": "group"}, r"Leave out se= or cluster="),
        (lambda d: d, {"cluster": "x"}, r"'x' varies along the grid"),
        (lambda d: d.assign(w=d.w * 0), {"cluster": "w"}, r"'w' has one label"),
    ],
)
def test_bad_input_is_refused(model, change, options, message):
    with pytest.raises(ValueError, match=message):
        model(change(curves()), **options)


def test_more_bad_input_is_refused():
    data = curves()
    data["twice"] = 2 * data.z + 1
    cases = {
        r"'y' and 'x' have different labels along 'sample'.*xr.align": lambda: xfda.plafm(
            data.y, data.x.assign_coords(sample=data["sample"] + 1)
        ),
        r"'y' has 60 entries along 'sample' and 'x' has 50": lambda: xfda.plafm(
            data.y, data.x[:50]
        ),
        r"'twice' is constant, or collinear with \['intercept', 'z'\]": lambda: additive(
            data, covariates=["z", "twice"]
        ),
        r"'twice' is constant, or collinear": lambda: data.fda.concurrent_ridge(
            "u", ["z", "x", "twice"], dim="t"
        ),
        r"sample_dims= to one or more of \['lat', 'sample'\]": lambda: curves(cells=2).fda.plafm(
            "y", "x"
        ),
        r"Set dim= to one of \['sample', 't'\]": lambda: data.fda.concurrent_ridge("u", "x"),
        r"'x' has no dim left.*concurrent_ridge": lambda: data.fda.plafm("u", "x"),
        r"'x' and 'u' have different grids": lambda: xfda.concurrent_ridge(
            data.u, data.x[:, 1:], dim="t"
        ),
        r"'group' has the unseen level 'c'.*\['a', 'b'\]": lambda: additive(
            data.isel(sample=data.group != "c"), covariates="group"
        ).fda.predict(data),
        r"needs \['x', 'z'\].*without \['z'\]": lambda: additive(data).fda.predict(data.x),
        r"no single cell at lat=.*5": lambda: additive(curves(cells=2)).fda.predict(
            data.assign_coords(lat=5.0)
        ),
        r"'x' and 'u' have different points along 't'.*rename": lambda: xfda.plafm(
            data.y, [data.x, data.u[:, 1:]]
        ),
        r"'x' lies along \['obs'\].*Rename": lambda: xfda.plafm(
            data.y, data.x.rename(sample="obs"), dim="t"
        ),
        r"'w' labels groups.*same in every cell": lambda: additive(curves(cells=2), cluster="w"),
        r"kernel names \['v'\]": lambda: additive(data, kernel={"v": None}),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match=r"'response' must be a DataArray"):
        xfda.plafm(data.y.values, data.x)


def test_predict_takes_the_cells_of_the_data_or_shares_the_data():
    data = curves(cells=3)
    fit = additive(data)
    expected = fit.fda.predict(data)
    xr.testing.assert_allclose(fit.fda.predict(data.isel(lat=[2, 0])), expected.isel(lat=[2, 0]))
    shared = fit.fda.predict(data.isel(lat=1, drop=True))
    assert shared.lat.equals(data.lat)
    assert_same(shared.isel(lat=1), expected[1])
