"""The directions in which each penalised term of a fit to a scalar response is tested."""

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
    numbers = [number for number in design.functions if design.terms[number].prior]
    spans = [span for number in numbers for span in design.spans(number)]
    whole, df = np.hstack(spans), problem.df
    # All the work is done on combinations of the spans' columns, in as few rows as those need.
    rows: Array = problem.features @ whole
    rows = np.asarray(np.linalg.qr(rows, "r")) if rows.shape[1] > 2 * rows.shape[2] else rows
    spans = [np.eye(rows.shape[2])[:, own] for own in slices([s.shape[1] for s in spans])]
    none = np.zeros((len(rows), rows.shape[2], 0))
    if len(numbers) < MANY_TERMS:
        # Each span at the same size in the data, so that the terms' units do not matter.
        parts = [ratio(s, np.sqrt(((rows @ s) ** 2).sum((1, 2), keepdims=True))) for s in spans]
    else:
        share = np.maximum(df // (4 * len(spans) - 8), 1)
        parts = [leading(rows, span, none, share) for span in spans]
    directions = []
    for i in range(0, len(spans), 2):
        (linear, curved), others = spans[i : i + 2], parts[:i] + parts[i + 2 :]
        known = leading(rows, np.concatenate([none, *others], axis=2), none, df // 4)
        lines = leading(rows, linear, known, df // 3)
        curves = leading(rows, curved, np.concatenate([known, lines], 2), np.minimum(df // 6, 6))
        n_lines = 5 if curved.size else N_DIRECTIONS
        directions += [np.concatenate([lines[..., :n_lines], curves[..., :3]], axis=2), curves]
    padded = [np.pad(d, ((0, 0), (0, 0), (0, N_DIRECTIONS - d.shape[2]))) for d in directions]
    return whole @ np.concatenate(padded, axis=2)
