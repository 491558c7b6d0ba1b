"""The ways to show an estimate: as lines with bands, as points on intervals, or as a map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xfda.numerics.blocks import Array
from xfda.plots import colours
from xfda.plots.layout import Key
from xfda.plots.rulers import Ruler
from xfda.plots.sampling import PICKED, Cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection


def draw_zero(ax: Axes, ruler: Ruler | None = None, at: float = 0.0) -> None:
    """The line of no effect, along the `ruler`."""
    line = ax.axvline if ruler and ruler.is_vertical else ax.axhline
    line(at, color=colours.GUIDE, linewidth=0.8, zorder=1)


def draw_band(ax: Axes, ruler: Ruler, lower: Array, upper: Array, colour: Any, alpha: float) -> Any:
    fill = ax.fill_betweenx if ruler.is_vertical else ax.fill_between
    return fill(ruler.ascending, lower, upper, color=colour, alpha=alpha, linewidth=0)


def draw_bundle(ax: Axes, x: Array, y: Array, **style: Any) -> LineCollection:
    """Many lines as one artist, the fainter the more there are. `x` and `y` broadcast."""
    from matplotlib.collections import LineCollection

    lines = np.stack(np.broadcast_arrays(x, y), axis=-1)
    style = {"alpha": colours.opacity(len(lines)), "linewidths": 0.8} | style
    bundle = LineCollection(list(lines), **style)
    ax.add_collection(bundle)
    ax.autoscale_view()
    return bundle


def draw_rows(
    ax: Axes, rows: Array, estimates: Array, limits: Sequence[Array] | None, *, signed: bool = True
) -> None:
    """Points from the top down, each on its interval. `signed` ones are read against zero."""
    if signed:
        ax.axvline(0, color=colours.GUIDE, linewidth=0.8, zorder=1)
    if limits is not None:
        ax.hlines(rows, limits[0], limits[1], color=colours.BLUE)
    ax.plot(estimates, rows, "o", color=colours.BLUE, markersize=5 if len(rows) < 50 else 2)
    ax.set_ylim(rows[-1] + 0.6, rows[0] - 0.8)
    ax.locator_params("x", nbins=4)


def is_few(cells: Cells) -> bool:
    """Whether each cell gets its own colour and band."""
    return len(cells.names) <= len(colours.CATEGORIES)


def draw_cells(ax: Axes, cells: Cells, x: Array, y: Array) -> Key:
    """A line for each cell: named if they are few, and a bundle otherwise."""
    if not is_few(cells):
        draw_bundle(ax, x, y, colors=colours.BLUE)
        return Key()
    each = zip(cells.names, *np.broadcast_arrays(x, y), colours.CATEGORIES, strict=False)
    lines = {name: ax.plot(u, v, color=colour)[0] for name, u, v, colour in each}
    return Key({name: line for name, line in lines.items() if name})


def draw_estimate(
    cells: Cells, estimate: xr.DataArray, bounds: xr.Dataset | None, label: str, ax: Axes
) -> Key:
    """Each cell's curve, between its `bounds` if given."""
    ruler = Ruler.of(estimate[estimate.transpose(PICKED, ...).dims[1]])

    def rows(array: xr.DataArray) -> Array:
        return array.transpose(PICKED, ...).values[:, ruler.order]

    draw_zero(ax, ruler)
    if bounds is not None:
        limits = rows(bounds["lower"]), rows(bounds["upper"])
        for lower, upper, colour in zip(*limits, colours.CATEGORIES, strict=False):
            draw_band(ax, ruler, lower, upper, colour, 0.22 / len(cells.names) ** 0.5)
    key = draw_cells(ax, cells, *ruler.xy(rows(estimate)))
    ruler.frame(ax, label)
    return key


def draw_map(surface: xr.DataArray, label: str, ax: Axes, *, signed: bool = True) -> Key:
    """A (y, x) array, turned if only x is vertical. If `signed`, white is zero."""
    y, x = (Ruler.of(surface[dim]) for dim in surface.dims)
    if x.is_vertical and not y.is_vertical:
        surface, y, x = surface.T, x, y
    values = np.ma.masked_invalid(surface.values[np.ix_(y.order, x.order)])
    low, high = (values.min(), values.max()) if values.count() else (0.0, 0.0)
    reach = max(-low, high)
    mesh = ax.pcolormesh(
        _edges(x.ascending),
        _edges(y.ascending),
        values,
        cmap=colours.DIVERGING if signed else colours.SEQUENTIAL,
        vmin=-reach if signed else low,
        vmax=reach if signed else high,
        rasterized=True,
    )
    ax.set_facecolor(colours.HIDDEN)
    x.mark(ax.xaxis)
    y.mark(ax.yaxis)
    return Key(scale=mesh, scale_label=label) if values.count() else Key()


def _edges(centres: Array) -> Array:
    if len(centres) == 1 or not np.isfinite(centres).all() or centres[0] == centres[-1]:
        return np.nan_to_num(centres[0]) + np.linspace(-0.5, 0.5, len(centres) + 1)
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
