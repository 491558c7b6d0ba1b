"""The procedure that finds each cell's principal components. Without gaps it takes one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.bases.splines import Modes, SplineBasis
from xfda.numerics.blocks import Array, Arrays, Block, Samples, SomeCells, Totals
from xfda.numerics.curves.smoothing import smoothed_together
from xfda.numerics.fpca.completing import completed_moments
from xfda.numerics.fpca.components import (
    MeanCovariance,
    count_for,
    decompose,
    sampling_errors,
    split,
)
from xfda.numerics.fpca.conditional import residuals_of
from xfda.numerics.fpca.noise import Smoothed, is_white, largest_of_noise, nugget
from xfda.numerics.fpca.sparse import estimate_sparse, largest_rank
from xfda.numerics.moments import Moments
from xfda.numerics.screening.gaps import has_gaps
from xfda.numerics.screening.samples import GapRule, Tallies, screen, tally
from xfda.numerics.status import Status, repeated, unfitted

MOST_DROPPED = 0.1
"""By default PACE fills a cell's gaps if it would lose over this share of its curves to them. If
the cell lacks over half its values, PACE gives the covariance too."""

DEFAULT_SHARE = 0.95
"""Of the variance. Noise is smoothed away unasked where it is more than the rest, since the
components would otherwise have to explain it."""

NEARLY_ALL = 0.99
"""Where noise puts a share out of reach, the components explain this much of the rest."""

ERRORS = ("eigenfunctions_se", "eigenvalues_se")

_TALLIES = ("n_dropped", "n_dropped_curves", "n_filled")


@dataclass(frozen=True)
class FpcaProcedure:
    """Results that lie along grids have the variables joined end to end.

    Attributes
    ----------
    share
        Of the variance, for which "n_needed" components suffice. None leaves it to the noise.
    smooth
        None smooths the variables that are noisy.
    omitted
        Results that are not wanted.
    """

    rules: tuple[GapRule, ...]
    lengths: tuple[float, ...]
    count: int
    method: str
    scale: bool
    share: float | None
    smooth: bool | None
    n_knots: int
    n_samples: int
    omitted: tuple[str, ...] = ERRORS

    @property
    def domains(self) -> list[Domain]:
        return [rule.domain for rule in self.rules]

    @cached_property
    def splines(self) -> list[tuple[SplineBasis, Modes]]:
        """Each variable's basis, and its modes on the whole grid."""
        return [(basis, basis.modes()) for basis in map(SplineBasis.of, self.domains)]

    def blank(self) -> Arrays:
        n_points = sum(len(domain.points) for domain in self.domains)
        rank = 0 if self.method == "dense" else largest_rank(self.domains, self.n_knots)
        shapes = {
            "mean_curve": (n_points,),
            "eigenfunctions": (self.count, n_points),
            "eigenfunctions_se": (self.count, n_points),
            "eigenvalues": (self.count,),
            "eigenvalues_se": (self.count,),
            "explained_variance_ratio": (self.count,),
            "total_variance": (),
            "scale": (len(self.rules),),
            "noise_variance": (len(self.rules),),
            "optimism": (len(self.rules),),
            "covariance_root": (rank, n_points),
        }
        wanted = {name: shape for name, shape in shapes.items() if name not in self.omitted}
        flags = {name: np.array(0, np.int8) for name in ("pace", "completed", "smoothed")}
        return unfitted(wanted, ("n_obs", "n_needed", *_TALLIES)) | flags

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
                completed = ~pace & (moments.count < (1 - MOST_DROPPED) * n_present)
                results["completed"][:], pace = completed, pace | completed
        results["n_obs"] = np.where(pace, n_present, moments.count)
        results["n_dropped"] = self.n_samples - results["n_obs"]
        results["n_dropped_curves"][pace] = results["n_filled"][pace] = 0
        results["pace"][:] = pace

        roots = moments.root() if (has_data & ~pace).any() else np.empty(0)
        for cell in np.flatnonzero(has_data & (results["n_obs"] > 1)):
            means = [mean[cell] for mean in raw_means]
            if pace[cell]:
                own = SomeCells(samples, np.array([cell]))
                seen = counts[cell] / n_present[cell] if results["completed"][cell] else None
                found = self._sparse(own, means, n_present[cell], seen)
            else:
                mean = np.where(counts[cell] > 0, moments.mean[cell], np.nan)
                root = roots[cell] / np.sqrt(moments.count[cell] - 1)
                found = self._dense(mean, root, moments.count[cell], np.zeros(len(self.rules)))
            for name in found.keys() - self.omitted:
                results[name][cell] = found[name]
            if found:
                results["status"][cell] = Status.OK
        return results

    def _dense(self, mean: Array, root: Array, n_curves: int, set_aside: Array) -> Arrays:
        """Decompose a sample covariance, smoothed if that is asked for or needed."""
        means, roots = split(mean, self.domains), split(root, self.domains)
        noise, passed = np.full(len(means), np.nan), np.zeros(len(means))
        for i in range(len(means) if self.smooth is not False else 0):
            live = ~np.isnan(means[i])
            raw, weights = roots[i][:, live], self.lengths[i] * self.domains[i].weights[live]
            variance = nugget(raw)
            if not self.smooth and variance <= (1 - DEFAULT_SHARE) * squared_norm(raw.T).mean():
                continue
            basis, modes = self.splines[i]
            if live.sum() <= basis.n_free:
                continue
            modes = modes if live.all() else basis.modes(live)
            found = Smoothed.of(modes, raw)
            if self.smooth or is_white(raw - found.root, n_curves):
                means[i][live] = smoothed_together(modes, means[i][None, live])[0]
                roots[i][:, live], noise[i], passed[i] = found.root, variance, found.passed
                set_aside[i] += (raw**2 - found.root**2).sum(0) @ weights
        results = self._decomposed(MeanCovariance(means, roots), set_aside)
        if set(ERRORS) - set(self.omitted):
            results |= sampling_errors(results, roots, self.domains, self.lengths, n_curves)
        least = 0.0
        if self.share is None:
            level = np.nan_to_num(noise) * self.lengths / results["scale"] ** 2
            largest = (level * [domain.weights.max() for domain in self.domains]).max()
            least = largest_of_noise(largest, level @ passed, n_curves)
        return results | {
            "n_needed": self._needed(results, results["total_variance"], least),
            "noise_variance": noise,
            "smoothed": np.array(passed.any()),
        }

    def _sparse(
        self, samples: Samples, raw_means: Sequence[Array], n_curves: int, seen: Array | None
    ) -> Arrays:
        """Given the share of the curves `seen` at each point, the process only fills the gaps."""
        found = estimate_sparse(samples, self.domains, raw_means, self.n_knots)
        if found is None:
            return {}
        process, root = found.process, np.hstack(found.process.roots)
        unseen = ~np.isnan(np.concatenate(process.means)) * (1.0 if seen is None else 1 - seen)
        shares = [
            u @ d.weights for u, d in zip(split(unseen, self.domains), self.domains, strict=True)
        ]
        set_aside = process.noise * self.lengths * shares
        if seen is None:
            results = self._decomposed(process, set_aside)
            whole = results["total_variance"] if self.share else results["eigenvalues"].sum()
            results["n_needed"] = self._needed(results, whole)
        else:
            results = self._dense(*completed_moments(samples, process), n_curves, set_aside)
        spare = largest_rank(self.domains, self.n_knots) - len(root)
        return results | {
            "noise_variance": process.noise,
            "optimism": found.optimism,
            "covariance_root": np.pad(root, ((0, spare), (0, 0))),
        }

    def _decomposed(self, process: MeanCovariance, set_aside: Array) -> Arrays:
        return decompose(process, self.domains, self.lengths, self.count, self.scale, set_aside)

    def _needed(self, results: Arrays, whole: Array, least: float = 0.0) -> Array:
        """How many components explain the share of the variance `whole`."""
        share, eigenvalues = self.share or DEFAULT_SHARE, results["eigenvalues"]
        within_reach = max(share, NEARLY_ALL) * eigenvalues.sum()
        return np.array(count_for(min(share * float(whole), within_reach), eigenvalues, least))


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
