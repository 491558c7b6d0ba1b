"""The passes over sparse curves. A sample is a subject, and a point that it has is a visit."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import cross_products, ratio, squared_norm
from xfda.numerics.blocks import Array, Block, Totals
from xfda.numerics.concurrent.columns import centred_columns
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.concurrent.sparse.expansion import Expansion
from xfda.numerics.engine.coefficients import uncentring
from xfda.numerics.inference.meat import Products, Scores

N_POWERS = 3
"""Of a subject's leverage H, in the series for (I − H)^(−1/2). At H = ½ it is then 3% short."""

N_SHAPES = 2
"""A trend and a bend. With a level, they tell which subjects an estimate rests on."""


@dataclass(frozen=True)
class Visits:
    """A block's subjects. Values are centred, times the root of the weight, and 0 off the visits.

    `columns` are (cells, subjects, columns, points), the constant included, and `response` and
    `constant` (cells, subjects, points). `count` and `weight` are (cells, subjects).
    """

    columns: Array
    response: Array
    constant: Array
    count: Array
    weight: Array

    @classmethod
    def of(cls, overall: Pointwise, block: Block) -> "Visits":
        (*predictors, response), weights = centred_columns(block, overall)
        root = np.broadcast_to(1.0 if weights is None else np.sqrt(weights), response.shape)
        columns = np.stack([root] * overall.intercept + [root * each for each in predictors], 2)
        count = np.count_nonzero(root, axis=-1)
        return cls(columns, root * response, root, count, ratio(squared_norm(root), count))

    def fitted(self, curves: Array) -> Array:
        """For (cells, subjects or 1, columns, points) coefficients."""
        return np.einsum("cnkt,cnkt->cnt", *np.broadcast_arrays(self.columns, curves))

    def shared(self, correlation: Array) -> Array:
        """c in the inverse I − c 11′ of a subject's correlations, up to a factor."""
        return correlation[:, None] / (1 + (self.count - 1) * correlation[:, None])


@dataclass(frozen=True)
class Shared(Totals):
    """What a level that a subject's visits share takes from the normal equations."""

    gram: Array
    right: Array


@dataclass(frozen=True)
class Pairs(Totals):
    """Over all pairs of a subject's visits: the residuals' products, their mean squares."""

    products: Array
    squares: Array


@dataclass(frozen=True)
class Shares(Totals):
    """Σ v and Σ v², (cells, estimates, points), v being a subject's share in the variance.

    `level` is the part of Σ v that comes from the subjects' levels.
    """

    level: Array
    shares: Array
    squared: Array

    @property
    def df(self) -> Array:
        """The effective number of subjects, less one."""
        return np.maximum(ratio(self.shares**2, self.squared) - 1, 0)


@dataclass(frozen=True)
class Estimate:
    """A fit, as the passes need it.

    Attributes
    ----------
    overall
        The regression of all visits together, with coefficients that do not vary.
    correlation
        (cells,): that between a subject's visits, by which the fit is weighted; 0 for none.
    weights, inverse, unknowns
        The smoothing weights, and what they give for the penalised normal equations.
    """

    expansion: Expansion
    overall: Pointwise
    correlation: Array
    weights: Array
    inverse: Array
    unknowns: Array

    @property
    def raw(self) -> Array:
        """From coefficients on the centred columns to those on the columns as given."""
        return uncentring(self.overall.centre[:-1, :, 0].T, self.overall.intercept)

    def pairs(self, block: Block) -> Pairs:
        visits = Visits.of(self.overall, block)
        residuals = self._residuals(visits)
        squares = squared_norm(residuals)
        products = residuals.sum(-1) ** 2 - squares
        return Pairs(products.sum(-1), np.vecdot(squares, visits.count - 1))

    def shared(self, block: Block) -> Shared:
        visits = Visits.of(self.overall, block)
        root = np.sqrt(visits.shared(self.correlation))
        rows = self.expansion.totals(visits.columns) * root[..., None]
        totals = visits.response.sum(-1) * root
        return Shared(rows.mT @ rows, np.vecmat(totals, rows))

    def shares(self, rows: Array, correlation: Array, block: Block) -> Shares:
        """In (cells, estimates, columns) `rows` times the coefficients, if each subject's errors
        were a level, with the share `correlation`, and a few smooth shapes."""
        visits = Visits.of(self.overall, block)
        seen, modes = np.sign(visits.constant), self.expansion.modes

        def moved(errors: Array) -> Array:
            curves = self.expansion.curves(self._totals(visits, errors) @ self.inverse)
            return (rows[:, None] @ curves) ** 2

        shares = moved(seen) * correlation[:, None, None, None]
        level, rest = shares.sum(1), (1 - correlation[:, None, None, None]) * len(modes) / N_SHAPES
        for shape in modes.T[1 : 1 + N_SHAPES]:
            shares += rest * moved(seen * shape)
        return Shares(level, shares.sum(1), (shares**2).sum(1))

    def scores(self, block: Block) -> Scores:
        """Each subject's score, corrected for its own leverage as in CR2.

        Its mean row in the `overall` regression tells the sandwich what its cluster adds to that.
        """
        visits = Visits.of(self.overall, block)
        residuals = self._residuals(visits)
        scores = term = self._totals(visits, residuals)
        for power in range(1, 1 + N_POWERS):
            fitted = visits.fitted(self.expansion.curves(term @ self.inverse))
            term = self._totals(visits, fitted) * (1 - 0.5 / power)
            scores = scores + term
        scale = ratio(1, np.sqrt(visits.count))
        rows = visits.columns.sum(-1) * scale[..., None] @ self.overall.whitener[:, 0]
        # The sandwich divides by this again.
        scores *= np.sqrt(np.maximum(1 - squared_norm(rows), 0))[..., None]
        return Scores(rows, residuals.sum(-1) * scale, np.sqrt(visits.weight), (scores,))

    def _residuals(self, visits: Visits) -> Array:
        return visits.response - visits.fitted(self.expansion.curves(self.unknowns)[:, None])

    def _totals(self, visits: Visits, values: Array) -> Array:
        """Z′ W values for each subject, W being the inverse of its visits' correlations."""
        if self.correlation.any():
            values = values - (visits.shared(self.correlation) * values.sum(-1))[..., None]
        return self.expansion.totals(visits.columns * values[:, :, None])


def products_of(_: Array, scores: Array) -> Products:
    return Products(matrix=cross_products(scores))
