"""Colours that stay distinct with the common kinds of colour blindness."""

from typing import Any

# Okabe and Ito's palette, without the yellow, which is faint on white.
BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, VERMILION, BLACK = "#56B4E9", "#D55E00", "#000000"
CATEGORIES = BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, BLACK
GUIDE = "0.45"
PALE_BLUE = "#A6CEE4"
HIDDEN = "0.82"
"""Behind a map, so that a missing value does not look like zero."""

DIVERGING, SEQUENTIAL = "RdBu_r", "viridis"


def distinct(count: int) -> list[Any]:
    """A colour for each of `count` categories."""
    from matplotlib import colormaps

    if count <= len(CATEGORIES):
        return list(CATEGORIES[:count])
    return [colormaps[SEQUENTIAL](i / (count - 1)) for i in range(count)]


def opacity(count: int) -> float:
    """For `count` overlapping lines, so that the crowded places look darker."""
    return min(1.0, max(0.15, 4 / max(count, 1) ** 0.5))
