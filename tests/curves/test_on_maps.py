"""FPCA, norms and products of maps."""

import numpy as np
import pytest
import xarray as xr

import xfda
from tests.models.test_maps import MAP, areas, ocean, western
from xfda.numerics.fpca import leading


def eofs(maps, weights, count):
    """By a direct SVD: the variances, and the modes with Σ weight·mode² = 1."""
    root = np.sqrt(weights.transpose(*maps.dims[1:]).values)
    rows = np.nan_to_num((maps - maps.mean(maps.dims[0])).values * root).reshape(len(maps), -1)
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    modes = vectors[:count].reshape(count, *root.shape) / root
    return values[:count] ** 2 / (len(maps) - 1), np.where(maps[0].isnull(), np.nan, modes)


def assert_same_modes(fit, variances, modes):
    np.testing.assert_allclose(fit.eigenvalues, variances, rtol=1e-10)
    signs = np.sign(np.nansum(fit.eigenfunctions * modes, axis=(1, 2), keepdims=True))
    np.testing.assert_allclose(fit.eigenfunctions, signs * modes, atol=1e-10 * np.nanmax(modes))


@pytest.fixture(scope="module")
def sst():
    return western(ocean(30).sst).isel(lat=slice(None, None, -1))


def test_the_modes_are_area_weighted_eofs(sst, tmp_path):
    fit = sst.chunk(year=7, lon=5).fda.fpca(MAP, n_components=29)
    assert_same_modes(fit, *eofs(sst, areas(sst), 29))
    assert fit.eigenvalues.units == "(K^2) km2"
    fit.to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_dataset(tmp_path / "fit.nc")
    eastern = sst.assign_coords(lon=sst.lon % 360).sortby(MAP).transpose("lon", ...)
    scores = fit.fda.transform(eastern)
    np.testing.assert_allclose(scores.var("year", ddof=1), fit.eigenvalues)
    np.testing.assert_allclose(fit.fda.inverse_transform(scores.chunk(year=9)), sst)


def test_eofs_of_real_fields(shared_data):
    maps = xr.load_dataset(shared_data / "wild" / "sst_ndjfm_anom.nc").sst.astype(float)
    fit = maps.fda.fpca(["latitude", "longitude"], n_components=10)
    named = maps.rename(latitude="lat", longitude="lon")
    named = named.assign_coords(lat=named.lat.astype(float))
    assert_same_modes(fit, *eofs(named, areas(named, (5, 5)).astype(float), 10))


def test_grid_weights_are_kept_with_the_fit(sst):
    weights = (sst.lat + 60) * (sst.lon > -100)
    fit = sst.fda.fpca(MAP, n_components=3, grid_weights=weights)
    inside = {"lon": slice(-99, None)}
    assert_same_modes(fit.sel(inside), *eofs(sst.sel(inside), weights.sel(inside), 3))
    scores = fit.fda.transform(sst)
    np.testing.assert_allclose(scores.var("year", ddof=1), fit.eigenvalues)
    slopes = xr.cov(scores, sst, "year") / fit.eigenvalues
    np.testing.assert_allclose(fit.eigenfunctions, slopes, atol=1e-12)
    line = sst.isel(lat=0)
    summed = line.fda.fpca("lon", n_components=2, grid_weights="sum")
    np.testing.assert_allclose(summed.eigenvalues, np.linalg.eigvalsh(np.cov(line.T))[:-3:-1])


def test_the_errors_of_modes_are_their_spread_over_replicates():
    rng = np.random.default_rng(0)
    spread = np.r_[4, 2, 1, np.full(9, 0.3)][:, None] * np.linalg.qr(rng.normal(size=(12, 12)))[0]
    values = (rng.normal(size=(200, 150, 12)) @ spread).reshape(200, 150, 3, 4)
    maps = xr.DataArray(values, dims=("run", "i", "a", "b"))
    fit = maps.fda.fpca(["a", "b"], sample_dims="i", n_components=2)
    modes = fit.eigenfunctions
    modes = modes * np.sign((modes * modes[0]).sum(["a", "b"]))
    ratio = (fit.eigenfunctions_se**2).mean("run") ** 0.5 / modes.std("run")
    np.testing.assert_allclose(ratio, 1, atol=0.2)
    np.testing.assert_allclose(
        fit.eigenvalues_se.mean("run"), fit.eigenvalues.std("run"), rtol=0.15
    )


@pytest.mark.parametrize("joint", [False, True])
def test_many_maps_get_the_same_modes_in_passes(monkeypatch, joint):
    maps = ocean(300, np.arange(-55, 60, 10.0), np.arange(0, 360, 15.0)).sst
    maps[:9, 8, 3:5] = np.nan
    given = [maps.chunk(year=100), 50 * (maps[::-1] - 290).rename("other") ** 2][: 1 + joint]
    weights = 1.0 * (maps.lat > -50)
    expected = xfda.fpca(given, MAP, n_components=4, grid_weights=weights, max_missing=0.5)
    monkeypatch.setattr(leading, "is_large", lambda *sizes: True)
    found = xfda.fpca(given, MAP, n_components=4, grid_weights=weights, max_missing=0.5)
    for name in (name for name in expected if not name.startswith("xfda")):
        tolerance = (0.1 if "_se" in name else 1e-5) * float(abs(expected[name]).max())
        np.testing.assert_allclose(found[name], expected[name], atol=tolerance, err_msg=name)
    with pytest.raises(ValueError, match="at most 100 modes"):
        xfda.fpca(given, MAP, n_components=101)


def test_the_norm_of_one_is_the_root_of_the_earths_area():
    lat, lon = np.r_[90, 70, 10, -35, -90], np.arange(0, 361, 45)
    one = xr.DataArray(np.ones((5, 9)), {"lat": lat, "lon": lon})
    assert one.fda.norm(MAP) ** 2 == pytest.approx(4 * np.pi * 6371**2)
    assert one.fda.norm(MAP, grid_weights="sum") ** 2 == pytest.approx(45)
    section = one.rename(lat="depth")
    assert section.fda.norm(["depth", "lon"]) ** 2 == pytest.approx(180 * 360)


@pytest.mark.parametrize("gaps", [False, True])
def test_products_leave_out_land(sst, gaps):
    maps = sst[:5].copy()
    if gaps:
        maps[1, 0, :2] = maps[2, :4] = np.nan
    other, area = maps.rename(year="year_2"), areas(sst)
    lost = xr.DataArray(gaps & (np.arange(5) == 2), dims="year")
    kept = lost == lost.rename(year="year_2")
    np.testing.assert_allclose(maps.fda.norm(MAP), (maps**2 * area).sum(MAP) ** 0.5)
    inner = (maps * other * area).sum(MAP).where(kept)
    np.testing.assert_allclose(maps.chunk(year=2, lat=3).fda.inner(dim=MAP), inner)
    distance = (((maps - other) ** 2 * area).sum(MAP) ** 0.5).where(kept)
    np.testing.assert_allclose(maps.fda.distance(maps.sortby("lat"), dim=MAP), distance)


def test_refusals(sst):
    with pytest.raises(ValueError, match="do not take maps"):
        sst.fda.fpca(MAP, method="pace")
    with pytest.raises(ValueError, match="only along the grid"):
        sst.fda.fpca(MAP, grid_weights=sst)


@pytest.mark.parametrize("east", [130, 240])
def test_rows_cut_out_count_as_masked(east):
    coords = {"year": range(9), "lat": range(-60, 70, 10), "lon": range(0, 360, 10)}
    maps = xr.DataArray(np.random.default_rng(0).normal(size=(9, 13, 36)), coords)
    basins = (maps.lon <= 40) | ((maps.lon >= east - 40) & (maps.lon <= east))
    cut, masked = (maps.where(basins & (abs(maps.lat) > 25), drop=drop) for drop in (True, False))
    xr.testing.assert_allclose(cut.fda.norm(MAP), masked.fda.norm(MAP))
    np.testing.assert_allclose(
        cut.fda.fpca(MAP, n_components=2).eigenvalues, eofs(masked, areas(maps, (10, 10)), 2)[0]
    )
