"""The summary of any regression."""

import numpy as np
import xarray as xr

from xfda.models.coefficients import coefficient_table
from xfda.models.regression import Regression
from xfda.results.summary import Summary, errors_used, sample_facts, typical


def summarise(model: Regression) -> Summary:
    fit, design, grid = model.fit, model.model.design, model.response.grid
    right = [term.formula() + (f" by {term.by.name}" if term.by else "") for term in design.terms]
    right += [term.formula() for term in design.groups.terms]
    title = f"{fit.model}: {model.response.name} ~ {' + '.join(right)}"
    errors = errors_used(fit) + ("" if grid else "; 95% intervals")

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
    table = xr.concat(
        rows, "term", data_vars="all", coords="minimal", compat="override", join="exact"
    )
    facts = sample_facts(fit) | model.facts()
    for label in fit.dataset["random_term"].values.tolist() if "random_sd" in fit else ():
        facts[f"sd of {label}"] = typical(fit, "random_sd", random_term=label)
    facts["errors"] = errors
    return Summary(title + (f", along {grid.dim}" if grid else ""), facts, table)
