"""What each curve predictor does to the response: `effect` and `slope`."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING

import xarray as xr

from xfda.models import methods
from xfda.plots.bands import Bands
from xfda.plots.layout import Panel, Target, faceted
from xfda.plots.marks import draw_estimate, draw_map, is_few
from xfda.plots.sampling import PICKED, Cells
from xfda.plots.text import caption, label_of, listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_MAPS = 6
"""The number of cells that get a map when no facets are asked for."""


def effect(
    fit: xr.Dataset,
    curve: str | None = None,
    *,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Map the fitted F(t, x): red raises the response, blue lowers it, and grey has no data.

    Parameters
    ----------
    fit
        The result of `plafm` or `plfm`. Of the cells that `row` and `col` leave, six are shown.
    curve
        One of the curve predictors; by default each of them.
    ax
        An Axes for each panel; by default a new figure.
    row, col, col_wrap
        Cell dims to lay out as facets, and the number of panels in a row.
    """
    names = curve_names(fit, curve)

    def panels(part: xr.Dataset) -> list[Panel]:
        return [panel for name in names for panel in effect_panels(part, name, MAX_MAPS)]

    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def slope(
    fit: xr.Dataset,
    curve: str | None = None,
    *,
    confidence: float = 0.95,
    simultaneous: bool = False,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the slope with its band; a function-on-function β(s, t) is a map.

    Parameters
    ----------
    fit
        The result of a regression. The cells that `row` and `col` leave share a panel.
    curve
        One of the curve predictors; by default each of them.
    confidence, simultaneous
        The band, as in `confint`.
    ax, row, col, col_wrap
        As in `effect`.
    """
    names, bands = curve_names(fit, curve), Bands(confidence, simultaneous)

    def panels(part: xr.Dataset) -> list[Panel]:
        return [panel for name in names for panel in slope_panels(part, name, bands, MAX_MAPS)]

    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def curve_names(fit: xr.Dataset, curve: str | None) -> list[str]:
    curves = methods.regression_of(fit).formula.curves
    return [term.name for term in curves] if curve is None else [curve]


def effect_panels(fit: xr.Dataset, curve: str, limit: int) -> list[Panel]:
    cells = Cells.of(fit, limit)
    found = methods.effect(cells.fit, curve)
    grid_dim = found["effect"].dims[-2]
    surfaces = found["effect"].where(found["support"]).transpose(..., "value", grid_dim)
    return _maps(cells, surfaces, label_of(found["effect"]), ("effect", curve))


def slope_panels(fit: xr.Dataset, curve: str, bands: Bands, limit: int) -> list[Panel]:
    """`limit` is the number of cells to show where each needs a map."""
    opened = methods.regression_of(fit).fit
    is_surface = opened.model == "function_on_function" and not opened.options["stationary"]
    cells = Cells.of(fit, limit) if is_surface else Cells.of(fit)
    found = methods.slope(cells.fit, curve)
    label = label_of(found["slope"])
    if is_surface:
        # Outside the window of lags, β is not estimated and has no error.
        surfaces = found["slope"].where(found["slope_se"] > 0)
        surfaces = _named_apart(surfaces, curve, opened.formula.variables[0].name)
        return _maps(cells, surfaces, label, ("slope", curve))
    bounds = bands.of(cells.fit, "slope", curve) if is_few(cells) else None
    draw = partial(draw_estimate, cells, found["slope"], bounds, label)
    note = cells.note if bounds is None else bands.describe("band")
    return [Panel(draw, ("slope", curve), listed("slope", note))]


def _named_apart(surfaces: xr.DataArray, *owners: str) -> xr.DataArray:
    """The s and t axes often have one name, so say whose each is."""
    for dim, owner in zip(surfaces.dims[-2:], owners, strict=True):
        axis = surfaces[dim].variable.copy(deep=False)
        axis.attrs["long_name"] = f"{axis.attrs.get('long_name', dim)}, for {owner}"
        surfaces = surfaces.assign_coords({dim: axis})
    return surfaces


def _maps(
    cells: Cells, surfaces: xr.DataArray, label: str, quantity: tuple[str, str]
) -> list[Panel]:
    note = listed(quantity[0], cells.note)
    return [
        Panel(partial(draw_map, surface, label), quantity, caption(name, note))
        for name, surface in zip(cells.names, surfaces.transpose(PICKED, ...), strict=True)
    ]
