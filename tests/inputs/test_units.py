import numpy as np
import pint
import pytest
import xarray as xr

import xfda
from tests.factories import additive, assert_same, concurrent, curves
from xfda.inputs.units import same_units
from xfda.results.labels import divide_units, multiply_units, raise_units

SPELLINGS = [
    ["degC", "degree_Celsius", "degrees_C", "°C", "Celsius", "deg C", "degrees Celsius"],
    ["K", "kelvin", "degK", "Kelvin"],
    ["degF", "degree_Fahrenheit"],
    ["m", "meter", "metres"],
    ["mm", "millimeters"],
    ["Mm", "1e6 m"],
    ["km", "kilometer", "1000 m"],
    ["ms", "millisecond"],
    ["mS", "millisiemens"],
    ["m s-1", "m/s", "meter / second", "m s**-1", "m.s^-1", "m·s⁻¹", "metres per second"],
    ["m s", "s m"],
    ["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "kilogram / meter ** 2 / second"],
    ["ug/m3", "µg m-3", "μg/m³"],
    ["hPa", "mbar", "millibars"],
    ["Pa"],
    ["mL", "ml"],
    ["1", "dimensionless", "kg/kg"],
    ["%", "percent"],
    ["degrees_north", "degree_N"],
    ["degrees_east"],
    ["day", "days", "d"],
    ["people"],
    ["m^0.5"],
    ["days since 2000-01-01", "day since 2000-1-1 00:00:00", "days since 2000-01-01T00:00Z"],
    ["days since 2000-01-10"],
    ["days since 2000-01-01 10:00"],
    ["days since 2001-01-01 (noleap)", "days since 2001-01-01 (365_day)"],
    ["days since 2001-01-01 (360_day)"],
]


def test_spellings_agree_exactly_where_they_mean_one_unit():
    every = [(text, group) for group, texts in enumerate(SPELLINGS) for text in texts]
    assert not [(a, b) for a, i in every for b, j in every if same_units(a, b) != (i == j)]


def test_new_data_may_spell_its_units_otherwise():
    data, new = curves(), curves()
    data.x.attrs["units"], data.t.attrs["units"] = "degC", "m"
    new.x.attrs["units"], new.t.attrs["units"] = "degree_Celsius", "metres"
    fit = concurrent(data)
    assert_same(fit.fda.predict(new), fit.fda.predict(data))


def test_derived_units_are_those_that_udunits_reads_or_none():
    assert raise_units("m2", 2) == "(m2)^2"
    assert divide_units("meter ** 2", "s") == "(meter^2)/s"
    assert divide_units("dimensionless", "hours since 2000-01-01") == "1/hours"
    assert raise_units("m", 0.5) is multiply_units("K", "m^0.5") is divide_units("dBZ", "m") is None
    assert multiply_units("K", "percent") == "K (percent)"
    assert divide_units("", "m") is None


@pytest.mark.parametrize("in_attrs", [False, True])
def test_a_grid_keeps_the_unit_that_pint_gave_it(in_attrs):
    units, data = pint.UnitRegistry(), curves()
    data.x.attrs["units"], data.y.attrs["units"] = "K", "kg"

    def on(unit):
        grid = xr.Variable("t", units.Quantity(data.t.values, unit))
        if in_attrs:
            grid = xr.Variable("t", data.t.values, {"units": units.Unit(unit)})
        return data.drop_vars("t").assign_coords(xr.Coordinates({"t": grid}, indexes={}))

    fit = additive(on("km"))
    slope = fit.fda.slope().slope
    assert (slope.units, slope.t.units) == ("kg/K/kilometer", "kilometer")
    with pytest.raises(ValueError, match="has units 'meter', where 'kilometer' is expected"):
        fit.fda.predict(on("m"))


def test_undecoded_dates_keep_their_calendar(tmp_path):
    attrs = {"units": "days since 2000-01-01", "calendar": "360_day"}
    data = curves().assign_coords(t=("t", 20.0 * np.arange(21), attrs))
    data.z.attrs = attrs
    fit = additive(data, covariates=xfda.terms.Smooth("z"))
    fit.to_netcdf(tmp_path / "fit.nc")
    reopened, decoded = xr.load_dataset(tmp_path / "fit.nc"), data.assign(t=xr.decode_cf(data).t)
    assert reopened.indexes["t"].equals(decoded.indexes["t"])
    for new in (data, decoded):
        assert_same(reopened.fda.predict(new), fit.fda.predict(data).values)
    assert attrs.items() <= fit.fda.effect("z").value.attrs.items()
    assert attrs.items() <= xfda.register(data.x, "t", method="shift").warp.attrs.items()
    with pytest.raises(ValueError, match=r"noleap.*360_day"):
        fit.fda.predict(data.assign_coords(t=data.t.assign_attrs(calendar="noleap")))
