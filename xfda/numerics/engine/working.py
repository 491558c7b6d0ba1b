"""The least-squares problem that one step of a fit reads from the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.engine.absorbing import Levels
from xfda.numerics.engine.holdout import Holdout
from xfda.numerics.engine.passes import Description, Step, Training
from xfda.numerics.engine.solver import Problem, Solution, Spectrum
from xfda.numerics.groups.absorbed import Absorbed
from xfda.numerics.moments import Moments


@dataclass(frozen=True)
class WorkingProblem:
    """A pass's problem, and the samples behind it. `unit` is their mean weight."""

    samples: Samples
    training: Training
    step: Step
    unit: Array
    problem: Problem
    levels: Levels | None = None

    @classmethod
    def of(
        cls,
        samples: Samples,
        training: Training,
        step: Step,
        unit: Array,
        levels: Levels | None = None,
    ) -> "WorkingProblem":
        design = training.design
        problem = Problem.of(step.moments, design.n_covariates, design.intercept, unit)
        if levels is not None:
            problem = replace(problem, df=problem.df - levels.each("rank"))
        return cls(samples, training, step, unit, problem, levels)

    @classmethod
    def read(
        cls,
        samples: Samples,
        training: Training,
        tune: Callable[["WorkingProblem", Array | None], Solution],
        dispersion: Array | None,
        before: Levels | None = None,
    ) -> "WorkingProblem":
        """One pass, or with levels two: one for their sums, and one for what they leave.

        Random terms are tuned in turn with `tune`, starting from their variances `before`.
        """
        step = samples.reduce(training.step)
        unit = step.unit
        if not training.design.groups:
            return cls.of(samples, training, step, unit)

        def fit(levels: Levels, moments: Moments) -> Solution:
            left = replace(step, moments=levels.left_of(moments), levels=None)
            working = cls.of(samples, training, left, unit, levels)
            return tune(replace(working, levels=None), dispersion)

        tuned = None if training.controls is None else training.controls.tuning
        levels = Levels.of(training.design, step, unit, fit, dispersion, before, tuned)
        # Its sums may be the largest arrays of the fit.
        step = replace(step, levels=None)
        absorbed = Absorbed.of(training.design.groups, [[own] for own in levels.cells], 1)
        training = replace(training, absorbed=absorbed)
        return cls.absorbing(samples, training, unit, levels, step.description)

    @classmethod
    def absorbing(
        cls,
        samples: Samples,
        training: Training,
        unit: Array,
        levels: Levels | None,
        description: Description | None,
    ) -> "WorkingProblem":
        step = samples.reduce(training.step)
        moments = step.moments if levels is None else levels.completed(step.moments, training.known)
        step = replace(step, moments=moments, description=description)
        return cls.of(samples, training, step, unit, levels)

    @property
    def random_edf(self) -> Array | float:
        return 0 if self.levels is None else self.levels.each("random_edf")

    @property
    def precision(self) -> Array:
        """A sample's mean working weight."""
        return ratio(self.step.moments.weight, self.unit * self.step.moments.count, 1.0)

    def holdout(self, fit: Solution) -> Holdout:
        """Of several groupings, each cell takes the one in which this fit finds the most noise."""
        if self.step.folds:
            problem = self.problem
            if self.levels is not None and self.training.design.intercept:
                # Folds have a plain constant, whatever random terms make of the intercept.
                weight = sum(fold.weight for fold in self.step.folds[0])
                whitener = problem.whitener.copy()
                whitener[:, 0, 0] = np.sqrt(ratio(self.unit, weight))
                problem = replace(problem, whitener=whitener)
            count = len(self.training.design.labels)
            each = [Holdout.of_folds(problem, folds, self.unit, count) for folds in self.step.folds]
            return Holdout.noisiest(each, fit)
        if self.step.rows is None:
            return Holdout(self.problem)
        rows, weights = self.step.rows.whole, self.step.weights.whole
        return Holdout.of_samples(self.problem, rows, weights / self.unit[:, None])

    def spectrum(self, weights: Array) -> Spectrum:
        """In as few rows as the candidates that have a weight need."""
        prior = self.training.design.prior
        return Spectrum.of(self.problem.within(prior, np.asarray(weights.any(0))), prior, weights)

    def merged(self, chosen: Array, fit: Solution, other: Solution) -> Solution:
        """The prior and penalty of `fit` in the `chosen` cells, and elsewhere the `other`'s."""
        if chosen.all() and fit.spectrum.problem.loadings is self.problem.loadings:
            return fit
        weights = np.where(chosen[:, None], fit.spectrum.weights, other.spectrum.weights)
        return self.spectrum(weights).solve(np.where(chosen, fit.penalty, other.penalty))
