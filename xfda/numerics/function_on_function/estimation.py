"""Tuning and solving one cell, with errors that are correlated along t.

b is Gγ plus an error of covariance M (see `equations`). With M = LL′, L⁻¹b = L⁻¹Gγ + e is an
ordinary regression whose errors are independent and of variance 1, so the penalised solver and
its REML apply as they are. Without a penalty the solution is that of least squares, whatever M is.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import Prior
from xfda.numerics.engine.reml import tune_weights
from xfda.numerics.engine.solver import Problem, Solution, Spectrum, criterion_for
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.folds import Folds
from xfda.numerics.function_on_function.noise import Noise, Trial
from xfda.numerics.function_on_function.roots import UNIT_VARIANCE, cholesky, pivoted_root, whitened

PILOT_SHARE = 1 / 8
"""Of the degrees of freedom. A pilot that takes more leaves flaws in M that pass for signal."""

MAX_REFITS = 4
SETTLED = 0.8
"""A fit is redone if it leaves less than this share of the error variance that it assumed."""

CAUTION = np.array([1.4])
"""The scales are weighed as if the errors' variance were this much larger, which keeps chance from
giving a weight to each rough one. It is Kim and Gu's (2004) factor against undersmoothing."""


@dataclass(frozen=True)
class CellFit:
    """The fit of one cell.

    Attributes
    ----------
    noise
        The M that it was tuned with.
    influence
        The matrix that turns b into the coefficients.
    residuals, df
        A root of the residual curves' cross-products, and their degrees of freedom.
    plausible_penalty
        That of the prior under which the bias is expected.
    leverage
        The share of a cluster's part in b's error that its residuals no longer show.
    design_effect
        How many times larger M is than for independent samples.
    strength
        How far α and θ are smoothed: 1, or less under a smaller penalty than the data suggest.
    """

    equations: Equations
    solution: Solution
    noise: Array
    influence: Array
    residuals: Array
    df: float
    plausible_penalty: float
    leverage: float = 0.0
    design_effect: float = 1.0
    strength: float = 1.0

    @property
    def coefficients(self) -> Array:
        return self.solution.penalised[0]

    def bias(self) -> Array:
        """A root (k, p) of the smoothing bias's expected square under the prior."""
        prior = self.equations.surfaces.prior
        weights = self.solution.spectrum.weights / self.plausible_penalty
        root = pivoted_root(prior.times(np.eye(prior.size)[None], weights)[0])
        return root - root @ self.equations.gram @ self.influence.T


def estimate(
    equations: Equations, df: float, lam: float | str, groupings: tuple[Folds, ...] = ()
) -> CellFit:
    """`df` is the number of samples less that of fixed columns.

    A pilot that is held back leaves signal in its residuals, so M is then estimated again from
    those of the tuned fit; and again, for as long as they shrink.
    """
    nothing = np.zeros_like(equations.gram)
    noise, held = _pilot(Noise(Trial(equations, nothing[0], nothing), groupings, df, df))
    tuned = _tuned(noise, "reml")
    for step in range(MAX_REFITS):
        left = Noise(Trial(equations, tuned.coefficients, tuned.influence), groupings, df, tuned.df)
        if (step or not held) and left.size >= SETTLED * noise.size:
            break
        noise, tuned = left, _tuned(left, "reml")
    found = tuned if lam == "reml" else _tuned(noise, lam)
    suggested = min(tuned.plausible_penalty, tuned.solution.penalty[0])
    return replace(
        found,
        leverage=noise.leverage(found.coefficients, found.influence),
        design_effect=noise.design_effect,
        strength=min(found.solution.penalty[0] / suggested, 1),
    )


def _tuned(noise: Noise, lam: float | str) -> CellFit:
    equations, df = noise.trial.equations, noise.df
    prior = equations.surfaces.prior
    matrix = noise.matrix
    problem, root = _whitened(equations, matrix, df)
    weights = tune_weights(problem, prior, CAUTION)
    weights = ratio(weights * df, weights @ _traces(prior, problem.features[0]))
    spectrum = Spectrum.of(problem, prior, weights)
    if isinstance(lam, str):
        solution = spectrum.solve(spectrum.select(criterion_for(lam), UNIT_VARIANCE))
    else:
        solution = spectrum.solve(np.array([lam]))
    influence = _influence(solution, root)
    residuals = equations.residuals(solution.penalised[0])
    plausible = float(spectrum.plausible_penalty(UNIT_VARIANCE)[0]) if isinstance(lam, str) else lam
    left = max(df - noise.spent(influence), 1)
    return CellFit(equations, solution, matrix, influence, residuals, left, plausible)


def _pilot(null: Noise) -> tuple[Noise, bool]:
    """From the errors without any surface, those of an untuned fit, and whether it was held back.

    That fit is least squares or, with few independent samples, a ridge held to `PILOT_SHARE`. It
    treats all functions v alike, so that it takes as much from each.
    """
    equations, df = null.trial.equations, null.df
    surfaces, rank = equations.surfaces, equations.surfaces.v.shape[1]
    prior = Prior(tuple(replace(each, inner=np.eye(rank)[None]) for each in surfaces.prior.blocks))
    problem, root = _whitened(equations, equations.gram, df)
    spectrum = Spectrum.of(problem, prior, ratio(1, _traces(prior, problem.features[0]))[None])
    grid = spectrum.log_penalties()[0, ::-1]
    edf = (spectrum.values / (spectrum.values + np.exp(grid)[:, None])).sum(1)
    allowed = PILOT_SHARE * df / null.design_effect * surfaces.basis.rank
    solution = spectrum.solve(np.exp(np.interp([allowed], edf, grid)))
    influence = _influence(solution, root)
    trial = Trial(equations, solution.penalised[0], influence)
    # With A the influence, fitting takes 2 tr(AM) − tr(AGAM) from the expected squares.
    taken = Noise(trial, (), df, df).spent(2 * influence - influence @ equations.gram @ influence)
    return Noise(trial, null.groupings, df, max(df - taken, 1)), bool(allowed < edf[-1])


def _whitened(equations: Equations, noise: Array, df: float) -> tuple[Problem, Array]:
    """The regression of L⁻¹b on L⁻¹G, and L."""
    root, rank = cholesky(noise), equations.surfaces.basis.rank
    return whitened(equations.gram, equations.target[None], root, df * rank), root


def _influence(solution: Solution, root: Array) -> Array:
    spectrum, vectors = solution.spectrum, solution.spectrum.vectors[0]
    gain = (vectors / (spectrum.values + solution.penalty)) @ (vectors.T @ spectrum.weighted[0])
    return solve_triangular(root, gain, lower=True, trans="T").T


def _traces(prior: Prior, features: Array) -> Array:
    """tr(Φ P_j Φ′) for each candidate j."""
    traces = []
    for block, own in zip(prior.blocks, prior.columns, strict=True):
        shape = block.outer.shape[-1], block.inner.shape[-1]
        products = (features[:, own].T @ features[:, own]).reshape(*shape, *shape)
        halves = np.tensordot(block.outer, products, ((1, 2), (0, 2)))
        traces.append(np.tensordot(halves, block.inner, ((1, 2), (1, 2))).ravel())
    return np.concatenate(traces)
