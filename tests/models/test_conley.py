"""Two-way clusters and Conley errors, against their formulas written directly."""

import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xfda
from tests.benchmarks import spatial
from tests.factories import (
    additive,
    assert_same,
    assert_same_fit,
    concurrent,
    curves,
    on_curves,
    poisson,
    quantile,
    smooth_gls,
)
from tests.models.test_one_inference import errors_of_each
from tests.monte_carlo import assert_rate, covered
from tests.oracles import bartlett_weights, corrected_moves, cr2
from xfda.chunked import table
from xfda.inputs import conley
from xfda.numerics.inference import meat, places
from xfda.numerics.inference.repair import along, repaired

N, CUTOFF = 120, 250.0
NEARBY = xfda.Conley("north", "east", CUTOFF)
CLUSTERS = pytest.mark.parametrize("cluster", [NEARBY, ["a", "b"]], ids=["conley", "two-way"])


def located(n_places=45, **options):
    """Samples in no order at places around the date line, and in two crossed groupings."""
    data, rng = curves(N, 5, **options), np.random.default_rng(1)
    place, a, b = rng.permutation(N) % n_places, rng.integers(0, 9, N), rng.integers(0, 12, N)
    north, east = rng.uniform(40, 55, n_places), rng.uniform(170, 190, n_places)
    labels = {"place": place, "north": north[place], "east": east[place], "a": a, "b": b}
    shocks = sum(rng.normal(size=N)[each] for each in (place, a, b))
    data = data.assign({name: ("sample", values) for name, values in labels.items()})
    data["y"] = data.y + xr.DataArray(shocks, dims="sample")
    return data.assign(u=data.y * (1 + data.t))


def least_squares(data):
    """The weighted fit's influence, hat matrix and residuals."""
    root = np.sqrt(data.w.values)
    x = np.column_stack([np.ones(N), data.z, data.group == "b", data.group == "c"]) * root[:, None]
    influence, y = np.linalg.pinv(x), data.y.values * root
    return influence, x @ influence, y - x @ influence @ y


def assert_all_regressions_have(variances, data, cluster):
    scalar, others = errors_of_each(data.assign(x=0 * data.x), "reml", weights="w", cluster=cluster)
    assert_allclose(scalar, np.sqrt(variances), 1e-6)
    for other in others:
        assert_same(other / scalar, xr.ones_like(other))


def double_sum(fit, data):
    moves = corrected_moves(*fit, data.place.values)
    return np.diag(moves @ bartlett_weights(data.north.values, data.east.values, CUTOFF) @ moves.T)


def two_way_sum(fit, a, b):
    def clustered(labels):
        moves = corrected_moves(*fit, labels)
        return np.diag(moves @ (labels[:, None] == labels) @ moves.T)

    return clustered(a) + clustered(b) - clustered(a * N + b)


@pytest.mark.parametrize("n_places", [45, N])
def test_conley_errors_equal_the_double_sum(n_places):
    data = located(n_places)
    assert_all_regressions_have(double_sum(least_squares(data), data), data, NEARBY)


@pytest.mark.parametrize("shared", [True, False], ids=["shared intersections", "one sample each"])
def test_two_way_errors_equal_the_sum_of_both_less_their_intersections(shared):
    data = located()
    if not shared:
        data["a"], data["b"] = data.sample // 12, data.sample % 12
    variances = two_way_sum(least_squares(data), data.a.values, data.b.values)
    assert_all_regressions_have(variances, data, ["a", "b"])


@CLUSTERS
def test_many_columns_leave_each_variance_as_the_formula_has_it(cluster):
    """With 40 covariates the formula's matrix has negative eigenvalues, and the fit's has none."""
    data = located()
    z = np.random.default_rng(2).normal(size=(40, N))
    covariates = [xr.DataArray(each, dims="sample", name=f"z{i}") for i, each in enumerate(z)]
    fit = data.assign(x=0 * data.x).fda.plfm("y", "x", covariates=covariates, cluster=cluster)
    x = np.column_stack([np.ones(N), z.T])
    influence = np.linalg.pinv(x)
    dense = influence, x @ influence, data.y.values - x @ influence @ data.y.values
    ways, labels = (data.a.values, data.b.values), data.a.values * N + data.b.values
    expected = double_sum(dense, data) if cluster is NEARBY else two_way_sum(dense, *ways)
    base = cr2(*dense, data.place.values if cluster is NEARBY else labels)
    expected = np.maximum(expected, base / 10)
    assert_allclose(fit.coef_se, np.sqrt(expected), 1e-6)
    assert np.linalg.eigvalsh(fit.coef_cov).min() > -1e-12


@pytest.mark.parametrize(
    ("design", "errors", "rival", "slack"),
    # Bartlett's weights miss a part of the correlation, which costs about a point of coverage.
    [("600 places", "Conley, 600 km", "by place", 0.01), ("25 × 25", "two-way", "one-way", 0.0)],
)
@pytest.mark.slow
def test_intervals_cover_and_bands_keep_their_level_where_one_way_clusters_fail(
    design, errors, rival, slack
):
    design = spatial.DESIGNS[design]()
    data = spatial.simulate(design, 300).isel(t=slice(None, None, 3))
    fit, other = (
        spatial.fitted("concurrent_ridge", data, design.errors[name]) for name in (errors, rival)
    )
    assert_rate(covered(fit.fda.confint(), 0), 0.95, slack)
    assert_rate(covered(fit.fda.confint(simultaneous=True), 0).all("t"), 0.95, 2 * slack)
    assert covered(other.fda.confint(), 0).mean() < 0.91


def test_a_repair_keeps_variances_and_leaves_a_true_covariance_alone():
    rng = np.random.default_rng(0)
    roots, contrasts = rng.normal(size=(50, 6, 6)), rng.normal(size=(50, 6, 3))
    true, base = roots @ roots.mT, np.eye(6)
    assert_allclose(repaired(true, true, contrasts), true, atol=1e-10)
    for matrix in (true - 4 * base, -true):
        floor = 0.1 * along(contrasts, base)
        found = repaired(matrix, base, contrasts)
        assert np.linalg.eigvalsh(found).min() > -1e-10
        assert_allclose(along(contrasts, found), np.maximum(along(contrasts, matrix), floor))


@pytest.mark.parametrize("model", [additive, concurrent, smooth_gls, on_curves])
def test_errors_stay_positive_where_the_two_way_formula_is_negative(model):
    """On a chessboard of errors every row and column sums to zero, so only −V₁₂ is left."""
    data = curves(64, 5).assign(a=lambda d: d.sample // 8, b=lambda d: d.sample % 8)
    board = 5 * (-1.0) ** (data.a + data.b)
    data = data.assign(y=data.y + board, u=data.u + board)
    fit, alone = model(data, cluster=["a", "b"]), model(data)
    # The floor is a share √0.1 of these, but for the difference in tuning.
    assert (fit.coef_se > 0.25 * alone.coef_se).all()
    assert fit.fda.slope().slope_se.min() > 0


@pytest.mark.parametrize("model", [additive, concurrent, on_curves])
def test_special_cases_are_one_way_clusters(model):
    data = located(10)
    expected = model(data, cluster="place")
    assert_same_fit(model(data, cluster=["place"]), expected)
    assert_same_fit(model(data, cluster=["sample", "place"]), expected)
    apart = model(data, cluster=xfda.Conley("north", "east", 1e-3))
    assert_same_fit(apart, expected)
    assert_same(apart.coef_df, expected.coef_df)


@CLUSTERS
@pytest.mark.parametrize("model", [additive, smooth_gls, on_curves])
def test_cells_chunks_and_blocks_change_nothing(model, cluster, monkeypatch):
    data = located(cells=2)
    data["u"] = data.u + curves(N, 5, cells=2).u
    data.w[0, :30] = 0
    options = {"cluster": cluster, "weights": "w"}
    cells, alone = model(data, **options), model(data.isel(lat=0), **options)
    assert_same_fit(cells.isel(lat=0), alone)
    monkeypatch.setattr(table, "BLOCK_VALUES", 1)
    chunked = model(data.isel(lat=0).chunk(sample=50), **options)
    assert_same_fit(chunked, alone)
    assert_same(chunked.fda.slope().slope_se, alone.fda.slope().slope_se)


@CLUSTERS
@pytest.mark.parametrize("model", [poisson, quantile])
def test_other_families_have_errors(model, cluster):
    found, plain = model(located(), cluster=cluster), model(located())
    assert ((found.coef_se / plain.coef_se > 0.4) & (found.coef_df < plain.coef_df)).all()


def test_longitudes_may_wrap_and_coordinates_may_be_dims():
    data = located()
    wrapped = data.assign(east=data.east.where((data.east < 180) | (data.a > 4), data.east - 360))
    assert_same_fit(concurrent(wrapped, cluster=NEARBY), concurrent(data, cluster=NEARBY))

    grid = curves(N, 5).drop_vars("sample").coarsen(sample=12).construct(sample=("lat", "lon"))
    grid = grid.assign_coords(lat=np.linspace(72, 90, 10), lon=np.arange(12) * 30.0)
    options = {"dim": "t", "cluster": xfda.Conley("lat", "lon", 400)}
    found = xfda.concurrent_ridge(grid.u, grid.x, sample_dims=["lat", "lon"], **options)
    flat = grid.stack(sample=["lat", "lon"])
    assert_same_fit(found, xfda.concurrent_ridge(flat.u, flat.x, **options))


def test_the_weights_are_found_in_strips_and_are_not_pickled(monkeypatch):
    monkeypatch.setattr(places, "PAIRS_AT_ONCE", 500)
    lat, lon = np.random.default_rng(0).uniform([-90, -180], [90, 360], (200, 2)).T
    for cutoff in (2000, 30000):
        found, dense = places.Places.at(lat, lon, cutoff), bartlett_weights(lat, lon, cutoff)
        assert_allclose(found.neighbour_sums(np.eye(200)), dense, atol=1e-10)
        assert 2 * found.n_pairs + 200 == np.count_nonzero(dense)
        assert len(pickle.dumps(found)) < 2 * found.points.nbytes


@pytest.mark.parametrize(
    ("cluster", "line"),
    [
        (NEARBY, r"robust to correlation within 250 km (Conley; like 20 clusters)"),
        (["a", "b"], "robust, clustered by a and b (9 clusters in the way that has fewer)"),
    ],
)
def test_a_saved_fit_names_its_errors_and_is_validated_under_them(cluster, line, tmp_path):
    data = located()
    concurrent(data, cluster=cluster).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_dataset(tmp_path / "fit.nc")
    assert fit.fda.summary().facts["errors"] == line
    found = fit.fda.cross_validate(data, folds=3)
    assert (found.fold.groupby(data.place if cluster is NEARBY else data.a).std() == 0).all()
    weights = (found.fold != 0).astype(float)
    expected = concurrent(data, cluster=cluster, weights=weights).fda.predict(data)
    assert_same(found.prediction.where(weights == 0), expected.where(weights == 0))
    without = data.drop_vars(["east", "b"])
    assert fit.fda.cross_validate(without, folds=2, groups="place").n_scored == N


def test_spatial_folds_keep_most_neighbours_together():
    data = located(N)
    fold = concurrent(data, cluster=NEARBY).fda.cross_validate(data).fold.values
    weights = bartlett_weights(data.north.values, data.east.values, CUTOFF) - np.eye(N)
    assert np.bincount(fold).tolist() == [N // 5] * 5
    # Shuffled samples would keep a fifth.
    assert np.average(fold[:, None] == fold, weights=weights) > 0.6


def test_a_coefficient_that_one_way_cannot_judge_has_no_error():
    data = located()
    with pytest.warns(UserWarning, match="no standard error"):
        fit = additive(data, covariates=["z", data.a.astype(str)], cluster=["a", "b"])
    assert fit.coef_se.notnull().values.tolist() == [False, True] + [False] * 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"north": d.north.where(d.a > 0)}, "'north' has missing latitudes"),
        (lambda d: {"north": d.east}, "latitudes in degrees, from −90 to 90"),
        (lambda d: {"east": d.east * 1e3}, "longitudes in degrees"),
        (lambda d: {"east": d.east * np.inf}, "longitudes in degrees"),
        (lambda d: {"east": d.east.assign_attrs(units="radians")}, "Convert it to degrees"),
        (lambda d: {"east": d.group}, "'east'"),
        (lambda d: {"north": 0 * d.north + 90}, "all samples at one place"),
        (lambda d: {"north": d.north + d.lat}, "same in every cell"),
    ],
)
def test_bad_coordinates_are_refused(change, message):
    data = located(cells=2)
    with pytest.raises((ValueError, TypeError), match=message):
        concurrent(data.assign(change(data)), cluster=NEARBY)


def test_bad_arguments_and_sizes_are_refused(monkeypatch):
    data = located()
    for cutoff in (0, -1, np.nan, np.inf, "100", True):
        with pytest.raises(ValueError, match="cutoff must be one positive number"):
            xfda.Conley("north", "east", cutoff)
    for cluster in ([], ["a", "b", "place"], [NEARBY, "a"]):
        with pytest.raises(ValueError, match="a list of two"):
            concurrent(data, cluster=cluster)
    with pytest.raises(ValueError, match="'b' has one label"):
        concurrent(data.assign(b=0 * data.b), cluster=["a", "b"])
    with pytest.raises(ValueError, match="se='model' assumes independent errors"):
        concurrent(data, cluster=NEARBY, se="model")
    with pytest.warns(UserWarning, match="spans much of the region"):
        concurrent(data, cluster=xfda.Conley("north", "east", 2000))
    monkeypatch.setattr(meat, "KEPT_VALUES", 100)
    with pytest.raises(ValueError, match="15 scores for each of 45 places"):
        concurrent(data, cluster=NEARBY)
    monkeypatch.setattr(conley, "MAX_PAIRS", 10)
    with pytest.raises(ValueError, match="pairs of places lie within 250 km"):
        concurrent(data, cluster=NEARBY)
