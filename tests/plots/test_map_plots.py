"""Plots of results on grids of two dims."""

import numpy as np
import pytest
import xarray as xr

from tests.models.test_maps import MAP, ocean, western

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


def shown(ax):
    return ax.collections[0].get_array().filled(np.nan)


def test_a_slope_is_upright_whole_and_dotted_where_clear():
    data = ocean(lon=np.arange(150.0, 220, 10))
    fit = western(data).isel(lat=slice(None, None, -1)).fda.plfm("y", "sst", dim=MAP[::-1])
    ax = fit.fda.plot.slope().axes[0]
    plain = data.fda.plfm("y", "sst", dim=MAP)
    np.testing.assert_allclose(shown(ax), plain.fda.slope().slope, rtol=1e-4)
    assert ax.get_xlim() == (145, 215)
    limits = plain.fda.confint("slope")
    assert len(ax.lines[0].get_xdata()) == (limits.lower * limits.upper > 0).sum() > 0


def test_a_mode_is_the_change_for_one_standard_deviation():
    fit = ocean().sst.fda.fpca(MAP, n_components=2)
    change = (fit.eigenfunctions * fit.eigenvalues**0.5).sel(component=2)
    np.testing.assert_allclose(shown(fit.fda.plot.modes(2).axes[0]), change)


def test_the_overviews_hold_maps():
    data = ocean()
    data["rain"] = data.sst * data.pattern + np.random.default_rng(0).normal(size=data.sst.shape)
    fit = data.fda.concurrent_ridge("rain", "sst", dim=MAP)
    axes = fit.fda.plot().axes
    np.testing.assert_allclose(shown(axes[1]), fit.coef.sel(term="sst"))
    np.testing.assert_allclose(shown(axes[2]), fit.r2)
    fit = data.fda.plafm("y", "sst", dim=MAP)
    np.testing.assert_allclose(shown(fit.fda.plot().axes[2]), fit.fda.slope().slope)


def test_a_regression_of_maps_on_numbers_has_no_selection_curve():
    fit = ocean().fda.concurrent_ridge("sst", "y", dim=MAP)
    with pytest.raises(ValueError, match="only curves are penalised"):
        fit.fda.plot.selection()


@pytest.mark.parametrize("lon", [[350, 355, 0, 5], [170, 175, -180, -175]])
def test_cells_across_the_seam_are_drawn_in_one_piece(lon):
    rng = np.random.default_rng(0)
    coords = {"lat": [0, 5], "lon": lon, "year": range(30), "t": range(6)}
    x = xr.DataArray(rng.normal(size=(2, 4, 30, 6)), coords)
    y = x.integrate("t") * xr.DataArray([1, 2, 3, 4], {"lon": lon})
    data = xr.Dataset({"x": x, "y": y + rng.normal(0, 0.01, y.shape)})
    ax = data.fda.plfm("y", "x", sample_dims="year").fda.plot.cells().axes[0]
    assert ax.get_xlim() == (lon[0] - 2.5, lon[0] + 17.5)
    np.testing.assert_allclose(shown(ax), [[5, 10, 15, 20]] * 2, rtol=0.01)
