"""An effect for each level of a group: fixed, or with a normal prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.saved import saved
from xfda.numerics.terms.protocol import Term


@saved("grouped")
@dataclass(frozen=True, kw_only=True)
class GroupTerm(Term):
    """Its inputs are the codes of one or more categories, then any variables that have slopes.

    Attributes
    ----------
    counts
        The number of levels of each category.
    digest
        A checksum of their labels. It shows when fits with other labels are concatenated.
    combinations
        Of several categories, the ascending `keys` of the combinations that are its levels.
    """

    random: bool
    counts: tuple[int, ...]
    digest: Array
    combinations: Array | None = None

    @property
    def size(self) -> int:
        return 0

    @property
    def slopes(self) -> tuple[str, ...]:
        return self.inputs[len(self.counts) :]

    @property
    def width(self) -> int:
        """The number of coefficients of a level."""
        return 1 + len(self.slopes)

    @property
    def n_levels(self) -> int:
        return self.counts[0] if self.combinations is None else len(self.combinations)

    def formula(self) -> str:
        slopes = f", slope={' + '.join(self.slopes)}" if self.slopes else ""
        return f"{'Random' if self.random else 'Fixed'}({self.name}{slopes})"

    def keys(self, codes: Sequence[Array]) -> Array:
        """One number for each combination of the categories' codes; −1 if any is not known."""
        keys: Array = np.zeros(())
        for own, count in zip(codes, self.counts, strict=False):
            keys = np.where((own >= 0) & (keys >= 0), keys * count + own, -1)
        return keys

    def levels(self, codes: Sequence[Array]) -> Array:
        """Each sample's level, or −1."""
        keys = self.keys(codes)
        if self.combinations is None:
            return keys.astype(np.intp)
        found = np.searchsorted(self.combinations, keys).clip(0, self.n_levels - 1)
        return np.where(self.combinations[found] == keys, found, -1)
