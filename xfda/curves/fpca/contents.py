"""What an FPCA fit holds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from xfda.curves.products import norm_units
from xfda.inputs.frame import Formula
from xfda.numerics.blocks import Arrays, Block
from xfda.numerics.fpca.components import split
from xfda.numerics.fpca.scores import Components
from xfda.numerics.records import Schema
from xfda.numerics.screening.samples import Tallies
from xfda.results.format import Contents, entries_of
from xfda.results.labels import Along, Entry, measure_units, multiply_units, raise_units

MODEL = "fpca"


def suffixes_of(formula: Formula) -> tuple[str, ...]:
    """What ends the names of each variable's results: nothing if it is alone, else its name."""
    if len(formula.curves) == 1:
        return ("",)
    names = [re.sub(r"\W", "_", term.name, flags=re.ASCII) for term in formula.curves]
    distinct = len(set(names)) == len(names)
    return tuple(f"_{name if distinct else i}" for i, name in enumerate(names))


def has_maps(formula: Formula) -> bool:
    return any(len(grid.dims) > 1 for grid in formula.grids)


def score_units(formula: Formula, scale: bool) -> str | None:
    pairs = zip(formula.curves, formula.grids, strict=True)
    return _joint_units((norm_units(term.units, grid) for term, grid in pairs), scale)


def _joint_units(each: Iterable[str | None], scale: bool) -> str | None:
    """Scaled variables have no dimension; others have joint units only if theirs agree."""
    units = set(each)
    return "1" if scale else units.pop() if len(units) == 1 else None


def contents_of(
    formula: Formula, options: Mapping[str, Any], count: int, pace: bool, smoothed: bool
) -> Contents:
    """`pace` and `smoothed` say whether any cell was treated so."""
    scale, entries = options["scale"], {}
    for term, grid, suffix in zip(formula.curves, formula.grids, suffixes_of(formula), strict=True):
        along, name, units = Along(grid), term.name, term.units
        entries[f"mean_curve{suffix}"] = Entry((along,), f"mean of {name}", multiply_units(units))
        entries[f"eigenfunctions{suffix}"] = Entry(
            ("component", along), f"eigenfunction of {name}", raise_units(measure_units(grid), -0.5)
        )
        if has_maps(formula):
            modes = entries[f"eigenfunctions{suffix}"]
            entries[f"eigenfunctions_se{suffix}"] = replace(
                modes, long_name=f"standard error of the {modes.long_name}"
            )
        if scale:
            entries[f"scale{suffix}"] = Entry(
                (), f"root of the integrated variance of {name}", norm_units(units, grid)
            )
        if pace or smoothed:
            entries[f"noise_variance{suffix}"] = Entry(
                (), f"variance of the noise in {name}", raise_units(units, 2)
            )
        if pace:
            entries[f"xfda_factors{suffix}"] = Entry(("xfda_factor", along), "covariance's root")
            entries[f"xfda_optimism{suffix}"] = Entry((), "share that estimation adds to errors")
    if pace:
        entries["xfda_completed"] = Entry((), "1 where PACE only filled the gaps")
    if smoothed:
        entries["smoothed"] = Entry((), "1 where the covariance was smoothed")
    pairs = zip(formula.curves, formula.grids, strict=True)
    units = _joint_units(
        (multiply_units(raise_units(t.units, 2), measure_units(g)) for t, g in pairs), scale
    )
    entries |= {
        "eigenvalues": Entry(("component",), "variance of the component", units),
        "explained_variance_ratio": Entry(("component",), "share of the variance", "1"),
        "total_variance": Entry((), "integrated variance, with the noise", units),
        "pace": Entry((), "1 where scores are conditional expectations, 0 where integrals"),
        **{name: entries_of(Schema(Tallies))[name] for name in ("n_dropped_curves", "n_filled")},
    }
    if has_maps(formula):
        entries["eigenvalues_se"] = Entry(("component",), "standard error of the variance", units)
    return Contents(MODEL, entries, {"component": np.arange(1, count + 1)}, options)


def components_in(suffixes: Iterable[str], block: Block) -> list[Components]:
    """Each variable's part of the fit that is a block's state."""
    state, absent = block.state, np.empty(0)
    return [
        Components(
            state[f"mean_curve{suffix}"],
            state[f"eigenfunctions{suffix}"],
            np.reshape(state.get(f"scale{suffix}", 1.0), (-1, 1, 1)),
            state.get(f"xfda_factors{suffix}", absent),
            state.get(f"noise_variance{suffix}", absent),
            state.get(f"xfda_optimism{suffix}", np.zeros(block.shape[0])),
        )
        for suffix in suffixes
    ]


def by_variable(formula: Formula, arrays: Arrays, count: int) -> Arrays:
    """The first `count` components of a procedure's results, under the fit's names."""
    arrays = arrays | {
        "eigenfunctions": arrays["eigenfunctions"][..., :count, :].copy(),
        "xfda_factors": arrays["covariance_root"],
        "xfda_optimism": arrays["optimism"],
        "xfda_completed": arrays["completed"],
        **{name: arrays[name][..., :count] for name in ("eigenvalues", "explained_variance_ratio")},
    }
    domains = [grid.domain for grid in formula.grids]
    parts = {n: split(arrays[n], domains) for n in ("mean_curve", "eigenfunctions", "xfda_factors")}
    if has_maps(formula):
        arrays["eigenvalues_se"] = arrays["eigenvalues_se"][..., :count]
        parts["eigenfunctions_se"] = split(
            arrays["eigenfunctions_se"][..., :count, :].copy(), domains
        )
    numbers = "scale", "noise_variance", "xfda_optimism"
    parts |= {n: list(np.moveaxis(arrays[n], -1, 0)) for n in numbers}
    return arrays | {
        name + suffix: part
        for name, each in parts.items()
        for suffix, part in zip(suffixes_of(formula), each, strict=True)
    }
