"""A kernel as features and a prior: Σ = Φ P Φ′, with Φ_i,(b,a) = Σ_k w_k u_a(t_k) v_b(X_i(t_k))."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from xfda.kernels import Gaussian, Kernel, Linear
from xfda.numerics.arrays import slices, weighted_sum
from xfda.numerics.bases import maps
from xfda.numerics.bases.grid import GridBasis, grid_basis
from xfda.numerics.bases.lags import lag_basis
from xfda.numerics.bases.maps import MapDomain, Patches
from xfda.numerics.bases.points import MAX_POINTS, PointBasis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.bases.values import Bumps, Chebyshev, Identity, ValueBasis
from xfda.numerics.blocks import Array, Totals
from xfda.numerics.engine.priors import TensorPrior
from xfda.numerics.roots import factor
from xfda.numerics.saved import saved
from xfda.numerics.screening.extent import Extent

MAX_FEATURES = 4000
"""The solver's matrices then take 128 MB each, and its eigendecomposition ten seconds."""

LINEAR_GRID_SCALES = (0.025, 0.08, 0.3, 1.5)
GAUSSIAN_GRID_SCALES = (0.1, 0.4, 2.0)
"""In fractions of the domain. Weighted sums of rungs a factor of four apart fill the steps."""
VALUE_SCALES = (0.2, 0.6, 3.0)
"""In half-widths of the bulk of the values."""
DEGREE = 11
"""Polynomials up to this degree hold 97% of the variance of the finest value scale."""
LAG_DEGREE = 15
"""A long series shows more of the shape, such as the bend at the bottom of a J. One prior for all
shapes then beats three, as there are fewer weights for chance to mislead."""
LEAN_POINTS, LEAN_DEGREE, LEAN_GRID_SCALES = 40, 7, (0.2, 0.6, 2.0)
"""About a third of the usual features, and so a twentieth of the solver's work."""
LADDER_TOLERANCE = 1e-2
"""A tuned kernel is no one's exact formula, so its basis can stop long before `EXACT`."""

_CACHE_VALUES = 2**15
"""The few arrays of this many values that a recurrence needs fit in a core's own cache."""
_ONE = np.ones((1, 1, 1))


@dataclass(frozen=True)
class FunctionSums(Totals):
    """At each (cell, point), sums over the samples, weighted by sample and by quadrature.

    They are of 1, of each function of the value, and of the indicators of z < −1 and z > 1.
    """

    weight: Array
    functions: Array
    clipped: Array


@saved("tensor_basis")
@dataclass(frozen=True)
class Part:
    """A tensor product of functions of the value and functions on the grid."""

    values: ValueBasis
    grid: GridBasis | PointBasis
    value_priors: Array

    @property
    def size(self) -> int:
        return self.values.size * self.grid.rank

    @cached_property
    def prior(self) -> TensorPrior:
        return self.grid.prior(self.value_priors)


@saved("curve_basis")
@dataclass(frozen=True)
class CurveBasis:
    """The features of one curve, as functions of z = (x − centre) / scale."""

    parts: tuple[Part, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def n_functions(self) -> int:
        """The number of functions of the value, over all parts."""
        return sum(part.values.size for part in self.parts)

    def functions(self, z: Array) -> Iterator[Array]:
        for part in self.parts:
            yield from part.values.functions(z)

    def features(
        self,
        values: Array,
        scaling: Array,
        quadrature: Array,
        out: Array,
        weights: Array | None = None,
    ) -> FunctionSums:
        """Write the features of finite (cells, samples, points) values into `out`.

        `scaling` is (cells, 2): centre and scale. `quadrature` broadcasts to the values. The sums
        are zero unless the samples' `weights` are given.
        """
        cells, samples, points = values.shape
        # Weights that all samples share are cheapest within the grid's functions.
        shared, own = (quadrature, None) if quadrature.shape[1] == 1 else (_ONE, quadrature)
        grids = [part.grid for part in self.parts for _ in range(part.values.size)]
        columns = slices([grid.rank for grid in grids])
        functions, clipped = (np.zeros((k, cells, points)) for k in (self.n_functions, 2))
        centre, scale = scaling.T[..., None, None]
        step = max(_CACHE_VALUES // (cells * points), 64)
        for start in range(0, samples, step):
            rows = slice(start, start + step)
            z = (values[:, rows] - centre) * (1 / scale)
            for k, function in enumerate(self.functions(z)):
                function = function if own is None else function * own[:, rows]
                grids[k].project(function, shared, out[:, rows, columns[k]])
                if weights is not None:
                    functions[k] += weighted_sum(weights[:, rows], function)
            if weights is not None and self.clips and (z.min() < -1 or z.max() > 1):
                for total, beyond in zip(clipped, (z < -1, z > 1), strict=True):
                    beyond = beyond if own is None else beyond * own[:, rows]
                    total += weighted_sum(weights[:, rows], beyond)
        weight = np.zeros((cells, points))
        if weights is not None:
            weight += weights.sum(1, keepdims=True) if own is None else weighted_sum(weights, own)
        return FunctionSums(
            weight * shared[:, 0],
            *(np.moveaxis(s, 0, -1) * shared.mT for s in (functions, clipped)),
        )

    @cached_property
    def spans(self) -> tuple[Array, Array]:
        """Factors of smooth priors for the linear effects, and for the nonlinear ones."""
        first, last = self.parts[0], self.parts[-1]
        linear = np.kron(first.values.line()[:, None], first.prior.smooth_span())
        linear = np.pad(linear, ((0, self.size - first.size), (0, 0)))
        if isinstance(last.values, Identity):
            return linear, linear[:, :0]
        # Tests look at a few directions, which seven shapes by four along the grid amply hold.
        values = factor(last.value_priors.mean(0))[:, :7]
        if isinstance(last.values, Bumps):
            # Coefficients that are a polynomial in the bump's centre give a polynomial in z.
            values = chebvander(np.linspace(-1, 1, last.values.size), 6)
        curved = np.kron(values, last.prior.smooth_span()[:, :4])
        return linear, np.pad(curved, ((self.size - last.size, 0), (0, 0)))

    @property
    def clips(self) -> bool:
        return any(isinstance(part.values, Chebyshev) for part in self.parts)


def is_crowded(n_curves: int, n_samples: int) -> bool:
    """Whether curves should be lean. The solver's time grows as the cube of the fewer of features
    and samples, and under a thousand samples for each curve cannot use all their features."""
    return n_curves >= 5 and 500 < n_samples < 1000 * n_curves


def is_explicit(kernel: Kernel) -> bool:
    """Whether every scale is given."""
    return kernel is not None and None not in vars(kernel).values()


def has_value_scale(kernel: Kernel) -> bool:
    """Whether the basis has to be sized from the range of the data."""
    return isinstance(kernel, Gaussian) and kernel.value_scale is not None


def curve_basis(
    kernel: Kernel,
    domain: Domain,
    name: str,
    centred: bool,
    value_range: float = 0.0,
    *,
    first_lag: int | None = None,
    lean: bool = False,
) -> CurveBasis:
    """The basis for a kernel. `value_range` is needed if it has a value scale.

    With `centred`, an intercept absorbs functions of t alone. With `first_lag`, t is a lag.
    A `lean` one has fewer features, where its scales are tuned.
    """
    if isinstance(domain, MapDomain):
        patches = Patches.of(domain)
        domain = patches.domain(domain) if patches else domain
        return _built(kernel, domain, name, centred, value_range, first_lag, lean)
    points = domain.points.astype(float).tobytes()
    return _cached(kernel, points, domain.periodic, name, centred, value_range, first_lag, lean)


@lru_cache(maxsize=4)
def _cached(kernel: Kernel, points: bytes, periodic: bool, *settings: Any) -> CurveBasis:
    """A basis and its priors' factors take a fifth of a small fit, and loops refit one grid."""
    return _built(kernel, Domain(np.frombuffer(points), periodic), *settings)


def _built(
    kernel: Kernel,
    domain: Domain,
    name: str,
    centred: bool,
    value_range: float,
    first_lag: int | None,
    lean: bool,
) -> CurveBasis:
    scale = None if kernel is None else kernel.grid_scale

    def on_grid(ladder: tuple[float, ...], own: Domain = domain) -> GridBasis:
        if isinstance(own, MapDomain):
            if scale is not None:
                return maps.map_basis(own, [scale], exact=True)
            return maps.map_basis(own, maps.GAUSSIAN_SCALES[: len(ladder)], first_lag=first_lag)
        if scale is not None:
            return grid_basis(own, [scale])
        if first_lag is None:
            return grid_basis(own, ladder, LADDER_TOLERANCE)
        lags = first_lag + np.round(own.points * (len(domain.points) - 1), 6)
        return lag_basis(lags, ladder, LADDER_TOLERANCE)

    parts = []
    if not isinstance(kernel, Gaussian):
        ladder = partial(on_grid, LINEAR_GRID_SCALES)
        slope: GridBasis | PointBasis
        if scale is not None:
            slope = ladder()
        elif isinstance(domain, MapDomain):
            slope = maps.point_basis(domain, first_lag)
        else:
            most = LEAN_POINTS if lean else MAX_POINTS
            slope = PointBasis.of(domain, ladder, LADDER_TOLERANCE, most)
        parts.append(Part(Identity(), slope, np.ones((1, 1, 1))))
    if isinstance(kernel, Gaussian) and kernel.value_scale is not None:
        half = value_range / (2 * kernel.value_scale)
        bumps, grid = Bumps.covering(-half, half), on_grid(GAUSSIAN_GRID_SCALES)
        check_rank(bumps.size * grid.rank, kernel, name, value_range)
        parts.append(Part(bumps, grid, np.eye(bumps.size)[None]))
    elif kernel is None and first_lag is not None:
        polynomials, grid = Chebyshev(int(centred), LAG_DEGREE), on_grid(GAUSSIAN_GRID_SCALES[:1])
        parts.append(Part(polynomials, grid, polynomials.spline_prior()[None]))
    elif not isinstance(kernel, Linear):
        # With an intercept, the constant polynomial adds nothing.
        polynomials = Chebyshev(int(centred), LEAN_DEGREE if lean else DEGREE)
        grid = on_grid(LEAN_GRID_SCALES if lean else GAUSSIAN_GRID_SCALES)
        check_rank(polynomials.size * grid.rank, kernel, name, None)
        priors = polynomials.priors(VALUE_SCALES)
        if kernel is None:
            # The widest Gaussian is nearly a line, which the linear part supplies. Without that
            # line it stands for gentle curvature, with a weight of its own.
            curved = 1 - polynomials.line()
            priors[-1] *= np.outer(curved, curved)
        parts.append(Part(polynomials, grid, priors))
    return CurveBasis(tuple(parts))


def check_rank(rank: int, kernel: Kernel, name: str, value_range: float | None) -> None:
    if rank > MAX_FEATURES:
        span = "" if value_range is None else f", whose values span {value_range:.3g},"
        raise ValueError(
            f"{kernel} on {name!r}{span} has rank {rank:,}, and the limit is {MAX_FEATURES:,}. Use "
            "a larger value_scale or grid_scale, remove outliers, or use the default kernel."
        )


def value_scaling(kernel: Kernel, extent: Extent, centred: bool) -> Array:
    """The (cells, 2) centre and scale that turn a curve's values into z."""
    low, high = (extent.limits if has_value_scale(kernel) else extent.bulk).T
    centre = (low + high) / 2
    if isinstance(kernel, Linear):
        # Centring changes x·x′ only by what an intercept absorbs.
        return np.stack([centre * centred, np.ones_like(centre)], axis=-1)
    if kernel is not None and kernel.value_scale is not None:
        return np.stack([centre, np.full_like(centre, kernel.value_scale)], axis=-1)
    # The margin leaves new curves some room before the Gaussian part goes flat.
    return np.stack([centre, np.where(high > low, 0.55 * (high - low), 1.0)], axis=-1)
