"""A curve on curves: what a fit holds, and how a batch of cells gets one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array, Arrays, Samples, SomeCells
from xfda.numerics.engine.design import States
from xfda.numerics.engine.model import Model, PenalisedFit
from xfda.numerics.engine.priors import factor
from xfda.numerics.engine.solver import TRIAL_PENALTIES, Problem
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.errors import Errors, Fitted, errors_of
from xfda.numerics.function_on_function.estimation import (
    UNIT_VARIANCE,
    CellFit,
    criterion_for,
    estimate,
)
from xfda.numerics.function_on_function.products import gather
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.inference import term_tests
from xfda.numerics.inference.bands import N_NEIGHBOURS, near_products, neighbour_correlations
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.records import Schema, part, private, select
from xfda.numerics.screening.samples import Tallies
from xfda.numerics.status import Status

N_DIRECTIONS = 3 * term_tests.N_DIRECTIONS
"""In a surface's test: as many as for a curve, with each of three shapes along t."""


@dataclass(frozen=True)
class CurveFit(PenalisedFit):
    """`covariance` is that of the `coefficients` γ, and `fixed` that of the fixed columns' own."""

    coefficients: Array = private("coefficients of the surfaces", "column")
    others: Array | None = private("coefficients of the unpenalised functions", "other", "time")
    loadings: Array = private("scores regressed on covariates", "fixed", "score", use="interval")
    neighbours: Array = private(
        "correlation with those before", "term", "time", "lag", use="report"
    )
    residual_df: Array = private("degrees of freedom of sigma", use="interval")
    fixed: Covariance = part()


@dataclass(frozen=True)
class CurveModel(Model):
    surfaces: Surfaces
    lam: float | str

    @cached_property
    def schema(self) -> Schema:
        design, times, size = self.design, self.surfaces.n_times, self.surfaces.prior.size
        n_others = design.n_fixed - len(design.labels)
        sizes = {"grid": times, "time": times, "lag": N_NEIGHBOURS, "trial": len(TRIAL_PENALTIES)}
        sizes |= {"column": size, "other": n_others}
        return self.schema_of(
            CurveFit,
            sizes | {"fixed": design.n_fixed, "score": self.surfaces.n_scores},
            () if n_others else ("others",),
            covariance=Covariance.schema("covariance_", column=size),
            fixed=Covariance.schema("fixed_", point=times, column=design.n_fixed),
            tallies=Schema(Tallies),
        )

    def __call__(self, samples: Samples) -> Arrays:
        design, measured = self.design, self.design.measure(samples)
        results, (cells, states) = self.results(measured.count), design.learn(measured)
        if not len(cells):
            return results.arrays
        found = SomeCells(samples, cells).reduce(partial(gather, self.surfaces, states))
        moments = found.products.moments
        unit = ratio(moments.weight, moments.count, 1.0)
        problem = Problem.of(moments, design.n_covariates, design.intercept, unit)
        results.ended(cells, moments.count, problem.status, problem.culprit)
        if not (ok := problem.status == Status.OK).any():
            return results.arrays
        total = found.products.total_squares()
        fit = self._fit(
            SomeCells(samples, cells[ok]),
            *select((problem, states, unit, found.tallies, found.products.rest, total), ok),
        )
        return results.filled(cells[ok], fit)

    def _fit(
        self,
        samples: Samples,
        problem: Problem,
        states: States,
        unit: Array,
        tallies: Tallies,
        rest: Array,
        total: Array,
    ) -> CurveFit:
        """`rest` is that of `Products`, and `total` the response's sums of squares."""
        surfaces, split, n_terms = self.surfaces, self.surfaces.n_scores, len(self.design.labels)
        seen = ~np.isnan(states[-1].mean_curve)
        roots = np.concatenate([problem.features, problem.response[..., None]], axis=2)
        cells = [
            estimate(Equations(surfaces, root[:, :split], root[:, split:], own), df, self.lam)
            for root, own, df in zip(roots, surfaces.domain.weights * seen, problem.df, strict=True)
        ]
        df = np.array([each.df for each in cells])
        squares = np.stack([near_products(each.residuals) for each in cells])
        squares += rest / unit[:, None, None]
        fitted, noise = (
            Fitted.of(surfaces, states, unit, problem, cells),
            squares / df[:, None, None],
        )
        errors = errors_of(samples, fitted, cells, noise, self.dependence)
        displaced = [fitted.displaced(i, each.coefficients[None]) for i, each in enumerate(cells)]
        coef = fitted.loadings[..., split:] - np.stack(displaced)[:, :, 0]
        coef = np.where(seen[:, None], coef, np.nan)
        solutions, criterion = [each.solution for each in cells], criterion_for(self.lam)
        near, coef_df = errors.near[:, :n_terms], errors.coef_df[:, :n_terms]
        return CurveFit(
            coef=coef[:, :n_terms],
            others=coef[:, n_terms:],
            coef_se=np.where(seen[:, None], np.sqrt(near[..., 0]), np.nan) + 0 * coef_df,
            coef_df=coef_df,
            neighbours=neighbour_correlations(near),
            p_effect=self._p_values(fitted, cells, errors, coef),
            sigma=np.where(seen, np.sqrt(noise[..., 0]), np.nan),
            r2=1 - ratio(squares[..., 0], total / unit[:, None], np.nan),
            lam=np.concatenate([solution.penalty for solution in solutions]),
            edf=np.array([(1 - solution.shrinkage).sum() for solution in solutions]),
            selection=np.concatenate(
                [s.selection_curve(criterion, UNIT_VARIANCE) for s in solutions]
            ),
            n_clusters=errors.n_clusters
            if self.dependence.robust
            else problem.df + self.design.n_fixed,
            tallies=tallies,
            df=errors.df,
            residual_df=df,
            coefficients=fitted.coefficients,
            loadings=fitted.loadings[..., :split],
            covariance=errors.covariance,
            fixed=errors.fixed,
            states=states,
        )

    def _p_values(
        self, fitted: Fitted, cells: Sequence[CellFit], errors: Errors, coef: Array
    ) -> Array:
        design, surfaces = self.design, self.surfaces
        found = np.empty((len(cells), len(design.functions)))
        for cell, each in enumerate(cells):
            robust_df = None if not self.dependence.robust else errors.df[cell]
            places = iter(surfaces.columns)
            for i, number in enumerate(design.functions):
                if design.terms[number].prior:
                    tested = _test_directions(each.equations, next(places))
                    scores, meat = (
                        each.equations.target @ tested,
                        tested.T @ errors.meat[cell] @ tested,
                    )
                    found[cell, i] = term_tests.p_value(scores, meat, np.array(each.df), robust_df)
                    continue
                own = np.eye(design.n_fixed)[design.intercept :][design.columns[number]]
                one = select((errors.covariance, errors.fixed, fitted.loadings), np.array([cell]))
                covariance = fixed_covariance(surfaces, own, *one)
                whitened = own @ fitted.basis[cell]
                at_each = term_tests.block_p_value(
                    (own @ coef[cell]).T,
                    covariance,
                    whitened @ whitened.T,
                    np.array(each.df),
                    robust_df,
                )
                found[cell, i] = term_tests.combined(at_each)
        return found


def fixed_covariance(
    surfaces: Surfaces, rows: Array, covariance: Covariance, fixed: Covariance, loadings: Array
) -> Array:
    """(times, k, k), of (k, fixed) rows times one cell's coefficient curves, γ's part included."""
    local = surfaces.local(rows @ loadings[0, :, : surfaces.n_scores]).swapaxes(0, 1)
    return fixed.between(rows)[0] + local @ surfaces.at_each_time(covariance.matrix()[0]) @ local.mT


def _test_directions(equations: Equations, own: slice) -> Array:
    """The leading principal directions of a term's smooth surfaces, the others projected out."""
    gram, prior = equations.gram, equations.surfaces.prior
    spans = [
        np.pad(
            np.kron(factor(block.outer.mean(0)), factor(block.inner.mean(0))),
            ((columns.start, prior.size - columns.stop), (0, 0)),
        )
        for block, columns in zip(prior.blocks, prior.columns, strict=True)
        if own.start <= columns.start < own.stop
    ]
    span, others = np.hstack(spans), np.r_[: own.start, own.stop : prior.size]
    among = gram[np.ix_(others, others)]
    # A trace of ridge serves the directions in which the other curves do not vary.
    among += np.diag(np.where(diagonal(among) > 0, 1e-8 * diagonal(among), 1))
    span[others] = -np.linalg.solve(among, gram[others] @ span)
    values, vectors = np.linalg.eigh(span.T @ gram @ span)
    keep = np.flatnonzero(values > 1e-9 * values[-1])[::-1][:N_DIRECTIONS]
    return span @ vectors[:, keep] / np.sqrt(values[keep])
