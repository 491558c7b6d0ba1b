"""The scores of a fit to a scalar response, and from them its covariance and its tests."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.additive.directions import directions_to_test
from xfda.numerics.additive.levels import RandomParts, whitened_dummies
from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Block, Mapped, Samples
from xfda.numerics.engine.coefficients import (
    Whitening,
    coefficients_of,
    lifted,
    on_raw_columns,
    project,
)
from xfda.numerics.engine.newton import Estimate
from xfda.numerics.engine.passes import Training
from xfda.numerics.groups.absorbed import Absorbed, Leverage
from xfda.numerics.inference import term_tests
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Scores, Scoring
from xfda.numerics.inference.sandwich import Variance, sandwich
from xfda.numerics.inference.term_tests import N_DIRECTIONS, Test


@dataclass(frozen=True)
class Errors:
    """`tests` are of any effect, by the function's number. `p_nonlinear` is (cells, functions)."""

    covariance: Covariance
    coef_df: Array
    df: Array
    n_clusters: Array
    tests: dict[int, Test]
    p_nonlinear: Array


def errors_of(samples: Samples, fit: Estimate, reported: Array, dependence: Dependence) -> Errors:
    """`reported` (cells, terms, coefficients) gives `coef`."""
    solution, design, training = fit.plausible, fit.training.design, fit.training
    assert training.coefficients is not None
    if fit.levels is not None:
        fit = replace(fit, levels=fit.levels.for_errors(dependence))
    problem, df = solution.spectrum.problem, np.maximum(fit.df_residual, 1e-3)
    whitening, directions = Whitening.of(solution), directions_to_test(design, problem)
    basis, tested = whitening.basis, problem.features @ directions
    size, n_reported = basis.shape[2], reported.shape[1]

    columns = np.concatenate([basis, lifted(problem, directions)], axis=2)
    contrasts = np.zeros((len(df), columns.shape[2], n_reported + tested.shape[2]))
    contrasts[:, :size, :n_reported] = (reported @ basis).mT
    contrasts[:, size:, n_reported:] = np.eye(tested.shape[2])
    if not dependence.robust:
        present = np.hstack([1 - whitening.shrinkage, (tested**2).sum(1) > 0.5])
        meat = (fit.dispersion[:, None] * present)[..., None] * np.eye(present.shape[1])
        each_df, mean_df, count = np.repeat(df[:, None], contrasts.shape[2], axis=1), df, fit.count
    else:
        found = _sandwich(samples, fit, dependence, columns, contrasts, size)
        meat, each_df, mean_df, count = found.meat, found.contrast_df, found.df, found.n_clusters
    if fit.levels is not None and design.groups.random:
        parts = RandomParts.of(fit.levels, columns, design.n_fixed, fit.unit)
        if dependence.robust:
            # Terms that the rows are not whitened for count as their priors say.
            whitened = design.groups.largest if fit.levels.cells[0].whitens else -1
            others = np.not_equal(design.groups.random, whitened)
            meat = meat + fit.dispersion[:, None, None] * parts.meats[:, others].sum(1)
        limit = parts.df_of(contrasts, df)
        each_df = np.minimum(each_df, limit)
        mean_df = np.minimum(mean_df, limit[:, n_reported]) if tested.shape[2] else mean_df
    coef_df, test_df = np.split(each_df, [n_reported], axis=1)
    if design.groups.fixed:
        # The intercept is then only the levels' mean.
        coef_df[:, 0] = np.nan

    noise = fit.dispersion * fit.design_effect
    vectors, values = whitening.excess_over_prior(meat[:, :size, :size], noise)
    covariance = Covariance(
        vectors,
        values,
        solution.weights * noise[:, None],
        on_raw_columns(problem, problem.loadings[..., :-1]),
    )
    estimates, starts = np.vecmat(problem.response, tested), itertools.count(0, N_DIRECTIONS)

    def next_test() -> Test:
        own = next(starts) + np.arange(N_DIRECTIONS)
        block, each = meat[:, size + own[:, None], size + own], test_df[:, own]
        return term_tests.nested_test(
            estimates[:, own], block, mean_df, each if dependence.robust else None
        )

    tests, p_nonlinear = {}, np.full((len(df), len(design.functions)), np.nan)
    for place, number in enumerate(design.functions):
        if design.terms[number].prior:
            tests[number], p_nonlinear[:, place] = next_test(), next_test().p_term
            continue
        own = np.eye(basis.shape[1])[None, 1:][:, design.columns[number]]
        tests[number] = term_tests.block_test(
            np.matvec(own, training.coefficients),
            covariance.between(own, design.prior),
            own @ basis @ (own @ basis).mT,
            df,
            mean_df if dependence.robust else None,
        )
    return Errors(covariance, coef_df, mean_df, count, tests, p_nonlinear)


def _sandwich(
    samples: Samples,
    fit: Estimate,
    dependence: Dependence,
    columns: Array,
    contrasts: Array,
    size: int,
) -> Variance:
    """For `columns`, of which the first `size` are the fit's own."""
    training, groups = fit.training, fit.training.design.groups
    assert training.coefficients is not None
    fits = [training.coefficients, training.whole(coefficients_of(fit.plausible))]
    columns = np.concatenate([columns, np.stack(fits, axis=2)], axis=2)
    constant = dummies = None
    if fit.levels is not None:
        solved = [[own] for own in fit.levels.cells]
        if groups.terms[groups.largest].random and not solved[0][0].whitens:
            training = replace(training, absorbed=Absorbed.of(groups, solved, 1))
        constant = (
            np.stack([own.whitened_constant() for (own,) in solved]) * training.design.intercept
        )
        if (dummies := whitened_dummies(fit.levels, dependence, fit.unit)) is None:
            leverage = Leverage.of(groups, solved)
            samples = Mapped(samples, partial(leverage.added, dependence.crossed, fit.unit))
    added = size + np.arange(0 if dummies is None else dummies.shape[2])
    scoring = Scoring(
        _Scorer(training, fit.unit, columns, size, constant, dummies),
        np.insert(contrasts, [size] * len(added), 0, axis=1) if len(added) else contrasts,
        size + len(added),
    )
    if dependence.n_clusters and not dependence.declared:
        local = _local_shares(fit, size)
        padding = (0, 0), (0, len(added))
        scoring = replace(scoring, local=None if local is None else np.pad(local, padding))
    found = sandwich(
        samples, scoring, dependence, fit.dispersion, np.maximum(fit.df_residual, 1e-3)
    )
    return replace(found, meat=np.delete(np.delete(found.meat, added, 1), added, 2))


@dataclass(frozen=True)
class _Scorer:
    """The first `size` columns give the leverage. The last two are the fit and the plausible fit.

    With levels, the `constant` has its own loadings on them, and any `dummies` come next.
    """

    training: Training
    unit: Array
    columns: Array
    size: int
    constant: Array | None
    dummies: Array | None

    def __call__(self, block: Block) -> Scores:
        work, size = self.training.working(block), self.size
        roots = np.sqrt(work.weights / self.unit[:, None])
        projected = project(work.rows, self.columns)
        projected *= roots[..., None]
        rows, fitted, plausible = projected[..., :-2], projected[..., -2], projected[..., -1]
        if work.membership is not None and self.constant is not None:
            rows[..., 0] *= 1 - work.membership.times(self.constant)
        # The leverage is the plausible fit's. Where it is near 1, correcting any other fit's
        # residual would blow it up, so the residual passes from the one's to the other's. The
        # fourth power kept tests at their level on lognormal curves with noise in proportion.
        fitted = fitted + squared_norm(rows[..., :size]) ** 4 * (plausible - fitted)
        if work.membership is not None and self.dummies is not None:
            own = work.membership.times(self.dummies) * roots[..., None]
            rows = np.concatenate([rows[..., :size], own, rows[..., size:]], axis=-1)
        return Scores(rows, roots * work.rows[..., -1] - fitted, roots)


def _local_shares(fit: Estimate, size: int) -> Array | None:
    """(cells, size): the share of each whitened column that belongs to smooth terms."""
    design, spectrum = fit.training.design, fit.plausible.spectrum
    shares = np.zeros((len(spectrum.values), size))
    shares[:, len(design.labels) : design.n_fixed] = 1
    if (smooth := design.scalar_candidates).any():
        count = size - design.n_fixed
        own = spectrum.part_of(design.prior, smooth, count)
        shares[:, design.n_fixed :] = ratio(own, spectrum.values[:, :count]).clip(0, 1)
    return shares if shares.any() else None
