"""Measuring how each curve departs from the median curve, and judging those measures."""

from typing import NamedTuple

import numpy as np
import scipy

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.screening.samples import GapRule, screen

MIN_CURVES = 5
"""Fewer curves than this say too little about what is usual."""

FALSE_ALARM = 0.05
"""The nominal chance that the default threshold flags any curve of a clean Gaussian sample."""

_ODD_SHARE = 0.25
"""Up to this share of the curves may be outliers; more are part of the population."""

_MAD_EFFICIENCY = 0.3675
"""The median absolute deviation's Gaussian efficiency: the degrees of freedom of each value."""


class Measures(NamedTuple):
    """How each curve departs from the median, and the rounding error that this may carry."""

    level: Array
    swing: Array
    roughness: Array
    rounding: Array


def median(values: Array) -> Array:
    """Along the last axis, which is kept, passing over NaN; NaN if there is nothing else.

    `np.nanmedian` would warn of that, and a warning cannot be silenced for one thread alone.
    """
    ascending = np.sort(values)
    count = np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True)
    low, high = (np.take_along_axis(ascending, i, -1) for i in ((count - 1) // 2, count // 2))
    return (low + high) / 2


def point_medians(block: Block) -> Arrays:
    """The block's samples are grid points, with "values" (cells, points, *curves)."""
    return {"median": median(block.named["values"].reshape(*block.shape, -1))[..., 0]}


def measure_departures(rule: GapRule, precision: float, block: Block) -> Arrays:
    """(cells, samples, Measures) from the state "median"; NaN for a curve that is not usable.

    `precision` is the relative rounding error of the stored values.
    """
    centre = block.state["median"]
    screened = screen(block.curves, [rule], [centre])
    values = screened.curves[0]
    # Where no curve has a value, screening leaves the interpolated departure itself.
    departure = values - np.nan_to_num(centre)[:, None]
    weights = rule.domain.weights * ~np.isnan(centre)
    weights = ratio(weights, weights.sum(-1, keepdims=True))[..., None]
    level = departure @ weights
    departure -= level
    steps = np.diff(departure)
    squared_steps = squared_norm(steps)
    if rule.domain.periodic:
        squared_steps += (departure[..., 0] - departure[..., -1]) ** 2
    measures = Measures(
        level=level[..., 0],
        swing=np.sqrt(departure**2 @ weights)[..., 0],
        roughness=np.sqrt(squared_steps / departure.shape[-1]),
        # A step between two departures combines four rounded values.
        rounding=4 * precision * np.abs(values).max(-1),
    )
    return {"measures": np.where(screened.usable[..., None], np.stack(measures, -1), np.nan)}


def judge(threshold: float | None, block: Block) -> Arrays:
    """Scores and flags from each cell's "measures", (cells, 1, *curves, Measures)."""
    measures = block.named["measures"]
    each = Measures(*np.moveaxis(measures, -1, 0).reshape(len(Measures._fields), len(measures), -1))
    count = np.count_nonzero(~np.isnan(each.level), axis=-1, keepdims=True)
    rounding = each.rounding + median(each.rounding)
    # Swing and roughness are roots of χ²-like sums, and their own roots are nearly Gaussian.
    roots = (np.sqrt(_without_rounding(m, rounding)) for m in (each.swing, each.roughness))
    shape = np.maximum(*(_robust_score(root, count, skewed=True) for root in roots))
    magnitude = _robust_score(_without_rounding(each.level, rounding), count, skewed=False)
    limit = default_threshold(count) if threshold is None else np.full(count.shape, threshold)
    too_far, misshapen = np.abs(magnitude) > limit, shape > limit
    found = {
        "outlier": too_far | misshapen,
        "magnitude_outlier": too_far,
        "shape_outlier": misshapen,
        "magnitude_score": magnitude,
        "shape_score": shape,
    }
    found = {name: values.reshape(measures.shape[:-1]) for name, values in found.items()}
    return found | {"threshold": limit}


def default_threshold(count: Array) -> Array:
    """Student's quantile that shares `FALSE_ALARM` among `count` curves with four tails each."""
    enough = np.where(count < MIN_CURVES, np.nan, count)
    return -scipy.special.stdtrit(_MAD_EFFICIENCY * enough, FALSE_ALARM / (4 * enough))


def _without_rounding(measure: Array, rounding: Array) -> Array:
    """Curves that are alike but for rounding must not be ranked by it."""
    centre = median(measure)
    return np.where(np.abs(measure - centre) <= rounding, centre, measure)


def _robust_score(measure: Array, count: Array, *, skewed: bool) -> Array:
    """Standard deviations from the median, estimated by the median absolute deviation.

    If `skewed`, the median of the deviations above the median counts where it is larger. Where
    the estimate is zero because most curves are alike, the median distance of the others stands
    in, unless they are few enough to be the odd ones: then any departure is far out.
    """
    deviation = measure - median(measure)
    distance = np.abs(deviation)
    scale = median(distance)
    if skewed:
        scale = np.fmax(scale, median(np.where(deviation >= 0, deviation, np.nan)))
    departing = distance > 0
    are_odd = np.count_nonzero(departing, axis=-1, keepdims=True) <= _ODD_SHARE * count
    stand_in = median(np.where(departing, distance, np.nan))
    stand_in = np.where(are_odd, np.finfo(float).eps * stand_in, stand_in)
    scale = np.where(scale > 0, scale, stand_in) / scipy.special.ndtri(0.75)
    return np.where(count < MIN_CURVES, np.nan, deviation / np.where(scale > 0, scale, 1))
