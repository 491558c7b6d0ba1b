"""The first pass. Coefficients can be shared only if the features mean the same in every cell."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xfda.numerics.blocks import Array, Arrays, Samples
from xfda.numerics.engine.design import Collected, Design, States
from xfda.numerics.engine.solver import MIN_DF
from xfda.numerics.records import select
from xfda.numerics.screening.extent import Extent
from xfda.numerics.screening.samples import Measured
from xfda.numerics.terms.protocol import CurveState


@dataclass(frozen=True)
class Measuring:
    """The procedure that gives each cell's `Measured`, as an object."""

    design: Design

    def blank(self) -> Arrays:
        return {}

    def __call__(self, samples: Samples) -> Arrays:
        found, each = self.design.measure(samples), np.empty(samples.n_cells, object)
        for cell in range(samples.n_cells):
            each[cell] = select(found, slice(cell, cell + 1))
        return {"measured": each}


@dataclass(frozen=True)
class MeasuredPool:
    """What the first pass found in a pool.

    Attributes
    ----------
    usable
        The cells that have enough samples.
    whole
        Those cells as one; None if there are none.
    own
        What each cell keeps to itself, as (cells, ...) arrays: its number of samples, and what
        fills its gaps.
    """

    usable: Array
    whole: Measured | None
    own: Arrays

    @classmethod
    def of(cls, design: Design, cells: list[Measured]) -> "MeasuredPool":
        own = {"count": np.concatenate([cell.count for cell in cells])}
        for number, extents in enumerate(zip(*(cell.extents for cell in cells), strict=True)):
            own[f"mean_curve_{number}"] = np.concatenate([each.mean_curve for each in extents])
        usable = own["count"] >= design.n_fixed + MIN_DF
        kept = [cells[number] for number in np.flatnonzero(usable).tolist()]
        return cls(usable, _as_one(kept) if kept else None, own)


def cell_states(shared: States, own: Arrays) -> States:
    """The pool's states in each of some cells, with what those keep of their `own`."""
    states: list[Any] = list(select(shared, np.zeros(len(own["count"]), int)))
    curves = [place for place, state in enumerate(states) if isinstance(state, CurveState)]
    for number, place in enumerate(curves):
        states[place] = replace(states[place], mean_curve=own[f"mean_curve_{number}"])
    return tuple(states)


def _as_one(cells: list[Measured]) -> Measured:
    extents = zip(*(cell.extents for cell in cells), strict=True)
    others = tuple(
        tuple(
            Collected(tuple(part for cell in values for part in cell.parts))
            for values in zip(*term, strict=True)
        )
        for term in zip(*(cell.others for cell in cells), strict=True)
    )
    count = np.sum([cell.count for cell in cells], axis=0)
    return Measured(count, tuple(map(_spanning, extents)), others)


def _spanning(extents: tuple[Extent, ...]) -> Extent:
    """The ranges that cover all. The rest is the first cell's, until `cell_states` replaces it."""

    def span(bounds: list[Array]) -> Array:
        return np.array([[np.min(bounds), np.max(bounds)]])

    limits, bulk = span([e.limits for e in extents]), span([e.bulk for e in extents])
    return replace(extents[0], limits=limits, bulk=bulk)
