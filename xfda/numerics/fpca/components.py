"""From a root of the covariance to its eigenfunctions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import ratio, squared_norm
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Arrays

NEGLIGIBLE = 1e-14
"""An eigenvalue below this share of the largest is rounding error."""

PEAK = 0.9
"""An eigenfunction is positive where it first comes this near its largest magnitude. The largest
itself would leave the sign of a sine to chance."""


@dataclass(frozen=True)
class MeanCovariance:
    """One cell's mean and covariance, with an item for each variable.

    Attributes
    ----------
    means
        (points,), NaN at the points that have no data.
    roots
        (rows, points), such that roots[a]′ roots[b] is the covariance of variables a and b.
    """

    means: Sequence[Array]
    roots: Sequence[Array]


def split(joined: Array, domains: Sequence[Domain]) -> list[Array]:
    """Each variable's part of the last axis."""
    return np.split(joined, np.cumsum([len(d.points) for d in domains])[:-1], axis=-1)


def joined_weights(domains: Sequence[Domain], lengths: Sequence[float]) -> Array:
    """The quadrature weights of all variables, each in its own grid's units."""
    return np.concatenate([n * domain.weights for domain, n in zip(domains, lengths, strict=True)])


def decompose(
    process: MeanCovariance,
    domains: Sequence[Domain],
    lengths: Sequence[float],
    count: int,
    scale: bool,
    set_aside: Array,
) -> Arrays:
    """The first `count` components. Those beyond the rank of the covariance are zero.

    With `scale`, each variable is first divided by the root of its integrated variance.
    `set_aside` is the part of that which the process leaves out, as noise.
    """
    sizes = [len(domain.points) for domain in domains]
    weight = joined_weights(domains, lengths)
    # Centring equal curves leaves rounding errors, which must not pass for variation.
    parts = [
        np.where(np.linalg.norm(root, axis=0) > 1e-14 * np.abs(mean), root * np.sqrt(w), 0.0)
        for mean, root, w in zip(process.means, process.roots, split(weight, domains), strict=True)
    ]
    variances = np.add([squared_norm(part).sum() for part in parts], set_aside)
    scales = np.sqrt(np.where(scale & (variances > 0), variances, 1.0))
    rows = np.hstack(parts) / np.repeat(scales, sizes)
    total = (variances / scales**2).sum()

    values, vectors = np.linalg.eigh(rows @ rows.T)
    rank = min(np.count_nonzero(values > NEGLIGIBLE * values[-1]), count)
    eigenvalues, functions = np.zeros(count), np.zeros((count, rows.shape[1]))
    eigenvalues[:rank] = values[::-1][:rank]
    # QR normalises, and restores the orthogonality that rounding costs the smallest components.
    functions[:rank] = np.linalg.qr(rows.T @ vectors[:, ::-1][:, :rank])[0].T
    functions /= np.sqrt(np.where(weight > 0, weight, np.inf))
    if not weight.all():
        # A point without weight takes no part, but its covariance with the scores is known.
        raw = np.hstack(process.roots)[:, weight == 0] / np.repeat(scales, sizes)[weight == 0]
        scores = rows @ (functions[:rank] * np.sqrt(weight)).T
        functions[:rank, weight == 0] = (scores / eigenvalues[:rank]).T @ raw
    height = np.abs(functions) * np.sqrt(np.repeat(lengths, sizes)) * (weight > 0)
    peak = (height >= PEAK * height.max(-1, keepdims=True)).argmax(-1)
    functions *= np.sign(functions[np.arange(count), peak])[:, None]
    mean = np.concatenate(process.means)
    functions[:, np.isnan(mean)] = np.nan
    return {
        "mean_curve": mean,
        "eigenfunctions": functions,
        "eigenvalues": eigenvalues,
        "explained_variance_ratio": ratio(eigenvalues, total),
        "total_variance": total,
        "scale": scales,
    }


def sampling_errors(
    found: Arrays,
    roots: Sequence[Array],
    domains: Sequence[Domain],
    lengths: Sequence[float],
    n_curves: int,
) -> Arrays:
    """Standard errors of what `decompose` found, for independent Gaussian curves.

    To first order, φ_k takes in each other φ_j with the variance λ_j λ_k / (n (λ_j − λ_k)²), and
    λ_k has the variance 2 λ_k² / n (Anderson 1963; North, Bell, Cahalan and Moeng 1982).
    """
    rows = np.hstack([root / scale for root, scale in zip(roots, found["scale"], strict=True)])
    weights = joined_weights(domains, lengths)
    values, vectors = np.linalg.eigh((rows * weights) @ rows.T)
    values, own = values[::-1].clip(0), found["eigenvalues"][:, None]
    # Modes of equal variance turn freely in their plane, and so exchange half at most.
    mixing = ratio(own, np.maximum((n_curves - 1) * (own - values) ** 2, 2 * own * values))
    np.fill_diagonal(mixing, 0)
    errors = np.sqrt(mixing @ (vectors[:, ::-1].T @ rows) ** 2)
    return {
        "eigenfunctions_se": np.where(np.isnan(found["mean_curve"]), np.nan, errors),
        "eigenvalues_se": found["eigenvalues"] * np.sqrt(2 / (n_curves - 1)),
    }


def count_for(variance: float, eigenvalues: Array, least: float = 0.0) -> int:
    """The fewest components that reach this variance, among those above `least`; at least 1."""
    short = np.cumsum(eigenvalues) - eigenvalues < variance * (1 - 1e-12)
    return max(int(np.count_nonzero(short & (eigenvalues > least))), 1)
