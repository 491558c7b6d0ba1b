"""A curve in a model of a scalar response, as declared by `kernel`, `lags` and the like."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xfda.inputs.arguments import gap_limit
from xfda.inputs.arrays import Named, Source, named
from xfda.inputs.curves import lagged
from xfda.inputs.declarations import Context, Curve
from xfda.inputs.dims import as_dims
from xfda.inputs.frame import Input
from xfda.inputs.grids import Grid
from xfda.inputs.maps import check_weights, spread
from xfda.inputs.series import Timeline
from xfda.inputs.variables import Variable
from xfda.kernels import Gaussian, Kernel, Linear
from xfda.numerics.bases.curves import curve_basis, has_value_scale, is_crowded, is_explicit
from xfda.numerics.bases.maps import Patches
from xfda.numerics.saved import saved
from xfda.numerics.screening.samples import GapRule
from xfda.numerics.terms.functional import Functional, Weighting
from xfda.numerics.terms.protocol import Term


@saved("curve_effect")
@dataclass(frozen=True, eq=False)
class CurveEffect(Curve):
    """With `lags`, in steps, the curve is the past of a series along the dim `series`."""

    kernel: Kernel
    max_missing: float
    weighting: Weighting
    weights: Any
    series: Hashable | None = None
    lags: tuple[int, int] | None = None

    SOURCES = ("x", "by", "weights")

    @classmethod
    def of(
        cls,
        curve: Input,
        kernel: object,
        max_missing: object,
        weights: Source | None,
        by: Source | None,
        beside: Sequence[Named],
    ) -> "CurveEffect":
        """From a user's arguments for one curve."""
        if not (kernel is None or isinstance(kernel, Gaussian | Linear)):
            raise TypeError(
                "kernel must be xfda.kernels.Gaussian(...), xfda.kernels.Linear(...) or None; got "
                f"{kernel!r}."
            )
        item, grid = curve.item, curve.grid
        assert grid is not None
        series = lags = None
        if curve.timeline is not None:
            steps = grid.axes[0].numbers
            series, lags = curve.timeline.dim, (int(steps[0]), int(steps[-1]))
            # A section's own weights sum over its lags.
            weights = "sum" if weights is None and len(grid.axes) == 1 else weights
        weighting, given = _weights(weights, item, grid, beside)
        varying: Any = by if isinstance(by, list | tuple | None) else named([by], "by", beside)[0]
        settings = kernel, gap_limit(max_missing), weighting, given, series, lags
        return cls(item, grid.dim, grid.period, *settings, by=varying)  # type: ignore[arg-type]

    @property
    def inputs(self) -> list[Source]:
        return super().inputs + ([] if self.weights is None else [self.weights])

    def input(self, role: str, item: Named, response: Input) -> Input:
        if role == "weights":
            return Input(item, self.input("x", self.x, response).grid, weighs=True)  # type: ignore[arg-type]
        if role != "x" or self.lags is None:
            return super().input(role, item, response)
        timeline = Timeline.of(item, self.series)
        lag, *others = as_dims(self.dim)
        places = [(dim, self.period[1]) for dim in others]  # type: ignore[index]
        return Input(item, lagged(item, timeline.grid(self.lags, lag), places), timeline=timeline)

    def term(self, variables: Sequence[Variable], context: Context) -> Term:
        grid = variables[0].grid
        assert grid is not None
        ragged = self.weighting == "observed" or variables[-1].weighting in ("numbers", "mask")
        centred = context.intercept and not ragged
        first_lag = self.lags[0] if self.lags else None
        lean = first_lag is None and not has_value_scale(self.kernel)
        lean = lean and is_crowded(context.n_curves, context.n_samples)
        basis = curve_basis(
            self.kernel, grid.domain, context.name, centred, first_lag=first_lag, lean=lean
        )
        return Functional(
            name=context.name,
            inputs=tuple(variable.name for variable in variables),
            rule=GapRule(grid.domain, self.max_missing, trust_all=is_explicit(self.kernel)),
            kernel=self.kernel,
            basis=basis,
            length=grid.length,
            centred=centred,
            ragged=ragged,
            weighting=self.weighting,
            first_lag=first_lag,
            patches=Patches.of(grid.domain),
        )


def _weights(
    source: Source | None, curve: Named, grid: Grid, beside: Sequence[Named]
) -> tuple[Weighting, Named | None]:
    """`curve.notnull()` needs no variable, here or in new data. A mask of another name does."""
    fallback = f"{curve.name}_weights"
    if source is None:
        return "trapezoid", None
    if isinstance(source, str) and source == "sum":
        ones = xr.DataArray(np.ones([axis.size for axis in grid.axes]), dims=grid.dims)
        return "given", Named(fallback, ones, "1")
    (item,) = named([source], fallback, beside)
    if (whole := spread(item, grid)).dims != item.dims:
        if not set(item.dims) <= set(grid.dims):
            raise ValueError(
                f"grid_weights that vary along {list(item.dims)} need both of the map's dims, "
                f"{list(grid.dims)}. Use broadcast_like."
            )
        item = replace(whole, name=fallback)
    check_weights(item, curve, grid)
    weights, values = item.array.reset_coords(drop=True), curve.array.reset_coords(drop=True)
    if weights.ndim == len(grid.dims) and (weights == 0).all():
        raise ValueError(f"The grid_weights of {curve.name!r} are all 0. Leave that curve out.")
    if weights.dtype.kind == "b":
        own = weights.name in (None, values.name) and set(weights.dims) == set(values.dims)
        if own and weights.transpose(*values.dims).equals(values.notnull()):
            return "observed", None
        item = replace(item, units="1")
    # Arithmetic on a curve keeps its name, which in new data would find the curve itself.
    taken = any(item.name == other.name for other in beside)
    return "given", replace(item, name=fallback) if taken else item
