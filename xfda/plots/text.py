"""Labels from names and attrs, which matplotlib shows letter for letter."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xfda.inputs.arrays import plain_labels
from xfda.numerics.blocks import Array
from xfda.plots.units import readable

WIDTH = 36
"""The number of letters that fit along the shorter side of a panel."""


def literal(text: str, width: int = WIDTH) -> str:
    """The text in lines of at most `width` letters, with no way into mathtext."""
    from matplotlib import rcParams

    text = "\n".join(part for line in text.splitlines() for part in _wrapped(line, width))
    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


def _wrapped(line: str, width: int) -> list[str]:
    """Units stay together if they can."""
    name, bracket, units = line.rpartition(" [")
    if len(line) <= width or not bracket:
        return _lines(line, width)
    *lines, last = _lines(name, width) or [""]
    if len(last + bracket + units) <= width:
        return [*lines, last + bracket + units]
    return [*lines, last, *_lines(f"[{units}", width)]


def _lines(text: str, width: int) -> list[str]:
    """Broken at spaces. A word longer than a line breaks after "_" or "/" if it can."""
    lines: list[str] = []
    for word in text.split():
        pieces = (
            [word]
            if len(word) <= width
            else re.findall(f".{{1,{width}}}?(?:[_/]|$)|.{{{width}}}", word)
        )
        for i, piece in enumerate(pieces):
            space = "" if i else " "
            if lines and len(lines[-1] + space + piece) <= width:
                lines[-1] += space + piece
            else:
                lines.append(piece)
    return lines


def shortened(text: str, width: int) -> str:
    """Like `literal`, but on one line. The middle goes, since names often differ at their ends."""
    half = width // 2
    return literal(text if len(text) <= width else f"{text[: half - 1]}…{text[-half:]}", width)


def with_units(name: str, units: object) -> str:
    shown = "" if units is None else readable(str(units))
    return f"{name} [{shown}]" if shown else name


def quantity(value: float, units: object) -> str:
    """Such as "19.5 °C"."""
    number = np.format_float_positional(value, 4, fractional=False, trim="-").replace("-", "−")
    return f"{number} {readable(str(units or ''))}".strip()


def label_of(array: xr.DataArray) -> str:
    """As xarray labels an axis: the long name, the standard name or the name, and the units."""
    name = array.attrs.get("long_name", array.attrs.get("standard_name", array.name))
    return with_units("" if name is None else str(name), array.attrs.get("units")).strip()


def labels_along(coordinate: xr.DataArray) -> Array:
    """A coordinate's labels as numbers, times or strings. A MultiIndex has its levels joined."""
    if coordinate.dtype.kind == "O" and isinstance(coordinate.values[0], tuple):
        return np.array([", ".join(map(spelled, levels)) for levels in coordinate.values])
    return plain_labels(coordinate.variable)


def spelled(value: Any) -> str:
    """One label of a coordinate, briefly."""
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    return str(value).removesuffix(" 00:00:00")


def place_name(data: xr.Dataset, positions: Mapping[Hashable, int]) -> str:
    """Such as "lat = 10, lon = 5"."""
    return ", ".join(
        f"{dim} = {spelled(labels_along(data[dim])[i])}" for dim, i in positions.items()
    )


def caption(*parts: str) -> str:
    """The parts that are not empty, one to a line."""
    return "\n".join(part for part in parts if part)


def listed(*parts: str) -> str:
    """The parts that are not empty, on one line."""
    return ", ".join(part for part in parts if part)


def how_many(shown: int, total: int, things: str) -> str:
    """A note that some are left out, if they are."""
    return f"{shown:,} of {total:,} {things}" if shown < total else ""
