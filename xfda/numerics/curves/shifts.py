"""Least-squares shifts onto a template, and the template as the mean of the shifted curves.

The template is moved rather than the curves, so that trying every shift on every curve is a
matrix product, and the best of all shifts is found, not merely the nearest good one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Block, Each, Samples, SomeCells, Totals
from xfda.numerics.curves.subsample import Subsample
from xfda.numerics.curves.warping import Reading, bridged, completed, shifted
from xfda.numerics.screening.gaps import has_gaps
from xfda.numerics.screening.samples import GapRule, measure_curves
from xfda.numerics.search import vertex

TOLERANCE, MAX_PASSES = 1e-3, 20
"""The template has settled once no point of it moves by this share of its range, too little to
see. Shifts can hop between equally good minima for ever, so the passes are also limited."""

REHEARSAL_CURVES, REHEARSAL_PASSES, LAST_PASSES = 4096, 40, 3
"""A cell with over four times as many curves finds its template on a subsample, where passes are
cheap. The last passes, over all its curves, then remove the subsample's noise."""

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
            moved = reading(template - centre)
            errors, informed = self._errors(values[cell] - centre, moved, weights)
            found = vertex(np.broadcast_to(self.trials, errors.shape), errors)
            is_flat = np.ptp(template) <= 1e-14 * abs(centre)  # But for rounding.
            shifts[cell] = np.where(informed, 0 if is_flat else found, np.nan)
        return np.clip(shifts, -self.limit, self.limit)

    def _errors(self, values: Array, moved: Array, weights: Array) -> tuple[Array, Array]:
        """(samples, trials) mean squares, and which samples overlap the template at some trial."""
        total = weights.sum(-1, keepdims=True)
        # Among shifts that fit equally well but for rounding, as for a flat curve, take the least.
        tie = 1e-10 * np.abs(self.trials)[:, None]
        if not has_gaps(values) and total.all():
            # All curves have the same weights, so that everything folds into two products.
            weights = weights / total
            errors = values**2 @ (weights + tie * self.rule.domain.weights).T
            errors -= values @ (2 * weights * moved).T
            errors += np.vecdot(weights, moved**2) + tie[:, 0] * np.max(moved**2)
            return errors, np.ones(len(values), bool)
        seen, values = (~np.isnan(values)).astype(float), np.nan_to_num(values)
        squared = values**2
        squares = squared @ weights.T + seen @ (weights * moved**2).T
        errors = ratio(squares - values @ (2 * weights * moved).T, seen @ weights.T, np.nan)
        size = (squared @ self.rule.domain.weights + np.max(moved**2))[:, None]
        no_overlap = np.isnan(errors)
        worst = 2 * (squared.max(-1, keepdims=True) + np.max(moved**2))
        return np.where(no_overlap, worst, errors + size * tie.T), np.asarray(~no_overlap.all(-1))

    def align(self, values: Array, mean_curve: Array, template: Array, *, hold: bool) -> Arrays:
        """The curves on the template, with their "offset"."""
        filled, usable = completed(values, mean_curve, self.rule)
        shifts = np.where(usable, self.best_shifts(values, template), np.nan)
        return {"aligned": shifted(filled, shifts, self.rule.domain, hold=hold), "offset": shifts}


def align_by_shifts(search: ShiftSearch, hold: bool, block: Block) -> Arrays:
    state = block.state
    found = search.align(block.curves[0], state["mean_curve"], state["template"], hold=hold)
    return found | {"warp": search.rule.domain.points + found["offset"][..., None]}


@dataclass(frozen=True)
class Procrustes:
    """The procedure that aligns the curves to their mean, and averages again, until it settles."""

    search: ShiftSearch

    def blank(self) -> Arrays:
        nothing = np.full(len(self.search.rule.domain.points), np.nan)
        return {"mean_curve": nothing, "template": nothing}

    def __call__(self, samples: Samples) -> Arrays:
        measured = measure_curves(samples, [self.search.rule])
        n_curves, (extent,) = measured.count, measured.extents
        templates, passes = extent.mean_curve.copy(), np.where(n_curves > 0, MAX_PASSES, 0)

        def over_all(cells: Array, before: Array) -> _AlignedSums:
            statistic = partial(_block_sums, self.search, extent.mean_curve[cells], before)
            return SomeCells(samples, cells).reduce(statistic)

        if (large := np.flatnonzero(n_curves > 4 * REHEARSAL_CURVES)).size:
            draw = partial(_subsamples, self.search.rule, extent.mean_curve[large])
            drawn = SomeCells(samples, large).reduce(draw).parts
            few = np.stack([each.curves for each in drawn])

            def over_few(cells: Array, before: Array) -> _AlignedSums:
                values = few[np.searchsorted(large, cells)]
                return _aligned_sums(self.search, extent.mean_curve[cells], before, values)

            rehearsals = np.where(n_curves > 4 * REHEARSAL_CURVES, REHEARSAL_PASSES, 0)
            templates = self._refined(templates, rehearsals, over_few)
            passes[large] = LAST_PASSES
        templates = self._refined(templates, passes, over_all)
        return {"mean_curve": extent.mean_curve, "template": templates}

    def _refined(
        self, templates: Array, passes: Array, summed: Callable[[Array, Array], "_AlignedSums"]
    ) -> Array:
        """The templates once settled, or after each cell's `passes`."""
        domain, templates, unsettled = self.search.rule.domain, templates.copy(), passes > 0
        for done in range(passes.max(initial=0)):
            if not (moving := np.flatnonzero(unsettled & (passes > done))).size:
                break
            before = templates[moving]
            sums = summed(moving, before)
            # Any common shift fits as well, so the template is put where the shifts average zero.
            centred = Reading(domain, domain.points - ratio(sums.shifts, sums.n_shifts)[:, None])
            after = centred(bridged(ratio(sums.values, sums.n_values, np.nan), domain))
            templates[moving] = np.where(np.isnan(before), np.nan, after)
            change = np.fmax.reduce(np.abs(after - before), axis=-1)
            unsettled[moving] = change > TOLERANCE * np.ptp(after, axis=-1)
        return templates


def _subsamples(rule: GapRule, mean_curve: Array, block: Block) -> Each:
    (curves,) = block.curves
    cells = zip(curves, completed(curves, mean_curve, rule)[1], strict=True)
    return Each(tuple(Subsample.of(each[usable], REHEARSAL_CURVES) for each, usable in cells))


@dataclass(frozen=True)
class _AlignedSums(Totals):
    values: Array
    n_values: Array
    shifts: Array
    n_shifts: Array


def _block_sums(
    search: ShiftSearch, mean_curve: Array, template: Array, block: Block
) -> _AlignedSums:
    return _aligned_sums(search, mean_curve, template, block.curves[0])


def _aligned_sums(
    search: ShiftSearch, mean_curve: Array, template: Array, curves: Array
) -> _AlignedSums:
    found = search.align(curves, mean_curve, template, hold=False)
    values, shifts = found["aligned"], found["offset"]
    missing = np.isnan(values)
    values[missing] = 0
    n_values, n_shifts = values.shape[1] - missing.sum(1), (~np.isnan(shifts)).sum(1)
    return _AlignedSums(values.sum(1), n_values, np.nansum(shifts, 1), n_shifts)
