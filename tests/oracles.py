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
