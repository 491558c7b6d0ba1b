"""Curves that are compared with each other, read either curve by curve or point by point."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from xfda.chunked import Field, Table
from xfda.curves.operand import operand
from xfda.inputs.arrays import Named, coordinates
from xfda.inputs.dims import Dims, as_dims
from xfda.inputs.frame import Input, build_frame
from xfda.inputs.grids import Grid
from xfda.inputs.times import Duration
from xfda.inputs.values import Numbers, numeric
from xfda.numerics.blocks import Array
from xfda.results.labels import Entry, labelled


@dataclass(frozen=True)
class Collection:
    """One variable's curves. The blocks of `table` hold whole curves, on the ascending grid."""

    item: Named
    grid: Grid
    table: Table

    @classmethod
    def of(
        cls,
        curves: xr.DataArray,
        dim: Hashable | None,
        sample_dims: Dims | None,
        period: Duration | None,
        *,
        at_least: int,
        other_dims: Sequence[Hashable] = (),
    ) -> "Collection":
        """Each cell needs `at_least` curves. Neither sample dims nor `other_dims` are the grid."""
        item, grid = operand(curves, dim, period, [*as_dims(sample_dims), *other_dims])
        table = build_frame(None, [Input(item, grid)], sample_dims=sample_dims).table
        if table.n_samples < at_least:
            raise ValueError(
                f"{item.name!r} has {table.n_samples} curve(s) along {list(table.samples)}, and "
                f"this needs at least {at_least}. Pass more curves, or check dim and sample_dims."
            )
        return cls(item, grid, table)

    def by_point(self) -> Table:
        """The table turned round: a block is (cells, some grid points, *all the sample dims).

        The points come in the user's order.
        """
        variable = numeric(self.item)
        if variable.chunks is not None:
            # If the chunks are regrouped through disk, each point's values then lie together.
            variable = variable.transpose(*self.table.cells, self.grid.dim, ...)
        field = Field("values", variable, tuple(self.table.samples), Numbers(self.item.name))
        return Table((field,), self.table.cells, {self.grid.dim: self.grid.size})

    def state(self, role: str, curve: Array) -> Field:
        """A field for one curve in each cell, given as (*cell dims, ascending points)."""
        variable = xr.Variable((*self.table.cells, self.grid.dim), curve)
        return Field(role, variable, (self.grid.dim,), is_state=True)

    def for_samples(self, entries: Mapping[str, Entry], arrays: Mapping[str, Any]) -> xr.Dataset:
        """Label arrays shaped (*cell dims, *sample dims, *axes); dims get the input's order."""
        dims = [*self.table.sizes, *(dim for entry in entries.values() for dim in entry.dims)]
        result = labelled(entries, arrays, list(self.table.sizes), coordinates([self.item], dims))
        return result.transpose(*self.item.dims, missing_dims="ignore")

    def with_cells(
        self, result: xr.Dataset, entries: Mapping[str, Entry], arrays: Mapping[str, Any]
    ) -> xr.Dataset:
        """Add arrays shaped (*cell dims, *axes) to a result."""
        if taken := [name for name in entries if name in result.dims]:
            raise ValueError(f"The dim {taken[0]!r} has the name of a result. Rename it.")
        cells = list(self.table.cells)
        added = {name: entry.variable(arrays[name], cells) for name, entry in entries.items()}
        return result.drop_vars(entries, errors="ignore").assign(added)
