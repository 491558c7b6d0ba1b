"""A formula as a fit stores it: JSON in its spec, and arrays for its grids."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict, replace
from typing import Any

import xarray as xr

from xfda.inputs.frame import Formula
from xfda.inputs.grids import Grid
from xfda.inputs.maps import MapGrid
from xfda.inputs.times import Clock
from xfda.inputs.variables import Variable
from xfda.numerics.blocks import Array
from xfda.results.labels import Along, Entry

_NUMBERS, _WEIGHTS = "xfda_grid_{}", "xfda_weights_of_grid_{}"


def grid_arrays(formula: Formula) -> dict[str, tuple[Entry, Array]]:
    shared: dict[str, tuple[Entry, Array]] = {}
    for number, axis in enumerate(axis for grid in formula.grids for axis in grid.axes):
        shared[_NUMBERS.format(number)] = Entry((Along(axis),), "grid as numbers"), axis.positions
    for number, grid in enumerate(formula.grids):
        if grid.weights is not None:
            shared[_WEIGHTS.format(number)] = Entry((Along(grid),), "grid weights"), grid.weights
    return shared


def formula_spec(formula: Formula) -> dict[str, Any]:
    def grid(own: Grid) -> dict[str, Any]:
        found: dict[str, Any] = {} if own.weights is None else {"weight_units": own.weight_units}
        if isinstance(own, MapGrid):
            return found | {"dim": own.dim, "axes": list(map(grid, own.axes)), "roles": own.roles}
        clock = own.clock and asdict(own.clock)
        return found | {"dim": own.dim, "units": own.units, "clock": clock, "period": own.period}

    def term(term: Variable) -> dict[str, Any]:
        return {**asdict(replace(term, grid=None)), "grid": term.grid and grid(term.grid)}

    return {
        "response": formula.response and term(formula.response),
        "predictors": [term(predictor) for predictor in formula.predictors],
        "extras": {role: term(extra) for role, extra in formula.extras.items()},
        "sample_dims": formula.sample_dims,
        "intercept": formula.intercept,
        "serial": formula.serial,
        "cutoff": formula.cutoff,
    }


def formula_from(
    described: Mapping[str, Any], coords: Mapping[Any, xr.Variable], shared: Callable[[str], Array]
) -> Formula:
    """The inverse of `formula_spec`, given the fit's coordinates and `grid_arrays` by name."""
    numbers = map(_NUMBERS.format, itertools.count())
    grids: list[tuple[Hashable, Grid]] = []

    def revived(grid: Mapping[str, Any]) -> Grid:
        if "axes" in grid:
            return MapGrid.joining(list(map(revived, grid["axes"])), grid["roles"])
        return Grid(
            grid["dim"],
            coords.get(grid["dim"]),
            shared(next(numbers)),
            grid["units"],
            grid["clock"] and Clock(**grid["clock"]),
            grid["period"],
        )

    def variable(fields: Mapping[str, Any]) -> Variable:
        grid, levels, clock = fields["grid"], fields["levels"], fields["clock"]
        if grid and fields["weighting"]:
            grid = next(each for dim, each in reversed(grids) if dim == grid["dim"])
        elif grid:
            own, grid = grid, revived(grid)
            if "weight_units" in own:
                weights = shared(_WEIGHTS.format(len(grids))).ravel()[grid.order]
                grid = replace(grid, weights=weights, weight_units=own["weight_units"])
            grids.append((own["dim"], grid))
        others = {"levels": levels and tuple(levels), "clock": clock and Clock(**clock)}
        return Variable(**{**fields, "grid": grid, **others})

    return Formula(
        described["response"] and variable(described["response"]),
        tuple(variable(predictor) for predictor in described["predictors"]),
        tuple(described["sample_dims"]),
        described["intercept"],
        {role: variable(extra) for role, extra in described["extras"].items()},
        described["serial"],
        described.get("cutoff"),
    )
