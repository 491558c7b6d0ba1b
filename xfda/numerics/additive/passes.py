"""What the passes over the training data compute in each block."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xfda.numerics.additive.model import AdditiveModel, linear_predictor
from xfda.numerics.arrays import weighted_sum
from xfda.numerics.blocks import Array, Arrays, Block, Sums, Together
from xfda.numerics.families import Local
from xfda.numerics.moments import Moments
from xfda.numerics.screening.samples import tally


@dataclass(frozen=True)
class Range:
    """The lowest and highest value at each grid point."""

    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array, used: Array) -> "Range":
        where = True if used.all() else used[..., None]
        return cls(
            values.min(1, initial=np.inf, where=where), values.max(1, initial=-np.inf, where=where)
        )

    def merge(self, other: "Range") -> "Range":
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


class Fitness(NamedTuple):
    """Weighted sums over the samples, which judge a set of coefficients."""

    weight: Array
    deviance: Array
    pearson: Array
    exposure: Array
    density: Array
    excess: Array
    squared_error: Array
    absolute_error: Array
    log_error: Array


@dataclass(frozen=True)
class Working:
    """A block as one Newton step sees it: weighted least squares on the last column of `rows`."""

    rows: Array
    weights: Array
    prior_weights: Array
    observed: Array
    fitted: Array
    local: Local
    description: Together | None


@dataclass(frozen=True)
class Training:
    """The training samples at given coefficients; without any, at the family's starting values."""

    model: AdditiveModel
    state: Arrays
    response_name: str
    coefficients: Array | None = None
    controls: Arrays = field(default_factory=dict)

    def working(self, block: Block) -> Working:
        model, family, first = self.model, self.model.family, self.coefficients is None
        screened = model.screen(block, self.state, training=True)
        weights, counts = tally(block, screened)
        used = weights > 0
        rows, sums = model.rows(block, screened, self.state, weights if first else None)
        given = {role: np.where(used, values, 1.0) for role, values in block.named.items()}
        y, offset = given["response"], given.get("offset", 0.0)
        observed = y / np.maximum(given.get("trials", 1.0), 1e-300)
        description = None
        if self.coefficients is None:
            if not family.is_valid(y, given).all():
                raise ValueError(
                    f"With family={family.name!r}, {self.response_name!r} must hold "
                    f"{family.domain}. Correct it, or choose another family."
                )
            eta = family.start(y, given)
            local = family.starting_local(y, eta, given)
            totals = Sums(
                (counts, weighted_sum(weights, rows[..., model.n_covariates : -1]), *sums)
            )
            ranges = (Range.of(values, used) for values in screened.curves)
            description = Together((totals, Moments.of_rows(observed[..., None], weights), *ranges))
        else:
            eta = np.where(used, linear_predictor(rows, self.coefficients) + offset, 0)
            given |= {name: values[:, None] for name, values in self.controls.items()}
            local = family.local(y, eta, given)
        rows[..., -1] = eta - offset + local.score / local.curvature
        return Working(
            rows, weights * local.curvature, weights, observed, family.mean(eta), local, description
        )

    def newton_step(self, block: Block) -> Together:
        """The working problem's moments, the `Fitness`, and at the start a description."""
        work = self.working(block)
        error = np.abs(work.observed - work.fitted)
        local = work.local
        terms = (
            1.0,
            local.deviance,
            local.pearson,
            local.exposure,
            local.density,
            local.excess,
            error**2,
            error,
        )
        sums = [(work.prior_weights * term).sum(-1) for term in (*terms, np.log(error + 1e-300))]
        parts = Moments.of_rows(work.rows, work.weights), Sums(tuple(sums))
        return Together(parts if work.description is None else (*parts, work.description))
