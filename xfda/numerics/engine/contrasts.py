"""What a change in the predictors does to a regression's predictions, sample by sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from xfda.numerics.blocks import Array, Arrays, Block, Totals
from xfda.numerics.engine.model import Model
from xfda.numerics.inference.linear_functions import Linearised

BASELINE = "baseline "
"""Starts the roles of a block's second set of inputs: then a position, or "offset"."""


@dataclass(frozen=True)
class Reading:
    """How a model's fits are read.

    Attributes
    ----------
    linearised
        From the model, a fit and a block to its linear predictor, without the levels' effects.
    link
        "identity" to stay with the linear predictor, or the link to undo.
    with_levels
        False where the levels' effects cancel.
    """

    model: Model
    linearised: Callable[[Any, Any, Block], Linearised]
    variance_of_rows: Callable[[Any, Any, Array], Array]
    link: str = "identity"
    with_levels: bool = False

    def prediction(self, block: Block) -> Linearised:
        fit, groups = self.model.schema.read(block.state), self.model.design.groups
        found = self.linearised(self.model, fit, block)
        if self.with_levels:
            membership = groups.membership(block)
            effects = fit.groups.of(groups, membership)
            found = Linearised(
                found.estimate + effects,
                found.centre + effects,
                found.rows - membership.times(fit.groups.loadings),
                membership.matrix(membership.positions % groups.size, groups.size),
            )
        if self.link == "identity":
            return found
        mean = (np.exp if self.link == "log" else scipy.special.expit)(found.estimate)
        return _through(found, mean, mean if self.link == "log" else mean * (1 - mean))

    def difference(self, block: Block) -> Linearised:
        """The prediction, less that for the block's `BASELINE` inputs."""
        given = {k.removeprefix(BASELINE): v for k, v in block.named.items() if BASELINE in k}
        predictors = [given.get(str(i), values) for i, values in enumerate(block.predictors)]
        baseline = Block(tuple(predictors), block.named | given, block.state)  # type: ignore[operator]
        block, baseline = self._contrasted(block, baseline)
        return self.prediction(block) - self.prediction(baseline)

    def attributable(self, curve: int, block: Block) -> Linearised:
        """1 − exp(−Δη), against the predictor at the position `curve` held at the "reference"
        wherever it lies from "low" to "high"."""
        block, _ = self._contrasted(block, block)
        values = block.predictors[curve]
        low, high, reference = (block.named[k][..., None] for k in ("low", "high", "reference"))
        held = np.where((low <= values) & (values <= high), reference, values)
        change = self.difference(replace(block, named={**block.named, f"{BASELINE}{curve}": held}))
        spared = np.exp(-change.estimate + 0 * reference[..., 0])
        return _through(change, 1 - spared, spared)

    def _contrasted(self, block: Block, baseline: Block) -> tuple[Block, Block]:
        return self.model.contrasted(self.model.schema.read(block.state), block, baseline)

    def limits(self, found: Linearised, block: Block, confidence: float) -> Arrays:
        fit = self.model.schema.read(block.state)
        variance = self.variance_of_rows(self.model, fit, found.rows)
        if found.levels is not None:
            variance = variance + fit.groups.variance_along(self.model.design.groups, found.levels)
        return found.limits(variance, fit.df, confidence)


def _through(found: Linearised, values: Array, slopes: Array) -> Linearised:
    """A function of scalar quantities, given its values and its slopes."""
    slopes = np.nan_to_num(slopes)
    levels = None if found.levels is None else found.levels.multiply(slopes.reshape(-1, 1)).tocsr()
    return Linearised(values, values, found.rows * slopes[..., None], levels)


@dataclass(frozen=True)
class WeightedSums(Totals):
    """Of the fields of `Linearised`, over each cell's samples. `row_weight` is that of the rows."""

    weight: Array
    row_weight: Array
    estimate: Array
    centre: Array
    rows: Array
    levels: Array

    @classmethod
    def of(cls, found: Linearised, weights: Array) -> "WeightedSums":
        """Samples that lack the quantity, or a weight, are left out."""
        known, weights = ~np.isnan(found.estimate), np.nan_to_num(weights)
        own = weights.reshape(weights.shape + (1,) * (known.ndim - 2)) * known
        whole = own if known.ndim == 2 else own.max(-1)
        by_row = own if found.rows.ndim > known.ndim else whole
        levels = np.zeros((len(own), 0))
        if found.levels is not None:
            starts = np.arange(0, whole.size + 1, whole.shape[1])
            summing = scipy.sparse.csr_array((whole.ravel(), np.arange(whole.size), starts))
            levels = (summing @ found.levels).toarray()
        return cls(
            own.sum(1),
            by_row.sum(1),
            (own * np.nan_to_num(found.estimate)).sum(1),
            (own * np.nan_to_num(found.centre)).sum(1),
            (by_row[..., None] * np.nan_to_num(found.rows)).sum(1),
            levels,
        )
