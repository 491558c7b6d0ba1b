"""Codes amid the data, as −999 is among anomalies in pascals. Only repetition gives them away."""

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.screening.wild import CODES, FLOAT32, KEPT, Ends

CANDIDATES = CODES[np.abs(CODES) < 1e6]

TIMES = 5
"""How many times as often as any value near it a code must occur."""


def is_at(values: Array, code: Array | float) -> Array:
    return np.abs(values - code) <= FLOAT32 * np.abs(code)


def excess(values: Array, low: float, high: float) -> Array:
    """(cells, candidates): how much more often each is among the (cells, values) than rounding
    would explain, which would repeat the numbers 1 away as well. `low` and `high` bound all."""
    found = np.zeros((len(values), len(CANDIDATES)), int)
    for i in np.flatnonzero((low - 2 <= CANDIDATES) & (high + 2 >= CANDIDATES)):
        distances, slack = np.abs(values - CANDIDATES[i]), FLOAT32 * abs(CANDIDATES[i])
        found[:, i] = (distances <= slack).sum(1) - 2 * (np.abs(distances - 1) <= slack).sum(1)
    return found


def suspects(excesses: Array, limits: Array) -> Array:
    """The likeliest code strictly within each (..., 2) range, or NaN. One at an end is a cap."""
    slack = FLOAT32 * np.abs(CANDIDATES)
    within = (limits[..., :1] < CANDIDATES - slack) & (limits[..., 1:] > CANDIDATES + slack)
    excesses = excesses * within
    return np.where(excesses.max(-1) >= 3, CANDIDATES[excesses.argmax(-1)], np.nan)


def is_code(code: float, distances: Ends) -> bool:
    """From the `Ends` of one cell's distances to it."""
    nearest, counts = distances.values[0], distances.counts[0]
    others = nearest > FLOAT32 * abs(code)
    if others.sum() < KEPT // 2:
        return False
    # Prices and reported amounts do heap at 999, but they are round.
    is_round = np.abs(nearest * 100 - np.round(nearest * 100))[others] <= 100 * FLOAT32 * abs(code)
    repeats = counts[~others].max(initial=0) >= TIMES * counts[others].max()
    return bool(repeats and (code < 0 or is_round.mean() < 0.5))
