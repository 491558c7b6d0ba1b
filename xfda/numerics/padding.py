"""Results whose length depends on a cell's data: a schema gives the most, and NaN pads the rest."""

import numpy as np

from xfda.numerics.blocks import Array, Arrays
from xfda.numerics.records import PRIVATE

PADDED = (PRIVATE + "values", PRIVATE + "vectors")
"""They share their last axis."""

LEAST_WIDTH, WIDTH_STEP = 40, 8
"""Some padding stays, so that like fits often agree in their sizes."""


def widened(values: Array, width: int) -> Array:
    padded = np.full((*values.shape[:-1], width), np.nan, values.dtype)
    padded[..., : values.shape[-1]] = values
    return padded


def shortened(results: Arrays) -> Arrays:
    """Without the padding that none of their cells needs."""
    if PADDED[0] not in results:
        return results
    used = int(np.isfinite(results[PADDED[0]]).sum(-1).max())
    width = max(used + -used % WIDTH_STEP, LEAST_WIDTH)
    return results | {name: results[name][..., :width] for name in PADDED}
