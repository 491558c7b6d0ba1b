"""Moving a Dataset's variables onto new dims, whatever their dtype, and lazily."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xfda.chunked import refuse_expressions
from xfda.curves.padding import ready_for_gaps
from xfda.inputs.arrays import Named
from xfda.inputs.validity import is_flags, is_packed, masked, without_range

MAX_PADDED, MAX_PADDING = 25_000_000, 20
"""A table may pass the first size only while it has at most the second for each value."""

_BOUNDS = ("bounds", "climatology")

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


def check_padding(shape: tuple[int, ...], n_values: int, dim: Hashable, remedy: str) -> None:
    """Refuse a table that is large and nearly empty."""
    if math.prod(map(int, shape)) > max(MAX_PADDED, MAX_PADDING * n_values):
        raise ValueError(
            f"The {n_values:,} values along {dim!r} would be padded to "
            f"{' × '.join(f'{size:,}' for size in shape)}. The limit is {MAX_PADDED:,} entries, or "
            f"{MAX_PADDING} for each value if that is more. {remedy}"
        )


def lay_out(ds: xr.Dataset, layouts: Mapping[Hashable, Layout]) -> xr.Dataset:
    """Replace each dim in `layouts` by the two dims of its table, and drop all encoding."""
    variables = {}
    for name, variable in ds.variables.items():
        # The rows of one table can be ragged in turn: levels in profiles, profiles in stations.
        pending = dict(layouts)
        for dim in variable.dims:
            while layout := pending.pop(dim, None):
                variable, dim = (
                    _gather(unwrapped(variable, name), name, dim, layout),
                    layout.dims[0],
                )
        if variable is not ds.variables[name]:
            variables[name] = variable
    return replace_variables(ds, variables)


def replace_variables(ds: xr.Dataset, variables: Mapping[Hashable, xr.Variable]) -> xr.Dataset:
    """Swap in variables on new dims, each a coordinate if it was one, and drop the encoding.

    A packed valid range goes with the packing. Flags that xarray decoded to floats keep their type
    in a file.
    """
    variables = dict(variables)
    for name, old in ds.variables.items():
        if name not in variables and name not in ds.xindexes and is_packed(old):
            variables[name] = masked(old)
    result = (
        ds.drop_vars(list(variables))
        .assign_coords({name: new for name, new in variables.items() if name in ds.coords})
        .assign({name: new for name, new in variables.items() if name not in ds.coords})
        .drop_encoding()
    )
    for name, old in ds.variables.items():
        new = result.variables[name]
        if is_packed(old):
            new.attrs = without_range(new.attrs)
        elif is_flags(old) and old.dtype.kind == "f" and "_FillValue" in old.encoding:
            new.encoding = {k: v for k, v in old.encoding.items() if k in ("dtype", "_FillValue")}
    return result


def bounds_of(variable: xr.Variable) -> list[Hashable]:
    """The names of its cell bounds, which xarray may have moved to the encoding."""
    places = variable.attrs, variable.encoding
    return [place[key] for place in places for key in _BOUNDS if key in place]


def without_bounds(attrs: Mapping[Hashable, object]) -> dict:
    return {key: value for key, value in attrs.items() if key not in _BOUNDS}


def unwrapped(variable: xr.Variable, name: Hashable) -> xr.Variable:
    """With a NumPy dtype for a pandas one, pint's unit as an attribute, and NaN where invalid."""
    if variable.dtype.kind in "iu" and (is_flags(variable) or "cf_role" in variable.attrs):
        return xr.Variable(variable.dims, variable.data, variable.attrs)
    array = xr.DataArray(variable.to_base_variable())
    array.encoding = variable.encoding
    array = Named.of(array, str(name)).array
    data = array.data if isinstance(array.dtype, np.dtype) else np.asarray(array.data)
    return xr.Variable(variable.dims, data, array.attrs)


def rechunk_along(variable: xr.Variable, dim: Hashable, length: int) -> xr.Variable:
    """Give a lazy variable chunks of `length` along `dim`, and split others if they grow large."""
    if not variable.chunks:
        return variable
    others = {name: max(sizes) for name, sizes in variable.chunksizes.items() if name != dim}
    n_bytes = length * math.prod(others.values()) * variable.dtype.itemsize
    if n_bytes > _MAX_CHUNK_BYTES and not variable.dtype.hasobject:
        return variable.chunk({dim: length, **dict.fromkeys(others, "auto")})
    return variable.chunk({dim: length})


def _gather(variable: xr.Variable, name: Hashable, dim: Hashable, layout: Layout) -> xr.Variable:
    refuse_expressions("fold and from_ragged", variable)
    present = layout.source >= 0
    if not present.all():
        variable, missing = ready_for_gaps(variable, name)
    attrs = without_bounds(variable.attrs)
    if variable.sizes[dim] == 0:
        variable = variable.pad(
            {dim: (0, 1)}, constant_values=0 if variable.dtype.kind in "iu" else None
        )
    # One flat take and a reshape keep a dask graph small; indexing by the table does not. A gap
    # borrows the position before it, so that it needs no far chunk.
    last_present = np.maximum.accumulate(np.arange(present.size) * present.ravel())
    positions = layout.source.ravel()[last_present].clip(0)
    width = max(layout.source.shape[1], 1)
    length = width * max(1, round(max(variable.chunksizes.get(dim, [0])) / width))
    flat = rechunk_along(variable, dim, length).isel({dim: positions})
    axis = variable.dims.index(dim)
    table = xr.Variable(
        (*flat.dims[:axis], *layout.dims, *flat.dims[axis + 1 :]),
        rechunk_along(flat, dim, length).data.reshape(
            (*flat.shape[:axis], *layout.source.shape, *flat.shape[axis + 1 :])
        ),
    )
    if not present.all():
        table = table.where(xr.Variable(layout.dims, present), missing)
    table.attrs = attrs
    return table
