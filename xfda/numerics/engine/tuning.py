"""From one least-squares problem to its prior, its penalty and its fit.

REML on the smooth candidates is the first choice. It can stop in a poor optimum, it prefers no
effect to a faint one under large unrelated variation, and it takes samples as independent. So it
is told the noise that whole clusters show, and stacked with rivals that do not share its other
faults, by their errors on held-out samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array, Block, Squares
from xfda.numerics.engine.coefficients import coefficients_of
from xfda.numerics.engine.holdout import Holdout
from xfda.numerics.engine.passes import Training
from xfda.numerics.engine.reml import equal_shares, plausible_scale, tune_weights
from xfda.numerics.engine.solver import Solution, Spectrum, criterion_for
from xfda.numerics.engine.stacking import earned, shares
from xfda.numerics.engine.working import WorkingProblem
from xfda.numerics.search import vertex

CHANCE_DESIGN_EFFECT = 1.3
"""Independent samples seem to have a design effect up to this, two of its standard errors."""

N_RETUNINGS = 2
"""An overfitted start overstates the noise, and the fit under that noise does not."""


@dataclass(frozen=True)
class Rivals:
    """What a stack's rivals add to its prior's variances, and the `share` that they take.

    Both are 0 unless that is most: a mean of priors is as rough as the roughest, where a mean of
    fits is not. `noise` is the variance of a held-out working response. Later steps assume no less,
    or a rival that nearly interpolates would shrink the noise, and so come nearer still.
    """

    variances: Array
    share: Array
    noise: Array


@dataclass(frozen=True)
class Tuned:
    """A stack of fits. `solution` is the one fit under the mean of their priors.

    Iterations use that, and so do errors: its variance is never below the stack's. Its prior is
    relative to `design_effect` times the dispersion.
    """

    solution: Solution
    coefficients: Array
    rss: Array
    df_residual: Array
    design_effect: Array
    rivals: Rivals | None = None

    @classmethod
    def of(cls, fit: Solution, design_effect: Array) -> "Tuned":
        return cls(fit, coefficients_of(fit), fit.rss, fit.df_residual, design_effect)


@dataclass(frozen=True)
class Candidates:
    """Flags over a prior's candidates.

    Attributes
    ----------
    kernel
        Those of the curves' kernels, less any departures. λ is their penalty.
    scalar
        Those of terms that are no curves.
    linear, fine, white
        Those that are linear in a curve; of these, the scales that the first choice leaves out;
        and of these, the grid itself.
    terms
        (terms, candidates): those of each penalised term.
    """

    kernel: Array
    scalar: Array
    linear: Array
    fine: Array
    white: Array
    terms: Array


@dataclass(frozen=True)
class Tuning:
    """`lam` is a number or the name of a rule. The weights of the kernels' candidates sum to
    `n_curves`; each is 1 if the kernels are `explicit`."""

    lam: float | str
    candidates: Candidates
    n_curves: int
    explicit: bool
    known_dispersion: bool
    independent_rival: bool = True
    """Whether, with clusters, the fit that takes samples as independent is among the rivals."""

    @property
    def tunes(self) -> bool:
        return isinstance(self.lam, str) or not (self.explicit and self.candidates.kernel.all())

    def solve(
        self, working: WorkingProblem, dispersion: Array | None, start: Tuned | None = None
    ) -> Tuned:
        """Newton's later steps keep the rivals of their `start`. Held-out working residuals flatter
        a fit that separates the classes, and would lead to one."""
        flags, count = self.candidates, np.maximum(working.step.moments.count, 1)
        first, effect, rivals = self._first(working, dispersion), np.ones(len(count)), []
        holdout, noise = working.holdout(first), dispersion
        if working.step.folds and self.tunes:
            rivals = [first] * self.independent_rival
            first, effect, noise = self._dependent(working, holdout, first, dispersion)
        tuned = Tuned.of(first, effect)
        if start is None:
            rivals += self._linear(working, holdout, first, noise) if flags.white.any() else []
            tuned = (
                self._stacked(working, holdout, [first, *rivals], effect, noise)
                if rivals
                else tuned
            )
        elif start.rivals is not None and noise is not None:
            kept = start.rivals
            added = kept.variances / np.maximum(noise, kept.noise * working.precision)[:, None]
            weights = first.weights * (1 - kept.share[:, None]) + added
            tuned = Tuned.of(self.under(working, weights), effect)
        if isinstance(self.lam, str):
            return tuned
        spectrum, penalty = tuned.solution.spectrum, self.lam * count
        if not flags.kernel.all():
            # The other terms are tuned afresh beside the curves as they are now given.
            held = np.where(flags.kernel, spectrum.weights / penalty[:, None], np.nan)
            weights = self._reml(working, noise, ~flags.fine | flags.kernel, held=held)
            spectrum = working.spectrum(
                np.where(flags.kernel, spectrum.weights, weights * penalty[:, None])
            )
        return replace(Tuned.of(spectrum.solve(penalty), effect), rivals=tuned.rivals)

    def alone(self, working: WorkingProblem, dispersion: Array | None) -> Solution:
        """Without rivals, unless a given λ needs them."""
        if isinstance(self.lam, str):
            return self._first(working, dispersion)
        return self.solve(working, dispersion).solution

    def plausible(self, working: WorkingProblem, solution: Solution, dispersion: Array) -> Solution:
        """The solution that errors come from: no term's prior is below its posterior median.

        A prior that REML shrinks to nothing would claim to know that the effect is zero.
        """
        spectrum, flags = solution.spectrum, self.candidates
        dispersion = np.maximum(dispersion, 1e-300)
        if len(flags.terms) == 1:
            least = spectrum.plausible_penalty(dispersion) if isinstance(self.lam, str) else np.inf
            return spectrum.solve(np.minimum(solution.penalty, least))
        weights, prior = solution.weights, working.training.design.prior
        terms = [
            own for own in flags.terms if isinstance(self.lam, str) or not own[flags.kernel].any()
        ]
        scales = plausible_scale(spectrum.problem, prior, weights, terms, dispersion)
        for own, scale in zip(terms, scales, strict=True):
            weights = np.where(own, weights * np.maximum(scale, 1)[:, None], weights)
        return working.spectrum(weights).solve(np.ones(len(weights)))

    def _first(self, working: WorkingProblem, dispersion: Array | None) -> Solution:
        weights = self._reml(working, dispersion, ~self.candidates.fine)
        spectrum = working.spectrum(self._normalised(weights))
        if self.lam == "loo" and not working.step.folds:
            return spectrum.solve(_leave_one_out(working, spectrum))
        return spectrum.solve(spectrum.select(criterion_for(self.lam), dispersion))

    def _dependent(
        self, working: WorkingProblem, holdout: Holdout, first: Solution, dispersion: Array | None
    ) -> tuple[Solution, Array, Array]:
        """The first choice under the noise that folds show, its design effect, and that noise."""
        fit = first
        for number in range(N_RETUNINGS):
            variance = ratio(fit.rss, fit.df_residual) if dispersion is None else dispersion
            effect = ratio(holdout.noise(fit), variance)
            # From 1 to its full size as it passes what chance gives.
            effect = np.clip(1 + 4 * (effect - CHANCE_DESIGN_EFFECT), 1, np.maximum(effect, 1))
            noise = np.maximum(variance * effect, 1e-300)
            if not number:
                dependent = effect > 1
            if not dependent.any():
                break
            fit = working.merged(dependent, self._first(working, noise), first)
        return fit, effect, noise

    def _reml(
        self,
        working: WorkingProblem,
        dispersion: Array | None,
        active: Array,
        **options: Any,
    ) -> Array:
        flags, prior = self.candidates, working.training.design.prior
        if self.explicit and flags.kernel.all():
            return np.ones((len(working.unit), len(active)))
        problem = working.problem.within(prior, active)
        return tune_weights(
            problem, prior, dispersion, active=active, scanned=flags.scalar, **options
        )

    def _normalised(self, weights: Array) -> Array:
        kernel = self.candidates.kernel
        weights = ratio(self.n_curves * weights, weights[:, kernel].sum(-1, keepdims=True))
        return np.where(kernel & self.explicit, 1, weights)

    def _stacked(
        self,
        working: WorkingProblem,
        holdout: Holdout,
        fits: Sequence[Solution],
        effect: Array,
        noise: Array | None,
    ) -> Tuned:
        residuals = np.stack([holdout.residuals(fit.spectrum, fit.penalty) for fit in fits], axis=1)
        if noise is None:
            noise = ratio(squared_norm(residuals).min(-1), working.step.moments.count)
        share = shares(residuals, noise).T
        if self.candidates.white.any():
            # The last fit is then the linear one by REML.
            bends = np.stack([self._bends(working, fit) for fit in fits], axis=1)
            share = earned(share.T, residuals, noise, bends).T
        if not share[1:].any():
            return Tuned.of(fits[0], effect)

        def mean(values: Sequence[Array]) -> Array:
            return np.einsum("fc,fc...->c...", share, np.stack(values))

        problem, weights = working.problem, mean([fit.weights for fit in fits])
        left = problem.response - np.matvec(problem.features, mean([f.penalised for f in fits]))
        added = np.maximum(weights - share[0, :, None] * fits[0].weights, 0) * noise[:, None]
        most = share[0] < 0.5
        return Tuned(
            self.under(working, weights),
            mean([coefficients_of(fit) for fit in fits]),
            squared_norm(left),
            mean([fit.df_residual for fit in fits]),
            effect,
            Rivals(added * most[:, None], (1 - share[0]) * most, noise / working.precision),
        )

    def _bends(self, working: WorkingProblem, fit: Solution) -> Array:
        """How many weights of nonlinear candidates the fit has put to use: at most one for each of
        the degrees of freedom that they take. A single outlier can win them a weight."""
        spectrum, curved = fit.spectrum, self.candidates.kernel & ~self.candidates.linear
        if not spectrum.weights[:, curved].any():
            return np.zeros(len(fit.penalty))
        own = spectrum.part_of(working.training.design.prior, curved)
        edf = (own / (spectrum.values + fit.penalty[:, None])).sum(-1)
        return np.minimum(edf, curved.sum())

    def under(self, working: WorkingProblem, weights: Array) -> Solution:
        """The fit under these prior variances, relative to the noise."""
        size = weights[:, self.candidates.kernel].sum(-1) / (
            self.candidates.kernel.sum() if self.explicit else self.n_curves
        )
        return working.spectrum(ratio(weights, size[:, None])).solve(ratio(1, size, 1.0))

    def _linear(
        self, working: WorkingProblem, holdout: Holdout, first: Solution, dispersion: Array | None
    ) -> list[Solution]:
        """Two fits that are linear in the curves: ridge on their points, and REML at all scales."""
        flags, prior = self.candidates, working.training.design.prior
        weights = white = equal_shares(working.problem, prior, flags.white & flags.kernel)
        # A penalty scales the other terms too, so they are put back after each search.
        for _ in range(1 + flags.scalar.any()):
            spectrum = working.spectrum(np.where(flags.scalar, first.weights, weights))
            ridge = spectrum.solve(holdout.best(spectrum))
            weights = ridge.weights
        if flags.scalar.any():
            ridge = self.under(working, np.where(flags.scalar, first.weights, weights))
        # REML starts from the size that it gives the grid alone.
        size = ratio(spectrum.weights, white).max(-1) / spectrum.select("reml", dispersion)
        active = flags.linear | flags.scalar
        start = equal_shares(working.problem, prior, active) * size[:, None]
        spectrum = working.spectrum(self._reml(working, dispersion, active, start=start))
        return [ridge, spectrum.solve(spectrum.select("reml", dispersion))]


def _leave_one_out(working: WorkingProblem, spectrum: Spectrum) -> Array:
    """Exactly, for any number of samples: one more pass prices every penalty."""
    grid = spectrum.log_penalties(481)
    found = working.samples.reduce(
        partial(_left_out, working.training, working.unit, spectrum, grid)
    )
    return np.exp(vertex(grid, spectrum.held_out_score(grid, found.squares)))


def _left_out(
    training: Training, unit: Array, spectrum: Spectrum, grid: Array, block: Block
) -> Squares:
    work = training.working(block)
    holdout = Holdout.of_samples(spectrum.problem, work.rows, work.weights / unit[:, None])
    return Squares(squared_norm(holdout.path(spectrum).residuals(np.exp(grid))))
