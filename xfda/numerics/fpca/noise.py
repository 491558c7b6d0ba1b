"""White noise in complete curves: how much there is, and the covariance without it."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.bases.splines import Modes
from xfda.numerics.blocks import Array
from xfda.numerics.curves.smoothing import SumsOfSquares, gcv_penalty

FEWEST_POINTS = 10
"""On fewer, noise cannot be told from the curves' shape."""

MARGIN = 1.5
"""Over the largest eigenvalue that noise has in the limit, for its scatter in small samples."""


def nugget(root: Array) -> float:
    """The variance of white noise: the variogram at one, two and three steps, continued to zero.

    The parabola through them finds none in smooth curves, nor in Brownian motion.
    """
    if root.shape[1] < FEWEST_POINTS:
        return 0.0
    starts = root.shape[1] - 3
    steps = (root[:, lag : lag + starts] - root[:, :starts] for lag in (1, 2, 3))
    variogram = np.array([squared_norm(each).sum() / (2 * starts) for each in steps])
    return max(float(variogram @ [3, -3, 1]), 0.0)


def largest_of_noise(largest: float, total: float, n_curves: int) -> float:
    """A bound on the sample eigenvalues of noise whose own have this largest and this total.

    For equal ones it is the edge of the Marchenko-Pastur law, σ² (1 + √(p / n))².
    """
    return float(MARGIN * (np.sqrt(largest) + np.sqrt(total / (n_curves - 1))) ** 2)


def is_white(root: Array, n_curves: int) -> bool:
    """Whether no pattern stands out in a covariance, whatever its variance at each point."""
    rows = ratio(root, np.linalg.norm(root, axis=0))
    largest = np.linalg.eigvalsh(rows @ rows.T)[-1]
    # What a smoother leaves lacks the low frequencies, up to half of all, which doubles the others.
    return bool(largest <= largest_of_noise(2, root.shape[1], n_curves))


@dataclass(frozen=True)
class Smoothed:
    """A covariance's root as GCV smooths it, and the share of white noise that stays in it."""

    root: Array
    passed: float

    @classmethod
    def of(cls, modes: Modes, root: Array) -> "Smoothed":
        kept = modes.kept(gcv_penalty([SumsOfSquares.of(modes, root)]))
        return cls(root @ modes.values * kept @ modes.values.T, kept @ kept / root.shape[1])
