"""Estimation: least squares, iterated where the family needs it.

Each Newton step is one pass that gathers a weighted least-squares problem. The kernel and penalty
are tuned on that problem until the fit settles, and are then held so that it converges quickly.
"""

from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.engine.absorbing import Levels
from xfda.numerics.engine.coefficients import on_raw_columns
from xfda.numerics.engine.line_search import Path, Point
from xfda.numerics.engine.passes import Description, Training
from xfda.numerics.engine.solver import Problem, Solution
from xfda.numerics.engine.tuning import Tuned, Tuning
from xfda.numerics.engine.working import WorkingProblem
from xfda.numerics.families.protocol import Controls, Progress
from xfda.numerics.moments import CANCELLED
from xfda.numerics.status import Status

MAX_STEPS = 80
"""Ten times what a regular problem takes; quantiles narrow their loss for up to half of them."""
TUNING_STEPS = 14
"""After this many under one loss, a fit that has not settled is held anyway."""
SETTLED = 0.05
CONVERGED = 3e-4
"""Root mean square steps in the linear predictor. The error after a Newton step is its square."""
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
    last_deviance: Array | None = None

    @property
    def deviance(self) -> Array:
        """Under weights of mean 1."""
        total = self.squared_error if self.last_deviance is None else self.last_deviance
        return total / self.unit


def estimate(samples: Samples, training: Training, tuning: Tuning) -> Estimate:
    known = np.ones(samples.n_cells) if tuning.known_dispersion else None
    working = _refined(WorkingProblem.read(samples, training, tuning.alone, known))
    step, unit, training = working.step, working.unit, working.training
    assert step.description is not None
    count = step.moments.count
    tuned = tuning.solve(working, known)
    point = Point.of(tuned.solution, working, training.whole(tuned.coefficients))
    first = Estimate(
        training=point.applied_to(training),
        solution=tuned.solution,
        plausible=tuned.solution,
        design_effect=tuned.design_effect,
        df_residual=tuned.df_residual,
        dispersion=ratio(tuned.rss, tuned.df_residual),
        count=count,
        unit=unit,
        squared_error=(tuned.rss - point.penalty_of_levels(training)) * unit,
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
    total = working.step.moments.squares[:, -1] / working.unit
    lost = (squared_norm(problem.response) < CANCELLED * total) & training.family.least_squares
    if not lost.any():
        return working
    known = on_raw_columns(problem, problem.loadings[..., -1:])[..., 0] * lost[:, None]
    training = replace(training, known=known)
    return WorkingProblem.absorbing(
        working.samples, training, working.unit, working.levels, working.step.description
    )


def _iterate(working: WorkingProblem, first: Estimate, tuning: Tuning, start: Tuned) -> Estimate:
    training, solution, count, unit = first.training, first.solution, first.count, first.unit
    family, ones, status = training.family, np.ones(len(count)), first.status
    random, first_moments = bool(training.design.groups.random), working.step.moments
    held = np.full(len(count), not (tuning.tunes or family.adapts or random))
    path = Path.starting_at(Point.of(solution, working))
    # The variances of random terms are results, so they are tuned until they have converged.
    settling, steps = (10 * CONVERGED, 2 * TUNING_STEPS) if random else (SETTLED, TUNING_STEPS)
    deadline = steps * ones
    # Otherwise the variance of random effects and the dispersion can run off in turn.
    least = family.least_dispersion if random else 1e-200
    dispersion, effect, done = ones, first.design_effect, np.zeros(len(count), bool)
    held_out = np.sqrt(first.dispersion * ratio(count, first.df_residual, 1.0))
    # The damping starts low enough to leave Newton's method its speed. As in Levenberg and
    # Marquardt's method, it rises after a step that did harm, and falls after one that did not.
    controls = Controls(~held, 0.02 * ones, family.loss(held_out))
    plausible = solution.weights

    for number in range(MAX_STEPS):
        training = replace(path.point.applied_to(training), controls=controls, absorbed=None)
        if working.levels is not None and random and number:
            # The loss must stay as it is while a step is halved, or the fit converges.
            doubt, kept = working.levels.variances(dispersion * unit), held | (path.halvings > 0)
            doubt[kept] = 0 if training.doubt is None else training.doubt[kept]
            training = replace(training, doubt=doubt)
        noise = dispersion if number or tuning.known_dispersion else None
        working = WorkingProblem.read(
            working.samples, training, tuning.alone, noise, working.levels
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
        target = Point.of(solution, working)
        moved, drift = (
            path.point.distance(target, working, each) / controls.loss.scale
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
        last_deviance=step.fitted_deviance,
        status=np.where((status == Status.OK) & ~converged, Status.NOT_CONVERGED, status),
    )


def _inflation(problem: Problem, first: Problem) -> Array:
    """The most that an unpenalised coefficient's variance has grown since the first pass."""
    growth = ratio(squared_norm(problem.whitener), squared_norm(first.whitener))
    return np.where(problem.culprit >= 0, np.inf, growth.max(-1, initial=0))
