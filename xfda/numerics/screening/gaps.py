"""Measuring and filling the gaps in curves."""

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.bases.maps import MapDomain
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.interpolation import Interpolation

ROUNDING = 1e-9
"""Slack on `max_missing`, so that a gap of exactly that share is filled."""


def has_gaps(values: Array) -> bool:
    """Whether any value is NaN, without building a mask."""
    return bool(values.size and np.isnan(values.max()))


def missing_share(missing: Array, live_weights: Array) -> Array:
    """The share of the domain that each curve lacks; 1 for a curve with no value at all.

    `missing` is (cells, samples, points); `live_weights` (cells, points) are the quadrature
    weights, zero at the points that no curve of the cell has.
    """
    lacked = np.zeros(missing.shape[:2])
    if (missing.any(1) & (live_weights > 0)).any():  # Land alone needs no sums.
        lacked = np.matvec(missing, live_weights)
    return ratio(lacked, live_weights.sum(-1, keepdims=True), 1.0)


def fillable(share: Array, max_missing: float) -> Array:
    """Which curves, missing `share` of their domain, are filled and not dropped."""
    return share <= min(max_missing + ROUNDING, 1 - ROUNDING)


def fill_gaps(values: Array, mean_curve: Array, domain: Domain) -> Array:
    """Fill each curve's departure from `mean_curve`: linearly inside, held at the ends.

    `values` is (cells, samples, points) and `mean_curve` (cells, points), finite. On a periodic
    domain the ends are joined. A curve with no values becomes the mean curve.
    """
    missing, filled, interpolate = np.isnan(values), values.copy(), _interpolate_rows
    if isinstance(domain, MapDomain):
        # A mean of exactly 0 stands for land, which is in every map and needs only to be finite.
        land, interpolate = missing & (mean_curve[:, None] == 0), _interpolate_maps
        np.copyto(filled, 0.0, where=land)
        missing ^= land
    cells, samples = np.nonzero(missing.any(-1))
    if not len(cells):
        return filled
    departure = values[cells, samples] - mean_curve[cells]
    filled[cells, samples] = np.where(
        missing[cells, samples],
        mean_curve[cells] + interpolate(departure, domain),
        filled[cells, samples],
    )
    return filled


def _interpolate_maps(rows: Array, domain: Domain) -> Array:
    """Along both axes. A line counts inversely to the variance of a random walk that it bridges, so
    the one with nearer values leads."""
    assert isinstance(domain, MapDomain)
    maps, total, weight = rows.reshape(-1, *domain.shape), np.zeros(()), np.zeros(())
    for axis, line, stretch in zip((1, 2), domain.axes, domain.stretch, strict=True):
        turned = maps.swapaxes(axis, 2)
        lines = turned.reshape(-1, turned.shape[-1])
        found, start, stop = _neighbours(lines, line)
        before, after = np.abs(line.points - start), np.abs(stop - line.points)
        # At an end, both neighbours are the same point.
        variance = np.where(start == stop, before, ratio(before * after, before + after))
        trust = ratio(np.ones(1), stretch * variance) * ~np.isnan(lines).all(-1, keepdims=True)
        values = np.nan_to_num(found.by_row(lines))
        total = total + (trust * values).reshape(turned.shape).swapaxes(axis, 2)
        weight = weight + trust.reshape(turned.shape).swapaxes(axis, 2)
    return ratio(total, weight).reshape(rows.shape)


def _interpolate_rows(rows: Array, domain: Domain) -> Array:
    return np.nan_to_num(_neighbours(rows, domain)[0].by_row(rows))


def _neighbours(rows: Array, domain: Domain) -> tuple[Interpolation, Array, Array]:
    """Between each point's nearest values on either side, and where those lie."""
    size = rows.shape[-1]
    known = ~np.isnan(rows)
    index = np.arange(size)
    before = np.maximum.accumulate(np.where(known, index, -1), axis=-1)
    after = np.minimum.accumulate(np.where(known, index, size)[:, ::-1], axis=-1)[:, ::-1]
    leading, trailing = before < 0, after == size
    first, last = np.minimum(after[:, :1], size - 1), np.maximum(before[:, -1:], 0)
    before = np.where(leading, last if domain.periodic else first, before)
    after = np.where(trailing, first if domain.periodic else last, after)
    start = domain.points[before] - (leading & domain.periodic)
    stop = domain.points[after] + (trailing & domain.periodic)
    share = ratio(domain.points - start, stop - start)
    return Interpolation(before, after, share), start, stop
