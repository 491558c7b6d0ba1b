"""The cross-products that a fit needs, in space linear in the length of the response."""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Samples, Totals
from xfda.numerics.engine.coefficients import project
from xfda.numerics.engine.design import Design, States
from xfda.numerics.engine.solver import Problem
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.groups.absorbed import FixedLevels, without_absorbed
from xfda.numerics.groups.sums import LevelSums
from xfda.numerics.inference.bands import N_NEIGHBOURS, near_products
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.moments import Moments
from xfda.numerics.screening.gaps import missing_share
from xfda.numerics.screening.samples import Tallies, tally

MOST_FILLED = 0.5
"""The share of the responses that may be filled. Errors take filled values for observed ones, so
95% intervals cover about 80% with two thirds filled, and half with four fifths."""


@dataclass(frozen=True)
class Products:
    """The moments of [covariates, scores, response], short of the response's with itself.

    The root of the moments is cut to the rows that span the predictors and the response's
    projections on `smooth`, so every product with those stays exact. Of the rows cut off, only
    the response's `near_products` are kept, in `rest`. Without `smooth`, nothing is cut.
    """

    moments: Moments
    rest: Array
    smooth: Array | None

    def merge(self, other: "Products") -> "Products":
        return Products(
            self.moments.merge(other.moments), self.rest + other.rest, self.smooth
        ).cut()

    def cut(self) -> "Products":
        if self.smooth is None:
            return self
        times, rank = self.smooth.shape
        if rank >= times:
            return self
        rows = self.moments.root()
        predictors, response = rows[..., :-times], rows[..., -times:]
        span, _ = np.linalg.qr(np.concatenate([predictors, response @ self.smooth], axis=2))
        kept = span.mT @ rows
        rest = self.rest + near_products(response - span @ kept[..., -times:])
        return Products(replace(self.moments, scatter=kept), rest, self.smooth)

    def total_squares(self) -> Array:
        """The response's (cells, times) centred sums of squares."""
        response = self.moments.root()[..., -self.rest.shape[1] :]
        return (response**2).sum(1) + self.rest[..., 0]


@dataclass(frozen=True)
class Gathered:
    """The products of each grouping's folds. Independent samples are one fold of one grouping."""

    design: Design
    folds: tuple[tuple[Products, ...], ...]
    tallies: Tallies
    levels: FixedLevels | None = None

    def merge(self, other: "Gathered") -> "Gathered":
        pairs = zip(self.folds, other.folds, strict=True)
        folds = tuple(tuple(map(Products.merge, *pair)) for pair in pairs)
        return Gathered(self.design, folds, self.tallies.merge(other.tallies))

    @cached_property
    def products(self) -> Products:
        return reduce(Products.merge, self.folds[0])

    @property
    def unit(self) -> Array:
        """The mean weight of a sample."""
        return ratio(self.products.moments.weight, self.products.moments.count, 1.0)

    @cached_property
    def problem(self) -> Problem:
        design = self.design
        moments, rank = self.products.moments, np.zeros(1)
        if self.levels is not None:
            between = self.levels.between[:, 0]
            between[:, design.n_columns :] = 0
            moments, rank = without_absorbed(moments, between), self.levels.rank[:, 0]
        problem = Problem.of(moments, design.n_covariates, design.intercept, self.unit)
        return replace(problem, df=problem.df - rank)


def training_rows(surfaces: Surfaces, states: States, block: Block) -> tuple[Array, Array, Tallies]:
    """The rows [covariates, scores, response], their weights, and the samples' counts.

    They are less what the block is `told` of: the "loadings" on any levels, and "known"
    coefficient curves, (cells, [1, covariates], times).
    """
    screened = surfaces.design.screen(block, states, training=True)
    rows = surfaces.design.rows(block, screened, states, spare=surfaces.n_times).values
    rows[..., -surfaces.n_times :] = states[-1].where_seen(screened.curves[-1])
    if (loadings := block.state.get("loadings")) is not None:
        rows -= surfaces.design.groups.membership(block).times(loadings)
    if (known := block.state.get("known")) is not None:
        rows[..., -surfaces.n_times :] -= project(rows[..., : known.shape[1]], known)
    return rows, *tally(block, screened)


@dataclass(frozen=True)
class _Filled(Totals):
    share: Array
    count: Array

    @classmethod
    def of(cls, design: Design, states: States, live: Array, block: Block) -> "_Filled":
        used = tally(block, design.screen(block, states, training=True))[0] > 0
        return cls(np.vecdot(missing_share(np.isnan(block.response), live), used), used.sum(-1))


def is_mostly_filled(samples: Samples, design: Design, states: States) -> Array:
    """For each cell, whether its responses are too sparse to be taken for whole curves."""
    assert design.response is not None
    if design.response.max_missing <= MOST_FILLED:
        return np.zeros(samples.n_cells, bool)
    live = design.response.domain.weights * ~np.isnan(states[-1].mean_curve)
    found = samples.reduce(partial(_Filled.of, design, states, live))
    return found.share > MOST_FILLED * found.count


def told(name: str, values: Array, block: Block) -> Block:
    return replace(block, state={**block.state, name: values})


def level_sums(surfaces: Surfaces, states: States, block: Block) -> LevelSums:
    rows, weights, _ = training_rows(surfaces, states, block)
    membership = surfaces.design.groups.membership(block)
    return LevelSums.of(membership, rows[:, :, None], weights[..., None])


def gather(
    surfaces: Surfaces, dependence: Dependence, states: States, scale: Array | None, block: Block
) -> Gathered:
    """Integrals over windows are not smooth in t, so a model with lags keeps all the products."""
    rows, weights, tallies = training_rows(surfaces, states, block)
    if scale is not None:
        rows[..., -surfaces.n_times :] *= ratio(1, scale)[:, None]
    functions = np.hstack([surfaces.basis.functions, surfaces.curve_basis.functions])
    smooth = None if surfaces.lagged else surfaces.domain.weights[:, None] * functions
    rest = np.zeros((len(rows), surfaces.n_times, 1 + N_NEIGHBOURS))

    def products(chosen: Array | slice) -> Products:
        return Products(Moments.of_rows(rows[:, chosen], weights[:, chosen]), rest, smooth).cut()

    folds = tuple(
        tuple(map(products, dependence.folds(block, i) == np.arange(count)[:, None]))
        for i, count in enumerate(dependence.n_folds)
    )
    return Gathered(surfaces.design, folds or ((products(slice(None)),),), tallies)
