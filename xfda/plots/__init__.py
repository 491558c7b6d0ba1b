"""Plots of fits and of curves. Each returns a matplotlib Figure, and imports matplotlib on use."""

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

__all__ = [
    "autocorrelation",
    "boxplot",
    "calibration",
    "cells",
    "coef",
    "cumulative",
    "curves",
    "diagnostics",
    "effect",
    "modes",
    "overview",
    "selection",
    "slices",
    "slope",
]
