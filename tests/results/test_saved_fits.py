"""Fits that released versions saved must open for ever, and predict what they predicted then.

`python -m tests.results.test_saved_fits` adds the files that the current format lacks. It never
rewrites one.
"""

from pathlib import Path

import pytest
import xarray as xr

from tests.factories import additive, assert_same, concurrent, curves
from xfda.kernels import Gaussian
from xfda.results.format import FORMAT

SAVED = Path(__file__).parent / "saved"

FITS = {
    "plafm": lambda d: additive(d, covariates=["z", "group"]),
    "plafm_paper": lambda d: additive(d, kernel=Gaussian(1, 3), lam="gcv", intercept=False),
    "plfm_poisson": lambda d: d.fda.plfm("count", "x", sample_dims="sample", family="poisson"),
    "plfm_quantile": lambda d: d.fda.plfm("y", "x", sample_dims="sample", quantile=[0.3, 0.7]),
    "concurrent_ridge": lambda d: concurrent(d, smooth=True, gls=True),
    "function_on_function": lambda d: d.fda.function_on_function(
        "u", "x", dim="t", sample_dims="sample"
    ),
    "function_on_function_lags": lambda d: d.fda.function_on_function(
        "u", "x", dim="t", sample_dims="sample", lags=(0, 0.5), stationary=True
    ),
    "fpca": lambda d: d.fda.fpca("x", "t", sample_dims="sample", n_components=3),
}


def outputs(fit, data):
    if fit.xfda_model == "fpca":
        scores = fit.fda.transform(data)
        return xr.Dataset({"scores": scores, "rebuilt": fit.fda.inverse_transform(scores)})
    limits, band = fit.fda.predict_interval(data, kind="mean"), fit.fda.confint(simultaneous=True)
    return xr.merge(
        [limits, fit.fda.slope(), band.upper.rename("coef_upper")], combine_attrs="drop"
    )


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.fit.nc")), ids=lambda p: f"{p.parent.name}/{p.name}"
)
def test_a_saved_fit_gives_what_it_gave(path):
    fit, data = xr.load_dataset(path), xr.load_dataset(path.with_name("data.nc"))
    expected = xr.load_dataset(path.with_name(path.name.replace(".fit.", ".outputs.")))
    found = outputs(fit, data)
    for name in expected:
        assert_same(found[name], expected[name])
    assert "samples used" in repr(fit.fda.summary())


def test_every_model_is_saved_in_the_current_format():
    assert {path.name for path in SAVED.glob(f"format_{FORMAT}/*.fit.nc")} == {
        f"{name}.fit.nc" for name in FITS
    }


if __name__ == "__main__":
    folder = SAVED / f"format_{FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "data.nc").exists():
        made = curves(24, 7, cells=2).isel(t=slice(None, None, -1))
        made.assign(count=(3 * abs(made.y)).round()).to_netcdf(folder / "data.nc")
    samples = xr.load_dataset(folder / "data.nc")
    for label, make in FITS.items():
        if not (folder / f"{label}.fit.nc").exists():
            make(samples).to_netcdf(folder / f"{label}.fit.nc")
            outputs(make(samples), samples).to_netcdf(folder / f"{label}.outputs.nc")
