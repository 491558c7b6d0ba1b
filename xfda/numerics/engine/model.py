"""What the three regressions' procedures have in common: their results."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xfda.numerics.blocks import Array, Arrays, Samples
from xfda.numerics.engine.design import Design, States
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.records import Schema, part, private, public
from xfda.numerics.screening.samples import Tallies
from xfda.numerics.status import fill_in, repeated, unfitted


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


@dataclass(frozen=True)
class PenalisedFit(RegressionFit):
    """A fit on whole curves, under one penalty."""

    lam: Array = public("penalty")
    edf: Array = public("effective degrees of freedom")
    tallies: Tallies = part()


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

    @abstractmethod
    def __call__(self, samples: Samples) -> Arrays: ...

    def schema_of(
        self, record: type, sizes: Mapping[str, int], omitted: Collection[str], **parts: Schema
    ) -> Schema:
        design = self.design
        shared = {"term": len(design.labels), "curve_term": len(design.functions), "pair": 2}
        return Schema(record, {**shared, **sizes}, {**parts, "states": design.schemas}, omitted)

    def blank(self) -> Arrays:
        return unfitted({}, ["n_obs"]) | self.schema.blank()

    def results(self, count: Array) -> Results:
        """For cells with these numbers of usable samples."""
        return Results(self.schema, repeated(self.blank(), len(count)) | {"n_obs": np.array(count)})
