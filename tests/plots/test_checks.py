import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from tests import factories
from xfda.numerics.inference.residual_checks import autocorrelation
from xfda.terms import Fixed


def points(ax):
    return next(line for line in ax.lines if line.get_marker() == "o").get_xydata().T


def test_autocorrelation_follows_the_dates(data):
    dates = pd.date_range("2001", periods=90, freq="MS").delete(slice(20, 50))
    data = data.assign_coords(sample=dates).isel(sample=np.random.default_rng(0).permutation(60))
    fit = data.fda.plfm("y", "x")
    ax = fit.fda.plot.diagnostics(data).axes[-1]
    series = fit.fda.residuals(data).to_series().sort_index().asfreq("MS")
    lags, drawn = points(ax)
    for lag in (1, 2, 12):
        a, b = pd.concat([series, series.shift(lag)], axis=1).dropna().values.T
        assert drawn[lags == lag] == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)))
    assert ax.get_xlabel() == "lag [month]"


def test_the_range_of_chance_allows_for_shocks_that_series_share():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(100, 1, 150)) + rng.normal(size=(100, 8, 150))
    rejected = []
    for memory in (0, 0.4):
        found = [
            autocorrelation(each, np.arange(150.0)) for each in lfilter([1], [1, -memory], noise)
        ]
        rejected.append(np.array([abs(each.correlation) > 1.96 * each.error for each in found]))
    assert 0.03 < rejected[0].mean() < 0.07
    assert rejected[1][:, 0].mean() > 0.95


def test_an_effect_for_each_date_leaves_no_correlation_to_draw(data):
    data = data.assign_coords(year=data.sample % 12 + 2000)
    ax = data.fda.plfm("y", "x", covariates=Fixed("year")).fda.plot.autocorrelation(data).axes[0]
    assert np.isnan(points(ax)[1]).all()
    assert "same at every date" in " ".join(ax.get_title().split())
    ax.figure.canvas.draw()


def test_calibration(data):
    data = data.assign(event=data.y + 2 * data.z > data.y.median())
    fit = data.fda.plfm("event", "x", family="binomial")
    table = pd.DataFrame({"p": fit.fda.predict(data), "event": data.event})
    expected = table.groupby(pd.qcut(table.p, 3), observed=True).mean()
    for figure in (fit.fda.plot.calibration(data.chunk()), fit.fda.plot.diagnostics(data)):
        assert_allclose(points(figure.axes[0]), expected.T)
    # Wilson's limits are the shares from which the observed one is 1.96 errors away.
    limits = np.array(figure.axes[0].collections[0].get_segments())[..., 1].T
    scores = abs(limits - expected.event.values) / np.sqrt(limits * (1 - limits) / 20)
    assert_allclose(scores, 1.96, rtol=1e-4)


@pytest.mark.parametrize("lazy", [False, True])
def test_cells_are_pooled_on_one_scale(lazy):
    one = factories.curves(40, 7)
    data = xr.concat([one, one.assign(y=1000 * one.y + 5), one.assign(y=np.nan * one.y)], "site")
    fit = data.fda.plfm("y", "x", sample_dims="sample")
    agreement, spread = fit.fda.plot.diagnostics(data.chunk(site=1) if lazy else data).axes[:2]
    residuals = fit.fda.residuals(data)[0]
    for ax, expected in ((agreement, one.y), (spread, residuals)):
        scores = np.sort((expected - expected.mean()) / expected.std())
        assert_allclose(np.sort(points(ax)[1])[:80], scores.repeat(2), atol=1e-4)
    assert "standardised" in spread.get_ylabel()
    assert fit.fda.plot.diagnostics(data, col="site").axes[0].get_ylabel() == "observed y"


def test_errors_name_the_remedy(additive, data):
    with pytest.raises(ValueError, match="coordinate of dates"):
        additive.fda.plot.autocorrelation(data)
    with pytest.raises(ValueError, match="family='binomial'"):
        additive.fda.plot.calibration(data)
