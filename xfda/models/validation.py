"""Cross-validation of any regression. A fold is left out by giving it no weight."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xfda.inputs.arrays import Named, Source, aligned, coordinates, look_up, plain_labels
from xfda.inputs.clusters import date_coordinate, group_codes
from xfda.inputs.new_data import find_variables
from xfda.models.methods import predict, regression_of, residuals
from xfda.models.regression import Regression
from xfda.results.labels import described


def cross_validate(
    fit: xr.Dataset,
    data: xr.Dataset,
    *,
    folds: int = 5,
    groups: Source | None = None,
    rng: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Refit a model with each fold left out, tuning afresh, and predict the fold.

    Parameters
    ----------
    fit
        Gives the model, its options and the names of its variables.
    data
        A Dataset with those variables.
    folds
        The number of folds. They are contiguous if samples are dates, and otherwise shuffled.
    groups
        Labels of samples that stay in one fold; by default the fit's clusters.
    rng
        Seeds the shuffle.

    Returns
    -------
    Dataset
        Each sample's `prediction`, `residual` and `fold`, and each cell's weighted `rmse`, `mae`
        and `r2`; for quantiles, `check_loss` and `coverage` too.

    Examples
    --------
    >>> import xfda
    >>> meat = xfda.datasets.load_tecator()
    >>> bool(xfda.cross_validate(xfda.plafm(meat.fat, meat.absorbance), meat).rmse < 3)
    True
    """
    model = regression_of(fit)
    if not isinstance(data, xr.Dataset):
        raise TypeError("cross_validate needs a Dataset with the variables that the fit names.")
    formula = model.formula
    extras = [
        term for role, term in formula.extras.items() if role in ("weights", "offset", "trials")
    ]
    items = find_variables([*formula.variables, *extras], data)
    arrays = {item.name: item.array.rename(item.name) for item in items}
    cluster = formula.extras["cluster"].name if "cluster" in formula.extras else None
    groups = cluster if groups is None else groups
    labels = look_up(groups, [data]) if isinstance(groups, str) else groups
    if cluster is not None and labels is not None:
        arrays[cluster] = data.get(cluster, labels)
    fold = _folds(items[0], formula.sample_dims, labels, folds, np.random.default_rng(rng))
    weights = arrays[formula.extras["weights"].name] if "weights" in formula.extras else 1.0

    result = xr.Dataset()
    for number in range(folds):
        try:
            refit = model.estimate(model.request(arrays, weights * (fold != number)), errors=False)
            found = xr.Dataset(
                {"prediction": predict(refit, data), "residual": residuals(refit, data)}
            )
        except ValueError as error:
            error.add_note(f"This happened with fold {number} of {folds} left out.")
            raise
        result = found.where(fold == number, result) if number else found
        for name in found:
            result[name].attrs = found[name].attrs
    return result.assign(fold=fold).merge(
        _scores(model, result, weights), compat="override", join="exact"
    )


def _folds(
    response: Named,
    sample_dims: Sequence,
    groups: xr.DataArray | None,
    count: int,
    rng: np.random.Generator,
) -> xr.DataArray:
    sizes = {dim: response.array.sizes[dim] for dim in sample_dims}
    dates = date_coordinate([response], sample_dims)
    if groups is not None:
        units = group_codes(aligned([response, Named.of(groups, "groups")], sizes)[1], sizes)
    elif dates is not None:
        units = group_codes(dates, sizes)
    else:
        units = xr.Variable(
            list(sizes), np.arange(np.prod(list(sizes.values()))).reshape(*sizes.values())
        )
    codes = units.set_dims(sizes).values
    n_units = int(codes.max()) + 1
    if not isinstance(count, int | np.integer) or not 2 <= count <= n_units:
        raise ValueError(
            f"folds must be a whole number from 2 to {n_units}, the number of samples or groups; "
            f"got {count!r}."
        )
    rank = rng.permutation(n_units)
    if dates is not None:
        days = xr.Variable(
            dates.dims, pd.factorize(plain_labels(dates.array.variable), sort=True)[0]
        )
        first = np.full(n_units, np.inf)
        np.minimum.at(first, codes.ravel(), days.set_dims(sizes).values.ravel())
        rank = np.lexsort((rank, first)).argsort()
    attrs = {"long_name": "fold in which the sample was left out"}
    return xr.DataArray(
        rank[codes] * count // n_units, coordinates([response], sizes), list(sizes), attrs=attrs
    )


def _scores(model: Regression, found: xr.Dataset, weights: xr.DataArray | float) -> xr.Dataset:
    error, grid = found["residual"], model.response.grid
    dims = [*model.formula.sample_dims, *([] if grid is None else [grid.dim])]
    counted = (error.notnull() * weights).fillna(0)
    if grid is not None:
        counted = counted * xr.Variable(grid.dim, grid.unsorted(grid.domain.weights))

    def mean(values: xr.DataArray) -> xr.DataArray:
        return values.weighted(counted).mean(dims)

    observed = found["prediction"] + error
    variance = observed.weighted(counted).var(model.formula.sample_dims)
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
    result = xr.Dataset({name: score for name, (score, _, _) in scores.items()}).compute()
    for name, (_, long_name, unit) in scores.items():
        result[name].attrs = described(f"out-of-fold {long_name}", unit)
    return result
