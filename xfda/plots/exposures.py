"""A curve's effect against a reference value: `cumulative` over the grid, and `slices` along it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xfda.inputs.grids import Grid
from xfda.models import methods, questions
from xfda.models.cumulative import Window
from xfda.models.effects import Values
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.plots import colours
from xfda.plots.bands import Bands
from xfda.plots.layout import Key, Panel, Target, faceted
from xfda.plots.maps import MAX_MAPS, as_map, dots, excludes_zero, map_panels
from xfda.plots.marks import draw_estimate, draw_shares, edges_around, is_few
from xfda.plots.rulers import Ruler
from xfda.plots.sampling import PICKED, Cells, slices_of
from xfda.plots.scales import Scale
from xfda.plots.text import caption, listed, quantity, spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_BARS = 35
EXTREMES = 0.01, 0.99
"""The quantiles at which studies of temperature and mortality report cold and heat."""


def cumulative(
    fit: xr.Dataset,
    curve: str | None = None,
    *,
    values: Values | None = None,
    reference: float | str | None = None,
    window: Window | None = None,
    confidence: float = 0.95,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the cumulative effect with its band, above the distribution of the training values.

    Under a log or logit link it is a ratio, such as a relative risk. A dotted line marks the
    reference.

    Parameters
    ----------
    fit
        The result of `plafm` or `plfm`. The cells that `row` and `col` leave share a panel.
    curve
        One of the curve predictors; by default each of them.
    values, reference, window, confidence
        As in `xfda.cumulative`.
    ax, row, col, col_wrap
        As in `effect`.
    """
    names, bands = curve_names(fit, curve), Bands(confidence)

    def panels(part: xr.Dataset) -> list[Panel]:
        return [
            p
            for name in names
            for p in cumulative_panels(part, name, bands, reference, values, window)
        ]

    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def slices(
    fit: xr.Dataset,
    curve: str | None = None,
    *,
    values: Values | None = None,
    reference: float | str | None = None,
    confidence: float = 0.95,
    simultaneous: bool = False,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw F(t, x) − F(t, reference) along the grid, in a panel for each of a few values x.

    With lags these are the lag-response curves. Under a log or logit link they are ratios. A line
    stops where no training curve reached its value.

    Parameters
    ----------
    fit
        The result of `plafm` or `plfm`. The cells that `row` and `col` leave share a panel.
    curve
        One of the curve predictors; by default each of them.
    values
        By default the 1st and the 99th percentile of the training values.
    reference
        A value or "minimum"; by default the training mean. Cells in one panel share their average.
    confidence, simultaneous
        The bands, as in `confint`.
    ax, row, col, col_wrap
        As in `effect`.
    """
    names, bands = curve_names(fit, curve), Bands(confidence, simultaneous)

    def panels(part: xr.Dataset) -> list[Panel]:
        return [p for name in names for p in slice_panels(part, name, bands, reference, values)]

    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def curve_names(fit: xr.Dataset, curve: str | None) -> list[Any]:
    """A fit that has none is asked all the same, and says why."""
    return list(methods.regression_of(fit).curves if curve is None else [curve]) or [None]


def cumulative_panels(
    fit: xr.Dataset,
    curve: str,
    bands: Bands,
    reference: float | str | None,
    values: Values | None = None,
    window: Window | None = None,
) -> list[Panel]:
    model, cells = methods.regression_of(fit), Cells.of(fit)
    found = questions.cumulative(
        cells.fit,
        curve,
        values=values,
        reference=_single(reference),
        window=window,
        confidence=bands.confidence,
    )
    if values is None and cells.names != [""]:
        # The values span all the cells, of which each has seen a part.
        reached = methods.effect(cells.fit, curve, values=found["value"].values)["support"]
        reached = reached.any([dim for dim in reached.dims if dim not in (PICKED, "value")])
        found = found.where(reached)
    scale, note = Scale.of(model), bands.describe("band") if is_few(cells) else cells.note
    title = listed("cumulative effect", _span(model.formula.variable(curve).grid, window))
    return [
        Panel(
            partial(_draw_cumulative, cells, part, scale),
            ("cumulative", curve),
            caption(name, title, listed(f"against {_references(part)}", note)),
        )
        for name, part in slices_of(found, found["cumulative"].transpose(PICKED, ...).dims[1:-1])
    ]


def _single(reference: float | str | None) -> float | str | None:
    if np.ndim(reference):  # type: ignore[arg-type]
        raise ValueError("A plot takes one reference, or 'minimum'. Select a cell for each other.")
    return reference


def _span(grid: Grid | None, window: Window | None) -> str:
    if grid is None or window is None:
        return ""
    if isinstance(window, Mapping):
        return listed(*(_span(axis, window.get(axis.dim)) for axis in grid.axes))
    first, last = (window.start, window.stop) if isinstance(window, slice) else window
    ends = {"from": first, "to": last}
    return " ".join(
        [str(grid.dim), *(f"{k} {spelled(v)}" for k, v in ends.items() if v is not None)]
    )


def _references(found: xr.Dataset) -> str:
    distinct = np.unique(found["reference"].dropna(PICKED))
    if len(distinct) == 1:
        return quantity(distinct[0], found["value"].attrs.get("units"))
    return "minima" if "reference_lower" in found else "means"


def _draw_cumulative(cells: Cells, found: xr.Dataset, scale: Scale, ax: Axes) -> Key:
    estimate, bounds = found["cumulative"], found if is_few(cells) else None
    key = draw_estimate(
        cells, estimate, bounds, scale.of_change(estimate), ax, ratios=bool(scale.ratio)
    )
    if is_few(cells):
        own = colours.CATEGORIES if len(cells.names) > 1 else [colours.GUIDE]
        for reference, colour in zip(found["reference"].values, own, strict=False):
            ax.axvline(reference, color=colour, linestyle=":", linewidth=1)
    if "share" in found and found.sizes["value"] > 1:
        ruler = Ruler.of(found["value"])
        # Wider bars than the values' own, which rounded data would turn into a comb.
        edges, starts = (
            edges_around(ruler.ascending),
            np.arange(0, len(ruler.numbers), -(-len(ruler.numbers) // MAX_BARS)),
        )
        shares = np.add.reduceat(found["share"].sum(PICKED).values[ruler.order], starts)
        edges = np.r_[edges[starts], edges[-1]]
        draw_shares(ax, edges, ratio(shares, np.diff(edges)), clear=True)
    return key


def slice_panels(
    fit: xr.Dataset,
    curve: str,
    bands: Bands,
    reference: float | str | None,
    values: Values | None = None,
) -> list[Panel]:
    model = methods.regression_of(fit)
    grid = as_map(model.formula.variable(curve).grid) if curve in model.curves else None
    cells, scale = Cells.for_panels(fit, MAX_MAPS, 2) if grid else Cells.of(fit), Scale.of(model)
    at: dict[str, Any] = {
        "values": _extremes(cells.fit, curve) if values is None else values,
        "reference": one_reference(cells.fit, curve, reference),
    }
    found = methods.effect(cells.fit, curve, **at)
    if grid or is_few(cells):
        found.update(bands.of(cells.fit, "effect", curve, **at))
    label, units = scale.of_change(found["effect"]), found["value"].attrs.get("units")
    note = bands.describe("band") if is_few(cells) else cells.note
    found, draw = found.where(found["support"]), partial(draw_estimate, ratios=bool(scale.ratio))
    if grid:
        title = caption(f"effect against {quantity(at['reference'], units)}", dots(bands))
        shown = found["effect"], label, ("slices", curve), title, excludes_zero(found)
        return map_panels(cells, grid, *shown, ratios=bool(scale.ratio))
    return [
        Panel(
            partial(draw, cells, part["effect"], part if is_few(cells) else None, label),
            ("slices", curve),
            caption(
                name,
                f"{curve} at {quantity(value, units)}",
                listed(f"against {quantity(at['reference'], units)}", note),
            ),
        )
        for i, value in enumerate(found["value"].values)
        for name, part in slices_of(
            found.isel(value=i), found["effect"].transpose(PICKED, ...).dims[1:-2]
        )
    ]


def one_reference(fit: xr.Dataset, curve: str, reference: float | str | None) -> float:
    """For all the cells and levels: the average of their own."""
    own = questions.cumulative(fit, curve, values=[0], reference=_single(reference))[
        "reference"
    ].values
    return float(own[np.isfinite(own)].mean()) if np.isfinite(own).any() else 0.0


def usual_reference(fit: xr.Dataset, curve: str) -> str | None:
    """A risk is read against its minimum if it has one, and otherwise against the mean."""
    cells = Cells.of(fit)
    if not Scale.of(methods.regression_of(fit)).ratio:
        return None
    low, high = _extremes(cells.fit, curve)
    margin = (high - low) / 20
    return (
        "minimum"
        if low + margin < one_reference(cells.fit, curve, "minimum") < high - margin
        else None
    )


def _extremes(fit: xr.Dataset, curve: str) -> Array:
    """Rounded for a title. A fit that has not kept its values' shares counts them as even."""
    found = questions.cumulative(fit, curve)
    values = found["value"].values
    shares = found["share"].sum(PICKED).values if "share" in found else np.ones(len(values))
    if not values[-1] > values[0]:
        return np.nan_to_num(values[:1].repeat(2))
    extremes = np.interp(EXTREMES, np.r_[0, shares.cumsum()] / shares.sum(), edges_around(values))
    return extremes.round(2 - int(np.floor(np.log10(values[-1] - values[0]))))
