"""Tuning a prior: REML weights for its candidates, without touching the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dtrtri

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.kernels import Factored, Kernels, kernels_of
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
    criterion = _Criterion(problem, kernels_of(problem.features, prior, active), dispersion, shared)
    traces = criterion.pooled(criterion.kernels.traces())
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
    traces[:, active] = Factored(problem.features, prior, active).traces()
    return ratio(np.maximum(problem.df, 1)[:, None] / active.sum(), traces)


def plausible_scale(
    problem: Problem, prior: Prior, weights: Array, terms: Sequence[Array], dispersion: Array
) -> list[Array]:
    """The factor that takes each set of candidates to its posterior median, given the rest.

    One whitening by all the candidates serves every set. Where a set has the eigenvalue μ in it,
    whitening by the others alone would give μ / (1 − μ).
    """
    active = np.count_nonzero(weights, axis=0) > 0
    whitener = _whitener(Factored(problem.features, prior, active), weights[:, active])
    features, response = whitener @ problem.features, np.matvec(whitener, problem.response)
    whitened, scales = replace(problem, features=features, response=response), []
    for own in terms:
        found = Spectrum.of(whitened.within(prior, own & active), prior, weights * own)
        left = np.maximum(1 - found.values, SMALLEST_PENALTY)
        found = replace(found, values=found.values / left, rotated=found.rotated / np.sqrt(left))
        scales.append(1 / found.plausible_penalty(dispersion))
    return scales


def _whitener(kernels: Kernels, weights: Array) -> Array:
    """The inverse of V's Cholesky factor, which is a third of the work of `inv`."""
    covariance = kernels.sum(weights)
    diagonal(covariance)[...] += 1
    roots = np.linalg.cholesky(covariance)
    for root in roots:
        dtrtri(root.T, lower=False, overwrite_c=True)
    return roots


@dataclass(frozen=True)
class _Criterion:
    """REML as a function of the weights of the `kernels`."""

    problem: Problem
    kernels: Kernels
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
        whitener, response = _whitener(self.kernels, weights), self.problem.response
        u = np.vecmat(np.matvec(whitener, response), whitener)
        noise = np.vecdot(u, response) / self.df if self.dispersion is None else self.dispersion
        explained = ratio(self.kernels.forms(u), noise[:, None])
        expected = self.kernels.whitened_traces(whitener)
        return ratio(self.pooled(explained), self.pooled(expected * (noise[:, None] > 0)), 1.0)

    def spectrum(self, others: Array, own: Array) -> Spectrum:
        """Whitened by the other candidates, the size of the `own` is a problem with one penalty."""
        whitener = _whitener(self.kernels, others)
        values, vectors = np.linalg.eigh(whitener @ self.kernels.sum(own) @ whitener.mT)
        rotated = np.vecmat(np.matvec(whitener, self.problem.response), vectors)
        return Spectrum(self.problem, own, np.maximum(values, 0), vectors, vectors, rotated)

    def best(self, weights: Array, j: int) -> Array:
        own = np.broadcast_to(np.arange(weights.shape[1]) == j, weights.shape)
        spectrum = self.spectrum(weights * ~own, 1.0 * own)
        informed = self.problem.df[:, None] > 0

        def score(grid: Array) -> Array:
            return self.pooled(np.where(informed, spectrum.score("reml", grid, self.dispersion), 0))

        return np.exp(-minimise(score, self.pooled(spectrum.log_penalties())))
