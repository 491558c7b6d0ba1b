"""Cross-validation scores what the other folds can predict, and says what they cannot."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.factories import assert_same, curves
from xfda.models import validation

N, RARE = 36, 7
FITS = {
    "plfm": lambda data, terms, **more: data.fda.plfm(
        "y", "x", covariates=terms, sample_dims="sample", lam=1e-3, **more
    ),
    "concurrent": lambda data, terms, **more: data.fda.concurrent_ridge(
        "u", ["x", *terms], sample_dims="sample", **more
    ),
    "on curves": lambda data, terms, **more: data.fda.function_on_function(
        "u", "x", covariates=terms, sample_dims="sample", lam=1e-3, **more
    ),
}


def with_rare_level(**options):
    """One sample alone has the third level of `soil`, the second of `kind`, and the `flag`."""
    data, flag = curves(N, 7, **options), np.arange(N) == RARE
    soil = np.where(flag, "chalk", np.array(["loam", "sand"])[np.arange(N) % 2])
    labels = {"soil": soil, "kind": np.where(flag, "odd", "usual"), "flag": flag}
    return data.assign({name: ("sample", values) for name, values in labels.items()})


def validated(fit, data, lost=f"1 of {N} samples", **options):
    with pytest.warns(UserWarning, match=f"^{lost}.* could not be predicted") as caught:
        found = fit.fda.cross_validate(data, folds=2, **options)
    assert len(caught) == 1
    return found


def assert_rest_of_fold_is_predicted(found, data, refit):
    fold = found.fold == found.fold[RARE]
    rest = (fold & (data.sample != RARE)).values
    expected = refit(data.isel(sample=~fold.values)).fda.predict(data.isel(sample=rest))
    assert_same(found.prediction.isel(sample=rest), expected)
    assert found.prediction.isel(sample=RARE).isnull().all()
    assert found.residual.isel(sample=RARE).isnull().all()
    assert (found.n_scored == N - 1).all()


@pytest.mark.parametrize("model", FITS)
@pytest.mark.parametrize("name", ["soil", "kind", "flag"])
def test_a_level_that_one_fold_alone_has_is_not_predicted(model, name):
    data, fit = with_rare_level(), FITS[model]
    found = validated(fit(data, ["z", name]), data)
    left = ["z", name] if name == "soil" else ["z"]
    assert_rest_of_fold_is_predicted(found, data, lambda part: fit(part, left))
    squares = (found.residual**2).mean("sample")
    assert_same(found.rmse**2, squares.integrate("t") if squares.dims else squares)


def test_a_term_no_longer_varies_by_a_category_that_has_one_level_left():
    data = with_rare_level()
    found = validated(data.fda.plfm("y", "x", by="kind"), data)
    assert_rest_of_fold_is_predicted(found, data, lambda part: part.fda.plfm("y", "x"))


def test_a_category_that_has_one_level_left_becomes_the_intercept():
    data, fit = with_rare_level(), FITS["plfm"]
    found = validated(fit(data, ["kind"], intercept=False), data)
    assert_rest_of_fold_is_predicted(found, data, lambda part: fit(part, []))


@pytest.mark.parametrize("name", ["soil", "kind"])
def test_rare_levels_in_lazy_cells_and_in_a_pandas_category(name):
    data, fit = with_rare_level(cells=2), FITS["plfm"]
    data["soil"] = "sample", pd.Categorical(data.soil.values)
    lazy = data.assign(data[["x", "y", "kind"]].chunk(sample=20))
    found = validated(fit(data, [name]), lazy, f"2 of {2 * N} samples, over all cells,")
    assert found.prediction.chunks
    assert_rest_of_fold_is_predicted(
        found.compute(), data, lambda part: fit(part, [name] * (name == "soil"))
    )


def test_missing_data_is_not_scored_and_is_no_cause_for_a_warning():
    data = with_rare_level()
    data.z[0], data.y[1], data.w[2] = np.nan, np.nan, 0
    fit = FITS["plfm"](data, ["z"], weights="w")
    assert fit.fda.cross_validate(data, folds=2).n_scored == N - 3


def test_a_sample_that_cannot_be_fitted_does_not_make_its_level_known():
    data = with_rare_level()
    data.soil[RARE + 1], data.z[RARE + 1] = "chalk", np.nan
    fit = FITS["plfm"](data, ["z", "soil"])
    assert validated(fit, data, f"1 of {N - 1}", groups=data.sample // 2 % 2).n_scored == N - 2


def test_it_is_an_error_if_nothing_can_be_predicted():
    data = with_rare_level()
    with pytest.raises(ValueError, match="No sample could be predicted"):
        FITS["plfm"](data, ["group"]).fda.cross_validate(data, folds=3, groups="group")
    with pytest.raises(ValueError, match="No predictor varies outside one fold"):
        data.fda.concurrent_ridge("u", "kind", dim="t").fda.cross_validate(data)


def test_whatever_else_a_refit_cannot_predict_is_counted_under_the_one_warning(monkeypatch):
    data = with_rare_level()

    def forgetful(function):
        def method(fit, new):
            warnings.warn("A group is unknown.", UserWarning, stacklevel=1)
            found = function(fit, new)
            return found if fit.n_obs == N - 6 else found.where(data.sample != RARE)

        return method

    for name in ("predict", "residuals"):
        monkeypatch.setattr(validation, name, forgetful(getattr(validation, name)))
    groups = xr.DataArray(np.arange(N) < 6, dims="sample")
    assert validated(FITS["plfm"](data, ["z"]), data, groups=groups).n_scored == N - 1
