"""Records: dataclasses of arrays whose first axis is the cells, and that a fit stores.

A field is declared once, with `public` or `private`. A `Schema` adds the sizes of the axes, and
from those two come the results of an empty cell, the fit's variables, and reading them back.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from xfda.numerics.blocks import Array, Arrays

Record = TypeVar("Record")

Use = Literal["predict", "interval", "report", "summary"]
"""The first job that needs a field: a prediction, its interval, or a report on the fit. What only
the summary needs, a fit may lack."""

PRIVATE = "xfda_"
"""Starts the names of the variables and dims that only xfda reads."""


@dataclass(frozen=True)
class Slot:
    """One stored array. `axes` follow that of the cells."""

    long_name: str
    axes: tuple[str, ...]
    use: Use
    is_public: bool
    units: str | None = None
    shape: tuple[int, ...] = ()
    dtype: type = float


def public(
    long_name: str, *axes: str, use: Use = "report", count: bool = False, units: str | None = None
) -> Any:
    """A field that users read, under its own name. `units` may be "response"."""
    dtype = int if count else float
    return field(metadata={"slot": Slot(long_name, axes, use, True, units, (), dtype)})


def private(long_name: str, *axes: str, use: Use = "predict", single: bool = False) -> Any:
    """A field that only xfda reads, perhaps in `single` precision."""
    dtype = np.float32 if single else float
    return field(metadata={"slot": Slot(long_name, axes, use, False, dtype=dtype)})


def part() -> Any:
    """A field that holds a record, or a tuple of them."""
    return field()


@dataclass(frozen=True)
class Schema:
    """The shape of a record.

    Attributes
    ----------
    sizes
        Of each axis. A field does without any axis that is not listed.
    parts
        For each field that holds a record, or a tuple of them, its schema or theirs.
    omitted
        Fields that are not stored. They read back as None, as do those that are not declared.
    scope
        Keeps the private names apart from those of other records.
    """

    record: type
    sizes: Mapping[str, int] = field(default_factory=dict)
    parts: Mapping[str, "Schema | tuple[Schema, ...]"] = field(default_factory=dict)
    omitted: Collection[str] = ()
    scope: str = ""

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """By the names of the fit's variables, with their dims and shapes."""
        slots = {}
        for name, slot in self._own.values():
            axes = [axis for axis in slot.axes if axis in self.sizes]
            dims = axes if slot.is_public else [PRIVATE + self.scope + axis for axis in axes]
            slots[name] = replace(slot, axes=tuple(dims), shape=tuple(self.sizes[a] for a in axes))
        for inner in self.parts.values():
            for schema in inner if isinstance(inner, tuple) else (inner,):
                slots |= schema.slots
        return slots

    def names(self, *uses: Use) -> list[str]:
        return [name for name, slot in self.slots.items() if slot.use in uses]

    def blank(self) -> Arrays:
        """One cell without data: NaN, and counts of zero."""
        return {
            name: np.full(slot.shape, 0 if slot.dtype is int else np.nan, slot.dtype)
            for name, slot in self.slots.items()
        }

    def flat(self, record: Any) -> Arrays:
        return dict(self._arrays(record))

    def read(self, arrays: Mapping[str, Array]) -> Any:
        """The record, with None for whatever `arrays` lacks."""
        found: dict[str, Any] = dict.fromkeys(each.name for each in fields(self.record))
        found |= {own: arrays.get(name) for own, (name, _) in self._own.items()}
        for own, inner in self.parts.items():
            many = isinstance(inner, tuple)
            found[own] = tuple(s.read(arrays) for s in inner) if many else inner.read(arrays)  # type: ignore[union-attr]
        return self.record(**found)

    @cached_property
    def _own(self) -> dict[str, tuple[str, Slot]]:
        return {
            each.name: (each.name if slot.is_public else PRIVATE + self.scope + each.name, slot)
            for each in fields(self.record)
            if (slot := each.metadata.get("slot")) and each.name not in self.omitted
        }

    def _arrays(self, record: Any) -> Iterator[tuple[str, Array]]:
        for own, (name, _) in self._own.items():
            yield name, getattr(record, own)
        for own, inner in self.parts.items():
            value = getattr(record, own)
            pairs = zip(inner, value, strict=True) if isinstance(inner, tuple) else [(inner, value)]
            for schema, each in pairs:
                yield from schema._arrays(each)


def select(record: Record, cells: Array | slice) -> Record:
    """Some cells of an array, of a record, or of a tuple of those."""
    found: Any = record
    if isinstance(record, np.ndarray):
        found = record[cells]
    elif isinstance(record, tuple):
        found = tuple(select(each, cells) for each in record)
    elif is_dataclass(record) and not isinstance(record, type):
        found = type(record)(*(select(getattr(record, f.name), cells) for f in fields(record)))
    return found
