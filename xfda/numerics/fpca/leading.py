"""The leading components of maps that are too many to hold, by a block Krylov method.

Each pass multiplies the covariance into some directions, so memory does not grow with the samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Block, Samples, SomeCells, Totals
from xfda.numerics.fpca.components import NEGLIGIBLE, joined_weights, split
from xfda.numerics.fpca.fitting import FpcaProcedure
from xfda.numerics.moments import Moments
from xfda.numerics.screening.samples import GapRule, Tallies, screen, tally
from xfda.numerics.status import Status, repeated

MOST_HELD = 2**25
"""Values in a root of the covariance, beyond which this method is used. The direct one holds about
six such arrays: 1.6 GB."""

MOST_MODES, DEFAULT_MODES = 100, 30

SPARE = 15
"""Directions beyond those wanted, which hasten the last of those."""

MOST_PASSES, TOLERANCE = 10, 1e-6
"""A mode is found once ‖Cφ − λφ‖ is this share of λ. Only modes whose variances nearly tie with
many others take longer, and the sample itself leaves those undetermined."""


def is_large(n_samples: int, n_points: int) -> bool:
    """This method's own directions take the room of a few hundred samples."""
    rows = min(n_samples, n_points)
    return rows * n_points > MOST_HELD and rows > 4 * (MOST_MODES + SPARE)


@dataclass(frozen=True)
class _Sums(Totals):
    """Of the filled curves' departures d from a first mean: Σ 1, Σ d, Σ d², and Σ (V d) d′."""

    count: Array
    totals: Array
    squares: Array
    products: Array
    tallies: Tallies


def _sums(rules: Sequence[GapRule], means: Sequence[Array], rows: Array, block: Block) -> _Sums:
    screened = screen(block.curves, rules, means)
    weights, tallies = tally(block, screened)
    mean = np.concatenate(means, axis=-1)
    d = np.concatenate(screened.curves, axis=-1)[0, weights[0] > 0]
    d -= mean
    np.copyto(d, 0.0, where=np.isnan(mean))
    return _Sums(np.array(len(d)), d.sum(0), np.einsum("nt,nt->t", d, d), rows @ d.T @ d, tallies)


def _by_point(block: Block) -> Moments:
    return Moments.pointwise([np.concatenate(block.curves, axis=-1)], None)


@dataclass(frozen=True)
class LeadingModes(FpcaProcedure):
    """For the method "dense", without smoothing."""

    def __call__(self, samples: Samples) -> Arrays:
        results = repeated(self.blank(), samples.n_cells)
        for cell in range(samples.n_cells):
            found = self._of_cell(SomeCells(samples, np.array([cell])))
            for name in found.keys() & results.keys():
                results[name][cell] = found[name]
        return results

    def _of_cell(self, samples: Samples) -> Arrays:
        first = samples.reduce(_by_point)
        mean = np.where(first.count > 0, first.mean[..., 0], np.nan)
        weights = joined_weights(self.domains, self.lengths)
        statistic, size = partial(_sums, self.rules, split(mean, self.domains)), self.count + SPARE
        root = np.sqrt(weights)
        basis = images = np.empty((0, len(root)))
        # Chance only starts the search.
        new = np.random.default_rng(0).standard_normal((size, len(root))) * ~np.isnan(mean)
        for number in range(MOST_PASSES):
            for _ in range(2):  # Once leaves rounding errors that a small residual magnifies.
                new = np.linalg.qr((new - new @ basis.T @ basis).T)[0].T
            sums = samples.reduce(partial(statistic, new * root))
            n = int(sums.count)
            counts = {k: v[0] for k, v in vars(sums.tallies).items()} | {"n_obs": np.array(n)}
            if n < 2:
                return counts
            shift = sums.totals / n
            variance = np.maximum(sums.squares - n * shift**2, 0) / (n - 1)
            image = (sums.products - np.outer(new @ (root * shift), sums.totals)) / (n - 1)
            if not number and self.scale:
                # The variables' scales are known only now, so this pass serves as a start.
                parts = split(variance * weights, self.domains)
                root = np.sqrt(ratio(weights, np.concatenate([0 * p + p.sum() for p in parts])))
                new = image * root
                continue
            basis, images = np.vstack([basis, new]), np.vstack([images, image])
            values, vectors = np.linalg.eigh(images @ (basis * root).T)
            values, vectors = values[::-1][: 2 * size], vectors[:, ::-1][:, : 2 * size]
            basis, images = vectors.T @ basis, vectors.T @ images
            new = images[:size] * root - values[:size, None] * basis[:size]
            allowed = TOLERANCE * values[: self.count] + NEGLIGIBLE * values[0]
            if (np.linalg.norm(new[: self.count], axis=1) <= allowed).all():
                break
        rows = ratio(images, np.sqrt(values * (values > NEGLIGIBLE * values[0]))[:, None])
        found = self._with_rest(mean[0] + shift, rows, variance, weights, n)
        return found | counts | {"status": np.array(Status.OK)}

    def _with_rest(
        self, mean: Array, rows: Array, variance: Array, weights: Array, n: int
    ) -> Arrays:
        """The decomposition of the leading rows, with the variance that they leave out."""
        rest = np.maximum(variance - (rows**2).sum(0), 0)
        set_aside = np.array([part.sum() for part in split(rest * weights, self.domains)])
        found = self._dense(mean, rows, n, set_aside)
        if "eigenfunctions_se" in found:
            # As in `sampling_errors`, for modes whose variance is far below these.
            rest /= np.repeat(found["scale"], [len(domain.points) for domain in self.domains]) ** 2
            added = ratio(rest, (n - 1) * found["eigenvalues"][:, None])
            found["eigenfunctions_se"] = np.sqrt(found["eigenfunctions_se"] ** 2 + added)
        return found
