import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from xfda.curves.skfda_bridge import from_skfda, to_skfda

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def skfda():
    return pytest.importorskip("skfda")


@pytest.fixture
def lines():
    depth = np.array([200.0, 100, 50, 10, 0])
    coords = {"cast": ["a", "b"], "depth": depth}
    return xr.DataArray(np.outer([1, 2], depth), coords, name="heat")


@pytest.mark.usefixtures("skfda")
def test_values_and_names_cross_both_ways(lines):
    fdata = to_skfda(lines, "depth")
    assert_allclose(fdata([30])[:, 0, 0], [30, 60])
    back = from_skfda(fdata)
    xr.testing.assert_equal(back, lines.sortby("depth").rename(cast="sample"))
    assert back.name == "heat"
    assert_allclose(from_skfda(fdata.derivative(), like=lines), [[1] * 5, [2] * 5])


@pytest.mark.usefixtures("skfda")
@pytest.mark.parametrize("period", [None, "24h"])
def test_like_restores_dims_dates_and_gaps(period):
    times = xr.date_range("2000-01-01", periods=4, freq="6h")
    x = xr.DataArray(np.arange(24.0).reshape(2, 4, 3), {"time": times}, ("lat", "time", "lon"))
    x[1, 2, 0] = np.nan
    fdata = to_skfda(x.chunk(lon=1), "time", period=period)
    assert_array_equal(fdata.grid_points[0], [0, 6, 12, 18, 24][: 5 if period else 4])
    xr.testing.assert_equal(from_skfda(fdata, like=x), x)


def test_a_basis_is_evaluated_on_the_grid(skfda, lines):
    basis = skfda.representation.basis.MonomialBasis(domain_range=(0, 200), n_basis=2)
    fdata = skfda.FDataBasis(basis, [[0, 1], [0, 2]])
    xr.testing.assert_allclose(from_skfda(fdata, like=lines), lines)
    alone = from_skfda(fdata)
    assert_allclose(alone[1], 2 * alone.t)


def test_several_values_at_a_point_gain_a_dim(skfda):
    values = np.arange(12.0).reshape(2, 3, 2)
    found = from_skfda(skfda.FDataGrid(values, [0, 1, 2], coordinate_names=["hip", "knee"]))
    assert_array_equal(found.sel(coordinate="knee"), values[..., 1])


def test_errors_name_the_cause(skfda, lines):
    with pytest.raises(TypeError, match="not ndarray"):
        from_skfda(lines.values)
    with pytest.raises(ValueError, match="2 arguments"):
        from_skfda(skfda.FDataGrid(np.ones((1, 2, 2)), [[0, 1], [0, 1]]))
    with pytest.raises(ValueError, match="There are 1 curve"):
        from_skfda(to_skfda(lines[0]), like=lines)
    with pytest.raises(ValueError, match="beyond the curves' domain"):
        from_skfda(to_skfda(lines[:, 1:], "depth"), like=lines)


def test_says_how_to_install(monkeypatch, lines):
    monkeypatch.setitem(sys.modules, "skfda", None)
    with pytest.raises(ModuleNotFoundError, match="pip install scikit-fda"):
        to_skfda(lines, "depth")


@pytest.mark.usefixtures("skfda")
@pytest.mark.parametrize("part", [slice(1, None), slice(5, 10), slice(2)])
@pytest.mark.parametrize("durations", [False, True])
def test_a_part_of_a_time_grid_cannot_be_placed(part, durations):
    times = xr.date_range("2000-01-01", periods=20)
    x = xr.DataArray(np.arange(20.0), {"time": times - times[0] if durations else times})
    with pytest.raises(ValueError, match="unknown which times"):
        from_skfda(to_skfda(x, "time"), like=x[part])
    xr.testing.assert_equal(from_skfda(to_skfda(x, "time"), like=x[::19]), x[::19])
