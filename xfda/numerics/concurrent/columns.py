"""A block's predictors and response, as columns over (cells, samples, points)."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Block, Sums, Together
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.moments import Moments, complete_cases
from xfda.numerics.screening.gaps import has_gaps


def predictor_columns(block: Block) -> list[Array]:
    return [values if values.ndim == 3 else values[..., None] for values in block.predictors]


def _weights(block: Block) -> Array | None:
    return np.nan_to_num(block.weights)[..., None] if "weights" in block.named else None


@dataclass(frozen=True)
class Kept:
    """A statistic that is the same in every block."""

    value: Array | None

    def merge(self, other: "Kept") -> "Kept":
        return self


def first_pass(pairs: bool, block: Block) -> Together:
    """The moments; all samples, those used, their weight, those dropped; any given penalties.

    With `pairs`, also the joint moments of each point and the one before it.
    """
    columns, weights = [*predictor_columns(block), block.response], _weights(block)
    moments = Moments.pointwise(columns, weights)
    used = block.weights > 0
    if (moments.count.max(-1) < used.sum(-1)).any():
        used = complete_cases(columns, weights)[1].max(-1) > 0
    totals = used.sum(-1), block.weights.sum(-1, where=used), (~used & (block.weights != 0)).sum(-1)
    parts = (
        moments,
        Sums((np.full(block.shape[0], block.shape[1]), *totals)),
        Kept(block.state.get("lam")),
    )
    if not pairs:
        return Together(parts)
    full = np.broadcast_arrays(*columns)
    lagged = [column[..., 1:] for column in full] + [column[..., :-1] for column in full]
    return Together((*parts, Moments.pointwise(lagged, weights)))


def centred_columns(block: Block, fit: Pointwise, unit: Array) -> tuple[list[Array], Array | None]:
    """Finite, centred columns, the response last, and weights that are zero at incomplete cases."""
    columns, weights = [*predictor_columns(block), block.response], _weights(block)
    if not fit.complete and any(has_gaps(column) for column in columns):
        columns, weights = complete_cases(columns, weights)
    centred = [column - mean[:, None] for column, mean in zip(columns, fit.centre, strict=True)]
    return centred, None if weights is None else weights / unit[:, None, None]


def combine(matrix: Array, columns: list[Array]) -> list[Array]:
    """Σ_j matrix[i, j] · columns[j] for each i; the matrix is (i, j, cells, points)."""
    if len(columns) > 4:
        stacked = np.stack([column.mT for column in np.broadcast_arrays(*columns)], axis=-2)
        products = np.ascontiguousarray(np.moveaxis(matrix, (0, 1), (-2, -1))) @ stacked
        return list(np.moveaxis(products, 2, 0).mT)
    results = []
    for row in matrix:
        total = columns[0] * row[0][:, None]
        for factor, column in zip(row[1:], columns[1:], strict=True):
            total += column * factor[:, None]
        results.append(total)
    return results


def residuals_of(fit: Pointwise, columns: list[Array]) -> Array:
    fitted = combine(fit.slopes[None], columns[:-1])[0]
    return np.subtract(columns[-1], fitted, out=fitted)


def leverage_of(fit: Pointwise, columns: list[Array]) -> Array:
    """Each value's leverage, if its weight were 1."""
    products = (a * b for a, b in zip(combine(fit.inverse, columns[:-1]), columns, strict=False))
    return sum(products, ratio(fit.intercept, fit.weight)[:, None])
