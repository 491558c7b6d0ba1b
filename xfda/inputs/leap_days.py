"""The days of years that were folded in different calendars."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xfda.numerics.blocks import Array

YEAR_ATTRS = ("xfda_days_in_year", "xfda_leap_day")


@dataclass(frozen=True)
class Year:
    """What `fold` notes on a grid of days: the year's length, and the label after 28 February."""

    days: int
    leap_day: int

    @classmethod
    def of(cls, coordinate: xr.Variable | None) -> "Year | None":
        if coordinate is None or not coordinate.attrs.keys() >= set(YEAR_ATTRS):
            return None
        return cls(*(int(coordinate.attrs[key]) for key in YEAR_ATTRS))

    @property
    def attrs(self) -> dict[str, int]:
        return dict(zip(YEAR_ATTRS, (self.days, self.leap_day), strict=True))

    def labels_in(self, other: "Year", labels: Array, name: str) -> Array:
        """The labels that the same dates have in `other`: NaN for a 29 February that it lacks."""
        if {self.days, other.days} != {365, 366}:
            raise ValueError(
                f"{name!r} has years of {other.days} days, where {self.days} are expected. Bring "
                "both series to one calendar with convert_calendar before folding them."
            )
        moved = np.where(labels >= self.leap_day, labels + other.days - self.days, labels)
        return np.where((labels >= self.leap_day) & (moved < self.leap_day), np.nan, moved)
