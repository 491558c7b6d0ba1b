"""`plafm` and `plfm`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from xfda.chunked import Table, apply_to_chunks, solve_cells
from xfda.inputs.arguments import Cluster, extra_inputs, one_of, penalty, share
from xfda.inputs.arrays import Named, Source, Sources, for_each, named, with_distinct_names
from xfda.inputs.curves import PerCurve, curves_with_grids
from xfda.inputs.declarations import Covariates, Request, declared
from xfda.inputs.dims import Dims, as_dims
from xfda.inputs.frame import Formula, Frame, Input
from xfda.inputs.maps import Period
from xfda.inputs.new_data import NewData
from xfda.inputs.series import Lags
from xfda.inputs.watching import guarded
from xfda.kernels import Kernel, Linear
from xfda.models import pooling, sparse_curves
from xfda.models.curve_effects import CurveEffect
from xfda.models.effects import evaluated
from xfda.models.regression import Regression, design_of
from xfda.numerics.additive import prediction
from xfda.numerics.additive.fitting import AdditiveModel, ValueRanges
from xfda.numerics.additive.sparse import CalibratedModel
from xfda.numerics.bases.curves import MAX_FEATURES, has_value_scale
from xfda.numerics.blocks import Array
from xfda.numerics.families import FAMILIES
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.surfaces import Interval
from xfda.numerics.pooling.fitting import PooledModel
from xfda.results.format import Contents, Fit
from xfda.results.labels import Along, Entry
from xfda.results.summary import penalty_used, typical
from xfda.warning import warn

Penalty = float | Literal["reml", "gcv", "loo"] | xr.DataArray
FamilyName = Literal["gaussian", "binomial", "poisson", "gamma"]

FEW_EACH = 10
"""Below this many samples for each fixed effect, a logit's incidental-parameter bias passes 10%."""


def plafm(
    response: xr.DataArray,
    curves: Sources,
    *,
    covariates: Covariates | None = None,
    dim: PerCurve[Dims] | None = None,
    lags: PerCurve[Lags | None] = None,
    sample_dims: Dims | None = None,
    pool: Dims | None = None,
    kernel: PerCurve[Kernel] = None,
    lam: Penalty = "reml",
    intercept: bool = True,
    period: PerCurve[Period] = None,
    grid_weights: PerCurve[Source | None] = None,
    by: PerCurve[Source | None] = None,
    weights: Source | None = None,
    cluster: Cluster | None = None,
    se: Literal["robust", "model"] = "robust",
    family: FamilyName = "gaussian",
    offset: Source | None = None,
    trials: Source | None = None,
    quantile: float | Sequence[float] | None = None,
    max_missing: PerCurve[float] = 0.1,
    compute: bool = True,
) -> xr.Dataset:
    """Fit the partially linear additive functional model, y = ∫ F(t, X(t)) dt + Z′θ + ε.

    The estimate minimises (1/n) Σ w (y − ŷ)² + λ‖F‖², the norm being the kernel's (Liu, Lu, Lian,
    Liu and Zhu, doi:10.5705/ss.202020.0418). Other families put their deviance in place of the
    squares. Every dim that is neither a grid nor in `sample_dims` gets a separate fit.

    Parameters
    ----------
    response
        One number for each sample.
    curves
        One or several curves, each on its own grid.
    covariates
        Numeric, boolean or categorical scalars Z, or names of coordinates. They are not penalised.
        Also `xfda.terms`: ``Smooth("rain")``, ``Fixed("county")`` or ``Random("subject")``.
    dim
        The curves' grid dim; by default the one that the response lacks. With `lags`, time.
        A list of two makes them maps, weighted by area if these are a latitude and a longitude.
    lags
        (first, last), in steps or as durations. The predictor is then a series along `dim`, and
        each sample's curve is its own past, on a new dim `lag`. The lags' effects are summed.
    sample_dims
        The dims that index replicates; needed when the response has several.
    pool
        Cell dims whose cells share strength: each cell's effect is a common one plus a shrunken
        departure. Intercepts and unpenalised covariates stay each cell's own. Least squares only.
    kernel
        By default, a linear plus a Gaussian kernel with tuned scales. The paper's estimator is
        ``kernel=Gaussian(1, 1), lam="gcv", intercept=False``.
    lam
        λ, or the rule that chooses it: "reml", "gcv" or "loo".
    intercept
        Whether to fit an unpenalised constant.
    period
        The length of a cycle, for a grid that wraps around; for a map, one for each dim. A global
        longitude needs none.
    grid_weights
        Weights w that make a curve's term Σ w·F(t, X(t)), in place of the integral. ``"sum"`` is
        1 at each point. They may vary with sample or cell; where they are 0, the curve may be NaN.
    by
        A category gives the curve an effect for each level, as a common one plus shrunken
        departures. A number multiplies a second effect. It also becomes a covariate.
    weights
        Relative weights of the samples; 0 leaves one out.
    cluster
        Labels of groups of samples whose errors may be correlated.
        A list of two gives two-way clusters, and `Conley` correlation that fades with distance.
    se
        "robust" allows for unequal variances, and for correlation along dates or a panel's dims,
        in the tuning too. "model" allows for neither, and reads the data once less.
    family
        "binomial" has a logit link; "poisson" and "gamma" have a log link.
    offset
        Added to the linear predictor: the log of the exposure, for counts.
    trials
        For "binomial", the number of trials of which the response counts the successes.
    quantile
        Fit this quantile of the response instead of its mean. A list adds a dim `quantile`.
    max_missing
        A curve that lacks at most this share of its domain is filled; any other is dropped.
    compute
        False leaves a least-squares fit lazy, for results over more cells than memory holds.

    Returns
    -------
    Dataset
        The fit, for `predict`, `effect`, `summary` and the rest. It can be saved as it is.

    Examples
    --------
    >>> import xfda
    >>> meat = xfda.datasets.load_tecator()
    >>> fit = xfda.plafm(meat.fat, meat.absorbance, covariates=meat.protein)
    >>> fit.term.values.tolist()
    ['intercept', 'protein']
    >>> bool(fit.r2 > 0.95)
    True
    """
    one_of(family, get_args(FamilyName), "family")
    y = Named.of(response, "response")
    samples = as_dims(sample_dims)
    inputs = curves_with_grids(
        curves, dim, period, [*y.dims, *samples], [y], lags, samples or y.dims
    )
    beside, names = [y, *(each.item for each in inputs)], [each.item.name for each in inputs]
    settings = zip(
        inputs,
        for_each(kernel, names, "kernel"),
        for_each(max_missing, names, "max_missing", 0.1),
        for_each(grid_weights, names, "grid_weights"),
        for_each(by, names, "by"),
        strict=True,
    )
    effects = [CurveEffect.of(*each, beside) for each in settings]
    extras = {"weights": weights, "cluster": cluster, "offset": offset, "trials": trials}
    given = extra_inputs(extras, beside)
    if trials is not None and family != "binomial":
        raise ValueError("trials= is for family='binomial'. Set that, or leave trials out.")
    if quantile is not None:
        given["quantile"] = _levels(quantile, family, beside)
    if not compute and (family != "gaussian" or quantile is not None):
        raise ValueError("compute=False is for least-squares fits. Leave it out for this model.")
    options = {
        "lam": penalty(lam, ("reml", "gcv", "loo")),
        "se": se,
        "family": family if quantile is None else "quantile",
        "quantile": None if quantile is None else given["quantile"].array.values.tolist(),
    }
    options |= pooling.pool_option(pool, str(options["family"]))
    terms = [*effects, *declared(covariates, beside)]
    request = Request(Input(y), terms, sample_dims, bool(intercept), given, options)
    return Additive.estimate(request, compute)


def plfm(
    response: xr.DataArray,
    curves: Sources,
    *,
    covariates: Covariates | None = None,
    dim: PerCurve[Dims] | None = None,
    lags: PerCurve[Lags | None] = None,
    sample_dims: Dims | None = None,
    pool: Dims | None = None,
    kernel: PerCurve[Linear | None] = None,
    lam: Penalty = "reml",
    intercept: bool = True,
    period: PerCurve[Period] = None,
    grid_weights: PerCurve[Source | None] = None,
    by: PerCurve[Source | None] = None,
    weights: Source | None = None,
    cluster: Cluster | None = None,
    se: Literal["robust", "model"] = "robust",
    family: FamilyName = "gaussian",
    offset: Source | None = None,
    trials: Source | None = None,
    quantile: float | Sequence[float] | None = None,
    max_missing: PerCurve[float] = 0.1,
    compute: bool = True,
) -> xr.Dataset:
    """Fit the partially linear functional model, y = ∫ β(t) X(t) dt + Z′θ + ε.

    This is `plafm` with the kernel `Linear`, and has the same arguments; `slope` returns β.
    Sparse curves, of which over half would be dropped for their gaps, enter as their conditional
    expectations.

    Examples
    --------
    >>> import xfda
    >>> meat = xfda.datasets.load_tecator()
    >>> xfda.slope(xfda.plfm(meat.fat, meat.absorbance)).slope.dims
    ('wavelength',)
    """
    options = dict(locals())
    names = [item.name for item in with_distinct_names(named(curves, "curve"))]
    kernels = [Linear() if each is None else each for each in for_each(kernel, names, "kernel")]
    if not all(isinstance(each, Linear) for each in kernels):
        raise ValueError("plfm takes only kernels.Linear. For another kernel, call plafm.")
    options["kernel"] = dict(zip(names, kernels, strict=True))
    return plafm(**options)


def _levels(quantile: float | Sequence[float], family: str, inputs: Sequence[Named]) -> Named:
    """The levels as an input of their own, so that each is fitted as a cell."""
    if family != "gaussian":
        raise ValueError("quantile= fits a quantile of any numeric response. Leave family= out.")
    levels = [share(level, "quantile") for level in np.atleast_1d(quantile).tolist()]
    if np.ndim(quantile) == 0:
        return Named("quantile", xr.DataArray(levels[0]), None)
    if not levels or len(set(levels)) < len(levels):
        raise ValueError(f"quantile must list one or more distinct levels; got {levels}.")
    if any("quantile" in item.dims for item in inputs):
        raise ValueError("The dim 'quantile' has a name that the fit uses itself. Rename it.")
    return Named("quantile", xr.DataArray(levels, {"quantile": levels}, "quantile"), None)


class Additive(Regression):
    model: AdditiveModel
    most_features, most_columns = 300, MAX_FEATURES
    _predict = staticmethod(prediction.predict)
    _predict_interval = staticmethod(prediction.predict_interval)
    linearised = staticmethod(prediction.linearised)
    evaluate = staticmethod(prediction.evaluate)
    variance_of_rows = staticmethod(prediction.variance_of_rows)

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        self.formula = sparse_curves.with_visits(self.formula, fit.options.get("sparse", ()))

    @classmethod
    def model_of(
        cls, formula: Formula, options: Mapping[str, Any], n_samples: int, dependence: Dependence
    ) -> AdditiveModel:
        design, family = design_of(formula, options), FAMILIES[options["family"]]
        trials, name = "trials" in formula.extras, formula.variables[0].name
        kind: Callable[..., AdditiveModel] = AdditiveModel
        if options.get("pool"):
            kind = partial(PooledModel, pool=options["pool"])
        elif options.get("sparse"):
            kind = partial(CalibratedModel, named=options["sparse"])
        return kind(design, dependence, family, options["lam"], trials, n_samples, name)

    @classmethod
    def estimate(cls, request: Request, compute: bool = True, errors: bool = True) -> xr.Dataset:
        try:
            fit, pool = super().estimate(request, compute, errors), request.options.get("pool")
        except sparse_curves.SparseCurvesError as found:
            options = {**request.options, "sparse": found.args}
            return super().estimate(replace(request, options=options), compute, errors)
        return pooling.stored_once(fit, pool) if pool else fit

    @classmethod
    def solved(cls, table: Table, model: AdditiveModel, *, lazy: bool) -> dict[str, Any]:
        if isinstance(model, PooledModel):
            return pooling.solve_pools(table, model, lazy)
        if lazy:
            return super().solved(table, model, lazy=True)
        found = sparse_curves.solved(table, model)
        binary = model.family.known_dispersion(model.has_trials) and model.design.groups.fixed
        if binary and found["n_obs"].sum() < FEW_EACH * found["n_absorbed"].sum():
            warn(
                f"There are fewer than {FEW_EACH} binary responses for each fixed effect, which "
                "inflates all coefficients: by about 1/(T − 1) with T for each. Use Random."
            )
        return found

    @classmethod
    def prepared(
        cls, frame: Frame, model: AdditiveModel, given: Any
    ) -> tuple[Frame, AdditiveModel]:
        """A kernel with a given value scale needs a basis that covers the range of the values."""
        if model.design.groups.random and model.family.name == "quantile":
            raise ValueError(
                "A quantile has no likelihood from which to estimate a Random term's variance. Use "
                "Fixed where levels have many samples, and otherwise cluster=."
            )
        ranges = any(has_value_scale(getattr(term, "kernel", None)) for term in model.design.terms)
        if isinstance(model, PooledModel):
            return pooling.prepared(frame, model, ranges=ranges)
        if ranges:
            first = ValueRanges(model, keep=not frame.table.cells)
            found = solve_cells(frame.table, guarded(frame.table, first, model.design.is_exact))
            model = model.covering(found["ranges"], found["measured"].flat[0])
        return frame, model

    @classmethod
    def contents(
        cls, formula: Formula, model: AdditiveModel, options: Mapping[str, Any]
    ) -> Contents:
        contents = super().contents(formula, model, options)
        entries, labels = dict(contents.entries), contents.labels
        if not model.family.least_squares:
            entries["sigma"] = Entry((), "square root of the dispersion")
        curves = model.curve_terms
        name = "plfm" if all(isinstance(term.kernel, Linear) for term in curves) else "plafm"
        return Contents(name, entries, {**labels, "term_2": labels["term"]}, contents.options)

    @property
    def link(self) -> str:
        return self.model.family.link

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (1 + self.model.design.n_columns,)

    @property
    def link_units(self) -> str | None:
        return self.response.units if self.link == "identity" else "1"

    @property
    def levels(self) -> float | list[float] | None:
        """The quantile levels, of which the user may have selected some."""
        levels = self.fit.options["quantile"]
        return self.fit.dataset["quantile"].values.tolist() if isinstance(levels, tuple) else levels

    def predict(
        self, new: NewData, *, residuals: bool = False, interval: tuple[float, str] | None = None
    ) -> xr.Dataset:
        if interval and interval[1] == "observation":
            self.model.family.check_interval()
        found = super().predict(new, residuals=residuals, interval=interval)
        return _without_crossing(found, descending=residuals)

    def extrapolation(self, new: NewData) -> xr.DataArray:
        variables, design = self.formula.variables[1:], self.model.design
        given_all = isinstance(new, list | tuple) and len(new) == len(variables)
        if not (given_all or isinstance(self.model, CalibratedModel)):
            variables = [each for each in variables if each.grid]
        names = [each.name for each in (*variables, *self.kept.values())]
        model = replace(self.model, design=replace(design, names=tuple(names)))
        function = partial(prediction.extrapolation, model)
        entry = Entry((), "share of the curve outside the range of the training curves", "1")
        state = model.curve_state
        roles = [("predictor", each) for each in variables]
        found = self.apply(new, roles, state, function, {"extrapolation": entry}, compare=False)
        return found["extrapolation"]

    def slope(self, curve: str | None, interval: Interval | None) -> xr.Dataset:
        number = self.curve_number(curve)
        variable = self.formula.variable(self.model.design.terms[number].name)
        assert variable.grid is not None
        per = variable.units, self.weight_units(number)
        return evaluated(self, number, "slope", (Along(variable.grid),), per, None, interval)

    def facts(self) -> dict[str, str]:
        facts, family = {}, self.model.family
        if self.levels is not None:
            facts["quantile"] = str(self.levels)
        elif not family.least_squares:
            facts["family"] = f"{family.name}, {family.link} link"
        curves = self.model.curve_terms
        kernels = [str(term.kernel or "linear + Gaussian, tuned") for term in curves]
        facts |= {"kernel": "; ".join(dict.fromkeys(kernels)), "lam": penalty_used(self.fit)}
        if sparse := self.fit.options.get("sparse"):
            facts["sparse curves"] = f"{', '.join(sparse)}, as conditional expectations"
        if pool := self.fit.options.get("pool"):
            size = typical(self.fit, "departure_sd")
            facts["pooled"] = f"along {', '.join(pool)}; departures' sd {size}"
        shown = ["sigma" if family.least_squares else "dispersion", "r2"] * (self.levels is None)
        return facts | {name: typical(self.fit, name) for name in ("edf", *shown)}

    def request(self, data: Mapping[str, xr.DataArray], weights: xr.DataArray) -> Request:
        request = super().request(data, weights)
        if pool := request.options.get("pool"):
            # The user may have selected one cell along some of them.
            left = tuple(dim for dim in pool if any(dim in each.dims for each in data.values()))
            request = replace(request, options={**request.options, "pool": left})
        if self.levels is None:
            return request
        extras = {**request.extras, "quantile": _levels(self.levels, "gaussian", [])}
        options = {**request.options, "quantile": self.levels}
        return replace(request, extras=extras, options=options)


def _without_crossing(found: xr.Dataset, *, descending: bool) -> xr.Dataset:
    """Sort the quantiles of each sample, which never moves them further from the true ones."""
    if "quantile" not in found.dims:
        return found
    rank = found["quantile"].values.argsort().argsort()
    sort = partial(_sorted, rank.max() - rank if descending else rank)

    def ordered(variable: xr.Variable) -> xr.Variable:
        sizes: dict[Hashable, int] = {"quantile": len(rank)}
        new = apply_to_chunks(sort, variable, dtype=float, core_dims=list(sizes), new_sizes=sizes)
        return new.transpose(*variable.dims)

    return found.copy(data={name: ordered(each.variable).data for name, each in found.items()})


def _sorted(rank: Array, values: Array) -> Array:
    return np.sort(values)[..., rank]
