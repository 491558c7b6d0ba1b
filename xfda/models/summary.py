"""The summary of any regression."""

from typing import Any

import numpy as np
import xarray as xr

from xfda.models.coefficients import coefficient_table
from xfda.models.regression import Regression
from xfda.numerics.additive.lines import intercept_at_zero, lines_of
from xfda.numerics.additive.totals import integrals
from xfda.numerics.terms.linear import LinearTerm
from xfda.results.labels import Entry
from xfda.results.summary import Summary, errors_used, sample_facts, spread, typical

_TERM_COLUMNS = {
    "term_edf": "edf",
    "term_f": "F",
    "term_df": "df",
    "term_df_2": "df_2",
    "p_term": "p_value",
}


def summarise(model: Regression) -> Summary:
    fit, grid = model.fit, model.response.grid
    facts = sample_facts(fit) | _reference_levels(model) | model.facts()
    for name, spec in (("deviance", ".6g"), ("aic", ".1f")):
        if name in fit:
            facts[name] = spread(fit, fit.dataset[name], spec)
    for label in fit.dataset["random_term"].values.tolist() if "random_sd" in fit else ():
        facts[f"sd of {label}"] = typical(fit, "random_sd", random_term=label)
    facts |= _uncentred(model)
    facts["errors"] = errors_used(fit) + ("" if grid else "; 95% intervals")
    return Summary(_equation(model), facts, _coefficients(model), terms=_terms(model))


def _equation(model: Regression) -> str:
    design, grid, right = model.model.design, model.response.grid, []
    centred = [number for number, term in lines_of(design).items() if term.centred]
    for number, term in enumerate(design.terms):
        text = term.formula()
        if number in centred:
            text = f"{text.removesuffix(term.name)}({term.name} − its mean)"
        right.append(text + (f" by {term.by.name}" if term.by else ""))
    right += [term.formula() for term in design.groups.terms]
    if offset := model.formula.extras.get("offset"):
        right.append(f"offset({offset.name})")
    title = f"{model.fit.model}: {model.response.name} ~ {' + '.join(right)}"
    return title + (f", along {' × '.join(map(str, grid.dims))}" if grid else "")


def _reference_levels(model: Regression) -> dict[str, str]:
    factors = [term for term in model.model.design.terms if isinstance(term, LinearTerm)]
    return {f"reference of {t.name}": t.levels[0] for t in factors if t.levels and t.baseline}


def _uncentred(model: Regression) -> dict[str, str]:
    """The intercept that goes with ∫β·X itself."""
    fit, design = model.fit, model.model.design
    lines = lines_of(design).values()
    plain = len(lines) == len(model.curves) and not any(term.by for term in lines)
    if not plain or not any(term.centred for term in lines):
        return {}
    values = intercept_at_zero(design, model.record("predict", "report"))
    return {"uncentred intercept": spread(fit, values.reshape(fit.cells.shape), ".6g")}


def _coefficients(model: Regression) -> xr.Dataset:
    fit, design = model.fit, model.model.design
    rows, slopes = [coefficient_table(model)], model.slope_rows()
    for place, number in enumerate(design.functions):
        term, tests = design.terms[number], {"p_effect": ": any effect"}
        if "p_nonlinear" in fit and term.spans()[1].size:
            tests["p_nonlinear"] = ": nonlinear"
        for name, suffix in tests.items():
            row = (
                fit.public(name)[name].isel(curve_term=place, drop=True).to_dataset(name="p_value")
            )
            if place < len(slopes):
                row, suffix = slopes[place].assign(row), ""
            rows.append(row.expand_dims(term=np.array([term.name + suffix], object)))
    return xr.concat(
        rows, "term", data_vars="all", coords="minimal", compat="override", join="exact"
    )


def _terms(model: Regression) -> xr.Dataset | None:
    """A row for each term, and for each further integral of a curve that has several effects."""
    fit, design = model.fit, model.model.design
    labels = [term.name for term in design.terms]
    stored = fit.arrays(*(name for name in _TERM_COLUMNS if name in fit))
    entries = {
        (_TERM_COLUMNS[name], i): a[:, i] for name, a in stored.items() for i in range(a.shape[1])
    }
    lines = lines_of(design)
    record: Any = model.record("predict", "interval", "report") if lines else None
    for number, term in lines.items():
        places = [number]
        if by := term.by:
            effects = by.levels or (f"at the mean {by.name}", f"per unit of {by.name}")
            places = [len(labels) + i for i in range(len(effects))]
            labels += [f"{term.name}[{effect}]" for effect in effects]
        found = integrals(design, record, number)
        for name, values in zip(("integral", "integral_se"), found, strict=True):
            entries |= {(name, place): own for place, own in zip(places, values.T, strict=True)}
    if not entries:
        return None
    columns = {name: np.full((fit.cells.size, len(labels)), np.nan) for name, _ in entries}
    for (name, place), values in entries.items():
        columns[name][:, place] = values
    table = fit.label({name: Entry(("xfda_row",), name) for name in columns}, columns)
    return table.rename(xfda_row="term").assign_coords(term=np.array(labels, object))
