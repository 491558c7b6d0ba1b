"""Units as text: reading them, and telling whether two spellings agree."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

_NAMES = {
    "1": "dimensionless unitless",
    "%": "percent",
    "m": "meter metre",
    "g": "gram",
    "t": "tonne metric_ton",
    "s": "second sec",
    "min": "minute",
    "h": "hour hr",
    "d": "day",
    "yr": "year",
    "month": "month",
    "K": "kelvin degk degreek degreekelvin degkelvin °k delta_degree_celsius",
    "°C": "celsius degc degreec degreecelsius degcelsius °c",
    "°F": "fahrenheit degf degreef degreefahrenheit °f",
    "°": "degree deg arcdegree",
    "°N": "degreenorth degreen",
    "°E": "degreeeast degreee",
    "rad": "radian",
    "l": "liter litre",
    "ha": "hectare",
    "ft": "foot feet",
    "in": "inch inches",
    "Pa": "pascal",
    "bar": "bar",
    "N": "newton",
    "J": "joule",
    "W": "watt",
    "Wh": "watthour",
    "V": "volt",
    "A": "ampere",
    "S": "siemens",
    "Hz": "hertz",
    "mol": "mole",
    "psu": "psu",
}
"""Each symbol's other names. Case, underscores and a plural do not matter in a name."""
_NOISE = re.compile(r"(?<=degree)s|_|(?<=\w\w)s$")
_SYMBOLS = {_NOISE.sub("", n): symbol for symbol, names in _NAMES.items() for n in names.split()}
_PREFIXES = {
    **{"nano": -9, "micro": -6, "milli": -3, "centi": -2, "deci": -1},
    **{"hecto": 2, "kilo": 3, "mega": 6, "giga": 9},
}
_SHORT_PREFIXES = {"u": -6} | dict(zip("nμmcdhkMG", _PREFIXES.values(), strict=True))

_CALENDAR = re.compile(r"(.* since .*) \((\w+)\)")
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_FACTOR = re.compile(
    r"[\s.*·]*(?P<over>/|per\s)?\s*"
    r"(?:(?P<number>\d+\.?\d*(?:e[-+]?\d+)?)|(?P<word>(?:[^\W\d]|[%°])+)|\((?P<group>[^()]*)\))"
    r"(?:(?:\s*(?:\^|\*\*)\s*)?(?P<power>[-+]?\d+)(?!\.\d))?"
)


def units_in(attrs: Mapping[Hashable, Any]) -> str | None:
    """The units that attrs declare. Those of undecoded dates end in their calendar, if any."""
    units = attrs.get("units")
    if units is None or not (text := _as_text(units)):
        return None
    return f"{text} ({attrs['calendar']})" if " since " in text and "calendar" in attrs else text


def unit_attrs(units: str | None) -> dict[str, str]:
    """The inverse of `units_in`."""
    if dated := _CALENDAR.fullmatch(units or ""):
        return {"units": dated[1], "calendar": dated[2]}
    return {"units": units} if units else {}


def dequantified(variable: xr.Variable) -> xr.Variable:
    """With pint's unit as text in the attrs; the variable itself if it has none."""
    if hasattr(variable._data, "magnitude"):  # The public `data` would read a file whole.
        units, variable = variable.data.units, variable.copy(False, variable.data.magnitude)
    elif hasattr(units := variable.attrs.get("units"), "dimensionality"):
        variable = variable.copy(deep=False)
    else:
        return variable
    variable.attrs["units"] = _as_text(units)
    return variable


def points_and_units(points: ArrayLike) -> tuple[np.ndarray, str | None]:
    """Points given as a list, an array, a DataArray or a pint quantity, and their units."""
    data: Any = points.data if isinstance(points, xr.DataArray | xr.Variable) else points
    if hasattr(data, "magnitude"):
        return np.array(data.magnitude), _as_text(data.units)
    return np.array(points), units_in(getattr(points, "attrs", {}))


def _as_text(units: object) -> str:
    if not hasattr(units, "dimensionality"):
        return str(units).strip()
    # UDUNITS reads pint's compact form, but for these two names.
    return f"{units:C}".replace("dimensionless", "1").replace("delta_degree_Celsius", "K")


def check_units(what: str, found: str | None, expected: str | None) -> None:
    if found and expected and not same_units(found, expected):
        raise ValueError(
            f"{what} has units {found!r}, where {expected!r} is expected. Convert the values, or "
            "correct the units attribute if the two mean the same."
        )


def same_units(first: str, second: str) -> bool:
    """Whether two spellings, such as "m s-1" and "meter / second", mean one unit."""
    if first == second:
        return True
    one, other = unit_attrs(first), unit_attrs(second)
    calendars = {each["calendar"].lower() for each in (one, other) if "calendar" in each}
    calendars = {_CALENDARS.get(name := c.removeprefix("proleptic_"), name) for c in calendars}
    return len(calendars) < 2 and _meaning(one["units"]) == _meaning(other["units"])


def _meaning(units: str) -> object:
    """Equal for equal units. Text that is not understood stands for itself."""
    step, *origin = units.split(" since ", 1)
    if origin:
        fields = re.sub(r"\d+", lambda n: str(int(n[0])), origin[0].replace("T", " ", 1))
        return _meaning(step), re.sub(r"([ :.]0)*\s*(Z|U ?C)?$", "", fields)
    text = unicodedata.normalize("NFKC", units).replace("\N{MINUS SIGN}", "-")
    powers = _powers(
        re.sub(r"(?i)\b(deg|degrees?) (?=[CFK]\b|cel|kel|fah|north|east)", r"\1", text)
    )
    if powers is None:
        return units
    return {symbol: round(power, 9) for symbol, power in powers.items() if abs(power) > 1e-9}


def _powers(text: str) -> Counter[str] | None:
    """The exponent of each symbol, and under "10" that of the numeric factor."""
    powers: Counter[str] = Counter()
    while text := text.rstrip():
        if not (factor := _FACTOR.match(text)):
            return None
        if factor["word"]:
            own: Mapping[str, Any] | None = _word(factor["word"])
        elif factor["number"]:
            own = {"10": math.log10(number)} if (number := float(factor["number"])) else None
        else:
            own = _powers(factor["group"])
        if own is None:
            return None
        power = int(factor["power"] or 1) * (-1 if factor["over"] else 1)
        powers.update({symbol: power * each for symbol, each in own.items()})
        text = text[factor.end() :]
    return powers


def _word(word: str) -> dict[str, int]:
    name = _NOISE.sub("", word.lower())
    word = re.sub("^(.?)L$", r"\1l", word)
    readings: list[tuple[str | None, int]] = [(word, 0), (_SYMBOLS.get(name), 0)]
    readings += [(word[1:], _SHORT_PREFIXES[word[0]])] if word[0] in _SHORT_PREFIXES else []
    readings += [
        (_SYMBOLS.get(name.removeprefix(prefix)), decades)
        for prefix, decades in _PREFIXES.items()
        if name.startswith(prefix)
    ]
    symbol, decades = next(((s, d) for s, d in readings if s and s in _NAMES), (word, 0))
    if symbol == "bar":
        symbol, decades = "Pa", decades + 5
    return {"10": decades} | ({} if symbol == "1" else {symbol: 1})
