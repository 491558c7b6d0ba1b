"""The methods of a `function_on_function` fit."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import numpy as np
import xarray as xr

from xfda.inputs.new_data import NewData
from xfda.models.coefficient_curves import curve_limits, curve_table
from xfda.models.function_on_function.contents import curves_then_response, model_of, slope_dim
from xfda.models.function_on_function.fitting import function_on_function
from xfda.models.function_on_function.lags import lag_grid
from xfda.models.regression import Regression, limits
from xfda.numerics.function_on_function import prediction
from xfda.numerics.function_on_function.model import CurveModel
from xfda.numerics.function_on_function.slopes import Slope
from xfda.numerics.inference.intervals import t_quantile
from xfda.numerics.status import Status
from xfda.results.labels import Along, Entry, divide_units
from xfda.results.summary import (
    Summary,
    errors_used,
    penalty_used,
    sample_facts,
    stacked_rows,
    typical,
)


class FunctionOnFunction(Regression):
    @cached_property
    def model(self) -> CurveModel:
        return model_of(self.fit)

    @property
    def _state(self) -> list[str]:
        means = [f"xfda_mean_curve_{i}" for i in range(len(self.formula.curves))]
        return ["coef", "sigma", "xfda_coefficients", *means]

    def predict(self, new: NewData) -> xr.DataArray:
        function = partial(prediction.predict, self.model)
        return self.apply(new, function, ["prediction"], self._state)["prediction"]

    def residuals(self, data: NewData) -> xr.DataArray:
        function = partial(prediction.predict, self.model)
        return self.apply(data, function, ["residual"], self._state)["residual"]

    def predict_interval(self, new: NewData, confidence: float, kind: str) -> xr.Dataset:
        function = partial(prediction.predict_interval, self.model, confidence, kind)
        errors = ["covariance", "fixed_covariance", "centre", "loadings", "df", "residual_df"]
        state = [*self._state, *(f"xfda_{name}" for name in errors)]
        return self.apply(new, function, ["prediction", "lower", "upper"], state)

    def slope(self, curve: str | None) -> xr.Dataset:
        number = self.curve_number(curve)
        term, grid = self.formula.curves[number], self.formula.grids[1 + number]
        axes = self._axes(number)
        found = np.full((2, self.fit.cells.size, *(axis.grid.size for axis in axes)), np.nan)
        for cell, slope in self._slopes(number):
            found[:, cell] = np.reshape(slope.values(), found[:, cell].shape) / grid.length
        if not self.model.stationary:
            means = self.fit.arrays(f"xfda_mean_curve_{number}", "sigma").values()
            unseen_s, unseen_t = map(np.isnan, means)
            found[:, unseen_s[:, :, None] | unseen_t[:, None]] = np.nan
        units = divide_units(self.response.units, term.units, grid.units)
        entries = {
            "slope": Entry(axes, f"slope of {term.name}", units),
            "slope_se": Entry(axes, f"standard error of the slope of {term.name}", units),
        }
        return self.fit.label(entries, dict(zip(entries, found, strict=True)))

    def _axes(self, number: int) -> tuple[Along, ...]:
        response, grid = self.formula.grids[0], self.formula.grids[1 + number]
        if self.model.stationary:
            return (Along(lag_grid(self.fit.options["spans"][number], grid)),)
        return Along(grid, slope_dim(grid, response, False)), Along(response)

    def _slopes(self, number: int) -> Iterator[tuple[int, Slope]]:
        """In each cell that has a fit."""
        names = "status", "xfda_coefficients", "xfda_covariance"
        status, coefficients, covariance = self.fit.arrays(*names).values()
        size = self._axes(number)[0].grid.size
        for cell in np.flatnonzero(status == Status.OK).tolist():
            yield cell, Slope(self.model, number, size, coefficients[cell], covariance[cell])

    def confint(
        self, of: str, confidence: float, simultaneous: bool, curve: str | None
    ) -> xr.Dataset:
        if of == "effect":
            return self.effect(curve, None)
        if of == "coef":
            return curve_limits(self.fit, "coef", confidence, simultaneous)

        found, df = self.slope(curve), self.fit.arrays("xfda_df")["xfda_df"]
        level = t_quantile(confidence, df)
        if simultaneous:
            for cell, slope in self._slopes(self.curve_number(curve)):
                level[cell] = max(level[cell], slope.band_level(confidence, df[cell]))
        levels = self.fit.label({"level": Entry((), "half-width")}, {"level": level})["level"]
        return limits(found["slope"], found["slope_se"] * levels)

    def summary(self) -> Summary:
        fit, formula, options = self.fit, self.formula, self.fit.options
        rows = [curve_table(fit, "coef"), *map(self._slope_row, range(len(formula.curves)))]
        table = stacked_rows(rows)
        facts = sample_facts(fit)
        for term, grid, span in zip(
            formula.curves, formula.grids[1:], options["spans"], strict=True
        ):
            if span is not None:
                units = lag_grid(span, grid).units or ""
                facts[f"lags of {term.name}"] = f"{span[0]:g} to {span[1]:g} {units}".strip()
        facts["lam"] = penalty_used(fit)
        facts |= {name: typical(fit, name) for name in ("edf", "sigma", "r2")}
        facts["errors"] = errors_used(fit)
        slope = "β(t − s)" if options["stationary"] else "β(s, t)"
        right = [f"∫{slope}·{t.name}" if t.grid else t.name for t in formula.predictors]
        title = f"{fit.model}: {self.response.name} ~ {' + '.join(right)}"
        return Summary(f"{title}, along {formula.grids[0].dim}", facts, table)

    def _slope_row(self, number: int) -> xr.Dataset:
        """Like a row of `curve_table`, over the part of the surface that is estimated."""
        name, axes = self.formula.curves[number].name, self._axes(number)
        found = self.slope(name)
        found = found.where(found["slope_se"] > 0)
        dims, area = [axis.dim for axis in axes], xr.DataArray(1.0)
        for axis in axes:
            area = area * xr.DataArray(
                axis.grid.unsorted(axis.grid.domain.weights), dims=[axis.dim]
            )
        means = found.weighted(area).mean(dims)
        row = {
            "mean": means["slope"],
            "min": found["slope"].min(dims),
            "max": found["slope"].max(dims),
            "mean_std_error": means["slope_se"],
            "p_value": self.fit.public("p_effect")["p_effect"].sel(curve_term=name, drop=True),
        }
        return xr.Dataset(row).expand_dims(term=np.array([name], object))

    def refit(self, data: Mapping[str, xr.DataArray], weights: xr.DataArray) -> xr.Dataset:
        formula, options = self.formula, self.fit.options
        curves = [term.name for term in formula.curves]
        grids = dict(zip([*curves, self.response.name], curves_then_response(formula), strict=True))
        return function_on_function(
            data[self.response.name],
            [data[name] for name in curves],
            covariates=[data[term.name] for term in formula.covariates],
            dim={name: grids[name].dim for name in curves},
            response_dim=formula.grids[0].dim,
            sample_dims=formula.sample_dims,
            lags=dict(zip(curves, options["lags"], strict=True)),
            stationary=options["stationary"],
            lam=options["lam"],
            intercept=formula.intercept,
            period={name: grid.period for name, grid in grids.items()},
            weights=weights,
            se="model",
            max_missing=dict(zip(grids, options["max_missing"], strict=True)),
        )
