import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline, make_interp_spline, make_smoothing_spline

import xfda
from xfda.curves.smoothing import smooth


def noisy_waves(n=6, points=40, noise=0.2, gaps=0.0):
    rng = np.random.default_rng(0)
    t = np.linspace(0, 10, points) + rng.uniform(-3, 3, points) / points
    values = np.sin(t + rng.uniform(0, 6, (n, 1))) + rng.normal(0, noise, (n, points))
    values[:, 1:-1][rng.random((n, points - 2)) < np.reshape(gaps, (-1, 1))] = np.nan
    coords = {"t": ("t", t, {"units": "s"})}
    return xr.DataArray(values, coords, ("curve", "t"), "height", {"units": "m"})


def scipy_spline(curve, lam):
    curve = curve.dropna("t")
    return make_smoothing_spline(curve.t.values, curve.values, lam=lam)


@pytest.mark.parametrize("derivative", [0, 1, 2])
@pytest.mark.parametrize("lam", [1e-9, 0.3, 1e3])
def test_is_scipys_smoothing_spline_whatever_the_gaps(derivative, lam):
    curves = noisy_waves(gaps=[0, 0.05, 0.3, 0.6, 0.8, 0])
    curves[-1, 8:30] = np.nan
    found = smooth(curves, "t", lam=lam, derivative=derivative, order=2)
    expected = [scipy_spline(curve, lam)(curves.t, derivative) for curve in curves]
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("order", [3, 4])
def test_higher_orders_interpolate_as_natural_splines(order):
    curve = noisy_waves(points=25)[0]
    ends = [(k, 0.0) for k in range(order, 2 * order - 1)]
    natural = make_interp_spline(curve.t, curve, 2 * order - 1, bc_type=(ends, ends))
    found = smooth(curve, lam=0, derivative=order - 2)
    assert_allclose(found, natural(curve.t, order - 2), atol=1e-5)


@pytest.mark.parametrize("derivative", [0, 2])
@pytest.mark.parametrize("gap", [slice(3, 5), slice(20, 70), slice(0, 6)])
def test_a_gap_is_the_same_as_a_shorter_grid(derivative, gap):
    curve = noisy_waves(points=120)[0]
    gapped = curve.copy()
    gapped[gap] = np.nan
    for lam in (1e-7, 10.0):
        found = smooth(gapped, lam=lam, derivative=derivative)[0 if gap.start else gap.stop :]
        expected = smooth(gapped.dropna("t"), lam=lam, derivative=derivative, grid=found.t)
        assert_allclose(found, expected, atol=1e-5 * float(abs(expected).max()))


def test_gcv_minimises_the_score_of_explicit_hat_matrices():
    curves = noisy_waves(n=4, points=25, gaps=[0, 0, 0.2, 0.4])

    def gcv(lam):
        rss = df = 0
        for curve in (each.dropna("t") for each in curves):
            t, unit = curve.t.values, np.eye(curve.size)
            residual = unit - [make_smoothing_spline(t, e, lam=lam)(t) for e in unit]
            rss, df = rss + np.sum((curve.values @ residual) ** 2), df + np.trace(residual)
        return rss / df**2

    lam = smooth(curves, "t").lam
    assert gcv(lam) < min(gcv(lam * 1.1), gcv(lam / 1.1))


def test_each_curve_and_each_cell_can_have_its_own_penalty():
    curves = noisy_waves(noise=np.geomspace(0.01, 1, 6)[:, None], gaps=[0, 0, 0, 0.2, 0.2, 0])
    alone = xr.concat([smooth(curve) for curve in curves], "curve")
    assert_allclose(smooth(curves, "t", lam="gcv_each"), alone, atol=1e-8)
    cells = curves.coarsen(curve=3).construct(curve=("cell", "member"))
    found = smooth(cells.transpose("t", ...), "t", sample_dims="member")
    assert found.dims == ("t", "cell", "member")
    assert_allclose(found.isel(cell=1).T, smooth(cells[1], "t"), atol=1e-8)


def test_periodic_splines_match_scipy_and_the_fourier_filter():
    t = np.array([0, 1, 3, 7, 8, 12, 17, 22, 24.0])
    values = np.array([1, 3, 2, 0, -1, 4, 2, 0, 1.0])
    curve, fine = xr.DataArray(values[:-1], {"t": t[:-1]}), np.linspace(-5, 30, 50)
    found = smooth(curve, lam=0, period=24, grid=fine)
    assert_allclose(found, CubicSpline(t, values, bc_type="periodic")(fine), atol=1e-9)

    t = np.arange(100) * 2 * np.pi / 100
    found = smooth(xr.DataArray(np.sin(3 * t), {"t": t}), lam=0.01, period=2 * np.pi, derivative=2)
    gain = 1 / (1 + 0.01 * 3**8 * (t[1] - t[0]))
    assert_allclose(found, -9 * gain * np.sin(3 * t), atol=1e-6)


@given(st.floats(1e-3, 1e3), st.floats(1e-3, 1e3), st.floats(-1e4, 1e4), st.randoms())
def test_units_and_order_do_not_matter(stretch, gain, shift, random):
    curves = noisy_waves(points=20, gaps=[0, 0, 0.1, 0.3, 0, 0])
    order = random.sample(range(20), 20)
    changed = (gain * (curves + shift)).assign_coords(t=curves.t * stretch)[:, order]
    expected = smooth(curves, "t", derivative=1)[:, order]
    assert_allclose(smooth(changed, "t", derivative=1) * stretch / gain, expected, atol=1e-5)


@pytest.mark.parametrize("lam", ["gcv", "gcv_each", 0.1])
def test_dask_and_files_agree_with_memory(lam, tmp_path):
    curves = noisy_waves(n=30, points=20, gaps=np.arange(30) % 3 / 10)
    expected = smooth(curves, "t", lam=lam)
    lazy = smooth(curves.chunk(curve=7, t=9), "t", lam=lam)
    assert lazy.chunks is not None
    xr.testing.assert_allclose(lazy, expected, atol=1e-8)
    curves.to_netcdf(tmp_path / "curves.nc")
    with xr.open_dataarray(tmp_path / "curves.nc") as stored:
        found = smooth(stored, "t", lam=lam)
    xr.testing.assert_allclose(found, expected, atol=1e-8)
    assert not found.encoding
    assert not found.t.encoding


@pytest.mark.parametrize("lam", ["gcv_each", 0.1])
def test_only_a_shared_penalty_reads_data_at_the_call(lam, no_compute):
    with no_compute():
        smooth(noisy_waves().chunk(curve=2), "t", lam=lam)


def test_dates_give_derivatives_per_day_on_any_dates():
    time = xr.date_range("2001-01-01", periods=30)
    depth = xr.DataArray(np.arange(30.0) ** 2, {"time": time}, name="snow", attrs={"units": "cm"})
    found = smooth(depth, derivative=1, grid=time[:3] + np.timedelta64(12, "h"))
    assert_allclose(found, [1, 3, 5], atol=1e-8)
    assert found.units == "cm/day"
    assert found.long_name == "first derivative of snow along time"


def test_ends_are_continued_only_so_far_and_empty_curves_stay_empty():
    t = np.arange(21.0)
    lines = xr.DataArray(np.tile(t, (3, 1)), {"t": t}, ("curve", "t"))
    lines[0, 10:] = lines[1] = lines[2, 1:] = np.nan
    assert_allclose(smooth(lines, "t")[0], np.where(t <= 11, t, np.nan), atol=1e-9)
    everywhere = smooth(lines, "t", extrapolate=1)
    assert_allclose(everywhere[0], t, atol=1e-9)
    assert everywhere[1:].isnull().all()


def test_long_grids_warn_when_the_knots_run_out():
    t = np.linspace(0, 1, 1200)
    with pytest.warns(UserWarning, match="n_knots"):
        smooth(xr.DataArray(np.sin(700 * t), {"t": t}))
    noisy = np.sin(7 * t) + np.random.default_rng(0).normal(0, 0.1, t.size)
    assert_allclose(smooth(xr.DataArray(noisy, {"t": t}), n_knots=30), np.sin(7 * t), atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": None}, "which dim of 'height'"),
        ({"lam": -1}, "lam must be"),
        ({"lam": "reml"}, "gcv_each"),
        ({"derivative": 1.5}, "derivative must be"),
        ({"derivative": 3, "order": 2}, "from 3 to 5"),
        ({"grid": [1, 11]}, "'height' has points that are missing or outside"),
        ({"grid": [np.nan], "period": 12}, "missing or outside"),
        ({"grid": ["a"]}, "must hold numbers"),
        ({"n_knots": 1}, "n_knots"),
        ({"sample_dims": "t"}, "sample_dims has"),
    ],
)
def test_errors_name_the_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        smooth(noisy_waves(), **{"dim": "t", **options})


def test_second_derivatives_predict_fat_in_tecator():
    meat = xfda.datasets.load_tecator()
    curvature, fold = smooth(meat.absorbance, "wavelength", derivative=2), np.arange(215) % 5
    errors = [
        xfda.predict(xfda.plafm(meat.fat[fold != k], curvature[fold != k]), curvature[fold == k])
        - meat.fat[fold == k]
        for k in range(5)
    ]
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) < 0.65


def test_too_many_knots_are_refused_where_the_grid_has_them():
    line = xr.DataArray(np.arange(20_000.0), dims="t")
    with pytest.raises(ValueError, match=r"n_knots=20000 .* limit is 2,000"):
        smooth(line, "t", n_knots=20_000)
    np.testing.assert_allclose(smooth(line[:30], "t", n_knots=20_000), line[:30], atol=1e-9)
