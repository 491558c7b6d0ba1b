"""The methods of a `plafm` or `plfm` fit."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import xarray as xr

from xfda.inputs.new_data import NewData
from xfda.models.additive.contents import kernels_of, levels_of, model_of
from xfda.models.additive.fitting import plafm
from xfda.models.additive.summary import summarise
from xfda.models.additive.surfaces import Surfaces
from xfda.models.regression import Regression, limits
from xfda.numerics.additive import prediction
from xfda.numerics.additive.model import AdditiveModel
from xfda.numerics.blocks import Array
from xfda.numerics.inference.intervals import t_quantile
from xfda.results.labels import Entry
from xfda.results.samples import apply_fit
from xfda.results.summary import Summary


class Additive(Regression):
    @cached_property
    def model(self) -> AdditiveModel:
        return model_of(self.fit)

    def _of_each_curve(self, *names: str) -> list[str]:
        return [f"xfda_{name}_{i}" for i in range(len(self.formula.curves)) for name in names]

    @property
    def _state(self) -> list[str]:
        return ["xfda_coefficients", *self._of_each_curve("mean_curve", "scaling")]

    def predict(self, new: NewData) -> xr.DataArray:
        function = partial(prediction.predict, self.model)
        found = self.apply(new, function, ["prediction"], self._state, ["offset"])
        return _without_crossing(found)["prediction"]

    def residuals(self, data: NewData) -> xr.DataArray:
        function = partial(prediction.predict, self.model)
        found = self.apply(data, function, ["residual"], self._state, ["offset", "trials"])
        return _without_crossing(found, descending=True)["residual"]

    def predict_interval(self, new: NewData, confidence: float, kind: str) -> xr.Dataset:
        if kind == "observation" and self.model.family.name == "quantile":
            raise ValueError(
                "A quantile fit has no interval for an observation: fit two levels and predict "
                "both. For the uncertainty of the quantile itself, use kind='mean'."
            )
        function = partial(prediction.predict_interval, self.model, confidence, kind)
        state = [*self._state, *prediction.COVARIANCE, "xfda_df", "sigma"]
        extras = ["offset"] if kind == "mean" else ["offset", "trials"]
        return _without_crossing(
            self.apply(new, function, ["prediction", "lower", "upper"], state, extras)
        )

    def extrapolation(self, new: NewData) -> xr.DataArray:
        if isinstance(new, list | tuple) and len(new) == len(self.formula.predictors):
            terms = self.formula.predictors
        else:
            terms = tuple(self.formula.curves)
        entry = Entry((), "share of the curve outside the range of the training curves", "1")
        return apply_fit(
            self.fit,
            new,
            [("predictor", term) for term in terms],
            self._of_each_curve("support"),
            partial(prediction.extrapolation, self.model),
            {"extrapolation": entry},
        )["extrapolation"]

    def effect(self, curve: str | None, values: Sequence[float] | Array | None) -> xr.Dataset:
        return self._surfaces(curve).effect(values)

    def slope(self, curve: str | None) -> xr.Dataset:
        return self._surfaces(curve).slope()

    def _surfaces(self, curve: str | None, band: float | None = None) -> Surfaces:
        return Surfaces(self.fit, self.model, self.curve_number(curve), band)

    def confint(
        self, of: str, confidence: float, simultaneous: bool, curve: str | None
    ) -> xr.Dataset:
        if of == "coef":
            fit = self.fit.public("coef", "coef_se", "coef_df")
            each = confidence ** (1 / max(fit.sizes["term"], 1)) if simultaneous else confidence
            return limits(fit["coef"], fit["coef_se"] * t_quantile(each, fit["coef_df"]))
        surfaces = self._surfaces(curve, confidence if simultaneous else None)
        found = surfaces.effect(None) if of == "effect" else surfaces.slope()
        if not simultaneous:
            found["level"] = t_quantile(confidence, self.fit.public("xfda_df")["xfda_df"])
        return limits(found[of], found[f"{of}_se"] * found["level"])

    def summary(self) -> Summary:
        return summarise(self.fit, self.confint("coef", 0.95, False, None))

    def refit(self, data: Mapping[str, xr.DataArray], weights: xr.DataArray) -> xr.Dataset:
        formula, options = self.formula, self.fit.options
        grids = dict(zip((term.name for term in formula.curves), formula.grids, strict=True))
        extras = {
            role: data[term.name] for role, term in formula.extras.items() if term.name in data
        }
        return plafm(
            data[self.response.name],
            [data[name] for name in grids],
            covariates=[data[term.name] for term in formula.covariates],
            dim={name: grid.dim for name, grid in grids.items()},
            sample_dims=formula.sample_dims,
            kernel=dict(zip(grids, kernels_of(self.fit), strict=True)),
            lam=options["lam"],
            intercept=formula.intercept,
            period={name: grid.period for name, grid in grids.items()},
            weights=weights,
            se="model",
            family="gaussian" if options["family"] == "quantile" else options["family"],
            offset=extras.get("offset"),
            trials=extras.get("trials"),
            quantile=levels_of(self.fit),
            max_missing=dict(zip(grids, options["max_missing"], strict=True)),
        )


def _without_crossing(found: xr.Dataset, *, descending: bool = False) -> xr.Dataset:
    """Sort the quantiles of each sample, which never moves them further from the true ones."""
    if "quantile" not in found.dims:
        return found
    rank = found["quantile"].values.argsort().argsort()
    rank = rank.max() - rank if descending else rank
    ordered = xr.apply_ufunc(
        partial(_sorted, rank),
        found,
        input_core_dims=[["quantile"]],
        output_core_dims=[["quantile"]],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"allow_rechunk": True},
        keep_attrs=True,
    )
    return ordered.transpose(*found.dims)


def _sorted(rank: Array, values: Array) -> Array:
    return np.sort(values)[..., rank]
