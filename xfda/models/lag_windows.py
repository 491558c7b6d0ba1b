"""The lags t − s of `function_on_function`, in the units of the predictor's grid."""

import math

import numpy as np
import xarray as xr

from xfda.inputs.grids import Grid, check_units
from xfda.inputs.series import LAG, Lags
from xfda.inputs.times import as_length
from xfda.numerics.blocks import Array
from xfda.results.labels import described, step_units

Span = tuple[float, float]


SLACK = 0.15
"""How far, in steps, a point may lie from its place on an even grid. Months stray by about 0.1."""


def span_of(lags: Lags | None, grid: Grid, response: Grid, name: str) -> Span:
    """The first and last lag of the curve `name`, cut to those that occur; by default, all."""
    _check_one_axis(grid, response, name)
    if grid.period is None:
        times = _times(grid, response)
        occur = float(times[0] - grid.positions[-1]), float(times[-1] - grid.positions[0])
    else:
        occur = -grid.period / 2, grid.period / 2
    if lags is None:
        return occur
    if not isinstance(lags, tuple | list) or len(lags) != 2:
        raise ValueError(f"lags must be a pair (first, last), such as (0, 6); got {lags!r}.")
    first, last = (as_length(lag, grid.clock, "Each of lags") for lag in lags)
    if not first < last:
        raise ValueError(
            f"lags must be (first, last) with first < last; got {lags!r}. For an effect at a "
            "single lag, use concurrent_ridge."
        )
    if grid.period is not None:
        if not last - first <= grid.period + grid.tolerance:
            raise ValueError(
                f"lags={lags!r} spans more than the period of {name!r}, {grid.period:g}. Narrow it."
            )
        return first, last
    first, last = max(first, occur[0]), min(last, occur[1])
    if not first < last:
        raise ValueError(
            f"lags={lags!r} reaches no part of {name!r}: its lags run from {occur[0]:g} to "
            f"{occur[1]:g}. Give lags in the units of {grid.dim!r}."
        )
    return first, last


def times_of(grid: Grid, response: Grid) -> Array:
    """The response's points, measured like the curve's domain."""
    return (_times(grid, response) - grid.positions[0]) / grid.length


def whole_lags(span: Span, grid: Grid, response: Grid, *, joined: bool) -> Array | None:
    """The lags in the window, if every point of the response has the same two or more.

    With `joined` they run round the cycle, and the last is the first again.
    """
    if (step := _step(grid)) is None:
        return None
    times = _times(grid, response) - grid.positions[0]
    origin = 0.0 if _are_whole(times / step) else span[0]
    if not _are_whole((times - origin) / step):
        return None
    low, high = (np.array(span) - origin) / step
    first, last = math.ceil(low - SLACK), math.floor(high + SLACK)
    if grid.period is not None:
        cycle = round(grid.period / step)
        last = first + cycle if joined else min(last, first + cycle - 1)
    if last <= first:
        return None
    found = origin + step * np.array([first, last])
    # An end that differs only by rounding keeps the number that it was given.
    ends = np.where(abs(found - span) < 1e-6 * step, span, found)
    return np.linspace(ends[0], ends[1], last - first + 1)


def _step(grid: Grid) -> float | None:
    """That of an even grid, which may skip up to half of its points."""
    points = np.r_[grid.positions - grid.positions[0], [grid.period] if grid.period else []]
    gaps = np.diff(points)
    places = np.r_[0, np.rint(gaps / gaps[gaps < 1.5 * gaps.min()].mean()).cumsum()]
    step = float(points[-1] / places[-1])
    even = places[-1] <= 2 * len(gaps) and np.abs(points / step - places).max() <= SLACK
    return step if even else None


def _are_whole(steps: Array) -> bool:
    return bool(np.abs(steps - np.rint(steps)).max() <= SLACK)


def lag_grid(span: Span, grid: Grid, numbers: Array | None = None) -> Grid:
    """By default, even lags across the window, as far apart as the curve's points on average."""
    if numbers is None:
        steps = (span[1] - span[0]) * (grid.size - 1) / (grid.positions[-1] - grid.positions[0])
        numbers = np.linspace(*span, max(round(steps), 1) + 1)
    units = grid.units and step_units(grid.units)
    attrs = described("lag", units)
    return Grid(LAG, xr.Variable(LAG, numbers, attrs), numbers, units)


def _times(grid: Grid, response: Grid) -> Array:
    """The response's points on the curve's axis."""
    if grid.clock is None or response.clock is None:
        return response.positions
    own, other = (as_length("1s", clock, "") for clock in (grid.clock, response.clock))
    return response.positions * (own / other) + (response.clock.origin - grid.clock.origin) * own


def _check_one_axis(grid: Grid, response: Grid, name: str) -> None:
    kinds = [each.clock.calendar if each.clock else "numbers" for each in (grid, response)]
    if kinds[0] != kinds[1]:
        raise ValueError(
            f"Lags need one axis, but the grid of {name!r} ({kinds[0]}) and the response's "
            f"({kinds[1]}) are of different kinds. Give both the same kind of coordinate."
        )
    if grid.clock is None:
        check_units(f"For lags, the grid {grid.dim!r} of {name!r}", grid.units, response.units)
    if grid.size != response.size and any(each.coordinate is None for each in (grid, response)):
        raise ValueError(
            f"Lags need to know where the points of {name!r} lie among the response's. Give both "
            f"{grid.dim!r} and {response.dim!r} a coordinate."
        )
