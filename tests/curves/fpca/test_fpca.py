import time

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xfda
from xfda.curves.fpca import fpca, inverse_transform, summary_of, transform
from xfda.curves.smoothing import smooth
from xfda.results.format import Fit


def as_curves(values, t, name="x"):
    coords = {"sample": np.arange(len(values)), "t": ("t", t, {"units": "m"})}
    return xr.DataArray(values, coords, ("sample", "t"), name, {"units": "K"})


def walks(n=40, t=None, seed=0):
    """Brownian motion."""
    t = np.linspace(0, 1, 30) if t is None else np.asarray(t, float)
    steps = np.random.default_rng(seed).normal(size=(n, len(t))) * np.sqrt(np.diff(t, prepend=0))
    return as_curves(steps.cumsum(1), t)


def two_modes(n=300, points=51, noise=0.5, kept=None, seed=0):
    """Curves with the eigenvalues 4 and 1, their eigenfunctions and their scores."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, points)
    modes = np.sqrt(2) * np.array([np.sin(2 * np.pi * t), np.cos(2 * np.pi * t)])
    scores = rng.normal(size=(n, 2)) * [2, 1]
    values = 10 + 3 * t**2 + scores @ modes + rng.normal(0, noise, (n, points))
    if kept:
        ranks = rng.random((n, points)).argsort(1)
        values[ranks >= rng.integers(*kept, (n, 1), endpoint=True)] = np.nan
    return as_curves(values, t), modes, scores


def overlap(fit, modes):
    return abs(np.trapezoid(fit.eigenfunctions.values[:2] * modes, fit.t.values))


def test_brownian_motion():
    fit = fpca(walks(20_000, np.linspace(0, 1, 101)), "t", n_components=4)
    frequency = (np.arange(1, 5) - 0.5) * np.pi
    # Sampling error is √(2/n), or 1%.
    assert_allclose(fit.eigenvalues, frequency**-2, rtol=0.04)
    assert_allclose(fit.eigenfunctions, np.sqrt(2) * np.sin(np.outer(frequency, fit.t)), atol=0.08)


@pytest.mark.parametrize("n", [4, 40])
def test_the_eigenproblem_holds_on_an_uneven_grid(n):
    curves = walks(n, [0, 10, 50, 100, 200])
    fit = fpca(curves, "t", n_components=3)
    t, functions = curves.t.values, fit.eigenfunctions.values
    applied = np.trapezoid(np.cov(curves.T) * functions[:, None], t)
    assert_allclose(applied, fit.eigenvalues * fit.eigenfunctions, atol=1e-9)
    assert_allclose(np.trapezoid(functions[:, None] * functions, t), np.eye(3), atol=1e-12)
    total = curves.var("sample", ddof=1).integrate("t")
    assert_allclose(fit.explained_variance_ratio, fit.eigenvalues / total)
    scores = transform(fit, curves)
    expected = ((curves - curves.mean("sample")) * fit.eigenfunctions).integrate("t")
    xr.testing.assert_allclose(scores, expected.transpose("sample", ...))
    assert fit.eigenvalues.units == "(K^2) m"
    # UDUNITS has no fractional powers.
    assert "units" not in fit.eigenfunctions.attrs | scores.attrs


@pytest.mark.filterwarnings("ignore")
def test_agrees_with_scikit_fda():
    skfda = pytest.importorskip("skfda")
    curves = two_modes(points=201, noise=0)[0]
    theirs = skfda.preprocessing.dim_reduction.FPCA(2)
    scores = theirs.fit_transform(skfda.FDataGrid(curves.values, curves.t.values))
    fit = fpca(curves, "t", n_components=2)
    # Its quadrature is Simpson's rule.
    assert_allclose(fit.eigenvalues, theirs.explained_variance_, rtol=1e-4)
    assert_allclose(abs(transform(fit, curves)), abs(scores), atol=1e-3)


def test_few_long_curves_are_quick_and_rebuilt_exactly():
    curves = walks(20, np.linspace(0, 1, 3000))
    start = time.process_time()
    fit = fpca(curves, "t", n_components=19)
    assert time.process_time() - start < 0.5
    xr.testing.assert_allclose(inverse_transform(fit, transform(fit, curves)), curves, atol=1e-9)


def test_scores_may_be_some_of_the_components():
    curves = walks()
    fit = fpca(curves, "t", n_components=3)
    scores = transform(fit, curves)
    parts = scores * fit.eigenfunctions
    for some, used in [
        (scores.sel(component=[3, 1]), [1, 3]),
        (scores.sel(component=2), [2]),
        (scores[:, :2].drop_vars("component"), [1, 2]),
    ]:
        expected = parts.sel(component=used).sum("component") + fit.mean_curve
        xr.testing.assert_allclose(inverse_transform(fit, some), expected)
    one = inverse_transform(fit, scores[0])
    assert_allclose(transform(fit, one), scores[0])


def test_each_cell_is_its_own_fit():
    cells = [walks(60, seed=1), two_modes(60, 30)[0], two_modes(60, 30, kept=(5, 10))[0]]
    curves = xr.concat([*cells, cells[0] * np.nan], xr.Variable("site", list("abcd")))
    curves[0, :, 25:] = np.nan
    fit = fpca(curves, "t", sample_dims="sample", n_components=0.9)
    count, scores = fit.sizes["component"], transform(fit, curves)
    cumulative = fit.explained_variance_ratio[:3].cumsum("component").min("site")
    assert cumulative[-2] < 0.9 <= cumulative[-1]
    assert fit.status.values.tolist() == [0, 0, 0, 1]
    assert fit.pace.values.tolist() == [0, 0, 1, 0]
    assert fit.eigenfunctions[0, :, 25:].isnull().all()
    assert scores[3].isnull().all()
    for site in "abc":
        own = curves.sel(site=site)
        alone = fpca(own, "t", n_components=count)
        assert_allclose(fit.eigenfunctions.sel(site=site), alone.eigenfunctions, atol=1e-7)
        assert_allclose(scores.sel(site=site), transform(alone, own), atol=1e-7)
        assert_allclose(transform(fit.sel(site=site), own), transform(alone, own), atol=1e-7)
    assert "PACE in 1 cell(s)" in repr(summary_of(Fit(fit)))


@given(st.floats(1e-3, 1e3), st.floats(1e-3, 1e3), st.floats(-1e6, 1e6), st.permutations(range(30)))
def test_units_and_the_grids_order_do_not_matter(stretch, gain, shift, order):
    curves = walks()
    changed = (gain * (curves + shift)).assign_coords(t=curves.t * stretch)[:, order]
    found, expected = (transform(fpca(c, "t", n_components=3), c) for c in (changed, curves))
    assert_allclose(found / gain / np.sqrt(stretch), expected, atol=1e-7)


@pytest.mark.parametrize("kept", [None, (48, 51), (5, 10)])
def test_dask_and_files_agree_with_memory(kept, tmp_path, no_compute):
    curves = two_modes(80, kept=kept)[0]
    expected = transform(fpca(curves, "t", n_components=2, n_knots=8), curves)
    lazy = curves.chunk(sample=33, t=30)
    fit = fpca(lazy, "t", n_components=2, n_knots=8)
    with no_compute():
        scores = transform(fit, lazy)
        rebuilt = inverse_transform(fit, scores)
    xr.testing.assert_allclose(scores, expected, atol=1e-7)
    xr.testing.assert_allclose(rebuilt, inverse_transform(fit, expected), atol=1e-7)
    curves.to_netcdf(tmp_path / "curves.nc")
    with xr.open_dataarray(tmp_path / "curves.nc") as stored:
        found = transform(fpca(stored, "t", n_components=2, n_knots=8), stored)
    xr.testing.assert_allclose(found, expected, atol=1e-7)


def test_complete_curves_are_read_once():
    reads = []
    lazy = walks().chunk(sample=10)
    counted = lazy.data.map_blocks(lambda block: reads.append(1) or block, meta=np.empty((0, 0)))
    fpca(lazy.copy(data=counted), "t", smooth=True)
    assert len(reads) == 4


@pytest.mark.parametrize("kept", [None, (5, 10)])
def test_a_saved_fit_gives_the_same_scores(kept, tmp_path):
    curves = two_modes(60, kept=kept)[0].rename("a/b")
    dated = two_modes(60, 20, kept=kept)[0].rename(t="time")
    both = [curves[:, ::-1], dated.assign_coords(time=xr.date_range("2000-01-01", periods=20))]
    fit = fpca(both, sample_dims="sample", n_components=2, n_knots=8)
    fit.to_netcdf(tmp_path / "fit.nc")
    fit.to_zarr(tmp_path / "fit.zarr")
    scores = transform(fit, both)
    for saved in (xr.load_dataset(tmp_path / "fit.nc"), xr.open_zarr(tmp_path / "fit.zarr")):
        xr.testing.assert_allclose(transform(saved, both), scores)
        xr.testing.assert_allclose(inverse_transform(saved, scores), inverse_transform(fit, scores))
        assert repr(summary_of(Fit(saved))) == repr(summary_of(Fit(fit)))


def test_short_gaps_are_filled_and_a_few_long_ones_dropped():
    curves = two_modes(64, noise=0)[0]
    gapped = curves.copy()
    gapped[:13, 20:22] = gapped[-1, 10:] = np.nan
    with pytest.warns(UserWarning, match="1 sample"):
        fit = fpca(gapped, "t", n_components=2)
    assert (fit.n_obs, fit.n_filled, fit.n_dropped, fit.pace) == (63, 13, 1, 0)
    scores = transform(fit, gapped)
    expected = transform(fpca(curves[:-1], "t", n_components=2), curves[:-1])
    assert_allclose(scores[:-1], expected, atol=0.01)
    assert scores[-1].isnull().all()


def test_smoothing_decomposes_the_smoothed_curves():
    curves, modes, _ = two_modes(50, noise=1.5)
    fit, rough = (fpca(curves, "t", n_components=2, smooth=s) for s in (True, False))
    expected = fpca(smooth(curves - curves.mean("sample"), "t"), "t", n_components=2)
    assert_allclose(fit.eigenfunctions, expected.eigenfunctions, atol=1e-6)
    assert_allclose(fit.eigenvalues, expected.eigenvalues, rtol=1e-6)
    assert overlap(fit, modes).sum() > overlap(rough, modes).sum()


@pytest.mark.parametrize("seed", range(3))
def test_sparse_curves_get_pace_unasked(seed):
    curves, modes, scores = two_modes(400, kept=(5, 10), seed=seed)
    fit = fpca(curves, "t", n_components=2)
    assert (fit.pace, fit.n_obs) == (1, 400)
    assert (overlap(fit, modes) > 0.97).all()
    assert_allclose(fit.eigenvalues, [4, 1], rtol=0.3)
    assert_allclose(fit.noise_variance, 0.25, rtol=0.25)
    assert (abs(np.diag(np.corrcoef(transform(fit, curves).T, scores.T), 2)) > 0.9).all()


@pytest.mark.parametrize("gap", [slice(0, 35), slice(40, 60), slice(65, 100)])
def test_long_gaps_in_many_curves_leave_the_components_as_they_were(gap):
    spectra = xfda.datasets.load_tecator().absorbance
    gapped = spectra.copy()
    gapped[1::4, gap] = np.nan
    fit, whole = (fpca(curves, "wavelength", n_components=3) for curves in (gapped, spectra))
    assert (fit.pace, fit.n_obs) == (1, 215)
    assert (abs((fit.eigenfunctions * whole.eigenfunctions).integrate("wavelength")) > 0.97).all()
    assert_allclose(fit.eigenvalues, whole.eigenvalues, rtol=0.15)


def test_pace_scores_are_the_gaussian_conditional_expectation():
    curves = two_modes(100, kept=(5, 10))[0]
    fit = fpca(curves, "t", n_components=22)
    values, scores = fit.eigenvalues.values, transform(fit, curves)
    for curve, found in zip(curves.values[:5], scores.values, strict=False):
        seen = ~np.isnan(curve)
        phi = fit.eigenfunctions.values[:, seen]
        covariance = (phi.T * values) @ phi + fit.noise_variance.values * np.eye(seen.sum())
        residuals = (curve - fit.mean_curve.values)[seen]
        assert_allclose(found, values * (phi @ np.linalg.solve(covariance, residuals)), atol=1e-8)


def test_several_variables_are_one_weighted_pca_in_any_units():
    first = walks().rename("theta")
    second = walks(t=[0, 10, 50, 100, 200], seed=1).rename("salt").rename(t="z") + 9 * first[:, -1]
    data = xr.Dataset({"theta": first, "salt": second.drop_vars("t")})
    fit = fpca([data.theta, data.salt], {"theta": "t", "salt": "z"}, n_components=34)
    columns = []
    for curves, dim in ((first, "t"), (second, "z")):
        weights = np.trapezoid(np.eye(curves.sizes[dim]), curves[dim].values)
        weighted = (curves - curves.mean("sample")).values * np.sqrt(weights)
        columns.append(weighted / np.linalg.norm(weighted))
    singular = np.linalg.svd(np.hstack(columns), compute_uv=False)
    assert_allclose(fit.eigenvalues, singular[:34] ** 2, atol=1e-12)
    xr.testing.assert_allclose(inverse_transform(fit, transform(fit, data)), data, atol=1e-7)
    rescaled = [data.theta, 1000 * data.salt]
    other = fpca(rescaled, sample_dims="sample", n_components=3)
    assert_allclose(transform(other, rescaled), transform(fit, data)[:, :3], atol=1e-9)


def test_pace_rebuilds_one_variable_from_another():
    x, _, scores = two_modes(400, kept=(5, 10))
    truth = as_curves(100 * scores[:, :1] * (1 + x.t.values), x.t.values, "y")
    y = truth.where(np.random.default_rng(1).random(truth.shape) < 0.15)
    y[:50] = np.nan
    fit = fpca([x, y], "t", n_components=2, n_knots=10)
    error = (inverse_transform(fit, transform(fit, [x, y])).y - truth)[:50]
    assert error.std() < 0.25 * truth.std()


def test_equal_curves_have_no_variance():
    fit = fpca(as_curves(np.full((7, 3), 0.1), [0, 1, 2]), "t")
    assert fit.eigenvalues.values.tolist() == [0]
    assert not fit.eigenfunctions.any()


def test_errors_name_the_remedy():
    curves, sparse = walks(), two_modes(30, kept=(5, 10))[0]
    fit = fpca(curves, "t", n_components=2)
    scores, meat = transform(fit, curves), xfda.datasets.load_tecator()
    for call, message in [
        (lambda: fpca(curves, "t", n_components=31), "whole number from 1 to 30"),
        (lambda: fpca(curves, "t", n_components=1.0), "share between 0 and 1"),
        (lambda: fpca(sparse, "t", method="dense"), "use method='pace'"),
        (lambda: fpca(sparse[:3], "t"), "PACE needs 5"),
        (lambda: fpca(curves.rename(sample="component"), "t"), "Rename"),
        (lambda: fpca([curves, curves[:, 1:]], "t"), "different points along 't'"),
        (lambda: transform(fit, curves.assign_attrs(units="degC")), "has units 'degC'"),
        (lambda: transform(fit, curves.rename(sample="component")), "Rename"),
        (lambda: transform(xfda.plfm(meat.fat, meat.absorbance), meat), "result of fpca"),
        (lambda: inverse_transform(fit, curves.drop_attrs()), "needs the dim 'component'"),
        (lambda: inverse_transform(fit, scores.assign_coords(component=[0, 1])), "are 1 to 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_ocean_profiles_of_unequal_depth(shared_data):
    ocean = xr.load_dataset(shared_data / "wild" / "atlantic_profiles.nc")
    fit = fpca([ocean.theta, ocean.salinity], "depth", sample_dims=["lat", "lon"], n_components=6)
    rebuilt = inverse_transform(fit, transform(fit, ocean))
    for name in ("theta", "salinity"):
        anomaly = ocean[name] - ocean[name].mean(["lat", "lon"])
        assert (rebuilt[name] - ocean[name]).std() < 0.35 * anomaly.std()
