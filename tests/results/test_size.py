"""A fit's covariance is stored short, and gives the errors that the whole one would."""

import numpy as np
import pytest
import xarray as xr

from tests.factories import assert_same
from xfda.datasets import load_tecator, simulate_additive
from xfda.models.methods import regression_of
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.packing import PackedCovariance
from xfda.terms import Random


def simulated(sigma=0.5, rng=1):
    data = simulate_additive(240, n_points=50, sigma=sigma, rng=rng)
    return data.assign(county=data.sample % 8, count=np.exp(data.y / 2).round())


def fitted(data, response="y", **options):
    options = {"covariates": ["z1", "z2"], "sample_dims": "sample", **options}
    return data.fda.plafm(response, "x", **options)


def half_widths(fit, data):
    found = fit.fda.predict_interval(data, kind="mean")
    return found.upper - found.lower


FITS = {
    "noisy": lambda: fitted(simulated()),
    "nearly exact": lambda: fitted(simulated(1e-4)),
    "clusters": lambda: fitted(simulated(), cluster="county"),
    "levels": lambda: fitted(simulated(), covariates=Random("county")),
    "counts": lambda: fitted(simulated(), "count", family="poisson"),
    "units": lambda: fitted(simulated().pipe(lambda d: d.assign(z1=d.z1 + 2e3, z2=d.z2 / 1e50))),
    "spectra": lambda: load_tecator().fda.plafm("fat", "absorbance"),
}


@pytest.mark.parametrize("name", FITS)
def test_no_error_changes_by_one_percent(name, monkeypatch):
    seen, pack = [], PackedCovariance.of_needed
    monkeypatch.setattr(PackedCovariance, "of_needed", lambda *a: seen.append(a) or pack(*a))
    model = regression_of(FITS[name]())
    ((whole, _, problem),), prior = seen, model.model.design.prior
    assert type(whole) is Covariance
    # Single coefficients, the data's own rows, and the rows that each direction matters most to.
    features = problem.features[0]
    seen_by_data = features @ whole.vectors[0, -prior.size :]
    aligned = np.linalg.pinv(seen_by_data) @ features
    rows = np.pad(np.vstack([features, aligned]), ((0, 0), (whole.loadings.shape[1], 0)))
    rows = np.vstack([np.eye(rows.shape[1]), rows])[None]
    stored = model.record("interval").covariance
    np.testing.assert_allclose(stored.of(rows, prior) ** 0.5, whole.of(rows, prior) ** 0.5, 0.01)


@pytest.fixture(scope="module")
def unequal():
    """Cells that need different numbers of vectors, and a masked one."""
    parts = [simulated(), simulated(0.003), simulated().pipe(lambda d: d.assign(y=d.y * np.nan))]
    data = xr.concat(parts, "site", data_vars="all").assign_coords(site=[0, 1, 2])
    return data, [fitted(data.sel(site=site)) for site in (0, 1)]


def test_a_noisy_cell_takes_45_kilobytes(unequal):
    fit = fitted(unequal[0].sel(site=[0, 2]))
    assert sum(v.nbytes for v in fit.variables.values() if "site" in v.dims) / 2 < 45_000


def test_cells_of_unequal_lengths_give_what_they_give_alone(unequal, tmp_path):
    data, alone = unequal
    assert alone[0].sizes["xfda_rank"] < alone[1].sizes["xfda_rank"]
    together = fitted(data)
    together.to_netcdf(tmp_path / "fit.nc", format="NETCDF3_CLASSIC")
    fits = [
        xr.load_dataset(tmp_path / "fit.nc"),
        fitted(data.chunk(site=1)),
        fitted(data.chunk(site=1), compute=False).compute(),
        xr.concat(alone, "site", data_vars="all", join="outer"),
    ]
    new = data.sel(site=0, drop=True)
    for fit in fits:
        found = half_widths(fit, new)
        for site, own in enumerate(alone):
            assert_same(found.sel(site=site), half_widths(own, new))
    assert half_widths(together, new).sel(site=2).isnull().all()
