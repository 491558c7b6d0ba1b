"""`overview`: the one figure that explains a fit."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING

import xarray as xr

from xfda.curves.fpca.contents import MODEL as FPCA
from xfda.models.methods import regression_of
from xfda.plots.bands import Bands
from xfda.plots.cell_effects import cell_panels
from xfda.plots.cell_values import draw_over_cells
from xfda.plots.coefficients import (
    MAX_ROWS,
    coef_panels,
    crowding,
    is_forest,
    notable_terms,
    without,
)
from xfda.plots.components import N_MODES, mode_panels, variance_panel
from xfda.plots.effects import effect_panels, slope_panels
from xfda.plots.exposures import cumulative_panels, one_reference, slice_panels, usual_reference
from xfda.plots.layout import Panel, Target, faceted
from xfda.plots.maps import as_map, map_panels
from xfda.plots.marks import draw_estimate
from xfda.plots.sampling import Cells
from xfda.plots.text import how_many, listed
from xfda.results.format import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_MAPS = 3
"""The number of cells whose surfaces stand for the rest."""
MAX_TERMS = 8


def overview(
    fit: xr.Dataset,
    *,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the one figure that explains a fit: its effects, slopes, coefficients and R².

    A curve of lags has its `cumulative` effect, its `slices` and its surface. Over two cell dims,
    the map of `cells` comes first.

    Parameters
    ----------
    fit
        The result of a regression or of `fpca`.
    ax, row, col, col_wrap
        As in `effect`.
    """
    panels = _fpca_panels if Fit(fit).model == FPCA else _regression_panels
    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap, _title(fit))


def _fpca_panels(fit: xr.Dataset) -> list[Panel]:
    return [*mode_panels(fit, fit["component"].values[:N_MODES].tolist()), variance_panel(fit)]


def _regression_panels(fit: xr.Dataset) -> list[Panel]:
    model, bands = regression_of(fit), Bands()
    # A linear effect says no more than its slope, and a concurrent slope is a coefficient.
    opened, curves = model.fit, model.curves
    lagged = [name for name in curves if model.formula.variable(name).series]
    effects = [name for name in model.functions if opened.model == "plafm" or name not in curves]
    slopes = () if opened.model == "concurrent_ridge" else curves
    mapped = curves if fit["status"].ndim == 2 and model.response.grid is None else ()
    panels = [panel for name in mapped for panel in cell_panels(fit, name)]
    panels += [panel for name in lagged for panel in _lag_panels(fit, name, bands)]
    for names, panels_of in ((effects, effect_panels), (slopes, slope_panels)):
        panels += [p for n in names if n not in lagged for p in panels_of(fit, n, bands, N_MAPS)]
    for term in model.model.design.groups.terms:
        panels += effect_panels(fit, term.name, bands, N_MAPS) if term.random else []
    if terms := _shown_terms(fit):
        panels += coef_panels(fit, terms, bands, MAX_TERMS)
    if grid := as_map(model.response.grid):
        cells = Cells.for_panels(fit, N_MAPS)
        shown = cells.fit["r2"], "R²", "r2", "variance explained"
        panels += map_panels(cells, grid, *shown, signed=False)
    elif opened.core_dims("r2"):
        cells = Cells.of(fit)
        draw = partial(draw_estimate, cells, cells.fit["r2"], None, "R²")
        panels.append(Panel(draw, "r2", listed("variance explained", cells.note)))
    elif fit["status"].dims and _has_r2(opened):
        draw = partial(draw_over_cells, fit["r2"].compute(), None, "R²", signed=False)
        panels.append(Panel(draw, "r2", "variance explained"))
    return panels


def _lag_panels(fit: xr.Dataset, curve: str, bands: Bands) -> list[Panel]:
    """As a study of distributed lags reports them. A line has one shape at all values."""
    model = regression_of(fit)
    if not model.model.design.terms[model.curves[curve]].spans()[1].size:
        return cumulative_panels(fit, curve, bands, None) + slope_panels(fit, curve, bands, N_MAPS)
    reference = usual_reference(fit, curve)
    value = one_reference(Cells.of(fit).fit, curve, reference)
    # A section's slices already are its surface.
    is_section = as_map(model.formula.variable(curve).grid)
    last = slope_panels if is_section else partial(effect_panels, reference=value)
    return [
        *cumulative_panels(fit, curve, bands, reference),
        *slice_panels(fit, curve, bands, value),
        *last(fit, curve, bands, N_MAPS),
    ]


def _shown_terms(fit: xr.Dataset) -> list[str]:
    """The many levels of a factor never take the place of other covariates."""
    terms = notable_terms(fit)
    factors = crowding(fit, terms, MAX_TERMS)
    if not is_forest(fit):
        return without(terms, factors)[:MAX_TERMS]
    return without(terms, factors)[:MAX_ROWS] + [label for f in factors for label in f.labels]


def _has_r2(fit: Fit) -> bool:
    """R² does not judge a quantile."""
    return "r2" in fit and fit.options.get("family") != "quantile"


def _title(given: xr.Dataset) -> str:
    fit = Fit(given)
    response, dataset = fit.formula.response, fit.dataset
    right = " + ".join(dict.fromkeys(t.source for t in fit.formula.predictors if not t.weighting))
    formula = right if response is None else f"{response.name} ~ {right}"
    facts = []
    if fit.cells.dims:
        facts.append(f"{fit.cells.size:,} cells")
    elif not dataset["n_obs"].dims:
        facts.append(f"{int(dataset['n_obs']):,} samples")
        if _has_r2(fit) and not dataset["r2"].dims:
            facts.append(f"R² = {float(dataset['r2']):.3f}")
    if response is not None:
        facts.append(how_many(len(_shown_terms(given)), len(notable_terms(given)), "terms"))
    aside = listed(*facts)
    return f"{fit.model}: {formula}" + (aside and f" ({aside})")
