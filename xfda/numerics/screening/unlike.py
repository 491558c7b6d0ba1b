"""New values beside those that a fit was trained on."""

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.screening.seen import Seen, Spread, probes
from xfda.numerics.screening.wild import NEAR, Codes

KELVIN = 273.15

ENOUGH = 20
"""The fewest values whose spread is judged."""

OTHER_SIZE = 3.0
"""Values in other units differ by this factor at least. Those of a scenario seldom do."""

REMOTE = 20.0
"""So many training ranges away, even a single value of another size is unlike the training data."""


def coded(values: Array, seen: Seen, codes: Codes) -> Array:
    """Flags the (cells, samples, points) values that mark a missing one.

    They are those that the fit found, and known codes well outside its range. New data often runs
    on upwards, so a positive code must lie further out. A trend may run on to anywhere.
    """
    low, high, first, last = (*seen.limits.T[..., None, None], *seen.codes.T[..., None, None])
    is_trend = np.isnan(seen.moments[:, 1, None, None]) & (values > 0) & (values < 1e10)
    margin = np.maximum(np.where(values < 0, 0.1, 1) * (high - low), NEAR * np.abs(values))
    found = ((values < low - margin) | (values > high + margin)) & ~is_trend
    found[found] = codes(values[found])
    return found | (values == first) | (values == last) | seen.is_amid(values)


def is_unlike(values: Array, seen: Seen) -> Array:
    """For each cell, whether its values as a whole look like the training data in another form.

    A shift is what a scenario does, so it counts only if it is vast, or that to or from kelvin.
    """
    new = probes(values)
    spread, (low, high), (mean, deviation) = Spread.of(new), seen.limits.T, seen.moments.T
    new_mean, new_deviation = spread.moments.T
    least, most = np.fmin.reduce(new, axis=1), np.fmax.reduce(new, axis=1)
    gap, span = np.maximum(least - high, low - most), high - low
    outside = ((new < low[:, None]) | (new > high[:, None])).sum(1) / np.maximum(spread.count, 1)
    many = (spread.count >= ENOUGH) & (new_deviation > 1e-9 * np.abs(new_mean))

    with np.errstate(all="ignore"):
        size = np.hypot(new_mean, new_deviation) / np.hypot(mean, deviation)
        resized = (size > OTHER_SIZE) | (size < 1 / OTHER_SIZE)
        stretch = new_deviation / deviation
        # Zero throughout is a usual baseline.
        remote = (gap > REMOTE * span) & (size > 0)
        stretched = many & (((stretch > 4) & (outside > 0.5)) | ((stretch < 1 / 4) & (gap > 0)))
        in_kelvin = np.abs(np.abs(new_mean - mean) - KELVIN) < span / 2 + 15
        unlike = resized & (remote | stretched | (in_kelvin & (gap > span)))
        # A logarithm may overlap its argument. It shows in that undoing it restores the moments.
        changed = many & (outside > 0.02) & ((stretch > 1.5) | (stretch < 1 / 1.5) | (gap > 0))
        for function in (np.log, np.log10, np.log1p, np.sqrt, np.exp) if changed.any() else ():
            undone = Spread.of(function(new))
            centre, width = undone.moments.T
            alike = (np.abs(centre - mean) < deviation / 2) & (abs(np.log(width / deviation)) < 0.3)
            unlike |= changed & alike & (undone.count == spread.count)
    return unlike & (deviation > 0)
