"""Watching the values of a table's inputs: for wild ones in a fit, and unlike ones in new data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xfda.chunked import Field, Table
from xfda.inputs.values import Numbers
from xfda.numerics.blocks import Array, Block
from xfda.numerics.engine.contrasts import BASELINE
from xfda.numerics.screening.guard import Guard, Guarded
from xfda.numerics.screening.seen import ROLES, SEEN, Key, Seen, read, without
from xfda.numerics.screening.unlike import coded, is_unlike
from xfda.numerics.screening.wild import Codes, Rule
from xfda.warning import warn


def guarded(table: Table, procedure: Any, exact: bool = False, pointwise: bool = False) -> Guarded:
    """An `exact` procedure trusts all values but codes. `pointwise` is as in `Guard`."""
    fields = _numeric(table)
    rules = {
        key: Rule(_codes(field), _copies(table, field), key in ("weights", "trials"), exact)
        for key, field in fields.items()
    }
    n_predictors = sum(field.role == "predictor" for field in table.fields)
    trends = tuple(key for key, field in fields.items() if _is_trend(field))
    return Guarded(procedure, Guard(rules, n_predictors, pointwise, trends))


def warn_of_wild_values(table: Table, arrays: Mapping[str, Array]) -> None:
    n_samples, n_values = (int(arrays[name].sum()) for name in ("n_wild", "n_wild_values"))
    if not n_samples + n_values:
        return
    found = []
    for key, field in _numeric(table).items():
        seen = Seen(arrays[SEEN]).of(key)
        values = np.unique([seen.codes, seen.far, seen.amid])
        if listed := [f"{value:.6g}" for value in values[~np.isnan(values)][:3]]:
            found.append(f"{_name(field)!r} ({', '.join(listed)})")
    outcomes = [f"{n_samples} sample(s) were dropped"] * bool(n_samples)
    outcomes += [f"{n_values} wild value(s) were taken as missing"] * bool(n_values)
    warn(
        f"{' and '.join(outcomes)}{', over all cells' * bool(table.cells)}: there are wild values "
        f"of {', '.join(found)}, which stand apart from all others. Check the data for errors or undeclared "
        "fill values."
    )


@dataclass(frozen=True)
class _Input:
    """An input of new data, under its `key`, and under which key it was `trained`."""

    key: Key
    trained: Key
    name: str
    codes: Codes


@dataclass(frozen=True)
class Compared:
    """A function of blocks of new data, which first compares them with the state `SEEN`."""

    function: Callable[[Block], Any]
    inputs: tuple[_Input, ...]

    def __call__(self, block: Block) -> Any:
        for each in self.inputs if all(block.shape) else ():
            values, seen = read(block, each.key), Seen(block.state[SEEN]).of(each.trained)
            low, high = (f.reduce(values, axis=(1, 2)) for f in (np.fmin, np.fmax))
            had_codes = not np.isnan(seen.amid).all()
            if not (had_codes or ((low < seen.limits[:, 0]) | (high > seen.limits[:, 1])).any()):
                continue
            ends = np.stack([low, high], axis=1)[..., None]
            if coded(values if had_codes else ends, seen, each.codes).any():
                missing = coded(values, seen, each.codes)
                warn(
                    f"{each.name!r} holds {values[missing][0]:.6g}, which was taken as missing: it "
                    "is a fill value by the look of it and of the training data."
                )
                block = without(block, each.key, missing)
            unlike = is_unlike(read(block, each.key), seen)
            if 2 * unlike.sum() > (~np.isnan(low + seen.limits[:, 0])).sum():
                warn(
                    f"The values of {each.name!r} are wholly unlike those that the fit was trained "
                    f"on, which ran from {seen.limits[unlike][0, 0]:.4g} to "
                    f"{seen.limits[unlike][0, 1]:.4g}. Check that they have the same units, and "
                    "the same transformation, such as a logarithm."
                )
        return self.function(block)


def compared(
    table: Table, function: Callable[[Block], Any], weights_as: str | None = None
) -> Callable[[Block], Any]:
    """The function itself, if the table has no record of the training data to compare with.

    The weights of new data are compared only if they stand for a role of the fit, `weights_as`.
    """
    if all(field.role != SEEN for field in table.fields):
        return function
    inputs = []
    for key, field in _numeric(table).items():
        role = weights_as if key == "weights" else str(key).removeprefix(BASELINE)
        if role is not None:
            trained = int(role) if role.isdigit() else role
            inputs.append(_Input(key, trained, _name(field), _codes(field)))
    return Compared(function, tuple(inputs))


def _numeric(table: Table) -> dict[Key, Field]:
    """The fields that hold the samples' numbers, by their keys in a block."""
    fields: dict[Key, Field] = dict(enumerate(f for f in table.fields if f.role == "predictor"))
    fields |= {f.role: f for f in table.fields if f.role in ROLES or f.role.startswith(BASELINE)}
    return {
        key: field
        for key, field in fields.items()
        if isinstance(field.prepare, Numbers)
        and field.variable.dtype.kind != "b"
        # Weights of grid points that all samples share belong to the model.
        and not (field.prepare.non_negative and field.variable.dims == field.core_dims)
    }


def _name(field: Field) -> str:
    assert isinstance(field.prepare, Numbers)
    return field.prepare.name


def _codes(field: Field) -> Codes:
    encoding = field.variable.encoding
    scale = encoding.get("scale_factor", float("add_offset" in encoding))
    return Codes(np.ravel(scale).item(0), np.ravel(encoding.get("add_offset", 0.0)).item(0))


def _copies(table: Table, field: Field) -> float:
    lags = len(field.windows.lags) if field.windows else 1
    return lags * math.prod(n for dim, n in table.samples.items() if dim not in field.variable.dims)


def _is_trend(field: Field) -> bool:
    """Whether a covariate counts time: it is in memory, and rises in steps of about one size."""
    variable = field.variable
    if field.role != "predictor" or field.core_dims or variable.ndim != 1 or variable.chunks:
        return False
    steps = np.diff(variable[:10_000].values.astype(float))
    rises = steps[steps > 0]
    return len(rises) > 1 and 2 * (np.abs(rises / np.median(rises) - 1) < 0.1).sum() > max(
        len(rises), 4 * (steps < 0).sum()
    )
