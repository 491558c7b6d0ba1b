"""The Gaussian model X = μ + F′u + noise, u standard normal, given the observed values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from xfda.numerics.arrays import diagonal, squared_norm
from xfda.numerics.blocks import Array, Block, Totals
from xfda.numerics.fpca.components import MeanCovariance

LEAST_NOISE = 1e-8
"""A share of a variable's variance. It leaves half the digits in the posterior of curves that have
no noise."""

BATCH_VALUES = 2**20
"""Each sample needs matrices of its own. Batches keep them to 8 MB."""


def residuals_of(curves: Array, mean: Array | float) -> tuple[Array, Array]:
    """Departures from the mean, zero in the gaps, and where they are observed."""
    residuals = curves - mean
    observed = ~np.isnan(residuals)
    return np.where(observed, residuals, 0.0), observed


def root_of(covariance: Array) -> Array:
    """R with R′R the matrix, less any negative part. The largest direction comes first."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(np.maximum(values, 0))).T[::-1]


@dataclass(frozen=True)
class Posterior:
    """The distribution of u for some samples of one cell.

    Attributes
    ----------
    rows
        Which samples.
    n_values, noise_squares
        How many values each has, and the expected sum of squares of their noise over its variance.
    """

    rows: Array
    mean: Array
    covariance: Array
    n_values: Array
    noise_squares: Array


@dataclass(frozen=True)
class NoisyProcess(MeanCovariance):
    """With the variance of each variable's independent `noise`."""

    noise: Array

    def posteriors(self, curves: Sequence[Array]) -> Iterator[Posterior]:
        """In batches, for those of each variable's (samples, points) curves that have a value."""
        deviation = np.repeat(np.sqrt(self.noise), [len(mean) for mean in self.means])
        residuals, observed = residuals_of(np.hstack(curves), np.concatenate(self.means))
        factors, counts = (np.hstack(self.roots) / deviation).T.copy(), observed.sum(-1)
        rank = factors.shape[1]
        # Samples with alike numbers of values share a batch, which then needs little padding.
        order = np.argsort(counts)[np.count_nonzero(counts == 0) :]
        size = max(BATCH_VALUES // (rank * (rank + counts.max(initial=0))), 1)
        for rows in (order[start : start + size] for start in range(0, len(order), size)):
            n_values = counts[rows]
            used = np.arange(n_values[-1]) < n_values[:, None]
            points = np.zeros(used.shape, int)
            points[used] = np.nonzero(observed[rows])[1]
            design = factors[points] * used[..., None]
            values = used * residuals[rows[:, None], points] / deviation[points]
            precision = design.mT @ design
            diagonal(precision)[...] += 1
            covariance = np.linalg.inv(precision)
            mean = np.matvec(covariance, np.vecmat(values, design))
            squares = squared_norm(values - np.matvec(design, mean))
            squares += rank - diagonal(covariance).sum(-1)
            yield Posterior(rows, mean, covariance, n_values, squares)

    def expected(self, curves: Sequence[Array]) -> Array:
        """(samples, factors) E[u | observed values], NaN for a sample without any."""
        mean = np.full((len(curves[0]), len(self.roots[0])), np.nan)
        for found in self.posteriors(curves):
            mean[found.rows] = found.mean
        return mean

    def curves(self, factors: Array) -> list[Array]:
        """μ + F′u of each variable."""
        return [mean + factors @ root for mean, root in zip(self.means, self.roots, strict=True)]


@dataclass(frozen=True)
class Expectations(Totals):
    """The E step: over `count` samples, Σ E[u], Σ E[u] E[u]′ and Σ Cov[u]; and the noise."""

    count: int
    first: Array
    second: Array
    uncertainty: Array
    noise_squares: float
    n_values: int

    @classmethod
    def of(cls, process: NoisyProcess, block: Block) -> "Expectations":
        rank = len(process.roots[0])
        none = cls(0, np.zeros(rank), np.zeros((rank, rank)), np.zeros((rank, rank)), 0.0, 0)
        sums = (
            cls(
                len(each.rows),
                each.mean.sum(0),
                each.mean.T @ each.mean,
                each.covariance.sum(0),
                each.noise_squares.sum(),
                each.n_values.sum(),
            )
            for each in process.posteriors([curves[0] for curves in block.curves])
        )
        return reduce(cls.merge, sums, none)

    @property
    def centre(self) -> Array:
        return self.first / self.count

    @property
    def scatter(self) -> Array:
        """The M step's covariance of u."""
        between = self.second - self.count * np.outer(self.centre, self.centre)
        return between / (self.count - 1) + self.uncertainty / self.count

    def maximised(self, process: NoisyProcess) -> NoisyProcess:
        """The M step, but for the noise."""
        root = root_of(self.scatter)
        return NoisyProcess(
            process.curves(self.centre), [root @ each for each in process.roots], process.noise
        )
