"""Fresh labelled arrays: nothing is inherited from an input but its labels."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import xarray as xr

from xfda.inputs.arrays import plain_labels
from xfda.inputs.grids import Grid
from xfda.inputs.leap_days import YEAR_ATTRS
from xfda.inputs.units import same_units, unit_attrs

_UNWRITABLE = re.compile(r"(\^|\*\*)[\s(-]*\d*\.\d|\(re\b|^d?B(Z|m|W|V|v|µV|_SPL)$|^unknown$")
"""UDUNITS misreads a fractional power, and has no product of a logarithmic unit."""


@dataclass(frozen=True)
class Along:
    """An axis that runs along a grid: ascending in the numerics, in the user's order outside."""

    grid: Grid
    name: Hashable | None = None

    @property
    def dim(self) -> Hashable:
        return self.grid.dim if self.name is None else self.name

    @property
    def dims(self) -> tuple[Hashable, ...]:
        """Two for a map, which is one axis in the numerics."""
        return self.grid.dims if self.name is None else (self.name,)


@dataclass(frozen=True)
class Entry:
    """An output variable: its axes after those of cells and samples, and its description."""

    axes: tuple[str | Along, ...]
    long_name: str
    units: str | None = None

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return tuple(d for a in self.axes for d in (a.dims if isinstance(a, Along) else (a,)))

    def variable(self, values: Any, outer_dims: Sequence[Hashable]) -> xr.Variable:
        for position, axis in reversed(list(enumerate(self.axes, start=len(outer_dims)))):
            if isinstance(axis, Along):
                values = axis.grid.unsorted(values, position)
        return xr.Variable((*outer_dims, *self.dims), values, described(self.long_name, self.units))

    def coords(self) -> dict[Hashable, xr.Variable]:
        return {
            dim: plain(xr.Variable((dim,), plain_labels(coordinate), coordinate.attrs))
            for axis in self.axes
            if isinstance(axis, Along)
            for dim, grid in zip(axis.dims, axis.grid.axes, strict=True)
            if (coordinate := grid.coordinate) is not None
        }


def along(grid: Grid | None) -> tuple[str | Along, ...]:
    """The axis of a grid, if there is one."""
    return () if grid is None else (Along(grid),)


def described(long_name: str, units: str | None) -> dict[str, str]:
    """An output's attrs."""
    return {"long_name": long_name} | unit_attrs(units)


def labelled(
    entries: Mapping[str, Entry],
    arrays: Mapping[str, Any],
    outer_dims: Sequence[Hashable],
    coords: Mapping[Any, Any],
) -> xr.Dataset:
    """A Dataset of the entries that `arrays` has, each shaped (*outer_dims, *its axes)."""
    entries = {name: entry for name, entry in entries.items() if name in arrays}
    for name in entries:
        if name in outer_dims or any(name in entry.dims for entry in entries.values()):
            raise ValueError(f"The dim {name!r} has the name of a result. Rename it.")
    variables = {name: entry.variable(arrays[name], outer_dims) for name, entry in entries.items()}
    if clashing := [name for name in coords if name in entries]:
        coords = xr.Dataset(coords=coords).drop_vars(clashing).coords
    dataset = xr.Dataset(variables, coords)
    grids = {dim: coord for entry in entries.values() for dim, coord in entry.coords().items()}
    return dataset.assign_coords(grids) if grids else dataset


def plain(variable: xr.Variable) -> xr.Variable:
    """A coordinate that every backend can write: a NumPy dtype, simple attrs, no encoding."""
    values = plain_labels(variable)
    if values.dtype.kind in "UT":
        values = values.astype(object)
    described = ("long_name", "standard_name", "axis", "positive")
    keep = (
        described if values.dtype.kind in "mMO" else (*described, "units", "calendar", *YEAR_ATTRS)
    )
    attrs = {k: v for k, v in variable.attrs.items() if k in keep and isinstance(v, str | Real)}
    return xr.Variable(variable.dims, values, attrs)


def divide_units(numerator: str | None, *denominators: str | None) -> str | None:
    """The units of a quotient, or None unless all are known and UDUNITS can combine them."""
    return _combine_units(numerator, denominators, "/")


def multiply_units(first: str | None, *others: str | None) -> str | None:
    """The units of a product, or None unless all are known and UDUNITS can combine them."""
    return _combine_units(first, others, " ")


def measure_units(grid: Grid) -> str | None:
    """What an integral over the grid adds to the units: a length, an area, or its weights'."""
    return multiply_units(*grid.measure_units)


def step_units(units: str) -> str:
    """Only the step of "days since ...": a file with "since" in derived units won't open."""
    return units.partition(" since ")[0]


def raise_units(units: str | None, exponent: float) -> str | None:
    """The units of a power, or None if they are unknown or UDUNITS cannot write it."""
    base = multiply_units(units)
    if base is None or base == "1" or exponent == 1:
        return base
    if exponent % 1 or _UNWRITABLE.search(base):
        return None
    return f"{base if base.isalpha() else f'({base})'}^{exponent:g}"


def _combine_units(first: str | None, others: Sequence[str | None], sign: str) -> str | None:
    if not first or not all(others):
        return None
    parts = [re.sub(r"\s*\*\*\s*", "^", step_units(str(units))) for units in (first, *others)]
    parts = ["1" if same_units(part, "1") and part.isalpha() else part for part in parts]
    parts = [parts[0], *(part for part in parts[1:] if part != "1")]
    if len(parts) == 1:
        return parts[0]
    if any(map(_UNWRITABLE.search, parts)):
        return None
    # After a blank, UDUNITS reads "percent" as "per cent".
    bare = [part.isalnum() and not part.startswith("per") for part in parts]
    return sign.join(p if is_bare else f"({p})" for p, is_bare in zip(parts, bare, strict=True))
