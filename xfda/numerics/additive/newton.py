"""Choosing the kernel and the penalty, and iterating where the response is not Gaussian.

Each Newton step is one pass that gathers a weighted least-squares problem. The kernel and penalty
are tuned on that problem until the fit settles, and are then held so that it converges quickly.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.additive.passes import Fitness, Training
from xfda.numerics.arrays import matvec, ratio, squared_norm
from xfda.numerics.blocks import Array, Block, Samples, Sums, Together
from xfda.numerics.coefficients import coefficients_of, lifted, project
from xfda.numerics.mixture import tune_weights
from xfda.numerics.moments import Moments
from xfda.numerics.penalised import Problem, Solution, Spectrum
from xfda.numerics.search import vertex
from xfda.numerics.status import Status

MAX_STEPS = 40
TUNING_STEPS = 12
SETTLED = 0.05
CONVERGED = 3e-4
"""Root mean square steps in the linear predictor. The error after a Newton step is its square."""


@dataclass(frozen=True)
class Tuning:
    """`lam` is a number or the name of a rule. Unless `tune_kernel`, every candidate weighs 1."""

    lam: float | str
    tune_kernel: bool
    known_dispersion: bool = False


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
    problem = _problem(training, moments, unit)
    known = np.ones(samples.n_cells) if tuning.known_dispersion else None
    weights, solution = _tuned(samples, training, tuning, problem, known, count, unit)
    status = np.where(problem.culprit >= 0, Status.COLLINEAR, Status.OK)
    status = np.where(problem.df < 3, Status.TOO_FEW_SAMPLES, status)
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


def _problem(training: Training, moments: Moments, unit: Array) -> Problem:
    return Problem.of(moments, training.model.n_covariates, training.model.intercept, unit)


def _tuned(
    samples: Samples,
    training: Training,
    tuning: Tuning,
    problem: Problem,
    dispersion: Array | None,
    count: Array,
    unit: Array,
) -> tuple[Array, Solution]:
    """The kernel's weights, which sum to the number of curves, and the fit under them."""
    model = training.model
    weights = np.ones((samples.n_cells, model.prior.n_candidates))
    if tuning.tune_kernel:
        weights = tune_weights(problem, model.prior, dispersion)
        weights = ratio(len(model.bases) * weights, weights.sum(-1, keepdims=True))
    spectrum = Spectrum.of(problem, model.prior, weights)
    if not isinstance(tuning.lam, str):
        penalty = tuning.lam * np.maximum(count, 1)
    elif tuning.lam == "loo":
        penalty = _leave_one_out(samples, training, spectrum, unit)
    else:
        penalty = spectrum.select("reml" if tuning.lam == "reml" else "gcv", dispersion)
    return weights, spectrum.solve(penalty)


def _leave_one_out(samples: Samples, training: Training, spectrum: Spectrum, unit: Array) -> Array:
    """One more pass prices every penalty: a left-out residual is e / (1 − leverage)."""
    grid = spectrum.log_penalties(241)
    problem, values = spectrum.problem, spectrum.values
    gain = 1 / (values[..., None] + np.exp(grid)[:, None])
    directions = lifted(problem, spectrum.directions(values.shape[1]))
    effects = gain * (np.sqrt(values) * spectrum.rotated)[..., None]
    flat = spectrum.solve(np.full(len(values), 1e300))
    task = partial(_left_out, training, unit, flat, directions, gain, effects)
    (errors,) = samples.reduce(task).parts
    df = problem.df[:, None]
    left = df - (values[..., None] * gain).sum(1)
    return np.exp(vertex(grid, df * np.log(errors + 1e-300) + spectrum.barrier(left)))


def _left_out(
    training: Training,
    unit: Array,
    flat: Solution,
    directions: Array,
    gain: Array,
    effects: Array,
    block: Block,
) -> Sums:
    work = training.working(block)
    problem, root = flat.spectrum.problem, np.sqrt(work.weights / unit[:, None])[..., None]
    covariates = work.rows[..., : problem.centre.shape[1]] - problem.centre[:, None]
    constant = np.ones((*block.shape, problem.whitener.shape[1] - covariates.shape[2]))
    fixed = np.concatenate([constant, covariates], axis=2)
    scores = project(work.rows, directions) * root
    leverage = squared_norm(fixed @ problem.whitener * root)[..., None] + scores**2 @ gain
    response = (work.rows[..., -1] - matvec(fixed, flat.fixed))[..., None] * root
    residuals = (response - scores @ effects) / np.maximum(1 - leverage, 1e-6)
    return Sums(((residuals**2).sum(1),))


def _iterate(samples: Samples, first: Estimate, tuning: Tuning, first_moments: Moments) -> Estimate:
    training, solution, weights = first.training, first.solution, first.kernel_weights
    model, count, unit = training.model, first.count, first.unit
    is_quantile = model.family.name == "quantile"
    failed = first.status != Status.OK
    scale = np.sqrt(first.dispersion) + 1e-150 if is_quantile else np.ones(len(count))
    bandwidth = 0.6 * scale
    previous = coefficients = coefficients_of(solution)
    ceiling = np.full(len(count), np.inf)
    held = np.full(len(count), not tuning.tune_kernel and not isinstance(tuning.lam, str))
    held &= not is_quantile
    halvings = np.zeros(len(count))

    for step in range(MAX_STEPS):
        training = replace(training, coefficients=coefficients, bandwidth=bandwidth)
        moments, sums = samples.reduce(training.newton_step).parts
        fitness = Fitness(*sums.parts)
        deviance = fitness.deviance / unit
        overshot = (deviance > ceiling) & (halvings < 8)
        dispersion = ratio(fitness.pearson * count, fitness.exposure * solution.df_residual, 1.0)
        dispersion = np.ones(len(count)) if tuning.known_dispersion else dispersion + 1e-300

        problem = _problem(training, moments, unit)
        penalty, roughness = solution.penalty, solution.roughness
        if not (held | overshot).all():
            tuned, candidate = _tuned(samples, training, tuning, problem, dispersion, count, unit)
            weights = np.where((held | overshot)[:, None], weights, tuned)
            penalty = np.where(held | overshot, penalty, candidate.penalty)
        if (held | overshot).any():
            candidate = Spectrum.of(problem, model.prior, weights).solve(penalty)
        solution, proposal = candidate, coefficients_of(candidate)

        # Measured under the first pass's weights too, since separation drives the working
        # weights of the samples that it moves to zero.
        change = proposal - coefficients
        moved, drift = (_root_mean_square(m, change) / scale for m in (moments, first_moments))
        converged = held & ~overshot & (moved < CONVERGED) & (drift < 30 * CONVERGED)
        if (converged | failed).all():
            coefficients = proposal
            break

        # A step that leaves the deviance above the last objective went too far. While the
        # objective itself is being tuned, only a clear excess counts.
        objective = (deviance + roughness) * np.where(held, 1 + 1e-9, 1.1)
        ceiling = np.where(overshot, ceiling, objective)
        halvings = np.where(overshot, halvings + 1, 0)
        halved = (coefficients + previous) / 2
        previous = np.where(overshot[:, None], previous, coefficients)
        coefficients = np.where(overshot[:, None], halved, proposal)
        coefficients = np.where(failed[:, None], 0, coefficients)
        settled = (moved < SETTLED) & ~overshot
        if is_quantile:
            target = _bandwidth(fitness, count - solution.df_residual, count, scale)
            settled &= bandwidth < 1.2 * target
            narrowed = np.maximum(bandwidth / 2, np.minimum(target, bandwidth))
            bandwidth = np.where(held | overshot | settled, bandwidth, narrowed)
        held = held | settled | (step >= TUNING_STEPS)

    status = np.where(converged, Status.OK, Status.NOT_CONVERGED)
    if model.family.name in ("binomial", "poisson"):
        # Below 2 log 2, the deviance of 0/1 data leaves no sample on the wrong side.
        perfect = tuning.known_dispersion & isinstance(tuning.lam, str) & (deviance < 2 * np.log(2))
        runaway = ~converged & (moved < drift / 30)
        status = np.where(
            perfect | runaway | (~converged & (deviance < 1e-6)), Status.SEPARATED, status
        )
    return replace(
        first,
        training=replace(training, coefficients=coefficients),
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
    squares = (matvec(moments.cross[:, :-1, :-1], slopes) * slopes).sum(-1)
    return np.sqrt(mean**2 + np.maximum(ratio(squares, moments.weight), 0))


def _bandwidth(fitness: Fitness, edf: Array, count: Array, scale: Array) -> Array:
    """The smoothing of the check loss: its standard deviation is σ((edf + log n)/n)^0.4.

    σ comes from the residuals' geometric mean, which outliers do not inflate.
    """
    geometric = 1.89 * np.exp(ratio(fitness.log_error, fitness.weight))
    sigma = np.maximum(geometric, 0.05 * ratio(fitness.absolute_error, fitness.weight))
    n = np.maximum(count, 2)
    return np.maximum(0.55 * sigma * ((np.abs(edf) + np.log(n)) / n) ** 0.4, 1e-6 * scale)
