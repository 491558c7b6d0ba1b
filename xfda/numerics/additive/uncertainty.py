"""The errors of a fit: its coefficients' covariance, and the tests of its curves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xfda.numerics.additive.curve_tests import N_DIRECTIONS, Tests, curve_tests
from xfda.numerics.additive.newton import Estimate
from xfda.numerics.additive.passes import Training
from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array, Arrays, Block, Samples, Sums
from xfda.numerics.engine.coefficients import Covariance, Whitening, lifted, on_raw_columns, project
from xfda.numerics.engine.priors import slices
from xfda.numerics.inference.intervals import score_p_value, sign_flip_p_value
from xfda.numerics.inference.sandwich import SATURATED, ClusterSums, Correction, leverage_adjusted


def uncertainty(
    samples: Samples, estimate: Estimate, terms: Array, *, robust: bool, clustered: bool
) -> Arrays:
    """`terms` (cells, terms, coefficients) turns the coefficients into those reported."""
    solution, model = estimate.solution, estimate.training.model
    problem, df = solution.spectrum.problem, np.maximum(solution.df_residual, 1e-3)
    whitening, tests = Whitening.of(solution), curve_tests(model, problem)
    tested = _by_test(problem.features @ tests.tested)
    scores = np.einsum("cr,crtk->ctk", problem.response, tested)

    if robust:
        sandwich = _Sandwich.of(estimate, whitening, tests, terms)
        meat, test_meat, fourth, shares, squares, n_clusters = samples.reduce(
            sandwich.scores
        ).total()
        p_values = sign_flip_p_value(scores, test_meat, fourth)
        term_df = Correction.of(shares, squares, df[:, None], clustered).df
        mean_df = (
            np.where(n_clusters > 1, np.minimum(df, n_clusters - 1), np.nan) if clustered else df
        )
        meat = meat * ~np.isnan(mean_df)[:, None, None]
    else:
        variance, present = estimate.dispersion[:, None], (tested**2).sum(1) > 0.5
        meat = (variance * (1 - whitening.shrinkage))[..., None] * np.eye(whitening.basis.shape[2])
        test_meat = (variance[..., None] * present)[..., None] * np.eye(N_DIRECTIONS)
        p_values = score_p_value(scores, test_meat, present.sum(-1), np.array(np.inf), df[:, None])
        term_df, mean_df = np.repeat(df[:, None], terms.shape[1], axis=1), df
        n_clusters = estimate.count

    vectors, values = whitening.excess_over_prior(meat, estimate.dispersion)
    covariance = Covariance(
        model.prior,
        estimate.kernel_weights * (estimate.dispersion / solution.penalty)[:, None],
        on_raw_columns(problem, problem.loadings[..., :-1]),
        vectors,
        values,
    )
    coef_cov = np.where(np.isnan(mean_df)[:, None, None], np.nan, covariance.between(terms))
    return {
        "coef_cov": (coef_cov + coef_cov.mT) / 2,
        "coef_se": np.sqrt(np.maximum(diagonal(coef_cov), 0)),
        "coef_df": term_df,
        "p_effect": p_values[:, 0::2],
        "p_nonlinear": p_values[:, 1::2],
        "n_clusters": n_clusters,
        "xfda_df": mean_df,
        "xfda_prior_weights": covariance.prior_weights,
        "xfda_loadings": covariance.loadings,
        "xfda_vectors": vectors,
        "xfda_values": values,
    }


@dataclass(frozen=True)
class _Sandwich:
    """The last pass, which sums the samples' scores.

    A row times `basis` gives, in the order of `columns`: its whitened coordinates, those in the
    tested and the nuisance directions, and its fitted values under the model and each test's null.
    """

    training: Training
    unit: Array
    sigma: Array
    basis: Array
    columns: list[slice]
    influence: Array
    null: Array

    @classmethod
    def of(
        cls, estimate: Estimate, whitening: Whitening, tests: Tests, terms: Array
    ) -> "_Sandwich":
        problem, training = estimate.solution.spectrum.problem, estimate.training
        assert training.coefficients is not None
        scores = np.vecmat(problem.response, problem.features @ tests.nuisance)
        nulls = lifted(problem, tests.nuisance @ (scores[..., None] * tests.null))
        nulls[:, : 1 + problem.centre.shape[1]] += on_raw_columns(
            problem, problem.loadings[..., -1:]
        )
        fits = np.concatenate([training.coefficients[..., None], nulls], axis=2)
        parts = [
            whitening.basis,
            lifted(problem, tests.tested),
            lifted(problem, tests.nuisance),
            fits,
        ]
        return cls(
            training,
            estimate.unit,
            np.sqrt(estimate.dispersion),
            np.concatenate(parts, axis=2),
            slices([part.shape[2] for part in parts]),
            (terms @ whitening.basis).mT,
            tests.null,
        )

    def scores(self, block: Block) -> ClusterSums:
        work = self.training.working(block)
        root = np.sqrt(work.weights / self.unit[:, None])[..., None]
        projected = project(work.rows, self.basis)
        projected *= root
        own, tested, nuisance, fitted = (projected[..., columns] for columns in self.columns)
        residuals = root * work.rows[..., -1:] - fitted
        shares, leverage = (own @ self.influence) ** 2, squared_norm(own)[..., None]

        fixed = squared_norm(own[..., : self.influence.shape[2]])[..., None]
        under_null = leverage_adjusted(residuals[..., 1:], fixed + nuisance**2 @ self.null)
        test_scores = _by_test(tested) * under_null[..., None]
        # A sample that is fitted exactly, as the only one of its level is, gets a typical error.
        errors = leverage_adjusted(residuals[..., :1], leverage, tuned=True)
        errors = np.where(leverage < SATURATED, errors, self.sigma[:, None, None])
        values = [own * errors, test_scores, shares, root**2]
        if "cluster" in block.named:
            values += [own * root, residuals[..., :1] * root, errors * root]
        return ClusterSums.of(block, values, _summarise)


def _by_test(values: Array) -> Array:
    return values.reshape(*values.shape[:2], values.shape[2] // N_DIRECTIONS, N_DIRECTIONS)


def _summarise(sums: Sequence[Array]) -> Sums:
    scores, tested, shares, weights, *of_clusters = sums
    if of_clusters:
        # The fit also follows a cluster's mean error, by the leverage of the cluster's mean row.
        rows, residuals, errors = of_clusters
        leverage = ratio(squared_norm(rows)[..., None], weights)
        restored = np.where(leverage < SATURATED, leverage_adjusted(residuals, leverage), errors)
        scores = scores + rows * ratio(restored - errors, weights)
    fourth_powers, tested = (squared_norm(tested) ** 2).sum(1), tested.swapaxes(1, 2)
    totals = shares.sum(1), (shares**2).sum(1), np.count_nonzero(weights[..., 0], axis=1)
    return Sums((scores.mT @ scores, tested.mT @ tested, fourth_powers, *totals))
