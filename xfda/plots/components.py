"""`modes`: how curves vary along each principal component."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.curves.fpca import inverse_transform
from xfda.curves.fpca.contents import MODEL, suffixes_of
from xfda.inputs.variables import Variable
from xfda.plots import colours
from xfda.plots.layout import Key, Panel, Target, faceted
from xfda.plots.maps import MAX_MAPS, as_map, map_panels
from xfda.plots.marks import draw_cells, draw_estimate
from xfda.plots.rulers import Ruler
from xfda.plots.sampling import PICKED, Cells
from xfda.plots.text import caption, label_of, listed, with_units
from xfda.results.format import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

N_MODES = 3
_STEPS = {
    "mean": (0, colours.BLACK, "-"),
    "+2 SD": (2, colours.VERMILION, "--"),
    "−2 SD": (-2, colours.BLUE, ":"),
}
"""The score in standard deviations, and the colour and style of its line."""


def modes(
    fit: xr.Dataset,
    component: int | Sequence[int] | None = None,
    *,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the mean curve, moved two standard deviations either way along each component.

    For maps, draw the change that one standard deviation makes, dotted where the mode lies two
    standard errors from zero.

    Parameters
    ----------
    fit
        The result of `fpca`. If `row` and `col` leave cells, their eigenfunctions are drawn.
    component
        One or several components, counted from 1; by default the first three.
    ax, row, col, col_wrap
        As in `effect`.
    """
    if (model := Fit(fit).model) != MODEL:
        raise ValueError(f"This is a {model} fit. Modes need the result of fpca.")
    known = fit["component"].values.tolist()
    chosen = known[:N_MODES] if component is None else np.atleast_1d(component).tolist()
    if not chosen or not set(chosen) <= set(known):
        raise ValueError(f"The fit's components are 1 to {len(known)}; got {component!r}.")
    panels = partial(mode_panels, components=chosen)
    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def mode_panels(fit: xr.Dataset, components: Sequence[int]) -> list[Panel]:
    formula, cells, panels = Fit(fit).formula, Cells.of(fit), []
    for term, suffix in zip(formula.curves, suffixes_of(formula), strict=True):
        for number in components:
            if as_map(term.grid):
                panels += _map_panels(fit, term, suffix, number, len(components))
                continue
            if fit["status"].dims:
                functions = cells.fit[f"eigenfunctions{suffix}"].sel(component=number)
                draw = partial(draw_estimate, cells, functions, None, label_of(functions))
                title = listed(f"component {number}", cells.note)
            else:
                draw = partial(
                    _draw_mode,
                    fit,
                    number,
                    term.name,
                    with_units(term.title, term.units),
                )
                share = float(fit["explained_variance_ratio"].sel(component=number))
                title = f"component {number}: {100 * share:.3g}% of the variance"
            panels.append(Panel(draw, ("mode", term.name), title))
    return panels


def _map_panels(
    fit: xr.Dataset, term: Variable, suffix: str, number: int, each: int
) -> list[Panel]:
    cells, grid = Cells.for_panels(fit, MAX_MAPS, each), as_map(term.grid)
    assert grid is not None
    own = cells.fit.sel(component=number)
    mode, title = own[f"eigenfunctions{suffix}"], f"component {number}"
    change = mode * own["eigenvalues"] ** 0.5 * own.get(f"scale{suffix}", 1)
    if not fit["status"].dims:
        title += f": {100 * own['explained_variance_ratio'].item():.3g}% of the variance"
    label = with_units(f"{term.title} at +1 SD", term.units)
    clear = abs(mode) > 2 * own[f"eigenfunctions_se{suffix}"]
    title = caption(title, "dots: beyond two standard errors")
    return map_panels(cells, grid, change, label, ("mode", term.name), title, clear)


def _draw_mode(fit: xr.Dataset, number: int, name: str, label: str, ax: Axes) -> Key:
    deviation = float(fit["eigenvalues"].sel(component=number)) ** 0.5
    scores = [[step * deviation] for step, _, _ in _STEPS.values()]
    moved = inverse_transform(
        fit, xr.DataArray(scores, {"component": [number]}, ("step_in_sd", "component"))
    )
    curves = (moved[name] if isinstance(moved, xr.Dataset) else moved).transpose("step_in_sd", ...)
    ruler, entries = Ruler.of(curves[curves.dims[1]]), {}
    for (entry, (_, colour, style)), curve in zip(_STEPS.items(), curves.values, strict=True):
        (entries[entry],) = ax.plot(*ruler.xy(curve[ruler.order]), style, color=colour)
    ruler.frame(ax, label)
    return Key(entries)


def variance_panel(fit: xr.Dataset) -> Panel:
    """The share of the variance that each component explains."""
    cells = Cells.of(fit)

    def draw(ax: Axes) -> Key:
        ruler = Ruler.of(fit["component"])
        shares = 100 * cells.fit["explained_variance_ratio"].transpose(PICKED, ...).values
        ruler.mark(ax.xaxis)
        ax.set_ylabel("share of the variance [%]")
        if fit["status"].dims and len(ruler.numbers) > 1:
            return draw_cells(ax, cells, ruler.numbers, shares)
        if fit["status"].dims:
            ax.plot(np.ones(len(shares)), shares[:, 0], "o", color=colours.BLUE)
        else:
            ax.bar(ruler.numbers, shares[0], color=colours.BLUE)
        ax.set_xlim(0.4, len(ruler.numbers) + 0.6)
        return Key()

    return Panel(draw, "variance", cells.note)
