"""Two checks of a fit against data: serial correlation, and calibration."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array

ABSORBED = 1e-5
"""An effect for each time leaves means this small beside the residuals, and they are only the
solver's error. Their correlation is NaN."""


@dataclass(frozen=True)
class Autocorrelation:
    """At each lag, in steps of length `step`. `error` holds if there is no serial correlation."""

    step: float
    lags: Array
    correlation: Array
    error: Array


def autocorrelation(residuals: Array, times: Array) -> Autocorrelation:
    """Of (series, times) residuals on one scale. Those that share a time are averaged first.

    The step is the median one, and a pair never spans a gap as if it were a step. The products of
    each time are summed over the series before they are squared for the error, so the series may
    be correlated with each other and differ in variance.
    """
    dated = np.isfinite(times)
    distinct, codes = np.unique(times[dated], return_inverse=True)
    if len(distinct) < 4:
        raise ValueError(f"An autocorrelation needs four dates; the data has {len(distinct)}.")
    step = float(np.median(np.diff(distinct)))
    # Each difference is rounded, not each time, so that months of unequal length do not drift.
    places = np.r_[0, np.round(np.diff(distinct) / step).cumsum()].astype(int)
    places, codes = np.unique(places[codes], return_inverse=True)
    sums, counts = np.zeros((2, len(places), len(residuals)))
    np.add.at(sums, codes, np.nan_to_num(residuals[:, dated].T))
    np.add.at(counts, codes, np.isfinite(residuals[:, dated].T))
    seen = counts > 0
    values = ratio(sums, counts)
    values = seen * (values - values.sum() / max(seen.sum(), 1))
    if np.linalg.norm(values) < ABSORBED * np.linalg.norm(np.nan_to_num(residuals)):
        values[:] = 0

    # As many lags as R's acf shows.
    lags = np.arange(1, min(int(10 * np.log10(len(places))), len(places) // 2) + 1)
    correlation, variance, pairs = np.empty((3, len(lags)))
    for i, lag in enumerate(lags):
        _, early, late = np.intersect1d(places + lag, places, return_indices=True)
        first, second = values[early] * seen[late], values[late] * seen[early]
        products, size = np.vecdot(first, second), np.linalg.norm(first) * np.linalg.norm(second)
        pairs[i] = (seen[early] & seen[late]).any(-1).sum()
        correlation[i] = products.sum() / size if size else np.nan
        variance[i] = products @ products / size**2 if size else 0
    # One lag's variance is noisy, and goes as 1 / pairs, so all lags estimate the constant.
    constant = ratio(variance @ pairs, np.count_nonzero(pairs))
    return Autocorrelation(step, lags, correlation, np.sqrt(ratio(constant, pairs, np.nan)))


@dataclass(frozen=True)
class CalibrationCurve:
    """For each group: its mean predicted probability, and its share of events with an interval."""

    predicted: Array
    observed: Array
    lower: Array
    upper: Array


def calibration(probabilities: Array, events: Array, confidence: float) -> CalibrationCurve:
    """In groups by the probability's quantiles: ten, or fewer so that each has about 20 samples.

    The intervals are Wilson's, for independent samples.
    """
    from scipy.stats import binomtest

    seen = np.isfinite(probabilities + events)
    probabilities, events = probabilities[seen], events[seen]
    if not seen.any():
        return CalibrationCurve(*np.empty((4, 0)))
    shares = np.linspace(0, 1, np.clip(len(events) // 20, 2, 10) + 1)[1:-1]
    groups = np.searchsorted(np.quantile(probabilities, shares), probabilities)
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, hits = np.bincount(groups), np.bincount(groups, events)
    limits = [
        binomtest(round(k), n).proportion_ci(confidence, "wilson")
        for k, n in zip(hits, sizes, strict=True)
    ]
    return CalibrationCurve(
        np.bincount(groups, probabilities) / sizes, hits / sizes, *np.transpose(limits)
    )
