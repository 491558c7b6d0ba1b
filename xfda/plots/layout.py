"""Panels, and how they become a figure with facets, colour bars and a legend."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import xarray as xr

from xfda.plots.scales import mark_ratios
from xfda.plots.text import WIDTH, caption, literal, place_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

    from xfda.plots.rulers import Ruler

Target: TypeAlias = "Axes | Sequence[Axes] | np.ndarray | None"
"""Axes to draw on, one for each panel; None makes a new figure."""

MAX_PANELS = 64
PANEL_INCHES = 4.2, 3.4
BAR_INCHES = 0.9


@dataclass(frozen=True)
class Key:
    """What a panel needs explained: legend entries, and a colour scale with its ruler."""

    entries: Mapping[str, Any] = field(default_factory=dict)
    scale: ScalarMappable | None = None
    scale_label: str = ""
    scale_ruler: Ruler | None = None
    legend_title: str = ""


@dataclass(frozen=True)
class Panel:
    """One Axes' worth of a plot. Panels that show the same `quantity` share their scales."""

    draw: Callable[[Axes], Key]
    quantity: Hashable
    title: str = ""


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib. Install it with `pip install matplotlib` or, from a clone of "
            'xfda, with `pip install ".[plot]"`.'
        ) from error


def faceted(
    data: xr.Dataset,
    panels_of: Callable[[xr.Dataset], list[Panel]],
    dims: Sequence[Hashable],
    ax: Target,
    row: Hashable | None,
    col: Hashable | None,
    col_wrap: int | None,
    title: str = "",
) -> Figure:
    """The panels of each slice of `data` along `row` and `col`, which are among `dims`."""
    require_matplotlib()
    facets = [dim for dim in (row, col) if dim is not None]
    if len(set(facets)) < len(facets) or not set(facets) <= set(dims):
        raise ValueError(
            f"row= and col= take two different dims among {list(dims)}; got {row!r} and {col!r}."
        )
    if col_wrap is not None and not (
        row is None and isinstance(col_wrap, Integral) and col_wrap > 0
    ):
        raise ValueError(f"col_wrap must be a positive integer, without row=; got {col_wrap!r}.")
    sizes = [data.sizes[dim] for dim in facets]
    _check_count(int(np.prod(sizes)))
    slices = []
    for positions in product(*map(range, sizes)):
        place = dict(zip(facets, positions, strict=True))
        name = place_name(data, place)
        slices.append(
            [replace(p, title=caption(name, p.title)) for p in panels_of(data.isel(place))]
        )
    panels = [panel for each in slices for panel in each]
    _check_count(len(panels))
    if row is not None:
        columns = -(-len(panels) // sizes[0])
    elif col is not None and col_wrap is None and len({len(each) for each in slices}) == 1:
        # Each slice gets a column, however many panels it has.
        panels, columns = [p for each in zip(*slices, strict=True) for p in each], len(slices)
    else:
        columns = col_wrap or {4: 2}.get(len(panels), 3)
    return _compose(panels, min(columns, len(panels)), ax, title)


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_PANELS:
        raise ValueError(
            f"This plot would have {count:,} panels, and it can have 1 to {MAX_PANELS}. Select "
            "what to show with .sel() or .isel()."
        )


def _compose(panels: Sequence[Panel], columns: int, given: Target, title: str) -> Figure:
    axes = _new_axes(len(panels), columns) if given is None else _given_axes(given, len(panels))
    figure: Any = axes[0].figure
    groups: dict[Hashable, list[tuple[Axes, Key]]] = {}
    for panel, ax in zip(panels, axes, strict=True):
        group = groups.setdefault(panel.quantity, [])
        if group and given is None:
            ax.sharex(group[0][0])
            ax.sharey(group[0][0])
        group.append((ax, panel.draw(ax)))
        ax.set_title(literal(panel.title, WIDTH + 2), fontsize="medium")
    for group in groups.values():
        _add_colour_bars(group, once=len(groups) == 1)
    keys = [key for group in groups.values() for _, key in group]
    if given is not None:
        _add_legend(axes[0], keys, loc="best")
        return figure.figure
    if len(groups) > 1:
        barred = [ax for group in groups.values() for ax, key in group if key.scale is not None]
        count = len({axes.index(ax) % columns for ax in barred})
        figure.set_figwidth(figure.get_figwidth() + BAR_INCHES * count)
    _add_legend(figure, keys, loc="outside lower center", across=figure.get_figwidth())
    if title:
        figure.suptitle(literal(title, int(10 * figure.get_figwidth())))
    return figure


def _new_axes(count: int, columns: int) -> list[Axes]:
    import matplotlib.pyplot as plt
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    rows = -(-count // columns)
    size = PANEL_INCHES[0] * columns + 0.5, PANEL_INCHES[1] * rows + 0.5
    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08)
    figure = plt.figure(figsize=None if count == 1 else size, layout=layout)
    grid = figure.add_gridspec(rows, columns)
    return [figure.add_subplot(grid[i]) for i in range(count)]


def _given_axes(given: Target, count: int) -> list[Axes]:
    axes = list(np.ravel(np.asarray(given, object)))
    if len(axes) != count:
        raise ValueError(
            f"This plot has {count} panel(s), and ax= has {len(axes)}. Pass an Axes for each "
            "panel, or leave ax= out."
        )
    return axes


def _add_colour_bars(group: Sequence[tuple[Axes, Key]], *, once: bool) -> None:
    """Widen the panels' colour scales to one, and show it `once` or beside each."""
    from matplotlib.colors import LogNorm

    scaled = [(ax, key, key.scale) for ax, key in group if key.scale is not None]
    limits = [limit for _, _, scale in scaled for limit in scale.get_clim()]
    for _, _, scale in scaled:
        scale.set_norm(scaled[0][2].norm)
        scale.set_clim(min(limits), max(limits))
    for ax, key, scale in scaled[:1] if once else scaled:
        beside = [each for each, _ in group] if once and len(group) > 1 else ax
        shown = [each for _, _, each in scaled] if once else [scale]
        label, extend = literal(key.scale_label), _beyond(shown)
        bar = ax.figure.colorbar(scale, ax=beside, label=label, extend=extend)
        if isinstance(scale.norm, LogNorm):
            mark_ratios(bar.ax.yaxis)
        if key.scale_ruler is not None:
            key.scale_ruler.mark(bar.ax.yaxis)


def _beyond(scales: Sequence[ScalarMappable]) -> str:
    """The ends of the colour bar that some values pass, which get an arrow."""
    low, high = scales[0].get_clim()
    arrays = [values for scale in scales if (values := scale.get_array()) is not None]
    under, over = any(a.min() < low for a in arrays), any(a.max() > high for a in arrays)
    return ("neither", "min", "max", "both")[under + 2 * over]


def _add_legend(owner: Any, keys: Sequence[Key], loc: str, across: float = 0.0) -> None:
    """One legend for all the panels, in as many columns as fit `across` inches."""
    entries = {label: handle for key in keys for label, handle in key.entries.items()}
    if not entries:
        return
    entry_inches = 0.75 + 0.075 * min(max(map(len, entries)), WIDTH)
    legend = owner.legend(
        list(entries.values()),
        ["entry"] * len(entries),
        title=literal(keys[0].legend_title) or None,
        loc=loc,
        ncols=max(1, int(across / entry_inches)),
        frameon=not across,
    )
    # Set afterwards, because some versions of matplotlib drop a label that starts with "_".
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set_text(literal(label))
