"""How a change in the linear predictor is shown: as it is or, under a link, as a ratio."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xfda.models.regression import Regression
from xfda.plots.text import with_units
from xfda.plots.units import readable

if TYPE_CHECKING:
    from matplotlib.axis import Axis

_RATIOS = {"poisson": "relative risk", "binomial": "odds ratio"}


@dataclass(frozen=True)
class Scale:
    """`ratio` is the name of exp(change), or empty for the identity link."""

    link: str
    ratio: str
    response: str

    @classmethod
    def of(cls, model: Regression) -> Scale:
        family = model.fit.options.get("family", "gaussian")
        ratio = "" if model.link == "identity" else _RATIOS.get(family, "ratio of means")
        return cls(model.link, ratio, model.response.title)

    def on_link(self, name: str, units: object = None) -> str:
        """The label of a quantity that stays on the linear predictor's scale."""
        return with_units(f"{name}, on the {self.link} scale" if self.ratio else name, units)

    def of_change(self, change: xr.DataArray) -> str:
        """The label of a change against a reference. An effect is per unit of the grid."""
        units = change.attrs.get("units")
        if not self.ratio:
            return with_units(f"change in {self.response}", units)
        per = readable(f"1/({units})") if units else ""
        return f"{self.ratio} per {per}" if per else self.ratio


def mark_ratios(axis: Axis) -> None:
    """Plain numbers on a logarithmic axis, whose own ticks suit only spans of many powers of 10."""
    from matplotlib import ticker

    class Ratios(ticker.Locator):
        def __call__(self) -> Any:
            low, high = sorted(axis.get_view_interval())
            if high < 3 * low:
                return ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
            steps = (1, 1.5, 2, 3, 5, 7) if high < 20 * low else (1, 2, 5)
            subs = steps if high < 500 * low else (1,)
            return ticker.LogLocator(subs=subs, numticks=9).tick_values(low, high)

    axis.set_major_locator(Ratios())
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def as_ratios(changes: Any) -> Any:
    """Bounded, since the interval of a separated fit would overflow."""
    return np.exp(changes.clip(-50, 50))
