"""What an additive fit holds, and the model rebuilt from it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from xfda import kernels
from xfda.inputs.design import Formula
from xfda.numerics.additive.basis import CurveBasis, Part
from xfda.numerics.additive.model import AdditiveModel
from xfda.numerics.bases import values as value_bases
from xfda.numerics.bases.grid import GridBasis
from xfda.numerics.blocks import Array
from xfda.numerics.families import FAMILIES
from xfda.numerics.screening.samples import GapRule
from xfda.results.format import CLUSTERS, SCREENING, SELECTION, Contents, Fit
from xfda.results.labels import Along, Entry


def describe_kernel(kernel: kernels.Kernel) -> dict[str, Any] | None:
    return None if kernel is None else _describe(kernel)


def kernels_of(fit: Fit) -> list[kernels.Kernel]:
    return [described and _revive(kernels, described) for described in fit.options["kernels"]]


def levels_of(fit: Fit) -> float | list[float] | None:
    """The quantile levels, of which the user may have selected some."""
    levels = fit.options["quantile"]
    return fit.dataset["quantile"].values.tolist() if isinstance(levels, list) else levels


def _describe(instance: Any) -> dict[str, Any]:
    return {"kind": type(instance).__name__, **asdict(instance)}


def _revive(module: Any, described: Mapping[str, Any]) -> Any:
    fields = dict(described)
    return getattr(module, fields.pop("kind"))(**fields)


def contents_of(formula: Formula, model: AdditiveModel, options: Mapping[str, Any]) -> Contents:
    units = formula.terms[0].units if model.family.name == "gaussian" else None
    entries = {
        "coef": Entry(("term",), "coefficient"),
        "coef_se": Entry(("term",), "standard error of the coefficient"),
        "coef_cov": Entry(("term", "term_2"), "covariance of the coefficients"),
        "coef_df": Entry(("term",), "degrees of freedom of the standard error"),
        "p_effect": Entry(("curve_term",), "p-value of the test for any effect"),
        "p_nonlinear": Entry(("curve_term",), "p-value of the test for a nonlinear effect"),
        "lam": Entry((), "penalty"),
        "edf": Entry((), "effective degrees of freedom"),
        "sigma": Entry((), "standard deviation of the errors", units),
        "r2": Entry((), "share of the variance explained", "1"),
        **CLUSTERS,
        **SCREENING,
        **SELECTION,
        "xfda_df": Entry((), "degrees of freedom of the curves' errors"),
        "xfda_coefficients": Entry(("xfda_column",), "coefficients of [1, covariates, features]"),
        "xfda_prior_weights": Entry(("xfda_candidate",), "prior variance of each candidate kernel"),
        "xfda_loadings": Entry(("xfda_fixed", "xfda_feature"), "features regressed on covariates"),
        "xfda_vectors": Entry(("xfda_column", "xfda_direction"), "update to the prior: vectors"),
        "xfda_values": Entry(("xfda_direction",), "update to the prior: values"),
    }
    if model.family.name != "gaussian":
        entries["sigma"] = Entry((), "square root of the dispersion")
        entries["dispersion"] = Entry((), "dispersion")
    if model.family.name == "quantile":
        entries["bandwidth"] = Entry((), "smoothing of the check loss", formula.terms[0].units)
    shared: dict[str, tuple[Entry, Array]] = {}
    for i, (grid, basis) in enumerate(zip(formula.grids, model.bases, strict=True)):
        along = Along(grid)
        entries |= {
            f"xfda_mean_curve_{i}": Entry((along,), "mean of the training curves"),
            f"xfda_scaling_{i}": Entry(("xfda_pair",), "centre and scale of the values"),
            f"xfda_support_{i}": Entry((along, "xfda_pair"), "range of the training curves"),
            f"xfda_function_means_{i}": Entry((along, f"xfda_function_{i}"), "means of the basis"),
        }
        for j, part in enumerate(basis.parts):
            key = f"{i}_{j}"
            rank, size = f"xfda_rank_{key}", f"xfda_size_{key}"
            grid_axes = f"xfda_grid_scale_{key}", rank, f"{rank}_2"
            value_axes = f"xfda_value_scale_{key}", size, f"{size}_2"
            shared |= {
                f"xfda_basis_{key}": (Entry((along, rank), "grid basis"), part.grid.functions),
                f"xfda_basis_priors_{key}": (Entry(grid_axes, "grid priors"), part.grid.priors),
                f"xfda_value_priors_{key}": (Entry(value_axes, "value priors"), part.value_priors),
            }
    terms = formula.labels(formula.covariates)
    labels = {"term": terms, "term_2": terms, "curve_term": [t.name for t in formula.curves]}
    bases = [[_describe(part.values) for part in basis.parts] for basis in model.bases]
    linear = all(kernel and kernel["kind"] == "Linear" for kernel in options["kernels"])
    name = "plfm" if linear else "plafm"
    return Contents(name, entries, shared, labels, {**options, "value_bases": bases})


def model_of(fit: Fit) -> AdditiveModel:
    formula, options = fit.formula, fit.options
    bases = []
    for i, grid in enumerate(formula.grids):
        parts = [
            Part(
                _revive(value_bases, described),
                GridBasis(
                    fit.shared(f"xfda_basis_{i}_{j}"), fit.shared(f"xfda_basis_priors_{i}_{j}")
                ),
                fit.shared(f"xfda_value_priors_{i}_{j}"),
            )
            for j, described in enumerate(options["value_bases"][i])
        ]
        bases.append(CurveBasis(grid.domain, tuple(parts)))
    rules = [GapRule(b.domain, gap) for b, gap in zip(bases, options["max_missing"], strict=True)]
    family = FAMILIES[options["family"]]
    return AdditiveModel(
        tuple(bases), tuple(rules), formula.n_covariates, formula.intercept, family
    )
