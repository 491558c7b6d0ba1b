"""Curves given their observed values and some covariates z: X = μ + E′z + F′u + noise.

A regression on these expectations has the coefficients of one on the true curves, provided that
they are conditional on its other predictors too. This is known as regression calibration.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.blocks import Array, Block, Samples, Totals
from xfda.numerics.fpca.conditional import NoisyProcess, root_of
from xfda.numerics.fpca.positions import Positions
from xfda.numerics.moments import Moments

STEPS = 10
"""Of EM. Each closes the share of the gap that a curve's values determine, usually most of it."""


@dataclass(frozen=True)
class Calibration:
    """`effects` are each variable's (covariates, points) E."""

    process: NoisyProcess
    effects: Sequence[Array]

    @classmethod
    def of(cls, samples: Samples, process: NoisyProcess, size: int) -> "Calibration":
        """For one cell, from the process without the `size` "covariates" that its blocks hold."""
        found = cls(process, [np.zeros((size, len(mean))) for mean in process.means])
        for _ in range(STEPS if size else 0):
            found = found._maximised(samples.reduce(found._expect))
        return found

    def expected(
        self, curves: Sequence[Array], covariates: Array, positions: Sequence[Positions]
    ) -> list[Array]:
        """Each variable's curves on the fit's grid, from (samples, points) values at positions."""
        process, size = self.process, covariates.shape[1]
        means, roots, departures = [], [], []
        for i, at in enumerate(positions):
            mean, rows = at.read(process.means[i], np.vstack([self.effects[i], process.roots[i]]))
            means.append(mean)
            roots.append(rows[size:])
            departures.append(curves[i] - covariates @ rows[:size])
        found = process.curves(NoisyProcess(means, roots, process.noise).expected(departures))
        return [each + covariates @ e for each, e in zip(found, self.effects, strict=True)]

    def _expect(self, block: Block) -> "_Sums":
        values, rank = block.named["covariates"][0], len(self.process.roots[0])
        departures = [c[0] - values @ e for c, e in zip(block.curves, self.effects, strict=True)]
        factors, weights = np.zeros((len(values), rank)), np.zeros(len(values))
        uncertainty = np.zeros((rank, rank))
        for found in self.process.posteriors(departures):
            factors[found.rows], weights[found.rows] = found.mean, 1
            uncertainty += found.covariance.sum(0)
        rows = np.hstack([values, factors])
        return _Sums(Moments.of_rows(rows[None], weights[None]), uncertainty)

    def _maximised(self, sums: "_Sums") -> "Calibration":
        """Regress u on z, and take what is left as the new u."""
        size, count = len(self.effects[0]), sums.moments.count[0]
        mean, cross = sums.moments.mean[0], sums.moments.cross[0]
        scale = np.sqrt(np.diag(cross)[:size])
        scale = np.where(scale > 0, scale, 1.0)[:, None]
        inverse = np.linalg.pinv(cross[:size, :size] / scale / scale.T, 1e-10, hermitian=True)
        slopes = inverse @ (cross[:size, size:] / scale) / scale
        left = cross[size:, size:] - cross[size:, :size] @ slopes
        root = root_of(left / max(count - size - 1, 1) + sums.uncertainty / count)
        roots = self.process.roots
        means = self.process.curves(mean[size:] - mean[:size] @ slopes)
        return Calibration(
            replace(self.process, means=means, roots=[root @ each for each in roots]),
            [effect + slopes @ each for effect, each in zip(self.effects, roots, strict=True)],
        )


@dataclass(frozen=True)
class _Sums(Totals):
    """The moments of z and E[u] side by side, and Σ Cov[u]."""

    moments: Moments
    uncertainty: Array
