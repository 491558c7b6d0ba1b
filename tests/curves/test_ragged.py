import dask
import numpy as np
import pytest
import xarray as xr
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from xfda.curves.ragged import from_ragged
from xfda.curves.regridding import regrid


def contiguous(counts):
    return xr.Dataset(
        {"size": ("cast", counts, {"sample_dimension": "obs"}), "v": ("obs", [1, 2, 3, 4, 5])}
    )


def indexed(owners):
    return xr.Dataset(
        {"owner": ("obs", owners, {"instance_dimension": "cast"}), "v": ("obs", [1, 4, 2, 5, 3])},
        coords={"cast": ["a", "b", "c"]},
    )


@pytest.mark.parametrize("ragged", [contiguous([3, nan, 2]), indexed([0, 2, 0, 2, 0])])
def test_both_forms_eager_and_lazy(ragged):
    lazy = ragged.assign(v=ragged.v.chunk(2))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        results = from_ragged(ragged), from_ragged(lazy)
    for result in results:
        assert list(result) == ["v"]
        assert result.v.dims == ("cast", "obs")
        assert_array_equal(result.v, [[1, 2, 3], [nan, nan, nan], [4, 5, nan]])


def test_profiles_within_stations():
    ragged = contiguous([2, 1, 2]).assign(
        owner=("cast", [1, 0, 1], {"instance_dimension": "station"})
    )
    result = from_ragged(ragged)
    assert result.v.dims == ("station", "cast", "obs")
    assert_array_equal(result.v, [[[3, nan], [nan, nan]], [[1, 2], [4, 5]]])


def test_sample_dimension_with_its_own_labels():
    result = from_ragged(contiguous([3, 2]).assign_coords(obs=[0, 10, 20, 0, 10]))
    assert result.obs.dims == ("cast", "obs_obs")
    assert_array_equal(result.obs, [[0, 10, 20], [0, 10, nan]])


def test_only_variables_with_matching_rows_share_a_dimension():
    ragged = contiguous([3, 2]).set_coords("v")
    for name, counts in {"some": [0, 2], "other": [1, 1], "none": [0, 0]}.items():
        ragged[f"{name}_size"] = ("cast", counts, {"sample_dimension": f"{name}_obs"})
        ragged[name] = (f"{name}_obs", np.arange(sum(counts)))
    result = from_ragged(ragged)
    assert result.some.dims == result.none.dims == ("cast", "obs")
    assert result.other.dims == ("cast", "other_obs")
    assert_array_equal(result.some, [[nan, nan, nan], [0, 1, nan]])
    assert result.none.isnull().all()


def test_values_without_an_owner_are_reported():
    with pytest.warns(UserWarning, match="1 values .* belong to no 'cast'"):
        assert from_ragged(indexed([0, nan, 0, 2, 0])).v.count() == 4


@pytest.mark.parametrize(
    ("ragged", "message"),
    [
        (contiguous([3, 2])[["v"]], "No variable has a 'sample_dimension'"),
        (contiguous([3, 2]).v, "whole Dataset"),
        (contiguous([3, 2]).isel(cast=[0]), "add up to 3, but 'obs' has 5"),
        (contiguous([3, 2]).rename(obs="row"), r"refer to the dims \['obs'\]"),
        (contiguous([6, -1]), "non-negative"),
        (indexed([1, 3, 1, 3, 1]), "from 0 to 2"),
    ],
)
def test_errors_name_the_cause(ragged, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_ragged(ragged)


def test_world_ocean_database(shared_data):
    ragged = xr.load_dataset(shared_data / "wild" / "ocldb1570984477.6279_OSD.nc")
    grid = np.arange(0, 300, 7)
    result = regrid(from_ragged(ragged), coord="z", dim="z_obs", grid=grid)

    def split(name):
        ends = ragged[f"{name}_row_size"].fillna(0).values.cumsum().astype(int)
        return np.split(ragged[name].values, ends[:-1])

    for name in ["Temperature", "Salinity", "Oxygen"]:
        for curve, z, values in zip(result[name].values, split("z"), split(name), strict=True):
            seen = np.flatnonzero(np.isfinite(values))
            expected = np.interp(grid, z[seen], values[seen], nan, nan) if seen.size else nan
            assert_allclose(curve, expected, rtol=1e-6)


def test_one_very_long_cast_is_refused_before_it_is_padded():
    counts = np.r_[np.ones(20_000, int), 100_000]
    ragged = xr.Dataset({"v": ("obs", np.zeros(counts.sum()))})
    owners = np.repeat(np.arange(len(counts)), counts)
    for layout in [
        ("cast", counts, {"sample_dimension": "obs"}),
        ("obs", owners, {"instance_dimension": "cast"}),
    ]:
        with pytest.raises(ValueError, match=r"20,001 × 100,000. The limit is 25,000,000"):
            from_ragged(ragged.assign(layout=layout))
