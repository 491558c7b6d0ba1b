"""Sparse predictors in `plfm`: when a fit turns to their expectations, and reads new ones."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from xfda.chunked import Table, solve_cells
from xfda.inputs.frame import Formula
from xfda.inputs.own_grids import SparseVariable
from xfda.inputs.watching import guarded
from xfda.kernels import Linear
from xfda.numerics.additive.fitting import AdditiveModel
from xfda.numerics.additive.sparse import CalibratedModel, Watched, integrated_terms
from xfda.numerics.fpca.sparse import FEWEST_CURVES
from xfda.numerics.status import Status
from xfda.warning import warn

USUAL_MAX_MISSING = 0.1
"""A `max_missing` below this default asks for curves with gaps to be dropped."""


class SparseCurvesError(Exception):
    """The fit must start again, with the curves that are named as its option "sparse".

    Looking for them beforehand would cost all other data a pass.
    """


def solved(table: Table, model: AdditiveModel) -> dict[str, Any]:
    """The arrays of all cells, unless some have sparse curves."""
    watching = not isinstance(model, CalibratedModel)
    procedure = guarded(table, Watched(model) if watching else model, model.design.is_exact)
    found = solve_cells(table, procedure, skip_masked=True)
    failed, terms = found["status"] == Status.TOO_FEW_SAMPLES, integrated_terms(model.design)
    if isinstance(model, CalibratedModel):
        if failed.all():
            raise ValueError(
                f"Too few samples to fit {model.response_name!r} on the sparse curves of "
                f"{list(model.named)}. It takes more than it has terms, and {FEWEST_CURVES} with "
                "two or more values each. Supply more, or use each curve's mean as a covariate."
            )
        return found
    flags = found.pop("sparse")
    names = [
        term.name
        for i, term in enumerate(terms)
        if flags[..., i].any() and term.rule.max_missing >= USUAL_MAX_MISSING
    ]
    curves = model.curve_terms
    if names and all(isinstance(term.kernel, Linear) for term in curves):
        raise SparseCurvesError(*names)
    if names and np.any(failed & flags.any(-1)):
        message = (
            f"Too few samples: most curves of {names} lack more than max_missing of their domain. "
            "Use plfm, which fits sparse curves through their conditional expectations. Or give "
            "plafm the curves that fpca rebuilds, whose effect is that of the expected curve."
        )
        if failed.all():
            raise ValueError(message)
        warn(message)
    return found


def with_visits(formula: Formula, names: Collection[str]) -> Formula:
    """The formula, reading these curves on whatever grid new data has."""
    predictors = [
        SparseVariable(**vars(v)) if v.name in names and not v.series else v
        for v in formula.predictors
    ]
    return replace(formula, predictors=tuple(predictors))
