"""Telling the user how a fit went: an error for a lone fit that failed, a warning for lost data."""

from collections.abc import Mapping, Sequence

import numpy as np

from xfda.inputs.design import Design
from xfda.numerics.blocks import Array
from xfda.numerics.status import Status
from xfda.warning import warn


def report(design: Design, arrays: Mapping[str, Array], fixed_labels: Sequence[str]) -> None:
    """`fixed_labels` are the terms that "culprit" counts along."""
    status = arrays["status"]
    if set(design.table.cells) <= {"quantile"} and status.any():
        first = np.unravel_index(np.argmax(status != Status.OK), status.shape)
        culprit = int(arrays["culprit"][first]) if "culprit" in arrays else 0
        raise ValueError(_failure(design, Status(status[first]), arrays, fixed_labels, culprit))
    counts = {
        name: int(arrays[name][status == Status.OK].sum()) if name in arrays else 0
        for name in ("n_dropped_curves", "n_wild", "n_wild_values")
    }
    names = ", ".join(repr(term.name) for term in design.formula.terms if term.grid is not None)
    where = ", over all cells," if design.table.cells else ""
    messages = []
    if counts["n_dropped_curves"]:
        messages.append(
            f"{counts['n_dropped_curves']} sample(s){where} were dropped because a curve of "
            f"{names} misses more than max_missing of its domain. Raise max_missing to fill them."
        )
    if counts["n_wild"]:
        messages.append(
            f"{counts['n_wild']} sample(s){where} were dropped because they have wild values of "
            f"{names}, far beyond all others. Check the data for errors or undeclared fill values."
        )
    if counts["n_wild_values"]:
        messages.append(
            f"{counts['n_wild_values']} wild value(s) of {names}{where} lie far beyond all others, "
            "and were taken as missing. Check the data for errors or undeclared fill values."
        )
    if lost := int((status > Status.TOO_FEW_SAMPLES).sum()):
        messages.append(
            f"{lost} cell(s) have data but no fit; `status` says why. A level of a covariate that "
            "a cell lacks counts as a constant covariate."
        )
    if messages:
        warn(" ".join(messages))


def _failure(
    design: Design, status: Status, arrays: Mapping[str, Array], labels: Sequence[str], culprit: int
) -> str:
    name = repr(design.formula.terms[0].name)
    if status is Status.TOO_FEW_SAMPLES:
        return (
            f"Too few samples to fit {name}: {int(arrays['n_obs'].max())} of "
            f"{design.table.n_samples} along {list(design.table.samples)} are usable, for "
            f"{len(labels)} term(s). Supply more samples or fewer terms, and check sample_dims, "
            "the weights and missing values."
        )
    if status is Status.COLLINEAR:
        before = f", or collinear with {list(labels[:culprit])}," if culprit else ""
        return (
            f"The covariate {labels[culprit]!r} is constant{before} among the samples used. Remove "
            "it, or one of those it depends on."
        )
    if status is Status.SEPARATED:
        return (
            f"Complete separation: {name} is constant, or the predictors determine some of it "
            "exactly, so the best coefficients are infinite. Remove or merge the covariate or "
            "level responsible; if the curves separate the classes, give lam a number."
        )
    return (
        f"The fit of {name} did not converge. Check that it is not constant and has no wild "
        "values, or give lam a larger number."
    )
