"""The Gaussian model X = μ + F′u + noise, u standard normal, given the observed values."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal, squared_norm
from xfda.numerics.blocks import Array, Block, Samples, Totals
from xfda.numerics.fpca.components import MeanCovariance

EM_STEPS = 20
"""Fixed, because a stopping rule would make the result jump with rounding, and so with chunks."""

FIRST_NOISE, LEAST_NOISE = 0.1, 1e-8
"""Shares of a variable's variance. The start is generous, since EM barely moves under little
noise; the floor leaves half the digits in the posterior of curves that have none."""


def observed_grams(weights: Array, functions: Array) -> Array:
    """F′ diag(w) F for (points, functions) F and each of (..., points) weights."""
    weighted = (weights[..., None, :] * functions.T).reshape(-1, len(functions))
    size = functions.shape[1]
    return (weighted @ functions).reshape(*weights.shape[:-1], size, size)


def residuals_of(curves: Array, mean: Array | float) -> tuple[Array, Array]:
    """Departures from the mean, zero in the gaps, and where they are observed."""
    residuals = curves - mean
    observed = ~np.isnan(residuals)
    return np.where(observed, residuals, 0.0), observed


@dataclass(frozen=True)
class Posterior:
    """The distribution of u for each sample of a block of one cell.

    Attributes
    ----------
    seen
        Whether the sample has any value.
    noise_squares, n_values
        For each variable, the expected sum of squares of the noise, and how many values it has.
    """

    mean: Array
    covariance: Array
    seen: Array
    noise_squares: Array
    n_values: Array

    @classmethod
    def of(cls, process: MeanCovariance, noise: Array, block: Block) -> "Posterior":
        roots = process.roots
        found = [residuals_of(c[0], m) for c, m in zip(block.curves, process.means, strict=True)]
        residuals, observed = zip(*found, strict=True)
        grams = [observed_grams(seen, root.T) for seen, root in zip(observed, roots, strict=True)]
        precision = np.tensordot(1 / noise, grams, 1)
        diagonal(precision)[...] += 1
        covariance = np.linalg.inv(precision)
        loads = [own @ root.T for own, root in zip(residuals, roots, strict=True)]
        mean = np.matvec(covariance, np.tensordot(1 / noise, loads, 1))
        squares = [
            squared_norm(own - seen * (mean @ root)).sum() + np.vdot(gram, covariance)
            for own, seen, root, gram in zip(residuals, observed, roots, grams, strict=True)
        ]
        seen, n_values = np.hstack(observed).any(-1), [each.sum() for each in observed]
        return cls(mean, covariance, np.asarray(seen), np.array(squares), np.array(n_values))


def refined(
    samples: Samples, process: MeanCovariance, variances: Array
) -> tuple[MeanCovariance, Array]:
    """The mean, the covariance and the noise variances after steps of EM, one pass each.

    Moments from different curves at different points do not fit together, and their mismatch
    swamps the small components. The steps remove it in the directions that the curves determine,
    and barely move the smooth start in the others.
    """
    noise = FIRST_NOISE * variances
    for _ in range(EM_STEPS):
        sums = samples.reduce(partial(_expect, process, noise))
        centre = sums.first / sums.count
        scatter = sums.second - sums.count * np.outer(centre, centre)
        values, vectors = np.linalg.eigh(scatter / (sums.count - 1))
        rotation = (vectors * np.sqrt(np.maximum(values, 0))).T
        means = [m + centre @ root for m, root in zip(process.means, process.roots, strict=True)]
        process = MeanCovariance(means, [rotation @ root for root in process.roots])
        noise = np.maximum(sums.noise_squares / sums.n_values, LEAST_NOISE * variances)
    return process, noise


@dataclass(frozen=True)
class _ExpectedSums(Totals):
    """The E step: over `count` samples, Σ E[u] and Σ E[uu′]; and the noise, as in `Posterior`."""

    count: Array
    first: Array
    second: Array
    noise_squares: Array
    n_values: Array


def _expect(process: MeanCovariance, noise: Array, block: Block) -> _ExpectedSums:
    found = Posterior.of(process, noise, block)
    second = found.mean.T @ found.mean + found.covariance[found.seen].sum(0)
    count, first = found.seen.sum(), found.mean.sum(0)
    return _ExpectedSums(count, first, second, found.noise_squares, found.n_values)
