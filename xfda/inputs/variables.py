"""A model's variables: what a fit remembers of each, and how each becomes fields."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xfda.chunked import Field, apply_to_chunks
from xfda.chunked.lagging import Windows
from xfda.inputs.arrays import Named, plain_labels
from xfda.inputs.grids import Grid, check_units
from xfda.inputs.series import Timeline
from xfda.inputs.times import Clock, is_times
from xfda.inputs.values import Numbers, level_codes, numeric
from xfda.numerics.blocks import Array

MAX_LEVELS = 200

LEVELS = "levels of "
"""Starts the name under which a model reads a variable as labels of groups. It may read the same
variable as a number too."""

MISSING, UNSEEN = -1, -2


@dataclass(frozen=True)
class Variable:
    """A variable of a model.

    Attributes
    ----------
    grid
        Its grid, if it is a curve.
    levels
        Its levels, if it is categorical.
    clock
        How it is counted, if it holds times.
    weighting
        For the weights of a curve's grid points: "numbers", a "mask" of booleans, or "kept" in the
        fit because they are the same for all samples.
    labels
        If it labels groups, the dtype of its levels.
    series, step, timed
        If the curve is a series' own past, and its grid the lags: as in that series' `Timeline`.
    transformed
        Whether the Dataset that was fitted held other values under its name.
    """

    name: str
    units: str | None = None
    grid: Grid | None = None
    levels: tuple[str, ...] | None = None
    long_name: str | None = None
    clock: Clock | None = None
    weighting: str | None = None
    labels: str | None = None
    series: str | None = None
    step: float | None = None
    timed: bool = False
    transformed: bool = False

    @property
    def source(self) -> str:
        """Its name in the data."""
        return self.name.removeprefix(LEVELS) if self.labels else self.name

    @property
    def title(self) -> str:
        """What labels and long names call it."""
        return self.long_name or self.name

    @classmethod
    def of(cls, item: Named, grid: Grid | None) -> "Variable":
        """For a numeric input."""
        long_name = item.array.attrs.get("long_name")
        return cls(item.name, item.units, grid, long_name=long_name and str(long_name))

    def field(self, item: Named, role: str = "predictor", *, strict: bool = True) -> Field:
        """Unless `strict`, an unknown level counts as missing."""
        check_units(repr(self.name), item.units, self.units)
        if self.levels is not None:
            self._check_positions(item)
            unseen = UNSEEN if self.labels else None if strict else MISSING
            codes = apply_to_chunks(
                _Coder(self.name, self.levels, unseen),
                xr.Variable(item.dims, item.array.data if item.array.chunks else _labels_of(item)),
                dtype=np.intp,
            )
            return Field(role, codes, (), level_codes)
        if self.clock is not None:
            return Field(role, xr.Variable(item.dims, self.numbers(item.array.variable)))
        non_negative = role in ("weights", "trials") or self.weighting is not None
        if self.grid is None:
            return Field(role, numeric(item), (), Numbers(self.name, None, non_negative))
        if self.series is not None:
            windows, prepare = self.windows(item), Numbers(self.name)
            if len(self.grid.axes) > 1:
                across = self.grid.resampling_from(self.grid.seen_in(item), self.name)
                prepare = Numbers(self.name, across)
            return Field(role, numeric(item), self.grid.dims, prepare, windows=windows)
        if self.weighting == "mask" and item.array.dtype.kind != "b":
            raise ValueError(
                f"The fit's grid_weights were a mask, but {self.name!r} holds {item.array.dtype} "
                "here. Put the mask itself in the data, under that name."
            )
        resampling = self.grid.resampling_from(self.grid.seen_in(item), self.name)
        prepare = Numbers(self.name, resampling, non_negative)
        return Field(role, numeric(item), self.grid.dims, prepare)

    def windows(self, item: Named) -> Windows:
        assert self.grid is not None
        lags = self.grid.axes[0]
        if lags.dim in item.dims:
            raise ValueError(
                f"The dim {lags.dim!r} is made from the series {self.name!r}, which cannot "
                "have it itself. Pass the plain series, or rename that dim."
            )
        timeline = Timeline.of(item, self.series)
        timeline.check_step(self.step, self.timed, self.name)
        return timeline.windows(lags, self.name)

    def _check_positions(self, item: Named) -> None:
        array = item.array
        unlabelled = array.dims == (self.source,) and not array.coords.keys() & {self.source}
        if self.labels and unlabelled and array.size != len(self.levels or ()):
            raise ValueError(
                f"The dim {self.source!r} has no coordinate, and not the size that it had in the "
                "fit, so its levels cannot be told. Give it a coordinate, in the fit's data too."
            )

    def numbers(self, values: xr.Variable) -> Array:
        """Values of this variable, in memory, as the numerics see them."""
        if is_times(values) != bool(self.clock):
            held = "times" if self.clock else "numbers"
            raise ValueError(
                f"{self.name!r} held {held} in the fit, but holds {values.dtype} here."
            )
        if self.clock is None:
            return values.compute().values.astype(float)
        return self.clock.count(values.to_base_variable().compute(), self.name)


def levels_among(item: Named, used: xr.Variable | None) -> list[str]:
    """The levels that the `used` samples have."""
    variable = xr.Variable(item.dims, item.array.variable.compute().values)
    values = variable.values.ravel()
    if used is not None:
        used = used.any([dim for dim in used.dims if dim not in variable.dims])
        values = values[used.set_dims(dict(variable.sizes)).values.ravel()]
    found = set(_as_text(pd.unique(values))) - {""}
    declared = _as_text(getattr(item.array.dtype, "categories", ()))
    return [level for level in declared if level in found] or sorted(found)


def categorical_variable(item: Named, used: xr.Variable | None) -> Variable:
    """Its levels are those found among the `used` samples."""
    levels = levels_among(item, used)
    if len(levels) < 2:
        raise ValueError(
            f"{item.name!r} is constant: its levels among the samples used are {levels}. Leave it "
            "out of the model."
        )
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"{item.name!r} has {len(levels)} levels, and the limit is {MAX_LEVELS}. If it holds "
            "numbers, convert it; if it identifies groups, make it an xfda.terms.Fixed or Random."
        )
    return Variable(item.name, levels=tuple(levels))


def _labels_of(item: Named) -> Array:
    """Objects and categories stay as they are, which keeps a missing one missing."""
    array = item.array
    return array.values if array.dtype.kind == "O" else plain_labels(array.variable)


def group_variable(item: Named) -> Variable:
    """Any dtype is a label."""
    values = np.sort(pd.unique(pd.Series(_labels_of(item).ravel()).dropna().to_numpy()))
    levels = tuple(text for text in _as_text(values) if text)
    if not levels:
        raise ValueError(f"All the {item.name} are missing. Leave that term out.")
    dtype = str(values.dtype) if values.dtype.kind in "biufM" else "object"
    return Variable(item.name, levels=levels, labels=dtype)


def _as_text(values: Array | tuple) -> list[str]:
    """Levels as strings, the empty one being "missing": files store None so."""

    def text(value: object) -> str:
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, float | np.floating) and value.is_integer():
            return str(int(value))
        if isinstance(value, np.datetime64) and not np.isnat(value):
            return str(value.astype("M8[us]"))
        return "" if pd.isna(value) else str(value)

    return [text(value) for value in values]


@dataclass(frozen=True)
class _Coder:
    name: str
    levels: tuple[str, ...]
    unseen: int | None
    """The code of a level that it does not know, or None if that is an error."""

    __name__ = "coded"  # Otherwise dask names tasks by the repr, and fails on a "-" in it.

    def __call__(self, values: Array) -> Array:
        positions, distinct = pd.factorize(np.ravel(values), use_na_sentinel=False)
        known = {level: code for code, level in enumerate(self.levels)}
        texts = _as_text(distinct)
        if self.unseen is None and (
            unseen := [text for text in texts if text and text not in known]
        ):
            raise ValueError(
                f"{self.name!r} has the unseen level {unseen[0]!r}; the fit knows "
                f"{list(self.levels)}. Drop or relabel those samples, or refit with them."
            )
        codes = np.array(
            [known.get(text, self.unseen if text else MISSING) for text in texts], dtype=np.intp
        )
        return codes[positions].reshape(np.shape(values))
