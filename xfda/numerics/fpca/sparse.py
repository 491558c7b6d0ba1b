"""The mean, covariance and noise of curves that are each seen at a few points.

The mean is a penalised spline through all the values, and the covariance a tensor-product spline
through the products of residuals within a curve, squares left out because they hold the noise.
Values of one curve are correlated, so both penalties are cross-validated over whole curves.
These two passes give the start from which `refined` climbs the likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import scipy.linalg

from xfda.numerics.arrays import diagonal
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.bases.splines import SplineBasis
from xfda.numerics.blocks import Array, Block, Samples, Totals
from xfda.numerics.curves.subsample import uniform_hash
from xfda.numerics.fpca.components import MeanCovariance
from xfda.numerics.fpca.conditional import observed_grams, refined, residuals_of
from xfda.numerics.search import minimise

FOLDS = 5
"""The customary number. Each fold costs an eigendecomposition of the covariance's equations."""

MEAN_KNOTS = 64
"""The mean has one side where the covariance has two, and so can afford finer knots."""

FEWEST_CURVES = FOLDS
"""So many curves must have two or more values: on average one for each fold."""


@dataclass(frozen=True)
class _Basis:
    """(points, functions) values, zero off the `live` points, under a diagonal penalty."""

    live: Array
    values: Array
    roughness: Array

    @classmethod
    def of(cls, domain: Domain, seen: Array, n_knots: int) -> "_Basis":
        between = np.logical_or.accumulate(seen) & np.logical_or.accumulate(seen[::-1])[::-1]
        live = between | domain.periodic
        if not domain.periodic:
            points = domain.points[live]
            domain = Domain((points - points[0]) / (points[-1] - points[0]))
        modes = SplineBasis.of(domain, 2, n_knots).modes()
        values = np.zeros((len(live), len(modes.roughness)))
        values[live] = modes.values
        return cls(live, values, modes.roughness)

    @property
    def size(self) -> int:
        return len(self.roughness)

    @property
    def smoothness(self) -> Array:
        """The variances, from 1 down, that a very smooth process has along the functions."""
        least = self.roughness[self.roughness > 0].min(initial=np.inf)
        return (1 + self.roughness / least) ** -2


def largest_rank(domains: Sequence[Domain], n_knots: int) -> int:
    """A bound on the number of components: a cubic spline has two more terms than knots."""
    return sum(min(n_knots + 2, len(domain.points)) for domain in domains)


def estimate_sparse(
    samples: Samples, domains: Sequence[Domain], raw_means: Sequence[Array], n_knots: int
) -> tuple[MeanCovariance, Array] | None:
    """One cell's mean, covariance and noise variances; None if there is too little data.

    `raw_means` are the pointwise means, NaN where no curve has a value.
    """
    seen = [~np.isnan(mean) for mean in raw_means]
    levels = [float(np.nanmean(mean)) for mean in raw_means]
    points = samples.reduce(partial(_point_sums, levels))
    if points.n_paired.min() < FEWEST_CURVES:
        return None
    counts, means = points.counts, []
    for domain, where, level, count, total in zip(
        domains, seen, levels, counts, points.totals, strict=True
    ):
        basis = _Basis.of(domain, where, MEAN_KNOTS)
        grams = observed_grams(count, basis.values)
        fitted = basis.values @ _cross_validated(grams, total @ basis.values, basis.roughness)
        means.append(np.where(basis.live, level + fitted, np.nan))

    bases = [_Basis.of(d, where, n_knots) for d, where in zip(domains, seen, strict=True)]
    products = samples.reduce(partial(_product_sums, means, [b.values for b in bases]))
    pairs = zip(products.squares, counts, strict=True)
    variances = np.array([squares.sum() / count.sum() or 1.0 for squares, count in pairs])
    roots = _covariance_roots(bases, counts, products, np.sqrt(variances))
    return refined(samples, MeanCovariance(means, roots), variances)


def _folds(block: Block) -> Array:
    """(folds, samples) flags."""
    hashes = sum(uniform_hash(curves[0]) for curves in block.curves)
    return np.floor(hashes * FOLDS) % FOLDS == np.arange(FOLDS)[:, None]


@dataclass(frozen=True)
class _PointSums(Totals):
    """Each variable's (folds, points) counts and sums, and its curves with two or more values."""

    counts: tuple[Array, ...]
    totals: tuple[Array, ...]
    n_paired: Array


def _point_sums(levels: Sequence[float], block: Block) -> _PointSums:
    folds = _folds(block).astype(float)
    found = [residuals_of(c[0], level) for c, level in zip(block.curves, levels, strict=True)]
    return _PointSums(
        counts=tuple(folds @ observed for _, observed in found),
        totals=tuple(folds @ residuals for residuals, _ in found),
        n_paired=np.array([(observed.sum(-1) > 1).sum() for _, observed in found]),
    )


def _pairs(count: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(count), 2))


@dataclass(frozen=True)
class _ProductSums(Totals):
    """By fold: each variable's squared residuals, and each pair's normal equations.

    Those are Σ G_a ⊗ G_b and Σ u_a u_b′, with G = B′B and u = B′r over a curve's own points.
    """

    squares: tuple[Array, ...]
    grams: tuple[Array, ...]
    rights: tuple[Array, ...]


def _product_sums(means: Sequence[Array], bases: Sequence[Array], block: Block) -> _ProductSums:
    folds, squares, grams, loads = _folds(block), [], [], []
    for curves, mean, basis in zip(block.curves, means, bases, strict=True):
        residuals, observed = residuals_of(curves[0], mean)
        squares.append(folds @ residuals**2)
        grams.append(observed_grams(observed, basis).reshape(-1, basis.shape[1] ** 2))
        loads.append(residuals @ basis)

    def by_pair(terms: Sequence[Array]) -> tuple[Array, ...]:
        pairs = _pairs(len(terms))
        return tuple(np.stack([terms[a][f].T @ terms[b][f] for f in folds]) for a, b in pairs)

    return _ProductSums(tuple(squares), by_pair(grams), by_pair(loads))


def _covariance_roots(
    bases: Sequence[_Basis], counts: Sequence[Array], sums: _ProductSums, deviations: Array
) -> list[Array]:
    """Smooth each block of the covariance, and make the whole positive definite."""
    blocks = {}
    for (a, b), grams, right in zip(_pairs(len(bases)), sums.grams, sums.rights, strict=True):
        p, q, values = bases[a].size, bases[b].size, bases[a].values
        if a == b:
            outer = (values[:, :, None] * values[:, None]).reshape(len(values), -1)
            grams = grams - np.stack([observed_grams(count, outer) for count in counts[a]])
            right = right - observed_grams(sums.squares[a], values)
        grams = grams.reshape(FOLDS, p, p, q, q).swapaxes(2, 3).reshape(FOLDS, p * q, p * q)
        roughness = np.add.outer(bases[a].roughness, bases[b].roughness).ravel()
        fitted = _cross_validated(grams, right.reshape(FOLDS, -1), roughness).reshape(p, q)
        blocks[a, b] = fitted / (deviations[a] * deviations[b])
        blocks[b, a] = blocks[a, b].T
    order = range(len(bases))
    values, vectors = np.linalg.eigh(np.block([[blocks[a, b] for b in order] for a in order]))
    # EM cannot give variance to a direction that starts with none, nor undo a wrong certainty.
    slack = np.abs(values).max() * np.concatenate([basis.smoothness for basis in bases])
    root = np.vstack([(vectors * np.sqrt(np.maximum(values, 0))).T, np.diag(np.sqrt(slack))])
    root = np.linalg.qr(root).R
    parts = np.split(root, np.cumsum([basis.size for basis in bases])[:-1], axis=1)
    return [d * part @ b.values.T for d, part, b in zip(deviations, parts, bases, strict=True)]


def _cross_validated(grams: Array, rights: Array, roughness: Array) -> Array:
    """Solve (G + λ diag(roughness)) θ = b, summed over the folds, at the λ that predicts best."""
    gram, right = grams.sum(0), rights.sum(0)
    size = diagonal(gram).mean() or 1.0
    typical = np.median(roughness[roughness > 0]) if roughness.any() else 1.0
    penalty = np.diag(size * roughness / typical)
    # The ridge settles what neither the data nor the penalty sees.
    gram = gram + 1e-9 * size * np.eye(len(gram))
    spectra = [scipy.linalg.eigh(penalty, gram - held + penalty) for held in grams]

    def error(log_lam: Array) -> Array:
        total = np.zeros(len(log_lam))
        for (shares, vectors), held, held_right in zip(spectra, grams, rights, strict=True):
            divisors = 1 + np.expm1(log_lam)[:, None] * np.clip(shares, 0, 1)
            theta = ((right - held_right) @ vectors / divisors) @ vectors.T
            total += ((theta @ held - 2 * held_right) * theta).sum(-1)
        return total

    # Twelve decades about the λ at which a typical function's penalty equals its data.
    lam = np.exp(minimise(error, np.linspace(-12, 16, 29)))
    return np.linalg.solve(gram + lam * penalty, right)
