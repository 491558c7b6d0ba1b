"""`function_on_function`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

import xarray as xr

from xfda.chunked import single_threaded_blas, solve_cells
from xfda.inputs.arguments import extra_inputs, gap_limit, is_robust, penalty
from xfda.inputs.arrays import Named, Source, Sources, for_each, named, with_distinct_names
from xfda.inputs.curves import PerCurve
from xfda.inputs.design import Design, build_design
from xfda.inputs.dims import Dims, as_dims, grid_dim
from xfda.inputs.grids import Grid
from xfda.inputs.times import Duration
from xfda.models.function_on_function.contents import (
    build_model,
    contents_of,
    curves_then_response,
    slope_dim,
)
from xfda.models.function_on_function.lags import Lags, span_of
from xfda.numerics.bases.grid import GridBasis
from xfda.numerics.function_on_function.fitting import CurveProcedure
from xfda.numerics.function_on_function.integrals import lag_basis, surface_basis
from xfda.results.format import build_fit, check_names
from xfda.results.outcome import report

Penalty = float | Literal["reml", "gcv"] | xr.DataArray


def function_on_function(
    response: xr.DataArray,
    curves: Sources,
    *,
    covariates: Sources | None = None,
    dim: PerCurve[Hashable] | None = None,
    response_dim: Hashable | None = None,
    sample_dims: Dims | None = None,
    lags: PerCurve[Lags | None] = None,
    stationary: bool = False,
    lam: Penalty = "reml",
    intercept: bool = True,
    period: PerCurve[Duration | None] = None,
    weights: Source | None = None,
    cluster: Source | None = None,
    se: Literal["robust", "model"] = "robust",
    max_missing: PerCurve[float] = 0.1,
    compute: bool = True,
) -> xr.Dataset:
    """Regress a curve on curves: Y(t) = α(t) + Σ ∫ β(s, t) X(s) ds + Z′θ(t) + ε(t).

    Each β is smooth, with its scales tuned by REML; α and θ are free at every t. The errors may
    be correlated along t in any way. Every dim that is neither a grid nor in `sample_dims` gets a
    separate fit.

    Parameters
    ----------
    response
        A curve for each sample.
    curves
        One or several curves, on the response's grid or each on its own.
    covariates
        Numeric, boolean or categorical scalars Z, or names of coordinates. They are not penalised.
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
        Labels of groups of samples whose errors may be correlated.
    se
        "robust" allows for unequal variances and, when samples are dates, for serial correlation.
        "model" assumes neither, and reads the data once less.
    max_missing
        A curve or response that lacks at most this share of its domain is filled; with more
        missing, the sample is dropped.
    compute
        False leaves the fit lazy, for results over more cells than memory holds.

    Returns
    -------
    Dataset
        The fit. `coef` holds α and θ, and `slope` returns β.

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
    robust = is_robust(se)
    y = Named.of(response, "response")
    items = with_distinct_names(named(curves, "curve", [y]))
    if not items:
        raise ValueError("There are no curves. Pass at least one DataArray with a grid dim.")
    scalars = named(covariates, "covariate", [y, *items])
    extras = extra_inputs({"weights": weights, "cluster": cluster}, [y, *items])
    names = [item.name for item in with_distinct_names([*items, y])]
    dims, periods = for_each(dim, names[:-1], "dim"), for_each(period, names, "period")
    not_grids = [*as_dims(sample_dims), *(d for z in (*scalars, *extras.values()) for d in z.dims)]
    grid = Grid.of(y, _response_dim(y, items, dims, response_dim, not_grids), periods[-1])
    predictors = [
        (item, _curve_grid(item, own, cycle, y, grid))
        for item, own, cycle in zip(items, dims, periods, strict=False)
    ]
    design = build_design(
        (y, grid),
        [*predictors, *((item, None) for item in scalars)],
        sample_dims=sample_dims,
        intercept=bool(intercept),
        extras=extras,
        robust=robust,
    )

    given = for_each(lags, names[:-1], "lags")
    spans = [
        span_of(own, curve_grid, grid, item.name) if stationary or own is not None else None
        for own, (item, curve_grid) in zip(given, predictors, strict=True)
    ]
    gaps = for_each(max_missing, names, "max_missing", 0.1)
    options: dict[str, Any] = {
        "spans": spans,
        "lags": [None if own is None else span for own, span in zip(given, spans, strict=True)],
        "stationary": bool(stationary),
        "lam": penalty(lam, ("reml", "gcv")),
        "se": se,
        "max_missing": [gap_limit(gap) for gap in gaps],
    }
    formula = design.formula
    with single_threaded_blas():
        bases = _bases(curves_then_response(formula), options)
    model = build_model(formula, options, bases)
    model.check_size()
    contents = contents_of(formula, options, bases)
    check_names(design, contents)
    _check_slope_dims(design, bool(stationary))
    procedure = CurveProcedure(model, options["lam"], robust, design.clustered)
    arrays = solve_cells(design.table, procedure, lazy=not compute, skip_masked=True)
    if compute:
        report(design, arrays, formula.labels(formula.covariates))
    return build_fit(design, contents, arrays)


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


def _curve_grid(
    curve: Named, dim: Hashable | None, period: Duration | None, y: Named, response: Grid
) -> Grid:
    if dim is None and response.dim in curve.dims:
        dim = response.dim
    dim = grid_dim(curve, dim, y.dims)
    if dim != response.dim:
        return Grid.of(curve, dim, period)
    if not response.has_points_of(response.seen_in(curve)):
        raise ValueError(
            f"{curve.name!r} and {y.name!r} have different grids along {dim!r}. Rename that dim in "
            "one of them, so that each keeps its own."
        )
    return replace(response, period=Grid.of(y, dim, period).period)


def _bases(grids: Sequence[Grid], options: dict[str, Any]) -> list[GridBasis]:
    """A lag kernel joins up only if it runs round a whole cycle by default."""
    bases = [
        surface_basis(grid.domain)
        if span is None
        else lag_basis(
            stationary=options["stationary"], periodic=lags is None and grid.period is not None
        )
        for grid, span, lags in zip(grids, options["spans"], options["lags"], strict=False)
    ]
    return [*bases, surface_basis(grids[-1].domain)]


def _check_slope_dims(design: Design, stationary: bool) -> None:
    response, *curves = design.formula.grids
    taken = {*design.table.cells, response.dim, *(grid.dim for grid in curves)}
    for grid in curves:
        name = slope_dim(grid, response, stationary)
        if name in taken and (stationary or name != grid.dim):
            raise ValueError(f"The dim {name!r} has a name that the slope uses itself. Rename it.")
