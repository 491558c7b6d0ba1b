"""`coef`: coefficient curves with bands, a forest plot of scalars, or scalars over cells."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xfda.models.methods import regression_of
from xfda.numerics.blocks import Array
from xfda.numerics.engine.design import INTERCEPT
from xfda.numerics.terms.linear import LinearTerm
from xfda.plots.bands import Bands
from xfda.plots.cell_values import draw_over_cells
from xfda.plots.layout import Key, Panel, Target, faceted
from xfda.plots.levels import draw_levels
from xfda.plots.maps import MAX_MAPS, as_map, dots, excludes_zero, map_panels
from xfda.plots.marks import draw_estimate, draw_rows, is_few
from xfda.plots.sampling import Cells
from xfda.plots.scales import Scale
from xfda.plots.text import caption, listed, literal, shortened
from xfda.results.labels import divide_units

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_ANNOTATED = 8
"""The number of a forest plot's rows that have room for their values."""
MAX_ROWS = 16
"""The number of rows in one panel of a forest plot."""


def coef(
    fit: xr.Dataset,
    term: str | Sequence[str] | None = None,
    *,
    confidence: float = 0.95,
    simultaneous: bool = False,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the coefficients: curves with bands, or scalars as a forest plot.

    Parameters
    ----------
    fit
        The result of a regression. Over the cells that `row` and `col` leave, a scalar is a line
        (one dim), a map (two) or a histogram (more).
    term
        One or several terms; by default all. A forest plot of other terms leaves out the
        intercept, whose size would hide them. If they are more than 16, the factors with the most
        levels get a panel each.
    confidence, simultaneous
        The intervals, as in `confint`.
    ax, row, col, col_wrap
        As in `effect`.
    """
    known, bands = list(regression_of(fit).model.design.labels), Bands(confidence, simultaneous)
    terms = known if term is None else [term] if isinstance(term, str) else list(term)
    if not known:
        raise ValueError("This fit has neither an intercept nor covariates. Use plot.slope().")
    if not terms or not set(terms) <= set(known):
        raise ValueError(f"Set term= to some of the fit's terms, {known}; got {term!r}.")

    def panels(part: xr.Dataset) -> list[Panel]:
        shown = (term is None and notable_terms(part)) or terms
        return coef_panels(part, shown, bands, MAX_ROWS if term is None else len(shown))

    return faceted(fit, panels, fit["status"].dims, ax, row, col, col_wrap)


def notable_terms(fit: xr.Dataset) -> list[str]:
    """All the terms, but for the intercept of a forest plot."""
    terms = fit["term"].values.tolist() if "term" in fit.coords else []
    return [term for term in terms if term != INTERCEPT or not is_forest(fit)]


def crowding(fit: xr.Dataset, terms: Sequence[str], room: int) -> list[LinearTerm]:
    """The factors that must go, the largest first, to leave at most `room` of these terms."""
    design, left, found = regression_of(fit).model.design, len(terms), []
    factors = [t for t in design.terms if isinstance(t, LinearTerm) and not t.by and t.size > 2]
    for factor in sorted(factors, key=lambda each: -each.size):
        if left > room:
            found.append(factor)
            left -= factor.size
    return found


def without(terms: Sequence[str], factors: Sequence[LinearTerm]) -> list[str]:
    theirs = {label for factor in factors for label in factor.labels}
    return [term for term in terms if term not in theirs]


def is_forest(fit: xr.Dataset) -> bool:
    return "coef" in fit and fit["coef"].ndim == 1


def coef_panels(fit: xr.Dataset, terms: Sequence[str], bands: Bands, room: int) -> list[Panel]:
    """Beyond `room` rows, a forest plot gives factors panels of their own."""
    if regression_of(fit).response.grid is not None:
        return _curve_panels(fit, terms, bands)
    estimates, n_dims = fit["coef"].compute(), fit["status"].ndim
    bounds = bands.of(fit, "coef") if n_dims < 2 else None
    note = "" if bounds is None else bands.describe("intervals")
    if bounds is not None and n_dims == 0:
        return _forest_panels(fit, bounds.assign(effect=estimates), terms, note, room)
    return [
        Panel(
            partial(
                draw_over_cells,
                estimates.sel(term=term),
                bounds and bounds.sel(term=term),
                _label(fit, term),
                signed=term != INTERCEPT,
            ),
            ("coef", term),
            listed(term, note),
        )
        for term in terms
    ]


def _forest_panels(
    fit: xr.Dataset, table: xr.Dataset, terms: Sequence[str], note: str, room: int
) -> list[Panel]:
    factors, scale = crowding(fit, terms, room), Scale.of(regression_of(fit))
    rest, title = without(terms, factors), listed("coefficients", note)
    pages = [rest[i : i + MAX_ROWS] for i in range(0, len(rest), MAX_ROWS)]
    draw = partial(_draw_forest, scale.on_link("coefficient"))
    panels = [Panel(partial(draw, table.sel(term=page)), tuple(page), title) for page in pages]
    for factor in factors:
        assert factor.levels is not None
        base = factor.levels[: factor.baseline]
        own = table.sel(term=list(factor.labels)).drop_vars("term")
        own = own.pad(term=(len(base), 0), constant_values=0).assign_coords(
            term=_numbers(factor.levels)
        )
        own = own.drop_vars(factor.name, errors="ignore").rename(term=factor.name)
        name = listed(factor.name + "".join(f" against {level}" for level in base), note)
        label = _label(fit, factor.name)
        panels.append(
            Panel(partial(draw_levels, factor.name, label, True, own), factor.labels, name)
        )
    return panels


def _numbers(levels: Sequence[str]) -> Array:
    """Years are often a factor's levels, and belong in their order."""
    return np.array(
        levels, int if all(level.isdecimal() and len(level) < 10 for level in levels) else object
    )


def _curve_panels(fit: xr.Dataset, terms: Sequence[str], bands: Bands) -> list[Panel]:
    if grid := as_map(regression_of(fit).response.grid):
        cells = Cells.for_panels(fit, MAX_MAPS, len(terms))
        clear, panels = excludes_zero(bands.of(cells.fit, "coef")), []
        for term in terms:
            shown = cells.fit["coef"].sel(term=term), _label(fit, term), ("coef", term)
            panels += map_panels(
                cells, grid, *shown, caption(term, dots(bands)), clear.sel(term=term)
            )
        return panels
    cells = Cells.of(fit)
    bounds = bands.of(cells.fit, "coef") if is_few(cells) else None
    return [
        Panel(
            partial(
                draw_estimate,
                cells,
                cells.fit["coef"].sel(term=term),
                bounds and bounds.sel(term=term),
                _label(fit, term),
            ),
            ("coef", term),
            listed(term, cells.note if bounds is None else bands.describe("band")),
        )
        for term in terms
    ]


def _label(fit: xr.Dataset, term: str) -> str:
    """`coef` has no units attribute, because each term has its own."""
    regression = regression_of(fit)
    per = ["1" if t.levels else t.units for t in regression.formula.predictors if t.name == term]
    return Scale.of(regression).on_link("coefficient", divide_units(regression.link_units, *per))


def _draw_forest(label: str, table: xr.Dataset, ax: Axes) -> Key:
    estimates, lower, upper = (table[name].values for name in ("effect", "lower", "upper"))
    rows = np.arange(len(estimates))
    draw_rows(ax, rows, estimates, (lower, upper))
    roomy = len(rows) <= MAX_ANNOTATED
    ax.set_yticks(rows, [shortened(term, 24) for term in table["term"].values])
    ax.set_xlabel(literal(label))
    middle = np.mean(ax.get_xlim())
    for row in rows if roomy else ():
        text = f"{estimates[row]:.3g} [{lower[row]:.3g}, {upper[row]:.3g}]".replace("-", "−")
        leftward = estimates[row] > middle
        ax.annotate(
            text,
            ((upper if leftward else lower)[row], row),
            (0, 5),
            textcoords="offset points",
            ha="right" if leftward else "left",
            va="bottom",
            fontsize="small",
            bbox={"facecolor": ax.get_facecolor(), "linewidth": 0, "pad": 0.5},
        )
    return Key()
