"""Estimation: least squares, iterated where the response is not Gaussian.

Each Newton step is one pass that gathers a weighted least-squares problem. The kernel and penalty
are tuned on that problem until the fit settles, and are then held so that it converges quickly.
"""

from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.additive.passes import Fitness, Training
from xfda.numerics.additive.tuning import Tuning, tuned, working_problem
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Samples, Together
from xfda.numerics.engine.coefficients import coefficients_of
from xfda.numerics.engine.solver import Solution, Spectrum
from xfda.numerics.moments import Moments
from xfda.numerics.status import Status

MAX_STEPS = 80
TUNING_STEPS = 14
"""After this many without a narrower smoothing, a fit that has not settled is held anyway."""
SETTLED = 0.05
CONVERGED = 3e-4
"""Root mean square steps in the linear predictor. The error after a Newton step is its square."""


@dataclass(frozen=True)
class Estimate:
    """Where the iteration ended. `unit` is the mean weight of a sample."""

    training: Training
    solution: Solution
    kernel_weights: Array
    dispersion: Array
    count: Array
    unit: Array
    squared_error: Array
    status: Array
    description: Together


def estimate(samples: Samples, training: Training, tuning: Tuning) -> Estimate:
    moments, sums, description = samples.reduce(training.newton_step).parts
    count = moments.count
    unit = ratio(Fitness(*sums.parts).weight, count, 1.0)
    problem = working_problem(training, moments, unit)
    known = np.ones(samples.n_cells) if tuning.known_dispersion else None
    weights, solution = tuned(samples, training, tuning, problem, known, count, unit)
    status = problem.status
    first = Estimate(
        training=replace(training, coefficients=coefficients_of(solution)),
        solution=solution,
        kernel_weights=weights,
        dispersion=ratio(solution.rss, solution.df_residual),
        count=count,
        unit=unit,
        squared_error=solution.rss * unit,
        status=status,
        description=description,
    )
    if training.model.family.name == "gaussian" or (status != Status.OK).all():
        return first
    return _iterate(samples, first, tuning, moments)


@dataclass(frozen=True)
class _Path:
    """Where each cell stands, and the last point it accepted. A step that does harm is halved.

    A point is (cells, 2, coefficients): the coefficients and their `Solution.pull`. Both are linear
    along a step, so the objective is known exactly wherever the step is cut.
    """

    point: Array
    accepted: Array
    ceiling: Array
    halvings: Array
    comparable: Array

    @classmethod
    def starting_at(cls, solution: Solution) -> "_Path":
        point = _point(solution)
        return cls(
            point,
            point,
            np.full(len(point), np.inf),
            np.zeros(len(point)),
            np.zeros(len(point), bool),
        )

    def objective(self, deviance: Array) -> Array:
        return deviance + self.point.prod(1).sum(-1)

    def overshot(self, deviance: Array) -> Array:
        return (self.objective(deviance) > self.ceiling) & (self.halvings < 10)

    def advance(self, solution: Solution, deviance: Array, held: Array, failed: Array) -> "_Path":
        back = self.overshot(deviance)
        point = _point(solution)
        # Until a whole step is taken under the final penalty, only a clear rise counts.
        comparable = self.comparable | (held & ~back & (self.halvings == 0))
        lenient = 1.1 * self.objective(deviance) + point.prod(1).sum(-1)
        ceiling = np.where(comparable, (1 + 1e-7) * self.objective(deviance), lenient)
        point = np.where(back[:, None, None], (self.point + self.accepted) / 2, point)
        return _Path(
            np.where(failed[:, None, None], 0, point),
            np.where(back[:, None, None], self.accepted, self.point),
            np.where(back, self.ceiling, ceiling),
            np.where(back, self.halvings + 1, 0),
            comparable,
        )


def _point(solution: Solution) -> Array:
    coefficients = coefficients_of(solution)
    pull = np.zeros_like(coefficients)
    pull[:, -solution.pull.shape[1] :] = solution.pull
    return np.stack([coefficients, pull], axis=1)


def _iterate(samples: Samples, first: Estimate, tuning: Tuning, first_moments: Moments) -> Estimate:
    training, solution, weights = first.training, first.solution, first.kernel_weights
    model, count, unit = training.model, first.count, first.unit
    is_quantile = model.family.name == "quantile"
    failed, ones = first.status != Status.OK, np.ones(len(count))
    scale = np.sqrt(first.dispersion) + 1e-100 if is_quantile else ones
    smoothing = {"bandwidth": 0.6 * scale, "density": 0.35 / scale} if is_quantile else {}
    held = np.full(
        len(count), not (tuning.tune_kernel or isinstance(tuning.lam, str) or is_quantile)
    )
    deadline = TUNING_STEPS * ones
    path, floor = _Path.starting_at(solution), 0.02 * ones

    for step in range(MAX_STEPS):
        coefficients = path.point[:, 0]
        training = replace(
            training,
            coefficients=coefficients,
            controls={"tuning": ~held, "floor": floor, **smoothing},
        )
        moments, sums = samples.reduce(training.newton_step).parts
        fitness = Fitness(*sums.parts)
        deviance = fitness.deviance / unit
        dispersion = ratio(fitness.pearson * count, fitness.exposure * solution.df_residual, 1.0)
        dispersion = ones if tuning.known_dispersion else dispersion + 1e-200

        problem, penalty = working_problem(training, moments, unit), solution.penalty
        overshot = path.overshot(deviance)
        keep = held | overshot
        if not keep.all():
            fresh, solution = tuned(samples, training, tuning, problem, dispersion, count, unit)
            weights = np.where(keep[:, None], weights, fresh)
            penalty = np.where(keep, penalty, solution.penalty)
        if keep.any():
            solution = Spectrum.of(problem, model.prior, weights).solve(penalty)

        # Measured under the first pass's weights too, since separation drives the working
        # weights of the samples that it moves to zero.
        change = coefficients_of(solution) - coefficients
        moved, drift = (_root_mean_square(m, change) / scale for m in (moments, first_moments))
        converged = held & ~overshot & (np.maximum(moved, drift / 30) < CONVERGED)
        if (converged | failed).all():
            break
        path = path.advance(solution, deviance, held, failed)
        floor = np.clip(floor * np.where(overshot, 2, np.where(held, 0.3, 1)), 1e-6, 1)
        settled = (moved < SETTLED) & ~overshot
        if is_quantile:
            edf = count - solution.df_residual
            narrowed, sigma = _narrowed(smoothing, fitness, edf, count, moved < 4 * SETTLED)
            narrowing = ~keep & (narrowed["bandwidth"] < 0.8 * smoothing["bandwidth"])
            settled &= ~narrowing
            smoothing = {
                name: np.where(keep | settled, smoothing[name], narrowed[name])
                for name in smoothing
            }
            scale = np.where(keep, scale, np.minimum(sigma, 20 * smoothing["bandwidth"]))
            deadline = np.where(
                narrowing, min(step + TUNING_STEPS // 2, MAX_STEPS // 2), deadline
            ).clip(TUNING_STEPS)
        held = held | settled | (step >= deadline)

    status = np.where(converged, Status.OK, Status.NOT_CONVERGED)
    if model.family.name in ("binomial", "poisson"):
        # Below 2 log 2, the deviance of 0/1 data leaves no sample on the wrong side.
        perfect = tuning.known_dispersion & isinstance(tuning.lam, str) & (deviance < 2 * np.log(2))
        runaway = ~converged & ((moved < drift / 30) | (deviance < 1e-6))
        status = np.where(
            perfect | runaway | (fitness.exposure * 1e-9 > moments.weight), Status.SEPARATED, status
        )
    return replace(
        first,
        training=replace(training, coefficients=coefficients_of(solution)),
        solution=solution,
        kernel_weights=weights,
        dispersion=dispersion,
        squared_error=fitness.squared_error,
        status=np.where(failed, first.status, status),
    )


def _root_mean_square(moments: Moments, coefficients: Array) -> Array:
    """Of the linear predictor that these coefficients give."""
    slopes = coefficients[:, 1:]
    mean = coefficients[:, 0] + (moments.mean[:, :-1] * slopes).sum(-1)
    squares = (np.matvec(moments.cross[:, :-1, :-1], slopes) * slopes).sum(-1)
    return np.sqrt(mean**2 + np.maximum(ratio(squares, moments.weight), 0))


def _narrowed(
    smoothing: Arrays, fitness: Fitness, edf: Array, count: Array, steady: Array
) -> tuple[Arrays, Array]:
    """The next smoothing of the check loss, and the residuals' scale σ.

    It narrows by steps towards a standard deviation of σ((edf + log n)/n)^0.4, σ coming from the
    residuals' geometric mean, which outliers do not inflate. At the steep side of a skewed response
    that is too wide, so it goes on narrowing while a `steady` fit misses its level.
    """
    geometric = 1.89 * np.exp(ratio(fitness.log_error, fitness.weight))
    sigma = np.maximum(geometric, 0.01 * ratio(fitness.absolute_error, fitness.weight)) + 1e-100
    n, bandwidth = np.maximum(count, 2), smoothing["bandwidth"]
    target = 0.55 * sigma * ((np.abs(edf) + np.log(n)) / n) ** 0.4
    allowed = 0.006 + 0.3 / np.sqrt(n) + edf / (2 * n)
    missed = np.abs(ratio(fitness.excess, fitness.weight)) > allowed
    target = np.where(missed & steady, np.clip(bandwidth / 2, target / 50, target), target)
    narrowed = np.clip(target, bandwidth / 3, bandwidth)
    # Narrowing raises the density by at most this factor, and too high a guess only slows a step.
    density = ratio(fitness.density, fitness.weight) * bandwidth / narrowed
    return {"bandwidth": narrowed, "density": np.maximum(density, smoothing["density"] / 4)}, sigma
