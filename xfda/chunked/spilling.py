"""Rechunking through disk, where dask's local schedulers would hold the whole array in memory.

Each file belongs to a task's result, so it is made where the graph runs, lasts as long as dask
needs that result, and follows it to another process.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np

from xfda.chunked.boxes import boxed, boxes_meta
from xfda.chunked.table import runs
from xfda.numerics.blocks import Array


def _folder() -> str:
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


class _Spilled:
    """A chunk in a temporary file. `starts` is its corner in the whole array."""

    def __init__(self, values: Array, starts: Array) -> None:
        self.starts, self.stops, self.nbytes = starts, starts + values.shape, values.nbytes
        handle, self.path = tempfile.mkstemp(".npy", "xfda-", _folder())
        weakref.finalize(self, os.remove, self.path)
        with open(handle, "wb") as file:
            np.save(file, np.asarray(values))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Spilled, (np.load(self.path), self.starts)

    def __sizeof__(self) -> int:
        return self.nbytes

    def copy_to(self, out: Array, starts: Array) -> None:
        """Fill what it covers of a chunk with this corner."""
        low, high = np.maximum(starts, self.starts), np.minimum(starts + out.shape, self.stops)
        if (low < high).all():
            own = tuple(map(slice, low - self.starts, high - self.starts))
            out[tuple(map(slice, low - starts, high - starts))] = np.load(self.path, "r")[own]


def _spill(values: Array, block_info: Any = None) -> Array:
    starts = np.array(block_info[0]["array-location"])[:, 0]
    return boxed(_Spilled(values, starts), values.ndim)


def _unnested(boxes: Any) -> Iterator[_Spilled]:
    if isinstance(boxes, list):
        for each in boxes:
            yield from _unnested(each)
    else:
        yield boxes.item()


def _gather(boxes: list[Any], *positions: Array, kind: np.dtype) -> Array:
    out = np.empty([len(each) for each in positions], kind)
    for spilled in _unnested(boxes) if out.size else ():
        spilled.copy_to(out, np.array([each[0] for each in positions]))
    return out


def through_disk(
    array: da.Array, target: tuple[tuple[int, ...], ...], file_bytes: int, *, persist: bool
) -> da.Array:
    """The array in `target` chunks. With `persist` the files are written now, for several uses."""
    if shutil.disk_usage(_folder()).free < (needed := array.size * array.dtype.itemsize):
        raise OSError(
            f"Regrouping these chunks into whole curves takes {needed / 1e9:.1f} GB in "
            f"{_folder()}, which has less. Set dask's temporary-directory to a larger disk, or "
            "open the data with chunks that keep each curve whole."
        )
    # Every new chunk reads every file, so small chunks share one.
    axis, ndim = int(np.argmax(array.numblocks)), array.ndim
    largest = np.prod([max(sizes) for sizes in array.chunks]) * array.dtype.itemsize
    shared = runs(array.numblocks[axis], max(int(file_bytes // largest), 1))
    sizes = tuple(sum(array.chunks[axis][run]) for run in shared)
    spilled = array.rechunk({axis: sizes}, method="tasks").map_blocks(
        _spill, chunks=(1,) * ndim, meta=boxes_meta(ndim)
    )
    positions = [
        operand
        for axis, sizes in enumerate(target)
        for operand in (da.arange(sum(sizes), chunks=(sizes,)), (axis,))
    ]
    return da.blockwise(
        _gather,
        tuple(range(ndim)),
        spilled.persist() if persist else spilled,
        tuple(range(ndim, 2 * ndim)),
        *positions,
        kind=array.dtype,
        align_arrays=False,
        meta=np.empty((0,) * ndim, array.dtype),
    )
