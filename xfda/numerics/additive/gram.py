"""Blocks of the kernel matrix as products of factors, Φ_I Φ_J′."""

from dataclasses import dataclass

import numpy as np

from xfda.kernels import Gaussian, Linear
from xfda.numerics.bases.curves import CurveBasis, Part, check_rank
from xfda.numerics.bases.grid import GridBasis, grid_basis
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.bases.values import Bumps, Identity, ValueBasis
from xfda.numerics.blocks import Array, Block
from xfda.numerics.roots import factor


@dataclass(frozen=True)
class Factor:
    """(cells, samples, columns) of Φ, starting at column `first`; the others are zero.

    Bumps lie on a lattice that no data decides, so each chunk can factor itself unaided.
    """

    first: int
    values: Array
    complete: Array


@dataclass(frozen=True)
class Factoring:
    name: str
    kernel: Gaussian | Linear
    domain: Domain
    grid: GridBasis

    @classmethod
    def of(cls, name: str, kernel: Gaussian | Linear, domain: Domain) -> "Factoring":
        assert kernel.grid_scale is not None
        basis = grid_basis(domain, [kernel.grid_scale])
        functions = basis.functions @ factor(basis.priors[0])
        return cls(name, kernel, domain, GridBasis(functions, np.eye(functions.shape[1])[None]))

    def __call__(self, curves: Array) -> Factor:
        complete = ~np.isnan(curves.max(-1))
        if not complete.all():
            curves = np.where(complete[..., None], curves, curves[complete][:1].sum(0))
        values: ValueBasis = Identity()
        first, scale = 0, getattr(self.kernel, "value_scale", 1.0)
        if isinstance(self.kernel, Gaussian):
            low, high = curves.min(), curves.max()
            values = Bumps.covering(low / scale, high / scale)
            check_rank(values.size * self.grid.rank, self.kernel, self.name, high - low)
            first = values.first * self.grid.rank
        basis = CurveBasis((Part(values, self.grid, np.empty(0)),))
        features = np.empty((*complete.shape, basis.size))
        basis.features(curves, np.array([[0.0, scale]]), self.domain.weights[None, None], features)
        return Factor(first, features, complete)


def factors(factorings: list[Factoring], block: Block) -> list[Factor]:
    return [factoring(curves) for factoring, curves in zip(factorings, block.curves, strict=True)]


def product(left: list[Factor], right: list[Factor]) -> Array:
    """The sum over curves of their kernel matrices; NaN for a sample with a gap."""
    total = None
    for a, b in zip(left, right, strict=True):
        start = max(a.first, b.first)
        stop = max(min(a.first + a.values.shape[2], b.first + b.values.shape[2]), start)
        shared = [f.values[..., start - f.first : stop - f.first] for f in (a, b)]
        block = shared[0] @ shared[1].mT
        block[~a.complete] = block.mT[~b.complete] = np.nan
        total = block if total is None else total + block
    assert total is not None
    return total
