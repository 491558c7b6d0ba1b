"""One number for a curve in each cell, and the cells in which it is significant."""

import numpy as np
import xarray as xr

from xfda.chunked import single_threaded_blas
from xfda.models.additive import Additive
from xfda.models.effects import by_effect
from xfda.models.methods import regression_of
from xfda.numerics.additive.totals import integrals
from xfda.numerics.arrays import ratio
from xfda.numerics.inference.bands import t_p_value
from xfda.results.labels import Entry
from xfda.results.parts import by_parts

CELLS_AT_ONCE = 500
"""Each has a covariance matrix, which a saved fit need not load all at once."""


def total_slope(fit: xr.Dataset, curve: str | None) -> xr.Dataset:
    """The `total` of the slope over the grid, as a change for one unit, and its `p_value`."""
    status = fit["status"]
    dim, step = status.dims[0], max(CELLS_AT_ONCE * len(status) // status.size, 1)
    parts = (fit.isel({dim: slice(i, i + step)}) for i in range(0, len(status), step))
    totals = [_total_slope(part, curve) for part in parts]
    return xr.concat(totals, dim, coords="minimal", compat="override")


@by_parts
@single_threaded_blas()
def _total_slope(fit: xr.Dataset, curve: str | None) -> xr.Dataset:
    model = regression_of(fit)
    if not isinstance(model, Additive):
        raise ValueError(
            f"A {model.fit.model} fit has no one number for a curve; plafm and plfm fits do. Use "
            "plot.slope()."
        )
    number, record = model.curve_number(curve), model.record("predict", "interval", "report")
    total, error = integrals(model.model.design, record, number)
    df = np.where(error > 0, record.df[:, None], np.nan)
    arrays = {"total": total, "p_value": t_p_value(np.abs(ratio(total, error, np.nan)), df)}
    entries = {
        "total": Entry((), "change when the whole curve is one unit higher", model.link_units),
        "p_value": Entry((), "p-value of that change", "1"),
    }
    found, by = by_effect(model, number, entries, arrays), model.model.design.terms[number].by
    return (
        found.assign_coords({by.name: ["at its mean", "per unit"]})
        if by and not by.levels
        else found
    )


def discoveries(p_values: xr.DataArray, rate: float) -> xr.DataArray:
    """By Benjamini and Hochberg's rule, among the cells that have a test."""
    from scipy.stats import false_discovery_control

    tested = p_values.notnull()
    found = tested.values.copy()
    found[tested.values] = false_discovery_control(p_values.values[tested.values]) <= rate
    return tested.copy(data=found)
