"""Holding BLAS to one thread while xfda works, and leaving every thread's setting as it was.

MKL, and OpenBLAS built with OpenMP, have a setting for each calling thread. The others have one for
the process.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded to be limited.
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_Changed = list[tuple[LibController, int]]
"""The libraries that were limited, each with the number that undoes it."""


@cache
def _libraries(*, per_thread: bool) -> list[LibController]:
    def is_per_thread(library: LibController) -> bool:
        kind = library.internal_api
        return kind == "mkl" or (kind == "openblas" and library.threading_layer == "openmp")

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if is_per_thread(library) == per_thread]


def _limit(libraries: list[LibController]) -> _Changed:
    changed = []
    for library in libraries:
        if (before := library.num_threads) != 1:
            # MKL returns the thread's own setting, which is 0 if it follows the process's.
            own = library.set_num_threads(1)
            changed.append((library, own if library.internal_api == "mkl" else before))
    return changed


def _restore(changed: _Changed) -> None:
    for library, before in changed:
        # Any other number is one that the user has set since.
        if library.num_threads == 1:
            library.set_num_threads(before)


class _ProcessLimit:
    """Overlapping calls share it, and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._changed: _Changed = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                with _in_control():
                    self._changed = _limit(_libraries(per_thread=False))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                with _in_control():
                    _restore(self._changed)


@contextmanager
def _in_control() -> Iterator[None]:
    """threadpoolctl heeds only the first thread that set OpenBLAS, and any of ours may be last."""
    OpenBLASController.clear_controlling_thread(force=True)
    yield
    OpenBLASController.clear_controlling_thread(force=True)


_PROCESS_LIMIT = _ProcessLimit()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Each thread that does xfda's work must enter this itself."""
    with _PROCESS_LIMIT:
        changed = _limit(_libraries(per_thread=True))
        try:
            yield
        finally:
            _restore(changed)
