"""Saying what an object is: the summary of any fit, and the accessors' reprs."""

import textwrap
from collections.abc import Mapping
from dataclasses import replace

import xarray as xr

from xfda.curves.fpca.fitted import summary_of
from xfda.models.methods import regression_of
from xfda.models.regression import Regression
from xfda.models.summary import summarise
from xfda.results.format import Fit
from xfda.results.parts import by_parts
from xfda.results.seal import LAYOUT
from xfda.results.summary import Summary, errors_used, sample_facts

_ON_CURVES = {
    "Reshape": "fold, regrid",
    "Explore": "plot, smooth, fpca, depth, outliers, register, norm, inner, distance, gram",
    "Fit": "plafm, plfm, concurrent_ridge, function_on_function",
}
_ON_FPCA = {"Read": "summary, plot", "Apply": "transform, inverse_transform, predict_interval"}


def summary(fit: xr.Dataset) -> Summary:
    """What a fit found, as a table for terminals and notebooks, with `.to_dataframe()`.

    For a regression: estimates, errors, 95% intervals and tests. For `fpca`: the variances.
    """
    opened = Fit(fit)
    if opened.model == "fpca":
        return summary_of(opened)
    return _summary_by_parts(fit) if opened.is_mixed else summarise(regression_of(opened))


def _summary_by_parts(fit: xr.Dataset) -> Summary:
    """Of concatenated fits that learnt different bases or levels: the facts that all share."""
    model = regression_of(fit)
    one = summary(fit.isel(fit[LAYOUT].argmin(...)))
    facts = sample_facts(model.fit) | model.facts() | {"errors": errors_used(model.fit)}
    table = by_parts(lambda fit: summary(fit).table)(fit)
    terms = one.terms and by_parts(lambda fit: summary(fit).terms)(fit)
    return replace(one, facts=facts, table=table, terms=terms)


def describe(data: xr.DataArray | xr.Dataset) -> str:
    """What the object is, and the methods that apply to it. No data is read."""
    if isinstance(data, xr.DataArray):
        name = "an unnamed array" if data.name is None else repr(data.name)
        return _lines(f"{name} {_sizes(data.sizes)}", [], _ON_CURVES)
    if "xfda_model" not in data.attrs:
        variables = [f"{name} {_sizes(array.sizes)}" for name, array in data.data_vars.items()]
        methods = {**_ON_CURVES, "Explore": _ON_CURVES["Explore"].removeprefix("plot, ")}
        return _lines("a Dataset, whose methods take variable names", variables, methods)
    try:
        fit = Fit(data)
        methods = _ON_FPCA if fit.model == "fpca" else _methods_of(regression_of(fit))
    except ValueError as error:
        return _lines("a fit that cannot be used", [str(error)], {})
    facts = [f"of {', '.join(term.name for term in fit.formula.variables)}"]
    facts += [f"over the cells {_sizes(fit.cells.sizes)}"] * bool(fit.cells.dims)
    return _lines(f"a {fit.model} fit", facts, methods)


def _methods_of(model: Regression) -> dict[str, str]:
    apply = "predict, predict_interval, residuals, cross_validate"
    return {
        "Read": "summary, plot, slope, confint" + ", effect" * bool(model.functions),
        "Ask": "contrast"
        + ", cumulative" * (model.response.grid is None)
        + ", attributable" * (model.link == "log"),
        "Apply": apply + ", extrapolation" * (model.response.grid is None),
    }


def _sizes(sizes: Mapping) -> str:
    return f"({', '.join(f'{dim}: {size}' for dim, size in sizes.items())})"


def _lines(what: str, details: list[str], methods: Mapping[str, str]) -> str:
    if len(details) > 12:
        details = [*details[:10], f"and {len(details) - 10} more"]
    listed = [f"{f'{task}:':9}{names}" for task, names in methods.items()]
    return "\n".join(
        [f"<xfda accessor of {what}>", *(textwrap.indent(d, "    ") for d in details), *listed]
    )
