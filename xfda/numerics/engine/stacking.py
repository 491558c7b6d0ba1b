"""Stacking (Breiman 1996): the shares of several fits that predict held-out samples best."""

from itertools import combinations

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array

HANDICAP = 2.0
"""What a whole share costs a rival, in error variances: as in AIC, the price of one more parameter.
The first fit then keeps all the weight unless the data speaks against it."""


def shares(residuals: Array, variance: Array, tuned: Array) -> Array:
    """(cells, fits), none negative and of sum 1, from (cells, fits, n) held-out residuals.

    Those flatter a fit by what was `tuned` on all samples: (cells, fits) numbers of parameters.
    """
    products = ratio(residuals @ residuals.mT, variance[:, None, None])
    cells, size, _ = products.shape
    # The ridge settles ties between fits that are the same.
    diagonal(products)[...] += 1e-9 * (diagonal(products) + 1)
    cost = HANDICAP * ((np.arange(size) > 0) + tuned)
    best, lowest = np.zeros((cells, size)), np.full(cells, np.inf)
    # With so few fits, trying each subset solves all cells at once.
    for subset in (list(s) for k in range(size) for s in combinations(range(size), k + 1)):
        right = np.stack([np.ones((cells, len(subset))), cost[:, subset] / 2], axis=-1)
        even, offset = np.moveaxis(np.linalg.solve(products[:, subset][..., subset], right), -1, 0)
        trial = np.zeros((cells, size))
        trial[:, subset] = even * ((1 + offset.sum(-1)) / even.sum(-1))[:, None] - offset
        score = np.vecdot(np.matvec(products, trial) + cost, trial)
        better = (trial >= 0).all(-1) & (score < lowest)
        best[better], lowest[better] = trial[better], score[better]
    return best
