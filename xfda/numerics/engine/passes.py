"""What a pass over the training data computes in each block, for a scalar response."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Totals
from xfda.numerics.engine.coefficients import linear_predictor
from xfda.numerics.engine.design import Collected, Design, Rows, States
from xfda.numerics.families.protocol import Controls, Family, Local, Observed
from xfda.numerics.groups.absorbed import Absorbed
from xfda.numerics.groups.layout import Membership
from xfda.numerics.groups.sums import LevelSums
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.moments import Moments
from xfda.numerics.screening.samples import Tallies, tally


@dataclass(frozen=True)
class Description(Totals):
    """What the first step also learns of the samples, with the terms' own statistics."""

    tallies: Tallies
    response: Moments
    terms: tuple[Any, ...]
    log_constant: Array


@dataclass(frozen=True)
class Step(Totals):
    """One Newton step's least-squares problem, and weighted sums that judge where it began.

    For tuning it also has the moments of each grouping's folds, or else a few samples' own rows.
    Before a design's levels are absorbed, it has their sums in place of those.
    `deviance` is averaged over the doubt about any random effects, and `fitted_deviance` is not.
    """

    moments: Moments
    folds: tuple[tuple[Moments, ...], ...]
    rows: Collected | None
    weights: Any
    weight: Array
    deviance: Array
    fitted_deviance: Array
    pearson: Array
    exposure: Array
    squared_error: Array
    own: Totals | None
    description: Description | None
    levels: LevelSums | None = None

    @property
    def unit(self) -> Array:
        """The mean weight of a sample."""
        return ratio(self.weight, self.moments.count, 1.0)


@dataclass(frozen=True)
class Working:
    """A block as one Newton step sees it: weighted least squares on the last column of `rows`."""

    rows: Array
    weights: Array
    prior_weights: Array
    error: Array
    local: Local
    description: Description | None
    membership: Membership | None
    fitted_deviance: Array | float = 0.0


@dataclass(frozen=True, kw_only=True)
class Featured(Block):
    """A block with what is the same in every pass: its rows, with a spare last column, and the
    weights of the samples that are used."""

    rows: Rows
    used_weights: Array
    tallies: Tallies
    membership: Membership | None


@dataclass(frozen=True)
class Training:
    """The training samples at given coefficients; without any, at the family's starting values.

    `bulk` is as in `Observed`. With `keep_rows`, tuning leaves out one sample at a time. `known`
    are coefficients on [1, covariates], whose part the first pass takes from the response.
    `effects` are those of the levels, which go with the coefficients, and `doubt` has the
    variances of the random ones, as in `GroupEffects`.
    """

    design: Design
    family: Family
    states: States
    bulk: Array
    response_name: str
    dependence: Dependence
    keep_rows: bool
    known: Array | None = None
    coefficients: Array | None = None
    controls: Controls | None = None
    effects: Array | None = None
    doubt: Array | None = None
    absorbed: Absorbed | None = None

    def whole(self, coefficients: Array) -> Array:
        """Those of a fit to the first pass's response, with the `known` ones put back."""
        if self.known is None:
            return coefficients
        return coefficients + np.pad(self.known, ((0, 0), (0, self.design.prior.size)))

    def featured(self, block: Block, *, describing: bool = True) -> Featured:
        design = self.design
        screened = design.screen(block, self.states)
        weights, tallies = tally(block, screened)
        return Featured(
            block.predictors,
            block.named,
            block.state,
            rows=design.rows(
                block, screened, self.states, weights if describing else None, spare=1
            ),
            used_weights=weights,
            tallies=tallies,
            membership=design.groups.membership(block) if design.groups else None,
        )

    def working(self, block: Block) -> Working:
        design, family, first = self.design, self.family, self.coefficients is None
        describing = first and self.absorbed is None
        found = (
            block if isinstance(block, Featured) else self.featured(block, describing=describing)
        )
        rows = found.rows.values.copy() if found is block else found.rows.values
        weights, membership, used = found.used_weights, found.membership, found.used_weights > 0

        def given(role: str, default: float) -> Any:
            return np.where(used, block.named[role], 1.0) if role in block.named else default

        offset = given("offset", 0.0)
        observed = Observed(
            given("response", 0), given("trials", 1), given("quantile", 0), self.bulk
        )
        response, description = observed.y / np.maximum(observed.trials, 1e-300), None
        if self.coefficients is None:
            if not family.is_valid(observed).all():
                raise ValueError(
                    f"With family={family.name!r}, {self.response_name!r} must hold "
                    f"{family.domain}. Correct it, or choose another family."
                )
            eta, local = family.start(observed)
            if describing:
                moments = Moments.of_rows(response[..., None], weights)
                constant = family.log_constant(observed, weights).sum(-1)
                description = Description(found.tallies, moments, found.rows.descriptions, constant)
        else:
            eta = linear_predictor(rows[..., :-1], self.coefficients) + offset
            if membership is not None and self.effects is not None:
                eta += membership.times(self.effects)
            eta = np.where(used, eta, 0)
            local = family.local(observed, eta, self.controls)
        deviance = local.deviance
        if not first and membership is not None and self.doubt is not None:
            own = (design.groups.entries[number] for number in design.groups.random)
            variance = sum(membership.within_levels(self.doubt, each)[..., 0] for each in own)
            local = self._expected(local, observed, eta, np.sqrt(np.maximum(variance, 0)))
        rows[..., -1] = eta - offset + local.score / local.curvature
        if membership is not None and self.absorbed is not None:
            rows -= self.absorbed.part(membership)[:, :, 0]
        if first and self.known is not None:
            rows[..., -1] -= linear_predictor(rows[..., : design.n_covariates], self.known)
        error = response - family.mean(eta)
        working = weights * local.curvature
        return Working(rows, working, weights, error, local, description, membership, deviance)

    def _expected(self, local: Local, observed: Observed, eta: Array, deviation: Array) -> Local:
        """The loss averaged over the doubt about the random effects, by Gauss and Hermite's rule.

        This is the Gaussian variational approximation (Ormerod and Wand 2012). The loss at their
        modes alone, as in PQL, shrinks all estimates where a level has few binary responses.
        """
        sides = [eta + sign * np.sqrt(3) * deviation for sign in (-1, 1)]
        low, high = (self.family.local(observed, side, self.controls) for side in sides)
        means = {
            name: (getattr(low, name) + 4 * getattr(local, name) + getattr(high, name)) / 6
            for name in ("deviance", "score", "curvature")
        }
        if self.family.separable:
            # Counts near zero have a mean that is far from the mean at the mode.
            means["pearson"] = means["score"] ** 2 / means["curvature"]
        return replace(local, **means)

    def step(self, block: Block) -> Step:
        work = self.working(block)
        local, own = work.local, work.local.own

        def total(values: Array | float) -> Array:
            return (work.prior_weights * values).sum(-1)

        tuning = self.controls is None or bool(self.controls.tuning.any())
        levels, rows, dependence = None, work.rows, self.dependence
        if work.membership is not None and self.absorbed is None:
            levels = LevelSums.of(work.membership, rows[:, :, None], work.weights[..., None])
            # Only the variances of random terms are tuned on this pass's moments.
            tuning, rows = False, rows if tuning and self.design.groups.random else rows[..., -1:]
        folds = tuple(
            _by_fold(work, dependence.folds(block, grouping), count)
            for grouping, count in enumerate(dependence.n_folds if tuning else ())
            if not any(dependence.leaky[grouping : grouping + 1])
        )
        keep = self.coefficients is None and self.keep_rows and not folds
        return Step(
            moments=reduce(Moments.merge, folds[0])
            if folds
            else Moments.of_rows(rows, work.weights),
            folds=folds,
            rows=Collected((work.rows,)) if keep else None,
            weights=Collected((work.weights,)) if keep else None,
            weight=total(1.0),
            deviance=total(local.deviance),
            fitted_deviance=total(work.fitted_deviance),
            pearson=total(local.pearson),
            exposure=total(local.exposure),
            squared_error=total(work.error**2),
            own=own and replace(own, **{f.name: total(getattr(own, f.name)) for f in fields(own)}),
            description=work.description,
            levels=levels,
        )


def _by_fold(work: Working, folds: Array, count: int) -> tuple[Moments, ...]:
    members = (np.flatnonzero(folds == fold) for fold in range(count))
    return tuple(Moments.of_rows(work.rows[:, own], work.weights[:, own]) for own in members)
