import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import xfda
from tests.factories import MODELS, additive, assert_same, concurrent, curves, quantile
from xfda.kernels import Gaussian


def save_and_open(data, path):
    if path.suffix == ".nc":
        data.to_netcdf(path)
        return xr.open_dataset(path, cache=False)
    data.to_zarr(path)
    return xr.open_zarr(path)


def paper(data):
    return additive(data, covariates=None, kernel=Gaussian(1, 1), lam="gcv", intercept=False)


def outputs(model, fit, data):
    fda = fit.fda
    found = [
        fda.predict(data).to_dataset(),
        fda.residuals(data).to_dataset(),
        fda.predict_interval(data, kind="mean" if model is quantile else "observation"),
        fda.slope(),
        fda.confint(simultaneous=True),
    ]
    if "p_nonlinear" in fit:
        found += [fda.effect(), fda.extrapolation(data).to_dataset()]
    return found


@pytest.mark.parametrize("model", [*MODELS, paper])
@pytest.mark.parametrize("cells", [0, 2])
@pytest.mark.parametrize("name", ["fit.nc", "fit.zarr"])
@pytest.mark.slow
def test_a_reopened_fit_does_all_that_the_fresh_one_does(model, cells, name, tmp_path):
    data = curves(30, 9, cells=cells).isel(t=slice(None, None, -1))
    fit = model(data)
    with save_and_open(fit, tmp_path / name) as saved:
        for found, expected in zip(
            outputs(model, saved, data), outputs(model, fit, data), strict=True
        ):
            xr.testing.assert_identical(found, expected)
            assert not any(variable.encoding for variable in found.variables.values())
            assert all("long_name" in variable.attrs for variable in found.data_vars.values())
        assert repr(saved.fda.summary()) == repr(fit.fda.summary())


def test_a_fit_predicts_in_another_process(tmp_path):
    meat = xfda.datasets.load_tecator()
    fit = meat.fda.plafm("fat", "absorbance")
    fit.to_netcdf(tmp_path / "fit.nc")
    code = (
        "import xarray, xfda; fit = xarray.load_dataset('fit.nc');"
        "print(fit.fda.predict(xfda.datasets.load_tecator()).sum().item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert float(printed) == pytest.approx(fit.fda.predict(meat).sum())


@pytest.mark.parametrize("model", MODELS)
def test_results_from_packed_input_keep_their_values_when_saved(model, tmp_path):
    data = curves().drop_vars("group")
    shifted = data[["x", "y", "u", "z"]] + 280
    packing = {
        "dtype": "int16",
        "scale_factor": np.float32(1e-3),
        "add_offset": np.float32(280),
        "_FillValue": -32768,
    }
    data.assign(shifted).to_netcdf(tmp_path / "packed.nc", encoding=dict.fromkeys(shifted, packing))
    with xr.open_dataset(tmp_path / "packed.nc") as packed:
        fit = model(packed)
        found = xr.Dataset(
            {"residual": fit.fda.residuals(packed), "fitted": fit.fda.predict(packed)}
        )
        assert_same(found.fitted, model(packed.load().astype(float)).fda.predict(packed))
    with save_and_open(found, tmp_path / "found.nc") as saved:
        xr.testing.assert_identical(saved, found)


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_is_plain_and_no_larger_for_more_samples(model):
    small, large = model(curves(400)), model(curves(2000))
    assert small.nbytes == large.nbytes
    assert small.attrs["xfda_format"] == 2
    for attrs in (small.attrs, *(variable.attrs for variable in small.variables.values())):
        assert all(type(attrs[name]) in (str, int) for name in attrs.keys() - {"flag_values"})


@pytest.mark.parametrize("model", MODELS)
def test_fits_can_be_concatenated_transposed_and_sorted(model):
    data = curves(cells=2)
    fits = [model(data.sel(lat=lat)) for lat in data.lat]
    joined = xr.concat(fits, "lat", data_vars="all").transpose().sortby("t", ascending=False)
    assert_same(joined.fda.predict(data), model(data).fda.predict(data))
    expected = model(data).fda.slope().slope
    assert_same(joined.fda.slope().slope.reindex_like(expected), expected)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda fit: curves(), r"not an xfda fit.*plafm returned"),
        (lambda fit: fit.assign_attrs(xfda_format=3), r"xfda_format 3.*Upgrade xfda"),
        (lambda fit: fit.sortby("term", ascending=False), r"labels along 'term' should be"),
        (lambda fit: fit.drop_vars("sigma"), r"lacks its variable 'sigma'"),
        (lambda fit: fit.isel(t=slice(5)), r"21 entries along 't'.*only cells may be selected"),
    ],
)
@pytest.mark.parametrize("model", [additive, concurrent])
def test_what_is_not_a_whole_fit_is_refused(model, damage, message):
    with pytest.raises(ValueError, match=message):
        damage(model(curves())).fda.predict(curves())
