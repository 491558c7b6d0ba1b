import numpy as np
import pytest
import scipy
import xarray as xr
from numpy.testing import assert_allclose

import xfda
from tests.benchmarks.sparse import draw, rms


@pytest.fixture(scope="module")
def fit():
    curves = draw(np.random.default_rng(0), "two modes", (300,), 8, 0.3)[1]
    return xfda.fpca(curves, "t", n_components=12, n_knots=10)


def test_values_are_used_where_they_were_observed(fit):
    new = draw(np.random.default_rng(1), "two modes", (20,), 8, 0.3, points=77)[1]
    scores, limits = fit.fda.transform(new), fit.fda.predict_interval(new, kind="mean")
    there = fit[["mean_curve", "eigenfunctions"]].interp(t=new.t, method="cubic")
    values, noise = fit.eigenvalues.values, float(fit.noise_variance)
    for i, curve in enumerate(new.values):
        seen = ~np.isnan(curve)
        phi = there.eigenfunctions.values[:, seen]
        gain = values[:, None] * phi @ np.linalg.inv(phi.T * values @ phi + noise * np.eye(8))
        assert_allclose(scores[i], gain @ (curve - there.mean_curve.values)[seen], atol=1e-7)
        covariance = np.diag(values) - gain @ phi.T * values
        variance = (covariance @ fit.eigenfunctions.values * fit.eigenfunctions.values).sum(0)
        variance += float(fit.xfda_optimism) * (variance + noise)
        assert_allclose((limits.upper - limits.lower)[i], 2 * 1.959964 * variance**0.5, rtol=1e-5)
    assert_allclose(limits.prediction, fit.fda.inverse_transform(scores), atol=1e-7)
    own_visits = new[0].dropna("t")[::-1].chunk()
    assert_allclose(fit.fda.transform(own_visits), scores[0], atol=1e-9)


def test_values_far_outside_the_domain_are_named(fit):
    new = xr.DataArray([1.0, 2.0, 50.0], {"t": [0.2, 1.01, 1.5]}, "t", "x")
    with pytest.warns(UserWarning, match="not used"):
        scores = fit.fda.transform(new)
    assert_allclose(scores, fit.fda.transform(new.where(new.t < 1.5)))
    assert abs(scores - fit.fda.transform(new.where(new.t < 1))).max() > 0.1


def test_a_periodic_grid_wraps_around():
    curves = draw(np.random.default_rng(0), "two modes", (100,), 8, 0.3)[1][:, :-1]
    fit = xfda.fpca(curves, "t", n_components=2, period=1, n_knots=8)
    later = curves.assign_coords(t=curves.t + 3)
    assert_allclose(fit.fda.transform(later), fit.fda.transform(curves), atol=1e-8)


def test_dense_and_sparse_cells_share_another_grid():
    truth, sparse = draw(np.random.default_rng(0), "two modes", (100,), 8, 0.3)
    cells = xr.concat([truth, sparse], "site")
    fit = xfda.fpca(cells, "t", sample_dims="subject", n_components=2, n_knots=8)
    finer = truth.interp(t=np.linspace(1, 0, 101), method="cubic")
    assert_allclose(fit.fda.transform(finer), fit.fda.transform(truth), atol=0.02)
    with pytest.raises(ValueError, match="method='pace'"):
        fit.fda.predict_interval(finer)


@pytest.mark.parametrize(("kind", "noise"), [("mean", 0), ("observation", 0.3)])
def test_limits_cover(fit, kind, noise):
    rng = np.random.default_rng(2)
    truth, new = draw(rng, "two modes", (1000,), 8, 0.3)
    found, target = (
        fit.fda.predict_interval(new, kind=kind),
        truth + rng.normal(0, noise, (1000, 51)),
    )
    assert 0.92 < ((found.lower < target) & (target < found.upper)).mean() < 0.98


def test_a_few_long_gaps_move_every_output_little():
    shocks = np.random.default_rng(0).normal(size=(64, 120))
    whole = xr.DataArray(scipy.signal.lfilter([1], [1, -0.7], shocks), dims=("year", "day"))
    gapped = whole.copy()
    for year in range(7):
        gapped[year, 15 * year : 15 * year + 20] = np.nan
    expected, found = (xfda.fpca(x, "day", n_components=3, n_knots=10) for x in (whole, gapped))
    assert (found.pace, found.n_obs) == (1, 64)
    for name in ("eigenvalues", "explained_variance_ratio", "total_variance"):
        assert_allclose(found[name], expected[name], rtol=0.05)
    assert_allclose(found.fda.transform(gapped).var("year", ddof=1), found.eigenvalues, rtol=0.03)
    integrals = ((whole - found.mean_curve) * found.eigenfunctions).integrate("day")
    assert_allclose(found.fda.transform(gapped)[7:], integrals[7:], atol=1e-8)
    for options in ({"method": "pace"}, {"smooth": True}):
        other = xfda.fpca(gapped, "day", n_components=3, n_knots=10, **options)
        assert_allclose(other.total_variance, expected.total_variance, rtol=0.05)


def test_noise_is_left_out_by_default():
    truth, noisy = draw(np.random.default_rng(0), "four modes", (50,), 200, 1, points=200)
    fit = xfda.fpca(noisy, "t")
    assert (fit.sizes["component"], fit.smoothed) == (4, 1)
    assert_allclose(fit.noise_variance, 1, rtol=0.1)
    # With the true modes, four scores from 200 points would err by √(4 / 200) = 0.14.
    assert rms(fit.fda.inverse_transform(fit.fda.transform(noisy)) - truth) < 0.2
    assert xfda.fpca(noisy, "t", n_components=0.95).explained_variance_ratio.sum() >= 0.95


def test_rough_curves_are_not_taken_for_noise():
    rng = np.random.default_rng(0)
    spiky = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 51))
    for curves in (draw(rng, "Brownian", (80,), 0, 0)[0], xr.DataArray(spiky, dims=("n", "t"))):
        xr.testing.assert_equal(
            xfda.fpca(curves, "t").eigenfunctions,
            xfda.fpca(curves, "t", n_components=0.95).eigenfunctions,
        )


def test_too_many_knots_are_refused():
    with pytest.raises(ValueError, match="limit of 40"):
        xfda.fpca(draw(np.random.default_rng(0), "lines", (50,), 5, 1)[1], "t", n_knots=200)
