"""Each cell's fit, given the common effect, and the covariance of the two together."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from xfda.numerics.additive.fitting import AdditiveFit, AdditiveModel, coef_matrix
from xfda.numerics.additive.terms import edf_of, tests_of
from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array, Arrays, Cells, Samples
from xfda.numerics.engine.coefficients import coefficients_of, lifted
from xfda.numerics.engine.design import States
from xfda.numerics.engine.model import Results
from xfda.numerics.engine.newton import Estimate
from xfda.numerics.engine.passes import Training
from xfda.numerics.engine.priors import Prior
from xfda.numerics.engine.solver import criterion_for
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.packing import PackedCovariance, needs_double
from xfda.numerics.pooling.cells import Departures, Pool, Variances, problems
from xfda.numerics.pooling.common import Common, Stacked, fit_common
from xfda.numerics.pooling.variances import Pilot
from xfda.numerics.records import PRIVATE, Schema, private, public
from xfda.numerics.status import fill_in, repeated

COMMON_COVARIANCE = PRIVATE + "common"
"""The one result that is stored once for a pool, and not for each of its cells."""


@dataclass(frozen=True)
class PooledCovariance(PackedCovariance):
    """The common effect's covariance acts as the prior's does, so the rest still has low rank."""

    common: Array = private(
        "covariance of the common effect", "feature", "feature_2", use="interval"
    )

    def _under(self, prior: Prior, rows: Array) -> tuple[Array, Array]:
        features, weighted = super()._under(prior, rows)
        return features, weighted + features @ self.common


@dataclass(frozen=True)
class PooledFit(AdditiveFit):
    departure_sd: Array = public(
        "standard deviation of what a departure adds to the response", units="response"
    )


@dataclass(frozen=True)
class PooledModel(AdditiveModel):
    """`shocks` groups the samples across the cells along the dims `pool`."""

    pool: tuple[str, ...] = ()
    shocks: Dependence = field(default_factory=Dependence)

    @cached_property
    def schema(self) -> Schema:
        plain = super().schema
        own = plain.parts["covariance"]
        assert isinstance(own, Schema)
        sizes = {**own.sizes, "rank": 2 * own.sizes["rank"], "feature_2": own.sizes["feature"]}
        parts = {**plain.parts, "covariance": replace(own, record=PooledCovariance, sizes=sizes)}
        return replace(plain, record=PooledFit, parts=parts)

    def __call__(self, samples: Samples) -> Arrays:
        raise NotImplementedError("A pool needs all its cells: see `shared` and `CellFits`.")

    def training(self, states: States) -> Training:
        """For the pool's states. A cell's own problem is never tuned, and so needs no folds."""
        bulk = np.zeros((2, 1, 1))
        return Training(
            self.design, self.family, states, bulk, self.response_name, Dependence(), False
        )

    def shared(self, pool: Pool, training: Training, n_usable: int) -> "Shared | None":
        """None if no cell flagged "pilot" can be fitted."""
        pilot, tuning = Pilot.read(pool, training), self._tuning()
        if pilot is None:
            return None
        variances = pilot.variances(self.design.prior, ~tuning.candidates.fine)
        del pilot
        samples = Stacked(pool, training, variances, n_usable)
        return Shared(variances, fit_common(samples, tuning, self.shocks))

    def cell_fits(self, cells: Departures, shared: "Shared") -> PooledFit:
        common = shared.common
        borrowed = _borrowed(cells, common)
        found = _estimate(cells, common, borrowed.sum(-1))
        # The pilot's γ may have followed the shocks, which would leave them out of the noise.
        noise = shared.variances.noise.moderated(found.solution.rss, found.df_residual, found.unit)
        own = self._fit(cells.working.samples, found, 0 * found.count)
        covariance = _with_common(own.covariance, cells, common)
        reported = coef_matrix(self.design, own.states, len(own.coef))
        coef_cov = covariance.between(reported, self.design.prior)
        coef_cov[np.isnan(own.coef_cov)] = np.nan
        selection = common.solution.selection_curve(criterion_for(self.lam), None)
        selection[:, 0] /= common.count
        coef_df, robust = np.minimum(own.coef_df, common.df), self.dependence.robust
        functions = {number: own.tests.at(number) for number in self.design.functions}
        changes = {
            "tests": tests_of(found, functions, reported, coef_cov, coef_df, robust=robust),
            "term_edf": edf_of(found, borrowed),
            "sigma": np.sqrt(noise),
            "covariance": covariance.with_rank(2 * self._rank),
            "coef_cov": (coef_cov + coef_cov.mT) / 2,
            "coef_se": np.sqrt(np.maximum(diagonal(coef_cov), 0)),
            "coef_df": coef_df,
            "df": np.minimum(own.df, common.df),
            "lam": np.repeat(common.solution.penalty / common.count, len(own.lam)),
            "selection": np.repeat(selection, len(own.lam), axis=0),
        }
        size = np.sqrt(ratio(cells.spectrum.values.sum(-1), cells.working.problem.df))
        return PooledFit(**(vars(own) | changes), departure_sd=size)


@dataclass(frozen=True)
class Shared:
    variances: Variances
    common: Common


@dataclass(frozen=True)
class CellFits:
    """The last pass, as a procedure. Without `shared`, it only finds each cell's status."""

    model: PooledModel
    training: Training
    shared: Shared | None

    def blank(self) -> Arrays:
        return {k: v for k, v in self.model.blank().items() if k != COMMON_COVARIANCE}

    def __call__(self, samples: Samples) -> Arrays:
        cells = cast(Cells, samples)
        count, (usable,) = cells.state["count"], np.nonzero(cells.state["usable"])
        arrays = repeated(self.blank(), len(count)) | {"n_obs": np.array(count)}
        working = problems(self.training, cells, "usable")
        if working is None:
            return arrays
        schema, problem = self.model.schema, working.problem
        Results(schema, arrays).ended(
            usable, working.step.moments.count, problem.status, problem.culprit
        )
        if self.shared is not None:
            departures = Departures.of(working, self.shared.variances)
            found = schema.flat(self.model.cell_fits(departures, self.shared))
            del found[COMMON_COVARIANCE]
            fill_in(arrays, usable, found, problem.status)
        return arrays


def _borrowed(cells: Departures, common: Common) -> Array:
    """What the common effect adds to the trace of a cell's block of the hat matrix, by feature."""
    rows = cells.rotated[..., :-1] * cells.shrinkage[..., None]
    return (rows @ common.covariance * rows).sum(1) / cells.noise[:, None]


def _estimate(cells: Departures, common: Common, borrowed: Array) -> Estimate:
    working, solution = cells.working, cells.solve(common.coefficients)
    assert working.step.description is not None
    return Estimate(
        training=replace(working.training, coefficients=coefficients_of(solution)),
        solution=solution,
        plausible=solution,
        design_effect=np.ones(len(borrowed)),
        df_residual=np.maximum(solution.df_residual - borrowed, solution.df_residual / 2),
        dispersion=cells.noise,
        count=working.step.moments.count,
        unit=working.unit,
        squared_error=solution.rss * working.unit,
        status=working.problem.status,
        description=working.step.description,
    )


def _with_common(own: Covariance, cells: Departures, common: Common) -> PooledCovariance:
    """A cell's covariance given γ, with what the error in γ adds to it.

    In a direction where the cell's own data has the share g, it keeps 1 − g of that error. A shock
    that the cells share is in its own data too. Of that variance it has all, and `own` has g².

    With W the `own` vectors past the fixed ones, W W′ is D in the directions that the data sees. So
    either part, C, becomes (I − W K′) C (I − K W′) for some K, which is C + W N′ + N W′ for some N.
    """
    problem, shrinkage, features = cells.spectrum.problem, cells.shrinkage, cells.rotated[..., :-1]
    vectors, share = own.vectors, 1 - shrinkage
    seen = features @ vectors[:, -features.shape[2] :]
    seen[..., : problem.whitener.shape[2]] = 0
    other = vectors * own.values[:, None] / 2
    for part, gain in (
        (common.covariance, shrinkage),
        (common.shocks, shrinkage * share / (1 + np.sqrt(1 - share**2))),
    ):
        taken = gain[..., None] * seen
        moved = features @ part
        other += vectors @ (taken.mT @ (moved @ features.mT) @ taken) / 2
        other -= lifted(problem, moved.mT @ taken)
    # W N′ + N W′ as a difference of squares, with both at one scale.
    other /= cells.noise[:, None, None]
    pairs = np.stack([vectors + other, vectors - other], axis=-1).reshape(*vectors.shape[:2], -1)
    values = np.outer(cells.noise / 2, np.tile([1, -1], vectors.shape[2]))
    values *= np.repeat(vectors.any(1), 2, axis=1)
    left = np.repeat(1 + own.values / cells.noise[:, None], 2, axis=1)
    double = needs_double(pairs, 1, left, problem)
    double[:, : 2 * problem.whitener.shape[2]] = True
    packed = PackedCovariance.of_all(replace(own, vectors=pairs, values=values), double)
    return PooledCovariance(**vars(packed), common=common.total[None])
