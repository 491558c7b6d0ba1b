import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import PchipInterpolator
from scipy.optimize import minimize_scalar

from xfda.curves.registration import register
from xfda.curves.smoothing import smooth

T = np.linspace(0, 100, 101)
SHIFTS = np.array([-12.3, -4.6, 0.4, 5.2, 11.3])


def bump(t):
    return np.exp(-(((t - 50) / 8) ** 2))


def wave(t):
    return np.sin(2 * np.pi * t / 100) + np.cos(4 * np.pi * t / 100 + 1) / 2


def shifted(shape, shifts=SHIFTS, grid=T):
    coords = {"t": ("t", grid, {"units": "ms"})}
    return xr.DataArray(shape(grid - shifts[:, None]), coords, ("sample", "t"), "x", {"units": "V"})


def marks(values):
    return xr.DataArray(values, dims=("sample", "landmark")[: np.ndim(values)], name="peaks")


@pytest.mark.parametrize("shape", [bump, wave])
@pytest.mark.parametrize("grid", [T, T[::-1], 100 * np.linspace(0, 1, 120) ** 1.5])
def test_recovers_known_shifts(shape, grid):
    found = register(shifted(shape, grid=grid), "t")
    assert_allclose(found.offset, SHIFTS, atol=0.05)
    assert_allclose(found.warp, grid + found.offset.values[:, None], atol=1e-9)
    assert_array_equal(found.aligned.isnull(), abs(found.warp - 50) > 50)
    assert abs(found.aligned - shape(found.t)).max() < 0.01
    assert_allclose(found.template, shape(grid), atol=0.01)
    assert [found[name].units for name in found] == ["V", "ms", "ms", "V"]
    assert not any(hasattr(xr.Dataset, name) for name in found)


def test_shifts_minimise_the_error_of_noisy_curves():
    x = shifted(wave, grid=T[:-1]) + np.random.default_rng(0).normal(0, 0.2, (5, 100))
    found = register(x, "t", template=shifted(wave, np.zeros(1))[0], period=100)
    for curve, shift in zip(x.values, found.offset.values, strict=True):
        best = minimize_scalar(
            lambda d, y: np.sum((y - wave(T[:-1] - d)) ** 2), (-15, 15), args=(curve,)
        )
        assert_allclose(shift, best.x, atol=0.05)


def test_any_phase_of_a_cycle_is_found():
    shifts = np.random.default_rng(1).uniform(-50, 50, 30)
    found = register(shifted(wave, shifts, T[:-1]), "t", period=100)
    assert_allclose((found.offset - found.offset[0] - shifts + shifts[0] + 50) % 100, 50, atol=0.05)
    assert found.aligned.std("sample", skipna=False).max(skipna=False) < 0.005


def test_limits_and_ends():
    x = shifted(wave)
    found = register(x, "t", template=wave(x.t).drop_attrs(), max_shift=6, hold_ends=True)
    assert_allclose(found.offset, SHIFTS.clip(-6, 6), atol=0.05)
    assert_allclose(found.aligned, [np.interp(h, T, y) for h, y in zip(found.warp, x, strict=True)])


def test_flat_curves_stay_put():
    assert_allclose(register(shifted(np.ones_like) * 0.1, "t").offset, 0, atol=1e-6)


def test_gaps():
    x = shifted(wave, np.append(SHIFTS, 0))
    x[0, 20:24] = x[5, :40] = x[:, 90:] = np.nan
    found = register(x, "t")
    assert_allclose(found.offset, np.append(SHIFTS, np.nan), atol=0.05)
    assert_array_equal(found.aligned.notnull(), (found.warp >= 0) & (found.warp <= 89))


@given(st.floats(1e-3, 1e3), st.floats(-1e4, 1e4))
def test_shifts_do_not_depend_on_units(scale, offset):
    x = shifted(bump)
    assert_allclose(register(x * scale + offset, "t").offset, register(x, "t").offset, atol=1e-4)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_dates(calendar):
    dates = xr.date_range("2000-01-01", periods=101, calendar=calendar)
    x = shifted(bump).assign_coords(t=dates)
    found = register(x, "t", max_shift="20D")
    assert found.offset.units == "day"
    assert_allclose(found.offset, SHIFTS, atol=0.05)
    found = register(x, method="landmark", landmarks=x.idxmax("t"), target=dates[40])
    assert_allclose(found.warp[:, 40], 50 + SHIFTS.round())


def test_landmarks_meet_their_means_by_monotone_cubics():
    positions = np.array([[20, 60], [30, 80], [40, 70], [25, np.nan]])
    x = shifted(wave, SHIFTS[:4])
    found = register(x, method="landmark", landmarks=marks(positions[:, ::-1]))
    for i, (first, second) in enumerate(positions[:3]):
        warp = PchipInterpolator([0, 30, 70, 100], [0, first, second, 100])(T)
        assert_allclose(found.warp[i], warp, atol=1e-9)
        assert_allclose(found.aligned[i], np.interp(warp, T, x[i]), atol=1e-9)
    assert found.isel(sample=3).to_dataarray().isnull().all()


def test_landmarks_on_a_cycle():
    x = shifted(wave, grid=T[:-1])
    one = register(x, method="landmark", landmarks=marks(SHIFTS % 100), target=0, period=100)
    assert_allclose(one.warp, T[:-1] + SHIFTS[:, None], atol=1e-9)
    both = marks((SHIFTS[:, None] + [0, 40]) % 100)
    two = register(x, method="landmark", landmarks=both, period=100)
    assert_allclose(two.warp, one.warp, atol=0.1)


@pytest.mark.parametrize("method", ["shift", "landmark"])
@pytest.mark.parametrize("chunks", [None, {"sample": 2}, {"cell": 1, "t": 60}])
def test_cells_files_and_dask_agree_with_single_calls(tmp_path, method, chunks):
    cells = [shifted(bump), shifted(wave, SHIFTS / 2), shifted(bump) * np.nan]
    x = xr.concat(cells, "cell").isel(t=slice(None, None, -1)).transpose("t", "cell", "sample")
    x.to_netcdf(tmp_path / "x.nc")
    options = {"method": method, "landmarks": marks(50 + SHIFTS) if method == "landmark" else None}
    with xr.open_dataarray(tmp_path / "x.nc") as opened:
        data = opened.chunk(chunks) if chunks else opened
        found = register(data, "t", sample_dims="sample", **options)
        assert bool(found.aligned.chunks) == bool(chunks)
        found.load().to_netcdf(tmp_path / "found.nc")
    assert found.aligned.dims == x.dims
    assert found.aligned.isel(cell=2).isnull().all()
    for cell in range(2):
        alone = x.isel(cell=cell)
        expected = register(
            alone.chunk(chunks and {"sample": 3}) if chunks else alone, "t", **options
        )
        xr.testing.assert_allclose(found.isel(cell=cell), expected)
        xr.testing.assert_allclose(expected, register(alone, "t", **options))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_agrees_with_scikit_fda():
    skfda = pytest.importorskip("skfda")
    from skfda.preprocessing import registration

    x = shifted(bump, SHIFTS / 2)
    fdata, positions = skfda.FDataGrid(x.values, T), SHIFTS[:, None] + [30, 70]
    found = register(x, method="landmark", landmarks=marks(positions), target=[30, 70])
    warps = registration.landmark_elastic_registration_warping(fdata, positions, location=[30, 70])
    assert_allclose(found.warp, warps(T)[..., 0], atol=1e-9)
    peer = registration.LeastSquaresShiftRegistration(max_iter=30, tol=1e-5)
    peer.fit_transform(fdata)
    assert_allclose(register(x, "t").offset, peer.deltas_ - peer.deltas_.mean(), atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "elastic"}, "method must be one of"),
        ({"method": "landmark"}, "idxmax"),
        ({"target": 3}, r"does not use \['target'\]"),
        ({"max_shift": 60}, "at most 50"),
        ({"template": shifted(bump)}, "template varies along"),
        ({"landmarks": marks(SHIFTS)}, "'peaks' has positions outside"),
        ({"landmarks": marks([50, 50])}, "'peaks' has 2"),
        ({"landmarks": marks([0] * 5)}, "distinct and lie inside"),
        ({"landmarks": marks([[20, 60]] * 4 + [[60, 20]])}, "In 1 curve"),
        ({"landmarks": marks([50] * 5), "target": [1, 2]}, "each of the 1 landmark"),
        ({"landmarks": marks(np.zeros(5, "datetime64[s]"))}, "unlike the grid"),
    ],
)
def test_errors_name_the_cause(options, message):
    method = "landmark" if "landmarks" in options else "shift"
    with pytest.raises(ValueError, match=message):
        register(shifted(bump), "t", **{"method": method, **options})


def test_a_registered_derivative_is_still_called_one():
    found = register(smooth(shifted(bump), "t", derivative=1), "t")
    assert found.aligned.long_name == "aligned first derivative of x along t"
    assert found.template.long_name == "template for first derivative of x along t"


@pytest.mark.parametrize("period", [None, 1.05])
@pytest.mark.parametrize("hold_ends", [False, True])
def test_curves_on_an_even_grid_are_read_as_np_interp_reads_them(period, hold_ends):
    t = np.linspace(0, 1, 21)
    x = xr.DataArray(np.random.default_rng(0).normal(size=(30, 21)), {"t": t}, ("sample", "t"))
    found = register(x, "t", period=period, hold_ends=hold_ends)
    ends = {} if hold_ends else {"left": np.nan, "right": np.nan}
    for curve, warp, aligned in zip(x.values, found.warp.values, found.aligned.values, strict=True):
        assert_allclose(
            aligned, np.interp(warp.round(12), t, curve, period=period, **ends), atol=1e-9
        )


def test_many_curves_are_aligned_as_well_as_few():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 30)
    late = rng.normal(0, 0.05, (2, 24_000, 1))
    x = xr.DataArray(np.exp(-(((t - 0.5 - late) / 0.15) ** 2)), {"t": t}, ("cell", "sample", "t"))
    x[0, 500:] = x[1, 18_000:] = np.nan
    found = register(x, "t", sample_dims="sample").offset
    assert found.count("sample").values.tolist() == [500, 18_000]
    assert ((found - late[..., 0]).std("sample") < 3e-4).all()
    assert_allclose(
        register(x.chunk(sample=7000), "t", sample_dims="sample").offset, found, atol=1e-8
    )
