"""Running a fitting procedure on every cell.

Small cells are grouped into tiles, and a task reads its tile once and fits it whole. A large cell
is fitted from here, each of the procedure's passes being a parallel reduction over its samples.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from xfda.chunked.blas import single_threaded_blas
from xfda.chunked.progress import Progress
from xfda.chunked.table import (
    BLOCK_VALUES,
    TASK_VALUES,
    Piece,
    Region,
    Table,
    chunk_regions,
    runs,
    tiles,
)
from xfda.chunked.threads import n_threads, run_threaded, task_regions
from xfda.numerics.blocks import Array, Arrays, Block, Cells, Samples, Statistic, merged
from xfda.numerics.padding import shortened, widened

LARGE_CELLS_AT_ONCE = 16
KEPT_VALUES = 2**25
"""The most values that a fit keeps from pass to pass, so as not to make them again: 268 MB."""
LAZY_CELL_VALUES = 2**27
"""The most values in a cell that one task may hold: 1 GB."""


class Procedure(Protocol):
    """How to fit a batch of cells. It must pickle."""

    def blank(self) -> Arrays:
        """The results of one cell that has no data, without an axis for cells."""

    def __call__(self, samples: Samples) -> Arrays:
        """Arrays like the blank's, with a leading axis for cells."""


def solve_cells(
    table: Table, procedure: Procedure, *, lazy: bool = False, skip_masked: bool = False
) -> dict[str, Any]:
    """The procedure's results, each shaped (*cell dims, ...); dask arrays if `lazy`.

    With `skip_masked`, a small cell in which an input is all NaN just gets the blank.
    """
    cell_values = max(table.n_samples * table.width, 1)
    if lazy and cell_values > LAZY_CELL_VALUES:
        raise ValueError(
            f"compute=False fits each cell within one task, and a cell here has {cell_values:,} "
            f"values (the limit is {LAZY_CELL_VALUES:,}). Use compute=True, which streams the data."
        )
    progress = Progress()
    procedure = procedure if lazy else _Shortened(procedure)
    task = partial(_solve_piece, procedure, skip_masked)
    found: Iterable[Arrays]
    with single_threaded_blas():
        if not lazy and _has_large_cells(table):
            regions = _large_cell_regions(table)
            found = (_solve_large(procedure, table.isel(region), progress) for region in regions)
            return _assemble(table, zip(regions, found, strict=True))
        if not lazy and not table.is_lazy:
            regions = tiles(table.cells, _cells_per_tile(table))
            found = run_threaded(lambda region: task(table.read(region)), regions, progress)
            return _assemble(table, zip(regions, found, strict=True))
        from xfda.chunked import graphs

        boxes, chunks = _over_tiles(table, task, lazy=lazy)
        if not lazy:
            found_boxes = graphs.compute(boxes, progress).flat
            return _assemble(table, zip(chunk_regions(chunks), found_boxes, strict=True))
    return {
        name: graphs.unboxed(boxes, name, chunks, dict(enumerate(values.shape)), values.dtype)
        for name, values in procedure.blank().items()
    }


def reduce_cells(table: Table, statistic: Callable[[Cells], Statistic | None]) -> Statistic | None:
    """Merge a statistic of whole cells, over the batches that have one. It must pickle."""
    progress, task = Progress(), partial(_reduce_batches, statistic)
    with single_threaded_blas():
        if _has_large_cells(table):
            cells = (_Streamed(table.isel(each), progress) for each in _large_cell_regions(table))
            return merged(_Optional(statistic(each)) for each in cells).value
        if not table.is_lazy:
            regions = tiles(table.cells, _cells_per_tile(table))
            return merged(run_threaded(lambda r: task(table.read(r)), regions, progress)).value
        from xfda.chunked import graphs

        return graphs.merge_all(_over_tiles(table, task)[0], progress).value


@dataclass(frozen=True)
class _Shortened:
    """Lazy results keep their padding, as their shapes must be known beforehand."""

    procedure: Procedure

    def blank(self) -> Arrays:
        return shortened(self.procedure.blank())

    def __call__(self, samples: Samples) -> Arrays:
        return shortened(self.procedure(samples))


@dataclass(frozen=True)
class _Optional:
    """A statistic, or None."""

    value: Any

    def merge(self, other: "_Optional") -> "_Optional":
        if self.value is None or other.value is None:
            return other if self.value is None else self
        return _Optional(self.value.merge(other.value))


def _reduce_batches(statistic: Callable[[Cells], Any], piece: Piece) -> _Optional:
    return merged(
        _Optional(statistic(_Batch(piece, run))) for run in _batches(piece, piece.n_cells)
    )


def _batches(piece: Piece, n_cells: int) -> list[slice]:
    cell_values = max(piece.n_samples * piece.values_each(state=False), 1)
    return runs(n_cells, max(min(BLOCK_VALUES // cell_values, 128), 1))


def _has_large_cells(table: Table) -> bool:
    return table.n_cells == 1 or table.n_samples * table.width > TASK_VALUES


def _cells_per_tile(table: Table) -> int:
    """Several tiles for each thread, since masked cells make some much quicker than others."""
    cell_values = max(table.n_samples * table.width, 1)
    per_tile = min(TASK_VALUES // cell_values, -(-table.n_cells // (4 * n_threads())))
    return max(per_tile, BLOCK_VALUES // cell_values, 1)


def _over_tiles(
    table: Table, task: Callable[[Piece], Any], *, lazy: bool = False
) -> tuple[Any, dict[Hashable, Any]]:
    """A dask array of the task's result in each tile of whole cells, and the tiles' chunks."""
    from xfda.chunked import graphs, rechunking

    chunks = rechunking.plan_chunks(table, whole_samples=True, most=_cells_per_tile(table))
    arrays = rechunking.rechunked(table, chunks, use="later" if lazy else "now")
    boxes = graphs.over_pieces(table, arrays, task, list(table.cells))
    return boxes, {dim: chunks[dim] for dim in table.cells}


def _large_cell_regions(table: Table) -> list[Region]:
    """Cells that share a dask chunk are fitted together, so that it is read once in each pass."""
    if not table.is_lazy:
        return tiles(table.cells, 1)
    from xfda.chunked import rechunking

    chunks = rechunking.plan_chunks(table, whole_samples=True, most=LARGE_CELLS_AT_ONCE)
    return chunk_regions({dim: chunks[dim] for dim in table.cells})


def _assemble(table: Table, parts: Iterable[tuple[Region, Arrays]]) -> Arrays:
    results: Arrays = {}
    for region, part in parts:
        _store(results, tuple(table.cells.values()), tuple(region.values()), part)
    return results


def _store(results: Arrays, cells: tuple[int, ...], place: tuple[Any, ...], part: Arrays) -> None:
    """Put a part among the results of all `cells`, padding whichever is the shorter."""
    for name, values in part.items():
        core = values.shape[len(cells) :]
        if name not in results:
            results[name] = np.empty(cells + core, values.dtype)
        if core and core[-1] > results[name].shape[-1]:
            results[name] = widened(results[name], core[-1])
        elif core and core[-1] < results[name].shape[-1]:
            values = widened(values, results[name].shape[-1])
        results[name][(*place, ...)] = values


def _shaped(results: Arrays, cell_shape: tuple[int, ...]) -> Arrays:
    return {name: values.reshape(cell_shape + values.shape[1:]) for name, values in results.items()}


@dataclass(frozen=True)
class _Batch:
    """Some cells of a piece that holds all their samples."""

    piece: Piece
    cells: slice | Array

    @property
    def n_cells(self) -> int:
        return self.piece.count(self.cells)

    @property
    def state(self) -> Mapping[str, Array]:
        return self.piece.block(self.cells, slice(1)).state

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        return self.piece.reduce(statistic, self.cells)

    def kept(self, function: Callable[[Block], Block], values_each: int) -> Samples | None:
        width = values_each + self.piece.values_each(state=False)
        if self.n_cells * self.piece.n_samples * width > KEPT_VALUES:
            return None
        return _Kept([[function(block) for block in self.piece.blocks(self.cells)]], Progress())


@dataclass(frozen=True)
class _Kept:
    """Blocks in memory, in the groups that tasks take."""

    groups: Sequence[Sequence[Block]]
    progress: Progress

    @property
    def n_cells(self) -> int:
        return self.groups[0][0].shape[0]

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        def task(blocks: Sequence[Block]) -> Statistic:
            return merged(map(statistic, blocks))

        return merged(run_threaded(task, self.groups, self.progress))


def _solve_piece(procedure: Procedure, skip_masked: bool, piece: Piece) -> Arrays:
    masked = piece.masked() if skip_masked else np.zeros(piece.n_cells, bool)
    live = np.flatnonzero(~masked)
    results: Arrays = {}
    store = partial(_store, results, (piece.n_cells,))
    if masked.any():
        store((masked,), {name: values[None] for name, values in procedure.blank().items()})
    if not masked.all():
        for run in _batches(piece, len(live)):
            cells = live[run] if masked.any() else run
            store((cells,), procedure(_Batch(piece, cells)))
    return _shaped(results, piece.cell_shape)


def _reduce_piece(statistic: Callable[[Block], Statistic], piece: Piece) -> Statistic:
    return piece.reduce(statistic)


class _Streamed:
    """A table's samples, read anew by parallel tasks in each pass."""

    def __init__(self, table: Table, progress: Progress) -> None:
        self.table, self.progress, self.n_cells = table, progress, table.n_cells
        if table.is_lazy:
            from xfda.chunked import rechunking

            chunks = rechunking.plan_chunks(table)
            chunks.update({dim: (size,) for dim, size in table.cells.items()})
            self.arrays = rechunking.rechunked(
                table, rechunking.coalesced(chunks, table), use="in passes"
            )

    @property
    def state(self) -> Mapping[str, Array]:
        fields = tuple(field for field in self.table.fields if field.is_state)
        return Table(fields, self.table.cells, {}).read({}).block().state

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        table, task = self.table, partial(_reduce_piece, statistic)
        if table.is_lazy:
            from xfda.chunked import graphs

            boxes = graphs.over_pieces(table, self.arrays, task, list(table.samples))
            return graphs.merge_all(boxes, self.progress, bulky=table.summed > TASK_VALUES)
        return merged(self._by_region(task))

    def kept(self, function: Callable[[Block], Block], values_each: int) -> Samples | None:
        table, curves = self.table, [field for field in self.table.fields if field.core_dims]
        size = table.n_samples * (table.width + values_each)
        if size > KEPT_VALUES or table.is_lazy or not all(f.in_memory for f in curves):
            return None
        groups = self._by_region(lambda piece: [function(block) for block in piece.blocks()])
        return _Kept(list(groups), self.progress)

    def _by_region(self, task: Callable[[Piece], Any]) -> Iterator[Any]:
        table = self.table
        regions = task_regions(table, table.samples)
        return run_threaded(lambda region: task(table.read(region)), regions, self.progress)


def _solve_large(procedure: Procedure, table: Table, progress: Progress) -> Arrays:
    return _shaped(procedure(_Streamed(table, progress)), tuple(table.cells.values()))
