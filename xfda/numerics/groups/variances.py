"""The covariances of one cell's random terms, by REML."""

import numpy as np
import scipy

from xfda.numerics.arrays import diagonal, ratio, slices
from xfda.numerics.blocks import Array
from xfda.numerics.groups.elimination import Elimination, Factors, LevelTable

LARGEST = 12.0
"""The inverse sinh of a standard deviation 80,000 times the noise's, where rounding takes over."""


def starting_factors(table: LevelTable, unit: float) -> dict[int, Array]:
    """Each term as large as the noise, its slopes measured by their variables' own spread."""
    factors = {}
    for number in table.groups.random:
        moments = ratio(table.blocks(number).sum(0), table.weight)
        # The ridge serves a variable that is constant.
        moments += np.diag(1e-12 * diagonal(moments) + (diagonal(moments) == 0))
        factors[number] = np.linalg.inv(np.linalg.cholesky(moments * unit)).T
    return factors


def restricted_likelihood(
    table: LevelTable,
    sums: Array,
    cross: Array,
    n_penalised: int,
    df: float,
    unit: float,
    dispersion: float | None,
    start: Factors,
) -> Factors:
    """The factors that maximise it, for columns [unpenalised, penalised, response].

    `sums` and `cross` are their products with the levels and with each other. The penalised ones
    have independent priors of about the noise's variance, whose common size is fitted too.
    """
    bases = starting_factors(table, unit)
    triangles = {number: np.tril_indices(len(basis)) for number, basis in bases.items()}
    places = slices([len(rows) for rows, _ in triangles.values()])
    penalised = np.r_[np.zeros(len(cross) - n_penalised - 1), np.ones(n_penalised), 0]

    def factors_of(parameters: Array) -> Factors:
        factors = {}
        for (number, basis), place in zip(bases.items(), places, strict=True):
            lower = np.zeros(basis.shape)
            lower[triangles[number]] = np.sinh(parameters[place].clip(-LARGEST, LARGEST))
            factors[number] = basis @ lower
        return factors

    def criterion(parameters: Array) -> float:
        """−2 log likelihood. A last pivot of the Cholesky factor is the root of the misfit."""
        elimination = Elimination.of(table, factors_of(parameters))
        scale = np.where(penalised, np.sinh(parameters[-1].clip(-LARGEST, LARGEST)), 1)
        matrix = (cross - elimination.explained(sums)) * np.outer(scale, scale) / unit
        # The second part keeps rounding from making the matrix indefinite.
        matrix += np.diag(penalised + 1e-13 * diagonal(cross) * scale**2 / unit + 1e-300)
        *pivots, misfit = diagonal(np.linalg.cholesky(matrix)) ** 2
        fit = df * np.log(misfit) if dispersion is None else misfit / dispersion
        return (fit + np.log(pivots).sum() + elimination.log_det) / table.groups.size

    initial = []
    for number, basis in bases.items():
        relative = np.linalg.solve(basis, start[number])
        # At zero the gradient vanishes, whatever the best value.
        diagonal(relative)[...] = np.copysign(
            np.maximum(abs(diagonal(relative)), 0.05), diagonal(relative)
        )
        initial.append(relative[triangles[number]])
    parameters = np.arcsinh(np.concatenate([*initial, [1.0]]))
    found = scipy.optimize.minimize(criterion, parameters, method="BFGS", jac="3-point", tol=1e-7)
    return factors_of(found.x)
