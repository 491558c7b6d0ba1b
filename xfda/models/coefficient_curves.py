"""Bands and tests for the coefficient curves of a model whose response is a curve.

The fit holds `coef`, `coef_se` and `coef_df` on (term, grid), and `xfda_neighbours`, each point's
correlation with the two before it.
"""

import numpy as np
import xarray as xr

from xfda.models.regression import limits
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Arrays
from xfda.numerics.inference.intervals import band_level, exceedance, t_quantile
from xfda.results.format import Fit
from xfda.results.labels import Along, Entry


def _errors(fit: Fit, centre: str) -> Arrays:
    found = fit.arrays("coef", centre, "coef_se", "coef_df", "xfda_neighbours")
    found["coef_df"] = np.where(found["coef_se"] > 0, found["coef_df"], np.nan)
    return found


def curve_limits(fit: Fit, centre: str, confidence: float, simultaneous: bool) -> xr.Dataset:
    """Intervals about the variable `centre`; simultaneous ones hold along a term's whole grid."""
    found = _errors(fit, centre)
    if simultaneous:
        level = band_level(confidence, found["coef_df"], found["xfda_neighbours"])
    else:
        level = t_quantile(confidence, found["coef_df"])
    entry = Entry(("term", Along(fit.formula.grids[0])), "coefficient")
    half = np.where(found["coef_se"] == 0, 0, level * found["coef_se"])
    both = fit.label({"centre": entry, "half": entry}, {"centre": found[centre], "half": half})
    return limits(both["centre"], both["half"])


def curve_table(fit: Fit, centre: str) -> xr.Dataset:
    """For each term: its mean and range along the grid, its mean error, and a global test.

    The test rejects at a level just when the simultaneous band at that level leaves out zero.
    """
    found = _errors(fit, centre)
    coef, se = found["coef"], found["coef_se"]
    weights = fit.formula.grids[0].domain.weights
    largest = np.fmax.reduce(np.abs(ratio(found[centre], se, np.nan)), axis=-1, keepdims=True)
    arrays = {
        "mean": ratio(np.nan_to_num(coef) @ weights, ~np.isnan(coef) @ weights, np.nan),
        "min": np.fmin.reduce(coef, axis=-1),
        "max": np.fmax.reduce(coef, axis=-1),
        "mean_std_error": ratio(np.nan_to_num(se) @ weights, ~np.isnan(se) @ weights, np.nan),
        "p_value": exceedance(largest, found["coef_df"], found["xfda_neighbours"]),
    }
    return fit.label({name: Entry(("term",), name) for name in arrays}, arrays)
