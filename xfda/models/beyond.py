"""New dates at which a spline of time has nothing to go by."""

import numpy as np

from xfda.inputs.new_data import NewData, find_variables
from xfda.inputs.variables import Variable
from xfda.models.regression import Regression
from xfda.numerics.terms.smooth import NaturalSpline

FEW_DF = 4
"""A spline with no more is a trend, and may be carried on. Others end on some season's slope."""


def splines_outrun(model: Regression, new: NewData, roles: list[Variable]) -> list[Variable]:
    """The dates, among these variables of `new`, that lie over a knot beyond such a spline."""
    found = []
    for number, term in enumerate(model.model.design.terms):
        if not isinstance(term, NaturalSpline) or term.df <= FEW_DF or term.periods != (None,):
            continue
        if (variable := model.formula.variable(term.inputs[0])).clock is None:
            continue
        support = term.support(model.record("predict", "report").states[number])
        low, high = np.fmin.reduce(support, axis=None), np.fmax.reduce(support, axis=None)
        dates = variable.numbers(find_variables(roles, new)[roles.index(variable)].array.variable)
        if (np.abs(dates - dates.clip(low, high)) > (high - low) / term.df).any():
            found.append(variable)
    return found


def outrun_message(variable: Variable) -> str:
    return (
        f"{variable.name!r} lies beyond the dates of the fit, where its spline runs on at the "
        "slope that it ended on. Give a scenario dates from within the fit's, or model the season "
        "with Smooth(..., period=) and the trend with a few df."
    )
