"""An estimate for each level of a factor, or of a `Fixed` or `Random` term."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.models import methods
from xfda.models.groups import COEFFICIENT
from xfda.plots import colours
from xfda.plots.bands import Bands
from xfda.plots.layout import Key, Panel
from xfda.plots.maps import as_map, map_panels
from xfda.plots.marks import draw_lines, draw_rows, draw_zero
from xfda.plots.rulers import Ruler
from xfda.plots.sampling import PICKED, Cells, at_random, slices_of
from xfda.plots.scales import Scale
from xfda.plots.text import caption, how_many, listed, literal, shortened, spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_NAMED = 20
"""The number of rows whose names fit beside a panel."""
MAX_CURVES = 200


def level_panels(fit: xr.Dataset, name: str, bands: Bands, limit: int) -> list[Panel]:
    """A panel for each cell, up to `limit`, and for each of a level's coefficients."""
    model = methods.regression_of(fit)
    term, cells = model.model.design.groups.terms[model.groups[name]], Cells.for_panels(fit, limit)
    found = methods.effect(cells.fit, name).merge(
        bands.of(cells.fit, "effect", name), compat="override"
    )
    label = Scale.of(model).on_link("effect", found["effect"].attrs.get("units"))
    if term.random:
        # A level without samples has only its prior, whose mean is exactly 0.
        found = found.where((found["effect"] != 0) | (found["effect_se"] == 0))
    dims = [COEFFICIENT] if term.slopes else []
    if grid := as_map(model.response.grid):
        return map_panels(cells, grid, found["effect"], label, ("levels", name), term.formula())
    if model.response.grid:
        draw, note = (
            partial(_draw_curves, name, label),
            how_many(MAX_CURVES, term.n_levels, "levels"),
        )
    else:
        # Several variables have no one order, and those of a random term are exchangeable.
        ordered = not term.random and len(term.counts) == 1
        draw, note = partial(draw_levels, name, label, ordered), bands.describe("intervals")
        if len(term.counts) > 1:
            sources = [model.formula.variable(each).source for each in term.inputs]
            labels = zip(*(found[each].values for each in sources[: len(term.counts)]), strict=True)
            found.coords[name] = [", ".join(map(spelled, each)) for each in labels]
    return [
        Panel(
            partial(draw, part),
            ("levels", name, place),
            caption(listed(cell, cells.note), place, listed(term.formula(), note)),
        )
        for i, cell in enumerate(cells.names)
        for place, part in slices_of(found.isel({PICKED: i}), dims)
    ]


def draw_levels(dim: str, label: str, ordered: bool, table: xr.Dataset, ax: Axes) -> Key:
    """`effect`, `lower` and `upper`: if `ordered`, along numbers or dates, and else by rank."""
    ruler = Ruler.of(table[dim])
    ranked = not ordered or ruler.kind == "names"
    table = table.dropna(dim, subset=["effect"]).sortby("effect") if ranked else table
    estimate, lower, upper = (table[name].values for name in ("effect", "lower", "upper"))
    if ranked and 0 < len(estimate) <= MAX_NAMED:
        rows = np.arange(len(estimate))
        draw_rows(ax, rows, estimate[::-1], (lower[::-1], upper[::-1]))
        names = [shortened(spelled(each), 24) for each in table[dim].values[::-1]]
        ax.set_yticks(rows, names, fontsize="small" if len(rows) > 12 else None)
        ax.set(xlabel=literal(label), ylabel=literal(dim))
        return Key()
    at, many = np.arange(1, len(estimate) + 1) if ranked else ruler.numbers, len(estimate) > 50
    draw_zero(ax)
    colour, dense = colours.PALE_BLUE if many else colours.BLUE, len(estimate) > 1000
    ax.vlines(at, lower, upper, color=colour, linewidth=1.2, zorder=0.5, rasterized=dense)
    ax.plot(at, estimate, "o", color=colours.BLUE, markersize=2 if many else 4, rasterized=dense)
    ax.set_ylabel(literal(label))
    if ranked:
        ax.set_xlabel(literal(f"{dim}, ranked by effect"))
    else:
        ruler.mark(ax.xaxis)
    return Key()


def _draw_curves(dim: str, label: str, table: xr.Dataset, ax: Axes) -> Key:
    """Where the response is a curve, so is each level's effect."""
    chosen = np.sort(at_random(table.sizes[dim], MAX_CURVES))
    curves = table["effect"].isel({dim: chosen}).transpose(dim, ...)
    ruler, names = Ruler.of(curves[curves.dims[1]]), list(map(spelled, curves[dim].values))
    draw_zero(ax, ruler)
    key = draw_lines(ax, names, *ruler.xy(curves.values[:, ruler.order]))
    ruler.frame(ax, label)
    return key
