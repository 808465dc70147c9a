"""Resets, time limits and episode totals over many environments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpg import InputError
from jaxpg.envs.base import Transition
from jaxpg.envs.spaces import Field
from jaxpg.envs.vector import VectorEnv
from tests.probes import Busy, Constant, assert_same, on_host


class Loose(Constant):
    """As authors write them: an integer that becomes a float, a key in the state, a reward of shape (1,)."""

    time_limit = 3

    def reset(self, key, varied):
        return jax.random.uniform(key), {"x": 0, "key": key}

    def step(self, key, state, action, varied):
        x = state["x"] + 0.5
        return Transition(100 + x, {"x": x, "key": key}, jnp.ones(1, bool), action)


def test_an_episode_keeps_its_final_observation_and_the_next_starts_afresh():
    vector = VectorEnv(Loose(), {})

    @jax.jit
    def play(key):
        def step(envs, keys):
            envs, outcome = vector.step(keys, envs, jnp.array([0, 1]), vector.starts(keys, {}))
            return envs, (envs.obs, outcome)

        keys = jax.random.split(key, (101, 2))
        return jax.lax.scan(step, vector.begin(vector.starts(keys[0], {}), {}), keys[1:])[1]

    obs, outcome = on_host(play(jax.random.key(0)))
    assert_same(outcome.final_obs[:4].T, np.array([[100.5, 101, 101.5, 100.5], [100.5] * 4]))
    assert outcome.truncated[:4].T.tolist() == [[False, False, True, False], [False] * 4]
    assert outcome.terminated[:4].T.tolist() == [[False] * 4, [True] * 4]
    assert outcome.episode_return[:4].T.tolist() == [[1, 2, 3, 1], [1] * 4]
    assert outcome.reward.dtype == np.float32
    assert len(set(obs[:, 1])) == 100 and obs[:, 1].max() < 1


def test_a_nested_observation_becomes_a_flat_dictionary():
    spec = VectorEnv(Busy(), {}).obs_spec
    assert spec["secret.far"] == Field((1,), "float32")
    assert (spec["image"], spec["label"]) == (Field((4, 4, 1), "uint8"), Field((), "int32", 3))


class Branching(Constant):
    def step(self, key, state, action, varied):
        return Transition(jnp.ones(1), (), 1 if action else 0, False)


class Growing(Constant):
    def step(self, key, state, action, varied):
        return Transition(jnp.ones(2), (), 1, False)


@pytest.mark.parametrize("env", [Branching, Growing])
def test_an_environment_that_does_not_trace_is_refused(env):
    with pytest.raises(InputError, match="cannot be traced"):
        VectorEnv(env(), {})


def test_a_range_needs_a_parameter_of_that_name():
    with pytest.raises(InputError, match="did you mean 'pay'"):
        VectorEnv(Busy(), {"pai": (0, 1)})
