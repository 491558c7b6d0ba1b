"""Arrays that bear the name of a Dataset's variable but not its values, as `np.log(ds.z)` does."""

from contextlib import suppress

import numpy as np
import xarray as xr

from xfda.inputs.units import dequantified
from xfda.inputs.validity import thinned
from xfda.numerics.blocks import Array

TRANSFORMED = "xfda_transformed"
"""The attr that marks such an array, on its way to the fit."""

SUFFIX = "_transformed"
"""Ends the name under which a Dataset of new data holds it."""

_MOST_SEARCHED = 2**24


def marked(array: xr.DataArray, data: xr.Dataset) -> xr.DataArray:
    """With that attr if it is one. Selecting, masking, filling and casting transform nothing."""
    if array.name not in data.variables or array.variable is data.variables[array.name]:
        return array
    return array.assign_attrs({TRANSFORMED: 1}) if _differs(array, data[array.name]) else array


def _differs(array: xr.DataArray, original: xr.DataArray) -> bool:
    kinds = [getattr(each.dtype, "kind", "O") for each in (array, original)]
    if not set(kinds) <= set("biuf"):
        # Labels are matched as text, and an unknown one is refused.
        return kinds[0] in "biuf"
    scalars = array.coords.keys() - array.dims
    with suppress(KeyError, ValueError):
        original = original.sel({d: array[d].variable for d in original.indexes if d in scalars})
        array, original = xr.align(array, original, join="inner", copy=False)
    ours = _numbers(thinned(array.variable))
    if dict(array.sizes) == dict(original.sizes):
        theirs = _numbers(thinned(original.variable.transpose(*array.dims)))
        if not (np.abs(ours - theirs) > 1e-6 * np.abs(theirs)).any():
            return False
        if set(array.dims) <= array.indexes.keys():
            return True
    # No labels say which values correspond, but those of a selection are among the original's.
    if original.size > _MOST_SEARCHED:
        return dict(array.sizes) == dict(original.sizes)
    return not np.isin(ours[~np.isnan(ours)][:1000], _numbers(original.variable)).all()


def _numbers(variable: xr.Variable) -> Array:
    with np.errstate(over="ignore"):
        return dequantified(variable).compute().values.astype(np.float32)
