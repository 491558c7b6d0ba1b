"""How a batch of cells with sparse curves gets its fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.concurrent.columns import FirstPass
from xfda.numerics.concurrent.errors import tests_of
from xfda.numerics.concurrent.markov import products_about
from xfda.numerics.concurrent.penalty import Penalty
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.concurrent.record import ConcurrentFit
from xfda.numerics.concurrent.selection import LOG_PENALTIES
from xfda.numerics.concurrent.sparse.errors import SparseErrors, Spread
from xfda.numerics.concurrent.sparse.expansion import Equations, Expansion
from xfda.numerics.concurrent.sparse.visits import Estimate, products_of
from xfda.numerics.concurrent.thin import in_stretches
from xfda.numerics.engine.design import Design, States
from xfda.numerics.engine.model import Results
from xfda.numerics.engine.solver import MIN_DF
from xfda.numerics.inference.curve_tests import band_test
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import Scoring
from xfda.numerics.inference.sandwich import Variance, sandwich
from xfda.numerics.status import Status

UNDERSMOOTHING = 10.0
"""Intervals are centred on a fit whose smoothing weight is so many times less. Its bias is then
small beside its noise, and a test need not allow much for it."""

LEAST_BENDS = 1
"""That fit is also free to bend so often: tuning often takes a faint curve for a straight line."""

N_STRETCHES = 4
"""A `Smooth` is tuned as if it were constant along each of so many stretches of the grid."""

HIGHEST_CORRELATION = 0.95
"""Between a subject's visits. Nearer 1, differences between subjects would count for nothing."""

BATCH_VALUES = 2**21
"""Cells are fitted together up to this many entries of their normal equations."""


@dataclass(frozen=True)
class _Tuned:
    """The smoothing `weights`, the `correlation` between a subject's visits, and the undersmoothed
    `estimate` with the mean square `bias` of its penalties' pull."""

    equations: Equations
    weights: Array
    correlation: Array
    estimate: Estimate
    bias: Array


@dataclass(frozen=True)
class SparseModel:
    """The attributes are those of the `ConcurrentModel`."""

    design: Design
    dependence: Dependence
    domain: Domain
    groups: list[int]
    ridged: Array
    varying: bool
    gls: bool

    @cached_property
    def expansion(self) -> Expansion:
        return Expansion.of(self.domain, sum(self.groups))

    def batches(self, cells: Array) -> list[Array]:
        size = max(BATCH_VALUES // (sum(self.groups) * self.expansion.size) ** 2, 1)
        return np.split(cells, range(size, len(cells), size))

    def fill(
        self, results: Results, cells: Array, samples: Samples, found: FirstPass, states: States
    ) -> None:
        design, count = self.design, found.moments.count
        penalty, total = self._penalty(found), in_stretches(found.moments, 1)
        no_thin = np.zeros((len(cells), 1), bool)
        overall = Pointwise.of(total, design, found.unit, found.n_samples, no_thin, penalty)
        overall = replace(overall, complete=False)
        lost = ~overall.identified[: design.n_covariates, :, 0]
        status = np.where(lost.any(0), Status.COLLINEAR, Status.OK)
        enough = found.n_used >= (~self.ridged[: design.n_covariates]).sum() + 1 + MIN_DF
        status = np.where(enough, status, Status.TOO_FEW_SAMPLES)
        results.ended(cells, count, status, (~lost).cumprod(0).sum(0) + design.intercept)
        if (status == Status.OK).any():
            results.filled(cells, self._fit(samples, found, overall, states))

    def _penalty(self, found: FirstPass) -> Penalty | None:
        """Of the `Smooth` terms over the whole grid. A stretch's visits count as one for each
        subject, since they share its scalars."""
        if not self.design.prior.blocks:
            return None
        visits = ratio(found.moments.count.sum(-1), found.n_used) / N_STRETCHES
        effects = np.outer(np.maximum(visits, 1), np.ones(self.design.n_columns))
        stretches = in_stretches(found.moments, N_STRETCHES)
        each = Penalty.tuned(stretches, self.design, found.unit, effects)
        return Penalty(each.precision * N_STRETCHES, each.bias * N_STRETCHES)

    def _on_modes(self, matrix: Array) -> Array:
        """From a (slopes, slopes, cells, points or 1) precision at each point."""
        first = [(int(self.design.intercept), 0)] * 2
        blocks = np.pad(np.moveaxis(matrix, (0, 1), (-2, -1)), [(0, 0), (0, 0), *first])
        return self.expansion.gram(blocks)

    def _equations(self, products: Array, penalty: Penalty | None) -> Equations:
        expansion, gram = self.expansion, self.expansion.gram(products[..., :-1, :-1])
        prior = 0 * gram if penalty is None else self._on_modes(penalty.precision)
        right, squares = expansion.totals(products[..., :-1, -1].mT), products[..., -1, -1].sum(-1)
        return Equations(expansion, gram, right, squares, prior / products.shape[1], self.groups)

    def _undersmoothed(
        self, equations: Equations, weights: Array, overall: Pointwise, correlation: Array
    ) -> Estimate:
        weights = 1 / (UNDERSMOOTHING / weights + 1 / equations.weight_for(LEAST_BENDS))
        inverse = equations.inverse(weights)
        unknowns = np.matvec(inverse, equations.right)
        return Estimate(self.expansion, overall, correlation, weights, inverse, unknowns)

    def _sandwich(self, samples: Samples, estimate: Estimate, n_used: Array) -> Variance:
        overall, df = estimate.overall, np.maximum(n_used - self.design.n_fixed, 1)
        contrasts = (estimate.raw @ overall.whitener[:, 0])[:, : len(self.design.labels)].mT
        scoring = Scoring(estimate.scores, contrasts, sum(self.groups), products_of)
        return sandwich(samples, scoring, self.dependence, overall.variance[:, 0], df)

    def _tuned(
        self, samples: Samples, found: FirstPass, overall: Pointwise, equations: Equations
    ) -> _Tuned:
        """A first fit takes the visits as independent. Its residuals show how far they are not."""
        n_visits = overall.count[:, 0]
        weights = equations.tuned(n_visits)[0]
        pilot = self._undersmoothed(equations, weights, overall, np.zeros(len(weights)))
        pairs = samples.reduce(pilot.pairs)
        correlation = np.clip(ratio(pairs.products, pairs.squares), 0, HIGHEST_CORRELATION)
        if self.gls:
            shared = samples.reduce(replace(pilot, correlation=correlation).shared)
            equations = replace(
                equations,
                gram=equations.gram - shared.gram,
                right=equations.right - shared.right,
            )
            pilot = self._undersmoothed(equations, weights, overall, correlation)
        meat = self._sandwich(samples, pilot, found.n_used).own.matrix
        weights, noise = equations.tuned(n_visits, meat)
        estimate = self._undersmoothed(equations, weights, overall, pilot.correlation)
        bias = np.zeros_like(equations.gram)
        if overall.penalty is not None:
            bias = self._on_modes(overall.penalty.bias * overall.variance / len(self.domain.points))
        diagonal(bias)[...] += equations.pull(estimate.weights, weights, noise)
        return _Tuned(equations, weights, correlation, estimate, bias)

    def _fit(
        self, samples: Samples, found: FirstPass, overall: Pointwise, states: States
    ) -> ConcurrentFit:
        design, expansion, count = self.design, self.expansion, found.moments.count
        n_terms, first = len(design.labels), int(design.intercept)
        products = products_about(found.moments, overall.centre, found.unit, design.intercept)
        products = np.moveaxis(products, (0, 1), (-2, -1))
        tuned = self._tuned(samples, found, overall, self._equations(products, overall.penalty))
        equations, estimate = tuned.equations, tuned.estimate

        # The smoothing leaves a ridge nothing to do, so there is one only if it is given.
        lam = np.zeros((len(count), len(self.ridged), count.shape[1] ** self.varying))
        lam[:, self.ridged] = 0 if found.lam.value is None else found.lam.value
        ridge = self._on_modes(np.einsum("ckt,kj->kjct", lam, np.eye(len(self.ridged))))
        lam = np.pad(lam, ((0, 0), (first, 0), (0, 0)))[:, :n_terms]
        inverse = equations.inverse(tuned.weights, ridge)
        coef = expansion.curves(np.matvec(inverse, equations.right))
        debiased = expansion.curves(estimate.unknowns)
        # Under `gls` the points' leverages only share out the hat matrix's trace.
        edf = (expansion.blocks(inverse) * products[..., :-1, :-1]).sum((-2, -1))
        edf *= ratio((inverse * equations.gram).sum((1, 2)), edf.sum(-1))[:, None]

        spread = Spread.of(found, products, coef, edf)
        robust = self._sandwich(samples, estimate, found.n_used)
        errors = SparseErrors.of(
            samples,
            estimate,
            robust,
            equations.gram,
            tuned.bias,
            spread.variance,
            tuned.correlation,
        )
        slopes, unscaled = debiased[:, first:].mT, expansion.blocks(estimate.inverse)
        coef, debiased = estimate.raw @ coef, estimate.raw @ debiased
        for each in (coef, debiased):
            each[:, :first] += overall.centre[-1, :, None]
        se = np.sqrt(errors.covariance.variances().mT[:, :n_terms]) + 0 * errors.coef_df
        bands = band_test(debiased[:, :n_terms], se, errors.coef_df, errors.neighbours)
        block = slopes, errors.sampling, unscaled[..., first:, first:]
        tests = tests_of(design, *block, errors.df, errors.df, errors.coef_df.mT, bands)
        return ConcurrentFit(
            coef=coef[:, :n_terms],
            coef_debiased=debiased[:, :n_terms],
            others=coef[:, n_terms:],
            others_debiased=debiased[:, n_terms:],
            coef_se=se,
            coef_df=errors.coef_df,
            p_effect=tests.p_term[:, design.functions],
            tests=tests,
            n_samples=found.n_used,
            lam=lam if self.varying else lam[..., 0],
            selection=np.full((len(count), 2, len(LOG_PENALTIES)), np.nan),
            edf=edf,
            sigma=np.sqrt(spread.variance),
            r2=spread.r2,
            n_obs=count,
            n_dropped=found.n_dropped,
            n_clusters=robust.n_clusters,
            df=errors.df,
            residual_df=np.minimum(spread.df, found.n_used[:, None]),
            neighbours=errors.neighbours,
            covariance=errors.covariance,
            states=states,
            groups=None,
        )
