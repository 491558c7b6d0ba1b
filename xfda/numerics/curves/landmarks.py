"""Monotone warps through landmarks. Positions are on the scale of the domain, [0, 1].

Landmarks are (cells, samples, landmarks), and their targets (cells, landmarks).
"""

import numpy as np
import scipy

from xfda.numerics.arrays import ratio
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.curves.warping import completed, warped
from xfda.numerics.screening.samples import GapRule

_CYCLES = np.arange(-2, 3)[:, None]
"""Enough copies of a cycle's landmarks for the warp's slopes to be periodic on [0, 1]."""


def mean_positions(landmarks: Array, *, periodic: bool) -> Array:
    """The means over the curves that have all their landmarks; circular means if periodic."""
    complete = ~np.isnan(landmarks).any(-1, keepdims=True)
    terms = np.exp(2j * np.pi * np.nan_to_num(landmarks)) if periodic else landmarks
    means = ratio(np.where(complete, terms, 0).sum(1), complete.sum(1), np.nan)
    return np.angle(means) / (2 * np.pi) % 1 if periodic else means


def in_order(landmarks: Array, targets: Array, *, periodic: bool) -> tuple[Array, Array]:
    """Both in the order of the targets. On a cycle, landmarks are unwrapped to follow them."""
    targets = targets % 1 if periodic else targets
    order = targets.argsort(-1)
    targets = np.take_along_axis(targets, order, -1)
    landmarks = np.take_along_axis(landmarks, order[:, None], -1)
    if periodic:
        landmarks = landmarks[..., :1] + (landmarks - landmarks[..., :1]) % 1
        landmarks -= np.round((landmarks - targets[:, None]).mean(-1, keepdims=True))
    return landmarks, targets


def knots(positions: Array, *, periodic: bool) -> Array:
    """Positions in order, with the fixed ends or the neighbouring cycles. They must not fall."""
    if periodic:
        return (positions[..., None, :] + _CYCLES).reshape(*positions.shape[:-1], -1)
    zeros = np.zeros((*positions.shape[:-1], 1))
    return np.concatenate([zeros, positions, zeros + 1], axis=-1)


def align_by_landmarks(rule: GapRule, hold: bool, block: Block) -> Arrays:
    """The block has "landmarks" and the state "targets", both in order, and "mean_curve"."""
    landmarks, targets = block.named["landmarks"], block.state["targets"]
    filled, usable = completed(block.curves[0], block.state["mean_curve"], rule)
    usable = usable & ~np.isnan(landmarks).any(-1)
    warps = np.zeros(filled.shape)
    for cell in np.flatnonzero(usable.any(-1)):
        rows = usable[cell]
        warps[cell, rows] = _warps(landmarks[cell, rows], targets[cell], rule.domain)
    return warped(filled, warps, usable, rule.domain, hold=hold)


def _warps(landmarks: Array, targets: Array, domain: Domain) -> Array:
    source, target = (knots(each, periodic=domain.periodic) for each in (landmarks, targets))
    return scipy.interpolate.PchipInterpolator(target, source, axis=-1)(domain.points)
