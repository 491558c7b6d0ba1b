"""A second set of curves, to pair with each of the first."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xfda.chunked import Table
from xfda.inputs.arrays import Sources
from xfda.inputs.frame import Frame
from xfda.inputs.new_data import new_samples


@dataclass(frozen=True)
class Pairs:
    """The second table (None if it is the first again), and the labels of the matrix."""

    right: Table | None
    dims: tuple[Hashable, ...]
    coords: dict[Hashable, xr.Variable]


def pair_up(frame: Frame, other: Sources | None) -> Pairs:
    """The other curves go onto the first's grids; their dims and labels get the suffix `_2`."""
    left, right, labels = frame.table, None, frame.coords
    if other is not None:
        roles = [("predictor", term) for term in frame.formula.predictors]
        found = new_samples(roles, other, frame.cell_labels())  # type: ignore[arg-type]
        if found.cell_positions:
            raise ValueError(
                f"The two sets of curves differ along {list(found.cell_positions)}. Select "
                "the same cells in both."
            )
        right, labels = found.table, found.coords
    second = (right or left).samples
    dims = (*left.sizes, *(f"{dim}_2" for dim in second))
    if len(set(dims)) < len(dims):
        raise ValueError(f"The result would have the dims {dims}. Rename the one that repeats.")
    coords = _unstacked(frame.coords)
    for name, variable in _unstacked(labels).items():
        if second.keys() & set(variable.dims):
            renamed = [f"{dim}_2" if dim in second else dim for dim in variable.dims]
            coords[f"{name}_2"] = xr.Variable(renamed, variable.data, variable.attrs)
    return Pairs(right, dims, coords)


def _unstacked(coords: xr.Coordinates) -> dict[Hashable, xr.Variable]:
    """A MultiIndex leaves its levels as plain coordinates."""
    stacked = [
        name for name in coords.dims if name in coords.xindexes and coords.xindexes.is_multi(name)
    ]
    return {
        name: variable
        if variable.chunks
        else variable.to_base_variable().copy(data=np.asarray(variable))
        for name, variable in coords.variables.items()
        if name not in stacked
    }
