"""What REML needs of the candidates' kernels K_j = Φ P_j Φ′, on the rows of a problem."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import diagonal, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import Prior

MOST_WRITTEN = 24
"""Writing a kernel out costs about what a step without any does, and each step then reads them
all. Beyond this many candidates, as with several curves, that no longer pays."""


@dataclass(frozen=True)
class Written:
    """The (cells, J, rows, rows) kernels themselves."""

    matrices: Array

    def traces(self) -> Array:
        return diagonal(self.matrices).sum(-1)

    def sum(self, weights: Array) -> Array:
        cells, count, size, _ = self.matrices.shape
        return np.vecmat(weights, self.matrices.reshape(cells, count, -1)).reshape(
            cells, size, size
        )

    def forms(self, u: Array) -> Array:
        """u′K_j u."""
        cells, count, size, _ = self.matrices.shape
        return np.matvec(
            np.matvec(self.matrices.reshape(cells, -1, size), u).reshape(cells, count, size), u
        )

    def whitened_traces(self, whitener: Array) -> Array:
        """tr(W K_j W′)."""
        cells, count, _, _ = self.matrices.shape
        precision = (whitener.mT @ whitener).reshape(cells, -1)
        return np.matvec(self.matrices.reshape(cells, count, -1), precision)


@dataclass(frozen=True)
class Factored:
    """The same from the features, for the `active` candidates of a prior."""

    features: Array
    prior: Prior
    active: Array

    def traces(self) -> Array:
        return self._squares(self.features)

    def sum(self, weights: Array) -> Array:
        whole = np.zeros((len(weights), len(self.active)))
        whole[:, self.active] = weights
        return self.prior.times(self.features, whole) @ self.features.mT

    def forms(self, u: Array) -> Array:
        return self._squares(u[:, None] @ self.features)

    def whitened_traces(self, whitener: Array) -> Array:
        return self._squares(whitener @ self.features)

    def _squares(self, rows: Array) -> Array:
        each = self.prior.whitened(rows, self.active)
        return np.stack([squared_norm(own.reshape(len(own), -1)) for own in each], axis=1)


Kernels = Written | Factored


def kernels_of(features: Array, prior: Prior, active: Array) -> Kernels:
    """For the steps of REML."""
    if (count := int(active.sum())) > MOST_WRITTEN:
        return Factored(*prior.used(features, active))
    cells, size, _ = features.shape
    matrices = np.empty((cells, count, size, size))
    for j, whitened in enumerate(prior.whitened(features, active)):
        np.matmul(whitened, whitened.mT, out=matrices[:, j])
    return Written(matrices)
