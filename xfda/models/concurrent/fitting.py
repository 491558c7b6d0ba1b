"""`concurrent_ridge`."""

from collections.abc import Hashable
from numbers import Real
from typing import Literal

import numpy as np
import xarray as xr

from xfda.chunked import Field, solve_cells
from xfda.inputs.arguments import extra_inputs, is_robust, one_of
from xfda.inputs.arrays import Named, Source, Sources, aligned, named
from xfda.inputs.design import Design, Formula, build_design
from xfda.inputs.dims import Dims, as_dims, grid_dim
from xfda.inputs.grids import Grid
from xfda.inputs.times import Duration
from xfda.numerics.concurrent.fitting import ConcurrentProcedure
from xfda.results.format import CLUSTERS, SELECTION, Contents, build_fit, check_names
from xfda.results.labels import Along, Entry
from xfda.results.outcome import report

Ridge = float | xr.DataArray | Literal["gcv", "loo", "pointwise"]


def concurrent_ridge(
    response: xr.DataArray,
    predictors: Sources,
    *,
    dim: Hashable | None = None,
    sample_dims: Dims | None = None,
    lam: Ridge = "gcv",
    intercept: bool = True,
    smooth: bool = False,
    gls: bool = False,
    period: Duration | None = None,
    weights: Source | None = None,
    cluster: Source | None = None,
    se: Literal["robust", "model"] = "robust",
    compute: bool = True,
) -> xr.Dataset:
    """Fit the functional concurrent model, Y(t) = α(t) + Σ β_j(t) X_j(t) + ε(t), by ridge.

    With one predictor and no intercept, β̂(t) = Σ Y_i(t) X_i(t) / (Σ X_i(t)² + λ) (Manrique,
    Hilgert, Crambes and Mas, hal-02741882). Each grid point uses its own complete cases. Every
    dim that is neither the grid nor in `sample_dims` gets a separate fit.

    Parameters
    ----------
    response
        A curve for each sample.
    predictors
        Curves on the response's grid, and numeric or categorical scalars, which get unpenalised
        coefficient curves.
    dim
        The grid dim; by default the one that `sample_dims` leaves.
    sample_dims
        The dims that index replicates; by default the one that `dim` leaves.
    lam
        λ on the raw predictors, as a number or a DataArray over `term`, the grid or both. Or the
        rule that chooses it: "gcv", "loo", or "pointwise" for GCV at each grid point.
    intercept
        Whether to fit an unpenalised curve α.
    smooth
        Add a smoothness prior on the coefficient curves, tuned by REML.
    gls
        Weight by the errors' correlation along the grid, as a first-order Markov chain. This
        changes what is estimated if predictors act with a lag.
    period
        The length of a cycle, so that smooth estimates join up.
    weights
        Relative weights of the samples; 0 leaves one out.
    cluster
        Labels of groups of samples whose errors may be correlated.
    se
        "robust" allows for unequal variances and, when samples are dates, for serial correlation.
        "model" assumes neither, and reads the data once less.
    compute
        False leaves the fit lazy, for results over more cells than memory holds.

    Returns
    -------
    Dataset
        The fit. Ridge shrinks `coef`, so `coef_se`, intervals and tests belong to `coef_debiased`.

    Examples
    --------
    >>> import xfda
    >>> bikes = xfda.datasets.load_bike_sharing()
    >>> fit = xfda.concurrent_ridge(bikes.rentals, [bikes.temperature, bikes.humidity], dim="hour")
    >>> dict(fit.coef.sizes)
    {'term': 3, 'hour': 24}
    """
    robust = is_robust(se)
    y = Named.of(response, "response")
    items = named(predictors, "predictor", [y])
    if not items:
        raise ValueError("There are no predictors. Pass at least one DataArray.")
    grid = Grid.of(y, grid_dim(y, dim, as_dims(sample_dims)), period)
    curves = [item for item in items if grid.dim in item.dims]
    for item in curves:
        _check_same_grid(grid, item, y.name)
    design = build_design(
        (y, grid),
        [(item, grid if grid.dim in item.dims else None) for item in items],
        sample_dims=sample_dims,
        intercept=bool(intercept),
        extras=extra_inputs({"weights": weights, "cluster": cluster}, [y, *items]),
        robust=robust,
    )
    formula, table = design.formula, design.table
    rule = lam if isinstance(lam, str) else None
    varying = rule == "pointwise" or grid.dim in getattr(lam, "dims", ())
    if isinstance(lam, str):
        one_of(lam, ("gcv", "loo", "pointwise"), "lam, unless it is a number or a DataArray,")
    else:
        table = table.with_fields(_given_penalties(lam, design, grid))
    options = {"lam": rule, "smooth": bool(smooth), "gls": bool(gls), "se": se}
    contents = _contents(formula, grid, varying, options)
    check_names(design, contents)
    procedure = ConcurrentProcedure(
        domain=grid.domain,
        penalised=tuple(t.grid is not None for t in formula.predictors for _ in t.labels),
        intercept=formula.intercept,
        rule=rule,
        varying=varying,
        smooth=bool(smooth),
        gls=bool(gls),
        robust=robust,
        clustered=design.clustered,
    )
    arrays = solve_cells(table, procedure, lazy=not compute, skip_masked=True)
    if compute:
        report(design, arrays, formula.labels(formula.predictors))
    return build_fit(design, contents, arrays)


def _check_same_grid(grid: Grid, item: Named, owner: str) -> None:
    if not grid.has_points_of(grid.seen_in(item)):
        raise ValueError(
            f"{item.name!r} and {owner!r} have different grids along {grid.dim!r}. Put them on "
            "one, for instance with interp_like."
        )


def _given_penalties(lam: float | xr.DataArray, design: Design, grid: Grid) -> Field:
    """λ for each predictor and grid point (or for all points at once), as state of the cells."""
    formula, cells = design.formula, design.table.cells
    # A fit's own lam is NaN in the cells that it could not fit.
    lam = lam.compute().fillna(0) if isinstance(lam, xr.DataArray) else lam
    if not isinstance(lam, Real | xr.DataArray) or not np.all(np.isfinite(lam) & (lam >= 0)):
        raise ValueError(f"lam must be 0 or more, or the name of a rule; got {lam!r}.")
    given = Named("lam", xr.DataArray(lam).astype(float), None)
    if stray := set(given.dims) - {"term", grid.dim, *cells}:
        raise ValueError(
            f"lam may vary over 'term', {grid.dim!r} and cells, but not {list(stray)}."
        )
    array = aligned([Named("the data", design.cell_labels(), None), given], cells)[1].array
    if grid.dim in array.dims:
        _check_same_grid(grid, given, formula.terms[0].name)
        array = array.isel({grid.dim: grid.seen_in(given).order})
    labels = [label for term in formula.predictors for label in term.labels]
    curves = [term.name for term in formula.curves]
    if "term" in array.dims:
        known = array["term"].values.tolist()
        others = [label for label in known if label not in curves]
        if not set(curves) <= set(known) or array.sel(term=others).any():
            raise ValueError(
                f"lam must have a value for each of the terms {curves}, and be 0 for any other; "
                f"its terms are {known}."
            )
        array = array.reindex(term=labels, fill_value=0)
    variable = array.variable * xr.Variable("term", [label in curves for label in labels])
    core = {"term": len(labels), grid.dim: variable.sizes.get(grid.dim, 1)}
    variable = variable.set_dims(
        {**{d: n for d, n in variable.sizes.items() if d in cells}, **core}
    )
    own = "xfda_term", "xfda_point"
    return Field(
        "lam", xr.Variable((*variable.dims[:-2], *own), variable.values), own, is_state=True
    )


def _contents(formula: Formula, grid: Grid, varying: bool, options: dict) -> Contents:
    along, units = Along(grid), formula.terms[0].units
    curves = ("term", along)
    entries = {
        "coef": Entry(curves, "coefficient"),
        "coef_debiased": Entry(curves, "coefficient without the ridge's shrinkage"),
        "coef_se": Entry(curves, "standard error of the coefficient"),
        "coef_df": Entry(curves, "degrees of freedom of the standard error"),
        "lam": Entry(curves if varying else ("term",), "ridge penalty"),
        "edf": Entry((along,), "effective degrees of freedom"),
        "sigma": Entry((along,), "standard deviation of the errors", units),
        "r2": Entry((along,), "share of the variance explained", "1"),
        "n_obs": Entry((along,), "number of complete cases"),
        "n_wild_values": Entry((), "number of wild values, which were taken as missing"),
        **CLUSTERS,
        **SELECTION,
        "xfda_centre": Entry(("xfda_predictor", along), "centre of the predictors"),
        "xfda_covariance": Entry(("xfda_term", "xfda_term_2", along), "covariance, if centred"),
        "xfda_neighbours": Entry((*curves, "xfda_lag"), "correlation with the points before"),
    }
    labels = {"term": formula.labels(formula.predictors)}
    return Contents("concurrent_ridge", entries, {}, labels, options)
