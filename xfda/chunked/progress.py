"""A progress bar that appears only once a call has kept its user waiting."""

import sys
import time
from collections.abc import Iterable
from typing import Any, TypeVar

from xfda.options import OPTIONS

PATIENCE = 2.0
"""Seconds before a bar appears."""


Step = TypeVar("Step")


class Progress:
    """The bars of one call: one for each pass over the data."""

    def __init__(self) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.enabled = OPTIONS.progress and watched
        self._started = time.monotonic()
        self._passes = 0

    def style(self) -> dict[str, Any]:
        """tqdm's options for the next pass."""
        self._passes += 1
        delay = max(PATIENCE - (time.monotonic() - self._started), 0)
        return {
            "desc": f"xfda, pass {self._passes}",
            "unit": "task",
            "delay": delay,
            "leave": False,
        }

    def over(self, steps: Iterable[Step], total: int) -> Iterable[Step]:
        if not self.enabled:
            return steps
        from tqdm import tqdm

        return tqdm(steps, total=total, **self.style())
