"""A test for any effect of each curve.

It is a score test in directions chosen from the curves alone, so the tuning does not enter: the
leading principal directions of smooth slopes, once the other curves are projected out.
"""

import numpy as np

from xfda.numerics.arrays import diagonal
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import factor
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.inference.intervals import score_p_value

N_DIRECTIONS = 24


def effect_p_values(equations: Equations, meat: Array, clusters: float, df: float) -> Array:
    """`meat` is the covariance of the normal equations' errors, estimated from `clusters`."""
    gram, prior, found = equations.gram, equations.model.prior, []
    for block, own in zip(prior.blocks, prior.columns, strict=True):
        smooth = np.kron(factor(block.outer.mean(0)), factor(block.inner.mean(0)))
        span = np.pad(smooth, ((own.start, prior.size - own.stop), (0, 0)))
        others = np.r_[: own.start, own.stop : prior.size]
        among = gram[np.ix_(others, others)]
        among += np.diag(np.where(diagonal(among) > 0, 1e-8 * diagonal(among), 1))
        span[others] = -np.linalg.solve(among, gram[others] @ span)
        values, vectors = np.linalg.eigh(span.T @ gram @ span)
        keep = np.flatnonzero(values > 1e-9 * values[-1])[-N_DIRECTIONS:]
        directions = span @ vectors[:, keep] / np.sqrt(values[keep])
        scores, covariance = equations.target @ directions, directions.T @ meat @ directions
        found.append(score_p_value(scores, covariance, *map(np.asarray, (len(keep), clusters, df))))
    return np.array(found)
