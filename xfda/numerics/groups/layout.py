"""The coefficients of all the levels side by side, and which of them each sample has."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from xfda.numerics.arrays import slices
from xfda.numerics.blocks import Array, Block
from xfda.numerics.terms.grouped import GroupTerm


@dataclass(frozen=True)
class Membership:
    """The rows of D for a block: each sample has one entry for each coefficient of each term.

    Attributes
    ----------
    positions, values
        (cells, samples, entries). Positions run through all cells' coefficients. Where a level is
        not known, the value is 0.
    given
        The values as they would be if every level were known.
    """

    positions: Array
    values: Array
    given: Array
    size: int

    @property
    def known(self) -> Array:
        return self.values == self.given

    def matrix(self, positions: Array, n_columns: int) -> Any:
        """D, with the entries at these positions."""
        starts = np.arange(0, self.values.size + 1, self.values.shape[-1])
        entries = self.values.ravel(), positions.ravel(), starts
        return scipy.sparse.csr_array(entries, (len(starts) - 1, n_columns))

    def times(self, coefficients: Array) -> Array:
        """D times (cells, coefficients, ...), as (cells, samples, ...)."""
        flat = coefficients.reshape(len(coefficients) * self.size, -1 if coefficients.size else 0)
        found = self.matrix(self.positions, len(flat)) @ flat
        return found.reshape(*self.values.shape[:2], *coefficients.shape[2:])

    def within_levels(self, blocks: Array, entries: slice) -> Array:
        """d′Bd for one term, from (cells, coefficients, points, width) rows of its levels' B."""
        values = self.values[..., entries]
        own = blocks.reshape(-1, *blocks.shape[2:])[self.positions[..., entries]]
        return np.einsum("cna,cnapb,cnb->cnp", values, own[..., : values.shape[-1]], values)


@dataclass(frozen=True)
class Groups:
    """A model's group terms. A level's coefficients are adjacent, its intercept first.

    `names` are those of a block's predictors, in order.
    """

    terms: tuple[GroupTerm, ...] = ()
    names: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.terms)

    @cached_property
    def places(self) -> list[slice]:
        """Each term's coefficients."""
        return slices([term.n_levels * term.width for term in self.terms])

    @cached_property
    def entries(self) -> list[slice]:
        """Each term's entries in a `Membership`."""
        return slices([term.width for term in self.terms])

    @property
    def size(self) -> int:
        return self.places[-1].stop if self else 0

    @property
    def width(self) -> int:
        return max(term.width for term in self.terms)

    @property
    def fixed(self) -> list[int]:
        return [i for i, term in enumerate(self.terms) if not term.random]

    @property
    def random(self) -> list[int]:
        return [i for i, term in enumerate(self.terms) if term.random]

    @cached_property
    def largest(self) -> int:
        """The term with the most coefficients, which is eliminated level by level."""
        return int(np.argmax([place.stop - place.start for place in self.places]))

    @cached_property
    def others(self) -> Array:
        """The coefficients of the other terms."""
        return np.delete(np.arange(self.size), self.places[self.largest])

    def intercepts(self, number: int) -> slice:
        place = self.places[number]
        return slice(place.start, place.stop, self.terms[number].width)

    def levels(self, number: int, block: Block) -> Array:
        """(cells, samples), −1 where not known."""
        term = self.terms[number]
        return term.levels([self._input(name, block) for name in term.inputs])

    def membership(self, block: Block) -> Membership:
        positions, given, known = [], [], []
        cells = np.arange(block.shape[0])[:, None] * self.size
        for number, (term, place) in enumerate(zip(self.terms, self.places, strict=True)):
            levels = self.levels(number, block)
            first = cells + place.start + np.maximum(levels, 0) * term.width
            positions += [first + i for i in range(term.width)]
            given += [np.ones(block.shape), *(self._input(name, block) for name in term.slopes)]
            known += [levels >= 0] * term.width
        values = np.nan_to_num(np.stack(given, axis=-1))
        return Membership(np.stack(positions, -1), values * np.stack(known, -1), values, self.size)

    def set_aside(self, block: Block) -> dict[str, Array]:
        """Its inputs as named ones, for a block whose predictors are about to be replaced."""
        names = {name for term in self.terms for name in term.inputs}
        return {f"group {name}": self._input(name, block) for name in names}

    def _input(self, name: str, block: Block) -> Array:
        aside = block.named.get(f"group {name}")
        return block.predictors[self.names.index(name)] if aside is None else aside
