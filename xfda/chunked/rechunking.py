"""Giving a table's fields common dask chunks, in bounded memory."""

import math
import sys
import uuid
from collections.abc import Hashable
from functools import partial
from typing import Literal

import dask
import dask.array as da
import numpy as np
import xarray as xr

from xfda.chunked.applying import refuse_expressions
from xfda.chunked.lagging import windowed
from xfda.chunked.spilling import through_disk
from xfda.chunked.table import BLOCK_VALUES, TASK_VALUES, Field, Table, chunk_regions, tile_shape

Chunks = dict[Hashable, tuple[int, ...]]

Use = Literal["later", "now", "in passes"]
"""When a graph is computed. One for "later" must run on whichever scheduler is in use by then."""

IN_MEMORY_BYTES = 2**28
"""The most that a rechunk may have to hold at once before it goes through disk."""


def plan_chunks(table: Table, *, whole_samples: bool = False, most: int | None = None) -> Chunks:
    """Chunks for the cell and sample dims: those of the largest input, where they will do.

    They are cut to `most` (cell, sample) pairs, or cells if `whole_samples`. Without `most`, they
    are cut only to make room for a core dim that has to be joined, or made from a series.
    """
    lazy = [field for field in table.fields if field.variable.chunks is not None]
    chunks: Chunks = {}
    for field in sorted(lazy, key=lambda field: field.variable.size):
        chunks.update(field.variable.chunksizes)
    joined = any(field.windows for field in table.fields) or any(
        len(field.variable.chunksizes[dim]) > 1 for field in lazy for dim in field.core_dims
    )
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
    """Equal steps and one remainder at the very end, which is all that zarr can store.

    A step that divides the given chunks is preferred, since no piece then reads two of them.
    """
    total, largest = sum(chunks), max(*chunks, 1)
    fewest = math.ceil(largest / most)
    count = next((n for n in range(fewest, 2 * fewest) if largest % n == 0), fewest)
    step = math.ceil(largest / count)
    return tuple(min(step, total - start) for start in range(0, total, step)) or (0,)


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


def rechunked(table: Table, chunks: Chunks, *, use: Use = "later") -> list[da.Array]:
    """A dask array for each field, with whole core dims."""
    arrays: dict[int, da.Array] = {}
    for field in table.fields:
        if id(field.variable) not in arrays:
            target = tuple(chunks.get(d, (n,)) for d, n in field.variable.sizes.items())
            arrays[id(field.variable)] = _with_chunks(field.variable, target, use)
    return [_lagged(field, arrays[id(field.variable)]) for field in table.fields]


def _lagged(field: Field, series: da.Array) -> da.Array:
    """Each chunk of a series borrows the times before it, and only then becomes windows."""
    if field.windows is None:
        return series
    axis, size = field.variable.dims.index(field.windows.dim), len(field.windows.lags)
    regions = chunk_regions({axis: series.chunks[axis]})
    reaches, starts = zip(*(field.windows.reach(region[axis]) for region in regions), strict=True)
    refuse_expressions("lags", xr.Variable(field.variable.dims, series))
    borrowed = da.take(series, np.concatenate(reaches), axis)
    axes = tuple(range(series.ndim))
    return da.blockwise(
        partial(windowed, axis=axis, size=size),
        (*axes, -1),
        borrowed.rechunk({axis: tuple(map(len, reaches))}, method="tasks"),
        axes,
        da.from_array(np.concatenate(starts), (series.chunks[axis],)),
        (axis,),
        new_axes={-1: size},
        adjust_chunks={axis: series.chunks[axis]},
        align_arrays=False,
        meta=np.empty((0,) * (series.ndim + 1)),
    )


def _with_chunks(variable: xr.Variable, target: tuple[tuple[int, ...], ...], use: Use) -> da.Array:
    if variable.chunks is None:
        by_dim = dict(zip(variable.dims, target, strict=True))
        return variable.to_base_variable().chunk(by_dim, name=f"xfda-{uuid.uuid4().hex}").data
    array = variable.data
    if not isinstance(array, da.Array):
        raise TypeError(f"xfda needs chunked data to be a dask.array.Array, not {type(array)}.")
    largest = math.prod(max(chunks) for chunks in array.chunks)
    held = math.prod(max(*old, *new) for old, new in zip(array.chunks, target, strict=True))
    if held * array.dtype.itemsize <= IN_MEMORY_BYTES or held <= 2 * largest:
        return array.rechunk(target, method="tasks")
    if on_cluster():
        # dask would choose its peer-to-peer shuffle, which runs on nothing but a cluster.
        return array.rechunk(target, method="tasks" if use == "later" else None)
    return through_disk(array, target, IN_MEMORY_BYTES // 8, persist=use == "in passes")


def on_cluster() -> bool:
    scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
    return "distributed" in sys.modules and isinstance(scheduler, sys.modules["distributed"].Client)
