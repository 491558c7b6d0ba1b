"""Using concatenated fits whose terms learnt different bases or levels, one kind at a time."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
import xarray as xr

from xfda.inputs.arrays import as_list
from xfda.inputs.new_data import cell_positions
from xfda.numerics.blocks import Array
from xfda.results.format import Fit
from xfda.results.seal import LAYOUT

Method = TypeVar("Method", bound=Callable[..., Any])

_DATA = ("new", "data", "baseline", "reference", "weights")
"""The arguments that hold samples, and perhaps the fit's cell dims."""


def by_parts(method: Method) -> Method:
    """Let a method of a fit run on each run of like cells, and concatenate its results."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        fit = given["fit"]
        if not _is_mixed(fit):
            return method(*args, **kwargs)
        cells = Fit(fit).cells
        dim, kinds = _kinds(fit.variables[LAYOUT])
        keys = [key for key in _DATA if key in given]
        wanted = _wanted(cells, given.get("new", given.get("data", [])), dim)
        if isinstance(wanted, int):
            return wrapper(**{**given, "fit": fit.isel({dim: [wanted]})})
        places = [np.flatnonzero(kinds[wanted] == kind) for kind in np.unique(kinds[wanted])]
        calls = [
            {**given, "fit": fit.isel({dim: np.flatnonzero(kinds == kinds[wanted[own[0]]])})}
            | {key: _selected(given[key], dim, own) for key in keys}
            for own in places
        ]
        found = [wrapper(**call) for call in calls]
        if given.get("values") is None and (values := _common_values(found)):
            found = [wrapper(**call | {"values": values}) for call in calls]
        whole = xr.concat(found, dim, coords="minimal", compat="override", join="outer")
        return whole.isel({dim: np.argsort(np.concatenate(places))})

    return cast(Method, wrapper)


def _is_mixed(fit: Any) -> bool:
    if not isinstance(fit, xr.Dataset) or LAYOUT not in fit:
        return False
    layouts = fit.variables[LAYOUT].values
    return np.unique(layouts[~np.isnan(layouts)]).size > 1


def _kinds(layouts: xr.Variable) -> tuple[Hashable, Array]:
    """A dim along which cells differ, and a number that its like positions share."""
    for dim in layouts.dims:
        rows = layouts.fillna(-1).transpose(dim, ...).values.reshape(layouts.sizes[dim], -1)
        # Masked cells have no spec of their own, and get blank results under any.
        masked = (rows < 0).all(1)
        kinds = np.unique(
            rows[np.where(masked, masked.argmin(), np.arange(len(rows)))],
            axis=0,
            return_inverse=True,
        )[1]
        if kinds.any():
            break
    return dim, kinds


def _wanted(cells: xr.DataArray, data: Any, dim: Hashable) -> Array | int:
    """The positions along `dim` of the cells that the data is for."""
    for each in [data] if isinstance(data, xr.Dataset) else as_list(data):
        if isinstance(each, xr.Dataset | xr.DataArray) and dim in (*each.dims, *each.coords):
            found = cell_positions(cells, each.coords.to_dataset(), dim, each.sizes.get(dim))
            if found is not None:
                return found
    return np.arange(cells.sizes[dim])


def _selected(data: Any, dim: Hashable, positions: Array) -> Any:
    if isinstance(data, list | tuple):
        return [_selected(each, dim, positions) for each in data]
    labelled = isinstance(data, xr.Dataset | xr.DataArray)
    return data.isel({dim: positions}, missing_dims="ignore") if labelled else data


def _common_values(effects: list[Any]) -> Any:
    """Effects lie by default on their own range of values, and need one that spans all."""
    spans = []
    for dim in ("value", "value_2"):
        if dim in effects[0].dims:
            every = np.concatenate([each[dim].values for each in effects])
            steps = np.linspace(0, 1, effects[0].sizes[dim])
            spans.append(every.min() + steps * (every.max() - every.min()))
    return tuple(spans) if len(spans) > 1 else spans and list(spans[0])
