"""Powers of units, which derivatives and L² norms need."""

from xfda.results.labels import multiply_units


def raise_units(units: str | None, exponent: float) -> str | None:
    """The units of a power, or None if they are unknown."""
    base = multiply_units(units)
    if base is None or base == "1" or exponent == 1:
        return base
    return f"{base if base.isalnum() else f'({base})'}^{exponent:g}"
