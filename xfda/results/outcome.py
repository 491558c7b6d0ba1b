"""Telling the user how a fit went: an error for a lone fit that failed, a warning for lost data."""

from collections.abc import Mapping, Sequence

import numpy as np

from xfda.inputs.frame import Frame
from xfda.numerics.blocks import Array
from xfda.numerics.status import Status
from xfda.warning import warn

_SPARSE_RESPONSE = (
    " A response that lacks more than max_missing of its domain is not usable. If its curves are "
    "sparse, use concurrent_ridge(smooth=True), with other curves entering as their FPCA scores."
)


def report(
    frame: Frame,
    arrays: Mapping[str, Array],
    labels: Sequence[str],
    functions: Sequence[str] = (),
    fixed: Sequence[str] = (),
) -> None:
    """The culprit counts along the `labels` of `coef`, then the `functions`.

    `fixed` names the terms of fixed effects.
    """
    status = arrays["status"]
    if set(frame.table.cells) <= {"quantile"} and status.any():
        first = np.unravel_index(np.argmax(status != Status.OK), status.shape)
        culprit = int(arrays["culprit"][first]) if "culprit" in arrays else 0
        if fixed and status[first] == Status.COLLINEAR:
            raise ValueError(
                f"{[*labels, *functions][culprit]!r} is absorbed by {' and '.join(fixed)}: with "
                "the terms before it, they leave it no variation of its own. Remove it, or use "
                "Random for that group."
            )
        raise ValueError(_failure(frame, Status(status[first]), arrays, labels, functions, culprit))
    n_dropped = int(arrays.get("n_dropped_curves", 0 * status)[status == Status.OK].sum())
    names = ", ".join(
        repr(term.name) for term in frame.formula.variables if term.grid and not term.weighting
    )
    where = ", over all cells," if frame.table.cells else ""
    messages = []
    if n_dropped:
        messages.append(
            f"{n_dropped} sample(s){where} were dropped because a curve of "
            f"{names} misses more than max_missing of its domain. Raise max_missing to fill them."
        )
    if lost := int((status > Status.TOO_FEW_SAMPLES).sum()):
        messages.append(
            f"{lost} cell(s) have data but no fit; `status` says why. A level of a covariate that "
            "a cell lacks counts as a constant covariate."
        )
    lacking = np.isnan(arrays.get("coef_df", 0)) > np.isnan(arrays.get("coef", 0))
    # Beside fixed effects, the intercept never has an error.
    if (np.delete(lacking, 0, status.ndim) if fixed else lacking).any():
        messages.append(
            "Some coefficients have no standard error (NaN): each rests on differences between "
            "clusters that the model fits exactly, so no residual shows how much clusters vary. "
            "Use more clusters, or leave out the covariates that identify them."
        )
    if messages:
        warn(" ".join(messages))


def _failure(
    frame: Frame,
    status: Status,
    arrays: Mapping[str, Array],
    labels: Sequence[str],
    functions: Sequence[str],
    culprit: int,
) -> str:
    name = repr(frame.formula.variables[0].name)
    whole_response = frame.formula.variables[0].grid and "n_dropped_curves" in arrays
    if status is Status.TOO_SPARSE and whole_response:
        return (
            f"The curves of {name} lack over half their domain on average, which is too much to "
            f"fill. Lower max_missing.{_SPARSE_RESPONSE}"
        )
    if status is Status.TOO_FEW_SAMPLES:
        return (
            f"Too few samples to fit {name}: {int(arrays['n_obs'].max())} of "
            f"{frame.table.n_samples} along {list(frame.table.samples)} are usable, for "
            f"{len(labels) + len(functions)} term(s). Supply more samples or fewer terms, and "
            "check sample_dims, the weights and missing values. A fixed level counts as a term."
        ) + _SPARSE_RESPONSE * bool(whole_response)
    if status is Status.COLLINEAR and culprit >= len(labels):
        return (
            f"{functions[culprit - len(labels)]} is collinear with the other terms, or its "
            "variable has too many ties or too few distinct values (in each level of by=) for its "
            "size. Lower df, leave df out, or remove a term that repeats it."
        )
    if status is Status.COLLINEAR:
        before = f", or collinear with {list(labels[:culprit])}," if culprit else ""
        return (
            f"The covariate {labels[culprit]!r} is constant{before} among the samples used. Remove "
            "it, or one of those it depends on."
        )
    if status is Status.TOO_SPARSE:
        count = arrays["n_obs"]
        return (
            f"The curves of {name} are too sparse for a fit at each grid point: the median point "
            f"has {np.median(count[count > 0]):g} complete case(s), of {frame.table.n_samples} "
            "samples. Use smooth=True, which fits all points together, and give any Fixed term as "
            "a plain category or as cluster=."
        )
    if status is Status.SEPARATED:
        return (
            f"Complete separation: {name} is constant, or the predictors determine some of it "
            "exactly, so the best coefficients are infinite. Remove or merge the covariate or "
            "level responsible."
        )
    return (
        f"The fit of {name} did not converge. Check that it is not constant and has no wild "
        "values, or give lam a larger number."
    )
