"""Giving a table's fields common dask chunks, in bounded memory."""

import math
import shutil
import sys
import tempfile
import uuid
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from xfda.chunked.table import BLOCK_VALUES, TASK_VALUES, Table, tile_shape
from xfda.numerics.blocks import Array

Chunks = dict[Hashable, tuple[int, ...]]

IN_MEMORY_BYTES = 2**28
"""The most that a rechunk may have to hold at once before it goes through disk."""


def plan_chunks(table: Table, *, whole_samples: bool = False, most: int | None = None) -> Chunks:
    """Chunks for the cell and sample dims: those of the largest input, where they will do.

    They are cut to `most` (cell, sample) pairs, or cells if `whole_samples`. Without `most`, they
    are cut only to make room for a core dim that has to be joined.
    """
    if getattr(da, "array_expr_enabled", bool)():
        raise ValueError(
            "xfda cannot use dask's array expressions. Set array.query-planning to False in "
            "dask's configuration before importing dask.array."
        )
    lazy = [field for field in table.fields if field.variable.chunks is not None]
    chunks: Chunks = {}
    for field in sorted(lazy, key=lambda field: field.variable.size):
        chunks.update(field.variable.chunksizes)
    joined = any(len(f.variable.chunksizes[dim]) > 1 for f in lazy for dim in f.core_dims)
    if most is None and (joined or table.sizes.keys() - chunks.keys()):
        most = TASK_VALUES // table.width
    chunks = {dim: chunks.get(dim, (size,)) for dim, size in table.sizes.items()}
    if whole_samples:
        chunks.update({dim: (size,) for dim, size in table.samples.items()})
    if most is not None:
        free = table.cells if whole_samples else table.sizes
        for dim, step in tile_shape({dim: max(chunks[dim]) for dim in free}, most).items():
            chunks[dim] = _split(chunks[dim], step)
    return chunks


def _split(chunks: tuple[int, ...], most: int) -> tuple[int, ...]:
    """Equal steps and a remainder, which is the only unevenness that zarr can store."""
    pieces: list[int] = []
    for size in chunks:
        step = math.ceil(size / math.ceil(size / most)) if size else 1
        pieces += [min(step, size - start) for start in range(0, size, step)]
    return tuple(pieces) or (0,)


def coalesced(chunks: Chunks, table: Table) -> Chunks:
    """Tiny chunks of samples joined into blocks, since each piece costs a statistic and a merge."""
    dim = max(table.samples, key=lambda dim: len(chunks[dim]), default=None)
    if dim is None:
        return chunks
    others = math.prod(max(sizes) for other, sizes in chunks.items() if other != dim)
    joined = [0]
    for size in chunks[dim]:
        if joined[-1] and (joined[-1] + size) * others * table.width > BLOCK_VALUES:
            joined.append(0)
        joined[-1] += size
    return {**chunks, dim: tuple(joined)}


def rechunked(table: Table, chunks: Chunks, *, reread: bool = False) -> list[da.Array]:
    """A dask array for each field, with whole core dims. `reread` if it serves several passes."""
    arrays: dict[int, da.Array] = {}
    for field in table.fields:
        if id(field.variable) not in arrays:
            target = tuple(chunks.get(d, (n,)) for d, n in field.variable.sizes.items())
            arrays[id(field.variable)] = _with_chunks(field.variable, target, reread)
    return [arrays[id(field.variable)] for field in table.fields]


def _with_chunks(
    variable: xr.Variable, target: tuple[tuple[int, ...], ...], reread: bool
) -> da.Array:
    if variable.chunks is None:
        by_dim = dict(zip(variable.dims, target, strict=True))
        return variable.to_base_variable().chunk(by_dim, name=f"xfda-{uuid.uuid4().hex}").data
    array = variable.data
    if not isinstance(array, da.Array):
        raise TypeError(f"xfda needs chunked data to be a dask.array.Array, not {type(array)}.")
    largest = math.prod(max(chunks) for chunks in array.chunks)
    held = math.prod(max(*old, *new) for old, new in zip(array.chunks, target, strict=True))
    if held * array.itemsize <= IN_MEMORY_BYTES or held <= 2 * largest:
        return array.rechunk(target, method="tasks")
    if _on_cluster():
        return array.rechunk(target, method="p2p")
    return _through_disk(array, target, reread)


def _on_cluster() -> bool:
    scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
    return "distributed" in sys.modules and isinstance(scheduler, sys.modules["distributed"].Client)


class _Scratch:
    """An array in a temporary file, which lives as long as a graph refers to it."""

    def __init__(self, array: da.Array) -> None:
        folder = tempfile.mkdtemp(prefix="xfda-", dir=dask.config.get("temporary-directory", None))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        if shutil.disk_usage(folder).free < array.nbytes:
            raise OSError(
                f"Regrouping these chunks into whole curves takes {array.nbytes / 1e9:.1f} GB in "
                f"{Path(folder).parent}, which has less. Set dask's temporary-directory to a "
                "larger disk, or open the data with chunks that keep each curve whole."
            )
        self.path = Path(folder, "values.npy")
        np.lib.format.open_memmap(self.path, "w+", array.dtype, tuple(map(int, array.shape)))

    def write(self, values: Array, block_info: Any = None) -> Array:
        np.load(self.path, mmap_mode="r+")[_slices(block_info[0])] = values
        return np.zeros((1,) * values.ndim)

    def read(self, _written: Array, block_info: Any = None) -> Array:
        return np.array(np.load(self.path, mmap_mode="r")[_slices(block_info[None])])


def _slices(info: dict[str, Any]) -> tuple[slice, ...]:
    return tuple(slice(*bounds) for bounds in info["array-location"])


def _through_disk(array: da.Array, target: tuple[tuple[int, ...], ...], reread: bool) -> da.Array:
    scratch = _Scratch(array)
    meta = np.empty((0,) * array.ndim, array.dtype)
    written = array.map_blocks(scratch.write, chunks=(1,) * array.ndim, meta=meta.astype(float))
    barrier = written.sum().persist() if reread else written.sum()
    return da.map_blocks(scratch.read, barrier, chunks=target, meta=meta)
