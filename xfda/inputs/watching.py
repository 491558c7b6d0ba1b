"""Watching the values of a table's inputs: for wild ones in a fit, and unlike ones in new data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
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
            found.append(f"{_numbers(field).name!r} ({', '.join(listed)})")
    outcomes = [f"{n_samples} sample(s) were dropped"] * bool(n_samples)
    outcomes += [f"{n_values} wild value(s) were taken as missing"] * bool(n_values)
    warn(
        f"{' and '.join(outcomes)}{', over all cells' * bool(table.cells)}: there are wild values "
        f"of {', '.join(found)}, which stand apart from all others. Check the data for "
        "errors or undeclared fill values."
    )


@dataclass(frozen=True)
class _Input:
    """An input of new data, under its `key`, and under which key it was `trained`."""

    key: Key
    trained: Key
    name: str
    codes: Codes
    is_resampled: bool

    def marks(self, values: Array, seen: Seen) -> Array | None:
        """Flags the codes among (cells, samples, points) values, with a warning; None if none."""
        if np.isnan(seen.amid).all() and not coded(_ends(values), seen, self.codes).any():
            return None
        if not (missing := coded(values, seen, self.codes)).any():
            return None
        warn(
            f"{self.name!r} holds {values[missing][0]:.6g}, which was taken as missing: beside the "
            "training data, it looks like an undeclared fill value."
        )
        return missing

    def checked(self, block: Block) -> Block:
        values, seen = read(block, self.key), Seen(block.state[SEEN]).of(self.trained)
        ends, (low, high) = _ends(values), seen.limits.T[..., None, None]
        if np.isnan(seen.amid).all() and not ((ends < low) | (ends > high)).any():
            return block
        if not self.is_resampled and (missing := self.marks(values, seen)) is not None:
            block = without(block, self.key, missing)
        unlike = is_unlike(read(block, self.key), seen)
        if 2 * unlike.sum() > (~np.isnan(ends[:, :1] + low)).sum():
            warn(
                f"The values of {self.name!r} are wholly unlike those that the fit was trained on, "
                f"which ran from {low[unlike].min():.4g} to {high[unlike].max():.4g}. Check that "
                "they have the same units, and the same transformation, such as a logarithm."
            )
        return block

    def resampled(self, seen: Seen, resampling: Callable[[Array], Array], values: Array) -> Array:
        missing = self.marks(values.reshape(1, 1, -1), seen) if values.size else None
        if missing is not None:
            values = np.where(missing.reshape(values.shape), np.nan, values)
        return resampling(values)


def compared(
    table: Table, function: Callable[[Block], Any], weights_as: str | None = None
) -> Callable[[Block], Any]:
    """A function of blocks of new data, after a comparison with the training data.

    Weights are compared only if they stand for a role of the fit, `weights_as`.
    """
    return partial(_after_checks, _inputs(table, weights_as), function)


def with_early_masks(table: Table) -> Table:
    """Interpolation would smear a code, so it goes before, judged by all the cells together."""
    fields, numeric = {id(field): field for field in table.fields}, _numeric(table)
    for each in (each for each in _inputs(table) if each.is_resampled):
        facts = next(field.variable.values for field in table.fields if field.role == SEEN)
        field, seen = numeric[each.key], Seen(facts).of(each.trained).overall()
        numbers = _numbers(field)
        resampling = partial(each.resampled, seen, numbers.resampling or np.asarray)
        fields[id(field)] = replace(field, prepare=replace(numbers, resampling=resampling))
    return replace(table, fields=tuple(fields.values()))


def _inputs(table: Table, weights_as: str | None = None) -> list[_Input]:
    """None of them, if the fit has no record of its training data, as in format 1."""
    inputs = []
    for key, field in _numeric(table).items() if SEEN in [f.role for f in table.fields] else ():
        role = weights_as if key == "weights" else str(key).removeprefix(BASELINE)
        if role is not None:
            trained, numbers = int(role) if role.isdigit() else role, _numbers(field)
            is_resampled = numbers.resampling is not None
            inputs.append(_Input(key, trained, numbers.name, _codes(field), is_resampled))
    return inputs


def _after_checks(inputs: list[_Input], function: Callable[[Block], Any], block: Block) -> Any:
    for each in inputs if all(block.shape) else ():
        block = each.checked(block)
    return function(block)


def _ends(values: Array) -> Array:
    """(cells, 2, 1): the lowest and the highest."""
    return np.stack([f.reduce(values, axis=(1, 2)) for f in (np.fmin, np.fmax)], axis=1)[..., None]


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


def _numbers(field: Field) -> Numbers:
    assert isinstance(field.prepare, Numbers)
    return field.prepare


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
