"""Cross-validation of any regression. A fold is left out by giving it no weight."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from xfda.chunked import refuse_expressions
from xfda.inputs.arguments import extra_inputs
from xfda.inputs.arrays import Named, Source, aligned, coordinates, look_up, plain_labels
from xfda.inputs.clusters import COORDINATES, WAYS, date_coordinate, group_codes, places_of
from xfda.inputs.conley import Conley, spatial_blocks
from xfda.inputs.frame import Formula
from xfda.inputs.new_data import find_variables
from xfda.models.methods import predict, regression_of, residuals
from xfda.models.rare_levels import Part
from xfda.models.regression import Regression
from xfda.models.scores import scores_of
from xfda.models.within_levels import WithinLevels
from xfda.numerics.inference.dependence import N_FOLDS
from xfda.results.format import Fit
from xfda.warning import warn

_UNPREDICTABLE = (
    "A level or a group that lies in one fold alone is unknown to the fit that leaves that fold "
    "out. Choose groups= so that each lies in several folds, or merge rare levels."
)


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
        Labels of samples that stay in one fold; by default the fit's clusters, the first way of
        two, or for `Conley` errors blocks of neighbouring places.
    rng
        Seeds the shuffle.

    Returns
    -------
    Dataset
        Each sample's `prediction`, `residual` and `fold`, and each cell's weighted `rmse`, `mae`
        and `r2`; for quantiles, `check_loss` and `coverage` too, and for the binomial family
        `log_loss` and `auc`. The scores cover `n_scored` samples. One whose level of a covariate
        lies in its own fold alone gets NaN, and a warning.
        Where all levels of a `Fixed` term do, as with folds of years, the scores are of the
        differences within its levels, and a warning says so.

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
    refuse_expressions("cross_validate", *arrays.values())
    sizes = {dim: items[0].array.sizes[dim] for dim in formula.sample_dims}
    labels = look_up(groups, [data]) if isinstance(groups, str) else groups
    clusters = _clusters(formula, data, labels)
    if not isinstance(folds, int | np.integer):
        raise ValueError(f"folds must be a whole number; got {folds!r}.")
    units = _units(items[0], sizes, labels, clusters, folds)
    fold = _folds(items[0], sizes, units, folds, np.random.default_rng(rng))
    weights, trials = (
        arrays[formula.extras[role].name] if role in formula.extras else 1.0
        for role in ("weights", "trials")
    )

    model.compare(data)
    within = WithinLevels.of(model, arrays, fold)
    result, complete = xr.Dataset(), xr.DataArray(False)
    for number in range(folds):
        try:
            part = Part.of(model, arrays, weights * (fold != number))
            found = _predicted(model, part, clusters, within)
        except ValueError as error:
            error.add_note(f"This happened with fold {number} of {folds} left out.")
            raise
        # A sample that some fit can predict lacks no data.
        complete = complete | found["residual"].notnull()
        result = found.where(fold == number, result) if number else found
        for name in found:
            result[name].attrs = found[name].attrs
    observed = result["prediction"] + result["residual"]
    if within.levels:
        result, observed = within.centred(result, weights)
    scores = scores_of(model, result, observed, weights, trials, complete)
    _report(
        int(scores["n_scored"].sum()),
        int(scores["n_complete"].sum()),
        bool(scores.dims),
        within.remark,
    )
    scores = scores.drop_vars("n_complete")
    return result.assign(fold=fold.variable).merge(scores, compat="override", join="exact")


def _clusters(formula: Formula, data: xr.Dataset, groups: xr.DataArray | None) -> dict[str, Named]:
    """The inputs of the fit's `cluster=`. If the data lacks them, any `groups` stand in."""
    names = [formula.extras[role].name for role in (*WAYS, *COORDINATES) if role in formula.extras]
    if not names:
        return {}
    if groups is not None and not set(names) <= set(map(str, data.variables)):
        return extra_inputs({"cluster": groups}, [])
    found = [look_up(name, [data]) for name in names]
    cluster = found if formula.cutoff is None else Conley(found[0], found[1], formula.cutoff)
    return extra_inputs({"cluster": cluster}, [])


def _predicted(
    model: Regression, part: Part, clusters: Mapping[str, Named], within: WithinLevels
) -> xr.Dataset:
    """The prediction and residual of every sample, from a fit to the part."""
    request = part.request(model)
    refit = model.estimate(replace(request, extras={**request.extras, **clusters}), errors=False)
    formula, refit = Fit(refit).formula, within.without_effects(refit)

    def inputs(first: int, *roles: str) -> list[xr.DataArray]:
        extras = [formula.extras[role] for role in roles if role in formula.extras]
        names = dict.fromkeys(each.source for each in [*formula.variables[first:], *extras])
        return [part.arrays[name] for name in names]

    with warnings.catch_warnings():
        # Of groups that the refit does not know. `_report` speaks for all folds.
        warnings.simplefilter("ignore", UserWarning)
        found = {
            "prediction": predict(refit, inputs(1, "offset")),
            "residual": residuals(refit, inputs(0, "offset", "trials")),
        }
    return xr.Dataset(found).where(part.known) if part.constant else xr.Dataset(found)


def _report(n_scored: int, n_complete: int, has_cells: bool, remark: str) -> None:
    if not n_scored:
        raise ValueError(f"No sample could be predicted from the other folds. {_UNPREDICTABLE}")
    if n_scored < n_complete:
        where = ", over all cells," if has_cells else ""
        remark += (
            f"{n_complete - n_scored:,} of {n_complete:,} samples{where} could not be predicted "
            f"from the other folds. They are NaN, and the scores cover the rest. {_UNPREDICTABLE}"
        )
    if remark:
        warn(remark.strip())


def _units(
    response: Named,
    sizes: Mapping[Hashable, int],
    groups: xr.DataArray | None,
    clusters: Mapping[str, Named],
    n_folds: int,
) -> xr.Variable | None:
    """The codes of the groups of samples that stay in one fold, if there are any."""
    if groups is not None:
        return group_codes(aligned([response, Named.of(groups, "groups")], sizes)[1], sizes)
    if "cutoff" in clusters:
        return spatial_blocks(*places_of(clusters, sizes), max(n_folds, N_FOLDS))
    return group_codes(clusters[WAYS[0]], sizes) if clusters else None


def _folds(
    response: Named,
    sizes: Mapping[Hashable, int],
    units: xr.Variable | None,
    count: int,
    rng: np.random.Generator,
) -> xr.DataArray:
    dates = date_coordinate([response], sizes)
    if units is None and dates is not None:
        units = group_codes(dates, sizes)
    elif units is None:
        units = xr.Variable(
            list(sizes), np.arange(np.prod(list(sizes.values()))).reshape(*sizes.values())
        )
    codes = units.set_dims(sizes).values
    n_units = int(codes.max()) + 1
    if not 2 <= count <= n_units:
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
