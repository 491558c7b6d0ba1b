"""From curves stored end to end to one padded row for each."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from xfda.curves.rearranging import Layout, check_padding, lay_out
from xfda.warning import warn

_REMEDY = (
    "Unpack the longest curves apart from the others, selecting both the curves and their values: "
    "for counts, ds.isel(cast=keep, obs=np.repeat(keep, ds.row_size.values))."
)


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
        padded with NaN, empty strings, or for integer flags and identifiers their ``_FillValue``.
        The counts and indices are read at the call and left out; the other variables stay
        lazy if they are.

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
    for dim, inner in layouts.items():
        if outer := layouts.get(inner.dims[0]):
            check_padding((*outer.source.shape, inner.source.shape[1]), ds.sizes[dim], dim, _REMEDY)
    return lay_out(ds.drop_vars([*counts, *indices]), layouts)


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
        shape = (size.size, sizes[host].values.max(initial=0))
        check_padding(shape, ds.sizes[host], dim, _REMEDY)
        rows = np.repeat(np.arange(size.size), size.values)
        layouts[dim] = Layout.of(
            (size.dims[0], _element_dim(ds, host)),
            shape,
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
        warn(
            f"{index.size - len(positions)} values along {index.dims[0]!r} belong to no "
            f"{instance_dim!r}, because {index.name!r} is missing there. They are left out."
        )
    columns = _rank_in_row(rows)
    dims = (instance_dim, _element_dim(ds, index.dims[0]))
    shape = (n_rows, columns.max(initial=-1) + 1)
    check_padding(shape, len(rows), index.dims[0], _REMEDY)
    return Layout.of(dims, shape, rows, columns, positions)


def _rank_in_row(rows: np.ndarray) -> np.ndarray:
    return pd.Series(rows).groupby(rows).cumcount().to_numpy()


def _element_dim(ds: xr.Dataset, sample_dim: Hashable) -> Hashable:
    return f"{sample_dim}_obs" if sample_dim in ds.variables else sample_dim
