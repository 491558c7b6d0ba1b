"""One or several curves, each with its own grid."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from xfda.inputs.arrays import Named, Sources, for_each, named, with_distinct_names
from xfda.inputs.dims import Dims, as_dims, grid_or_map
from xfda.inputs.frame import Input
from xfda.inputs.grids import Grid
from xfda.inputs.maps import MapGrid, Period, axis_of, grid_of, periods_of
from xfda.inputs.series import LAG, Lags, Timeline, series_dim

T = TypeVar("T")
PerCurve: TypeAlias = T | Mapping[str, T]
"""One value for all curves, or {curve's name: value}."""


def curves_with_grids(
    curves: Sources,
    dim: PerCurve[Dims] | None,
    period: PerCurve[Period],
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
            inputs.append(Input(item, grid_of(item, grid_or_map(item, own, other_dims), cycle)))
            continue
        both = as_dims(grid_or_map(item, own, ())) if isinstance(own, list | tuple) else [own]
        time, *places = sorted(both, key=lambda dim: dim not in sample_dims)
        cycles = dict(zip(both, periods_of(item, both, cycle), strict=True)) if places else {}
        if cycles.get(time, cycle) is not None:
            raise ValueError(f"The lags of {item.name!r} do not wrap around. Leave period= out.")
        timeline = Timeline.of(item, series_dim(item, time, sample_dims))
        window = timeline.window(span)
        # Series share a dim where they share their lags.
        name = lag_dims.setdefault(
            (window, timeline.steps), f"{LAG}_{item.name}" if lag_dims else LAG
        )
        grid = lagged(item, timeline.grid(window, name), [(dim, cycles[dim]) for dim in places])
        inputs.append(Input(item, grid, timeline=timeline))
    return inputs


def lagged(series: Named, lags: Grid, places: Sequence[tuple[Hashable, Any]]) -> Grid:
    """The grid of lags or, given a section's other dim and its period, that of lag × place."""
    if not places:
        return lags
    axis, role = axis_of(series, *places[0])
    return MapGrid.joining([lags, axis], [LAG, role])
