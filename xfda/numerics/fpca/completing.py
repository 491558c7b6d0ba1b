"""The sample covariance of curves with long gaps: its expectation, given the observed values."""

from dataclasses import replace
from functools import partial

import numpy as np

from xfda.numerics.blocks import Array, Block, Samples
from xfda.numerics.fpca.conditional import Expectations, NoisyProcess, root_of
from xfda.numerics.moments import Moments


def completed_moments(samples: Samples, process: NoisyProcess) -> tuple[Array, Array]:
    """One cell's mean and the root of its covariance, with the variables joined.

    They are those of the curves with each gap filled by its expectation, plus the variance of the
    process that the gaps hide. Without gaps, they are the plain sample's.
    """
    edges = np.cumsum([len(mean) for mean in process.means])[:-1]
    # The process has a smooth mean. The second round fills in the detail of the sample's too.
    for _ in range(2):
        moments = samples.reduce(partial(_completed, process))
        mean = np.where(np.isnan(np.concatenate(process.means)), np.nan, moments.mean[0])
        process = replace(process, means=np.split(mean, edges))
    sums = samples.reduce(partial(Expectations.of, process))
    whole = next(process.posteriors([each[None] for each in process.means])).covariance[0]
    hidden = root_of(sums.uncertainty / sums.count - whole) @ np.hstack(process.roots)
    return mean, np.vstack([moments.root()[0] / np.sqrt(moments.count[0] - 1), hidden])


def _completed(process: NoisyProcess, block: Block) -> Moments:
    curves = [each[0] for each in block.curves]
    factors, values = process.expected(curves), np.hstack(curves)
    filled = np.where(np.isnan(values), np.hstack(process.curves(factors)), values)
    weights = ~np.isnan(factors[:, 0])
    return Moments.of_rows(np.nan_to_num(filled)[None], weights[None].astype(float))
