"""Intervals and tests for `coef`: numbers, or curves if the response is one."""

import numpy as np
import xarray as xr

from xfda.models.regression import Regression
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.inference.bands import band_level, exceedance, t_p_value, t_quantile
from xfda.numerics.inference.surfaces import Interval
from xfda.results.labels import Entry, along


def _estimates(model: Regression) -> tuple[Array, Array, Array]:
    """What intervals are centred on, its error, and its degrees of freedom if it has an error."""
    centre, error, df = model.fit.arrays(model.centre, "coef_se", "coef_df").values()
    return centre, error, np.where(error > 0, df, np.nan)


def coefficient_limits(model: Regression, interval: Interval) -> xr.Dataset:
    """Simultaneous ones hold along a coefficient curve, or else across the coefficients."""
    (centre, error, df), grid = _estimates(model), model.response.grid
    confidence = interval.confidence
    if interval.simultaneous and grid:
        level = band_level(confidence, df, model.record("report").neighbours)
    else:
        # Šidák's inequality holds whatever the correlations.
        count = max(centre.shape[1], 1) if interval.simultaneous else 1
        level = t_quantile(confidence ** (1 / count), df)
    half, axes = np.where(error == 0, 0, level * error), ("term", *along(grid))
    entries = {name: Entry(axes, f"{name} limit of coefficient") for name in ("lower", "upper")}
    return model.fit.label(entries, {"lower": centre - half, "upper": centre + half})


def coefficient_table(model: Regression) -> xr.Dataset:
    """For each term: its estimate, error, 95% interval and test.

    A curve has its mean and range along the grid and its mean error. Its test rejects at a level
    just when the simultaneous band at that level leaves out zero.
    """
    (centre, error, df), grid = _estimates(model), model.response.grid
    statistic = np.abs(ratio(centre, error, np.nan))
    if grid is None:
        half = np.where(error == 0, 0, t_quantile(0.95, df) * error)
        columns = {"estimate": centre, "std_error": error}
        columns |= {"lower": centre - half, "upper": centre + half}
        columns["p_value"] = t_p_value(statistic, df)
    else:

        def mean(values: Array) -> Array:
            weights = grid.domain.weights
            return ratio(np.nan_to_num(values) @ weights, ~np.isnan(values) @ weights, np.nan)

        fit = model.record("predict", "report")
        largest = np.fmax.reduce(statistic, axis=-1, keepdims=True)
        columns = {
            "mean": mean(fit.coef),
            "min": np.fmin.reduce(fit.coef, axis=-1),
            "max": np.fmax.reduce(fit.coef, axis=-1),
            "mean_std_error": mean(error),
            "p_value": exceedance(largest, df, fit.neighbours),
        }
    return model.fit.label({name: Entry(("term",), name) for name in columns}, columns)
