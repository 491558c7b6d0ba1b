"""Splines of degree 2m − 1 under the penalty ∫ f⁽ᵐ⁾(t)² dt, and their diagonal form.

The basis is built by integrating orthonormal splines m times, which makes the penalty a plain sum
of squares. Differencing B-splines instead would lose every digit for m = 4 on an uneven grid.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.linalg import null_space, solve_triangular

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array

MAX_KNOTS = 400
"""By default every grid point is a knot, up to this many: the modes cost the cube of it."""

RESOLVED = 1e-13
"""A direction whose singular value is below this share of the largest is rounding error."""


@dataclass(frozen=True)
class Modes:
    """Splines that are orthonormal on some points and orthogonal under the penalty.

    Smoothing multiplies a curve's component along each by 1 / (1 + λ · roughness).

    Attributes
    ----------
    values
        (points, modes).
    roughness
        (modes,), ascending; zero for the polynomials that the penalty ignores.
    coefficients
        (basis functions, modes).
    """

    values: Array
    roughness: Array
    coefficients: Array

    def kept(self, lam: Array | float) -> Array:
        """(..., modes): the share of each mode that penalties (...) leave in the fit."""
        return 1 / (1 + np.multiply.outer(lam, self.roughness))

    def removed(self, lam: Array | float) -> Array:
        """1 − `kept`, without cancellation."""
        return np.multiply.outer(lam, self.roughness) * self.kept(lam)


@dataclass(frozen=True)
class SplineBasis:
    """Functions on [0, 1]: `n_free` without penalty, then those whose penalty is the identity.

    `on_grid` is (points, functions).
    """

    domain: Domain
    functions: "scipy.interpolate.BSpline"
    n_free: int
    on_grid: Array

    @classmethod
    def of(cls, domain: Domain, order: int = 2, n_knots: int = MAX_KNOTS) -> "SplineBasis":
        """With the penalty on derivative `order`, and knots at evenly ranked grid points."""
        points = domain.points
        if domain.periodic and points[-1] < 1:
            points = np.append(points, 1.0)
        ranks = np.linspace(0, len(points) - 1, min(n_knots + domain.periodic, len(points)))
        functions = _orthonormal(points[ranks.round().astype(int)], order - 1, domain.periodic)
        n_free = 0
        for remaining in reversed(range(order)):
            functions = functions.antiderivative()
            # Only a periodic function of mean zero has a periodic integral.
            coefficients = functions.c - functions.integrate(0, 1)
            if not (domain.periodic and remaining):
                coefficients = np.column_stack([np.ones(len(coefficients)), coefficients])
                n_free += 1
            functions = scipy.interpolate.BSpline(functions.t, coefficients, functions.k)
        return cls(domain, functions, n_free, functions(domain.points))

    def modes(self, observed: Array | slice = slice(None)) -> Modes:
        """The diagonal form on the `observed` grid points, at least `n_free` of them."""
        p = self.n_free
        basis, triangle = np.linalg.qr(self.on_grid[observed])
        left, singular, right = np.linalg.svd(triangle[p:, p:], full_matrices=False)
        rank = np.count_nonzero(singular > RESOLVED * singular.max(initial=0))
        penalised = right[:rank].T / singular[:rank]
        free = np.linalg.solve(
            triangle[:p, :p], np.hstack([np.eye(p), -triangle[:p, p:] @ penalised])
        )
        return Modes(
            np.hstack([basis[:, :p], basis[:, p:] @ left[:, :rank]]),
            np.concatenate([np.zeros(p), singular[:rank] ** -2]),
            np.vstack([free, np.hstack([np.zeros((len(penalised), p)), penalised])]),
        )


def _orthonormal(knots: Array, degree: int, periodic: bool) -> "scipy.interpolate.BSpline":
    """An L²-orthonormal basis of the splines; if periodic, of those with mean zero."""
    intervals = len(knots) - 1
    if periodic:
        cycle, position = np.divmod(np.arange(-degree, intervals + degree + 1), intervals)
        extended = knots[position] + cycle
        coefficients = np.eye(intervals)[np.arange(intervals + degree) % intervals]
    else:
        extended, coefficients = np.pad(knots, degree, "edge"), np.eye(intervals + degree)
    nodes, weights = np.polynomial.legendre.leggauss(degree + 1)
    half = np.diff(knots)[:, None] / 2
    nodes, root = (knots[:-1, None] + half * (1 + nodes)).ravel(), np.sqrt(half * weights).ravel()
    values = scipy.interpolate.BSpline(extended, coefficients, degree)(nodes) * root[:, None]
    lower = np.linalg.cholesky(values.T @ values)
    whitener = solve_triangular(lower, np.eye(len(lower)), lower=True).T
    if periodic:
        whitener = whitener @ null_space((root @ values @ whitener)[None])
    # Far from the diagonal the entries decay into denormal numbers, which are slow.
    whitener[np.abs(whitener) < 1e-30] = 0
    return scipy.interpolate.BSpline(extended, coefficients @ whitener, degree)
