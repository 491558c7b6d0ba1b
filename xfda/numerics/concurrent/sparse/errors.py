"""The errors of a fit to sparse curves, and the spread of the visits about it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.numerics.arrays import diagonal, ratio
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.concurrent.columns import FirstPass
from xfda.numerics.concurrent.sparse.visits import Estimate
from xfda.numerics.concurrent.thin import nearby_sums
from xfda.numerics.inference.covariance import Covariance
from xfda.numerics.inference.sandwich import Variance

MODEL_DF = 2.0
"""The degrees of freedom for which the model's variance counts beside the sandwich. It matters only
where a few subjects carry an estimate, and so leave no residuals to judge it by."""


@dataclass(frozen=True)
class Spread:
    """(cells, points), each from the visits nearest to the point."""

    variance: Array
    df: Array
    r2: Array

    @classmethod
    def of(cls, found: FirstPass, products: Array, coef: Array, edf: Array) -> "Spread":
        """`products` are those of [columns, response] at each point, and `coef` on the columns."""
        moments, unit = found.moments, found.unit[:, None]
        residual = np.concatenate([-coef, np.ones_like(coef[:, :1])], axis=1).mT
        rss = np.maximum(np.vecdot(residual, np.matvec(products, residual)), 0)
        weight, mean = moments.weight / unit, moments.mean[..., -1]
        mean = mean - ratio(np.vecdot(weight, mean), weight.sum(-1))[:, None]
        squares = moments.squares[..., -1] / unit + weight * mean**2
        sums = np.stack([rss, moments.count - edf, squares, weight * mean, weight])
        # A window of n^(4/5) values has the best rate for a running mean.
        reach = moments.count.sum(-1) ** 0.8 / 4
        rss, df, squares, total, weight = nearby_sums(sums, moments.count, reach)
        df = np.maximum(df, 1)
        return cls(rss / df, df, 1 - ratio(rss, squares - ratio(total**2, weight), np.nan))


@dataclass(frozen=True)
class SparseErrors:
    """As in the `ConcurrentFit`. `sampling` is the covariance without the smoothing's bias."""

    covariance: Covariance
    sampling: Covariance
    neighbours: Array
    coef_df: Array
    df: Array

    @classmethod
    def of(
        cls,
        samples: Samples,
        estimate: Estimate,
        robust: Variance,
        gram: Array,
        bias: Array,
        variance: Array,
        correlation: Array,
    ) -> "SparseErrors":
        """`bias` is the mean square of the penalties' pull. The model's errors have a `variance`
        at each point, and one `correlation` between a subject's visits."""
        expansion, inverse, raw = estimate.expansion, estimate.inverse, estimate.raw
        n_terms, sampling = robust.contrast_df.shape[-1], inverse @ robust.own.matrix @ inverse
        whole = sampling + inverse @ bias @ inverse
        blocks = expansion.blocks(whole)

        own = raw[:, None, :n_terms]
        deviation = np.sqrt(np.maximum(np.vecdot(own @ blocks, own).mT, 0))
        near = np.vecdot(own @ expansion.blocks(whole, 1), own).mT
        near = ratio(near, deviation * np.roll(deviation, 1, axis=-1))
        # A spline is smooth. On an uneven grid its true second correlation would not show that.
        neighbours = np.stack([near, 2 * near**2 - 1], axis=-1)

        # The first term as it is reported, and then the centred columns.
        rows = np.concatenate([raw[:, :1], np.broadcast_to(np.eye(raw.shape[-1]), raw.shape)], 1)
        shares = samples.reduce(partial(estimate.shares, rows, correlation))
        apart = diagonal(expansion.blocks(inverse @ gram @ inverse))
        model = (1 - correlation[:, None, None]) * apart + shares.level[:, 1:].mT
        # Beyond their level a subject's errors may be white or may drift: the worse counts.
        model = np.maximum(model, shares.shares[:, 1:].mT)
        short = np.maximum(variance[..., None] * model - diagonal(blocks), 0)
        diagonal(blocks)[...] += short * MODEL_DF / (shares.df[:, 1:].mT + MODEL_DF)

        df = np.delete(shares.df, 1, axis=1) + MODEL_DF
        return cls(
            covariance=Covariance.dense(blocks, raw[:, None]),
            sampling=Covariance.dense(expansion.blocks(sampling)),
            neighbours=neighbours,
            coef_df=np.minimum(df[:, :n_terms], np.maximum(robust.contrast_df, 1)[..., None]),
            df=np.minimum(np.median(df, axis=1), robust.df[:, None]),
        )
