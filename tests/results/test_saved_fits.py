"""Fits that released versions saved must open for ever, and give what they gave then.

`python -m tests.results.test_saved_fits` adds the files that the current format lacks. It never
rewrites one. Beside each `.fit.nc` lies a `.record.npz` of every method's numbers; the oldest also
have a few labelled `.outputs.nc`.
"""

import itertools
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from tests.factories import additive, assert_same, concurrent, curves
from xfda.kernels import Gaussian, Linear
from xfda.results.format import FORMAT
from xfda.terms import Fixed, Random, Smooth

matplotlib.use("Agg")

SAVED = Path(__file__).parent / "saved"
GRIDS = {"t", "hour", "day"}


def two_cells():
    made = curves(24, 7, cells=2).isel(t=slice(None, None, -1))
    return made.assign(count=(3 * abs(made.y)).round())


def masked():
    made = curves(24, 7, cells=2)
    made["x"][0] = np.nan
    made["x"][1, :, -1] = np.nan
    return made


def single():
    """No cells; curves on an uneven grid, around a clock and on dates; a response per family."""
    rng, n = np.random.default_rng(1), 48
    made = curves(n, 9, seed=2).drop_isel(t=[2, 5])
    clock, daily = curves(n, 6, seed=3).x.values, curves(n, 5, seed=4).x.values
    made = made.assign(
        clock=(("sample", "hour"), clock + 10),
        daily=(("sample", "day"), daily),
        y=made.y + clock[:, 2] + daily[:, 1],
        trials=("sample", rng.integers(3, 12, n)),
        exposure=("sample", rng.normal(0, 0.3, n)),
        subject=("sample", np.arange(n) // 3),
        flag=("sample", rng.random(n) < 0.5),
    ).assign_coords(hour=4.0 * np.arange(6), day=xr.date_range("2001-03-01", periods=5, freq="2D"))
    eta = (made.y.values - 2) / 2
    made["successes"] = "sample", rng.binomial(made.trials, 1 / (1 + np.exp(-eta)))
    made["amount"] = "sample", rng.gamma(5, np.exp(eta + made.exposure.values) / 5)
    for name, units in {"x": "K", "y": "kg", "u": "m", "t": "s"}.items():
        made[name].attrs["units"] = units
    return made


def dated():
    return curves(48, 7, seed=5).assign_coords(sample=xr.date_range("2000", periods=48))


def sparse():
    made = curves(60, 9, seed=6)[["u"]]
    return made.where(np.random.default_rng(6).random(made.u.shape) < 0.6)


def linear(data, response="y", curves="x", **options):
    return data.fda.plfm(response, curves, sample_dims="sample", **options)


def on_curves(data, curves="x", **options):
    return data.fda.function_on_function(
        "u", curves, response_dim="t", sample_dims="sample", **options
    )


DATA = {"data": two_cells, "masked": masked, "single": single, "dated": dated, "sparse": sparse}
PAST = {"lags": (0, 0.5), "stationary": True, "lag_rule": "trapezoid"}

FITS = {
    "plafm": ("data", lambda d: additive(d, covariates=["z", "group"])),
    "plafm_paper": (
        "data",
        lambda d: additive(d, kernel=Gaussian(1, 3), lam="gcv", intercept=False),
    ),
    "plafm_two_curves": (
        "single",
        lambda d: d.fda.plafm(
            "y", ["x", "clock"], kernel={"clock": Linear(0.3)}, period={"clock": 24}
        ),
    ),
    "plafm_binomial": (
        "single",
        lambda d: d.fda.plafm("successes", "x", covariates="z", family="binomial", trials="trials"),
    ),
    "plafm_clustered": (
        "single",
        lambda d: additive(d, covariates=["z", "flag"], weights="w", cluster="subject"),
    ),
    "plafm_masked": ("masked", lambda d: additive(d, se="model")),
    "plfm_poisson": ("data", lambda d: linear(d, "count", family="poisson")),
    "plfm_quantile": ("data", lambda d: linear(d, quantile=[0.3, 0.7])),
    "plfm_gamma": (
        "single",
        lambda d: linear(d, "amount", covariates="z", family="gamma", offset="exposure"),
    ),
    "plfm_grid_of_dates": (
        "single",
        lambda d: linear(d, "y", ["daily", "x"], lam=0.01, intercept=False, se="model"),
    ),
    "plfm_dated": ("dated", lambda d: linear(d, covariates="z")),
    "concurrent_ridge": ("data", lambda d: concurrent(d, smooth=True, gls=True)),
    "concurrent_ridge_categorical": (
        "single",
        lambda d: d.fda.concurrent_ridge(
            "u", ["group", "x", "z"], dim="t", weights="w", cluster="subject"
        ),
    ),
    "concurrent_ridge_given": (
        "single",
        lambda d: concurrent(d, lam=2.0, intercept=False, se="model"),
    ),
    "concurrent_ridge_pointwise": ("dated", lambda d: concurrent(d, lam="pointwise")),
    "concurrent_ridge_masked": ("masked", lambda d: concurrent(d, smooth=True, period=1.25)),
    "function_on_function": ("data", on_curves),
    "function_on_function_lags": ("data", lambda d: on_curves(d, **PAST)),
    "function_on_function_covariates": (
        "single",
        lambda d: on_curves(d, covariates=["z", "group"], weights="w", cluster="subject"),
    ),
    "function_on_function_history": (
        "dated",
        lambda d: on_curves(d, lags=(0, 0.5), lag_rule="trapezoid"),
    ),
    "function_on_function_summed": (
        "single",
        lambda d: on_curves(d, lags=(0, 0.5), stationary=True),
    ),
    "function_on_function_two_curves": (
        "single",
        lambda d: on_curves(d, ["clock", "daily"], period={"clock": 24}, intercept=False),
    ),
    "function_on_function_masked": (
        "masked",
        lambda d: on_curves(d, covariates="z", lam=0.1, se="model"),
    ),
    "plfm_terms": (
        "single",
        lambda d: linear(
            d,
            covariates=[Smooth("z", n_basis=8), Smooth("w", df=3)],
            by="exposure",
            grid_weights="sum",
        ),
    ),
    "plfm_groups": (
        "single",
        lambda d: linear(d, covariates=[Random("subject", slope="z"), Fixed(["group", "flag"])]),
    ),
    "plafm_lags": ("dated", lambda d: d.fda.plafm("y", "z", lags=(0, 2), sample_dims="sample")),
    "plfm_pooled": ("data", lambda d: linear(d, pool="lat")),
    "concurrent_ridge_fixed": (
        "single",
        lambda d: d.fda.concurrent_ridge(
            "u", ["x", Fixed("subject")], dim="t", cluster=["subject", "trials"]
        ),
    ),
    "function_on_function_fixed": ("single", lambda d: on_curves(d, covariates=Fixed("group"))),
    "fpca": ("data", lambda d: d.fda.fpca("x", "t", sample_dims="sample", n_components=3)),
    "fpca_pace": ("sparse", lambda d: d.fda.fpca("u", "t", n_components=2, method="pace")),
}
OTHER_TERMS = {
    "plfm_terms": ["z", "w"],
    "plfm_groups": ["subject", "group:flag"],
    "concurrent_ridge_fixed": ["subject"],
    "function_on_function_fixed": ["group"],
}


def name_of(path):
    return path.name.removesuffix(".fit.nc")


def load(path):
    """A fit and its data."""
    return xr.load_dataset(path), xr.load_dataset(path.with_name(f"{FITS[name_of(path)][0]}.nc"))


def each(suffix, but=None):
    """Runs a test on every saved fit that has a file with this suffix."""
    paths = [
        path.with_name(path.name.replace(suffix, ".fit.nc"))
        for path in sorted(SAVED.glob(f"*/*{suffix}"))
        if not (but and path.match(but))
    ]
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{name_of(p)}")


def unseen(data):
    """A few samples whose curves leave the training range."""
    few = data.isel(sample=slice(6))
    return few.assign({name: 1.5 * few[name] for name in few if set(few[name].dims) & GRIDS})


def outputs(fit, data):
    if fit.xfda_model == "fpca":
        scores = fit.fda.transform(data)
        return xr.Dataset({"scores": scores, "rebuilt": fit.fda.inverse_transform(scores)})
    limits, band = fit.fda.predict_interval(data, kind="mean"), fit.fda.confint(simultaneous=True)
    return xr.merge(
        [limits, fit.fda.slope(), band.upper.rename("coef_upper")], combine_attrs="drop"
    )


def results(name, fit, data):
    """What each method that applies returns, under a description of the call."""
    if name.startswith("fpca"):
        yield "transform", outputs(fit, data)
        return
    fda, new, is_additive = fit.fda, unseen(data), name.startswith(("plafm", "plfm"))
    yield "predict", fda.predict(new).to_dataset()
    yield "residuals", fda.residuals(data).to_dataset()
    for kind in ["mean"] + ["observation"] * ("quantile" not in name):
        yield f"predict_interval {kind}", fda.predict_interval(new, kind=kind, confidence=0.9)
    if is_additive:
        yield "extrapolation", fda.extrapolation(new).to_dataset()
    bands = {"pointwise": False, "simultaneous": True}
    for band, flag in bands.items():
        yield f"confint coef {band}", fda.confint(simultaneous=flag)
    curves = ["x"] if name.startswith("concurrent") else fit.curve_term.values.tolist()
    for term in OTHER_TERMS.get(name, ()):
        yield f"effect {term}", fda.effect(term)
    for curve in (each for each in curves if each not in OTHER_TERMS.get(name, ())):
        yield f"slope {curve}", fda.slope(curve)
        if is_additive:
            yield f"effect {curve}", fda.effect(curve, values=[-9, -1, 0, 0.7, 2, 10])
        for of, band in itertools.product(["slope"] + ["effect"] * is_additive, bands):
            found = fda.confint(of, curve=curve, simultaneous=bands[band])
            every_tenth = {"value": slice(None, None, 10)}
            yield f"confint {of} {band} {curve}", found.isel(every_tenth, missing_dims="ignore")


def record(name, fit, data):
    """Plain arrays under "call: variable(dims)", which take a tenth of the room of netCDF."""
    found = {}
    for call, result in results(name, fit, data):
        for label in [*result.data_vars, *{"value", "lag"} & set(result.coords)]:
            dims = sorted(result[label].dims)
            found[f"{call}: {label}({', '.join(dims)})"] = result[label].transpose(*dims).values
    if not name.startswith("fpca"):
        frame = fit.fda.summary().to_dataframe()
        found["summary: rows"] = frame.index.get_level_values(-1).to_numpy(str)
        found |= {f"summary: {column}": frame[column].to_numpy() for column in frame}
    return found


def with_recorded_levels(found, expected, call):
    """A simulated band, rescaled to each cell's recorded level if it is within 5% of that."""
    keys = [key for key in expected if key.startswith((f"{call}: lower", f"{call}: upper"))]
    (lower, upper), (low, high) = (
        [side[key] for key in sorted(keys)] for side in (found, expected)
    )
    within_cell = tuple(range(1, lower.ndim))
    factor = np.nanmedian((high - low) / (upper - lower), within_cell, keepdims=True)
    np.testing.assert_allclose(factor, 1, rtol=0.05, err_msg=call)
    middle, half = (lower + upper) / 2, factor * (upper - lower) / 2
    return found | dict(zip(sorted(keys), (middle - half, middle + half), strict=True))


def assert_recorded(found, expected):
    for key, values in expected.items():
        if values.dtype.kind != "f":
            np.testing.assert_array_equal(found[key], values, key, strict=values.dtype.kind == "b")
            continue
        assert found[key].shape == values.shape, key
        largest = np.nanmax(np.abs(values), initial=0)
        np.testing.assert_allclose(found[key], values, rtol=0, atol=1e-6 * largest, err_msg=key)


@each(".outputs.nc")
def test_a_saved_fit_gives_what_it_gave(path):
    expected = xr.load_dataset(path.with_name(f"{name_of(path)}.outputs.nc"))
    found = outputs(*load(path))
    for name in expected:
        assert_same(found[name], expected[name])


@each(".fit.nc")
def test_every_method_of_a_saved_fit_gives_its_record(path):
    with np.load(path.with_name(f"{name_of(path)}.record.npz")) as file:
        found, expected = record(name_of(path), *load(path)), dict(file)
    if name_of(path) == "plafm_paper":
        # These levels come from 4,000 fixed draws along the covariance's eigenvectors. Under this
        # kernel, rounding decides how many there are and their signs, so another BLAS kernel or a
        # change of one ulp amounts to new draws. Two such levels differ by about 1%.
        for of in ("effect", "slope"):
            found = with_recorded_levels(found, expected, f"confint {of} simultaneous x")
    assert_recorded(found, expected)


@each(".fit.nc")
@pytest.mark.slow
def test_a_saved_fit_can_be_shown_selected_and_saved_again(path, tmp_path):
    fit, data = load(path)

    def applied(fit, data):
        if name_of(path).startswith("fpca"):
            return fit.fda.transform(data)
        return fit.fda.predict_interval(data, kind="mean").upper

    expected, summary = applied(fit, data), repr(fit.fda.summary())
    assert "samples used" in summary
    fit.to_netcdf(tmp_path / "again.nc")
    again = xr.load_dataset(tmp_path / "again.nc")
    xr.testing.assert_identical(applied(again, data), expected)
    assert repr(again.fda.summary()) == summary
    if "lat" in fit.dims:
        fit = fit.sel(lat=10)
        assert_same(applied(fit, data.sel(lat=10)), expected.sel(lat=10))
    try:
        fit.fda.plot()
        assert any(axes.has_data() for axes in plt.gcf().axes)
    finally:
        plt.close("all")


@each(".fit.nc", but="fpca*")
@pytest.mark.filterwarnings("ignore:Each level of Fixed")
@pytest.mark.slow
def test_a_saved_fit_is_cross_validated_as_a_fresh_one_is(path):
    """Refitting tunes afresh, so its numbers are the present version's, not the record's."""
    fit, data = load(path)
    fresh = FITS[name_of(path)][1](data)
    found, expected = (each.fda.cross_validate(data, folds=2) for each in (fit, fresh))
    assert found.rmse.notnull().any()
    assert_same(found.prediction, expected.prediction)


def test_every_model_is_saved_in_the_current_format():
    assert {name_of(path) for path in SAVED.glob(f"format_{FORMAT}/*.fit.nc")} == set(FITS)


def add_missing_files(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in DATA.items():
        if not (folder / f"{name}.nc").exists():
            make().to_netcdf(folder / f"{name}.nc")
    for name, (source, make) in FITS.items():
        path = folder / f"{name}.fit.nc"
        if not path.exists():
            make(xr.load_dataset(folder / f"{source}.nc")).to_netcdf(path)
        if not (folder / f"{name}.record.npz").exists():
            np.savez_compressed(folder / f"{name}.record.npz", **record(name, *load(path)))


if __name__ == "__main__":
    add_missing_files(SAVED / f"format_{FORMAT}")
