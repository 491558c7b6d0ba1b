"""Residuals of samples that a fit has not seen, at any penalty and without another pass.

Leaving a fold f out turns its residuals e into (I − H_ff)⁻¹e, H being the hat matrix. That holds
for any rows with the fold's cross-products, so a root of its moments stands in for its samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import diagonal, ratio, squared_norm
from xfda.numerics.blocks import Array
from xfda.numerics.engine.coefficients import lifted, on_raw_columns
from xfda.numerics.engine.solver import Problem, Solution, Spectrum
from xfda.numerics.moments import Moments
from xfda.numerics.search import minimise

N_PROBES = 10
"""The directions in which the noise is measured. With ten folds they give it to about 15%."""

TILT = 0.02
"""A preference for larger penalties, far too slight to outweigh any evidence. Where the error no
longer changes, it keeps the choice from running down to where rounding decides the fit."""

LARGEST_SCAN = 400
"""Each penalty takes a solve for each fold. Past this size, GCV chooses the one to try."""


@dataclass(frozen=True)
class Holdout:
    """`rows` are (cells, folds, rows, [1, covariates, features, response]), weighted.

    Without them, the residuals are those of generalised cross-validation, which suits many
    independent samples.

    Fixed columns after the first `n_refitted` keep their fit to all folds, as fixed effects do.
    A spline of time would have to bridge each run of dates, and its errors pass for correlation.
    """

    problem: Problem
    rows: Array | None = None
    n_refitted: int | None = None

    @classmethod
    def of_samples(cls, problem: Problem, rows: Array, weights: Array) -> "Holdout":
        """Each sample is a fold. The weights have mean 1."""
        rows = np.concatenate([np.ones((*weights.shape, 1)), rows], axis=-1)
        return cls(problem, (rows * np.sqrt(weights)[..., None])[:, :, None])

    @classmethod
    def of_folds(
        cls, problem: Problem, folds: Sequence[Moments], unit: Array, n_refitted: int | None = None
    ) -> "Holdout":
        roots = [fold.root() for fold in folds]
        height, width = max(root.shape[1] for root in roots), roots[0].shape[2]
        rows = np.zeros((len(unit), len(folds), 1 + height, 1 + width))
        for own, fold, root in zip(rows.swapaxes(0, 1), folds, roots, strict=True):
            own[:, 0, 0], own[:, 0, 1:], own[:, 1 : 1 + root.shape[1], 1:] = 1, fold.mean, root
            own[:, 0] *= np.sqrt(fold.weight)[:, None]
        return cls(problem, rows / np.sqrt(unit)[:, None, None, None], n_refitted)

    @classmethod
    def noisiest(cls, holdouts: Sequence["Holdout"], fit: Solution) -> "Holdout":
        """In each cell, the folds of the holdout that shows the most noise."""
        if len(holdouts) == 1:
            return holdouts[0]
        chosen = np.argmax([holdout.noise(fit) for holdout in holdouts], axis=0)
        each = {i: h.rows for i, h in enumerate(holdouts) if h.rows is not None and i in chosen}
        rows = np.zeros(np.max([own.shape for own in each.values()], axis=0))
        for number, own in each.items():
            rows[chosen == number, : own.shape[1], : own.shape[2]] = own[chosen == number]
        return replace(holdouts[0], rows=rows)

    def best(self, spectrum: Spectrum) -> Array:
        """The penalty with the smallest error, in each cell."""
        if self.rows is None or min(self.rows.shape[2], spectrum.values.shape[1]) > LARGEST_SCAN:
            return spectrum.select("gcv")
        path = self.path(spectrum)

        def score(grid: Array) -> Array:
            errors = squared_norm(path.residuals(np.exp(grid)))
            return spectrum.held_out_score(grid, errors) - TILT * grid

        # The error of a few folds is too rough a curve to be worth a fine search.
        # Those counts step by a factor of 3 and of 14.
        count, zooms = (33, 1) if self.rows.shape[2] == 1 else (15, 0)
        return np.exp(minimise(score, spectrum.log_penalties(count), zooms))

    def residuals(self, spectrum: Spectrum, penalty: Array) -> Array:
        """(cells, n). Those of different fits can be combined as the fits are."""
        if self.rows is not None:
            return self.path(spectrum, penalty).residuals(penalty[:, None])[:, 0]
        solution, problem = spectrum.solve(penalty), self.problem
        errors = problem.response - np.matvec(problem.features, solution.penalised)
        return errors * ratio(problem.df, solution.df_residual)[:, None]

    def noise(self, fit: Solution) -> Array:
        """The variance of the errors as the leading directions see them, correlation included.

        It is the mean square of the folds' scores, which is σ² if samples are independent.
        """
        assert self.rows is not None
        (cells, folds, height, _), values = self.rows.shape, fit.spectrum.values[:, :N_PROBES]
        present = values > 1e-12 * values[:, :1]
        probes = fit.spectrum.directions(values.shape[1]) * ratio(present, np.sqrt(values))[:, None]
        rows = self.rows[..., :-1] @ lifted(self.problem, probes)[:, None]
        errors = self.residuals(fit.spectrum, fit.penalty).reshape(cells, folds, height)
        # Held-out errors also carry the noise of the other folds, in these very directions.
        squares = squared_norm(np.vecmat(errors, rows)).sum(-1) * (
            1 - 1 / self.rows.any((2, 3)).sum(-1).clip(2)
        )
        return ratio(squares, present.sum(-1))

    def path(self, spectrum: Spectrum, least: Array | None = None) -> "_Path":
        """For penalties from `least` up, under which most directions may have no part."""
        assert self.rows is not None
        problem, values = self.problem, spectrum.values
        # What lies below is rounding, or has a leverage under 1e-7.
        floor = 1e-15 * values[:, :1] if least is None else 1e-7 * least[:, None]
        count = int((values > floor).sum(-1).max())
        refitted = problem.whitener[..., : self.n_refitted]
        fixed = on_raw_columns(problem, np.concatenate([problem.loadings[..., -1:], refitted], 2))
        columns = lifted(problem, spectrum.directions(count) * (values > floor)[:, None, :count])
        columns = np.concatenate([np.zeros((*columns.shape[:2], fixed.shape[2])), columns], axis=2)
        columns[:, : fixed.shape[1], : fixed.shape[2]] = fixed
        flat = self.rows.reshape(len(columns), -1, self.rows.shape[-1])
        scores = (flat[..., :-1] @ columns).reshape(*self.rows.shape[:3], -1)
        n_fixed = fixed.shape[2] - 1
        before = (0, 0), (n_fixed, 0)
        return _Path(
            scores[..., 1:],
            self.rows[..., -1] - scores[..., 0],
            np.pad(values[:, :count], before, constant_values=1),
            np.pad((np.sqrt(values) * spectrum.rotated)[:, :count], before),
            np.arange(n_fixed + count) >= n_fixed,
        )


@dataclass(frozen=True)
class _Path:
    """The folds in coordinates where all samples together have the cross-products diag(`values`).

    `response` is what the fixed columns leave of it, and `products` its products with `scores`.
    """

    scores: Array
    response: Array
    values: Array
    products: Array
    penalised: Array

    def residuals(self, penalties: Array) -> Array:
        """(cells, trials, n), for (cells, trials) penalties."""
        cells, folds, height, size = self.scores.shape
        # The trace of ridge serves a covariate that one fold alone has.
        hessian = (1 + 1e-7) * (self.values[:, None] + penalties[..., None] * self.penalised)
        flat = self.scores.reshape(cells, folds * height, size)
        errors = self.response.reshape(cells, 1, -1) - (self.products[:, None] / hessian) @ flat.mT
        if height == 1:
            return errors / np.maximum(1 - (1 / hessian) @ (flat**2).mT, 1e-7)
        errors = errors.reshape(cells, -1, folds, height, 1)
        scores, own = self.scores, self.scores.mT @ self.scores if height > size else None
        for trial in range(penalties.shape[1]):
            # The smaller of two forms of one solve.
            if own is None:
                left = -(scores / hessian[:, trial, None, None]) @ scores.mT
                diagonal(left)[...] += 1
                errors[:, trial] = np.linalg.solve(left, errors[:, trial])
            else:
                left = -own
                diagonal(left)[...] += hessian[:, trial, None]
                errors[:, trial] += scores @ np.linalg.solve(left, scores.mT @ errors[:, trial])
        return errors.reshape(cells, -1, folds * height)
