"""The one form in which a fit keeps the covariance of its coefficients."""

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import FEW_COLUMNS, diagonal, ratio, squared_norm, transformed
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import Prior
from xfda.numerics.records import Schema, private


@dataclass(frozen=True)
class Covariance:
    """`vectors` diag(`values`) `vectors`′, plus the prior's covariance if it has `prior_weights`.

    With the prior, the rest has low rank whatever the number of features. The prior acts on the
    features less their regression, `loadings`, on the columns before them. A model that is solved
    point by point has an axis for the points after that of the cells.
    """

    vectors: Array = private("covariance: vectors", "point", "column", "rank", use="interval")
    values: Array = private("covariance: values", "point", "rank", use="interval")
    prior_weights: Array | None = private("prior variances", "candidate", use="interval")
    loadings: Array | None = private("features on covariates", "fixed", "feature", use="interval")

    @staticmethod
    def schema(scope: str, **sizes: int) -> Schema:
        """For one without a prior. One with a prior is stored as a `PackedCovariance`."""
        omitted = ("prior_weights", "loadings")
        return Schema(Covariance, {"rank": sizes["column"], **sizes}, omitted=omitted, scope=scope)

    @classmethod
    def dense(cls, matrix: Array, basis: Array | None = None) -> "Covariance":
        """`basis` `matrix` `basis`′, for finite (..., k, k) matrices that are never negative."""
        size = matrix.shape[-1]
        if size > FEW_COLUMNS:
            # Through the correlations, because units may differ by any factor.
            scale = np.sqrt(np.maximum(diagonal(matrix), 0))[..., None]
            values, vectors = np.linalg.eigh(ratio(matrix, scale * scale.mT))
            vectors = vectors * scale
        else:
            # LDL′, in a few whole-array steps for any number of matrices.
            left, vectors = matrix.copy(order="K"), np.zeros_like(matrix)
            values = np.empty_like(diagonal(matrix))
            for j in range(size):
                values[..., j] = left[..., j, j] * (left[..., j, j] > 1e-14 * matrix[..., j, j])
                vectors[..., j] = ratio(left[..., j], values[..., j, None])
                left -= vectors[..., j, None] * left[..., None, j, :]
        return cls(vectors if basis is None else transformed(basis, vectors), values, None, None)

    def root(self) -> Array:
        """R with R R′ the covariance. This and the next two are for one without a prior."""
        return self.vectors * np.sqrt(np.maximum(self.values, 0))[..., None, :]

    def matrix(self, columns: slice = slice(None)) -> Array:
        root = self.root()[..., columns, :]
        return root @ root.mT

    def variances(self) -> Array:
        return squared_norm(self.root())

    def between(self, rows: Array, prior: Prior | None = None) -> Array:
        """The (..., n, n) covariance of (..., n, columns) rows times the coefficients."""
        vectors, values = self._directions
        scores = rows @ vectors
        total = (scores * values[..., None, :]) @ scores.mT
        if prior is None:
            return total
        features, weighted = self._under(prior, rows)
        return weighted @ features.mT + total

    def of(self, rows: Array, prior: Prior | None = None) -> Array:
        """The diagonal of `between`."""
        vectors, values = self._directions
        total = transformed(transformed(rows, vectors) ** 2, values[..., None])[..., 0]
        return np.maximum(total + (np.vecdot(*self._under(prior, rows)) if prior else 0), 0)

    @property
    def _directions(self) -> tuple[Array, Array]:
        return self.vectors, self.values

    def _under(self, prior: Prior, rows: Array) -> tuple[Array, Array]:
        assert self.loadings is not None and self.prior_weights is not None  # noqa: PT018
        n_fixed = self.loadings.shape[1]
        features = rows[..., n_fixed:] - rows[..., :n_fixed] @ self.loadings
        return features, prior.times(features, self.prior_weights)
