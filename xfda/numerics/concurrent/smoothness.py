"""How smooth the coefficient curves are, and how uncertain that is.

A curve's prior has the precision τ ∫ β″². REML gives the likelihood of τ, under the noise that the
unsmoothed estimates really have. Its maximum is often a straight line even for a curved β, with
errors that claim to know it, so the whole posterior of τ is used.
"""

from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import diagonal, ratio, slices
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.concurrent import banded
from xfda.numerics.concurrent.joint import Joint, band_of
from xfda.numerics.concurrent.noise import Noise
from xfda.numerics.engine.coefficients import uncentring

N_TRIALS = 19
"""A step in log τ is then about 1.5, which changes a smoother's bandwidth by half."""

NEGLIGIBLE = 20.0
"""In −2 log of the posterior density, from its peak: a density of 5e-5."""

BATCH_VALUES = 2**17
"""Trials are solved together up to this many entries of their bands, which fill a 1 MB cache."""

MANY_CURVES = 8
"""Tuning each of k curves in the whole system costs k⁴. Beyond this many, each is tuned on its own
estimate and its noise, which is the same where errors are independent along the grid."""


def smoothed(joint: Joint, domain: Domain, groups: list[int], noise: Noise, shift: Array) -> Joint:
    """With the smoothing of each run of `groups` columns, and the bias that it may leave.

    `shift`, (cells, points, slopes), is the predictors' mean at each point, less their centre.
    """
    own = joint.information[:, joint.index, 0] * joint.informed
    count, effect = joint.informed.sum(-1), noise.design_effect
    typical = np.exp(ratio(np.log(own + (own <= 0)).sum(-1), count))
    reml = _Reml.of(_as_observed(joint, noise, shift, domain.periodic), domain, typical / effect)
    # Relative to a typical point's information, m⁴ leaves a straight line, and more than e²⁴
    # would drown the data in rounding errors. The low end leaves the weakest points alone too.
    weak = ratio(count, ratio(typical[..., None], own).sum(-1), 1.0)
    highest = min(4 * np.log(len(domain.points)), 24)
    grids = np.linspace(np.log(weak) - 8, highest, N_TRIALS, axis=-1)
    logs, doubts = np.empty(typical.shape), np.empty(typical.shape)
    alone = _each_alone(reml, domain, grids) if len(groups) > MANY_CURVES else None
    for terms in slices(groups):
        # The others are left free. The intercept holds each slope's wiggles times its predictor's
        # mean, so with both smoothed, a slope's roughness would count against it twice.
        if alone is not None and terms.stop - terms.start == 1:
            grid, density = alone[:, :, terms.start]
        else:
            grid, density = reml.posterior(grids[..., 0], terms, grids[:, terms.start])
        # The τ of the curve's posterior mean standard deviation, and the spread of log τ.
        logs[:, terms] = -2 * np.log(np.vecdot(density, np.exp(-grid / 2)))[:, None]
        deviations = grid - np.vecdot(density, grid)[:, None]
        doubts[:, terms] = np.sqrt(np.vecdot(density, deviations**2))[:, None]

    def strength(logs: Array) -> Array:
        return np.minimum(_matching(np.exp(logs), noise.correlation), np.exp(highest))

    def moved(doubt: Array) -> Array:
        """The band of the square of what one standard deviation of log τ changes."""
        more, less = (
            joint.solve(reml.penalty(typical * strength(logs + d)))[0] for d in (doubt, -doubt)
        )
        return banded.outer((more - less) / 2, width)

    (_, size, width), group = joint.information.shape, np.repeat(range(len(groups)), groups)
    if alone is None:
        tuning = moved(doubts * (group == np.arange(len(groups))[:, None, None])).sum(0)
    else:  # All at once, each curve's change then being taken as independent of the others'.
        unknown = np.arange(size)[:, None] + np.arange(width)
        of_unknown = group[unknown % len(group)]
        tuning = moved(doubts) * (of_unknown == of_unknown[:, :1])
    return replace(
        joint,
        smoothing=reml.penalty(typical * strength(logs)),
        bias=joint.bias + reml.penalty(typical * effect * strength(logs) ** 2 / np.exp(logs)),
        tuning=tuning,
    )


def _each_alone(reml: "_Reml", domain: Domain, grids: Array) -> Array:
    """(2, cells, columns, trials): each column's `posterior`, its noise taken as a Markov chain."""
    joint, (cells, columns, _) = reml.joint, grids.shape
    estimate, factor = joint.solve(joint.smoothing)
    band, index = factor.inverse_band(), joint.index
    variance = band[:, index, 0].reshape(cells * columns, -1, 1)
    before = np.roll(index, 1, axis=1)
    if not domain.periodic:  # The first point has no link, and the last lies outside its band.
        before[:, 0] = index[:, 0]
    links = band[banded.place(index, before)].reshape(variance.shape)
    links /= np.sqrt(variance * np.roll(variance, 1, axis=1))
    links[:, 0] *= domain.periodic
    blocks = _autoregressive(1 / variance[..., None], links.clip(-1 + 1e-9, 1 - 1e-9))
    slots = index[:1] // columns
    information = band_of(slots, domain.periodic, *blocks)
    start = estimate.reshape(cells, -1, columns).mT.reshape(cells * columns, -1)
    single = replace(joint, index=slots, information=information, start=start, gradient=0 * start)
    grid = grids.reshape(cells * columns, -1)
    own = _Reml.of(single, domain, reml.units.reshape(-1, 1))
    return np.reshape(own.posterior(grid[:, :1], slice(0, 1), grid), (2, *grids.shape))


def _matching(precision: Array, correlation: Array) -> Array:
    """The penalty that halves the frequency ω at which the prior's spectrum meets the noise's.

    With x = 2 − 2 cos ω, the first is 1 / (τ x²), the second 1 / (a + b x), and the penalty 1 / x².
    """
    a, b = (1 - correlation) / (1 + correlation), correlation / (1 - correlation**2)
    return (2 * precision / (b + np.sqrt(b**2 + 4 * precision * a))) ** 2


def _as_observed(joint: Joint, noise: Noise, shift: Array, periodic: bool) -> Joint:
    """About the unsmoothed estimates, with the information that their `noise` leaves."""
    if (noise.design_effect == 1).all() and not noise.correlation.any():
        return joint
    # `noise` describes the mean at each point, and not the intercept.
    intercept = len(joint.index) > shift.shape[-1]
    own, previous = (joint.blocks(joint.information, lag) for lag in (0, 1))
    blocks = _in_basis(own, previous, uncentring(shift, intercept))
    if noise.correlation.any():
        informed = joint.informed.mT
        links = noise.correlation[:, None] * (informed & np.roll(informed, 1, axis=1))
        links[:, 0] *= periodic
        blocks = _autoregressive(blocks[0], links)
    back = uncentring(-shift, intercept) / np.sqrt(noise.design_effect)[:, None, :, None]
    return replace(
        joint,
        information=band_of(joint.index, periodic, *_in_basis(*blocks, back)),
        start=joint.solve(joint.smoothing)[0],
        gradient=np.zeros_like(joint.gradient),
    )


def _in_basis(own: Array, previous: Array, basis: Array) -> tuple[Array, Array]:
    return basis.mT @ own @ basis, basis.mT @ previous @ np.roll(basis, 1, axis=1)


def _autoregressive(own: Array, links: Array) -> tuple[Array, Array]:
    """The information's blocks if each error has the correlation `links` with the one before."""
    scale = np.sqrt(diagonal(own))[..., None]
    values, vectors = np.linalg.eigh(own / (scale * scale.mT))
    # The symmetric root keeps each column nearest to itself, whatever their order and units.
    root = scale * (vectors * np.sqrt(np.abs(values))[..., None, :]) @ vectors.mT
    between = links / (1 - links**2)
    gain = 1 + links * between + np.roll(links * between, -1, axis=1)
    before = np.roll(root, 1, axis=1)
    return root * gain[..., None, :] @ root.mT, -root * between[..., None, :] @ before.mT


@dataclass(frozen=True)
class _Reml:
    """The likelihood of each column's log τ, in (cells, columns) `units`."""

    joint: Joint
    units: Array
    points: Array
    stencil: Array
    roughness: Array
    rank: int

    @classmethod
    def of(cls, joint: Joint, domain: Domain, units: Array) -> "_Reml":
        points, stencil = _second_differences(domain)
        roughness = np.zeros(joint.information.shape[1:])
        for a, b in zip(*np.tril_indices(3), strict=True):
            where = banded.place(joint.index[:, points[a]], joint.index[:, points[b]])[1:]
            roughness[where] += stencil[a] * stencil[b]
        rank = len(domain.points) - (1 if domain.periodic else 2)
        return cls(joint, units, points, stencil, roughness, rank)

    def penalty(self, strength: Array) -> Array:
        """For (..., columns), which are the fastest axis of the unknowns."""
        return np.tile(strength, self.joint.index.shape[1])[..., None] * self.roughness

    def scores(self, logs: Array, terms: slice, grid: Array) -> Array:
        """−2 log of the posterior density of log τ, with `terms` at each of (cells, trials) values.

        The prior is flat on the curve's standard deviation, τ^(−1/2) (Gelman 2006).
        """
        joint, trials = self.joint, np.repeat(logs[None], grid.shape[1], axis=0)
        trials[..., terms] = grid.T[..., None]
        size, scores = max(BATCH_VALUES // joint.information.size, 1), []
        for strength in np.split(self.units * np.exp(trials), range(size, len(trials), size)):
            solution, factor = joint.solve(self.penalty(strength))
            step = solution - joint.start
            bends = (solution[..., joint.index[:, self.points]] * self.stencil).sum(-2)
            misfit = np.vecdot(step, banded.times(joint.information, step) - 2 * joint.gradient)
            misfit += np.vecdot(strength, np.vecdot(bends, bends))
            scores.append(misfit + factor.log_determinant)
        return np.concatenate(scores).T - (self.rank * (terms.stop - terms.start) - 1) * grid

    def posterior(self, logs: Array, terms: slice, grid: Array) -> tuple[Array, Array]:
        """A finer grid over the part of this one that has any density, and its probabilities."""
        scores, step = self.scores(logs, terms, grid), grid[:, 1] - grid[:, 0]
        likely = np.where(scores > scores.min(-1, keepdims=True) + NEGLIGIBLE, np.nan, grid)
        ends = np.nanmin(likely, -1) - step, np.nanmax(likely, -1) + step
        low, high = np.clip(ends, grid[:, 0], grid[:, -1])
        grid = np.linspace(low, high, N_TRIALS, axis=-1)
        scores = self.scores(logs, terms, grid)
        density = np.exp((scores.min(-1, keepdims=True) - scores) / 2)
        return grid, density / density.sum(-1, keepdims=True)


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
