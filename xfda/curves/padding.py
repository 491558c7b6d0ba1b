"""What marks a gap in a variable, so that none of its values changes."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from xfda.chunked import apply_to_chunks
from xfda.inputs.validity import FLAG_ATTRS, is_flags

_EXACT = 2**53
"""Beyond this, float64 skips integers."""


def is_codes(variable: xr.Variable) -> bool:
    """Whether its numbers are flags or identifiers, and not amounts."""
    if is_flags(variable) or "cf_role" in variable.attrs:
        return True
    return _is_64_bit(variable) and variable.chunks is None and _is_inexact(variable.values)


def ready_for_gaps(variable: xr.Variable, name: Hashable) -> tuple[xr.Variable, np.ndarray]:
    """The variable, and the mark of a gap in a type that holds its values and can be saved.

    Integer codes stay integers, and declare their mark as `_FillValue`.
    """
    dtype = variable.dtype
    if dtype.kind in "iu" and is_codes(variable):
        variable = _with_fill_value(variable)
        return variable, np.array(variable.attrs["_FillValue"], variable.dtype)
    if _is_64_bit(variable) and variable.chunks is not None:
        check = partial(_refuse_inexact, name)
        variable = variable.copy(data=apply_to_chunks(check, variable, dtype=dtype).data)
    if dtype.kind in "biufc":
        return variable, np.array(np.nan, np.result_type(dtype, np.float32))
    if dtype.kind in "mM":
        return variable, np.array("NaT", dtype)
    if dtype.kind != "O":
        return variable, np.zeros((), dtype)
    content = "unread" if variable.chunks else pd.api.types.infer_dtype(variable.values.ravel())
    return variable, np.array({"string": "", "bytes": b""}.get(content, np.nan), object)


def _with_fill_value(variable: xr.Variable) -> xr.Variable:
    """The type's largest number, in a wider type if the flags give that number a meaning."""
    if "_FillValue" in variable.attrs:
        return variable
    dtype, attrs = variable.dtype, variable.attrs
    flags = {key: np.ravel(attrs[key]) for key in FLAG_ATTRS[:2] if key in attrs}
    flags = {key: codes for key, codes in flags.items() if codes.dtype.kind in "iu"}
    largest = np.iinfo(dtype).max
    bits = int(np.bitwise_or.reduce(flags.get("flag_masks", [0])))
    if bits & largest == largest or largest in flags.get("flag_values", ()):
        dtype = np.dtype(f"{dtype.kind}{min(2 * dtype.itemsize, 8)}")
    variable = variable.astype(dtype)
    flags = {key: codes.astype(dtype) for key, codes in flags.items()}
    variable.attrs = attrs | flags | {"_FillValue": dtype.type(np.iinfo(dtype).max)}
    return variable


def _is_64_bit(variable: xr.Variable) -> bool:
    return variable.dtype.kind in "iu" and variable.dtype.itemsize == 8


def _is_inexact(values: np.ndarray) -> bool:
    return int(values.max(initial=0)) > _EXACT or int(values.min(initial=0)) < -_EXACT


def _refuse_inexact(name: Hashable, values: np.ndarray) -> np.ndarray:
    """The type of a lazy result is settled before its values are seen."""
    if _is_inexact(values):
        raise ValueError(
            f"{name!r} has integers too large for float64, which NaN needs. To keep them as "
            "integers, load that variable first, or give it a cf_role attribute."
        )
    return values
