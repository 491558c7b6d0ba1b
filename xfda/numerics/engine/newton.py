"""Estimation: least squares, iterated where the family needs it.

Each Newton step is one pass that gathers a weighted least-squares problem. The kernel and penalty
are tuned on that problem until the fit settles, and are then held so that it converges quickly.
"""

from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.engine.absorbing import Levels
from xfda.numerics.engine.coefficients import coefficients_of, on_raw_columns
from xfda.numerics.engine.passes import Description, Training
from xfda.numerics.engine.solver import Problem, Solution
from xfda.numerics.engine.tuning import Tuned, Tuning, WorkingProblem
from xfda.numerics.families.protocol import Controls, Progress
from xfda.numerics.moments import CANCELLED, Moments
from xfda.numerics.status import Status

MAX_STEPS = 80
"""Ten times what a regular problem takes; quantiles narrow their loss for up to half of them."""
TUNING_STEPS = 14
"""After this many under one loss, a fit that has not settled is held anyway."""
SETTLED = 0.05
CONVERGED = 3e-4
"""Root mean square steps in the linear predictor. The error after a Newton step is its square."""
MAX_HALVINGS = 10
"""A thousandth of a step that still does harm is lost in rounding, and is taken."""
TUNING_SLACK = 0.1
"""While the prior or the loss still changes, only a rise in the deviance by this share counts."""
SEPARATED = 1e7
"""The growth in a coefficient's variance when the means of its samples are within 1e-7 of their
bound. No finite number of samples supports that, unless a penalty holds it."""


@dataclass(frozen=True)
class Estimate:
    """Where the iteration ended. `unit` is the mean weight of a sample.

    `solution` has the prior and the penalty, and `plausible` is the one that errors come from. Its
    prior is relative to `design_effect` times the dispersion.
    """

    training: Training
    solution: Solution
    plausible: Solution
    design_effect: Array
    df_residual: Array
    dispersion: Array
    count: Array
    unit: Array
    squared_error: Array
    status: Array
    description: Description
    levels: Levels | None = None
    random_edf: Array | float = 0.0


def estimate(samples: Samples, training: Training, tuning: Tuning) -> Estimate:
    working = _refined(WorkingProblem.read(samples, training, tuning))
    step, unit, training = working.step, working.unit, working.training
    assert step.description is not None
    count = step.moments.count
    tuned = tuning.solve(working, np.ones(len(count)) if tuning.known_dispersion else None)
    point = _Point.of(tuned.solution, working, training.whole(tuned.coefficients))
    first = Estimate(
        training=point.applied_to(training),
        solution=tuned.solution,
        plausible=tuned.solution,
        design_effect=tuned.design_effect,
        df_residual=tuned.df_residual,
        dispersion=ratio(tuned.rss, tuned.df_residual),
        count=count,
        unit=unit,
        squared_error=tuned.rss * unit - point.penalty_of_levels(training) * unit,
        status=working.problem.status,
        description=step.description,
        levels=working.levels,
        random_edf=working.random_edf,
    )
    if training.family.least_squares or (first.status != Status.OK).all():
        noise = first.dispersion * first.design_effect
        return replace(first, plausible=tuning.plausible(working, tuned.solution, noise))
    return _iterate(working, first, tuning, tuned)


def _refined(working: WorkingProblem) -> WorkingProblem:
    """Where covariates explain nearly all, cross-products lose what they leave to rounding.

    A second pass then works on their residuals.
    """
    problem, training = working.problem, working.training
    total = working.step.moments.cross[:, -1, -1] / working.unit
    lost = (squared_norm(problem.response) < CANCELLED * total) & training.family.least_squares
    if not lost.any():
        return working
    known = on_raw_columns(problem, problem.loadings[..., -1:])[..., 0] * lost[:, None]
    training = replace(training, known=known)
    return WorkingProblem.absorbing(
        working.samples, training, working.unit, working.levels, working.step.description
    )


@dataclass(frozen=True)
class _Point:
    """Coefficients, those of any levels last, and their `penalty_gradient`.

    Both are linear along a step.
    """

    coefficients: Array
    penalty_gradient: Array

    @classmethod
    def of(
        cls, solution: Solution, working: WorkingProblem, coefficients: Array | None = None
    ) -> "_Point":
        """The coefficients are the solution's, unless given."""
        coefficients = coefficients_of(solution) if coefficients is None else coefficients
        unpenalised = coefficients.shape[1] - solution.penalty_gradient.shape[1]
        gradient = np.pad(solution.penalty_gradient, ((0, 0), (unpenalised, 0)))
        if working.levels is None:
            return cls(coefficients, gradient)
        effects, own = working.levels.effects(coefficients)
        return cls(np.c_[coefficients, effects], np.c_[gradient, own / working.unit[:, None]])

    def applied_to(self, training: Training) -> Training:
        coefficients, effects = np.split(self.coefficients, [1 + training.design.n_columns], axis=1)
        return replace(training, coefficients=coefficients, effects=effects)

    def penalty_of_levels(self, training: Training) -> Array:
        own = slice(1 + training.design.n_columns, None)
        return np.vecdot(self.coefficients[:, own], self.penalty_gradient[:, own])

    def towards(self, other: "_Point", share: Array) -> "_Point":
        """Each cell's `share` of the way."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Point(*((1 - share[:, None]) * a + share[:, None] * b for a, b in pairs))

    def penalty_saved(self, target: "_Point") -> Array:
        """How much less the target's penalty γ′Qγ is than this point's, under the target's Q.

        For a step δ it is δ′Qδ − 2δ′Qγ. The first part is exact if the prior has not changed.
        """
        step, gradient = target.coefficients - self.coefficients, target.penalty_gradient
        squared = np.maximum(np.vecdot(step, gradient - self.penalty_gradient), 0)
        return squared - 2 * np.vecdot(step, gradient)


@dataclass(frozen=True)
class _Path:
    """Where each cell stands, and the last point it accepted, with that point's `deviance`.

    A step is halved if the deviance rises by more than the penalty that it has `saved`.
    """

    point: _Point
    accepted: _Point
    deviance: Array
    saved: Array
    halvings: Array

    @classmethod
    def starting_at(cls, point: _Point) -> "_Path":
        zeros = np.zeros(len(point.coefficients))
        return cls(point, point, zeros + np.inf, zeros, zeros)

    def overshot(self, deviance: Array) -> Array:
        harm = deviance > self.deviance + self.saved / 2**self.halvings
        return harm & (self.halvings < MAX_HALVINGS)

    def advance(self, target: _Point, deviance: Array, held: Array, done: Array) -> "_Path":
        back = self.overshot(deviance)
        slack = np.where(held, 1e-7, TUNING_SLACK) * abs(deviance)
        halved = self.point.towards(self.accepted, back / 2)
        return _Path(
            halved.towards(target, 1.0 * (~back & ~done)),
            self.point.towards(self.accepted, 1.0 * back),
            np.where(back, self.deviance, deviance + slack),
            np.where(back, self.saved, self.point.penalty_saved(target) * ~done),
            np.where(back, self.halvings + 1, 0),
        )


def _iterate(working: WorkingProblem, first: Estimate, tuning: Tuning, start: Tuned) -> Estimate:
    training, solution, count, unit = first.training, first.solution, first.count, first.unit
    family, ones, status = training.family, np.ones(len(count)), first.status
    random, first_moments = bool(training.design.groups.random), working.step.moments
    held = np.full(len(count), not (tuning.tunes or family.adapts or random))
    path = _Path.starting_at(_Point.of(solution, working))
    # The variances of random terms are results, so they are tuned until they have converged.
    settling, steps = (10 * CONVERGED, 2 * TUNING_STEPS) if random else (SETTLED, TUNING_STEPS)
    deadline = steps * ones
    # Otherwise the variance of random effects and the dispersion can run off in turn.
    least = family.least_dispersion if random else 1e-200
    dispersion, effect, done = ones, first.design_effect, np.zeros(len(count), bool)
    # The damping starts low enough to leave Newton's method its speed. As in Levenberg and
    # Marquardt's method, it rises after a step that did harm, and falls after one that did not.
    held_out = np.sqrt(first.dispersion * ratio(count, first.df_residual, 1.0))
    controls = Controls(~held, 0.02 * ones, family.loss(held_out))
    plausible = solution.weights

    for number in range(MAX_STEPS):
        training = replace(path.point.applied_to(training), controls=controls, absorbed=None)
        if working.levels is not None and random and number:
            # The loss must stay as it is while a step is halved, or the fit converges.
            doubt, kept = working.levels.variances(dispersion * unit), held | (path.halvings > 0)
            doubt[kept] = 0 if training.doubt is None else training.doubt[kept]
            training = replace(training, doubt=doubt)
        working = WorkingProblem.read(
            working.samples, training, tuning, working, dispersion if number else None
        )
        step = working.step
        deviance, edf = step.deviance / unit, count - solution.df_residual
        if not tuning.known_dispersion:
            left = solution.df_residual - working.random_edf
            pearson = ratio(step.pearson * count, step.exposure * left, 1.0)
            dispersion = np.where(done, dispersion, np.maximum(pearson, least))

        overshot = path.overshot(deviance)
        retuned = ~held & ~overshot
        fresh = (
            tuning.solve(working, dispersion, start)
            if retuned.any()
            else Tuned.of(solution, effect)
        )
        solution = working.merged(retuned, fresh.solution, solution)
        effect = np.where(retuned, fresh.design_effect, effect)
        if family.separable:
            separated = _inflation(working.problem, first.solution.spectrum.problem) > SEPARATED
            status = np.where(
                (status == Status.OK) & separated & ~overshot, Status.SEPARATED, status
            )

        # Measured under the first pass's weights too, since separation drives the working
        # weights of the samples that it moves to zero. There a step is 1, or 30 times the limit
        # if those samples are a ten-thousandth of all.
        target = _Point.of(solution, working)
        change, own = np.split(
            target.coefficients - path.point.coefficients, [1 + training.design.n_columns], axis=1
        )
        beside = np.zeros(len(count))
        if working.levels is not None:
            shift, beside = working.levels.beside_rows(change, own)
            change[:, 0] += shift
        moved, drift = (
            np.sqrt(_mean_square(each, change) + beside) / controls.loss.scale
            for each in (step.moments, first_moments)
        )
        means = step.own and type(step.own)(
            *(ratio(s, step.weight) for s in vars(step.own).values())
        )
        frozen = overshot | (status != Status.OK) | (number >= MAX_STEPS // 2)
        progress = Progress(means, count, edf, moved, held, frozen)
        loss, changing = controls.loss.adapted(progress)
        # Under the smallest penalties, rounding in the solver keeps the steps from vanishing.
        limit = CONVERGED if number < MAX_STEPS // 2 else SETTLED / 5
        converged = held & ~overshot & ~changing & (np.maximum(moved, drift / 30) < limit)
        # A cell that is done stays where it is, so that it does not depend on its neighbours.
        if (done := converged | (status != Status.OK)).all():
            break
        path = path.advance(target, deviance, held & ~changing, done)
        deadline = np.where(changing, np.maximum(number + TUNING_STEPS // 2, deadline), deadline)
        damping = controls.damping * np.where(overshot, 2, np.where(held & ~done, 0.3, 1))
        settled = ~held & (((moved < settling) & ~overshot) | (number >= deadline)) & ~changing
        if settled.any():
            # Like tuning, this needs the expected curvature, which later steps no longer use.
            found = tuning.plausible(working, solution, dispersion * effect)
            plausible = np.where(settled[:, None], found.weights, plausible)
        held = (held | settled) & ~changing
        controls = Controls(~held, damping.clip(1e-6, 1), loss)

    return replace(
        first,
        training=target.applied_to(working.training),
        levels=working.levels,
        random_edf=working.random_edf,
        solution=solution,
        plausible=tuning.under(working, plausible),
        design_effect=effect,
        df_residual=solution.df_residual,
        dispersion=dispersion,
        squared_error=step.squared_error,
        status=np.where((status == Status.OK) & ~converged, Status.NOT_CONVERGED, status),
    )


def _inflation(problem: Problem, first: Problem) -> Array:
    """The most that an unpenalised coefficient's variance has grown since the first pass."""
    growth = ratio(squared_norm(problem.whitener), squared_norm(first.whitener))
    return np.where(problem.culprit >= 0, np.inf, growth.max(-1, initial=0))


def _mean_square(moments: Moments, coefficients: Array) -> Array:
    """Of the linear predictor that these coefficients give."""
    slopes = coefficients[:, 1:]
    mean = coefficients[:, 0] + np.vecdot(moments.mean[:, :-1], slopes)
    squares = np.vecdot(np.matvec(moments.cross[:, :-1, :-1], slopes), slopes)
    return mean**2 + np.maximum(ratio(squares, moments.weight), 0)
