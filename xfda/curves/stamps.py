"""The time stamps of a series that is to be folded."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from xfda.warning import warn

# Times are whole microseconds, so that positions in a cycle compare exactly.
SECOND = 10**6
HOUR = 3600 * SECOND
DAY = 24 * HOUR


@dataclass(frozen=True)
class Times:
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
        """The year, month, day and day of the year."""
        days, inverse = np.unique(self.ticks // DAY, return_inverse=True)
        dates = self.dates(days)
        parts = dates.year, dates.month, dates.day, [date.timetuple().tm_yday for date in dates]
        return tuple(np.array(part, int)[inverse] for part in parts)

    def steps_at_least(self, ticks: int) -> bool:
        return bool(np.median(np.diff(self.ticks)) >= ticks)


def read_times(ds: xr.Dataset, dim: Hashable) -> Times:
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
    times = Times(stamps, source, stamps.asi8 - midnight.asi8, midnight)
    if times.steps_at_least(10 * SECOND):
        # Times stored as fractions of a day decode to just before or after the second.
        times = replace(times, ticks=(times.ticks + SECOND // 2) // SECOND * SECOND)
    if times.steps_at_least(23 * HOUR):
        # A daily value belongs to its date, whether it is stamped at midnight or at noon.
        times = replace(times, ticks=times.ticks // DAY * DAY)
    return times
