import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from tests.envs.suites.playing import KEY, assert_cut_only_at, short_training

pytestmark = pytest.mark.extras
CLASSIC = "craftax/Craftax-Classic-Symbolic-v1"
SMALL = {"map_size": [16, 16]}


@pytest.fixture(scope="module")
def trained():
    return short_training(CLASSIC, 3, env_options=SMALL, reset_pool=3)


def test_it_trains_from_a_pool_of_starts(trained):
    rollout, state = trained
    assert state.actors.envs.state.map.shape == (4, 16, 16)
    assert_cut_only_at(rollout, 3)
    assert 1 < len(np.unique(rollout.obs[1:][rollout.episode_start[1:]], axis=0)) <= 3


def test_only_death_terminates_and_parameters_vary(trained):
    env = jaxpg.make_env(CLASSIC, {}, SMALL)
    assert env.time_limit == 10_000
    start = jax.tree.map(lambda leaf: leaf[0], trained[1].actors.envs.state)

    @jax.jit
    def wait(health, day_length):
        state = start.replace(timestep=jnp.int32(10_050), player_health=health)
        return env.step(KEY, state, jnp.int32(0), {"day_length": day_length})

    assert not wait(9, 300).terminated
    assert wait(0, 300).terminated
    assert wait(9, 300).state.light_level != wait(9, 500).state.light_level


@pytest.mark.parametrize(
    ("name", "params", "options", "told"),
    [
        ("craftax/Craftax-Classic", {}, {}, "did you mean"),
        (CLASSIC, {"max_timesteps": 5}, {}, "unknown environment parameter"),
        (CLASSIC, {}, {"map_sise": 5}, "map_size"),
    ],
)
def test_bad_input_is_refused(name, params, options, told):
    with pytest.raises(jaxpg.InputError, match=told):
        jaxpg.make_env(name, params, options)
