"""The size and shape of the departures, and the cells' noise, by REML in a sample of the cells."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array, Cells
from xfda.numerics.criteria import floored_log
from xfda.numerics.engine.passes import Training
from xfda.numerics.engine.priors import Prior
from xfda.numerics.engine.reml import equal_shares, tune_weights
from xfda.numerics.engine.solver import Problem, Solution, Spectrum, median_penalty
from xfda.numerics.moments import CENTRING_ERROR, Moments
from xfda.numerics.pooling.cells import NoisePrior, Pool, Variances, departure_from, problems
from xfda.numerics.status import Status

PILOT_CELLS = (8, 400)
"""The fewest and the most. 400 cells give a variance to √(2/400), or 7%, from one direction each.
Fewer are taken only if they are large, when each shows its departure in many directions."""

PILOT_VALUES = 2**24
"""What those cells' features and kernels may hold together: 134 MB."""

N_FREE = 24
"""The common effect's leading directions, which are refitted at each trial size of the departures.
That is what makes the criterion REML's. Later directions are mostly shrunk, and cost it little."""

TRIAL_PENALTIES = np.arange(-4.0, 13.0)
"""Logarithms of what the departures' variance is divided by. REML's steps approach 0 slowly, so
the range reaches far that way. The criterion is smooth, and is interpolated between them."""

NOISE_DF = (2.0, 1000.0)
"""The range of what other cells may count for in a cell's noise. The least keeps a cell with a
constant response from getting all the weight; at the most, the noise is one for all."""

NOISE_RANGE = np.log(1e3)
"""A cell's log variance counts as no further than this from the median, since it may be −∞."""


def pilot_cells(candidates: Array, prior: Prior, n_samples: int) -> Array:
    """Flags some candidates, at places that follow the golden ratio and so no row of a map."""
    rows = min(n_samples, prior.size + 1)
    count = np.clip(PILOT_VALUES // (rows * (prior.size + prior.n_candidates * rows)), *PILOT_CELLS)
    (places,) = np.nonzero(candidates)
    order = np.argsort(np.arange(len(places)) * scipy.constants.golden % 1)
    return np.isin(np.arange(len(candidates)), places[order[:count]])


@dataclass(frozen=True)
class _Round:
    """Estimates, and under them each pilot cell's noise and its rows with independent errors."""

    variances: Variances
    noise: Array
    whitened: Array


@dataclass(frozen=True)
class Pilot:
    """Cells' (cells, rows, features + 1) `rows` of a `Problem`, its `df`, and their mean weight."""

    rows: Array
    df: Array
    unit: Array

    @classmethod
    def read(cls, pool: Pool, shared: Training) -> "Pilot | None":
        """Of the cells flagged "pilot" that can be fitted."""
        return pool(partial(cls._of, shared))

    @classmethod
    def _of(cls, shared: Training, cells: Cells) -> "Pilot | None":
        working = problems(shared, cells, "pilot")
        if working is None or not (ok := working.problem.status == Status.OK).any():
            return None
        problem = working.problem
        rows = np.concatenate([problem.features, problem.response[..., None]], axis=2)
        return cls(rows[ok], problem.df[ok], working.unit[ok])

    def merge(self, other: "Pilot") -> "Pilot":
        both, height = (self.rows, other.rows), max(self.rows.shape[1], other.rows.shape[1])
        rows = np.concatenate([np.pad(r, [(0, 0), (0, height - r.shape[1]), (0, 0)]) for r in both])
        return Pilot(rows, np.r_[self.df, other.df], np.r_[self.unit, other.unit])

    def variances(self, prior: Prior, active: Array) -> Variances:
        """With the `active` candidates in the departures' prior.

        A first round takes the cells as equally noisy, and gives all candidates equal shares. The
        second tunes them, under what the first found.
        """
        # A response that no cell varies in has no scale.
        total = np.vecdot(squared_norm(self.rows[..., -1]), self.unit) / self.df.sum() or 1.0
        noise = total / self.unit
        stacked = self._stacked(self.rows / np.sqrt(noise)[:, None, None])
        weights = equal_shares(stacked, prior, active)
        first = self._round(prior, weights, noise, _best(stacked, prior, weights), total)

        stacked = self._stacked(first.whitened)
        common = _best(stacked, prior, tune_weights(stacked, prior))
        problem, count = self._problem(first.noise), len(self.df)
        left = replace(problem, response=problem.response - problem.features @ common.penalised[0])
        start = np.repeat(first.variances.weights[None], count, axis=0)
        weights = tune_weights(
            left.within(prior, active), prior, active=active, start=start, shared=count
        )
        return self._round(prior, weights[:1], first.noise, common, total).variances

    def _round(
        self, prior: Prior, shape: Array, noise: Array, common: Solution, total: float
    ) -> _Round:
        """The size of departures of this (1, candidates) `shape`, and then each cell's noise."""
        problem, count = self._problem(noise), len(noise)
        spectrum = Spectrum.of(problem, prior, np.repeat(shape, count, axis=0))
        penalty, pilot, dispersion = _sized(spectrum, common)
        fit = departure_from(spectrum, pilot).solve(np.full(count, penalty))
        rss, df = fit.rss * noise, np.maximum(fit.df_residual, 1e-3)
        found = _noise_prior(np.maximum(rss * self.unit / df, CENTRING_ERROR * total), df)
        typical, noise = found.variance / self.unit.mean(), found.moderated(rss, df, self.unit)
        variances = Variances(shape[0] * dispersion / penalty, found, typical, pilot)
        root = spectrum.vectors * np.sqrt(fit.shrinkage / noise[:, None])[:, None]
        return _Round(variances, noise, root.mT @ self.rows)

    def _problem(self, noise: Array) -> Problem:
        """Each cell's, in units of its noise."""
        rows = self.rows / np.sqrt(noise)[:, None, None]
        return Problem.without_fixed(rows[..., :-1], rows[..., -1], self.df)

    def _stacked(self, whitened: Array) -> Problem:
        """Rows like the cells' own, as one problem."""
        rows = whitened.reshape(1, -1, whitened.shape[2])
        moments = Moments.of_rows(rows, np.ones(rows.shape[:2]))
        return replace(Problem.of(moments, 0, False, np.ones(1)), df=self.df.sum(keepdims=True))


def _best(problem: Problem, prior: Prior, weights: Array) -> Solution:
    spectrum = Spectrum.of(problem, prior, weights)
    return spectrum.solve(spectrum.select("reml"))


def _sized(cells: Spectrum, common: Solution) -> tuple[float, Array, float]:
    """The one penalty on all cells' departures, and under it γ and the residuals' variance.

    The penalty is its posterior median. REML's best is often no departures at all, which would
    claim to know that the cells are alike.
    """
    spectrum, df = common.spectrum, cells.problem.df.sum()
    count = min(N_FREE, spectrum.values.shape[1])
    # Directions whose coefficients have the noise's variance as their prior's.
    free = spectrum.directions(count)[0] / np.sqrt(common.penalty)
    fitted = np.sqrt(spectrum.values / common.penalty) * common.shrinkage * spectrum.rotated
    held = common.penalised[0] - free @ fitted[0, :count]
    columns = cells.vectors.mT @ (cells.problem.features @ free)
    rows = np.concatenate([columns, departure_from(cells, held).rotated[..., None]], axis=2)
    rows, values = rows.reshape(-1, count + 1), cells.values.ravel()

    def solve(log_penalty: float) -> tuple[float, Array, float]:
        shrinkage = 1 / (1 + values / np.exp(log_penalty))
        products = (rows.T * shrinkage) @ rows
        hessian = products[:-1, :-1]
        diagonal(hessian)[...] += 1
        coefficients = np.linalg.solve(hessian, products[:-1, -1])
        misfit = shrinkage @ (rows @ np.r_[-coefficients, 1]) ** 2 + squared_norm(coefficients)
        volume = np.linalg.slogdet(hessian).logabsdet - np.log(shrinkage).sum()
        return df * floored_log(misfit) + volume, held + free @ coefficients, misfit / df

    score = scipy.interpolate.CubicSpline(TRIAL_PENALTIES, [solve(x)[0] for x in TRIAL_PENALTIES])
    # Steps of 2% in the variance.
    grid = np.arange(TRIAL_PENALTIES[0], TRIAL_PENALTIES[-1], 0.02)[None]
    penalty = float(median_penalty(grid, score(grid))[0])
    return penalty, *solve(np.log(penalty))[1:]


def _noise_prior(variances: Array, df: Array) -> NoisePrior:
    """From the mean and the spread of the logarithms, less what χ² adds to them (Smyth 2004)."""
    half = np.maximum(df, 1) / 2
    logs = np.log(variances) - scipy.special.digamma(half) + np.log(half)
    logs = logs.clip(np.median(logs) - NOISE_RANGE, np.median(logs) + NOISE_RANGE)
    chance = scipy.special.polygamma(1, half)
    centre = np.average(logs, weights=1 / chance)
    excess = ratio(squared_norm(logs - centre), len(logs) - 1) - chance.mean()
    # The inverse of the trigamma function is close to 1/x + 1/2.
    prior_df = float(np.clip(ratio(2, excess, np.inf) + 1, *NOISE_DF))
    bias = scipy.special.digamma(prior_df / 2) - np.log(prior_df / 2)
    return NoisePrior(float(np.exp(centre + bias)), prior_df)
