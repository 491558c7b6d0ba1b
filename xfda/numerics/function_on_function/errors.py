"""The errors of the slopes and of the coefficient curves. The unit is a whole sample, never a t.

Each covariance is the estimate's variance plus the expected square of its smoothing bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array, Arrays, Block, Samples, Sums
from xfda.numerics.engine.priors import factor
from xfda.numerics.engine.solver import Problem
from xfda.numerics.function_on_function.estimation import Estimate
from xfda.numerics.function_on_function.model import CurveModel
from xfda.numerics.function_on_function.products import N_NEIGHBOURS, near_products
from xfda.numerics.inference.sandwich import ClusterSums, Correction, leverage_adjusted


@dataclass(frozen=True)
class Fitted:
    """What the errors need of a fit. Every array has a leading axis for cells.

    Attributes
    ----------
    unit
        The mean weight of a sample.
    whitener, centre
        As in `Problem`.
    loadings
        (fixed, scores + times): the scores and the response, regressed on the fixed columns.
    raw
        (terms, fixed): turns the fixed columns' coefficients into those of uncentred covariates.
    weights
        The response's quadrature weights.
    influence
        Turns the normal equations' errors into those of the `coefficients`.
    inflation
        What makes up for the degrees of freedom that the slopes take from the residuals.
    """

    model: CurveModel
    state: Arrays
    unit: Array
    whitener: Array
    centre: Array
    loadings: Array
    raw: Array
    weights: Array
    coefficients: Array
    influence: Array
    inflation: Array

    def carried(self, cell: int, changes: Array) -> Array:
        """(terms, k, times): what (k, p) changes in γ take from the coefficient curves."""
        scores = self.raw[cell] @ self.loadings[cell, :, : self.model.n_scores]
        return self.model.evaluate(scores, changes).swapaxes(0, 1)


@dataclass(frozen=True)
class Variances:
    """Without the bias.

    Attributes
    ----------
    meat
        (cells, p, p), of the normal equations' errors.
    fixed
        (cells, times, fixed, fixed), of the response's regression on the fixed columns.
    terms
        (cells, terms, times, 3), each coefficient curve's `near_products`.
    term_df, df
        The degrees of freedom of each term, and of the slopes.
    """

    meat: Array
    fixed: Array
    terms: Array
    term_df: Array
    df: Array
    n_clusters: Array


def model_variances(
    fitted: Fitted, problem: Problem, estimates: Sequence[Estimate], noise: Array
) -> Variances:
    """For error curves that are independent and alike, with the `near_products` in `noise`."""
    df = np.array([each.df for each in estimates])
    inverse = problem.whitener @ problem.whitener.mT
    terms = diagonal(fitted.raw @ inverse @ fitted.raw.mT)[..., None, None] * noise[:, None]
    meat = np.stack([each.equations.noise(each.residuals) / each.df for each in estimates])
    for cell, covariance in enumerate(fitted.influence @ meat @ fitted.influence.mT):
        # Through the correlations, because the curves' units may differ by any factor.
        scale = np.sqrt(np.maximum(diagonal(covariance), 0))
        root = factor(ratio(covariance, np.outer(scale, scale))).T * scale
        terms[cell] += near_products(fitted.carried(cell, root))
    return Variances(
        meat,
        inverse[:, None] * noise[..., :1, None],
        terms,
        np.broadcast_to(df[:, None], terms.shape[:2]),
        df,
        problem.df + fitted.model.n_fixed,
    )


def sandwich_variances(samples: Samples, fitted: Fitted, df: Array, clustered: bool) -> Variances:
    meat, fixed, terms, shares, squares, count = samples.reduce(partial(_moves, fitted)).total()
    # The last share is that in the slopes.
    correction = Correction.of(shares, squares, df[:, None], clustered)
    scale = correction.factor[..., None, None]
    return Variances(
        meat * scale[:, -1],
        fixed * scale.max(1, keepdims=True),
        terms * scale[:, :-1],
        correction.df[:, :-1],
        correction.df[:, -1],
        count,
    )


def _moves(fitted: Fitted, block: Block) -> ClusterSums:
    """How each sample's residual curve moves the estimates, and its share in their variance."""
    model = fitted.model
    rows, weights, _ = model.rows(block, fitted.state)
    root = np.sqrt(weights / fitted.unit[:, None])[..., None]
    fixed = np.nan_to_num(model.fixed_columns(block, fitted.centre))
    projected = (rows[..., model.n_covariates :] - fixed @ fitted.loadings) * root
    whitened = fixed @ fitted.whitener * root
    pulls = whitened @ fitted.whitener.mT
    found = []
    for cell, own in enumerate(projected):
        scores, response = own[:, : model.n_scores], own[:, model.n_scores :]
        residuals = response - model.evaluate(scores, fitted.coefficients[cell, None])[0]
        residuals = leverage_adjusted(residuals, squared_norm(whitened[cell])[:, None])
        residuals *= fitted.inflation[cell]
        gradients = model.gradients(model.local(scores), residuals * fitted.weights[cell])
        slopes = gradients @ fitted.influence[cell].T
        direct = pulls[cell, :, :, None] * residuals[:, None]
        terms = fitted.raw[cell] @ direct - fitted.carried(cell, slopes).swapaxes(0, 1)
        found.append((gradients, direct, terms))
    shares = np.concatenate([(pulls @ fitted.raw.mT) ** 2, root**2], axis=2)
    moves = [np.stack(parts) for parts in zip(*found, strict=True)]
    return ClusterSums.of(block, [*moves, shares], _summarise)


def _summarise(sums: Sequence[Array]) -> Sums:
    gradients, direct, terms, shares = sums
    by_time = np.ascontiguousarray(direct.transpose(0, 3, 2, 1))
    variances = gradients.mT @ gradients, by_time @ by_time.mT, near_products(terms.swapaxes(1, 2))
    count = np.count_nonzero(shares[..., -1], axis=1)
    return Sums((*variances, shares.sum(1), (shares**2).sum(1), count))


def with_bias(fitted: Fitted, estimates: Sequence[Estimate], variances: Variances) -> Arrays:
    """The fit's arrays that describe its errors."""
    slopes, terms = fitted.influence @ variances.meat @ fitted.influence.mT, variances.terms.copy()
    for cell, each in enumerate(estimates):
        bias = each.bias()
        slopes[cell] += bias.T @ bias
        terms[cell] += near_products(fitted.carried(cell, bias))
    error = np.where(fitted.weights[:, None] > 0, np.sqrt(terms[..., 0]), np.nan)
    neighbours = [
        ratio(terms[..., k], error * np.roll(error, k, axis=-1)) for k in range(1, 1 + N_NEIGHBOURS)
    ]
    return {
        "coef_se": error,
        "coef_df": np.broadcast_to(variances.term_df[..., None], error.shape),
        "n_clusters": variances.n_clusters,
        "xfda_df": variances.df,
        "xfda_covariance": slopes,
        "xfda_fixed_covariance": variances.fixed,
        "xfda_neighbours": np.stack(neighbours, axis=-1),
    }
