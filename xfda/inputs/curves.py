"""One or several curves, each with its own grid."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from xfda.inputs.arrays import Named, Sources, for_each, named, with_distinct_names
from xfda.inputs.dims import grid_dim
from xfda.inputs.frame import Input
from xfda.inputs.grids import Grid
from xfda.inputs.series import LAG, Lags, Timeline, series_dim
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
    lags: PerCurve[Lags | None] = None,
    sample_dims: Sequence[Hashable] = (),
) -> list[Input]:
    """A grid dim that is not given is the curve's one dim outside `other_dims`.

    With `lags` it is a series along one of the `sample_dims`, and gets a grid of its own.
    """
    items = with_distinct_names(named(curves, "curve", beside))
    if not items:
        raise ValueError("There are no curves. Pass at least one DataArray with a grid dim.")
    names = [item.name for item in items]
    dims, periods = for_each(dim, names, "dim"), for_each(period, names, "period")
    inputs, lag_dims = [], dict[object, str]()
    for item, own, cycle, span in zip(
        items, dims, periods, for_each(lags, names, "lags"), strict=True
    ):
        if span is None:
            inputs.append(Input(item, Grid.of(item, grid_dim(item, own, other_dims), cycle)))
            continue
        if cycle is not None:
            raise ValueError(f"The lags of {item.name!r} do not wrap around. Leave period= out.")
        timeline = Timeline.of(item, series_dim(item, own, sample_dims))
        window = timeline.window(span)
        # Series share a dim where they share their lags.
        name = lag_dims.setdefault(
            (window, timeline.steps), f"{LAG}_{item.name}" if lag_dims else LAG
        )
        inputs.append(Input(item, timeline.grid(window, name), timeline=timeline))
    return inputs
