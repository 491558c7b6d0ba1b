"""The effects of a fit's levels, labelled; and new levels that it has no effect for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named
from xfda.inputs.new_data import NewData, find_variables
from xfda.inputs.variables import MISSING, UNSEEN, Variable
from xfda.models.effects import answer_names
from xfda.models.regression import Regression
from xfda.numerics.blocks import Array
from xfda.numerics.inference.linear_functions import Linearised
from xfda.numerics.inference.surfaces import Interval
from xfda.numerics.terms.grouped import GroupTerm
from xfda.results.labels import Entry, along

COEFFICIENT = "coefficient"
"""The dim along which a level's intercept and slopes lie."""


def level_effects(
    model: Regression, number: int, interval: Interval | None, reference: Any = None
) -> xr.Dataset:
    """On the group's own dim; for several variables, on one dim with each as a coordinate."""
    fit, groups = model.fit, model.model.design.groups
    term, place = groups.terms[number], groups.places[number]
    if term.name in fit.cells.dims:
        raise ValueError(f"{term.name!r} is a dim of the fit's cells too. Select one cell first.")
    record = model.record("predict", "interval")
    estimate, loadings = record.groups.effects[:, place], record.groups.loadings[:, place]
    rows = np.arange(place.stop - place.start)
    variance = record.groups.variances[:, place][:, rows, ..., rows % term.width].swapaxes(0, 1)
    if reference is not None:
        base = _level(model, term, reference) * term.width + rows % term.width
        estimate, loadings = estimate - estimate[:, base], loadings - loadings[:, base]
        variance = variance + variance[:, base]
        variance[:, base == rows] = 0
    for cell, own in model.fitted_cells(record):
        variance[cell] += model.variance_of_rows(model.model, own, loadings[cell, None])[0]
    asked = interval or Interval(0.95, False)
    # Šidák's inequality holds whatever the correlations.
    confidence = asked.confidence ** (1 / len(rows) if asked.simultaneous else 1)
    limits = Linearised(estimate, estimate, loadings).limits(
        variance, record.residual_df, confidence
    )
    names = answer_names("effect", f"effect of {term.name}")
    names = names if interval else {key: names[key] for key in ("estimate", "error")}
    arrays = {name: limits[key] for key, (name, _) in names.items()}

    sloped = [term.width] * bool(term.slopes)
    axes = (term.name, *[COEFFICIENT] * len(sloped), *along(model.response.grid))
    units = None if sloped else model.link_units
    found = fit.label(
        {name: Entry(axes, text, units) for name, text in names.values()},
        {k: v.reshape(len(v), term.n_levels, *sloped, *v.shape[2:]) for k, v in arrays.items()},
    )
    keys = np.arange(term.n_levels) if term.combinations is None else term.combinations
    for name, codes in zip(
        term.inputs, np.unravel_index(keys.astype(int), term.counts), strict=False
    ):
        variable = model.formula.variable(name)
        found.coords[variable.source] = term.name, _labels(variable)[codes]
    return found.assign_coords({COEFFICIENT: ["intercept", *term.slopes]}) if sloped else found


def _level(model: Regression, term: GroupTerm, label: Any) -> int:
    """The position of the level with this label; for an interaction, with these labels."""
    sources = [model.formula.variable(name).source for name in term.inputs[: len(term.counts)]]
    labels = label if isinstance(label, list | tuple) else [label]
    if len(labels) == len(sources):
        items = {source: xr.DataArray(each) for source, each in zip(sources, labels, strict=True)}
        if (level := levels_in(model, term, items).values.item()) >= 0:
            return level
    raise ValueError(f"reference must be a level of {term.name!r}; got {label!r}.")


def _labels(variable: Variable) -> Array:
    texts = np.array(variable.levels)
    return texts == "True" if variable.labels == "bool" else texts.astype(variable.labels)


def levels_in(model: Regression, term: GroupTerm, items: Mapping[str, xr.DataArray]) -> xr.Variable:
    """Each sample's level: `MISSING` if its label is, and `UNSEEN` if the fit never saw it."""
    variables = [model.formula.variable(name) for name in term.inputs[: len(term.counts)]]
    codes = [v.field(Named.of(items[v.source].compute(), v.name)).variable for v in variables]

    def levels(*each: Array) -> Array:
        each = tuple(np.broadcast_arrays(*each))
        found = term.levels(each)
        return np.select([np.equal(each, MISSING).any(0), found < 0], [MISSING, UNSEEN], found)

    return xr.apply_ufunc(levels, *codes)


def unknown_levels(model: Regression, new: NewData, roles: Sequence[Variable]) -> list[str]:
    """The fixed terms that have no effect for some of the new samples, which hold these variables.

    Labels that are not in memory are not read for this.
    """
    groups, found = model.model.design.groups, []
    if not groups.fixed:
        return []
    items = {item.name: item.array for item in find_variables(roles, new)}
    effects = model.record("predict").groups.effects
    for number in groups.fixed:
        term = groups.terms[number]
        if any(
            items[model.formula.variable(name).source].chunks
            for name in term.inputs[: len(term.counts)]
        ):
            continue
        own = effects[:, groups.intercepts(number)].swapaxes(0, 1).reshape(term.n_levels, -1)
        levels = levels_in(model, term, items).values
        if (levels == UNSEEN).any() or np.isnan(own).all(-1)[levels[levels >= 0]].any():
            found.append(term.formula())
    return found
