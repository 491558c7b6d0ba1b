"""CF's `valid_range`, `valid_min` and `valid_max`: values outside them are missing.

xarray does not apply these attrs, and keeps them through arithmetic, after which they are stale.
It drops the encoding there, so a variable that still has one is as its file gave it.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from xfda.chunked import apply_to_chunks, refuse_expressions
from xfda.numerics.blocks import Array

RANGE_ATTRS = ("valid_range", "valid_min", "valid_max")
FLAG_ATTRS = ("flag_values", "flag_masks", "flag_meanings")

_SAMPLE_SIZE = 2**20
"""The most values by which a range is judged."""

_EDGE = 20
"""A step as long as the last 20 together has a chance of 1e-6 among evenly spread values."""


def masked(variable: xr.Variable) -> xr.Variable:
    """With NaN outside the valid range, and without its attrs. Lazy or unread if `variable` is."""
    is_numeric = isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "iuf"
    if is_numeric and is_flags(variable) and "_FillValue" in variable.attrs:  # As `fold` pads them.
        attrs = dict(variable.attrs)
        variable = variable.where(variable != attrs.pop("_FillValue"))
        variable.attrs = attrs
    if not is_numeric or not variable.attrs.keys() & set(RANGE_ATTRS):
        return variable
    valid, variable = _Range.of(variable), variable.to_base_variable()
    from_file = "dtype" in variable.encoding or is_packed(variable)
    data: Any = variable._data  # The public `data` would read a file whole.
    if variable.chunks is not None:
        stale = xr.Variable((), False) if from_file else _is_stale_lazily(valid, variable)
        dtype = np.result_type(variable.dtype, np.nan)
        data = apply_to_chunks(partial(_masked_unless, valid), variable, stale, dtype=dtype).data
    elif isinstance(data, np.ndarray):
        outside = valid.excludes(data)
        if outside.any() and not valid.is_stale(thinned(variable).values, from_file):
            data = np.where(outside, np.nan, data)
    elif from_file or not valid.is_stale(thinned(variable).values):
        data = indexing.LazilyIndexedArray(_MaskedOnRead(variable, valid))
    return xr.Variable(variable.dims, data, without_range(variable.attrs))


def is_flags(variable: xr.Variable) -> bool:
    return bool(variable.attrs.keys() & set(FLAG_ATTRS))


def is_packed(variable: xr.Variable) -> bool:
    """Whether the file holds other numbers than the variable does."""
    return bool(variable.encoding.keys() & {"scale_factor", "add_offset", "_Unsigned"})


def without_range(attrs: dict) -> dict:
    return {key: value for key, value in attrs.items() if key not in RANGE_ATTRS}


@dataclass(frozen=True)
class _Range:
    low: float
    high: float

    @classmethod
    def of(cls, variable: xr.Variable) -> "_Range":
        """In the variable's own numbers. Attrs that are not numbers are passed over."""
        attrs = {key: np.ravel(variable.attrs.get(key, ())) for key in RANGE_ATTRS}
        attrs = {k: v for k, v in attrs.items() if v.size and v.dtype.kind in "iuf"}
        given: Any = attrs.get("valid_range", ())
        if len(given) != 2:
            given = attrs.get("valid_min", [-np.inf])[0], attrs.get("valid_max", [np.inf])[0]
        bounds = np.array(given, float)
        if is_packed(variable):
            whole = all(each.dtype.kind != "f" for each in attrs.values())
            bounds = _unpacked(bounds, variable.encoding, declared_whole=whole)
        if variable.dtype.kind == "f":  # In float32, 0.1 exceeds a valid_max of 0.1.
            with np.errstate(over="ignore"):
                bounds = bounds.astype(variable.dtype)
        return cls(*bounds.tolist()) if not bounds[0] > bounds[1] else cls(-np.inf, np.inf)

    def excludes(self, values: Any) -> Any:
        return (values < self.low) | (values > self.high)

    def is_stale(self, values: Array, from_file: bool = False) -> Array:
        """Whether the values were converted after the range was set.

        Markers and faults are a few distinct values that stand apart. Converted data lies outside
        in bulk, or runs on across a bound. A file's own values may do the latter, so for them only
        the bulk counts, as after `-=`, which keeps the encoding.
        """
        distinct = np.unique(values[np.isfinite(values)]).astype(float)
        below, above = distinct[distinct < self.low], distinct[distinct > self.high]
        inside, n_outside = distinct[~self.excludes(distinct)], len(below) + len(above)
        if from_file:
            return np.array(n_outside > max(len(inside), _EDGE))
        if not len(inside) or n_outside > max(len(distinct) / 4, 3):
            return np.array(n_outside > 0)
        lowest, highest = inside[:_EDGE], inside[-_EDGE:]
        runs_below = (lowest[0] - below <= np.ptp(lowest)).any()
        return np.array(runs_below | (above - highest[-1] <= np.ptp(highest)).any())


def _unpacked(bounds: Array, encoding: dict, *, declared_whole: bool) -> Array:
    """CF gives the range in packed numbers, but some archives give floats in the real units."""
    stored = np.dtype(encoding.get("dtype", float))
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    if stored.kind == "f":
        bounds = bounds + [-1, 1] * np.abs(bounds) * np.finfo(stored).eps
    else:
        if str(encoding.get("_Unsigned")).lower() == "true" and stored.kind == "i":
            stored = np.dtype(f"u{stored.itemsize}")
            bounds = bounds + 2.0 ** (8 * stored.itemsize) * (bounds < 0)
        finite, limits = bounds[np.isfinite(bounds)], np.iinfo(stored)
        # Where the bounds would lie among the packed numbers, from 0 to 1, if they were real.
        shares = ((finite - offset) / scale - limits.min) / (limits.max - limits.min)
        if not declared_whole and ((finite % 1).any() or (np.abs(shares - 0.5) < 0.51).all()):
            return bounds + np.array([-0.5, 0.5]) * abs(scale)
        bounds = bounds + np.array([-0.5, 0.5])  # Half a step outlasts the rounding of unpacking.
    return (bounds * scale + offset)[:: -1 if scale < 0 else 1]


def thinned(variable: xr.Variable) -> xr.Variable:
    """Evenly spaced values, a sample's worth."""
    while variable.size > _SAMPLE_SIZE:
        longest = variable.dims[np.argmax(variable.shape)]
        step = min(math.ceil(variable.size / _SAMPLE_SIZE), 7)
        variable = variable.isel({longest: slice(None, None, step)})
    return variable


def _is_stale_lazily(valid: _Range, variable: xr.Variable) -> xr.Variable:
    """Judged from the first, middle and last chunks, since all chunks wait for the verdict."""
    kept = {}
    for dim, sizes in variable.chunksizes.items():
        chunk = np.repeat(np.arange(len(sizes)), sizes)
        if len(sizes) > 3:
            kept[dim] = np.flatnonzero(np.isin(chunk, [0, len(sizes) // 2, len(sizes) - 1]))
    for dim, positions in kept.items():
        refuse_expressions("checking a valid_range on data that is not from a file", variable)
        variable = variable.isel({dim: positions})
    sample = thinned(variable).chunk(-1)
    is_stale = partial(_Range.is_stale, valid)
    return apply_to_chunks(is_stale, sample, dtype=bool, core_dims=sample.dims)


def _masked_unless(valid: _Range, values: Array, stale: Array) -> Array:
    return np.where(valid.excludes(values) & ~stale, np.nan, values)


class _MaskedOnRead(BackendArray):
    """A file's variable, still unread: the hook that xarray offers to backends."""

    def __init__(self, variable: xr.Variable, valid: _Range) -> None:
        self.variable, self.valid = variable, valid
        self.shape, self.dtype = variable.shape, np.result_type(variable.dtype, np.nan)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple) -> Array:
        values = self.variable[key].values
        return np.where(self.valid.excludes(values), np.nan, values)
