"""Each term of a fit to a scalar response as a whole: its test and its degrees of freedom."""

from collections.abc import Mapping

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.coefficients import Whitening, on_raw_columns
from xfda.numerics.engine.design import width
from xfda.numerics.engine.model import coef_places
from xfda.numerics.engine.newton import Estimate
from xfda.numerics.engine.solver import Solution
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.term_tests import Test, factor_test


def tests_of(
    fit: Estimate,
    functions: Mapping[int, Test],
    reported: Array,
    covariance: Array,
    coef_df: Array,
    *,
    robust: bool,
) -> Test:
    """Given those of the `functions`. `reported` gives `coef`, which has this `covariance`."""
    training, tests = fit.training, dict(functions)
    assert training.coefficients is not None
    coef = np.matvec(reported, training.coefficients)
    unscaled = _unscaled(fit.plausible).between(reported, training.design.prior)
    for number, own in coef_places(training.design).items():
        # The model's own errors give all coefficients the same degrees of freedom.
        dfs = (fit.df_residual, coef_df[:, own]) if robust else (coef_df[:, own.start], None)
        tests[number] = factor_test(
            coef[:, own], covariance[:, own, own], unscaled[:, own, own], *dfs
        )
    return Test.stack([tests[number] for number in sorted(tests)])


def _unscaled(solution: Solution) -> Covariance:
    """The model's own covariance for a dispersion of 1, with what only the prior limits."""
    whitening, problem = Whitening.of(solution), solution.spectrum.problem
    loadings = on_raw_columns(problem, problem.loadings[..., :-1])
    # In these coordinates the covariance is 1, and the prior's is 1 / shrinkage.
    excess = 1 - ratio(1, whitening.shrinkage)
    return Covariance(whitening.basis, excess, solution.weights, loadings)


def edf_of(fit: Estimate, borrowed: Array | float = 0.0) -> Array:
    """(cells, terms): each term's part in the trace of the hat matrix.

    With K = Φ P Φ′, a feature's part is its entry on the diagonal of P Φ′ (K + α)⁻¹ Φ, plus what it
    has `borrowed` from other cells. A stack of fits shares out its own total in these proportions.
    """
    design, spectrum = fit.training.design, fit.solution.spectrum
    gain = spectrum.vectors / (spectrum.values + fit.solution.penalty[:, None])[:, None]
    rotated = spectrum.vectors.mT @ spectrum.problem.features
    parts = (gain.mT @ spectrum.weighted * rotated).sum(1) + borrowed
    parts = parts * ratio(spectrum.problem.df - fit.df_residual, parts.sum(-1))[:, None]
    parts = np.pad(parts, ((0, 0), (design.n_covariates, 0)))
    pairs = zip(design.terms, design.columns, strict=True)
    return np.stack([parts[:, own].sum(1) + width(t) * (not t.prior) for t, own in pairs], axis=1)
