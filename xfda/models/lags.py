"""Windows of lags t − s, measured in the units of the predictor's grid."""

import numpy as np
import xarray as xr

from xfda.inputs.grids import Grid, check_units
from xfda.inputs.times import Duration, as_length
from xfda.numerics.blocks import Array
from xfda.results.labels import described, step_units

Lags = tuple[Duration, Duration]
Span = tuple[float, float]

LAG = "lag"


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


def lag_grid(span: Span, grid: Grid) -> Grid:
    """Even lags across the window, as far apart as the curve's points are on average."""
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
