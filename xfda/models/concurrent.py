"""`concurrent_ridge`."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import xarray as xr

from xfda.chunked import Field, Procedure, Table
from xfda.inputs.arguments import Cluster, extra_inputs, one_of
from xfda.inputs.arrays import Named, Source, aligned
from xfda.inputs.declarations import Covariates, Curve, Plain, Request, declared
from xfda.inputs.dims import Dims, as_dims, grid_or_map
from xfda.inputs.frame import Formula, Frame, Input
from xfda.inputs.grids import Grid
from xfda.inputs.maps import Period, grid_of, spread
from xfda.inputs.watching import guarded
from xfda.models.coefficients import coefficient_limits
from xfda.models.regression import Regression, design_of
from xfda.numerics.concurrent import prediction
from xfda.numerics.concurrent.fitting import ConcurrentModel
from xfda.numerics.concurrent.turns import OPEN_VALUES, Turns, values_of_a_cluster
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.surfaces import Interval
from xfda.results.labels import Along, Entry, divide_units
from xfda.results.summary import typical

Ridge = float | xr.DataArray | Literal["gcv", "loo", "pointwise"]

MOST_PRODUCTS = 20_000_000
MOST_JOINT_PRODUCTS = 5_000_000
"""Of columns² × grid points, for a fit at each point and for one of all points together. Either
then takes about 3 GB."""

MOST_SMOOTH_COLUMNS = 300
"""Sparse curves have ten unknowns for each, in one dense system."""


def concurrent_ridge(
    response: xr.DataArray,
    predictors: Covariates,
    *,
    dim: Dims | None = None,
    sample_dims: Dims | None = None,
    lam: Ridge = "gcv",
    intercept: bool = True,
    smooth: bool = False,
    gls: bool = False,
    period: Period = None,
    weights: Source | None = None,
    cluster: Cluster | None = None,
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
        coefficient curves. Also `xfda.terms`: a ``Smooth`` of a scalar is a surface over the grid.
    dim
        The grid dim; by default the one that `sample_dims` leaves. A list of two makes the
        curves maps, which take neither `smooth` nor `gls`.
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
        A list of two gives two-way clusters, and `Conley` correlation that fades with distance.
    se
        "robust" allows for unequal variances and for correlation along dates or a panel's dims.
        Tuning allows for the same dependence. "model" assumes neither, and reads the data less.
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
    y = Named.of(response, "response")
    grid = grid_of(y, grid_or_map(y, dim, as_dims(sample_dims)), period)
    if len(grid.dims) > 1 and (smooth or gls):
        raise ValueError(
            f"smooth and gls follow one dim, and the grid has {list(grid.dims)}. Leave them out, "
            "or name one dim, so that each line of the map is a cell."
        )
    terms, beside = declared(predictors, [y]), [y]
    if not terms:
        raise ValueError("There are no predictors. Pass at least one DataArray.")
    for number, term in enumerate(terms):
        if type(term) is Plain and isinstance(item := term.inputs[0], Named):
            beside.append(item)
            on_grid = set(grid.dims) & set(item.dims)
            terms[number] = Curve(term.x, grid.dim, grid.period) if on_grid else term
    rule = lam if isinstance(lam, str) else None
    if rule is not None:
        one_of(lam, ("gcv", "loo", "pointwise"), "lam, unless it is a number or a DataArray,")
    varying = rule == "pointwise" or bool(set(grid.dims) & set(getattr(lam, "dims", ())))
    options = {"lam": rule, "varying": varying, "smooth": bool(smooth), "gls": bool(gls), "se": se}
    extras = extra_inputs({"weights": weights, "cluster": cluster}, beside)
    request = Request(Input(y, grid), terms, sample_dims, bool(intercept), extras, options, lam)
    return Concurrent.estimate(request, compute)


class Concurrent(Regression):
    model: ConcurrentModel
    name, centre, most_features = "concurrent_ridge", "coef_debiased", 60
    _predict = staticmethod(prediction.predict)
    _predict_interval = staticmethod(prediction.predict_interval)
    linearised = staticmethod(prediction.linearised)
    evaluate = staticmethod(prediction.evaluate)
    variance_of_rows = staticmethod(prediction.variance_of_rows)

    @classmethod
    def model_of(
        cls, formula: Formula, options: Mapping[str, Any], n_samples: int, dependence: Dependence
    ) -> ConcurrentModel:
        curves = tuple(each.name for each in formula.curves)
        settings = (options[name] for name in ("lam", "varying", "smooth", "gls"))
        design, domain = design_of(formula, options), formula.grids[0].domain
        return ConcurrentModel(design, dependence, domain, curves, *settings)

    @classmethod
    def guarded(cls, table: Table, model: ConcurrentModel) -> Procedure:
        """A given penalty asks for the paper's formula."""
        return guarded(table, model, exact=model.rule is None, pointwise=True)

    @classmethod
    def prepared(
        cls, frame: Frame, model: ConcurrentModel, given: Any
    ) -> tuple[Frame, ConcurrentModel]:
        _check_size(model)
        if model.rule is None:
            table = frame.table.with_fields(_given_penalties(given, frame, frame.formula.grids[0]))
            frame = replace(frame, table=table)
        return frame, replace(model, turns=_turns(frame.table, model))

    @classmethod
    def solved(cls, table: Table, model: ConcurrentModel, *, lazy: bool) -> dict[str, Any]:
        # A pass spreads each scalar's columns over the grid.
        added = (model.design.n_columns - len(model.curves)) * len(model.domain.points)
        return super().solved(replace(table, derived=table.derived + added), model, lazy=lazy)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return len(self.model.domain.points), self.model.design.n_columns

    def slope(self, curve: str | None, interval: Interval | None) -> xr.Dataset:
        variable = self.formula.variable(self.model.design.terms[self.curve_number(curve)].name)
        if interval is not None:
            return coefficient_limits(self, interval).sel(term=variable.name, drop=True)
        row, found = (
            self.model.design.labels.index(variable.name),
            self.fit.arrays("coef", "coef_se"),
        )
        axes, units = (Along(self.formula.grids[0]),), divide_units(self.link_units, variable.units)
        entries = {
            "slope": Entry(axes, f"slope of {variable.name}", units),
            "slope_se": Entry(axes, f"standard error of the slope of {variable.name}", units),
        }
        arrays = (np.array(values[:, row]) for values in found.values())
        return self.fit.label(entries, dict(zip(entries, arrays, strict=True)))

    def facts(self) -> dict[str, str]:
        model = self.model
        ridge = "ridge, as given" if model.rule is None else f"ridge, by {model.rule}"
        penalties = [ridge] * bool((self.fit.dataset["lam"] > 0).any())
        penalties += ["smoothness, by REML"] * model.smooth
        penalties += ["smooth terms, by REML"] * bool(model.design.prior.blocks)
        facts = {"penalty": "; ".join(penalties) or "none"}
        if model.gls:
            facts["weighting"] = "by the errors' correlation along the grid"
        return facts | {name: typical(self.fit, name) for name in ("edf", "sigma", "r2")}

    def request(self, data: Mapping[str, xr.DataArray], weights: xr.DataArray) -> Request:
        return replace(super().request(data, weights), given=self.fit.dataset["lam"])


def _check_size(model: ConcurrentModel) -> None:
    columns, points = sum(model.groups), len(model.domain.points)
    limit, remedy = MOST_PRODUCTS, ""
    if model.smooth or model.gls:
        # A ring's band is 5 blocks wide, and not 3.
        limit = MOST_JOINT_PRODUCTS * 3 // 5 if model.domain.periodic else MOST_JOINT_PRODUCTS
        remedy = " Without smooth and gls the limit is higher."
    if columns**2 * points > limit:
        raise ValueError(
            f"{columns:,} coefficient curves on {points:,} grid points are too many: the square of "
            f"the first times the second is {columns**2 * points:,}, and the limit is {limit:,}. "
            f"Give a category of many levels as Fixed, or coarsen the grid.{remedy}"
        )
    if model.smooth and columns > MOST_SMOOTH_COLUMNS:
        raise ValueError(
            f"smooth=True takes at most {MOST_SMOOTH_COLUMNS} coefficient curves, and this model "
            f"has {columns:,}. Give a category of many levels as Fixed, or choose smaller bases."
        )


def _turns(table: Table, model: ConcurrentModel) -> Turns:
    """For the grouping that has the most clusters."""
    if not (counts := model.dependence.summed):
        return Turns()
    role = f"cluster_{max(counts, key=counts.__getitem__)}"
    values = values_of_a_cluster(max(counts.values()), sum(model.groups), len(model.domain.points))
    if max(counts.values()) * values <= OPEN_VALUES:
        return Turns()
    (labels,) = (field.variable for field in table.fields if field.role == role)
    return Turns.of(role, labels.set_dims(table.samples).values.ravel(), values)


def _given_penalties(lam: float | xr.DataArray, frame: Frame, grid: Grid) -> Field:
    """λ for each curve and grid point (or for all points at once), as state of the cells."""
    formula, cells = frame.formula, frame.table.cells
    # A fit's own lam is NaN in the cells that it could not fit.
    lam = lam.compute().fillna(0) if isinstance(lam, xr.DataArray) else lam
    if not isinstance(lam, Real | xr.DataArray) or not np.all(np.isfinite(lam) & (lam >= 0)):
        raise ValueError(f"lam must be 0 or more, or the name of a rule; got {lam!r}.")
    given = Named("lam", xr.DataArray(lam).astype(float), None)
    if stray := set(given.dims) - {"term", *grid.dims, *cells}:
        raise ValueError(
            f"lam may vary over 'term', {grid.dim!r} and cells, but not {list(stray)}."
        )
    array = aligned([Named("the data", frame.cell_labels(), None), given], cells)[1].array
    if varying := set(grid.dims) & set(array.dims):
        given = spread(replace(given, array=array), grid)
        Curve("lam", grid.dim, None).input("x", given, Input(replace(given, name="the data"), grid))
        array = given.array.isel({axis.dim: axis.order for axis in grid.seen_in(given).axes})
    curves = [term.name for term in formula.curves]
    if "term" in array.dims:
        known = array["term"].values.tolist()
        others = [label for label in known if label not in curves]
        if not set(curves) <= set(known) or array.sel(term=others).any():
            raise ValueError(
                f"lam must have a value for each of the terms {curves}, and be 0 for any other; "
                f"its terms are {known}."
            )
        array = array.sel(term=curves)
    variable = array.variable
    outer = {dim: size for dim, size in variable.sizes.items() if dim in cells}
    points = {axis.dim: axis.size if varying else 1 for axis in grid.axes}
    values = variable.set_dims({**outer, "term": len(curves), **points}).values
    own = "xfda_term", "xfda_point"
    return Field(
        "lam",
        xr.Variable((*outer, *own), values.reshape(*outer.values(), len(curves), -1)),
        own,
        is_state=True,
    )
