import pytest
import xarray as xr

from xfda.datasets import load_bike_sharing, load_tecator


@pytest.mark.parametrize(
    ("load", "filename"),
    [(load_tecator, "tecator.nc"), (load_bike_sharing, "bike_sharing_2011.nc")],
)
def test_equals_the_source_file(load, filename, shared_data):
    xr.testing.assert_identical(load(), xr.load_dataset(shared_data / "embeddable" / filename))


@pytest.mark.parametrize(
    ("load", "terms"), [(load_tecator, "permission note"), (load_bike_sharing, "Fanaee-T")]
)
def test_carries_its_terms_and_no_encoding(load, terms):
    data = load()
    assert terms in data.attrs["license"]
    assert not any(variable.encoding for variable in data.variables.values())
