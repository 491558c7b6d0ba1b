"""Latitudes and longitudes: telling them from other axes, their areas, and where they wrap."""

import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from xfda.inputs.arrays import Named
from xfda.inputs.grids import Grid
from xfda.numerics.blocks import Array
from xfda.numerics.inference.places import EARTH_RADIUS

LATITUDE, LONGITUDE = "latitude", "longitude"

TURN = 360.0

_ROUNDING = 1e-4
"""Of a longitude near 360 in float32, in degrees."""

_UNITS = {LATITUDE: r"degrees?[_ ]?n(orth)?", LONGITUDE: r"degrees?[_ ]?e(ast)?"}
_NAMES = {LATITUDE: r"(grid_|r)?lat(itude)?s?", LONGITUDE: r"(grid_|r)?lon(g|gitude)?s?"}


def role_of(item: Named, dim: Hashable) -> str | None:
    """By the CF conventions' units or standard name, or else by its own name."""
    labels = item.array.coords.variables.get(dim)
    if labels is None or labels.dtype.kind not in "iuf":
        return None
    units = str(labels.attrs.get("units", "")).lower()
    names = [str(name).lower() for name in (labels.attrs.get("standard_name"), dim)]
    found = [role for role, pattern in _UNITS.items() if re.fullmatch(pattern, units)]
    if not units or units.startswith(("deg", "°")):
        found += [r for name in names for r, text in _NAMES.items() if re.fullmatch(text, name)]
    if found[:1] == [LATITUDE] and np.abs(labels.values).max() > 90 + _ROUNDING:
        raise ValueError(
            f"The latitude {dim!r} of {item.name!r} goes beyond ±90. Give it in degrees north, or "
            "rename the dim if it is no latitude."
        )
    return found[0] if found else None


def as_longitude(longitude: Grid, name: str) -> Grid:
    """A global one with its period. A region is renumbered to run east from its western edge."""
    points = longitude.positions
    steps, closing = np.diff(points), TURN - longitude.length
    if closing < -_ROUNDING:
        raise ValueError(
            f"The longitude {longitude.dim!r} of {name!r} covers {longitude.describe()}, so some "
            "places twice. Drop the columns that repeat."
        )
    # Half a step more than any other is a missing column, and so an edge.
    *_, second, widest = np.sort(np.r_[steps, closing])
    if widest < 1.5 * second:
        return replace(longitude, period=max(TURN, longitude.length))
    if closing == widest:
        return longitude
    west, numbers = points[steps.argmax() + 1], longitude.numbers
    return replace(longitude, numbers=np.where(numbers < west, numbers + TURN, numbers))


def turned_to(longitude: Grid, known: Grid) -> Grid:
    """Numbered as `known` is: from 0 to 360, say, and not from −180 to 180."""
    if longitude.coordinate is None or known.coordinate is None:
        return longitude
    points = known.positions
    apart = longitude.numbers - (points[0] + points[-1]) / 2
    turns = np.where(np.abs(apart) > TURN / 2 + _ROUNDING, np.round(apart / TURN), 0)
    numbers = longitude.numbers - TURN * turns
    nearest = points[np.interp(numbers, points, np.arange(len(points))).round().astype(int)]
    same = np.abs(numbers - nearest) <= min(_ROUNDING, 0.1 * np.diff(points).min())
    return replace(longitude, numbers=np.where(same, nearest, numbers))


def eastward(labels: Array, first: float | None, last: float | None) -> Array:
    """Flags the longitudes from one east to another, however each is numbered. The labels run from
    west to east, and an end that is None is theirs."""
    first, last = labels[0] if first is None else first, labels[-1] if last is None else last
    span = last - first if last >= first else (last - first) % TURN
    return (labels.astype(float) - first + _ROUNDING) % TURN <= span + 2 * _ROUNDING


def widths(axis: Grid, role: str | None) -> Array:
    """In km, such that a latitude's times a longitude's is the area of their cell.

    Cells meet halfway between points, and the outer ones are centred on theirs. On an even grid the
    areas are thus proportional to the cosine of the latitude. Where an even grid has had rows cut
    out, as between two basins, those beside the cut keep their size.
    """
    points = axis.positions
    if axis.period is None:
        around = np.r_[2 * points[0] - points[1], points, 2 * points[-1] - points[-2]]
    else:
        around = np.r_[points[-1] - axis.period, points, points[0] + axis.period]
    steps = np.diff(around)
    usual = np.median(steps)
    # Gaussian latitudes are even to 1%.
    is_usual = np.abs(steps / usual - 1) < 0.02
    if (is_usual | (steps > 1.9 * usual)).all():
        ring = np.r_[is_usual[-2], is_usual, is_usual[1]]
        is_cut = ~is_usual & ring[:-2] & ring[2:]
        steps = np.where(is_cut, usual, steps)
    edges = np.radians([points - steps[:-1] / 2, points + steps[1:] / 2])
    if role == LATITUDE:
        edges = np.sin(edges.clip(-np.pi / 2, np.pi / 2))
    return EARTH_RADIUS * (edges[1] - edges[0])
