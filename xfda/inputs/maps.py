"""A map or section: a grid of two dims, which the numerics see as one long axis."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xfda.inputs import geography
from xfda.inputs.arrays import Named, Source, named
from xfda.inputs.dims import as_dims
from xfda.inputs.geography import LATITUDE, LONGITUDE
from xfda.inputs.grids import Grid
from xfda.inputs.series import LAG
from xfda.inputs.times import Duration
from xfda.inputs.values import Flattening, Numbers, numeric
from xfda.numerics.bases.maps import MapDomain
from xfda.numerics.blocks import Array

Period = Duration | tuple[Duration | None, Duration | None] | None
"""For a map, one for each of its dims."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MapGrid(Grid):
    """Its `dim` and `period` are pairs, and its points are numbered in C order.

    `roles` says of each of its `parts` whether it is a latitude, a longitude or a lag.
    """

    parts: tuple[Grid, ...]
    roles: tuple[str | None, ...]

    @classmethod
    def joining(cls, parts: Sequence[Grid], roles: Sequence[str | None]) -> "MapGrid":
        first, second = parts
        numbers = np.argsort(first.order)[:, None] * second.size + np.argsort(second.order)
        period: Any = first.period, second.period
        dims = first.dim, second.dim
        return cls(dims, None, numbers.ravel(), period=period, parts=(*parts,), roles=(*roles,))

    @property
    def axes(self) -> tuple[Grid, ...]:
        return self.parts

    @property
    def is_geographic(self) -> bool:
        return set(self.roles) == {LATITUDE, LONGITUDE}

    @cached_property
    def _measured(self) -> list[Grid]:
        """The axes, with the weights whose products are the map's."""
        measured = []
        for axis, role in zip(self.parts, self.roles, strict=True):
            if self.is_geographic:
                axis = replace(axis, weights=geography.widths(axis, role), weight_units="km")
            elif role == LAG:
                axis = replace(axis, weights=np.ones(axis.size), weight_units="1")
            measured.append(axis)
        return measured

    @cached_property
    def length(self) -> float:
        """Its area."""
        return math.prod(_extent(axis) for axis in self._measured)

    @property
    def measure_units(self) -> tuple[str | None, ...]:
        if self.weights is not None:
            return (self.weight_units,)
        if self.is_geographic:
            return ("km2",)
        return tuple(u for axis in self._measured for u in axis.measure_units if u != "1") or ("1",)

    @cached_property
    def domain(self) -> MapDomain:
        axes, sides = [], None
        for axis in self._measured:
            shares = None if axis.weights is None else axis.weights * axis.length / _extent(axis)
            axes.append(replace(axis, weights=shares).domain)
        if self.is_geographic:
            # A degree of longitude shrinks by the mean cosine of the latitude.
            latitude = self.parts[self.roles.index(LATITUDE)]
            shrinks = {LATITUDE: 1, LONGITUDE: np.cos(np.radians(latitude.numbers)).mean()}
            pairs = zip(self.parts, self.roles, strict=True)
            sides = tuple(float(axis.length * shrinks[str(role)]) for axis, role in pairs)
        given = None if self.weights is None else self.weights / self.length
        return MapDomain(tuple(axes), sides, given)

    def unsorted(self, values: Array, axis: int = -1) -> Array:
        """Also from the one axis to the map's two."""
        axis %= values.ndim
        shape = (
            *values.shape[:axis],
            *(part.size for part in self.parts),
            *values.shape[axis + 1 :],
        )
        values = values.reshape(shape)
        for position, part in enumerate(self.parts, start=axis):
            values = part.unsorted(values, position)
        return values

    def seen_in(self, curve: Named, fewest: int = 2) -> "MapGrid":
        seen = []
        for axis, role in zip(self.parts, self.roles, strict=True):
            own = axis if role == LAG and axis.dim not in curve.dims else axis.seen_in(curve)
            seen.append(geography.turned_to(own, axis) if role == LONGITUDE else own)
        return MapGrid.joining(seen, self.roles)

    def has_points_of(self, other: Grid) -> bool:
        return self.dims == other.dims and all(map(Grid.has_points_of, self.parts, other.axes))

    def resampling_from(self, other: Grid, name: str) -> Flattening:  # type: ignore[override]
        pairs = zip(self.parts, other.axes, strict=True)
        return Flattening(*(own.resampling_from(theirs, name) for own, theirs in pairs))

    def describe(self) -> str:
        return " by ".join(axis.describe() for axis in self.parts)


def _extent(axis: Grid) -> float:
    return axis.length if axis.weights is None else float(axis.weights.sum())


def grid_of(item: Named, dim: Hashable, period: Period = None) -> Grid:
    """That of a curve or, if `dim` is a pair, of a map."""
    if not isinstance(dim, tuple):
        return Grid.of(item, dim, period)  # type: ignore[arg-type]
    axes = zip(dim, periods_of(item, dim, period), strict=True)
    return MapGrid.joining(*zip(*(axis_of(item, *each) for each in axes), strict=True))


def periods_of(item: Named, dims: Sequence[Hashable], period: Period) -> Sequence[Duration | None]:
    """One for each dim of a map. A lone period is its longitude's."""
    if isinstance(period, tuple | list) and len(period) == len(dims):
        return period
    wraps = [geography.role_of(item, dim) == LONGITUDE for dim in dims]
    if isinstance(period, tuple | list) or not (period is None or any(wraps)):
        raise ValueError(
            f"For the map {item.name!r}, period must have an entry for each of {list(dims)}, such "
            f"as (None, 24); got {period!r}."
        )
    return [period if own else None for own in wraps]


def axis_of(item: Named, dim: Hashable, period: Duration | None) -> tuple[Grid, str | None]:
    """One axis of a map, and its role."""
    axis, role = Grid.of(item, dim, period), geography.role_of(item, dim)
    if role == LONGITUDE and period is None:
        axis = geography.as_longitude(axis, item.name)
    return axis, role


def weighted(grid: Grid, source: Source | None, curve: Named) -> Grid:
    """With `grid_weights` that all samples and cells share, in place of its own. NaN is 0."""
    if source is None:
        return grid
    if isinstance(source, str) and source == "sum":
        return replace(grid, weights=np.ones(grid.size), weight_units="1")
    (item,) = named([source], "grid_weights", [curve])
    if stray := [dim for dim in item.dims if dim not in grid.dims]:
        raise ValueError(
            f"Here grid_weights may vary only along the grid, {as_dims(grid.dim)}, and not along "
            f"{stray}. Mask {curve.name!r} itself with NaN where it differs."
        )
    item = replace(spread(item, grid), name="grid_weights")
    seen = check_weights(item, curve, grid)
    prepare = Numbers(item.name, grid.resampling_from(seen, item.name), non_negative=True)
    weights = np.nan_to_num(prepare(numeric(item).transpose(*grid.dims).values))
    if not weights.any():
        raise ValueError(f"The grid_weights of {curve.name!r} are all 0. Give some a weight.")
    units = "1" if item.array.dtype.kind == "b" else item.units
    return replace(grid, weights=weights, weight_units=units)


def spread(weights: Named, grid: Grid) -> Named:
    """Weights along one axis of a map, such as cos(latitude), repeated along the other."""
    array = weights.array
    for axis in grid.axes if set(grid.dims) & set(array.dims) else ():
        if axis.dim not in array.dims:
            array = array.drop_vars([axis.dim], errors="ignore").expand_dims({axis.dim: axis.size})
            array = array.assign_coords(
                {} if axis.coordinate is None else {axis.dim: axis.coordinate}
            )
    return replace(weights, array=array)


def check_weights(weights: Named, curve: Named, grid: Grid) -> Grid:
    """The weights' own grid, which must have the points of the curve's."""
    seen = grid.seen_in(replace(weights, name="grid_weights"))
    if not grid.has_points_of(seen):
        raise ValueError(
            f"grid_weights and {curve.name!r} have different points along {grid.dim!r}. Give the "
            "weights the curve's coordinate."
        )
    return seen
