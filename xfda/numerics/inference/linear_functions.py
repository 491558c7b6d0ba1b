"""Functions of a fit's coefficients, to first order: the delta method for any question to a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xfda.numerics.blocks import Array, Arrays
from xfda.numerics.inference.bands import t_quantile


@dataclass(frozen=True)
class Linearised:
    """(cells, n) quantities, or (cells, n, points) if the response is a curve.

    Attributes
    ----------
    centre
        What their intervals are centred on: the same, without any bias that the fit knows of.
    rows
        Their gradients in the coefficients, as the model's `variance_of_rows` takes them.
    levels
        Their sparse (cells × n, coefficients) gradients in the effects of the levels, if any.
    """

    estimate: Array
    centre: Array
    rows: Array
    levels: Any = None

    def __sub__(self, other: "Linearised") -> "Linearised":
        levels = None if self.levels is None else self.levels - other.levels
        values = self.estimate - other.estimate, self.centre - other.centre
        return Linearised(*values, self.rows - other.rows, levels)

    def limits(self, variance: Array, df: Array, confidence: float) -> Arrays:
        """Given their variances, with (cells,) or (cells, points) degrees of freedom."""
        error = np.sqrt(variance) + 0 * self.estimate
        level = t_quantile(confidence, df).reshape(len(df), 1, *[-1] * (error.ndim - 2))
        lower, upper = self.centre - level * error, self.centre + level * error
        return {"estimate": self.estimate, "error": error, "lower": lower, "upper": upper}
