"""The numbers that papers report. Each is a function of a fit's coefficients, with its error."""

from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from xfda.inputs.arguments import one_of, share
from xfda.inputs.arrays import Named, Source
from xfda.inputs.dims import Dims, as_dims
from xfda.inputs.new_data import NewData, find_variables
from xfda.models.additive import Additive
from xfda.models.contrasts import Question, contrast_of
from xfda.models.cumulative import Reference, Window, check_held, check_reference, cumulative_of
from xfda.models.effects import Values, answer_names
from xfda.models.methods import regression_of, warn_of_unknown_levels
from xfda.results.labels import described
from xfda.results.parts import by_parts

Range = slice | tuple[Any, Any] | Literal["below", "above"]


@by_parts
def contrast(
    fit: xr.Dataset,
    new: NewData,
    baseline: NewData,
    *,
    over: Dims | None = None,
    weights: Source | None = None,
    scale: Literal["link", "response"] = "link",
    confidence: float = 0.95,
) -> xr.Dataset:
    """The change in the prediction from `baseline` to `new`, with its error.

    Parameters
    ----------
    fit
        The result of a regression.
    new, baseline
        Each as in `predict`. Their samples are paired by their labels.
    over
        Dims to average over. Along these the two may have different labels, as two periods do.
    weights
        Of the samples in that average, or the name of a variable of the data.
    scale
        "link" for the linear predictor, such as the log of a rate; "response" for the mean.
    confidence
        Of the interval.

    Returns
    -------
    Dataset
        `difference`, `difference_se`, `lower` and `upper`. The errors are those of the fit: the
        data is taken as given. Samples without a prediction are left out of an average.

    Examples
    --------
    >>> import xfda
    >>> meat = xfda.datasets.load_tecator()
    >>> fit = meat.fda.plfm("fat", "absorbance", covariates="protein")
    >>> change = fit.fda.contrast(meat.assign(protein=meat.protein + 1), meat, over="sample")
    >>> bool(abs(change.difference - fit.coef.sel(term="protein")) < 1e-9)
    True
    """
    one_of(scale, ("link", "response"), "scale")
    model, dims = regression_of(fit), as_dims(over)
    if weights is not None and not dims:
        raise ValueError("weights= are those of an average. Set over= to its dims.")
    link = model.link if scale == "response" else "identity"
    found = contrast_of(model, new, baseline, dims, weights, link, share(confidence, "confidence"))
    if link != "identity":
        warn_of_unknown_levels(model, new)
    name = model.response.title
    what = f"change in {name}" if link == model.link else f"change in the {model.link} of {name}"
    units = model.response.units if link == model.link else model.link_units
    return _named(found, "difference", what, units)


@by_parts
def cumulative(
    fit: xr.Dataset,
    curve: str | None = None,
    *,
    values: Values | None = None,
    reference: Reference | None = None,
    window: Window | None = None,
    confidence: float = 0.95,
) -> xr.Dataset:
    """The change in the linear predictor when a curve is held at a value, and not at `reference`.

    With lags, it is the overall cumulative exposure-response curve; under a log link, its
    exponential is the relative risk.

    Parameters
    ----------
    fit
        The result of `plafm` or `plfm`.
    curve
        The name of a curve; by default the only one.
    values
        By default 101 across the training range.
    reference
        By default the mean of the training curves within the window. "minimum" finds the value
        with the lowest effect, between the 1st and the 99th percentile.
    window
        The part of the grid in which the curve is held, as ``slice(first, last)``; by default all.
    confidence
        Of the pointwise intervals.

    Returns
    -------
    Dataset
        On `value`: `cumulative`, `cumulative_se`, `lower`, `upper`, and the `share` of the training
        values nearest to each. `support` flags those that the data reached, and
        `reference` is a coordinate. A minimum has the interval from
        `reference_lower` to `reference_upper`. Write ``["cumulative"]``: xarray has a method of
        that name.

    Examples
    --------
    >>> import xfda
    >>> trials = xfda.datasets.load_soybean_trials()
    >>> fit = trials.fda.plafm("seed_yield", "tmax", grid_weights=trials.tmax.notnull())
    >>> fit.fda.cumulative(values=[25, 35], reference=25)["cumulative"].sel(value=25).item()
    0.0
    """
    model = _additive(fit, "cumulative")
    number, confidence = model.curve_number(curve), share(confidence, "confidence")
    return cumulative_of(model, number, values, reference, window, confidence)


@by_parts
def attributable(
    fit: xr.Dataset,
    data: NewData,
    *,
    reference: Reference,
    values: Range | None = None,
    curve: str | None = None,
    confidence: float = 0.95,
) -> xr.Dataset:
    """The share of the response that is due to a curve's not being at `reference`.

    It is Σ y·(1 − exp(−Δη)) / Σ y, where Δη is each sample's contrast with the curve set to
    `reference`: Gasparrini and Leone's (2014) backward fraction. The link must be the log.

    Parameters
    ----------
    fit
        The result of `plafm` or `plfm`.
    data
        A Dataset, or the response followed by the predictors.
    reference
        A value, a DataArray of them, or "minimum" as in `cumulative`.
    values
        Set only the values in this range, ``(low, high)``, or those "below" or "above" the
        reference, as for cold and heat.
    curve
        The name of a curve; by default the only one.
    confidence
        Of the interval.

    Returns
    -------
    Dataset
        For each cell, the `fraction` with `fraction_se`, `lower` and `upper`, and the `count` out
        of the `total`. For a part of a series, keep its past and set the other responses to NaN.
    """
    model = _additive(fit, "attributable")
    if model.link != "log":
        raise ValueError(
            f"An attributable fraction needs a log link, and this fit's is the {model.link}. Fit "
            "with family='poisson', or use contrast(..., scale='response')."
        )
    number = model.curve_number(curve)
    response, *_ = find_variables([v for _, v in model.roles(residuals=True)], data)
    data = model.without_response(data)
    question = Question.of(model, "identity", False, share(confidence, "confidence"))
    held = _reference(model, number, reference, data)
    for dim, positions in question.samples(data, {}).cell_positions.items():
        if held.sizes.get(dim) == model.fit.cells.sizes[dim]:
            held = held.isel({dim: positions}, drop=True)
    low, high = _bounds(values, held)
    given = {"reference": held, "low": low, "high": high}
    extras = {"weights": response} | {k: Named.of(v.rename(k), k) for k, v in given.items()}

    samples = question.samples(data, extras)
    position = model.model.design.names.index(model.model.design.terms[number].inputs[0])
    over = [dim for dim in samples.table.samples if dim in response.dims]
    means = question.means(
        partial(question.reading.attributable, position), samples, over, "response"
    )
    found = question.of_means(means)
    # The interval is symmetric in log(1 − fraction), which keeps it below 1.
    spared = 1 - found["estimate"]
    for side in ("lower", "upper"):
        found[side] = 1 - spared * np.exp((found["estimate"] - found[side]) / spared)
    cause = model.formula.predictors[position].name
    what = f"{model.response.title} due to {cause}"
    result = _named(found, "fraction", f"share of {what}", "1")
    result["count"] = found["estimate"] * means.variables["weight"]
    result["count"].attrs = described(what, model.response.units)
    result["total"] = means.variables["weight"]
    result["total"].attrs = described("sum of the responses that were used", model.response.units)
    return result.assign_coords(reference=held) if set(held.dims) <= set(result.dims) else result


def _additive(fit: xr.Dataset, method: str) -> Additive:
    model = regression_of(fit)
    if not isinstance(model, Additive):
        raise ValueError(
            f"{method} is for plafm and plfm, whose response is a number. For a {model.fit.model} "
            "fit, give contrast() the two sets of curves."
        )
    return model


def _reference(model: Additive, number: int, reference: Reference, data: NewData) -> xr.DataArray:
    """For a curve with `by`, each sample's minimum is that of its own level."""
    check_reference(reference)
    check_held(model, number, reference)
    if not isinstance(reference, str):
        return xr.DataArray(reference).reset_coords(drop=True)
    found = cumulative_of(model, number, [0], reference, None, 0.95)["reference"]
    found, by = found.reset_coords(drop=True), model.model.design.terms[number].by
    if by is None:
        return found
    if by.levels is None:
        raise ValueError(f"The minimum varies with {by.name!r}. Give reference= as a value.")
    variables = [variable for _, variable in model.roles()]
    place = [variable.name for variable in variables].index(by.name)
    item = find_variables(variables, data)[place]
    codes = xr.DataArray(variables[place].field(item).variable.compute(), item.array.coords)
    return found.isel({by.name: codes.reset_coords(drop=True)}).reset_coords(drop=True)


def _bounds(values: Range | None, reference: xr.DataArray) -> list[xr.DataArray]:
    pair: Any = (None, None) if values is None else values
    if isinstance(values, str):
        one_of(values, ("below", "above"), "values")
        pair = (None, reference) if values == "below" else (reference, None)
    elif isinstance(values, slice):
        pair = values.start, values.stop
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"values must be (low, high), 'below' or 'above'; got {values!r}.")
    # Inputs must be finite, and no data is as large as this.
    low, high = (
        xr.DataArray(end if each is None else each).reset_coords(drop=True).clip(-1e29, 1e29)
        for each, end in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if (low > high).any():
        raise ValueError(f"values must be (low, high) with low ≤ high; got {values!r}.")
    return [low, high]


def _named(found: xr.Dataset, name: str, what: str, units: str | None) -> xr.Dataset:
    names = answer_names(name, what)
    for key, (_, long_name) in names.items():
        found[key].attrs = described(long_name, units)
    return found.rename({key: own for key, (own, _) in names.items()})
