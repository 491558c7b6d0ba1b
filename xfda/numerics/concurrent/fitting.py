"""The whole fit of a batch of cells: moments, penalty, coefficients, errors."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Arrays, Samples
from xfda.numerics.concurrent.columns import first_pass
from xfda.numerics.concurrent.errors import LAGS, Coupling, Errors, model_errors, sandwich_errors
from xfda.numerics.concurrent.joint import Joint
from xfda.numerics.concurrent.markov import Chain, recentred
from xfda.numerics.concurrent.pointwise import Pointwise
from xfda.numerics.concurrent.selection import LOG_PENALTIES, RidgePath
from xfda.numerics.concurrent.wild import tamed
from xfda.numerics.moments import Moments
from xfda.numerics.status import Status, fill_in, repeated, unfitted


@dataclass(frozen=True)
class ConcurrentProcedure:
    """`rule` names how λ is chosen; if None, blocks carry it as the state "lam".

    `penalised` says which predictors are curves, and `varying` whether λ varies along the grid.
    """

    domain: Domain
    penalised: tuple[bool, ...]
    intercept: bool
    rule: str | None
    varying: bool
    smooth: bool
    gls: bool
    robust: bool
    clustered: bool

    def blank(self) -> Arrays:
        points, k = len(self.domain.points), len(self.penalised)
        terms = k + self.intercept
        shapes: dict[str, tuple[int, ...]] = {
            **dict.fromkeys(["coef", "coef_se", "coef_df", "coef_debiased"], (terms, points)),
            **dict.fromkeys(["edf", "sigma", "r2"], (points,)),
            "lam": (terms, points) if self.varying else (terms,),
            "xfda_selection": (2, len(LOG_PENALTIES)),
            "xfda_centre": (k, points),
            "xfda_covariance": (terms, terms, points),
            "xfda_neighbours": (terms, points, len(LAGS)),
        }
        blank = unfitted(shapes, ("n_dropped", "n_wild_values", "n_clusters"))
        return blank | {"n_obs": np.zeros(points, int)}

    def __call__(self, samples: Samples) -> Arrays:
        gather = partial(first_pass, self.gls)
        moments, totals, given, *pairs = samples.reduce(gather).parts
        n_values = moments.count.sum(-1)
        # A given penalty asks for the paper's formula, on the data as it is.
        if self.rule is not None and (screened := tamed(samples, moments, self.penalised)):
            samples = screened
            moments, totals, given, *pairs = samples.reduce(gather).parts
        n_samples, n_used, weight, n_dropped = totals.parts
        counts = {"n_obs": moments.count, "n_dropped": n_dropped}
        counts["n_wild_values"] = n_values - moments.count.sum(-1)
        results = repeated(self.blank(), samples.n_cells)
        if moments.count.max() <= len(self.penalised) + self.intercept:
            return results | counts
        unit = ratio(weight, n_used, 1.0)
        fit = Pointwise.of(moments, self.intercept, unit, n_samples)
        penalties, selection = self._penalties(samples, fit, unit, given.value)

        coupling = None
        if self.smooth or self.gls:
            coupling = self._coupling(fit, moments, pairs[0] if pairs else None, unit)
            coef, debiased, edf = self._joint_estimates(fit, coupling, penalties)
        else:
            slopes, edf = fit.ridge(penalties)
            coef, debiased = fit.with_intercept(slopes), fit.with_intercept(fit.slopes)
        if self.robust:
            errors = sandwich_errors(samples, fit, coupling, unit, self.clustered)
        else:
            errors = model_errors(fit, coupling)

        lam = np.concatenate([np.zeros_like(penalties[: self.intercept]), penalties])
        along_grid = {
            "coef": coef,
            "coef_debiased": debiased,
            "edf": edf,
            "sigma": np.sqrt(fit.variance),
            "r2": 1 - ratio(fit.rss_at(coef), fit.tss, np.nan),
            **self._errors(fit, errors),
        }
        if not fit.valid.all():
            along_grid = {name: np.where(fit.valid, a, np.nan) for name, a in along_grid.items()}
        found = {name: np.moveaxis(values, -2, 0) for name, values in along_grid.items()}
        found["xfda_neighbours"] = np.moveaxis(found["xfda_neighbours"], 1, -1)
        found["lam"] = lam.swapaxes(0, 1) if self.varying else lam[..., 0].T
        found["n_clusters"] = n_used if errors.n_clusters is None else errors.n_clusters

        lost = ~(fit.identified & fit.valid).any(-1) & ~np.array(self.penalised)[:, None]
        status = np.where(lost.any(0), Status.COLLINEAR, Status.OK)
        status = np.where(fit.valid.any(-1), status, Status.TOO_FEW_SAMPLES)
        fill_in(results, np.arange(samples.n_cells), found | selection, status)
        return results | counts | {"culprit": lost.argmax(0) + self.intercept}

    def _penalties(
        self, samples: Samples, fit: Pointwise, unit: Array, given: Array | None
    ) -> tuple[Array, Arrays]:
        """(k, cells, points or 1), and the GCV curve if a rule was used."""
        if given is not None or not any(self.penalised):
            shape = samples.n_cells, len(self.penalised), len(self.domain.points) ** self.varying
            return (np.zeros(shape) if given is None else given).swapaxes(0, 1), {}
        path = RidgePath.of(fit, np.array(self.penalised), self.domain.weights)
        if self.rule == "pointwise":
            return path.by_pointwise_gcv(), {}
        penalties = path.by_gcv() if self.rule == "gcv" else path.by_leave_one_out(samples, unit)
        return penalties, {"xfda_selection": path.selection_curve(self.penalised.index(True))}

    def _coupling(
        self, fit: Pointwise, moments: Moments, pairs: Moments | None, unit: Array
    ) -> Coupling:
        # One centre for the whole grid, so that the intercept stays as smooth as it truly is.
        weight = fit.weight.sum(-1, keepdims=True)
        centre = ratio((fit.centre * fit.weight).sum(-1, keepdims=True), weight)
        chain = Chain.of(fit, moments, pairs, centre, unit)
        joint = Joint.of(chain, recentred(fit, centre), self.domain, self.smooth)
        return Coupling(joint, chain, joint.solve(joint.smoothing)[1], centre[:-1], centre[-1])

    def _joint_estimates(
        self, fit: Pointwise, coupling: Coupling, penalties: Array
    ) -> tuple[Array, Array, Array]:
        # One prior variance for all t: dividing by σ²(t) would pin β to 0 where errors vanish.
        variance = ratio((coupling.chain.variance * fit.valid).sum(-1), fit.valid.sum(-1), 1.0)
        joint, precisions = coupling.joint, penalties / variance[:, None] * fit.valid
        precisions = np.concatenate([np.zeros_like(precisions[: self.intercept]), precisions])
        ridged, factor = joint.solve(joint.with_ridge(precisions))
        estimates = [joint.by_term(flat) for flat in (ridged, joint.solve(joint.smoothing)[0])]
        for coef in estimates if self.intercept else ():
            coef[0] += coupling.level - (coupling.centre * coef[1:]).sum(0)
        return estimates[0], estimates[1], joint.edf(factor)

    def _errors(self, fit: Pointwise, errors: Errors) -> Arrays:
        deviation = np.sqrt(np.maximum(errors.variances(), 0))
        neighbours = [
            ratio(lagged, deviation * np.roll(deviation, lag, axis=-1))
            for lag, lagged in zip(LAGS, errors.lagged, strict=True)
        ]
        se = deviation * np.sqrt(errors.factor)
        if not self.smooth and not fit.identified.all():
            se[self.intercept :][~fit.identified] = np.nan
            se[:, fit.aliased] = np.nan
        return {
            "coef_se": se,
            "coef_df": errors.df,
            "xfda_centre": np.broadcast_to(errors.centre, fit.slopes.shape),
            "xfda_covariance": errors.covariance,
            "xfda_neighbours": np.stack(neighbours),
        }
