"""`selection`: the criterion that chose the penalty."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.models.methods import regression_of
from xfda.numerics.engine.solver import criterion_for
from xfda.plots import colours
from xfda.plots.layout import Key, Panel, Target, faceted
from xfda.plots.marks import draw_cells, is_few
from xfda.plots.sampling import Cells
from xfda.plots.text import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def selection(
    fit: xr.Dataset,
    *,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the selection criterion against the penalty; a dashed line marks the fit's λ.

    For ``lam="loo"`` the curve is GCV, so its minimum may lie beside the line.

    Parameters
    ----------
    fit
        The result of a regression. The cells that `row` and `col` leave share a panel.
    ax, row, col, col_wrap
        As in `effect`.
    """
    opened = regression_of(fit).fit
    if opened.model == "concurrent_ridge" and opened.options["lam"] not in ("gcv", "loo"):
        raise ValueError(
            "This fit has no selection curve, because its penalty was given or chosen point by "
            "point. Look at fit.lam, or refit with lam='gcv'."
        )
    if opened.model == "concurrent_ridge" and not opened.formula.curves:
        raise ValueError(
            "This fit has no selection curve, because only curves are penalised and it has none "
            "among its predictors."
        )

    def panels(part: xr.Dataset) -> list[Panel]:
        cells = Cells.of(part)
        return [Panel(partial(_draw, cells), "selection", cells.note)]

    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def _draw(cells: Cells, ax: Axes) -> Key:
    opened = regression_of(cells.fit).fit
    penalties, scores = opened.arrays("xfda_selection")["xfda_selection"].swapaxes(0, 1)
    chosen, rule = cells.fit["lam"], opened.options["lam"]
    if opened.model == "concurrent_ridge":
        name = opened.formula.curves[0].name
        chosen = chosen.sel(term=name)
        labels = f"penalty λ of {name}", "GCV less its unpenalised value"
    else:
        scores = scores - np.fmin.reduce(scores, axis=-1, keepdims=True)
        criterion = criterion_for(rule).upper()
        labels = "penalty λ", f"{criterion} criterion above its minimum"
    # The dip is tiny beside the rise at either end, so the axis is linear only near zero.
    dip = -np.nan_to_num(scores).min()
    if opened.model != "concurrent_ridge" or dip > 0:
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(dip)) if dip > 0 else 1)
    ax.set_xscale("log")
    if not (penalties > 0).any():
        ax.update_datalim([(1, 0), (10, 0)])
    entries = dict(draw_cells(ax, cells, penalties, scores).entries)
    if is_few(cells):
        mark = f"λ by {rule.upper()}" if isinstance(rule, str) else "λ as given"
        for lam, colour in zip(chosen.values, colours.CATEGORIES, strict=False):
            if lam > 0:
                entries.setdefault(mark, ax.axvline(lam, color=colour, linestyle="--", linewidth=1))
    ax.set(xlabel=literal(labels[0]), ylabel=literal(labels[1]))
    return Key(entries)
