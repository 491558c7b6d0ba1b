"""`by=`: an effect that varies with a category, or that a number multiplies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import slices
from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import TensorPrior
from xfda.numerics.records import private
from xfda.numerics.saved import saved


@dataclass(frozen=True)
class Origins:
    """For each term, the mean of the number that it varies by; 0 if it has no such number."""

    means: Array = private("means of the multipliers", "term")


@saved("by")
@dataclass(frozen=True)
class By:
    """A term's features are followed by their products with each multiplier.

    The multiplier is the variable less its mean or, if it has `levels`, each level's indicator. So
    the first coefficients are the common effect and the others departures from it, which have a
    prior of the same shape and a size of their own.
    Without a prior, the first level has no departure.
    """

    name: str
    levels: tuple[str, ...] | None = None

    @property
    def labels(self) -> list[str]:
        """Of the variable's own coefficients, when it is a covariate beside an intercept."""
        levels = self.levels
        return [self.name] if levels is None else [f"{self.name}[{each}]" for each in levels[1:]]

    def multipliers(self, penalised: bool) -> Array:
        """(levels, multipliers). For a number, the second row is for one unit of it."""
        if self.levels is None:
            return np.array([[0.0], [1.0]])
        return np.eye(len(self.levels))[:, 1 - penalised :]

    def prior(self, blocks: Sequence[TensorPrior]) -> tuple[TensorPrior, ...]:
        each = np.eye(self.multipliers(True).shape[1])[None]
        return *blocks, *(replace(b, outer=np.kron(each, b.outer)) for b in blocks)

    def products(self, features: Array, multipliers: Array, blocks: Sequence[TensorPrior]) -> Array:
        """Of (..., size) and (..., multipliers), laid out like the departures' prior."""
        columns = slices([block.size for block in blocks]) or [slice(None)]
        parts = [multipliers[..., None] * features[..., None, own] for own in columns]
        flat = [part.reshape(*part.shape[:-2], part.shape[-2] * part.shape[-1]) for part in parts]
        return np.concatenate(flat, axis=-1)

    def of_samples(self, values: Array, penalised: bool) -> Array:
        """The multipliers of (cells, samples) finite numbers, or codes of levels."""
        if self.levels is None:
            return values[..., None]
        return self.multipliers(penalised)[values.astype(int)]

    def effects(self, size: int, blocks: Sequence[TensorPrior], origin: float) -> Array:
        """(effects, size, columns): from all the coefficients to those of each effect.

        The effects are each level's or, for a number, that at 0 and the one that it multiplies.
        """
        multipliers = self.multipliers(bool(blocks))
        multipliers = multipliers if self.levels else np.array([[-origin], [1.0]])
        departures = self.products(np.eye(size), multipliers[:, None], blocks)
        common = [1, 0] if self.levels is None else np.ones(len(multipliers))
        return np.concatenate([np.multiply.outer(common, np.eye(size)), departures], axis=-1)
