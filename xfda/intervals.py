"""`predict_interval`, which regressions and FPCA share."""

from typing import Literal

import xarray as xr

from xfda.curves.fpca import curve_limits
from xfda.curves.fpca.contents import MODEL
from xfda.inputs.arguments import one_of, share
from xfda.inputs.new_data import NewData
from xfda.models import methods


def predict_interval(
    fit: xr.Dataset,
    new: NewData,
    *,
    confidence: float = 0.95,
    kind: Literal["observation", "mean"] = "observation",
) -> xr.Dataset:
    """`prediction`, `lower` and `upper`, for a new observation of mean weight or for its mean.

    With a fit of `fpca` by PACE, they are pointwise limits for each new curve given its values, on
    the fit's grid: "mean" for the curve itself, and "observation" for another noisy value of it.
    With several variables, the names end in each one's.
    """
    if fit.attrs.get("xfda_model") != MODEL:
        return methods.predict_interval(fit, new, confidence=confidence, kind=kind)
    one_of(kind, ("observation", "mean"), "kind")
    return curve_limits(fit, new, share(confidence, "confidence"), kind == "observation")
