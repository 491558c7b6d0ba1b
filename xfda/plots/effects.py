"""What each curve or smooth term does to the response: `effect` and `slope`."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from xfda.models import methods
from xfda.models.effects import N_VALUES
from xfda.models.regression import Regression
from xfda.numerics.blocks import Array
from xfda.numerics.terms.protocol import Term
from xfda.plots.bands import Bands
from xfda.plots.exposures import curve_names, one_reference, slice_panels
from xfda.plots.layout import Panel, Target, faceted
from xfda.plots.levels import level_panels
from xfda.plots.maps import MAX_MAPS, as_map, dots, excludes_zero, map_panels
from xfda.plots.marks import draw_estimate, draw_map, is_few
from xfda.plots.sampling import PICKED, Cells, slices_of
from xfda.plots.scales import Scale
from xfda.plots.text import caption, listed, quantity

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_VALUES = ("value", "value_2")


def effect(
    fit: xr.Dataset,
    curve: str | None = None,
    *,
    reference: float | str | None = None,
    confidence: float = 0.95,
    simultaneous: bool = False,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Map the fitted F(t, x): red raises the response, blue lowers it, and grey has no data.

    A `Smooth` is a line with its band or, with a second variable or a grid, a map; with both, a
    map at the grid's start, middle and end. With `by`, each level has a panel, up to twelve. A
    predictor that is a map has its `slices`.

    A `Fixed` or `Random` term has each level's effect on its interval, ranked unless it is fixed
    and its levels are numbers or dates.

    Parameters
    ----------
    fit
        The result of a regression. Of the cells that `row` and `col` leave, up to twelve get a
        map, and of more, six.
    curve
        The name of a term; by default each curve and smooth term.
    reference
        For a curve, a value or "minimum": the map is then F(t, x) − F(t, reference) or, under a log
        or logit link, its ratio. By default F has mean zero at each t.
    confidence, simultaneous
        The band, as in `confint`.
    ax
        An Axes for each panel; by default a new figure.
    row, col, col_wrap
        Cell dims to lay out as facets, and the number of panels in a row.
    """
    bands = Bands(confidence, simultaneous)
    if reference is not None or curve is not None:
        names = curve_names(fit, curve)
    else:
        names = list(methods.regression_of(fit).functions) or [None]

    def panels(part: xr.Dataset) -> list[Panel]:
        return [p for name in names for p in effect_panels(part, name, bands, MAX_MAPS, reference)]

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

    On a grid of two dims it is a map, dotted where the band excludes zero.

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
    names = curve_names(fit, curve)
    bands = Bands(confidence, simultaneous)

    def panels(part: xr.Dataset) -> list[Panel]:
        return [panel for name in names for panel in slope_panels(part, name, bands, MAX_MAPS)]

    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def effect_panels(
    fit: xr.Dataset, curve: str, bands: Bands, limit: int, reference: float | str | None = None
) -> list[Panel]:
    """`limit` is the number of cells to show where each needs a map."""
    model = methods.regression_of(fit)
    if curve in model.curves and as_map(model.formula.variable(curve).grid):
        model.function_number(curve)  # This refuses a fit that has only a slope.
        return slice_panels(fit, curve, bands, reference)
    if reference is not None:
        return _maps_against(fit, curve, limit, reference)
    if curve in model.groups:
        return level_panels(fit, curve, bands, limit)
    number = model.function_number(curve)
    term = model.model.design.terms[number]
    grid = model.formula.variable(term.inputs[0]).grid or model.response.grid
    if grid is None and len(term.inputs) == 1:
        return _lines(fit, "effect", curve, bands, values=_finer_values(fit, term))
    if own := as_map(grid):
        cells = Cells.for_panels(fit, limit, 3)
        found = methods.effect(cells.fit, curve)
        found = found.isel({d: [0, n // 2, -1] for d, n in found.sizes.items() if d in _VALUES})
        label = _label(model, "effect", curve, found["effect"])
        return map_panels(cells, own, found["effect"], label, ("effect", curve), "effect")
    sliced = model.response.grid is not None and len(term.inputs) > 1
    each = len(model.model.design.effects(number)) * (3 if sliced else 1)
    cells = Cells.for_panels(fit, limit, each)
    found = methods.effect(cells.fit, curve)
    surfaces = found["effect"].where(found["support"]).assign_attrs(found["effect"].attrs)
    across = "value_2" if grid is None or "value_2" in found.dims else grid.dim
    if grid and across != grid.dim:
        surfaces = surfaces.isel({grid.dim: np.unique([0, grid.size // 2, grid.size - 1])})
    surfaces = surfaces.transpose(..., "value", across)
    return _maps(cells, surfaces, _label(model, "effect", curve, surfaces), ("effect", curve))


def _finer_values(fit: xr.Dataset, term: Term) -> Array | None:
    """A spline of many seasons has more bends than the default values would show."""
    if 3 * term.size <= N_VALUES[1]:
        return None
    values = methods.effect(Cells.of(fit).fit, term.name)["value"].values
    shares = np.linspace(0, 1, 6 * term.size)[:-1]
    return np.append(values[0] + (values[-1] - values[0]) * shares, values[-1:])


def _maps_against(fit: xr.Dataset, curve: str, limit: int, reference: float | str) -> list[Panel]:
    model = methods.regression_of(fit)
    scale, each = Scale.of(model), len(model.model.design.effects(model.curve_number(curve)))
    cells, value = (
        Cells.for_panels(fit, limit, each),
        one_reference(Cells.of(fit).fit, curve, reference),
    )
    found = methods.effect(cells.fit, curve, reference=value)
    surfaces, label = found["effect"].where(found["support"]), scale.of_change(found["effect"])
    against = f" against {quantity(value, found['value'].attrs.get('units'))}"
    surfaces = surfaces.transpose(..., "value", surfaces.dims[-2])
    return _maps(cells, surfaces, label, ("effect", curve), against, bool(scale.ratio))


def slope_panels(fit: xr.Dataset, curve: str, bands: Bands, limit: int) -> list[Panel]:
    model = methods.regression_of(fit)
    number = model.curve_number(curve)
    if grid := as_map(model.formula.variable(model.model.design.terms[number].name).grid):
        cells = Cells.for_panels(fit, limit, len(model.model.design.effects(number)))
        slopes = methods.slope(cells.fit, curve)["slope"]
        label, title = _label(model, "slope", curve, slopes), caption("slope", dots(bands))
        clear = excludes_zero(bands.of(cells.fit, "slope", curve))
        return map_panels(cells, grid, slopes, label, ("slope", curve), title, clear)
    if model.fit.model != "function_on_function" or model.fit.options["stationary"]:
        return _lines(fit, "slope", curve, bands)
    cells = Cells.for_panels(fit, limit)
    found = methods.slope(cells.fit, curve)
    # Outside the window of lags, β is not estimated and has no error.
    surfaces = found["slope"].where(found["slope_se"] > 0)
    surfaces = _named_apart(surfaces, curve, model.response.name)
    return _maps(cells, surfaces, _label(model, "slope", curve, found["slope"]), ("slope", curve))


def _lines(
    fit: xr.Dataset, what: Literal["effect", "slope"], curve: str, bands: Bands, **at: Any
) -> list[Panel]:
    cells = Cells.of(fit)
    found = getattr(methods, what)(cells.fit, curve, **at)
    if is_few(cells):
        found.update(bands.of(cells.fit, what, curve, **at))
    model = methods.regression_of(fit)
    label, scale = _label(model, what, curve, found[what]), Scale.of(model)
    # Lags are summed, so each has a ratio of its own.
    if ratios := bool(what == "slope" and scale.ratio and model.formula.variable(curve).series):
        label = scale.of_change(found[what])
    draw = partial(draw_estimate, ratios=ratios)
    note = bands.describe("band") if is_few(cells) else cells.note
    found = found.where(found["support"]) if "support" in found else found
    return [
        Panel(
            partial(draw, cells, part[what], part if is_few(cells) else None, label),
            (what, curve),
            caption(name, listed(what, note)),
        )
        for name, part in slices_of(found, found[what].transpose(PICKED, ...).dims[1:-1])
    ]


def _label(model: Regression, what: str, name: str, estimate: xr.DataArray) -> str:
    """A variable's name can mislead, since a derivative keeps it, so its long name comes first."""
    long_names = {each.name: each.long_name for each in model.formula.predictors}
    subject = long_names.get(name) or name
    return Scale.of(model).on_link(f"{what} of {subject}", estimate.attrs.get("units"))


def _named_apart(surfaces: xr.DataArray, *owners: str) -> xr.DataArray:
    """The s and t axes often have one name, so say whose each is."""
    for dim, owner in zip(surfaces.dims[-2:], owners, strict=True):
        axis = surfaces[dim].variable.copy(deep=False)
        axis.attrs["long_name"] = f"{axis.attrs.get('long_name', dim)}, for {owner}"
        surfaces = surfaces.assign_coords({dim: axis})
    return surfaces


def _maps(
    cells: Cells,
    surfaces: xr.DataArray,
    label: str,
    what: tuple[str, str],
    against: str = "",
    ratios: bool = False,
) -> list[Panel]:
    note = listed(what[0] + against, cells.note)
    return [
        Panel(partial(draw_map, surface, label, ratios=ratios), what, caption(cell, name, note))
        for cell, own in zip(cells.names, surfaces.transpose(PICKED, ...), strict=True)
        for name, surface in slices_of(own, own.dims[:-2])
    ]
