"""A fit's summary, as text, as HTML and as a DataFrame."""

import html
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xfda.inputs.clusters import WAYS
from xfda.numerics.blocks import Array
from xfda.numerics.status import Status
from xfda.results.format import Fit

_INDEPENDENT = "robust to unequal variances"


@dataclass(frozen=True, repr=False)
class Summary:
    """What a fit found. Print it, display it in a notebook, or call `to_dataframe`."""

    title: str
    facts: Mapping[str, str]
    table: xr.Dataset
    """The columns, over the fit's cells and one more dim for the rows."""
    rows: str = "term"
    terms: xr.Dataset | None = None
    """Likewise for each term as a whole: its edf, its test and any integral of β."""

    def to_dataframe(self, *, terms: bool = False) -> pd.DataFrame:
        """The table, with a row for each coefficient or test in each cell; or that of `terms`."""
        table = self.terms if terms else self.table
        if table is None:
            raise ValueError(
                "This fit has no table of whole terms. Refit it, if it is a regression."
            )
        order = [*(dim for dim in table.dims if dim != self.rows), self.rows]
        return table.reset_coords(drop=True).to_dataframe(order)

    def __repr__(self) -> str:
        width = max(map(len, self.facts))
        lines = [self.title, "", *(f"{name:<{width}}  {text}" for name, text in self.facts.items())]
        for shown in self._tables():
            lines += ["", *map(str.rstrip, shown.to_string().splitlines())]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        facts = pd.Series(self.facts).to_frame().to_html(header=False, border=0)
        tables = "".join(shown.to_html(border=0) for shown in self._tables())
        return f"<div><b>{html.escape(self.title)}</b>{facts}{tables}</div>"

    def _tables(self) -> list[pd.DataFrame]:
        frames = [self.to_dataframe(), *([self.to_dataframe(terms=True)] if self.terms else [])]
        return [self._shown(frame) for frame in frames if not frame.empty]

    def _shown(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A table as text. Over many cells, the spread of its first column stands for it."""
        rows = frame.groupby(self.rows, sort=False)
        if len(frame) > 5 * rows.ngroups:
            first = str(frame.columns[0])
            levels = {f"{first} 10%": 0.1, "median": 0.5, "90%": 0.9}
            quantiles = pd.DataFrame(
                {label: rows[first].quantile(q) for label, q in levels.items()}
            )
            if "integral" in frame:
                quantiles["median integral"] = rows["integral"].median()
            if "p_value" in frame:
                significant = (frame["p_value"] < 0.05).where(frame["p_value"].notna())
                quantiles["share with p < 0.05"] = (
                    significant.astype(float).groupby(self.rows).mean()
                )
            frame = quantiles
        text = frame.map(lambda value: "" if pd.isna(value) else f"{value:.4g}")
        if "p_value" in frame:
            text["p_value"] = frame["p_value"].map(_p_value)
        return text.rename_axis([None] * text.index.nlevels)


def _p_value(p: float) -> str:
    return "" if np.isnan(p) else "<1e-10" if p < 1e-10 else f"{p:.2g}"


def typical(fit: Fit, name: str, **labels: str) -> str:
    """The `spread` of a variable."""
    variable = fit.dataset[name].sel(labels) if labels else fit.dataset[name]
    return spread(fit, variable, ",.0f" if variable.dtype.kind == "i" else ".4g")


def spread(fit: Fit, given: xr.DataArray | Array, spec: str) -> str:
    """A value or, where there are several, their median and range over the fitted cells."""
    status = fit.cells.variable.compute()
    variable = given.variable if isinstance(given, xr.DataArray) else status.copy(data=given)
    sizes = {**status.sizes, **variable.sizes}
    values = variable.compute().set_dims(sizes).values[status.values == Status.OK]
    values = values[~np.isnan(values)]
    if not values.size:
        return "none"
    low, middle, high = (format(value, spec) for value in np.quantile(values, [0, 0.5, 1]))
    return middle if low == high else f"{middle} (median; {low} to {high})"


def sample_facts(fit: Fit) -> dict[str, str]:
    """The cells' outcomes, and how many samples were used, dropped and filled."""
    facts = {}
    if fit.cells.dims:
        counts = np.bincount(fit.cells.values.ravel().astype(int), minlength=len(Status))
        outcomes = [
            f"{counts[s]:,} {s.name.lower().replace('_', ' ')}" for s in Status if counts[s]
        ]
        facts["cells"] = f"{', '.join(outcomes)}, along {', '.join(map(str, fit.cells.dims))}"
    if fit.core_dims("n_obs"):
        if "n_samples" in fit:
            facts["samples used"] = typical(fit, "n_samples")
        elif errors_used(fit) == _INDEPENDENT:
            facts["samples used"] = typical(fit, "n_clusters")
        facts["samples used at a point"] = typical(fit, "n_obs")
    else:
        facts["samples used"] = typical(fit, "n_obs")
    lines = {
        "n_dropped": "samples dropped",
        "n_dropped_curves": "  for gaps in curves",
        "n_wild": "  for wild values",
        "n_uninformative": "samples in uninformative levels",
        "n_absorbed": "fixed effects absorbed",
        "n_filled": "curves filled",
        "n_wild_values": "wild values left out",
    }
    for name, label in lines.items():
        if name in fit and (name in ("n_dropped", "n_filled") or fit.dataset[name].any()):
            facts[label] = typical(fit, name)
    return facts


def penalty_used(fit: Fit) -> str:
    rule = fit.options["lam"]
    return typical(fit, "lam") + (f", by {rule.upper()}" if isinstance(rule, str) else "")


def errors_used(fit: Fit) -> str:
    formula, count = fit.formula, typical(fit, "n_clusters")
    if fit.options["se"] == "model":
        return "model-based: independent samples of equal variance"
    if formula.cutoff is not None:
        return f"robust to correlation within {formula.cutoff:g} km (Conley; like {count} clusters)"
    if ways := [formula.extras[role].name for role in WAYS if role in formula.extras]:
        which = " in the way that has fewer" * (len(ways) > 1)
        return f"robust, clustered by {' and '.join(ways)} ({count} clusters{which})"
    if len(formula.sample_dims) > 1:
        dims = " and ".join(map(str, formula.sample_dims))
        return f"robust to correlation along {dims}, where the data shows it ({count} groups)"
    if formula.serial:
        return f"robust to serial correlation along {formula.serial} ({count} runs of dates)"
    return _INDEPENDENT
