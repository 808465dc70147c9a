"""The previous action and reward as inputs: in training, in a loaded policy and in an export."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from tests.agents.tables import Nim, Squad
from tests.algorithms.test_imitation import Cue
from tests.evaluating.plants import TINY, HostUneven, Uneven
from tests.probes import BOX, MULTI

BOTH = TINY.replace(previous_action=True, previous_reward=True)


@pytest.mark.parametrize("env", [Uneven, HostUneven])
def test_a_rollout_shows_the_step_before_and_zeros_at_a_start(env):
    trainer = jaxpg.make_trainer(BOTH.replace(action_repeat=2, normalize_reward=False), env)
    _, rollout, _ = trainer.collect(trainer.init(jax.random.key(0)))
    later = ~rollout.episode_start[1:]
    assert later.any() and not later.all() and not rollout.obs["previous_reward"][0].any()
    np.testing.assert_allclose(rollout.obs["previous_reward"][1:], later * rollout.reward[:-1], 1e-6)
    taken = later[..., None] * rollout.action[:-1].clip(-1, 1)
    np.testing.assert_allclose(rollout.obs["previous_action"][1:], taken, atol=1e-6)


def test_each_agent_of_a_team_sees_its_own_and_a_game_is_refused():
    trainer = jaxpg.make_trainer(BOTH, Squad())
    _, rollout, _ = trainer.collect(trainer.init(jax.random.key(0)))
    later = ~rollout.episode_start[1:] & rollout.counts[1:]
    np.testing.assert_allclose(rollout.obs["previous_reward"][1:][later], rollout.reward[:-1][later])
    with pytest.raises(jaxpg.InputError, match="previous_action cannot go with a game"):
        jaxpg.make_trainer(BOTH, Nim())


def test_features_are_one_hot_choices_and_unit_reals():
    space = jaxpg.Dict(mode=jaxpg.Discrete(3, 5), parts=jaxpg.Tuple([MULTI, BOX]))
    action = {"mode": np.int32([6]), "parts": (np.int32([[1, 2]]), np.float32([[0.5, 10]]))}
    assert space.features(action).tolist() == [[0, 1, 0, 0, 1, 0, 0, 1, 0.5, -1]]


@pytest.mark.parametrize(
    "settings",
    [
        {"frame_stack": 2, "memory": "gru", "memory_size": 4},
        {"previous_action": False},
        {"previous_reward": False},
    ],
    ids=["both, with more memory", "the reward", "the action"],
)
def test_a_loaded_and_an_exported_policy_act_as_in_the_evaluation(settings, tmp_path):
    trainer = jaxpg.make_trainer(BOTH.replace(normalize_obs=False, **settings), Uneven)
    state = trainer.init(jax.random.key(0))
    run = jaxpg.save(
        trainer, state._replace(params=jax.tree.map(lambda x: 2 * x, state.params)), tmp_path / "run"
    )
    jaxpg.evaluate(run, env=Uneven, episodes=4, record=tmp_path / "a.npz")
    steps, policy = np.load(tmp_path / "a.npz"), jaxpg.load_policy(run)
    exported = jax.export.deserialize(bytearray(jaxpg.export(run, tmp_path / "a.jax").read_bytes()))
    carry, flat, reward = (
        policy.initial_carry(),
        jnp.zeros((1, exported.in_avals[0].shape[1])),
        np.float32(np.nan),
    )
    for obs, action, earned in zip(steps["obs"], steps["action"], steps["reward"], strict=True):
        given = {"reward": reward} if policy.takes_reward else {}
        carry, loaded = policy.step(carry, obs, obs[0] == 0, **given)
        flat, portable = exported.call(
            flat, obs[None], obs[:1] == 0, *(np.float32([r]) for r in given.values())
        )
        np.testing.assert_allclose([loaded, portable[0]], [action, action], 1e-5)
        reward = earned
    with pytest.raises(jaxpg.InputError, match="reward"):
        policy.step(carry, obs, **({} if policy.takes_reward else {"reward": 0}))


class TwoArms(jaxpg.Environment):
    """One of two arms pays, and only the rewards tell which."""

    action_space, time_limit = jaxpg.Discrete(2), 5

    def reset(self, key, varied):
        return jnp.zeros(1), jax.random.randint(key, (), 0, 2)

    def step(self, key, arm, action, varied):
        return jaxpg.Transition(jnp.zeros(1), arm, action == arm, False)


def test_with_both_a_policy_learns_to_stay_after_a_win_and_to_shift_after_a_loss():
    config = jaxpg.Config(
        total_steps=60_000, previous_action=True, previous_reward=True, gamma=0.5, devices=1
    )
    assert jaxpg.train(config, False, env=TwoArms)["members"][0]["eval_return"] > 4.3


@pytest.mark.extras
def test_an_onnx_model_takes_the_reward_and_keeps_a_mixed_action(tmp_path):
    import onnxruntime

    trainer = jaxpg.make_trainer(BOTH.replace(normalize_obs=False), Cue)
    state = trainer.init(jax.random.key(0))
    policy = trainer.policy(state._replace(params=jax.tree.map(lambda leaf: 3 * leaf, state.params)))
    session = onnxruntime.InferenceSession(jaxpg.export(policy, tmp_path / "a.onnx"))
    carry, flat = policy.initial_carry(2), np.zeros((2, session.get_inputs()[0].shape[1]), np.float32)
    for shown, secret, reward in np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32):
        carry, action = policy.step(carry, {"shown": shown, "secret": secret}, reward=reward)
        inputs = {
            "obs.shown": shown,
            "obs.secret": secret,
            "reward": reward,
            "episode_start": np.zeros(2, bool),
        }
        flat, side, volts = session.run(None, inputs | {"carry": flat})
        np.testing.assert_allclose([side, volts], [action["side"], action["volts"]], 1e-5)
