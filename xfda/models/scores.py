"""How well out-of-fold predictions did, in each cell."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from xfda.models.regression import Regression
from xfda.numerics.blocks import Array
from xfda.results.labels import described

CERTAIN = 1e-15
"""The least probability that a log-loss grants, so that rounding cannot make it infinite."""


def scores_of(
    model: Regression,
    found: xr.Dataset,
    observed: xr.DataArray,
    weights: xr.DataArray | float,
    trials: xr.DataArray | float,
    complete: xr.DataArray,
) -> xr.Dataset:
    """`r2` is a share of the variance of `observed`."""
    error, grid = found["residual"], model.response.grid
    dims = [*model.formula.sample_dims, *([] if grid is None else grid.dims)]
    counted = (error.notnull() * weights).fillna(0)
    if grid is not None:
        counted = counted * xr.Variable(grid.dims, grid.unsorted(grid.domain.weights))

    def mean(values: xr.DataArray) -> xr.DataArray:
        return values.weighted(counted).mean(dims)

    variance = observed.weighted(counted).var(model.formula.sample_dims)
    if grid is not None:
        # About their own mean, n values show (n − 1)/n of their variance, and one shows none. All
        # points are put on the footing of the fullest.
        shown = 1 - 1 / (counted > 0).sum(model.formula.sample_dims).clip(min=1)
        variance = variance * shown.max(grid.dims) / shown.where(shown > 0)
    units = model.response.units
    scores = {
        "rmse": (mean(error**2) ** 0.5, "root mean squared error", units),
        "mae": (mean(abs(error)), "mean absolute error", units),
        "r2": (
            1 - mean(error**2) / mean(variance).where(lambda v: v > 0),
            "share of the variance explained",
            "1",
        ),
    }
    if (levels := model.fit.options.get("quantile")) is not None:
        level = found["quantile"] if "quantile" in found.coords else levels
        scores["check_loss"] = mean(error * (level - (error < 0))), "mean check loss", units
        scores["coverage"] = mean(error <= 0), "share of responses below the prediction", "1"
    if model.fit.options.get("family") == "binomial":
        # Rounded, since a response of 0 or 1 does not always come back from its residual.
        p, each = found["prediction"], (counted * trials).fillna(0)
        share = ((p + error) * trials).round() / trials
        loss = -share * np.log(p.clip(CERTAIN)) - (1 - share) * np.log((1 - p).clip(CERTAIN))
        scores["log_loss"] = loss.weighted(each).mean(dims), "mean log-loss of a trial", "1"
        scores["auc"] = _auc(p, share, each, dims), "area under the ROC curve", "1"

    def count(present: xr.DataArray) -> xr.DataArray:
        present = present if grid is None else present.any(grid.dims)
        return (present & (weights > 0)).sum(model.formula.sample_dims)

    counts = {"n_scored": count(error.notnull()), "n_complete": count(complete)}
    result = xr.Dataset({name: score for name, (score, _, _) in scores.items()} | counts).compute()
    result["n_scored"].attrs = {"long_name": "number of samples that the scores cover"}
    for name, (_, long_name, unit) in scores.items():
        result[name].attrs = described(f"out-of-fold {long_name}", unit)
    return result


def _auc(
    probability: xr.DataArray, share: xr.DataArray, weights: xr.DataArray, dims: Sequence[Hashable]
) -> xr.DataArray:
    """Ranking needs all of a cell's samples at once, so chunks hold fewer cells."""
    data = xr.Dataset({"probability": probability, "share": share, "weights": weights})
    data = data.reset_coords(drop=True).broadcast_like(probability)
    if probability.chunks is not None:
        chunks = probability.chunk({d: -1 if d in dims else "auto" for d in probability.dims})
        data = data.chunk(dict(chunks.chunksizes))
    return xr.apply_ufunc(
        _area,
        *data.values(),
        input_core_dims=[list(dims)] * 3,
        vectorize=True,
        dask="parallelized",
        output_dtypes=[float],
    )


def _area(probability: Array, share: Array, weights: Array) -> float:
    """The chance that a success outranks a failure, ties counting half (Mann and Whitney)."""
    used = weights > 0
    ranks = np.unique(probability[used], return_inverse=True)[1]
    successes, failures = (np.bincount(ranks, (weights * s)[used]) for s in (share, 1 - share))
    pairs = successes.sum() * failures.sum()
    return successes @ (failures.cumsum() - failures / 2) / pairs if pairs else np.nan
