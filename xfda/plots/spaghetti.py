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

MOST_LONE = 0.1
"""If more of the values have a gap on both sides, the curves were observed at times of their own,
and what lies between two visits is no gap to show."""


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

    Gaps stay open, but the visits of sparse curves are dotted and joined.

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
        lines = ruler.xy(*_dotted(ax, ruler, values))
        if hue_ruler:
            return draw_by_hue(ax, *lines, hue_ruler, hues[positions])
        draw_bundle(ax, *lines, colors=colours.BLUE)
        return Key()

    return [Panel(draw, "curves", how_many(len(positions), total, "curves"))]


def _dotted(ax: Axes, ruler: Ruler, values: Array) -> tuple[Array, Array]:
    """Dot the values that a line would not show. Return the lines' values and where they lie."""
    seen = np.isfinite(values)
    padded = np.pad(seen, ((0, 0), (1, 1)))
    lone = seen & ~padded[:, :-2] & ~padded[:, 2:]
    is_sparse = lone.sum() > max(MOST_LONE * seen.sum(), 1)
    rows, columns = np.nonzero(seen if is_sparse else lone)
    if len(rows):
        points = ruler.xy(values[rows, columns], ruler.ascending[columns])
        ax.plot(*points, ".", color=colours.GUIDE, markersize=2, zorder=1)
    if not is_sparse:
        return values, ruler.ascending
    visits = np.argsort(~seen, kind="stable")[:, : seen.sum(-1).max()]
    return np.take_along_axis(values, visits, -1), ruler.ascending[visits]
