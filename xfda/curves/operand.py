"""The one array of a curve operation that also makes sense for a single curve."""

from collections.abc import Hashable, Sequence

import xarray as xr

from xfda.chunked import Table
from xfda.inputs.arrays import Named, coordinates
from xfda.inputs.dims import Dims, as_dims, cells_and_samples, grid_dim, outer_sizes
from xfda.inputs.frame import Formula, Frame
from xfda.inputs.grids import Grid
from xfda.inputs.times import Duration
from xfda.inputs.variables import Variable


def operand(
    curves: xr.DataArray, dim: Hashable | None, period: Duration | None, sample_dims: Dims | None
) -> tuple[Named, Grid]:
    item = Named.of(curves, "curve")
    return item, Grid.of(item, grid_dim(item, dim, as_dims(sample_dims)), period)


def subject(item: Named) -> str:
    """What a result's long name calls its input. The name can mislead: a derivative keeps it."""
    return str(item.array.attrs.get("long_name", item.name))


def frame_of(item: Named, grid: Grid, sample_dims: Sequence[Hashable] | None = None) -> Frame:
    """Unlike a model's, it may have no sample dims. None stands for all the dims but the grid."""
    sizes = outer_sizes([item], grid.dims)
    if sample_dims:
        cells, samples = cells_and_samples([item], grid.dims, sample_dims)
    else:
        cells, samples = ({}, sizes) if sample_dims is None else (sizes, {})
    term = Variable.of(item, grid)
    return Frame(
        Formula(None, (term,), tuple(samples)),
        Table((term.field(item),), cells, samples),
        coordinates([item], sizes),
    )
