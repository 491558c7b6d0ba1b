"""The penalised terms as surfaces Σ γ_ab ξ_a(t) v_b(t), where ξ are a sample's local scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import slices
from xfda.numerics.bases.grid import GridBasis, grid_basis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.engine.design import Design, prior_of, width
from xfda.numerics.engine.priors import Prior, TensorPrior
from xfda.numerics.terms.integrals import Window
from xfda.numerics.terms.protocol import Term

CURVE_SCALES = (0.05, 0.1, 0.2, 0.4, 0.8)
"""For α and θ, in fractions of the domain. A curve can afford finer ones than a surface."""
CURVE_TOLERANCE = 1e-4
"""A basis that stops sooner leaves ripples in a smooth curve with a steep end."""

MAX_COEFFICIENTS = 1500
"""A fit stores their covariance, 18 MB in each cell, and takes seconds to tune them."""
MAX_LAGGED_POINTS = 2000
"""With lags, all cross-products between grid points are kept: 32 MB for each block."""


@dataclass(frozen=True)
class Surfaces:
    """The coefficients γ are laid out (ξ of each term in turn, v).

    A term's features are its "scores", and are its ξ at every t unless it is a `Window`.
    `domain` is the response's, and `basis` holds smooth functions on it.
    """

    design: Design
    domain: Domain
    basis: GridBasis
    stationary: bool

    @cached_property
    def terms(self) -> list[Term]:
        return [term for term in self.design.terms if term.prior]

    @cached_property
    def curve_basis(self) -> GridBasis:
        """The functions in which α and θ are smoothed."""
        return grid_basis(self.domain, CURVE_SCALES, CURVE_TOLERANCE)

    @cached_property
    def v(self) -> Array:
        """(times, rank). Stationary slopes use the first alone, which is then constant."""
        functions = self.basis.functions
        if not self.stationary:
            return functions
        if all(isinstance(term, Window) for term in self.terms):
            return np.ones((self.n_times, 1))
        constant = np.full(self.n_times, np.sign(functions[:, 0].sum()))
        return np.column_stack([constant, functions[:, 1:]])

    @cached_property
    def prior(self) -> Prior:
        constant = np.diag(np.eye(self.v.shape[1])[0])[None]
        return Prior(
            tuple(
                TensorPrior(
                    block.candidates,
                    constant if self.stationary and isinstance(term, Window) else self.basis.priors,
                )
                for term in self.terms
                for block in prior_of(term)
            )
        )

    @cached_property
    def columns(self) -> list[slice]:
        """Each term's place in γ."""
        ranks = [sum(block.size for block in prior_of(term)) for term in self.terms]
        return slices([rank * self.v.shape[1] for rank in ranks])

    @property
    def n_times(self) -> int:
        return len(self.domain.points)

    @property
    def n_scores(self) -> int:
        return self.design.n_columns - self.design.n_covariates

    @property
    def lagged(self) -> bool:
        return any(isinstance(term, Window) for term in self.terms)

    def check_size(self) -> None:
        windows = [term.size for term in self.terms if isinstance(term, Window)]
        if windows and (points := sum(windows) + self.n_times) > MAX_LAGGED_POINTS:
            raise ValueError(
                f"The response and the curves with lags have {points:,} grid points together, and "
                f"the limit is {MAX_LAGGED_POINTS:,}. Coarsen the grids, or fold them into shorter "
                "curves."
            )
        if self.prior.size > MAX_COEFFICIENTS:
            raise ValueError(
                f"The surfaces of {len(self.terms)} curves and smooth terms need "
                f"{self.prior.size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}. Use "
                "fewer of them, stationary=True, or Smooth(df=)."
            )

    def local(self, scores: Array) -> Array:
        """ξ of (n, scores) as (n, times, rank), or as (n, 1, rank) if it is the same at all t."""
        parts = [
            term.local(own) if isinstance(term, Window) else own[:, None]
            for term, own in self.by_term(scores)
        ]
        times = max(part.shape[1] for part in parts)
        return np.concatenate([np.broadcast_to(p, (len(p), times, p.shape[2])) for p in parts], 2)

    def evaluate(self, scores: Array, coefficients: Array) -> Array:
        """The terms' sum for (n, scores), under each of (k, p) coefficients: (k, n, times)."""
        total, rank = np.zeros((len(coefficients), len(scores), self.n_times)), self.v.shape[1]
        for (term, own), columns in zip(self.by_term(scores), self.columns, strict=True):
            shape = len(coefficients), (columns.stop - columns.start) // rank, rank
            gamma = coefficients[:, columns].reshape(shape)
            lagged = isinstance(term, Window)
            total += term.evaluate(own, gamma, self.v) if lagged else own @ gamma @ self.v.T  # type: ignore[attr-defined]
        return total

    def gradients(self, local: Array, curves: Array) -> Array:
        """(n, p): Σ_t ξ_a(t) v_b(t) curve(t), for each sample with its own curve."""
        if local.shape[1] == 1:
            products = local.mT * (curves @ self.v)[:, None]
        else:
            products = (local * curves[..., None]).mT @ self.v
        return products.reshape(len(local), self.prior.size)

    def at_each_time(self, covariance: Array) -> Array:
        """From the covariance of γ to that of Σ_b γ_ab v_b(t), as (times, rank, rank)."""
        v = self.v
        size = len(covariance) // v.shape[1]
        blocks = covariance.reshape(size, v.shape[1], size, v.shape[1])
        return np.tensordot(v[:, :, None] * v[:, None], blocks, ((1, 2), (1, 3)))

    def by_term(self, scores: Array) -> list[tuple[Term, Array]]:
        """Each term, with its columns of the (n, scores)."""
        columns = slices([width(term) for term in self.terms])
        return [(term, scores[:, own]) for term, own in zip(self.terms, columns, strict=True)]
