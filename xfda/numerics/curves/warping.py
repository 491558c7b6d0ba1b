"""Reading curves at warped positions. Positions are on the scale of the domain, [0, 1]."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Arrays, Samples
from xfda.numerics.interpolation import Interpolation
from xfda.numerics.screening.gaps import fill_gaps, has_gaps
from xfda.numerics.screening.samples import GapRule, measure_curves, screen

_ROUNDING = 1e-9
"""A position within this share of a step from a grid point is that point, but for rounding."""


@dataclass(frozen=True)
class Reading:
    """Linear interpolation at the positions `at`: wrapped if periodic, else held at the ends."""

    domain: Domain
    at: Array

    @cached_property
    def _interpolation(self) -> Interpolation:
        points, at = self.domain.points, self.at
        if self.domain.periodic:
            points, at = np.append(points, 1.0), at - np.floor(at)
        return Interpolation.at(points, at, _ROUNDING)

    def __call__(self, values: Array) -> Array:
        """Read one curve at all positions, or each of (..., points) curves at its own row."""
        return self._interpolation.by_row(np.concatenate([values, values[..., :1]], axis=-1))

    def inside(self) -> Array:
        """1 within the domain, falling to 0 over one step beyond either end."""
        points = self.domain.points
        if self.domain.periodic:
            return np.ones(self.at.shape)
        return np.interp(self.at, [-points[1], 0, 1, 2 - points[-2]], [0, 1, 1, 0])


def bridged(curves: Array, domain: Domain) -> Array:
    """(cells, points) curves with their gaps interpolated."""
    return fill_gaps(curves[:, None], np.zeros(curves.shape), domain)[:, 0]


def completed(values: Array, mean_curve: Array, rule: GapRule) -> tuple[Array, Array]:
    """Curves with their gaps filled, but for the points that no curve has; and the usable ones."""
    screened = screen([values], [rule], [mean_curve])
    filled = screened.curves[0]
    if has_gaps(mean_curve):
        filled = np.where(np.isnan(mean_curve)[:, None], np.nan, filled)
    return filled, screened.usable


def warped(values: Array, warps: Array, usable: Array, domain: Domain, *, hold: bool) -> Arrays:
    """x(h(t)) as "aligned" and h as "warp"; both are NaN for a curve that is not usable."""
    reading = Reading(domain, np.where(usable[..., None], warps, 0.0))
    aligned = reading(values)
    if not hold:
        aligned[reading.inside() < 1 - _ROUNDING] = np.nan
    aligned[~usable] = np.nan
    return {"aligned": aligned, "warp": np.where(usable[..., None], warps, np.nan)}


def shifted(values: Array, shifts: Array, domain: Domain, *, hold: bool) -> Array:
    """x(t + δ) for (cells, samples) shifts δ; NaN for a curve whose shift is."""
    size, usable = len(domain.points), ~np.isnan(shifts)
    intervals = size if domain.periodic else size - 1
    if np.abs(domain.points * intervals - np.arange(size)).max() > _ROUNDING:
        warps = domain.points + shifts[..., None]
        return warped(values, warps, usable, domain, hold=hold)["aligned"]
    # On an even grid all points of a curve move alike, so it is read as one window, with no search.
    steps = np.where(usable, shifts, 0).ravel() * intervals
    left = np.floor(steps + _ROUNDING).astype(int)
    margin = np.abs(left).max(initial=0) + 1
    rows, widths = values.reshape(-1, size), ((0, 0), (margin, margin))
    if domain.periodic or hold:
        padded = np.pad(rows, widths, "wrap" if domain.periodic else "edge")
    else:
        padded = np.pad(rows, widths, constant_values=np.nan)
    window = sliding_window_view(padded, size + 1, axis=-1)[np.arange(len(rows)), left + margin]
    aligned = np.diff(window)
    aligned *= (steps - left)[:, None]
    aligned[steps - left <= _ROUNDING] = 0
    aligned += window[:, :-1]
    aligned[~usable.ravel()] = np.nan
    return aligned.reshape(values.shape)


@dataclass(frozen=True)
class MeanCurve:
    """The procedure that finds the mean by which gaps are filled."""

    rule: GapRule

    def blank(self) -> Arrays:
        return {"mean_curve": np.full(len(self.rule.domain.points), np.nan)}

    def __call__(self, samples: Samples) -> Arrays:
        return {"mean_curve": measure_curves(samples, [self.rule]).extents[0].mean_curve}
