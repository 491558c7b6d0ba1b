"""What effects for levels add to a scalar response's errors, and to its fit."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.engine.absorbing import Levels
from xfda.numerics.engine.design import Design
from xfda.numerics.engine.newton import Estimate
from xfda.numerics.groups.absorbed import Solved
from xfda.numerics.groups.effects import GroupEffects, recorded
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.meat import LEVERAGE_VALUES

ROOM = 64
"""For a typical fit's own directions, beside those of the dummies."""


def whitened_dummies(levels: Levels, dependence: Dependence, unit: Array) -> Array | None:
    """(cells, coefficients, r): D times these is orthonormal, and orthogonal to the constant.

    With them the sandwich corrects clusters that fixed effects span exactly as for dummies. Where
    they do not fit, it uses each sample's own leverage, which is the same in a balanced panel.
    """
    groups = levels.cells[0].table.groups
    if groups.random or not any(any(dependence.crossed[i]) for i in dependence.summed):
        return None
    if (groups.size + ROOM) ** 2 * max(dependence.summed.values()) > LEVERAGE_VALUES:
        return None
    ranks = levels.each("rank").astype(int)
    found = np.zeros((len(ranks), groups.size, ranks.max()))
    for out, own, rank in zip(found, levels.cells, ranks, strict=True):
        table = own.table
        centred = table.matrix.toarray() - ratio(np.outer(table.totals, table.totals), table.weight)
        scale = ratio(1, np.sqrt(table.matrix.diagonal()))
        values, vectors = np.linalg.eigh(centred * scale * scale[:, None])
        out[:, :rank] = (scale[:, None] * vectors * ratio(1, np.sqrt(abs(values))))[:, ::-1][
            :, :rank
        ]
        out[groups.intercepts(0)] -= ratio(table.totals @ out, table.weight)
    return found * np.sqrt(unit)[:, None, None]


@dataclass(frozen=True)
class RandomParts:
    """What each random term adds to the variance of some combinations of the columns.

    Attributes
    ----------
    meats
        (cells, terms, k, k), relative to the dispersion.
    df
        (cells, terms): its levels, less the coefficients that they mainly determine.
    reliability
        (cells, terms): the share of the variance of its levels' means that is not noise.
    """

    meats: Array
    df: Array
    reliability: Array

    @classmethod
    def of(cls, levels: Levels, columns: Array, n_fixed: int, unit: Array) -> "RandomParts":
        """For (cells, [1, covariates, features], k) whitened columns, the unpenalised first."""
        groups = levels.cells[0].table.groups
        meats = np.zeros((len(unit), len(groups.random), columns.shape[2], columns.shape[2]))
        for out, own, matrix, size in zip(meats, levels.cells, columns, unit, strict=True):
            level = matrix[0] + own.mean[:-1] @ matrix[1:]
            constant = own.table.totals * own.constant.any() - own.table.matrix @ own.constant
            gradient = own.gradient(np.pad(matrix[1:], ((0, 1), (0, 0)))) + np.outer(
                constant, level
            )
            for i, number in enumerate(groups.random):
                rows = own.prior_rows(number, gradient)
                out[i] = rows.T @ rows / size
        counts, edf = np.zeros((2, *meats.shape[:2]))
        for (cell, i), _ in np.ndenumerate(counts):
            own, number = levels.cells[cell], groups.random[i]
            counts[cell, i] = np.count_nonzero(own.table.totals[groups.intercepts(number)])
            edf[cell, i] = own.levels(number).edf / groups.terms[number].width
        reliability = ratio(edf, counts) + 1e-6
        taken = (diagonal(meats)[..., :n_fixed] / reliability[..., None]).clip(0, 1).sum(-1)
        return cls(meats, np.maximum(counts - taken, 1), reliability)

    def df_of(self, contrasts: Array, df: Array) -> Array:
        """Satterthwaite's (cells, contrasts) degrees of freedom, given those of the residuals.

        A term's levels judge its own variance and the noise in their means together.
        """
        own = np.vecdot(contrasts.mT[:, None] @ self.meats, contrasts.mT[:, None])
        shares = ratio(own, squared_norm(contrasts.mT)[:, None]) / self.reliability[..., None]
        shares /= np.maximum(shares.sum(1, keepdims=True), 1)
        left = (1 - shares.sum(1)).clip(0)
        return 1 / ((shares**2 / self.df[..., None]).sum(1) + left**2 / df[:, None])


def effects_of(design: Design, fit: Estimate, n_uninformative: Array) -> GroupEffects:
    assert fit.levels is not None and fit.training.effects is not None  # noqa: PT018
    cells, noise = fit.levels.cells, fit.dispersion * fit.unit
    found = recorded(
        [[own] for own in cells], fit.training.effects[..., None], noise[:, None], n_uninformative
    )
    loadings = np.empty((len(cells), design.groups.size, 1 + design.n_columns))
    for out, own in zip(loadings, cells, strict=True):
        out[:, 0], out[:, 1:] = own.constant, own.loadings[:, :-1]
        if own.constant.any():
            out[:, 1:] += np.outer(own.constant, own.mean[:-1])
    found = replace(
        found, effects=found.effects[..., 0], variances=found.variances[:, :, 0], loadings=loadings
    )
    if not design.groups.random:
        return found
    roots = np.sqrt(noise)[:, None, None] * np.stack([_random_root(own) for own in cells])
    return replace(found, random_sd=np.sqrt(squared_norm(roots)), random_cov=roots @ roots.mT)


def _random_root(own: Solved) -> Array:
    return scipy.linalg.block_diag(*own.elimination.factors.values())
