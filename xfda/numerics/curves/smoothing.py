"""Penalised-spline smoothing of many curves, with the penalty chosen by GCV.

Curves that are observed at the same points share one diagonal form, which prices every λ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from xfda.numerics.arrays import diagonal, squared_norm
from xfda.numerics.bases.splines import Modes, SplineBasis
from xfda.numerics.blocks import Array, Arrays, Block, Samples, Totals
from xfda.numerics.criteria import ResidualSums
from xfda.numerics.curves.subsample import Subsample
from xfda.numerics.screening.gaps import ROUNDING, has_gaps
from xfda.numerics.search import minimise

SUBSAMPLE_VALUES, SUBSAMPLE_CURVES = 2**14, 32
"""Each pattern of gaps costs a decomposition, so a shared λ rests on the complete curves and a
subsample of the others: about this many values, but enough curves that no single one decides."""

IMPUTED_SHARE = 0.75
"""A curve that lacks more of its points is quicker to decompose than to impute."""

ILL_CONDITIONED = 1e8
"""An inverse of this norm costs half the digits of a float64."""


@dataclass(frozen=True)
class SumsOfSquares:
    """What GCV needs of `count` curves on the same points, batched over leading axes.

    `along` (..., modes) and `beyond` (...) are sums of squares along the modes and outside them.
    """

    modes: Modes
    along: Array
    beyond: Array
    count: float

    @classmethod
    def of(cls, modes: Modes, curves: Array, weight: float = 1.0) -> "SumsOfSquares":
        """Pooled over the samples of (..., samples, points) curves, each counted `weight` times."""
        components = curves.reshape(-1, curves.shape[-1]) @ modes.values
        components = components.reshape(*curves.shape[:-1], components.shape[-1])
        beyond = np.zeros(curves.shape[:-2])
        if modes.values.shape[0] > modes.values.shape[1]:
            beyond = squared_norm(curves - components @ modes.values.T).sum(-1)
        along = np.einsum("...nk,...nk->...k", components, components)
        return cls(modes, weight * along, weight * beyond, weight * curves.shape[-2])

    def residuals(self, lam: Array) -> ResidualSums:
        """At (..., trials) penalties."""
        n_points = len(self.modes.values)
        one = ResidualSums.of(self.modes.removed(lam), self.along, n_points, self.beyond)
        return ResidualSums(one.rss, self.count * one.df, self.count * one.n)


def gcv_penalty(groups: Sequence[SumsOfSquares]) -> Array:
    """The λ that minimises Σ RSS / (Σ residual degrees of freedom)²."""
    groups = [group for group in groups if group.count] or groups
    roughness = np.concatenate([group.modes.roughness for group in groups])
    roughness = roughness[roughness > 0] if roughness.any() else np.ones(1)

    def score(log_lam: Array) -> Array:
        return reduce(ResidualSums.merge, (g.residuals(np.exp(log_lam)) for g in groups)).log_gcv()

    # From keeping 99.9% of the roughest mode to keeping 0.01% of the smoothest penalised one.
    trials = np.linspace(np.log(1e-3 / roughness.max()), np.log(1e4 / roughness.min()), 48)
    best = np.clip(score(trials).argmin(-1), 1, len(trials) - 2)
    return np.exp(minimise(score, trials[best[..., None] + np.arange(-1, 2)]))


def _patterns(curves: Array, fewest: int) -> Iterator[tuple[Array, Array]]:
    """Each set of at least `fewest` observed points, with the rows of the curves that have it."""
    observed = ~np.isnan(curves)
    rows: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(observed.sum(-1) >= fewest).tolist():
        rows.setdefault(observed[row].tobytes(), []).append(row)
    return ((observed[same[0]], np.array(same)) for same in rows.values())


@dataclass(frozen=True)
class SharedPenalty:
    """The procedure that finds one λ for each cell, and its degrees of freedom on the full grid."""

    basis: SplineBasis
    modes: Modes

    def blank(self) -> Arrays:
        return {"lam": np.array(1.0), "edf": np.array(np.nan)}

    def __call__(self, samples: Samples) -> Arrays:
        found = samples.reduce(partial(_gcv_sums, self.modes, self.basis.n_free))
        lam = np.empty(samples.n_cells)
        for cell, gapped in enumerate(found.gapped):
            groups = [
                SumsOfSquares(self.modes, found.along[cell], found.beyond[cell], found.count[cell])
            ]
            for observed, rows in _patterns(gapped.curves, self.basis.n_free):
                curves, weight = gapped.curves[rows][:, observed], gapped.count / len(gapped.curves)
                groups.append(SumsOfSquares.of(self.basis.modes(observed), curves, weight))
            lam[cell] = gcv_penalty(groups)
        return {"lam": lam, "edf": self.modes.kept(lam).sum(-1)}


@dataclass(frozen=True)
class _GcvSums(Totals):
    """For each cell, the `SumsOfSquares` of its complete curves and a subsample of the others."""

    along: Array
    beyond: Array
    count: Array
    gapped: tuple[Subsample, ...]


def _gcv_sums(modes: Modes, n_free: int, block: Block) -> _GcvSums:
    (curves,) = block.curves
    n_points = curves.shape[-1]
    complete, gapped = np.ones(block.shape, bool), [np.empty((0, n_points))] * len(curves)
    if has_gaps(curves):
        count = n_points - np.isnan(curves).sum(-1)
        complete = count == n_points
        informative = ~complete & (count > n_free)
        gapped = [cell[rows] for cell, rows in zip(curves, informative, strict=True)]
        curves = np.where(complete[..., None], curves, 0.0)
    squares, size = (
        SumsOfSquares.of(modes, curves),
        max(SUBSAMPLE_VALUES // n_points, SUBSAMPLE_CURVES),
    )
    subsamples = tuple(Subsample.of(cell, size) for cell in gapped)
    return _GcvSums(squares.along, squares.beyond, complete.sum(-1), subsamples)


@dataclass(frozen=True)
class Smoother:
    """Smooths blocks, with each cell's state "lam" or else with each curve's own by GCV.

    Attributes
    ----------
    targets
        The points in [0, 1] at which to read the splines.
    basis_read, modes_read
        (targets, functions): the wanted derivative of the basis and of the modes there.
    reach
        How far past its first and last observation a curve is continued.
    """

    basis: SplineBasis
    modes: Modes
    targets: Array
    basis_read: Array
    modes_read: Array
    reach: float

    @classmethod
    def of(
        cls, basis: SplineBasis, targets: Array, derivative: int, length: float, reach: float
    ) -> "Smoother":
        """Derivatives are per unit of a coordinate along which the domain has `length`."""
        modes, read = basis.modes(), basis.functions(targets, derivative) / length**derivative
        return cls(basis, modes, targets, read, read @ modes.coefficients, reach)

    def __call__(self, block: Block) -> Arrays:
        (curves,) = block.curves
        curves = curves.reshape(-1, curves.shape[-1])
        lam = np.repeat(block.state["lam"], block.shape[1]) if "lam" in block.state else None
        if has_gaps(curves):
            smooth = self._with_gaps(curves, lam)
        else:
            smooth = _smoothed(self.modes, self.modes_read, curves, lam)
        return {"smooth": smooth.reshape(*block.shape, -1)}

    def _with_gaps(self, curves: Array, lam: Array | None) -> Array:
        missing = np.isnan(curves)
        smooth = np.full((len(curves), len(self.targets)), np.nan)
        filled = curves if lam is None else self._imputed(curves, missing, lam)
        for observed, rows in _patterns(filled, self.basis.n_free):
            modes, read = self.modes, self.modes_read
            if not observed.all():
                modes = self.basis.modes(observed)
                read = self.basis_read @ modes.coefficients
            own = None if lam is None else lam[rows]
            smooth[rows] = _smoothed(modes, read, filled[rows][:, observed], own)
        if not self.basis.domain.periodic:
            points, reach = self.basis.domain.points, self.reach + ROUNDING
            first, last = points[missing.argmin(-1)], points[::-1][missing[:, ::-1].argmin(-1)]
            too_far = (self.targets < first[:, None] - reach) | (
                self.targets > last[:, None] + reach
            )
            smooth[too_far] = np.nan
        return smooth

    def _imputed(self, curves: Array, missing: Array, lam: Array) -> Array:
        """Fill gaps with the values whose residuals are zero, which leaves the spline as it is.

        That takes one small system a curve. Where it is large or ill conditioned, the gaps stay.
        """
        filled, counts = curves.copy(), missing.sum(-1)
        n_points, n_modes = self.modes.values.shape
        most = min(IMPUTED_SHARE * n_points, n_modes, n_points - self.basis.n_free)
        for count in np.unique(counts[(counts > 0) & (counts <= most)]):
            same = np.flatnonzero(counts == count)
            # Batches of 2¹⁹ values keep the temporaries to 4 MB each.
            for rows in np.array_split(same, -(-len(same) * count * n_modes // 2**19)):
                gaps = np.nonzero(missing[rows])[1].reshape(len(rows), count)
                filled[rows[:, None], gaps] = _fillings(self.modes, curves[rows], gaps, lam[rows])
        return filled


def _fillings(modes: Modes, curves: Array, gaps: Array, lam: Array) -> Array:
    """Solve (I − H)[gaps, gaps] y = H[gaps, observed] y[observed], H being the hat matrix."""
    level = np.nanmean(curves, axis=-1, keepdims=True)
    components = np.nan_to_num(curves - level) @ modes.values
    at_gaps, kept = modes.values[gaps], modes.kept(lam)
    system = -(at_gaps * kept[:, None]) @ at_gaps.mT
    diagonal(system)[...] += 1 + 1e-15
    # The solution for a column of ones measures the norm of the inverse.
    right = np.stack([np.matvec(at_gaps, components * kept), np.ones(gaps.shape)], axis=-1)
    try:
        solution = np.linalg.solve(system, right)
    except np.linalg.LinAlgError:
        return np.full(gaps.shape, np.nan)
    sound = np.abs(solution[..., 1]).max(-1, keepdims=True) < ILL_CONDITIONED
    return np.where(sound, level + solution[..., 0], np.nan)


def _smoothed(modes: Modes, read: Array, curves: Array, lam: Array | None) -> Array:
    if lam is None:
        lam = gcv_penalty([SumsOfSquares.of(modes, curves[:, None])])
    if lam.min() == lam.max():
        return np.linalg.multi_dot([curves, modes.values * modes.kept(lam[0]), read.T])
    return (curves @ modes.values * modes.kept(lam)) @ read.T


def smoothed_together(modes: Modes, curves: Array) -> Array:
    """(samples, points) curves without gaps, smoothed with the one λ that GCV picks."""
    lam = gcv_penalty([SumsOfSquares.of(modes, curves)])
    return _smoothed(modes, modes.values, curves, lam[None])
