"""Finding a fit's variables in new data, and pairing its cells with the fit's."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from xfda.chunked import Table
from xfda.inputs.arrays import (
    Named,
    aligned,
    as_list,
    coordinates,
    labels_of,
    look_up,
    named,
    plain_labels,
    with_distinct_names,
)
from xfda.inputs.dims import outer_sizes
from xfda.inputs.frame import check_grid_dims
from xfda.inputs.namesakes import SUFFIX
from xfda.inputs.variables import Variable

NewData = xr.Dataset | xr.DataArray | Sequence[xr.DataArray]
"""A Dataset with the variable names of the fit, or the DataArray(s) themselves."""


@dataclass(frozen=True)
class NewSamples:
    """New data as a table.

    Attributes
    ----------
    items
        The input found for each term.
    cell_positions
        Along each of the fit's cell dims, the positions of the cells that the data is for.
    dims
        The table's dims in the data's own order.
    """

    table: Table
    items: Sequence[Named]
    cell_positions: Mapping[Hashable, np.ndarray | int]
    coords: xr.Coordinates
    dims: tuple[Hashable, ...]


def find_variables(terms: Sequence[Variable], new: NewData) -> list[Named]:
    """Each term's variable: by name, then among coordinates, then by position."""
    names = list(dict.fromkeys(term.source for term in terms))
    if isinstance(new, xr.Dataset):
        return [replace(Named.of(_in_dataset(t, new), ""), name=t.source) for t in terms]
    given = named(as_list(new), "")
    found = {item.name: item for item in with_distinct_names(given) if item.name in names}
    spare = [item for item in given if all(item.array is not f.array for f in found.values())]
    for name in names:
        stems = {name, name.rpartition(".")[0]}  # "date.season" comes from "date".
        having = [item.array for item in given if stems & {*item.array.coords, *item.dims}]
        if name not in found and having and len(names) - len(found) > len(spare):
            found[name] = Named.of(look_up(name, having), name)
    absent = [name for name in names if name not in found]
    if len(absent) != len(spare):
        raise ValueError(
            f"The fit needs {names}, but got {len(given)} array(s)"
            + (f" without {absent}" if absent else "")
            + ". Pass a Dataset with those variables, or a list of DataArrays in that order."
        )
    found.update(zip(absent, spare, strict=True))
    return [replace(found[term.source], name=term.source) for term in terms]


def _in_dataset(term: Variable, new: xr.Dataset) -> xr.DataArray:
    name = term.source
    if term.transformed and name + SUFFIX not in new.variables:
        raise ValueError(
            f"The fit was given a transformed {name!r}, not the one in its Dataset, so that name "
            f"could mean either. Transform it likewise here, and name it {name + SUFFIX!r}, as in "
            f"data.assign({name}{SUFFIX}=...). Or give it a name of its own before the fit."
        )
    return look_up(name + SUFFIX * term.transformed, [new])


def new_samples(
    roles: Sequence[tuple[str, Variable]], new: NewData, cells: xr.DataArray
) -> NewSamples:
    """Read the terms, each under its role, for a fit whose cells are those of `cells`."""
    return samples_of(roles, find_variables([term for _, term in roles], new), cells)


def samples_of(
    roles: Sequence[tuple[str, Variable]], items: Sequence[Named], cells: xr.DataArray
) -> NewSamples:
    """The same, from each term's input."""
    grid_dims = [dim for _, term in roles if term.grid is not None for dim in term.grid.dims]
    for (_, term), item in zip(roles, items, strict=True):
        check_grid_dims(item, term.grid, grid_dims)
    sizes = outer_sizes(items, grid_dims)
    items = aligned(items, sizes)
    coords = coordinates(items, sizes)
    labelled = coords.to_dataset()
    positions = {
        dim: found
        for dim in cells.dims
        if (found := cell_positions(cells, labelled, dim, sizes.get(dim))) is not None
    }
    cells = cells.isel(positions) if positions else cells
    samples = {dim: size for dim, size in sizes.items() if dim not in cells.dims}
    fields = [each.field(item, role) for (role, each), item in zip(roles, items, strict=True)]
    if cells.dims:
        lent = Named("", cells.drop_vars([n for n in cells.coords if not cells[n].dims]), None)
        coords = coordinates([*items, lent], [*sizes, *cells.dims])
    dims = tuple(dict.fromkeys([*sizes, *cells.dims]))
    return NewSamples(
        Table(tuple(fields), dict(cells.sizes), samples), items, positions, coords, dims
    )


def cell_positions(
    cells: xr.DataArray, new: xr.Dataset, dim: Hashable, size: int | None
) -> np.ndarray | int | None:
    """None if the data has all the fit's cells in order, or is shared by them."""
    known = labels_of(cells, dim)
    if known is None or dim not in new.coords:
        if size not in (None, cells.sizes[dim]):
            raise ValueError(
                f"The fit has {cells.sizes[dim]} cells along {dim!r} and the data has {size}. "
                "Select the same cells in both."
            )
        return None
    wanted = pd.Index(np.atleast_1d(plain_labels(new.variables[dim])))
    if size is not None and known.equals(wanted):
        return None
    if known.dtype.kind == wanted.dtype.kind == "f" and known.dtype != wanted.dtype:
        known, wanted = known.astype(np.float32), wanted.astype(np.float32)
    positions = known.get_indexer(wanted) if known.is_unique else np.full(len(wanted), -1)
    if (positions < 0).any():
        raise ValueError(
            f"The fit has no single cell at {dim}={wanted[positions.argmin()]!r}. Select cells "
            f"that the fit has, or drop the {dim!r} coordinate to give the data to every cell."
        )
    return positions if size is not None else int(positions[0])
