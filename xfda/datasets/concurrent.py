"""The simulation designs of Manrique, Hilgert, Crambes and Mas, hal-02741882."""

from functools import partial

import numpy as np
import xarray as xr

from xfda.datasets.simulation import simulate, unit_grid

_LONG_NAMES = {"y": "response curve", "x": "predictor curve"}


def simulate_concurrent(
    n: int = 100,
    *,
    case: int = 1,
    n_points: int = 100,
    rng: np.random.Generator | int | None = None,
    chunks: int | None = None,
) -> xr.Dataset:
    """Simulate the functional concurrent model.

    ::

        Y(t) = β(t) X(t) + ε(t),      t in [0, 1]

    X and ε are independent Brownian motions, each the first 100 terms of its Karhunen-Loève
    series. Both are 0 at t = 0, where β is therefore not identified.

    Parameters
    ----------
    n : int
        Number of samples.
    case : {1, 2}
        β(t) is √2 sin(7.5πt), or 4 (t⁶ − t⁷/2 + 2t³ + 2t² − 4t + 1) sin(22πt).
    n_points : int
        Number of evenly spaced grid points.
    rng : numpy.random.Generator or int, optional
        Source of randomness, or a seed.
    chunks : int, optional
        Samples per dask chunk. Nothing is drawn until it is computed, and the values are the
        same whatever `chunks` is.

    Returns
    -------
    xarray.Dataset
        ``y`` and ``x`` on (``sample``, ``t``), and the true ``beta`` on ``t``.

    Notes
    -----
    The designs are those of Manrique, Hilgert, Crambes and Mas, *Ridge Regression for the
    Functional Concurrent Model*, hal-02741882.

    Examples
    --------
    >>> simulate_concurrent(20, rng=0).y.shape
    (20, 100)
    """
    t = unit_grid(n_points)
    if case == 1:
        beta = np.sqrt(2) * np.sin(7.5 * np.pi * t)
    elif case == 2:
        beta = 4 * (t**6 - t**7 / 2 + 2 * t**3 + 2 * t**2 - 4 * t + 1) * np.sin(22 * np.pi * t)
    else:
        raise ValueError(f"case must be 1 or 2, not {case!r}.")
    frequencies = (np.arange(100)[:, None] + 0.5) * np.pi
    modes = np.sqrt(2) * np.sin(frequencies * t) / frequencies
    data = simulate(partial(_draw, modes, beta), _LONG_NAMES, n=n, t=t, rng=rng, chunks=chunks)
    return data.assign(beta=("t", beta.copy(), {"long_name": "true coefficient"}))


def _draw(
    modes: np.ndarray, beta: np.ndarray, rng: np.random.Generator, size: int
) -> tuple[np.ndarray, ...]:
    x, noise = rng.standard_normal((2, size, len(modes))) @ modes
    return beta * x + noise, x
