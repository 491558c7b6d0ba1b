import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from xfda.curves.products import distance, inner, norm

T = np.array([0, 10, 50, 100, 200.0])


def random_curves(**sizes):
    values = np.random.default_rng(0).normal(size=(*sizes.values(), len(T)))
    coords = {dim: np.arange(size) for dim, size in sizes.items()}
    coords["t"] = ("t", T, {"units": "m"})
    return xr.DataArray(values, coords, (*sizes, "t"), "theta", {"units": "K"})


def test_all_three_are_trapezoid_integrals():
    x = random_curves(cast=7)
    y = x[:3].rename(cast="cast_2")
    xr.testing.assert_allclose(norm(x, "t"), np.sqrt((x**2).integrate("t")))
    xr.testing.assert_allclose(inner(x, x[:3], dim="t"), (x * y).integrate("t"))
    xr.testing.assert_allclose(distance(x, x[:3], dim="t"), np.sqrt(((x - y) ** 2).integrate("t")))
    # UDUNITS has no way to write the root of a metre.
    units = [f(x, dim="t").attrs.get("units") for f in (norm, inner, distance)]
    assert units == [None, "K K m", None]


def test_a_period_closes_the_integral():
    hour = np.arange(24)
    wave = xr.DataArray(np.cos(2 * np.pi * hour / 24), {"hour": hour})
    assert_allclose(norm(wave, period=24), np.sqrt(12))


@pytest.mark.parametrize("lazy", [False, True])
def test_dims_are_paired_matched_or_broadcast(lazy):
    x = random_curves(site=2, cast=4)
    x = x.chunk(cast=3) if lazy else x
    one, modes = x[0, 0].reset_coords(drop=True), random_curves(mode=3)
    crossed = x.rename(cast="cast_2")
    cases = [
        (inner(x, one, dim="t"), x * one),
        (inner(one, x, dim="t"), one * x),
        (inner(one, one), one * one),
        (inner(x, modes, dim="t"), x * modes),
        (inner(x, 2 * x, dim="t", sample_dims=[]), 2 * x * x),
        (inner(x, dim="t", sample_dims="cast"), x * crossed),
        (inner(x, x.mean("cast"), dim="t", sample_dims="cast"), x * x.mean("cast")),
        (norm(one) ** 2, one * one),
    ]
    for found, product in cases:
        assert (found.chunks is not None) == lazy
        xr.testing.assert_allclose(found, product.integrate("t"))


def test_nothing_is_read_until_asked(no_compute):
    x = random_curves(cast=9).chunk(cast=4, t=2)
    with no_compute():
        found = [f(x, dim="t") for f in (norm, inner, distance)]
    for lazy, f in zip(found, (norm, inner, distance), strict=True):
        xr.testing.assert_allclose(lazy, f(x.compute(), dim="t"))


@given(st.floats(-1e6, 1e6), st.permutations(range(5)))
def test_distances_ignore_a_common_level_and_the_grids_order(level, order):
    x = random_curves(cast=6)
    found = distance((x + level)[:, order], dim="t")
    assert_allclose(found, distance(x, dim="t"), rtol=1e-9)
    assert not np.diag(found).any()


def test_tiny_distances_keep_their_digits():
    x = random_curves(cast=6)
    assert_allclose(np.diag(distance(x, x + 1e-9, dim="t")), 1e-9 * np.sqrt(200), rtol=1e-6)


def test_short_gaps_are_bridged_and_long_ones_give_nan():
    t = np.arange(21.0)
    lines = xr.DataArray(np.tile(t, (3, 1)), {"t": t}, ("line", "t"))
    lines[1, 5:7] = lines[2, 5:9] = np.nan
    assert_allclose(distance(lines, dim="t")[0], [0, 0, np.nan], atol=1e-12)
    assert_allclose(norm(lines, "t", max_missing=0.3), np.sqrt(np.trapezoid(t**2)))


def test_products_may_mix_units_and_distances_may_not():
    x = random_curves(cast=3)
    y = x.assign_attrs(units="psu")
    assert inner(x, y, dim="t").units == "K psu m"
    with pytest.raises(ValueError, match="has units 'psu'"):
        distance(x, y, dim="t")
    with pytest.raises(ValueError, match="Set sample_dims="):
        distance(random_curves(site=2, cast=3), dim="t")
