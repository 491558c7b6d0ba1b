import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import median_abs_deviation

from xfda.curves.outliers import outliers

T = np.linspace(0, 1, 40)
COVARIANCES = {
    "white": np.eye(len(T)),
    "brownian": np.minimum.outer(T, T),
    "smooth": np.exp(-(np.subtract.outer(T, T) ** 2) / 0.1),
    "noisy lines": np.outer(T, T) + 0.1 * np.eye(len(T)),
}


def gaussian(kind, *shape):
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal(0 * T, COVARIANCES[kind], shape, method="eigh")
    return xr.DataArray(values + 4 * T, {"t": T}, ("cell", "sample", "t")[-values.ndim :], "x")


@pytest.mark.parametrize("kind", COVARIANCES)
@pytest.mark.parametrize("n", [10, 50, 5000])
def test_clean_curves_raise_few_alarms(kind, n):
    found = outliers(gaussian(kind, 5000 // n, n), "t", sample_dims="sample")
    assert found.outlier.mean() < (0.005 if n < 1000 else 0.001)


def test_says_which_kind():
    x = gaussian("brownian", 100)
    x[0] += 6
    x[1] -= 6
    x[2] += 14 * (T - 0.5)
    x[3] += 0.5 * np.sin(30 * np.pi * T)  # It stays well within the others' envelope.
    x[4, 20] += 1e6
    found = outliers(x, "t")
    assert_array_equal(found.magnitude_outlier[:5], [1, 1, 0, 0, 1])
    assert_array_equal(found.shape_outlier[:5], [0, 0, 1, 1, 1])
    assert found.outlier[:5].all()
    assert found.outlier[5:].sum() <= 1
    assert not outliers(x, "t", threshold=np.inf).outlier.any()


def test_scores_follow_their_definition():
    x = gaussian("smooth", 30).assign_coords(t=T**2)
    departure = x - x.median("sample")
    level = departure.integrate("t")
    swing = ((departure - level) ** 2).integrate("t") ** 0.5
    roughness = (departure.diff("t") ** 2).mean("t") ** 0.5

    def shape_score(root):
        centred = root - np.median(root)
        spread = max(median_abs_deviation(root), np.median(centred[centred >= 0]))
        return centred / (1.482602 * spread)

    found = outliers(x, "t")
    expected = (level - level.median()) / median_abs_deviation(level, scale="normal")
    assert_allclose(found.magnitude_score, expected)
    expected = np.maximum(shape_score(swing**0.5), shape_score(roughness**0.5))
    assert_allclose(found.shape_score, expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_errors_are_no_shape(dtype):
    x = gaussian("white", 200)
    parallel = (x[0] + x[:, 0].drop_vars("t") ** 3).astype(dtype)
    assert (outliers(parallel, "t").shape_score == 0).all()


def test_one_curve_stands_out_from_identical_ones():
    x = 0 * gaussian("white", 30)
    x[4, 10] = 1
    assert_array_equal(np.flatnonzero(outliers(x, "t").outlier), [4])


def test_gaps_are_filled_or_leave_a_curve_unjudged():
    x = gaussian("smooth", 2, 40)
    complete = outliers(x[0], "t")
    x[0, 1, 10:12] = x[0, 2, :20] = x[1, 3:] = np.nan
    found = outliers(x, "t", sample_dims="sample")
    assert_allclose(found.magnitude_score[0, 1], complete.magnitude_score[1], atol=0.2)
    assert_array_equal(np.flatnonzero(found.shape_score[0].isnull()), [2])
    assert found.shape_score[1].isnull().all()
    assert not found.outlier.where(found.shape_score.isnull(), False).any()


@given(st.floats(1e-3, 1e3), st.floats(-100, 100), st.integers(0, 39))
def test_units_direction_and_the_start_of_a_cycle_do_not_matter(scale, offset, start):
    x = gaussian("white", 20).assign_coords(t=np.arange(40))
    moved = (x * scale + offset).roll(t=start).isel(t=slice(None, None, -1))
    expected = outliers(x, "t", period=40)
    xr.testing.assert_allclose(outliers(moved, "t", period=40), expected, atol=1e-7)


@pytest.mark.parametrize("sample_dims", ["sample", ["cell", "sample"]])
@pytest.mark.parametrize("chunks", [None, {"sample": 7}, {"cell": 1, "t": 15}])
def test_files_and_dask_agree_with_memory(tmp_path, chunks, sample_dims):
    x = gaussian("brownian", 2, 20).transpose("t", "sample", "cell")
    x[3, 4] = np.nan
    x.to_netcdf(tmp_path / "x.nc")
    with xr.open_dataarray(tmp_path / "x.nc") as opened:
        found = outliers(opened.chunk(chunks) if chunks else opened, "t", sample_dims=sample_dims)
        assert bool(found.outlier.chunks) == bool(chunks)
        found.to_netcdf(tmp_path / "found.nc")
    expected = outliers(x, "t", sample_dims=sample_dims)
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "found.nc"), expected)
    assert expected.outlier.dims == ("sample", "cell")
    assert not any(hasattr(xr.Dataset, name) for name in expected)


def test_errors_name_the_cause():
    with pytest.raises(ValueError, match=r"'x' has 4 curve.* at least 5"):
        outliers(gaussian("white", 4), "t")
    with pytest.raises(ValueError, match="threshold must be a positive"):
        outliers(gaussian("white", 9), "t", threshold=0)


@pytest.mark.parametrize("n_odd", [1, 20, 25])
def test_curves_stand_out_from_a_majority_that_is_exactly_zero(n_odd):
    x = 0 * gaussian("white", 100)
    x[:n_odd] = 1000
    assert_array_equal(np.flatnonzero(outliers(x, "t").outlier), np.arange(n_odd))


def test_many_curves_that_are_not_zero_set_the_scale():
    x = gaussian("white", 100) + 1
    x[:15], x[45:] = 1000, 0
    assert_array_equal(np.flatnonzero(outliers(x, "t").outlier), np.arange(15))
