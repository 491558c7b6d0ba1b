"""A curve on curves: what a fit holds, and how a batch of cells gets one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array, Arrays, Mapped, Samples, SomeCells
from xfda.numerics.engine.coefficients import on_raw_columns
from xfda.numerics.engine.design import States
from xfda.numerics.engine.model import Model, PenalisedFit, outcome, whole, without_intercept_error
from xfda.numerics.engine.solver import TRIAL_PENALTIES, Problem, criterion_for
from xfda.numerics.function_on_function.cells import Cell, Fitter
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.errors import Errors, Fitted, errors_of
from xfda.numerics.function_on_function.estimation import CellFit
from xfda.numerics.function_on_function.products import Gathered, is_mostly_filled, level_sums, told
from xfda.numerics.function_on_function.roots import UNIT_VARIANCE
from xfda.numerics.function_on_function.shrinkage import noise_in
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.groups.absorbed import FixedLevels
from xfda.numerics.groups.effects import recorded
from xfda.numerics.inference import term_tests
from xfda.numerics.inference.bands import N_NEIGHBOURS, neighbour_correlations
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.curve_tests import band_test
from xfda.numerics.inference.term_tests import Test
from xfda.numerics.moments import CANCELLED
from xfda.numerics.records import Schema, part, private, public, select
from xfda.numerics.roots import factor
from xfda.numerics.screening.samples import Tallies
from xfda.numerics.status import Status

N_DIRECTIONS = 3 * term_tests.N_DIRECTIONS
"""In a surface's test: as many as for a curve, with each of three shapes along t."""


@dataclass(frozen=True)
class CurveFit(PenalisedFit):
    """`covariance` is that of the `coefficients` γ, and `fixed` that of the fixed columns' own."""

    coef_debiased: Array = public("coefficient before smoothing", "term", "grid", use="interval")
    damping: Array = public("share of the slopes that is kept", "grid", use="predict", units="1")
    scale: Array = private("what the surfaces are multiplied by", "time")
    coefficients: Array = private("coefficients of the surfaces", "column")
    others: Array | None = private("coefficients of the unpenalised functions", "other", "time")
    others_debiased: Array | None = private("before smoothing", "other", "time", use="interval")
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
            () if n_others else ("others", "others_debiased"),
            covariance=Covariance.schema("covariance_", column=size),
            fixed=Covariance.schema("fixed_", point=times, column=design.n_fixed),
            tallies=Schema(Tallies),
        )

    @property
    def level_sizes(self) -> dict[str, int]:
        return {"point": self.surfaces.n_times, "column": self.design.n_columns}

    def __call__(self, samples: Samples) -> Arrays:
        design, measured = self.design, self.design.measure(samples)
        results, (cells, states) = self.results(measured.count), design.learn(measured)
        if not len(cells):
            return results.arrays
        (samples, n_uninformative), levels = design.informative(samples, measured, cells), None
        if design.groups:
            sums = samples.reduce(partial(level_sums, self.surfaces, states))
            levels = FixedLevels.of(design.groups, sums, len(cells), 1)
            samples = Mapped(samples, partial(told, "loadings", levels.absorbed.loadings[:, :, 0]))
        fitter = Fitter(self.surfaces, self.dependence, self.lam, levels)
        found = fitter.read(samples, states)
        total = found.products.total_squares() / found.unit[:, None]
        if (known := self._overwhelming(found, total)).any():
            samples = Mapped(samples, partial(told, "known", known))
            found = fitter.read(samples, states)
        problem = found.problem
        status, culprit = outcome(design, problem, problem.status)
        status = np.where(is_mostly_filled(samples, design, states), Status.TOO_SPARSE, status)
        results.ended(cells, found.products.moments.count, status, culprit)
        if not len(ok := np.flatnonzero(status == Status.OK)):
            return results.arrays
        scored = (
            samples
            if levels is None
            else levels.with_leverage(samples, self.dependence, found.unit)
        )
        fit = self._fit(
            SomeCells(scored, ok),
            fitter.cells(samples, states, found, ok),
            *select((problem, states, found.unit, found.tallies, total, known), ok),
        )
        if levels is not None:
            fit = self._with_levels(fit, levels.select(ok), found.unit[ok], n_uninformative[ok])
        return results.filled(cells[ok], fit)

    def _with_levels(
        self, fit: CurveFit, levels: FixedLevels, unit: Array, n_uninformative: Array
    ) -> CurveFit:
        rows, response = np.split(
            levels.absorbed.loadings[:, :, 0], [self.design.n_columns], axis=2
        )
        effects = response - self.fitted(fit, rows) + fit.coef[:, :1]
        found = recorded(levels.solved, effects, fit.sigma**2 * unit[:, None], n_uninformative)
        return without_intercept_error(replace(fit, groups=replace(found, loadings=rows)))

    def fitted(self, fit: CurveFit, rows: Array) -> Array:
        """The (cells, n, times) curves that the model gives for (cells, n, columns) rows."""
        design = self.design
        fitted = design.fixed_columns(rows) @ whole(fit.coef, fit.others)
        for cell, coefficients in enumerate(fit.coefficients[:, None]):
            part = self.surfaces.evaluate(rows[cell, :, design.n_covariates :], coefficients)[0]
            part *= fit.scale[cell] * fit.damping[cell]
            fitted[cell] += part
        return fitted

    def _overwhelming(self, found: Gathered, total: Array) -> Array:
        """The covariates' coefficients where they leave so little that rounding would lose it.

        Elsewhere 0. A second read then works on what they leave.
        """
        problem, split = found.problem, self.surfaces.n_scores
        left = squared_norm(problem.features[..., split:].mT)
        left = np.c_[left, squared_norm(problem.response)]
        lost = (left < CANCELLED * total).any(-1) & (problem.status == Status.OK)
        return on_raw_columns(problem, problem.loadings[..., split:]) * lost[:, None, None]

    def _fit(
        self,
        samples: Samples,
        cells: Sequence[Cell],
        problem: Problem,
        states: States,
        unit: Array,
        tallies: Tallies,
        total: Array,
        known: Array,
    ) -> CurveFit:
        """`total` holds the response's sums of squares, and `known` was taken out of it."""
        surfaces, split, n_terms = self.surfaces, self.surfaces.n_scores, len(self.design.labels)
        seen, fits = ~np.isnan(states[-1].mean_curve), [each.fit for each in cells]
        df, squares = np.array([each.df for each in fits]), np.stack([c.squares for c in cells])
        fitted, noise = (
            Fitted.of(surfaces, states, unit, problem, cells),
            squares / df[:, None, None],
        )
        errors = errors_of(samples, fitted, cells, noise, self.dependence)
        displaced = [fitted.displaced(i, each.coefficients[None]) for i, each in enumerate(fits)]
        debiased = (
            fitted.loadings[..., split:] - np.stack(displaced)[:, :, 0] * fitted.damping[:, None]
        )
        # With the mean response in place of α, the smoothing is free of the predictors' origins.
        centred = debiased.copy()
        centred[:, : self.design.intercept] = problem.loadings[:, : self.design.intercept, split:]
        whitened = np.linalg.solve(problem.whitener, centred)
        taken = np.stack(list(map(self._taken, cells, whitened)))
        debiased = np.where(seen[:, None], debiased + known[:, 1 - self.design.intercept :], np.nan)
        coef = debiased - fitted.basis @ taken
        solutions, criterion = [each.solution for each in fits], criterion_for(self.lam)
        near, coef_df = errors.near[:, :n_terms], errors.coef_df[:, :n_terms]
        tests = Test.stack(
            [self._tests(fitted, i, each, errors, debiased[i]) for i, each in enumerate(fits)], 0
        )
        return CurveFit(
            coef=coef[:, :n_terms],
            coef_debiased=debiased[:, :n_terms],
            others=coef[:, n_terms:],
            others_debiased=debiased[:, n_terms:],
            damping=fitted.damping,
            scale=fitted.scale,
            coef_se=np.where(seen[:, None], np.sqrt(near[..., 0]), np.nan) + 0 * coef_df,
            coef_df=coef_df,
            neighbours=neighbour_correlations(near),
            p_effect=tests.p_term[:, self.design.functions],
            tests=tests,
            term_edf=np.stack(list(map(self._edf, fits))),
            sigma=np.where(seen, np.sqrt(noise[..., 0]), np.nan),
            r2=1 - ratio(squares[..., 0] + (taken**2).sum(1), total, np.nan),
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
            groups=None,
        )

    def _taken(self, cell: Cell, curves: Array) -> Array:
        """What smoothing takes from the (fixed, times) coefficients of orthonormal columns."""
        if not len(curves):
            return curves
        weights, df, first = cell.fit.equations.weights, cell.fit.df, int(self.design.intercept)
        # Principal components are the same however the covariates are ordered or coded.
        others, rotation = curves[first:], np.eye(len(curves))
        rotation[first:, first:] = np.linalg.eigh((others * weights) @ others.T)[1]
        errors = cell.residuals / np.sqrt(df), cell.rest[:, 0] / df
        taken = rotation @ noise_in(
            rotation.T @ curves, self.surfaces.curve_basis, weights, *errors, df
        )
        if cell.uneven:
            # No point may lose more than the surfaces have gained there.
            gained = np.maximum(cell.total - cell.squares[:, 0], 0)
            taken *= np.sqrt(np.minimum(ratio(gained, (taken**2).sum(0)), 1))
        return cell.fit.strength * taken

    def _tests(self, fitted: Fitted, cell: int, fit: CellFit, errors: Errors, coef: Array) -> Test:
        """Of each term in one cell. `coef` has its (fixed, times) curves before smoothing."""
        design, surfaces, robust = self.design, self.surfaces, self.dependence.robust
        df, robust_df = np.array(fit.df), errors.df[cell] if robust else None
        one = select(
            (errors.covariance, errors.fixed, fitted.loadings, fitted.scale), np.array([cell])
        )
        tests, places = [], iter(surfaces.columns)
        for term, columns in zip(design.terms, design.columns, strict=True):
            if term.prior:
                tested = _test_directions(fit.equations, next(places))
                scores, meat = fit.equations.target @ tested, tested.T @ errors.meat[cell] @ tested
                tests.append(term_tests.score_test(scores, meat, df, robust_df))
                continue
            own = np.arange(design.intercept, design.n_fixed)[columns]
            near, coef_df = errors.near[cell, own], errors.coef_df[cell, own]
            if len(term.labels) == 1:
                error, neighbours = np.sqrt(near[0, :, 0]), neighbour_correlations(near[0])
                tests.append(band_test(coef[own[0]], error, coef_df[0], neighbours))
                continue
            covariance = fixed_covariance(surfaces, np.eye(design.n_fixed)[own], *one)
            block = coef[own].T, covariance, fitted.basis[cell, own] @ fitted.basis[cell, own].T, df
            if term.labels:
                tests.append(term_tests.factor_test(*block, coef_df.T if robust else None).joined())
            else:
                tests.append(term_tests.block_test(*block, robust_df).joined())
        return Test.stack(tests)

    def _edf(self, fit: CellFit) -> Array:
        """Of each surface. Coefficient curves have none."""
        parts, places = np.vecdot(fit.influence, fit.equations.gram), iter(self.surfaces.columns)
        return np.array(
            [parts[next(places)].sum() if t.prior else np.nan for t in self.design.terms]
        )


def fixed_covariance(
    surfaces: Surfaces,
    rows: Array,
    covariance: Covariance,
    fixed: Covariance,
    loadings: Array,
    scale: Array,
) -> Array:
    """(times, k, k), of (k, fixed) rows times one cell's coefficient curves, γ's part included."""
    local = surfaces.local(rows @ loadings[0, :, : surfaces.n_scores]).swapaxes(0, 1)
    local = local * scale[0, :, None, None]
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
