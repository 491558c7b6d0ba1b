"""Critical values for estimates with t-distributed errors: at one point, or at all at once.

A band's level is simulated where the whole covariance is at hand. A coefficient curve keeps only
each point's correlation with its neighbours, which bounds the chance of leaving a band.
"""

from collections.abc import Iterable

import numpy as np
import scipy
from numpy.typing import ArrayLike

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array

N_DRAWS = 4000
"""They fix a 95% level to about 1%."""
N_RESCALINGS = 7
"""Each gains about a digit."""
N_NEIGHBOURS = 2
"""One correlation gives a smooth process's rate of exits, and a second tells a rough one."""


def t_quantile(confidence: float, df: ArrayLike) -> Array:
    """The half-width of a two-sided interval, in standard errors."""
    return scipy.special.stdtrit(df, (1 + confidence) / 2)


def t_p_value(statistic: ArrayLike, df: ArrayLike) -> Array:
    return 2 * scipy.special.stdtr(df, -np.abs(statistic))


def near_products(curves: Array) -> Array:
    """Σ over (..., n, points) curves of y(t) y(t − k), for k = 0, 1, 2: (..., points, 3)."""
    points = curves.shape[-1]
    products = np.zeros((1 + N_NEIGHBOURS, *curves.shape[:-2], points))
    for k, out in enumerate(products):
        np.einsum("...nt,...nt->...t", curves[..., k:], curves[..., : points - k], out=out[..., k:])
    return np.moveaxis(products, 0, -1)


def neighbour_correlations(products: Array) -> Array:
    """(..., points, 2), from `near_products`."""
    deviation = np.sqrt(np.maximum(products[..., 0], 0))
    lags = range(1, 1 + N_NEIGHBOURS)
    found = [ratio(products[..., k], deviation * np.roll(deviation, k, axis=-1)) for k in lags]
    return np.stack(found, axis=-1)


def exceedance(level: Array, df: Array, neighbours: Array) -> Array:
    """The chance that a t process along the last axis leaves ±level anywhere.

    `level` and `df` are (..., points), NaN where there is no estimate; `neighbours` is
    (..., points, 2), each point's correlation with the two before it.

    The chance is at most that at the first point plus the expected number of later exits
    (Hunter-Worsley), which is tight for a smooth process. A rough one leaves in bursts, so where
    the two correlations show roughness the count is scaled by Siegmund's random-walk correction.
    """
    near, far = np.moveaxis(np.clip(np.nan_to_num(neighbours), -1, 1), -1, 0)
    tail = t_p_value(level, df)
    # Owen's T gives the exit rate of a Gaussian process; it is used at the level with this tail.
    normal = -scipy.special.ndtri(np.maximum(tail, 1e-300) / 2)
    near = np.maximum(near, 0)
    exits = 4 * scipy.special.owens_t(normal, np.sqrt((1 - near) / (1 + near)))
    smoothness = np.log2(np.clip(ratio(1 - far, 1 - near, 4.0), 2, 4))
    half_step = normal * np.sqrt((1 - near) / 2)
    density = np.exp(-(half_step**2) / 2) / np.sqrt(2 * np.pi)
    bursts = np.minimum(half_step / (half_step * scipy.special.ndtr(half_step) + density), 1)
    exits = np.where(near > 0, exits * bursts ** (2 / smoothness - 1), tail)
    total = np.nansum(exits, axis=-1)
    return np.where(np.isnan(tail).all(-1), np.nan, np.minimum(total, 1))


def band_level(confidence: float, df: Array, neighbours: Array) -> Array:
    """The (..., 1) level that the process exceeds anywhere with chance 1 − confidence."""
    known = ~np.isnan(df)
    count = np.maximum(known.sum(-1, keepdims=True), 1)
    typical = ratio(count, np.nansum(1 / df, axis=-1, keepdims=True), np.nan)
    # The chance is nearly proportional to that at one point, so rescaling this converges quickly.
    tail = (1 - confidence) / count
    for _ in range(N_RESCALINGS):
        level = -scipy.special.stdtrit(typical, tail / 2)
        chance = exceedance(level, df, neighbours)[..., None]
        tail = np.minimum(tail * ratio(1 - confidence, chance, 1.0), 1)
    return -scipy.special.stdtrit(typical, tail / 2)


def simulated_level(confidence: float, df: float, roots: Iterable[Array]) -> float:
    """The same for errors R·z, given runs of the rows of R, each of length 1 or 0.

    The draws of z are fixed, so that a band is repeatable.
    """
    rng, draws, largest = np.random.default_rng(0), None, np.zeros(N_DRAWS)
    scale = np.sqrt(rng.chisquare(df, N_DRAWS) / df)
    for root in roots:
        draws = rng.standard_normal((N_DRAWS, root.shape[1])) if draws is None else draws
        largest = np.maximum(largest, np.abs(draws @ root.T).max(1))
    return float(np.quantile(largest / scale, confidence))
