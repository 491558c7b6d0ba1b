"""One or several curves, each with its own grid."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from xfda.inputs.arrays import Named, Sources, for_each, named, with_distinct_names
from xfda.inputs.dims import grid_dim
from xfda.inputs.frame import Input
from xfda.inputs.grids import Grid
from xfda.inputs.times import Duration

T = TypeVar("T")
PerCurve: TypeAlias = T | Mapping[str, T]
"""One value for all curves, or {curve's name: value}."""


def curves_with_grids(
    curves: Sources,
    dim: PerCurve[Hashable] | None,
    period: PerCurve[Duration | None],
    other_dims: Sequence[Hashable],
    beside: Sequence[Named] = (),
) -> list[Input]:
    """A grid dim that is not given is the curve's one dim outside `other_dims`."""
    items = with_distinct_names(named(curves, "curve", beside))
    if not items:
        raise ValueError("There are no curves. Pass at least one DataArray with a grid dim.")
    names = [item.name for item in items]
    dims, periods = for_each(dim, names, "dim"), for_each(period, names, "period")
    return [
        Input(item, Grid.of(item, grid_dim(item, own, other_dims), cycle))
        for item, own, cycle in zip(items, dims, periods, strict=True)
    ]
