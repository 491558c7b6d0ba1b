"""The directions in which each penalised term of a fit to a scalar response is tested."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio, slices
from xfda.numerics.blocks import Array
from xfda.numerics.engine.design import Design
from xfda.numerics.engine.solver import Problem
from xfda.numerics.inference.term_tests import N_DIRECTIONS, leading

MANY_TERMS = 4
"""From here on, each term's part in the others' tests is chosen once, and not for each test."""


def directions_to_test(design: Design, problem: Problem) -> Array:
    """(cells, features, k): for each penalised term, N_DIRECTIONS for each of its two tests.

    The other terms may take a quarter of the degrees of freedom, and its own linear part a third,
    which leaves a sixth for the nonlinear test and as much again for the residuals.
    """
    features, df = problem.features, problem.df
    numbers = [number for number in design.functions if design.terms[number].prior]
    spans = [_Span(span, features @ span) for number in numbers for span in design.spans(number)]
    if len(numbers) < MANY_TERMS:
        # Each span at the same size in the data, so that the terms' units do not matter.
        parts = [span.scaled() for span in spans]
    else:
        parts = [span.leading(np.maximum(df // (4 * len(spans) - 8), 1)) for span in spans]
    directions = []
    for i in range(0, len(spans), 2):
        # The work is done on combinations of these few columns.
        every = [*spans[i : i + 2], *parts[:i], *parts[i + 2 :]]
        rows: Array = np.concatenate([each.scores for each in every], axis=2)
        places = slices([each.scores.shape[2] for each in every])
        linear, curved, others = np.split(np.eye(rows.shape[2]), [p.stop for p in places[:2]], 1)
        known = leading(rows, others, np.zeros((len(rows), rows.shape[2], 0)), df // 4)
        lines = leading(rows, linear, known, df // 3)
        curves = leading(rows, curved, np.concatenate([known, lines], 2), np.minimum(df // 6, 6))
        n_lines = 5 if curved.size else N_DIRECTIONS
        tests = np.concatenate([lines[..., :n_lines], curves[..., :3]], axis=2), curves
        padded = [np.pad(d, ((0, 0), (0, 0), (0, N_DIRECTIONS - d.shape[2]))) for d in tests]
        both = np.concatenate(padded, axis=2)
        pairs = zip(every, places, strict=True)
        directions.append(sum(each.directions @ both[:, own] for each, own in pairs))
    return np.concatenate(directions, axis=2)


@dataclass(frozen=True)
class _Span:
    """(..., features, k) directions, and the (cells, rows, k) features along them."""

    directions: Array
    scores: Array

    def scaled(self) -> "_Span":
        size = np.sqrt((self.scores**2).sum((1, 2), keepdims=True))
        return _Span(ratio(self.directions, size), ratio(self.scores, size))

    def leading(self, most: Array) -> "_Span":
        cells, _, size = self.scores.shape
        chosen = leading(self.scores, np.eye(size), np.zeros((cells, size, 0)), most)
        return _Span(self.directions @ chosen, self.scores @ chosen)
