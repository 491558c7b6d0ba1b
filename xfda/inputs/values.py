"""Turning raw blocks into checked float64. These run inside tasks, so checks cost no extra read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xfda.inputs.arrays import Named
from xfda.numerics.blocks import Array
from xfda.numerics.interpolation import Interpolation

FILL_VALUE = 1e30
"""From here up, a value is taken for a missing-value marker that was never declared."""


@dataclass(frozen=True)
class Resampling:
    """Linear interpolation along the last axis; without `right`, a mere reordering."""

    left: Array
    right: Array | None = None
    share: Array | float = 0.0

    def __call__(self, values: Array, axis: int = -1) -> Array:
        if self.right is None:
            return np.take(values, self.left, axis)
        return Interpolation(self.left, self.right, np.asarray(self.share))(values, axis)


@dataclass(frozen=True)
class Flattening:
    """Resamples a map's two axes, which are the last, and joins them."""

    rows: Resampling | None
    columns: Resampling | None

    def __call__(self, values: Array) -> Array:
        for axis, resampling in ((-2, self.rows), (-1, self.columns)):
            values = values if resampling is None else resampling(values, axis)
        return values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])


@dataclass(frozen=True)
class Numbers:
    """Prepares a block of numbers: float64, free of infinities, on the ascending grid."""

    name: str
    resampling: Callable[[Array], Array] | None = None
    non_negative: bool = False

    def __call__(self, raw: Array) -> Array:
        values = np.ascontiguousarray(raw, dtype=float)
        flat = values.ravel()
        with np.errstate(all="ignore"):
            suspect = not np.dot(flat, flat) < FILL_VALUE**2 / 2
        # float32 rounds 1e30 to a hair above or below it.
        if suspect and (largest := _largest(raw)) >= FILL_VALUE * (1 - 1e-6):
            what = "infinite values" if np.isinf(largest) else f"{largest:.3g}, likely a fill value"
            raise ValueError(
                f"{self.name!r} contains {what}. Mark missing values as NaN, for instance with "
                "da.where(abs(da) < 1e29)."
            )
        if self.non_negative and (flat < 0).any():
            raise ValueError(
                f"{self.name!r} has negative values, down to {np.nanmin(flat):.6g}; all must be "
                "0 or more. Mark missing ones as NaN."
            )
        return values if self.resampling is None else self.resampling(values)


def _largest(values: Array) -> float:
    """The largest magnitude, NaN aside, without a copy."""
    low, high = (float(f.reduce(values, axis=None)) for f in (np.fmin, np.fmax))
    return max(-low, high)


def level_codes(codes: Array) -> Array:
    """Prepares a block of a category's codes: NaN where missing."""
    return np.where(codes == -1, np.nan, codes)


def is_categorical(array: xr.DataArray) -> bool:
    if isinstance(array.dtype, np.dtype) and array.dtype.kind == "O" and array.chunks is None:
        kind = pd.api.types.infer_dtype(array.values.ravel(), skipna=True)
        return kind not in ("boolean", "floating", "mixed-integer-float", "datetime", "date")
    return array.dtype.kind in "OSUT"


def numeric(item: Named) -> xr.Variable:
    """The input's variable, with a NumPy dtype that casts to float."""
    variable = item.array.variable
    kind = variable.dtype.kind
    if kind in "biuf" and isinstance(variable.dtype, np.dtype):
        return variable
    if kind in "biuf" or (kind == "O" and not is_categorical(item.array)):
        series = pd.Series(variable.values.ravel())
        if not pd.api.types.is_datetime64_any_dtype(series):
            values = series.to_numpy(float, na_value=np.nan)
            return xr.Variable(variable.dims, values.reshape(variable.shape))
    remedy = (
        "Use a number derived from it, such as .dt.year or a difference in days."
        if kind in "mM"
        else "Convert it, for instance with .astype(float) or a comparison."
    )
    raise ValueError(f"{item.name!r} must hold real numbers, not {variable.dtype}. {remedy}")
