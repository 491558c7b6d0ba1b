"""Which intervals a plot shows."""

from dataclasses import dataclass
from typing import Any, Literal

import xarray as xr

from xfda.inputs.arguments import share
from xfda.models.methods import confint


@dataclass(frozen=True)
class Bands:
    confidence: float = 0.95
    simultaneous: bool = False

    def __post_init__(self) -> None:
        share(self.confidence, "confidence")

    def of(
        self,
        fit: xr.Dataset,
        what: Literal["coef", "effect", "slope"],
        curve: str | None = None,
        **at: Any,
    ) -> xr.Dataset:
        """`at` are an effect's `values` and `reference`."""
        return confint(
            fit, what, confidence=self.confidence, simultaneous=self.simultaneous, curve=curve, **at
        )

    def describe(self, noun: str) -> str:
        """`noun` is "band" for a curve, and "intervals" for separate numbers."""
        kind = "simultaneous " if self.simultaneous else "pointwise " * (noun == "band")
        return f"{100 * self.confidence:g}% {kind}{noun}"
