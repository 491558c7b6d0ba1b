"""Moving a Dataset's variables onto new dims, whatever their dtype, and lazily."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xfda.inputs.arrays import Named

_MAX_CHUNK_BYTES = 2**27
"""128 MiB, the default chunk size of dask."""


@dataclass(frozen=True)
class Layout:
    """A table on `dims` that holds the position each value comes from, or -1 in a gap."""

    dims: tuple[Hashable, Hashable]
    source: np.ndarray

    @classmethod
    def of(
        cls,
        dims: tuple[Hashable, Hashable],
        shape: tuple[int, int],
        rows: np.ndarray,
        columns: np.ndarray,
        positions: np.ndarray,
    ) -> "Layout":
        source = np.full(shape, -1)
        source[rows, columns] = positions
        return cls(dims, source)


def lay_out(ds: xr.Dataset, layouts: Mapping[Hashable, Layout]) -> xr.Dataset:
    """Replace each dim in `layouts` by the two dims of its table, and drop all encoding."""
    variables = {}
    for name, variable in ds.variables.items():
        # The rows of one table can be ragged in turn: levels in profiles, profiles in stations.
        pending = dict(layouts)
        for dim in variable.dims:
            while layout := pending.pop(dim, None):
                variable, dim = _gather(unwrapped(variable, name), dim, layout), layout.dims[0]
        if variable is not ds.variables[name]:
            variables[name] = variable
    return replace_variables(ds, variables)


def replace_variables(ds: xr.Dataset, variables: Mapping[Hashable, xr.Variable]) -> xr.Dataset:
    """Swap in variables on new dims, each a coordinate if it was one, and drop all encoding."""
    return (
        ds.drop_vars(list(variables))
        .assign_coords({name: new for name, new in variables.items() if name in ds.coords})
        .assign({name: new for name, new in variables.items() if name not in ds.coords})
        .drop_encoding()
    )


def missing_value(variable: xr.Variable) -> np.ndarray:
    """Return what marks a gap in `variable`, in a type that holds its values and can be saved."""
    dtype = variable.dtype
    if dtype.kind in "biufc":
        return np.array(np.nan, np.result_type(dtype, np.float32))
    if dtype.kind in "mM":
        return np.array("NaT", dtype)
    if dtype.kind != "O":
        return np.zeros((), dtype)
    content = "unread" if variable.chunks else pd.api.types.infer_dtype(variable.values.ravel())
    return np.array({"string": "", "bytes": b""}.get(content, np.nan), object)


def unwrapped(variable: xr.Variable, name: Hashable) -> xr.Variable:
    """Return `variable` with a NumPy dtype for a pandas one, and pint's unit as an attribute."""
    item = Named.of(xr.DataArray(variable.to_base_variable()), str(name))
    data, attrs = item.array.data, dict(variable.attrs)
    if item.units is not None:
        attrs["units"] = item.units
    if not isinstance(data.dtype, np.dtype):
        data = np.asarray(data)
    return xr.Variable(variable.dims, data, attrs)


def rechunk_along(variable: xr.Variable, dim: Hashable, length: int) -> xr.Variable:
    """Give a lazy variable chunks of `length` along `dim`, and split others if they grow large."""
    if not variable.chunks:
        return variable
    others = {name: max(sizes) for name, sizes in variable.chunksizes.items() if name != dim}
    n_bytes = length * math.prod(others.values()) * variable.dtype.itemsize
    if n_bytes > _MAX_CHUNK_BYTES and not variable.dtype.hasobject:
        return variable.chunk({dim: length, **dict.fromkeys(others, "auto")})
    return variable.chunk({dim: length})


def _gather(variable: xr.Variable, dim: Hashable, layout: Layout) -> xr.Variable:
    missing = missing_value(variable)
    if variable.sizes[dim] == 0:
        variable = variable.pad({dim: (0, 1)})
    present = layout.source >= 0
    # One flat take and a reshape keep a dask graph small; indexing by the table does not. A gap
    # borrows the position before it, so that it needs no far chunk.
    positions = pd.Series(layout.source.ravel()).where(present.ravel()).ffill().fillna(0)
    width = max(layout.source.shape[1], 1)
    length = width * max(1, round(max(variable.chunksizes.get(dim, [0])) / width))
    flat = rechunk_along(variable, dim, length).isel({dim: positions.to_numpy(int)})
    axis = variable.dims.index(dim)
    table = xr.Variable(
        (*flat.dims[:axis], *layout.dims, *flat.dims[axis + 1 :]),
        rechunk_along(flat, dim, length).data.reshape(
            (*flat.shape[:axis], *layout.source.shape, *flat.shape[axis + 1 :])
        ),
    )
    if not present.all():
        table = table.where(xr.Variable(layout.dims, present), missing)
    table.attrs = {key: value for key, value in variable.attrs.items() if key != "bounds"}
    return table
