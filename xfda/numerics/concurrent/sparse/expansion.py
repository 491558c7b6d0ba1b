"""Coefficient curves as penalised splines: the varying-coefficient model (Hastie and Tibshirani).

The unknowns of a cell are one vector, with all the modes of one column before those of the next.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.bases.splines import SplineBasis
from xfda.numerics.blocks import Array
from xfda.numerics.concurrent.noise import pooled

N_KNOTS = 8, 40
"""The fewest and the most. Between them, as many as keep a cell to `USUAL_UNKNOWNS`."""

USUAL_UNKNOWNS = 600
"""Tuning inverts a matrix of this order some dozens of times, in about two seconds."""

N_UPDATES = 20
"""Of the smoothing weights. A fixed number keeps them a smooth function of the data."""

VAGUE = 1e-8
"""The prior precision of a straight line, relative to the data's: it only keeps a system
definite, and gives a line that the data leaves open an error to match."""


@dataclass(frozen=True)
class Expansion:
    """(points, modes) splines, orthonormal on the grid, and the ∫ β″² of each."""

    modes: Array
    roughness: Array

    @classmethod
    def of(cls, domain: Domain, n_columns: int) -> "Expansion":
        n_knots = int(np.clip(USUAL_UNKNOWNS // n_columns, *N_KNOTS))
        modes = SplineBasis.of(domain, n_knots=n_knots).modes()
        return cls(modes.values, modes.roughness)

    @property
    def size(self) -> int:
        return len(self.roughness)

    def curves(self, unknowns: Array) -> Array:
        """From (..., unknowns) to (..., columns, points)."""
        curves = unknowns.reshape(-1, self.size) @ self.modes.T
        return curves.reshape(*unknowns.shape[:-1], -1, len(self.modes))

    def totals(self, curves: Array) -> Array:
        """The transpose of `curves`."""
        totals = curves.reshape(-1, len(self.modes)) @ self.modes
        return totals.reshape(*curves.shape[:-2], curves.shape[-2] * self.size)

    def gram(self, blocks: Array) -> Array:
        """Σ_t blocks(t) ⊗ b(t) b(t)′, for (cells, points or 1, columns, columns) blocks."""
        (cells, _, k, _), size = blocks.shape, self.size
        blocks = np.broadcast_to(blocks, (cells, len(self.modes), k, k)).reshape(cells, -1, k * k)
        gram = (blocks.mT @ self._pairs(0)).reshape(cells, k, k, size, size)
        return gram.swapaxes(2, 3).reshape(cells, k * size, k * size)

    def blocks(self, matrix: Array, lag: int = 0) -> Array:
        """(cells, points, columns, columns): a covariance of the unknowns, at t and t − lag."""
        cells, k, size = len(matrix), matrix.shape[-1] // self.size, self.size
        flat = matrix.reshape(cells, k, size, k, size).swapaxes(2, 3).reshape(cells, k * k, -1)
        return (self._pairs(lag) @ flat.mT).reshape(cells, -1, k, k)

    def _pairs(self, lag: int) -> Array:
        before = np.pad(self.modes, ((lag, 0), (0, 0)))[: len(self.modes)]
        return (self.modes[:, :, None] * before[:, None]).reshape(len(before), -1)


@dataclass(frozen=True)
class Equations:
    """The normal equations (gram + prior + smoothing) γ = right, in each cell.

    Attributes
    ----------
    squares
        The response's sum of squares.
    prior
        The precision of the penalised terms.
    groups
        The sizes of runs of columns that share a smoothing weight.
    """

    expansion: Expansion
    gram: Array
    right: Array
    squares: Array
    prior: Array
    groups: list[int]

    @cached_property
    def units(self) -> Array:
        """(cells, columns): the information at a typical point. Weights are relative to it."""
        means = self._by_column(diagonal(self.gram)).mean(-1)
        means = pooled(means, self.groups) / np.repeat(self.groups, self.groups)
        return np.where(means > 0, means, 1)

    def weight_for(self, n_bends: int) -> float:
        """The smoothing weight that halves the mode with so many bends."""
        rough = self.expansion.roughness[self.expansion.roughness > 0]
        return float(1 / rough[min(n_bends, len(rough)) - 1]) if len(rough) else 1.0

    def smoothing(self, weights: Array) -> Array:
        """The diagonal of the penalty, for (cells, columns) weights."""
        relative = np.maximum(weights[..., None] * self.expansion.roughness, VAGUE)
        return (self.units[..., None] * relative).reshape(len(weights), -1)

    def inverse(self, weights: Array, ridge: Array | float = 0.0) -> Array:
        system = self.gram + self.prior + ridge
        diagonal(system)[...] += self.smoothing(weights)
        # Units may differ by any factor, which must not steer the pivoting.
        scale = np.sqrt(diagonal(system))[..., None]
        return np.linalg.inv(system / (scale * scale.mT)) / (scale * scale.mT)

    def tuned(self, count: Array, meat: Array | None = None) -> tuple[Array, Array]:
        """Each column's smoothing weight, and the variance c of the noise that it was tuned for.

        REML's weight is c · edf / ∫ β″² (Schall 1991). Given the `meat`, the covariance of `right`,
        c is how rough noise makes the estimate, over how rough independent errors of variance 1
        would. Without it, c is the variance of the `count` residuals.
        """
        roughness = self.expansion.roughness
        limits = self.weight_for(len(roughness)) / 100, self.weight_for(1) * 100
        weights = np.full(self.units.shape, self.weight_for(4))

        def total(values: Array, factors: Array) -> Array:
            return pooled(self._by_column(values) @ factors, self.groups)

        for _ in range(N_UPDATES):
            inverse = self.inverse(weights)
            unknowns, hat = np.matvec(inverse, self.right), inverse @ self.gram
            if meat is None:
                explained = np.vecdot(unknowns, 2 * self.right - np.matvec(self.gram, unknowns))
                df = np.maximum(count - diagonal(hat).sum(-1), 1)
                noise = (np.maximum(self.squares - explained, 0) / df)[:, None]
            else:
                actual, unit = (np.vecdot(each, inverse) for each in (inverse @ meat, hat))
                noise = ratio(total(actual, roughness), total(unit, roughness))
            edf, bends = total(diagonal(hat), roughness > 0), total(unknowns**2, roughness)
            weights = np.clip(ratio(noise * edf, bends * self.units, np.inf), *limits)
        return weights, np.broadcast_to(noise, weights.shape)

    def pull(self, weights: Array, tuned: Array, noise: Array) -> Array:
        """The mean square of the penalty times the true unknowns, under the `tuned` prior."""
        squares = self.smoothing(weights) ** 2 / self.smoothing(tuned)
        return squares * np.repeat(noise, self.expansion.size, axis=-1)

    def _by_column(self, values: Array) -> Array:
        return values.reshape(len(values), -1, self.expansion.size)
