"""The plots of smooth, weighted and varying terms."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.collections import QuadMesh

from tests.terms.regressions import ALL, sample, stacked
from xfda.terms import Fixed, Random, Smooth

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def panels(figure):
    return [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]


def is_map(ax):
    return any(isinstance(each, QuadMesh) for each in ax.collections)


def test_a_function_is_a_line_in_its_band():
    fit = ALL["plfm"](sample(), Smooth("v"))
    (ax,) = fit.fda.plot.effect("v", confidence=0.8).axes
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), fit.fda.effect("v").effect)
    upper = fit.fda.confint("effect", curve="v", confidence=0.8).upper.max()
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(float(upper))
    assert (ax.get_xlabel(), ax.get_title()) == ("v", "effect, 80% pointwise band")


def test_a_surface_has_its_first_variable_upright():
    fit = ALL["plfm"](sample(), Smooth(["v", "r"]))
    (ax,) = panels(fit.fda.plot.effect("v:r"))
    np.testing.assert_allclose(ax.collections[0].get_array(), fit.fda.effect("v:r").effect)
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("v", "r")


@pytest.mark.parametrize(
    ("model", "term", "count", "mapped"),
    [
        ("poisson", Smooth("v", by="group"), 3, False),
        ("quantiles", Smooth("date"), 1, False),
        ("concurrent", Smooth("date", df=2, by="dose"), 2, True),
        ("alone", Smooth("v"), 1, True),
        ("stationary", Smooth(["v", "r"], df=1), 3, True),
    ],
)
def test_every_plot_takes_a_smooth(model, term, count, mapped):
    data = sample().assign(date=("sample", xr.date_range("2001", periods=90, calendar="noleap")))
    fit = ALL[model](data, term)
    shown = panels(fit.fda.plot.effect(fit.curve_term.values[-1]))
    assert [is_map(ax) for ax in shown] == [mapped] * count
    assert len(panels(fit.fda.plot())) > count
    assert fit.fda.plot.diagnostics(data).axes
    if model == "alone":
        with pytest.raises(ValueError, match="no curve"):
            fit.fda.plot.slope()


def test_a_curve_has_a_panel_for_each_level():
    data = stacked("lat", 2)
    data = data.assign(y=data.y.where(data.lat == 0), season=data.t < 0.5 + data.r)
    fit = ALL["plafm"](data, by="group", grid_weights="season")
    titles = [ax.get_title().splitlines()[0] for ax in fit.fda.plot.slope().axes]
    assert titles == ["group = a", "group = b", "group = c"]
    assert [is_map(ax) for ax in panels(fit.fda.plot.effect())] == [True] * 6
    assert "season" not in fit.sel(lat=0).fda.plot().get_suptitle()
    assert fit.fda.plot.diagnostics(data).axes


def test_many_levels_are_cut_short():
    data = sample(140)
    fit = ALL["plfm"](data.assign(site=(data.sample % 14).astype(str)), by="site")
    axes = fit.fda.plot.slope().axes
    assert len(axes) == 12
    assert "12 of 14" in axes[0].get_title()


def test_random_levels_are_ranked_and_fixed_years_keep_their_order():
    data = sample(120)
    data = data.assign(site=data.sample % 24, year=2000 + data.sample // 24)
    data["y"] = (data.y + data.site).where(data.site > 0)
    fit = ALL["plfm"](data, Random("site"), Fixed("year"))
    sites = fit.fda.plot().axes[1]
    assert sites.get_xlabel() == "site, ranked by effect"
    np.testing.assert_allclose(
        sites.lines[-1].get_ydata(), np.sort(fit.fda.effect("site").effect[1:])
    )
    (years,) = fit.fda.plot.effect("year", confidence=0.8).axes
    limits = fit.fda.confint("effect", curve="year", confidence=0.8)
    drawn = np.array(years.collections[0].get_segments()).T
    np.testing.assert_allclose(drawn, [[limits.year] * 2, [limits.lower, limits.upper]])


def test_a_few_levels_are_named_with_a_panel_for_each_coefficient():
    fit = ALL["plfm"](sample(), Fixed("group", slope="v"))
    _, slopes = fit.fda.plot.effect("group").axes
    expected = fit.fda.effect("group").effect.sel(coefficient="v").to_series().sort_values()[::-1]
    assert [label.get_text() for label in slopes.get_yticklabels()] == list(expected.index)
    np.testing.assert_allclose(slopes.lines[-1].get_xdata(), expected)


def test_the_levels_of_an_interaction_are_named_by_both():
    data = sample()
    fit = ALL["plfm"](data.assign(late=data.sample > 44), Fixed(["group", "late"]))
    (ax,) = fit.fda.plot.effect("group:late").axes
    assert "b, True" in [label.get_text() for label in ax.get_yticklabels()]


def test_the_levels_of_a_curve_response_are_curves():
    fit = ALL["concurrent"](sample(), Fixed("group"))
    (ax,) = fit.fda.plot.effect("group").axes
    drawn = [line.get_ydata() for line in ax.lines[1:]]
    np.testing.assert_allclose(drawn, fit.fda.effect("group").effect)
