"""Units as a reader expects them: "K/K/(degrees_east)" is "°E⁻¹", and "ug m-3" is "µg m⁻³"."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

_SYMBOLS = {
    r"(deg|degrees?)[_ ]?(C|[Cc]elsius)|[Cc]elsius": "°C",
    r"(deg|degrees?)[_ ]?(F|[Ff]ahrenheit)": "°F",
    r"degrees?_?(E|east)": "°E",
    r"degrees?_?(N|north)": "°N",
    r"percent": "%",
    r"u(g|m|s|mol|atm|L)": r"µ\1",
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_PLAIN = str.maketrans("²³", "23")
_LETTER = r"(?:[^\W\d²³]|[%°$])"
_WORDS = re.compile(rf"(?!.* per )(?:{_LETTER}+ )+{_LETTER}+", re.IGNORECASE)
# Digits end a name, and are no power, in the likes of CO2, N2O, PM2.5 and log10.
_NAME = rf"(?:{_LETTER}*(?:[OH]\d|PM[\d.]*\d|log\d+)|{_LETTER}+(?:\d+{_LETTER}+)*)(?!{_LETTER})"
_TOKEN = re.compile(
    rf"\s*(?:(?P<over>/|(?i:per)\s)|[.*·]|(?P<open>\()|"
    rf"(?:(?P<close>\))|(?P<number>\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)|(?P<name>{_NAME}))"
    r"(?:(?:\^|\*\*)(?P<power>[-+]?\d+(?:\.\d+)?)|(?P<whole>[-+]?\d+|[²³]))?)"
)

Powers = dict[str | float, float]
"""The exponent of each name, and of each number."""


def readable(units: str) -> str:
    """With like factors cancelled, unless all would be, as in "kg/kg".

    What is not plainly a product of powers stays as it is.
    """
    text = re.sub(r"(\^|\*\*)\(([-+]?[\d.]+)\)", r"^\2", units.strip())
    if re.search(r"\b(since|after|from|ref|lg|ln|lb|log\d*)\b\s*[(\d]", text):
        return units
    try:
        powers = _product(text, _tokens(text), 0)
        scale = _scaled(math.prod(k**power for k, power in powers.items() if isinstance(k, float)))
    except (ValueError, ArithmeticError):
        return units
    above = {k: power for k, power in powers.items() if isinstance(k, str) and power > 0}
    below = {k: power for k, power in powers.items() if isinstance(k, str) and power < 0}
    if len(above) == 1 and list(below.values()) == [-1]:
        (name,) = below
        factors = [f"{_raised(*above.popitem())}/{f'({name})' if ' ' in name else name}"]
    else:
        factors = [_raised(*each) for each in (above | below).items()]
    named = any(isinstance(factor, str) for factor in powers)
    return " ".join([*scale, *factors]) or (units if named else "")


def _tokens(text: str) -> Iterator[re.Match[str]]:
    position = 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise ValueError(text)
        position = token.end()
        yield token


def _product(text: str, tokens: Iterator[re.Match[str]], start: int) -> Powers:
    """From `start` to the closing bracket, with its power."""
    powers: Powers = defaultdict(float)
    sign, end, outer, divided = 1, len(text), 1.0, False
    for token in tokens:
        power = float((token["power"] or token["whole"] or "1").translate(_PLAIN))
        if token["close"]:
            end, outer = token.start(), power
            break
        if token["open"]:
            factors = _product(text, tokens, token.end())
        elif token["name"] or token["number"]:
            factors = {_symbol(token["name"]) if token["name"] else float(token["number"]): power}
        else:
            sign = -1 if token["over"] else 1
            continue
        if (divided and sign > 0) or (token["whole"] and token["number"] not in (None, "10")):
            # UDUNITS reads "g/100 g" as g²/100 and "1-5" as a power, which no author means.
            raise ValueError(text)
        for factor, own in factors.items():
            powers[factor] += sign * own
        sign, divided = 1, sign < 0
    if bool(start) != (end < len(text)):
        raise ValueError(text)
    if _WORDS.fullmatch(words := text[start:end].strip()):
        # Perhaps a phrase, such as "number of deaths".
        return {" ".join(map(_symbol, _symbol(words).split())): outer}
    return {factor: power * outer for factor, power in powers.items()}


def _symbol(name: str) -> str:
    for pattern, symbol in _SYMBOLS.items():
        if found := re.fullmatch(pattern, name):
            return found.expand(symbol)
    return name


def _raised(name: str, power: float) -> str:
    if power == 1:
        return name
    base = f"({name})" if " " in name or name[-1].isdigit() else name
    exponent = f"{power:g}"
    return base + (exponent.translate(_SUPERSCRIPTS) if power.is_integer() else f"^{exponent}")


def _scaled(scale: float) -> list[str]:
    exponent = round(math.log10(scale))
    if not math.isclose(scale, 10.0**exponent) or 0 < abs(exponent) < 3:
        return [f"{scale:g}"]
    return ["10" + str(exponent).translate(_SUPERSCRIPTS)] if exponent else []
