"""A user's landmarks and their targets, checked and turned into fields."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from xfda.chunked import Field
from xfda.curves.collection import Collection
from xfda.inputs.arrays import Named, aligned
from xfda.inputs.grids import Grid
from xfda.inputs.times import is_times
from xfda.inputs.values import Numbers, numeric
from xfda.numerics.blocks import Array
from xfda.numerics.curves.landmarks import in_order, knots, mean_positions

_LANDMARK = "xfda_landmark"


def landmark_fields(
    collection: Collection, landmarks: Named, target: ArrayLike | None
) -> tuple[Field, Field]:
    """The fields "landmarks" and "targets", in order and on the scale of the domain."""
    table, grid = collection.table, collection.grid
    periodic = grid.domain.periodic
    positions = _for_each_curve(collection, landmarks)
    count = positions.shape[-1]
    if target is None:
        targets = mean_positions(positions, periodic=periodic)
    else:
        given = _on_domain(Named.of(xr.DataArray(np.ravel(target)), "target"), grid)
        if given.size != count or np.isnan(given).any():
            raise ValueError(
                f"target must give a position for each of the {count} landmark(s) in "
                f"{landmarks.name!r}; got {target!r}."
            )
        targets = np.broadcast_to(given, (table.n_cells, count))
    positions, targets = in_order(positions, targets, periodic=periodic)
    if (np.diff(knots(targets, periodic=periodic)) <= 0).any():
        raise ValueError(
            f"The targets of {landmarks.name!r} must be distinct and lie inside the grid, whose "
            "ends stay fixed. Leave out a landmark that repeats or marks an end, or set target=."
        )
    if crossed := int((np.diff(knots(positions, periodic=periodic)) < 0).any(-1).sum()):
        raise ValueError(
            f"In {crossed} curve(s), the landmarks in {landmarks.name!r} come in another order "
            "than their targets, which no warp can undo. Correct them, or set them to NaN."
        )

    def field(role: str, values: Array, sizes: dict[Hashable, int], is_state: bool) -> Field:
        variable = xr.Variable((*sizes, _LANDMARK), values.reshape(*sizes.values(), count))
        return Field(role, variable, (_LANDMARK,), is_state=is_state)

    return (
        field("landmarks", positions, table.sizes, is_state=False),
        field("targets", targets, dict(table.cells), is_state=True),
    )


def _for_each_curve(collection: Collection, landmarks: Named) -> Array:
    """The positions as (cells, samples, landmarks)."""
    table = collection.table
    own = [dim for dim in landmarks.dims if dim not in table.sizes]
    if len(own) > 1 or collection.grid.dim in own or not landmarks.array.size:
        raise ValueError(
            f"{landmarks.name!r} has the sizes {dict(landmarks.array.sizes)}. Give it a position "
            f"for each curve along {list(table.sizes)}, and at most one dim more, for several "
            "landmarks."
        )
    landmarks = aligned([collection.item, landmarks], table.sizes)[1]
    sizes = {**table.sizes, **{dim: landmarks.array.sizes[dim] for dim in own}}
    positions = xr.Variable(landmarks.dims, _on_domain(landmarks, collection.grid))
    return positions.set_dims(sizes).values.reshape(table.n_cells, table.n_samples, -1)


def _on_domain(item: Named, grid: Grid) -> Array:
    """Labels like the grid's, as shares of its domain."""
    labels = item.array.values
    present = ~pd.isna(labels)
    known = xr.Variable("position", labels[present])
    numbers = np.full(labels.shape, np.nan)
    if known.size and is_times(known) != (grid.clock is not None):
        raise ValueError(
            f"{item.name!r} holds {labels.dtype}, unlike the grid {grid.dim!r}. Give positions as "
            f"labels of the grid, such as those from curves.idxmax({grid.dim!r})."
        )
    if grid.clock is None:
        # idxmax passes on the curves' own attrs, so their units say nothing about a position.
        numbers = Numbers(item.name)(numeric(item).values).reshape(labels.shape)
    elif known.size:
        numbers[present] = grid.clock.count(known, item.name)
    shares = (numbers - grid.positions[0]) / grid.length
    if grid.period is not None:
        return shares
    if (np.abs(shares - 0.5) > 0.5 + grid.tolerance / grid.length).any():
        raise ValueError(
            f"{item.name!r} has positions outside the grid {grid.dim!r}, which covers "
            f"{grid.describe()}. Give them as labels of the grid, or set period= if it wraps."
        )
    return np.clip(shares, 0, 1)
