"""Fits in format 1, rewritten as format 2 on reading.

Format 1 numbered a model's arrays by curve, kept them on the user's grids, and held a model's
options but no terms. Its constants, which it did not store, are written out here.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array
from xfda.numerics.engine.coefficients import uncentring
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.packing import PackedCovariance

Spec = dict[str, Any]

_BUMP_SPACING = 0.43
_SECONDS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def upgraded(dataset: xr.Dataset, spec: Spec) -> tuple[xr.Dataset, Spec]:
    """A whole fit's variables and spec, in the current format."""
    if dataset.attrs["xfda_format"] > 1:
        return dataset, spec
    fit = _Upgrade(dataset, spec)
    {
        "plafm": _additive,
        "plfm": _additive,
        "concurrent_ridge": _concurrent,
        "function_on_function": _function_on_function,
        "fpca": lambda _: None,
    }[dataset.attrs["xfda_model"]](fit)
    return dataset.assign(fit.variables), fit.spec


class _Upgrade:
    """The old fit, and the variables that the new one adds to it or replaces."""

    def __init__(self, dataset: xr.Dataset, spec: Spec) -> None:
        self.dataset, self.old, self.spec = dataset, spec, copy.deepcopy(spec)
        self.options, self.variables = self.spec["options"], dict[str, xr.Variable]()
        formula = self.spec["formula"]
        inputs = [each for each in (formula["response"], *formula["predictors"]) if each]
        self.baselines = {each["name"]: each["baseline"] for each in inputs}
        for each in (*inputs, *formula["extras"].values()):
            del each["baseline"]
            each.update(clock=None, weighting=None)
        self.predictors, self.intercept = formula["predictors"], formula["intercept"]
        self.grids = [each["grid"] for each in inputs if each["grid"]]
        self.numbers = [self._first(f"xfda_grid_{i}") for i in range(len(self.grids))]
        pairs = zip(self.grids, self.numbers, strict=True)
        self.orders = {grid["dim"]: np.argsort(numbers) for grid, numbers in pairs}

    def read(self, name: str) -> xr.Variable:
        """With its own dims last, and its grids ascending."""
        dims = (self.old["dims"] | self.old["shared"])[name]
        variable = self.dataset.variables[name].to_base_variable().transpose(..., *dims)
        return variable.isel({dim: self.orders[dim] for dim in dims if dim in self.orders})

    def values(self, name: str) -> Array:
        """(*cells, ...)."""
        variable, dims = self.read(name), self.old["dims"][name]
        sizes = {**self.dataset["status"].sizes, **{dim: variable.sizes[dim] for dim in dims}}
        return variable.set_dims(sizes).values

    def put(self, name: str, values: Any) -> None:
        """A variable of each cell, from (*cells, ...) values."""
        cells = self.dataset["status"].dims
        self.spec["dims"][name] = [f"{name}_{axis}" for axis in range(values.ndim - len(cells))]
        self.variables[name] = xr.Variable([*cells, *self.spec["dims"][name]], values)

    def put_covariance(self, scope: str, matrix: Array, basis: Array | None = None) -> None:
        covariance = Covariance.dense(np.nan_to_num(matrix), basis)
        self.put(f"xfda_{scope}_vectors", covariance.vectors)
        self.put(f"xfda_{scope}_values", covariance.values + 0 * matrix.sum(-1))

    def array(self, source: str | Array) -> Spec:
        """A reference to an array that all cells share. Concatenating fits may have repeated it."""
        number = sum(name.startswith("xfda_array_") for name in self.variables)
        name = f"xfda_array_{number}"
        values = self.read(source) if isinstance(source, str) else xr.Variable("point", source)
        own = len(self.old["shared"][source]) if isinstance(source, str) else 1
        dims = self.spec["shared"][name] = [f"{name}_{axis}" for axis in range(own)]
        self.variables[name] = xr.Variable([*values.dims[:-own], *dims], values.values)
        return {"kind": "array", "number": number}

    def length(self, grid: int) -> float:
        return float(self.grids[grid]["period"] or np.ptp(self.numbers[grid]))

    def domain(self, grid: int) -> Domain:
        points = (np.sort(self.numbers[grid]) - self.numbers[grid].min()) / self.length(grid)
        return Domain(points, self.grids[grid]["period"] is not None)

    def rule(self, grid: int, max_missing: float) -> Spec:
        domain = self.domain(grid)
        described = {
            "kind": "domain",
            "points": self.array(domain.points),
            "periodic": domain.periodic,
        }
        return {"kind": "gap_rule", "domain": described, "max_missing": max_missing}

    def grid_basis(self, key: object) -> Spec:
        functions, priors = self.array(f"xfda_basis_{key}"), self.array(f"xfda_basis_priors_{key}")
        return {"kind": "grid_basis", "functions": functions, "priors": priors}

    def declare(self, curve: Callable[[int], tuple[Spec, Spec]]) -> None:
        """`curve` gives what is particular to the declaration and the term of the i-th curve."""
        declarations, terms, count = [], [], 0
        for each in self.predictors:
            name, grid = each["name"], each["grid"]
            declaration = {"kind": "plain", "x": name}
            term = {"kind": "linear", "levels": each["levels"], "baseline": self.baselines[name]}
            if grid:
                own, particular = curve(count)
                declaration |= {"dim": grid["dim"], "period": grid["period"], **own}
                term, count = particular or term, count + 1
            declarations.append(declaration)
            terms.append({**term, "name": name, "inputs": [name]})
        self.options.update(declarations=declarations, terms=terms)

    def _first(self, name: str) -> Array:
        values = self.dataset.variables[name].transpose(..., *self.old["shared"][name]).values
        return values.reshape(-1, values.shape[-1])[0]


def _additive(fit: _Upgrade) -> None:
    """Its curves came before its covariates, so the i-th curve is the i-th term."""
    options = fit.options

    def curve(i: int) -> tuple[Spec, Spec]:
        kernel, gap = options["kernels"][i], options["max_missing"][i]
        kernel = kernel and {**kernel, "kind": f"{kernel['kind'].lower()}_kernel"}
        parts = [
            {
                "kind": "tensor_basis",
                "values": {**values, "kind": values["kind"].lower()}
                | ({"spacing": _BUMP_SPACING} if values["kind"] == "Bumps" else {}),
                "grid": fit.grid_basis(f"{i}_{j}"),
                "value_priors": fit.array(f"xfda_value_priors_{i}_{j}"),
            }
            for j, values in enumerate(options["value_bases"][i])
        ]
        for name in ("mean_curve", "scaling", "support"):
            fit.put(f"xfda_term_{i}_{name}", fit.values(f"xfda_{name}_{i}"))
        means, support = fit.values(f"xfda_function_means_{i}"), fit.values(f"xfda_support_{i}")
        fit.put(f"xfda_term_{i}_means", means[..., :-2])
        fit.put(f"xfda_term_{i}_clipped", means[..., -2:])
        for name in ("bulk", "histogram"):
            fit.put(f"xfda_term_{i}_{name}", np.full_like(support[..., 0, :], np.nan))
        fit.put(f"xfda_term_{i}_weights", fit.domain(i).weights * ~np.isnan(support[..., 0]))
        declared = {"kernel": kernel, "max_missing": gap, "weighting": "trapezoid", "weights": None}
        term = {"kernel": kernel, "basis": {"kind": "curve_basis", "parts": parts}}
        term |= {"rule": fit.rule(i, gap), "length": fit.length(i), "centred": fit.intercept}
        return {"kind": "curve_effect", **declared}, {"kind": "functional", **term}

    fit.declare(curve)
    fit.put("xfda_residual_df", fit.values("xfda_df"))
    names = ("vectors", "values", "prior_weights", "loadings")
    cells, old = fit.dataset["status"], [fit.values(f"xfda_{name}") for name in names]
    plain = Covariance(*(each.reshape(cells.size, *each.shape[cells.ndim :]) for each in old))
    for name, values in vars(PackedCovariance.of_all(plain)).items():
        fit.put(f"xfda_{name}", values.reshape(cells.shape + values.shape[1:]))
    del options["kernels"], options["value_bases"]


def _concurrent(fit: _Upgrade) -> None:
    fit.declare(lambda _: ({"kind": "curve"}, {}))
    fit.options["varying"] = len(fit.old["dims"]["lam"]) > 1
    covariance = np.moveaxis(fit.values("xfda_covariance"), -1, -3)
    basis = uncentring(fit.values("xfda_centre").mT, fit.intercept)
    fit.put_covariance("covariance", covariance, basis)
    fit.put("xfda_neighbours", fit.values("xfda_neighbours"))
    df = fit.values("n_obs") - covariance.shape[-1]
    fit.put("xfda_residual_df", df)
    fit.put("xfda_df", np.minimum(df, fit.values("n_clusters")[..., None] - 1))


def _function_on_function(fit: _Upgrade) -> None:
    """Its grids were listed with the response's first, and all else with the response's last."""
    options, last = fit.options, len(fit.grids) - 1
    gaps = options["max_missing"]

    def curve(i: int) -> tuple[Spec, Spec]:
        fit.put(f"xfda_term_{i}_mean_curve", fit.values(f"xfda_mean_curve_{i}"))
        term = {
            "kind": "whole_integral",
            "rule": fit.rule(i + 1, gaps[i]),
            "basis": fit.grid_basis(i),
        }
        if (span := options["spans"][i]) is not None:
            times, length = np.sort(fit.numbers[0]), fit.length(i + 1)
            if (own := fit.grids[i + 1]["clock"]) and (other := fit.grids[0]["clock"]):
                seconds = times * _SECONDS[other["unit"]] + other["origin"] - own["origin"]
                times = seconds / _SECONDS[own["unit"]]
            points = fit.array((times - fit.numbers[i + 1].min()) / length)
            term |= {
                "kind": "window_integral",
                "times": points,
                "stationary": options["stationary"],
            }
            term |= {"first": span[0] / length, "last": span[1] / length}
        declared = {"lags": options["lags"][i], "stationary": options["stationary"]}
        return {"kind": "curve_integral", "max_missing": gaps[i], **declared}, term

    fit.declare(curve)
    options.update(max_missing=gaps[-1], basis=fit.grid_basis(last))
    raw = uncentring(fit.values("xfda_centre"), fit.intercept)
    fit.put("xfda_loadings", raw @ fit.values("xfda_loadings"))
    fit.put_covariance("covariance", fit.values("xfda_covariance"))
    fit.put_covariance("fixed", fit.values("xfda_fixed_covariance"), raw[..., None, :, :])
    fit.put("xfda_neighbours", fit.values("xfda_neighbours"))
    fit.put("xfda_response_mean_curve", fit.values(f"xfda_mean_curve_{last}"))
    fit.put("xfda_scale", np.ones_like(fit.values("sigma")))
    coef, sigma = fit.dataset.variables["coef"], fit.dataset.variables["sigma"]
    fit.variables.update(coef_debiased=coef, damping=xr.Variable(sigma.dims, np.ones(sigma.shape)))
    fit.spec["dims"].update(coef_debiased=fit.old["dims"]["coef"], damping=fit.old["dims"]["sigma"])
