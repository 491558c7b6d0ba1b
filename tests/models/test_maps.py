"""Grids of two dims in the regressions."""

import itertools

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import xfda
from xfda.kernels import Linear
from xfda.numerics.bases.maps import MapDomain
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.screening.gaps import fill_gaps

MAP = ["lat", "lon"]
GLOBE = np.arange(0, 360, 30.0)


def areas(data, step=(20, 30)):
    """Of cells of so many degrees, in km²."""
    height = 2 * np.sin(np.radians(step[0]) / 2) * np.cos(np.radians(data.lat))
    return 6371.0**2 * height * np.radians(step[1]) * xr.ones_like(data.lon)


def ocean(n=80, lat=np.arange(-50, 51, 20.0), lon=GLOBE):  # noqa: B008
    """Maps with some land, and an index that is their area mean under the pattern."""
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(n, len(lat), len(lon)))
    width = len(lat) / 10
    values = gaussian_filter(noise, (0, width, width), mode="wrap")
    values = 290 + values / values.std()
    values[:, 1 : len(lat) // 2, 2 : len(lon) // 3] = np.nan
    data = xr.Dataset({"sst": (("year", *MAP), values, {"units": "K"})}, {"lat": lat, "lon": lon})
    data["pattern"] = np.cos(np.radians(data.lat)) * np.sin(np.radians(data.lon))
    signal = ((data.sst - 290) * data.pattern).weighted(np.cos(np.radians(data.lat))).mean(MAP)
    data["y"] = signal + 0.2 * float(signal.std()) * xr.DataArray(rng.normal(size=n), dims="year")
    data.y.attrs = {"units": "mm"}
    return data


def western(data):
    return data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon")


@pytest.fixture(scope="module")
def data():
    return ocean()


@pytest.fixture(scope="module")
def fit(data):
    return data.fda.plfm("y", "sst", dim=MAP)


def test_the_slope_is_a_map_whose_area_integral_predicts(data, fit):
    found = fit.fda.slope()
    assert found.slope.dims == found.slope_se.dims == tuple(MAP)
    assert found.slope.units == "mm/K/km2"
    assert (found.slope.isnull() == data.sst.isnull().all("year")).all()
    assert xr.corr(found.slope, data.pattern) > 0.95
    integral = ((data.sst - data.sst.mean("year")) * found.slope * areas(data)).sum(MAP)
    np.testing.assert_allclose(fit.fda.predict(data), integral + data.y.mean(), atol=1e-9)


def test_an_explicit_kernel_is_kernel_ridge_regression():
    rng = np.random.default_rng(0)
    depth, hour = np.array([0, 0.1, 0.4, 1.0]), np.arange(6) / 6
    x = xr.DataArray(rng.normal(size=(30, 4, 6)), {"z": depth, "h": hour}, ("i", "z", "h"), "x")
    y = xr.DataArray(rng.normal(size=30), dims="i")
    options = {"kernel": Linear(0.3), "lam": 1e-3, "intercept": False, "period": (None, 1)}
    found = xfda.plfm(y, x, dim=["z", "h"], **options).fda.predict(x)
    z, h = (each.ravel() for each in np.meshgrid(depth, hour, indexing="ij"))
    squares = (z[:, None] - z) ** 2 + (np.sin(np.pi * (h[:, None] - h)) / np.pi) ** 2
    rows = x.values.reshape(30, -1) * np.repeat([0.05, 0.2, 0.45, 0.3], 6) / 6
    gram = rows @ np.exp(-squares / (2 * 0.3**2)) @ rows.T / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(
        found, gram @ np.linalg.solve(gram + 0.03 * np.eye(30), y.values), atol=1e-8
    )


@pytest.mark.parametrize(
    ("change", "dim"),
    [
        (lambda d: d, MAP[::-1]),
        (lambda d: d.transpose("lon", "year", "lat").isel(lat=slice(None, None, -1)), MAP),
        (western, MAP),
        (lambda d: d.chunk(year=30, lat=4, lon=5), MAP),
    ],
)
def test_the_layout_changes_nothing(data, fit, change, dim):
    other = change(data)
    found = other.fda.plfm("y", "sst", dim=dim)
    assert found.fda.slope().lat.equals(other.lat)
    expected = fit.fda.predict(data)
    for predicted in (found.fda.predict(data), fit.fda.predict(other)):
        np.testing.assert_allclose(predicted, expected, atol=1e-5 * float(expected.std()))


def test_a_region_across_the_date_line_is_one_piece():
    data = ocean(lon=np.arange(150.1, 220, 10))
    west = western(data)
    fits = [each.fda.plfm("y", "sst", dim=MAP) for each in (data, west)]
    slope = fits[1].fda.slope().slope
    assert slope.lon.equals(west.lon)
    np.testing.assert_allclose(western(fits[0].fda.slope().slope), slope, rtol=1e-5)
    windows = slice(170, 200), slice(170, -160), slice(-190, -160)
    box = ((data.lon > 170) & (data.lon < 200)) * areas(data, (20, 10))
    for fit, window in itertools.product(fits, windows):
        held = fit.fda.cumulative(values=[291], reference=290, window={"lon": window})
        assert held["cumulative"].item() == pytest.approx(
            (fits[0].fda.slope().slope * box).sum().item(), rel=1e-5
        )
    rounded = west.assign_coords(lon=west.lon.astype("f4"))
    np.testing.assert_allclose(fits[0].fda.predict(rounded), fits[1].fda.predict(data), atol=1e-7)


def test_new_maps_may_be_global_and_finer():
    fine = ocean(lon=np.arange(0, 360, 10.0))
    region = western(fine).sel(lon=np.arange(-60.0, 61, 20))
    fit = region.fda.plfm("y", "sst", dim=MAP)
    np.testing.assert_allclose(fit.fda.predict(fine), fit.fda.predict(region))
    with pytest.raises(ValueError, match="the fit needs"):
        fit.fda.predict(fine.sel(lon=slice(0, 100)))


def test_each_cell_has_its_own_land(data):
    deep = data.sst.where(data.lon < 250)
    both = xr.concat([data.sst, deep], "depth")
    found = xfda.plfm(data.y, both, dim=MAP, sample_dims="year")
    alone = xfda.plfm(data.y, deep, dim=MAP)
    np.testing.assert_allclose(found.fda.slope().slope[1], alone.fda.slope().slope, rtol=1e-4)
    assert not found.n_filled.any()


@pytest.mark.parametrize("weights", ["sum", "by latitude"])
def test_grid_weights_replace_the_areas(data, weights):
    given = "sum" if weights == "sum" else 2 + np.sin(np.radians(data.lat))
    found = data.fda.plfm("y", "sst", dim=MAP, grid_weights=given)
    terms = (data.sst - data.sst.mean("year")) * found.fda.slope().slope
    total = (terms * (1 if weights == "sum" else given)).sum(MAP)
    np.testing.assert_allclose(found.fda.predict(data), total + data.y.mean(), atol=1e-9)


def test_a_hole_in_a_plane_is_filled_exactly():
    domain = MapDomain((Domain(np.linspace(0, 1, 7) ** 2), Domain(np.linspace(0, 1, 9))))
    plane = (domain.points @ [2.0, -3.0]).reshape(1, 1, 7, 9)
    holed = plane.copy()
    holed[..., 2:4, 3:7] = holed[..., 5, :] = np.nan
    filled = fill_gaps(holed.reshape(1, 1, -1), np.ones((1, 63)), domain)
    np.testing.assert_allclose(filled.ravel(), plane.ravel(), atol=1e-12)


def test_questions_to_a_reopened_fit(data, tmp_path):
    west = western(data).isel(lat=slice(None, None, -1))
    made = west.fda.plafm("y", "sst", dim=MAP)
    made.to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_dataset(tmp_path / "fit.nc")
    xr.testing.assert_allclose(fit.fda.predict(data), made.fda.predict(west))
    effect = fit.fda.effect(values=[290, 291], reference=290).effect
    assert effect.dims == (*MAP, "value")
    box = (abs(data.lat) < 20) & ((data.lon >= 330) | (data.lon <= 60))
    window = {"lat": slice(-20, 20), "lon": slice(-30, 60)}
    held = fit.fda.cumulative(values=[291], reference=290, window=window)
    even = data.sst.isel(year=[0]) * 0 + 290
    change = fit.fda.contrast(even + box, even)
    assert held["cumulative"].item() == pytest.approx(change.difference.item())
    assert held.cumulative_se.item() == pytest.approx(change.difference_se.item())
    summed = (effect.sel(value=291) * western(areas(data) * box)).sum()
    assert summed.item() == pytest.approx(change.difference.item())
    assert "sst" in str(fit.fda.summary())
    assert not fit.fda.extrapolation(data).any()
    with pytest.raises(ValueError, match="a slice for some of"):
        fit.fda.cumulative(window=slice(0, 1))


def test_bands_and_cross_validation(data, fit):
    band, limits = (fit.fda.confint("slope", simultaneous=flag) for flag in (True, False))
    assert (band.upper > limits.upper).sum() == data.sst[0].count()
    assert fit.fda.cross_validate(data, folds=3).r2 > 0.85


def test_a_large_map_is_read_in_patches():
    data = ocean(40, np.arange(-58.5, 60, 3), np.arange(0, 360, 3.0))
    fit = data.fda.plafm("y", "sst", dim=MAP)
    slope = fit.fda.slope().slope
    assert (slope.isnull() == data.sst.isnull().all("year")).all()
    assert len(np.unique(slope)) <= 2200 < slope.count()
    assert xr.corr(slope, data.pattern) > 0.8
    linear = data.fda.plfm("y", "sst", dim=MAP, kernel=Linear(0.3))
    terms = (data.sst - data.sst.mean("year")) * linear.fda.slope().slope * areas(data, (3, 3))
    np.testing.assert_allclose(linear.fda.predict(data), terms.sum(MAP) + data.y.mean(), atol=1e-9)


def test_lags_of_a_section():
    rng = np.random.default_rng(2)
    depth = np.array([40.0, 20, 10, 0])
    x = xr.DataArray(rng.normal(size=(4, 300)), {"depth": depth}, ("depth", "time"), "x")
    y = -(x.shift(time=2) * x.depth).integrate("depth").rename("y") + rng.normal(size=300)
    fit = xfda.plfm(y, x.chunk(time=70, depth=3), dim=["depth", "time"], lags=(0, 3))
    slope = fit.fda.slope().slope
    assert slope.dims == ("lag", "depth")
    np.testing.assert_allclose(slope, (slope.lag == 2) * slope.depth, atol=0.1)
    np.testing.assert_allclose(fit.fda.predict(x.sortby("depth"))[3:], y[3:], atol=5)
    assert fit.fda.cross_validate(xr.merge([y, x]), folds=2).r2 > 0.99


@pytest.mark.filterwarnings("ignore:Degrees of freedom <= 0")  # Older xarray's variance over land.
def test_concurrent_ridge_fits_each_point(data):
    rng = np.random.default_rng(3)
    data = western(data).assign(rain=lambda d: d.sst * d.pattern + rng.normal(size=d.sst.shape))
    fit = data.fda.concurrent_ridge("rain", "sst", dim=MAP, lam=0)
    expected = xr.cov(data.rain, data.sst, "year") / data.sst.var("year", ddof=1)
    np.testing.assert_allclose(fit.fda.slope().slope, expected, atol=1e-8)
    predicted = fit.fda.predict(data.chunk(year=30, lon=5))
    lines = (data.sst - data.sst.mean("year")) * expected + data.rain.mean("year")
    np.testing.assert_allclose(predicted, lines, atol=1e-7)
    assert fit.fda.confint().lower.dims == ("term", *MAP)
    assert "sst" in str(fit.fda.summary())
    scored = fit.fda.cross_validate(data, folds=2)
    errors = (data.rain - scored.prediction) ** 2
    assert scored.rmse**2 == pytest.approx(errors.weighted(areas(data)).mean().item())
    lam = 100.0 * (data.lat > 0)
    shrunk = data.fda.concurrent_ridge("rain", "sst", dim=MAP, lam=lam).fda.slope().slope
    squares = data.sst.var("year") * 80
    np.testing.assert_allclose(shrunk, expected * squares / (squares + lam), atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.fda.plfm("y", "sst"), "a list of two for a map"),
        (lambda d: d.fda.plfm("y", "sst", dim=["year", *MAP]), "two different ones"),
        (lambda d: d.fda.plfm("y", "sst", dim=MAP, period=(1, 2, 3)), "an entry for each"),
        (lambda d: d.assign_coords(lon=d.lon * 2).fda.plfm("y", "sst", dim=MAP), "twice"),
        (lambda d: d.assign_coords(lat=d.lat + 90).fda.plfm("y", "sst", dim=MAP), "±90"),
        (lambda d: xfda.concurrent_ridge(d.sst, d.y, dim=MAP, smooth=True), "follow one dim"),
        (lambda d: xfda.function_on_function(d.sst, d.sst.rename("x"), dim=MAP), "Maps are for"),
        (lambda d: xfda.smooth(d.sst, MAP), "Maps are for"),
        (lambda d: xfda.regrid(d.sst, coord="lat", dim=MAP, grid=[0]), "Maps are for"),
        (lambda d: xfda.depth(d.sst, MAP), "Maps are for"),
        (lambda d: xfda.register(d.sst, MAP), "Maps are for"),
        (lambda d: xfda.gram(d.sst, dim=MAP), "Maps are for"),
    ],
)
def test_refusals(data, call, message):
    with pytest.raises(ValueError, match=message):
        call(data)
