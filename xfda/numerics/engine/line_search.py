"""The path of Newton's steps. One that does harm is halved, though the prior may have changed."""

from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.coefficients import coefficients_of
from xfda.numerics.engine.passes import Training
from xfda.numerics.engine.solver import Solution
from xfda.numerics.engine.working import WorkingProblem
from xfda.numerics.moments import Moments

MAX_HALVINGS = 10
"""A thousandth of a step that still does harm is lost in rounding, and is taken."""
TUNING_SLACK = 0.1
"""While the prior or the loss still changes, only a rise in the deviance by this share counts."""


@dataclass(frozen=True)
class Point:
    """Coefficients, those of any levels last, and their `penalty_gradient`.

    Both are linear along a step.
    """

    coefficients: Array
    penalty_gradient: Array

    @classmethod
    def of(
        cls, solution: Solution, working: WorkingProblem, coefficients: Array | None = None
    ) -> "Point":
        """The coefficients are the solution's, unless given."""
        coefficients = coefficients_of(solution) if coefficients is None else coefficients
        unpenalised = coefficients.shape[1] - solution.penalty_gradient.shape[1]
        gradient = np.pad(solution.penalty_gradient, ((0, 0), (unpenalised, 0)))
        if working.levels is None:
            return cls(coefficients, gradient)
        effects, own = working.levels.effects(coefficients)
        return cls(np.c_[coefficients, effects], np.c_[gradient, own / working.unit[:, None]])

    def applied_to(self, training: Training) -> Training:
        coefficients, effects = np.split(self.coefficients, [1 + training.design.n_columns], axis=1)
        return replace(training, coefficients=coefficients, effects=effects)

    def penalty_of_levels(self, training: Training) -> Array:
        own = slice(1 + training.design.n_columns, None)
        return np.vecdot(self.coefficients[:, own], self.penalty_gradient[:, own])

    def distance(self, other: "Point", working: WorkingProblem, moments: Moments) -> Array:
        """The root mean square difference in the linear predictor, under these moments."""
        step = other.coefficients - self.coefficients
        step, effects = np.split(step, [moments.mean.shape[1]], axis=1)
        shift, squares = (
            (0, 0) if working.levels is None else working.levels.beside_rows(step, effects)
        )
        slopes = step[:, 1:]
        mean = step[:, 0] + shift + np.vecdot(moments.mean[:, :-1], slopes)
        rows = np.vecdot(np.matvec(moments.cross[:, :-1, :-1], slopes), slopes)
        return np.sqrt(mean**2 + squares + np.maximum(ratio(rows, moments.weight), 0))

    def towards(self, other: "Point", share: Array) -> "Point":
        """Each cell's `share` of the way."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Point(*((1 - share[:, None]) * a + share[:, None] * b for a, b in pairs))

    def penalty_saved(self, target: "Point") -> Array:
        """How much less the target's penalty γ′Qγ is than this point's, under the target's Q.

        For a step δ it is δ′Qδ − 2δ′Qγ. The first part is exact if the prior has not changed.
        """
        step, gradient = target.coefficients - self.coefficients, target.penalty_gradient
        squared = np.maximum(np.vecdot(step, gradient - self.penalty_gradient), 0)
        return squared - 2 * np.vecdot(step, gradient)


@dataclass(frozen=True)
class Path:
    """Where each cell stands, and the last point it accepted, with that point's `deviance`.

    A step is halved if the deviance rises by more than the penalty that it has `saved`.
    """

    point: Point
    accepted: Point
    deviance: Array
    saved: Array
    halvings: Array

    @classmethod
    def starting_at(cls, point: Point) -> "Path":
        zeros = np.zeros(len(point.coefficients))
        return cls(point, point, zeros + np.inf, zeros, zeros)

    def overshot(self, deviance: Array) -> Array:
        harm = deviance > self.deviance + self.saved / 2**self.halvings
        return harm & (self.halvings < MAX_HALVINGS)

    def advance(self, target: Point, deviance: Array, held: Array, done: Array) -> "Path":
        back = self.overshot(deviance)
        slack = np.where(held, 1e-7, TUNING_SLACK) * abs(deviance)
        halved = self.point.towards(self.accepted, back / 2)
        return Path(
            halved.towards(target, 1.0 * (~back & ~done)),
            self.point.towards(self.accepted, 1.0 * back),
            np.where(back, self.deviance, deviance + slack),
            np.where(back, self.saved, self.point.penalty_saved(target) * ~done),
            np.where(back, self.halvings + 1, 0),
        )
