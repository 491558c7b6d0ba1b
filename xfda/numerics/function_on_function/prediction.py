"""A fitted model applied to a block of new samples."""

import numpy as np

from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.function_on_function.model import CurveModel
from xfda.numerics.inference.intervals import t_quantile


def _fitted(model: CurveModel, block: Block) -> tuple[Array, Array]:
    """The scores, and the prediction: NaN for a sample that lacks too much."""
    state = block.state
    scores, screened = model.scores(block, state, training=False)
    fitted = model.fixed_columns(block, np.zeros((len(scores), model.n_covariates))) @ state["coef"]
    for cell, coefficients in enumerate(state["xfda_coefficients"]):
        fitted[cell] += model.evaluate(scores[cell], coefficients[None])[0]
    known = screened.usable[..., None] & ~np.isnan(state["sigma"][:, None])
    return scores, np.where(known, fitted, np.nan)


def predict(model: CurveModel, block: Block) -> Arrays:
    _, fitted = _fitted(model, block)
    if "response" in block.named:
        return {"residual": block.response - fitted}
    return {"prediction": fitted}


def predict_interval(model: CurveModel, confidence: float, kind: str, block: Block) -> Arrays:
    """The errors of the fixed columns, and of the scores less their regression on those, add."""
    state = block.state
    scores, fitted = _fitted(model, block)
    fixed = model.fixed_columns(block, state["xfda_centre"])
    projected = scores - fixed @ state["xfda_loadings"]
    variance = np.empty_like(fitted)
    for cell, covariance in enumerate(state["xfda_covariance"]):
        local = model.local(projected[cell]).swapaxes(0, 1)
        of_slopes = quadratic_forms(local, model.at_each_time(covariance))
        variance[cell] = of_slopes + quadratic_forms(
            fixed[cell], state["xfda_fixed_covariance"][cell]
        )
    if kind == "mean":
        df = state["xfda_df"]
    else:
        variance, df = variance + state["sigma"][:, None] ** 2, state["xfda_residual_df"]
    half = t_quantile(confidence, df)[:, None, None] * np.sqrt(variance)
    return {"prediction": fitted, "lower": fitted - half, "upper": fitted + half}


def quadratic_forms(rows: Array, covariances: Array) -> Array:
    """x′Qx as (n, times), for (times, k, k) covariances and (times or 1, n, k) rows."""
    return np.maximum(np.einsum("...k,...k->...", rows @ covariances, rows), 0).T
