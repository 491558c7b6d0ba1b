"""A scalar response with effects for levels: from a pass over their sums to their elimination."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.coefficients import NEGLIGIBLE
from xfda.numerics.engine.design import Design
from xfda.numerics.engine.passes import Step
from xfda.numerics.engine.solver import Solution
from xfda.numerics.groups.absorbed import LevelProblem, Solved, without_absorbed
from xfda.numerics.groups.elimination import Factors
from xfda.numerics.groups.variances import restricted_likelihood, starting_factors
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.moments import Moments

MAX_ROUNDS = 12
SETTLED = 1e-3
"""REML takes the random terms and the penalised ones in turn, until no standard deviation moves by
this share of itself or of the noise. Each round gains about a digit."""


@dataclass(frozen=True)
class Levels:
    """Each cell's levels, solved for the columns [covariates, features, response]."""

    cells: Sequence[Solved]

    @classmethod
    def of(
        cls,
        design: Design,
        step: Step,
        unit: Array,
        fit: Callable[["Levels", Moments], Solution],
        dispersion: Array | None,
        before: "Levels | None" = None,
        tuned: Array | None = None,
    ) -> "Levels":
        """Cells that are not `tuned` keep the variances from `before`.

        `fit` tunes the penalised terms, given the levels and the columns' own moments.
        """
        assert step.levels is not None
        problems = [own for (own,) in LevelProblem.each(design.groups, step.levels, len(unit))]
        factors: list[Factors] = [
            before.cells[i].elimination.factors if before else starting_factors(own.table, unit[i])
            for i, own in enumerate(problems)
        ]
        moving = np.full(len(unit), bool(design.groups.random)) & (True if tuned is None else tuned)
        for _ in range(MAX_ROUNDS):
            if not moving.any():
                break
            solution = fit(cls(tuple(map(Solved.of, problems, factors))), step.moments)
            for i in np.flatnonzero(moving).tolist():
                noise = None if dispersion is None else dispersion[i]
                found = _variances(
                    design, step.moments, solution, i, problems[i], unit[i], noise, factors[i]
                )
                moving[i] = _change(factors[i], found, problems[i], unit[i]) > SETTLED
                factors[i] = found
        return cls(tuple(map(Solved.of, problems, factors)))

    def for_errors(self, dependence: Dependence) -> "Levels":
        """Whitening mixes a level's samples, so it suits only clusters that hold levels whole."""
        largest = self.cells[0].table.groups.largest
        if not any(dependence.crossed[grouping][largest] for grouping in dependence.summed):
            return self
        return Levels([replace(own, whitens=False) for own in self.cells])

    def each(self, name: str) -> Array:
        return np.array([getattr(own, name) for own in self.cells])

    def variances(self, noise: Array) -> Array:
        """(cells, coefficients, 1, width), given the variance of a sample of weight 1."""
        return (
            np.stack([own.variances() for own in self.cells])[:, :, None]
            * noise[:, None, None, None]
        )

    def left_of(self, moments: Moments) -> Moments:
        """From the columns' own moments, by subtraction: enough digits to tune on, and no pass."""
        about = moments.about(self.each("mean"), self.each("weight"))
        explained = np.stack([own.sums.T @ own.loadings for own in self.cells])
        left = about.cross - (explained + explained.mT) / 2
        diagonal(left)[...] = np.maximum(diagonal(left), 0)
        return without_absorbed(replace(about, scatter=left), diagonal(explained))

    def completed(self, moments: Moments, known: Array | None) -> Moments:
        """The same, from the moments of rows with the levels and any `known` part taken out."""
        mean = self.each("mean")
        if known is not None:
            mean[:, -1] -= known[:, 0] + np.vecdot(mean[:, : known.shape[1] - 1], known[:, 1:])
        groups, size = self.cells[0].table.groups, moments.mean.shape[-1]
        rows = [
            np.stack([own.prior_rows(number, own.gradient(np.eye(size))) for own in self.cells])
            for number in groups.random
            if number != groups.largest
        ]
        about = moments.about(mean, self.each("weight"), *rows)
        return without_absorbed(about, self.each("between"))

    def effects(self, coefficients: Array) -> tuple[Array, Array]:
        """The best effects given coefficients on [1, columns], and their penalty's gradient."""
        effects, gradients = [], []
        for own, (intercept, *slopes) in zip(self.cells, coefficients, strict=True):
            residual = np.r_[np.negative(slopes), 1]
            level = own.mean @ residual - intercept
            effects.append(own.loadings @ residual + own.constant * level)
            sums = own.sums @ residual + own.table.totals * level * own.constant.any()
            gradients.append(sums - own.table.matrix @ effects[-1])
        return np.array(effects), np.array(gradients)

    def beside_rows(self, coefficients: Array, effects: Array) -> tuple[Array, Array]:
        """The mean and variance of what both add to η beyond what the absorbed rows show."""
        found = []
        for own, slopes, given in zip(self.cells, coefficients[:, 1:], effects, strict=True):
            table, rest = own.table, given + own.loadings[:, :-1] @ slopes
            mean, square = ratio([table.totals @ rest, rest @ (table.matrix @ rest)], table.weight)
            found.append([mean, max(square - mean**2, 0)])
        return tuple(np.transpose(found))


def _variances(
    design: Design,
    moments: Moments,
    solution: Solution,
    cell: int,
    problem: LevelProblem,
    unit: float,
    dispersion: float | None,
    start: Factors,
) -> Factors:
    """REML on the covariates, and on the directions in which the penalised terms vary at all."""
    spectrum, penalty, q = solution.spectrum, solution.penalty[cell], design.n_covariates
    if spectrum.problem.status[cell]:
        return start
    count = int((spectrum.values[cell] > NEGLIGIBLE * penalty).sum())
    columns = np.zeros((design.n_columns + 1, q + count + 1))
    columns[:q, :q], columns[-1, -1] = np.eye(q), 1
    columns[q:-1, q:-1] = spectrum.directions(count)[cell] / np.sqrt(penalty)
    table, sums = problem.table, problem.sums @ columns
    scatter = moments.scatter[cell]
    cross = Moments.cross_of(scatter, columns)
    if not design.groups.fixed:
        mean = problem.mean @ columns
        if design.intercept:
            sums, cross = np.c_[table.totals, sums], np.pad(cross, (1, 0))
            cross[0, 0] = table.weight
        else:
            sums, cross = (
                sums + np.outer(table.totals, mean),
                cross + table.weight * np.outer(mean, mean),
            )
    df = spectrum.problem.df[cell]
    return restricted_likelihood(table, sums, cross, count, df, unit, dispersion, start)


def _change(old: Factors, new: Factors, problem: LevelProblem, unit: float) -> float:
    changes = []
    for number, basis in starting_factors(problem.table, unit).items():
        before, after = (np.linalg.solve(basis, each[number]) for each in (old, new))
        sizes = [np.linalg.norm(each, axis=1) for each in (before, after)]
        changes.append(np.max(abs(sizes[1] - sizes[0]) / np.maximum(sizes[1], 1)))
    return max(changes)
