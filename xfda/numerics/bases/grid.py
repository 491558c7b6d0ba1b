"""Low-rank bases for the Gaussian kernel along a grid, in time linear in the grid's length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import TensorPrior
from xfda.numerics.saved import saved

EXACT = 1e-12
"""The eigenvalue, relative to the largest, below which a basis leaves a kernel's tail out."""

MAX_NODES = 4000


@saved("grid_basis")
@dataclass(frozen=True)
class GridBasis:
    """Functions u (points, rank) and, for each scale a, a prior P with u P u′ = φ((t − s)/a)."""

    functions: Array
    priors: Array

    @property
    def rank(self) -> int:
        return self.functions.shape[1]

    def project(self, values: Array, weights: Array, out: Array) -> None:
        """Σ_t w(t) u(t) values(t), for (cells, n, points) values and (cells, 1, points) weights."""
        np.matmul(values, weights.mT * self.functions, out=out)

    def prior(self, outer: Array) -> TensorPrior:
        return TensorPrior(outer, self.priors)


def grid_basis(domain: Domain, scales: Sequence[float], tolerance: float = EXACT) -> GridBasis:
    """One basis that serves all the scales: the leading eigenfunctions of their kernels' sum.

    They are found on at most as many nodes as the finest scale needs, and carried to the grid by
    the Nyström formula.
    """
    finest = min(scales)
    if finest == math.inf:
        return GridBasis(np.ones((len(domain.points), 1)), _kernels(np.zeros((1, 1)), scales))
    # A Gaussian's spectrum falls below the tolerance after this many waves; 20 more are a margin.
    nodes = _nodes(domain, math.ceil(math.sqrt(-math.log(tolerance) / 2) / finest) + 20)
    if len(nodes.points) > MAX_NODES:
        raise ValueError(
            f"grid_scale={finest:g} needs more than {MAX_NODES} basis functions on this grid. Use "
            "a larger one, or leave it out to have it tuned."
        )
    root = np.sqrt(nodes.weights)
    kernels = _kernels(nodes.distance(nodes.points, nodes.points), scales) * np.outer(root, root)
    # Smooth kernels count for more, so that the basis holds their few functions accurately.
    emphasis = (np.asarray(scales) / finest) ** 2
    values, vectors = np.linalg.eigh(np.tensordot(emphasis, kernels, 1))
    keep = values > tolerance * (root @ kernels[np.argmin(scales)] @ root)
    values, vectors = values[keep][::-1], vectors[:, keep][:, ::-1]
    if nodes is domain:
        functions = vectors / root[:, None]
    else:
        distance = domain.distance(domain.points, nodes.points)
        reference = sum(
            e * _kernels(distance, [a])[0] for e, a in zip(emphasis, scales, strict=True)
        )
        functions = reference @ (root[:, None] * vectors / values)
    return GridBasis(functions, vectors.T @ kernels @ vectors)


def _nodes(domain: Domain, count: int) -> Domain:
    if len(domain.points) <= count:
        return domain
    if domain.periodic:
        return Domain(np.arange(count) / count, periodic=True)
    return Domain((1 - np.cos(np.linspace(0, np.pi, count))) / 2)


def _kernels(distance: Array, scales: Sequence[float]) -> Array:
    exponent = -0.5 * (distance / np.reshape(scales, (-1, 1, 1))) ** 2
    # The floor changes nothing that counts, and keeps slow denormal numbers out.
    return np.exp(np.maximum(exponent, -100)) / math.sqrt(2 * math.pi)
