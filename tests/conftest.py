import dask
import pytest
import xarray as xr
from hypothesis import settings

import xfda  # noqa: F401 (it adds the accessors)
from tests.real_data import DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=10, database=None)
settings.load_profile("seeded")

if "use_new_combine_kwarg_defaults" in xr.get_options():
    xr.set_options(use_new_combine_kwarg_defaults=True)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets whose licences keep them out of the repository."""
    if not DATA.is_dir():
        pytest.skip("needs XFDA_DATA")
    return DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """That folder may hold only some of the sets."""
    try:
        return (yield)
    except FileNotFoundError as error:
        if str(DATA) not in str(error.filename or error):
            raise
        pytest.skip(f"XFDA_DATA lacks a file: {error}")


@pytest.fixture
def no_compute():
    """A context in which any dask computation fails."""

    def refuse(*args, **kwargs):
        raise AssertionError("dask was asked to compute")

    return lambda: dask.config.set(scheduler=refuse)
