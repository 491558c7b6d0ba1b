"""Fixed levels that carry no information, whose samples a fit leaves out, as fixest does."""

from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.blocks import Array, Block
from xfda.numerics.groups.layout import Groups


@dataclass(frozen=True)
class Informative:
    """For each term, (cells, levels) flags; and each cell's number of samples that they exclude."""

    groups: Groups
    levels: tuple[Array, ...]
    n_excluded: Array

    @classmethod
    def of(cls, groups: Groups, levels: list[Array], bounds: Array) -> "Informative":
        """From each term's (cells, samples) levels, −1 for a sample that is not usable.

        `bounds` is −1 or 1 where a response lies at an end of its range, and else 0. An effect fits
        a lone sample exactly, and goes to infinity if all its samples lie at one end. Leaving such
        samples out may do the same to other levels.
        """
        used = usable = levels[0] >= 0
        cells = np.arange(len(used))[:, None]
        kept = [np.ones((len(used), term.n_levels), bool) for term in groups.terms]
        count = -1
        while used.sum() != count:
            count = used.sum()
            for number in groups.fixed:
                flags = kept[number]
                places = cells * flags.shape[1] + levels[number]
                sizes, ends = (
                    np.bincount(places[used], each, flags.size).reshape(flags.shape)
                    for each in (None, bounds[used])
                )
                flags &= (sizes > 1) & (np.abs(ends) < sizes)
                used = used & flags.ravel()[places]
        return cls(groups, tuple(kept), (usable & ~used).sum(-1))

    def only(self, block: Block) -> Block:
        """The block, with no weight for the samples that are left out."""
        kept = np.ones(block.shape, bool)
        for number in self.groups.fixed:
            levels = self.groups.levels(number, block)
            kept &= np.take_along_axis(self.levels[number], levels, 1) | (levels < 0)
        return replace(block, named={**block.named, "weights": np.where(kept, block.weights, 0.0)})
