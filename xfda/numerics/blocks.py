"""What the numerics see of the data: blocks of samples, and a way to reduce over all of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


@dataclass(frozen=True)
class Block:
    """Some samples of some cells. Its arrays are never written to.

    Attributes
    ----------
    predictors
        Each (cells, samples) if scalar, or (cells, samples, points) on an ascending grid.
        Float64, with NaN where missing.
    named
        The other inputs, shaped likewise, by role: "response", "weights", "cluster" and so on.
    state
        Arrays that belong to a cell and not to a sample, each (cells, ...).
    """

    predictors: tuple[Array, ...]
    named: Mapping[str, Array] = field(default_factory=dict)
    state: Mapping[str, Array] = field(default_factory=dict)

    @property
    def curves(self) -> list[Array]:
        return [values for values in self.predictors if values.ndim == 3]

    @property
    def has_covariates(self) -> Array:
        """The samples that lack none of the scalar predictors."""
        gaps = [np.isnan(values) for values in self.predictors if values.ndim == 2]
        return ~np.logical_or.reduce(gaps) if gaps else np.ones(self.shape, bool)

    @property
    def response(self) -> Array:
        return self.named["response"]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and of samples."""
        first = (*self.predictors, *self.named.values())[0]
        return first.shape[0], first.shape[1]

    @property
    def weights(self) -> Array:
        return self.named["weights"] if "weights" in self.named else np.ones(self.shape)

    def select(self, cells: Array) -> "Block":
        return Block(
            tuple(values[cells] for values in self.predictors),
            {role: values[cells] for role, values in self.named.items()},
            {name: values[cells] for name, values in self.state.items()},
        )

    def take(self, samples: Array) -> "Block":
        predictors = tuple(values[:, samples] for values in self.predictors)
        return Block(predictors, {k: v[:, samples] for k, v in self.named.items()}, self.state)


def joined(blocks: Sequence[Block]) -> Block:
    """The samples of several blocks of the same cells."""
    predictors = zip(*(block.predictors for block in blocks), strict=True)
    named = {role: np.hstack([block.named[role] for block in blocks]) for role in blocks[0].named}
    return Block(tuple(map(np.hstack, predictors)), named, blocks[0].state)


class Mergeable(Protocol):
    """A statistic of disjoint samples that merges, leaving both operands as they were."""

    def merge(self, other: Self) -> Self: ...


Statistic = TypeVar("Statistic", bound=Mergeable)


def merged(statistics: Iterable[Statistic]) -> Statistic:
    return reduce(lambda left, right: left.merge(right), statistics)


class Samples(Protocol):
    """All the samples of a batch of cells, wherever they are kept."""

    @property
    def n_cells(self) -> int: ...

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        """Read the data once, and merge the statistic of each block. It must pickle."""


@runtime_checkable
class Keeping(Protocol):
    """Samples that may be able to hold their blocks in memory."""

    def kept(self, function: Callable[[Block], Block], values_each: int) -> Samples | None:
        """The blocks after a function that adds so many values to each sample, if there is room."""


def prepared(samples: Samples, function: Callable[[Block], Block], values_each: int) -> Samples:
    """Spare later passes a function of each block, where its results can be kept. Elsewhere the
    samples stay as they are."""

    def kept(own: Samples, function: Callable[[Block], Block]) -> Samples | None:
        if isinstance(own, SomeCells):
            return kept(own.selected, function)
        if isinstance(own, Mapped):
            return kept(own.samples, partial(_after, own.function, function))
        return own.kept(function, values_each) if isinstance(own, Keeping) else None

    return kept(samples, function) or samples


class Cells(Samples, Protocol):
    """Samples whose cells' state can be had without reading them."""

    @property
    def state(self) -> Mapping[str, Array]:
        """As in a `Block`."""


@dataclass(frozen=True)
class Mapped:
    """Samples whose blocks go through a function first. It must pickle."""

    samples: Samples
    function: Callable[[Block], Block]

    @property
    def n_cells(self) -> int:
        return self.samples.n_cells

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        return self.samples.reduce(partial(_after, self.function, statistic))


@dataclass(frozen=True)
class SomeCells:
    """The samples of the cells at the positions `cells`."""

    samples: Samples
    cells: Array

    @property
    def n_cells(self) -> int:
        return len(self.cells)

    @property
    def selected(self) -> Samples:
        if self.n_cells == self.samples.n_cells:
            return self.samples
        return Mapped(self.samples, partial(Block.select, cells=self.cells))

    def reduce(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        return self.selected.reduce(statistic)


def _after(function: Callable[[Block], Block], then: Callable[[Block], Any], block: Block) -> Any:
    return then(function(block))


@dataclass(frozen=True)
class Totals:
    """A statistic with named fields. Arrays merge by addition, and statistics as they do alone."""

    def merge(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(_added(mine, theirs) for mine, theirs in pairs))


@dataclass(frozen=True)
class Squares(Totals):
    """Sums of squared errors."""

    squares: Array


@dataclass(frozen=True)
class Each(Totals):
    """An array or a statistic for each of several things, such as curves or cells."""

    parts: tuple[Any, ...]


def _added(mine: Any, theirs: Any) -> Any:
    if isinstance(mine, tuple):
        return tuple(_added(*pair) for pair in zip(mine, theirs, strict=True))
    if mine is None:
        return None
    return mine.merge(theirs) if hasattr(mine, "merge") else mine + theirs
