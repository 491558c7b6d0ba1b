import dask
import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from xfda.curves.regridding import regrid

GRID = np.array([5, -1, 0, 2.5, 9, 7.25, 12])


def one_by_one(points, values, grid):
    curves = np.full((len(points), len(grid)), np.nan)
    for curve, x, y in zip(curves, points, values, strict=True):
        seen = np.isfinite(x) & np.isfinite(y)
        if seen.any():
            distinct = np.unique(x[seen])
            means = [y[seen & (x == point)].mean() for point in distinct]
            curve[:] = np.interp(grid, distinct, means, left=np.nan, right=np.nan)
    return curves


@pytest.fixture
def casts():
    """Unsorted depths with ties and gaps; some casts have one observation or none."""
    rng = np.random.default_rng(0)
    depth, heat = rng.integers(10, size=(200, 6)).astype(float), rng.normal(size=(200, 6))
    depth[rng.random(depth.shape) < 0.3] = np.nan
    heat[rng.random(heat.shape) < 0.3] = np.nan
    dims = ("cast", "level")
    return xr.Dataset(
        {"depth": (dims, depth, {"units": "m"}), "heat": (dims, heat, {"units": "K"}), "ship": 1}
    )


def test_equals_a_loop_over_curves(casts, monkeypatch):
    monkeypatch.setattr("xfda.numerics.curves.regridding._BLOCK_SIZE", 100)
    casts.heat.encoding = {"dtype": "int16", "scale_factor": 0.1}
    before = casts.copy(deep=True)
    result = regrid(casts, coord="depth", dim="level", grid=GRID)
    assert_allclose(result.heat, one_by_one(casts.depth.values, casts.heat.values, GRID))
    assert result.heat.dims == ("cast", "depth")
    assert_array_equal(result.depth, GRID)
    assert (result.heat.units, result.depth.units, result.ship) == ("K", "m", 1)
    assert not result.heat.encoding
    xr.testing.assert_identical(casts, before)


def test_lazy_transposed_and_array_inputs_agree(casts):
    expected = regrid(casts, coord="depth", dim="level", grid=GRID).heat
    heat, depth = casts.heat.T.chunk(cast=70, level=4), casts.depth.chunk(cast=50, level=2)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = regrid(heat, coord=depth, dim="level", grid=GRID)
    xr.testing.assert_identical(lazy.compute(), expected.T)


def test_shared_descending_float32_coordinate_reaches_both_ends():
    curves = xr.DataArray([[3, 2, 1]], dims=("n", "p"), coords={"p": np.float32([0.7, 0.4, 0.1])})
    result = regrid(curves, coord="p", dim="p", grid=[0.1, 0.25, 0.7, 0.71])
    assert_allclose(result, [[1, 1.5, 3, np.nan]])


def test_pint_units_become_attributes():
    heat = xr.DataArray(pint.Quantity(np.array([1.0, 3.0]), "kelvin"), coords={"z": [0, 2]})
    result = regrid(heat, coord="z", dim="z", grid=[1])
    assert (result.item(), result.units) == (2, "kelvin")


def test_dates_as_points():
    when = np.array([["2020-01-01", "NaT", "2020-01-05"]], "datetime64[ns]")
    weight = xr.DataArray([[0, 9, 4]], dims=("n", "visit"), coords={"when": (("n", "visit"), when)})
    grid = np.arange("2020-01-03", "2020-01-07", dtype="datetime64[D]")
    assert_allclose(regrid(weight, coord="when", dim="visit", grid=grid), [[2, 3, 4, np.nan]])


def test_flags_and_text_take_the_nearest_observation():
    cast = xr.Dataset(
        {
            "depth": ("level", [10, 0]),
            "flag": ("level", [4, 1], {"flag_values": [1, 4]}),
            "note": ("level", ["bad", "good"]),
        }
    )
    result = regrid(cast, coord="depth", dim="level", grid=[4, 6, 11])
    assert_array_equal(result.flag, [1, 4, result.flag.attrs["_FillValue"]])
    assert_array_equal(result.note, ["good", "bad", ""])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coord": "z"}, r"\['depth', 'heat'\]"),
        ({"coord": "ship"}, "does not vary along 'level'"),
        ({"coord": xr.DataArray(np.arange(6), dims="level")}, "rename"),
        ({"dim": "z"}, "The dims are"),
        ({"grid": 50}, "points themselves"),
        ({"grid": [1, 1]}, "repeated"),
        ({"grid": [1, np.nan]}, "missing"),
        ({"grid": np.array(["2020"], "datetime64[s]")}, "'depth' holds float64"),
    ],
)
def test_errors_name_the_cause(casts, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regrid(casts, **{"coord": "depth", "dim": "level", "grid": GRID, **options})


@pytest.mark.parametrize("filename", ["5900865_prof.nc", "2901780_prof.nc"])
def test_argo_floats(shared_data, filename, tmp_path):
    argo = xr.load_dataset(shared_data / "wild" / filename)
    grid = np.arange(0, 2100, 25)
    result = regrid(argo, coord="PRES", dim="N_LEVELS", grid=grid)
    valid = [
        v.where((v >= v.valid_min) & (v <= v.valid_max)).values for v in (argo.PRES, argo.TEMP)
    ]
    assert_allclose(result.TEMP, one_by_one(*valid, grid), atol=1e-4)
    assert result.data_vars.keys() == argo.data_vars.keys() - {"PRES"}
    result.to_netcdf(tmp_path / "argo.nc")
