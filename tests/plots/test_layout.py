import subprocess
import sys
from itertools import combinations

import matplotlib.pyplot as plt
import pytest
import xarray as xr
from matplotlib.cbook import is_math_text
from matplotlib.text import Text

from tests import factories


def test_importing_xfda_leaves_matplotlib_alone():
    code = "import sys, xfda; xfda.plots.effect; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_matplotlib_says_how_to_install_it(additive, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for plot in (additive.fda.plot, data.x.fda.plot, data.x.fda.plot.boxplot):
        with pytest.raises(ImportError, match="pip install matplotlib"):
            plot()


def test_given_axes_are_used(concurrent):
    figure, axes = plt.subplots(2, 2)
    assert concurrent.fda.plot.coef(ax=axes.flat[:3]) is figure
    assert concurrent.fda.plot.selection(ax=axes[1, 1]) is figure
    assert plt.get_fignums() == [figure.number]
    assert all(ax.lines for ax in axes.flat)
    assert axes[1, 1].get_legend().get_texts()[0].get_text() == "λ by GCV"
    with pytest.raises(ValueError, match="3 panel"):
        concurrent.fda.plot.coef(ax=axes[0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"col": "site"}, "two different dims"),
        ({"row": "sample", "col": "sample"}, "two different dims"),
        ({"col_wrap": 0}, "positive integer"),
        ({"col": "sample"}, "70 panels"),
    ],
)
def test_bad_facets(options, message):
    with pytest.raises(ValueError, match=message):
        factories.curves(70).x.fda.plot("t", **options)


def test_names_stay_text(data):
    odd = r"_$\nope^$"
    curves = data.x.rename(odd).assign_attrs(units="$/$")
    kinds = xr.where(data.z > 0, odd, r"\$").rename(odd)
    fit = data.y.fda.plfm(curves, covariates=kinds.rename(f"{odd}2"))
    figures = curves.fda.plot(hue=kinds), fit.fda.plot()
    for figure in figures:
        figure.draw_without_rendering()
        assert not any(is_math_text(text.get_text()) for text in figure.findobj(Text))
    shown = [text.get_text().replace(r"\$", "$") for text in figures[0].legends[0].get_texts()]
    assert shown == [r"\$", odd]


def test_long_labels_do_not_overlap():
    data = factories.curves(30, 11, cells=2).assign_coords(lat=["Northern station", "Southern one"])
    data.t.attrs = {"long_name": "time since the start of the experiment", "units": "fortnight"}
    data.x.attrs["units"], data.y.attrs["units"] = "kg m-2 s-1", "tonnes per hectare"
    figure = factories.additive(data).fda.plot()
    figure.draw_without_rendering()
    boxes = [each.get_tightbbox() for each in (*figure.axes, *figure.legends)]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
