"""One weighted least-squares problem: its kernel, its penalty and its solution."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.additive.passes import Training
from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Block, Samples, Sums
from xfda.numerics.engine.coefficients import lifted, project
from xfda.numerics.engine.reml import tune_weights
from xfda.numerics.engine.solver import Problem, Solution, Spectrum
from xfda.numerics.moments import Moments
from xfda.numerics.search import vertex


@dataclass(frozen=True)
class Tuning:
    """`lam` is a number or the name of a rule. Unless `tune_kernel`, every candidate weighs 1."""

    lam: float | str
    tune_kernel: bool
    known_dispersion: bool = False


def working_problem(training: Training, moments: Moments, unit: Array) -> Problem:
    return Problem.of(moments, training.model.n_covariates, training.model.intercept, unit)


def tuned(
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
    grid = spectrum.log_penalties(481)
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
    response = (work.rows[..., -1] - np.matvec(fixed, flat.fixed))[..., None] * root
    residuals = (response - scores @ effects) / np.maximum(1 - leverage, 1e-6)
    return Sums(((residuals**2).sum(1),))
