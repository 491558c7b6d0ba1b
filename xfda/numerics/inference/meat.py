"""The sums in the sandwich, with Bell and McCaffrey's (2002) correction for small samples.

A model supplies its rows Z, in coordinates where the (penalised) Hessian is the identity, and its
residuals e. A fit follows each cluster g by its leverage B = Z_g′Z_g, which leaves the score
Z_g′e_g too small. Multiplied by (I − B)^(−1/2), the scores' cross-products are unbiased under
independent errors of one variance. This is known as CR2, and without clusters as HC2.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xfda.numerics.arrays import cross_products, ratio, squared_norm, transformed
from xfda.numerics.blocks import Array, Block, Totals
from xfda.numerics.inference.clusters import ClusterSums, Members, PartialSums
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.leverage import SATURATED, Leverages

NEARLY_SATURATED = 0.9
"""In place of `SATURATED`, beside absorbed effects that span the clusters. Leverage is then only
approximate, and correcting for a value near 1 would blow up its error."""

LEVERAGE_VALUES = 2**22
"""The most entries in all the clusters' leverage matrices together (34 MB). Columns that do not
fit get the mean correction, which is slight with that many clusters."""

KEPT_VALUES = 2**27
"""The most scores that a cell may keep for its places: 1 GB, as for a cell that one task holds."""

HIGH_LEVERAGE = 1 / 500
"""Samples below this can only take an estimate's degrees of freedom down to its inverse, so a few
thousand of them stand for the rest. The block's "stands_for" says which, and for how many."""


@dataclass(frozen=True)
class Scores:
    """A block's samples, each array with the cells and any further batch axes first.

    Attributes
    ----------
    rows, residuals
        (..., samples, columns) and (..., samples), both multiplied by the roots of the weights.
        The first column is the intercept's, if there is one.
    roots
        Those roots, the weights having mean 1. They broadcast to the residuals.
    others
        (..., samples, k) scores of the model's own, which get their clusters' mean correction.
    absorbed
        (..., samples): the leverage of effects that were taken out of the rows. `Scoring` sets it
        from a block's (cells, samples, points, groupings + 1) "absorbed", the last being for
        samples on their own.
    """

    rows: Array
    residuals: Array
    roots: Array
    others: tuple[Array, ...] = ()
    absorbed: Array | None = None

    def beside_levels(self, block: Block, grouping: int) -> "Scores":
        if "absorbed" not in block.named:
            return self
        leverage = block.named["absorbed"][..., grouping]
        leverage = leverage[..., 0] if self.rows.ndim == 3 else leverage.mT
        return replace(self, absorbed=leverage * self.roots**2)


@dataclass(frozen=True)
class Products(Totals):
    """A model's own sums over clusters: `near_products` and cross-products, or None."""

    near: Any = None
    matrix: Any = None


@dataclass(frozen=True)
class Kept:
    """Clusters one by one. Each part has their labels, then (..., clusters, k) arrays."""

    parts: tuple[tuple[Array, ...], ...]

    def merge(self, other: "Kept") -> "Kept":
        return Kept(self.parts + other.parts)

    def in_order(self) -> list[Array]:
        """The arrays of all clusters, by label."""
        labels, *arrays = zip(*self.parts, strict=True)
        order = np.argsort(np.concatenate(labels))
        return [np.concatenate(each, axis=-2).take(order, axis=-2) for each in arrays]


@dataclass(frozen=True)
class Meat(Totals):
    """Sums over clusters.

    Attributes
    ----------
    products
        Of the corrected scores.
    unseen, unseen_shared
        Projectors on the saturated directions, and on the part of those that moves with an effect
        shared by a whole cluster.
    shares, squared_shares
        Σ v and Σ v², v being a cluster's share in a contrast's variance under independence.
    totals, expected_totals, totals_df
        The squares of the clusters' total residuals, their expectation under independent errors
        of variance 1, and their degrees of freedom.
    kept
        On request, each cluster's weight, shares, corrected scores and corrected `others`.
    """

    products: Array
    shares: Array
    squared_shares: Array
    n_clusters: Array
    own: Products
    unseen: Array | float = 0.0
    unseen_shared: Array | float = 0.0
    totals: Array | float = 0.0
    expected_totals: Array | float = 0.0
    totals_df: Array | float = 0.0
    kept: Kept | None = None


@dataclass(frozen=True)
class Meats(Totals):
    """For each grouping, and with each sample as its own cluster if that is needed."""

    clustered: tuple[ClusterSums, ...]
    alone: Meat | None


@dataclass(frozen=True)
class Scoring:
    """All that differs between models.

    Attributes
    ----------
    scores
        What the model makes of a block.
    contrasts
        (..., columns, contrasts): the estimates that get degrees of freedom of their own.
    n_fitted
        The number of leading columns that the fit has, and that therefore give leverage. Any others
        are directions to test, and get the correction twice (CR3, the jackknife): a residual is
        then that of leaving its cluster out, which no overfitting can shrink.
    summarise
        Optionally, from how each cluster moves the contrasts, and from its `others`, both
        corrected, to `Products`: sums over the clusters of a quadratic form. Without `others` it
        may see a weighted subsample.
    subsample
        False forbids that: an estimate must not depend on the order of the samples.
    keep
        Whether to keep each cluster's scores, for errors that pair it with its neighbours.
    local
        (..., n_fitted): the share of each column that belongs to smooth terms, if there are any.
    """

    scores: Callable[[Block], Scores]
    contrasts: Array
    n_fitted: int
    summarise: Callable[..., Products] | None = None
    subsample: bool = True
    keep: bool = False
    saturated: float = SATURATED
    local: Array | None = None

    def sums(self, dependence: Dependence, block: Block) -> Meats:
        scores = self.scores(block)
        if dependence.places is not None:
            _check_room(scores, len(dependence.places))
        clustered = tuple(
            self._within(dependence, block, i)._by_cluster(
                scores.beside_levels(block, i), *dependence.clusters(block, i), count
            )
            for i, count in dependence.summed.items()
        )
        if not dependence.by_sample:
            return Meats(clustered, None)
        return Meats(clustered, self._by_sample(scores.beside_levels(block, -1), block))

    def _within(self, dependence: Dependence, block: Block, grouping: int) -> "Scoring":
        approximate = "absorbed" in block.named and any(dependence.crossed[grouping])
        return replace(self, saturated=NEARLY_SATURATED) if approximate else self

    def _by_sample(self, scores: Scores, block: Block) -> Meat:
        rows, unseen, own = scores.rows, np.zeros(()), Products()
        room = squared_norm(rows[..., : self.n_fitted])
        room = room if scores.absorbed is None else room + scores.absorbed
        highest = room.max(initial=0)
        np.subtract(1, room, out=room)
        if not highest <= SATURATED:
            lone = room < 1 - SATURATED
            unseen, room = cross_products(rows * lone[..., None]), np.where(lone, np.inf, room)
        root = np.sqrt(room, out=room)[..., None]
        residuals = scores.residuals[..., None] / root
        corrected, count = rows * residuals, np.count_nonzero(scores.roots, axis=-1)
        corrected[..., self.n_fitted :] /= root

        stands_for: Any = 1.0
        if "stands_for" in block.named and self.subsample and not scores.others:
            given = block.named["stands_for"][0]
            chosen = given > 0
            if not highest <= HIGH_LEVERAGE:
                high = (root**2 < 1 - HIGH_LEVERAGE) | np.isinf(root)
                chosen |= high.any((*range(root.ndim - 2), -1))
            (drawn,) = np.nonzero(chosen)
            rows, residuals, root = (_taken(each, drawn) for each in (rows, residuals, root))
            stands_for = np.where(root**2 < 1 - HIGH_LEVERAGE, 1, given[drawn, None])
            stands_for[np.isinf(root)] = 1
        influence = transformed(rows, self.contrasts)
        if self.summarise is not None:
            moves = influence * (
                residuals * np.sqrt(stands_for) if np.ndim(stands_for) else residuals
            )
            own = self.summarise(moves, *(each / root for each in scores.others))
        powers = _powers(np.square(influence, out=influence), stands_for)
        return Meat(cross_products(corrected), *powers, count, own, unseen)

    def _by_cluster(self, scores: Scores, labels: Array, sizes: Array, count: int) -> ClusterSums:
        members = Members.of(labels)
        rows, size = scores.rows, min(self.n_fitted, math.isqrt(LEVERAGE_VALUES // count))
        # Directions to test get their exact correction, if all the fit's columns do.
        width = rows.shape[-1] if size == self.n_fitted else size
        # Where the products span all the columns, they hold the shares too.
        shares = rows[..., :0] if size == self.n_fitted else transformed(rows, self.contrasts) ** 2
        fitted, residuals, others = rows[..., :width], scores.residuals, scores.others
        if scores.absorbed is not None and scores.absorbed.any():
            # For a leverage a throughout a cluster, I − H is (1 − a)(I − ZZ′/(1 − a)).
            factor = 1 / np.sqrt(np.maximum(1 - scores.absorbed, 1 - SATURATED))
            fitted, residuals = fitted * factor[..., None], residuals * factor
            others = tuple(each * factor[..., :1, :, None] for each in others)
        sums = [members.products(fitted), members.weighted(rows, residuals)]
        sums += map(members.total, (shares, scores.roots[..., None] ** 2, *others))
        part = PartialSums(members.labels, np.bincount(members.groups), sizes[members.first], sums)
        return ClusterSums.of(part, self._close)

    def _close(
        self,
        products: Array,
        scores: Array,
        shares: Array,
        weight: Array,
        *others: Array,
        labels: Array,
    ) -> Meat:
        """From the sums of complete clusters, as `_by_cluster` lists them."""
        width = math.isqrt(products.shape[-1])
        size, whole = min(width, self.n_fitted), width == scores.shape[-1]
        spare = scores.shape[-1] - size
        if whole:
            pairs = self.contrasts[..., None, :] * self.contrasts[..., None, :, :]
            pairs = pairs.reshape(*pairs.shape[:-3], width**2, pairs.shape[-1])
            shares = transformed(products, pairs)
        products = products.reshape(*products.shape[:-1], width, width)
        leverage, rest = products[..., :size, :size], scores[..., size:]
        leverages = Leverages.of(leverage, self.saturated)
        corrected, unseen = leverages.corrected(scores[..., :size]), leverages.unseen()
        factor = leverages.mean_correction() if others or not whole else np.ones(())
        if spare and whole:
            move = leverages.moves(scores[..., :size], self.local)
            rest = rest + np.matvec(products[..., size:, :size], move)
        elif spare:
            rest = rest * factor
            rest[..., self.n_fitted - size :] *= factor
        corrected = np.concatenate([corrected, rest], axis=-1) if spare else corrected
        own = Products()
        if self.summarise is not None:
            moves = transformed(corrected, self.contrasts)
            own = self.summarise(moves, *(each * factor for each in others))
        count = np.count_nonzero(weight[..., 0], axis=-1)
        meat = Meat(cross_products(corrected), *_powers(shares), count, own)
        if self.keep:
            kept = labels, weight, shares, corrected, *(each * factor for each in others)
            meat = replace(meat, kept=Kept((kept,)))
        if not size:
            return meat
        # The first column's products are the cluster's sums, up to one scale.
        rows, share = leverage[..., 0], leverage[..., 0, 0]
        expected = np.maximum(share - squared_norm(rows), 0)
        meat = replace(
            meat,
            totals=squared_norm(scores[..., 0]),
            expected_totals=expected.sum(-1),
            totals_df=ratio(expected, share).sum(-1),
        )
        if unseen is None:
            return meat
        # A direction that spans m samples has 1 − 1/m of their cluster's design effect.
        along = np.matvec(unseen, np.vecmat(rows, unseen)) * np.sqrt(
            ratio(weight, share[..., None])
        )
        spanned = squared_norm(along)[..., None]
        along *= np.sqrt(ratio(np.maximum(spanned - 1, 0), spanned**2))
        padding = [(0, 0)] * (along.ndim - 2) + [(0, spare)] * 2
        flat = unseen.mT.reshape(*unseen.shape[:-3], -1, size)
        unseen, shared = (np.pad(each.mT @ each, padding) for each in (flat, along))
        return replace(meat, unseen=unseen, unseen_shared=shared)


def _check_room(scores: Scores, n_places: int) -> None:
    arrays = scores.residuals[..., None], *scores.others
    widths = scores.rows.shape[-1], *(each.shape[-1] for each in scores.others)
    size = sum(math.prod(a.shape[1:-2]) * k for a, k in zip(arrays, widths, strict=True))
    if n_places * size > KEPT_VALUES:
        raise ValueError(
            f"Conley errors would keep {size:,} scores for each of {n_places:,} places, and the "
            f"limit is {KEPT_VALUES:,} in all. Round the coordinates, to a tenth of the cutoff for "
            "instance, so that samples share places."
        )


def _taken(values: Array, samples: Array) -> Array:
    """values[..., samples, :], in the same memory order."""
    order = np.argsort(np.negative(values.strides), kind="stable")
    back = np.argsort(order)
    return values.transpose(order).take(samples, back[-2]).transpose(back)


def _powers(shares: Array, weights: Array | float = 1.0) -> tuple[Array, Array]:
    weighted = shares if np.ndim(weights) == 0 else shares * weights
    return np.einsum("...ni->...i", weighted), np.einsum("...ni,...ni->...i", weighted, shares)
