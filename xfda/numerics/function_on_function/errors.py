"""The scores of a fit to curves, and its errors. The unit is a whole sample, never a t.

Each covariance is the estimate's variance plus the expected square of its smoothing bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal
from xfda.numerics.blocks import Array, Block, Samples
from xfda.numerics.engine.coefficients import uncentring
from xfda.numerics.engine.design import States
from xfda.numerics.engine.solver import Problem
from xfda.numerics.function_on_function.estimation import CellFit
from xfda.numerics.function_on_function.products import training_rows
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.inference.bands import near_products
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Products, Scores, Scoring
from xfda.numerics.inference.sandwich import sandwich


@dataclass(frozen=True)
class Fitted:
    """What the errors need of a fit. Every array has a leading axis for cells.

    Attributes
    ----------
    unit
        The mean weight of a sample.
    basis
        (fixed, fixed): the uncentred fixed columns times this are orthonormal.
    loadings
        (fixed, scores + times): the scores and the response, regressed on those columns.
    weights
        The response's quadrature weights.
    influence
        Turns the normal equations' errors into those of the `coefficients`.
    inflation
        What makes up for the degrees of freedom that the surfaces take from the residuals.
    """

    surfaces: Surfaces
    states: States
    unit: Array
    basis: Array
    loadings: Array
    weights: Array
    coefficients: Array
    influence: Array
    inflation: Array

    @classmethod
    def of(
        cls,
        surfaces: Surfaces,
        states: States,
        unit: Array,
        problem: Problem,
        cells: Sequence[CellFit],
    ) -> "Fitted":
        raw = uncentring(problem.centre, surfaces.design.intercept)
        return cls(
            surfaces,
            states,
            unit,
            raw @ problem.whitener,
            raw @ problem.loadings,
            np.stack([each.equations.weights for each in cells]),
            np.stack([each.coefficients for each in cells]),
            np.stack([each.influence for each in cells]),
            np.sqrt(problem.df / [each.df for each in cells]),
        )

    def displaced(self, cell: int, changes: Array) -> Array:
        """(fixed, k, times): what (k, p) changes in γ take from the fixed columns' coefficients."""
        scores = self.loadings[cell, :, : self.surfaces.n_scores]
        return self.surfaces.evaluate(scores, changes).swapaxes(0, 1)


@dataclass(frozen=True)
class Errors:
    """Of each cell.

    Attributes
    ----------
    meat
        (p, p), of the normal equations' errors.
    covariance, fixed
        Of γ; and at each time, of the response's regression on the fixed columns.
    near
        (fixed, times, 3), the `near_products` of the fixed columns' coefficient curves.
    """

    meat: Array
    covariance: Covariance
    fixed: Covariance
    near: Array
    coef_df: Array
    df: Array
    n_clusters: Array


def errors_of(
    samples: Samples, fitted: Fitted, cells: Sequence[CellFit], noise: Array, dependence: Dependence
) -> Errors:
    """`noise` is the `near_products` of an error curve."""
    df, basis = np.array([each.df for each in cells]), fitted.basis[:, None]
    if not dependence.robust:
        meat = np.stack([each.equations.noise(each.residuals) / each.df for each in cells])
        fixed = noise[..., :1, None] * np.eye(basis.shape[-1])
        near = diagonal(basis @ basis.mT).mT[..., None] * noise[:, None]
        coef_df, count = df[:, None, None], np.zeros(len(df), int)
    else:
        scores, summarise = partial(_scores, fitted), partial(_summarise, fitted)
        scoring = Scoring(scores, basis.mT, basis.shape[-1], summarise)
        found = sandwich(samples, scoring, dependence, noise[..., 0], df[:, None])
        meat, near, fixed = found.own.matrix, found.own.near, found.meat
        near[..., 0] += np.vecdot(basis @ found.unseen, basis).mT
        coef_df, df, count = found.contrast_df.mT, found.df[:, 0], found.n_clusters[:, 0]

    covariance = fitted.influence @ meat @ fitted.influence.mT
    for cell, each in enumerate(cells):
        # The sandwich has already followed the samples' scores through γ.
        root = bias = each.bias()
        if not dependence.robust:
            root = np.concatenate([bias, Covariance.dense(covariance[cell]).root().T])
        near[cell] += near_products(fitted.displaced(cell, root))
        covariance[cell] += bias.T @ bias
    coef_df = np.broadcast_to(coef_df, near.shape[:-1])
    return Errors(
        meat, Covariance.dense(covariance), Covariance.dense(fixed, basis), near, coef_df, df, count
    )


def _scores(fitted: Fitted, block: Block) -> Scores:
    surfaces, design = fitted.surfaces, fitted.surfaces.design
    rows, weights, _ = training_rows(surfaces, fitted.states, block)
    roots, fixed = np.sqrt(weights / fitted.unit[:, None])[..., None], design.fixed_columns(rows)
    projected = (rows[..., design.n_covariates :] - fixed @ fitted.loadings) * roots
    scores, residuals = np.split(projected, [surfaces.n_scores], axis=2)
    gradients = np.empty((*block.shape, surfaces.prior.size))
    for cell, own in enumerate(scores):
        residuals[cell] -= surfaces.evaluate(own, fitted.coefficients[cell, None])[0]
        residuals[cell] *= fitted.inflation[cell]
        gradients[cell] = surfaces.gradients(
            surfaces.local(own), residuals[cell] * fitted.weights[cell]
        )
    whitened = (fixed @ fitted.basis * roots)[:, None]
    return Scores(whitened, residuals.mT, roots.mT, (gradients[:, None],))


def _summarise(fitted: Fitted, moves: Array, gradients: Array) -> Products:
    gradients = gradients[:, 0]
    displaced = [fitted.displaced(*each) for each in enumerate(gradients @ fitted.influence.mT)]
    near = near_products(moves.transpose(0, 3, 2, 1) - np.stack(displaced))
    return Products(near, gradients.mT @ gradients)
