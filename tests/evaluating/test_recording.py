"""`record`: every step of whole episodes, against what the environments are known to do."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from tests.agents.tables import Nim, Squad
from tests.evaluating.plants import TINY, HostUneven, Uneven, Wage


def recorded(tmp_path, subject, **arguments):
    returns = jaxpg.evaluate(subject, record=tmp_path / "a.npz", **arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]
    return dict(np.load(tmp_path / "a.npz")), returns


@pytest.mark.parametrize("env", [Uneven, HostUneven])
def test_a_policy_with_memory_frames_and_held_actions(env, tmp_path):
    config = TINY.replace(memory="gru", memory_size=4, frame_stack=3, action_repeat=2, log_info={"t": "last"})
    trainer = jaxpg.make_trainer(config, env)
    state = trainer.init(jax.random.key(0))
    policy = trainer.policy(state._replace(params=jax.tree.map(lambda leaf: 3 * leaf, state.params)))
    steps, returns = recorded(tmp_path, policy, episodes=37)
    np.testing.assert_allclose(returns, jaxpg.evaluate(policy, episodes=37), 1e-5)
    assert (np.diff(steps["episode"]) >= 0).all() and set(steps["episode"]) == set(range(37))
    np.testing.assert_allclose(np.bincount(steps["episode"], steps["reward"]), returns, 1e-5)
    t, length = steps["obs"].T
    after = np.minimum(t + 2, np.minimum(length, 7))
    np.testing.assert_array_equal(steps["next_obs"].T, [after, length])
    np.testing.assert_array_equal(steps["info.t"], after)
    np.testing.assert_allclose(steps["info.spent"], steps["action"][:, 0] * (after - t), 1e-6)
    np.testing.assert_array_equal(steps["terminated"], after == length)
    np.testing.assert_array_equal(steps["truncated"], (after == 7) & (length > 7))
    carry = policy.initial_carry()
    for obs, action in zip(steps["obs"][:30], steps["action"], strict=False):
        carry, again = policy.step(carry, obs, obs[0] == 0)
        np.testing.assert_allclose(again, action, 1e-5)


def test_entries_of_observations_and_of_the_info_keep_their_names_and_shapes(tmp_path):
    steps, _ = recorded(tmp_path, lambda obs: 1, env=Wage, episodes=2)
    assert steps["obs.t"].tolist() == [0, 1, 2, 3] * 2 and steps["obs.own.luck"].shape == (8,)
    assert steps["info.pair"].shape == (8, 2) and steps["info.t"].dtype == np.int32


def test_a_team_has_an_axis_of_agents_and_a_game_its_player(tmp_path):
    team = Squad()
    steps, returns = recorded(tmp_path, lambda obs: team.action_space.zero(), env=team, episodes=5)
    assert steps["action"].shape[1] == steps["alive"].shape[1] == team.num_agents and not steps["alive"].all()
    np.testing.assert_allclose(np.bincount(steps["episode"], steps["reward"].mean(1)), returns, 1e-6)
    steps, returns = recorded(tmp_path, lambda obs: 0, env=Nim(), episodes=6)
    ours = steps["reward"][np.arange(len(steps["episode"])), steps["episode"] % 2]
    np.testing.assert_array_equal(np.bincount(steps["episode"], ours), returns)
    assert (steps["action"][steps["player"] == steps["episode"] % 2] == 0).all()


class Camera(Wage):
    def observe(self, state):
        return jnp.full(5000, state[0])


def test_memory_does_not_grow_with_the_episodes(tmp_path):
    peaks = []
    for episodes in (32, 32, 320):
        tracemalloc.start()
        jaxpg.evaluate(lambda obs: jnp.int32(0), env=Camera, episodes=episodes, record=tmp_path / "a.npz")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1] < (tmp_path / "a.npz").stat().st_size


def test_a_failure_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a.npz").write_text("earlier")
    for rule in (lambda obs: 1 // int(obs["t"] < 2), lambda obs: 7):
        with pytest.raises(jaxpg.InputError, match="the function"):
            jaxpg.evaluate(rule, env=Wage, record=tmp_path / "a.npz")
        assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
