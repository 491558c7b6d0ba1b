"""What a fit keeps of its levels, and what they add to a prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xfda.numerics.blocks import Array
from xfda.numerics.groups.absorbed import Solved, by_point
from xfda.numerics.groups.layout import Groups, Membership
from xfda.numerics.records import Schema, private, public


@dataclass(frozen=True)
class GroupEffects:
    """Only a response that is a curve has the axis "point".

    An effect is its level's mean response less `loadings` times the model's coefficients. Given
    those, `variances` are the rows of each level's covariance.
    """

    n_absorbed: Array = public("number of fixed effects, beyond the intercept", count=True)
    n_uninformative: Array = public(
        "number of samples left out because their level carries no information", count=True
    )
    random_sd: Array | None = public("standard deviation of the random effect", "random_term")
    random_cov: Array | None = public(
        "covariance of the random effects", "random_term", "random_term_2", use="interval"
    )
    effects: Array = private("effects of the levels", "coefficient", "point")
    loadings: Array = private(
        "columns regressed on the levels", "coefficient", "varying", "column", use="interval"
    )
    variances: Array = private(
        "covariance within each level", "coefficient", "point", "width", use="interval"
    )

    @staticmethod
    def schema(groups: Groups, **sizes: int) -> Schema:
        count = sum(groups.terms[number].width for number in groups.random)
        sizes |= {"coefficient": groups.size, "width": groups.width}
        sizes |= {"random_term": count, "random_term_2": count}
        omitted = ["random_sd", "random_cov"] * (not count)
        omitted += ["n_absorbed", "n_uninformative"] * (not groups.fixed)
        return Schema(GroupEffects, sizes, omitted=omitted, scope="groups_")

    def of(self, groups: Groups, membership: Membership) -> Array:
        """Each sample's sum of effects. An unknown level has none if random, and NaN if fixed."""
        total = membership.times(self.effects)
        for number in groups.fixed:
            total[~membership.known[..., groups.entries[number].start]] = np.nan
        return total

    def variance(self, groups: Groups, membership: Membership) -> Array:
        """Of that sum, given the coefficients. The terms are taken as independent."""
        variances = self.variances if self.effects.ndim == 3 else self.variances[:, :, None]
        total: Array = sum(membership.within_levels(variances, own) for own in groups.entries)  # type: ignore[assignment]
        if self.random_cov is not None:
            entries = np.r_[tuple(groups.entries[number] for number in groups.random)]
            new = (membership.given - membership.values)[..., entries]
            total += np.vecdot(new @ self.random_cov, new)[..., None]
        return total if self.effects.ndim == 3 else total[..., 0]

    def variance_along(self, groups: Groups, gradient: Any) -> Array:
        """The same for any combinations of the effects: sparse (cells × n, coefficients) rows."""
        variances = self.variances if self.effects.ndim == 3 else self.variances[:, :, None]
        widths = np.concatenate([np.full(t.n_levels * t.width, t.width) for t in groups.terms])
        within = np.concatenate([np.tile(np.arange(t.width), t.n_levels) for t in groups.terms])
        entries, n = gradient.tocoo(), gradient.shape[0] // len(variances)
        total = np.zeros((gradient.shape[0], variances.shape[2]))
        for k in range(groups.width):
            rows, own, values = (
                a[k < widths[entries.col]] for a in (*entries.coords, entries.data)
            )
            if len(rows):
                products = values * gradient[rows, own - within[own] + k]
                blocks = np.nan_to_num(variances[rows // n, own, :, k])
                np.add.at(total, rows, products[:, None] * blocks)
        total = total.reshape(len(variances), n, -1)
        return total if self.effects.ndim == 3 else total[..., 0]


def recorded(
    solved: Sequence[Sequence[Solved]], effects: Array, noise: Array, n_uninformative: Array
) -> GroupEffects:
    """From (cells, coefficients, points) effects, and the (cells, points) variance at weight 1.

    The caller adds the loadings, and anything random.
    """
    groups = solved[0][0].table.groups

    def each(function: Callable[[Solved], Array]) -> Array:
        return by_point(solved, [list(map(function, cell)) for cell in solved]).swapaxes(1, 2)

    weights, effects = each(lambda own: own.table.totals), effects.copy()
    for number in groups.fixed:
        seen = np.repeat(weights[:, groups.intercepts(number)] > 0, groups.terms[number].width, 1)
        effects[:, groups.places[number]] += np.where(seen, 0, np.nan)
    ranks = np.array([max(own.rank for own in cell) for cell in solved], int)
    variances = each(Solved.variances) * noise[:, None, :, None]
    return GroupEffects(ranks, n_uninformative, None, None, effects, np.zeros(()), variances)
