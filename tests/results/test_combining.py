"""Fits under xarray's own operations: right, or refused."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from tests.factories import additive, assert_same, concurrent, curves, on_curves
from tests.results.test_saved_fits import SAVED, load
from xfda.kernels import Gaussian
from xfda.terms import Fixed, Random, Smooth

DATA = curves(40, 7)


@pytest.fixture(autouse=True)
def attrs_are_kept():
    """Older xarray drops them in arithmetic, which leaves no fit to mistake."""
    with xr.set_options(keep_attrs=True):
        yield


def linear(data=DATA, response="y", **options):
    return data.fda.plfm(response, "x", **{"covariates": "z", "sample_dims": "sample", **options})


def components(data):
    return data.fda.fpca("x", "t", sample_dims="sample", n_components=2)


def joined(fits, **options):
    labels = xr.DataArray(np.arange(len(fits)), dims="site", name="site")
    return xr.concat(fits, labels, **{"data_vars": "all", "join": "outer", **options})


def at_sites(fits):
    return [fit.expand_dims(site=[number]) for number, fit in enumerate(fits)]


def merged(fits):
    return xr.merge(at_sites(fits), join="outer", compat="no_conflicts")


def filled(fits):
    first, second = at_sites(fits)
    return first.combine_first(second)


def from_files(fits, folder, **options):
    for number, fit in enumerate(at_sites(fits)):
        fit.to_netcdf(folder / f"{number}.nc")
    options = {"data_vars": "all", "join": "outer", "compat": "no_conflicts", **options}
    return xr.open_mfdataset(sorted(folder.glob("*.nc")), **options)


NESTED = {"combine": "nested", "concat_dim": "site"}


def in_units(units):
    return linear(DATA.assign(y=DATA.y.assign_attrs(units=units)))


UNLIKE = {
    "family": lambda: [linear(response="tally", family=f) for f in ("gaussian", "poisson")],
    "units": lambda: [in_units("m"), in_units("mm")],
    "lags": lambda: [on_curves(DATA, lags=(0, last)) for last in (0.4, 0.5)],
    "terms": lambda: [linear(), linear(covariates="w")],
    "grids": lambda: [linear(), linear(DATA.assign_coords(t=DATA.t**2))],
}


@pytest.mark.parametrize("difference", UNLIKE)
@pytest.mark.slow
def test_fits_of_different_models_are_refused_however_combined(difference, tmp_path):
    fits = UNLIKE[difference]()
    with from_files(fits, tmp_path, **NESTED) as opened:
        for whole in (joined(fits), merged(fits), filled(fits), opened):
            for part in (whole, whole.sel(site=1)):
                with pytest.raises(ValueError, match="differ in their model"):
                    part.fda.predict(DATA)


def test_files_of_unequal_fits_are_right_or_refused(tmp_path):
    fits = [linear(DATA.isel(sample=slice(n))) for n in (6, 40)]
    for options in (NESTED, {"data_vars": "minimal"}):
        with from_files(fits, tmp_path, **options) as opened:
            found = opened.fda.predict_interval(DATA).upper
            assert_same(found.sel(site=1), fits[1].fda.predict_interval(DATA).upper)
    refusal = pytest.raises(ValueError, match=r'not a dim of its cells.*combine="nested"')
    with from_files(fits, tmp_path) as opened, refusal:
        opened.sel(site=1).fda.predict_interval(DATA)


@pytest.mark.parametrize("model", [linear, concurrent, components])
def test_arithmetic_and_reductions_over_cells_are_refused(model):
    fit = model(curves(40, 7, cells=3))
    a, b = fit.isel(lat=0, drop=True), fit.isel(lat=1, drop=True)
    reduced = [getattr(fit, name)("lat") for name in ("mean", "median", "max", "min", "sum")]
    others = [a - b, a - a, (a + b) / 2, 2 * fit, -fit, fit.round(2), fit.interp(lat=5.0)]
    for changed in (*reduced, *others, fit.where(fit.lat > 0, 0)):
        with pytest.raises(ValueError, match="have been changed"):
            changed.fda.summary()


@pytest.mark.parametrize("model", [additive, concurrent, on_curves])
def test_masked_cells_are_as_cells_without_data(model):
    data = curves(40, 7, cells=3)
    fit, blank = model(data), model(data.assign(x=data.x.where(data.lat > 0)))
    expected = blank.fda.predict_interval(data).upper
    padded = fit.isel(lat=[1, 2]).reindex(lat=data.lat)
    for masked in (fit.where(fit.lat > 0), blank.where(blank.status == 0), padded):
        assert_same(masked.fda.predict_interval(data).upper, expected)
        assert repr(masked.fda.summary()) == repr(blank.fda.summary())
    dropped = blank.where(blank.status == 0, drop=True)
    assert_same(dropped.fda.slope().slope, blank.fda.slope().slope.isel(lat=[1, 2]))
    with pytest.raises(ValueError, match="along 'term', which is not a dim of its cells"):
        fit.where(fit.coef > 0).fda.summary()


@pytest.mark.parametrize(
    "model",
    [
        additive,
        lambda d: additive(d, kernel=Gaussian(1, 1)),
        lambda d: linear(d, covariates=Smooth("z")),
        lambda d: linear(d, covariates=Random("county")),
    ],
)
@pytest.mark.slow
def test_unequal_groups_combine_and_each_gives_what_it_gave(model, tmp_path):
    state = np.repeat(["a", "b", "c"], [20, 31, 20])
    data = curves(71, 7).assign_coords(state=("sample", state))
    data = data.assign(
        county=data.sample % 3 + (data.sample > 35), x=data.x * (1 + data.sample / 9)
    )
    data.groupby("state").map(model).to_netcdf(tmp_path / "fits.nc")
    fits, new = xr.load_dataset(tmp_path / "fits.nc"), data.drop_vars("state").isel(sample=[1, 4])
    together, slopes = fits.fda.predict_interval(new), fits.fda.slope()
    effects = fits.fda.effect()
    for name, group in list(data.groupby("state"))[1:]:
        alone = model(group)
        expected = alone.fda.predict_interval(new).upper
        assert_same(fits.sel(state=name).fda.predict_interval(new).upper, expected, 1e-12)
        assert_same(together.upper.sel(state=name), expected, 1e-12)
        assert_same(slopes.slope_se.sel(state=name), alone.fda.slope().slope_se, 1e-12)
        own = alone.fda.effect(values=effects.value.values).effect
        assert_same(effects.effect.sel(state=name), own, 1e-12)
    summary = fits.fda.summary()
    assert "3 ok" in repr(summary)
    for terms in (False, True):
        found, own = (each.to_dataframe(terms=terms) for each in (summary, alone.fda.summary()))
        np.testing.assert_allclose(found.loc[name], own)


def test_each_cell_of_unlike_fits_meets_its_own_data():
    data = curves(30, 7, cells=3)
    fits = [linear(data.isel(lat=i, sample=slice(n))) for i, n in enumerate([6, 30, 6])]
    whole = xr.concat(fits, "lat", data_vars="all", join="outer")
    expected = xr.concat([f.fda.residuals(data.isel(lat=i)) for i, f in enumerate(fits)], "lat")
    for pick in (slice(None), [2, 1, 0], [1], 1):
        found = whole.fda.residuals(data.isel(lat=pick))
        assert_same(found, expected.isel(lat=pick), 1e-12)
    masked = whole.where(whole.lat > 0).fda.residuals(data)
    assert_same(masked, expected.where(expected.lat > 0), 1e-12)


def test_levels_that_a_concatenation_overrode_are_refused():
    fits = [linear(DATA.assign(a=DATA.sample % 3 + i), covariates=Fixed("a")) for i in (0, 5)]
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
    cells = [
        linear(d.expand_dims(site=[i]), covariates=Fixed(d.sample % 3 + i))
        for i, d in enumerate([DATA, DATA])
    ]
    with pytest.raises(ValueError, match="lost the bases or levels"):
        xr.concat(cells, "site", **options).sel(site=1).fda.slope()
    levels = joined(fits).fda.effect("a").effect
    assert_same(levels.sel(site=1).dropna("a"), fits[1].fda.effect("a").effect)


def test_format_1_fits_may_be_masked_and_concatenated_but_not_mixed_with_later_ones():
    fit, data = load(SAVED / "format_1" / "plafm.fit.nc")
    expected = fit.fda.predict(data)
    whole = xr.concat([fit.isel(lat=0), fit.isel(lat=1)], "lat", data_vars="all")
    assert_same(whole.fda.predict(data), expected)
    assert_same(fit.where(fit.lat > 0).fda.predict(data), expected.where(fit.lat > 0))
    with pytest.raises(ValueError, match="have been changed"):
        (fit - fit).fda.predict(data)
    fit, data = load(SAVED / "format_1" / "fpca.fit.nc")
    fresh = data.fda.fpca("x", "t", sample_dims="sample", n_components=3)
    for pair in ([fit, fresh], [fresh, fit]):
        with pytest.raises(ValueError, match="differ in their model"):
            joined(pair).fda.transform(data)


@pytest.mark.parametrize("engine", ["scipy", "netcdf4"])
@pytest.mark.parametrize("cells", [0, 2])
def test_a_fit_without_coefficients_survives_netcdf_3(engine, cells, tmp_path):
    data = curves(40, 7, cells=cells)
    fit = linear(data, covariates=None, intercept=False)
    fit.to_netcdf(tmp_path / "fit.nc", format="NETCDF3_64BIT", engine=engine)
    saved = xr.load_dataset(tmp_path / "fit.nc", engine=engine)
    xr.testing.assert_identical(saved.fda.predict_interval(data), fit.fda.predict_interval(data))
    assert repr(saved.fda.summary()) == repr(fit.fda.summary())
    figure = saved.fda.plot()
    plt.close(figure)
    assert any(axes.has_data() for axes in figure.axes)


def test_days_stay_numbers_and_status_has_flags(tmp_path):
    data = curves(40, 7, cells=2)
    for name in ("y", "t", "lat"):
        data[name].attrs["units"] = "days"
    fit = linear(data)
    fit.to_netcdf(tmp_path / "fit.nc")
    saved = xr.load_dataset(tmp_path / "fit.nc", decode_timedelta=True)
    xr.testing.assert_identical(saved, fit)
    assert_same(saved.fda.predict(data), fit.fda.predict(data))
    flags = dict(zip(saved.status.flag_values, saved.status.flag_meanings.split(), strict=True))
    assert (flags[0], flags[2]) == ("ok", "collinear")
    assert saved.status.flag_values.dtype == saved.status.dtype


def test_a_fit_in_single_precision_still_predicts():
    fit = linear()
    assert_same(fit.astype("float32").fda.predict(DATA), fit.fda.predict(DATA), 1e-5)
