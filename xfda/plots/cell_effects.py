"""`cells`: one number for a curve's effect in each cell, dotted where it is significant."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING

import xarray as xr

from xfda.inputs.arguments import share
from xfda.models.methods import regression_of
from xfda.models.total_slopes import discoveries, total_slope
from xfda.plots.exposures import curve_names
from xfda.plots.layout import Panel, Target, faceted
from xfda.plots.marks import draw_map
from xfda.plots.sampling import slices_of
from xfda.plots.scales import Scale
from xfda.plots.text import caption, quantity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FDR = 0.05


def cells(
    fit: xr.Dataset,
    curve: str | None = None,
    *,
    fdr: float = FDR,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Map the effect of raising the whole curve by one unit, stippled where significant.

    That is the slope, integrated or summed over the grid. A curve that raises the response at
    some points and lowers it at others may have none; `fit.p_effect` tests for any effect.

    Parameters
    ----------
    fit
        The result of `plafm` or `plfm`, with two cell dims beside `row` and `col`.
    curve
        One of the curve predictors; by default each of them.
    fdr
        The false discovery rate among the dots of each map, by Benjamini and Hochberg's rule.
    ax, row, col, col_wrap
        As in `effect`.
    """
    names, rate = curve_names(fit, curve), share(fdr, "fdr")

    def panels(part: xr.Dataset) -> list[Panel]:
        return [panel for name in names for panel in cell_panels(part, name, rate)]

    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def cell_panels(fit: xr.Dataset, curve: str, fdr: float = FDR) -> list[Panel]:
    model, dims = regression_of(fit), fit["status"].dims
    if len(dims) != 2:
        raise ValueError(
            f"A map needs two cell dims, and there are {list(dims)}. Give others to row= or col=, "
            "or select along them. For fewer, use plot.slope() or plot.cumulative()."
        )
    found, scale, variable = (
        total_slope(fit, curve),
        Scale.of(model),
        model.formula.variable(curve),
    )
    label = scale.ratio or scale.of_change(found["total"])
    title = caption(
        f"{variable.long_name or curve} {quantity(1, variable.units)} higher throughout",
        f"dots: {100 * fdr:g}% false discovery rate",
    )
    draw = partial(draw_map, ratios=bool(scale.ratio))
    return [
        Panel(
            partial(draw, part["total"], label, dotted=discoveries(part["p_value"], fdr)),
            ("cells", curve),
            caption(name, title),
        )
        for name, part in slices_of(found, found["total"].dims[2:])
    ]
