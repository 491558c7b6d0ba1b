"""What the three regressions' procedures have in common: their results."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from xfda.numerics.arrays import slices
from xfda.numerics.blocks import Array, Arrays, Block, Samples
from xfda.numerics.engine.design import Design, States
from xfda.numerics.engine.solver import Problem
from xfda.numerics.groups.effects import GroupEffects
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.term_tests import Test
from xfda.numerics.records import Schema, part, private, public
from xfda.numerics.screening.samples import Tallies
from xfda.numerics.status import Status, fill_in, repeated, unfitted


@dataclass(frozen=True)
class RegressionFit:
    """What every regression's fit holds. Only a response that is a curve has the axis "grid"."""

    coef: Array = public("coefficient", "term", "grid", use="predict")
    coef_se: Array = public("standard error of the coefficient", "term", "grid")
    coef_df: Array = public("degrees of freedom of the standard error", "term", "grid")
    p_effect: Array = public("p-value of the test for any effect", "curve_term")
    sigma: Array = public(
        "standard deviation of the errors", "grid", use="interval", units="response"
    )
    r2: Array = public("share of the variance explained", "grid", units="1")
    n_clusters: Array = public("number of independent groups of samples", count=True)
    selection: Array = private("penalties and their scores", "pair", "trial", use="report")
    df: Array = private("degrees of freedom of the errors", "point", use="interval")
    covariance: Covariance = part()
    states: States = part()
    groups: GroupEffects | None = part()


Fit = TypeVar("Fit", bound=RegressionFit)


@dataclass(frozen=True)
class PenalisedFit(RegressionFit):
    """A fit on whole curves, under one penalty."""

    lam: Array = public("penalty")
    edf: Array = public("effective degrees of freedom")
    term_edf: Array = public(
        "effective degrees of freedom of the term", "model_term", use="summary"
    )
    tests: Test = part()
    tallies: Tallies = part()


def coef_places(design: Design) -> dict[int, slice]:
    """The terms that have coefficients in `coef`, and where."""
    _, *places = slices([int(design.intercept), *(len(term.labels) for term in design.terms)])
    return {number: own for number, own in enumerate(places) if design.terms[number].labels}


def whole(coef: Array, others: Array | None) -> Array:
    """All the coefficient curves: those in `coef`, and any of functions."""
    return coef if others is None else np.concatenate([coef, others], axis=1)


def without_intercept_error(fit: Fit) -> Fit:
    """Beside fixed effects, the intercept is only their mean."""
    error, df = np.array(fit.coef_se), np.array(fit.coef_df, float)
    error[:, 0] = df[:, 0] = np.nan
    return replace(fit, coef_se=error, coef_df=df)


def outcome(design: Design, problem: Problem, status: Array) -> tuple[Array, Array]:
    """Each cell's status and culprit, counting a term that fixed effects absorb as collinear."""
    culprit = np.where(problem.culprit >= 0, problem.culprit, design.absorbed_term(problem))
    absorbed = (problem.culprit < 0) & (culprit >= 0) & (status != Status.TOO_FEW_SAMPLES)
    return np.where(absorbed, Status.COLLINEAR, status), culprit


@dataclass(frozen=True)
class Results:
    """The arrays of a batch of cells, which begin as those of cells without data."""

    schema: Schema
    arrays: Arrays

    def ended(self, cells: Array, count: Array, status: Array, culprit: Array) -> None:
        for name, values in (("n_obs", count), ("status", status), ("culprit", culprit)):
            self.arrays[name][cells] = values

    def filled(self, cells: Array, fit: Any) -> Arrays:
        """With the fit of those among the `cells` that ended well."""
        fill_in(self.arrays, cells, self.schema.flat(fit), self.arrays["status"][cells])
        return self.arrays


@dataclass(frozen=True)
class Model(ABC):
    """A regression's `Procedure`."""

    design: Design
    dependence: Dependence

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @property
    @abstractmethod
    def level_sizes(self) -> dict[str, int]:
        """The model's own axes of `GroupEffects`."""

    @abstractmethod
    def __call__(self, samples: Samples) -> Arrays: ...

    def contrasted(self, fit: Any, block: Block, baseline: Block) -> tuple[Block, Block]:
        """Two states of the same samples, as a contrast between them should see them."""
        return block, baseline

    def schema_of(
        self, record: type, sizes: Mapping[str, int], omitted: Collection[str], **parts: Schema
    ) -> Schema:
        design = self.design
        shared = {"term": len(design.labels), "curve_term": len(design.functions), "pair": 2}
        own: dict[str, Any] = {**parts, "states": design.schemas}
        shared["model_term"] = len(design.terms)
        if "tests" in [each.name for each in fields(record)]:
            own["tests"] = Schema(Test, shared)
        if design.groups:
            own["groups"] = GroupEffects.schema(design.groups, **self.level_sizes)
        return Schema(record, {**shared, **sizes}, own, omitted)

    def blank(self) -> Arrays:
        return unfitted({}, ["n_obs"]) | self.schema.blank()

    def results(self, count: Array) -> Results:
        """For cells with these numbers of usable samples."""
        return Results(self.schema, repeated(self.blank(), len(count)) | {"n_obs": np.array(count)})
