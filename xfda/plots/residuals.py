"""`diagnostics`: what a fit leaves unexplained."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.inputs.new_data import NewData
from xfda.models.checks import OBSERVED, PREDICTED, RESIDUAL
from xfda.models.regression import Regression
from xfda.numerics.blocks import Array
from xfda.plots import colours
from xfda.plots.checks import (
    against_data,
    autocorrelation_panel,
    calibration_panel,
    dates_of,
    is_binary,
)
from xfda.plots.layout import Key, Panel, Target
from xfda.plots.marks import draw_zero
from xfda.plots.rulers import Ruler
from xfda.plots.sampling import at_random, pick
from xfda.plots.text import how_many, label_of, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_POINTS = 10_000


def diagnostics(
    fit: xr.Dataset,
    data: NewData,
    *,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw observations and residuals against predictions, and the residuals in order.

    The order is that of the response's grid if it has one, or else of the first sample dim. A
    least-squares fit also gets a normal quantile plot, and samples with dates their
    `autocorrelation`. For a binary response, the first panel is the `calibration` curve. At most
    10,000 points are drawn.

    Parameters
    ----------
    fit
        The result of a regression. The cells that `row` and `col` leave are each standardised and
        then pooled, except that quantile levels get a row each.
    data
        As in `residuals`: a Dataset, or the response followed by the predictors.
    ax, row, col, col_wrap
        As in `effect`.
    """
    return against_data(fit, data, _panels, ax, row, col, col_wrap)


def _panels(regression: Regression, found: xr.Dataset) -> list[Panel]:
    residual, response = found[RESIDUAL], regression.response
    wanted = response.grid.dims if response.grid else regression.formula.sample_dims
    dims = list(residual.dims)
    ruler_dim = next(dim for dim in (*wanted, *dims) if dim in dims)
    ruler, total = Ruler.of(residual[ruler_dim]), math.prod(residual.shape)
    positions = at_random(total, MAX_POINTS)
    points = pick(found, dims, positions).compute()
    errors, predicted = points[RESIDUAL].values, points[PREDICTED].values
    place = ruler.numbers[np.unravel_index(positions, residual.shape)[dims.index(ruler_dim)]]
    error_label, predicted_label = label_of(residual), label_of(found[PREDICTED])
    observed, observed_label = points[OBSERVED].values, label_of(found[OBSERVED])

    def agreement(ax: Axes) -> Key:
        _scatter(ax, predicted, observed, predicted_label, observed_label)
        if (seen := predicted[np.isfinite(predicted)]).size:
            ax.axline((seen[0], seen[0]), slope=1, color=colours.GUIDE, linewidth=0.8)
        return Key()

    def scatter(ax: Axes) -> Key:
        draw_zero(ax)
        return _scatter(ax, predicted, errors, predicted_label, error_label)

    def in_order(ax: Axes) -> Key:
        draw_zero(ax)
        _scatter(ax, place, errors, "", error_label)
        ruler.mark(ax.xaxis)
        return Key()

    def normality(ax: Axes) -> Key:
        from scipy.special import ndtri

        ordered = np.sort(errors[np.isfinite(errors)])
        if ordered.size:
            quartiles = zip(ndtri([0.25, 0.75]), np.quantile(ordered, [0.25, 0.75]), strict=True)
            ax.axline(*quartiles, color=colours.GUIDE, linewidth=0.8)
        normal = ndtri((np.arange(ordered.size) + 0.5) / max(ordered.size, 1))
        return _scatter(ax, normal, ordered, "normal quantile", error_label)

    drawings = [agreement, scatter, in_order]
    if regression.fit.options.get("family", "gaussian") == "gaussian":
        drawings.append(normality)
    note = how_many(len(positions), total, "points")
    panels = [Panel(draw, draw.__name__, note) for draw in drawings]
    if is_binary(regression):
        panels[0] = calibration_panel(found)
    if (dates := dates_of(regression, found)) is not None:
        panels.append(autocorrelation_panel(found, dates))
    return panels


def _scatter(ax: Axes, x: Array, y: Array, x_label: str, y_label: str) -> Key:
    many = len(x) > 1000
    ax.plot(
        x,
        y,
        "o",
        color=colours.BLUE,
        markersize=2 if many else 4,
        markeredgewidth=0,
        alpha=0.3 if many else 0.6,
        rasterized=many,
    )
    ax.set(xlabel=literal(x_label), ylabel=literal(y_label))
    ax.locator_params("x", nbins=5)
    return Key()
