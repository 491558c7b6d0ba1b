"""From a long series to one curve for each day, week, year or decade."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Literal, TypeVar

import numpy as np
import xarray as xr

from xfda.curves.cycles import CYCLES, Cycle, most_common
from xfda.curves.rearranging import Layout, bounds_of, check_padding, lay_out
from xfda.curves.stamps import DAY, read_times
from xfda.inputs.arguments import one_of

Data = TypeVar("Data", xr.DataArray, xr.Dataset)


def fold(
    series: Data,
    dim: Hashable = "time",
    *,
    by: Literal["day", "week", "year", "decade"] = "year",
    start: str | None = None,
    end: str | None = None,
) -> Data:
    """Cut a time series into one curve for each day, week, year or decade.

    Parameters
    ----------
    series : xarray.DataArray or xarray.Dataset
        Variables without `dim` pass through.
    dim : hashable
        The time coordinate: distinct dates of any calendar, in any order.
    by : {"day", "week", "year", "decade"}
        The span of a curve. The new dims are (``date``, ``hour``), (``week``, ``dayofweek``),
        (``year``, ``dayofyear``) or for monthly steps (``year``, ``month``), and for annual steps
        (``decade``, ``yearofdecade``). A ``week`` is labelled by its last date.
    start : str, optional
        Where a curve begins: ``"06:00"`` in a day, ``"sunday"`` in a week, ``"10-01"`` (month and
        day) in a year. The grid is then ``hours_since_start``, ``days_since_start`` or
        ``months_since_start``, and a curve is labelled by the date or year in which it ends.
    end : str, optional
        The last minute, weekday or day of a curve, written as `start` is. Later times are left out.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        The same values, with the two new dims in place of `dim` and its bounds. Times that the
        series lacks are NaN, and a span without any time has no curve. Lazy if `series` is.

    Notes
    -----
    In calendars with leap years, 29 February is day 60 of every year, NaN in most, and 1 March is
    always day 61.

    Times with a zone follow the local clock. When it goes back, the second pass through the
    repeated hour is left out, with a warning.

    A regular step of several days, such as a week, divides the year into bins of that length,
    each labelled by its first day. A timetable that restarts each 1 January, as 8-day composites
    do, has one column for each of its days of the year.

    Examples
    --------
    >>> time = xr.date_range("2000-10-01", periods=24, freq="MS")
    >>> rain = xr.DataArray(np.arange(24), coords={"time": time})
    >>> dict(fold(rain).sizes)
    {'year': 3, 'month': 12}
    >>> fold(rain, start="10-01").sel(year=2001).values
    array([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11])
    """
    one_of(by, CYCLES, "by")
    if isinstance(series, xr.Dataset):
        return _fold(series, dim, by, start, end)
    key = object()
    curves = _fold(series.to_dataset(name=key), dim, by, start, end)[key]
    curves.name = series.name
    return curves


def _fold(ds: xr.Dataset, dim: Hashable, by: str, start: str | None, end: str | None) -> xr.Dataset:
    times = read_times(ds, dim)
    cycle = CYCLES[by](times, start, end)
    kept = np.flatnonzero(cycle.position < cycle.span)
    if not kept.size:
        raise ValueError(f"No time along {dim!r} lies between start={start!r} and end={end!r}.")
    cycle = replace(cycle, number=cycle.number[kept], position=cycle.position[kept])
    numbers, rows, counts = np.unique(cycle.number, return_inverse=True, return_counts=True)
    if counts.max() == 1:
        raise ValueError(
            f"{dim!r} has at most one value a {by}, so each curve would be a single point. Fold "
            f"by a longer span, or use the series as it is, as curves along {dim!r}."
        )
    grid = _find_grid(cycle, counts, dim)
    columns = np.searchsorted(grid, cycle.position)
    clashes = np.flatnonzero((np.diff(rows) == 0) & (np.diff(columns) == 0))
    if clashes.size:
        first, second = times.stamps[kept[clashes[0] : clashes[0] + 2]]
        raise ValueError(
            f"{first} and {second} along {dim!r} fall on the same point of a curve, at the "
            f"series' usual step. Drop one, or even the steps: series.resample({dim}=...).mean()."
        )

    curve_dim = "date" if by == "day" else by
    labels = times.dates(numbers) if by in ("day", "week") else numbers
    grid_dim, coords = _label_grid(cycle, grid, since_start=start is not None)
    time = ds[dim]
    ds = ds.drop_vars([dim, *bounds_of(time.variable)], errors="ignore")
    if taken := [name for name in (curve_dim, *coords) if name in ds.variables or name in ds.dims]:
        raise ValueError(
            f"Folding by {by} makes the coordinates {taken}, but the series has those names "
            "already. Rename them, or drop them with drop_vars."
        )
    shape = (len(numbers), len(grid))
    layout = Layout.of((curve_dim, grid_dim), shape, rows, columns, times.source[kept])
    return lay_out(ds, {time.dims[0]: layout}).assign_coords({curve_dim: labels, **coords})


def _find_grid(cycle: Cycle, counts: np.ndarray, dim: Hashable) -> np.ndarray:
    """The grid in ticks, for curves with `counts` values."""
    if cycle.timetable is not None:
        return cycle.timetable[cycle.timetable < cycle.span]
    steps = np.diff(cycle.position)
    step = most_common(steps[steps > 0]) if (steps > 0).any() else cycle.axis.ticks
    seen = np.unique(cycle.position)
    repeats = cycle.length % step == 0 or step > DAY
    if repeats and not (np.diff(seen) % step).any():
        # An even step with gaps: the whole cycle, so that other periods get the same grid.
        grid: range | np.ndarray = range(seen[0] % step, cycle.span, step)
    elif len(seen) <= 1.5 * counts.max():
        # A timetable that repeats, such as 07:00, 14:00 and 21:00.
        grid = seen
    elif not (seen % cycle.axis.ticks).any():
        grid = range(0, cycle.span, cycle.axis.ticks)
    else:
        raise ValueError(
            f"The times along {dim!r} are uneven and differ from curve to curve, so they share no "
            f"grid. Round them, as in series.assign_coords({dim}=series[{dim!r}].dt.round('h')), "
            f"or average them, as in series.resample({dim}='h').mean()."
        )
    remedy = "Fold by a shorter span, give start and end, or resample to a longer step."
    check_padding((len(counts), len(grid)), counts.sum(), dim, remedy)
    return np.arange(grid.start, grid.stop, grid.step) if isinstance(grid, range) else grid


def _label_grid(
    cycle: Cycle, grid: np.ndarray, *, since_start: bool
) -> tuple[str, dict[str, xr.Variable]]:
    axis = cycle.axis
    dim = f"{axis.unit}s_since_start" if since_start else axis.name
    ticks = {dim: grid, axis.name: (grid + cycle.start) % cycle.length + axis.first * axis.ticks}
    return dim, {
        name: xr.Variable(
            dim,
            values / axis.ticks if (values % axis.ticks).any() else values // axis.ticks,
            {"units": axis.unit} | (cycle.year.attrs if cycle.year and name == dim else {}),
        )
        for name, values in ticks.items()
    }
