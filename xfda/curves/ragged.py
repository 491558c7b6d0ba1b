"""From curves stored end to end to one padded row for each."""

import math
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

_MAX_CHUNK_BYTES = 2**27


def from_ragged(ds: xr.Dataset) -> xr.Dataset:
    """Unpack CF ragged arrays, so that each profile, station or trajectory has a row.

    Parameters
    ----------
    ds : xarray.Dataset
        Contiguous ragged arrays (a count variable with a ``sample_dimension`` attribute), indexed
        ones (an index variable with an ``instance_dimension`` attribute), or both.

    Returns
    -------
    xarray.Dataset
        Each ragged variable is on (instance dimension, sample dimension), in the file's order and
        padded with NaN, or with empty strings. The counts and indices are read at the call and
        left out; the other variables stay lazy if they are.

    Notes
    -----
    A sample dimension keeps its name, unless a variable has that name too: then it gains the
    suffix ``_obs``.

    Where each variable has a sample dimension of its own, as in the World Ocean Database, those
    whose every row is either empty or as long as the coordinate's move to the coordinate's
    dimension. The others keep theirs.

    Examples
    --------
    >>> ds = xr.Dataset({
    ...     "row_size": ("cast", [3, 1], {"sample_dimension": "obs"}),
    ...     "depth": ("obs", [0.0, 10.0, 20.0, 5.0]),
    ... })
    >>> from_ragged(ds).depth.values
    array([[ 0., 10., 20.],
           [ 5., nan, nan]])
    """
    if not isinstance(ds, xr.Dataset):
        raise TypeError(
            f"from_ragged needs the whole Dataset, with its counts or indices, not a "
            f"{type(ds).__name__}."
        )
    counts = ds.reset_coords().filter_by_attrs(sample_dimension=lambda dim: dim is not None)
    indices = ds.reset_coords().filter_by_attrs(instance_dimension=lambda dim: dim is not None)
    if not counts and not indices:
        raise ValueError(
            "No variable has a 'sample_dimension' or 'instance_dimension' attribute, so nothing "
            "says where each curve lies. Keep the count or index variable when selecting "
            "variables, or mark it: ds['row_size'].attrs['sample_dimension'] = 'obs'."
        )
    layouts = _contiguous_layouts(ds, counts)
    for index in indices.values():
        layouts[index.dims[0]] = _indexed_layout(ds, index)
    return lay_out(ds.drop_vars([*counts, *indices]), layouts)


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
                variable, dim = _gather(variable, dim, layout), layout.dims[0]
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


def plain(variable: xr.Variable) -> xr.Variable:
    """Return `variable` with a NumPy dtype for a pandas one, and pint's unit as an attribute."""
    data, attrs = variable.to_base_variable().data, dict(variable.attrs)
    if hasattr(data, "magnitude"):
        data, attrs["units"] = data.magnitude, str(data.units)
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
    variable = plain(variable)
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


def _contiguous_layouts(ds: xr.Dataset, counts: xr.Dataset) -> dict[Hashable, Layout]:
    sizes = {
        count.attrs["sample_dimension"]: _row_sizes(ds, count)
        for count in counts.values()
        if count.attrs["sample_dimension"] in ds.dims
    }
    if counts and not sizes:
        named = [count.attrs["sample_dimension"] for count in counts.values()]
        raise ValueError(
            f"The counts refer to the dims {named}, but the Dataset has {list(ds.dims)}. Set "
            "each count's 'sample_dimension' attribute to the dim that it divides."
        )
    located = {dim for coord in ds.coords.values() for dim in coord.dims}
    hosts = sorted(sizes, key=lambda dim: (dim not in located, -ds.sizes[dim]))
    layouts = {}
    for dim, size in sizes.items():
        host = next(
            host
            for host in hosts
            if sizes[host].dims == size.dims and ((size == 0) | (size == sizes[host])).all()
        )
        rows = np.repeat(np.arange(size.size), size.values)
        layouts[dim] = Layout.of(
            (size.dims[0], _element_dim(ds, host)),
            (size.size, sizes[host].values.max(initial=0)),
            rows,
            _rank_in_row(rows),
            np.arange(len(rows)),
        )
    return layouts


def _row_sizes(ds: xr.Dataset, count: xr.DataArray) -> xr.Variable:
    dim = count.attrs["sample_dimension"]
    # A count of 0 that is also the fill value decodes to NaN.
    sizes = np.nan_to_num(count.values)
    if count.ndim != 1 or (sizes < 0).any() or (sizes % 1).any():
        raise ValueError(
            f"{count.name!r} must hold one whole, non-negative count for each curve. Call "
            "from_ragged before selecting or concatenating, with fill values decoded."
        )
    sizes = sizes.astype(int)
    if sizes.sum() != ds.sizes[dim]:
        raise ValueError(
            f"The counts in {count.name!r} add up to {sizes.sum()}, but {dim!r} has "
            f"{ds.sizes[dim]} values. Call from_ragged on the whole file, and select afterwards."
        )
    return xr.Variable(count.dims, sizes)


def _indexed_layout(ds: xr.Dataset, index: xr.DataArray) -> Layout:
    instance_dim = index.attrs["instance_dimension"]
    owners = index.values
    positions = np.flatnonzero(~np.isnan(owners))
    rows = owners.ravel()[positions].astype(int)
    n_rows = ds.sizes.get(instance_dim, rows.max(initial=-1) + 1)
    if index.ndim != 1 or ((rows < 0) | (rows >= n_rows) | (rows != owners[positions])).any():
        raise ValueError(
            f"{index.name!r} must hold one position along {instance_dim!r} for each value, from 0 "
            f"to {n_rows - 1}. Subtract 1 if it counts from 1, and call from_ragged before "
            f"selecting along {instance_dim!r}."
        )
    if len(positions) < index.size:
        warnings.warn(
            f"{index.size - len(positions)} values along {index.dims[0]!r} belong to no "
            f"{instance_dim!r}, because {index.name!r} is missing there. They are left out.",
            stacklevel=3,
        )
    columns = _rank_in_row(rows)
    dims = (instance_dim, _element_dim(ds, index.dims[0]))
    return Layout.of(dims, (n_rows, columns.max(initial=-1) + 1), rows, columns, positions)


def _rank_in_row(rows: np.ndarray) -> np.ndarray:
    return pd.Series(rows).groupby(rows).cumcount().to_numpy()


def _element_dim(ds: xr.Dataset, sample_dim: Hashable) -> Hashable:
    return f"{sample_dim}_obs" if sample_dim in ds.variables else sample_dim
