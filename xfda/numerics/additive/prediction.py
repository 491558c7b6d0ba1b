"""A fitted additive model applied to a block of new samples."""

from collections.abc import Mapping

import numpy as np

from xfda.numerics.additive.model import AdditiveModel, linear_predictor
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.engine.coefficients import Covariance
from xfda.numerics.inference.intervals import t_quantile

COVARIANCE = ("xfda_prior_weights", "xfda_loadings", "xfda_vectors", "xfda_values")


def covariance_of(model: AdditiveModel, state: Mapping[str, Array]) -> Covariance:
    return Covariance(model.prior, *(state[name] for name in COVARIANCE))


def _linear(model: AdditiveModel, block: Block) -> tuple[Array, Array]:
    """The rows, and the linear predictor: NaN for a sample that lacks too much."""
    screened = model.screen(block, block.state, training=False)
    rows, _ = model.rows(block, screened, block.state)
    eta = linear_predictor(rows, block.state["xfda_coefficients"]) + block.named.get("offset", 0.0)
    usable = screened.usable
    for values in block.covariates:
        usable = usable & ~np.isnan(values)
    return rows, np.where(usable, eta, np.nan)


def predict(model: AdditiveModel, block: Block) -> Arrays:
    prediction = model.family.mean(_linear(model, block)[1])
    if "response" not in block.named:
        return {"prediction": prediction}
    observed = ratio(block.response, block.named.get("trials", 1.0), np.nan)
    return {"residual": observed - prediction}


def predict_interval(model: AdditiveModel, confidence: float, kind: str, block: Block) -> Arrays:
    rows, eta = _linear(model, block)
    family, state, df = model.family, block.state, block.state["xfda_df"][:, None]
    rows = np.concatenate([np.ones((*block.shape, 1)), rows[..., :-1]], axis=2)
    variance = covariance_of(model, state).of(rows)
    if kind == "mean":
        half = t_quantile(confidence, df) * np.sqrt(variance)
        lower, upper = family.mean(eta - half), family.mean(eta + half)
    else:
        dispersion = state["sigma"][:, None] ** 2
        lower, upper = family.interval(eta, variance, dispersion, df, confidence, block.named)
    return {"prediction": family.mean(eta), "lower": lower, "upper": upper}


def extrapolation(model: AdditiveModel, block: Block) -> Arrays:
    """The share of a curve's observed domain that lies outside the support; the worst curve's."""
    shares = []
    for i, (basis, values) in enumerate(zip(model.bases, block.curves, strict=True)):
        low, high = np.moveaxis(block.state[f"xfda_support_{i}"][:, None], -1, 0)
        weights = basis.domain.weights * ~np.isnan(low[:, 0])
        outside = np.matvec((values < low) | (values > high), weights)
        shares.append(ratio(outside, np.matvec(~np.isnan(values), weights), np.nan))
    return {"extrapolation": np.max(shares, axis=0)}
