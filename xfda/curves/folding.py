"""From a long series to one curve for each day, week, year or decade."""

import datetime
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from xfda.curves.rearranging import Layout, lay_out
from xfda.inputs.arguments import one_of
from xfda.warning import warn

Data = TypeVar("Data", xr.DataArray, xr.Dataset)

# Times are whole microseconds, so that positions in a cycle compare exactly.
_SECOND = 10**6
_HOUR = 3600 * _SECOND
_DAY = 24 * _HOUR

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_LEAP_YEAR = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_MONTH_LENGTHS = {"360_day": (30,) * 12, "noleap": (31, 28, *_LEAP_YEAR[2:])}


def fold(
    series: Data,
    dim: Hashable = "time",
    *,
    by: Literal["day", "week", "year", "decade"] = "year",
    start: str | None = None,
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
    each labelled by its first day.

    Examples
    --------
    >>> time = xr.date_range("2000-10-01", periods=24, freq="MS")
    >>> rain = xr.DataArray(np.arange(24), coords={"time": time})
    >>> dict(fold(rain).sizes)
    {'year': 3, 'month': 12}
    >>> fold(rain, start="10-01").sel(year=2001).values
    array([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11])
    """
    one_of(by, _CYCLES, "by")
    if isinstance(series, xr.Dataset):
        return _fold(series, dim, by, start)
    key = object()
    curves = _fold(series.to_dataset(name=key), dim, by, start)[key]
    curves.name = series.name
    return curves


def _fold(ds: xr.Dataset, dim: Hashable, by: str, start: str | None) -> xr.Dataset:
    times = _read_times(ds, dim)
    cycle = _CYCLES[by](times, start)
    numbers, rows, counts = np.unique(cycle.number, return_inverse=True, return_counts=True)
    if counts.max() == 1:
        raise ValueError(
            f"{dim!r} has at most one value a {by}, so each curve would be a single point. Fold "
            f"by a longer span, or use the series as it is, as curves along {dim!r}."
        )
    grid, columns = _find_grid(cycle, counts.max(), dim)
    clashes = np.flatnonzero((np.diff(rows) == 0) & (np.diff(columns) == 0))
    if clashes.size:
        first, second = times.stamps[clashes[0] : clashes[0] + 2]
        raise ValueError(
            f"{first} and {second} along {dim!r} fall on the same point of a curve, at the "
            f"series' usual step. Drop one, or even the steps: series.resample({dim}=...).mean()."
        )

    curve_dim = "date" if by == "day" else by
    labels = times.dates(numbers) if by in ("day", "week") else numbers
    grid_dim, coords = _label_grid(cycle, grid, since_start=start is not None)
    time = ds[dim]
    ds = ds.drop_vars([dim, time.attrs.get("bounds", time.encoding.get("bounds"))], errors="ignore")
    if taken := [name for name in (curve_dim, *coords) if name in ds.variables or name in ds.dims]:
        raise ValueError(
            f"Folding by {by} makes the coordinates {taken}, but the series has those names "
            "already. Rename them, or drop them with drop_vars."
        )
    shape = (len(numbers), len(grid))
    layout = Layout.of((curve_dim, grid_dim), shape, rows, columns, times.source)
    return lay_out(ds, {time.dims[0]: layout}).assign_coords({curve_dim: labels, **coords})


@dataclass(frozen=True)
class _Times:
    """Time stamps in order, with where each is in the series and its `ticks` since `midnight`."""

    stamps: pd.Index
    source: np.ndarray
    ticks: np.ndarray
    midnight: pd.Index

    def dates(self, days: np.ndarray) -> pd.DatetimeIndex | xr.CFTimeIndex:
        elapsed = days.astype("timedelta64[D]")
        if isinstance(self.midnight, pd.DatetimeIndex):
            return pd.DatetimeIndex(self.midnight.to_numpy() + elapsed)
        return xr.CFTimeIndex(self.midnight[0] + elapsed.astype(object))

    def calendar_fields(self) -> tuple[np.ndarray, ...]:
        days, inverse = np.unique(self.ticks // _DAY, return_inverse=True)
        dates = self.dates(days)
        return tuple(np.array(part, int)[inverse] for part in (dates.year, dates.month, dates.day))

    def steps_at_least(self, ticks: int) -> bool:
        return bool(np.median(np.diff(self.ticks)) >= ticks)


def _read_times(ds: xr.Dataset, dim: Hashable) -> _Times:
    if dim not in ds.variables or ds[dim].ndim != 1:
        along = [name for name, coord in ds.coords.items() if coord.ndim == 1]
        raise ValueError(
            f"The series has no one-dimensional coordinate {dim!r}. Set dim to the one of {along} "
            "that holds the dates, or attach them with assign_coords."
        )
    index = ds[dim].to_index()
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if index.hasnans:
        raise ValueError(
            f"{dim!r} has missing dates. Keep the others: series.isel({ds[dim].dims[0]}="
            f"series[{dim!r}].notnull())."
        )
    if not isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex):
        raise TypeError(
            f"{dim!r} holds {index.dtype}, not dates. Decode it with xr.decode_cf, or convert it "
            "with pd.to_datetime."
        )
    if index.has_duplicates:
        raise ValueError(
            f"{dim!r} repeats {index[index.duplicated()][0]}, as when files overlap or clocks go "
            f"back. Choose with series.drop_duplicates({dim!r}), or average with "
            f"series.groupby({dim!r}).mean()."
        )
    if len(index) < 2:
        raise ValueError(f"{dim!r} has {len(index)} dates, and folding needs a series of them.")

    source = index.argsort()
    if isinstance(index, pd.DatetimeIndex):
        index = index.tz_localize(None)
        repeated = index[source].duplicated()
        if repeated.any():
            warn(
                f"{repeated.sum()} values along {dim!r} are left out: they repeat a local time "
                "when the clocks go back. To keep them, convert the times to a fixed offset: "
                f"series.assign_coords({dim}=series.indexes[{dim!r}].tz_convert('UTC'))."
            )
        source = source[~repeated]
        index = index.as_unit("us")
    stamps = index[source]
    midnight = stamps[:1].floor("D")
    times = _Times(stamps, source, stamps.asi8 - midnight.asi8, midnight)
    if times.steps_at_least(10 * _SECOND):
        # Times stored as fractions of a day decode to just before or after the second.
        times = replace(times, ticks=(times.ticks + _SECOND // 2) // _SECOND * _SECOND)
    if times.steps_at_least(23 * _HOUR):
        # A daily value belongs to its date, whether it is stamped at midnight or at noon.
        times = replace(times, ticks=times.ticks // _DAY * _DAY)
    return times


@dataclass(frozen=True)
class _Axis:
    """The grid's name, its unit, the ticks in one unit, and its label where a cycle begins."""

    name: str
    unit: str
    ticks: int
    first: int = 0


@dataclass(frozen=True)
class _Cycle:
    """The `number` of each time's curve and its `position` there, in ticks since `start`."""

    axis: _Axis
    length: int
    number: np.ndarray
    position: np.ndarray
    start: int = 0

    def starting_at(self, start: int) -> "_Cycle":
        ends_in_next = (start > 0) & (self.position >= start)
        position = (self.position - start) % self.length
        return replace(self, number=self.number + ends_in_next, position=position, start=start)


def _days(times: _Times, start: str | None) -> _Cycle:
    cycle = _Cycle(_Axis("hour", "hour", _HOUR), _DAY, *np.divmod(times.ticks, _DAY))
    if start is None:
        return cycle
    try:
        clock = datetime.datetime.strptime(start, "%H:%M")
    except (TypeError, ValueError):
        raise ValueError(f"start must be a time of day such as '06:00', not {start!r}.") from None
    return cycle.starting_at((60 * clock.hour + clock.minute) * 60 * _SECOND)


def _weeks(times: _Times, start: str | None) -> _Cycle:
    name = "monday" if start is None else str(start).lower()
    matches = [day for day, weekday in enumerate(_WEEKDAYS) if weekday.startswith(name)]
    if len(matches) != 1:
        raise ValueError(f"start must be a day of the week such as 'sunday', not {start!r}.")
    weekday = times.midnight[0].timetuple().tm_wday
    position = (times.ticks + (weekday - matches[0]) * _DAY) % (7 * _DAY)
    last_day = (times.ticks - position) // _DAY + 6
    return _Cycle(_Axis("dayofweek", "day", _DAY), 7 * _DAY, last_day, position, matches[0] * _DAY)


def _years(times: _Times, start: str | None) -> _Cycle:
    lengths = _MONTH_LENGTHS.get(getattr(times.stamps, "calendar", "standard"), _LEAP_YEAR)
    parts = re.fullmatch(r"(\d\d?)-(\d\d?)", "01-01" if start is None else str(start))
    start_month, start_day = map(int, parts.groups()) if parts else (0, 0)
    if not (1 <= start_month <= 12 and 1 <= start_day <= lengths[start_month - 1]):
        raise ValueError(
            f"start must be a month and day of the series' calendar, such as '10-01' for "
            f"1 October, not {start!r}."
        )

    year, month, day = times.calendar_fields()
    # Steps of exactly four weeks only look monthly until a month holds two of them.
    if times.steps_at_least(29 * _DAY) and np.diff(12 * year + month).all():
        if start_day != 1:
            raise ValueError(
                f"The series is monthly, so start must be the first of a month, not {start!r}."
            )
        cycle = _Cycle(_Axis("month", "month", 1, first=1), 12, year, month - 1)
        return cycle.starting_at(start_month - 1)

    days_before = np.cumsum([0, *lengths])
    position = (days_before[month - 1] + day - 1) * _DAY + times.ticks % _DAY
    cycle = _Cycle(_Axis("dayofyear", "day", _DAY, first=1), days_before[-1] * _DAY, year, position)
    cycle = cycle.starting_at((days_before[start_month - 1] + start_day - 1) * _DAY)
    steps = np.diff(times.ticks)
    step = _most_common(steps)
    # Weekly values fall on other dates each year, and would leave six days in seven empty.
    # Steps up to a month count as such a rhythm if nine in ten keep to it, which allows for slips.
    if _DAY < step < 32 * _DAY and np.mean(steps % step == 0) > 0.9:
        return replace(cycle, position=cycle.position // step * step)
    return cycle


def _decades(times: _Times, start: str | None) -> _Cycle:
    if start is not None:
        raise ValueError("A decade begins in a year that ends in 0. Leave start out.")
    year, _, _ = times.calendar_fields()
    if not np.diff(year).all():
        raise ValueError(
            "Folding by decade needs one value a year. Reduce the series first, as in "
            "series.resample(time='YS').mean()."
        )
    return _Cycle(_Axis("yearofdecade", "year", 1), 10, year - year % 10, year % 10)


_CYCLES: dict[str, Callable[[_Times, str | None], _Cycle]] = {
    "day": _days,
    "week": _weeks,
    "year": _years,
    "decade": _decades,
}


def _find_grid(cycle: _Cycle, longest: int, dim: Hashable) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid in ticks, and each time's place on it."""
    steps = np.diff(cycle.position)
    step = _most_common(steps[steps > 0]) if (steps > 0).any() else cycle.axis.ticks
    seen = np.unique(cycle.position)
    repeats = cycle.length % step == 0 or step > _DAY
    if repeats and not (np.diff(seen) % step).any():
        # An even step with gaps: the whole cycle, so that other periods get the same grid.
        grid = np.arange(seen[0] % step, cycle.length, step)
    elif len(seen) <= 1.5 * longest:
        # A timetable that repeats, such as 07:00, 14:00 and 21:00.
        grid = seen
    elif not (seen % cycle.axis.ticks).any():
        grid = np.arange(0, cycle.length, cycle.axis.ticks)
    else:
        raise ValueError(
            f"The times along {dim!r} are uneven and differ from curve to curve, so they share no "
            f"grid. Round them, as in series.assign_coords({dim}=series[{dim!r}].dt.round('h')), "
            f"or average them, as in series.resample({dim}='h').mean()."
        )
    return grid, np.searchsorted(grid, cycle.position)


def _label_grid(
    cycle: _Cycle, grid: np.ndarray, *, since_start: bool
) -> tuple[str, dict[str, xr.Variable]]:
    axis = cycle.axis
    dim = f"{axis.unit}s_since_start" if since_start else axis.name
    ticks = {dim: grid, axis.name: (grid + cycle.start) % cycle.length + axis.first * axis.ticks}
    return dim, {
        name: xr.Variable(
            dim,
            values / axis.ticks if (values % axis.ticks).any() else values // axis.ticks,
            {"units": axis.unit},
        )
        for name, values in ticks.items()
    }


def _most_common(steps: np.ndarray) -> int:
    values, counts = np.unique(steps, return_counts=True)
    return int(values[counts.argmax()])
