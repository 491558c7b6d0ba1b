"""From the samples to each cell's surfaces, for a response of any scale along t.

A smooth surface cannot follow a response that is nearly constant at some points and lively beside
them. Where it does more harm than good, it is damped. If that is much of the domain, the cell is
also fitted with the response in units of its standard deviation at each t, and the better is kept.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Samples, SomeCells
from xfda.numerics.engine.design import States
from xfda.numerics.engine.solver import Problem
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.estimation import CellFit, estimate
from xfda.numerics.function_on_function.folds import Folds
from xfda.numerics.function_on_function.products import Gathered, gather
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.groups.absorbed import FixedLevels
from xfda.numerics.inference.bands import near_products
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.moments import CENTRING_ERROR
from xfda.numerics.records import select

FALSE_ALARMS = 0.05
"""The most that white noise gives of a cell being taken for uneven."""

FEW_POINTS = 0.05
"""Of the domain. Less than a basis function spans has too little pull to call for another fit."""


@dataclass(frozen=True)
class Cell:
    """The `fit` of the response divided by `scale`. All else is in the response's own units.

    `rest` is that of `Products`, and `uneven` whether a plain fit failed at some point.
    """

    fit: CellFit
    scale: Array
    rest: Array
    uneven: bool = False

    @cached_property
    def response(self) -> Array:
        """A root of its cross-products, the fixed columns projected out."""
        return self.fit.equations.response * self.scale

    @cached_property
    def total(self) -> Array:
        """The sums of squares at each t that a fit without surfaces leaves."""
        return (self.response**2).sum(0) + self.rest[:, 0]

    @cached_property
    def damping(self) -> Array:
        """Fitted values do harm where the response's slope on them is below ½. There they are
        brought down to that slope, gradually."""
        if not self.uneven:
            return np.ones_like(self.scale)
        return np.interp(self._calibration, [0, 0.25, 0.5], [0, 0.25, 1])

    @cached_property
    def residuals(self) -> Array:
        return self.response - self.damping * self._fitted

    @cached_property
    def squares(self) -> Array:
        """The residuals' `near_products`."""
        return near_products(self.residuals) + self.rest

    @property
    def fails(self) -> bool:
        """Whether the surfaces do harm at some t, by more than the errors' white part explains.

        Only against that part does a smooth surface know better than the point's own samples.
        """
        slope, size, df = self._calibration, (self._fitted**2).sum(0), self.fit.df
        squares, lagged, _ = (near_products(self.response - slope * self._fitted) + self.rest).T
        # Half the squared step from the point before; the first has none, and keeps its squares.
        steps = np.append(np.inf, (squares[1:] + squares[:-1]) / 2 - lagged[1:])
        variance = np.minimum(steps, squares) / df
        harmed = (slope < 0.5) & (self.fit.equations.weights > 0)
        level = scipy.special.stdtrit(df, FALSE_ALARMS / len(slope))
        return bool((harmed & ((1 - slope) ** 2 * size > level**2 * variance)).any())

    @cached_property
    def _fitted(self) -> Array:
        return self.response - self.fit.residuals * self.scale

    @cached_property
    def _calibration(self) -> Array:
        return ratio((self.response * self._fitted).sum(0), (self._fitted**2).sum(0), 1.0)


@dataclass(frozen=True)
class Fitter:
    surfaces: Surfaces
    dependence: Dependence
    lam: float | str
    levels: FixedLevels | None = None

    def read(self, samples: Samples, states: States, scale: Array | None = None) -> Gathered:
        """One pass, with the response divided by any (cells, times) scale."""
        found = samples.reduce(partial(gather, self.surfaces, self.dependence, states, scale))
        return replace(found, levels=self.levels)

    def cells(self, samples: Samples, states: States, found: Gathered, which: Array) -> list[Cell]:
        """The fits of some of the cells that were read."""
        means = states[-1].mean_curve
        weights = self.surfaces.domain.weights * ~np.isnan(means)
        cells = [self._cell(found, i, weights[i], np.ones(means.shape[1])) for i in which]
        cells = [replace(each, uneven=True) if each.fails else each for each in cells]
        damped = np.vecdot([each.damping < 1 for each in cells], weights[which])
        (failed,) = np.nonzero(damped > FEW_POINTS)
        if not len(failed) or self.surfaces.stationary:
            return cells

        again = which[failed]
        scale = np.sqrt([cells[i].total / cells[i].fit.df for i in failed])
        scale *= scale > CENTRING_ERROR * np.abs(means[again])
        fitter = replace(self, levels=self.levels and self.levels.select(again))
        found = fitter.read(SomeCells(samples, again), select(states, again), scale)
        for place, (i, own) in enumerate(zip(failed, weights[again] * (scale > 0), strict=True)):
            other = replace(self._cell(found, place, own, scale[place]), uneven=True)
            # The likelihood of errors that have their own variance at each t.
            gain = ratio(cells[i].squares[:, 0], other.squares[:, 0], 1.0)
            if np.log(np.maximum(gain, 1e-300)) @ own > 0:
                cells[i] = other
        return cells

    def _cell(self, found: Gathered, cell: int, weights: Array, scale: Array) -> Cell:
        problem, unit = select(found.problem, np.array([cell])), found.unit[cell]

        def equations(rows: Array) -> Equations:
            scores, response = np.split(rows, [self.surfaces.n_scores], axis=1)
            return Equations(self.surfaces, scores, response, weights)

        groupings = []
        for folds, count in zip(found.folds, self.dependence.n_clusters, strict=False):
            parts = [select(each.moments, np.array([cell])) for each in folds]
            sizes = np.concatenate([each.weight for each in parts])
            rows = (
                _projected(problem, each.root()[0], each.mean[0], size) / np.sqrt(unit)
                for each, size in zip(parts, sizes, strict=True)
            )
            groupings.append(Folds(tuple(map(equations, rows)), sizes / sizes.sum(), count))
        whole = equations(np.column_stack([problem.features[0], problem.response[0]]))
        fit = estimate(whole, problem.df[0], self.lam, tuple(groupings))
        return Cell(fit, scale, found.products.rest[cell] / unit * near_products(scale[None]))


def _projected(problem: Problem, root: Array, mean: Array, weight: float) -> Array:
    """A root of a fold's cross-products, less the whole cell's regression on fixed columns."""
    count, loadings = problem.centre.shape[1], problem.loadings[0]
    intercept = len(loadings) - count
    origin = np.concatenate([problem.centre[0], loadings[:intercept].sum(0)])
    rows = np.vstack([root, np.sqrt(weight) * (mean - origin)])
    return rows[:, count:] - rows[:, :count] @ loadings[intercept:]
