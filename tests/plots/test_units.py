import pytest

from xfda.plots.text import literal
from xfda.plots.units import readable


@pytest.mark.parametrize(
    ("units", "shown"),
    [
        ("K/K/(degrees_east)", "°E⁻¹"),
        ("K K-1 degrees_east-1", "°E⁻¹"),
        ("(ug m-3)/degC/h", "µg m⁻³ °C⁻¹ h⁻¹"),
        ("kg/(m2.s)", "kg m⁻² s⁻¹"),
        ("(m/s)^2", "m² s⁻²"),
        ("m**2 s^(-1)", "m²/s"),
        ("(1e-3)/K", "10⁻³ K⁻¹"),
        ("mg CO2 m-2", "mg CO2 m⁻²"),
        ("(number of deaths)/(degrees Celsius)", "number of deaths/°C"),
        ("1", ""),
    ],
)
def test_products_are_simplified(units, shown):
    assert readable(units) == shown


@pytest.mark.parametrize(
    "units",
    [
        *("days since 1970-01-01", "K @ 273.15", "log10(mm)", "m^-0.5", "kg/kg", "g/100 g"),
        *("deaths per 100000 people", "1-5", "0", "10^999", "(m", "m)", "<b>"),
    ],
)
def test_other_units_stay_as_written(units):
    assert readable(units) == units


def test_lines_break_between_words():
    label = "sea_water_potential_temperature_anomaly [micromole/kilogram per-mille fortnight-1]"
    assert literal(label, 24).splitlines() == [
        "sea_water_potential_",
        "temperature_anomaly",
        "[micromole/kilogram",
        "per-mille fortnight-1]",
    ]
