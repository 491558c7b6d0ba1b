"""Tuning and solving one cell, with errors that are correlated along t.

b is Gγ plus an error of covariance M (see `equations`). With M = LL′, L⁻¹b = L⁻¹Gγ + e is an
ordinary regression whose errors are independent and of variance 1, so the penalised solver and
its REML apply as they are. Without a penalty the solution is that of least squares, whatever M is.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.model import CurveModel
from xfda.numerics.mixture import tune_weights
from xfda.numerics.penalised import Criterion, Problem, Solution, Spectrum
from xfda.numerics.priors import Prior, factor

MAX_PILOTS = 6
SETTLED = 0.9
"""Pilot fits end with one that leaves more than this share of the error variance before it."""

UNIT_VARIANCE = np.ones(1)


@dataclass(frozen=True)
class Estimate:
    """The fit under one estimate of M.

    Attributes
    ----------
    root
        L.
    gain
        The matrix that turns L⁻¹b into the coefficients.
    residuals, df
        A root of the residual curves' cross-products, and their degrees of freedom.
    """

    solution: Solution
    prior_weights: Array
    root: Array
    gain: Array
    residuals: Array
    df: float

    @property
    def coefficients(self) -> Array:
        return self.solution.penalised[0]

    @property
    def influence(self) -> Array:
        """The matrix that turns b into the coefficients."""
        return solve_triangular(self.root, self.gain.T, lower=True, trans="T").T

    def bias(self, prior: Prior) -> Array:
        """A root (k, p) of the smoothing bias's expected square under the prior."""
        identity, roots = np.eye(prior.size), []
        covariance = prior.times(identity[None], self.prior_weights / self.solution.penalty)[0]
        for own in prior.columns:
            roots.append(factor(covariance[own, own]).T @ identity[own])
        root = np.concatenate(roots)
        return root - root @ self.solution.spectrum.problem.features[0].T @ self.gain.T


def criterion_for(lam: float | str) -> Criterion:
    return "gcv" if lam == "gcv" else "reml"


def estimate(equations: Equations, df: float, lam: float | str) -> Estimate:
    """`df` is the number of samples less that of fixed columns.

    The errors' covariance starts as the response's own, which is too large, and comes down in
    pilot fits that give all the candidate kernels equal shares.
    """
    errors = equations.response / np.sqrt(df)
    for _ in range(MAX_PILOTS):
        pilot = _fit(equations, errors, df, None)
        before, errors = errors, pilot.residuals / np.sqrt(pilot.df)
        if _variance(equations, errors) >= SETTLED * _variance(equations, before):
            break
    return _fit(equations, errors, df, lam)


def _variance(equations: Equations, errors: Array) -> float:
    """The integral along t of the variance, given a root of the covariance."""
    return float((errors**2).sum(0) @ equations.weights)


def _fit(equations: Equations, errors: Array, df: float, lam: float | str | None) -> Estimate:
    """Without `lam`, a pilot."""
    model, prior = equations.model, equations.model.prior
    noise = equations.noise(errors) * _taper(model, df)
    # The floors serve a perfect fit, and directions in which the curves do not vary.
    noise += 1e-12 * _variance(equations, equations.response) / df * equations.gram
    diagonal(noise)[...] = np.where(diagonal(noise) > 0, diagonal(noise) * (1 + 1e-10), 1)
    root = np.linalg.cholesky(noise)
    rows = solve_triangular(root, np.column_stack([equations.gram, equations.target]), lower=True)
    problem = _problem(rows, df * model.basis.rank)

    traces = _traces(prior, problem.features[0])
    weights = ratio(1, traces)[None] if lam is None else tune_weights(problem, prior, UNIT_VARIANCE)
    weights = ratio(weights * df, weights @ traces)
    spectrum = Spectrum.of(problem, prior, weights)
    if lam is None or isinstance(lam, str):
        penalty = spectrum.select(criterion_for(lam or "reml"), UNIT_VARIANCE)
    else:
        penalty = np.array([lam])
    solution = spectrum.solve(penalty)
    vectors = spectrum.vectors[0]
    gain = spectrum.spread[0].T @ (vectors / (spectrum.values + penalty)) @ vectors.T
    # tr(gain·L′) is the covariance of the fitted curves with the errors.
    spent = float(ratio((gain * root).sum(), _variance(equations, errors)))
    residuals = equations.residuals(solution.penalised[0])
    return Estimate(solution, weights, root, gain, residuals, max(df - spent, 1))


def _taper(model: CurveModel, df: float) -> Array:
    """Shrinks the errors' correlation between functions v of unlike roughness.

    With few samples, M would otherwise promise directions that are free of error. Functions that
    are equally rough, as a sine and its cosine are, stay together: their choice is arbitrary.
    """
    if model.stationary:
        return np.ones(1)
    roughness = np.log(diagonal(model.basis.priors).sum(0))
    alike = np.exp(-(((roughness[:, None] - roughness) / 0.1) ** 2))
    share, blocks = len(alike) / (len(alike) + df), model.prior.size // len(alike)
    return np.tile(1 - share * (1 - alike), (blocks, blocks))


def _problem(rows: Array, n_values: float) -> Problem:
    """Rows [features, response], which summarise `n_values` numbers; no column is fixed."""
    return Problem(
        features=np.ascontiguousarray(rows[None, :, :-1]),
        response=rows[None, :, -1],
        df=np.array([n_values]),
        centre=np.zeros((1, 0)),
        whitener=np.zeros((1, 0, 0)),
        loadings=np.zeros((1, 0, rows.shape[1])),
        culprit=np.array([-1]),
    )


def _traces(prior: Prior, features: Array) -> Array:
    """tr(Φ P_j Φ′) for each candidate j."""
    traces = []
    for block, own in zip(prior.blocks, prior.columns, strict=True):
        shape = block.outer.shape[-1], block.inner.shape[-1]
        products = (features[:, own].T @ features[:, own]).reshape(*shape, *shape)
        halves = np.tensordot(block.outer, products, ((1, 2), (0, 2)))
        traces.append(np.tensordot(halves, block.inner, ((1, 2), (1, 2))).ravel())
    return np.concatenate(traces)
