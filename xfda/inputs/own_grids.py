"""New curves on a grid of their own, whose values are used where they were observed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.chunked import Field
from xfda.inputs.arrays import Named
from xfda.inputs.values import Numbers
from xfda.inputs.variables import Variable
from xfda.numerics.blocks import Array
from xfda.numerics.fpca.positions import REACH, Positions
from xfda.warning import warn


def as_observed(variable: Variable, item: Named, *, integrated: bool) -> tuple[Variable, Positions]:
    """The variable as `item` has it, and where its values lie on the fit's domain.

    If some curves are to be `integrated`, their grid must be fine enough to be interpolated.
    """
    grid = variable.grid
    assert grid is not None
    seen = grid.seen_in(item, fewest=2 if integrated else 1)
    # A map is brought onto the fit's grid as it is read.
    if grid.has_points_of(seen) or len(grid.dims) > 1:
        return variable, Positions(grid.domain)
    points, resampling = (seen.positions - grid.positions[0]) / grid.length, None
    with suppress(*() if integrated else (ValueError,)):
        resampling = grid.resampling_from(replace(seen, numbers=seen.positions), variable.name)
    beyond = item.array.isel({grid.dim: seen.order[np.abs(points - 0.5) > 0.5 + REACH]})
    if not (grid.period or integrated) and beyond.size and (beyond.chunks or beyond.count()):
        warn(
            f"The grid of {variable.name!r} covers {seen.describe()} along {grid.dim!r}, and the "
            f"fit's {grid.describe()}. Values more than {REACH:.0%} of that range outside it are "
            "not used. Cut them off, or refit on curves that reach as far."
        )
    return replace(variable, grid=seen), Positions(grid.domain, points, resampling)


@dataclass(frozen=True)
class SparseVariable(Variable):
    """A sparse predictor. On another grid, its blocks hold its values above their positions."""

    def field(self, item: Named, role: str = "predictor", *, strict: bool = True) -> Field:
        variable, positions = as_observed(Variable(**vars(self)), item, integrated=False)
        field = variable.field(item, role)
        if positions.points is None:
            return field
        assert isinstance(field.prepare, Numbers)
        stacking = partial(_with_points, field.prepare.resampling or np.asarray, positions.points)
        return replace(field, prepare=replace(field.prepare, resampling=stacking))


def _with_points(ordered: Callable[[Array], Array], points: Array, values: Array) -> Array:
    return np.stack(np.broadcast_arrays(ordered(values), points), axis=-2)
