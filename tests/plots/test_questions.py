"""The plots of a curve against a reference value."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xfda
from tests.plots.test_fit_plots import assert_band, titles
from xfda.models.total_slopes import total_slope
from xfda.terms import Smooth


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(0)
    time = pd.date_range("2001", periods=600)
    heat = xr.DataArray(rng.normal(15, 5, 600), {"time": time}, attrs={"units": "degC"})
    risk = ((heat - 18) ** 2).rolling(time=3, min_periods=1).sum() / 800
    return xr.Dataset({"heat": heat, "deaths": ("time", rng.poisson(100 * np.exp(risk)))})


@pytest.fixture(scope="module")
def lagged(series):
    options = {"lags": (0, 4), "family": "poisson", "covariates": Smooth("time", df=35)}
    return series.fda.plafm("deaths", "heat", dim="time", **options)


def test_the_cumulative_curve_is_a_relative_risk_above_the_values(lagged, series):
    (ax,) = lagged.fda.plot.cumulative(reference=18, confidence=0.8).axes
    found = lagged.fda.cumulative(reference=18, confidence=0.8)
    _, curve, reference = ax.lines
    assert_allclose(curve.get_xydata().T, [found.value, np.exp(found["cumulative"])])
    assert_band(ax, np.exp(found))
    assert list(reference.get_xdata()) == [18, 18]
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", "relative risk")
    assert ax.get_title() == "cumulative effect\nagainst 18 °C, 80% pointwise band"
    heights, edges, _ = ax.patches[0].get_data()
    mean = np.average((edges[1:] + edges[:-1]) / 2, weights=heights)
    assert mean == pytest.approx(float(series.heat.mean()), abs=0.1)


def test_slices(additive):
    at = {"values": [-0.5, 1], "reference": 0}
    axes = additive.fda.plot.slices(**at).axes
    found = additive.fda.effect(**at)
    expected = found.effect.where(found.support).T
    assert_allclose([ax.lines[-1].get_ydata() for ax in axes], expected)
    assert_band(axes[0], additive.fda.confint("effect", **at).isel(value=0))
    assert axes[0].get_title().startswith("x at −0.5 K\nagainst 0 K")
    assert axes[0].get_ylabel() == "change in y [kg/s]"


def test_the_figure_of_a_lag_fit(lagged, series):
    _, cold, hot, surface, season, _ = lagged.fda.plot().axes
    minimum = float(lagged.fda.cumulative(reference="minimum").reference)
    values = [float(ax.get_title().split()[2]) for ax in (cold, hot)]
    assert_allclose(values, series.heat.quantile([0.01, 0.99]), atol=0.5)
    found = lagged.fda.effect("heat", values=values, reference=minimum)
    assert_allclose([cold.lines[-1].get_ydata(), hot.lines[-1].get_ydata()], np.exp(found.effect.T))
    found = lagged.fda.effect("heat", reference=minimum)
    expected = np.exp(found.effect.where(found.support).T)
    assert_allclose(surface.collections[0].get_array().filled(np.nan), expected)
    assert np.prod(surface.collections[0].get_clim()) == pytest.approx(1)
    assert np.isfinite(season.lines[-1].get_ydata()).sum() == 6 * 35


def test_a_linear_lag_fit_has_a_ratio_for_each_lag(series):
    fit = series.fda.plfm("deaths", "heat", dim="time", lags=(0, 4), family="poisson")
    _, ax = fit.fda.plot().axes
    assert ax.get_ylabel() == "relative risk per °C"
    assert_allclose(ax.lines[-1].get_ydata(), np.exp(fit.fda.slope().slope))


def test_each_cell_is_drawn_over_its_own_values(data):
    both = xr.concat([data, data.assign(x=data.x + 50)], "site")
    fit = both.fda.plafm("y", "x", sample_dims="sample")
    figure = fit.fda.plot.cumulative()
    for line, x in zip(figure.axes[0].lines[1:3], both.x, strict=True):
        drawn = line.get_xdata()[np.isfinite(line.get_ydata())]
        assert_allclose([drawn.min(), drawn.max()], [x.min(), x.max()], atol=1)
    assert len(titles(fit.fda.plot.slices(col="site"))) == 4
    with pytest.raises(ValueError, match="one reference"):
        fit.fda.plot.cumulative(reference=both.x.mean(["sample", "t"]))


def test_the_total_of_a_nonlinear_fit_is_the_integral_of_its_slope(by_lat):
    expected = xfda.slope(by_lat).slope.integrate("t")
    assert_allclose(total_slope(by_lat, "x").total, expected)
