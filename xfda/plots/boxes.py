"""`boxplot`: the functional boxplot."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xfda.curves.depth import depth
from xfda.curves.fpca import fpca, inverse_transform, transform
from xfda.curves.outliers import outliers
from xfda.inputs.times import Duration
from xfda.numerics.blocks import Array
from xfda.numerics.fpca.sparse import FEWEST_CURVES
from xfda.plots import colours
from xfda.plots.curve_data import VALUES, read_curves
from xfda.plots.layout import Key, Panel, Target, faceted
from xfda.plots.marks import draw_band, draw_bundle
from xfda.plots.rulers import Ruler
from xfda.plots.sampling import PICKED, pick
from xfda.plots.text import how_many, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_OUTLIERS = 30
_SPANS = {"box": ("central half", 0.45), "whiskers": ("all but outliers", 0.15)}
_KINDS = {"magnitude": (colours.VERMILION, "solid"), "shape": (colours.ORANGE, "dashed")}


def boxplot(
    curves: xr.DataArray,
    dim: Hashable | None = None,
    *,
    threshold: float | None = None,
    period: Duration | None = None,
    max_missing: float = 0.1,
    ax: Target = None,
    row: Hashable | None = None,
    col: Hashable | None = None,
    col_wrap: int | None = None,
) -> Figure:
    """Draw the deepest curve, the span of the deeper half and of all but outliers, and outliers.

    If over half the curves lack more than `max_missing`, it shows each curve's expected
    trajectory under `fpca`.

    Parameters
    ----------
    curves
        At least five. All the dims but `dim`, `row` and `col` are pooled.
    dim
        The grid dim; by default the last that `row` and `col` leave.
    threshold, period, max_missing
        As in `outliers`. Of each kind of outlier, the 30 most extreme are drawn.
    ax, row, col, col_wrap
        As in `effect`.
    """
    data, dim, label = read_curves(curves, dim, [row, col])

    def panels(part: xr.Dataset) -> list[Panel]:
        values = part[VALUES].rename(curves.name).transpose(..., dim)
        options: dict[str, Any] = {"period": period, "max_missing": max_missing}
        options["sample_dims"] = values.dims[:-1]
        depths, note = depth(values, dim, **options).compute(), ""
        if _are_sparse(values, depths):
            fit = fpca(values, dim, method="pace", **options)
            expected = inverse_transform(fit, transform(fit, values))
            values = values.copy(data=expected.transpose(*values.dims).data)
            depths, note = depth(values, dim, **options), "expected trajectories"
        ranks = outliers(values, dim, threshold=threshold, **options)
        ranks = ranks.drop_vars("threshold").assign(xfda_depth=depths)
        return [_panel(values, ranks.compute(), label, note)]

    dims = [each for each in curves.dims if each != dim]
    return faceted(data, panels, dims, ax, row, col, col_wrap)


def _are_sparse(values: xr.DataArray, depths: xr.DataArray) -> bool:
    """Whether over half the curves that have a value have no depth."""
    if depths.notnull().all():
        return False
    counts = values.count(values.dims[-1:]).compute()
    return bool(2 * depths.count() < (counts > 0).sum() and (counts > 1).sum() >= FEWEST_CURVES)


def _panel(values: xr.DataArray, ranks: xr.Dataset, label: str, note: str) -> Panel:
    samples, ruler = values.dims[:-1], Ruler.of(values[values.dims[-1]])
    flat = {str(n): array.transpose(*samples).values.ravel() for n, array in ranks.items()}
    depths = flat["xfda_depth"]
    ranked = np.argsort(-depths)[: np.isfinite(depths).sum()]
    usual = ranked[~flat["outlier"][ranked]]
    single = {"median": usual[:1], **_most_outlying(flat)}

    parts = xr.Dataset()
    for name, positions in single.items():
        if len(positions):
            chosen = pick(xr.Dataset({name: values.variable}), samples, positions)
            parts[name] = chosen[name].rename({PICKED: f"{PICKED}_{name}"}).variable
    for name, members in {"box": usual[: (len(ranked) + 1) // 2], "whiskers": usual}.items():
        inside = np.isin(np.arange(len(depths)), members).reshape(values.shape[:-1])
        mask = xr.Variable(samples, inside) & values.variable.notnull()
        # Infinities, unlike NaN, let an empty span pass without warnings.
        parts[f"{name}_low"] = values.variable.where(mask, np.inf).min(samples, skipna=False)
        parts[f"{name}_high"] = values.variable.where(mask, -np.inf).max(samples, skipna=False)
    parts = parts.compute().isel({values.dims[-1]: ruler.order})
    count = sum(len(single[kind]) for kind in _KINDS)
    note = listed(note, how_many(count, int(flat["outlier"].sum()), "outliers"))
    return Panel(partial(_draw, ruler, parts, label), "boxplot", note)


def _most_outlying(flat: dict[str, Array]) -> dict[str, Array]:
    """The positions of each kind. A curve that is both kinds counts as outlying in magnitude."""
    in_magnitude, found = flat["magnitude_outlier"], {}
    flags = {"magnitude": in_magnitude, "shape": flat["shape_outlier"] & ~in_magnitude}
    for kind, flagged in flags.items():
        extreme_first = np.argsort(-np.abs(flat[f"{kind}_score"]))
        found[kind] = extreme_first[flagged[extreme_first]][:MAX_OUTLIERS]
    return found


def _draw(ruler: Ruler, parts: xr.Dataset, label: str, ax: Axes) -> Key:
    entries: dict[str, Any] = {}
    if "median" in parts:
        (median,) = parts["median"].values
        (entries["median"],) = ax.plot(
            *ruler.xy(median), color=colours.BLACK, linewidth=2, zorder=3
        )
    for name, (entry, alpha) in _SPANS.items():
        low, high = parts[f"{name}_low"].values, parts[f"{name}_high"].values
        entries[entry] = draw_band(ax, ruler, low, high, colours.BLUE, alpha)
    for kind, (colour, style) in _KINDS.items():
        if kind in parts:
            bundle = draw_bundle(ax, *ruler.xy(parts[kind].values), colors=colour, linestyles=style)
            entries[f"{kind} outlier"] = bundle
    ruler.frame(ax, label)
    return Key(entries)
