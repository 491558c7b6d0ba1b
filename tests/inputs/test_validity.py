import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr

import xfda
from tests.factories import additive, assert_same, concurrent, curves
from xfda.inputs.arrays import Named

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STORED = {
    "range": ("f4", {"valid_range": np.float32([-50, 90])}),
    "minimum": ("f8", {"valid_min": -70.0}),
    "maximum of integers": ("i2", {"valid_max": np.int16(100)}),
    "packed": ("i2", {"valid_range": np.int16([-90, 77]), "scale_factor": np.float32(0.1)}),
    "packed downwards": (
        "i2",
        {"valid_min": np.int16(-7), "scale_factor": -0.3, "add_offset": 280.0},
    ),
    "unsigned": ("i1", {"valid_range": np.int8([5, -56]), "_Unsigned": "true"}),
}
OPENERS = [xr.load_dataset, xr.open_dataset, lambda path: xr.open_dataset(path, chunks={"i": 50})]


def written(path, dtype, attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("i", 241)
        variable = file.createVariable("x", dtype, "i")
        variable[:] = np.arange(-120, 121)
        variable.setncatts(attrs)
    return path


def as_read(array):
    return Named.of(array, "x").array


@pytest.mark.parametrize("kind", STORED)
def test_values_are_missing_where_netcdf4_masks_them(kind, tmp_path):
    if kind == "unsigned" and netCDF4.__version__.startswith(("1.6", "1.7.1", "1.7.2")):
        pytest.skip("this netCDF4 cannot read unsigned bytes under NumPy 2")
    path = written(tmp_path / "x.nc", *STORED[kind])
    with netCDF4.Dataset(path) as file:
        expected = file["x"][:].astype(float).filled(np.nan)
    assert 0 < np.isnan(expected).sum() < 120
    for opener in OPENERS:
        with opener(path) as ds:
            np.testing.assert_allclose(as_read(ds.x), expected, 1e-6)


def test_a_packed_file_may_give_its_range_in_real_units(tmp_path):
    attrs = {"valid_range": np.float32([270, 290]), "scale_factor": 0.1, "add_offset": 280.0}
    found = as_read(xr.load_dataset(written(tmp_path / "x.nc", "i2", attrs)).x)
    np.testing.assert_allclose(found.dropna("i"), np.linspace(270, 290, 201))


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x + 273.15,
        lambda x: x - x.mean(),
        lambda x: x * 1.8,
        lambda x: x - 8,
        lambda x: (x + 273.15)[:1, 0],
    ],
)
def test_a_stale_range_masks_nothing(convert, chunked):
    x = 15 + 3 * curves().x
    x = convert(x.chunk(sample=7) if chunked else x).assign_attrs(valid_range=[0.0, 40.0])
    assert ((x < 0) | (x > 40)).any()
    np.testing.assert_array_equal(as_read(x), x)


def test_a_conversion_in_place_makes_a_range_stale(tmp_path):
    ds = xr.load_dataset(written(tmp_path / "x.nc", *STORED["range"]))
    ds["x"] += 273.15
    assert as_read(ds.x).notnull().all()


def spoiled():
    data, clean = curves(), curves()
    for name, place in {"x": (3, 5), "u": (4, 6), "y": 7, "z": 9, "w": 11}.items():
        data[name][place], clean[name][place] = 25, np.nan
        data[name].attrs["valid_range"] = [-20.0, 20.0]
    return data, clean


@pytest.mark.parametrize("source", ["memory", "file", "dask"])
@pytest.mark.parametrize(
    "result",
    [
        lambda d: additive(d, weights="w").fda.residuals(d),
        lambda d: concurrent(d).fda.predict(d),
        lambda d: xfda.smooth(d.x, "t"),
        lambda d: xfda.outliers(d.x, "t").shape_score,
    ],
)
def test_every_input_is_masked(result, source, tmp_path):
    data, clean = spoiled()
    data.to_netcdf(tmp_path / "data.nc")
    with xr.open_dataset(tmp_path / "data.nc") as file:
        given = {"memory": data, "file": file, "dask": data.chunk(sample=20)}[source]
        np.testing.assert_allclose(result(given), result(clean), 1e-5, 1e-6)


def test_masking_reads_nothing(tmp_path):
    data, clean = spoiled()
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        lazy = as_read(data.x.chunk(sample=5))
    assert_same(lazy.fillna(0), clean.x.fillna(0))
    data.to_netcdf(tmp_path / "data.nc")
    with xr.open_dataset(tmp_path / "data.nc") as file:
        found = as_read(file.x)
        assert found[3, 5].isnull()
        assert not found.variable._in_memory
        assert not file.x.variable._in_memory
