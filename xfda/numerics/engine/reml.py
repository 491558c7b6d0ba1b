"""Tuning a prior: REML weights for its candidates, without touching the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import Prior
from xfda.numerics.engine.solver import SMALLEST_PENALTY, Problem, Spectrum
from xfda.numerics.search import minimise

STEPS = 8
OVERRELAXATION = 1.5
"""The update converges linearly, so a power of it saves a third of the steps. At 2 it can cycle."""


def tune_weights(
    problem: Problem,
    prior: Prior,
    dispersion: Array | None = None,
    *,
    active: Array | None = None,
    start: Array | None = None,
    held: Array | None = None,
    scanned: Array | None = None,
    shared: int = 1,
) -> Array:
    """Each candidate's weight (cells, J), relative to the noise variance.

    With V = I + Σ ρ_j K_j and u = V⁻¹y, REML is stationary where u′K_j u / σ² = tr(V⁻¹K_j), and
    each step multiplies ρ_j by the ratio of the two (MacKay's update). It starts from equal shares
    and stops after a fixed number of steps, so scales that the data cannot tell apart stay
    averaged, and the result is a smooth function of the data.

    Only the `active` candidates get a weight, and the steps may have another `start`. Weights that
    are not NaN in `held` stay as they are. Each run of `shared` cells gets one set.
    The candidates flagged as `scanned` are instead set to their best over the whole range, before,
    amid and after the steps: a smooth term's criterion often has one optimum for a trend and
    another for the seasons.
    """
    active = np.ones(prior.n_candidates, bool) if active is None else active
    criterion = _Criterion(problem, _kernels(problem, prior, active), dispersion, shared)
    traces = criterion.pooled(diagonal(criterion.kernels).sum(-1))
    weights = ratio(criterion.pooled(criterion.df[:, None]) / traces.shape[1], traces)
    weights = weights if start is None else start[:, active]
    free = np.ones(weights.shape, bool) if held is None else np.isnan(held[:, active])
    weights = weights if held is None else np.where(free, weights, held[:, active])
    scanned = np.zeros(traces.shape[1], bool) if scanned is None else scanned[active]
    for step in range(STEPS + 1):
        for j in np.flatnonzero(scanned).tolist() if step % (STEPS // 2) == 0 else ():
            # One that the others can stand in for may otherwise grow beyond any bound.
            largest = ratio(1, SMALLEST_PENALTY * traces[:, j])
            weights[:, j] = np.minimum(criterion.best(weights, j), largest)
        if step < STEPS and (free & ~scanned).any():
            # Far from the optimum the ratio says little, so a step is bounded.
            gain = np.clip(criterion.gain(weights), 1e-3, 1e3) ** OVERRELAXATION
            weights = weights * np.where(free & ~scanned, gain, 1)
            weights /= np.maximum(np.vecdot(weights, traces) * SMALLEST_PENALTY, 1)[:, None]
    found = np.zeros((len(weights), len(active)))
    found[:, active] = weights
    return found


def equal_shares(problem: Problem, prior: Prior, active: Array) -> Array:
    """Weights under which the active candidates explain alike, and together as the noise does."""
    traces = np.zeros((len(problem.df), len(active)))
    whitened = prior.whitened(problem.features, active)
    traces[:, active] = np.stack([squared_norm(each).sum(-1) for each in whitened], axis=1)
    return ratio(np.maximum(problem.df, 1)[:, None] / active.sum(), traces)


def plausible_scale(
    problem: Problem, prior: Prior, weights: Array, terms: Sequence[Array], dispersion: Array | None
) -> list[Array]:
    """The factor that takes each set of candidates to its posterior median, given the rest."""
    active = np.count_nonzero(weights, axis=0) > 0
    criterion = _Criterion(problem, _kernels(problem, prior, active), dispersion, 1)
    weights = weights[:, active]
    spectra = (criterion.spectrum(weights * ~own[active], weights * own[active]) for own in terms)
    return [1 / spectrum.plausible_penalty(dispersion) for spectrum in spectra]


def _kernels(problem: Problem, prior: Prior, active: Array) -> Array:
    cells, size = problem.response.shape
    kernels = np.empty((cells, int(active.sum()), size, size))
    for j, features in enumerate(prior.whitened(problem.features, active)):
        np.matmul(features, features.mT, out=kernels[:, j])
    return kernels


@dataclass(frozen=True)
class _Criterion:
    """REML as a function of the weights of the (cells, J, rows, rows) `kernels`."""

    problem: Problem
    kernels: Array
    dispersion: Array | None
    shared: int

    @property
    def df(self) -> Array:
        return np.maximum(self.problem.df, 1)

    def pooled(self, values: Array) -> Array:
        """(cells, k) values, averaged over the cells that share their weights."""
        if self.shared == 1:
            return values
        return np.repeat(values.reshape(-1, self.shared, values.shape[1]).mean(1), self.shared, 0)

    def gain(self, weights: Array) -> Array:
        cells, count, size, _ = self.kernels.shape
        whitener, response = self._whitener(weights), self.problem.response
        precision = whitener.mT @ whitener
        u = np.matvec(precision, response)
        noise = np.vecdot(u, response) / self.df if self.dispersion is None else self.dispersion
        along = np.matvec(self.kernels.reshape(cells, -1, size), u).reshape(cells, count, size)
        explained = ratio(np.matvec(along, u), noise[:, None])
        expected = np.matvec(self.kernels.reshape(cells, count, -1), precision.reshape(cells, -1))
        return ratio(self.pooled(explained), self.pooled(expected * (noise[:, None] > 0)), 1.0)

    def spectrum(self, others: Array, own: Array) -> Spectrum:
        """Whitened by the other candidates, the size of the `own` is a problem with one penalty."""
        whitener = self._whitener(others)
        values, vectors = np.linalg.eigh(whitener @ self._sum(own) @ whitener.mT)
        rotated = np.vecmat(np.matvec(whitener, self.problem.response), vectors)
        return Spectrum(self.problem, own, np.maximum(values, 0), vectors, vectors, rotated)

    def best(self, weights: Array, j: int) -> Array:
        own = np.broadcast_to(np.arange(weights.shape[1]) == j, weights.shape)
        spectrum = self.spectrum(weights * ~own, 1.0 * own)
        informed = self.problem.df[:, None] > 0

        def score(grid: Array) -> Array:
            return self.pooled(np.where(informed, spectrum.score("reml", grid, self.dispersion), 0))

        return np.exp(-minimise(score, self.pooled(spectrum.log_penalties())))

    def _sum(self, weights: Array) -> Array:
        cells, count, size, _ = self.kernels.shape
        return np.vecmat(weights, self.kernels.reshape(cells, count, -1)).reshape(cells, size, size)

    def _whitener(self, weights: Array) -> Array:
        """The inverse of V's Cholesky factor, which is a third of the work of `inv`."""
        covariance = self._sum(weights)
        diagonal(covariance)[...] += 1
        roots = np.linalg.cholesky(covariance)
        for root in roots:
            dtrtri(root.T, lower=False, overwrite_c=True)
        return roots
