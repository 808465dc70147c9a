"""`jaxpg.rollout`, against environments whose every step is known."""

import runpy
from pathlib import Path
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.experience import collector
from tests.probes import Busy, Constant, Cue, assert_close, assert_same, on_host

KEY = jax.random.key(0)


class Line(jaxpg.Environment):
    """x ← x + gain · action, which pays −x². It starts in [1, 2), ends below 0, and is cut after 4 steps."""

    action_space, time_limit, params = jaxpg.Box.between(-9, 9, ()), 4, {"gain": 1.0}

    def reset(self, key, varied):
        x = jax.random.uniform(key, minval=1, maxval=2)
        return x[None], x

    def step(self, key, x, action, varied):
        x = x + (self.params | varied)["gain"] * action
        return jaxpg.Transition(x[None], x, -(x**2), x < 0, info={"moved": action, "at": {"x": x}})


def steady(speed):
    return lambda obs, key: (jnp.full(len(obs), speed), {})


def test_time_limits_resets_and_final_observations():
    _, steps = on_host(jaxpg.rollout(Line(), steady(0.5), KEY, 3, 9))
    assert_same(steps.time, np.arange(9)[:, None].repeat(3, 1) % 4)
    assert_same((steps.episode_start, steps.truncated), (steps.time == 0, steps.time == 3))
    assert not steps.terminated.any()
    assert_close(steps.next_obs, steps.obs + 0.5)
    starts = steps.obs[steps.episode_start]
    assert len(np.unique(starts)) == 9 and ((starts >= 1) & (starts < 2)).all()
    assert_close(steps.episode_return[4:8], steps.reward[4:8].cumsum(0))
    assert_close((steps.info["moved"], steps.info["at.x"]), (steps.action, steps.next_obs[..., 0]))


def test_a_termination_shows_the_observation_that_ended_it():
    _, steps = on_host(jaxpg.rollout(Line(), steady(-2.0), KEY, 2, 3))
    assert steps.terminated.all() and not steps.truncated.any()
    assert (steps.next_obs < 0).all() and (steps.obs >= 1).all()


def test_a_rollout_goes_on_from_the_last_one():
    state, first = jaxpg.rollout(Line(), steady(0.5), KEY, jaxpg.reset(Line(), KEY, 2), 3)
    assert_same(state.obs, first.next_obs[-1])
    _, second = jaxpg.rollout(Line(), steady(0.5), jax.random.key(1), state, 2)
    assert_same((second.obs[0], second.time[:, 0]), (state.obs, np.array([3, 0])))
    assert_close(second.episode_return[0], first.reward.sum(0) + second.reward[0])


def test_it_is_the_same_under_jit_and_vmap_and_reuses_no_key():
    def play(key):
        return jaxpg.rollout("CartPole-v1", lambda o, k: (jax.random.randint(k, (3,), 0, 2), o), key, 3, 30)[
            1
        ]

    keys = jax.random.split(KEY)
    with jax.debug_key_reuse(True):
        jax.jit(lambda key: jaxpg.rollout(Line(), steady(1.0), key, 2, 3)).trace(KEY)
    both = jax.jit(jax.vmap(play))(keys)
    assert_close(jax.tree.map(lambda leaf: leaf[1], both), play(keys[1]))
    assert_same(both.extras, both.obs)
    assert both.terminated.any() and (both.action[0] != both.action[1]).any()


def test_its_gradient_is_that_of_the_closed_form():
    """With the action k·x, the state after t steps is x₀ (1 + gain · k)ᵗ. A reset cuts the dependence."""
    starts = jnp.array([[1.0], [2.0]]), jnp.array([1.0, 2.0])

    def played(k, gain):
        state = jaxpg.reset(Line(), KEY, 2, varied={"gain": gain})
        return jaxpg.rollout(Line(), lambda x, _: (k * x[:, 0], {}), KEY, state, 6, starts=starts)[
            1
        ].reward.sum()

    def closed_form(k, gain):
        return -5 * ((1 + gain * k) ** (2 * jnp.array([1, 2, 3, 4, 1, 2]))).sum()

    assert_close(*(jax.jit(jax.value_and_grad(f, (0, 1)))(-0.3, 0.5) for f in (played, closed_form)))


@pytest.mark.parametrize("shape", [(3,), (10, 3)])
@pytest.mark.parametrize("as_keys", [False, True])
def test_every_episode_begins_at_its_given_start(shape, as_keys):
    keys = jax.random.split(KEY, shape)
    obs, states = jax.vmap(lambda key: Line().reset(key, {}))(keys.ravel())
    obs, states = obs.reshape(*shape, 1), states.reshape(shape)
    speeds = jnp.array([0.1, -0.7, -3])
    _, steps = on_host(
        jaxpg.rollout(Line(), lambda *_: (speeds, {}), KEY, 3, 10, starts=keys if as_keys else (obs, states))
    )
    assert len(set(steps.episode_start.sum(0))) == 3
    assert_close(steps.obs[steps.episode_start], np.broadcast_to(obs, (10, 3, 1))[steps.episode_start])


def test_a_policy_with_memory_remembers_the_cue():
    def policy(carry, obs, episode_start, key):
        carry = jnp.where(episode_start, obs[:, 0] > 0, carry)
        return carry, carry.astype(int), {}

    state = jaxpg.reset(Cue(2), KEY, 8, carry=jnp.zeros(8, bool))
    state, first = jaxpg.rollout(Cue(2), policy, KEY, state, 4)
    _, second = jaxpg.rollout(Cue(2), policy, KEY, state, 2)
    assert (first.reward[2] == 1).all() and (second.reward[1] == 1).all()


def test_dictionary_observations_and_masks_reach_the_policy():
    env = Busy()

    def policy(obs, key):
        return jax.vmap(env.action_space.random)(jax.random.split(key, 4), obs), {}

    _, steps = on_host(jaxpg.rollout(env, policy, KEY, 4, 12))
    assert steps.obs["image"].shape == steps.next_obs["image"].shape == (12, 4, 4, 4, 1)
    assert np.take_along_axis(steps.obs["action_mask"], steps.action + np.array([0, 2]), -1).all()


def test_on_the_host_it_plays_as_a_plain_loop_does():
    state = jaxpg.reset("gym/CartPole-v1", KEY, 2)
    state, steps = jaxpg.rollout("gym/CartPole-v1", steady(1), KEY, state, 25)
    state.close()
    env = gymnasium.make("CartPole-v1").unwrapped
    for time, column in np.ndindex(25, 2):
        env.reset()
        env.state = np.float64(steps.obs[time, column])
        obs, reward, terminated, *_ = env.step(1)
        assert_close((steps.next_obs[time, column], steps.reward[time, column]), (obs, reward))
        assert steps.terminated[time, column] == terminated
    assert steps.terminated.sum() >= 4
    assert_same(steps.episode_start[1:], steps.terminated[:-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": lambda obs, key: obs[:, 0]}, r"must return \(action, extras\)"),
        ({"policy": lambda obs, key: (obs, {})}, r"shape \(2, 1\), but the environments take \(2,\)"),
        ({"starts": jax.random.split(KEY, 5)}, r"batch shape \(5,\); give \(2,\), or \(3, 2\)"),
        ({"length": 0}, "length must be at least 1"),
        ({"env": "gym/CartPole-v1", "starts": jax.random.split(KEY)}, "starts cannot go with"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.rollout(
            **{"env": Line(), "policy": steady(0.5), "key": KEY, "state": 2, "length": 3} | arguments
        )


def test_an_environment_on_the_host_is_refused_under_jit():
    with pytest.raises(jaxpg.InputError, match="steps on the host"):
        jax.jit(lambda key: jaxpg.rollout("gym/CartPole-v1", steady(1), key, 2, 3)[1])(KEY)


def test_the_trainer_collects_by_the_same_function():
    assert collector.rollout is jaxpg.rollout
    trainer = jaxpg.make_trainer(jaxpg.Config(), Constant())
    with mock.patch.object(collector, "rollout", wraps=jaxpg.rollout) as rollout:
        jax.eval_shape(lambda: trainer.collect(trainer.init(KEY)))
    rollout.assert_called()


@pytest.mark.slow
def test_the_example_without_a_trainer_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "ppo_without_trainer.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 300
