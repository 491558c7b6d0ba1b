"""The common effect: one regression on all cells' samples, with their departures integrated out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xfda.numerics.arrays import cross_products, ratio
from xfda.numerics.blocks import Array, Block, Cells, Samples, Statistic, Totals
from xfda.numerics.engine.coefficients import Whitening
from xfda.numerics.engine.passes import Step, Training, Working
from xfda.numerics.engine.solver import Solution
from xfda.numerics.engine.tuning import Tuning
from xfda.numerics.engine.working import WorkingProblem
from xfda.numerics.families.protocol import Observed
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Scores, Scoring
from xfda.numerics.inference.sandwich import sandwich
from xfda.numerics.inference.term_tests import N_DIRECTIONS
from xfda.numerics.pooling.cells import Departures, Pool, Transform, Variances, problems


@dataclass(frozen=True)
class Common:
    """γ, and the (features, features) parts of its covariance.

    Attributes
    ----------
    covariance
        If cells are independent.
    shocks
        What errors that they share add to it, with the degrees of freedom `df`.
    solution, count
        The fit under one penalty, and its number of samples.
    """

    coefficients: Array
    covariance: Array
    shocks: Array
    df: float
    solution: Solution
    count: int

    @property
    def total(self) -> Array:
        return self.covariance + self.shocks


@dataclass(frozen=True)
class Stacked:
    """A pool's samples as those of one cell, whose blocks hold the rows of a `Transform`.

    `n_cells_in_pool` counts the usable cells. A cluster takes in its samples in all of them.
    """

    pool: Pool
    shared: Training
    variances: Variances
    n_cells_in_pool: int
    power: float = 0.5

    n_cells = 1

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        return self.over_cells(partial(_reduced, self.power, self.n_cells_in_pool, statistic))

    def over_cells(self, statistic: Callable[[Departures], Statistic]) -> Statistic:
        found = self.pool(partial(_of_departures, self.shared, self.variances, statistic))
        assert found is not None
        return found


def _of_departures(
    shared: Training, variances: Variances, statistic: Callable[[Departures], Any], cells: Cells
) -> Any:
    working = problems(shared, cells, "usable")
    return working and statistic(Departures.of(working, variances))


def _reduced(
    power: float, n_cells: int, statistic: Callable[[Block], Statistic], cells: Departures
) -> Statistic:
    return cells.working.samples.reduce(
        partial(_stacked, cells.transform(power), n_cells, statistic)
    )


def _stacked(
    transform: Transform, n_cells: int, statistic: Callable[[Block], Statistic], block: Block
) -> Statistic:
    rows, weights = transform(block)
    named = {"weights": weights, "kept": np.broadcast_to(transform.kept[:, None], block.shape)}
    for role, values in block.named.items():
        if role.startswith("cluster_"):
            named[role] = values * n_cells if role.startswith("cluster_size") else values
    flat = {role: values.reshape(1, -1) for role, values in named.items()}
    return statistic(Block((rows.reshape(1, -1, rows.shape[2]),), flat))


@dataclass(frozen=True)
class _Ready(Training):
    """For blocks that hold their rows already."""

    def working(self, block: Block) -> Working:
        (rows,), weights = block.predictors, block.weights
        _, local = self.family.start(Observed(rows[..., -1], 1.0, 0.0, self.bulk))
        return Working(rows, weights, weights, rows[..., -1], local, None, None)


@dataclass(frozen=True)
class _Sums(Totals):
    """`noise` is Σ Φ′V⁻²Φ: the covariance that independent errors of variance 1 give the score."""

    step: Step
    df: Array
    noise: Array

    @classmethod
    def of(cls, training: Training, n_cells: int, cells: Departures) -> "_Sums":
        scale = cells.shrinkage * np.sqrt(cells.precision)[:, None]
        rows = cells.rotated[..., :-1] * scale[..., None]
        return cls(
            _reduced(0.5, n_cells, training.step, cells),
            cells.working.problem.df[cells.precision > 0].sum(keepdims=True),
            cross_products(rows.reshape(-1, rows.shape[2])),
        )


def fit_common(samples: Stacked, tuning: Tuning, dependence: Dependence) -> Common:
    """`dependence` groups the samples, and each group spans the cells.

    The regression keeps the fixed columns, though the rows are orthogonal to them. A cell's rows
    sum to zero, so without an intercept to refit, the other folds would give away a held-out one.
    """
    shared, variance = samples.shared, np.array([samples.variances.typical])
    training = _Ready(**{**vars(shared), "dependence": dependence})
    sums = samples.over_cells(partial(_Sums.of, training, samples.n_cells_in_pool))
    working = WorkingProblem.of(samples, training, sums.step, np.ones(1))
    working = replace(working, problem=replace(working.problem, df=sums.df))
    # Cells that share their shocks count each many times. A fit that takes them as independent
    # follows the shocks, and ten folds are too few to keep it out of the stack.
    tuning = replace(tuning, independent_rival=False)
    tuned = tuning.solve(working, variance)

    design, noise = shared.design, variance * tuned.design_effect
    features = slice(1 + design.n_covariates, None)
    coefficients = tuned.coefficients[0, features]
    plausible = tuning.plausible(working, tuned.solution, noise)
    whitening = Whitening.of(plausible)
    vectors, values = whitening.excess_over_prior(
        variance * np.diag(1 - whitening.shrinkage[0])[None], noise
    )
    prior = design.prior.times(np.eye(design.prior.size)[None], plausible.weights * noise)
    covariance = (prior + (vectors[:, features] * values[:, None]) @ vectors[:, features].mT)[0]

    basis = whitening.basis[0, features, design.n_fixed :]
    shocks, df = np.zeros_like(covariance), np.inf
    if dependence.robust and basis.size:
        size = basis.shape[1]
        scoring = Scoring(
            partial(_scores, coefficients, basis), np.eye(size)[None, :, :N_DIRECTIONS], size
        )
        residual: Samples = replace(samples, power=1)
        found = sandwich(residual, scoring, dependence, variance, np.maximum(tuned.df_residual, 1))
        values, vectors = np.linalg.eigh(found.meat[0] - variance * (basis.T @ sums.noise @ basis))
        root = basis @ vectors * np.sqrt(np.maximum(values, 0))
        shocks, df = root @ root.T, float(found.df[0])
    count = int(sums.step.moments.count[0])
    return Common(coefficients, covariance, shocks, df, tuned.solution, count)


def _scores(coefficients: Array, basis: Array, block: Block) -> Scores:
    """The score is Φ′V⁻¹ times the errors. V⁻¹(y − Φγ) are the residuals of the cells' own fits."""
    rows = block.predictors[0][..., -1 - len(coefficients) :]
    residuals = rows[..., -1] - rows[..., :-1] @ coefficients
    residuals *= np.sqrt(ratio(block.weights, block.named["kept"]))
    roots = np.sqrt(block.weights)
    return Scores(rows[..., :-1] @ basis * roots[..., None], residuals, roots)
