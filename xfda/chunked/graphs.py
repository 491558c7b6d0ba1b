"""Building and running dask graphs whose blocks hold Python objects.

Each graph is one blockwise layer over the inputs, so a chunk is read once, and the function with
its constants is a single node that all tasks share.
"""

import sys
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback

from xfda.chunked.progress import Progress
from xfda.chunked.rechunking import Chunks
from xfda.chunked.table import Layout, Piece, Sizes, Table, merged, runs
from xfda.chunked.threads import n_threads, single_threaded_blas
from xfda.numerics.blocks import Array

FAN_IN = 4
PARTIAL_RESULTS = 32
"""Merging stops at this many statistics, which gives a cluster's progress bar its steps."""


@dataclass(frozen=True)
class _Job:
    layout: Layout
    task: Callable[[Piece], Any]
    ndim: int


def _boxed(value: Any, ndim: int) -> Array:
    box = np.empty((1,) * ndim, dtype=object)
    box[(0,) * ndim] = value
    return box


def _run(job: _Job, *raw: Array) -> Array:
    with single_threaded_blas():
        return _boxed(job.task(job.layout.piece(raw)), job.ndim)


def over_pieces(
    table: Table, arrays: Sequence[da.Array], task: Callable[[Piece], Any], dims: Sequence[Hashable]
) -> da.Array:
    """An object array over `dims` with the task's result for each chunk; no other dim is split."""
    whole = {dim for field in table.fields for dim in field.variable.dims} - set(dims)
    axis = {dim: number for number, dim in enumerate([*dims, *whole])}
    operands = [
        operand
        for field, array in zip(table.fields, arrays, strict=True)
        for operand in (array, tuple(axis[dim] for dim in field.variable.dims))
    ]
    job = _Job(table.layout, task, len(axis))
    # The whole dims stay in the output's index: contracting them would copy every chunk.
    boxes = da.blockwise(
        _run,
        tuple(axis.values()),
        dask.delayed(job, name=f"xfda-job-{uuid.uuid4().hex}", traverse=False),
        None,
        *operands,
        adjust_chunks=dict.fromkeys(axis.values(), 1),
        align_arrays=False,
        token="xfda",
        meta=np.empty((0,) * len(axis), dtype=object),
    )
    return boxes.squeeze(tuple(range(len(dims), len(axis)))) if whole else boxes


def _merge_boxes(boxes: Array) -> Array:
    return _boxed(merged(iter(boxes.flat)), boxes.ndim)


def merge_all(boxes: da.Array, progress: Progress, *, bulky: bool = False) -> Any:
    """Merge an object array of statistics as a tree, always in the same order.

    A tree holds dozens at once, so one machine adds `bulky` ones to a total, a few at a time.
    """
    if bulky and dask.config.get("scheduler", None) != "dask.distributed":
        flat = boxes.ravel()
        batches = (flat[own].compute() for own in runs(flat.size, 2 * n_threads()))
        return merged(each for batch in batches for each in batch)
    while boxes.size > (1 if bulky else PARTIAL_RESULTS):
        boxes = boxes.rechunk({int(np.argmax(boxes.shape)): FAN_IN}, method="tasks")
        meta = np.empty((0,) * boxes.ndim, dtype=object)
        boxes = boxes.map_blocks(_merge_boxes, chunks=(1,) * boxes.ndim, meta=meta)
    return merged(iter(compute(boxes, progress).flat))


def compute(boxes: da.Array, progress: Progress) -> Array:
    """Compute on the user's scheduler."""
    if not progress.enabled:
        return boxes.compute()
    with progress.bar(boxes.npartitions) as bar:

        def start(_graph: Any, state: Mapping[str, Any]) -> None:
            bar.total = len(state["ready"]) + len(state["waiting"])

        # Local schedulers work during persist and call back; a cluster returns futures at once.
        with Callback(start_state=start, posttask=lambda *_: bar.update()):
            boxes = boxes.persist()
        if distributed := sys.modules.get("distributed"):
            futures = distributed.futures_of(boxes)
            for _ in distributed.as_completed(futures) if futures else ():
                bar.update()
    return boxes.compute()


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
