"""Descriptions that a fit saves: dataclasses as JSON, with their arrays set aside.

A class is saved under a kind, a word that it chooses once, so its Python name may change. Its
fields are saved by name, and must hold every number that its results depend on.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from xfda.numerics.blocks import Array

Saved = TypeVar("Saved", bound=type)

_CLASSES: dict[str, type] = {}
_KINDS: dict[type, str] = {}


def saved(kind: str) -> Callable[[Saved], Saved]:
    """Let fits save a dataclass whose fields hold numbers, text, tuples, arrays or its like."""

    def register(cls: Saved) -> Saved:
        if kind in ("array", "number") or "kind" in [each.name for each in fields(cls)]:
            raise ValueError(
                f"{cls.__name__} cannot be saved: the format itself uses the field name 'kind', "
                "and the kinds 'array' and 'number'. Rename it."
            )
        known = _CLASSES.get(kind, cls)
        # A notebook may define the same class again.
        if (known.__module__, known.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ValueError(f"The kind {kind!r} belongs to {known.__name__}. Choose another.")
        _CLASSES[kind], _KINDS[cls] = cls, kind
        return cls

    return register


def encode(value: Any, arrays: list[Array]) -> Any:
    """As JSON can hold it. Arrays are appended to `arrays`, and leave their position there."""
    if isinstance(value, np.ndarray):
        if not any(value is known for known in arrays):
            arrays.append(value)
        return {"kind": "array", "number": [value is known for known in arrays].index(True)}
    if is_dataclass(value):
        if type(value) not in _KINDS:
            raise TypeError(f"To be saved in a fit, {type(value).__name__} needs @saved(kind).")
        settings = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
        return {"kind": _KINDS[type(value)], **encode(settings, arrays)}
    if isinstance(value, Mapping):
        return {name: encode(each, arrays) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return [encode(each, arrays) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"kind": "number", "text": str(value)}
    return value.item() if isinstance(value, np.generic) else value


def decode(value: Any, array: Callable[[int], Array]) -> Any:
    """The inverse of `encode`, given the array at each position. Sequences become tuples."""
    if isinstance(value, list):
        return tuple(decode(each, array) for each in value)
    if not isinstance(value, dict):
        return value
    settings = {name: decode(each, array) for name, each in value.items()}
    match settings.pop("kind", None):
        case None:
            return settings
        case "array":
            return array(settings["number"])
        case "number":
            return float(settings["text"])
        case kind if kind in _CLASSES:
            return _CLASSES[kind](**settings)
        case kind:
            raise ValueError(
                f"This fit has a term of the kind {kind!r}, which xfda does not know. Import the "
                "module that defines it first."
            )
