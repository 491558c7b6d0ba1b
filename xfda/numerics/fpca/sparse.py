"""The mean, covariance and noise of curves that are each seen at a few points.

The mean is a penalised spline through all the values, and the covariance a tensor-product spline
through the products of residuals within a curve, squares left out because they hold the noise.
Values of one curve are correlated, so both penalties are cross-validated over whole curves.
These two passes give the start from which EM climbs the likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from xfda.numerics.arrays import diagonal
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.bases.splines import SplineBasis
from xfda.numerics.blocks import Array, Block, Each, Mapped, Samples, Totals
from xfda.numerics.curves.subsample import uniform_hash
from xfda.numerics.fpca.conditional import (
    LEAST_NOISE,
    Expectations,
    NoisyProcess,
    residuals_of,
    root_of,
)
from xfda.numerics.fpca.joint import linked
from xfda.numerics.search import minimise

FOLDS = 5
"""The customary number. Each fold costs an eigendecomposition of the covariance's equations."""

MEAN_KNOTS = 64
"""The mean has one side where the covariance has two, and so can afford finer knots."""

N_KNOTS = 20
"""Along each side of the covariance, by default."""

MOST_KNOTS = 40
"""The covariance's equations take memory as the fourth power of the knots: 1.5 GB here."""

EM_STEPS = 20
"""Fixed, because a stopping rule would make the result jump with rounding, and so with chunks."""

FIRST_NOISE = 0.1
"""A share of the variance. It is generous, since EM barely moves under little noise."""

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


@dataclass(frozen=True)
class SparseEstimate:
    """`optimism` is, for each variable, the share by which errors exceed what the process says,
    since that is itself an estimate."""

    process: NoisyProcess
    optimism: Array


def estimate_sparse(
    samples: Samples, domains: Sequence[Domain], raw_means: Sequence[Array], n_knots: int
) -> SparseEstimate | None:
    """Of one cell; None if there is too little data.

    `raw_means` are the pointwise means, NaN where no curve has a value.
    """
    starts = []
    for number, (domain, raw_mean) in enumerate(zip(domains, raw_means, strict=True)):
        start = _start(Mapped(samples, partial(_only, number)), domain, raw_mean, n_knots)
        if start is None:
            return None
        starts.append(start)
    processes, sums = _refined(samples, starts)
    # A prediction rests on a mean and on the k factors that a curve's values determine. Their
    # (k + 1)² means and covariances err, in the weights of the values and in the functions alike.
    sizes = [len(each.first) - np.trace(each.uncertainty) / each.count + 1 for each in sums]
    optimism = 2 * np.square(sizes) / [each.n_values for each in sums]
    return SparseEstimate(linked(samples, processes, domains), optimism)


def _only(number: int, block: Block) -> Block:
    return Block((block.curves[number],))


def _start(samples: Samples, domain: Domain, raw_mean: Array, n_knots: int) -> NoisyProcess | None:
    """Of one variable, with all its variance as the noise."""
    seen, level = ~np.isnan(raw_mean), float(np.nanmean(raw_mean))
    points = samples.reduce(partial(_point_sums, level))
    if points.n_paired < FEWEST_CURVES:
        return None
    basis = _Basis.of(domain, seen, MEAN_KNOTS)
    grams = _grams(points.counts, basis.values)
    fitted = basis.values @ _cross_validated(grams, points.totals @ basis.values, basis.roughness)
    mean = np.where(basis.live, level + fitted, np.nan)

    basis = _Basis.of(domain, seen, n_knots)
    products = samples.reduce(partial(_product_sums, mean, basis.values))
    variance = products.squares.sum() / points.counts.sum() or 1.0
    root = _covariance_root(basis, points.counts, products)
    return NoisyProcess([mean], [root], np.array([variance]))


def _each_alone(processes: Sequence[NoisyProcess], block: Block) -> Each:
    return Each(tuple(Expectations.of(p, _only(i, block)) for i, p in enumerate(processes)))


def _refined(
    samples: Samples, starts: Sequence[NoisyProcess]
) -> tuple[list[NoisyProcess], Sequence[Expectations]]:
    """Each variable's process after steps of EM, one pass each, and the last step's sums.

    Moments from different curves at different points do not fit together, and their mismatch
    swamps the small components. The steps remove it in the directions that the curves determine,
    and barely move the smooth start in the others.
    """
    processes = [replace(start, noise=FIRST_NOISE * start.noise) for start in starts]
    for _ in range(EM_STEPS):
        found = samples.reduce(partial(_each_alone, tuple(processes))).parts
        for i, sums in enumerate(found):
            noise = processes[i].noise * sums.noise_squares / sums.n_values
            noise = np.maximum(noise, LEAST_NOISE * starts[i].noise)
            processes[i] = replace(sums.maximised(processes[i]), noise=noise)
    return processes, found


def _grams(weights: Array, functions: Array) -> Array:
    """F′ diag(w) F for (points, functions) F and each of (rows, points) weights."""
    return np.stack([(functions[w != 0].T * w[w != 0]) @ functions[w != 0] for w in weights])


def _folds(curves: Array) -> Array:
    """(folds, samples) flags."""
    return np.floor(uniform_hash(curves) * FOLDS) % FOLDS == np.arange(FOLDS)[:, None]


@dataclass(frozen=True)
class _PointSums(Totals):
    """(folds, points) counts and sums, and the number of curves with two or more values."""

    counts: Array
    totals: Array
    n_paired: int


def _point_sums(level: float, block: Block) -> _PointSums:
    curves = block.curves[0][0]
    folds, (residuals, observed) = _folds(curves).astype(float), residuals_of(curves, level)
    return _PointSums(folds @ observed, folds @ residuals, (observed.sum(-1) > 1).sum())


@dataclass(frozen=True)
class _ProductSums(Totals):
    """By fold: the squared residuals, and the normal equations Σ G ⊗ G and Σ u u′.

    G = B′B and u = B′r are taken over a curve's own points.
    """

    squares: Array
    grams: Array
    rights: Array


def _product_sums(mean: Array, basis: Array, block: Block) -> _ProductSums:
    curves = block.curves[0][0]
    folds, (residuals, observed) = _folds(curves), residuals_of(curves, mean)

    def by_fold(terms: Array) -> Array:
        return np.stack([terms[fold].T @ terms[fold] for fold in folds])

    grams = observed @ _outer(basis)
    return _ProductSums(folds @ residuals**2, by_fold(grams), by_fold(residuals @ basis))


def _outer(basis: Array) -> Array:
    """(points, functions²) products."""
    return (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)


def _covariance_root(basis: _Basis, counts: Array, sums: _ProductSums) -> Array:
    """Smooth the covariance, and make it positive definite."""
    size, values = basis.size, basis.values
    grams = sums.grams - _grams(counts, _outer(values))
    grams = grams.reshape(FOLDS, *[size] * 4).swapaxes(2, 3).reshape(grams.shape)
    rights = (sums.rights - _grams(sums.squares, values)).reshape(FOLDS, -1)
    roughness = np.add.outer(basis.roughness, basis.roughness).ravel()
    fitted = _cross_validated(grams, rights, roughness).reshape(size, size)
    # EM cannot give variance to a direction that starts with none, nor undo a wrong certainty.
    slack = np.linalg.norm(fitted, 2) * basis.smoothness
    return np.linalg.qr(np.vstack([root_of(fitted), np.diag(np.sqrt(slack))])).R @ values.T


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
