"""The concurrent model: how a batch of cells gets its fit."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Arrays, Mapped, Samples, SomeCells
from xfda.numerics.concurrent.columns import FirstPass, as_columns, first_pass, with_exact_rss
from xfda.numerics.concurrent.errors import Coupling, Errors, errors_of, tests_of
from xfda.numerics.concurrent.joint import Joint
from xfda.numerics.concurrent.levels import absorbing, effects_of
from xfda.numerics.concurrent.markov import Chain, recentred
from xfda.numerics.concurrent.noise import Noise, design_effects
from xfda.numerics.concurrent.penalty import Penalty
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.concurrent.record import ConcurrentFit
from xfda.numerics.concurrent.selection import LOG_PENALTIES, RidgePath
from xfda.numerics.concurrent.smoothness import smoothed
from xfda.numerics.concurrent.sparse.fitting import SparseModel
from xfda.numerics.concurrent.thin import is_sparse, is_too_sparse, thin_points
from xfda.numerics.concurrent.turns import Turns
from xfda.numerics.engine.design import States, width
from xfda.numerics.engine.model import Model, Results, without_intercept_error
from xfda.numerics.inference.bands import N_NEIGHBOURS
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.curve_tests import band_test
from xfda.numerics.inference.term_tests import Test
from xfda.numerics.records import Schema, select
from xfda.numerics.status import Status
from xfda.numerics.terms.protocol import Stateless


@dataclass(frozen=True)
class ConcurrentModel(Model):
    """`rule` names how λ is chosen; if None, blocks carry it as the state "lam".

    `curves` are the names of the predictors that λ applies to, and `varying` says whether it
    varies along the grid.
    """

    domain: Domain
    curves: tuple[str, ...]
    rule: str | None
    varying: bool
    smooth: bool
    gls: bool
    turns: Turns = field(default_factory=Turns)

    @cached_property
    def schema(self) -> Schema:
        design, points = self.design, len(self.domain.points)
        columns = design.intercept + design.n_columns
        sizes = dict.fromkeys(["grid", "point"] + ["varying"] * self.varying, points)
        sizes |= {"other": columns - len(design.labels), "lag": N_NEIGHBOURS}
        return self.schema_of(
            ConcurrentFit,
            sizes | {"trial": len(LOG_PENALTIES)},
            () if design.functions else ("p_effect", "others", "others_debiased"),
            covariance=Covariance.schema("covariance_", point=points, column=columns),
        )

    @cached_property
    def ridged(self) -> Array:
        """Which columns are curves."""
        terms = [self.design.terms[number] for number in self.design.order]
        return np.repeat([t.inputs[0] in self.curves for t in terms], list(map(width, terms)))

    @cached_property
    def groups(self) -> list[int]:
        """The sizes of runs of columns that are tuned alike: a coefficient, or a whole function."""
        design = self.design
        functions = [design.terms[number] for number in design.order if number in design.functions]
        return [1] * len(design.labels) + list(map(width, functions))

    @property
    def level_sizes(self) -> dict[str, int]:
        points = len(self.domain.points)
        return {"point": points, "varying": points, "column": self.design.n_columns}

    def __call__(self, samples: Samples) -> Arrays:
        design, cells = self.design, np.arange(samples.n_cells)
        results = self.results(np.zeros((len(cells), len(self.domain.points)), int))
        states: States = (Stateless(),) * len(design.terms)
        n_uninformative = np.zeros(len(cells), int)
        if design.learns:
            measured = design.measure(samples)
            results.arrays["n_obs"][:] = measured.count[:, None]
            cells, states = design.learn(measured)
            if not len(cells):
                return results.arrays
            samples, n_uninformative = design.informative(samples, measured, cells)
        samples = Mapped(samples, partial(as_columns, design, states))

        found = samples.reduce(partial(first_pass, self.gls))
        count = found.moments.count
        results.arrays["n_obs"][cells], results.arrays["n_dropped"][cells] = count, found.n_dropped

        sparse = is_sparse(count, found.n_used, design.n_fixed) & self.smooth & (not design.groups)
        refused = is_too_sparse(count, found.n_used, design.n_fixed) & ~sparse
        results.arrays["status"][cells[refused]] = Status.TOO_SPARSE
        for some in self._sparse.batches(np.flatnonzero(sparse)) if sparse.any() else ():
            part = select((found, states), some)
            self._sparse.fill(results, cells[some], SomeCells(samples, some), *part)
        if len(some := np.flatnonzero(~sparse & ~refused & (count.max(-1) > design.n_fixed))):
            own = found, states, n_uninformative
            own = own if len(some) == len(cells) else select(own, some)
            self._fill(results, cells[some], SomeCells(samples, some), *own)
        return results.arrays

    @cached_property
    def _sparse(self) -> SparseModel:
        return SparseModel(
            self.design,
            self.dependence,
            self.domain,
            self.groups,
            self.ridged,
            self.varying,
            self.gls,
        )

    def _fill(
        self,
        results: Results,
        cells: Array,
        samples: Samples,
        found: FirstPass,
        states: States,
        n_uninformative: Array,
    ) -> None:
        """From a fit at each point."""
        design, count, levels = self.design, found.moments.count, None
        if design.groups:
            samples, found, levels = absorbing(design.groups, samples, count.shape[1], self.gls)
            samples = levels.with_leverage(samples, self.dependence, found.unit)
        fit = with_exact_rss(self._pointwise(samples, found), samples)

        lost = (~(fit.identified & fit.valid).any(-1) & ~(self.ridged[:, None] & (levels is None)))[
            : design.n_covariates
        ]
        status = np.where(lost.any(0), Status.COLLINEAR, Status.OK)
        status = np.where(fit.valid.any(-1), status, Status.TOO_FEW_SAMPLES)
        results.ended(cells, count, status, (~lost).cumprod(0).sum(0) + design.intercept)
        record = replace(self._fit(samples, found, fit, states), n_obs=count)
        if levels is not None:
            slopes = np.concatenate([record.coef, record.others], axis=1).swapaxes(0, 1)[1:]
            noise = fit.variance * fit.unit[:, None]
            record = replace(record, groups=effects_of(levels, slopes, noise, n_uninformative))
            record = without_intercept_error(record)
        results.filled(cells, record)

    def _pointwise(self, samples: Samples, found: FirstPass) -> Pointwise:
        design, unit = self.design, found.unit
        thin = thin_points(found.moments.count, found.n_used, design.n_fixed)
        fitted = partial(Pointwise.of, found.moments, design, unit, found.n_samples, thin)
        if not design.prior.blocks:
            return fitted(None)
        fit = fitted(Penalty.tuned(found.moments, design, unit))
        if not self.dependence.n_clusters:
            return fit
        # This fit follows the clusters' errors and so hides part of their design effect, which errs
        # on the rough side. Measuring again flattens weak effects, and their intervals then miss.
        effects = self._noise(samples, fit).design_effect[:, fit.intercept :]
        return fitted(Penalty.tuned(found.moments, design, unit, effects))

    def _noise(self, samples: Samples, fit: Pointwise) -> Noise:
        samples = self.turns.over(samples)
        return Noise.measure(samples, fit, self.dependence, self.groups, self.domain.periodic)

    def _fit(
        self,
        samples: Samples,
        found: FirstPass,
        fit: Pointwise,
        states: States,
    ) -> ConcurrentFit:
        n_terms, intercept = len(self.design.labels), int(fit.intercept)
        coupling = self._coupling(samples, fit, found) if self.smooth or self.gls else None
        errors = errors_of(self.turns.over(samples), fit, coupling, n_terms, self.dependence)
        penalties, selection = self._penalties(samples, fit, errors, found.lam.value)
        if coupling is not None:
            coef, debiased, edf = self._joint_estimates(fit, coupling, penalties)
        else:
            slopes, edf = fit.ridge(penalties)
            coef, debiased = fit.with_intercept(slopes), fit.with_intercept(fit.slopes)
        variances = errors.covariance.variances()[..., :n_terms] + 0 * errors.coef_df
        se = np.moveaxis(np.sqrt(variances), -1, 0)
        if not self.smooth and not fit.identified.all():
            se[intercept:][~fit.identified[: n_terms - intercept]] = np.nan
            se[:, fit.aliased] = np.nan

        def along_grid(values: Array) -> Array:
            """From (..., cells, points)."""
            values = values if fit.valid.all() else np.where(fit.valid, values, np.nan)
            return np.moveaxis(values, -2, 0)

        lam = np.concatenate([np.zeros_like(penalties[:intercept]), penalties])[:n_terms]
        independent = found.n_used if not self.dependence.n_clusters else errors.n_clusters.max(-1)
        coef_df = along_grid(np.moveaxis(errors.coef_df, -1, 0))
        bands = band_test(
            along_grid(debiased[:n_terms]), along_grid(se), coef_df, errors.neighbours
        )
        tests = self._tests(fit, errors, bands)
        return ConcurrentFit(
            coef=along_grid(coef[:n_terms]),
            coef_debiased=along_grid(debiased[:n_terms]),
            others=along_grid(coef[n_terms:]),
            others_debiased=along_grid(debiased[n_terms:]),
            coef_se=along_grid(se),
            coef_df=coef_df,
            p_effect=tests.p_term[:, self.design.functions],
            tests=tests,
            n_samples=found.n_used,
            lam=lam.swapaxes(0, 1) if self.varying else lam[..., 0].T,
            selection=selection,
            edf=along_grid(edf),
            sigma=along_grid(np.sqrt(fit.variance)),
            r2=along_grid(1 - ratio(fit.rss_at(coef), fit.tss, np.nan)),
            n_obs=fit.count,
            n_dropped=found.n_dropped,
            n_clusters=independent,
            df=along_grid(errors.df),
            residual_df=along_grid(fit.df + fit.borrowed_df),
            neighbours=errors.neighbours,
            covariance=errors.covariance,
            states=states,
            groups=None,
        )

    def _penalties(
        self, samples: Samples, fit: Pointwise, errors: Errors, given: Array | None
    ) -> tuple[Array, Array]:
        """(columns, cells, points or 1), and the GCV curve if a rule was used."""
        selection = np.full((samples.n_cells, 2, len(LOG_PENALTIES)), np.nan)
        if given is not None or not self.curves:
            shape = len(self.ridged), samples.n_cells, len(self.domain.points) ** self.varying
            penalties = np.zeros(shape)
            penalties[self.ridged] = 0 if given is None else given.swapaxes(0, 1)
            return penalties, selection
        effects = None
        if self.dependence.n_clusters and errors.found:
            effects = design_effects(fit, errors.found, self.groups)[:, fit.intercept :]
        elif self.dependence.n_clusters:  # A refit without errors is still tuned as the fit was.
            effects = self._noise(samples, fit).design_effect[:, fit.intercept :]
        path = RidgePath.of(fit, self.ridged, self.domain.weights, effects)
        if self.rule == "pointwise":
            return path.by_pointwise_gcv(), selection
        penalties = path.by_gcv() if self.rule == "gcv" else path.by_leave_one_out(samples)
        return penalties, path.selection_curve(int(self.ridged.argmax()))

    def _coupling(self, samples: Samples, fit: Pointwise, found: FirstPass) -> Coupling:
        # One centre for the whole grid, so that the intercept stays as smooth as it truly is.
        weight = fit.weight.sum(-1, keepdims=True)
        centre = ratio((fit.centre * fit.weight).sum(-1, keepdims=True), weight)
        chain = Chain.of(fit, found.moments, found.pairs, centre, fit.unit)
        joint = Joint.of(chain, recentred(fit, centre), self.domain.periodic)
        if self.smooth and len(self.domain.points) > 3:
            noise = Noise.independent(fit)
            if self.dependence.n_clusters or (self.dependence.robust and not self.gls):
                noise = self._noise(samples, fit)
            if self.gls:  # The chain has the correlation along the grid already.
                noise = replace(noise, correlation=0 * noise.correlation)
            shift = np.moveaxis(((fit.centre - centre) * fit.valid)[:-1], 0, -1)
            joint = smoothed(joint, self.domain, self.groups, noise, shift)
        return Coupling(joint, chain, joint.solve(joint.smoothing)[1], centre[:-1], centre[-1])

    def _joint_estimates(
        self, fit: Pointwise, coupling: Coupling, penalties: Array
    ) -> tuple[Array, Array, Array]:
        # One prior variance for all t: dividing by σ²(t) would pin β to 0 where errors vanish.
        variance = ratio((coupling.chain.variance * fit.valid).sum(-1), fit.valid.sum(-1), 1.0)
        joint, precisions = coupling.joint, penalties / variance[:, None] * fit.valid
        precisions = np.concatenate([np.zeros_like(precisions[: fit.intercept]), precisions])
        ridged, factor = joint.solve(joint.with_ridge(precisions))
        estimates = [joint.by_term(flat) for flat in (ridged, joint.solve(joint.smoothing)[0])]
        for coef in estimates if fit.intercept else ():
            coef[0] += coupling.level - (coupling.centre * coef[1:]).sum(0)
        return estimates[0], estimates[1], joint.edf(factor)

    def _tests(self, fit: Pointwise, errors: Errors, bands: Test) -> Test:
        return tests_of(
            self.design,
            np.moveaxis(fit.slopes, 0, -1),
            errors.pointwise,
            np.moveaxis(fit.inverse, (0, 1), (-2, -1)),
            np.where(fit.valid, fit.df + fit.borrowed_df, np.nan),
            errors.df if self.dependence.robust else None,
            errors.coef_df,
            bands,
        )
