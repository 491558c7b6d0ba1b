"""A block's predictors and response, as columns over (cells, samples, points)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.arrays import FEW_COLUMNS, ratio
from xfda.numerics.blocks import Array, Block, Samples, Squares, Totals
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.engine.design import Design, States
from xfda.numerics.inference.meat import Scores
from xfda.numerics.moments import CANCELLED, Moments, complete_cases
from xfda.numerics.screening.gaps import has_gaps
from xfda.numerics.terms.protocol import ScalarTerm


def as_columns(design: Design, states: States, block: Block) -> Block:
    """With a predictor for each column of the design, NaN where a sample lacks a scalar."""
    columns = []
    for number in design.order:
        term = design.terms[number]
        assert isinstance(term, ScalarTerm)
        if (values := design.inputs(term, block)[0]).ndim == 3:
            columns.append(values)
        else:
            missing = np.where(block.has_covariates, 0, np.nan)[..., None]
            features = design.scalar_features(number, block, states) + missing
            columns.extend(np.moveaxis(features, -1, 0))
    named = {**block.named, **design.groups.set_aside(block)}
    return replace(block, predictors=tuple(columns), named=named)


def predictor_columns(block: Block) -> list[Array]:
    return [values if values.ndim == 3 else values[..., None] for values in block.predictors]


def _weights(block: Block) -> Array | None:
    return np.nan_to_num(block.weights)[..., None] if "weights" in block.named else None


@dataclass(frozen=True)
class Constant:
    """A statistic that is the same in every block."""

    value: Array | None

    def merge(self, other: "Constant") -> "Constant":
        return self


@dataclass(frozen=True)
class FirstPass(Totals):
    """`pairs` are the joint moments of each point and the one before it, if they were asked for.

    `weight` is that of the samples used, and `lam` any penalties that were given.
    """

    moments: Moments
    pairs: Moments | None
    n_samples: Array
    n_used: Array
    n_dropped: Array
    weight: Array
    lam: Constant

    @property
    def unit(self) -> Array:
        """The mean weight."""
        return ratio(self.weight, self.n_used, 1.0)


def first_pass(pairs: bool, block: Block) -> FirstPass:
    columns, weights = [*predictor_columns(block), block.response], _weights(block)
    moments = Moments.pointwise(columns, weights)
    used = block.weights > 0
    if (moments.count.max(-1) < used.sum(-1)).any():
        used = complete_cases(columns, weights)[1].max(-1) > 0
    full = np.broadcast_arrays(*columns)
    lagged = [column[..., 1:] for column in full] + [column[..., :-1] for column in full]
    return FirstPass(
        moments=moments,
        pairs=Moments.pointwise(lagged, weights) if pairs else None,
        n_samples=np.full(block.shape[0], block.shape[1]),
        n_used=used.sum(-1),
        n_dropped=(~used & (block.weights != 0)).sum(-1),
        weight=block.weights.sum(-1, where=used),
        lam=Constant(block.state.get("lam")),
    )


def centred_columns(block: Block, fit: Pointwise) -> tuple[list[Array], Array | None]:
    """Finite, centred columns, the response last, and weights that are zero at incomplete cases."""
    columns, weights = [*predictor_columns(block), block.response], _weights(block)
    if not fit.complete and any(has_gaps(column) for column in columns):
        columns, weights = complete_cases(columns, weights)
    centred = [column - mean[:, None] for column, mean in zip(columns, fit.centre, strict=True)]
    return centred, None if weights is None else weights / fit.unit[:, None, None]


def combine(matrix: Array, columns: list[Array], out: Array | None = None) -> Array:
    """Σ_j matrix[i, j] · columns[j] for each i; the matrix is (i, j, cells, points)."""
    if out is None:
        out = np.empty((len(matrix), len(columns[0]), columns[0].shape[1], matrix.shape[-1]))
    if len(columns) > FEW_COLUMNS:
        stacked = np.stack([column.mT for column in np.broadcast_arrays(*columns)], axis=-2)
        products = np.ascontiguousarray(np.moveaxis(matrix, (0, 1), (-2, -1))) @ stacked
        out[...] = np.moveaxis(products, 2, 0).mT
        return out
    for row, total in zip(matrix, out, strict=True):
        np.multiply(columns[0], row[0][:, None], out=total)
        for factor, column in zip(row[1:], columns[1:], strict=True):
            total += column * factor[:, None]
    return out


def residuals_of(fit: Pointwise, columns: list[Array]) -> Array:
    fitted = combine(fit.slopes[None], columns[:-1])[0]
    return np.subtract(columns[-1], fitted, out=fitted)


def with_exact_rss(fit: Pointwise, samples: Samples) -> Pointwise:
    """Where the predictors explain nearly all, cross-products lose the rest to rounding.

    One more pass then sums the residuals themselves.
    """
    if not (lost := fit.valid & (fit.rss < CANCELLED * fit.tss)).any():
        return fit
    found = samples.reduce(partial(_squares, fit)).squares / fit.unit[:, None]
    return replace(fit, rss=np.where(lost, found, fit.rss))


def _squares(fit: Pointwise, block: Block) -> Squares:
    columns, weights = centred_columns(block, fit)
    return Squares((residuals_of(fit, columns) ** 2 * (1 if weights is None else weights)).sum(1))


def pointwise_scores(fit: Pointwise, block: Block) -> Scores:
    columns, weights = centred_columns(block, fit)
    return scores_of(fit, columns, residuals_of(fit, columns), weights)


def scores_of(
    fit: Pointwise, columns: list[Array], residuals: Array, weights: Array | None
) -> Scores:
    """Computed with the grid last, as the data lies, and handed over as views."""
    whitener, first = fit.whitener.transpose(3, 2, 0, 1), int(fit.intercept)
    rows = np.empty((len(whitener), *residuals.shape))
    rows[:first] = whitener[0, 0][:, None]
    combine(whitener[first:, first:], columns[:-1], out=rows[first:])
    roots = np.ones((*residuals.shape[:2], 1)) if weights is None else np.sqrt(weights)
    if weights is not None:
        rows *= roots
        residuals = residuals * roots
    return Scores(rows.transpose(1, 3, 2, 0), residuals.mT, roots.mT)


def leverage_of(fit: Pointwise, columns: list[Array]) -> Array:
    """Each value's leverage, if its weight were 1."""
    products = (a * b for a, b in zip(combine(fit.inverse, columns[:-1]), columns, strict=False))
    return sum(products, ratio(fit.intercept, fit.weight)[:, None])
