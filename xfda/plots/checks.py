"""`autocorrelation` and `calibration`: two of the diagnostics, which also stand alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy
import xarray as xr

from xfda.inputs.arrays import Named
from xfda.inputs.clusters import date_coordinate
from xfda.inputs.new_data import NewData
from xfda.inputs.times import Clock, is_dates
from xfda.models.checks import OBSERVED, PREDICTED, RESIDUAL, beside_data, standardised
from xfda.models.methods import regression_of
from xfda.models.regression import Regression
from xfda.numerics.inference import residual_checks
from xfda.plots import colours
from xfda.plots.bands import Bands
from xfda.plots.layout import Key, Panel, Target, faceted
from xfda.plots.marks import draw_shares, draw_zero
from xfda.plots.sampling import PICKED, at_random, pick
from xfda.plots.text import caption, how_many, listed, literal, with_units

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_VALUES = 2_000_000
"""Read into memory for one panel."""
_BANDS = Bands()
_STEPS = {"year": 365.25, "month": 30.44, "week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440}
"""In days."""


def autocorrelation(
    fit: xr.Dataset,
    data: NewData,
    *,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the residuals' correlation with their own past, and the range that chance allows.

    Lags follow the dates, so none reaches across a gap. Residuals that share a date along their
    dim are averaged, and the series along other dims are pooled.

    Parameters
    ----------
    fit, data, ax, row, col, col_wrap
        As in `diagnostics`. A sample dim of `data` has dates, or a coordinate such as `year`.
    """

    def panels(model: Regression, found: xr.Dataset) -> list[Panel]:
        if (dates := dates_of(model, found)) is None:
            raise ValueError(
                "An autocorrelation needs four or more dates along a sample dim. Give the data a "
                "coordinate of dates, or one of numbers named 'year'."
            )
        return [autocorrelation_panel(found, dates)]

    return against_data(fit, data, panels, ax, row, col, col_wrap)


def calibration(
    fit: xr.Dataset,
    data: NewData,
    *,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the share of events against the predicted probability, in up to ten equal groups.

    Parameters
    ----------
    fit, data, ax, row, col, col_wrap
        As in `diagnostics`. The response is binary. The real test is data new to the fit.
    """
    if not is_binary(regression_of(fit)):
        raise ValueError(
            "A calibration curve needs a fit with family='binomial' and no trials. Use "
            "plot.diagnostics(), which draws observations against predictions."
        )
    return against_data(
        fit, data, lambda _, found: [calibration_panel(found)], ax, row, col, col_wrap
    )


def against_data(
    fit: xr.Dataset,
    data: NewData,
    panels_of: Callable[[Regression, xr.Dataset], list[Panel]],
    ax: Target,
    row: Hashable | None,
    col: Hashable | None,
    col_wrap: int | None,
) -> Figure:
    """The cells that facets leave are put on one scale, which probabilities have already."""
    model, found = regression_of(fit), beside_data(fit, data)
    if not found[RESIDUAL].dims:
        raise ValueError("Diagnostics need several samples, and the data has one.")
    cells: Sequence[Hashable] = [dim for dim in fit["status"].dims if dim in found.dims]
    if "quantile" in cells and (row, col, col_wrap) == (None, None, None):
        row = "quantile"
    pooled = math.prod(found.sizes[dim] for dim in cells if dim not in (row, col))
    if pooled > 1 and len(cells) < found[RESIDUAL].ndim and not is_binary(model):
        found = standardised(found, cells)
    return faceted(found, partial(panels_of, model), cells, ax, row, col, col_wrap)


def is_binary(model: Regression) -> bool:
    return model.fit.options.get("family") == "binomial" and "trials" not in model.formula.extras


def dates_of(model: Regression, found: xr.Dataset) -> xr.DataArray | None:
    """Those of the samples, if there are enough for an autocorrelation."""
    dates = date_coordinate([Named(RESIDUAL, found[RESIDUAL], None)], model.formula.sample_dims)
    enough = dates is not None and dates.array.to_pandas().nunique() >= 4
    return dates.array if dates and enough else None


def autocorrelation_panel(found: xr.Dataset, dates: xr.DataArray) -> Panel:
    others = [dim for dim in found[RESIDUAL].dims if dim not in dates.dims]
    total = found[RESIDUAL].size // dates.size
    positions = at_random(total, max(MAX_VALUES // dates.size, 1))
    series = pick(found[[RESIDUAL]], others, positions)[RESIDUAL].transpose(PICKED, ...).values
    if dated := is_dates(dates.variable):
        times = Clock.in_days(dates.variable).count(dates.variable, dates.name)
    else:
        times = dates.values.astype(float)
    result = residual_checks.autocorrelation(series, times)
    unit, step = dates.attrs.get("units", dates.name), result.step
    if dated:
        unit = next((u for u, days in _STEPS.items() if step > 0.95 * days), "minute")
        step /= _STEPS[unit]
        step = round(step) if abs(step - round(step)) < 0.05 * step else step

    def draw(ax: Axes) -> Key:
        lags, reach = (
            step * result.lags,
            scipy.special.ndtri((1 + _BANDS.confidence) / 2) * result.error,
        )
        edges = step * (np.arange(len(lags) + 1) + 0.5)
        ax.stairs(reach, edges, baseline=-reach, fill=True, color=colours.HIDDEN, linewidth=0)
        draw_zero(ax)
        ax.vlines(lags, 0, result.correlation, color=colours.BLUE)
        ax.plot(lags, result.correlation, "o", color=colours.BLUE, markersize=3)
        ax.use_sticky_edges = False
        ax.set(xlabel=literal(with_units("lag", unit)), ylabel="autocorrelation of the residuals")
        ax.locator_params("x", nbins=5, integer=step == round(step))
        return Key()

    note = f"grey: {100 * _BANDS.confidence:g}% range if uncorrelated"
    if np.isnan(result.correlation).all():
        note = "none: the mean residual is the same at every date"
    return Panel(draw, "autocorrelation", caption(note, how_many(len(series), total, "series")))


def calibration_panel(found: xr.Dataset) -> Panel:
    total = found[RESIDUAL].size
    points = pick(found, found[RESIDUAL].dims, at_random(total, MAX_VALUES)).compute()
    predicted = points[PREDICTED].values
    curve = residual_checks.calibration(predicted, points[OBSERVED].values, _BANDS.confidence)

    def draw(ax: Axes) -> Key:
        # Rare events would sit in a corner of the unit square.
        drawn = np.r_[curve.lower, curve.upper, curve.predicted] if curve.lower.size else [0, 1]
        span = np.min(drawn), np.max(drawn)
        counts, edges = np.histogram(predicted, 40, span)
        draw_shares(ax, edges, counts)
        ax.plot(span, span, color=colours.GUIDE, linewidth=0.8)
        ax.vlines(curve.predicted, curve.lower, curve.upper, color=colours.BLUE)
        ax.plot(curve.predicted, curve.observed, "-o", color=colours.BLUE, markersize=4)
        ax.set(xlabel="predicted probability", ylabel="observed share of events")
        return Key()

    title = listed("calibration", _BANDS.describe("intervals"))
    return Panel(draw, "calibration", caption(title, how_many(len(predicted), total, "points")))
