"""Results on a grid of two dims: a panel for each cell and level, dotted where they are clear."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from xfda.inputs.geography import LATITUDE, LONGITUDE
from xfda.inputs.grids import Grid
from xfda.inputs.maps import MapGrid
from xfda.inputs.series import LAG
from xfda.plots.bands import Bands
from xfda.plots.layout import Panel
from xfda.plots.marks import draw_map
from xfda.plots.sampling import PICKED, Cells, slices_of
from xfda.plots.text import caption, listed

MAX_MAPS = 6
"""The number of cells whose maps stand for many, when no facets are asked for."""

MAX_DOTS = 45
"""Along each side. More would hide the colours."""


def map_panels(
    cells: Cells,
    grid: MapGrid,
    estimate: xr.DataArray,
    label: str,
    quantity: Hashable,
    title: str,
    clear: xr.DataArray | None = None,
    *,
    signed: bool = True,
    ratios: bool = False,
) -> list[Panel]:
    """`clear` flags the points that get a dot."""
    parts = {"estimate": estimate} | ({} if clear is None else {"clear": _thinned(clear, grid)})
    found = _upright(xr.Dataset(parts), grid)
    draw = partial(draw_map, signed=signed, ratios=ratios, most_dots=MAX_DOTS)
    note = listed(title, cells.note)
    return [
        Panel(
            partial(draw, part["estimate"], label, dotted=part.get("clear")),
            quantity,
            caption(cell, name, note),
        )
        for number, cell in enumerate(cells.names)
        for name, part in slices_of(found.isel({PICKED: number}), found["estimate"].dims[1:-2])
    ]


def excludes_zero(bounds: xr.Dataset) -> xr.DataArray:
    return (bounds["lower"] > 0) | (bounds["upper"] < 0)


def dots(bands: Bands) -> str:
    return f"dots: {bands.describe('band')} excludes 0"


def as_map(grid: Grid | None) -> MapGrid | None:
    return grid if isinstance(grid, MapGrid) else None


def _thinned(clear: xr.DataArray, grid: MapGrid) -> xr.DataArray:
    for axis in grid.axes:
        step = -(-axis.size // MAX_DOTS)
        clear = clear & xr.Variable((axis.dim,), np.argsort(axis.order) % step == step // 2)
    return clear


def _upright(found: xr.Dataset, grid: MapGrid) -> xr.Dataset:
    """With north up, longitudes and lags across, and a region that spans the date line whole."""
    first, second = grid.roles
    turned = second != LONGITUDE and (first in (LONGITUDE, LAG) or second == LATITUDE)
    for axis, role in zip(grid.axes, grid.roles, strict=True):
        if role == LONGITUDE:
            found = found.assign_coords(
                {axis.dim: ((axis.dim,), axis.numbers, found[axis.dim].attrs)}
            )
    return found.transpose(PICKED, ..., *(grid.dims[::-1] if turned else grid.dims))
