"""Conjugate gradients, the natural step and the line search."""

import jax
import numpy as np
import pytest

from jaxpg.math.trust_region import backtrack, conjugate_gradients, natural_step
from tests.probes import assert_close

STREAM = np.random.default_rng(0)
FACTOR, TARGET = np.float32(STREAM.normal(size=(8, 8))), np.float32(STREAM.normal(size=8))
MATRIX = FACTOR @ FACTOR.T + np.eye(8, dtype=np.float32)


@jax.jit
def solve(matrix, target, iterations):
    return conjugate_gradients(lambda x: matrix @ x, target, iterations)


@jax.jit
def step_of(gradient, iterations):
    return natural_step(lambda x: MATRIX @ x, gradient, 0.01, iterations)


@pytest.mark.parametrize("iterations", [12, 500])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_conjugate_gradients_equal_a_direct_solve_and_stay_there(iterations, scale):
    solution = solve(MATRIX, TARGET * np.float32(scale), iterations) / scale
    assert_close(solution, np.linalg.solve(MATRIX, TARGET), atol=1e-4)


def test_a_singular_matrix_gives_the_shortest_solution():
    singular = FACTOR[:, :3] @ FACTOR[:, :3].T
    expected = np.linalg.pinv(singular, rcond=1e-5) @ singular @ TARGET
    assert_close(solve(singular, singular @ TARGET, 50), expected, atol=1e-3)


@pytest.mark.parametrize("iterations", [1, 3, 20])
def test_the_natural_step_ends_on_the_bound_however_few_the_iterations(iterations):
    step = np.asarray(step_of(TARGET, iterations))
    assert 0.5 * step @ MATRIX @ step == pytest.approx(0.01, rel=1e-3)
    assert step @ TARGET > 0


def test_no_gradient_gives_no_step():
    assert not step_of(0 * TARGET, 5).any()


def test_the_line_search_takes_the_longest_acceptable_step_or_none():
    search = jax.jit(jax.vmap(lambda most: backtrack(lambda fraction: fraction <= most)))
    assert_close(search(np.float32([2, 0.7, 1e-6, np.nan])), np.array([1, 0.64, 0, 0]))
