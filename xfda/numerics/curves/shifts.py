"""Least-squares shifts onto a template, and the template as the mean of the shifted curves.

The template is moved rather than the curves, so that trying every shift on every curve is a
matrix product, and the best of all shifts is found, not merely the nearest good one.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Block, Samples, SomeCells, Totals
from xfda.numerics.curves.warping import Reading, bridged, completed, warped
from xfda.numerics.screening.extent import without_wild
from xfda.numerics.screening.gaps import has_gaps
from xfda.numerics.screening.samples import GapRule, measure_curves
from xfda.numerics.search import vertex

TOLERANCE, MAX_PASSES = 1e-3, 20
"""The template has settled once no point of it moves by this share of its range, too little to
see. Shifts can hop between equally good minima for ever, so the passes are also limited."""

_TRIALS_EACH_WAY = (32, 256)
"""Trial shifts are half a mean grid step apart, so as to step over no feature of a curve. The
least count keeps the final parabola accurate on a coarse grid, and the most bounds the cost."""


@dataclass(frozen=True)
class ShiftSearch:
    """Finds shifts of at most `limit`, a share of the domain."""

    rule: GapRule
    limit: float

    @cached_property
    def trials(self) -> Array:
        """The shifts to try, with one beyond each limit for the parabola to rest on."""
        count = int(np.clip(2 * self.limit * (len(self.rule.domain.points) - 1), *_TRIALS_EACH_WAY))
        return np.arange(-count - 1, count + 2) * self.limit / count

    def best_shifts(self, values: Array, templates: Array) -> Array:
        """The δ that minimises the mean of (x(s) − μ(s − δ))² over the s where both are known.

        `values` is (cells, samples, points) and `templates` (cells, points). NaN if there is no
        such s.
        """
        domain = self.rule.domain
        reading = Reading(domain, domain.points - self.trials[:, None])
        overlap = reading.inside() * domain.weights
        shifts = np.empty(values.shape[:2])
        for cell, template in enumerate(bridged(templates, domain)):
            known = ~np.isnan(templates[cell])
            weights = overlap if known.all() else overlap * reading(known.astype(float))
            centre = template.mean()
            errors = self._errors(values[cell] - centre, reading(template - centre), weights)
            found = vertex(np.broadcast_to(self.trials, errors.shape), np.nan_to_num(errors, nan=1))
            shifts[cell] = np.where(np.isnan(errors).all(-1), np.nan, found)
        return np.clip(shifts, -self.limit, self.limit)

    def _errors(self, values: Array, moved: Array, weights: Array) -> Array:
        """(samples, trials) mean squares, scaled to be at most about 1; NaN without overlap."""
        seen = np.ones((1, values.shape[-1]))
        if has_gaps(values):
            seen, values = (~np.isnan(values)).astype(float), np.nan_to_num(values)
        squares = values**2 @ weights.T + seen @ (weights * moved**2).T
        errors = ratio(squares - values @ (2 * weights * moved).T, seen @ weights.T, np.nan)
        size = 2 * (np.abs(values).max(-1, keepdims=True) ** 2 + np.abs(moved).max() ** 2)
        # Among shifts that fit equally well but for rounding, as for a flat curve, take the least.
        return errors / np.where(size > 0, size, 1) + 1e-10 * np.abs(self.trials)

    def align(self, values: Array, mean_curve: Array, template: Array, *, hold: bool) -> Arrays:
        """The curves on the template, with their "offset" and "warp"."""
        filled, usable = completed(values, mean_curve, self.rule)
        shifts = np.where(usable, self.best_shifts(values, template), np.nan)
        warps = self.rule.domain.points + shifts[..., None]
        found = warped(filled, warps, ~np.isnan(shifts), self.rule.domain, hold=hold)
        return found | {"offset": shifts}


def align_by_shifts(search: ShiftSearch, hold: bool, block: Block) -> Arrays:
    state = block.state
    return search.align(block.curves[0], state["mean_curve"], state["template"], hold=hold)


@dataclass(frozen=True)
class Procrustes:
    """The procedure that aligns the curves to their mean, and averages again, until it settles."""

    search: ShiftSearch

    def blank(self) -> Arrays:
        nothing = np.full(len(self.search.rule.domain.points), np.nan)
        return {"mean_curve": nothing, "template": nothing}

    def __call__(self, samples: Samples) -> Arrays:
        domain = self.search.rule.domain
        measured = measure_curves(samples, [self.search.rule])
        n_curves, (extent,) = measured.count, measured.extents
        templates = extent.mean_curve.copy()
        moving = np.flatnonzero(n_curves)
        for _ in range(MAX_PASSES):
            if not moving.size:
                break
            before = templates[moving]
            statistic = partial(
                _aligned_sums, self.search, extent.mean_curve[moving], extent.fences[moving], before
            )
            sums = SomeCells(samples, moving).reduce(statistic)
            # Any common shift fits as well, so the template is put where the shifts average zero.
            centred = Reading(domain, domain.points - ratio(sums.shifts, sums.n_shifts)[:, None])
            after = centred(bridged(ratio(sums.values, sums.n_values, np.nan), domain))
            templates[moving] = np.where(np.isnan(before), np.nan, after)
            change = np.fmax.reduce(np.abs(after - before), axis=-1)
            moving = moving[change > TOLERANCE * np.ptp(after, axis=-1)]
        return {"mean_curve": extent.mean_curve, "template": templates}


@dataclass(frozen=True)
class _AlignedSums(Totals):
    values: Array
    n_values: Array
    shifts: Array
    n_shifts: Array


def _aligned_sums(
    search: ShiftSearch, mean_curve: Array, fences: Array, template: Array, block: Block
) -> _AlignedSums:
    found = search.align(without_wild(block.curves[0], fences), mean_curve, template, hold=False)
    values, shifts = found["aligned"], found["offset"]
    n_values, n_shifts = (~np.isnan(values)).sum(1), (~np.isnan(shifts)).sum(1)
    return _AlignedSums(np.nansum(values, 1), n_values, np.nansum(shifts, 1), n_shifts)
