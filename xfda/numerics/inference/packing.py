"""A covariance with a prior, stored in as many directions and digits as its errors need.

The covariance is the prior's plus Σ cⱼ wⱼwⱼ′, and the data leaves direction j the share 1 + cⱼ of
its prior variance. Where that is near 0 the sum cancels, and wⱼ needs double precision. Elsewhere
single precision will do, and where it is near 1 the direction is not needed at all.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.engine.solver import Problem
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.padding import widened
from xfda.numerics.records import Schema, private

TOLERANCE = 0.019
"""The most that leaving directions out changes any variance by: under 1% of a standard error."""

ALWAYS_KEPT = 24
"""So many directions are kept, however little they matter."""

MOST_GROWTH = 8
"""The most that single precision's rounding, 3e-8, may grow by on its way into an error."""


@dataclass(frozen=True)
class PackedCovariance(Covariance):
    """`vectors` are in single precision, and padded with NaN as `values` are.

    One whose value is 0 is what rounding took from the one before it. Each row is in units of
    2 ** `exponents`, and those of the fixed columns leave out what the `loadings` give them.
    """

    vectors: Array = private("covariance: vectors", "column", "rank", use="interval", single=True)
    exponents: Array = private("covariance: scales", "column", use="interval", single=True)

    @classmethod
    def schema_for(cls, rank: int, **sizes: int) -> Schema:
        return Schema(cls, {**sizes, "rank": 2 * rank})

    @classmethod
    def of_all(cls, plain: Covariance, double: Array | bool = True) -> "PackedCovariance":
        """With each direction that has a value, in double precision where flagged."""
        assert plain.loadings is not None
        used = plain.values != 0
        vectors = _with_loadings(plain.vectors * used[:, None], plain.loadings)
        exponents = np.frexp(np.abs(vectors).max(-1, initial=0))[1]
        vectors = np.ldexp(vectors, -exponents[..., None])
        rounded = vectors.astype(np.float32)

        counts = used * (1 + np.asarray(double))
        places = counts.cumsum(-1) - counts
        width = max(counts.sum(-1).max(), 1)
        words = np.full((*vectors.shape[:2], width), np.nan, np.float32)
        values = np.full((len(words), width), np.nan)
        for k, (part, value) in enumerate([(rounded, plain.values), (vectors - rounded, 0 * used)]):
            cell, j = np.nonzero(counts > k)
            words[cell, :, places[cell, j] + k] = part[cell, :, j]
            values[cell, places[cell, j] + k] = value[cell, j]
        return cls(words, values, plain.prior_weights, plain.loadings, exponents.astype(np.float32))

    @classmethod
    def of_needed(cls, plain: Covariance, noise: Array, problem: Problem) -> "PackedCovariance":
        """From what `Whitening.excess_over_prior` gives for this noise.

        Every variance is at least Σ (1 + cⱼ)(x′wⱼ)², so leaving out any directions changes it by
        no more than the largest |cⱼ| / (1 + cⱼ) among them.
        """
        is_fixed = np.arange(plain.values.shape[1]) < problem.whitener.shape[2]
        excess = ratio(plain.values, noise[:, None])
        left = np.maximum(1 + excess, 1e-16)
        importance = np.abs(excess) / left * ~is_fixed
        ranked = np.sort(importance)[:, ::-1][:, ALWAYS_KEPT : ALWAYS_KEPT + 1]
        cut = np.minimum(ranked.sum(-1, keepdims=True), TOLERANCE)
        # Directions fade out, so that rounding cannot decide an error.
        share = np.where(is_fixed, 1, ratio(importance - cut, 0.1 * cut, 1).clip(0, 1))
        double = needs_double(plain.vectors, excess, left, problem)
        return cls.of_all(replace(plain, values=plain.values * share), is_fixed | double)

    def with_rank(self, rank: int) -> "PackedCovariance":
        """Padded to hold so many directions in double precision."""
        vectors, values = (widened(each, 2 * rank) for each in (self.vectors, self.values))
        return replace(self, vectors=vectors, values=values)

    @cached_property
    def _directions(self) -> tuple[Array, Array]:
        assert self.loadings is not None
        padding = np.isnan(self.values)
        width = np.flatnonzero(~padding.all(0)).max(initial=0) + 1
        padding, values = padding[:, :width], self.values[:, :width]
        vectors = np.where(padding[:, None], 0, self.vectors[..., :width]).astype(float)
        vectors[..., :-1] += vectors[..., 1:] * (values[:, None, 1:] == 0)
        vectors *= np.exp2(self.exponents, dtype=float)[..., None]
        values = np.where(padding, 0, values)
        used = values.any(0) | (np.arange(width) == 0)
        return _with_loadings(vectors[..., used], -self.loadings), values[:, used]


def needs_double(vectors: Array, excess: Array | float, left: Array, problem: Problem) -> Array:
    """Flags the directions wⱼ, given their cⱼ and the shares of the prior that are `left`.

    Rounding by δ moves a variance of at least left × (x′w)² by 2c (x′w)(x′δ).
    """
    # What a direction would add to the fitted values, if nothing cancelled between the features.
    sizes = squared_norm(problem.features.mT)
    reach = np.vecmat(sizes, vectors[:, -sizes.shape[1] :] ** 2)
    return excess**2 * np.maximum(reach, 1) > MOST_GROWTH**2 * left


def _with_loadings(vectors: Array, loadings: Array) -> Array:
    """In place. Without the loadings' part, uncentred columns cannot enlarge the rounding."""
    n_fixed = loadings.shape[1]
    vectors[:, :n_fixed] += loadings @ vectors[:, n_fixed:]
    return vectors
