"""`curves`: the curves themselves, or a sample of them."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named, Source, aligned, named
from xfda.numerics.blocks import Array
from xfda.plots import colours
from xfda.plots.curve_data import VALUES, read_curves
from xfda.plots.hues import draw_by_hue, read_hue
from xfda.plots.layout import Key, Panel, Target, faceted, require_matplotlib
from xfda.plots.marks import draw_bundle
from xfda.plots.rulers import Ruler
from xfda.plots.sampling import PICKED, at_random, pick
from xfda.plots.text import how_many

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_HUE = "xfda_hue"


def curves(
    curves: xr.DataArray,
    dim: Hashable | None = None,
    *,
    hue: Source | None = None,
    max_curves: int = 500,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw curves as lines; of many, a random sample that is the same on every call.

    Parameters
    ----------
    curves
        All the dims but `dim`, `row` and `col` are pooled.
    dim
        The grid dim; by default the last that `hue`, `row` and `col` leave.
    hue
        A value for each curve, as a DataArray or a coordinate's name. Strings, booleans and up to
        seven distinct integers are categories, which are sampled in equal numbers. Other numbers
        and dates get a colour bar. A curve without a value is grey.
    max_curves
        The most to draw in a panel. Of lazy curves, only these are kept in memory.
    ax, row, col, col_wrap
        As in `effect`.
    """
    require_matplotlib()
    if not isinstance(max_curves, Integral) or max_curves < 1:
        raise ValueError(f"max_curves must be a positive integer; got {max_curves!r}.")
    item = Named.of(curves, "curves")
    if isinstance(hue, str) and hue in item.dims:
        hue = item.array[hue]
    by = named(hue, "hue", [item])
    data, dim, label = read_curves(curves, dim, [row, col, *(d for each in by for d in each.dims)])
    dims = [each for each in item.dims if each != dim]
    hue_ruler = None
    if by:
        if not set(by[0].dims) <= set(dims):
            raise ValueError(
                f"hue needs one value for each curve, so its dims must be among {dims}; they are "
                f"{list(by[0].dims)}."
            )
        shade = aligned([item, by[0]], dims)[1]
        hue_ruler, numbers = read_hue(shade)
        data[_HUE] = shade.dims, numbers.reshape(shade.array.shape)
    panels = partial(_panels, dim, label, hue_ruler, max_curves)
    return faceted(data, panels, dims, ax, row, col, col_wrap)


def _panels(
    dim: Hashable, label: str, hue_ruler: Ruler | None, limit: int, data: xr.Dataset
) -> list[Panel]:
    sizes = {each: size for each, size in data[VALUES].sizes.items() if each != dim}
    total, ruler = math.prod(sizes.values()), Ruler.of(data[dim])
    hues = data[_HUE].variable.set_dims(sizes).values.ravel() if hue_ruler else np.zeros(total)
    groups = hues if hue_ruler and hue_ruler.kind == "names" else None
    positions = at_random(total, limit, groups)
    chosen = pick(data[[VALUES]], list(sizes), positions)[VALUES]
    values = chosen.transpose(PICKED, dim).values[:, ruler.order].astype(float)

    def draw(ax: Axes) -> Key:
        ruler.frame(ax, label)
        _dot_lone_points(ax, ruler, values)
        if hue_ruler:
            return draw_by_hue(ax, *ruler.xy(values), hue_ruler, hues[positions])
        draw_bundle(ax, *ruler.xy(values), colors=colours.BLUE)
        return Key()

    return [Panel(draw, "curves", how_many(len(positions), total, "curves"))]


def _dot_lone_points(ax: Axes, ruler: Ruler, values: Array) -> None:
    """A value between two gaps makes no line, and sparse curves have little else."""
    seen = np.pad(np.isfinite(values), ((0, 0), (1, 1)))
    rows, columns = np.nonzero(seen[:, 1:-1] & ~seen[:, :-2] & ~seen[:, 2:])
    if len(rows):
        points = ruler.xy(values[rows, columns], ruler.ascending[columns])
        ax.plot(*points, ".", color=colours.GUIDE, markersize=2)
