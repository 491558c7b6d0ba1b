"""What a concurrent fit holds."""

from dataclasses import dataclass

from xfda.numerics.blocks import Array
from xfda.numerics.engine.model import RegressionFit
from xfda.numerics.inference.term_tests import Test
from xfda.numerics.records import part, private, public


@dataclass(frozen=True)
class ConcurrentFit(RegressionFit):
    """`others` are the coefficients that `coef` leaves out. "varying" is the grid, if λ varies."""

    coef_debiased: Array = public(
        "coefficient without the ridge's shrinkage", "term", "grid", use="interval"
    )
    lam: Array = public("ridge penalty", "term", "varying")
    edf: Array = public("effective degrees of freedom", "grid")
    n_obs: Array = public("number of complete cases", "grid", count=True)
    n_samples: Array = public("number of samples used", count=True, use="summary")
    n_dropped: Array = public("number of samples dropped for missing values", count=True)
    tests: Test = part()
    others: Array | None = private("coefficients of the functions", "other", "point")
    others_debiased: Array | None = private("without the ridge", "other", "point", use="interval")
    neighbours: Array = private(
        "correlation with those before", "term", "point", "lag", use="report"
    )
    residual_df: Array = private("degrees of freedom of sigma", "point", use="interval")
