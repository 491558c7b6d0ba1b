"""A curve's grid: its coordinate as ascending numbers, and how other grids relate to it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named, plain_labels
from xfda.inputs.leap_days import Year
from xfda.inputs.times import Clock, Duration, as_length, is_dates, is_times, recoded
from xfda.inputs.units import check_units, units_in
from xfda.inputs.values import Resampling
from xfda.numerics.bases.quadrature import Domain, WeightedDomain
from xfda.numerics.blocks import Array
from xfda.numerics.interpolation import Interpolation

_FLOAT32_ROUNDING = 2 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class Grid:
    """A grid dim.

    Attributes
    ----------
    coordinate
        The user's labels, or None if the dim has none and is taken to be 0, 1, 2, ...
    numbers
        The labels as float64, in the user's order.
    weights
        Of the ascending points, in `weight_units`, if they replace the trapezoid rule's.
    """

    dim: Hashable
    coordinate: xr.Variable | None
    numbers: Array
    units: str | None = None
    clock: Clock | None = None
    period: float | None = None
    weights: Array | None = None
    weight_units: str | None = None

    @classmethod
    def of(cls, curve: Named, dim: Hashable, period: Duration | None = None) -> "Grid":
        grid = _read(curve, dim, None)
        if period is None:
            return grid
        length = as_length(period, grid.clock, "period")
        if not grid.length - grid.tolerance <= length < np.inf:
            raise ValueError(
                f"period={length:g} is shorter than the grid of {curve.name!r}, which spans "
                f"{grid.length:g} along {dim!r}. Give the length of one whole cycle."
            )
        return replace(grid, period=max(length, grid.length))

    @property
    def axes(self) -> tuple["Grid", ...]:
        """Itself, or the two grids that a map is the product of."""
        return (self,)

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return tuple(axis.dim for axis in self.axes)

    @property
    def measure_units(self) -> tuple[str | None, ...]:
        """Their product is what an integral over the grid adds to the units."""
        return (self.units if self.weights is None else self.weight_units,)

    @property
    def size(self) -> int:
        return len(self.numbers)

    @cached_property
    def order(self) -> Array:
        return np.argsort(self.numbers)

    @cached_property
    def positions(self) -> Array:
        """The numbers, ascending."""
        return self.numbers[self.order]

    @property
    def length(self) -> float:
        """The length of the domain in the coordinate's units."""
        return float(self.period or self.positions[-1] - self.positions[0])

    @cached_property
    def domain(self) -> Domain:
        points, periodic = (self.positions - self.positions[0]) / self.length, bool(self.period)
        if self.weights is None:
            return Domain(points, periodic)
        return WeightedDomain(points, periodic, given=self.weights / self.length)

    @cached_property
    def sorting(self) -> Resampling | None:
        """From the user's order to the ascending one; None if they are the same."""
        return None if (np.diff(self.numbers) > 0).all() else Resampling(self.order)

    def unsorted(self, values: Array, axis: int = -1) -> Array:
        """From the ascending order to the user's."""
        if self.sorting is None:
            return values
        take = partial(np.take, indices=np.argsort(self.order), axis=axis)
        if isinstance(values, np.ndarray):
            return take(values)
        return values.rechunk({axis: -1}).map_blocks(
            take, meta=np.empty((0,) * values.ndim, values.dtype)
        )

    @cached_property
    def tolerance(self) -> float:
        """How far a point may move, as float32 moves it, and still be the same point."""
        rounding = _FLOAT32_ROUNDING * np.abs(self.numbers).max()
        # Capped at a tenth of a step, so that no point is ever taken for its neighbour.
        return float(min(rounding, 0.1 * np.diff(self.positions).min(initial=np.inf)))

    def seen_in(self, curve: Named, fewest: int = 2) -> "Grid":
        """The grid that another curve has along this dim, in this grid's terms."""
        if self.dim not in curve.dims:
            raise ValueError(
                f"{curve.name!r} lacks its grid dim {self.dim!r}; its dims are "
                f"{list(curve.dims)}. Rename the grid dim to {self.dim!r}."
            )
        if self.coordinate is None or self.dim not in curve.array.coords:
            if curve.array.sizes[self.dim] != self.size:
                raise ValueError(
                    f"{curve.name!r} has {curve.array.sizes[self.dim]} grid points along "
                    f"{self.dim!r} where {self.size} are expected. To interpolate between grids, "
                    "both need a coordinate."
                )
            return replace(self, coordinate=curve.array.coords.variables.get(self.dim))
        if self.clock is None and " since " in (self.units or ""):
            labels = curve.array.coords.variables[self.dim]
            if is_dates(labels):  # A fit on undecoded dates shows decoded ones once reopened.
                numbers = recoded(labels, str(self.units), self.dim)
                curve = replace(curve, array=curve.array.assign_coords({self.dim: numbers}))
        other = _read(curve, self.dim, self.clock, min(fewest, self.size))
        if (other.clock is None) != (self.clock is None):
            raise ValueError(
                f"The grid {self.dim!r} of {curve.name!r} holds {other.coordinate.dtype}, where "  # type: ignore[union-attr]
                f"{self.coordinate.dtype} is expected. Give both the same kind of coordinate."
            )
        check_units(f"The grid {self.dim!r} of {curve.name!r}", other.units, self.units)
        return replace(other, period=self.period)

    def has_points_of(self, other: "Grid") -> bool:
        same_size = self.size == other.size and len(other.axes) == 1
        return same_size and np.abs(self.positions - other.positions).max() <= self.tolerance

    def resampling_from(self, other: "Grid", name: str) -> Resampling | None:
        """How to bring the curve `name` from its grid, `other`, onto this one, ascending."""
        if self.has_points_of(other):
            return other.sorting
        own_year, other_year = Year.of(self.coordinate), Year.of(other.coordinate)
        if own_year and other_year and own_year.days != other_year.days:
            return self._by_date_from(other, own_year, other_year, name)
        source, order = other.positions, other.order
        if self.period is not None:
            source = self.positions[0] + (source - self.positions[0]) % self.period
            source, first = np.unique(source, return_index=True)
            source = np.concatenate([source[-1:] - self.period, source, source[:1] + self.period])
            order = np.concatenate([order[first][-1:], order[first], order[first][:1]])
        target, slack = self.positions, self.tolerance
        if source[0] > target[0] + slack or source[-1] < target[-1] - slack:
            raise ValueError(
                f"The grid of {name!r} covers {other.describe()} along {self.dim!r}, but the fit "
                f"needs {self.describe()}. Supply curves over that whole range, or refit on theirs."
            )
        found = Interpolation.at(source, target)
        # A point that both grids have is copied, so that a gap beside it does not widen.
        left = np.where(source[found.right] - target <= slack, found.right, found.left)
        right = np.where(target - source[left] <= slack, left, found.right)
        steps = np.pad(np.diff(target), 1)
        coarseness = (source[right] - source[left] - 4 * slack) / np.maximum(steps[1:], steps[:-1])
        # Every other point may be absent; beyond that, lines replace detail that the fit uses.
        if coarseness.max() > 2:
            raise ValueError(
                f"The grid of {name!r} is up to {coarseness.max():.3g} times as coarse along "
                f"{self.dim!r} as the fit's, and at most 2 can be interpolated. Supply finer "
                "curves that cover the domain, or refit on the coarser grid."
            )
        return Resampling(order[left], order[right], found.share)

    def _by_date_from(self, other: "Grid", own: Year, theirs: Year, name: str) -> Resampling:
        """Between years with and without 29 February, which is then a gap as in any common year."""
        labels = own.labels_in(theirs, self.positions, name)
        shared = ~np.isnan(labels)
        period = self.period and self.period + theirs.days - own.days
        found = Grid(self.dim, None, labels[shared], period=period).resampling_from(other, name)
        found = found or Resampling(other.order)
        rank = np.maximum(np.cumsum(shared) - 1, 0)
        right = found.left if found.right is None else found.right
        share = np.broadcast_to(found.share, right.shape)[rank]
        return Resampling(found.left[rank], right[rank], np.where(shared, share, np.nan))

    def describe(self) -> str:
        labels = self.numbers if self.coordinate is None else plain_labels(self.coordinate)
        return f"{labels[self.order[0]]} to {labels[self.order[-1]]}"


def _read(curve: Named, dim: Hashable, clock: Clock | None, fewest: int = 2) -> Grid:
    where = f"The grid {dim!r} of {curve.name!r}"
    size = curve.array.sizes[dim]
    if size < fewest:
        raise ValueError(f"{where} has {size} point(s); a curve needs at least {fewest}.")
    if dim not in curve.array.coords:
        return Grid(dim, None, np.arange(size, dtype=float))
    coordinate = curve.array.coords.variables[dim]
    if is_times(coordinate):
        clock = clock or Clock.of(coordinate)
        grid = Grid(dim, coordinate, clock.count(coordinate, dim), clock.unit, clock)
    elif coordinate.dtype.kind in "iuf":
        grid = Grid(dim, coordinate, coordinate.values.astype(float), units_in(coordinate.attrs))
    else:
        raise ValueError(
            f"{where} holds {coordinate.dtype}. Give it numbers or times with assign_coords, or "
            "drop the coordinate if the points are evenly spaced."
        )
    if not np.isfinite(grid.numbers).all():
        raise ValueError(f"{where} has missing or infinite points. Drop them, or label them.")
    if size > 1:
        _refuse_duplicates(grid, where)
    return grid


def _refuse_duplicates(grid: Grid, where: str) -> None:
    steps = np.diff(grid.positions)
    if steps.min() == 0:
        raise ValueError(
            f"{where} has duplicate points, such as {grid.positions[steps.argmin()]:g}. The likely "
            "cause is overlapping files or a float32 coordinate too coarse for its steps. Use "
            "drop_duplicates, or rebuild the coordinate in float64."
        )
    if (close := _twins(grid)).any():
        raise ValueError(
            f"{where} has near-duplicate points, such as {grid.positions[close.argmax()]:g}. The "
            "likely cause is an outer join of two versions of one grid (float32 and float64, say). "
            "Give the variables the same coordinate with assign_coords before combining them."
        )


def _twins(grid: Grid) -> Array:
    """Which steps lie between two roundings of one point, and not between two close points."""
    points, steps = grid.positions, np.diff(grid.positions)
    close = steps <= _FLOAT32_ROUNDING * np.abs(points[1:]) + 1e-12 * grid.length
    if not close.any() or grid.coordinate is None or grid.coordinate.dtype.kind in "iu":
        return np.zeros_like(close)
    # Only a step far below the usual one is suspect: a grid with a large offset has all close.
    close &= steps < 1e-3 * np.quantile(steps, 0.75)
    in_float64 = close & (steps <= 1e-12 * grid.length + 4 * np.spacing(np.abs(points[1:])))
    if grid.clock is None:
        is_float32 = points.astype(np.float32) == points
        close &= is_float32[1:] | is_float32[:-1]
    else:  # Clocks tick in whole milliseconds, and rounding does not.
        ticks = steps / as_length("1ms", grid.clock, "")
        close &= np.abs(ticks - np.maximum(ticks.round(), 1)) > 1e-3
    # A join doubles every point that float32 cannot hold, and chance only a few.
    return in_float64 | (close & (close.mean() > 0.1))
