import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import xfda
from tests import factories
from xfda.models.methods import regression_of
from xfda.plots.marks import draw_map


def titles(figure):
    return [ax.get_title() for ax in figure.axes if ax.get_label() != "<colorbar>"]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def assert_band(ax, bounds):
    drawn = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(drawn), np.unique([bounds.lower, bounds.upper]))


def test_effect_is_centred_on_zero_and_hidden_outside_the_support(additive):
    ax, bar = additive.fda.plot.effect().axes
    found, mesh = additive.fda.effect(), ax.collections[0]
    expected = found.effect.where(found.support).T
    assert_allclose(mesh.get_array().filled(np.nan), expected)
    low, high = mesh.get_clim()
    assert abs(expected).quantile(0.98) < high == -low < abs(expected).max()
    assert mesh.colorbar.extend != "neither"
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("t [s]", "x [K]")
    assert bar.get_ylabel() == "effect of x [kg/s]"


def test_slope_has_the_band_asked_for(additive):
    (ax,) = additive.fda.plot.slope(confidence=0.8, simultaneous=True).axes
    assert_allclose(ax.lines[-1].get_ydata(), additive.fda.slope().slope)
    assert_band(ax, additive.fda.confint("slope", confidence=0.8, simultaneous=True))
    assert ax.get_title() == "slope, 80% simultaneous band"


def test_forest_plot(additive):
    (ax,) = additive.fda.plot.coef().axes
    terms = ["z", "group[b]", "group[c]"]
    assert [label.get_text() for label in ax.get_yticklabels()] == terms
    assert_allclose(ax.lines[-1].get_xdata(), additive.coef.sel(term=terms))
    bounds = additive.fda.confint().sel(term=terms).to_dataarray().T
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], bounds)
    (ax,) = additive.fda.plot.coef("intercept").axes
    assert_allclose(ax.lines[-1].get_xdata(), additive.coef[:1])


def test_overview_of_an_additive_fit(additive):
    figure = additive.fda.plot()
    assert titles(figure) == ["effect", "slope, 95% pointwise band", "coefficients, 95% intervals"]
    assert figure.get_suptitle().startswith("plafm: y ~ x + z + group (60 samples, R² = 0.")


def test_overview_of_a_concurrent_fit(concurrent):
    _, x, z, r2 = concurrent.fda.plot().axes
    assert_allclose(x.lines[-1].get_ydata(), concurrent.coef.sel(term="x"))
    assert_band(z, concurrent.fda.confint().sel(term="z"))
    assert_allclose(r2.lines[-1].get_ydata(), concurrent.r2)
    assert (x.get_ylabel(), z.get_ylabel()) == ("coefficient [m/K]", "coefficient [m/g]")


def test_several_curves_get_a_panel_each(data):
    fit = data.fda.plfm("y", ["x", "u"])
    assert [ax.get_ylabel()[:10] for ax in fit.fda.plot().axes] == ["slope of x", "slope of u"]
    assert len(fit.fda.plot.slope("u").axes) == 1


def test_function_on_function(data):
    fit = data.fda.function_on_function("u", "x", dim="t", lags=(0, 0.3))
    ax = fit.fda.plot().axes[0]
    drawn = ax.collections[0].get_array()
    assert drawn.mask[15, 5]
    assert_allclose(drawn[12, 15], fit.fda.slope().slope[12, 15])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("t, for u [s]", "t_2, for x [s]")
    fit = data.fda.function_on_function("u", "x", dim="t", lags=(0, 0.3), stationary=True)
    (ax,) = fit.fda.plot.slope().axes
    assert ax.get_xlabel() == "lag [s]"
    assert_band(ax, fit.fda.confint("slope"))
    assert legend(fit.fda.plot.selection()) == ["λ by REML"]


def test_modes(data):
    fit = xfda.fpca(data.x, "t", n_components=4)
    assert len(fit.fda.plot.modes().axes) == 3
    mean, above, below = fit.fda.plot.modes(2).axes[0].lines
    second = fit.sel(component=2)
    step = 2 * second.eigenvalues**0.5 * second.eigenfunctions
    for line, sign in ((mean, 0), (above, 1), (below, -1)):
        assert_allclose(line.get_ydata(), fit.mean_curve + sign * step)
    bars = fit.fda.plot().axes[-1].patches
    assert_allclose([bar.get_height() for bar in bars], 100 * fit.explained_variance_ratio)
    with pytest.raises(ValueError, match="components are 1 to 4"):
        fit.fda.plot.modes(5)


def test_modes_of_several_variables_and_of_cells(data):
    joint = xfda.fpca([data.x, data.u], "t", n_components=2).fda.plot.modes(1)
    assert [ax.get_ylabel() for ax in joint.axes] == ["x [K]", "u [m]"]
    fit = xfda.fpca(factories.curves(cells=2).x, "t", sample_dims="sample", n_components=2)
    ax = fit.fda.plot().axes[0]
    assert_allclose(ax.lines[-1].get_ydata(), fit.eigenfunctions.isel(lat=1, component=0))
    assert legend(fit.fda.plot.modes(1, col="lat")) == ["mean", "+2 SD", "−2 SD"]


def test_a_few_cells_share_a_panel(by_lat):
    figure = by_lat.fda.plot.slope()
    assert legend(figure) == ["lat = 0", "lat = 10", "lat = 20"]
    assert_allclose(
        [line.get_ydata() for line in figure.axes[0].lines[1:]], by_lat.fda.slope().slope
    )
    (ax,) = by_lat.fda.plot.coef("z").axes
    assert_allclose(ax.lines[-1].get_xydata().T, [by_lat.lat, by_lat.coef.sel(term="z")])
    assert_band(ax, by_lat.fda.confint().sel(term="z"))


def test_facets_share_one_colour_bar(by_lat):
    *axes, _ = by_lat.fda.plot.effect(col="lat", col_wrap=2).axes
    assert [ax.get_title() for ax in axes] == [f"lat = {lat}\neffect" for lat in (0, 10, 20)]
    assert axes[0].get_gridspec().get_geometry() == (2, 2)
    alone = [by_lat.sel(lat=lat).fda.plot.effect().axes[0] for lat in by_lat.lat]
    reach = max(ax.collections[0].get_clim()[1] for ax in alone)
    assert {ax.collections[0].get_clim() for ax in axes} == {(-reach, reach)}


def test_a_few_extreme_pixels_do_not_set_the_colours():
    values = np.linspace(-1, 1, 200).reshape(10, 20)
    values[0, :2] = 1e4
    mesh = draw_map(xr.DataArray(values), "", plt.gca()).scale
    assert 1 <= mesh.get_clim()[1] < 1.5


def test_four_cells_all_get_a_map():
    shown = titles(factories.additive(factories.curves(30, 7, cells=4)).fda.plot())
    assert shown[:4] == [f"lat = {lat}\neffect" for lat in (0, 10, 20, 30)]


def test_year_dummies_get_a_panel_of_their_own(data):
    year = (1990 + data["sample"] % 20).astype(str).rename("year")
    fit = data.fda.plfm("y", "x", covariates=[year, "z", "group"])
    for figure in (fit.fda.plot(), fit.fda.plot.coef()):
        forest, years = figure.axes[-2:]
        assert [each.get_text() for each in forest.get_yticklabels()] == [
            "z",
            "group[b]",
            "group[c]",
        ]
        expected = [0, *(fit.coef.sel(term=f"year[{each}]") for each in range(1991, 2010))]
        assert_allclose(years.lines[-1].get_xydata().T, [np.arange(1990, 2010), expected])
        assert years.get_title().startswith("year against 1990")


def test_a_derivative_is_called_one(data):
    fit = xfda.plfm(data.y, xfda.smooth(data.x, "t", derivative=1))
    assert fit.fda.plot().axes[0].get_ylabel().startswith("slope of first derivative of x")


@pytest.fixture(scope="module")
def gridded():
    rng = np.random.default_rng(0)
    coords = {"lat": np.linspace(50, 10, 9), "lon": np.arange(10)}
    x = xr.DataArray(rng.normal(size=(9, 10, 20, 5)), coords, ("lat", "lon", "year", "t"), "x")
    z = xr.DataArray(rng.normal(size=20), dims="year", name="z")
    y = (x.mean("t") + z * x.lat + rng.normal(size=x.shape[:3])).where(x.lon > 0).rename("y")
    return xfda.plfm(y, x, covariates=z, sample_dims="year")


def test_many_cells_give_maps_and_a_sample_of_slopes(gridded):
    _, slopes, _, z, r2, *_ = gridded.fda.plot().axes
    assert slopes.get_title() == "slope, 60 of 90 cells"
    assert [len(line) for line in slopes.collections[0].get_segments()] == [5] * 60
    expected = gridded.sortby("lat")
    assert_allclose(z.collections[0].get_array().filled(np.nan), expected.coef.sel(term="z"))
    assert_allclose(r2.collections[0].get_array().filled(np.nan), expected.r2)


def test_the_map_of_cells_is_stippled_by_the_false_discovery_rate(monkeypatch):
    monkeypatch.setattr("xfda.models.total_slopes.CELLS_AT_ONCE", 20)
    rng = np.random.default_rng(0)
    coords = {"lat": np.linspace(50, 10, 6), "lon": np.arange(8)}
    x = xr.DataArray(rng.normal(size=(6, 8, 30, 5)), coords, ("lat", "lon", "year", "t"), "x")
    y = (x.mean("t") * (x.lat - 26) / 12 + rng.normal(size=x.shape[:3])).where(x.lon > 0)
    fit = xfda.plfm(y.rename("y"), x, sample_dims="year")
    ax = fit.fda.plot.cells(fdr=0.1).axes[0]
    raised = xfda.cumulative(fit, values=[1], reference=0).squeeze("value").sortby("lat")
    assert_allclose(ax.collections[0].get_array().filled(np.nan), raised["cumulative"], atol=1e-9)

    p = raised["cumulative"].copy(data=np.full((6, 8), np.nan))
    df = regression_of(fit.sortby("lat")).record("interval").df.reshape(6, 8)
    p[:] = 2 * stats.t.sf(abs(raised["cumulative"] / raised.cumulative_se), df)
    ordered = p.to_series().dropna().sort_values()
    count = np.flatnonzero(ordered <= 0.1 * np.arange(1, 43) / 42)[-1] + 1
    assert 0 < count < (ordered < 0.1).sum()
    assert {(lat, lon) for lon, lat in ax.lines[0].get_xydata()} == set(ordered.index[:count])
    with pytest.raises(ValueError, match="two cell dims"):
        fit.isel(lat=0).fda.plot.cells()


def test_rows_and_columns(gridded):
    figure = gridded.isel(lat=[0, 1], lon=[0, 1, 2]).fda.plot.coef(row="lat", col="lon")
    assert figure.axes[0].get_gridspec().get_geometry() == (2, 3)
    assert figure.axes[4].get_title().startswith("lat = 45, lon = 1\n")


def test_three_cell_dims_give_a_histogram(gridded):
    (ax,) = gridded.expand_dims(run=2).fda.plot.coef("z").axes
    assert sum(bar.get_height() for bar in ax.patches) == 2 * 81


@pytest.mark.parametrize("kind", ["__call__", "effect", "selection"])
def test_a_cell_without_a_fit_is_drawn_empty(gridded, kind):
    figure = getattr(gridded.isel(lat=0, lon=0).fda.plot, kind)()
    figure.draw_without_rendering()
    assert not any(np.isfinite(line.get_ydata()).all() for line in figure.axes[0].lines[1:])


def test_quantile_levels(data):
    fit = data.fda.plfm("y", "x", covariates="z", quantile=[0.25, 0.75])
    figure = fit.fda.plot()
    assert legend(figure) == ["quantile = 0.25", "quantile = 0.75"]
    assert "variance explained" not in titles(figure)
    assert (
        titles(fit.fda.plot.diagnostics(data)) == ["quantile = 0.25"] * 3 + ["quantile = 0.75"] * 3
    )


@pytest.mark.parametrize("form", ["dataset", "list", "lazy"])
def test_diagnostics(additive, data, form):
    given = {"dataset": data, "list": [data.y, data.x, data.z, data.group], "lazy": data.chunk()}
    axes = additive.fda.plot.diagnostics(given[form]).axes
    agreement, spread, in_order, normal = (
        next(line for line in ax.lines if line.get_marker() == "o").get_xydata().T for ax in axes
    )
    order, residuals = in_order[0].astype(int), additive.fda.residuals(data)
    assert_array_equal(np.sort(order), data["sample"])
    assert_allclose(agreement, [additive.fda.predict(data)[order], data.y[order]])
    assert_allclose(spread[1], residuals[order])
    assert_allclose(normal[1], np.sort(residuals))


def test_diagnostics_of_a_binomial_fit_and_of_curves(data, concurrent):
    data = data.assign(n=xr.full_like(data.z, 9), k=(data.y.clip(0, 4) * 2).round())
    fit = data.fda.plfm("k", "x", family="binomial", trials="n")
    axes = fit.fda.plot.diagnostics([data.k, data.x, data.n]).axes
    assert len(axes) == 3
    assert_allclose(np.sort(axes[0].lines[0].get_ydata()), np.sort(data.k / 9), atol=1e-12)
    assert concurrent.fda.plot.diagnostics(data).axes[2].get_xlabel() == "t [s]"


@pytest.mark.parametrize(
    ("lam", "curve", "mark"), [("loo", "GCV", "by LOO"), (0.1, "REML", "as given")]
)
def test_selection_names_the_stored_criterion(data, lam, curve, mark):
    fit = data.fda.plfm("y", "x", lam=lam)
    figure = fit.fda.plot.selection()
    (ax,), (penalties, scores) = figure.axes, fit.xfda_selection.values
    assert ax.get_ylabel().startswith(curve)
    assert legend(figure) == [f"λ {mark}"]
    assert_allclose(ax.lines[0].get_xydata().T, [penalties, scores - scores.min()])
    assert_allclose(ax.lines[1].get_xdata(), float(fit.lam))


def test_selection_of_a_concurrent_fit(concurrent, data):
    (ax,) = concurrent.fda.plot.selection().axes
    assert ax.get_xlabel() == "penalty λ of x"
    assert_allclose(ax.lines[0].get_xydata().T, concurrent.xfda_selection)
    with pytest.raises(ValueError, match="no selection curve"):
        factories.concurrent(data, lam=1).fda.plot.selection()


def test_a_saved_fit_on_a_descending_grid(data, concurrent, tmp_path):
    factories.concurrent(data.sortby("t", ascending=False)).to_netcdf(tmp_path / "fit.nc")
    with xr.open_dataset(tmp_path / "fit.nc", chunks={}) as fit:
        (ax,) = fit.fda.plot.coef("x").axes
    assert_allclose(ax.lines[-1].get_xydata().T, [data.t, concurrent.coef.sel(term="x")])


def test_errors_name_the_remedy(additive, concurrent, data):
    for call, message in [
        (data.fda.plot, "not an xfda fit"),
        (concurrent.fda.plot.effect, "Use slope"),
        (additive.fda.plot.modes, "need the result of fpca"),
        (lambda: additive.fda.plot.coef("w"), "some of the fit's terms"),
        (lambda: additive.fda.plot.slope("w"), "one of the fit's curves"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_named_cells_get_a_row_each(by_lat):
    (ax,) = by_lat.assign_coords(lat=["north", "middle", "south"]).fda.plot.coef("z").axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["north", "middle", "south"]
    assert_allclose(ax.lines[-1].get_xdata(), by_lat.coef.sel(term="z"))


def test_stacked_samples_are_named_by_their_levels(data):
    stacked = data.isel(sample=slice(3)).set_index(sample=["group", "w"])
    fit = data.fda.plfm("y", "x")
    ax = fit.fda.plot.diagnostics(stacked).axes[2]
    assert ax.get_xticklabels()[0].get_text() == f"a, {data.w[0].item():.6g}"
