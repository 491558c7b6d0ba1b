"""A coefficient for each grid point, so that a slope can be as fine as the grid and the data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xfda.numerics.bases.grid import GridBasis, grid_basis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import PointPrior
from xfda.numerics.roots import factor
from xfda.numerics.saved import saved

MAX_POINTS = 2200
"""Beyond this, neighbours share a coefficient. It holds a field spectrometer's 2,151 channels, and
the solver's time, which grows as the cube, is then some seconds."""

FINE_SCALE = 0.008
"""The ladder's next rung below its finest, between that and the grid itself."""

WHITE_SCALE = 0.002
"""White noise has the size of a kernel of this scale, so that λ means the same for all rungs."""


@saved("point_basis")
@dataclass(frozen=True)
class PointBasis:
    """Indicators of runs of points, which begin at `starts` and have these shares of the domain.

    Their prior is a smooth `ladder`, a rung whose factor is `fine`, and white noise.
    """

    starts: Array
    widths: Array
    n_points: int
    ladder: GridBasis
    fine: Array
    white_scale: float = WHITE_SCALE

    @classmethod
    def of(
        cls,
        domain: Domain,
        ladder: Callable[[Domain], GridBasis],
        tolerance: float,
        most: int = MAX_POINTS,
    ) -> "PointBasis":
        """`ladder` makes the smooth basis on the middles of the runs."""
        count = len(domain.points)
        starts = np.arange(min(count, most)) * count // min(count, most)
        middles = np.add.reduceat(domain.points, starts) / np.diff(starts, append=count)
        runs = Domain(middles, domain.periodic)
        fine = grid_basis(runs, (FINE_SCALE,), tolerance)
        widths = np.add.reduceat(domain.weights, starts)
        return cls(starts, widths, count, ladder(runs), fine.functions @ factor(fine.priors[0]))

    @property
    def rank(self) -> int:
        return len(self.starts)

    @property
    def functions(self) -> Array:
        return np.repeat(np.eye(self.rank), np.diff(self.starts, append=self.n_points), axis=0)

    def project(self, values: Array, weights: Array, out: Array) -> None:
        """As in `GridBasis`."""
        if self.rank == self.n_points:
            np.multiply(values, weights, out=out)
        else:
            np.add.reduceat(values * weights, self.starts.astype(int), axis=-1, out=out)

    def prior(self, outer: Array) -> PointPrior:
        white = self.white_scale / np.maximum(self.widths, 1e-12)
        return PointPrior(outer, self.ladder.priors, self.ladder.functions, self.fine, white)
