"""What a `function_on_function` fit holds, and the model built from its description."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from xfda.inputs.design import Formula
from xfda.inputs.grids import Grid
from xfda.models.function_on_function.lags import LAG, window_of
from xfda.numerics.bases.grid import GridBasis
from xfda.numerics.blocks import Array
from xfda.numerics.function_on_function.integrals import Whole
from xfda.numerics.function_on_function.model import CurveModel
from xfda.numerics.screening.samples import GapRule
from xfda.results.format import CLUSTERS, SCREENING, SELECTION, Contents, Fit
from xfda.results.labels import Along, Entry


def curves_then_response(formula: Formula) -> list[Grid]:
    """The grids, in the order of the fit's options and numbered variables."""
    return [*formula.grids[1:], formula.grids[0]]


def slope_dim(grid: Grid, response: Grid, stationary: bool) -> Hashable:
    """The name of a slope's s axis."""
    if stationary:
        return LAG
    return f"{grid.dim}_2" if grid.dim == response.dim else grid.dim


def build_model(
    formula: Formula, options: Mapping[str, Any], bases: Sequence[GridBasis]
) -> CurveModel:
    *curves, response = grids = curves_then_response(formula)
    integrals = tuple(
        Whole(grid.domain, basis) if span is None else window_of(span, grid, response, basis)
        for grid, span, basis in zip(curves, options["spans"], bases, strict=False)
    )
    gaps = zip(grids, options["max_missing"], strict=True)
    return CurveModel(
        integrals=integrals,
        domain=response.domain,
        basis=bases[-1],
        stationary=options["stationary"],
        rules=tuple(GapRule(grid.domain, gap) for grid, gap in gaps),
        n_covariates=formula.n_covariates,
        intercept=formula.intercept,
    )


def model_of(fit: Fit) -> CurveModel:
    bases = [
        GridBasis(fit.shared(f"xfda_basis_{i}"), fit.shared(f"xfda_basis_priors_{i}"))
        for i in range(len(fit.formula.grids))
    ]
    return build_model(fit.formula, fit.options, bases)


def contents_of(
    formula: Formula, options: Mapping[str, Any], bases: Sequence[GridBasis]
) -> Contents:
    along = Along(formula.grids[0])
    curves = ("term", along)
    entries = {
        "coef": Entry(curves, "coefficient"),
        "coef_se": Entry(curves, "standard error of the coefficient"),
        "coef_df": Entry(curves, "degrees of freedom of the standard error"),
        "p_effect": Entry(("curve_term",), "p-value of the test for any effect"),
        "lam": Entry((), "penalty"),
        "edf": Entry((), "effective degrees of freedom of the slopes"),
        "sigma": Entry((along,), "standard deviation of the errors", formula.terms[0].units),
        "r2": Entry((along,), "share of the variance explained", "1"),
        **CLUSTERS,
        **SCREENING,
        **SELECTION,
        "xfda_df": Entry((), "degrees of freedom of the slopes' errors"),
        "xfda_residual_df": Entry((), "degrees of freedom of sigma"),
        "xfda_neighbours": Entry((*curves, "xfda_lag"), "correlation with the points before"),
        "xfda_coefficients": Entry(("xfda_column",), "coefficients of the slopes"),
        "xfda_covariance": Entry(("xfda_column", "xfda_column_2"), "their covariance"),
        "xfda_fixed_covariance": Entry(
            (along, "xfda_term", "xfda_term_2"), "covariance, if centred"
        ),
        "xfda_centre": Entry(("xfda_covariate",), "centre of the covariates"),
        "xfda_loadings": Entry(("xfda_term", "xfda_score"), "scores regressed on covariates"),
    }
    shared: dict[str, tuple[Entry, Array]] = {}
    spans = [*options["spans"], None]
    for i, (grid, basis) in enumerate(zip(curves_then_response(formula), bases, strict=True)):
        entries[f"xfda_mean_curve_{i}"] = Entry((Along(grid),), "mean of the training curves")
        axis, rank = Along(grid) if spans[i] is None else "xfda_lag_step", f"xfda_rank_{i}"
        priors = Entry((f"xfda_grid_scale_{i}", rank, f"{rank}_2"), "grid priors")
        shared[f"xfda_basis_{i}"] = Entry((axis, rank), "grid basis"), basis.functions
        shared[f"xfda_basis_priors_{i}"] = priors, basis.priors
    labels = {
        "term": formula.labels(formula.covariates),
        "curve_term": [term.name for term in formula.curves],
    }
    return Contents("function_on_function", entries, shared, labels, options)
