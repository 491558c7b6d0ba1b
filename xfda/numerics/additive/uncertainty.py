"""The errors of a fit: its coefficients' covariance, and the tests of its curves."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from xfda.numerics.additive.curve_tests import N_DIRECTIONS, directions_to_test
from xfda.numerics.additive.model import linear_predictor
from xfda.numerics.additive.newton import Estimate
from xfda.numerics.additive.passes import Training
from xfda.numerics.arrays import diagonal, ratio, squared_norm, vecmat
from xfda.numerics.blocks import Array, Arrays, Block, Samples, Sums
from xfda.numerics.coefficients import Covariance, Whitening, lifted, on_raw_columns, project
from xfda.numerics.intervals import score_p_value
from xfda.numerics.sandwich import ClusterSums, Correction, leverage_adjusted


def uncertainty(
    samples: Samples, estimate: Estimate, terms: Array, *, robust: bool, clustered: bool
) -> Arrays:
    """`terms` (cells, terms, coefficients) turns the coefficients into those reported."""
    solution, model = estimate.solution, estimate.training.model
    problem, df = solution.spectrum.problem, np.maximum(solution.df_residual, 1e-3)
    whitening = Whitening.of(solution)
    cells, size = whitening.shrinkage.shape
    n_terms = terms.shape[1]
    directions = directions_to_test(model, problem)
    tested = (problem.features @ directions).reshape(cells, -1, 2 * len(model.bases), N_DIRECTIONS)
    scores = np.einsum("cr,crtk->ctk", problem.response, tested)
    present = (tested**2).sum(1) > 0.5

    if robust:
        basis = np.concatenate([whitening.basis, lifted(problem, directions)], axis=2)
        influence = (terms @ whitening.basis).mT
        task = partial(_scores, estimate.training, estimate.unit, basis, influence)
        meat, test_meat, shares, squared_shares, n_clusters = samples.reduce(task).total()
        correction = Correction.of(shares, squared_shares, df[:, None], clustered)
        overall = ratio(n_clusters, n_clusters - 1, np.nan) if clustered else np.ones(cells)
        meat = meat * np.nan_to_num(overall)[:, None, None]
        test_meat = test_meat * correction.factor[:, n_terms:, None, None]
        inflation = np.sqrt(correction.factor[:, :n_terms] / overall[:, None])
        term_df, test_clusters = correction.df[:, :n_terms], correction.df[:, n_terms:] + 1
        mean_df = np.minimum(df, n_clusters - 1) if clustered else df
    else:
        variance = estimate.dispersion[:, None]
        meat = (variance * (1 - whitening.shrinkage))[..., None] * np.eye(size)
        test_meat = (variance[..., None] * present)[..., None] * np.eye(N_DIRECTIONS)
        inflation, term_df = np.ones((cells, n_terms)), np.repeat(df[:, None], n_terms, axis=1)
        test_clusters, mean_df, n_clusters = np.full((1, 1), np.inf), df, estimate.count

    vectors, values = whitening.excess_over_prior(meat, estimate.dispersion)
    covariance = Covariance(
        model.prior,
        estimate.kernel_weights * (estimate.dispersion / solution.penalty)[:, None],
        on_raw_columns(problem, problem.loadings[..., :-1]),
        vectors,
        values,
    )
    coef_cov = covariance.between(terms) * inflation[:, :, None] * inflation[:, None]
    tests = score_p_value(scores, test_meat, present.sum(-1), test_clusters, df[:, None])
    return {
        "coef_cov": (coef_cov + coef_cov.mT) / 2,
        "coef_se": np.sqrt(np.maximum(diagonal(coef_cov), 0)),
        "coef_df": term_df,
        "p_effect": tests[:, 0::2],
        "p_nonlinear": tests[:, 1::2],
        "n_clusters": n_clusters,
        "xfda_df": mean_df,
        "xfda_prior_weights": covariance.prior_weights,
        "xfda_loadings": covariance.loadings,
        "xfda_vectors": vectors,
        "xfda_values": values,
    }


def _scores(
    training: Training, unit: Array, basis: Array, influence: Array, block: Block
) -> ClusterSums:
    """Each sample's score, and its share in the variance of each term and each test."""
    work, size = training.working(block), influence.shape[1]
    assert training.coefficients is not None
    root = np.sqrt(work.weights / unit[:, None])
    coordinates = project(work.rows, basis)
    coordinates *= root[..., None]
    residuals = root * (work.rows[..., -1] - linear_predictor(work.rows, training.coefficients))
    residuals = leverage_adjusted(residuals, squared_norm(coordinates[..., :size]))
    tested = squared_norm(_by_test(coordinates[..., size:]))
    shares = np.concatenate([(coordinates[..., :size] @ influence) ** 2, tested], axis=2)
    coordinates *= residuals[..., None]
    return ClusterSums.of(block, [coordinates, shares, root], partial(_summarise, size))


def _by_test(values: Array) -> Array:
    return values.reshape(*values.shape[:2], values.shape[2] // N_DIRECTIONS, N_DIRECTIONS)


def _summarise(size: int, sums: Sequence[Array]) -> Sums:
    scores, shares, weights = sums
    own, tested = scores[..., :size], _by_test(scores[..., size:]).swapaxes(1, 2)
    ones = np.ones(weights.shape)
    totals = vecmat(ones, shares), vecmat(ones, shares**2), np.count_nonzero(weights, axis=1)
    return Sums((own.mT @ own, tested.mT @ tested, *totals))
