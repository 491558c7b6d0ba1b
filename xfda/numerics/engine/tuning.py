"""One weighted least-squares problem: its kernel, its penalty and its solution."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Block, Samples, Totals
from xfda.numerics.engine.coefficients import lifted, project
from xfda.numerics.engine.passes import Training
from xfda.numerics.engine.reml import tune_weights
from xfda.numerics.engine.solver import Problem, Solution, Spectrum
from xfda.numerics.moments import Moments
from xfda.numerics.search import vertex


@dataclass(frozen=True)
class WorkingProblem:
    """A pass's problem, and the samples behind it. `unit` is their mean weight."""

    samples: Samples
    training: Training
    problem: Problem
    count: Array
    unit: Array

    @classmethod
    def of(
        cls, samples: Samples, training: Training, moments: Moments, unit: Array
    ) -> "WorkingProblem":
        problem = Problem.of(moments, training.design.n_covariates, training.design.intercept, unit)
        return cls(samples, training, problem, moments.count, unit)


@dataclass(frozen=True)
class Tuning:
    """How the candidate priors are weighed, and the penalty chosen.

    Attributes
    ----------
    lam
        A number, or the name of a rule.
    kernel
        Flags the candidates that make up the curves' kernels. λ is their penalty: their weights
        sum to `n_curves`.
    explicit
        Whether the kernels are given whole, so that each of those candidates weighs 1.
    """

    lam: float | str
    kernel: Array
    n_curves: int
    explicit: bool
    known_dispersion: bool

    @property
    def tunes(self) -> bool:
        return isinstance(self.lam, str) or not (self.explicit and self.kernel.all())

    def solve(self, working: WorkingProblem, dispersion: Array | None) -> Solution:
        problem, prior = working.problem, working.training.design.prior
        scalars = working.training.design.scalar_candidates
        given = None if isinstance(self.lam, str) else self.lam * np.maximum(working.count, 1)
        weights = np.ones((len(problem.df), prior.n_candidates))
        if not (self.explicit and self.kernel.all()):
            tune = partial(tune_weights, problem, prior, dispersion, scanned=scalars)
            weights = tune()
            size = weights[:, self.kernel].sum(-1, keepdims=True) / self.n_curves
            weights = ratio(weights, size)
            if self.explicit:
                weights[:, self.kernel] = 1
            if not self.kernel.all() and (self.explicit or given is not None):
                size = size if given is None else 1 / given[:, None]
                held = np.where(self.kernel, weights * size, np.nan)
                others = ratio(tune(held=held), size)
                weights = np.where(self.kernel, weights, others)
        spectrum = Spectrum.of(problem, prior, weights)
        if given is not None:
            return spectrum.solve(given)
        if self.lam == "loo":
            return spectrum.solve(_leave_one_out(working, spectrum))
        return spectrum.solve(spectrum.select("reml" if self.lam == "reml" else "gcv", dispersion))


@dataclass(frozen=True)
class _Errors(Totals):
    squares: Array


def _leave_one_out(working: WorkingProblem, spectrum: Spectrum) -> Array:
    """One more pass prices every penalty: a left-out residual is e / (1 − leverage)."""
    grid = spectrum.log_penalties(481)
    problem, values = spectrum.problem, spectrum.values
    gain = 1 / (values[..., None] + np.exp(grid)[:, None])
    directions = lifted(problem, spectrum.directions(values.shape[1]))
    effects = gain * (np.sqrt(values) * spectrum.rotated)[..., None]
    flat = spectrum.solve(np.full(len(values), 1e300))
    task = partial(_left_out, working.training, working.unit, flat, directions, gain, effects)
    errors = working.samples.reduce(task).squares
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
) -> _Errors:
    work = training.working(block)
    problem, root = flat.spectrum.problem, np.sqrt(work.weights / unit[:, None])[..., None]
    covariates = work.rows[..., : problem.centre.shape[1]] - problem.centre[:, None]
    constant = np.ones((*block.shape, problem.whitener.shape[1] - covariates.shape[2]))
    fixed = np.concatenate([constant, covariates], axis=2)
    scores = project(work.rows, directions) * root
    leverage = squared_norm(fixed @ problem.whitener * root)[..., None] + scores**2 @ gain
    response = (work.rows[..., -1] - np.matvec(fixed, flat.fixed))[..., None] * root
    residuals = (response - scores @ effects) / np.maximum(1 - leverage, 1e-6)
    return _Errors((residuals**2).sum(1))
