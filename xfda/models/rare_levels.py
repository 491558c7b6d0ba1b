"""A model on part of its samples, which may lack some levels of a covariate, or all but one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named
from xfda.inputs.declarations import Declaration, Plain, Request
from xfda.inputs.values import numeric
from xfda.inputs.variables import MISSING, Variable, levels_among
from xfda.models.regression import Regression


@dataclass(frozen=True)
class Part:
    """What the samples that have a weight can tell of the covariates.

    Attributes
    ----------
    arrays
        The model's variables, with the levels that those samples lack marked as missing.
    constant
        The covariates that are constant among them, and so cannot be in their fit.
    known
        The samples whose covariates their fit can speak for.
    """

    arrays: Mapping[str, xr.DataArray]
    weights: xr.DataArray
    constant: Sequence[Variable]
    known: xr.DataArray

    @classmethod
    def of(
        cls, model: Regression, arrays: Mapping[str, xr.DataArray], weights: xr.DataArray
    ) -> "Part":
        """The arrays and the weights must come from one Dataset, which aligns them."""
        arrays, constant, known = dict(arrays), [], xr.Variable((), True)
        covariates = _covariates(model)
        used = _usable(model, arrays, weights) if covariates else known
        for variable in covariates if used.any() else ():
            item = Named.of(arrays[variable.name], variable.name)
            if variable.levels is not None:
                levels = levels_among(item, used)
                codes = _codes(item, levels)
                if len(levels) < len(levels_among(item, None)):
                    labels = np.array([*levels, ""])[codes.values]
                    arrays[variable.name] = item.array.copy(data=labels)
                same = codes >= 0 if len(levels) == 1 else None
            else:
                same = _at_only_value(item, used, model.formula.intercept)
            if same is not None:
                constant.append(variable)
                known = known & same
        return cls(arrays, weights, constant, xr.DataArray(known))

    def request(self, model: Regression) -> Request:
        """For the model without the constant covariates."""
        request = model.request(self.arrays, self.weights)
        names = [variable.name for variable in self.constant]

        def is_constant(source: object) -> bool:
            return isinstance(source, Named) and source.name in names

        plain = [each.x for each in request.declarations if type(each) is Plain]
        # A category with one level is an intercept.
        intercept = request.intercept or any(
            variable.levels and any(getattr(x, "name", None) == variable.name for x in plain)
            for variable in self.constant
        )
        declarations = [
            replace(each, by=None) if is_constant(each.by) else each
            for each in request.declarations
            if not (type(each) is Plain and is_constant(each.x))
        ]
        if not declarations:
            raise ValueError(
                f"No predictor varies outside one fold: {names} would be constant. Choose groups= "
                "so that each level lies in several folds."
            )
        return replace(request, declarations=declarations, intercept=intercept)


def _covariates(model: Regression) -> list[Variable]:
    """The scalars that have coefficients, or that a term varies by."""
    declarations: Sequence[Declaration] = model.fit.options["declarations"]
    names = {each.x if type(each) is Plain else each.by for each in declarations}
    return [each for each in model.formula.predictors if each.name in names and not each.clock]


def _usable(
    model: Regression, arrays: Mapping[str, xr.DataArray], weights: xr.DataArray
) -> xr.Variable:
    """The samples that have a weight and lack no scalar. No curve is read."""
    used = weights.variable.compute() > 0
    for variable in model.formula.variables:
        item = Named.of(arrays[variable.source], variable.source)
        if variable.labels:
            used = used & (variable.field(item).variable.compute() != MISSING)
        elif variable.levels is not None:
            used = used & (_codes(item, levels_among(item, None)) >= 0)
        elif variable.grid is None:
            used = used & item.array.variable.to_base_variable().compute().notnull()
    return used


def _codes(item: Named, levels: Sequence[str]) -> xr.Variable:
    """Each label's position among the levels, or −1."""
    return Variable(item.name, levels=tuple(levels)).field(item, strict=False).variable.compute()


def _at_only_value(item: Named, used: xr.Variable, intercept: bool) -> xr.Variable | None:
    """If a number, such as a rare event's flag, is constant where `used`: where it has that value.

    Without an intercept, any constant but 0 can stay in the model.
    """
    values = numeric(item).to_base_variable().compute()
    among = values.where(used)
    low, high = float(among.min()), float(among.max())
    return values == low if low == high and (intercept or low == 0) else None
