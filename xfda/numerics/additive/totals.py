"""A curve's slope, integrated or summed over its grid."""

from dataclasses import replace

import numpy as np

from xfda.numerics.additive.fitting import AdditiveFit
from xfda.numerics.blocks import Array
from xfda.numerics.engine.design import Design
from xfda.numerics.terms.functional import Functional


def integrals(design: Design, fit: AdditiveFit, number: int) -> tuple[Array, Array]:
    """Σ w·slope for each of a term's effects, and its error, as (cells, effects).

    It is what a rise of the whole curve by one unit adds to the linear predictor, on average.
    """
    term, state = design.terms[number], fit.states[number]
    assert isinstance(term, Functional)
    features = term.mean_features(replace(state, means=term.mean_derivatives(state)))
    rows = [features @ design.selecting(number, each, True) for each in design.effects(number)]
    stacked = np.stack(rows, axis=1)
    return np.matvec(stacked, fit.coefficients), np.sqrt(fit.covariance.of(stacked, design.prior))
