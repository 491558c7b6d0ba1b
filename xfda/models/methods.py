"""The methods of a fitted regression, as typed functions. Each takes a fit, fresh or reopened."""

from collections.abc import Sequence
from typing import Literal

import xarray as xr

from xfda.inputs.arguments import one_of, share
from xfda.inputs.new_data import NewData
from xfda.models.additive.fitted import Additive
from xfda.models.concurrent.fitted import Concurrent
from xfda.models.function_on_function.fitted import FunctionOnFunction
from xfda.models.regression import Regression
from xfda.numerics.blocks import Array
from xfda.results.format import Fit

_REGRESSIONS: dict[str, type[Regression]] = {
    "plafm": Additive,
    "plfm": Additive,
    "concurrent_ridge": Concurrent,
    "function_on_function": FunctionOnFunction,
}


def regression_of(fit: xr.Dataset) -> Regression:
    opened = Fit(fit)
    if opened.model not in _REGRESSIONS:
        raise ValueError(
            f"This is a {opened.model} fit, not a regression. This method needs one of "
            f"{list(_REGRESSIONS)}."
        )
    return _REGRESSIONS[opened.model](opened)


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
    return regression_of(fit).predict(new)


def residuals(fit: xr.Dataset, data: NewData) -> xr.DataArray:
    """The response less its prediction; with `trials`, as proportions.

    `data` is a Dataset, or the response followed by the predictors.
    """
    return regression_of(fit).residuals(data)


def predict_interval(
    fit: xr.Dataset,
    new: NewData,
    *,
    confidence: float = 0.95,
    kind: Literal["observation", "mean"] = "observation",
) -> xr.Dataset:
    """`prediction`, `lower` and `upper`, for a new observation of mean weight or for its mean."""
    one_of(kind, ("observation", "mean"), "kind")
    return regression_of(fit).predict_interval(new, share(confidence, "confidence"), kind)


def confint(
    fit: xr.Dataset,
    of: Literal["coef", "effect", "slope"] = "coef",
    *,
    confidence: float = 0.95,
    simultaneous: bool = False,
    curve: str | None = None,
) -> xr.Dataset:
    """`lower` and `upper`, shaped like `coef`, `effect` or `slope`.

    A `simultaneous` band holds everywhere at once: along a coefficient curve or a slope, over an
    effect's support, or across scalar coefficients. `curve` picks one of several curves.
    """
    one_of(of, ("coef", "effect", "slope"), "of")
    return regression_of(fit).confint(of, share(confidence, "confidence"), simultaneous, curve)


def extrapolation(fit: xr.Dataset, new: NewData) -> xr.DataArray:
    """The share of each new curve that lies outside the range of the training curves.

    With several curve predictors, the largest of their shares.
    """
    return regression_of(fit).extrapolation(new)


def effect(
    fit: xr.Dataset, curve: str | None = None, *, values: Sequence[float] | Array | None = None
) -> xr.Dataset:
    """The fitted F(t, x): `effect`, `effect_se` and `support`, on (grid dim, `value`).

    The effect has mean zero over the training curves at each t, and is per unit of the grid's
    coordinate: integrating it along a curve gives that curve's part of the linear predictor.
    Without an intercept it keeps the constant. `values` defaults to 101 across the training range.
    """
    return regression_of(fit).effect(curve, values)


def slope(fit: xr.Dataset, curve: str | None = None) -> xr.Dataset:
    """`slope` and `slope_se`: dF/dx averaged over the training curves; in a linear model, β."""
    return regression_of(fit).slope(curve)
