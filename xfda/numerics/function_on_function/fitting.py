"""The whole fit of a batch of cells: survey, cross-products, errors."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Samples, SomeCells
from xfda.numerics.engine.coefficients import on_raw_columns
from xfda.numerics.engine.solver import MIN_DF, TRIAL_PENALTIES, Problem
from xfda.numerics.function_on_function import errors
from xfda.numerics.function_on_function.curve_tests import effect_p_values
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.estimation import (
    UNIT_VARIANCE,
    Estimate,
    criterion_for,
    estimate,
)
from xfda.numerics.function_on_function.model import CurveModel
from xfda.numerics.function_on_function.products import N_NEIGHBOURS, gather, near_products
from xfda.numerics.screening.samples import TALLIES, measure_curves
from xfda.numerics.status import Status, fill_in, repeated, unfitted


@dataclass(frozen=True)
class CurveProcedure:
    model: CurveModel
    lam: float | str
    robust: bool
    clustered: bool

    def blank(self) -> Arrays:
        model = self.model
        terms, times, p = model.n_fixed, model.n_times, model.prior.size
        shapes: dict[str, tuple[int, ...]] = {
            **dict.fromkeys(["lam", "edf", "xfda_df", "xfda_residual_df"], ()),
            **dict.fromkeys(["sigma", "r2"], (times,)),
            **dict.fromkeys(["coef", "coef_se", "coef_df"], (terms, times)),
            "p_effect": (len(model.integrals),),
            "xfda_selection": (2, len(TRIAL_PENALTIES)),
            "xfda_neighbours": (terms, times, N_NEIGHBOURS),
            "xfda_coefficients": (p,),
            "xfda_covariance": (p, p),
            "xfda_fixed_covariance": (times, terms, terms),
            "xfda_centre": (model.n_covariates,),
            "xfda_loadings": (terms, model.n_scores),
        }
        for i, rule in enumerate(model.rules):
            shapes[f"xfda_mean_curve_{i}"] = (len(rule.domain.points),)
        return unfitted(shapes, ("n_obs", "n_clusters", *TALLIES))

    def __call__(self, samples: Samples) -> Arrays:
        model, results = self.model, repeated(self.blank(), samples.n_cells)
        count, extents = measure_curves(samples, model.rules)
        results["n_obs"][:] = count
        cells = np.flatnonzero(count >= model.n_fixed + MIN_DF)
        if not len(cells):
            return results
        state = {}
        for i, extent in enumerate(extents):
            state[f"xfda_mean_curve_{i}"] = extent.mean_curve[cells]
            state[f"fences_{i}"] = extent.fences[cells]

        products, totals = SomeCells(samples, cells).reduce(partial(gather, model, state)).parts
        moments = products.moments
        unit = ratio(moments.weight, moments.count, 1.0)
        problem = Problem.of(moments, model.n_covariates, model.intercept, unit)
        status = problem.status
        results["n_obs"][cells], results["culprit"][cells] = moments.count, problem.culprit
        results["status"][cells] = status
        if not (ok := status == Status.OK).any():
            return results

        found = self._solve(
            SomeCells(samples, cells[ok]),
            Problem(*(getattr(problem, field.name)[ok] for field in fields(problem))),
            {name: values[ok] for name, values in state.items()},
            unit[ok],
            (products.rest / unit[:, None, None])[ok],
            (products.total_squares() / unit[:, None])[ok],
        )
        found |= dict(zip(TALLIES, totals.parts[0][ok].T, strict=True))
        fill_in(results, cells[ok], found, status[ok])
        return results

    def _solve(
        self,
        samples: Samples,
        problem: Problem,
        state: Arrays,
        unit: Array,
        rest: Array,
        total: Array,
    ) -> Arrays:
        """`rest` is that of `Products`, and `total` the response's sums of squares."""
        model, split = self.model, self.model.n_scores
        seen = ~np.isnan(state[f"xfda_mean_curve_{len(model.integrals)}"])
        weights = model.domain.weights * seen
        roots = np.concatenate([problem.features, problem.response[..., None]], axis=2)
        estimates = [
            estimate(Equations(model, root[:, :split], root[:, split:], own), df, self.lam)
            for root, own, df in zip(roots, weights, problem.df, strict=True)
        ]
        df = np.array([each.df for each in estimates])
        squares = np.stack([near_products(each.residuals) for each in estimates]) + rest
        identity = np.broadcast_to(np.eye(model.n_fixed), problem.whitener.shape)
        fitted = errors.Fitted(
            model=model,
            state=state,
            unit=unit,
            whitener=problem.whitener,
            centre=problem.centre,
            loadings=problem.loadings,
            raw=on_raw_columns(problem, identity)[:, 1 - model.intercept :],
            weights=weights,
            coefficients=np.stack([each.coefficients for each in estimates]),
            influence=np.stack([each.influence for each in estimates]),
            inflation=np.sqrt(problem.df / df),
        )
        noise = squares / df[:, None, None]
        if self.robust:
            variances = errors.sandwich_variances(samples, fitted, df, self.clustered)
        else:
            variances = errors.model_variances(fitted, problem, estimates, noise)
        clusters = variances.df + 1 if self.robust else np.full(len(df), np.inf)
        tests = zip(
            (each.equations for each in estimates), variances.meat, clusters, df, strict=True
        )
        carried = [fitted.carried(i, each.coefficients[None]) for i, each in enumerate(estimates)]
        coef = fitted.raw @ problem.loadings[..., split:] - np.stack(carried)[:, :, 0]
        return {
            "coef": np.where(seen[:, None], coef, np.nan),
            "sigma": np.where(seen, np.sqrt(noise[..., 0]), np.nan),
            "r2": 1 - ratio(squares[..., 0], total, np.nan),
            "p_effect": np.stack([effect_p_values(*each) for each in tests]),
            "xfda_residual_df": df,
            "xfda_coefficients": fitted.coefficients,
            "xfda_centre": problem.centre,
            "xfda_loadings": problem.loadings[..., :split],
            **self._tuning(estimates),
            **errors.with_bias(fitted, estimates, variances),
            **{name: values for name, values in state.items() if name.startswith("xfda_")},
        }

    def _tuning(self, estimates: Sequence[Estimate]) -> Arrays:
        solutions, criterion = [each.solution for each in estimates], criterion_for(self.lam)
        selection = [solution.selection_curve(criterion, UNIT_VARIANCE) for solution in solutions]
        return {
            "lam": np.concatenate([solution.penalty for solution in solutions]),
            "edf": np.array([(1 - solution.shrinkage).sum() for solution in solutions]),
            "xfda_selection": np.concatenate(selection),
        }
