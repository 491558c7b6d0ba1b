"""The summary of a `plafm` or `plfm` fit."""

import xarray as xr

from xfda.kernels import Linear
from xfda.models.additive.contents import kernels_of, levels_of
from xfda.numerics.families import FAMILIES
from xfda.numerics.inference.intervals import t_p_value
from xfda.results.format import Fit
from xfda.results.summary import (
    Summary,
    errors_used,
    penalty_used,
    sample_facts,
    stacked_rows,
    typical,
)


def summarise(fit: Fit, limits: xr.Dataset) -> Summary:
    """`limits` are the coefficients' 95% intervals."""
    integral = "∫F({})" if fit.model == "plafm" else "∫β·{}"
    right = [integral.format(t.name) if t.grid else t.name for t in fit.formula.predictors]
    title = f"{fit.model}: {fit.formula.terms[0].name} ~ {' + '.join(right)}"
    return Summary(title, _facts(fit), _table(fit, limits))


def _table(fit: Fit, limits: xr.Dataset) -> xr.Dataset:
    found = fit.public("coef", "coef_se", "coef_df", "p_effect", "p_nonlinear")
    terms = xr.Dataset({"estimate": found["coef"], "std_error": found["coef_se"], **limits})
    terms["p_value"] = t_p_value(found["coef"] / found["coef_se"], found["coef_df"])
    rows = [terms]
    for term, kernel in zip(fit.formula.curves, kernels_of(fit), strict=True):
        tests = {"any effect": "p_effect"}
        if not isinstance(kernel, Linear):
            tests["nonlinear"] = "p_nonlinear"
        for label, name in tests.items():
            p = found[name].sel(curve_term=term.name, drop=True)
            rows.append(p.expand_dims(term=[f"{term.name}: {label}"]).to_dataset(name="p_value"))
    return stacked_rows(rows)


def _facts(fit: Fit) -> dict[str, str]:
    facts, family = sample_facts(fit), FAMILIES[fit.options["family"]]
    if family.name == "quantile":
        facts["quantile"] = str(levels_of(fit))
    elif family.name != "gaussian":
        facts["family"] = f"{family.name}, {family.link} link"
    kernels = [str(kernel or "linear + Gaussian, tuned") for kernel in kernels_of(fit)]
    facts["kernel"] = "; ".join(dict.fromkeys(kernels))
    facts["lam"] = penalty_used(fit)
    shown = {"gaussian": ("sigma", "r2"), "quantile": ()}.get(family.name, ("dispersion", "r2"))
    facts |= {name: typical(fit, name) for name in ("edf", *shown)}
    return facts | {"errors": f"{errors_used(fit)}; 95% intervals"}
