"""A series whose own past is each sample's curve: its time step, and its window of lags."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xfda.chunked.lagging import Windows
from xfda.inputs.arrays import Named
from xfda.inputs.clusters import date_coordinate
from xfda.inputs.grids import Grid
from xfda.inputs.times import Clock, Duration, as_length, is_times
from xfda.numerics.blocks import Array

Lags = tuple[Duration, Duration]

LAG = "lag"

MAX_LAGS = 10_000
"""More than a year of hours. A block of samples then holds some tens of MB."""

JITTER = 0.12
"""The share of a step by which two steps may differ and be the same: 28 days and 31 are."""

_IN_DAYS = Clock("day", 0, "duration")
_STEP_NAMES = {"years": 365.25, "months": 30.44, "weeks": 7, "days": 1, "hours": 1 / 24}


@dataclass(frozen=True)
class Timeline:
    """A series' times as whole `ticks` of one `step`, which is in days if they are `timed`.

    A dim without a coordinate has no step, and no gaps.
    """

    dim: Hashable
    ticks: Array
    step: float | None = None
    timed: bool = False

    @classmethod
    def of(cls, item: Named, dim: Hashable) -> "Timeline":
        if dim not in item.dims:
            raise ValueError(
                f"{item.name!r} must be a series along {dim!r}, but its dims are {list(item.dims)}."
            )
        dates, size = date_coordinate([item], [dim]), item.array.sizes[dim]
        labels = item.array.coords.variables.get(dim)
        labels = dates.array.variable if dates is not None and labels is None else labels
        if labels is None or size < 2:
            return cls(dim, np.arange(size))
        where, timed = f"The time axis {dim!r} of {item.name!r}", is_times(labels)
        if not timed and labels.dtype.kind not in "iuf":
            raise ValueError(
                f"{where} holds {labels.dtype}. Give it dates or numbers with assign_coords; "
                "unstack a panel, so that time is a dim of its own."
            )
        times = Clock.in_days(labels).count(labels, dim) if timed else labels.values.astype(float)
        return cls(dim, *_counted(times, where), timed)

    def window(self, lags: object) -> tuple[int, int]:
        """The first and the last lag, in steps."""
        if not isinstance(lags, tuple | list) or len(lags) != 2:
            raise ValueError(f"lags must be a pair (first, last), such as (0, 21); got {lags!r}.")
        first, last = map(self.in_steps, lags)
        if not first < last:
            raise ValueError(
                f"lags must be (first, last) with first < last; got {lags!r}. For a single lag, "
                "pass the shifted series as a covariate."
            )
        if last - first >= MAX_LAGS:
            raise ValueError(
                f"lags={lags!r} spans {last - first + 1:,} steps, and the limit is {MAX_LAGS:,}. "
                "Narrow it, or resample the series."
            )
        return first, last

    def grid(self, window: tuple[int, int], dim: Hashable) -> Grid:
        """The lags count steps. Units such as "days" would make a file decode them."""
        lags = np.arange(window[0], window[1] + 1)
        attrs = {"long_name": f"lag in {self.steps}"}
        return Grid(dim, xr.Variable(dim, lags, attrs), lags.astype(float))

    def windows(self, grid: Grid, name: str) -> Windows:
        windows = Windows(self.dim, self.ticks, grid.numbers.astype(int))
        if len(self.ticks) and not windows.complete.any():
            raise ValueError(
                f"No time of {name!r} has all its lags, {grid.describe()} {self.steps}, on the "
                f"axis {self.dim!r}. Supply the times before those wanted too, or use fewer lags."
            )
        return windows

    def check_step(self, step: float | None, timed: bool, name: str) -> None:
        """Lags count steps, so new data must have the fit's."""
        if step is None or self.step is None:
            return
        if timed != self.timed or abs(self.step / step - 1) > JITTER:
            fitted = Timeline(self.dim, self.ticks, step, timed)
            raise ValueError(
                f"{name!r} advances in {self.steps} along {self.dim!r}, but the fit's lags count "
                f"{fitted.steps}. Resample it, or give it the same kind of coordinate."
            )

    @property
    def steps(self) -> str:
        """What the ticks count, in words."""
        if self.step is None or not self.timed:
            return "steps" if self.step in (None, 1) else f"steps of {self.step:g}"
        names = (n for n, days in _STEP_NAMES.items() if abs(self.step / days - 1) < JITTER / 4)
        return next(names, f"steps of {pd.Timedelta(days=self.step).round('ms')}")

    def in_steps(self, lag: Duration) -> int:
        number = isinstance(lag, int | float | np.integer | np.floating)
        number = number and not isinstance(lag, np.timedelta64)
        length = as_length(lag, _IN_DAYS if self.timed else None, "Each of lags", repr(self.dim))
        steps = length if number else length / (self.step or 1)
        # Months and years have no one length, so a duration can only be near a number of them.
        slack = 0.25 if not number and self.steps in ("months", "years") else 1e-3 * abs(steps)
        if not np.isfinite(steps) or abs(steps - round(steps)) > slack:
            raise ValueError(f"Each of lags must be a whole number of {self.steps}; got {lag!r}.")
        return round(steps)


def _counted(times: Array, where: str) -> tuple[Array, float]:
    """Whole ticks, and their step. Each interval is rounded alone, so no drift builds up."""
    if np.isnan(times).any():
        raise ValueError(f"{where} has missing times. Drop them, or label them.")
    order = np.argsort(times)
    intervals = np.diff(times[order])
    if not intervals.all():
        raise ValueError(
            f"{where} has the same time twice. If it holds several series, unstack it so that each "
            "has its own position along another dim; otherwise use drop_duplicates."
        )
    usual = np.quantile(intervals, 0.5, method="lower")
    usual = usual if 2 * intervals.min() > usual * (1 + JITTER) else intervals.min()
    step = float(intervals[np.abs(intervals / usual - 1) <= JITTER].mean())
    counts = np.maximum(np.round(intervals / step), 1)
    # A few may be odd, as where 8-day composites start again in January.
    if np.mean(np.abs(intervals / step - counts) > 2 * JITTER) > 0.1:
        raise ValueError(f"{where} has no regular step for lags to count. Resample the series.")
    ticks = np.empty(len(times), int)
    ticks[order] = np.r_[0, counts.cumsum()]
    return ticks, float(f"{step:.6g}")


def series_dim(series: Named, dim: Hashable | None, samples: Sequence[Hashable]) -> Hashable:
    """`dim` if given, or else the only sample dim, or the only one that holds dates."""
    if dim is not None and dim not in samples:
        raise ValueError(
            f"With lags=, dim is the time axis of {series.name!r}, and must be among the dims of "
            f"the samples, {list(samples)}; got {dim!r}."
        )
    candidates = [each for each in samples if each in series.dims] if dim is None else [dim]
    dated = [each for each in candidates if date_coordinate([series], [each])]
    if len(candidates) != 1 and len(dated) != 1:
        raise ValueError(
            f"Cannot tell along which dim {series.name!r} is a series. Set dim= to the time axis "
            "that it shares with the response."
        )
    return (dated or candidates)[0]
