"""Fixed effects in the concurrent model: at each point, taken out of its complete cases."""

from dataclasses import replace
from functools import partial

import numpy as np

from xfda.numerics.blocks import Array, Block, Mapped, Samples
from xfda.numerics.concurrent.columns import FirstPass, first_pass, predictor_columns
from xfda.numerics.groups.absorbed import Absorbed, FixedLevels, without_absorbed
from xfda.numerics.groups.effects import GroupEffects, recorded
from xfda.numerics.groups.layout import Groups
from xfda.numerics.groups.sums import LevelSums


def absorbing(
    groups: Groups, samples: Samples, n_points: int, pairs: bool
) -> tuple[Samples, FirstPass, FixedLevels]:
    """The samples with the levels taken out, and their first pass.

    Its counts leave out as many samples as the levels take degrees of freedom.
    """
    sums = samples.reduce(partial(_sums, groups))
    levels = FixedLevels.of(groups, sums, samples.n_cells, n_points)
    samples = Mapped(samples, partial(_within, levels.absorbed))
    found = samples.reduce(partial(first_pass, pairs))
    moments, rank = without_absorbed(found.moments, levels.between), levels.rank
    moments = replace(moments, count=moments.count - rank)
    paired = found.pairs and replace(found.pairs, count=found.pairs.count - rank.max(-1)[:, None])
    return samples, replace(found, moments=moments, pairs=paired), levels


def _sums(groups: Groups, block: Block) -> LevelSums:
    rows = np.stack(np.broadcast_arrays(*predictor_columns(block), block.response), axis=-1)
    weights = np.nan_to_num(block.weights)[..., None]
    if (gaps := np.isnan(rows).any(-1)).any():
        rows[gaps], weights = 0, weights * ~gaps
    return LevelSums.of(groups.membership(block), rows, weights)


def _within(absorbed: Absorbed, block: Block) -> Block:
    parts = np.moveaxis(absorbed.part(absorbed.groups.membership(block)), -1, 0)
    pairs = zip([*predictor_columns(block), block.response], parts, strict=True)
    *predictors, response = (column - part for column, part in pairs)
    return replace(block, predictors=tuple(predictors), named={**block.named, "response": response})


def effects_of(
    levels: FixedLevels, slopes: Array, noise: Array, n_uninformative: Array
) -> GroupEffects:
    """For (columns, cells, points) slopes."""
    loadings = levels.absorbed.loadings
    effects = loadings[..., -1] - np.einsum("cltk,kct->clt", loadings[..., :-1], slopes)
    found = recorded(levels.solved, effects, noise, n_uninformative)
    return replace(found, loadings=loadings[..., :-1])
