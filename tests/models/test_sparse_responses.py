import numpy as np
import pytest
import xarray as xr

import xfda
from tests.benchmarks import sparse_responses as studies
from tests.factories import assert_same_fit
from tests.oracles import least_squares_cr2
from xfda.numerics.concurrent.sparse import errors, fitting

OPTIONS = {"dim": "t", "sample_dims": "subject"}


def study(replicates=1, **design):
    rng = np.random.default_rng(0)
    y = studies.visits(rng, replicates, **design)
    data = xr.Dataset({"y": y, "x": studies.labels(rng, y)})
    return data.squeeze("replicate") if replicates == 1 else data


def smooth(data, predictors="x", **options):
    return data.fda.concurrent_ridge("y", predictors, smooth=True, **OPTIONS, **options)


def test_straight_lines_are_least_squares_with_subjects_as_clusters(monkeypatch):
    monkeypatch.setattr(errors, "MODEL_DF", 0.0)
    monkeypatch.setattr(fitting, "UNDERSMOOTHING", 1e-7)
    monkeypatch.setattr(fitting.Equations, "weight_for", lambda *_: 1e9)
    data = study(subjects=300)
    fit, (subject, point) = smooth(data), np.nonzero(data.y.notnull().values)
    t, x, y = data.t.values[point], data.x.values[subject], data.y.values[subject, point]
    rows = np.column_stack([1 + 0 * t, t, x, x * t])
    start = fit.sel(term="x", t=0)
    assert start.coef_debiased == pytest.approx(np.linalg.lstsq(rows, y)[0][2], rel=1e-4)
    expected = least_squares_cr2(rows, y, clusters=subject)[2]
    assert start.coef_se**2 == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("gls", [False, True])
def test_size_power_and_coverage(gls):
    data = study(200, subjects=60, points=16, mean_visits=4)
    null = studies.figures(data.y, data.x, 0 * data.t, gls=gls)
    assert 2 <= null["rejects"] <= 9
    data = data.isel(replicate=slice(60))
    wave = studies.figures(data.y, data.x, 1.5 * np.sin(2 * np.pi * data.t), gls=gls)
    assert wave["rejects"] > 85
    assert 92 < wave["intervals"] < 98
    assert wave["band"] > 87


def test_child_growth_has_a_whole_curve_and_no_absurd_error(shared_data):
    data = xr.load_dataset(shared_data / "child_growth.nc")
    fit = data.fda.concurrent_ridge("length_z", "male", dim="age", smooth=True)
    assert np.isfinite(fit[["coef", "coef_se", "sigma", "r2"]].to_dataarray()).all()
    assert abs(fit.coef_debiased / fit.coef_se).sel(term="male").max() < 3
    with pytest.raises(ValueError, match=r"too sparse.*smooth=True"):
        data.fda.concurrent_ridge("length_z", "male", dim="age")


def test_new_subjects_are_predicted_and_covered_everywhere():
    data = study(20, subjects=300, points=80, heavy=True)
    fit = smooth(data.isel(subject=slice(150)))
    data = data.isel(subject=slice(150, None))
    found = fit.fda.predict_interval(data)
    assert np.isfinite(found.to_dataarray()).all()
    inside = ((found.lower < data.y) & (data.y < found.upper)).where(data.y.notnull())
    assert 0.92 < inside.where(data.t < 0.3).mean() < 0.98
    assert 0.92 < inside.where(data.t > 0.7).mean() < 0.98


def test_cross_validation_scores_every_subject_against_the_true_variance():
    data = study(subjects=150, points=400, mean_visits=4)
    data["y"] = data.y + 2 * data.x
    scores = smooth(data).fda.cross_validate(data, folds=3)
    assert scores.n_scored == data.y.notnull().any("t").sum()
    # The label and the errors each have a variance of about 1.
    assert scores.r2 == pytest.approx(0.5, abs=0.12)


def test_a_cell_does_not_depend_on_chunks_or_on_its_dense_neighbour():
    data = study(3, subjects=50, points=20, mean_visits=4)
    data["y"][1] = np.random.default_rng(1).normal(size=(50, 20))
    together = smooth(data)
    for cell in (0, 1):
        alone = smooth(data.isel(replicate=cell).chunk(subject=17))
        assert_same_fit(together.isel(replicate=cell), alone)


def test_copies_of_a_subject_in_one_cluster_add_nothing():
    data = study().assign(person=("subject", np.arange(100)))
    copied = smooth(data.isel(subject=np.arange(400) // 4), cluster="person")
    assert (copied.coef_se / smooth(data).coef_se).median() == pytest.approx(1, abs=0.1)


def test_a_level_of_one_subject_is_not_certain():
    data = study(40, subjects=40, points=20).assign(x=("subject", np.arange(40) == 0))
    data["y"][:, 0, [3, 15]] = data.y.mean("subject")[:, [3, 15]].fillna(0)
    band = smooth(data).fda.confint(simultaneous=True).sel(term="x")
    assert ((band.lower < 0) & (band.upper > 0)).all("t").mean() > 0.9


def test_a_smooth_term_of_a_scalar():
    data = study(subjects=200, points=14, mean_visits=5).assign(
        z=("subject", np.linspace(-2, 2, 200))
    )
    truth = data.z**2 * (1 + data.t)
    fit = smooth(data.assign(y=data.y + truth), xfda.terms.Smooth("z"))
    error = fit.fda.predict(data) - truth - 3 * np.exp(-4 * data.t)
    assert (error**2).mean() ** 0.5 < 0.25 * truth.std()
    assert fit.p_effect < 1e-6


@pytest.mark.parametrize("options", [{}, {"smooth": True}, {"gls": True}])
def test_a_thin_point_among_full_ones_has_an_honest_error(options):
    rng = np.random.default_rng(0)
    y = xr.DataArray(rng.normal(size=(200, 40, 24)), {"t": np.arange(24)}, studies.DIMS, name="y")
    x = xr.DataArray(np.arange(40) % 2, dims="subject", name="x")
    y[:, 3:, -1] = np.nan
    fit = xfda.concurrent_ridge(y, x, **OPTIONS, **options).sel(term="x")
    z = abs(fit.coef_debiased / fit.coef_se).isel(t=-1)
    assert z.max() < 5
    assert (z > 2.2).mean() < 0.08


def test_function_on_function_names_a_sparse_response():
    data = study().assign(c=(("subject", "s"), np.random.default_rng(0).normal(size=(100, 9))))
    data["y"][0] = 0
    with pytest.raises(ValueError, match=r"sparse, use concurrent_ridge"):
        data.fda.function_on_function("y", "c", dim="s", response_dim="t")


def test_function_on_function_fills_at_most_half_of_the_responses():
    rng = np.random.default_rng(0)
    y, c = (xr.DataArray(rng.normal(size=(2, 60, 12)), dims=("cell", "n", d)) for d in "ts")
    y = y.where(rng.random(y.shape) < np.array([0.6, 0.3])[:, None, None])
    y[..., 0] = rng.normal(size=(2, 60))
    options = {"dim": "s", "response_dim": "t", "sample_dims": "n", "max_missing": 1}
    with pytest.warns(UserWarning, match="have data but no fit"):
        assert xfda.function_on_function(y, c, **options).status.values.tolist() == [0, 5]
    with pytest.raises(ValueError, match=r"over half their domain.*use concurrent_ridge"):
        xfda.function_on_function(y[1], c[1], **options)


def test_the_table_is_whole(capsys):
    studies.main(["few_subjects"], replicates=4)
    assert "nan" not in capsys.readouterr().out
