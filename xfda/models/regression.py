"""What every fitted regression can do. Each model fills in its own part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import xarray as xr

from xfda.inputs.new_data import NewData
from xfda.inputs.variables import Variable
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.results.format import Fit
from xfda.results.labels import Along, Entry, described
from xfda.results.samples import apply_fit
from xfda.results.summary import Summary

_OUTPUTS = {
    "prediction": "predicted {}",
    "residual": "residual of {}",
    "lower": "lower limit of {}",
    "upper": "upper limit of {}",
}


class Regression(ABC):
    def __init__(self, fit: Fit) -> None:
        assert fit.formula.response is not None
        self.fit, self.formula, self.response = fit, fit.formula, fit.formula.response

    @abstractmethod
    def predict(self, new: NewData) -> xr.DataArray: ...

    @abstractmethod
    def residuals(self, data: NewData) -> xr.DataArray: ...

    @abstractmethod
    def predict_interval(self, new: NewData, confidence: float, kind: str) -> xr.Dataset: ...

    @abstractmethod
    def slope(self, curve: str | None) -> xr.Dataset: ...

    @abstractmethod
    def confint(
        self, of: str, confidence: float, simultaneous: bool, curve: str | None
    ) -> xr.Dataset: ...

    @abstractmethod
    def summary(self) -> Summary: ...

    @abstractmethod
    def refit(self, data: Mapping[str, xr.DataArray], weights: xr.DataArray) -> xr.Dataset:
        """The same model on the named variables, tuned afresh, with the cheapest errors."""

    def effect(self, curve: str | None, values: Sequence[float] | Array | None) -> xr.Dataset:
        raise ValueError(
            f"A {self.fit.model} fit is linear and has no effect surface. Use slope()."
        )

    def extrapolation(self, new: NewData) -> xr.DataArray:
        raise ValueError(f"A {self.fit.model} fit keeps no support; plafm and plfm fits do.")

    def curve_number(self, curve: str | None) -> int:
        """The position of a named curve among the curve predictors."""
        names = [term.name for term in self.formula.curves]
        if curve is None and len(names) == 1:
            return 0
        if curve not in names:
            raise ValueError(f"Set curve= to one of the fit's curves, {names}; got {curve!r}.")
        return names.index(curve)

    def apply(
        self,
        new: NewData,
        function: Callable[[Block], Arrays],
        outputs: Sequence[str],
        state: Sequence[str],
        extras: Sequence[str] = (),
    ) -> xr.Dataset:
        """Map a function whose outputs are shaped like the response, and in its units."""
        roles: list[tuple[str, Variable]] = [("response", self.response)] * ("residual" in outputs)
        roles += [("predictor", term) for term in self.formula.predictors]
        roles += [
            (role, self.formula.extras[role]) for role in extras if role in self.formula.extras
        ]
        axes = () if self.response.grid is None else (Along(self.response.grid),)
        name, units = self.response.long_name or self.response.name, self.response.units
        entries = {key: Entry(axes, _OUTPUTS[key].format(name), units) for key in outputs}
        return apply_fit(self.fit, new, roles, state, function, entries)


def limits(estimate: xr.DataArray, half_width: xr.DataArray) -> xr.Dataset:
    """estimate ± half_width, described afresh."""
    long_name, units = estimate.attrs["long_name"], estimate.attrs.get("units")
    bounds = {}
    for name, sign in (("lower", -1), ("upper", 1)):
        bounds[name] = estimate + sign * half_width
        bounds[name].attrs = described(_OUTPUTS[name].format(long_name), units)
    return xr.Dataset(bounds)
