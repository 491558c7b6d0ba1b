"""All grid points solved together: correlated errors, a smoothness prior, or both.

Either one couples only nearby points, so the normal equations are banded, and the cost stays
linear in the grid's length.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.arrays import ratio, slices
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.concurrent import banded
from xfda.numerics.concurrent.markov import Chain
from xfda.numerics.search import minimise


@dataclass(frozen=True)
class Joint:
    """The normal equations, with unknown (term j, point t) at position index[j, t].

    `information` and `smoothing` are bands, as is `prior`, the part of the first that is the
    penalised terms' precision. `start` is the pointwise solution, and `gradient` the
    right-hand side for a step away from it.
    """

    index: Array
    information: Array
    prior: Array
    smoothing: Array
    start: Array
    gradient: Array

    @classmethod
    def of(cls, chain: Chain, start: Array, domain: Domain, groups: list[int]) -> "Joint":
        """`groups` are the sizes of runs of terms that share a smoothness, if any is wanted."""
        terms, cells, points = start.shape
        # Folding a ring in half keeps its neighbours within a band.
        t = np.arange(points)
        slot = np.minimum(2 * t, 2 * (points - t) - 1) if domain.periodic else t
        index = slot * terms + np.arange(terms)[:, None]
        information = np.zeros((cells, terms * points, terms * (5 if domain.periodic else 3)))
        i, j = np.tril_indices(terms)
        information[banded.place(index[i], index[j])] = chain.own[i, j].swapaxes(0, 1)
        prior = np.zeros_like(information)
        prior[banded.place(index[i], index[j])] = chain.prior[i, j].swapaxes(0, 1)
        between = banded.place(index[:, None, 1:], index[None, :, :-1])
        information[between] = np.moveaxis(chain.previous[:-1, :-1, :, 1:], 2, 0)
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
        joint = cls(index, information, prior, np.zeros_like(information), flat, gradient)
        return joint._smoothed(domain, typical, own, groups) if groups and points > 3 else joint

    def flat(self, values: Array) -> Array:
        """(terms, ..., points) to (..., unknowns)."""
        return _flat(self.index, values)

    def by_term(self, flat: Array) -> Array:
        return np.moveaxis(flat[..., self.index], -2, 0)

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

    def bias_covariance(self) -> Array:
        """The band of A⁻¹ S A⁻¹, the expected square of the smoothing bias, as −d/dε (A + εS)⁻¹."""
        penalty, system = self.smoothing + self.prior, self.information + self.smoothing
        if not penalty.any():
            return penalty
        less, more = (
            banded.Cholesky.of(system + step * penalty).inverse_band() for step in (-0.02, 0.02)
        )
        return (less - more) / 0.04

    def blocks(self, band: Array, lag: int) -> Array:
        """(cells, points, terms, terms): a band's entries between t and t − lag."""
        blocks = np.zeros((len(band), *[len(self.index)] * 2, self.index.shape[1]))
        stop = max(self.index.shape[1] - lag, 0)
        blocks[..., lag:] = band[
            banded.place(self.index[:, None, lag:], self.index[None, :, :stop])
        ]
        return np.moveaxis(blocks, -1, 1)

    def _smoothed(self, domain: Domain, typical: Array, own: Array, groups: list[int]) -> "Joint":
        """Each group's smoothing by REML, one group at a time, twice over."""
        points, stencil = _second_differences(domain)
        roughness = np.zeros(self.information.shape[1:])
        for index in self.index:
            for a, b in zip(*np.tril_indices(3), strict=True):
                where = banded.place(index[points[a]], index[points[b]])[1:]
                np.add.at(roughness, where, stencil[a] * stencil[b])
        rank = len(domain.points) - (1 if domain.periodic else 2)
        logs = np.zeros(typical.shape)

        def penalty() -> Array:
            """A band's row holds the entries of one unknown with itself and later ones."""
            strength = np.broadcast_to(
                (typical * np.exp(logs)).T[..., None], self.by_term(self.start).shape
            )
            return self.flat(strength)[..., None] * roughness

        def score(terms: slice, grid: Array) -> Array:
            scores = np.empty(grid.shape)
            for trial, log in enumerate(grid.T):
                logs[:, terms] = log[:, None]
                solution, factor = self.solve(penalty())
                step = solution - self.start
                bends = (solution[:, self.index][..., points] * stencil).sum(-2)
                misfit = (step * (banded.times(self.information, step) - 2 * self.gradient)).sum(-1)
                misfit += (typical * np.exp(logs) * (bends**2).sum(-1)).sum(-1)
                prior = rank * (terms.stop - terms.start) * log
                scores[:, trial] = misfit + factor.log_determinant - prior
            return scores

        # Relative to a typical point's information, m⁴ leaves a straight line, and more than e²⁴
        # would drown the data in rounding errors. The low end leaves the weakest points alone too.
        weak = ratio((own > 0).sum(-1), ratio(typical[..., None], own).sum(-1), 1.0)
        highest = min(4 * np.log(len(domain.points)), 24)
        grids = np.linspace(np.log(weak) - 8, highest, 19, axis=-1)
        for terms in slices(groups) * min(len(groups), 2):
            logs[:, terms] = minimise(partial(score, terms), grids[:, terms.start], zooms=1)[
                :, None
            ]
        return replace(self, smoothing=penalty())


def _flat(index: Array, values: Array) -> Array:
    flat = np.empty((*values.shape[1:-1], index.size))
    flat[..., index] = np.moveaxis(values, 0, -2)
    return flat


def _second_differences(domain: Domain) -> tuple[Array, Array]:
    """Three points and three weights for each difference; their squares sum to c ∫ β″²."""
    size = len(domain.points)
    middle = np.arange(size) if domain.periodic else np.arange(1, size - 1)
    points = (middle + np.array([[-1], [0], [1]])) % size
    steps = np.diff(domain.points, append=domain.points[0] + 1)
    # A cyclic grid may hold the same place at both ends.
    left, right = np.maximum(steps[points[:2]] * size, 1e-2)
    stencil = np.stack([1 / left, -1 / left - 1 / right, 1 / right]) / np.sqrt((left + right) / 2)
    # An even grid's weights square to 6. Beyond a hundred times that, a few close points would
    # take the strongest smoothing past what rounding allows, so all are scaled down.
    return points, stencil / np.sqrt(np.maximum((stencil**2).sum(0).max() / 600, 1))
