"""Running tasks on every core of this process, with BLAS held to one thread meanwhile."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from xfda.chunked.blas import single_threaded_blas
from xfda.chunked.progress import Progress
from xfda.chunked.table import BLOCK_VALUES, TASK_VALUES, Region, Sizes, Table, tiles

Item = TypeVar("Item")
Result = TypeVar("Result")


def n_threads() -> int:
    """dask's `num_workers` setting, or else the cores that this process may use."""
    import dask.config
    from dask.system import CPU_COUNT

    return dask.config.get("num_workers", None) or CPU_COUNT


def _task_values(total: int) -> int:
    """How many of `total` values each task should take for every core to be busy."""
    if total <= BLOCK_VALUES // 2:
        return BLOCK_VALUES
    rounds = -(-total // (TASK_VALUES * n_threads()))
    return int(1.02 * total / (rounds * n_threads()))


def task_regions(table: Table, sizes: Sizes) -> list[Region]:
    """Tiles over these of its dims, one for each task."""
    return tiles(sizes, _task_values(math.prod(sizes.values()) * table.width) // table.width)


def run_threaded(
    task: Callable[[Item], Result], items: Sequence[Item], progress: Progress
) -> Iterator[Result]:
    """The results of the tasks, in order."""
    if len(items) == 1:
        yield task(items[0])
        return
    pool = ThreadPoolExecutor(n_threads(), thread_name_prefix="xfda")
    try:
        yield from progress.over(pool.map(single_threaded_blas()(task), items), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
