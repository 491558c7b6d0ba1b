"""`plafm` and `plfm`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import xarray as xr

from xfda.chunked import single_threaded_blas, solve_cells
from xfda.inputs.arguments import extra_inputs, gap_limit, is_robust, one_of, penalty, share
from xfda.inputs.arrays import Named, Source, Sources, for_each, named, with_distinct_names
from xfda.inputs.curves import PerCurve, curves_with_grids
from xfda.inputs.design import Design, build_design
from xfda.inputs.dims import Dims, as_dims
from xfda.inputs.times import Duration
from xfda.kernels import Gaussian, Kernel, Linear
from xfda.models.additive.contents import contents_of, describe_kernel
from xfda.numerics.additive.basis import curve_basis, has_value_scale, is_explicit
from xfda.numerics.additive.fitting import AdditiveProcedure, SurveyProcedure
from xfda.numerics.additive.model import AdditiveModel
from xfda.numerics.additive.tuning import Tuning
from xfda.numerics.families import FAMILIES
from xfda.numerics.screening.samples import GapRule
from xfda.results.format import build_fit, check_names
from xfda.results.outcome import report

Penalty = float | Literal["reml", "gcv", "loo"] | xr.DataArray
FamilyName = Literal["gaussian", "binomial", "poisson", "gamma"]


def plafm(
    response: xr.DataArray,
    curves: Sources,
    *,
    covariates: Sources | None = None,
    dim: PerCurve[Hashable] | None = None,
    sample_dims: Dims | None = None,
    kernel: PerCurve[Kernel] = None,
    lam: Penalty = "reml",
    intercept: bool = True,
    period: PerCurve[Duration | None] = None,
    weights: Source | None = None,
    cluster: Source | None = None,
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
    dim
        The curves' grid dim; by default the one that the response lacks.
    sample_dims
        The dims that index replicates; needed when the response has several.
    kernel
        By default, a linear plus a Gaussian kernel, tuned by REML. The paper's estimator is
        ``kernel=Gaussian(1, 1), lam="gcv", intercept=False``.
    lam
        λ, or the rule that chooses it: "reml", "gcv" or "loo".
    intercept
        Whether to fit an unpenalised constant.
    period
        The length of a cycle, for a grid that wraps around.
    weights
        Relative weights of the samples; 0 leaves one out.
    cluster
        Labels of groups of samples whose errors may be correlated.
    se
        "robust" allows for unequal variances and, when samples are dates, for serial correlation.
        "model" assumes neither, and reads the data once less.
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
    robust = is_robust(se)
    y = Named.of(response, "response")
    predictors = curves_with_grids(curves, dim, period, [*y.dims, *as_dims(sample_dims)], [y])
    beside = [y, *(item for item, _ in predictors)]
    extras = {"weights": weights, "cluster": cluster, "offset": offset, "trials": trials}
    inputs = extra_inputs(extras, beside)
    if trials is not None and family != "binomial":
        raise ValueError("trials= is for family='binomial'. Set that, or leave trials out.")
    if quantile is not None:
        inputs["quantile"] = _levels(quantile, family, beside)
    if not compute and (family != "gaussian" or quantile is not None):
        raise ValueError("compute=False is for least-squares fits. Leave it out for this model.")
    design = build_design(
        (y, None),
        [*predictors, *((item, None) for item in named(covariates, "covariate", beside))],
        sample_dims=sample_dims,
        intercept=bool(intercept),
        extras=inputs,
        robust=robust,
    )

    names = [term.name for term in design.formula.curves]
    kernels = _kernels(kernel, names)
    gaps = [gap_limit(s) for s in for_each(max_missing, names, "max_missing", 0.1)]
    options = {
        "kernels": [describe_kernel(each) for each in kernels],
        "lam": penalty(lam, ("reml", "gcv", "loo")),
        "se": se,
        "family": family if quantile is None else "quantile",
        "quantile": None if quantile is None else inputs["quantile"].array.values.tolist(),
        "max_missing": gaps,
    }
    with single_threaded_blas():
        procedure = _procedure(design, kernels, options)
    contents = contents_of(design.formula, procedure.model, options)
    check_names(design, contents)
    arrays = solve_cells(design.table, procedure, lazy=not compute, skip_masked=True)
    if compute:
        report(design, arrays, design.formula.labels(design.formula.covariates))
    return build_fit(design, contents, arrays)


def plfm(
    response: xr.DataArray,
    curves: Sources,
    *,
    covariates: Sources | None = None,
    dim: PerCurve[Hashable] | None = None,
    sample_dims: Dims | None = None,
    kernel: PerCurve[Linear | None] = None,
    lam: Penalty = "reml",
    intercept: bool = True,
    period: PerCurve[Duration | None] = None,
    weights: Source | None = None,
    cluster: Source | None = None,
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


def _kernels(kernel: PerCurve[Kernel], names: Sequence[str]) -> tuple[Kernel, ...]:
    kernels = tuple(for_each(kernel, names, "kernel"))
    if not all(each is None or isinstance(each, Gaussian | Linear) for each in kernels):
        raise TypeError(
            f"kernel must be xfda.kernels.Gaussian(...), xfda.kernels.Linear(...) or None; got "
            f"{kernel!r}."
        )
    return kernels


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


def _procedure(design: Design, kernels: tuple[Kernel, ...], options: dict) -> AdditiveProcedure:
    formula, table = design.formula, design.table
    rules = tuple(
        GapRule(grid.domain, gap, trust_all=is_explicit(kernel))
        for grid, gap, kernel in zip(formula.grids, options["max_missing"], kernels, strict=True)
    )
    survey, ranges = None, [0.0] * len(kernels)
    if any(map(has_value_scale, kernels)):
        survey = solve_cells(table, SurveyProcedure(rules))
        ranges = [float(np.diff(survey[f"limits_{i}"]).max()) for i in range(len(kernels))]
    bases = tuple(
        curve_basis(kernel, rule.domain, term.name, intercept=formula.intercept, value_range=span)
        for kernel, rule, term, span in zip(kernels, rules, formula.curves, ranges, strict=True)
    )
    family = FAMILIES[options["family"]]
    procedure = AdditiveProcedure(
        AdditiveModel(bases, rules, formula.n_covariates, formula.intercept, family),
        kernels,
        Tuning(
            options["lam"],
            tune_kernel=not all(map(is_explicit, kernels)),
            known_dispersion=family.name == "binomial" and "trials" not in formula.extras,
        ),
        robust=options["se"] == "robust",
        clustered=design.clustered,
        n_samples=table.n_samples,
        response_name=formula.terms[0].name,
    )
    if survey is None or table.cells:
        return procedure
    return replace(procedure, survey={name: values[None] for name, values in survey.items()})
