"""Where in its day, week, year or decade each time falls."""

import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xfda.curves.stamps import DAY, HOUR, SECOND, Times
from xfda.inputs.leap_days import Year

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_LEAP_YEAR = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_MONTH_LENGTHS = {"360_day": (30,) * 12, "noleap": (31, 28, *_LEAP_YEAR[2:])}


@dataclass(frozen=True)
class Axis:
    """The grid's name, its unit, the ticks in one unit, and its label where a cycle begins."""

    name: str
    unit: str
    ticks: int
    first: int = 0


@dataclass(frozen=True)
class Cycle:
    """The `number` of each time's curve and its `position` there, in ticks since `start`.

    Attributes
    ----------
    span
        How far a curve runs: the `length`, or less for a season.
    timetable
        The positions that every cycle has, if the calendar fixes them.
    year
        For a grid of days, how to match it with that of another calendar.
    """

    axis: Axis
    length: int
    number: np.ndarray
    position: np.ndarray
    start: int = 0
    span: int = 0
    timetable: np.ndarray | None = None
    year: Year | None = None

    def between(self, start: int, stop: int | None) -> "Cycle":
        """Curves from `start` to just before `stop`, numbered by the cycle in which they end."""
        span = self.length if stop is None else (stop - start - 1) % self.length + 1
        number = self.number - (self.position < start) + (start + span > self.length)
        position = (self.position - start) % self.length
        return replace(self, number=number, position=position, start=start, span=span)


def _days(times: Times, start: str | None, end: str | None) -> Cycle:
    cycle = Cycle(Axis("hour", "hour", HOUR), DAY, *np.divmod(times.ticks, DAY))
    stop = None if end is None else _time_of_day(end, "end") + 60 * SECOND
    return cycle.between(0 if start is None else _time_of_day(start, "start"), stop)


def _time_of_day(text: str, what: str) -> int:
    try:
        clock = datetime.datetime.strptime(text, "%H:%M")
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be a time of day such as '06:00', not {text!r}.") from None
    return (60 * clock.hour + clock.minute) * 60 * SECOND


def _weeks(times: Times, start: str | None, end: str | None) -> Cycle:
    first = 0 if start is None else _weekday(start, "start")
    days = 7 if end is None else (_weekday(end, "end") - first) % 7 + 1
    weekday = times.midnight[0].timetuple().tm_wday
    position = (times.ticks + (weekday - first) * DAY) % (7 * DAY)
    last_day = (times.ticks - position) // DAY + days - 1
    return Cycle(
        Axis("dayofweek", "day", DAY), 7 * DAY, last_day, position, first * DAY, days * DAY
    )


def _weekday(text: str, what: str) -> int:
    matches = [day for day, name in enumerate(_WEEKDAYS) if name.startswith(str(text).lower())]
    if len(matches) != 1:
        raise ValueError(f"{what} must be a day of the week such as 'sunday', not {text!r}.")
    return matches[0]


_DAY_OF_YEAR = Axis("dayofyear", "day", DAY, first=1)


def _years(times: Times, start: str | None, end: str | None) -> Cycle:
    lengths = _MONTH_LENGTHS.get(getattr(times.stamps, "calendar", "standard"), _LEAP_YEAR)
    first = (1, 1) if start is None else _month_and_day(start, "start", lengths)
    # A season may end on 29 February or 31 August in any calendar.
    last = None if end is None else _month_and_day(end, "end", np.maximum(lengths, _LEAP_YEAR))
    year, month, day, ordinal = times.calendar_fields()
    # Steps of exactly four weeks only look monthly until a month holds two of them.
    if times.steps_at_least(29 * DAY) and np.diff(12 * year + month).all():
        if first[1] != 1:
            raise ValueError(
                f"The series is monthly, so start must be the first of a month, not {start!r}."
            )
        cycle = Cycle(Axis("month", "month", 1, first=1), 12, year, month - 1)
        return cycle.between(first[0] - 1, last[0] if last else None)

    steps = np.diff(times.ticks)
    step = most_common(steps)
    in_bins = DAY < step < 32 * DAY
    if in_bins and _restarts_each_year(year, (ordinal - 1) * DAY, step):
        # Such dates are a day earlier in a leap year, so a common year decides their season.
        lengths = _MONTH_LENGTHS["noleap"] if lengths is _LEAP_YEAR else lengths
        cycle = Cycle(
            _DAY_OF_YEAR, max(sum(lengths), ordinal.max()) * DAY, year, (ordinal - 1) * DAY
        )
        timetable = np.arange(cycle.position[0] % step, cycle.length, step)
        cycle = cycle.between(*_season(first, last, lengths))
        if start is None and end is None:
            return replace(cycle, position=cycle.position // step * step)
        return replace(cycle, timetable=np.sort((timetable - cycle.start) % cycle.length))

    position = (np.cumsum([0, *lengths])[month - 1] + day - 1) * DAY + times.ticks % DAY
    cycle = Cycle(_DAY_OF_YEAR, sum(lengths) * DAY, year, position)
    cycle = cycle.between(*_season(first, last, lengths))
    # Weekly values fall on other dates each year, and would leave six days in seven empty.
    # Steps up to a month count as such a rhythm if nine in ten keep to it, which allows for slips.
    if in_bins and np.mean(steps % step == 0) > 0.9:
        in_season = cycle.position < cycle.span
        binned = np.where(in_season, cycle.position // step * step, cycle.position)
        return replace(cycle, position=binned)
    # January and 28 days of February make 59.
    leap_day = (58 - cycle.start // DAY) % sum(lengths) + 1 + (start is None)
    return replace(cycle, year=Year(sum(lengths), leap_day))


def _month_and_day(text: str, what: str, lengths: tuple | np.ndarray) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d\d?)-(\d\d?)", str(text))
    month, day = map(int, parts.groups()) if parts else (0, 0)
    if not (1 <= month <= 12 and 1 <= day <= lengths[month - 1]):
        raise ValueError(
            f"{what} must be a month and day of the series' calendar, such as '10-01' for "
            f"1 October, not {text!r}."
        )
    return month, day


def _season(
    first: tuple[int, int], last: tuple[int, int] | None, lengths: tuple[int, ...]
) -> tuple[int, int | None]:
    """The ticks from New Year to the start of the first day, and to the end of the last."""
    start = (sum(lengths[: first[0] - 1]) + first[1] - 1) * DAY
    if last is None:
        return start, None
    return start, (sum(lengths[: last[0] - 1]) + min(last[1], lengths[last[0] - 1])) * DAY


def _restarts_each_year(year: np.ndarray, position: np.ndarray, step: int) -> bool:
    """Whether each year has the same days, counted from 1 January, as satellite composites do."""
    offset = position[0] % step
    if step % DAY or (position % step != offset).any():
        return False
    # One year alone cannot show a restart. Composites begin on day 1 or half a step later.
    return bool(year[0] != year[-1] or (step != 7 * DAY and 2 * offset in (0, step)))


def _decades(times: Times, start: str | None, end: str | None) -> Cycle:
    if start is not None or end is not None:
        raise ValueError("A decade begins in a year that ends in 0. Leave start and end out.")
    year = times.calendar_fields()[0]
    if not np.diff(year).all():
        raise ValueError(
            "Folding by decade needs one value a year. Reduce the series first, as in "
            "series.resample(time='YS').mean()."
        )
    return Cycle(Axis("yearofdecade", "year", 1), 10, year - year % 10, year % 10, span=10)


CYCLES: dict[str, Callable[[Times, str | None, str | None], Cycle]] = {
    "day": _days,
    "week": _weeks,
    "year": _years,
    "decade": _decades,
}


def most_common(steps: np.ndarray) -> int:
    values, counts = np.unique(steps, return_counts=True)
    return int(values[counts.argmax()])
