"""Some cells of a pool: their least-squares problems, and those under given variances."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Cells, SomeCells, Statistic
from xfda.numerics.engine.coefficients import on_raw_columns
from xfda.numerics.engine.passes import Training
from xfda.numerics.engine.solver import Solution, Spectrum
from xfda.numerics.engine.working import WorkingProblem
from xfda.numerics.pooling.measuring import cell_states
from xfda.numerics.screening.guard import tamed
from xfda.numerics.screening.seen import SEEN, Seen
from xfda.numerics.status import Status

NOISE_STEPS = 6
"""Of the fixed-point iteration for a cell's noise. Each leaves about edf / n of the error."""


class Pool(Protocol):
    """All the cells of a pool. Their state is a `MeasuredPool`'s own, and flags like "usable"."""

    def __call__(self, statistic: Callable[[Cells], Statistic | None]) -> Statistic | None:
        """Merge the statistic of each batch that has one. It must pickle."""


def problems(shared: Training, cells: Cells, flag: str) -> WorkingProblem | None:
    """Of the cells that have this flag. `shared` has the states of the pool as one cell."""
    state = cells.state
    (chosen,) = np.nonzero(state[flag])
    if not len(chosen):
        return None
    own = {name: values[chosen] for name, values in state.items()}
    training = replace(shared, states=cell_states(shared.states, own))
    samples = SomeCells(tamed(cells, Seen(state[SEEN])), chosen)
    step = samples.reduce(training.step)
    return WorkingProblem.of(samples, training, step, step.unit)


@dataclass(frozen=True)
class NoisePrior:
    """The cells' noise at a weight of 1 lies about `variance`, as if known from `df` samples."""

    variance: float
    df: float

    def moderated(self, rss: Array, df: Array, unit: Array) -> Array:
        """Each cell's noise at its mean weight `unit` (Smyth 2004)."""
        return (self.df * self.variance / unit + rss) / (self.df + df)


@dataclass(frozen=True)
class Variances:
    """What the cells' departures and noise are like.

    Attributes
    ----------
    weights
        The variance of each candidate in D.
    typical
        The noise of a sample of typical weight, to which the common fit's rows are scaled.
    pilot
        A first estimate of γ. A cell's noise is measured about it, and so is the same in each pass.
    """

    weights: Array
    noise: NoisePrior
    typical: float
    pilot: Array


def departure_from(spectrum: Spectrum, common: Array) -> Spectrum:
    """For what the (features,) coefficients `common` leave of the response."""
    left = spectrum.problem.response - spectrum.problem.features @ common
    return replace(spectrum, rotated=np.vecmat(left, spectrum.vectors))


@dataclass(frozen=True)
class Transform:
    """A power of V⁻¹ times the weighted [features, response], with the fixed columns projected out.

    A root is the symmetric one, under which a row stays close to its own sample, and so to that
    sample's cluster. `kept` is the share of the errors' variance that it leaves in each cell.
    """

    training: Training
    loadings: Array
    scale: Array
    directions: Array
    rotated: Array
    kept: Array

    def __call__(self, block: Block) -> tuple[Array, Array]:
        """The rows, still after their covariates and not yet weighted, and their weights."""
        work, n_covariates = self.training.working(block), self.training.design.n_covariates
        fixed = np.concatenate([np.ones((*block.shape, 1)), work.rows[..., :n_covariates]], axis=2)
        rows = work.rows[..., n_covariates:]
        rows -= fixed @ self.loadings
        rows -= rows[..., :-1] @ self.directions @ self.rotated
        return work.rows, work.weights * self.scale[:, None]


@dataclass(frozen=True)
class Departures:
    """Cells under their `Variances`. The spectrum is that of Φ D Φ′, and `noise` its penalty.

    `precision` is a cell's weight in the common fit: 0 if it cannot be fitted.
    """

    working: WorkingProblem
    spectrum: Spectrum
    noise: Array
    precision: Array

    @classmethod
    def of(cls, working: WorkingProblem, variances: Variances) -> "Departures":
        problem, unit = working.problem, working.unit
        weights = np.repeat(variances.weights[None], len(unit), axis=0)
        spectrum = Spectrum.of(problem, working.training.design.prior, weights)
        squares = departure_from(spectrum, variances.pilot).rotated ** 2
        noise = variances.noise.variance / unit
        for _ in range(NOISE_STEPS):
            shrinkage = 1 / (1 + spectrum.values / noise[:, None])
            df = np.maximum(problem.df - (1 - shrinkage).sum(-1), 0)
            noise = variances.noise.moderated(np.vecdot(shrinkage**2, squares), df, unit)
        return cls(
            working, spectrum, noise, (problem.status == Status.OK) * variances.typical / noise
        )

    @cached_property
    def shrinkage(self) -> Array:
        """The eigenvalues of V⁻¹."""
        return 1 / (1 + self.spectrum.values / self.noise[:, None])

    @cached_property
    def rotated(self) -> Array:
        """(cells, directions, features + 1): the features and the response on V's eigenvectors."""
        spectrum = self.spectrum
        features = spectrum.vectors.mT @ spectrum.problem.features
        return np.concatenate([features, spectrum.rotated[..., None]], axis=2)

    def solve(self, common: Array) -> Solution:
        """Each cell's whole fit, γ + δ."""
        own = departure_from(self.spectrum, common).solve(self.noise)
        fixed = own.fixed - self.spectrum.problem.loadings[..., :-1] @ common
        return replace(own, fixed=fixed, penalised=own.penalised + common)

    def transform(self, power: float) -> Transform:
        """For V^(−power), the power being 1 or 1/2."""
        spectrum, working, problem = self.spectrum, self.working, self.working.problem
        # (1 − shrinkage^power) / value, without dividing by a value that may be 0.
        gain = self.shrinkage / self.noise[:, None]
        gain = gain if power == 1 else gain / (1 + np.sqrt(self.shrinkage))
        left = problem.df - (1 - self.shrinkage ** (2 * power)).sum(-1)
        return Transform(
            training=working.training,
            loadings=on_raw_columns(problem, problem.loadings),
            scale=self.precision / working.unit,
            directions=spectrum.weighted.mT @ (spectrum.vectors * gain[:, None]),
            rotated=self.rotated,
            kept=ratio(left, working.step.moments.count),
        )
