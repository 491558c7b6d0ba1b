"""A fitted concurrent model applied to a block of new samples."""

import numpy as np

from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.concurrent.columns import combine, predictor_columns
from xfda.numerics.inference.intervals import t_quantile


def _fitted(coef: Array, block: Block) -> Array:
    """`coef` is (cells, terms, points); a term more than there are predictors is the intercept."""
    k = len(block.predictors)
    fitted = combine(coef.swapaxes(0, 1)[None, -k:], predictor_columns(block))[0]
    if coef.shape[1] > k:
        fitted += coef[:, :1]
    return fitted


def predict(block: Block) -> Arrays:
    fitted = _fitted(block.state["coef"], block)
    return (
        {"residual": block.response - fitted}
        if "response" in block.named
        else {"prediction": fitted}
    )


def predict_interval(confidence: float, kind: str, block: Block) -> Arrays:
    """Centred on the estimate without the ridge, whose error has no bias."""
    state = block.state
    centre, covariance = state["xfda_centre"], np.moveaxis(state["xfda_covariance"], 0, 2)
    columns = [x - centre[:, j, None] for j, x in enumerate(predictor_columns(block))]
    columns = [np.ones_like(columns[0])] * (len(covariance) - len(columns)) + columns
    spread = combine(covariance, columns)
    variance = np.maximum(sum(a * b for a, b in zip(spread, columns, strict=True)), 0)
    df = state["n_obs"] - len(covariance)
    if kind == "mean":
        df = np.minimum(df, state["n_clusters"][:, None] - 1)
    else:
        variance = variance + state["sigma"][:, None] ** 2
    half = t_quantile(confidence, df)[:, None] * np.sqrt(variance)
    middle = _fitted(state["coef_debiased"], block)
    return {
        "prediction": _fitted(state["coef"], block),
        "lower": middle - half,
        "upper": middle + half,
    }
