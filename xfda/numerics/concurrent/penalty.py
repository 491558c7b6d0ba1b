"""The penalty of the `Smooth` terms, which is the same at every grid point."""

from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array
from xfda.numerics.engine.design import Design, prior_of
from xfda.numerics.engine.reml import tune_weights
from xfda.numerics.engine.solver import MIN_DF, Problem
from xfda.numerics.moments import Moments


@dataclass(frozen=True)
class Penalty:
    """(k, k, cells, 1) matrices, relative to the errors' variance.

    `bias` is the expected square of the `precision` times the true coefficients. The two are equal
    if samples are independent.
    """

    precision: Array
    bias: Array

    @classmethod
    def tuned(
        cls, moments: Moments, design: Design, unit: Array, effects: Array | None = None
    ) -> "Penalty":
        """By REML over all the points. With a design effect c, of the (cells, k) `effects`, a term
        is tuned as if n / c samples had c times the variance."""
        (cells, points), size, first = moments.count.shape, design.prior.size, design.n_covariates
        flat = Moments(
            *(each.reshape(cells * points, *each.shape[2:]) for each in vars(moments).values())
        )
        problem = Problem.of(flat, first, design.intercept, np.repeat(unit, points))
        effects = np.ones((cells, first + size)) if effects is None else effects
        weights, start, last = np.empty((cells, design.prior.n_candidates)), 0, None
        for number in (number for number in design.order if design.terms[number].prior):
            effect = effects[:, design.columns[number].start]
            if last is None or (effect != last).any():
                df = np.maximum(problem.df / effect.repeat(points), problem.df.clip(max=MIN_DF))
                scanned = design.scalar_candidates
                found = tune_weights(
                    replace(problem, df=df), design.prior, scanned=scanned, shared=points
                )
            stop = start + sum(block.n_candidates for block in prior_of(design.terms[number]))
            weights[:, start:stop], start, last = found[::points, start:stop], stop, effect
        values, vectors = np.linalg.eigh(
            design.prior.times(np.tile(np.eye(size), (cells, 1, 1)), weights)
        )
        squares = diagonal(moments.cross)[..., first:-1].sum(-1).max(-1) / unit
        # Between a prior that leaves nothing and one that `sweep` could not tell from collinearity.
        scale = np.where(squares > 0, squares, 1)[:, None]
        inverse = np.clip(ratio(1, values, np.inf), 1e-9 * scale, 1e6 * scale)
        precision = np.moveaxis((vectors * inverse[:, None]) @ vectors.mT, 0, -1)
        precision = np.pad(precision, ((first, 0), (first, 0), (0, 0)))[..., None]
        root = np.sqrt(effects).T[..., None]
        return cls(precision, precision * root * root[:, None])
