"""The `.fda` accessors. Each method forwards to the typed function of the same name.

They hold no state and compute nothing.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from xfda.curves.depth import depth
from xfda.curves.folding import fold
from xfda.curves.fpca import fpca, inverse_transform, transform
from xfda.curves.outliers import outliers
from xfda.curves.products import distance, inner, norm
from xfda.curves.ragged import from_ragged
from xfda.curves.registration import register
from xfda.curves.regridding import regrid
from xfda.curves.smoothing import smooth
from xfda.describing import describe, summary
from xfda.inputs.arrays import look_up
from xfda.inputs.conley import Conley
from xfda.inputs.declarations import Declaration
from xfda.inputs.namesakes import marked
from xfda.intervals import predict_interval
from xfda.models import methods, questions
from xfda.models.additive import plafm, plfm
from xfda.models.concurrent import concurrent_ridge
from xfda.models.function_on_function import function_on_function
from xfda.models.gram import gram
from xfda.models.validation import cross_validate
from xfda.plots.namespaces import CurvePlots, FitPlots, forwarding

_DATA_ARGUMENTS = frozenset(
    {
        "response",
        "curves",
        "predictors",
        "other",
        "covariates",
        "weights",
        "cluster",
        "offset",
        "trials",
        "by",
        "grid_weights",
    }
)
"""The arguments for which a Dataset's accessor takes variable names."""


def _on_variables(function: Callable[..., Any], fits: bool = False) -> Callable[..., Any]:
    """A method that replaces names by the Dataset's variables.

    One that `fits` also notes arrays that only bear such a name.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def method(self: "_Accessor", *args: Any, **kwargs: Any) -> Any:
        arrays: dict[int, xr.DataArray] = {}

        def resolved(source: Any, key: str) -> Any:
            if fits and isinstance(source, xr.DataArray) and key != "cluster":
                assert isinstance(self._object, xr.Dataset)
                # Terms that were given one array must still share it.
                return arrays.setdefault(id(source), marked(source, self._object))
            if isinstance(source, list | tuple):
                return [resolved(each, key) for each in source]
            if isinstance(source, Mapping):
                return {curve: resolved(each, key) for curve, each in source.items()}
            if isinstance(source, Declaration):
                return source.mapped(lambda _, each: resolved(each, key))
            if isinstance(source, Conley):
                return Conley(resolved(source.lat, key), resolved(source.lon, key), source.cutoff)
            if key == "grid_weights" and isinstance(source, str) and source == "sum":
                return source
            return look_up(source, [self._object]) if isinstance(source, str) else source

        given = signature.bind(*args, **kwargs).arguments
        return function(
            **{k: resolved(v, k) if k in _DATA_ARGUMENTS else v for k, v in given.items()}
        )

    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    with_self = signature.replace(parameters=[receiver, *signature.parameters.values()])
    method.__signature__ = with_self  # type: ignore[attr-defined]
    return method


class _Accessor:
    def __init__(self, xarray_object: xr.DataArray | xr.Dataset) -> None:
        self._object = xarray_object

    def __repr__(self) -> str:
        return describe(self._object)

    fold = forwarding(fold)
    regrid = forwarding(regrid)


@xr.register_dataarray_accessor("fda")
class DataArrayAccessor(_Accessor):
    """`da.fda.f(...)` is `xfda.f(da, ...)`."""

    plafm = forwarding(plafm)
    plfm = forwarding(plfm)
    concurrent_ridge = forwarding(concurrent_ridge)
    function_on_function = forwarding(function_on_function)
    gram = forwarding(gram)

    smooth = forwarding(smooth)
    fpca = forwarding(fpca)
    depth = forwarding(depth)
    outliers = forwarding(outliers)
    register = forwarding(register)
    norm = forwarding(norm)
    inner = forwarding(inner)
    distance = forwarding(distance)

    @property
    def plot(self) -> CurvePlots:
        """`plot()` draws the curves, and `plot.boxplot()` their functional boxplot."""
        assert isinstance(self._object, xr.DataArray)
        return CurvePlots(self._object)


@xr.register_dataset_accessor("fda")
class DatasetAccessor(_Accessor):
    """On data, `ds.fda.f("y", "x")` is `xfda.f(ds["y"], ds["x"])`; on a fit, `xfda.f(fit, ...)`."""

    plafm = _on_variables(plafm, fits=True)
    plfm = _on_variables(plfm, fits=True)
    concurrent_ridge = _on_variables(concurrent_ridge, fits=True)
    function_on_function = _on_variables(function_on_function, fits=True)
    gram = _on_variables(gram)

    smooth = _on_variables(smooth)
    fpca = _on_variables(fpca, fits=True)
    depth = _on_variables(depth)
    outliers = _on_variables(outliers)
    register = _on_variables(register)
    norm = _on_variables(norm)
    inner = _on_variables(inner)
    distance = _on_variables(distance)
    from_ragged = forwarding(from_ragged)

    predict = forwarding(methods.predict)
    predict_interval = forwarding(predict_interval)
    residuals = forwarding(methods.residuals)
    confint = forwarding(methods.confint)
    extrapolation = forwarding(methods.extrapolation)
    effect = forwarding(methods.effect)
    slope = forwarding(methods.slope)
    contrast = forwarding(questions.contrast)
    cumulative = forwarding(questions.cumulative)
    attributable = forwarding(questions.attributable)
    summary = forwarding(summary)
    cross_validate = forwarding(cross_validate)
    transform = forwarding(transform)
    inverse_transform = forwarding(inverse_transform)

    @property
    def plot(self) -> FitPlots:
        """`plot()` is one figure that explains a fit; `plot.effect()` and others draw its parts."""
        assert isinstance(self._object, xr.Dataset)
        return FitPlots(self._object)
