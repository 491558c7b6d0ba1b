import matplotlib
import matplotlib.pyplot as plt
import pytest

from tests import factories

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def data():
    found = factories.curves()
    for name, units in {"x": "K", "y": "kg", "u": "m", "z": "g", "t": "s"}.items():
        found[name].attrs["units"] = units
    return found


@pytest.fixture(scope="session")
def additive(data):
    return factories.additive(data, covariates=["z", "group"])


@pytest.fixture(scope="session")
def concurrent(data):
    return factories.concurrent(data)


@pytest.fixture(scope="session")
def by_lat():
    return factories.additive(factories.curves(40, 11, cells=3))
