"""Roots of covariances that may be singular."""

import numpy as np
from scipy.linalg.lapack import dpstrf

from xfda.numerics.arrays import squared_norm
from xfda.numerics.blocks import Array


def factor(covariance: Array) -> Array:
    """L with L L′ = covariance, its columns in order of importance and none negligible."""
    values, vectors = np.linalg.eigh(covariance)
    keep = values > 1e-15 * values[-1]
    return (vectors[:, keep] * np.sqrt(values[keep]))[:, ::-1]


def symmetric_root(covariance: Array) -> Array:
    """For fixed random draws: unlike eigenvectors, it does not flip with rounding errors."""
    root = factor(covariance)
    return root @ (root / np.sqrt(squared_norm(root.T))).T


def pivoted_cholesky(matrices: Array, tolerance: float) -> Array:
    """(..., rows, k) R with R′R each matrix, in as many rows as their largest rank, or one."""
    roots, height = np.zeros_like(matrices), 1
    for place in np.ndindex(matrices.shape[:-2]):
        upper, order, rank, _ = dpstrf(matrices[place], tol=tolerance)
        roots[place][:rank, order - 1], height = np.triu(upper[:rank]), max(height, rank)
    return roots[..., :height, :]
