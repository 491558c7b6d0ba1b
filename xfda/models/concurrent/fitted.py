"""The methods of a `concurrent_ridge` fit."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr

from xfda.inputs.new_data import NewData
from xfda.models.coefficient_curves import curve_limits, curve_table
from xfda.models.concurrent.fitting import concurrent_ridge
from xfda.models.regression import Regression
from xfda.numerics.concurrent import prediction
from xfda.results.labels import Along, Entry, divide_units
from xfda.results.summary import Summary, errors_used, sample_facts, typical


class Concurrent(Regression):
    def predict(self, new: NewData) -> xr.DataArray:
        return self.apply(new, prediction.predict, ["prediction"], ["coef"])["prediction"]

    def residuals(self, data: NewData) -> xr.DataArray:
        return self.apply(data, prediction.predict, ["residual"], ["coef"])["residual"]

    def predict_interval(self, new: NewData, confidence: float, kind: str) -> xr.Dataset:
        function = partial(prediction.predict_interval, confidence, kind)
        state = [
            "coef",
            "coef_debiased",
            "xfda_centre",
            "xfda_covariance",
            "sigma",
            "n_obs",
            "n_clusters",
        ]
        return self.apply(new, function, ["prediction", "lower", "upper"], state)

    def slope(self, curve: str | None) -> xr.Dataset:
        term = self.formula.curves[self.curve_number(curve)]
        row = self.formula.labels(self.formula.predictors).index(term.name)
        found = self.fit.arrays("coef", "coef_se")
        axes, units = (Along(self.formula.grids[0]),), divide_units(self.response.units, term.units)
        entries = {
            "slope": Entry(axes, f"slope of {term.name}", units),
            "slope_se": Entry(axes, f"standard error of the slope of {term.name}", units),
        }
        arrays = {"slope": found["coef"][:, row], "slope_se": found["coef_se"][:, row]}
        return self.fit.label(entries, {name: np.array(values) for name, values in arrays.items()})

    def confint(
        self, of: str, confidence: float, simultaneous: bool, curve: str | None
    ) -> xr.Dataset:
        if of == "effect":
            return self.effect(curve, None)
        bounds = curve_limits(self.fit, "coef_debiased", confidence, simultaneous)
        if of == "coef":
            return bounds
        return bounds.sel(term=self.formula.curves[self.curve_number(curve)].name, drop=True)

    def summary(self) -> Summary:
        fit, options = self.fit, self.fit.options
        facts = sample_facts(fit)
        facts["penalty"] = (
            "ridge, as given" if options["lam"] is None else f"ridge, by {options['lam']}"
        )
        facts["penalty"] += ", and smoothness, by REML" * options["smooth"]
        if options["gls"]:
            facts["weighting"] = "Markov correlation along the grid"
        facts |= {name: typical(fit, name) for name in ("edf", "sigma", "r2")}
        facts["errors"] = errors_used(fit)
        right = " + ".join(term.name for term in self.formula.predictors)
        title = (
            f"concurrent_ridge: {self.response.name} ~ {right}, along {self.formula.grids[0].dim}"
        )
        return Summary(title, facts, curve_table(fit, "coef_debiased"))

    def refit(self, data: Mapping[str, xr.DataArray], weights: xr.DataArray) -> xr.Dataset:
        formula, options, grid = self.formula, self.fit.options, self.formula.grids[0]
        return concurrent_ridge(
            data[self.response.name],
            [data[term.name] for term in formula.predictors],
            dim=grid.dim,
            sample_dims=formula.sample_dims,
            lam=options["lam"] or self.fit.dataset["lam"],
            intercept=formula.intercept,
            smooth=options["smooth"],
            gls=options["gls"],
            period=grid.period,
            weights=weights,
            se="model",
        )
