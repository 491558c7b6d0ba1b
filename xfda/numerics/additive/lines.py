"""Curves whose effect is a line, β(t)·x, and the intercept at x = 0."""

from dataclasses import replace

import numpy as np

from xfda.kernels import Linear
from xfda.numerics.additive.fitting import AdditiveFit
from xfda.numerics.blocks import Array
from xfda.numerics.engine.design import Design
from xfda.numerics.terms.functional import Functional


def lines_of(design: Design) -> dict[int, Functional]:
    """Such terms, by their numbers."""
    curves = {i: term for i, term in enumerate(design.terms) if isinstance(term, Functional)}
    return {i: term for i, term in curves.items() if isinstance(term.kernel, Linear)}


def intercept_at_zero(design: Design, fit: AdditiveFit) -> Array:
    """The linear predictor where all covariates and curves are 0, if none of those has `by`."""
    total = fit.coefficients[:, 0]
    for number in lines_of(design):
        features = _held_at(design, fit, number, -fit.states[number].scaling[:, 0])
        total = total + np.vecdot(features, fit.coefficients[:, 1:][:, design.columns[number]])
    return total


def _held_at(design: Design, fit: AdditiveFit, number: int, heights: Array) -> Array:
    """The (cells, size) features of flat curves this far above their centre."""
    state = fit.states[number]
    means = np.ones_like(state.means) * (heights / state.scaling[:, 1])[:, None, None]
    return lines_of(design)[number].mean_features(replace(state, means=means))
