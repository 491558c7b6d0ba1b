"""A number for each cell: a line over one cell dim, a map over two, a histogram over more."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.plots import colours
from xfda.plots.layout import Key
from xfda.plots.marks import draw_band, draw_map, draw_rows, draw_zero
from xfda.plots.rulers import Ruler
from xfda.plots.text import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_MARKERS = 30


def draw_over_cells(
    values: xr.DataArray, bounds: xr.Dataset | None, label: str, ax: Axes, *, signed: bool = True
) -> Key:
    """`bounds` are for one cell dim. `signed` values are read against zero."""
    if values.ndim == 2:
        return draw_map(values, label, ax, signed=signed)
    if values.ndim > 2:
        ax.hist(values.values[np.isfinite(values.values)], bins=30, color=colours.BLUE)
        ax.set(xlabel=literal(label), ylabel="number of cells")
        return Key()
    ruler = Ruler.of(values[values.dims[0]])
    estimates = values.values[ruler.order]
    limits = None if bounds is None else [bounds[n].values[ruler.order] for n in ("lower", "upper")]
    if ruler.kind == "names" or len(estimates) == 1:
        draw_rows(ax, ruler.ascending, estimates, limits, signed=signed)
        ruler.mark(ax.yaxis)
        ax.set_xlabel(literal(label))
        return Key()
    if signed:
        draw_zero(ax, ruler)
    if limits is not None:
        draw_band(ax, ruler, limits[0], limits[1], colours.BLUE, 0.22)
    style = "-o" if len(estimates) <= MAX_MARKERS else "-"
    ax.plot(*ruler.xy(estimates), style, color=colours.BLUE, markersize=4)
    ruler.frame(ax, label, margin=0.05)
    return Key()
