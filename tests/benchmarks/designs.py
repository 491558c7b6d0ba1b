"""Simulated studies that are hard for tuning or for errors. Each Dataset carries its truth."""

import numpy as np
import xarray as xr
from scipy import signal

GRID = np.linspace(0, 1, 60)
SLOPE = xr.DataArray(2 * np.sin(2 * np.pi * GRID), {"t": GRID})


def cosines(orders, t):
    return np.cos(np.pi * np.outer(orders, t))


def random_curves(rng, **sizes):
    """Sums of twenty orthonormal cosines, the k-th with a normal amount of sd 1/k."""
    orders = np.arange(1, 21)
    amounts = rng.standard_normal((*sizes.values(), orders.size)) / orders
    return xr.DataArray(np.sqrt(2) * amounts @ cosines(orders, GRID), {"t": GRID}, [*sizes, "t"])


def normal(rng, **sizes):
    return xr.DataArray(rng.standard_normal(tuple(sizes.values())), dims=list(sizes))


def autoregressive(shocks, dim, rho):
    """Turn independent values into a stationary series with the same variance."""
    scale = np.where(np.arange(shocks.sizes[dim]), np.sqrt(1 - rho**2), 1)
    scaled = shocks * xr.DataArray(scale, dims=dim)
    return shocks.copy(data=signal.lfilter([1], [1, -rho], scaled, shocks.get_axis_num(dim)))


def linear_effect(x):
    return (x * SLOPE).integrate("t")


def independent_samples(rng, noise=1.0, **sizes):
    """The textbook case, for other designs to spoil."""
    x = random_curves(rng, **sizes)
    expected = linear_effect(x)
    return xr.Dataset({"x": x, "expected": expected, "y": expected + noise * normal(rng, **sizes)})


def repeated_visits(rng, subjects=60, visits=8):
    """A subject's curve barely changes between visits, and each subject has a level of its own."""
    subject = xr.DataArray(np.arange(subjects).repeat(visits), dims="visit")
    x = random_curves(rng, person=subjects).isel(person=subject)
    x = x + 0.05 * random_curves(rng, visit=subject.size)
    error = normal(rng, person=subjects).isel(person=subject)
    error = error + 0.3 * normal(rng, visit=subject.size)
    expected = linear_effect(x)
    return xr.Dataset({"x": x, "expected": expected, "y": expected + error}, {"subject": subject})


def crop_panel(rng, counties=190, years=30):
    """Summer temperatures and yields, whose anomalies are both shared by nearby counties.

    `y` is linear in temperature. `y_heat` is not, and has effects of years, and of counties that
    follow their climate; `warming` is its mean change under two more degrees.
    """
    lat, lon = rng.uniform(33, 47, counties), rng.uniform(-102, -82, counties)
    degrees = np.hypot(np.subtract.outer(lat, lat), 0.77 * np.subtract.outer(lon, lon))
    factor = np.linalg.cholesky(np.exp(-degrees / 6) + 1e-6 * np.eye(counties))

    def regional(**sizes):
        white = normal(rng, county=counties, **sizes)
        return white.copy(data=np.tensordot(factor, white.values, 1))

    day = xr.DataArray(np.arange(91, 274), dims="day")
    lat = xr.DataArray(lat, dims="county")
    weather = 3.3 * autoregressive(regional(year=years, day=day.size), "day", 0.7)
    normals = 12 - 0.7 * (lat - 40) + 14 * np.cos(2 * np.pi * (day - 200) / 365)
    data = xr.Dataset(
        {
            "temperature": weather + 0.8 * regional(year=years) + normals,
            "beta": -0.002 * np.exp(-(((day - 200) / 30) ** 2)),
        },
        {"county": np.arange(counties), "year": 1990 + np.arange(years), "day": day},
    )
    error = 0.1 * regional(year=years) + 0.06 * normal(rng, county=counties, year=years)
    own = 0.25 * regional() + 0.03 * (lat - 40) + 0.015 * (data.year - 1990)
    heat = heat_effect(data.temperature)
    return data.assign(
        y=(data.temperature * data.beta).integrate("day") + error,
        y_heat=heat + own + 0.05 * normal(rng, year=years) + error,
        warming=(heat_effect(data.temperature + 2) - heat).mean(),
    )


def heat_effect(temperature):
    """A season's effect on log yield: days gain from 10 to 29 degrees, and lose steeply above."""
    daily = 0.0003 * (temperature - 10).clip(0, 19) - 0.006 * (temperature - 29).clip(0, None)
    return daily.sum("day")


def common_shocks(rng, counties=100, years=30, shocks=True):
    """A panel in which z's coefficient is 1. Years shift x and z, and with `shocks` the errors."""
    sizes = {"county": counties, "year": years}
    x = 0.5 * random_curves(rng, **sizes) + random_curves(rng, year=years)
    z = 0.5 * normal(rng, **sizes) + normal(rng, year=years)
    error = shocks * normal(rng, year=years) + normal(rng, **sizes)
    return xr.Dataset(
        {"x": x, "z": z, "y": linear_effect(x) + z + error}, {"year": 1990 + np.arange(years)}
    )


def as_spectra(x, y):
    grid = np.linspace(0, 1, x.shape[1])
    return xr.Dataset({"x": (("sample", "t"), x), "y": ("sample", y)}, {"t": grid})


def faint_signal(rng, n):
    """Of forty cosines, the first seven dominate the curves and the next five make the response."""
    strengths = [1, 0.2, 0.06, 0.03, 0.02, 0.015, 0.01, *(0.005 * 0.8 ** np.arange(33))]
    amounts = rng.standard_normal((n, 40))
    x = (amounts * strengths) @ cosines(np.arange(40), np.linspace(0, 1, 200))
    return as_spectra(x, amounts[:, 7:12].sum(axis=1) / np.sqrt(5) + rng.normal(0, 0.4, n))


def narrow_peaks(rng, n, points=1000):
    """The amount of one compound in a mixture of forty, each with four lines of sd two points."""
    centres = rng.random((40, 4, 1))
    lines = np.exp(-(((np.linspace(0, 1, points) - centres) * points / 2) ** 2) / 2)
    amounts = rng.lognormal(0, 0.4, (n, 40))
    x = amounts @ lines.sum(axis=1) + rng.normal(0, 0.01, (n, points))
    return as_spectra(x, amounts[:, 0])
