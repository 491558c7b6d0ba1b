"""What a family is. Newton's method knows none of them by name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from xfda.numerics.blocks import Array, Totals
from xfda.numerics.inference.bands import t_quantile


@dataclass(frozen=True)
class Observed:
    """A block's (cells, samples) responses, with what a family may need beside them.

    `bulk` is the family's own, if it `needs_bulk`.
    """

    y: Array
    trials: Array | float
    level: Array | float
    bulk: Array


@dataclass(frozen=True)
class Local:
    """Each sample's half deviance near the linear predictor η.

    Attributes
    ----------
    score, curvature
        Minus its first derivative in η, and its second.
    pearson, exposure
        Their sums' ratio estimates the dispersion.
    own
        A `Totals` of arrays, whose weighted sums the family's `Loss` will be shown.
    """

    deviance: Array
    score: Array
    curvature: Array
    pearson: Array
    exposure: Array | float = 1.0
    own: Totals | None = None


@dataclass(frozen=True)
class Progress:
    """How each cell's iteration stands after a pass.

    Attributes
    ----------
    means
        Of the samples' `Local.own`.
    moved
        The root mean square step in η, in units of `Loss.scale`.
    held, frozen
        The cells whose tuning is over unless the loss changes, and those whose loss must not.
    """

    means: Any
    count: Array
    edf: Array
    moved: Array
    held: Array
    frozen: Array


@dataclass(frozen=True)
class Loss:
    """Whatever a family changes about its loss between steps. `scale` is a large step in η."""

    scale: Array

    def adapted(self, progress: Progress) -> tuple["Loss", Array]:
        """The next step's loss, and the cells in which it is still changing."""
        return self, np.zeros(len(self.scale), bool)


@dataclass(frozen=True)
class Controls:
    """What a pass is told of each cell.

    Attributes
    ----------
    tuning
        While set, the curvature is its expected value (Fisher scoring): observed curvatures near
        zero make huge working residuals, which a tuned kernel would chase.
    damping
        The share of that value below which an observed curvature may be raised.
    """

    tuning: Array
    damping: Array
    loss: Loss


@dataclass(frozen=True)
class Forecast:
    """The estimate η of new samples, with its variance and the fit's dispersion."""

    eta: Array
    variance: Array
    dispersion: Array
    df: Array
    trials: Array | float


class Family(ABC):
    name: str
    link: str
    domain = "numbers"
    """What a response must hold, for the error message."""
    least_squares = False
    """Whether one pass solves it."""
    adapts = False
    """Whether its `Loss` changes between steps."""
    needs_bulk = False
    least_dispersion = 1e-200
    """That of its plain distribution, if it has one."""
    separable = False
    """Whether responses at the edge of their range can send a coefficient to infinity."""

    def mean(self, eta: Array) -> Array:
        """The inverse link."""
        return eta

    def bulk(self, responses: Array) -> Array:
        """(k, cells, 1), from (cells, samples) responses: here the first and the last decile."""
        return np.nanquantile(responses, [0.1, 0.9], 1, keepdims=True)

    def is_valid(self, observed: Observed) -> Array:
        return np.ones(observed.y.shape, bool)

    def at_bound(self, observed: Observed) -> Array:
        """−1 or 1 where a response lies at the low or the high end of its range, and else 0."""
        return np.zeros(observed.y.shape)

    def known_dispersion(self, has_trials: bool) -> bool:
        """Whether the dispersion is 1."""
        return False

    @abstractmethod
    def start(self, observed: Observed) -> tuple[Array, Local]:
        """Each sample's η and loss for the first pass, when there are no coefficients yet."""

    def loss(self, sigma: Array) -> Loss:
        """The loss of the first step, given the size of the first pass's errors on new samples."""
        return Loss(np.ones_like(sigma))

    @abstractmethod
    def local(self, observed: Observed, eta: Array, controls: Controls | None) -> Local: ...

    def log_constant(self, observed: Observed, weights: Array) -> Array:
        """What each sample adds to the log-likelihood whatever the fit, for `aic`."""
        return np.zeros(weights.shape)

    def aic(self, deviance: Array, count: Array, unit: Array, constant: Array) -> Array:
        """Less twice the edf. `constant` is the sum of `log_constant`; `unit` the mean weight.

        As in R's `glm`, a scale counts as a parameter and is taken as deviance / count, and counts
        have their plain distribution. The `deviance` is under weights of mean 1.
        """
        return deviance - 2 * constant / unit

    def check_interval(self) -> None:
        """Refuse, if the family says nothing of a new observation."""
        return

    def interval(self, forecast: Forecast, confidence: float) -> tuple[Array, Array]:
        """For a new observation; by default, one with normal errors."""
        half = t_quantile(confidence, forecast.df) * np.sqrt(
            forecast.variance + forecast.dispersion
        )
        return forecast.eta - half, forecast.eta + half
