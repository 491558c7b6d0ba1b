"""Wild values in a fit, and values in new data that are unlike the fit's."""

import warnings

import numpy as np
import pytest
import xarray as xr

import xfda
from xfda.terms import Smooth

T = np.linspace(0, 1, 12)


def sample(n=150, cells=(), seed=0):
    """Curves `x` in kelvin and `u` in pascals, a scalar response `y`, and more for each sample."""
    rng, dims = np.random.default_rng(seed), ["cell"] * len(cells) + ["sample"]
    shape = (*cells, n)
    x = rng.normal(size=(*shape, 3)) @ np.stack([T**0, T, np.sin(6 * T)])
    x += 0.2 * rng.normal(size=x.shape)
    z = rng.normal(size=shape)
    variables = {
        "x": ([*dims, "t"], 288 + 5 * x),
        "u": ([*dims, "t"], 101_325 + 300 * (x + z[..., None] + rng.normal(size=x.shape))),
        "z": (dims, z),
        "y": (dims, x.mean(-1) + 2 * z + 0.1 * rng.normal(size=shape)),
        "count": (dims, rng.poisson(np.exp(1 + 0.3 * z)).astype(float)),
        "o": (dims, rng.normal(0, 0.1, shape)),
        "w": (dims, rng.uniform(0.5, 2, shape)),
    }
    return xr.Dataset(variables, {"t": T, "sample": np.arange(n)})


def sparse(data):
    seen = np.random.default_rng(5).random(data.x.shape) < 0.35
    return data.assign(x=data.x.where(seen), u=data.u.where(seen))


OPTIONS = {"sample_dims": "sample"}
FITS = {
    "plfm": lambda d: d.fda.plfm("y", "x", covariates="z", weights="w", **OPTIONS),
    "plafm": lambda d: d.fda.plafm("y", "x", covariates=Smooth("z"), **OPTIONS),
    "kernel": lambda d: d.fda.plafm("y", "x", kernel=xfda.kernels.Gaussian(5.0, 0.3), **OPTIONS),
    "poisson": lambda d: d.fda.plfm("count", "x", offset="o", family="poisson", **OPTIONS),
    "pool": lambda d: d.fda.plfm("y", "x", covariates="z", pool="cell", **OPTIONS),
    "lags": lambda d: d.fda.plfm("y", "z", dim="sample", lags=(0, 3), max_missing=0.8),
    "concurrent": lambda d: d.fda.concurrent_ridge("u", ["x", "z"], dim="t", **OPTIONS),
    "visits": lambda d: sparse(d).fda.concurrent_ridge("u", "x", smooth=True, **OPTIONS),
    "surface": lambda d: d.fda.function_on_function(d.u.rename(t="s"), "x", **OPTIONS),
    "fpca": lambda d: d.fda.fpca("x", "t", n_components=2, **OPTIONS),
    "pace": lambda d: sparse(d).fda.fpca("x", "t", n_components=2, **OPTIONS),
}


def spoilt(data, name, codes, share, whole=False):
    """The data with codes, and with NaN in their place."""
    values = data[name]
    shape = (*values.shape[:-1], 1) if whole else values.shape
    draws = np.broadcast_to(np.random.default_rng(1).random(shape), values.shape)
    marks = np.array(codes)[(draws * 1e4).astype(int) % len(codes)]
    return [data.assign({name: values.where(draws >= share, each)}) for each in (marks, np.nan)]


def assert_as_if_missing(fit_to, dirty, clean, named):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        expected, n_before = fit_to(clean), len(caught)
        found = fit_to(dirty)
    said = [[str(w.message) for w in part] for part in (caught[:n_before], caught[n_before:])]
    assert not any("wild" in message for message in said[0])
    assert any("wild values" in message and named in message for message in said[1])
    for name in [name for name in expected if not name.startswith(("xfda_", "n_wild"))]:
        xr.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-8)
    return found


@pytest.mark.parametrize(
    ("model", "name", "codes", "share", "whole"),
    [
        ("plfm", "x", [-999], 0.01, True),
        ("plfm", "x", [999, -9999], 0.03, False),
        ("plfm", "z", [-99.9], 0.2, False),
        ("plfm", "y", [1e20], 0.01, False),
        ("plfm", "w", [9999], 0.1, False),
        ("plafm", "z", [-999, -9999], 0.1, False),
        ("kernel", "x", [-999], 0.1, True),
        ("poisson", "count", [-999], 0.1, False),
        ("poisson", "o", [999], 0.02, False),
        ("pool", "x", [-999], 0.2, True),
        ("lags", "z", [-999], 0.02, False),
        ("concurrent", "x", [-999 + 273.15], 0.2, False),
        ("concurrent", "u", [9999, -999], 0.2, False),
        ("visits", "x", [-999], 0.1, False),
        ("surface", "u", [-999], 0.05, True),
        ("fpca", "x", [1e20, -999], 0.02, False),
        ("pace", "x", [999], 0.2, False),
    ],
)
def test_codes_count_as_missing(model, name, codes, share, whole):
    data = sample(cells=(3,) * (model == "pool"))
    dirty, clean = spoilt(data, name, codes, share, whole)
    assert_as_if_missing(FITS[model], dirty, clean, f"{codes[0]:.6g}")


def test_whole_cells_of_codes_in_any_chunks():
    dirty, clean = spoilt(sample(cells=(4,)).astype(np.float32), "x", [-99.9], 0.05)
    clean = clean.copy(deep=True)
    dirty["x"][1], clean["x"][1] = -99.9, np.nan
    dirty["z"][2, :100], clean["z"][2, :100] = 999, np.nan

    def fit_to(data):  # A cell that is NaN from the start is passed over, and counts nothing.
        return FITS["concurrent"](data).drop_vars("n_dropped")

    fit = assert_as_if_missing(fit_to, dirty.chunk(sample=7, cell=3), clean, "-99.9")
    counts = clean.x.isnull().sum(["sample", "t"]) + clean.z.isnull().sum("sample")
    np.testing.assert_array_equal(fit.n_wild_values, counts)
    lazy = dirty.chunk(cell=1).fda.concurrent_ridge(
        "u", ["x", "z"], dim="t", compute=False, **OPTIONS
    )
    xr.testing.assert_allclose(lazy.coef.compute(), fit.coef)


def test_one_cell_that_is_streamed_in_chunks():
    dirty, clean = sample(), sample()
    dirty["x"][:30], clean["x"][:30] = -725.85, np.nan
    assert_as_if_missing(FITS["plfm"], dirty.chunk(sample=10), clean, "-725.85")


@pytest.mark.parametrize(("raw", "scale", "offset"), [(None, 0.0437, 0.1), (-9999, 0.001, 0.0)])
def test_codes_in_packed_data(raw, scale, offset):
    data = sample()
    numbers = ((data.z - offset) / scale).round().astype(np.int16)
    numbers[7] = raw or round((-99.9 - offset) / scale)
    packed = numbers.assign_attrs(scale_factor=scale, add_offset=offset)
    dirty = xr.decode_cf(data.assign(z=packed))
    clean = dirty.assign(z=dirty.z.where(dirty["sample"] != 7))
    assert_as_if_missing(FITS["plfm"], dirty, clean, "'z'")


def test_codes_amid_the_data_are_known_by_their_repeats():
    data = sample(cells=(2,)).assign(x=lambda d: 200 * (d.x - 288))
    dirty, clean = spoilt(data, "x", [-999, 999], 0.06)
    fit = assert_as_if_missing(FITS["plfm"], dirty.chunk(sample=40), clean, "-999, 999")
    with pytest.warns(UserWarning, match="taken as missing"):
        xr.testing.assert_allclose(fit.fda.predict(dirty), fit.fda.predict(clean))


@pytest.mark.parametrize(
    ("mean", "deviation", "code", "share"), [(5e6, 1e6, -999, 0.01), (3, 0.8, 99, 0.1)]
)
def test_codes_beside_positive_data(mean, deviation, code, share):
    data = sample().assign(z=lambda d: (mean + deviation * d.z).round(1))
    assert_as_if_missing(FITS["plfm"], *spoilt(data, "z", [code], share), "'z'")


def test_a_code_in_the_weights_is_named():
    with pytest.raises(ValueError, match=r"'w' has negative values.*-999"):
        FITS["plfm"](spoilt(sample(), "w", [-999], 0.05)[0])


def test_a_code_that_has_no_weight_is_not_reported():
    data = sample()
    data["z"][3], data["w"][3] = -999, 0
    assert FITS["plfm"](data).n_wild_values == 0


HONEST = {
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 2, shape),
    "pareto": lambda rng, shape: rng.pareto(1, shape),
    "rain": lambda rng, shape: rng.gamma(0.5, 9, shape).round(1) * (rng.random(shape) < 0.1),
    "zeros and large": lambda rng, shape: rng.normal(1e3, 5, shape) * (rng.random(shape) < 0.85),
    "counts": lambda rng, shape: rng.negative_binomial(0.2, 0.01, shape),
    "rare dummy": lambda rng, shape: 1000.0 * (rng.random(shape) < 0.01),
    "top-coded": lambda rng, shape: rng.lognormal(5.5, 1, shape).round().clip(max=999),
    "bimodal": lambda rng, shape: rng.normal(size=shape) + 1e3 * (rng.random(shape) < 0.1),
    "hectopascals": lambda rng, shape: rng.normal(1013, 5, shape).round(),
    "about 1e10": lambda rng, shape: rng.normal(1e10, 1, shape),
    "about -999": lambda rng, shape: rng.normal(-999, 0.01, shape),
    "dilutions": lambda rng, shape: 10.0 ** rng.integers(6, 13, shape),
    "price list": lambda rng, shape: rng.choice([299, 349, 399, 449, 499, 999], shape),
    "price list in cents": lambda rng, shape: rng.choice(
        [19.99, 49.99, 99.99, 299.99, 999.99], shape
    ),
    "one city in a panel": lambda rng, shape: rng.choice(
        np.r_[rng.uniform(2e3, 4e4, 19), 2.7e6], shape
    ),
    "drizzle and a storm": lambda rng, shape: np.resize(
        np.r_[np.arange(30) / 10, 150, np.zeros(269)], shape
    ),
    "normalised": lambda rng, shape: np.where(
        rng.random(shape) < 0.1, 1, rng.normal(20, 0.1, shape)
    ),
    "full cover": lambda rng, shape: np.where(rng.random(shape) < 0.1, 100, 5 * rng.random(shape)),
    "prices": lambda rng, shape: np.where(
        rng.random(shape) < 0.1, 999, rng.uniform(500, 1500, shape).round(2)
    ),
}


@pytest.mark.parametrize("kind", HONEST)
@pytest.mark.parametrize("points", [1, 6])
@pytest.mark.slow
def test_honest_data_is_untouched(kind, points):
    values = HONEST[kind](np.random.default_rng(0), (40, 300, points)) * np.ones(6)
    curves = xr.DataArray(values, dims=["cell", "sample", "t"], name="x")
    fit = xfda.fpca(curves, "t", sample_dims="sample", n_components=1)
    assert (fit.n_wild + fit.n_wild_values).sum() == 0


@pytest.fixture(scope="module")
def fitted():
    data = sample()
    return data, FITS["plfm"](data)


@pytest.mark.parametrize(("name", "code"), [("x", -999), ("x", 9999), ("z", -99.9), ("z", 1e20)])
def test_a_code_in_new_data_is_missing(fitted, name, code):
    dirty, clean = spoilt(sample(seed=1), name, [code], 0.03)
    lazy = fitted[1].fda.predict(dirty.chunk(sample=40))
    with pytest.warns(UserWarning, match=f"'{name}' holds .* taken as missing"):
        xr.testing.assert_allclose(lazy.compute(), fitted[1].fda.predict(clean))


@pytest.mark.parametrize("thin", [sparse, xr.Dataset.copy])
def test_a_code_on_another_grid_is_not_interpolated(thin):
    with warnings.catch_warnings(action="ignore"):  # Of curves without any value.
        fit = thin(sample()).fda.plfm("y", "x", max_missing=0.3)
    dirty, clean = spoilt(sample(seed=1).interp(t=np.linspace(0, 1, 17)), "x", [-999], 0.03)
    with pytest.warns(UserWarning, match="holds -999"):
        xr.testing.assert_allclose(fit.fda.predict(dirty), fit.fda.predict(clean))


def test_every_use_of_new_data_notices_other_units(fitted):
    data, fit = fitted
    celsius = data.assign(x=data.x - 273.15)
    counts, components = FITS["poisson"](data), FITS["fpca"](data)
    for use in (
        lambda: fit.fda.predict(celsius),
        lambda: fit.fda.predict(celsius.isel(sample=0)),
        lambda: fit.fda.predict(celsius.chunk(sample=50)).compute(),
        lambda: fit.fda.residuals(data.assign(y=1000 * data.y)),
        lambda: fit.fda.cross_validate(celsius, folds=2),
        lambda: fit.fda.contrast(data, celsius),
        lambda: fit.fda.contrast(celsius, data, over="sample"),
        lambda: counts.fda.attributable(celsius, reference=15),
        lambda: components.fda.transform(celsius),
    ):
        with pytest.warns(UserWarning, match="wholly unlike"):
            use()


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1), (1, 0.5), (5, 0.3)])
def test_a_logarithm_is_told_from_its_argument(mean, deviation):
    data = sample()
    data["z"] = np.exp(mean + deviation * data.z)
    logs = data.assign(z=np.log(data.z))
    for trained, new in ((logs, data), (data, logs)):
        with pytest.warns(UserWarning, match="'z' are wholly unlike"):
            FITS["plfm"](trained).fda.predict(new)


def test_scenarios_later_periods_and_single_samples_pass():
    data = sample().assign(x=lambda d: 27 + (d.x - 288) / 50, day=lambda d: 1.0 * d["sample"])
    data["time"] = "sample", xr.date_range("2000", periods=150).values
    fit = data.fda.plfm("y", "x", covariates=["z", "day"])
    smooth = data.fda.plfm("y", "x", covariates=Smooth("time"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for new in (
            data.assign(x=data.x + 5, z=data.z + 4),
            data.assign(x=0 * data.x, z=0 * data.z),
            data.assign(day=data.day + 273),
            data.assign(day=data.day * 100 + 999),
            data.isel(sample=3).assign(z=9.0),
        ):
            assert fit.fda.predict(new).notnull().all()
        later = data.assign(time=data.time + np.timedelta64(9000, "D"))
        assert smooth.fda.predict(later).notnull().all()


@pytest.mark.parametrize("name", ["y", "x", "z", "o"])
def test_the_accessor_tells_a_transformed_array_from_its_namesake(name):
    data = sample().drop_vars("count")
    arrays = {key: data[key] * (1.05 if key == name else 1) for key in "yxzo"}
    fit = data.fda.plfm(arrays["y"], arrays["x"], covariates=arrays["z"], offset=arrays["o"])
    for use in (fit.fda.residuals, fit.fda.cross_validate):
        with pytest.raises(ValueError, match=f"transformed '{name}'.*{name}_transformed"):
            use(data)
    plain = data.assign(arrays)
    expected = plain.fda.plfm("y", "x", covariates="z", offset="o")
    named = data.assign({f"{name}_transformed": arrays[name]})
    xr.testing.assert_allclose(fit.coef, expected.coef)
    xr.testing.assert_allclose(fit.fda.residuals(named), expected.fda.residuals(plain))
    xr.testing.assert_allclose(
        *(f.fda.cross_validate(d, folds=2) for f, d in ((fit, named), (expected, plain)))
    )


@pytest.mark.parametrize("unlabelled", [[], ["sample"]])
def test_selecting_masking_and_casting_transform_nothing(unlabelled):
    data = sample().drop_vars(unlabelled)
    part = data.isel(sample=slice(100, 10, -1))
    y, x = part.y.where(part.y < 3), part.x.astype(np.float32).T.chunk(sample=30)
    fit = data.fda.plfm(y, x, covariates=part.z.copy())
    assert fit.fda.residuals(data).std() < 0.2
    with pytest.raises(ValueError, match="transformed 'z'"):
        data.fda.plfm(y, x, covariates=np.exp(part.z)).fda.predict(data)
