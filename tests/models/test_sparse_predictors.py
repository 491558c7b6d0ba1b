import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from tests.benchmarks.sparse import draw, rms


def subjects(n, seed, points=15, visits=4):
    """y = 2 ∫ X dt + z + noise, where z follows X."""
    rng = np.random.default_rng(seed)
    truth, x = draw(rng, "lines", (n,), visits, 1, points)
    area = truth.integrate("t")
    z = area + rng.normal(size=n)
    return xr.Dataset({"x": x, "z": z, "y": 2 * area + z + rng.normal(0, 0.3, n), "truth": truth})


def fitted(data):
    return data.fda.plfm("y", "x", covariates="z", sample_dims="subject")


@pytest.fixture(scope="module")
def data():
    return subjects(400, 0)


@pytest.fixture(scope="module")
def fit(data):
    return fitted(data)


def test_a_covariate_that_follows_the_curves_is_not_confounded(data, fit):
    assert fit.n_obs == 400
    assert abs(fit.coef.sel(term="z") - 1) < 2.5 * fit.coef_se.sel(term="z")
    assert_allclose(fit.fda.slope().slope.integrate("t"), 2, atol=0.2)
    naive = np.linalg.lstsq(np.c_[data.z, data.x.mean("t"), np.ones(400)], data.y)[0]
    assert naive[0] > 1.25
    assert "conditional expectations" in repr(fit.fda.summary())


@pytest.mark.parametrize("points", [15, 77])
def test_new_subjects_on_any_grid_are_predicted_nearly_as_by_the_true_model(fit, points):
    new = subjects(500, 1, points)
    root, seen = np.array([np.ones(points), 2 * new.t - 0.6]), new.x.notnull().values
    area = np.array([1, 0.4])
    precision = (seen[:, None] * root) @ root.T + np.eye(2) + np.outer(area, area)
    loads = (new.x - 3 * new.t**2).fillna(0).values @ root.T + np.outer(new.z - 1, area)
    ideal = 2 * (1 + np.linalg.solve(precision, loads[..., None])[..., 0] @ area) + new.z
    found = fit.fda.predict_interval(new)
    assert rms(found.prediction - new.y) < 1.05 * rms(ideal - new.y)
    assert 0.92 < ((found.lower < new.y) & (new.y < found.upper)).mean() < 0.98
    assert fit.fda.extrapolation(new).mean() < 0.05


def test_a_saved_fit_predicts_lazily_from_a_subjects_own_visits(data, fit, tmp_path, no_compute):
    fit.to_netcdf(tmp_path / "fit.nc")
    saved, new = xr.load_dataset(tmp_path / "fit.nc"), data.isel(subject=[3, 4]).copy(deep=True)
    new.x[1] = np.nan
    visits = new.dropna("t", how="all", subset=["x"]).chunk()
    with no_compute():
        found = saved.fda.predict(visits)
    assert_allclose(found, [fit.fda.predict(data)[3], np.nan])


def test_cells_are_their_own_fits_and_whole_curves_stay_as_they_are(data, fit):
    whole = data.assign(x=data.truth)
    cells = xr.concat([data, whole, data.assign(x=data.x * np.nan)], "site").chunk(subject=150)
    found = fitted(cells)
    assert found.status.values.tolist() == [0, 0, 1]
    predicted = found.fda.predict(cells).compute()
    assert_allclose(predicted[0], fit.fda.predict(data), atol=1e-6)
    assert_allclose(predicted[1], fitted(whole).fda.predict(whole), atol=1e-6)


def test_cross_validation(data, fit):
    found = fit.fda.cross_validate(data, folds=2)
    assert fit.sigma * 0.98 < found.rmse < fit.sigma * 1.1


def test_refusals_name_the_cause(data):
    with pytest.raises(ValueError, match="Use plfm"):
        data.fda.plafm("y", "x")
    with pytest.raises(ValueError, match="sparse curves"):
        fitted(data.isel(subject=slice(4)))


def test_one_visit_on_a_grid_of_one_point(data, fit):
    one = xr.Dataset({"x": (("subject", "t"), [[1.0]]), "z": ("subject", [0.5])}, {"t": [0.33]})
    padded, modes = one.reindex(t=[0.33, 0.9]), data.x.fda.fpca("t", n_components=2)
    for use in (fit.fda.predict, modes.fda.transform, modes.fda.predict_interval):
        xr.testing.assert_allclose(use(one), use(padded))
    assert fit.fda.predict(one).notnull().all()


def test_a_pool_that_loses_every_cell_to_gaps_says_so(data):
    cells = xr.concat([data, subjects(400, 1)], "cell")
    with pytest.raises(ValueError, match=r"in any cell.*sparse"):
        cells.fda.plfm("y", "x", sample_dims="subject", pool="cell")
