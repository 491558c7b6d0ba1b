"""The real data sets inside the package. Their terms are in ``data/README.md``."""

from importlib import resources

import xarray as xr


def load_tecator() -> xr.Dataset:
    """Load 215 near-infrared spectra of meat, with its fat, water and protein content.

    Returns
    -------
    xarray.Dataset
        ``absorbance`` on (``sample``, ``wavelength``), from 850 to 1050 nm, and ``fat``,
        ``water`` and ``protein`` in percent. The ``subset`` coordinate is the original split.

    Notes
    -----
    22 spectra repeat an earlier one exactly, so a random split leaks.

    The data are in the public domain. A publication should name the instrument and the company,
    Tecator, and a copy must keep the permission note in the ``license`` attribute.

    Examples
    --------
    >>> load_tecator().absorbance.shape
    (215, 100)
    """
    return _load("tecator.nc")


def load_bike_sharing() -> xr.Dataset:
    """Load the hourly bike rentals and weather of Washington DC in 2011, one curve a day.

    Returns
    -------
    xarray.Dataset
        ``rentals``, ``temperature`` and ``humidity`` on (``date``, ``hour``), and
        ``daily_rentals`` and ``working_day`` on ``date``.

    Notes
    -----
    115 hours are absent from the source, and are NaN.

    A publication must cite Fanaee-T and Gama (2013), doi:10.1007/s13748-013-0040-3.

    Examples
    --------
    >>> load_bike_sharing().rentals.shape
    (365, 24)
    """
    return _load("bike_sharing_2011.nc")


def load_soybean_trials() -> xr.Dataset:
    """Load the mean yields of 591 soybean trials at 63 sites in 1989 to 2019, with their weather.

    Returns
    -------
    xarray.Dataset
        ``seed_yield`` on ``trial``, and ``tmax``, ``tmin`` and ``rain`` on (``trial``, ``day``)
        from planting. ``site``, ``year``, ``lat`` and ``lon`` are coordinates.

    Notes
    -----
    A season ends at maturity, and its later days are NaN.

    The licence is CC BY 4.0. A publication must credit Krause, Dias, Singh and Beavis (2022),
    doi:10.1101/2022.04.11.487885.

    Examples
    --------
    >>> load_soybean_trials().tmax.shape
    (591, 140)
    """
    return _load("soybean_trials.nc")


def _load(filename: str) -> xr.Dataset:
    with resources.as_file(resources.files("xfda.datasets") / "data" / filename) as path:
        return xr.load_dataset(path, engine="netcdf4").drop_encoding()
