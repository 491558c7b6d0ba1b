"""Colouring curves by a value: categories get a legend, and numbers or dates a colour bar."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from xfda.inputs.arrays import Named
from xfda.inputs.times import is_dates
from xfda.inputs.values import is_categorical
from xfda.numerics.blocks import Array
from xfda.plots import colours
from xfda.plots.layout import Key
from xfda.plots.marks import draw_bundle
from xfda.plots.rulers import Ruler
from xfda.plots.text import label_of, spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LEGEND = 12


def read_hue(hue: Named) -> tuple[Ruler, Array]:
    """A ruler, whose names are the categories, and each value as a number on it."""
    array = hue.array.compute().assign_attrs(units=hue.units)
    values, kind = array.values.ravel(), array.dtype.kind
    flat = xr.DataArray(values, attrs=array.attrs, name=hue.name)
    few = kind in "iu" and len(np.unique(values)) <= len(colours.CATEGORIES)
    if not (few or kind == "b" or is_categorical(array)) or is_dates(flat.variable):
        ruler = Ruler.of(flat)
        return ruler, ruler.numbers
    codes, levels = pd.factorize(values, sort=True)
    ruler = Ruler(np.arange(len(levels), dtype=float), label_of(flat), "names", levels)
    return ruler, np.where(codes < 0, np.nan, codes)


def draw_by_hue(ax: Axes, x: Array, y: Array, ruler: Ruler, hues: Array) -> Key:
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize
    from matplotlib.lines import Line2D

    known = ruler.numbers[np.isfinite(ruler.numbers)]
    if not known.size:
        draw_bundle(ax, x, y, colors=colours.GUIDE)
        return Key()
    palette, limits = colormaps[colours.SEQUENTIAL], (known.min(), known.max())
    if ruler.kind == "names":
        palette, limits = ListedColormap(colours.distinct(known.size)), (-0.5, known.size - 0.5)
    scale = ScalarMappable(Normalize(*limits), palette.with_extremes(bad=colours.GUIDE))
    shades = scale.to_rgba(np.ma.masked_invalid(hues))
    draw_bundle(ax, x, y, colors=shades, alpha=colours.opacity(len(hues)) ** 0.5)
    if ruler.kind != "names" or known.size > MAX_LEGEND:
        return Key(scale=scale, scale_ruler=ruler)
    entries = {
        spelled(name): Line2D([], [], color=palette(i)) for i, name in enumerate(ruler.labels)
    }
    return Key(entries, legend_title=ruler.label)
