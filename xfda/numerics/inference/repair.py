"""Making a covariance of an estimate that may be negative in some directions.

Two-way clusters subtract one matrix from others, and Bartlett's kernel is not positive definite on
a surface, so either can give a negative variance.
"""

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array

FLOOR = 0.1
"""No variance is less than this share of its base, which pairs samples only within one place or
one intersection. Zero would claim certainty, and so deep a fall is the estimate's own noise."""


def along(contrasts: Array, matrix: Array) -> Array:
    """c′Mc for each column c."""
    return np.vecdot(contrasts.mT @ matrix, contrasts.mT)


def repaired(matrix: Array, base: Array, contrasts: Array) -> Array:
    """A matrix with no negative eigenvalue, whose `contrasts` keep their variances, or the `FLOOR`.

    Negative eigenvalues become zero. With many columns there always are some, and that alone would
    raise every variance, so the contrasts are then scaled back. The columns must be whitened, so
    that units do not matter.
    """
    floor = FLOOR * along(contrasts, base)
    target, matrix = np.maximum(along(contrasts, matrix), floor), _clipped(matrix)
    lacking = FLOOR * ratio(floor - along(contrasts, matrix), floor)
    matrix += lacking.max(-1, initial=0)[..., None, None] * base
    scales = np.sqrt(ratio(target, along(contrasts, matrix), 1.0).clip(0, 1))
    units = ratio(contrasts, np.linalg.norm(contrasts, axis=-2, keepdims=True))
    # Contrasts that agree to eight digits count as one: their difference is mostly rounding.
    scaling = (units * (scales - 1)[..., None, :]) @ np.linalg.pinv(units, 1e-8)
    diagonal(scaling)[...] += 1
    return scaling.mT @ matrix @ scaling


def above_floor(matrix: Array, base: Array) -> Array:
    """Raised to the `FLOOR` in every direction, for columns in any units and with no contrasts."""
    scale = np.sqrt(diagonal(base))[..., None]
    scale = scale * scale.mT
    return _clipped(ratio(matrix - FLOOR * base, scale)) * scale + FLOOR * base


def _clipped(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)[..., None, :]) @ vectors.mT
