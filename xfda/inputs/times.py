"""Times and durations as plain numbers."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd
import xarray as xr

from xfda.inputs.arrays import plain_labels
from xfda.inputs.units import unit_attrs
from xfda.numerics.blocks import Array

Duration = float | str | timedelta | np.timedelta64
"""A length along a grid: a number in the grid's units or, on a time axis, a duration ("24h")."""

_SECONDS = {"day": 86400.0, "hour": 3600.0, "minute": 60.0, "second": 1.0}
_STANDARD = ("standard", "gregorian", "proleptic_gregorian")


def is_dates(variable: xr.Variable) -> bool:
    if variable.dtype.kind == "O" and variable.size:
        first = variable[:1].to_index()[0] if variable.ndim == 1 else variable.values.flat[0]
        if pd.isna(first) is True:
            first = variable.values.flat[pd.isna(variable.values).argmin()]
        return hasattr(first, "calendar") or isinstance(first, pd.Period | date)
    return variable.dtype.kind == "M"


def is_times(variable: xr.Variable) -> bool:
    return variable.dtype.kind == "m" or is_dates(variable)


@dataclass(frozen=True)
class Clock:
    """How a time axis is counted: in `unit`s, from `origin` seconds after 1970 in `calendar`.

    The calendar of an axis of durations is "duration".
    """

    unit: str
    origin: int
    calendar: str

    @classmethod
    def of(cls, variable: xr.Variable) -> "Clock":
        """The largest unit that the axis spans twice, counting dates from the first."""
        calendar, whole, _ = _seconds(variable)
        span = np.nanmax(whole) - np.nanmin(whole)
        unit = next((unit for unit, size in _SECONDS.items() if span >= 2 * size), "second")
        return cls(unit, 0 if calendar == "duration" else int(np.nanmin(whole)), calendar)

    @classmethod
    def in_days(cls, variable: xr.Variable) -> "Clock":
        """From 1970, whatever the data, so that fits to different spans can be joined."""
        return cls("day", 0, _seconds(variable)[0])

    def parsed(self, texts: Array) -> Array:
        """Times in this calendar, from text."""
        if self.calendar in ("duration", "standard"):
            return (pd.to_timedelta if self.calendar == "duration" else pd.to_datetime)(
                texts
            ).values
        return np.array([xr.date_range(t, periods=1, calendar=self.calendar)[0] for t in texts])

    def count(self, variable: xr.Variable, dim: object) -> Array:
        calendar, whole, fraction = _seconds(variable)
        if calendar != self.calendar:
            raise ValueError(
                f"{dim!r} is in the {calendar} calendar here, but in the {self.calendar} calendar "
                "in the fit. Convert it with .convert_calendar()."
            )
        return (whole - self.origin + fraction) / _SECONDS[self.unit]

    def times(self, counts: Array) -> Array:
        """The inverse of `count`, to the microsecond."""
        micro = np.round(1e6 * counts * _SECONDS[self.unit]).astype("m8[us]")
        micro += np.timedelta64(self.origin, "s")
        if self.calendar in ("duration", "standard"):
            return micro if self.calendar == "duration" else micro + np.datetime64(0, "us")
        import cftime

        return cftime.num2date(micro.astype(int), "microseconds since 1970-01-01", self.calendar)


def as_length(length: Duration, clock: Clock | None, what: str, of: str = "the grid") -> float:
    """A length along a grid, in the grid's units."""
    if not isinstance(length, str | timedelta | np.timedelta64):
        return float(length)
    if clock is None:
        raise ValueError(f"{what} must be a number, because {of} does not hold times.")
    return pd.Timedelta(length).total_seconds() / _SECONDS[clock.unit]


def recoded(dates: xr.Variable, units: str, dim: object) -> xr.Variable:
    """Dates as the numbers that a file with these units, "days since ...", would hold."""
    attrs = unit_attrs(units)
    ends = xr.decode_cf(xr.Dataset({"ends": ("end", [0, 1], attrs)})).variables["ends"]
    clock = Clock.of(ends)
    zero, one = clock.count(ends, dim)
    return xr.Variable(dates.dims, (clock.count(dates, dim) - zero) / (one - zero), attrs)


def _seconds(variable: xr.Variable) -> tuple[str, Array, Array]:
    """The calendar, and whole and fractional seconds, kept apart so that neither is rounded."""
    if variable.dtype.kind == "O" and (missing := pd.isna(variable.values)).any():
        filled = np.where(missing, variable.values.flat[missing.argmin()], variable.values)
        calendar, whole, fraction = _seconds(xr.Variable(variable.dims, filled))
        return calendar, np.where(missing, np.nan, whole), fraction
    values = plain_labels(variable)
    if values.dtype.kind == "O":
        import cftime

        calendar = values.flat[0].calendar
        micro = cftime.date2num(values, "microseconds since 1970-01-01", calendar)
        whole, rest = np.divmod(np.asarray(micro, np.int64), 10**6)
        return "standard" if calendar in _STANDARD else calendar, whole.astype(float), rest / 1e6
    kind, second = values.dtype.kind, np.timedelta64(1, "s")
    floored = values.astype(f"{kind}8[s]")
    whole = (floored - (np.datetime64(0, "s") if kind == "M" else 0 * second)) / second
    return "standard" if kind == "M" else "duration", whole, (values - floored) / second
