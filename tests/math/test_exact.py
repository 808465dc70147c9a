"""The exact solver against reference values, brute force, its own identities, and autodiff."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from jaxpg.errors import InputError
from jaxpg.math import exact

OLD = np.array([[0.2, -0.1], [0.0, 0.5], [-0.3, 0.4]])
NEW = np.array([[-0.2, 0.3], [-0.1, 0.9], [0.0, 0.2]])
STEPS = 5


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


# One compiled function serves the example and every random case, so all have three states and two actions.
@functools.partial(jax.jit, static_argnames="horizon")
def solve(mdp, old, new, horizon):
    stationary = exact.stationary_distribution(mdp, old)
    from_stationary = mdp._replace(start=stationary)
    return {
        "V": exact.state_values(mdp, old, horizon),
        "Q": exact.action_values(mdp, old, horizon),
        "A": exact.advantages(mdp, old, horizon),
        "d": exact.occupancy(mdp, old, horizon),
        "f": stationary,
        "J": exact.expected_return(mdp, old, horizon),
        "J new": exact.expected_return(mdp, new, horizon),
        "autodiff": jax.grad(exact.expected_return, argnums=1)(mdp, old, horizon),
        "form 1": exact.recursive_gradient(mdp, old, horizon),
        "form 2": exact.unrolled_gradient(mdp, old, horizon),
        "form 3": exact.stationary_gradient(mdp, old, horizon),
        "autodiff from f": jax.grad(exact.expected_return, argnums=1)(from_stationary, old, horizon),
        "lemma": exact.performance_difference(mdp, old, new, horizon),
        "L": exact.surrogate(mdp, old, new, horizon),
        "grad L at old": jax.grad(exact.surrogate, argnums=2)(mdp, old, old, horizon),
        "KL": exact.kl_by_state(old, new),
    }


bound = jax.jit(exact.improvement_bound)
optimum = jax.jit(exact.optimal_return)
weight_variance = jax.jit(exact.trajectory_weight_variance, static_argnames="horizon")


def solved(mdp, old, new, horizon):
    return jax.device_get(solve(mdp, old, new, horizon))


def both_actions(second):
    """A gradient from its column for action 1: that for action 0 is the negative."""
    return np.outer(second, [-1, 1])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


# Computed in float64 with NumPy, the gradients by central differences.
@pytest.mark.parametrize(
    ("name", "horizon", "reference"),
    [
        ("V", None, [4.903325, 5.157310, 7.831740]),
        ("d", None, [5.143603, 2.676863, 2.179535]),
        ("f", None, [0.451628, 0.282382, 0.265990]),
        ("autodiff", None, both_actions([-0.096105, 0.682921, 0.224400])),
        ("form 1", None, both_actions([-0.096105, 0.682921, 0.224400])),
        ("form 2", None, both_actions([-0.096105, 0.682921, 0.224400])),
        ("form 3", None, both_actions([-0.084384, 0.720413, 0.273856])),
        ("autodiff from f", None, both_actions([-0.084384, 0.720413, 0.273856])),
        ("autodiff from f", STEPS, both_actions([-0.138434, 0.181434, 0.180330])),
        ("form 3", STEPS, both_actions([-0.030129, 0.296244, 0.111720])),
        ("lemma", None, 0.110441),
        ("L", None, 0.118393),
        ("KL", None, [0.079276, 0.027955, 0.029047]),
    ],
)
def test_reference_value(name, horizon, reference):
    assert_allclose(solved(exact.three_state_mdp(), OLD, NEW, horizon)[name], reference, atol=1e-6, rtol=0)


def test_reference_improvement():
    found = solved(exact.three_state_mdp(), OLD, NEW, None)
    assert found["J new"] - found["J"] == pytest.approx(0.110441, abs=1e-6)


def test_reference_gradient_with_the_stationary_distribution_moving():
    def moving(logits):
        mdp = exact.three_state_mdp()
        return exact.expected_return(mdp._replace(start=exact.stationary_distribution(mdp, logits)), logits)

    assert_allclose(jax.jit(jax.grad(moving))(OLD), both_actions([0.091499, 0.912907, 0.158289]), atol=1e-6)


@pytest.mark.parametrize(("horizon", "reference"), [(1, 0.158597), (10, 1.398340), (50, 63.036445)])
def test_reference_weight_variance(horizon, reference):
    assert weight_variance(exact.three_state_mdp(), OLD, NEW, horizon) == pytest.approx(reference, abs=1e-6)


def test_reference_best_return_takes_action_one_everywhere():
    mdp = exact.three_state_mdp()
    assert optimum(mdp) == pytest.approx(6.717960, abs=1e-6)
    assert solved(mdp, both_actions([20.0] * 3), NEW, None)["J"] == pytest.approx(6.717960, abs=1e-6)


def test_bound_is_the_surrogate_less_the_penalty():
    mdp = jax.device_get(exact.three_state_mdp())
    values = np.array([4.903325, 5.157310, 7.831740])
    epsilon = np.abs(mdp.rewards + 0.9 * mdp.transitions @ values - values[:, None]).max()
    assert bound(mdp, OLD, NEW) == pytest.approx(0.118393 - 360 * epsilon * 0.079276, rel=1e-4)


def test_finite_horizon_against_every_trajectory():
    mdp = jax.device_get(exact.random_mdp(7, 3, 2))
    pairs = np.array(list(itertools.product(range(6), repeat=STEPS)))
    states, actions = pairs // 2, pairs % 2
    chance = mdp.start[states[:, 0]] * softmax(OLD)[states, actions].prod(1)
    chance *= mdp.transitions[states[:, :-1], actions[:, :-1], states[:, 1:]].prod(1)
    returns = mdp.rewards[states, actions] @ 0.9 ** np.arange(STEPS)
    weights = (softmax(NEW) / softmax(OLD))[states, actions].prod(1)
    found = solved(mdp, OLD, NEW, STEPS)
    assert found["J"] == pytest.approx(chance @ returns)
    assert found["J new"] == pytest.approx(chance @ (weights * returns))
    assert_allclose(found["d"], [chance @ (states == s) @ 0.9 ** np.arange(STEPS) for s in range(3)])
    assert weight_variance(mdp, OLD, NEW, STEPS) == pytest.approx(chance @ (weights - 1) ** 2)


mdps = st.builds(
    lambda seed, gamma: exact.random_mdp(seed, 3, 2)._replace(gamma=gamma),
    st.integers(0, 2**32 - 1),
    st.floats(0, 0.99),
)
policies = arrays(np.float64, (3, 2), elements=st.floats(-4, 4))
seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
horizons = pytest.mark.parametrize("horizon", [None, STEPS])
close = functools.partial(assert_allclose, atol=1e-8, rtol=1e-7)


@horizons
@seeded
@given(mdps, policies)
def test_the_forms_of_the_theorem_equal_autodiff(horizon, mdp, logits):
    found = solved(mdp, logits, logits, horizon)
    close(found["form 1"], found["autodiff"])
    close(found["form 2"], found["autodiff"])
    close(found["grad L at old"], found["autodiff"])
    if horizon is None:
        close(found["form 3"], found["autodiff from f"])


@horizons
@seeded
@given(mdps, policies)
def test_values_and_distributions_satisfy_their_equations(horizon, mdp, logits):
    found, policy = solved(mdp, logits, logits, horizon), softmax(logits)
    transitions, rewards, start, gamma = jax.device_get(mdp)
    close(found["A"], found["Q"] - found["V"][:, None])
    close((policy * found["A"]).sum(1), 0)
    close(found["J"], found["d"] @ (policy * rewards).sum(1))
    close(found["d"].sum(), (1 - (0 if horizon is None else gamma**horizon)) / (1 - gamma))
    close(found["f"], np.einsum("s,sa,sat->t", found["f"], policy, transitions))
    close(found["f"].sum(), 1)
    if horizon is None:
        close(found["Q"], rewards + gamma * transitions @ found["V"])
        close(found["d"], start + gamma * np.einsum("s,sa,sat->t", found["d"], policy, transitions))


@horizons
@seeded
@given(mdps, policies, policies)
def test_performance_difference_lemma(horizon, mdp, old, new):
    found = solved(mdp, old, new, horizon)
    close(found["lemma"], found["J new"] - found["J"])


@seeded
@given(mdps, policies, policies, st.sampled_from([0, 1e-3, 0.1, 1]))
def test_the_improvement_is_never_below_its_bound(mdp, old, direction, step):
    new = old + step * direction
    found = solved(mdp, old, new, None)
    assert bound(mdp, old, new) <= found["J new"] - found["J"] + 1e-9


@seeded
@given(mdps)
def test_the_optimum_is_the_best_deterministic_policy(mdp):
    deterministic = [both_actions(signs) for signs in itertools.product([-30.0, 30.0], repeat=3)]
    close(optimum(mdp), max(solved(mdp, logits, logits, None)["J"] for logits in deterministic))


def test_the_optimum_has_the_best_occupancy_as_its_gradient():
    mdp = exact.three_state_mdp()
    gradient = jax.jit(jax.grad(exact.optimal_return))(mdp).rewards
    close(gradient, np.outer(solved(mdp, both_actions([30.0] * 3), NEW, None)["d"], [0, 1]))


def test_a_finite_horizon_needs_no_discount():
    found = solved(exact.three_state_mdp()._replace(gamma=1.0), OLD, NEW, STEPS)
    assert all(np.isfinite(value).all() for value in found.values())
    close(found["d"].sum(), STEPS)
    close(found["form 2"], found["autodiff"])


def test_larger_mdps_under_vmap_in_float32():
    with jax.enable_x64(False):
        batch = jax.tree.map(lambda *x: np.float32(x), *(exact.random_mdp(seed, 7, 4) for seed in range(3)))
        logits = np.random.default_rng(0).standard_normal((3, 7, 4), np.float32)

        @jax.jit
        @jax.vmap
        def gradients(mdp, logits):
            autodiff = jax.grad(exact.expected_return, argnums=1)(mdp, logits)
            return jnp.stack(
                [autodiff, exact.recursive_gradient(mdp, logits), exact.unrolled_gradient(mdp, logits)]
            )

        found = np.asarray(gradients(batch, logits))
    assert found.dtype == np.float32
    assert_allclose(found[:, 1:], found[:, [0, 0]], atol=1e-4)


def test_a_seed_names_one_mdp_in_either_precision():
    double = jax.device_get(exact.random_mdp(3, 6, 2))
    with jax.enable_x64(False):
        single = jax.device_get(exact.random_mdp(3, 6, 2))
    for first, second in zip(single, double, strict=True):
        assert_allclose(first, second, atol=1e-6)
    close(double.transitions.sum(-1), 1)
    close(double.start.sum(), 1)
    assert not np.allclose(double.rewards, exact.random_mdp(4, 6, 2).rewards)


@pytest.mark.parametrize("horizon", [0, -1, 2.5, True])
def test_a_bad_horizon_is_refused(horizon):
    with pytest.raises(InputError, match="horizon must be an integer"):
        jax.eval_shape(lambda: exact.state_values(exact.three_state_mdp(), OLD, horizon))


def test_logits_of_another_shape_do_not_broadcast():
    with pytest.raises(AssertionError):
        exact.expected_return(exact.three_state_mdp(), OLD[:1])
