"""The papers' formulas, written directly and slowly, to test the fast path against."""

import numpy as np


def trapezoid_weights(t, period=None):
    t = np.asarray(t, float)
    if period is None:
        return np.trapezoid(np.eye(len(t)), t) / (t[-1] - t[0])
    closed = np.trapezoid(np.eye(len(t) + 1), np.append(t, t[0] + period)) / period
    closed[0] += closed[-1]
    return closed[:-1]


def direct_gram(x, other, t, grid_scale=1.0, value_scale=1.0, period=None):
    """The double sum; the Linear kernel if value_scale is None."""
    t, w = np.asarray(t, float), trapezoid_weights(t, period)
    lag = np.subtract.outer(t, t) / (period or t[-1] - t[0])
    lag = np.sin(np.pi * lag) / np.pi if period else lag
    on_grid = np.outer(w, w) * np.exp(-0.5 * (lag / grid_scale) ** 2) / np.sqrt(2 * np.pi)
    if value_scale is None:
        return x @ on_grid @ other.T
    rows = []
    for curve in x:
        gap = (curve[:, None] - other[:, None, :]) / value_scale
        rows.append(np.exp(-0.5 * gap**2).reshape(len(other), -1) @ on_grid.ravel())
    return np.array(rows)


def dense_solve(gram, z, y, lam, weights=None):
    """(θ, c) that minimise (1/n) Σ w (y − Zθ − Σc)² + λ c′Σc; y may have several columns."""
    n, q = z.shape
    noise = np.eye(n) if weights is None else np.diag(1 / weights)
    system = np.block([[gram + n * lam * noise, z], [z.T, np.zeros((q, q))]])
    solution = np.linalg.solve(system, np.concatenate([y, np.zeros((q, *y.shape[1:]))]))
    return solution[n:], solution[:n]


def hat_matrix(gram, z, lam):
    theta, c = dense_solve(gram, z, np.eye(len(z)), lam)
    return z @ theta + gram @ c


def dense_irls(gram, z, y, lam, family, trials=1.0, offset=0.0):
    """Textbook Fisher scoring for (1/n) deviance + λ c′Σc."""
    eta = np.zeros(len(y)) if family == "binomial" else np.log(y + 0.5)
    for _ in range(200):
        if family == "binomial":
            p = 1 / (1 + np.exp(-eta))
            mean, derivative, variance = trials * p, trials * p * (1 - p), trials * p * (1 - p)
        else:
            mean = derivative = np.exp(eta)
            variance = mean if family == "poisson" else mean**2
        working = eta - offset + (y - mean) / derivative
        theta, c = dense_solve(gram, z, working, lam, derivative**2 / variance)
        eta = z @ theta + gram @ c + offset
    return theta, c


def point_kernel(t, x, grid_scale, value_scale=None):
    """K among the points (t, x), t being on [0, 1]; the Linear kernel if value_scale is None."""
    on_grid = np.exp(-0.5 * (np.subtract.outer(t, t) / grid_scale) ** 2) / np.sqrt(2 * np.pi)
    if value_scale is None:
        return on_grid * np.outer(x, x)
    return on_grid * np.exp(-0.5 * (np.subtract.outer(x, x) / value_scale) ** 2)


def dense_posterior(prior, z, y, weights):
    """The mean and covariance of (θ, f), given y = Zθ + f[:n] + noise of variance 1/weights.

    θ has a flat prior, and f a Gaussian one with covariance `prior`.
    """
    n, q = z.shape
    system = np.block([[prior[:n, :n] + np.diag(1 / weights), z], [z.T, np.zeros((q, q))]])
    cross = np.block([[np.zeros((q, n)), np.eye(q)], [prior[:, :n], np.zeros((len(prior), q))]])
    gain = np.linalg.solve(system, cross.T).T
    return gain[:, :n] @ y, np.pad(prior, (q, 0)) - gain @ cross.T


def band_level(covariance, df, confidence, draws=20_000):
    """The quantile of the largest |t| among estimates with this covariance, by simulation."""
    rng, se = np.random.default_rng(1), np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(se, se))
    root = vectors[:, values > 1e-6] * np.sqrt(values[values > 1e-6])
    largest = np.abs(rng.normal(size=(draws, root.shape[1])) @ root.T).max(1)
    return np.quantile(largest / np.sqrt(rng.chisquare(df, draws) / df), confidence)


def cr2(influence, hat, residuals, clusters=None):
    """Bell and McCaffrey's variances of `influence` @ y; HC2 without clusters. All are weighted."""
    clusters, total = np.arange(len(hat)) if clusters is None else np.asarray(clusters), 0
    for label in np.unique(clusters):
        own = clusters == label
        values, vectors = np.linalg.eigh(np.eye(own.sum()) - hat[np.ix_(own, own)])
        total += (influence[:, own] @ (vectors / np.sqrt(values)) @ vectors.T @ residuals[own]) ** 2
    return total


def corrected_moves(influence, hat, residuals, clusters):
    """(estimates, samples): each sample's influence times its residual, corrected as in `cr2`."""
    corrected = np.empty_like(residuals)
    for label in np.unique(clusters):
        own = clusters == label
        values, vectors = np.linalg.eigh(np.eye(own.sum()) - hat[np.ix_(own, own)])
        corrected[own] = (vectors / np.sqrt(values)) @ vectors.T @ residuals[own]
    return influence * corrected


def great_circle(lat, lon):
    """Distances in km between all pairs, by the haversine formula."""
    lat, lon = np.radians(lat), np.radians(lon)
    across = np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(np.sin((lat[:, None] - lat) / 2) ** 2 + across))


def bartlett_weights(lat, lon, cutoff):
    return np.maximum(1 - great_circle(lat, lon) / cutoff, 0)


def least_squares_cr2(x, y, weights=None, clusters=None):
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    x, y = x * root[:, None], y * root
    influence = np.linalg.pinv(x)
    return cr2(influence, x @ influence, y - x @ influence @ y, clusters)
