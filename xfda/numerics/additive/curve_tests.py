"""Two tests for each curve: of any effect, and of a departure from linearity.

A Wald test on a tuned fit is badly calibrated, because the tuning has already looked at the
response. These tests use directions chosen from the curves alone: the leading principal directions
of the linear features, and of the nonlinear ones once the linear are projected out. With
model-based errors each is then an ordinary F test. With robust ones it is a score test, on the
residuals of its null model, which no overfitting can shrink.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from xfda.numerics.additive.basis import CurveBasis
from xfda.numerics.additive.model import AdditiveModel
from xfda.numerics.arrays import ratio
from xfda.numerics.bases.values import Bumps, Identity
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import factor
from xfda.numerics.engine.solver import Problem

N_DIRECTIONS = 8
"""In each test; those of a test that has fewer are padded with zeros."""


@dataclass(frozen=True)
class Tests:
    """Directions (cells, features, k) that are orthonormal in the data within each test.

    `tested` has N_DIRECTIONS for each test, two tests to a curve. Those of a test's null model are
    the `nuisance` directions that its column of `null` (k, tests) marks with 1.
    """

    tested: Array
    nuisance: Array
    null: Array


def curve_tests(model: AdditiveModel, problem: Problem) -> Tests:
    rows, df = problem.features, problem.df
    spans = []
    for basis, columns in zip(model.bases, model.columns, strict=True):
        padding = (columns.start, model.prior.size - columns.stop), (0, 0)
        spans.append([np.pad(span, padding) for span in _spans(basis)])
    directions, nuisance, marks = [], [], []
    for i, (linear, curved) in enumerate(spans):
        known = np.zeros((len(rows), rows.shape[2], 0))
        if others := [span for j, pair in enumerate(spans) if j != i for span in pair]:
            # Each span at the same size in the data, so that the curves' units do not matter.
            sizes = [np.sqrt(((rows @ span) ** 2).sum((1, 2), keepdims=True)) for span in others]
            scaled = [ratio(span, size) for span, size in zip(others, sizes, strict=True)]
            known = _leading(rows, np.concatenate(scaled, axis=2), known, df // 4)
        lines = _leading(rows, linear, known, df // 3)
        curves = _leading(
            rows, curved, np.concatenate([known, lines], axis=2), np.minimum(df // 6, 6)
        )
        n_lines = 5 if curved.size else N_DIRECTIONS
        directions += [np.concatenate([lines[..., :n_lines], curves[..., :3]], axis=2), curves]
        nuisance += [known, lines]
        own = np.eye(2 * len(spans))[2 * i : 2 * i + 2]
        marks += [own.sum(0)] * known.shape[2] + [own[1]] * lines.shape[2]
    padded = [np.pad(d, ((0, 0), (0, 0), (0, N_DIRECTIONS - d.shape[2]))) for d in directions]
    null = np.reshape(marks, (len(marks), 2 * len(spans)))
    return Tests(np.concatenate(padded, axis=2), np.concatenate(nuisance, axis=2), null)


def _spans(basis: CurveBasis) -> tuple[Array, Array]:
    """Factors of smooth priors for the linear effects, and for the nonlinear ones."""
    first, last = basis.parts[0], basis.parts[-1]
    linear = np.kron(first.values.line()[:, None], factor(first.grid.priors.mean(0)))
    linear = np.pad(linear, ((0, basis.size - first.size), (0, 0)))
    if isinstance(last.values, Identity):
        return linear, linear[:, :0]
    values = factor(last.value_priors.mean(0))[:, :7]
    if isinstance(last.values, Bumps):
        # Coefficients that are a polynomial in the bump's centre give a polynomial in the value.
        values = chebvander(np.linspace(-1, 1, last.values.size), 6)
    curved = np.kron(values, factor(last.grid.priors.mean(0))[:, :4])
    return linear, np.pad(curved, ((basis.size - last.size, 0), (0, 0)))


def _leading(rows: Array, span: Array, known: Array, most: Array) -> Array:
    """Up to `most` principal directions in `span` that are orthogonal to those `known`."""
    if not span.size:
        return known[..., :0]
    scores, known_scores = rows @ span, rows @ known
    floor = 1e-9 * (scores**2).sum((1, 2))
    overlap = known_scores.mT @ scores
    scores = scores - known_scores @ overlap
    wide = scores.shape[1] < scores.shape[2]
    values, vectors = np.linalg.eigh(scores @ scores.mT if wide else scores.mT @ scores)
    count = max(int(most.max()), 0)
    values, vectors = (
        values[:, ::-1][:, :count],
        np.ascontiguousarray(vectors[..., ::-1][..., :count]),
    )
    keep = (values > floor[:, None]) & (np.arange(values.shape[1]) < most[:, None])
    scale = np.sqrt(ratio(keep, values))[:, None]
    vectors = scores.mT @ vectors * scale**2 if wide else vectors * scale
    return span @ vectors - known @ (overlap @ vectors)
