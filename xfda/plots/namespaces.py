"""The objects behind `fit.fda.plot` and `da.fda.plot`. Each method forwards to a function."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from xfda.plots.boxes import boxplot
from xfda.plots.cell_effects import cells
from xfda.plots.checks import autocorrelation, calibration
from xfda.plots.coefficients import coef
from xfda.plots.components import modes
from xfda.plots.effects import effect, slope
from xfda.plots.exposures import cumulative, slices
from xfda.plots.penalties import selection
from xfda.plots.residuals import diagnostics
from xfda.plots.spaghetti import curves
from xfda.plots.whole_fit import overview

P = ParamSpec("P")
R = TypeVar("R")


def forwarding(function: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]:
    """A method that passes its owner's `_object` as the function's first argument."""

    @functools.wraps(function)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return function(self._object, *args, **kwargs)

    return method


class FitPlots:
    """`fit.fda.plot()` is `xfda.plots.overview(fit)`, and `.f(...)` is `xfda.plots.f(fit, ...)`."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._object = dataset

    __call__ = forwarding(overview)
    effect = forwarding(effect)
    slope = forwarding(slope)
    cumulative = forwarding(cumulative)
    slices = forwarding(slices)
    cells = forwarding(cells)
    coef = forwarding(coef)
    diagnostics = forwarding(diagnostics)
    autocorrelation = forwarding(autocorrelation)
    calibration = forwarding(calibration)
    selection = forwarding(selection)
    modes = forwarding(modes)


class CurvePlots:
    """`da.fda.plot()` is `xfda.plots.curves(da)`, and `.f(...)` is `xfda.plots.f(da, ...)`."""

    def __init__(self, dataarray: xr.DataArray) -> None:
        self._object = dataarray

    __call__ = curves = forwarding(curves)
    boxplot = forwarding(boxplot)
