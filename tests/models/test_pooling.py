"""`pool=`: cells that share strength."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy
import xarray as xr

import xfda
from tests.benchmarks import pooling as designs
from xfda.chunked import solving
from xfda.kernels import Gaussian, Linear
from xfda.models.methods import regression_of
from xfda.numerics.pooling import variances
from xfda.numerics.pooling.cells import NoisePrior, Variances
from xfda.terms import Smooth

pytestmark = pytest.mark.filterwarnings("ignore:.*have data but no fit")


def cells(count=8, years=20, spread=1.0):
    rng = np.random.default_rng(0)
    ds = designs.similar_cells(rng, count, years, spread).isel(t=slice(None, None, 4))
    ds["z"] = ("cell", "year"), rng.normal(size=(count, years))
    ds["w"] = ("cell", "year"), rng.uniform(0.5, 2, (count, years))
    return ds[["x", "z", "w"]].assign(y=ds.y + ds.z).assign_coords(cell=np.arange(count))


def pooled(ds, model=xfda.plfm, **options):
    return model(ds.y, ds.x, **{"sample_dims": "year", "pool": "cell", **options})


def assert_same(fit, other, ds):
    for each in (
        lambda f: f[["coef", "coef_se", "sigma", "edf"]],
        lambda f: f.fda.predict_interval(ds),
    ):
        xr.testing.assert_allclose(each(fit).compute(), each(other).compute(), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("years", [8, 40])
def test_at_given_variances_it_is_the_dense_joint_solve(years, monkeypatch):
    ds, size, lam, typical = cells(5, years), 0.7, 1e-3, 1.3
    ds["y"][0, :2] = np.nan
    ds["w"] = ds.w * (1 + ds.cell)

    def given(_, prior, active):
        return Variances(np.array([size]), NoisePrior(1.1, 5), typical, np.zeros(prior.size))

    monkeypatch.setattr(variances.Pilot, "variances", given)
    monkeypatch.setattr(NoisePrior, "moderated", lambda _, rss, df, unit: 1 + unit / 4)
    options = {"covariates": ds.z, "weights": ds.w, "se": "model"}
    fit = pooled(ds, kernel=Linear(0.2), lam=lam, **options)

    # A Gaussian process on the grid, with a flat prior on each cell's intercept and covariate.
    t, n = ds.t.values / ds.t.values[-1], 5 * years
    scores = ds.x.values.reshape(n, -1) * np.trapezoid(np.eye(len(t)), t)
    kernel = scores @ np.exp(-0.5 * ((t[:, None] - t) / 0.2) ** 2) @ scores.T / np.sqrt(2 * np.pi)
    used, same_cell = ds.y.notnull().values.ravel(), np.kron(np.eye(5), np.ones((years, years)))
    prior = kernel * (typical / (lam * used.sum()) + size * same_cell)
    unit = ds.w.where(ds.y.notnull()).mean("year")
    noise = ((1 + unit / 4) * unit / ds.w).values.ravel()
    fixed = scipy.linalg.block_diag(*(np.c_[np.ones(years), z] for z in ds.z.values))
    joint = np.block(
        [
            [(prior + np.diag(noise))[used][:, used], fixed[used]],
            [fixed[used].T, np.zeros((10, 10))],
        ]
    )
    cross = np.c_[prior[:, used], fixed]
    mean = cross @ np.linalg.solve(joint, np.r_[ds.y.values.ravel()[used], np.zeros(10)])
    variance = np.diag(prior - cross @ np.linalg.solve(joint, cross.T))

    found = fit.fda.predict_interval(ds, kind="mean")
    error = (found.upper - found.prediction) / scipy.stats.t.ppf(0.975, fit.xfda_df)[:, None]
    np.testing.assert_allclose(found.prediction.values.ravel(), mean, atol=1e-6)
    # Directions with under 1e-4 of the penalty keep their prior variance.
    np.testing.assert_allclose(error.values.ravel() ** 2, variance, rtol=1e-3)


@pytest.mark.parametrize("spread", [0, 2])
def test_it_is_about_as_good_as_the_better_of_separate_fits_and_one_fit(spread):
    ds = designs.similar_cells(np.random.default_rng(0), 60, spread=spread)
    fits = pooled(ds), pooled(ds, pool=None), designs.common_fit(ds, xfda.plfm)
    errors = [float(np.sqrt(((f.fda.slope().slope - ds.slope) ** 2).mean())) for f in fits]
    assert errors[0] < 1.1 * min(errors[1:])


def test_the_departures_size_and_each_cells_noise_are_found():
    rng = np.random.default_rng(0)
    x, beta = designs.smooth_curves(rng, 100, 40), designs.slopes(rng, 100, 1)
    noise = np.repeat([0.3, 1.5], 50)[:, None] * rng.normal(size=(100, 40))
    fit = pooled(designs.linear_cells(rng, x, beta, noise))
    truth = np.sqrt((1 + 1 / 4 + 1 / 9) / 2)
    assert float(fit.departure_sd.mean()) == pytest.approx(truth, rel=0.15)
    np.testing.assert_allclose(fit.sigma.coarsen(cell=50).mean(), [0.3, 1.5], rtol=0.1)


def test_errors_allow_for_shocks_that_the_cells_share():
    covered = {"robust": [], "model": []}
    for seed in range(6):
        ds = designs.shared_shocks(np.random.default_rng(seed), 40, spread=0)
        for se, found in covered.items():
            fit = pooled(ds, kernel=Linear(0.2), se=se)
            limits = fit.fda.predict_interval(ds.new_x.rename("x"), kind="mean")
            found.append(designs.covers(limits, ds.new_mean).mean())
    assert np.mean(covered["robust"]) > 0.92
    assert np.mean(covered["model"]) < 0.85


def test_copies_of_one_cell_are_not_taken_for_more_data():
    errors = []
    for seed in range(4):
        one = designs.similar_cells(np.random.default_rng(seed), 1)
        fits = pooled(one.isel(cell=[0] * 12)).isel(cell=[0]), pooled(one, pool=None)
        errors.append([(f.fda.predict(one.new_x.rename("x")) - one.new_mean) ** 2 for f in fits])
    copies, alone = np.mean(errors, axis=(0, 2, 3))
    assert copies < 1.5 * alone


@pytest.mark.parametrize("kernel", [None, Gaussian(1, 6)])
def test_cells_of_different_climates_share_one_function(kernel):
    ds = designs.climates(np.random.default_rng(0), 30, 15)
    fits = [pooled(ds, xfda.plafm, kernel=kernel, pool=pool) for pool in ("cell", None)]
    errors = [((f.fda.predict(ds.new_x.rename("x")) - ds.new_mean) ** 2).mean() for f in fits]
    assert errors[0] < 0.5 * errors[1]
    assert np.ptp(fits[0].xfda_term_0_scaling.values, axis=0).max() == 0


@pytest.fixture(scope="module")
def untidy():
    """A masked cell, a short one, a collinear one, gaps, weights, and a fit to them."""
    ds = cells()
    ds["y"][1], ds["y"][2, 3:], ds["z"][3], ds["x"][4, 0, 5], ds["y"][5, :4] = (
        np.nan,
        np.nan,
        1,
        np.nan,
        np.nan,
    )
    return ds, untidy_fit(ds)


def untidy_fit(ds, **options):
    return pooled(ds, xfda.plafm, covariates=ds.z, weights=ds.w, **options)


def test_cells_that_cannot_be_fitted_change_nothing(untidy):
    ds, fit = untidy
    assert fit.status.values.tolist() == [0, 1, 1, 2, 0, 0, 0, 0]
    assert fit.n_obs.values.tolist() == [20, 0, 3, 20, 20, 16, 20, 20]
    assert fit.coef[1:4].isnull().all()
    kept = ds.drop_sel(cell=[1, 2])
    assert_same(fit.drop_sel(cell=[1, 2]), untidy_fit(kept), kept)


@pytest.mark.parametrize("chunks", [{"cell": 1}, {"cell": 3, "year": 7, "t": 4}])
def test_chunks_do_not_matter(untidy, chunks):
    ds, fit = untidy
    assert_same(untidy_fit(ds.chunk(chunks)), fit, ds)


@pytest.mark.parametrize("chunks", [None, {"cell": 4, "year": 10}])
def test_large_cells_are_streamed(untidy, chunks, monkeypatch):
    ds, fit = untidy
    monkeypatch.setattr(solving, "TASK_VALUES", 100)
    assert_same(untidy_fit(ds.chunk(chunks) if chunks else ds), fit, ds)


def test_the_cells_can_stay_lazy(untidy):
    ds, fit = untidy
    lazy = untidy_fit(ds, compute=False)
    assert lazy.coef.chunks
    assert_same(lazy.compute(), fit, ds)


def test_each_cell_is_a_fit_that_can_be_saved(untidy, tmp_path):
    ds, fit = untidy
    assert "cell" not in fit.xfda_common.dims
    assert regression_of(fit).record("interval").covariance.common.strides[0] == 0
    fit.to_netcdf(tmp_path / "fit.nc")
    one = xr.load_dataset(tmp_path / "fit.nc").sel(cell=5)
    assert_same(one, fit.sel(cell=[5]).squeeze("cell"), ds.sel(cell=5))
    xr.testing.assert_allclose(one.fda.slope(), fit.fda.slope().sel(cell=5))
    xr.testing.assert_allclose(one.fda.predict(ds.sel(cell=5)), fit.fda.predict(ds).sel(cell=5))
    assert one.fda.confint("effect", simultaneous=True).lower.notnull().all()
    assert "along cell; departures' sd" in str(fit.fda.summary())
    one.fda.plot()
    plt.close("all")


def test_cross_validation_pools_too():
    ds = cells(20, spread=0)
    fit = pooled(ds, covariates=ds.z)
    separate = pooled(ds, covariates=ds.z, pool=None)
    scores = [each.fda.cross_validate(ds, folds=3).rmse.mean() for each in (fit, separate)]
    assert scores[0] < scores[1]
    assert fit.sel(cell=0).fda.cross_validate(ds.sel(cell=0), folds=2).rmse > 0


def test_other_cell_dims_are_separate_pools():
    ds = cells(12).drop_vars("cell").coarsen(cell=6).construct(cell=("crop", "cell"))
    ds = ds.coarsen(cell=2).construct(cell=("lat", "lon")).transpose("lat", "crop", "lon", ...)
    ds = xr.concat([ds, ds.isel(crop=[0]) * np.nan], "crop")
    fit = pooled(ds, pool=["lon", "lat"])
    assert fit.status.dims == ("lat", "crop", "lon")
    assert (fit.status.isel(crop=2) == 1).all()
    one = ds.isel(crop=1)
    assert_same(fit.isel(crop=1), pooled(one, pool=["lat", "lon"]), one)


def test_a_change_of_units_changes_only_the_units():
    ds = cells()
    fit, other = pooled(ds), pooled(ds.assign(y=1e-6 * ds.y + 1, x=1e3 * ds.x + 273))
    xr.testing.assert_allclose(fit.fda.slope(), 1e9 * other.fda.slope(), rtol=1e-5)


def test_smooth_terms_and_clusters_span_the_cells():
    ds = cells(spread=0)
    ds["y"] += np.sin(2 * ds.z)
    errors = []
    for pool in ("cell", None):
        fit = pooled(ds, covariates=Smooth(ds.z), cluster=(ds.year // 2).rename("pair"), pool=pool)
        rise = fit.fda.effect("z", values=[-0.8, 0.8]).effect.diff("value")
        errors.append(((rise - 1.6 - 2 * np.sin(1.6)) ** 2).mean())
    assert errors[0] < 0.5 * errors[1]


def test_variances_come_from_a_bounded_number_of_cells(monkeypatch):
    monkeypatch.setattr(variances, "PILOT_CELLS", (1, 1))
    ds = cells()
    # The first cell to be tried is collinear.
    ds["z"][0] = 1
    fit = pooled(ds, covariates=ds.z)
    assert fit.status.values.tolist() == [2] + [0] * 7
    assert fit.coef_se[1:].notnull().all()
    assert (pooled(ds, covariates=ds.z * 0).status == 2).all()


@pytest.mark.parametrize("constant", [slice(1), slice(None)])
def test_a_constant_response_harms_no_cell(constant):
    ds = cells()
    ds["y"][constant] = 3
    assert np.isfinite(pooled(ds).fda.slope().to_dataarray()).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "year"}, r"only cell dims can be pooled.*\['cell'\]"),
        ({"family": "poisson"}, "cannot be combined with family='poisson'"),
        ({"quantile": 0.5}, "cannot be combined with quantile="),
    ],
)
def test_what_cannot_be_pooled_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pooled(cells(), **options)
