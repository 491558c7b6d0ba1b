"""The one penalised solver: minimise ‖y − Fb − Φγ‖² + α γ′P⁻¹γ, batched over cells.

F, the fixed columns, is not penalised. With F projected out, one eigendecomposition of Φ P Φ′
prices every α. It runs on the rows of `Moments.root`, so its size is the smaller of the numbers
of samples and of columns.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.criteria import ResidualSums, floored_log
from xfda.numerics.engine.priors import Prior
from xfda.numerics.moments import CENTRING_ERROR, Moments
from xfda.numerics.search import minimise
from xfda.numerics.status import Status

Criterion = Literal["reml", "gcv"]

SMALLEST_PENALTY = 1e-12
"""Relative to the kernel's trace. Below it, rounding in the cross-products would decide the fit."""

MIN_DF = 3
"""The fewest samples that a fit needs beyond its fixed columns."""

TRIAL_PENALTIES = np.linspace(-10, 10, 41)
"""The logarithms, relative to the chosen penalty, at which a fit records its criterion."""

COLLINEAR = 1e-6
"""The share of a fixed column's length that the columns before it must leave unexplained."""


@dataclass(frozen=True)
class Problem:
    """A least-squares problem with its fixed columns projected out.

    Attributes
    ----------
    features, response
        (cells, rows, p) and (cells, rows), with the cross-products of the projected data.
    df
        The number of samples less the number of fixed columns.
    centre
        What was subtracted from the covariates: their means if there is an intercept, which is
        then the first fixed column.
    whitener
        (cells, q, q): F times this has orthonormal columns.
    loadings
        (cells, q, p + 1): the coefficients of the features and the response, regressed on F.
    culprit
        The first fixed column that depends on those before it, or −1.
    """

    features: Array
    response: Array
    df: Array
    centre: Array
    whitener: Array
    loadings: Array
    culprit: Array

    @property
    def status(self) -> Array:
        status = np.where(self.culprit >= 0, Status.COLLINEAR, Status.OK)
        return np.where(self.df < MIN_DF, Status.TOO_FEW_SAMPLES, status)

    def within(self, prior: Prior, active: Array) -> "Problem":
        """The same problem for the active candidates, in fewer rows if they span fewer."""
        reached = prior.reached(self.features, active)
        if reached.shape[2] > 0.8 * reached.shape[1]:
            return self
        basis, _ = np.linalg.qr(np.concatenate([reached, self.response[..., None]], axis=2))
        features, response = basis.mT @ self.features, np.vecmat(self.response, basis)
        return replace(self, features=features, response=response)

    @classmethod
    def without_fixed(cls, features: Array, response: Array, df: Array) -> "Problem":
        none = np.zeros((len(df), 0, features.shape[2] + 1))
        return cls(features, response, df, none[..., 0], none[..., :0], none, np.full(len(df), -1))

    @classmethod
    def of(cls, moments: Moments, n_covariates: int, intercept: bool, unit: Array) -> "Problem":
        """From the moments of [covariates, features, response], in weights of size `unit`."""
        q, mean, total = n_covariates, moments.mean, moments.weight / unit
        rows = moments.root() / np.sqrt(unit)[:, None, None]
        level = np.sqrt(total)[:, None] * mean
        rows = rows * (np.sqrt(squared_norm(rows.mT)) > CENTRING_ERROR * np.abs(level))[:, None]
        spare = np.zeros((len(rows), max(q - rows.shape[1], 0), rows.shape[2]))
        rows = np.concatenate([rows, spare] if intercept else [rows, spare, level[:, None]], axis=1)

        basis, triangle = np.linalg.qr(rows[..., :q])
        dependent = np.abs(diagonal(triangle)) <= COLLINEAR * np.sqrt(squared_norm(triangle.mT))
        failed = np.asarray(dependent.any(-1))
        culprit = np.where(failed, (~dependent).cumprod(-1).sum(-1) + intercept, -1)
        whitener = np.linalg.inv(np.where(failed[:, None, None], np.eye(q), triangle))
        explained = basis.mT @ rows[..., q:]
        rest, loadings = rows[..., q:] - basis @ explained, whitener @ explained
        if q:
            # A feature that the covariates repeat leaves only rounding, which tuning would enlarge.
            repeated = squared_norm(rest.mT) <= COLLINEAR**2 * squared_norm(explained.mT)
            rest[..., :-1] *= ~repeated[:, None, :-1]
        if intercept:
            whitener = np.pad(whitener, ((0, 0), (1, 0), (1, 0)))
            whitener[:, 0, 0] = ratio(1, np.sqrt(total))
            loadings = np.concatenate([mean[:, None, q:], loadings], axis=1)
        df = moments.count - q - intercept
        return cls(
            rest[..., :-1], rest[..., -1], df, mean[:, :q] * intercept, whitener, loadings, culprit
        )


def criterion_for(lam: float | str) -> Criterion:
    """That of a rule. GCV stands in for "loo", and REML for a given penalty."""
    return "gcv" if lam in ("gcv", "loo") else "reml"


def median_penalty(grid: Array, reml: Array) -> Array:
    """`Spectrum.plausible_penalty`, from REML's score on an even (cells, k) grid of log α."""
    score = reml + grid
    density = np.exp((score.min(-1, keepdims=True) - score) / 2)
    beyond = density.sum(-1, keepdims=True) / 2 - (density.cumsum(-1) - density)
    steps = ratio(beyond.clip(0, density), density, 1.0 * (beyond > 0)).sum(-1) - 0.5
    return np.exp(grid[:, 0] + steps * (grid[:, 1] - grid[:, 0]))


@dataclass(frozen=True)
class Spectrum:
    """A problem under one prior, diagonalised: Φ P Φ′ = U diag(values) U′, largest first."""

    problem: Problem
    weights: Array
    """Of the candidates in P."""
    values: Array
    vectors: Array
    weighted: Array
    """Φ P."""
    rotated: Array
    """U′ y."""

    @classmethod
    def of(cls, problem: Problem, prior: Prior, weights: Array) -> "Spectrum":
        weighted = prior.times(problem.features, weights)
        values, vectors = np.linalg.eigh(weighted @ problem.features.mT)
        values, vectors = np.maximum(values[:, ::-1], 0), np.ascontiguousarray(vectors[..., ::-1])
        return cls(
            problem, weights, values, vectors, weighted, np.vecmat(problem.response, vectors)
        )

    def log_penalties(self, count: int = 53) -> Array:
        """A grid of log α from the smallest that is safe to one that leaves nothing."""
        trace = self.values.sum(-1, keepdims=True)
        return np.log(np.where(trace > 0, trace, 1)) + np.linspace(
            np.log(SMALLEST_PENALTY), np.log(1e4), count
        )

    def score(self, criterion: Criterion, log_penalty: Array, dispersion: Array | None) -> Array:
        """The criterion at each of (cells, k) penalties; lower is better.

        A known `dispersion` turns GCV into Mallows' Cp.
        """
        shrinkage = 1 / (1 + self.values[:, None] / np.exp(log_penalty)[..., None])
        df = self.problem.df[:, None]
        sums = ResidualSums.of(shrinkage, self.rotated**2, self.problem.df)
        if criterion == "reml":
            misfit = np.matvec(shrinkage, self.rotated**2)
            fit = df * floored_log(misfit) if dispersion is None else misfit / dispersion[:, None]
            score = fit - np.log(shrinkage).sum(-1)
        else:
            score = df * sums.log_gcv() if dispersion is None else sums.mallows_cp(dispersion)
        return score + self.barrier(sums.df)

    def held_out_score(self, log_penalty: Array, errors: Array) -> Array:
        """The same for (cells, k) sums of squared held-out residuals."""
        edf = (1 / (1 + np.exp(log_penalty)[..., None] / (self.values[:, None] + 1e-200))).sum(-1)
        df = self.problem.df[:, None]
        return df * floored_log(errors) + self.barrier(df - edf)

    def plausible_penalty(self, dispersion: Array | None) -> Array:
        """The penalty's posterior median, under a flat prior on the size of the effect.

        It is close to REML's choice if there is a clear effect, and finite if there is none.
        """
        grid = self.log_penalties(121)
        return median_penalty(grid, self.score("reml", grid, dispersion))

    def barrier(self, left: Array) -> Array:
        """Keeps some residual degrees of freedom: an interpolant says nothing of its errors.

        It starts at 5% of them, smoothly, and soon outweighs any gain in a criterion of size df.
        """
        df = self.problem.df[:, None]
        return 100 * df * np.maximum(1 - left / (0.5 + 0.05 * df), 0) ** 3

    def select(self, criterion: Criterion, dispersion: Array | None = None) -> Array:
        """The best α of each cell."""
        return np.exp(
            minimise(lambda x: self.score(criterion, x, dispersion), self.log_penalties())
        )

    def directions(self, count: int) -> Array:
        """(cells, p, count): the prior's principal directions as the data sees them.

        The features times these have the cross-products diag(values).
        """
        scale = ratio(1, np.sqrt(self.values[:, None, :count]))
        return self.weighted.mT @ self.vectors[..., :count] * scale

    def part_of(self, prior: Prior, candidates: Array, count: int | None = None) -> Array:
        """What the flagged candidates add to each of the first `count` values."""
        rows = self.vectors[..., :count].mT @ self.problem.features
        return np.vecdot(prior.times(rows, self.weights * candidates), rows)

    def solve(self, penalty: Array) -> "Solution":
        shrinkage = 1 / (1 + self.values / penalty[:, None])
        residual = self.rotated * shrinkage
        representer = np.matvec(self.vectors, residual / penalty[:, None])
        penalised = np.vecmat(representer, self.weighted)
        loadings = self.problem.loadings
        return Solution(
            spectrum=self,
            penalty=penalty,
            shrinkage=shrinkage,
            fixed=loadings[..., -1] - np.matvec(loadings[..., :-1], penalised),
            penalised=penalised,
            rss=squared_norm(residual),
            penalty_gradient=np.vecmat(representer * penalty[:, None], self.problem.features),
            df_residual=self.problem.df - (1 - shrinkage).sum(-1),
        )


@dataclass(frozen=True)
class Solution:
    """The fit at one penalty α.

    Attributes
    ----------
    shrinkage
        α / (value + α) for each direction of the spectrum.
    fixed, penalised
        b and γ.
    penalty_gradient
        α P⁻¹γ, whose product with γ is the penalty term.
    """

    spectrum: Spectrum
    penalty: Array
    shrinkage: Array
    fixed: Array
    penalised: Array
    rss: Array
    penalty_gradient: Array
    df_residual: Array

    @property
    def weights(self) -> Array:
        """The candidates' prior variances, relative to the noise's."""
        return self.spectrum.weights / self.penalty[:, None]

    def selection_curve(self, criterion: Criterion, dispersion: Array | None) -> Array:
        """(cells, 2, trials): penalties about this one, and the criterion at each."""
        grid = np.log(self.penalty)[:, None] + TRIAL_PENALTIES
        return np.stack([np.exp(grid), self.spectrum.score(criterion, grid, dispersion)], axis=1)
