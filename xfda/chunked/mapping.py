"""Results as large as the data: one value for each sample, or for each pair of samples."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xfda.chunked.blas import single_threaded_blas
from xfda.chunked.progress import Progress
from xfda.chunked.table import BLOCK_VALUES, Piece, Region, Sizes, Table, runs
from xfda.chunked.threads import run_threaded, task_regions
from xfda.numerics.blocks import Array, Arrays, Block

PAIR_BLOCK_SAMPLES = 2048
"""The most samples along each side of a lazy block of pairs, which is then 34 MB."""

MAX_PAIRS = 2**28
"""The most pairs in a result that is not lazy: 2 GB, or 16,384 curves with each other."""


@dataclass(frozen=True)
class Output:
    """What a function returns for each sample: its core dims with their sizes, and its dtype."""

    core: Sizes = field(default_factory=dict)
    dtype: DTypeLike = float


def map_samples(
    table: Table, function: Callable[[Block], Arrays], outputs: Mapping[str, Output]
) -> dict[str, Any]:
    """Apply a function that returns (cells, samples, *core) arrays, one for each output.

    The results have the shape (*cell dims, *sample dims, *core), and are lazy if the table is.
    The function must pickle.
    """
    task = partial(_map_piece, function, outputs)
    if table.is_lazy:
        from xfda.chunked import graphs, rechunking

        chunks = rechunking.plan_chunks(table)
        boxes = graphs.over_pieces(table, rechunking.rechunked(table, chunks), task, list(chunks))
        return {
            name: graphs.unboxed(boxes, name, chunks, output.core, output.dtype)
            for name, output in outputs.items()
        }
    results = allocate(outputs, tuple(table.sizes.values()))

    def fill(region: Region) -> None:
        for name, values in task(table.read(region)).items():
            results[name][tuple(region.values())] = values

    with single_threaded_blas():
        list(run_threaded(fill, task_regions(table, table.sizes), Progress()))
    return results


def allocate(outputs: Mapping[str, Output], shape: tuple[int, ...]) -> Arrays:
    return {
        name: np.zeros((*shape, *output.core.values()), output.dtype)
        for name, output in outputs.items()
    }


def _map_piece(
    function: Callable[[Block], Arrays], outputs: Mapping[str, Output], piece: Piece
) -> Arrays:
    results = allocate(outputs, (piece.n_cells, piece.n_samples))
    cell_values = piece.n_samples * piece.values_each(state=False) + piece.values_each(state=True)
    if piece.n_cells and piece.n_samples:
        for cells in runs(piece.n_cells, max(BLOCK_VALUES // cell_values, 1)):
            for samples in piece.sample_runs(cells.stop - cells.start):
                found = function(piece.block(cells, samples))
                for name, values in results.items():
                    values[cells, samples] = found[name]
    shape = piece.cell_shape + piece.sample_shape
    return {name: values.reshape(shape + values.shape[2:]) for name, values in results.items()}


def map_pairs(
    left: Table,
    right: Table | None,
    factor: Callable[[Block], Any],
    product: Callable[[Any, Any], Array],
) -> Any:
    """A value for each pair of samples within a cell, lazy if either table is.

    `factor` runs once on each chunk, and `product` turns two factors into a (cells, left samples,
    right samples) array. The result has the shape (*cell dims, *left's sample dims, *right's
    sample dims). The tables have the same cells; None stands for `left` again.
    """
    task = partial(_factor_piece, factor)
    combine = partial(_multiply_pieces, product)
    tables = [left] if right is None else [left, right]
    if not any(table.is_lazy for table in tables):
        if (size := left.n_cells * left.n_samples * tables[-1].n_samples) > MAX_PAIRS:
            raise ValueError(
                f"These curves make {size:,} pairs ({size * 8 / 1e9:,.1f} GB), and the limit in "
                f"memory is {MAX_PAIRS:,}. Call .chunk() on them for a lazy result, which can be "
                "reduced or written to a file, or compare them with fewer others."
            )
        factors = [task(table.read({})) for table in tables]
        return combine(factors[0], factors[-1])
    from xfda.chunked import graphs, rechunking

    plans = [rechunking.plan_chunks(table, most=PAIR_BLOCK_SAMPLES) for table in tables]
    plans[-1].update({dim: plans[0][dim] for dim in left.cells})
    boxes = [
        graphs.over_pieces(table, rechunking.rechunked(table, plan), task, list(plan))
        for table, plan in zip(tables, plans, strict=True)
    ]
    chunks = [*plans[0].values(), *(plans[-1][dim] for dim in tables[-1].samples)]
    return graphs.paired(boxes[0], boxes[-1], combine, chunks)


@dataclass(frozen=True)
class _Factor:
    value: Any
    cell_shape: tuple[int, ...]
    sample_shape: tuple[int, ...]


def _factor_piece(factor: Callable[[Block], Any], piece: Piece) -> _Factor:
    empty = not piece.n_cells * piece.n_samples
    return _Factor(None if empty else factor(piece.block()), piece.cell_shape, piece.sample_shape)


def _multiply_pieces(product: Callable[[Any, Any], Array], left: _Factor, right: _Factor) -> Array:
    shape = left.cell_shape + left.sample_shape + right.sample_shape
    return product(left.value, right.value).reshape(shape) if math.prod(shape) else np.empty(shape)
