"""A progress bar that appears only once a call has kept its user waiting."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xfda.options import OPTIONS

PATIENCE = 2.0
"""Seconds before a bar appears."""


class _NoBar:
    total = 0

    def update(self) -> None:
        pass


class Progress:
    """The bars of one call: one for each pass over the data."""

    def __init__(self) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.enabled = OPTIONS.progress and watched
        self._started = time.monotonic()
        self._passes = 0

    @contextmanager
    def bar(self, total: int) -> Iterator[Any]:
        if not self.enabled:
            yield _NoBar()
            return
        from tqdm import tqdm

        self._passes += 1
        delay = max(PATIENCE - (time.monotonic() - self._started), 0)
        label = f"xfda, pass {self._passes}"
        with tqdm(total=total, desc=label, unit="task", delay=delay, leave=False) as bar:
            yield bar
