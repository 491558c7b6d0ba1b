"""Sums over a table's samples that are too large to be a fit, and so stay lazy."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from xfda.chunked.blas import single_threaded_blas
from xfda.chunked.mapping import Output, allocate
from xfda.chunked.progress import Progress
from xfda.chunked.table import BLOCK_VALUES, TASK_VALUES, Piece, Table, runs
from xfda.chunked.threads import run_threaded, task_regions
from xfda.numerics.blocks import Arrays, Block, Totals


def sum_samples(
    table: Table, statistic: Callable[[Block], Totals], outputs: Mapping[str, Output]
) -> dict[str, Any]:
    """Add up a statistic whose fields are (cells, *core) arrays, named as the outputs are.

    The results have the shape (*cell dims, *core), and are lazy if the table is. The statistic
    must pickle.
    """
    task = partial(_sum_piece, statistic, outputs)
    sample_axes = tuple(range(len(table.cells), len(table.sizes)))
    if table.is_lazy:
        from xfda.chunked import graphs, rechunking

        chunks = rechunking.plan_chunks(table, most=TASK_VALUES // table.width)
        boxes = graphs.over_pieces(table, rechunking.rechunked(table, chunks), task, list(chunks))
        chunks.update({dim: (1,) * len(chunks[dim]) for dim in table.samples})
        return {
            name: graphs.unboxed(boxes, name, chunks, output.core, output.dtype).sum(
                sample_axes, split_every=graphs.FAN_IN
            )
            for name, output in outputs.items()
        }
    totals = allocate(outputs, tuple(table.cells.values()))
    regions = task_regions(table, table.sizes)
    with single_threaded_blas():
        found = run_threaded(lambda region: task(table.read(region)), regions, Progress())
        for region, sums in zip(regions, found, strict=True):
            for name, values in sums.items():
                totals[name][tuple(region[d] for d in table.cells)] += values.squeeze(sample_axes)
    return totals


def _sum_piece(
    statistic: Callable[[Block], Totals], outputs: Mapping[str, Output], piece: Piece
) -> Arrays:
    """The sums, with an axis of length 1 for each sample dim."""
    sums = allocate(outputs, (piece.n_cells,))
    if piece.n_cells and piece.n_samples:
        cell_values = piece.n_samples * piece.values_each(state=False)
        for cells in runs(piece.n_cells, max(BLOCK_VALUES // cell_values, 1)):
            found = piece.reduce(statistic, cells)
            for name, values in sums.items():
                values[cells] = getattr(found, name)
    shape = piece.cell_shape + (1,) * len(piece.sample_shape)
    return {name: values.reshape(shape + values.shape[1:]) for name, values in sums.items()}
