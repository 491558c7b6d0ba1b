"""Reading a fitted process where new curves were observed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.fpca.conditional import NoisyProcess

REACH = 0.05
"""A process goes on in a straight line for this share of its domain past the training data,
which is about one interval between its knots."""


@dataclass(frozen=True)
class Positions:
    """Where one variable's new values lie.

    Attributes
    ----------
    points
        On the scale of the fit's `domain`; None if they are its own.
    resampling
        Interpolates curves from them onto the domain; None if they are too few for that.
    """

    domain: Domain
    points: Array | None = None
    resampling: Callable[[Array], Array] | None = np.asarray

    def read(self, mean: Array, root: Array) -> tuple[Array, Array]:
        """A mean and a root at the points. The mean is NaN where the fit knows nothing."""
        if self.points is None:
            return mean, root
        live = ~np.isnan(mean)
        knots, values = self.domain.points[live], np.vstack([mean, root]).T[live]
        if self.domain.periodic and live.all():
            within = knots < 1
            knots, values = np.append(knots[within], 1), np.vstack([values[within], values[:1]])
            found = scipy.interpolate.CubicSpline(knots, values, bc_type="periodic")(self.points)
            return found[:, 0], found[:, 1:].T
        spline = scipy.interpolate.CubicSpline(knots, values)
        nearest = np.clip(self.points, knots[0], knots[-1])
        found = spline(nearest) + (self.points - nearest)[:, None] * spline(nearest, 1)
        return np.where(abs(self.points - nearest) <= REACH, found[:, 0], np.nan), found[:, 1:].T


def observed_at(positions: Sequence[Positions], process: NoisyProcess) -> NoisyProcess:
    read = map(Positions.read, positions, process.means, process.roots)
    means, roots = zip(*read, strict=True)
    return NoisyProcess(means, roots, process.noise)
