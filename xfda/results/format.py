"""The format of a fit: a plain Dataset that any xarray backend can write.

Attrs hold `xfda_model`, `xfda_format` and `xfda_spec`, a JSON description of the inputs and the
options. Whatever can differ between cells is a variable, and the cell dims are those of `status`.
Variables and dims that only xfda reads start with `xfda_`.
"""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr

from xfda.inputs.frame import Frame
from xfda.inputs.grids import Grid
from xfda.numerics.blocks import Array, Arrays
from xfda.numerics.records import PRIVATE, Schema
from xfda.numerics.saved import decode, encode
from xfda.numerics.screening.seen import SEEN
from xfda.numerics.status import Status
from xfda.results.cells import opened
from xfda.results.formula import formula_from, formula_spec, grid_arrays
from xfda.results.labels import Along, Entry, labelled, plain
from xfda.results.migration import upgraded
from xfda.results.seal import design_digest, seal_of

FORMAT = 2

RESERVED_DIMS = ("term", "term_2", "value", "value_2", "curve_term")
"""Dims that a regression or the results of its methods may have."""

_DURATIONS = tuple(
    f"{unit}s"
    for unit in ("day", "hour", "minute", "second", "millisecond", "microsecond", "nanosecond")
)
"""Units for which older xarray reads numbers as timedeltas. It spares the singular."""


COMMON = {
    "n_obs": Entry((), "number of samples used"),
    "n_dropped": Entry((), "number of samples dropped for missing values"),
    "status": Entry((), "outcome of the fit"),
    "n_wild": Entry((), "number of samples dropped for wild values"),
    "n_wild_values": Entry((), "number of wild values, which were taken as missing"),
    SEEN: Entry(("xfda_input", "xfda_fact"), "range, moments and wild values of each input"),
}


@dataclass(frozen=True)
class Contents:
    """What a model puts in a fit.

    Attributes
    ----------
    entries
        The variables that each cell has.
    labels
        The labels of the model's own dims.
    options
        What is the same for all cells, as `encode` can save it.
    """

    model: str
    entries: Mapping[str, Entry]
    labels: Mapping[str, Sequence[str] | Array]
    options: Mapping[str, Any]


def entries_of(
    schema: Schema, grid: Grid | None = None, units: str | None = None
) -> dict[str, Entry]:
    """A record's variables, given the response's grid and units."""
    along = dict.fromkeys(["grid", "varying"], Along(grid)) if grid else {}
    return {
        name: Entry(
            tuple(along.get(axis, axis) for axis in slot.axes),
            slot.long_name,
            units if slot.units == "response" else slot.units,
        )
        for name, slot in schema.slots.items()
    }


def check_names(frame: Frame, contents: Contents) -> None:
    """Refuse, before any work, dims that the fit could not hold or be saved with."""
    ours = {*contents.entries, *contents.labels, *COMMON, *RESERVED_DIMS}
    kept = [*frame.table.cells, *frame.formula.grid_dims]
    for dim in [*kept, *frame.table.samples]:
        if str(dim).startswith("xfda_") or dim in (ours if dim in kept else contents.labels):
            raise ValueError(f"The dim {dim!r} has a name that the fit uses itself. Rename it.")
        if not isinstance(dim, str) or (dim in kept and not _is_saveable(dim)):
            raise ValueError(f"A netCDF file cannot have a dim named {dim!r}. Rename it.")


def _is_saveable(name: Hashable) -> bool:
    if not isinstance(name, str) or not name or "/" in name or name != name.strip():
        return False
    return name[0].isalnum() or name[0] == "_" or not name[0].isascii()


def build_fit(frame: Frame, contents: Contents, arrays: Mapping[str, Any]) -> xr.Dataset:
    """The fit, from arrays shaped (*cell dims, ...)."""
    cell_dims = list(frame.table.cells)
    entries = {**contents.entries, **{k: v for k, v in COMMON.items() if k not in contents.entries}}
    entries = dict(sorted(entries.items(), key=lambda item: item[0].startswith("xfda_")))
    shared = grid_arrays(frame.formula)
    constants: list[Array] = []
    options = encode(contents.options, constants)
    for number, values in enumerate(constants):
        axes = tuple(f"xfda_array_{number}_{axis}" for axis in range(values.ndim))
        shared[f"xfda_array_{number}"] = Entry(axes, "part of a basis or a prior"), values.copy()

    coords = _cell_coordinates(frame, {*entries, *RESERVED_DIMS})
    for dim, labels in contents.labels.items():
        coords[dim] = plain(xr.Variable(dim, np.asarray(labels, None if len(labels) else str)))
    for entry, _ in shared.values():
        coords.update(entry.coords())
    variables = {name: entry.variable(arrays[name], cell_dims) for name, entry in entries.items()}
    variables |= {name: entry.variable(values, ()) for name, (entry, values) in shared.items()}
    variables["status"].attrs |= {
        "flag_values": np.array(list(Status), variables["status"].dtype),
        "flag_meanings": " ".join(status.name.lower() for status in Status),
    }
    for variable in (*variables.values(), *coords.values()):
        if variable.attrs.get("units") in _DURATIONS:
            variable.attrs["units"] = variable.attrs["units"].removesuffix("s")
    sizes = {d: n for v in (*variables.values(), *coords.values()) for d, n in v.sizes.items()}
    spec: dict[str, Any] = {
        "formula": formula_spec(frame.formula),
        "options": options,
        "dims": {name: entry.dims for name, entry in entries.items()},
        "shared": {name: entry.dims for name, (entry, _) in shared.items()},
        "labels": {dim: np.asarray(labels).tolist() for dim, labels in contents.labels.items()},
        "sizes": {dim: size for dim, size in sizes.items() if dim not in cell_dims},
        "integers": [name for name, each in variables.items() if each.dtype.kind == "i"],
    }
    spec["design"] = design_digest(contents.model, variables, spec)
    variables |= seal_of(variables, spec)
    attrs = {"xfda_model": contents.model, "xfda_format": FORMAT, "xfda_spec": json.dumps(spec)}
    # An outer join pads only the dims that have labels.
    private = {d: n for v in variables.values() for d, n in v.sizes.items() if d not in coords}
    numbered = _numbered(*((d, n) for d, n in private.items() if str(d).startswith(PRIVATE)))
    own = xr.Coordinates(coords)
    indexes = {**own.xindexes, **numbered.xindexes}
    # netCDF 3 cannot hold an empty dim.
    empty = [dim for dim, size in spec["sizes"].items() if not size]
    fit = xr.Dataset(
        variables, xr.Coordinates({**own.variables, **numbered.variables}, indexes), attrs
    )
    return fit.drop_dims(empty) if empty else fit


@lru_cache(maxsize=16)
def _numbered(*sizes: tuple[Hashable, int]) -> xr.Coordinates:
    """Making some forty indexes takes a tenth of a small fit, and loops ask for the same ones."""
    return xr.Coordinates({dim: ((dim,), np.arange(n, dtype=np.int32)) for dim, n in sizes})


def _cell_coordinates(frame: Frame, taken: set[str]) -> dict[Hashable, xr.Variable]:
    """The cells' labels, as far as a file can hold them. A MultiIndex leaves its levels."""
    cells, indexes = frame.table.cells, frame.coords.xindexes
    grids = frame.formula.grid_dims

    def is_kept(name: Hashable, variable: xr.Variable) -> bool:
        if name in cells:
            return name not in indexes or not indexes.is_multi(name)
        free = name not in taken and name not in grids and " " not in str(name)
        on_cells = set(variable.dims) <= cells.keys()
        return free and on_cells and variable.chunks is None and _is_saveable(name)

    return {name: plain(v) for name, v in frame.coords.variables.items() if is_kept(name, v)}


class Fit:
    """A fit, checked and opened for reading."""

    def __init__(self, dataset: xr.Dataset) -> None:
        attrs = dataset.attrs if isinstance(dataset, xr.Dataset) else {}
        if not attrs.keys() >= {"xfda_model", "xfda_format", "xfda_spec"}:
            raise ValueError(
                f"This {type(dataset).__name__} is not an xfda fit: it lacks the attrs xfda_model, "
                "xfda_format and xfda_spec. Pass the Dataset that a model such as plafm returned."
            )
        if attrs["xfda_format"] > FORMAT:
            raise ValueError(
                f"This fit has xfda_format {attrs['xfda_format']}, and this version of xfda reads "
                f"up to {FORMAT}. Upgrade xfda."
            )
        self.model: str = attrs["xfda_model"]
        whole = opened(dataset, json.loads(attrs["xfda_spec"]))
        self.is_mixed = whole.is_mixed
        self.dataset, self._spec = upgraded(whole.dataset, whole.spec)
        self._dims: dict[str, list[str]] = self._spec["dims"] | self._spec["shared"]
        self.cells: xr.DataArray = self.dataset["status"]
        self.formula = formula_from(
            self._spec["formula"], self.dataset.coords.variables, self._shared
        )
        self._grids = {grid.dims: grid for grid in self.formula.grids}

    @cached_property
    def options(self) -> dict[str, Any]:
        def shared(number: int) -> Array:
            return self._shared(f"xfda_array_{number}")

        return decode(self._spec["options"], shared)

    def __contains__(self, name: str) -> bool:
        return name in self._dims

    def variable(self, name: str) -> xr.Variable:
        """A variable in memory, with its cell dims first, its grids ascending and its maps flat."""
        dims = self._dims[name]
        if self.is_mixed and any(dim.startswith(PRIVATE) for dim in dims):
            raise ValueError(
                "The fits combined here learnt different bases or levels, and this needs one kind "
                "at a time. Select a cell first."
            )
        variable = self.dataset.variables[name].compute()
        cells = {dim: variable.sizes[dim] for dim in self.cells.dims if dim in variable.dims}
        variable, axes = variable.transpose(*cells, *dims), self._axes(name)
        if len(axes) < len(dims):
            sizes = cells | {d: g.size if g else variable.sizes[d] for d, g in axes.items()}
            variable = xr.Variable(sizes, variable.values.reshape(*sizes.values()))
        order = {dim: grid.order for dim, grid in axes.items() if grid and grid.sorting}
        return variable.isel(order) if order else variable

    def _axes(self, name: str) -> dict[str, Grid | None]:
        """A variable's own axes as the numerics have them, each with its grid if it has one."""
        axes, dims = {}, tuple(self._dims[name])
        while dims:
            grid = self._grids.get(dims[:2]) or self._grids.get(dims[:1])
            count = len(grid.dims) if grid else 1
            axes[" × ".join(dims[:count])], dims = grid, dims[count:]
        return axes

    def public(self, *names: str) -> xr.Dataset:
        """Variables in memory with their labels, free of the encodings of a file."""
        return self.dataset[list(names)].drop_encoding().drop_attrs(deep=False).compute()

    def core_dims(self, name: str) -> tuple[str, ...]:
        return tuple(self._axes(name))

    def arrays(self, *names: str) -> Arrays:
        """Variables as (cells, ...) arrays."""
        found = {}
        for name in names:
            variable = self.variable(name)
            core: dict[Hashable, int] = {dim: variable.sizes[dim] for dim in self.core_dims(name)}
            sizes = {**self.cells.sizes, **core}
            values = (variable if variable.ndim == len(sizes) else variable.set_dims(sizes)).values
            # What cells share is not copied for each.
            values = np.ascontiguousarray(values) if values.size == variable.size else values
            found[name] = values.reshape(self.cells.size, *core.values())
        return found

    def label(self, entries: Mapping[str, Entry], arrays: Arrays) -> xr.Dataset:
        """Results for each cell, from (cells, ...) arrays."""
        shaped = {n: arrays[n].reshape(self.cells.shape + arrays[n].shape[1:]) for n in entries}
        dims = {*self.cells.dims, *(dim for entry in entries.values() for dim in entry.dims)}
        coords = self.dataset.coords.variables
        coords = {name: plain(c) for name, c in coords.items() if set(c.dims) <= dims}
        return labelled(entries, shaped, self.cells.dims, coords)

    def _shared(self, name: str) -> Array:
        return self.dataset.variables[name].transpose(*self._dims[name]).values
