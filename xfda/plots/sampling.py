"""Some of many samples or cells, chosen before anything is read or computed."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xfda.chunked import refuse_expressions
from xfda.numerics.blocks import Array
from xfda.numerics.status import Status
from xfda.plots.text import how_many, listed, place_name

PICKED = "xfda_picked"
"""The one dim along which the chosen lie."""

MAX_CELLS = 60
MAX_SLICES = 12
"""The number of panels for one term in one cell."""
MAX_PANELS_EACH = 24
"""The number for one term in all cells."""


def at_random(count: int, limit: int, groups: Array | None = None) -> Array:
    """At most `limit` positions, shuffled, the same on every call. The groups take turns."""
    shuffled = np.random.default_rng(0).permutation(count)
    if groups is None:
        return shuffled[:limit]
    by_group = np.argsort(groups[shuffled], kind="stable")
    ordered = groups[shuffled][by_group]
    turn = np.arange(count) - np.searchsorted(ordered, ordered)
    return shuffled[np.sort(by_group[np.argsort(turn, kind="stable")[:limit]])]


def pick(data: xr.Dataset, dims: Sequence[Hashable], positions: Array) -> xr.Dataset:
    """The entries at flat `positions` of `dims`, along `PICKED`."""
    refuse_expressions("plots", *data.data_vars.values())
    if not dims:
        return data.expand_dims(PICKED).isel({PICKED: positions})
    indices = np.unravel_index(positions, [data.sizes[dim] for dim in dims])
    data = data.drop_vars([n for n, c in data.coords.items() if set(c.dims) & set(dims)])
    return data.isel({d: xr.Variable(PICKED, i) for d, i in zip(dims, indices, strict=True)})


def slices_of(data: Any, dims: Sequence[Hashable]) -> list[tuple[str, Any]]:
    """The parts along the dims that a panel cannot show, and their names."""
    places = [dict(zip(dims, at, strict=True)) for at in np.ndindex(*(data.sizes[d] for d in dims))]
    note = how_many(MAX_SLICES, len(places), "panels")
    return [(listed(place_name(data, at), note), data.isel(at)) for at in places[:MAX_SLICES]]


@dataclass(frozen=True)
class Cells:
    """Some of a fit's cells, as a fit along `PICKED`. A lone fit is one cell without a name."""

    fit: xr.Dataset
    names: list[str]
    note: str

    @classmethod
    def for_panels(cls, fit: xr.Dataset, limit: int, each: int = 1) -> "Cells":
        """For `each` panels a cell. A sample stands for many cells, never for a few more."""
        count = fit["status"].size if fit["status"].size <= 2 * limit else limit
        return cls.of(fit, min(count, MAX_PANELS_EACH // min(each, MAX_SLICES)))

    @classmethod
    def of(cls, fit: xr.Dataset, limit: int = MAX_CELLS) -> "Cells":
        """All the cells or, if there are more than `limit`, fitted ones spread evenly."""
        if not fit["status"].dims:
            return cls(fit.compute().expand_dims(PICKED), [""], "")
        status = fit["status"]
        positions = np.arange(status.size)
        if status.size > limit:
            fitted = np.flatnonzero(status.values == Status.OK)
            positions = fitted if fitted.size else positions
            count = min(limit, len(positions))
            positions = positions[(2 * np.arange(count) + 1) * len(positions) // (2 * count)]
        places = zip(*np.unravel_index(positions, status.shape), strict=True)
        names = [place_name(fit, dict(zip(status.dims, place, strict=True))) for place in places]
        note = how_many(len(positions), status.size, "cells")
        return cls(pick(fit, status.dims, positions).compute(), names, note)
