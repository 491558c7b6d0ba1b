"""The scores of a concurrent fit, without the ridge so that no bias enters, and its errors."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.arrays import cross_products, ratio, transformed
from xfda.numerics.blocks import Array, Block, Samples
from xfda.numerics.concurrent import banded
from xfda.numerics.concurrent.bulk import in_bulk
from xfda.numerics.concurrent.columns import (
    centred_columns,
    pointwise_scores,
    residuals_of,
    scores_of,
)
from xfda.numerics.concurrent.joint import Joint
from xfda.numerics.concurrent.markov import Chain
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.engine.coefficients import uncentring
from xfda.numerics.engine.design import Design
from xfda.numerics.engine.model import coef_places
from xfda.numerics.inference import term_tests
from xfda.numerics.inference.bands import N_NEIGHBOURS, near_products, neighbour_correlations
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Products, Scores, Scoring
from xfda.numerics.inference.sandwich import Variance, sandwich
from xfda.numerics.inference.term_tests import Test


@dataclass(frozen=True)
class Errors:
    """Arrays begin with (cells, points), but for `neighbours`, (cells, terms, points, 2).

    `pointwise` is the covariance of the pointwise estimates about their expectation, for tests.
    `found` is the sandwich, if there was one.
    """

    covariance: Covariance
    pointwise: Covariance
    neighbours: Array
    coef_df: Array
    df: Array
    n_clusters: Array
    found: Variance | None


@dataclass(frozen=True)
class Coupling:
    """A joint fit, of predictors less `centre` and a response less `level`."""

    joint: Joint
    chain: Chain
    factor: banded.Cholesky
    centre: Array
    level: Array


def errors_of(
    samples: Samples,
    fit: Pointwise,
    coupling: Coupling | None,
    n_terms: int,
    dependence: Dependence,
) -> Errors:
    """For the first `n_terms` columns. The model's own errors are equal among samples, and
    independent but for any Markov chain."""
    basis = uncentring(np.moveaxis(fit.centre[:-1], 0, -1), fit.intercept)
    basis = transformed(basis, fit.whitener)
    centre = None if coupling is None else np.moveaxis(coupling.centre, 0, -1)
    raw = None if centre is None else uncentring(centre, fit.intercept)

    if not dependence.robust:
        meat, found = fit.meat(), None
        near = np.zeros((len(fit.df), n_terms, fit.df.shape[1], 1 + N_NEIGHBOURS))
        coef_df, df, count = np.repeat(fit.df[..., None], n_terms, axis=-1), fit.df, fit.count
        joint = np.zeros(())
    else:
        scores = (
            partial(_joint_scores, fit, coupling) if coupling else partial(pointwise_scores, fit)
        )
        summarise = partial(_summarise, None if raw is None else raw[..., :n_terms, :].mT)
        scoring = Scoring(scores, basis[..., :n_terms, :].mT, basis.shape[-1], summarise)
        if coupling is None and not dependence.n_clusters:
            samples = in_bulk(samples, fit)
        found = sandwich(samples, scoring, dependence, fit.variance, fit.df)
        meat, near, joint = found.meat, found.own.near, found.own.matrix
        coef_df, df, count = found.contrast_df, found.df, found.n_clusters
        if raw is not None and found.unseen.any():
            centred = np.linalg.inv(raw) @ basis
            joint = joint + centred @ found.unseen @ centred.mT

    if fit.thin.any():
        # A few residuals can be near 0 by chance, so the model's errors get a say.
        share = ratio(fit.borrowed_df, fit.borrowed_df + coef_df.min(-1))[..., None, None]
        meat = meat + share * (fit.meat() - meat)
        coef_df, df = coef_df + fit.borrowed_df[..., None], df + fit.borrowed_df

    covariance = pointwise = Covariance.dense(meat, basis)
    if coupling is not None and raw is not None:
        band = coupling.joint.covariance(coupling.factor, sampling=not dependence.robust)
        blocks = [coupling.joint.blocks(band, lag) for lag in range(1 + N_NEIGHBOURS)]
        own = raw[..., :n_terms, :]
        near = near + np.stack([np.vecdot(own @ each, own).mT for each in blocks], axis=-1)
        covariance = Covariance.dense(joint + blocks[0], raw)
    elif fit.penalty is not None:
        covariance = Covariance.dense(meat + fit.whitened(fit.penalty.bias), basis)
    return Errors(covariance, pointwise, neighbour_correlations(near), coef_df, df, count, found)


def tests_of(
    design: Design,
    slopes: Array,
    covariance: Covariance,
    unscaled: Array,
    df: Array,
    robust_df: Array | None,
    coef_df: Array,
    bands: Test,
) -> Test:
    """A term of several columns is tested at each point that has `df`, and the tests joined.

    `slopes` and their `unscaled` (X′X)⁻¹ begin with (cells, points), and lack the intercept.
    `coef_df` is (cells, points, terms), and `bands` has the tests of single coefficient curves.
    """
    tests, size, places = [], slopes.shape[-1], coef_places(design)
    for number, own in enumerate(design.columns):
        if len(design.terms[number].labels) == 1:
            tests.append(bands.at(places[number].start))
            continue
        rows = np.eye(size, size + design.intercept, design.intercept)[own]
        block = slopes[..., own], covariance.between(rows), unscaled[..., own, own], df
        if number in places:
            each = None if robust_df is None else coef_df[..., places[number]]
            tests.append(term_tests.factor_test(*block, each).joined())
        else:
            tests.append(term_tests.block_test(*block, robust_df).joined())
    return Test.stack(tests)


def _joint_scores(fit: Pointwise, coupling: Coupling, block: Block) -> Scores:
    columns, weights = centred_columns(block, fit)
    residuals = residuals_of(fit, columns)
    moves = _joint_moves(fit, coupling, columns, residuals, weights)
    return replace(scores_of(fit, columns, residuals, weights), others=(moves,))


def _joint_moves(
    fit: Pointwise,
    coupling: Coupling,
    columns: list[Array],
    residuals: Array,
    weights: Array | None,
) -> Array:
    """How each sample moves the joint estimate: (cells, points, samples, columns)."""
    weights = np.ones((1, 1, 1)) if weights is None else weights
    weighed = weights * coupling.chain.weigh(residuals, (weights > 0) & fit.valid[:, None])
    shifts = fit.centre[:-1] - coupling.centre
    scores = [(x + shift[:, None]) * weighed for x, shift in zip(columns, shifts, strict=False)]
    flat = coupling.joint.flat(np.stack([weighed] * fit.intercept + scores))
    moves = coupling.joint.by_term(coupling.factor.solve_rows(flat))
    return np.ascontiguousarray(moves).transpose(1, 3, 2, 0)


def _summarise(raw: Array | None, moves: Array, joint: Array | None = None) -> Products:
    if raw is None or joint is None:
        return Products(near_products(moves.transpose(0, 3, 2, 1)), None)
    near = near_products(transformed(joint, raw).transpose(0, 3, 2, 1))
    return Products(near, cross_products(joint))
