import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose

import xfda
from tests.benchmarks.sparse import draw
from xfda.plots import colours


def levels(n):
    """Curves that each hold their own number."""
    return xr.DataArray(np.repeat(np.arange(n, dtype=float)[:, None], 3, 1), dims=("sample", "t"))


def drawn(ax):
    return np.array(ax.collections[0].get_segments())


def test_a_few_curves_are_all_drawn(data):
    (ax,) = data.x.sortby("t", ascending=False).fda.plot().axes
    lines = drawn(ax)
    assert_allclose(lines[0, :, 0], data.t)
    assert_allclose(np.sort(lines[..., 1], axis=0), np.sort(data.x, axis=0))
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("t [s]", "x [K]", "")


def test_many_curves_are_sampled_alike_whether_lazy_or_not():
    curves = levels(100_000)
    eager, lazy = (each.fda.plot().axes[0] for each in (curves, curves.chunk(sample=30_000)))
    assert eager.get_title() == "500 of 100,000 curves"
    assert len(np.unique(drawn(eager)[:, 0, 1])) == 500
    assert_allclose(drawn(lazy), drawn(eager))


def test_a_rare_category_is_not_lost():
    curves = levels(5000)
    kind = xr.where(curves[:, 0] < 3, "rare", "common").rename("kind")
    figure = curves.fda.plot(hue=kind, max_curves=20)
    rare = drawn(figure.axes[0])[:, 0, 1] < 3
    assert rare.sum() == 3
    expected = [to_rgb(colours.CATEGORIES[int(each)]) for each in rare]
    assert_allclose(figure.axes[0].collections[0].get_colors()[:, :3], expected)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["common", "rare"]


def test_numeric_hue_is_aligned_and_missing_values_are_grey():
    curves = levels(10).assign_coords(sample=np.arange(10))
    hue = curves[:, 0].where(curves[:, 0] > 0).rename("depth").assign_attrs(units="m")
    ax, bar = curves.fda.plot(hue=hue[::-1]).axes
    assert (bar.get_ylabel(), bar.get_ylim()) == ("depth [m]", (1, 9))
    shades = ax.collections[0].get_colors()[np.argsort(drawn(ax)[:, 0, 1]), :3]
    assert_allclose(shades[0], to_rgb(colours.GUIDE))
    assert (np.diff(shades[1:, 1]) > 0).all()


def test_hue_may_be_a_dim_or_dates():
    ax = levels(3).T.fda.plot(hue="sample").axes[0]
    assert sorted(drawn(ax)[:, 0, 1]) == [0, 1, 2]
    dates = xr.date_range("2001", periods=30, freq="YS", calendar="noleap")
    _, bar = levels(30).assign_coords(sample=dates).fda.plot(hue="sample").axes
    assert [label.get_text() for label in bar.get_yticklabels()] == ["2010", "2020", "2030"]


@pytest.mark.parametrize(
    ("grid", "label", "tick"),
    [
        (pd.date_range("2020-01-01", periods=3, freq="3MS"), "t", "Mar"),
        (xr.date_range("2001-02-28", periods=3, calendar="360_day"), "t", "2001-02-30"),
        (pd.to_timedelta([0, 2, 4], "h"), "t [hour]", "4"),
        (["low", "mid", "high"], "t", "mid"),
    ],
)
def test_kinds_of_grid(grid, label, tick):
    (ax,) = levels(2).assign_coords(t=grid).fda.plot().axes
    assert ax.get_xlabel() == label
    assert tick in [text.get_text() for text in ax.get_xticklabels()]


def test_a_value_between_gaps_gets_a_dot():
    (ax,) = xr.DataArray([1, 2, np.nan, 4, np.nan], dims="t").fda.plot().axes
    assert ax.lines[0].get_xydata().tolist() == [[3, 4]]


def test_the_visits_of_sparse_curves_are_joined():
    visits = xr.DataArray(
        [[1, np.nan, 2, np.nan, 5], [np.nan, 3, np.nan, 4, np.nan]], dims=("n", "t")
    )
    (ax,) = visits.fda.plot().axes
    lines = sorted(line.tolist() for line in ax.collections[0].get_segments())
    assert lines == [[[0, 1], [2, 2], [4, 5]], [[1, 3], [3, 4]]]


def test_a_boxplot_of_sparse_curves_shows_their_trajectories():
    truth, visits = draw(np.random.default_rng(0), "lines", (200,), 6, 0.2, points=15)
    (found,), (expected,) = (each.fda.plot.boxplot().axes for each in (visits, truth))
    assert found.get_title() == "expected trajectories"
    assert_allclose(found.lines[0].get_ydata(), 3 * truth.t**2, atol=0.4)
    boxes = [ax.collections[0].get_paths()[0].vertices for ax in (found, expected)]
    assert_allclose(*boxes, atol=0.5)


@pytest.mark.parametrize("lazy", [False, True])
def test_boxplot(data, lazy):
    curves = data.x.copy()
    curves[7] += 30
    figure = (curves.chunk(sample=25) if lazy else curves).T.fda.plot.boxplot("t")
    (ax,), depth = figure.axes, xfda.depth(curves, "t")
    usual = curves[~xfda.outliers(curves, "t").outlier]
    assert_allclose(ax.lines[0].get_ydata(), curves[depth.values.argmax()])
    box, whiskers, outlying = ax.collections[:3]
    for band, members in ((box, curves[depth > depth.median()]), (whiskers, usual)):
        expected = np.unique([members.min("sample"), members.max("sample")])
        assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), expected)
    assert_allclose(outlying.get_segments()[0][:, 1], curves[7])
    assert "magnitude outlier" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_boxplot_facets_may_be_empty(data):
    curves = xr.concat([data.x, data.x * np.nan], "site")
    full, empty = curves.fda.plot.boxplot(col="site").axes
    assert (len(full.lines), len(empty.lines)) == (1, 0)


def test_errors_name_the_remedy(data):
    for options, message in [
        ({"dim": "s"}, "Set dim= to one of"),
        ({"dim": "t", "hue": data.u}, "one value for each curve"),
        ({"hue": "group"}, "pass the DataArray itself"),
        ({"max_curves": 0}, "positive integer"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.x.fda.plot(**options)


@pytest.mark.parametrize("attrs", [{"positive": "down"}, {"standard_name": "depth"}])
def test_depth_runs_down_the_y_axis(data, attrs):
    data = data.assign_coords(t=data.t.assign_attrs(attrs, long_name="depth", units="m"))
    fit = data.fda.plafm("y", "x")
    curves, slope = data.x.fda.plot(), fit.fda.plot.slope()
    others = data.x.fda.plot.boxplot(), xfda.fpca(data.x, "t").fda.plot(), fit.fda.plot.effect()
    for figure in (curves, slope, *others):
        bottom, top = figure.axes[0].get_ylim()
        assert figure.axes[0].get_ylabel() == "depth [m]"
        assert top <= 0 < 1 <= bottom < 1.1
    assert_allclose(np.sort(drawn(curves.axes[0])[..., 0], axis=0), np.sort(data.x, axis=0))
    assert_allclose(slope.axes[0].lines[-1].get_xydata().T, [fit.fda.slope().slope, data.t])


def test_height_runs_up_the_y_axis():
    (ax,) = levels(2).assign_coords(t=("t", [0, 5, 9], {"positive": "up"})).fda.plot().axes
    assert ax.get_ylim() == (0, 9)
