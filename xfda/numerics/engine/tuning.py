"""From one least-squares problem to its prior, its penalty and its fit.

REML on the smooth candidates is the first choice. It can stop in a poor optimum, it prefers no
effect to a faint one under large unrelated variation, and it takes samples as independent. So it
is stacked with rivals that do not share those faults, by their errors on held-out samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Block, Samples, Totals
from xfda.numerics.engine.coefficients import coefficients_of
from xfda.numerics.engine.holdout import Holdout
from xfda.numerics.engine.passes import Step, Training
from xfda.numerics.engine.reml import equal_shares, plausible_scale, tune_weights
from xfda.numerics.engine.solver import Problem, Solution, Spectrum
from xfda.numerics.engine.stacking import shares
from xfda.numerics.search import vertex


@dataclass(frozen=True)
class WorkingProblem:
    """A pass's problem, and the samples behind it. `unit` is their mean weight."""

    samples: Samples
    training: Training
    step: Step
    unit: Array
    problem: Problem

    @classmethod
    def of(cls, samples: Samples, training: Training, step: Step, unit: Array) -> "WorkingProblem":
        design = training.design
        problem = Problem.of(step.moments, design.n_covariates, design.intercept, unit)
        return cls(samples, training, step, unit, problem)

    def holdouts(self) -> list[Holdout]:
        """One for each grouping of dependent samples; for independent ones, just one."""
        if self.step.folds:
            return [Holdout.of_folds(self.problem, each, self.unit) for each in self.step.folds]
        if self.step.rows is None:
            return [Holdout(self.problem)]
        rows, weights = self.step.rows.whole, self.step.weights.whole
        return [Holdout.of_samples(self.problem, rows, weights / self.unit[:, None])]

    def spectrum(self, weights: Array) -> Spectrum:
        """In as few rows as the candidates that have a weight need."""
        prior = self.training.design.prior
        return Spectrum.of(self.problem.within(prior, np.asarray(weights.any(0))), prior, weights)


@dataclass(frozen=True)
class Tuned:
    """A stack of fits. `solution` is the one fit under the mean of their priors.

    Iterations use that, and so do errors: its variance is never below the stack's.
    """

    solution: Solution
    coefficients: Array
    rss: Array
    df_residual: Array

    @classmethod
    def of(cls, solution: Solution) -> "Tuned":
        return cls(solution, coefficients_of(solution), solution.rss, solution.df_residual)


@dataclass(frozen=True)
class Candidates:
    """Flags over a prior's candidates.

    Attributes
    ----------
    kernel
        Those of the curves' kernels, less any departures. λ is their penalty.
    scalar
        Those of terms that are no curves.
    linear, fine, white
        Those that are linear in a curve; of these, the scales that the first choice leaves out;
        and of these, the grid itself.
    terms
        (terms, candidates): those of each penalised term.
    """

    kernel: Array
    scalar: Array
    linear: Array
    fine: Array
    white: Array
    terms: Array


@dataclass(frozen=True)
class Tuning:
    """`lam` is a number or the name of a rule. The weights of the kernels' candidates sum to
    `n_curves`; each is 1 if the kernels are `explicit`."""

    lam: float | str
    candidates: Candidates
    n_curves: int
    explicit: bool
    known_dispersion: bool

    @property
    def tunes(self) -> bool:
        return isinstance(self.lam, str) or not (self.explicit and self.candidates.kernel.all())

    def solve(self, working: WorkingProblem, dispersion: Array | None) -> Tuned:
        flags, count = self.candidates, np.maximum(working.step.moments.count, 1)
        spectrum = working.spectrum(self._normalised(self._reml(working, dispersion, ~flags.fine)))
        if self.lam == "loo":
            first = spectrum.solve(_leave_one_out(working, spectrum))
        else:
            first = spectrum.solve(
                spectrum.select("gcv" if self.lam == "gcv" else "reml", dispersion)
            )
        tuned = Tuned.of(first)
        if flags.white.any() or (working.step.folds and isinstance(self.lam, str)):
            tuned = self._stacked(working, first, dispersion)
        if isinstance(self.lam, str):
            return tuned
        spectrum, penalty = tuned.solution.spectrum, self.lam * count
        if not flags.kernel.all():
            # The other terms are tuned afresh beside the curves as they are now given.
            held = np.where(flags.kernel, spectrum.weights / penalty[:, None], np.nan)
            weights = self._reml(working, dispersion, ~flags.fine | flags.kernel, held=held)
            spectrum = working.spectrum(
                np.where(flags.kernel, spectrum.weights, weights * penalty[:, None])
            )
        return Tuned.of(spectrum.solve(penalty))

    def plausible(
        self, working: WorkingProblem, solution: Solution, dispersion: Array | None
    ) -> Solution:
        """The solution that errors come from: no term's prior is below its posterior median.

        A prior that REML shrinks to nothing would claim to know that the effect is zero.
        """
        spectrum, flags = solution.spectrum, self.candidates
        if len(flags.terms) == 1:
            least = spectrum.plausible_penalty(dispersion) if isinstance(self.lam, str) else np.inf
            return spectrum.solve(np.minimum(solution.penalty, least))
        weights, prior = solution.weights, working.training.design.prior
        terms = [
            own for own in flags.terms if isinstance(self.lam, str) or not own[flags.kernel].any()
        ]
        scales = plausible_scale(spectrum.problem, prior, weights, terms, dispersion)
        for own, scale in zip(terms, scales, strict=True):
            weights = np.where(own, weights * np.maximum(scale, 1)[:, None], weights)
        return working.spectrum(weights).solve(np.ones(len(weights)))

    def _reml(
        self,
        working: WorkingProblem,
        dispersion: Array | None,
        active: Array,
        **options: Any,
    ) -> Array:
        flags, prior = self.candidates, working.training.design.prior
        if self.explicit and flags.kernel.all():
            return np.ones((len(working.unit), len(active)))
        problem = working.problem.within(prior, active)
        return tune_weights(
            problem, prior, dispersion, active=active, scanned=flags.scalar, **options
        )

    def _normalised(self, weights: Array) -> Array:
        kernel = self.candidates.kernel
        weights = ratio(self.n_curves * weights, weights[:, kernel].sum(-1, keepdims=True))
        return np.where(kernel & self.explicit, 1, weights)

    def _stacked(self, working: WorkingProblem, first: Solution, dispersion: Array | None) -> Tuned:
        holdouts = working.holdouts()
        errors = (
            np.stack([squared_norm(h.residuals(first.spectrum, first.penalty)) for h in holdouts])
            if len(holdouts) > 1
            else None
        )
        holdout = holdouts[0] if errors is None else _harshest(holdouts, errors.argmax(0))
        fits = [first, *self._rivals(working, holdout, first, dispersion)]
        residuals = [holdout.residuals(fit.spectrum, fit.penalty) for fit in fits]
        share = shares(np.stack(residuals, axis=1), np.maximum(working.step.moments.count, 1)).T
        if not share[1:].any():
            return Tuned.of(first)

        def mean(values: Sequence[Array]) -> Array:
            return np.einsum("fc,fc...->c...", share, np.stack(values))

        problem, weights = working.problem, mean([fit.weights for fit in fits])
        size = weights[:, self.candidates.kernel].sum(-1) / self.n_curves
        left = problem.response - np.matvec(problem.features, mean([f.penalised for f in fits]))
        return Tuned(
            working.spectrum(self._normalised(weights)).solve(ratio(1, size, 1.0)),
            mean([coefficients_of(fit) for fit in fits]),
            squared_norm(left),
            mean([fit.df_residual for fit in fits]),
        )

    def _rivals(
        self, working: WorkingProblem, holdout: Holdout, first: Solution, dispersion: Array | None
    ) -> list[Solution]:
        flags, prior, rivals = self.candidates, working.training.design.prior, []

        def validated(shape: Array) -> Solution:
            """The curves' prior in this shape, of the size that predicts best."""
            others = first.weights * flags.scalar
            # A penalty scales the other terms too, so they are put back for a second search.
            for _ in range(1 + flags.scalar.any()):
                spectrum = working.spectrum(np.where(flags.scalar, others, shape))
                found = spectrum.solve(holdout.best(spectrum))
                shape = found.weights
            return found

        def even(active: Array) -> Array:
            return equal_shares(working.problem, prior, active)

        if flags.white.any():
            ridge = validated(even(flags.white & flags.kernel))
            # Linear in the curves at every scale, from the size that suits the grid alone.
            size = ridge.penalty / ridge.spectrum.select("reml", dispersion)
            size *= ratio(ridge.weights, even(flags.white & flags.kernel)).max(-1)
            active = flags.linear | flags.scalar
            start = even(active) * size[:, None]
            spectrum = working.spectrum(self._reml(working, dispersion, active, start=start))
            rivals += [ridge, spectrum.solve(spectrum.select("reml", dispersion))]
        if working.step.folds:
            rivals.append(
                validated(first.weights)
                if flags.scalar.any()
                else first.spectrum.solve(holdout.best(first.spectrum))
            )
            if flags.white.any():
                rivals.append(validated(even(flags.linear & ~flags.fine)))
        return rivals


def _harshest(holdouts: Sequence[Holdout], chosen: Array) -> Holdout:
    """In each cell, the grouping along which samples are hardest to predict."""
    each = [holdout.rows for holdout in holdouts if holdout.rows is not None]
    used = np.unique(chosen)
    rows = np.zeros(np.max([each[number].shape for number in used], axis=0))
    for number in used:
        own = each[number][chosen == number]
        rows[chosen == number, : own.shape[1], : own.shape[2]] = own
    return replace(holdouts[0], rows=rows)


@dataclass(frozen=True)
class _Errors(Totals):
    squares: Array


def _leave_one_out(working: WorkingProblem, spectrum: Spectrum) -> Array:
    """Exactly, for any number of samples: one more pass prices every penalty."""
    grid = spectrum.log_penalties(481)
    found = working.samples.reduce(
        partial(_left_out, working.training, working.unit, spectrum, grid)
    )
    return np.exp(vertex(grid, spectrum.held_out_score(grid, found.squares)))


def _left_out(
    training: Training, unit: Array, spectrum: Spectrum, grid: Array, block: Block
) -> _Errors:
    work = training.working(block)
    holdout = Holdout.of_samples(spectrum.problem, work.rows, work.weights / unit[:, None])
    return _Errors(squared_norm(holdout.path(spectrum).residuals(np.exp(grid))))
