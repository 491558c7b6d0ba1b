"""The effects of a fit's levels, labelled; and new levels that it has no effect for."""

import numpy as np
import xarray as xr

from xfda.inputs.new_data import NewData, find_variables
from xfda.inputs.variables import Variable
from xfda.models.regression import Regression
from xfda.numerics.inference.bands import t_quantile
from xfda.numerics.inference.surfaces import Interval
from xfda.numerics.records import select
from xfda.numerics.status import Status
from xfda.numerics.terms.grouped import GroupTerm
from xfda.results.labels import Entry, along

COEFFICIENT = "coefficient"
"""The dim along which a level's intercept and slopes lie."""


def coefficient_labels(term: GroupTerm) -> list[str]:
    return ["intercept", *term.slopes]


def level_effects(model: Regression, number: int, interval: Interval | None) -> xr.Dataset:
    """On the group's own dim; for several variables, on one dim with each as a coordinate."""
    fit, groups = model.fit, model.model.design.groups
    term, place = groups.terms[number], groups.places[number]
    record = model.record("predict", "interval")
    estimate = record.groups.effects[:, place]
    rows = np.arange(place.stop - place.start)
    variance = record.groups.variances[:, place][:, rows, ..., rows % term.width].swapaxes(0, 1)
    for cell in np.flatnonzero(fit.arrays("status")["status"] == Status.OK).tolist():
        own = select(record, slice(cell, cell + 1))
        variance[cell] += model.carried_variance(model.model, own, own.groups.loadings[:, place])[0]
    error = np.sqrt(variance) + 0 * estimate
    arrays = {"effect": estimate, "effect_se": error}
    if interval is not None:
        # Šidák's inequality holds whatever the correlations.
        confidence = interval.confidence ** (1 / len(rows) if interval.simultaneous else 1)
        df = record.residual_df
        half = error * t_quantile(confidence, df).reshape(len(df), 1, *[-1] * (error.ndim - 2))
        arrays |= {"lower": estimate - half, "upper": estimate + half}

    if term.name in fit.cells.dims:
        raise ValueError(f"{term.name!r} is a dim of the fit's cells too. Select one cell first.")
    sloped = [term.width] * bool(term.slopes)
    axes = (term.name, *[COEFFICIENT] * len(sloped), *along(model.response.grid))
    names = {"effect": "", "effect_se": "standard error of the "}
    names |= {side: f"{side} limit of the " for side in ("lower", "upper")}
    units = None if sloped else model.link_units
    found = fit.label(
        {key: Entry(axes, f"{names[key]}effect of {term.name}", units) for key in arrays},
        {k: v.reshape(len(v), term.n_levels, *sloped, *v.shape[2:]) for k, v in arrays.items()},
    )
    keys = np.arange(term.n_levels) if term.combinations is None else term.combinations
    for name, codes in zip(
        term.inputs, np.unravel_index(keys.astype(int), term.counts), strict=False
    ):
        variable = model.formula.variable(name)
        found.coords[variable.source] = term.name, _labels(variable)[codes]
    return found.assign_coords({COEFFICIENT: coefficient_labels(term)}) if sloped else found


def _labels(variable: Variable) -> np.ndarray:
    texts = np.array(variable.levels)
    return texts == "True" if variable.labels == "bool" else texts.astype(variable.labels)


def unknown_levels(model: Regression, new: NewData) -> list[str]:
    """A phrase for each fixed term that has no effect for some of the new samples.

    Labels that are not in memory are not read for this.
    """
    groups, phrases = model.model.design.groups, []
    if not groups.fixed:
        return []
    variables = model.formula.variables
    variables = (
        variables if isinstance(new, list | tuple) and len(new) == len(variables) else variables[1:]
    )
    items = dict(
        zip([each.name for each in variables], find_variables(variables, new), strict=True)
    )
    effects = model.record("predict").groups.effects
    for number in groups.fixed:
        term = groups.terms[number]
        names = term.inputs[: len(term.counts)]
        if any(items[name].array.chunks for name in names):
            continue
        codes = [model.formula.variable(name).field(items[name]).variable for name in names]
        codes = [each.values for each in xr.broadcast(*map(xr.DataArray, codes))]
        own = effects[:, groups.intercepts(number)].swapaxes(0, 1).reshape(term.n_levels, -1)
        known = np.append(~np.isnan(own).all(-1), False)[term.levels(codes)]
        if (~known & np.all(np.not_equal(codes, -1), axis=0)).any():
            phrases.append(term.formula())
    return phrases
