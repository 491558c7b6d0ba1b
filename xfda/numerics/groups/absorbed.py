"""Columns with the levels' effects taken out, in a batch of cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Block, Mapped, Samples
from xfda.numerics.engine.solver import COLLINEAR
from xfda.numerics.groups.elimination import Elimination, Factors, LevelBlocks, LevelTable
from xfda.numerics.groups.layout import Groups, Membership
from xfda.numerics.groups.sums import LevelSums
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.moments import Moments

LEVERAGE_VALUES = 2**25
"""The most numbers (270 MB) that are kept to give each sample its own leverage from all but the
largest term. Beyond that, each gets the mean."""


@dataclass(frozen=True)
class LevelProblem:
    """One cell's table, and the (coefficients, k) sums of its columns less their `mean`."""

    table: LevelTable
    sums: Array
    mean: Array

    @classmethod
    def each(cls, groups: Groups, found: LevelSums, n_cells: int) -> list[list["LevelProblem"]]:
        """For each cell: one for each point, or one for the columns of all points side by side."""
        sums = found.columns.dense(n_cells * groups.size).reshape(n_cells, groups.size, -1)
        problems = []
        for matrices, own in zip(found.tables(n_cells, groups.size), sums, strict=True):
            parts = np.split(own, len(matrices), axis=1)
            problems.append(
                [cls.of(LevelTable(groups, m), s) for m, s in zip(matrices, parts, strict=True)]
            )
        return problems

    @classmethod
    def of(cls, table: LevelTable, sums: Array) -> "LevelProblem":
        """This centres the sums in place."""
        mean = ratio(sums[table.groups.intercepts(0)].sum(0), table.weight)
        return cls(table, _less_outer(sums, table.totals, mean), mean)


def _less_outer(matrix: Array, left: Array, right: Array) -> Array:
    """In place, and without a temporary of its size."""
    for start in range(0, len(left), 4096):
        matrix[start : start + 4096] -= np.outer(left[start : start + 4096], right)
    return matrix


@dataclass(frozen=True)
class Solved:
    """A problem under given covariances of its random terms.

    Attributes
    ----------
    weight, mean
        Of the samples under those covariances: the columns' generalised least-squares means, and
        those means' precision.
    sums, loadings
        S and Γ for the columns less that mean.
    constant
        Γ for the constant. Fixed terms leave that to the model's intercept, so then it is 0.
    whitens
        Whether rows are whitened for the largest term, as they can be if it is random.
    """

    elimination: Elimination
    weight: float
    mean: Array
    sums: Array
    loadings: Array
    constant: Array
    whitens: bool

    @classmethod
    def of(cls, problem: LevelProblem, factors: Factors) -> "Solved":
        table, sums, mean = problem.table, problem.sums, problem.mean
        elimination, weight = Elimination.of(table, factors), table.weight
        constant = np.zeros(table.groups.size)
        if not table.groups.fixed:
            constant = elimination.solve(table.totals[:, None])[:, 0]
            weight -= float(table.totals @ constant)
            shift = ratio(-constant @ sums, weight)
            sums, mean = _less_outer(sums.copy(), table.totals, shift), mean + shift
        loadings = elimination.solve(sums)
        # Fixed terms can trade a constant. All but the first get a mean of zero.
        groups = table.groups
        for number in groups.fixed[1:]:
            place = groups.places[number]
            level = ratio(table.totals[place] @ loadings[place], weight)
            loadings[groups.intercepts(number)] -= level
            loadings[groups.intercepts(groups.fixed[0])] += level
        return cls(elimination, weight, mean, sums, loadings, constant, elimination.largest.random)

    @property
    def table(self) -> LevelTable:
        return self.elimination.table

    @cached_property
    def rank(self) -> float:
        """The dimensions that the fixed terms take, beyond the constant."""
        groups, factors = self.table.groups, self.elimination.factors
        if not groups.fixed:
            return 0
        alone = {number: 0 * factor for number, factor in factors.items()}
        found = Elimination.of(self.table, alone) if alone else self.elimination
        return max(round(found.edf) - 1, 0)

    @property
    def random_edf(self) -> float:
        """The dimensions that the random terms take, beyond the constant."""
        return max(self.elimination.edf - self.rank - 1, 0)

    @property
    def between(self) -> Array:
        """The sums of squares that the levels take from each column."""
        return np.einsum("lk,lk->k", self.sums, self.loadings)

    def whitening(self) -> Array:
        """Γ such that R − DΓ has the cross-products of the columns under the model, but for the
        `prior_rows` of any random terms that it is not whitened for."""
        if not self.whitens:
            return self.loadings
        return self.elimination.solve(self.sums, whitening=True)

    def whitened_constant(self) -> Array:
        """The same for the constant."""
        if not (self.whitens and self.constant.any()):
            return self.constant
        return self.elimination.solve(self.table.totals[:, None], whitening=True)[:, 0]

    def gradient(self, combinations: Array) -> Array:
        """ΛΓ, for (k, j) combinations of the columns."""
        return self.sums @ combinations - self.table.matrix @ (self.loadings @ combinations)

    def prior_rows(self, number: int, gradient: Array) -> Array:
        """A random term's part of a `gradient`, as rows whose cross-products are its Γ′ΛΓ."""
        factor, own = self.elimination.factors[number], gradient[self.table.groups.places[number]]
        return (factor.T @ own.reshape(-1, len(factor), own.shape[1])).reshape(own.shape)

    def levels(self, number: int) -> LevelBlocks:
        return LevelBlocks.of(self.table.blocks(number), self.elimination.factors.get(number))

    def variances(self) -> Array:
        """(coefficients, width): the rows of each level's (A + Λ)⁻¹, were its term the only one."""
        groups = self.table.groups
        found = np.zeros((groups.size, groups.width))
        for number, (term, place) in enumerate(zip(groups.terms, groups.places, strict=True)):
            found[place, : term.width] = self.levels(number).inverse.reshape(-1, term.width)
        return found


@dataclass(frozen=True)
class Absorbed:
    """What a pass needs to take the levels out of columns: (cells, coefficients, points, k) Γ."""

    groups: Groups
    loadings: Array

    @classmethod
    def of(cls, groups: Groups, solved: Sequence[Sequence[Solved]], n_points: int) -> "Absorbed":
        each = [[own.whitening() for own in cell] for cell in solved]
        joined = [cell[0] if len(cell) == 1 else np.hstack(cell) for cell in each]
        stacked = joined[0][None] if len(joined) == 1 else np.stack(joined)
        return cls(groups, stacked.reshape(len(solved), groups.size, n_points, -1))

    def part(self, membership: Membership) -> Array:
        """DΓ, as (cells, samples, points, k)."""
        return membership.times(self.loadings)


def without_absorbed(moments: Moments, between: Array) -> Moments:
    """Zero for columns of which the levels leave only rounding, given the sums that they took."""
    left = moments.squares > COLLINEAR**2 * between
    # Of a response, that rounding is all the noise there is.
    left[..., -1] = True
    return moments if left.all() else moments.only(left)


def by_point(solved: Sequence[Sequence[Solved]], values: Sequence[Sequence[ArrayLike]]) -> Array:
    """(cells, points or 1, ...), from the values of each solved problem."""
    count = max(map(len, solved))
    return np.array([list(cell) * (count // len(cell)) for cell in values])


@dataclass(frozen=True)
class Leverage:
    """How far the levels' effects follow a sample of weight 1.

    Attributes
    ----------
    variances
        (cells, coefficients, points, width), as in `Solved`.
    directions
        (cells, coefficients, points, r), as in `Elimination.other_directions`.
    shared
        (cells, points): what every sample has beside those.
    """

    groups: Groups
    variances: Array
    directions: Array
    shared: Array
    whitened: bool

    @classmethod
    def of(cls, groups: Groups, solved: Sequence[Sequence[Solved]]) -> "Leverage":
        rank = max(own.elimination.root.shape[1] for cell in solved for own in cell)
        kept = groups.size * rank * max(map(len, solved)) <= LEVERAGE_VALUES

        def directions(own: Solved) -> Array:
            found = (
                own.elimination.other_directions(own.whitens)
                if kept
                else np.zeros((groups.size, 0))
            )
            return np.pad(found, ((0, 0), (0, rank * kept - found.shape[1])))

        def shared(own: Solved) -> Array:
            others = 0 if kept else own.elimination.edf - own.elimination.largest.edf
            # The model's own rows have the constant.
            return ratio(others - bool(groups.fixed), own.table.weight)

        variances, spans, rest = (
            by_point(solved, [list(map(each, cell)) for cell in solved])
            for each in (Solved.variances, directions, shared)
        )
        return cls(
            groups, variances.swapaxes(1, 2), spans.swapaxes(1, 2), rest, solved[0][0].whitens
        )

    def added(self, crossed: Sequence[Sequence[bool]], unit: Array, block: Block) -> Block:
        """With "absorbed", as `Scoring` reads it. The sandwich's weights are relative to `unit`.

        Within clusters, a nested term has no leverage that counts (Pustejovsky and Tipton 2018),
        and the largest term has none if the rows are whitened for it.
        """
        groups, membership = self.groups, self.groups.membership(block)
        each = [membership.within_levels(self.variances, own) for own in groups.entries]
        each[groups.largest] *= not self.whitened
        alone = each[groups.largest] + squared_norm(membership.times(self.directions))
        found = [np.tensordot(np.array(own, float), each, 1) for own in crossed]
        leverage = np.stack([*found, alone + self.shared[:, None]], axis=-1).clip(0)
        return replace(
            block, named={**block.named, "absorbed": leverage * unit[:, None, None, None]}
        )


@dataclass(frozen=True)
class FixedLevels:
    """Fixed effects in a model of curves, whose columns are read once for their sums."""

    solved: list[list[Solved]]
    absorbed: Absorbed

    @classmethod
    def of(cls, groups: Groups, sums: LevelSums, n_cells: int, n_points: int) -> "FixedLevels":
        solved = [
            [Solved.of(p, {}) for p in cell] for cell in LevelProblem.each(groups, sums, n_cells)
        ]
        return cls(solved, Absorbed.of(groups, solved, n_points))

    def select(self, cells: Array) -> "FixedLevels":
        absorbed = replace(self.absorbed, loadings=self.absorbed.loadings[cells])
        return FixedLevels([self.solved[i] for i in cells], absorbed)

    @property
    def rank(self) -> Array:
        """(cells, points or 1)."""
        return by_point(self.solved, [[own.rank for own in cell] for cell in self.solved])

    @property
    def between(self) -> Array:
        """(cells, points, k): the sums of squares that the levels take."""
        each = [np.concatenate([own.between for own in cell]) for cell in self.solved]
        return np.reshape(each, (len(each), *self.absorbed.loadings.shape[2:]))

    def with_leverage(self, samples: Samples, dependence: Dependence, unit: Array) -> Samples:
        leverage = Leverage.of(self.absorbed.groups, self.solved)
        return Mapped(samples, partial(leverage.added, dependence.crossed, unit))
