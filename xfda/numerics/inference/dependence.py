"""Which samples may have correlated errors. Tuning and the errors both allow for it."""

from dataclasses import dataclass

from xfda.numerics.blocks import Array, Block
from xfda.numerics.inference.places import Places

N_FOLDS = 10
"""Leaving out a tenth costs a fit little, and ten sets of moments little time."""


@dataclass(frozen=True)
class Dependence:
    """Groupings of the samples into clusters; none if the samples are independent.

    Attributes
    ----------
    n_clusters
        In each grouping. One alone is taken as given, and so are two that are `declared`. Others
        are the dims of a panel, and each counts as far as the data shows correlation along it.
    declared
        Whether the user named the clusters.
    robust
        Whether errors come from the sandwich, and not from the model.
    n_long_runs
        If the one grouping is many runs of dates: the number of longer runs, which errors turn to
        where correlation outlasts the short ones. Blocks have them as a second grouping.
    n_intersections
        Of two declared groupings, if any holds several samples. Blocks have them as a third.
    places
        For Conley's errors. The one grouping is then blocks of places, which serve only the tuning.
        Blocks of samples have the places themselves as a second grouping.
    crossed
        For each grouping in a block, whether each term of fixed or random effects has levels that
        span its clusters. Any other is nested in them.
    leaky
        For each, whether those effects are so many that its folds cannot be held out.
    """

    n_clusters: tuple[int, ...] = ()
    declared: bool = False
    robust: bool = False
    n_long_runs: int = 0
    n_intersections: int = 0
    places: Places | None = None
    crossed: tuple[tuple[bool, ...], ...] = ()
    leaky: tuple[bool, ...] = ()

    @property
    def summed(self) -> dict[int, int]:
        """The groupings within which errors sum the scores, and their numbers of clusters."""
        if self.places is not None:
            return {1: len(self.places)}
        counts = *self.n_clusters, self.n_long_runs or self.n_intersections
        return {grouping: count for grouping, count in enumerate(counts) if count}

    @property
    def by_sample(self) -> bool:
        """Whether errors also need each sample as a cluster of its own."""
        return len(self.n_clusters) != 1 and not self.n_intersections

    @property
    def n_folds(self) -> tuple[int, ...]:
        """For each grouping. A few clusters are each a fold, which keeps the folds alike."""
        return tuple(count if count < 2 * N_FOLDS else N_FOLDS for count in self.n_clusters)

    def clusters(self, block: Block, grouping: int) -> tuple[Array, Array]:
        """Each sample's cluster, the same in every cell, and that cluster's size in all blocks."""
        return block.named[f"cluster_{grouping}"][0], block.named[f"cluster_size_{grouping}"][0]

    def folds(self, block: Block, grouping: int) -> Array:
        """Each sample's fold, which keeps its cluster whole."""
        return self.clusters(block, grouping)[0] % self.n_folds[grouping]
