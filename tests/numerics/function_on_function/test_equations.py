"""Against a design with a row for each (sample, t)."""

import numpy as np
import pytest

from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.engine.design import Design
from xfda.numerics.function_on_function.equations import Equations
from xfda.numerics.function_on_function.estimation import estimate
from xfda.numerics.function_on_function.surfaces import Surfaces
from xfda.numerics.screening.samples import GapRule
from xfda.numerics.terms.integrals import Whole, Window, surface_basis, window_basis


def equations_and_design(kind, times, n=90):
    rng = np.random.default_rng(1)
    s, t = Domain(np.linspace(0, 1, 70) ** 1.2), Domain(np.linspace(0, 1, times))
    stationary = kind == "stationary"
    basis, coarse = (
        window_basis(stationary=stationary, periodic=False),
        Domain(np.linspace(0, 1, 4)),
    )
    lags = {"times": t.points, "first": 0, "last": 0.2, "stationary": stationary}
    window = Window(name="a", inputs=("a",), rule=GapRule(s, 0), basis=basis, **lags)
    whole = Whole(name="b", inputs=("b",), rule=GapRule(coarse, 0), basis=surface_basis(coarse))
    integrals = {"whole": (whole,), "mixed": (whole, window), "stationary": (window,)}[kind]
    model = Surfaces(Design(integrals, ("a", "b"), False), t, surface_basis(t), stationary)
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
    found, gram, prior = estimate(equations, 90, 0.7), equations.gram, equations.surfaces.prior
    (block,) = prior.blocks
    candidates = [np.kron(outer, inner) for outer in block.outer for inner in block.inner]
    covariance = np.tensordot(found.solution.spectrum.weights[0], candidates, 1) / 0.7
    gain = covariance @ gram @ np.linalg.inv(gram @ covariance @ gram + found.noise)
    expected = gain @ equations.target
    np.testing.assert_allclose(found.coefficients, expected, atol=1e-6 * np.abs(expected).max())
    shrunk = np.eye(prior.size) - gain @ gram
    bias = shrunk @ covariance @ shrunk.T
    np.testing.assert_allclose(found.bias().T @ found.bias(), bias, atol=1e-6 * bias.max())
