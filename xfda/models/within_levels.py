"""Cross-validation where each level of a fixed term lies in one fold, as in folds of years.

No other fold tells such a level's effect. What can be predicted is how its samples differ from
each other, so each level gets the effect that its own held-out samples show.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from xfda.inputs.groups import spans
from xfda.models.groups import levels_in
from xfda.models.regression import Regression
from xfda.numerics.blocks import Array

ROUNDS = 12
"""Newton's steps for a logit, or turns among several terms. One settles any other case."""

_EFFECTS = "xfda_groups_effects"


@dataclass(frozen=True)
class WithinLevels:
    """`levels` has each sample's level, by the number of each such term."""

    model: Regression
    levels: Mapping[int, xr.Variable]

    @classmethod
    def of(
        cls, model: Regression, arrays: Mapping[str, xr.DataArray], fold: xr.DataArray
    ) -> "WithinLevels":
        groups = model.model.design.groups
        found = {number: levels_in(model, groups.terms[number], arrays) for number in groups.fixed}
        return cls(model, {n: own for n, own in found.items() if not spans(own, fold.variable)})

    @property
    def remark(self) -> str:
        terms = [self.model.model.design.groups.terms[number].formula() for number in self.levels]
        return bool(terms) * (
            f"Each level of {' and '.join(terms)} lies in one fold, so no other fold tells its "
            "effect. The scores are of the differences within levels: each level's own samples set "
            "its mean. To score whole predictions, choose groups= across the levels. "
        )

    def without_effects(self, fit: xr.Dataset) -> xr.Dataset:
        """The fit, with an effect of zero for the levels that it has not seen."""
        if not self.levels:
            return fit
        groups, effects = self.model.model.design.groups, fit[_EFFECTS]
        own = np.isin(np.arange(groups.size), np.r_[tuple(groups.places[n] for n in self.levels)])
        flags = xr.Variable(effects.dims[fit["status"].ndim], own)
        return fit.assign({_EFFECTS: effects.where(effects.notnull() | ~flags, 0)})

    def centred(
        self, found: xr.Dataset, weights: xr.DataArray | float
    ) -> tuple[xr.Dataset, xr.DataArray]:
        """Predictions and residuals with those effects, and responses less their levels' means."""
        found = found.compute()
        prediction, observed = found["prediction"], found["prediction"] + found["residual"]
        weight = (observed.notnull() * weights).fillna(0).transpose(*observed.dims)
        y, fitted, within = observed.values, prediction.values, observed.values
        link, quantile = self.model.link, self.model.fit.options.get("quantile")
        labels = [self._labels(own, observed) for own in self.levels.values()]

        def mean(values: Array, own: Array) -> Array:
            sums = np.bincount(own.ravel(), np.nan_to_num(values * weight.values).ravel())
            return (sums / np.maximum(np.bincount(own.ravel(), weight.values.ravel()), 1e-300))[own]

        for own in labels * (ROUNDS if link == "logit" or len(labels) > 1 else 1):
            within = within - mean(within, own)
            if quantile is not None:
                level = found.get("quantile", xr.DataArray(quantile)).broadcast_like(observed)
                fitted = fitted + _quantiles(y - fitted, own, level.values)
            elif link == "identity":
                fitted = fitted + mean(y - fitted, own)
            elif link == "log":
                fitted = fitted * mean(y, own) / np.maximum(mean(fitted, own), 1e-300)
            else:
                step = mean(y - fitted, own) / np.maximum(mean(fitted * (1 - fitted), own), 1e-9)
                fitted = scipy.special.expit(scipy.special.logit(fitted) + step.clip(-2, 2))
        found = found.copy(data={"prediction": fitted, "residual": y - fitted})
        return found, observed.copy(data=within)

    def _labels(self, levels: xr.Variable, like: xr.DataArray) -> Array:
        """Distinct for each level, in each cell and at each point."""
        others = {d: n for d, n in like.sizes.items() if d not in self.model.formula.sample_dims}
        count = math.prod(others.values())
        places = xr.Variable(list(others), np.arange(count).reshape(list(others.values())))
        labels = (levels + 2) * count + places
        return labels.set_dims(dict(like.sizes)).values


def _quantiles(values: Array, labels: Array, levels: Array) -> Array:
    found, series = np.empty(values.shape), pd.Series(values.ravel())
    for level in np.unique(levels):
        each = series.groupby(labels.ravel()).transform("quantile", level)
        found[levels == level] = each.to_numpy().reshape(values.shape)[levels == level]
    return found
