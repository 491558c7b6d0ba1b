"""A scalar response on terms: what a fit holds, and how a batch of cells gets one."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from xfda.numerics.additive.errors import errors_of
from xfda.numerics.additive.levels import effects_of
from xfda.numerics.additive.terms import edf_of, tests_of
from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.bases.curves import is_explicit
from xfda.numerics.bases.values import Identity
from xfda.numerics.blocks import Array, Arrays, Block, Samples, prepared
from xfda.numerics.engine.design import INTERCEPT, Design, States
from xfda.numerics.engine.model import Model, PenalisedFit, outcome
from xfda.numerics.engine.newton import Estimate, estimate
from xfda.numerics.engine.passes import Training
from xfda.numerics.engine.priors import PointPrior
from xfda.numerics.engine.solver import TRIAL_PENALTIES, criterion_for
from xfda.numerics.engine.tuning import Candidates, Tuning
from xfda.numerics.families.protocol import Family, Observed
from xfda.numerics.inference.packing import PackedCovariance
from xfda.numerics.moments import CENTRING_ERROR
from xfda.numerics.records import Schema, private, public
from xfda.numerics.screening.samples import Measured, Tallies
from xfda.numerics.terms.functional import Functional

FEW_SAMPLES = 2000
"""Up to here a fit keeps its rows, to leave each out. With more, no sample has much leverage."""


@dataclass(frozen=True)
class AdditiveFit(PenalisedFit):
    coef_cov: Array = public("covariance of the coefficients", "term", "term_2")
    p_nonlinear: Array = public("p-value of the test for a nonlinear effect", "curve_term")
    dispersion: Array = public("dispersion")
    deviance: Array | None = public("deviance", use="summary")
    aic: Array | None = public("Akaike's information criterion", use="summary")
    bandwidth: Array | None = public("smoothing of the check loss", units="response")
    coefficients: Array = private("coefficients of [1, covariates, features]", "column")
    residual_df: Array = private("degrees of freedom of sigma", use="interval")


@dataclass(frozen=True)
class AdditiveModel(Model):
    """`measured` is a lone cell's first pass, if that has already run."""

    family: Family
    lam: float | str
    has_trials: bool
    n_samples: int
    response_name: str
    measured: Measured | None = None

    @cached_property
    def schema(self) -> Schema:
        design, columns = self.design, 1 + self.design.n_columns
        covariance = PackedCovariance.schema_for(
            self._rank,
            column=columns,
            candidate=design.prior.n_candidates,
            fixed=1 + design.n_covariates,
            feature=design.prior.size,
        )
        sizes = {"term_2": len(design.labels), "column": columns, "trial": len(TRIAL_PENALTIES)}
        omitted = ["dispersion"] * self.family.least_squares
        omitted += ["deviance", "aic"] if self.family.adapts else ["bandwidth"]
        return self.schema_of(
            AdditiveFit, sizes, omitted, covariance=covariance, tallies=Schema(Tallies)
        )

    @property
    def level_sizes(self) -> dict[str, int]:
        return {"column": 1 + self.design.n_columns}

    @property
    def curve_terms(self) -> list[Functional]:
        return [term for term in self.design.terms if isinstance(term, Functional)]

    @property
    def curve_state(self) -> list[str]:
        """The fit's variables by which new curves are read."""
        return [name for schema in self.design.schemas for name in schema.slots]

    def completed(self, fit: AdditiveFit, block: Block) -> Block:
        """A new block as the terms are to see it."""
        return block

    def measure(self, samples: Samples) -> Measured:
        """It keeps the responses if the family needs their bulk, or where they are at a bound."""
        wanted = self.family.needs_bulk or (self.family.separable and self.design.groups.fixed)
        return self.design.measure(samples, partial(_of_responses, self.family) if wanted else None)

    def __call__(self, samples: Samples) -> Arrays:
        design, family = self.design, self.family
        measured = self.measured or self.measure(samples)
        results = self.results(measured.count)
        cells, states = design.learn(measured)
        if not len(cells):
            return results.arrays
        bounds = design.kept(measured) if family.separable and design.groups.fixed else None
        if bounds is not None and family.needs_bulk:
            bounds = family.at_bound(Observed(bounds, 1, 0, np.zeros(())))
        samples, n_uninformative = design.informative(samples, measured, cells, bounds)
        bulk = np.zeros((2, len(cells), 1))
        if family.needs_bulk:
            bulk = family.bulk(design.kept(measured)[cells])
        training = Training(
            design,
            family,
            states,
            bulk,
            self.response_name,
            self.dependence,
            self.n_samples <= FEW_SAMPLES and not design.groups,
        )
        if self.dependence.robust or design.groups or not family.least_squares or self.lam == "loo":
            # Other fits take one pass, and keeping its features would only cost time.
            samples = prepared(samples, training.featured, design.n_columns)
        found = estimate(samples, training, self._tuning())
        problem = found.solution.spectrum.problem
        results.ended(cells, found.count, *outcome(design, problem, found.status))
        fit = self._fit(samples, found, n_uninformative)
        noise = found.dispersion * found.design_effect
        packed = PackedCovariance.of_needed(fit.covariance, noise, found.plausible.spectrum.problem)
        return results.filled(cells, replace(fit, covariance=packed.with_rank(self._rank)))

    def covering(self, ranges: Array, measured: Measured | None) -> "AdditiveModel":
        """With bases for the (..., curves) ranges that `ValueRanges` found."""
        widest = iter(ranges.reshape(-1, ranges.shape[-1]).max(0).tolist())
        terms = [
            t.covering(next(widest)) if isinstance(t, Functional) else t for t in self.design.terms
        ]
        return replace(self, design=replace(self.design, terms=tuple(terms)), measured=measured)

    @property
    def _rank(self) -> int:
        """The most that the data can change the prior by."""
        return (
            min(self.n_samples, self.design.n_fixed + self.design.prior.size) + self.design.n_fixed
        )

    def _tuning(self) -> Tuning:
        curves = self.curve_terms
        flags = self.design.candidates

        def finest(count: int) -> Array:
            return flags(
                lambda _, __, b: (
                    isinstance(b, PointPrior) & (np.arange(len(b.inner) + 2)[::-1] < count)
                )
            )

        candidates = Candidates(
            kernel=flags(lambda term, i, _: isinstance(term, Functional) and i < len(term.prior)),
            scalar=self.design.scalar_candidates,
            linear=flags(
                lambda term, i, _: (
                    isinstance(term, Functional)
                    and isinstance(term.basis.parts[i % len(term.prior)].values, Identity)
                )
            ),
            fine=finest(2),
            white=finest(1),
            terms=np.array(
                [
                    flags(lambda each, *_, own=term: each is own)
                    for term in self.design.terms
                    if term.prior
                ]
            ),
        )
        explicit = all(is_explicit(term.kernel) for term in curves)
        known = self.family.known_dispersion(self.has_trials)
        return Tuning(self.lam, candidates, len(curves), explicit, known)

    def _fit(self, samples: Samples, found: Estimate, n_uninformative: Array) -> AdditiveFit:
        design, solution, training = self.design, found.solution, found.training
        assert training.coefficients is not None
        states = design.described(training.states, found.description.terms)
        reported = coef_matrix(design, states, samples.n_cells)
        errors = errors_of(samples, found, reported, self.dependence)
        coef_cov = errors.covariance.between(reported, design.prior)
        unknown = np.isnan(errors.coef_df)
        coef_cov = np.where(unknown[..., None] | unknown[:, None], np.nan, coef_cov)

        count, response = np.maximum(found.count, 1), found.description.response
        scale = None if self.family.least_squares else found.dispersion
        selection = solution.selection_curve(criterion_for(self.lam), scale)
        selection[:, 0] /= count[:, None]
        rounding = CENTRING_ERROR**2 * response.weight * response.mean[:, 0] ** 2
        robust, edf = self.dependence.robust, found.count - found.df_residual + found.random_edf
        tests = tests_of(found, errors.tests, reported, coef_cov, errors.coef_df, robust=robust)
        constant = found.description.log_constant
        return AdditiveFit(
            coef=np.matvec(reported, training.coefficients),
            coef_se=np.sqrt(np.maximum(diagonal(coef_cov), 0)),
            coef_df=errors.coef_df,
            coef_cov=(coef_cov + coef_cov.mT) / 2,
            p_effect=tests.p_term[:, design.functions],
            p_nonlinear=errors.p_nonlinear,
            tests=tests,
            lam=solution.penalty / count,
            edf=edf,
            term_edf=edf_of(found),
            deviance=found.deviance,
            aic=self.family.aic(found.deviance, count, found.unit, constant) + 2 * edf,
            sigma=np.sqrt(found.dispersion),
            dispersion=found.dispersion,
            bandwidth=getattr(training.controls and training.controls.loss, "bandwidth", None),
            r2=1 - ratio(found.squared_error, response.cross[:, 0, 0] - rounding, np.nan),
            n_clusters=errors.n_clusters,
            tallies=found.description.tallies,
            selection=selection,
            df=errors.df,
            residual_df=found.df_residual,
            coefficients=training.coefficients,
            covariance=errors.covariance,
            states=states,
            groups=effects_of(design, found, n_uninformative) if design.groups else None,
        )


@dataclass(frozen=True)
class ValueRanges:
    """The first pass alone, as a procedure. With `keep`, its result is handed back for the fit."""

    model: AdditiveModel
    keep: bool

    def blank(self) -> Arrays:
        return {}

    def __call__(self, samples: Samples) -> Arrays:
        found = self.model.measure(samples)
        return {
            "ranges": np.hstack([np.diff(extent.limits) for extent in found.extents]),
            "measured": np.full(samples.n_cells, found if self.keep else None),
        }


def _of_responses(family: Family, block: Block) -> Array:
    if family.needs_bulk:
        return block.response
    return family.at_bound(Observed(block.response, block.named.get("trials", 1), 0, np.zeros(())))


def coef_matrix(design: Design, states: States, n_cells: int) -> Array:
    """(cells, terms, coefficients): the matrix that turns the coefficients into `coef`.

    The intercept takes the mean contribution of each curve, which leaves its effect centred.
    Where the effect varies with a variable, that variable's coefficients take the differences.
    """
    labels = design.labels
    identity = np.eye(len(labels), 1 + design.n_columns, 1 - design.intercept)
    reported = np.repeat(identity[None], n_cells, axis=0)
    for number, (term, state) in enumerate(zip(design.terms, states, strict=False)):
        if isinstance(term, Functional) and term.centred:
            first, *others = term.mean_features(state) @ design.effects(number)
            if term.by and not term.by.levels:
                first = first - design.origin(number, states)[:, None] * others[0]
            own = reported[..., 1:][..., design.columns[number]]
            own[:, labels.index(INTERCEPT)] = first
            for label, other in zip(term.by.labels if term.by else (), others, strict=True):
                if label in labels:
                    own[:, labels.index(label)] = other - first * (term.by.levels is not None)  # type: ignore[union-attr]
    return reported
