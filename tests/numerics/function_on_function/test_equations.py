"""Against a design with a row for each (sample, t)."""

import numpy as np
import pytest

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.estimation import estimate
from xfda.numerics.function_on_function.integrals import Whole, Window, lag_basis, surface_basis
from xfda.numerics.function_on_function.model import CurveModel


def equations_and_design(kind, times, n=90):
    rng = np.random.default_rng(1)
    s, t = Domain(np.linspace(0, 1, 70) ** 1.2), Domain(np.linspace(0, 1, times))
    stationary = kind == "stationary"
    window = Window(s, lag_basis(stationary=stationary, periodic=False), t.points, 0, 0.2)
    coarse = Domain(np.linspace(0, 1, 4))
    whole = Whole(coarse, surface_basis(coarse))
    integrals = {"whole": (whole,), "mixed": (whole, window), "stationary": (window,)}[kind]
    model = CurveModel(integrals, t, surface_basis(t), stationary, (), 0, False)
    scores = rng.standard_normal((n, model.n_scores))
    local = np.broadcast_to(model.local(scores), (n, times, model.prior.size // model.v.shape[1]))
    design = np.einsum("nta,tb->ntab", local, model.v).reshape(n, times, -1)
    noise = rng.standard_normal((n, times))
    response = design[..., 0] + 0.1 * noise.cumsum(1) + noise
    return Equations(model, scores, response, t.weights), design


@pytest.mark.parametrize(
    ("kind", "times", "tolerance"),
    [
        ("whole", 60, 1e-10),
        ("mixed", 30, 1e-10),
        ("stationary", 30, 1e-10),
        ("stationary", 150, 0.05),
    ],
)
def test_the_equations_are_those_of_the_long_design(kind, times, tolerance):
    equations, design = equations_and_design(kind, times)
    weighted, y = design * equations.weights[:, None], equations.response
    both = (0, 1), (0, 1)
    np.testing.assert_allclose(equations.gram, np.tensordot(weighted, design, both), atol=1e-10)
    np.testing.assert_allclose(equations.target, np.tensordot(weighted, y, both), atol=1e-10)
    noise = np.tensordot(weighted, y.T @ y @ weighted, both)
    assert np.linalg.norm(equations.noise(y) - noise) < tolerance * np.linalg.norm(noise)


@pytest.mark.parametrize("kind", ["whole", "stationary"])
def test_the_estimate_and_its_bias_are_the_textbook_ones(kind):
    equations, _ = equations_and_design(kind, 30)
    found, gram, prior = estimate(equations, 90, 0.7), equations.gram, equations.model.prior
    (block,) = prior.blocks
    candidates = [np.kron(outer, inner) for outer in block.outer for inner in block.inner]
    covariance = np.tensordot(found.prior_weights[0], candidates, 1) / 0.7
    gain = covariance @ gram @ np.linalg.inv(gram @ covariance @ gram + found.noise)
    expected = gain @ equations.target
    np.testing.assert_allclose(found.coefficients, expected, atol=1e-6 * np.abs(expected).max())
    shrunk = np.eye(prior.size) - gain @ gram
    bias = shrunk @ covariance @ shrunk.T * 0.7 / found.plausible_penalty()
    np.testing.assert_allclose(found.bias().T @ found.bias(), bias, atol=1e-6 * bias.max())
