"""Arrays that bear the name of a Dataset's variable but not its values, as `np.log(ds.z)` does."""

import numpy as np
import xarray as xr

from xfda.inputs.units import dequantified
from xfda.inputs.validity import thinned

TRANSFORMED = "xfda_transformed"
"""The attr that marks such an array, on its way to the fit."""

SUFFIX = "_transformed"
"""Ends the name under which a Dataset of new data holds it."""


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
    picked = {
        d: array[d].variable for d in original.indexes if d in array.coords.keys() - array.dims
    }
    try:
        array, original = xr.align(array, original.sel(picked), join="inner", copy=False)
    except (KeyError, ValueError):
        # Nothing says which values correspond.
        return False
    if original.ndim > array.ndim and set(array.dims) < set(original.dims):
        return True
    if dict(array.sizes) != dict(original.sizes):
        return False
    ours, theirs = (
        dequantified(thinned(each.variable.transpose(*array.dims))).compute().values.astype(float)
        for each in (array, original)
    )
    known = np.isfinite(ours) & np.isfinite(theirs)
    ours, theirs = ours[known], theirs[known]
    if np.allclose(ours, theirs, rtol=1e-6, atol=0):
        return False
    # Without labels, the samples may only have been shuffled.
    return not np.allclose(np.sort(ours), np.sort(theirs), rtol=1e-6, atol=0)
