"""The ways to show an estimate: as lines with bands, as points on intervals, or as a map."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named
from xfda.inputs.geography import LONGITUDE, as_longitude, role_of
from xfda.inputs.grids import Grid
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.plots import colours
from xfda.plots.layout import Key
from xfda.plots.rulers import Ruler
from xfda.plots.sampling import PICKED, Cells
from xfda.plots.scales import as_ratios, mark_ratios

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection

_FOOT = 0.15
"""The share of a panel's height that a histogram takes."""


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


def draw_lines(ax: Axes, names: Sequence[str], x: Array, y: Array) -> Key:
    """A line for each name: in the legend if they are few, and a bundle otherwise."""
    if len(names) > len(colours.CATEGORIES):
        draw_bundle(ax, x, y, colors=colours.BLUE)
        return Key()
    each = zip(names, *np.broadcast_arrays(x, y), colours.CATEGORIES, strict=False)
    lines = {name: ax.plot(u, v, color=colour)[0] for name, u, v, colour in each}
    return Key({name: line for name, line in lines.items() if name})


def draw_cells(ax: Axes, cells: Cells, x: Array, y: Array) -> Key:
    return draw_lines(ax, cells.names, x, y)


def draw_shares(ax: Axes, edges: Array, shares: Array, *, clear: bool = False) -> None:
    """A histogram along the foot of a panel; if `clear`, below all that has been drawn."""
    from matplotlib.patches import StepPatch

    heights = _FOOT * ratio(shares, np.nanmax(shares, initial=0))
    style: Any = {"color": colours.HIDDEN, "linewidth": 0, "zorder": 0}
    # Unlike add_patch, this leaves the limits alone.
    ax.add_artist(StepPatch(heights, edges, transform=ax.get_xaxis_transform(), **style))
    if clear and np.isfinite(ax.dataLim.intervaly).all():
        along = ax.yaxis.get_transform()
        low, high = along.transform(ax.dataLim.intervaly)
        foot = along.inverted().transform([low - _FOOT * (high - low)])
        ax.update_datalim([(0, *foot)], updatex=False)
        ax.autoscale_view()


def draw_estimate(
    cells: Cells,
    estimate: xr.DataArray,
    bounds: xr.Dataset | None,
    label: str,
    ax: Axes,
    *,
    ratios: bool = False,
) -> Key:
    """Each cell's curve, between its `bounds` if given. As `ratios`, their exp on a log axis."""
    ruler = Ruler.of(estimate[estimate.transpose(PICKED, ...).dims[1]])

    def rows(array: xr.DataArray) -> Array:
        values = array.transpose(PICKED, ...).values[:, ruler.order]
        return as_ratios(values) if ratios else values

    if ratios:
        (ax.set_xscale if ruler.is_vertical else ax.set_yscale)("log")
    draw_zero(ax, ruler, at=float(ratios))
    if bounds is not None:
        limits = rows(bounds["lower"]), rows(bounds["upper"])
        for lower, upper, colour in zip(*limits, colours.CATEGORIES, strict=False):
            draw_band(ax, ruler, lower, upper, colour, 0.22 / len(cells.names) ** 0.5)
    key = draw_cells(ax, cells, *ruler.xy(rows(estimate)))
    ruler.frame(ax, label)
    if ratios:
        mark_ratios(ax.xaxis if ruler.is_vertical else ax.yaxis)
    return key


def draw_map(
    surface: xr.DataArray,
    label: str,
    ax: Axes,
    *,
    signed: bool = True,
    ratios: bool = False,
    dotted: xr.DataArray | None = None,
    most_dots: float = np.inf,
) -> Key:
    """A (y, x) array, turned if only x is vertical, with a dot wherever `dotted` is true.

    If `signed`, white is zero. As `ratios`, the colour bar reads the exp of the values.
    Dots that have been thinned to `most_dots` along a side are as much larger.
    """
    from matplotlib.colors import LogNorm, Normalize

    y, x = (_ruler_along(surface, dim) for dim in surface.dims)
    if x.is_vertical and not y.is_vertical:
        surface, y, x = surface.T, x, y
    values = np.ma.masked_invalid(surface.values[np.ix_(y.order, x.order)])
    limits = _colour_limits(values.compressed(), signed)
    mesh = ax.pcolormesh(
        edges_around(x.ascending),
        edges_around(y.ascending),
        as_ratios(values) if ratios else values,
        cmap=colours.DIVERGING if signed else colours.SEQUENTIAL,
        norm=LogNorm(*as_ratios(limits)) if ratios else Normalize(*limits),
        rasterized=True,
    )
    if dotted is not None:
        rows, columns = np.nonzero(dotted.transpose(*surface.dims).values)
        size = np.clip(70 / min(max(surface.shape), most_dots), 0.4, 4)
        style: Any = {"color": colours.BLACK, "markersize": size, "markeredgewidth": 0}
        ax.plot(x.numbers[columns], y.numbers[rows], "o", rasterized=len(rows) > 5000, **style)
    ax.set_facecolor(colours.HIDDEN)
    x.mark(ax.xaxis)
    y.mark(ax.yaxis)
    return Key(scale=mesh, scale_label=label) if values.count() else Key()


def _ruler_along(surface: xr.DataArray, dim: Hashable) -> Ruler:
    """A region across 0° or the date line is drawn in one piece."""
    ruler, item = Ruler.of(surface[dim]), Named("map", surface, None)
    # Cells need not make a valid grid, and are then drawn as they are numbered.
    with suppress(ValueError):
        if role_of(item, dim) == LONGITUDE:
            return replace(ruler, numbers=as_longitude(Grid.of(item, dim), item.name).numbers)
    return ruler


def _colour_limits(values: Array, signed: bool) -> Array:
    """A few extreme pixels, at the edge of the data, must not bleach all the others."""
    if not values.size:
        return np.zeros(2)
    if not signed:
        return np.array([values.min(), values.max()])
    sizes = np.abs(values)
    bulk = 1.25 * np.quantile(sizes, 0.98, method="lower")
    return np.array([-1, 1]) * (min(bulk, sizes.max()) or sizes.max())


def edges_around(centres: Array) -> Array:
    if len(centres) == 1 or not np.isfinite(centres).all() or centres[0] == centres[-1]:
        return np.nan_to_num(centres[0]) + np.linspace(-0.5, 0.5, len(centres) + 1)
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
