"""The methods of a fitted regression, as typed functions. Each takes a fit, fresh or reopened."""

from typing import Any, Literal

import xarray as xr

from xfda.inputs.arguments import one_of, share
from xfda.inputs.new_data import NewData
from xfda.models.additive import Additive
from xfda.models.beyond import outrun_message, splines_outrun
from xfda.models.coefficients import coefficient_limits
from xfda.models.concurrent import Concurrent
from xfda.models.effects import Values, effect_of
from xfda.models.function_on_function import FunctionOnFunction
from xfda.models.groups import level_effects, unknown_levels
from xfda.models.regression import Regression
from xfda.numerics.inference.surfaces import Interval
from xfda.results.format import Fit
from xfda.results.parts import by_parts
from xfda.warning import warn

_REGRESSIONS: dict[str, type[Regression]] = {
    "plafm": Additive,
    "plfm": Additive,
    "concurrent_ridge": Concurrent,
    "function_on_function": FunctionOnFunction,
}


def regression_of(fit: xr.Dataset | Fit) -> Regression:
    opened = fit if isinstance(fit, Fit) else Fit(fit)
    if opened.model not in _REGRESSIONS:
        raise ValueError(
            f"This is a {opened.model} fit, not a regression. This method needs one of "
            f"{list(_REGRESSIONS)}."
        )
    return _REGRESSIONS[opened.model](opened)


def _predicted(fit: xr.Dataset, new: NewData, **options: Any) -> xr.Dataset:
    model = regression_of(fit)
    found = model.predict(new, **options)
    warn_of_unknown_levels(model, new, **options)
    for variable in splines_outrun(model, new, [each for _, each in model.roles(**options)]):
        warn(outrun_message(variable))
    return found


def warn_of_unknown_levels(model: Regression, new: NewData, **options: Any) -> None:
    if terms := unknown_levels(model, new, [variable for _, variable in model.roles(**options)]):
        warn(
            f"Some samples get NaN: {' and '.join(terms)} has no effect for their level, which is "
            "new or carried no information. With Random, a new level gets the population's."
        )


def _effect(
    model: Regression,
    name: str | None,
    values: Values | None,
    interval: Interval | None,
    reference: Any,
) -> xr.Dataset:
    if name in model.groups:
        if values is not None:
            raise ValueError(f"The effect of {name!r} has all its levels. Select some with sel.")
        return level_effects(model, model.groups[name], interval, reference)
    return effect_of(model, name, values, interval, reference)


@by_parts
def predict(fit: xr.Dataset, new: NewData) -> xr.DataArray:
    """Predict the response, on its own scale (for "binomial", the probability).

    Parameters
    ----------
    fit
        The result of a regression.
    new
        A Dataset with the variable names of the fit, or the predictors as DataArrays. Curves on
        another grid are interpolated if it covers the fit's and is at most twice as coarse.

    Returns
    -------
    DataArray
        With the labels of `new`, and lazy if it is. NaN where a sample lacks too much.

    Examples
    --------
    >>> import xfda
    >>> meat = xfda.datasets.load_tecator()
    >>> fit = xfda.plafm(meat.fat[:170], meat.absorbance[:170])
    >>> dict(xfda.predict(fit, meat.absorbance[170:]).sizes)
    {'sample': 45}
    """
    return _predicted(fit, new)["prediction"]


@by_parts
def residuals(fit: xr.Dataset, data: NewData) -> xr.DataArray:
    """The response less its prediction; with `trials`, as proportions.

    `data` is a Dataset, or the response followed by the predictors.
    """
    return _predicted(fit, data, residuals=True)["residual"]


@by_parts
def predict_interval(
    fit: xr.Dataset,
    new: NewData,
    *,
    confidence: float = 0.95,
    kind: Literal["observation", "mean"] = "observation",
) -> xr.Dataset:
    """`prediction`, `lower` and `upper`, for a new observation of mean weight or for its mean."""
    one_of(kind, ("observation", "mean"), "kind")
    return _predicted(fit, new, interval=(share(confidence, "confidence"), kind))


@by_parts
def confint(
    fit: xr.Dataset,
    of: Literal["coef", "effect", "slope"] = "coef",
    *,
    confidence: float = 0.95,
    simultaneous: bool = False,
    curve: str | None = None,
    values: Values | None = None,
    reference: Any = None,
) -> xr.Dataset:
    """`lower` and `upper`, shaped like `coef`, `effect` or `slope`.

    A `simultaneous` band holds everywhere at once: along a coefficient curve or a slope, over an
    effect's support, or across scalar coefficients. `curve`, `values` and `reference` are as in
    `effect`.
    """
    one_of(of, ("coef", "effect", "slope"), "of")
    model, interval = regression_of(fit), Interval(share(confidence, "confidence"), simultaneous)
    if of == "coef":
        return coefficient_limits(model, interval)
    found = (
        _effect(model, curve, values, interval, reference)
        if of == "effect"
        else model.slope(curve, interval)
    )
    return found[["lower", "upper"]]


@by_parts
def extrapolation(fit: xr.Dataset, new: NewData) -> xr.DataArray:
    """The share of each new curve that lies outside the range of the training curves.

    With several curve predictors, the largest of their shares.
    """
    return regression_of(fit).extrapolation(new)


@by_parts
def effect(
    fit: xr.Dataset,
    curve: str | None = None,
    *,
    values: Values | None = None,
    reference: Any = None,
) -> xr.Dataset:
    """A curve's F(t, x), or a `Smooth`: `effect`, `effect_se` and `support`.

    F lies on (grid dim, `value`). It has mean zero over the training curves at each t, and is per
    unit of the grid's coordinate: integrating it along a curve, or summing it with the
    `grid_weights`, gives that curve's part of the linear predictor. It keeps its level where the
    intercept cannot take that: without one, and with weights that differ between samples.

    A `Smooth` lies on `value` (and `value_2`), and on the response's grid if that is a curve. It
    has mean zero over the training samples. A term with `by` has a dim of that variable's name.

    For a `Fixed` or `Random` term, it is each level's effect, on the group's own dim.

    Parameters
    ----------
    fit
        The result of a regression.
    curve
        The name of a curve, or of a smooth term's or a group's variable ("a:b" for two); by
        default the only curve.
    values
        By default 101 across the training range. For a `Smooth` of two variables, a pair.
    reference
        A value, or a level. The result is then F(t, x) − F(t, reference), with that one's error.
    """
    return _effect(regression_of(fit), curve, values, None, reference)


@by_parts
def slope(fit: xr.Dataset, curve: str | None = None) -> xr.Dataset:
    """`slope` and `slope_se`: dF/dx averaged over the training curves; in a linear model, β."""
    return regression_of(fit).slope(curve, None)
