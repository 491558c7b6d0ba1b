"""Users' arrays: naming them, unwrapping their units, and lining up their labels."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from xfda.inputs.units import dequantified, units_in
from xfda.inputs.validity import is_packed, masked, without_range
from xfda.numerics.blocks import Array

Source = xr.DataArray | str
"""An array, or the name of a coordinate (or, on a Dataset's accessor, of a variable)."""
Sources = Source | Sequence[Source]


@dataclass(frozen=True)
class Named:
    """An input under the name by which a fit and its errors know it.

    Its array holds plain numbers where pint held quantities, and NaN outside its valid range.
    """

    name: str
    array: xr.DataArray
    units: str | None

    @classmethod
    def of(cls, array: object, fallback: str) -> "Named":
        if not isinstance(array, xr.DataArray):
            raise TypeError(
                f"{fallback!r} must be a DataArray, not {type(array).__name__}. Wrap arrays with "
                "xr.DataArray(values, dims=...); variable names work on a Dataset's .fda accessor."
            )
        name = fallback if array.name is None else str(array.name)
        if any(np.isnan(chunks).any() for chunks in array.chunks or ()):
            raise ValueError(
                f"{name!r} has dask chunks of unknown size. Call compute_chunk_sizes() on the dask "
                "array before wrapping it."
            )
        variable = masked(dequantified(array.variable))
        if variable is not array.variable:
            array = xr.DataArray(variable, array.coords, name=array.name)
        own = array.coords.variables
        if bare := {k: new for k, old in own.items() if (new := dequantified(old)) is not old}:
            array = array.drop_vars(list(bare)).assign_coords(bare)
        return cls(name, array, units_in(variable.attrs))

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return self.array.dims


def as_list(sources: Sources | None) -> list[Source]:
    if sources is None:
        return []
    return list(sources) if isinstance(sources, list | tuple) else [sources]  # type: ignore[list-item]


def look_up(name: Hashable, containers: Iterable[xr.Dataset | xr.DataArray]) -> xr.DataArray:
    """A variable of a Dataset, a coordinate of a DataArray, or a part of dates: "time.month"."""
    known: dict[Hashable, xr.Dataset | xr.DataArray] = {}
    for container in containers:
        names = container.variables if isinstance(container, xr.Dataset) else container.coords
        for candidate in (*names, *container.dims):
            if candidate == name or str(candidate) == name:
                return container[candidate]
        known |= {each: container for each in names if each not in known}
    dates, _, part = str(name).rpartition(".")
    if dates in known:
        found = getattr(getattr(known[dates][dates], "dt", None), part, None)
        if isinstance(found, xr.DataArray):
            # Under the whole name, new data is asked for the same thing.
            return found.rename(name).drop_attrs(deep=False)
    raise ValueError(
        f"There is no variable or coordinate {name!r}. Use one of {list(known)}, or pass the "
        "DataArray itself."
    )


def named(sources: Sources | None, fallback: str, beside: Sequence[Named] = ()) -> list[Named]:
    """Name each source; a string is looked up among the coordinates of the arrays `beside`."""
    arrays = [source for source in as_list(sources) if isinstance(source, xr.DataArray)]
    arrays += [other.array for other in beside]
    return [
        Named.of(
            look_up(source, arrays) if isinstance(source, str) and arrays else source, fallback
        )
        for source in as_list(sources)
    ]


def distinct(name: str, taken: Sequence[str]) -> str:
    """A repeated name, as of `z` and `z**2`, becomes z_2, z_3 and so on."""
    names = itertools.chain([name], (f"{name}_{copy}" for copy in itertools.count(2)))
    return next(each for each in names if each not in taken)


def with_distinct_names(inputs: Sequence[Named]) -> list[Named]:
    found: list[Named] = []
    for item in inputs:
        found.append(replace(item, name=distinct(item.name, [each.name for each in found])))
    return found


def aligned(inputs: Sequence[Named], dims: Iterable[Hashable]) -> list[Named]:
    """Inputs whose positions along `dims` correspond.

    Labels must be the same, though distinct labels may come in another order. An input without
    labels is taken by position.
    """
    result = list(inputs)
    for dim in dims:
        having = [i for i, item in enumerate(result) if dim in item.dims]
        having.sort(key=lambda i: dim not in result[i].array.coords)
        for i in having[1:]:
            result[i] = _aligned_with(result[having[0]], result[i], dim)
    return result


def labels_of(data: xr.DataArray | xr.Dataset, dim: Hashable) -> pd.Index | None:
    if dim in data.xindexes:
        return data.xindexes[dim].to_pandas_index()
    return pd.Index(data.coords[dim].values) if dim in data.coords else None


def plain_labels(variable: xr.Variable) -> Array:
    """pandas' labels as a file can hold them: periods by their start, intervals by their middle."""
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind != "O":
        return variable.values
    flat = variable if variable.ndim == 1 else xr.Variable("label", variable.values.ravel())
    index = flat.to_index()
    if isinstance(index, xr.CFTimeIndex):
        return variable.values
    index = index.infer_objects()
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif index.inferred_type == "date":
        index = pd.to_datetime(index)
    elif isinstance(index, pd.IntervalIndex):
        index = index.mid
    if getattr(index, "tz", None) is not None:
        index = index.tz_convert(None)
    labels = np.array(list(map(str, index))) if index.dtype.kind == "O" else index.to_numpy()
    return labels.reshape(variable.shape)


def _aligned_with(reference: Named, item: Named, dim: Hashable) -> Named:
    wanted, found = labels_of(reference.array, dim), labels_of(item.array, dim)
    sizes = reference.array.sizes[dim], item.array.sizes[dim]
    remedy = "Select the same ones in both, for instance with xr.align(a, b, join='inner')."
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"{reference.name!r} has {sizes[0]} entries along {dim!r} and {item.name!r} has "
            f"{sizes[1]}. {remedy}"
        )
    if wanted is None or found is None or wanted.equals(found):
        return item
    if not wanted.is_unique or not found.is_unique or (found.get_indexer(wanted) < 0).any():
        raise ValueError(
            f"{reference.name!r} and {item.name!r} have different labels along {dim!r}. {remedy}"
        )
    return replace(item, array=item.array.isel({dim: found.get_indexer(wanted)}))


def coordinates(inputs: Iterable[Named], dims: Iterable[Hashable]) -> xr.Coordinates:
    """The inputs' coordinates that lie on `dims` alone, without their encodings; first wins."""
    allowed = set(dims)
    variables: dict[Hashable, xr.Variable] = {}
    indexes: dict[Hashable, xr.Index] = {}
    for item in inputs:
        for name, variable in item.array.coords.variables.items():
            if name in variables or not allowed >= set(variable.dims):
                continue
            if not variable.dims and name in allowed:
                continue
            variables[name] = variable.copy(deep=False)
            variables[name].encoding = {}
            if is_packed(variable):
                variables[name].attrs = without_range(variable.attrs)
            if name in item.array.xindexes:
                indexes[name] = item.array.xindexes[name]
    return xr.Coordinates(variables, indexes)


def for_each(option: object, names: Sequence[str], what: str, default: object = None) -> list:
    """An option given once for all curves, or as {curve's name: value}."""
    if not isinstance(option, Mapping):
        return [option] * len(names)
    if unknown := [key for key in option if key not in names]:
        raise ValueError(f"{what} names {unknown}, but the curves are {list(names)}.")
    return [option.get(name, default) for name in names]
