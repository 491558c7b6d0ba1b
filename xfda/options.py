"""Settings that change how work is shown, never its result."""

from dataclasses import dataclass


@dataclass
class _Options:
    progress: bool = True


OPTIONS = _Options()


class set_options:
    """Change xfda's settings, for good or within a ``with`` block.

    Parameters
    ----------
    progress
        Whether work longer than two seconds shows a progress bar in terminals and notebooks.

    Examples
    --------
    >>> with set_options(progress=False):
    ...     pass
    """

    def __init__(self, *, progress: bool) -> None:
        self._before = OPTIONS.progress
        OPTIONS.progress = progress

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        OPTIONS.progress = self._before
