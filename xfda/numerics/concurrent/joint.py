"""All grid points solved together: correlated errors, a smoothness prior, or both.

Either one couples only nearby points, so the normal equations are banded, and the cost stays
linear in the grid's length.
"""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array
from xfda.numerics.concurrent import banded
from xfda.numerics.concurrent.markov import Chain


@dataclass(frozen=True)
class Joint:
    """The normal equations, with unknown (term j, point t) at position index[j, t].

    Attributes
    ----------
    informed
        (cells, terms, points): whether the data says anything of an unknown.
    information, prior, smoothing
        Bands. `prior` is the part of `information` that is the penalised terms' precision.
    bias
        A band: the expected square of the penalties' pull on the true coefficients.
    tuning
        A band: the covariance that doubt about the smoothing adds (Kass and Steffey 1989).
    start, gradient
        The pointwise solution, and the right-hand side for a step away from it.
    """

    index: Array
    informed: Array
    information: Array
    prior: Array
    smoothing: Array
    bias: Array
    tuning: Array
    start: Array
    gradient: Array

    @classmethod
    def of(cls, chain: Chain, start: Array, periodic: bool) -> "Joint":
        """Without smoothing."""
        terms, _, points = start.shape
        # Folding a ring in half keeps its neighbours within a band.
        t = np.arange(points)
        slot = np.minimum(2 * t, 2 * (points - t) - 1) if periodic else t
        index = slot * terms + np.arange(terms)[:, None]
        own, previous, prior, bias = (
            np.moveaxis(each[:-1, :-1], (0, 1), (-2, -1))
            for each in (chain.own, chain.previous, chain.prior, chain.bias)
        )
        information = band_of(index, periodic, own, previous)
        prior, bias = band_of(index, periodic, prior), band_of(index, periodic, bias)
        right = (
            chain.own[:-1, -1] + chain.previous[:-1, -1] + np.roll(chain.previous[-1, :-1], -1, -1)
        )

        own = information[:, index, 0]
        typical = np.exp(ratio(np.log(own + (own <= 0)).sum(-1), (own > 0).sum(-1)))
        flat = _flat(index, start)
        gradient = _flat(index, right) - banded.times(information, flat)
        # Enough to hold a coefficient that nothing determines at its starting value.
        information[:, index, 0] += 1e-10 * (np.abs(own) + typical[..., None])
        information[:, index, 0] += (
            ((own > 0).sum(-1) < 2)[..., None] * (own <= 0) * typical[..., None]
        )
        return cls(index, own > 0, information, prior, 0 * prior, bias, 0 * prior, flat, gradient)

    def flat(self, values: Array) -> Array:
        """(terms, ..., points) to (..., unknowns)."""
        return _flat(self.index, values)

    def by_term(self, flat: Array) -> Array:
        return np.moveaxis(flat.take(self.index, axis=-1), -2, 0)

    def solve(self, penalty: Array) -> tuple[Array, banded.Cholesky]:
        """The coefficients under a penalty band, and the factor of the system."""
        factor = banded.Cholesky.of(self.information + penalty)
        return self.start + factor.solve(self.gradient - banded.times(penalty, self.start)), factor

    def with_ridge(self, precisions: Array) -> Array:
        """The smoothing band, plus (terms, cells, points) on its diagonal."""
        penalty = self.smoothing.copy()
        penalty[..., 0] += self.flat(precisions)
        return penalty

    def edf(self, factor: banded.Cholesky) -> Array:
        """Each point's share of the trace of the hat matrix."""
        shares = banded.times(
            factor.inverse_band() * (self.information - self.prior), np.ones_like(self.start)
        )
        return self.by_term(shares).sum(0)

    def covariance(self, factor: banded.Cholesky, sampling: bool) -> Array:
        """The band of `tuning`, the bias's square, and the model's variance if `sampling`.

        The bias's is A⁻¹ B A⁻¹, which is −d/dε (A + εB)⁻¹, and the model's A⁻¹ − A⁻¹ S A⁻¹.
        """
        penalty, system = self.smoothing + self.prior, self.information + self.smoothing
        middle = self.bias - sampling * penalty
        band = self.tuning + (factor.inverse_band() if sampling else 0)
        if not middle.any():
            return band
        # A central difference over 2% of the penalty is right to 0.04%.
        largest = ratio(np.abs(middle[..., 0]), penalty[..., 0]).max(-1)
        step = 0.02 / np.maximum(largest, 1)[:, None, None]
        both = np.concatenate([system - step * middle, system + step * middle])
        less, more = np.split(banded.Cholesky.of(both).inverse_band(), 2)
        return band + (less - more) / (2 * step)

    def blocks(self, band: Array, lag: int) -> Array:
        """(cells, points, terms, terms): a band's entries between t and t − lag."""
        blocks = np.zeros((len(band), *[len(self.index)] * 2, self.index.shape[1]))
        stop = max(self.index.shape[1] - lag, 0)
        blocks[..., lag:] = band[
            banded.place(self.index[:, None, lag:], self.index[None, :, :stop])
        ]
        return np.moveaxis(blocks, -1, 1)


def band_of(index: Array, periodic: bool, own: Array, previous: Array | None = None) -> Array:
    """From (cells, points, terms, terms) blocks of each point with itself and the one before."""
    terms, points = index.shape
    band = np.zeros((len(own), index.size, terms * (5 if periodic else 3)))
    i, j = np.tril_indices(terms)
    band[banded.place(index[i], index[j])] = own[..., i, j].mT
    if previous is not None:
        t = np.arange(0 if periodic and points > 2 else 1, points)
        between = banded.place(index[:, None, t], index[None, :, t - 1])
        band[between] = np.moveaxis(previous[:, t], 1, -1)
    return band


def _flat(index: Array, values: Array) -> Array:
    flat = np.empty((*values.shape[1:-1], index.size))
    flat[..., index] = np.moveaxis(values, 0, -2)
    return flat
