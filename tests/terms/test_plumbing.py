"""Cells, dask, files and the methods of a fit, for every kind of term."""

import numpy as np
import pytest
import xarray as xr

from tests.factories import assert_same, assert_same_fit
from tests.terms.regressions import ALL, THREE, reopened, sample, stacked
from xfda.chunked import rechunking, solving, table, threads
from xfda.kernels import Gaussian
from xfda.terms import Smooth

TERMS = {
    "df by level": Smooth("v", df=2, by="group"),
    "tuned surface": Smooth(["v", "r"], period=[1, None], n_basis=9, by="dose"),
}
CURVES = {
    "sum": {"grid_weights": "sum"},
    "cell weights": {"grid_weights": "area", "by": "dose"},
    "own weights": {"grid_weights": "season", "by": "group"},
}


def with_term(model, term):
    return lambda data, **options: model(data, term, **options)


def with_options(given):
    return lambda data, **options: THREE["plfm"](data, **given, **options)


CASES = {f"{m}, {t}": with_term(THREE[m], TERMS[t]) for m in THREE for t in TERMS}
CASES |= {name: with_options(options) for name, options in CURVES.items()}


def effect(fit, **options):
    return fit.fda.effect(fit.curve_term.values[-1], **options)


def assert_same_answers(found, expected, data):
    assert_same_fit(found, expected)
    assert_same(found.p_effect, expected.p_effect)
    for ask in (effect, lambda fit: fit.fda.predict_interval(data)):
        ours, theirs = ask(found), ask(expected)
        for name in ours:
            assert_same(1.0 * ours[name], 1.0 * theirs[name])


@pytest.fixture(scope="module")
def data():
    """Three cells, of which the second is masked."""
    data = stacked("lat", 3, n=60, points=5)
    data = data.assign(y=data.y.where(data.lat != 1), u=data.u.where(data.lat != 1))
    return data.assign(area=1 + data.t * data.lat, season=data.t < 0.5 + data.r)


@pytest.fixture(scope="module", params=CASES)
def fitted(request, data):
    return CASES[request.param], CASES[request.param](data)


def test_cells_equal_a_loop(fitted, data):
    model, fit = fitted
    assert fit.status.values.tolist() == [0, 1, 0]
    assert effect(fit).effect.sel(lat=1).isnull().all()
    assert fit.fda.predict(data).sel(lat=1).isnull().all()
    lone = [model(data.sel(lat=lat)) for lat in (0, 2)]
    assert_same_answers(fit.sel(lat=2), lone[1], data.sel(lat=2))
    joined = xr.concat(lone, "lat", data_vars="all")
    assert_same_answers(joined, fit.sel(lat=[0, 2]), data.sel(lat=[0, 2]))


def test_chunks_change_nothing(fitted, data, monkeypatch):
    model, fit = fitted
    lazy = data.chunk(lat=2, sample=37, t=3)
    assert_same_fit(model(lazy, compute=False).compute(), fit)
    assert_same(fit.fda.predict(lazy), fit.fda.predict(data))
    for module in (table, threads, solving, rechunking):
        monkeypatch.setattr(module, "TASK_VALUES", 600)
        monkeypatch.setattr(module, "BLOCK_VALUES", 300)
    assert_same_answers(model(lazy.sel(lat=2)), fit.sel(lat=2), data.sel(lat=2))


def test_a_reopened_fit_is_the_same(fitted, data, tmp_path):
    assert_same_answers(reopened(fitted[1], tmp_path), fitted[1], data)


def test_dates_survive_zarr(tmp_path):
    data = sample(60, 5)
    data["date"] = "sample", xr.date_range("2001", periods=60, calendar="noleap").values
    fit = THREE["plfm"](data, Smooth("date", period=np.timedelta64(20, "D")))
    assert_same_answers(reopened(fit, tmp_path, "zarr"), fit, data)


@pytest.mark.parametrize("model", THREE.values(), ids=THREE)
def test_a_spline_may_pass_through_every_level_of_a_panel(model):
    fit = model(
        stacked("lat", 3, n=30, points=4), Smooth("lat", df=2), sample_dims=["lat", "sample"]
    )
    assert (fit.coef_se.sel(term="z") > 0).all()


def test_fits_to_different_dates_can_be_joined():
    early = sample(60, 5).assign(date=("sample", xr.date_range("2001", periods=60)))
    late = early.assign(date=early.date + np.timedelta64(20, "D"))
    fits = [THREE["plfm"](each, Smooth("date")) for each in (early, late)]
    joined = xr.concat(fits, "span", data_vars="all")
    assert_same(joined.fda.predict(late).isel(span=1), fits[1].fda.predict(late))


def test_cross_validation_refits_the_same_model(fitted, data):
    model, fit = fitted
    data = data.sel(lat=2)
    found = fit.sel(lat=2).fda.cross_validate(data, folds=2)
    expected = model(data, weights=1.0 * (found.fold != 0)).fda.predict(data)
    assert_same(found.prediction.where(found.fold == 0), expected.where(found.fold == 0))


@pytest.mark.parametrize("model", ALL.values(), ids=ALL)
def test_every_regression_takes_every_term(model):
    data = sample(150, 6)
    fit = model(data, Smooth("v", by="group", n_basis=6), Smooth("r", df=2))
    summary = fit.fda.summary()
    assert "s(v) by group + s(r)" in summary.title
    assert summary.to_dataframe().p_value.notna().all()
    assert {"v: any effect", "r: any effect"} <= set(summary.table.term.values)
    assert fit.fda.predict_interval(data, kind="mean").notnull().to_dataarray().all()
    for name in ("v", "r"):
        band = fit.fda.confint("effect", curve=name, values=[0.2, 0.6], simultaneous=True)
        assert (band.upper > band.lower).all()
    assert "effect" in repr(fit.fda)


def test_a_basis_sized_by_the_data_goes_with_other_terms(data):
    options = {"kernel": Gaussian(np.inf, 1), "grid_weights": "season", "by": "group"}
    fit = ALL["plafm"](data, Smooth("v"), **options)
    assert fit.fda.effect().effect.dims == ("lat", "group", "t", "value")
