"""Tuning and solving one cell, with errors that are correlated along t.

b is Gγ plus an error of covariance M (see `equations`). With M = LL′, L⁻¹b = L⁻¹Gγ + e is an
ordinary regression whose errors are independent and of variance 1, so the penalised solver and
its REML apply as they are. Without a penalty the solution is that of least squares, whatever M is.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import Prior, factor
from xfda.numerics.engine.reml import tune_weights
from xfda.numerics.engine.solver import Criterion, Problem, Solution, Spectrum
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.surfaces import Surfaces

UNIT_VARIANCE = np.ones(1)

PILOT_SHARE = 1 / 8
"""Of the degrees of freedom. A pilot that takes more leaves flaws in M that pass for signal."""

MAX_REFITS = 4
SETTLED = 0.8
"""A fit is redone if it leaves less than this share of the error variance that it assumed."""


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
    """

    equations: Equations
    solution: Solution
    noise: Array
    influence: Array
    residuals: Array
    df: float
    plausible_penalty: float

    @property
    def coefficients(self) -> Array:
        return self.solution.penalised[0]

    def bias(self) -> Array:
        """A root (k, p) of the smoothing bias's expected square under the prior."""
        prior, roots = self.equations.surfaces.prior, []
        identity = np.eye(prior.size)
        covariance = prior.times(
            identity[None], self.solution.spectrum.weights / self.plausible_penalty
        )[0]
        for own in prior.columns:
            roots.append(factor(covariance[own, own]).T @ identity[own])
        root = np.concatenate(roots)
        return root - root @ self.equations.gram @ self.influence.T


def _plausible_penalty(spectrum: Spectrum) -> float:
    """The penalty's posterior median, under a flat prior on the size of β.

    It is close to REML's choice if there is a clear effect. If there is none, REML shrinks β to
    zero, and errors from that penalty would claim to know that β is zero.
    """
    grid = spectrum.log_penalties(201)
    score = (spectrum.score("reml", grid, UNIT_VARIANCE) + grid)[0]
    density = np.exp((score.min() - score) / 2)
    return float(np.exp(np.interp(density.sum() / 2, density.cumsum() - density / 2, grid[0])))


def criterion_for(lam: float | str) -> Criterion:
    return "gcv" if lam == "gcv" else "reml"


def estimate(equations: Equations, df: float, lam: float | str) -> CellFit:
    """`df` is the number of samples less that of fixed columns.

    With few samples and little noise, the pilot leaves signal in its residuals. The tuned fit
    shows that, and M is then estimated again from its residuals.
    """
    errors, noise = _pilot(equations, df)
    found = _tuned(equations, errors, noise, df, "reml")
    for _ in range(MAX_REFITS):
        left = found.residuals / np.sqrt(found.df)
        if _variance(equations, left) >= SETTLED * _variance(equations, errors):
            break
        errors, noise = left, equations.noise(left)
        found = _tuned(equations, errors, noise, df, "reml")
    return found if lam == "reml" else _tuned(equations, errors, noise, df, lam)


def _tuned(
    equations: Equations, errors: Array, noise: Array, df: float, lam: float | str
) -> CellFit:
    """`errors` is a root of the errors' covariance, and `noise` its M."""
    surfaces, prior = equations.surfaces, equations.surfaces.prior
    # The floor serves a perfect fit.
    floor = 1e-12 * _variance(equations, equations.response) / df
    problem, root = _whitened(equations, noise * _taper(surfaces, df) + floor * equations.gram, df)
    weights = tune_weights(problem, prior, UNIT_VARIANCE)
    weights = ratio(weights * df, weights @ _traces(prior, problem.features[0]))
    spectrum = Spectrum.of(problem, prior, weights)
    if isinstance(lam, str):
        solution = spectrum.solve(spectrum.select(criterion_for(lam), UNIT_VARIANCE))
    else:
        solution = spectrum.solve(np.array([lam]))
    influence = _influence(solution, root)
    spent = float(ratio((influence * noise).sum(), _variance(equations, errors)))
    residuals = equations.residuals(solution.penalised[0])
    plausible = _plausible_penalty(spectrum) if isinstance(lam, str) else lam
    left = max(df - spent, 1)
    return CellFit(equations, solution, root @ root.T, influence, residuals, left, plausible)


def _pilot(equations: Equations, df: float) -> tuple[Array, Array]:
    """A root of the errors' covariance, and M, from the residuals of a fit that is not tuned.

    That fit is least squares or, with few samples, a ridge held to `PILOT_SHARE`. It treats all
    functions v alike, so that it takes as much from each.
    """
    surfaces, rank = equations.surfaces, equations.surfaces.v.shape[1]
    prior = Prior(tuple(replace(each, inner=np.eye(rank)[None]) for each in surfaces.prior.blocks))
    problem, root = _whitened(equations, equations.gram, df)
    spectrum = Spectrum.of(problem, prior, ratio(1, _traces(prior, problem.features[0]))[None])
    grid = spectrum.log_penalties()[0, ::-1]
    edf = (spectrum.values / (spectrum.values + np.exp(grid)[:, None])).sum(1)
    solution = spectrum.solve(
        np.exp(np.interp([PILOT_SHARE * df * surfaces.basis.rank], edf, grid))
    )
    influence = _influence(solution, root)
    residuals = equations.residuals(solution.penalised[0])
    noise = equations.noise(residuals)
    # With A the influence, fitting takes 2 tr(AM) − tr(AGAM) from the expected squares.
    taken = ((2 * influence - influence @ equations.gram @ influence) * noise).sum()
    left = max(df - float(ratio(taken, _variance(equations, residuals))), 1)
    return residuals / np.sqrt(left), noise / left


def _variance(equations: Equations, errors: Array) -> float:
    """The integral along t of the variance, given a root of the covariance."""
    return float((errors**2).sum(0) @ equations.weights)


def _whitened(equations: Equations, noise: Array, df: float) -> tuple[Problem, Array]:
    """The regression of L⁻¹b on L⁻¹G, and L. A trace of ridge serves a singular M."""
    own = diagonal(noise)
    root = np.linalg.cholesky(noise + np.diag(np.where(own > 0, 1e-10 * own, 1)))
    rows = solve_triangular(root, np.column_stack([equations.gram, equations.target]), lower=True)
    problem = Problem(
        features=np.ascontiguousarray(rows[None, :, :-1]),
        response=rows[None, :, -1],
        df=np.array([df * equations.surfaces.basis.rank]),
        centre=np.zeros((1, 0)),
        whitener=np.zeros((1, 0, 0)),
        loadings=np.zeros((1, 0, rows.shape[1])),
        culprit=np.array([-1]),
    )
    return problem, root


def _influence(solution: Solution, root: Array) -> Array:
    spectrum, vectors = solution.spectrum, solution.spectrum.vectors[0]
    gain = (vectors / (spectrum.values + solution.penalty)) @ (vectors.T @ spectrum.weighted[0])
    return solve_triangular(root, gain, lower=True, trans="T").T


def _taper(surfaces: Surfaces, df: float) -> Array:
    """Shrinks the errors' correlation between functions v of unlike roughness.

    With few samples, M would otherwise promise directions that are free of error. Functions that
    are equally rough, as a sine and its cosine are, stay together: their choice is arbitrary.
    """
    if surfaces.v.shape[1] == 1:
        return np.ones(1)
    roughness = np.log(diagonal(surfaces.basis.priors).sum(0))
    alike = np.exp(-(((roughness[:, None] - roughness) / 0.1) ** 2))
    share, blocks = len(alike) / (len(alike) + df), surfaces.prior.size // len(alike)
    return np.tile(1 - share * (1 - alike), (blocks, blocks))


def _traces(prior: Prior, features: Array) -> Array:
    """tr(Φ P_j Φ′) for each candidate j."""
    traces = []
    for block, own in zip(prior.blocks, prior.columns, strict=True):
        shape = block.outer.shape[-1], block.inner.shape[-1]
        products = (features[:, own].T @ features[:, own]).reshape(*shape, *shape)
        halves = np.tensordot(block.outer, products, ((1, 2), (0, 2)))
        traces.append(np.tensordot(halves, block.inner, ((1, 2), (1, 2))).ravel())
    return np.concatenate(traces)
