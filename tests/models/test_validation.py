import numpy as np
import pytest
import xarray as xr

from tests.factories import MODELS, additive, assert_same, curves


@pytest.mark.parametrize("model", MODELS)
def test_cross_validation_equals_refitting_by_hand(model):
    data = curves(cells=2)
    found = model(data, weights="w").fda.cross_validate(data, folds=3)
    assert np.bincount(found.fold).tolist() == [20, 20, 20]
    for fold in range(3):
        out = found.fold == fold
        refit = model(data.isel(sample=~out), weights="w")
        assert_same(found.prediction.isel(sample=out), refit.fda.predict(data.isel(sample=out)))
    squares = (found.residual**2).weighted(data.w).mean("sample")
    assert_same(found.rmse, np.sqrt(squares.integrate("t") if "t" in squares.dims else squares))


def test_folds_keep_clusters_whole_and_dates_together():
    data = curves().assign(subject=("sample", np.arange(60) % 12))
    fold = additive(data, cluster="subject").fda.cross_validate(data, folds=4).fold
    assert (fold.groupby(data.subject).std() == 0).all()
    assert np.bincount(fold).tolist() == [15] * 4

    dated = data.assign_coords(sample=xr.date_range("2000", periods=60)[::-1])
    fold = additive(dated).fda.cross_validate(dated).fold
    assert fold.sortby("sample").values.tolist() == (np.arange(60) // 12).tolist()


def test_the_shuffle_follows_the_seed():
    data = curves()
    fit = additive(data)
    first, again, other = (fit.fda.cross_validate(data, folds=2, rng=rng).fold for rng in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)
    with pytest.raises(ValueError, match="folds must be a whole number from 2 to 3"):
        fit.fda.cross_validate(data, groups="group")


def test_quantiles_get_their_own_scores():
    data = curves(300)
    found = additive(data, quantile=[0.2, 0.8]).fda.cross_validate(data.chunk(sample=150), folds=2)
    np.testing.assert_allclose(found.coverage, [0.2, 0.8], atol=0.07)
    assert (found.check_loss < found.mae / 2).all()
