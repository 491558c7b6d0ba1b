"""Random samples whose values do not depend on how they are chunked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Draw = Callable[[np.random.Generator, int], tuple[np.ndarray, ...]]

# Samples are always drawn in whole batches, each from a stream of its own, and a chunk keeps the
# rows that fall in it. Changing this number changes the values that a seed gives.
_BATCH = 256


def generate(draw: Draw, n: int, rng: np.random.Generator, chunks: int | None) -> tuple[Any, ...]:
    """Return `n` samples of each array that ``draw(rng, size)`` returns, samples first.

    With `chunks` the arrays are lazy, and one task draws a chunk of all of them.
    """
    draw_rows = partial(_draw_rows, draw, rng.integers(2**63, size=2).tolist())
    if chunks is None:
        return draw_rows(np.arange(n))
    import dask.array as da

    from xfda.chunked.boxes import boxes_meta
    from xfda.chunked.graphs import unboxed

    examples = draw(np.random.default_rng(0), 0)
    rows = da.arange(n, chunks=chunks)
    drawn = da.blockwise(partial(_draw_chunk, draw_rows), "i", rows, "i", meta=boxes_meta(1))
    return tuple(
        unboxed(
            drawn, str(number), {"row": rows.chunks[0]}, dict(enumerate(each.shape[1:])), each.dtype
        )
        for number, each in enumerate(examples)
    )


def _draw_chunk(draw_rows: Callable[[np.ndarray], tuple[np.ndarray, ...]], rows: np.ndarray) -> Any:
    from xfda.chunked.boxes import boxed

    return boxed({str(number): each for number, each in enumerate(draw_rows(rows))}, 1)


def _draw_rows(draw: Draw, entropy: list[int], rows: np.ndarray) -> tuple[np.ndarray, ...]:
    start, stop = int(rows[0]), int(rows[-1]) + 1
    outputs: tuple[np.ndarray, ...] = ()
    for first in range(start - start % _BATCH, stop, _BATCH):
        batch = draw(np.random.default_rng([*entropy, first]), _BATCH)
        outputs = outputs or tuple(np.empty((len(rows), *a.shape[1:]), a.dtype) for a in batch)
        low, high = max(first, start), min(first + _BATCH, stop)
        for output, values in zip(outputs, batch, strict=True):
            output[low - start : high - start] = values[low - first : high - first]
    return outputs
