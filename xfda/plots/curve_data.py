"""A DataArray of curves, as the plots of curves read it."""

from collections.abc import Hashable, Sequence

import xarray as xr

from xfda.inputs.arrays import Named
from xfda.inputs.dims import grid_dim
from xfda.inputs.values import numeric
from xfda.plots.text import label_of

VALUES = "xfda_values"


def read_curves(
    curves: xr.DataArray, dim: Hashable | None, others: Sequence[Hashable]
) -> tuple[xr.Dataset, Hashable, str]:
    """The curves as `VALUES`, their grid dim (by default the last not in `others`), and a label."""
    item = Named.of(curves, "curves")
    if not curves.size:
        raise ValueError(f"{item.name!r} is empty: its sizes are {dict(curves.sizes)}.")
    free = [each for each in item.dims if each not in others]
    dim = grid_dim(item, free[-1] if dim is None and free else dim, others)
    label = label_of(item.array.assign_attrs(units=item.units))
    return xr.Dataset({VALUES: numeric(item)}, item.array.coords), dim, label
