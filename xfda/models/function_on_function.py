"""`function_on_function`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from xfda.chunked import single_threaded_blas
from xfda.inputs.arguments import Cluster, extra_inputs, gap_limit, one_of, penalty
from xfda.inputs.arrays import Named, Source, Sources, for_each, named, with_distinct_names
from xfda.inputs.curves import PerCurve
from xfda.inputs.declarations import Context, Covariates, Curve, Request, declared
from xfda.inputs.dims import Dims, as_dims, grid_dim
from xfda.inputs.frame import Formula, Frame, Input
from xfda.inputs.grids import Grid
from xfda.inputs.series import LAG, Lags
from xfda.inputs.times import Duration
from xfda.inputs.variables import Variable
from xfda.models.effects import evaluated
from xfda.models.lag_windows import Span, lag_grid, span_of, times_of, whole_lags
from xfda.models.regression import Regression, design_of
from xfda.numerics.function_on_function import prediction
from xfda.numerics.function_on_function.fitting import CurveModel
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.surfaces import Interval
from xfda.numerics.saved import saved
from xfda.numerics.screening.samples import GapRule
from xfda.numerics.terms.integrals import (
    LagSum,
    Whole,
    Window,
    summed_basis,
    surface_basis,
    window_basis,
)
from xfda.numerics.terms.protocol import Term
from xfda.results.labels import Along, Entry
from xfda.results.summary import penalty_used, typical

Penalty = float | Literal["reml", "gcv"] | xr.DataArray

MAX_SURFACE = 25_000_000
"""Values of a slope in one cell. With its errors and limits they take 2.5 GB to make."""

_SLOPE_COLUMNS = "mean", "min", "max", "mean_std_error"


def function_on_function(
    response: xr.DataArray,
    curves: Sources,
    *,
    covariates: Covariates | None = None,
    dim: PerCurve[Hashable] | None = None,
    response_dim: Hashable | None = None,
    sample_dims: Dims | None = None,
    lags: PerCurve[Lags | None] = None,
    stationary: bool = False,
    lag_rule: Literal["sum", "trapezoid"] = "sum",
    lam: Penalty = "reml",
    intercept: bool = True,
    period: PerCurve[Duration | None] = None,
    weights: Source | None = None,
    cluster: Cluster | None = None,
    se: Literal["robust", "model"] = "robust",
    max_missing: PerCurve[float] = 0.1,
    compute: bool = True,
) -> xr.Dataset:
    """Regress a curve on curves: Y(t) = α(t) + Σ ∫ β(s, t) X(s) ds + Z′θ(t) + ε(t).

    Each β is smooth, with its scales tuned by REML; α and θ are smoothed as far as noise explains
    their shape. The errors may be correlated along t in any way. Every dim that is neither a grid
    nor in `sample_dims` gets a separate fit.

    Parameters
    ----------
    response
        A curve for each sample.
    curves
        One or several curves, on the response's grid or each on its own.
    covariates
        Numeric, boolean or categorical scalars Z, or names of coordinates.
        Also `xfda.terms`: a ``Smooth`` is a surface over the response's grid.
    dim, response_dim
        The grid dims of the curves and of the response. Where they are the same dim, give one of
        these or `sample_dims`.
    sample_dims
        The dims that index replicates; needed when the grids leave several.
    lags
        (first, last) keeps s to first ≤ t − s ≤ last, in the units of the curve's grid or as
        durations on a time axis. ``(0, np.inf)`` is the whole past. With `period`, it wraps.
    stationary
        Make β a function of the lag t − s alone.
    lag_rule
        "sum" gives each lag a whole step, so that `slope` times the step is its coefficient.
        "trapezoid" integrates, so the window's ends weigh half. Grids that share no step have no
        discrete lags, and are always integrated.
    lam
        The rule that chooses the penalty, "reml" or "gcv", or the penalty itself, which has no
        units.
    intercept
        Whether to fit α.
    period
        The length of a cycle, for grids that wrap around. One value applies to the response too.
    weights
        Relative weights of the samples; 0 leaves one out.
    cluster
        Labels of groups of samples whose errors may be correlated. The tuning allows for it too.
        A list of two gives two-way clusters, and `Conley` correlation that fades with distance.
    se
        "robust" allows for unequal variances and for correlation along dates or a panel's dims.
        Tuning allows for the same dependence. "model" allows for neither,
        and reads the data once less.
    max_missing
        A curve or response that lacks at most this share of its domain is filled; with more
        missing, the sample is dropped.
    compute
        False leaves the fit lazy, for results over more cells than memory holds.

    Returns
    -------
    Dataset
        The fit. `coef` holds α and θ, and `slope` returns β. `coef_se`, intervals and tests belong
        to `coef_debiased`, which is not smoothed.

    Examples
    --------
    >>> import xfda
    >>> bikes = xfda.datasets.load_bike_sharing()
    >>> bikes = bikes.dropna("date")
    >>> fit = function_on_function(bikes.rentals, bikes.temperature, dim="hour")
    >>> dict(xfda.slope(fit).sizes)
    {'hour_2': 24, 'hour': 24}
    >>> fit = function_on_function(
    ...     bikes.rentals, bikes.temperature, dim="hour", lags=(0, 3), stationary=True
    ... )
    >>> xfda.slope(fit).lag.values.tolist()
    [0.0, 1.0, 2.0, 3.0]
    """
    y = Named.of(response, "response")
    items = with_distinct_names(named(curves, "curve", [y]))
    if not items:
        raise ValueError("There are no curves. Pass at least one DataArray with a grid dim.")
    scalars = declared(covariates, [y, *items])
    extras = extra_inputs({"weights": weights, "cluster": cluster}, [y, *items])
    names = [item.name for item in with_distinct_names([*items, y])]
    dims, periods = for_each(dim, names[:-1], "dim"), for_each(period, names, "period")
    beside: list[Any] = [*(item for each in scalars for item in each.inputs), *extras.values()]
    not_grids = [*as_dims(sample_dims), *(d for item in beside for d in item.dims)]
    grid = Grid.of(y, _response_dim(y, items, dims, response_dim, not_grids), periods[-1])
    gaps = [gap_limit(gap) for gap in for_each(max_missing, names, "max_missing", 0.1)]
    one_of(lag_rule, ("sum", "trapezoid"), "lag_rule")
    terms, summed = [], lag_rule == "sum"
    for item, own, cycle, window, gap in zip(
        items, dims, periods, for_each(lags, names[:-1], "lags"), gaps, strict=False
    ):
        own = grid.dim if own is None and grid.dim in item.dims else grid_dim(item, own, y.dims)
        along = Grid.of(y if own == grid.dim else item, own, cycle)
        span = None if window is None else span_of(window, along, grid, item.name)
        terms.append(CurveIntegral(item, own, along.period, span, bool(stationary), gap, summed))  # type: ignore[arg-type]
    options = {"lam": penalty(lam, ("reml", "gcv")), "se": se, "max_missing": gaps[-1]}
    options["stationary"] = bool(stationary)
    request = Request(
        Input(y, grid), [*terms, *scalars], sample_dims, bool(intercept), extras, options
    )
    return FunctionOnFunction.estimate(request, compute)


@saved("curve_integral")
@dataclass(frozen=True, eq=False)
class CurveIntegral(Curve):
    """A curve's integral, over the `lags` if there are any."""

    lags: Span | None
    stationary: bool
    max_missing: float
    summed: bool = False

    def term(self, variables: Sequence[Variable], context: Context) -> Term:
        name, grid, response = context.name, variables[0].grid, context.response.grid
        assert grid is not None and response is not None  # noqa: PT018
        common: dict[str, Any] = {"name": name, "inputs": (name,)}
        common["rule"] = GapRule(grid.domain, self.max_missing)
        if self.lags is None and not self.stationary:
            return Whole(**common, basis=surface_basis(grid.domain))
        first, last = span_of(self.lags, grid, response, name)
        # A lag kernel joins up only if it runs round a whole cycle by default.
        periodic = self.lags is None and grid.period is not None
        shape = {"stationary": self.stationary, "periodic": periodic}
        common |= {"times": times_of(grid, response), "stationary": self.stationary}
        lags = whole_lags((first, last), grid, response, joined=periodic) if self.summed else None
        if lags is None:
            kind, basis = Window, window_basis(**shape)
        else:
            kind, basis, first, last = LagSum, summed_basis(lags, **shape), lags[0], lags[-1]
        return kind(**common, basis=basis, first=first / grid.length, last=last / grid.length)


class FunctionOnFunction(Regression):
    model: CurveModel
    name, centre, most_features = "function_on_function", "coef_debiased", 24
    _predict = staticmethod(prediction.predict)
    _predict_interval = staticmethod(prediction.predict_interval)
    linearised = staticmethod(prediction.linearised)
    evaluate = staticmethod(prediction.evaluate)
    variance_of_rows = staticmethod(prediction.variance_of_rows)

    @classmethod
    def defaults(cls, formula: Formula) -> dict[str, Any]:
        return {"basis": surface_basis(formula.grids[0].domain)}

    @classmethod
    def model_of(
        cls, formula: Formula, options: Mapping[str, Any], n_samples: int, dependence: Dependence
    ) -> CurveModel:
        domain = formula.grids[0].domain
        design = design_of(formula, options, GapRule(domain, options["max_missing"]))
        surfaces = Surfaces(design, domain, options["basis"], options["stationary"])
        return CurveModel(design, dependence, surfaces, options["lam"])

    @classmethod
    def prepared(cls, frame: Frame, model: CurveModel, given: Any) -> tuple[Frame, CurveModel]:
        model.surfaces.check_size()
        response, *curves = frame.formula.grids
        taken = {*frame.table.cells, response.dim, *(grid.dim for grid in curves)}
        for grid in curves:
            name = LAG if model.surfaces.stationary else _slope_dim(grid, response)
            if name in taken and (model.surfaces.stationary or name != grid.dim):
                raise ValueError(
                    f"The dim {name!r} has a name that the slope uses itself. Rename it."
                )
        return frame, model

    def slope(self, curve: str | None, interval: Interval | None) -> xr.Dataset:
        number = self.curve_number(curve)
        variable, response = self.formula.curves[number], self.formula.grids[0]
        grid = self.formula.grids[1 + number]
        per, scale = (variable.units, grid.units), 1 / grid.length
        if self.model.surfaces.stationary:
            lags = self._lags(number)
            at = lags.numbers[None] * scale
            return evaluated(self, number, "slope", (Along(lags),), per, at, interval, scale)
        if grid.size * response.size > MAX_SURFACE:
            raise ValueError(
                f"The slope of {variable.name!r} would have {grid.size:,} × {response.size:,} "
                f"values, and the limit is {MAX_SURFACE:,}. Read its range in summary(), or fit "
                "to coarser grids, which hold all the detail that a surface resolves."
            )
        axes = Along(response), Along(grid, _slope_dim(grid, response))
        found = evaluated(self, number, "slope", axes, per, None, interval, scale)
        order = ..., axes[1].dim, axes[0].dim
        return xr.Dataset({k: found.variables[k].transpose(*order) for k in found}, found.coords)

    @single_threaded_blas()
    def slope_rows(self) -> list[xr.Dataset]:
        """Over the part of each surface that is estimated, a cell at a time."""
        rows, record = [], self.record("predict", "interval", "report")
        for number, grid in enumerate(self.formula.grids[1:]):
            lags = (
                self._lags(number).numbers / grid.length if self.model.surfaces.stationary else None
            )
            found = np.full((len(_SLOPE_COLUMNS), self.fit.cells.size), np.nan)
            for cell, own in self.fitted_cells(record):
                found[:, cell] = prediction.slope_range(self.model, own, number, lags)
            arrays = dict(zip(_SLOPE_COLUMNS, found / grid.length, strict=True))
            rows.append(self.fit.label({name: Entry((), name) for name in arrays}, arrays))
        return rows

    def facts(self) -> dict[str, str]:
        facts = {}
        for number, term in enumerate(self.model.design.terms):
            if isinstance(term, Window):
                lags = self._lags(number)
                first, second, last = lags.numbers[[0, 1, -1]]
                text = f"{first:g} to {last:g} {lags.units or ''}".strip()
                rule = f", summed in steps of {second - first:g}" * isinstance(term, LagSum)
                facts[f"lags of {term.name}"] = text + rule
        facts["lam"] = penalty_used(self.fit)
        return facts | {name: typical(self.fit, name) for name in ("edf", "sigma", "r2")}

    def _lags(self, number: int) -> Grid:
        response, grid = self.formula.grids[0], self.formula.grids[1 + number]
        declared = self.fit.options["declarations"][number]
        span = declared.lags or span_of(None, grid, response, declared.x)
        if isinstance(self.model.design.terms[number], LagSum):
            return lag_grid(span, grid, whole_lags(span, grid, response, joined=not declared.lags))
        return lag_grid(span, grid)


def _slope_dim(grid: Grid, response: Grid) -> Hashable:
    """The name of a surface's s axis."""
    return f"{grid.dim}_2" if grid.dim == response.dim else grid.dim


def _response_dim(
    y: Named,
    curves: Sequence[Named],
    dims: Sequence[Hashable | None],
    given: Hashable | None,
    not_grids: Sequence[Hashable],
) -> Hashable:
    """A curve has the response's grid dim if, and only if, it has no grid dim of its own."""
    excluded = set(not_grids)
    for curve, dim in zip(curves, dims, strict=True):
        if dim is not None:
            grid_dim(curve, dim, ())
        if dim in y.dims:
            return grid_dim(y, dim if given is None else given, (), "response_dim")
        shares = set(curve.dims) <= set(y.dims)
        excluded |= set(y.dims) - set(curve.dims) if shares else set(curve.dims)
    if given is None and excluded >= set(y.dims):
        raise ValueError(
            f"No dim of {y.name!r}, which has {list(y.dims)}, is left to be its grid. Set "
            "response_dim=; for a response with one value for each sample, use plafm or plfm."
        )
    return grid_dim(y, given, list(excluded), "response_dim")
