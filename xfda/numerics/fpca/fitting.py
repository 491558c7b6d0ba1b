"""The procedure that finds each cell's principal components. Without gaps it takes one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.bases.splines import Modes, SplineBasis
from xfda.numerics.blocks import Array, Arrays, Block, Samples, SomeCells, Totals
from xfda.numerics.curves.smoothing import smoothed_together
from xfda.numerics.fpca.components import MeanCovariance, decompose, split
from xfda.numerics.fpca.conditional import residuals_of
from xfda.numerics.fpca.sparse import estimate_sparse, largest_rank
from xfda.numerics.moments import Moments
from xfda.numerics.screening.gaps import has_gaps
from xfda.numerics.screening.samples import GapRule, Tallies, screen, tally
from xfda.numerics.status import Status, repeated, unfitted

MOST_DROPPED = 0.1
"""By default a cell goes to PACE, slower but wasting nothing, if it would lose over this share of
its curves to gaps. If it lacks over half its values, that is assumed, to save a pass."""

_TALLIES = ("n_dropped", "n_dropped_curves", "n_filled")


@dataclass(frozen=True)
class FpcaProcedure:
    """Results that lie along grids have the variables joined end to end.

    Attributes
    ----------
    splines
        Each variable's basis and its modes on the whole grid, if the curves are to be smoothed.
    omitted
        Results that are not wanted.
    """

    rules: tuple[GapRule, ...]
    lengths: tuple[float, ...]
    count: int
    method: str
    scale: bool
    splines: tuple[tuple[SplineBasis, Modes], ...]
    n_knots: int
    n_samples: int
    omitted: tuple[str, ...] = ()

    @property
    def domains(self) -> list[Domain]:
        return [rule.domain for rule in self.rules]

    def blank(self) -> Arrays:
        n_points = sum(len(domain.points) for domain in self.domains)
        rank = 0 if self.method == "dense" else largest_rank(self.domains, self.n_knots)
        shapes = {
            "mean_curve": (n_points,),
            "eigenfunctions": (self.count, n_points),
            "eigenvalues": (self.count,),
            "explained_variance_ratio": (self.count,),
            "total_variance": (),
            "scale": (len(self.rules),),
            "noise_variance": (len(self.rules),),
            "covariance_root": (rank, n_points),
        }
        wanted = {name: shape for name, shape in shapes.items() if name not in self.omitted}
        return unfitted(wanted, ("n_obs", *_TALLIES)) | {"pace": np.array(0, np.int8)}

    def __call__(self, samples: Samples) -> Arrays:
        results = repeated(self.blank(), samples.n_cells)
        first = samples.reduce(partial(_first_pass, self.method != "pace"))
        moments, counts, n_present = first.moments, first.counts, first.n_present
        raw_means = split(ratio(first.totals, counts, np.nan), self.domains)
        has_data = np.all([~np.isnan(mean).all(-1) for mean in raw_means], axis=0)
        pace = np.full(samples.n_cells, self.method == "pace")
        if self.method == "auto":
            pace = counts.sum(-1) < 0.5 * n_present * (counts > 0).sum(-1)
        if (moments.count < self.n_samples).any() and (has_data & ~pace).any():
            filled = samples.reduce(partial(_filled, self.rules, raw_means))
            moments = filled.moments
            results |= {name: getattr(filled.tallies, name) for name in _TALLIES}
            if self.method == "auto":
                pace |= moments.count < (1 - MOST_DROPPED) * n_present
        results["n_obs"] = np.where(pace, n_present, moments.count)
        results["n_dropped"] = self.n_samples - results["n_obs"]
        results["n_dropped_curves"][pace] = results["n_filled"][pace] = 0
        results["pace"][:] = pace

        roots = moments.root() if (has_data & ~pace).any() else np.empty(0)
        for cell in np.flatnonzero(has_data & (results["n_obs"] > 1)):
            means = [mean[cell] for mean in raw_means]
            if pace[cell]:
                found = self._sparse(SomeCells(samples, np.array([cell])), means)
            else:
                mean = np.where(counts[cell] > 0, moments.mean[cell], np.nan)
                found = self._dense(mean, roots[cell] / np.sqrt(moments.count[cell] - 1))
            for name in found.keys() - self.omitted:
                results[name][cell] = found[name]
            if found:
                results["status"][cell] = Status.OK
        return results

    def _dense(self, mean: Array, root: Array) -> Arrays:
        means, roots = split(mean, self.domains), split(root, self.domains)
        for i, (basis, modes) in enumerate(self.splines):
            live = ~np.isnan(means[i])
            if live.sum() > basis.n_free:
                modes = modes if live.all() else basis.modes(live)
                means[i][live] = smoothed_together(modes, means[i][None, live])[0]
                roots[i][:, live] = smoothed_together(modes, roots[i][:, live])
        process = MeanCovariance(means, roots)
        return decompose(process, self.domains, self.lengths, self.count, self.scale)

    def _sparse(self, samples: Samples, raw_means: Sequence[Array]) -> Arrays:
        found = estimate_sparse(samples, self.domains, raw_means, self.n_knots)
        if found is None:
            return {}
        process, noise = found
        factors = np.hstack(process.roots)
        spare = largest_rank(self.domains, self.n_knots) - len(factors)
        return decompose(process, self.domains, self.lengths, self.count, self.scale) | {
            "noise_variance": noise,
            "covariance_root": np.pad(factors, ((0, spare), (0, 0))),
        }


def _joined(curves: Sequence[Array]) -> Array:
    return curves[0] if len(curves) == 1 else np.concatenate(curves, axis=-1)


@dataclass(frozen=True)
class _FirstPass(Totals):
    """The moments of the blocks without gaps; counts and sums by point; the curves with a value."""

    moments: Moments
    counts: Array
    totals: Array
    n_present: Array


def _first_pass(with_moments: bool, block: Block) -> _FirstPass:
    curves = _joined(block.curves)
    n_cells, n_samples = block.shape
    totals = np.ones(n_samples) @ curves
    counts, n_present = np.full(totals.shape, n_samples), np.full(n_cells, n_samples)
    if has_gaps(totals):
        values, observed = residuals_of(curves, 0.0)
        counts, totals, n_present = observed.sum(1), values.sum(1), observed.any(-1).sum(-1)
        with_moments = False
    rows = curves if with_moments else curves[:, :0]
    return _FirstPass(Moments.of_rows(rows, np.ones(rows.shape[:2])), counts, totals, n_present)


@dataclass(frozen=True)
class _Filled(Totals):
    moments: Moments
    tallies: Tallies


def _filled(rules: Sequence[GapRule], means: Sequence[Array], block: Block) -> _Filled:
    screened = screen(block.curves, rules, means)
    weights, tallies = tally(block, screened)
    return _Filled(Moments.of_rows(_joined(screened.curves), weights), tallies)
