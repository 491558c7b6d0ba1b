"""The simulation designs of Liu, Lu, Lian, Liu and Zhu, doi:10.5705/ss.202020.0418."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xfda.datasets.simulation import simulate, unit_grid

_LONG_NAMES = {
    "y": "response",
    "x": "predictor curve",
    "z1": "covariate with coefficient 1",
    "z2": "covariate with coefficient 0.5",
    "signal": "integral of the true F along the curve",
    "mean_response": "response without its noise",
}
_ORDERS = np.arange(1, 51)
# Of (Z₁, Z₂, W₁). The printed matrix is not symmetric; this one mirrors its lower triangle.
_COVARIANCE = np.array([[1, 0.3, 0], [0.3, 1, 0.3], [0, 0.3, 1]])


def simulate_additive(
    n: int = 100,
    *,
    case: int = 4,
    sigma: float = 0.5,
    n_points: int = 101,
    dependent: bool | None = None,
    rng: np.random.Generator | int | None = None,
    chunks: int | None = None,
) -> xr.Dataset:
    """Simulate the partially linear additive functional model.

    ::

        y = ∫ F(t, X(t)) dt + Z₁ + 0.5 Z₂ + ε,      ε ~ N(0, σ²),  t in [0, 1]

    Parameters
    ----------
    n : int
        Number of samples.
    case : {1, 2, 3, 4}
        F(t, x) is β(t) x, cos(t − x − 5), t exp(x) or t x².
    sigma : float
        Standard deviation of ε.
    n_points : int
        Number of evenly spaced grid points.
    dependent : bool, optional
        False is the frame of the paper's Table 1: Z₁ and Z₂ are uniform on [0, 5] and
        independent of the curve. True is that of Table 2: they and the curve's level are standard
        normal and correlated. The default is True for case 4 only.
    rng : numpy.random.Generator or int, optional
        Source of randomness, or a seed.
    chunks : int, optional
        Samples per dask chunk. Nothing is drawn until it is computed, and the values are the
        same whatever `chunks` is.

    Returns
    -------
    xarray.Dataset
        ``x`` on (``sample``, ``t``), and on ``sample``: ``y``, ``z1``, ``z2``, ``signal`` (the
        integral of F by the trapezoid rule) and ``mean_response`` (``y`` without ε).

    Notes
    -----
    The designs are those of Liu, Lu, Lian, Liu and Zhu, *Partially Linear Additive Functional
    Regression*, doi:10.5705/ss.202020.0418. Curves are rough, a series of 50 cosines, except in
    cases 2 and 3 with ``dependent=False``, where they are two sinusoids with random phases.

    The paper's covariance of (Z₁, Z₂, W₁), where W₁ is the curve's level, is not symmetric. Here
    Z₂ has correlation 0.3 with each of the other two, which are uncorrelated.

    Examples
    --------
    >>> simulate_additive(50, case=2, rng=0).x.shape
    (50, 101)
    >>> simulate_additive(10_000_000, rng=0, chunks=100_000).x.data.numblocks
    (100, 1)
    """
    if case not in (1, 2, 3, 4):
        raise ValueError(f"case must be 1, 2, 3 or 4, not {case!r}.")
    if not 0 <= sigma < np.inf:
        raise ValueError(f"sigma must be finite and not negative, not {sigma!r}.")
    t = unit_grid(n_points)
    # φ₁ = 1, and φₖ = √2 cos(kπt) from k = 2.
    cosines = np.sqrt(2) * np.cos(np.pi * np.outer(_ORDERS, t))
    cosines[0] = 1
    signs = (-1.0) ** (_ORDERS + 1)
    frame = _Design(
        case=case,
        sigma=sigma,
        dependent=case == 4 if dependent is None else dependent,
        t=t,
        modes=(signs * _ORDERS**-0.55)[:, None] * cosines,
        beta=np.where(_ORDERS == 1, 0.3, 4 * signs / _ORDERS**2) @ cosines,
    )
    return simulate(frame.draw, _LONG_NAMES, n=n, t=t, rng=rng, chunks=chunks)


@dataclass(frozen=True)
class _Design:
    case: int
    sigma: float
    dependent: bool
    t: np.ndarray
    modes: np.ndarray
    beta: np.ndarray

    def draw(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
        x, z1, z2 = self._predictors(rng, size)
        signal = np.trapezoid(self._effect(x), self.t)
        mean_response = signal + z1 + 0.5 * z2
        return rng.normal(mean_response, self.sigma), x, z1, z2, signal, mean_response

    def _predictors(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
        scores = rng.uniform(-np.sqrt(3), np.sqrt(3), (size, len(self.modes)))
        if self.dependent:
            z1, z2, scores[:, 0] = np.linalg.cholesky(_COVARIANCE) @ rng.normal(size=(3, size))
            return scores @ self.modes, z1, z2
        z1, z2 = rng.uniform(0, 5, (2, size))
        if self.case in (1, 4):
            return scores @ self.modes, z1, z2
        u1, u2 = rng.uniform(0, 2 * np.pi, (2, size, 1))
        return np.sin(np.pi * self.t / 5 + u1) + np.sin(2 * np.pi * self.t / 5 + u2), z1, z2

    def _effect(self, x: np.ndarray) -> np.ndarray:
        match self.case:
            case 1:
                return self.beta * x
            case 2:
                return np.cos(self.t - x - 5)
            case 3:
                return self.t * np.exp(x)
            case _:
                return self.t * x**2
