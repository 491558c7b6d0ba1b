"""A fit beside data: what its diagnostics are drawn from."""

from collections.abc import Hashable, Sequence

import xarray as xr

from xfda.inputs.new_data import NewData
from xfda.models.methods import predict, regression_of, residuals

OBSERVED, PREDICTED, RESIDUAL = "xfda_observed", "xfda_predicted", "xfda_residual"


def beside_data(fit: xr.Dataset, data: NewData) -> xr.Dataset:
    """`OBSERVED`, `PREDICTED` and `RESIDUAL`, lazy if the data is."""
    model = regression_of(fit)
    residual, predicted = residuals(fit, data), predict(fit, model.without_response(data))
    observed = (predicted.variable + residual.variable).to_base_variable()
    name = model.response.title
    observed.attrs = residual.attrs | {"long_name": f"observed {name}"}
    return xr.Dataset({RESIDUAL: residual, PREDICTED: predicted, OBSERVED: observed})


def standardised(found: xr.Dataset, cells: Sequence[Hashable]) -> xr.Dataset:
    """With each cell on one scale, so that cells can be pooled.

    Observations and predictions are z-scores by the cell's observations, and residuals are
    divided by their root mean square. This reads all the data once.
    """
    observed, within = found[OBSERVED], [d for d in found[RESIDUAL].dims if d not in cells]
    powers = xr.Dataset({"mean": observed, "square": found[RESIDUAL] ** 2})
    # Masked cells have no count, and dividing by NaN is silent where nanmean would warn.
    count = observed.count(within).where(lambda n: n > 0)
    means = powers.sum(within) / count
    means["variance"] = ((observed - means["mean"]) ** 2).sum(within) / count
    means = means.compute()
    spreads = means[["variance", "square"]].where(lambda each: each > 0) ** 0.5
    scaled = (found[[OBSERVED, PREDICTED]] - means["mean"]) / spreads["variance"]
    scaled[RESIDUAL] = found[RESIDUAL] / spreads["square"]
    for name, array in scaled.items():
        array.attrs = {"long_name": f"{found[name].long_name}, standardised in each cell"}
    return scaled
