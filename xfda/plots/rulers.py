"""A coordinate of any kind along an axis: numbers, dates, durations or names."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.inputs.times import Clock, is_dates
from xfda.numerics.blocks import Array
from xfda.plots.text import label_of, labels_along, literal, shortened, spelled, with_units

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

MAX_NAMES = 12
MAX_DATES = 4
_DOWNWARD = ("depth", "air_pressure", "sea_water_pressure")
"""CF standard names of vertical coordinates that often come without the attr `positive`."""
_DAYS = "days since 1970-01-01"
_DATE_STEPS = (
    *((86400 * 365 * n, f"{n}YS", "%Y") for n in (1000, 500, 200, 100, 50, 20, 10, 5, 2, 1)),
    *((86400 * 30 * n, f"{n}MS", "%Y-%m") for n in (6, 3, 2, 1)),
    *((86400 * n, f"{n}D", "%Y-%m-%d") for n in (15, 7, 4, 2, 1)),
    *((3600 * n, f"{n}h", "%m-%d\n%H:%M") for n in (12, 6, 3, 1)),
    *((60 * n, f"{n}min", "%H:%M") for n in (30, 15, 5, 1)),
    *((n, f"{n}s", "%H:%M:%S") for n in (30, 15, 5, 1)),
)
"""Steps between ticks in any calendar: about how many seconds, the frequency, and the format."""


@dataclass(frozen=True)
class Ruler:
    """Where a coordinate's labels lie, and how the axis reads.

    Attributes
    ----------
    numbers
        In the coordinate's order.
    kind
        "numbers", "dates" (matplotlib's), "calendar" (cftime's) or "names".
    positive
        "up" or "down" for a vertical coordinate, as in the CF conventions. Curves along one are
        profiles: it takes the y-axis.
    """

    numbers: Array
    label: str
    kind: str
    labels: Array
    positive: str = ""

    @classmethod
    def of(cls, coordinate: xr.DataArray) -> Ruler:
        implied = "down" if coordinate.attrs.get("standard_name") in _DOWNWARD else ""
        positive = str(coordinate.attrs.get("positive", implied)).lower()
        return replace(cls._level(coordinate), positive=positive)

    @classmethod
    def _level(cls, coordinate: xr.DataArray) -> Ruler:
        labels, label = labels_along(coordinate), label_of(coordinate)
        if labels.dtype.kind in "iuf":
            return cls(labels.astype(float), label, "numbers", labels)
        if labels.dtype.kind == "m":
            clock = Clock.of(coordinate.variable)
            numbers = clock.count(coordinate.variable, coordinate.name)
            return cls(numbers, with_units(label, clock.unit), "numbers", labels)
        if labels.dtype.kind == "M":
            from matplotlib.dates import date2num

            return cls(date2num(labels), label, "dates", labels)
        if is_dates(coordinate.variable):
            return cls(_days(labels), label, "calendar", labels)
        return cls(np.arange(labels.size, dtype=float), label, "names", labels)

    @property
    def order(self) -> Array:
        return np.argsort(self.numbers)

    @property
    def ascending(self) -> Array:
        return self.numbers[self.order]

    @property
    def is_vertical(self) -> bool:
        return self.positive in ("up", "down")

    def xy(self, values: Array, at: Array | None = None) -> tuple[Array, Array]:
        """Where to draw values that lie `at` these numbers; by default at all, ascending."""
        at = self.ascending if at is None else at
        return (values, at) if self.is_vertical else (at, values)

    def frame(self, ax: Axes, label: str, margin: float = 0.0) -> None:
        """Take one axis of a panel, and give the other to values with this label."""
        own, other = (ax.yaxis, ax.xaxis) if self.is_vertical else (ax.xaxis, ax.yaxis)
        (ax.set_ymargin if self.is_vertical else ax.set_xmargin)(margin)
        self.mark(own)
        other.set_label_text(literal(label))
        if self.is_vertical:
            ax.locator_params("x", nbins=4)

    def mark(self, axis: Axis) -> None:
        """Give an axis its label and its ticks."""
        from matplotlib import dates, ticker

        axis.set_label_text(literal(self.label))
        if self.positive == "down" and axis is axis.axes.yaxis:
            axis.axes.yaxis.set_inverted(True)
        if self.kind == "dates":
            locator = dates.AutoDateLocator(minticks=2, maxticks=6)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif self.kind == "calendar":
            axis.set_ticks(*self._calendar_ticks())
        elif self.kind == "names":
            step = -(-len(self.labels) // MAX_NAMES)
            names = [shortened(spelled(label), 16) for label in self.labels[::step]]
            crowded = axis.axis_name == "x" and len(names) * max(map(len, names)) > 30  # type: ignore[attr-defined]
            axis.set_ticks(self.numbers[::step], names, rotation=90 * crowded)
        else:
            whole = self.labels.dtype.kind in "iu"
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=whole))

    def _calendar_ticks(self) -> tuple[Array, list[str]]:
        first, last = self.labels.min(), self.labels.max()
        span = (last - first).total_seconds()
        fitting = [step for step in _DATE_STEPS if span < MAX_DATES * step[0]]
        _, frequency, pattern = (fitting or _DATE_STEPS[:1])[-1]
        start = first.replace(hour=0, minute=0, second=0, microsecond=0)
        if frequency.endswith("YS"):
            years = int(frequency.removesuffix("YS"))
            start = start.replace(year=max(-(-first.year // years) * years, 1), month=1, day=1)
        ticks = xr.date_range(start, last, freq=frequency, calendar=first.calendar, use_cftime=True)
        shown = [tick for tick in ticks if tick >= first] or [first]
        return _days(np.array(shown)), [tick.strftime(pattern) for tick in shown]


def _days(dates: Array) -> Array:
    import cftime

    return np.asarray(cftime.date2num(dates, _DAYS, dates.flat[0].calendar), float)
