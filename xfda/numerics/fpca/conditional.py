"""The Gaussian model X = μ + F′u + noise, u standard normal, given the observed values."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal, squared_norm
from xfda.numerics.blocks import Array, Block, Samples, Sums
from xfda.numerics.fpca.components import Estimate

EM_STEPS = 20
FIRST_NOISE, LEAST_NOISE = 0.1, 1e-8
"""As shares of a variable's variance about its mean."""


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
    misfits
        (variables, 2): the expected sum of squares of the noise, and the number of values.
    """

    mean: Array
    covariance: Array
    seen: Array
    misfits: Array

    @classmethod
    def of(cls, estimate: Estimate, noise: Array, block: Block) -> "Posterior":
        roots = estimate.roots
        found = [residuals_of(c[0], m) for c, m in zip(block.curves, estimate.means, strict=True)]
        residuals, observed = zip(*found, strict=True)
        grams = [observed_grams(seen, root.T) for seen, root in zip(observed, roots, strict=True)]
        precision = np.tensordot(1 / noise, grams, 1)
        diagonal(precision)[...] += 1
        covariance = np.linalg.inv(precision)
        loads = [own @ root.T for own, root in zip(residuals, roots, strict=True)]
        mean = np.matvec(covariance, np.tensordot(1 / noise, loads, 1))
        misfits = [
            (squared_norm(own - seen * (mean @ root)).sum() + np.vdot(gram, covariance), seen.sum())
            for own, seen, root, gram in zip(residuals, observed, roots, grams, strict=True)
        ]
        return cls(mean, covariance, np.asarray(np.hstack(observed).any(-1)), np.array(misfits))


def refined(samples: Samples, estimate: Estimate, variances: Array) -> tuple[Estimate, Array]:
    """The estimate and the noise variances after steps of EM on the likelihood, one pass each.

    Moments from different curves at different points do not fit together, and their mismatch
    swamps the small components. The steps remove it in the directions that the curves determine,
    and barely move the smooth start in the others.
    """
    noise = FIRST_NOISE * variances
    for _ in range(EM_STEPS):
        count, first, second, misfits = samples.reduce(partial(_expect, estimate, noise)).parts
        centre = first / count
        values, vectors = np.linalg.eigh((second - count * np.outer(centre, centre)) / (count - 1))
        rotation = (vectors * np.sqrt(np.maximum(values, 0))).T
        estimate = Estimate(
            [
                mean + centre @ root
                for mean, root in zip(estimate.means, estimate.roots, strict=True)
            ],
            [rotation @ root for root in estimate.roots],
        )
        noise = np.maximum(misfits[:, 0] / misfits[:, 1], LEAST_NOISE * variances)
    return estimate, noise


def _expect(estimate: Estimate, noise: Array, block: Block) -> Sums:
    found = Posterior.of(estimate, noise, block)
    second = found.mean.T @ found.mean + found.covariance[found.seen].sum(0)
    return Sums((found.seen.sum(), found.mean.sum(0), second, found.misfits))
