"""Stacking (Breiman 1996): the shares of several fits that predict held-out samples best."""

from itertools import combinations

import numpy as np

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array

HANDICAP = 2.0
"""What a whole share costs a rival, in error variances: as in AIC, the price of one more parameter.
The first fit then keeps all the weight unless the data speaks against it."""


def earned(share: Array, residuals: Array, variance: Array, tuned: Array) -> Array:
    """The shares, less those of fits that have not earned their `tuned` parameters.

    Held-out errors flatter a fit by what was tuned on all samples. The last fit has no such
    parameters, and another must beat it by AIC's price for them. Where it falls well short
    the data cannot tell the two apart, and they go halves. The change is gradual, so that the
    shares stay a continuous function of the data.
    """
    errors = ratio(squared_norm(residuals), variance[:, None])
    gain = (errors[:, -1:] - errors) / HANDICAP
    lost = share * np.clip(2 * (tuned - gain), 0, tuned) / (2 * np.maximum(tuned, 1))
    kept = share - lost
    kept[:, -1] += lost.sum(-1)
    return kept


def shares(residuals: Array, variance: Array) -> Array:
    """(cells, fits), none negative and of sum 1, from (cells, fits, n) held-out residuals."""
    products = ratio(residuals @ residuals.mT, variance[:, None, None])
    cells, size, _ = products.shape
    # The ridge settles ties between fits that are the same.
    diagonal(products)[...] += 1e-9 * (diagonal(products) + 1)
    cost = HANDICAP * (np.arange(size) > 0)
    best, lowest = np.zeros((cells, size)), np.full(cells, np.inf)
    # With so few fits, trying each subset solves all cells at once.
    for subset in (list(s) for k in range(size) for s in combinations(range(size), k + 1)):
        right = np.tile(np.c_[np.ones(len(subset)), cost[subset] / 2], (cells, 1, 1))
        even, offset = np.moveaxis(np.linalg.solve(products[:, subset][..., subset], right), -1, 0)
        trial = np.zeros((cells, size))
        trial[:, subset] = even * ((1 + offset.sum(-1)) / even.sum(-1))[:, None] - offset
        score = np.vecdot(np.matvec(products, trial) + cost, trial)
        better = (trial >= 0).all(-1) & (score < lowest)
        best[better], lowest[better] = trial[better], score[better]
    return best
