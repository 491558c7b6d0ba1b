import numpy as np

from xfda.numerics.concurrent import banded


def test_band_operations_match_dense_ones():
    rng, size, width = np.random.default_rng(0), 9, 3
    roots = np.triu(np.tril(rng.normal(size=(2, size, size))), 1 - width) + 3 * np.eye(size)
    dense, vectors = roots @ roots.mT, rng.normal(size=(2, size))
    i, j = np.nonzero(abs(np.subtract.outer(np.arange(size), np.arange(size))) < width)
    band = np.zeros((2, size, width))
    band[banded.place(i, j)] = dense[:, i, j]
    factor, inverse = banded.Cholesky.of(band), np.linalg.inv(dense)
    np.testing.assert_allclose(banded.times(band, vectors), np.einsum("cij,cj->ci", dense, vectors))
    np.testing.assert_allclose(factor.solve(vectors), np.einsum("cij,cj->ci", inverse, vectors))
    np.testing.assert_allclose(factor.log_determinant, np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(factor.inverse_band()[banded.place(i, j)], inverse[:, i, j])
