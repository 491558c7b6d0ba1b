"""Functions of a lag, which may change fast soon after the exposure, and fade later."""

from collections.abc import Sequence

import numpy as np

from xfda.numerics.bases.grid import GridBasis, grid_basis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.roots import factor

FADING = ((0.12, 6.0), (0.25, 2.0), (0.7, 0.0))
"""Pairs of a scale and a rate of decay, both along log(1 + lag): brief, slow and lasting effects.
Epidemiologists put their knots at even steps of log lag for the same reason (Gasparrini 2014)."""


def lag_basis(lags: Array, scales: Sequence[float], tolerance: float) -> GridBasis:
    """For ascending lags. Beside the `FADING` rungs come even ones, for effects that start late."""
    warped = np.sign(lags) * np.log1p(np.abs(lags) - np.abs(lags).min())
    age = np.abs(warped) / np.abs(warped).max()

    def root(points: Array, scale: float) -> Array:
        basis = grid_basis(Domain((points - points[0]) / np.ptp(points)), [scale], tolerance / 10)
        return basis.functions @ factor(basis.priors[0])

    roots = [root(warped, scale) * np.exp(-rate * age**2)[:, None] for scale, rate in FADING]
    roots += [root(lags, scale) for scale in scales]
    sized = np.hstack([each / np.linalg.norm(each, 2) for each in roots])
    vectors, values, _ = np.linalg.svd(sized, full_matrices=False)
    functions = vectors[:, values**2 > 3 * tolerance] * np.sqrt(len(lags))
    halves = [functions.T @ each / len(lags) for each in roots]
    return GridBasis(functions, np.stack([half @ half.T for half in halves]))
