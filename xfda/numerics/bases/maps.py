"""A grid of two dims, flattened in C order: its weights, patches and smooth functions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy

from xfda.numerics.bases.grid import EXACT, GridBasis, grid_basis
from xfda.numerics.bases.lags import lag_basis
from xfda.numerics.bases.points import MAX_POINTS, PointBasis
from xfda.numerics.bases.quadrature import Domain, WeightedDomain
from xfda.numerics.blocks import Array
from xfda.numerics.saved import saved

LINEAR_SCALES = (0.08, 0.25, 1.0)
GAUSSIAN_SCALES = (0.25, 0.7, 2.0)
FINE_SCALE = 0.035
WHITE_SCALE = 0.015
"""As for curves, in fractions of a side. They are coarser, as a map needs the square of the number
of functions that a curve needs."""

TOLERANCE = 1e-2
"""A product of two functions is left out if no kernel gives it this share of its top variance."""


@saved("map_domain")
@dataclass(frozen=True)
class MapDomain(Domain):
    """The product of two domains. Its `points` are (points, 2).

    Attributes
    ----------
    sides
        The axes' lengths in one unit, where they have one, as on the Earth. Kernels are then round.
    given
        Weights that replace the products of the axes'.
    """

    points: Array = field(init=False)
    periodic: bool = field(init=False, default=False)
    axes: tuple[Domain, ...] = ()
    sides: tuple[float, ...] | None = None
    given: Array | None = None

    def __post_init__(self) -> None:
        places = np.meshgrid(*(axis.points for axis in self.axes), indexing="ij")
        object.__setattr__(self, "points", np.stack(places, axis=-1).reshape(-1, 2))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.points) for axis in self.axes)

    @cached_property
    def weights(self) -> Array:
        return np.kron(*(axis.weights for axis in self.axes)) if self.given is None else self.given

    @property
    def stretch(self) -> Array:
        """Each side in units of the map's size: the root of its area, or for a strip a quarter of
        its length. So the number of smooth functions hardly depends on the shape."""
        sides = np.array(self.sides or (1.0, 1.0))
        return sides / max(math.sqrt(sides.prod()), sides.max() / 4)


@saved("patches")
@dataclass(frozen=True)
class Patches:
    """Rectangles of neighbouring points, each of which a term reads as its weighted mean.

    `members` has, for each axis, the run that each of its points belongs to.
    """

    members: tuple[Array, ...]

    @classmethod
    def of(cls, domain: Domain, most: int = MAX_POINTS) -> "Patches | None":
        """About square, and at most `most` of them. None where the points can stand alone."""
        if not isinstance(domain, MapDomain) or len(domain.points) <= most:
            return None
        shape, stretch = np.array(domain.shape), domain.stretch
        square = np.sqrt(most / stretch.prod()) * stretch
        # An axis with fewer points than that leaves the rest to the other.
        counts = np.minimum(shape, np.maximum(square, most // shape[::-1])).astype(int)
        counts = np.clip(counts, 2, most // 2)
        return cls(tuple(np.arange(n) * count // n for n, count in zip(shape, counts, strict=True)))

    @cached_property
    def index(self) -> Array:
        """The patch of each point."""
        rows, columns = (each.astype(int) for each in self.members)
        return (rows[:, None] * (columns[-1] + 1) + columns).ravel()

    @property
    def size(self) -> int:
        return int(self.index[-1]) + 1

    def domain(self, fine: Domain) -> MapDomain:
        assert isinstance(fine, MapDomain)
        axes = [
            WeightedDomain(
                np.bincount(runs, axis.points) / np.bincount(runs),
                axis.periodic,
                given=np.bincount(runs, axis.weights),
            )
            for runs, axis in zip(self.members, fine.axes, strict=True)
        ]
        return MapDomain(tuple(axes), fine.sides)

    def sums(self, values: Array, weights: Array | None = None) -> Array:
        """Σ weights · values over each patch, along the last axis. The weights broadcast."""
        if weights is not None and weights.size > len(self.index):
            values, weights = values * weights, None
        entries = np.ones(len(self.index)) if weights is None else weights.ravel()
        matrix = scipy.sparse.csr_array((entries, (self.index, np.arange(len(entries)))))
        matrix.eliminate_zeros()
        # One map at a time stays in the cache, and needs no transposed copy.
        sums = [matrix @ row for row in values.reshape(-1, len(entries))]
        return np.reshape(sums, (*values.shape[:-1], self.size))


def map_basis(
    domain: MapDomain,
    scales: Sequence[float],
    *,
    exact: bool = False,
    crossed: bool = False,
    first_lag: int | None = None,
) -> GridBasis:
    """For Gaussian kernels, each the product of one along each axis.

    With `crossed`, each scale along one axis meets each along the other. With `first_lag`, the
    first axis holds lags, and has their kernels.
    """
    tolerance = EXACT if exact else TOLERANCE
    first, second = (
        grid_basis(axis, [scale / stretch for scale in scales], tolerance)
        for axis, stretch in zip(domain.axes, domain.stretch, strict=True)
    )
    if first_lag is not None:
        first, crossed = (
            lag_basis(first_lag + np.arange(domain.shape[0]), scales[:1], tolerance),
            True,
        )
    pairs = list(
        itertools.product(first.priors, second.priors)
        if crossed
        else zip(first.priors, second.priors, strict=True)
    )
    variances = np.array([np.outer(np.diag(p), np.diag(q)) for p, q in pairs])
    i, j = np.nonzero((variances > tolerance * variances.max((1, 2), keepdims=True)).any(0))
    functions = (first.functions[:, None, i] * second.functions[:, j]).reshape(-1, len(i))
    # Each axis brings a factor φ(0), of which the kernel has one.
    priors = [p[np.ix_(i, i)] * q[np.ix_(j, j)] * math.sqrt(2 * math.pi) for p, q in pairs]
    return GridBasis(functions, np.array(priors))


def point_basis(domain: MapDomain, first_lag: int | None) -> PointBasis:
    """A coefficient for each point. A section's axes may differ in how smooth it is along them."""
    ladder = map_basis(domain, LINEAR_SCALES, crossed=domain.sides is None, first_lag=first_lag)
    fine, count = map_basis(domain, [FINE_SCALE]), len(domain.points)
    # The functions of a single kernel are its eigenfunctions, so its prior is diagonal.
    root = fine.functions * np.sqrt(np.diag(fine.priors[0]))
    white = WHITE_SCALE**2 * math.sqrt(2 * math.pi) / domain.stretch.prod()
    return PointBasis(np.arange(count), domain.weights, count, ladder, root, white)
