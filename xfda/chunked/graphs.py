"""Building and running dask graphs whose blocks hold Python objects.

Each graph is one blockwise layer over the inputs, so a chunk is read once, and the function with
its constants is a single node that all tasks share.
"""

import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback

from xfda.chunked.blas import single_threaded_blas
from xfda.chunked.boxes import boxed, boxes_meta
from xfda.chunked.progress import Progress
from xfda.chunked.rechunking import Chunks, on_cluster
from xfda.chunked.table import Layout, Piece, Sizes, Table, runs
from xfda.chunked.threads import n_threads
from xfda.numerics.blocks import Array, merged

FAN_IN = 4
PARTIAL_RESULTS = 32
"""Merging stops at this many statistics, which gives a cluster's progress bar its steps."""


@dataclass(frozen=True)
class _Job:
    layout: Layout
    task: Callable[[Piece], Any]
    ndim: int


def _run(box: Array, *raw: Array) -> Array:
    job: _Job = box.item()
    with single_threaded_blas():
        return boxed(job.task(job.layout.piece(raw)), job.ndim)


def over_pieces(
    table: Table, arrays: Sequence[da.Array], task: Callable[[Piece], Any], dims: Sequence[Hashable]
) -> da.Array:
    """An object array over `dims` with the task's result for each chunk; no other dim is split."""
    whole = {dim for field in table.fields for dim in field.sizes} - set(dims)
    axis = {dim: number for number, dim in enumerate([*dims, *whole])}
    operands = [
        operand
        for field, array in zip(table.fields, arrays, strict=True)
        for operand in (array, tuple(axis[dim] for dim in field.sizes))
    ]
    job = _Job(table.layout, task, len(axis))
    # The whole dims stay in the output's index: contracting them would copy every chunk.
    boxes = da.blockwise(
        _run,
        tuple(axis.values()),
        da.from_array(np.asarray(boxed(job, 0)), (), name=f"xfda-job-{uuid.uuid4().hex}"),
        (),
        *operands,
        adjust_chunks=dict.fromkeys(axis.values(), 1),
        align_arrays=False,
        token="xfda",
        meta=boxes_meta(len(axis)),
    )
    if not whole:
        return boxes
    squeezed = partial(_reboxed, len(dims))
    return boxes.map_blocks(
        squeezed, drop_axis=[axis[d] for d in whole], meta=boxes_meta(len(dims))
    )


def _reboxed(ndim: int, box: Array) -> Array:
    return boxed(box.item(), ndim)


def _merge_boxes(boxes: Array) -> Array:
    return boxed(merged(boxes.flat), boxes.ndim)


def merge_all(boxes: da.Array, progress: Progress, *, bulky: bool = False) -> Any:
    """Merge an object array of statistics as a tree, always in the same order.

    A tree holds dozens at once, so one machine adds `bulky` ones to a total, a few at a time.
    """
    if bulky and not on_cluster():
        blocks = [tuple(slice(i, i + 1) for i in place) for place in np.ndindex(boxes.shape)]
        batches = (
            dask.compute(*(boxes[block] for block in blocks[own]))
            for own in runs(len(blocks), 2 * n_threads())
        )
        return merged(box.item() for batch in batches for box in batch)
    while boxes.size > (1 if bulky else PARTIAL_RESULTS):
        boxes = boxes.rechunk({int(np.argmax(boxes.shape)): FAN_IN}, method="tasks")
        boxes = boxes.map_blocks(
            _merge_boxes, chunks=(1,) * boxes.ndim, meta=boxes_meta(boxes.ndim)
        )
    return merged(compute(boxes, progress).flat)


def compute(boxes: da.Array, progress: Progress) -> Array:
    """Compute on the user's scheduler."""
    if not progress.enabled:
        return boxes.compute()
    if on_cluster():
        from distributed import as_completed, futures_of

        boxes = boxes.persist()
        if futures := futures_of(boxes):
            finished = as_completed(futures, loop=futures[0].client.loop)
            list(progress.over(finished, len(futures)))
        return boxes.compute()
    from tqdm import tqdm
    from tqdm.dask import TqdmCallback

    # As a context it would be global, and calls in several threads could leave it registered.
    bar = TqdmCallback(tqdm_class=tqdm, **progress.style())
    return boxes.compute(callbacks=[bar._callback, *Callback.active])


def _unbox(box: Array, name: str) -> Array:
    return box.item()[name]


def unboxed(boxes: da.Array, name: str, chunks: Chunks, core: Sizes, dtype: Any) -> da.Array:
    """The array that the boxes hold under `name`, with `chunks` and then whole `core` dims."""
    shape = (*chunks.values(), *((size,) for size in core.values()))
    return da.blockwise(
        _unbox,
        tuple(range(len(shape))),
        boxes,
        tuple(range(boxes.ndim)),
        name,
        None,
        new_axes={axis: shape[axis][0] for axis in range(boxes.ndim, len(shape))},
        adjust_chunks=dict(enumerate(chunks.values())),
        meta=np.empty((0,) * len(shape), dtype=dtype),
    )


def _pair(left: Array, right: Array, product: Callable[[Any, Any], Array]) -> Array:
    return product(left.item(), right.item())


def paired(
    left: da.Array,
    right: da.Array,
    product: Callable[[Any, Any], Array],
    chunks: Sequence[tuple[int, ...]],
) -> da.Array:
    """The products of all pairs of boxes. The leading axes that `chunks` has once are shared."""
    shared = left.ndim + right.ndim - len(chunks)
    axes = tuple(range(len(chunks)))
    return da.blockwise(
        _pair,
        axes,
        left,
        axes[: left.ndim],
        right,
        axes[:shared] + axes[left.ndim :],
        product=product,
        align_arrays=False,
        adjust_chunks=dict(enumerate(chunks)),
        meta=np.empty((0,) * len(chunks)),
    )
