"""Two-sided checks of intervals and p-values, over independent replicates along `replicate`.

Each bound is 3.5 Monte Carlo errors wide, which a right method leaves once in 2,000 checks, plus a
stated `slack` for what the method only approximates.
"""

import numpy as np
from scipy import stats

ERRORS = 3.5


def assert_mean(values, expected, slack=0.0, *, deviation, what):
    """`deviation` is that of one value, were the method right.

    Values are averaged within each replicate, which can only lower it. A wrong method must not
    widen its own bound, so the observed deviation counts only where it is the smaller.
    """
    each = values.mean([dim for dim in values.dims if dim != "replicate"], skipna=False).values
    if values.size > each.size:
        deviation = min(deviation, each.std(ddof=1))
    bound = ERRORS * deviation / np.sqrt(each.size) + slack
    assert abs(each.mean() - expected) <= bound, (
        f"The {what} is {each.mean():.3f}, not {expected:.3f} ± {bound:.3f}."
    )


def assert_rate(events, rate, slack=0.0):
    assert_mean(events, rate, slack, deviation=np.sqrt(rate * (1 - rate)), what="rate")


def assert_standard(z, slack=0.05):
    """The mean square is 1. That tells a wrong error from far fewer replicates than a rate does."""
    assert_mean(z**2, 1, slack, deviation=np.sqrt(2), what="mean squared z score")


def covered(limits, truth):
    return (limits.lower <= truth) & (truth <= limits.upper)


def assert_calibrated(limits, truth, slack=0.05):
    """Symmetric 95% intervals cover, and imply standard z scores.

    `slack` is for the mean squared z score, in which 0.08 is worth about one point of coverage.
    """
    middle, half = (limits.upper + limits.lower) / 2, (limits.upper - limits.lower) / 2
    assert_standard(stats.norm.ppf(0.975) * (middle - truth) / half, slack)
    assert_rate(covered(limits, truth), 0.95, slack / 8)


def assert_uniform(p, slack=0.05):
    """Null p-values: −log p has mean 1, which a factor of 3 moves by 1.1, and 5% are below 0.05."""
    assert_mean(-np.log(p), 1, slack, deviation=1, what="mean of −log p")
    assert_rate(p < 0.05, 0.05, slack / 8)
