"""The whole fit of a batch of cells: survey, estimate, errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xfda.kernels import Kernel
from xfda.numerics.additive.basis import value_scaling
from xfda.numerics.additive.model import AdditiveModel
from xfda.numerics.additive.newton import Estimate, estimate
from xfda.numerics.additive.passes import Training
from xfda.numerics.additive.tuning import Tuning
from xfda.numerics.additive.uncertainty import uncertainty
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Samples, SomeCells
from xfda.numerics.engine.solver import MIN_DF, TRIAL_PENALTIES
from xfda.numerics.moments import CENTRING_ERROR
from xfda.numerics.screening.extent import Extent
from xfda.numerics.screening.samples import TALLIES, GapRule, measure_curves
from xfda.numerics.status import fill_in, repeated, unfitted

_EXTENT = ("mean_curve", "fences", "limits", "bulk")


@dataclass(frozen=True)
class SurveyProcedure:
    """The first pass alone, for kernels whose basis is sized from the range of the values."""

    rules: tuple[GapRule, ...]

    def blank(self) -> Arrays:
        return {}

    def __call__(self, samples: Samples) -> Arrays:
        count, extents = measure_curves(samples, self.rules)
        found = {f"{n}_{i}": getattr(e, n) for i, e in enumerate(extents) for n in _EXTENT}
        return {"count": count, **found}


@dataclass(frozen=True)
class AdditiveProcedure:
    """`survey` holds a lone cell's results from `SurveyProcedure`, if that has run."""

    model: AdditiveModel
    kernels: tuple[Kernel, ...]
    tuning: Tuning
    robust: bool
    clustered: bool
    n_samples: int
    response_name: str
    survey: Arrays | None = None

    def blank(self) -> Arrays:
        model = self.model
        terms, curves, p = model.n_fixed, len(model.bases), model.prior.size
        rank = min(self.n_samples, terms + p) + terms
        shapes: dict[str, tuple[int, ...]] = {
            **dict.fromkeys(
                ["lam", "edf", "sigma", "dispersion", "bandwidth", "r2", "xfda_df"], ()
            ),
            **dict.fromkeys(["coef", "coef_se", "coef_df"], (terms,)),
            **dict.fromkeys(["p_effect", "p_nonlinear"], (curves,)),
            "coef_cov": (terms, terms),
            "xfda_selection": (2, len(TRIAL_PENALTIES)),
            "xfda_coefficients": (model.n_coefficients,),
            "xfda_prior_weights": (model.prior.n_candidates,),
            "xfda_loadings": (1 + model.n_covariates, p),
            "xfda_vectors": (model.n_coefficients, rank),
            "xfda_values": (rank,),
        }
        for i, basis in enumerate(model.bases):
            points = len(basis.domain.points)
            shapes[f"xfda_mean_curve_{i}"] = (points,)
            shapes[f"xfda_scaling_{i}"] = (2,)
            shapes[f"xfda_support_{i}"] = (points, 2)
            shapes[f"xfda_function_means_{i}"] = (points, basis.n_functions + 2)
        return unfitted(shapes, ("n_obs", "n_clusters", *TALLIES))

    def __call__(self, samples: Samples) -> Arrays:
        model, results = self.model, repeated(self.blank(), samples.n_cells)
        count, extents = self._survey(samples)
        results["n_obs"][:] = count
        cells = np.flatnonzero(count >= model.n_fixed + MIN_DF)
        if not len(cells):
            return results
        samples = SomeCells(samples, cells)
        state = {}
        for i, (kernel, extent) in enumerate(zip(self.kernels, extents, strict=True)):
            state[f"xfda_mean_curve_{i}"] = extent.mean_curve[cells]
            state[f"xfda_scaling_{i}"] = value_scaling(kernel, extent, model.intercept)[cells]
            state[f"fences_{i}"] = extent.fences[cells]

        found = estimate(samples, Training(model, state, self.response_name), self.tuning)
        arrays, terms = self._describe(found, state)
        arrays |= uncertainty(samples, found, terms, robust=self.robust, clustered=self.clustered)
        for name in ("xfda_vectors", "xfda_values"):
            spare = results[name].shape[-1] - arrays[name].shape[-1]
            arrays[name] = np.pad(arrays[name], [(0, 0)] * (arrays[name].ndim - 1) + [(0, spare)])
        fill_in(results, cells, arrays, found.status)
        results["n_obs"][cells] = found.count
        results["culprit"][cells] = found.solution.spectrum.problem.culprit
        return results

    def _survey(self, samples: Samples) -> tuple[Array, Sequence[Extent]]:
        if (known := self.survey) is None:
            return measure_curves(samples, self.model.rules)
        curves = range(len(self.kernels))
        return known["count"], [Extent(*(known[f"{n}_{i}"] for n in _EXTENT)) for i in curves]

    def _describe(self, found: Estimate, state: Arrays) -> tuple[Arrays, Array]:
        """The fit's arrays, and the matrix that turns its coefficients into the reported terms."""
        model, solution, coefficients = self.model, found.solution, found.training.coefficients
        assert coefficients is not None
        totals, response, *ranges = found.description.parts
        counts, feature_sums, *function_sums = totals.parts
        weight = response.weight[:, None]

        # The reported intercept takes the mean contribution of the curves, leaving effects centred.
        q = model.n_covariates
        terms = np.repeat(np.eye(1 + q, model.n_coefficients)[None], len(weight), axis=0)
        terms[:, 0, 1 + q :] = ratio(feature_sums, weight)
        terms = terms[:, 1 - model.intercept :]
        count = np.maximum(found.count, 1)
        scale = None if model.family.name == "gaussian" else found.dispersion
        selection = solution.selection_curve(
            "gcv" if self.tuning.lam in ("gcv", "loo") else "reml", scale
        )
        selection[:, 0] /= count[:, None]
        total = (
            response.cross[:, 0, 0] - CENTRING_ERROR**2 * response.weight * response.mean[:, 0] ** 2
        )
        arrays = {
            "coef": np.matvec(terms, coefficients),
            "lam": solution.penalty / count,
            "edf": found.count - solution.df_residual,
            "sigma": np.sqrt(found.dispersion),
            "dispersion": found.dispersion,
            "bandwidth": found.training.controls.get("bandwidth", np.zeros(len(count))),
            "r2": 1 - ratio(found.squared_error, total, np.nan),
            "xfda_selection": selection,
            "xfda_coefficients": coefficients,
            **dict(zip(TALLIES, counts.T, strict=True)),
            **{name: values for name, values in state.items() if name.startswith("xfda_")},
        }
        for i, (sums, bounds) in enumerate(zip(function_sums, ranges, strict=True)):
            live = ~np.isnan(state[f"xfda_mean_curve_{i}"])[..., None]
            support = np.stack([bounds.low, bounds.high], axis=-1)
            arrays[f"xfda_support_{i}"] = np.where(live, support, np.nan)
            arrays[f"xfda_function_means_{i}"] = ratio(sums, weight[..., None])
        return arrays, terms
