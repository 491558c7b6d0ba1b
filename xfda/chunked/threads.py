"""Running tasks on every core of this process, with BLAS held to one thread meanwhile."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded to be limited.
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from xfda.chunked.progress import Progress
from xfda.chunked.table import BLOCK_VALUES, TASK_VALUES

Item = TypeVar("Item")
Result = TypeVar("Result")


def n_threads() -> int:
    """dask's `num_workers` setting, or else the cores that this process may use."""
    import dask.config
    from dask.system import CPU_COUNT

    return dask.config.get("num_workers", None) or CPU_COUNT


def task_values(total: int) -> int:
    """How many of `total` values each task should take for every core to be busy."""
    if total <= BLOCK_VALUES // 2:
        return BLOCK_VALUES
    rounds = -(-total // (TASK_VALUES * n_threads()))
    return int(1.02 * total / (rounds * n_threads()))


def run_threaded(
    task: Callable[[Item], Result], items: Sequence[Item], progress: Progress
) -> Iterator[Result]:
    """The results of the tasks, in order."""
    if len(items) == 1:
        yield task(items[0])
        return
    pool = ThreadPoolExecutor(n_threads(), thread_name_prefix="xfda")
    try:
        with progress.bar(len(items)) as bar:
            for result in pool.map(task, items):
                bar.update()
                yield result
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(counts: Sequence[int]) -> None:
    """threadpoolctl ignores all but the first thread that set them, and any of ours may be last."""
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread(force=True)


class _BlasLimit:
    """The limit is process-wide, so overlapping calls share it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[int] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._before = [library.num_threads for library in _libraries()]
                _set_threads([1] * len(self._before))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    _set_threads(self._before)


single_threaded_blas = _BlasLimit()
