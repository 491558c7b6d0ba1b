"""Python objects as the blocks of a dask array."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from xfda.numerics.blocks import Array


class _Box(np.ndarray):
    """An array of one object. Its class tells dask to weigh the object, and not the pointer."""


def boxed(value: Any, ndim: int) -> Array:
    box = _Box((1,) * ndim, dtype=object)
    box[(0,) * ndim] = value
    return box


def boxes_meta(ndim: int) -> Array:
    return np.empty((0,) * ndim, dtype=object)


@sizeof.register(_Box)
def _weight(value: Any) -> int:
    """A cluster spills results and places tasks by this."""
    if isinstance(value, _Box):
        return sum(map(_weight, value.flat))
    if isinstance(value, Mapping):
        return sum(map(_weight, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_weight, value))
    return _weight(vars(value)) if is_dataclass(value) else sizeof(value)
