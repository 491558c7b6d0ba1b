"""What `fold`, `regrid` and `from_ragged` make of a file's conventions."""

import netCDF4
import numpy as np
import pint
import pytest
import xarray as xr
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

import xfda
from xfda.inputs.arrays import Named

IDS = 2**60 + np.arange(5)
FLAGS = {"flag_masks": np.int8([1, 2]), "flag_meanings": "cloud ice"}


def in_two_rows(how, ds):
    """The five values along "obs" as rows of three and two."""
    if how == "fold":
        hours = np.array([0, 8, 16, 24, 32], "m8[h]") + np.datetime64("2001-01-01", "s")
        return xfda.fold(ds.assign_coords(time=("obs", hours)), by="day")
    ds = ds.assign(n=("cast", [3, 2], {"sample_dimension": "obs"}), z=("obs", [0.0, 1, 2, 0, 1]))
    rows = xfda.from_ragged(ds)
    return rows if how == "ragged" else xfda.regrid(rows, coord="z", dim="obs", grid=[0, 1, 2])


each_way = pytest.mark.parametrize("how", ["fold", "ragged", "regrid"])


@each_way
@pytest.mark.parametrize("chunks", [None, {}])
def test_netcdf4_reads_a_saved_result_as_it_read_the_input(how, chunks, tmp_path):
    packing = {"scale_factor": 0.5, "add_offset": 280.0, "valid_range": np.int16([-10, 10])}
    xr.Dataset(
        {
            "heat": ("obs", np.int16([0, 2, 11, 4, 6]), packing),
            "mean": ("other", np.int16([2, -11]), packing),
            "id": ("obs", IDS, {"cf_role": "profile_id"}),
            "flag": ("obs", np.int8([0, 1, 2, 3, 0]), FLAGS),
            "filled": ("obs", np.int8([0, 9, 2, 3, 0]), FLAGS | {"_FillValue": np.int8(9)}),
        }
    ).to_netcdf(tmp_path / "in.nc")
    with xr.open_dataset(tmp_path / "in.nc", chunks=chunks) as ds:
        result = in_two_rows(how, ds)
        result.to_netcdf(tmp_path / "out.nc")
        assert_array_equal(Named.of(result.flag, "").array, [[0, 1, 2], [3, 0, nan]])
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert_allclose(file["heat"][:].filled(nan), [[280, 281, nan], [282, 283, nan]])
        assert_allclose(file["mean"][:].filled(nan), [281, nan])
        assert file["id"][:].compressed().tolist() == IDS.tolist()
        assert file["flag"][:].tolist() == [[0, 1, 2], [3, 0, None]]
        assert file["filled"][:].tolist() == [[0, None, 2], [3, 0, None]]
        assert file["flag"].dtype == file["filled"].dtype == np.int8


@each_way
def test_large_integers_are_never_rounded(how):
    ds = xr.Dataset({"id": ("obs", IDS)})
    assert in_two_rows(how, ds).id.values.ravel()[:5].tolist() == IDS.tolist()
    with pytest.raises(ValueError, match="'id' has integers too large"):
        in_two_rows(how, ds.chunk()).compute()


def test_a_gap_is_no_possible_flag():
    attrs = {"flag_masks": np.uint8(2 ** np.arange(8))}
    found = in_two_rows("ragged", xr.Dataset({"f": ("obs", np.uint8([255, 0, 1, 2, 3]), attrs)})).f
    assert found[1, 2] == found.attrs["_FillValue"] > 255
    assert found.dtype == found.flag_masks.dtype


@pytest.mark.parametrize("place", ["attrs", "encoding"])
def test_regrid_leaves_out_cell_bounds(place):
    ds = xr.Dataset(
        {"v": ("z", [1.0, 3]), "edges": (("z", "side"), [[0, 2], [2, 4]])}, {"z": [1, 3]}
    )
    getattr(ds.z, place)["bounds"] = "edges"
    found = xfda.regrid(ds, coord="z", dim="z", grid=[2])
    xr.testing.assert_identical(found, xr.Dataset({"v": ("z", [2.0])}, {"z": [2]}))


@pytest.mark.parametrize(
    "in_units",
    [pint.Quantity, lambda points, units: xr.DataArray(points, attrs={"units": units})],
)
@pytest.mark.parametrize(
    "read_at",
    [
        lambda v, grid: xfda.regrid(v, coord="z", dim="z", grid=grid),
        lambda v, grid: xfda.smooth(v, "z", grid=grid),
    ],
)
def test_the_units_of_a_given_grid_count(in_units, read_at):
    line = xr.DataArray([0.0, 1, 2], {"z": ("z", [0, 1000, 2000], {"units": "m"})})
    assert_allclose(read_at(line, in_units(np.array([500]), "meter")), [0.5])
    with pytest.raises(ValueError, match="has units 'kilometer', where 'm' is expected"):
        read_at(line, in_units(np.array([0.5]), "kilometer"))
