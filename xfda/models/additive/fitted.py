"""The methods of a `plafm` or `plfm` fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import xarray as xr

from xfda.chunked import single_threaded_blas
from xfda.inputs.new_data import NewData
from xfda.models.additive.contents import kernels_of, model_of
from xfda.models.additive.fitting import plafm
from xfda.models.regression import Regression, limits
from xfda.numerics.additive import prediction
from xfda.numerics.additive.model import AdditiveModel
from xfda.numerics.additive.surfaces import Surface
from xfda.numerics.blocks import Array
from xfda.numerics.intervals import t_p_value, t_quantile
from xfda.numerics.status import Status
from xfda.results.labels import Along, Entry, divide_units
from xfda.results.samples import apply_fit
from xfda.results.summary import Summary, errors_used, sample_facts, typical

N_VALUES = 101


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

    def effect(
        self, curve: str | None, values: Sequence[float] | Array | None, band: float | None = None
    ) -> xr.Dataset:
        number = self.curve_number(curve)
        term, grid = self.formula.curves[number], self.formula.grids[number]
        (support,) = self.fit.arrays(f"xfda_support_{number}").values()
        if values is None:
            seen = support[~np.isnan(support)]
            values = np.linspace(seen.min(), seen.max(), N_VALUES) if seen.size else [np.nan]
        at = np.atleast_1d(np.asarray(values, float))
        within = (support[..., :1] <= at) & (at <= support[..., 1:])

        def of_cell(surface: Surface, cell: int) -> tuple[Array, Array, float]:
            constant = 0.0 if self.formula.intercept else surface.mean_effect()
            return surface.effect_contrasts(at), within[cell], constant

        axes, units = (Along(grid), "value"), divide_units(self._link_units, grid.units)
        result = self._surface(
            "effect", f"effect of {term.name}", axes, units, number, of_cell, len(at), band
        )
        inside = Entry(axes, "whether training curves reached this value")
        result["support"] = self.fit.label({"support": inside}, {"support": within})["support"]
        attrs = {"long_name": term.long_name or term.name} | (
            {"units": term.units} if term.units else {}
        )
        return result.assign_coords(value=("value", at, attrs))

    def slope(self, curve: str | None, band: float | None = None) -> xr.Dataset:
        number = self.curve_number(curve)
        term, grid = self.formula.curves[number], self.formula.grids[number]

        def of_cell(surface: Surface, cell: int) -> tuple[Array, Array, float]:
            return surface.slope_contrasts(), surface.live[:, None], 0.0

        units = divide_units(self._link_units, term.units, grid.units)
        axes = Along(grid), "value"
        return self._surface(
            "slope", f"slope of {term.name}", axes, units, number, of_cell, 1, band
        ).squeeze("value")

    @property
    def _link_units(self) -> str | None:
        return self.response.units if self.model.family.link == "identity" else "1"

    @single_threaded_blas()
    def _surface(
        self,
        name: str,
        long_name: str,
        axes: tuple[Along, str],
        units: str | None,
        number: int,
        of_cell: Callable[[Surface, int], tuple[Array, Array, float]],
        n_values: int,
        band: float | None,
    ) -> xr.Dataset:
        """An estimate and its error per unit of the coordinate; with `band`, its level too."""
        own = [f"xfda_{kind}_{number}" for kind in ("scaling", "function_means", "support")]
        state = self.fit.arrays(
            "status", "xfda_coefficients", "xfda_df", *prediction.COVARIANCE, *own
        )
        cells, grid = self.fit.cells.size, axes[0].grid
        estimate, error = np.full((2, cells, grid.size, n_values), np.nan)
        level = np.full(cells, np.nan)
        for cell in np.flatnonzero(state["status"] == Status.OK).tolist():
            surface = Surface.of(
                self.model, number, {k: v[cell : cell + 1] for k, v in state.items()}
            )
            contrasts, within, constant = of_cell(surface, cell)
            estimate[cell] = surface.estimate(contrasts) + constant
            error[cell] = surface.standard_error(contrasts)
            if band is not None:
                level[cell] = surface.band_level(contrasts, error[cell], within, band)
        entries = {
            name: Entry(axes, long_name, units),
            f"{name}_se": Entry(axes, f"standard error of the {long_name}", units),
        }
        if band is not None:
            entries["level"] = Entry((), "half-width of the band, in standard errors")
        arrays = {name: estimate / grid.length, f"{name}_se": error / grid.length, "level": level}
        return self.fit.label(entries, arrays)

    def confint(
        self, of: str, confidence: float, simultaneous: bool, curve: str | None
    ) -> xr.Dataset:
        if of == "coef":
            fit = self.fit.public("coef", "coef_se", "coef_df")
            each = confidence ** (1 / max(fit.sizes["term"], 1)) if simultaneous else confidence
            return limits(fit["coef"], fit["coef_se"] * t_quantile(each, fit["coef_df"]))
        band = confidence if simultaneous else None
        found = self.effect(curve, None, band) if of == "effect" else self.slope(curve, band)
        level = (
            found["level"]
            if simultaneous
            else t_quantile(confidence, self.fit.public("xfda_df")["xfda_df"])
        )
        return limits(found[of], found[f"{of}_se"] * level)

    def summary(self) -> Summary:
        fit, formula, family = self.fit, self.formula, self.model.family
        found = fit.public("coef", "coef_se", "coef_df", "p_effect", "p_nonlinear")
        table = xr.Dataset({"estimate": found["coef"], "std_error": found["coef_se"]})
        table.update(self.confint("coef", 0.95, False, None))
        table["p_value"] = t_p_value(found["coef"] / found["coef_se"], found["coef_df"])
        tests = [table]
        for term, kernel in zip(formula.curves, kernels_of(fit), strict=True):
            kinds = {"p_effect": "any effect", "p_nonlinear": "nonlinear"}
            for name in list(kinds)[: 1 if type(kernel).__name__ == "Linear" else 2]:
                p = found[name].sel(curve_term=term.name, drop=True)
                tests.append(
                    p.expand_dims(term=[f"{term.name}: {kinds[name]}"]).to_dataset(name="p_value")
                )
        table = xr.concat(
            tests, "term", data_vars="all", coords="minimal", compat="override", join="exact"
        )

        facts = sample_facts(fit)
        if family.name == "quantile":
            facts["quantile"] = str(self._levels)
        elif family.name != "gaussian":
            facts["family"] = f"{family.name}, {family.link} link"
        named_kernels = [str(kernel or "linear + Gaussian, tuned") for kernel in kernels_of(fit)]
        rule = fit.options["lam"]
        facts["kernel"] = "; ".join(dict.fromkeys(named_kernels))
        facts["lam"] = typical(fit, "lam") + (
            f", by {rule.upper()}" if isinstance(rule, str) else ""
        )
        shown = {"gaussian": ("sigma", "r2"), "quantile": ()}.get(family.name, ("dispersion", "r2"))
        facts |= {name: typical(fit, name) for name in ("edf", *shown)}
        facts["errors"] = f"{errors_used(fit)}; 95% intervals"
        kind = "F({})" if fit.model == "plafm" else "β·{}"
        right = [f"∫{kind.format(t.name)}" if t.grid else t.name for t in formula.predictors]
        return Summary(f"{fit.model}: {self.response.name} ~ {' + '.join(right)}", facts, table)

    @property
    def _levels(self) -> float | list[float] | None:
        """The quantile levels, of which the user may have selected some."""
        levels = self.fit.options["quantile"]
        return self.fit.dataset["quantile"].values.tolist() if isinstance(levels, list) else levels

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
            quantile=self._levels,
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
