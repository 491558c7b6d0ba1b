"""The scores of a fit to curves, and its errors. The unit is a whole sample, never a t.

Each covariance is the estimate's variance plus the expected square of its smoothing bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array, Block, Samples
from xfda.numerics.engine.coefficients import uncentring
from xfda.numerics.engine.design import States
from xfda.numerics.engine.solver import Problem
from xfda.numerics.function_on_function.cells import Cell
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.products import training_rows
from xfda.numerics.function_on_function.roots import pivoted_root
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.inference.bands import near_products
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Products, Scores, Scoring
from xfda.numerics.inference.sandwich import sandwich
from xfda.numerics.inference.term_tests import leading

PANEL_DIRECTIONS = 3
"""Of each term's scores, in which to look for correlation along a panel's dims. What the samples of
one level share shows first in the leading principal components."""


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
    scale, damping
        At each t, as in `Cell`.
    influence
        Turns the normal equations' errors into those of the `coefficients`.
    inflation
        What makes up for the degrees of freedom that the surfaces take from the residuals.
    correction
        What makes up for the rest of a cluster's leverage in its part of b, and for any
        correlation with its neighbours.
    """

    surfaces: Surfaces
    states: States
    unit: Array
    basis: Array
    loadings: Array
    weights: Array
    scale: Array
    damping: Array
    coefficients: Array
    influence: Array
    inflation: Array
    correction: Array

    @classmethod
    def of(
        cls,
        surfaces: Surfaces,
        states: States,
        unit: Array,
        problem: Problem,
        cells: Sequence[Cell],
    ) -> "Fitted":
        raw = uncentring(problem.centre, surfaces.design.intercept)
        fits = [each.fit for each in cells]
        kept = np.array([each.df for each in fits]) / problem.df
        leverage = np.array([each.leverage for each in fits])
        correction = np.maximum(kept / (1 - leverage), 1)
        return cls(
            surfaces,
            states,
            unit,
            raw @ problem.whitener,
            raw @ problem.loadings,
            np.stack([each.equations.weights for each in fits]),
            np.stack([each.scale for each in cells]),
            np.stack([each.damping for each in cells]),
            np.stack([each.coefficients for each in fits]),
            np.stack([each.influence for each in fits]),
            1 / np.sqrt(kept),
            np.sqrt(correction),
        )

    def displaced(self, cell: int, changes: Array) -> Array:
        """(fixed, k, times): what (k, p) changes in γ take from the fixed columns' coefficients."""
        scores = self.loadings[cell, :, : self.surfaces.n_scores]
        return self.surfaces.evaluate(scores, changes).swapaxes(0, 1) * self.scale[cell]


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
    samples: Samples, fitted: Fitted, cells: Sequence[Cell], noise: Array, dependence: Dependence
) -> Errors:
    """`noise` is the `near_products` of an error curve."""
    fits, size = [each.fit for each in cells], fitted.basis.shape[-1]
    df, basis = np.array([each.df for each in fits]), fitted.basis[:, None]
    if not dependence.robust:
        meat = np.stack([each.equations.noise(each.residuals) / each.df for each in fits])
        fixed = noise[..., :1, None] * np.eye(size)
        near = diagonal(basis @ basis.mT).mT[..., None] * noise[:, None]
        coef_df, count = df[:, None, None], np.zeros(len(df), int)
    else:
        # The sandwich weighs a panel's dims by its contrasts, so the slopes must be among them.
        panel = len(dependence.n_clusters) > 1
        probes = np.stack([_probes(each.equations, PANEL_DIRECTIONS * panel) for each in fits])
        contrasts = np.tile(np.eye(size + probes.shape[2]), (len(fits), 1, 1, 1))
        contrasts[..., :size, :size] = basis.mT
        scores, summarise = partial(_scores, fitted, probes), partial(_summarise, fitted)
        scoring = Scoring(scores, contrasts, contrasts.shape[-1], summarise)
        found = sandwich(samples, scoring, dependence, noise[..., 0], df[:, None])
        meat, near, fixed = found.own.matrix, found.own.near, found.meat[..., :size, :size]
        near[..., 0] += np.vecdot(basis @ found.unseen[..., :size, :size], basis).mT
        coef_df, df = found.contrast_df[..., :size].mT, found.df[:, 0]
        count = found.n_clusters[:, 0]

    covariance = fitted.influence @ meat @ fitted.influence.mT
    for cell, each in enumerate(fits):
        bias = each.bias()
        covariance[cell] += bias.T @ bias
        root = pivoted_root(covariance[cell])
        # The sandwich has already followed the samples' scores through γ.
        near[cell] += near_products(fitted.displaced(cell, bias if dependence.robust else root))
        covariance[cell] = root.T
    coef_df = np.broadcast_to(coef_df, near.shape[:-1])
    factored = Covariance(covariance, np.ones(covariance.shape[:2]), None, None)
    return Errors(meat, factored, Covariance.dense(fixed, basis), near, coef_df, df, count)


def _probes(equations: Equations, count: int) -> Array:
    """(scores, k): this many principal directions of each term.

    A fit can follow few clusters along these, so they count towards the leverage.
    """
    scores, found = equations.scores[None], []
    for _, span in equations.surfaces.by_term(np.eye(scores.shape[2])) if count else ():
        own = leading(scores, span, np.zeros((1, len(span), 0)), np.array([count]))[0]
        found.append(np.pad(own, ((0, 0), (0, count - own.shape[1]))))
    return np.hstack([np.zeros((scores.shape[2], 0)), *found])


def _scores(fitted: Fitted, probes: Array, block: Block) -> Scores:
    surfaces, design = fitted.surfaces, fitted.surfaces.design
    rows, weights, _ = training_rows(surfaces, fitted.states, block)
    roots, fixed = np.sqrt(weights / fitted.unit[:, None])[..., None], design.fixed_columns(rows)
    projected = (rows[..., design.n_covariates :] - fixed @ fitted.loadings) * roots
    scores, residuals = np.split(projected, [surfaces.n_scores], axis=2)
    gradients = np.empty((*block.shape, surfaces.prior.size))
    for cell, own in enumerate(scores):
        scale = fitted.scale[cell]
        explained = surfaces.evaluate(own, fitted.coefficients[cell, None])[0]
        explained *= scale * fitted.damping[cell]
        residuals[cell] -= explained
        residuals[cell] *= fitted.inflation[cell]
        weights = ratio(fitted.weights[cell] * fitted.correction[cell], scale)
        gradients[cell] = surfaces.gradients(surfaces.local(own), residuals[cell] * weights)
    whitened = np.concatenate([fixed @ fitted.basis * roots, scores @ probes], axis=2)[:, None]
    return Scores(whitened, residuals.mT, roots.mT, (gradients[:, None],))


def _summarise(fitted: Fitted, moves: Array, gradients: Array) -> Products:
    gradients = gradients[:, 0]
    displaced = [fitted.displaced(*each) for each in enumerate(gradients @ fitted.influence.mT)]
    own = moves.transpose(0, 3, 2, 1)[:, : fitted.basis.shape[2]]
    near = near_products(own - np.stack(displaced))
    return Products(near, gradients.mT @ gradients)
