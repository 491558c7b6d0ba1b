"""The effect and the slope of one curve in every cell, labelled and in the data's own units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xfda.chunked import single_threaded_blas
from xfda.numerics.additive.model import AdditiveModel
from xfda.numerics.additive.prediction import COVARIANCE
from xfda.numerics.additive.surfaces import Surface
from xfda.numerics.blocks import Array
from xfda.numerics.status import Status
from xfda.results.format import Fit
from xfda.results.labels import Along, Entry, described, divide_units

N_VALUES = 101

Contrasts = Callable[[Surface, int], tuple[Array, Array, float]]
"""For a cell: its contrasts, where a band has to hold, and a constant to add."""


@dataclass(frozen=True)
class Surfaces:
    """Given the confidence of a simultaneous `band`, results also hold its `level`."""

    fit: Fit
    model: AdditiveModel
    curve: int
    band: float | None

    def effect(self, values: Sequence[float] | Array | None) -> xr.Dataset:
        formula = self.fit.formula
        term, grid = formula.curves[self.curve], formula.grids[self.curve]
        (support,) = self.fit.arrays(f"xfda_support_{self.curve}").values()
        if values is None:
            seen = support[~np.isnan(support)]
            values = np.linspace(seen.min(), seen.max(), N_VALUES) if seen.size else [np.nan]
        at = np.atleast_1d(np.asarray(values, float))
        within = (support[..., :1] <= at) & (at <= support[..., 1:])

        def contrasts(surface: Surface, cell: int) -> tuple[Array, Array, float]:
            constant = 0.0 if formula.intercept else surface.mean_effect()
            return surface.effect_contrasts(at), within[cell], constant

        result = self._evaluate("effect", contrasts, len(at), grid.units)
        inside = Entry((Along(grid), "value"), "whether training curves reached this value")
        result["support"] = self.fit.label({"support": inside}, {"support": within})["support"]
        attrs = described(term.long_name or term.name, term.units)
        return result.assign_coords(value=("value", at, attrs))

    def slope(self) -> xr.Dataset:
        def contrasts(surface: Surface, cell: int) -> tuple[Array, Array, float]:
            return surface.slope_contrasts(), surface.live[:, None], 0.0

        formula = self.fit.formula
        per = formula.curves[self.curve].units, formula.grids[self.curve].units
        return self._evaluate("slope", contrasts, 1, *per).squeeze("value")

    @single_threaded_blas()
    def _evaluate(
        self, name: str, contrasts: Contrasts, n_values: int, *per: str | None
    ) -> xr.Dataset:
        """An estimate and its error, in the linear predictor's units divided by those in `per`."""
        fit, formula = self.fit, self.fit.formula
        own = [f"xfda_{kind}_{self.curve}" for kind in ("scaling", "function_means", "support")]
        state = fit.arrays("status", "xfda_coefficients", "xfda_df", *COVARIANCE, *own)
        grid = formula.grids[self.curve]
        estimate, error = np.full((2, fit.cells.size, grid.size, n_values), np.nan)
        level = np.full(fit.cells.size, np.nan)
        for cell in np.flatnonzero(state["status"] == Status.OK).tolist():
            one = {key: values[cell : cell + 1] for key, values in state.items()}
            surface = Surface.of(self.model, self.curve, one)
            weights, within, constant = contrasts(surface, cell)
            estimate[cell] = surface.estimate(weights) + constant
            error[cell] = surface.standard_error(weights)
            if self.band is not None:
                level[cell] = surface.band_level(weights, error[cell], within, self.band)

        linear = formula.terms[0].units if self.model.family.link == "identity" else "1"
        axes, units = (Along(grid), "value"), divide_units(linear, *per)
        long_name = f"{name} of {formula.curves[self.curve].name}"
        entries = {
            name: Entry(axes, long_name, units),
            f"{name}_se": Entry(axes, f"standard error of the {long_name}", units),
        }
        if self.band is not None:
            entries["level"] = Entry((), "half-width of the band, in standard errors")
        arrays = {name: estimate / grid.length, f"{name}_se": error / grid.length, "level": level}
        return fit.label(entries, arrays)
