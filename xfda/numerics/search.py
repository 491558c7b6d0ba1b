"""Minimising a function of one variable in every cell at once."""

from collections.abc import Callable

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array


def minimise(
    score: Callable[[Array], Array], grid: Array, zooms: int = 2, scanned: Array | None = None
) -> Array:
    """Scan the evenly spaced `grid` (..., points), zoom in on the best, and end on a parabola.

    `score` maps an array like the grid to one of the same shape; `scanned` is its value on the
    grid, if known. The last step makes the answer vary smoothly with the data, so that rounding
    errors stay rounding errors. A zoom has 7 points, which makes the step a third as long.
    """
    scores = score(grid) if scanned is None else scanned
    for _ in range(zooms):
        best = np.clip(scores.argmin(-1)[..., None], 1, grid.shape[-1] - 2)
        step = grid[..., 1:2] - grid[..., :1]
        grid = np.take_along_axis(grid, best, -1) + step * np.linspace(-1, 1, 7)
        scores = score(grid)
    return vertex(grid, scores)


def vertex(grid: Array, scores: Array) -> Array:
    """The minimum of the parabola through the best score and its neighbours, within the grid."""
    lowest = scores.argmin(-1)[..., None]
    best = np.clip(lowest, 1, grid.shape[-1] - 2)
    left, middle, right = (np.take_along_axis(scores, best + i, -1) for i in (-1, 0, 1))
    shift = np.where(lowest == best, ratio(left - right, 2 * (left + right - 2 * middle)), 0)
    step = grid[..., 1:2] - grid[..., :1]
    return (grid[..., :1] + step * (lowest + shift))[..., 0]
