"""What jaxpg reads from each kind of pool, against the rules of an environment whose values are known."""

import contextlib
import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxpg
from jaxpg.training.task import make_task
from tests.host.gym_probes import Corridor, Echo, corridor, cue
from tests.probes import stepped

TINY = jaxpg.Config(num_envs=3, rollout_length=16, minibatches=1, hidden_sizes=[4], normalize_reward=False)
INFO = {"cost": "sum", "nested.time": "mean", "won": "last"}
LIMIT = {"max_steps_in_episode": 5}


def vector(mode, make=corridor):
    return SyncVectorEnv([make] * 3, autoreset_mode=mode)


SOURCES = {"copies": corridor} | {mode.name: functools.partial(vector, mode) for mode in AutoresetMode}


def opened(config, source):
    episodes = make_task(config, jaxpg.make_env(source, config.env_params)).open(config.num_envs)
    episodes.begin(np.arange(config.num_envs))
    return episodes


@pytest.mark.parametrize("kind", SOURCES)
def test_ends_bootstraps_and_totals_are_right_under_every_way_to_reset(kind):
    trainer = jaxpg.make_trainer(TINY.replace(log_info=INFO, gamma=0.5, gae_lambda=1), SOURCES[kind])
    state, idle_steps = trainer.init(jax.random.key(0)), 0
    for _ in range(2):  # episodes run on from one rollout into the next
        state, rollout, tally = trainer.collect(state)
        batch = jax.device_get(trainer.estimate(state, rollout)[1])
        rollout, used = batch.rollout, np.asarray(rollout.played)
        length, time = np.moveaxis(rollout.obs, -1, 0)
        ended = (time + 1 == np.minimum(length, 4)) & used
        final = np.stack([length, time + 1], -1).reshape(-1, 2)
        final_value = stepped(
            trainer.setup.agent, state.params, state.obs_moments, (), final, np.zeros(len(final), bool)
        )[2]

        np.testing.assert_array_equal(rollout.time[used], time[used])
        np.testing.assert_array_equal(rollout.reward[used], time[used] + 1)
        np.testing.assert_array_equal(rollout.terminated[used], (time + 1 == length)[used])
        np.testing.assert_array_equal(rollout.truncated[used], (time == 3)[used])
        goes_on = used & ~rollout.terminated
        expected = np.where(goes_on, final_value.reshape(time.shape), 0)
        np.testing.assert_allclose(rollout.next_value[goes_on], expected[goes_on], atol=1e-6)
        np.testing.assert_allclose(batch.target[ended], (time + 1 + 0.5 * expected)[ended], atol=1e-5)
        assert (ended & goes_on).any() and (ended & ~goes_on).any()

        steps = time[ended] + 1
        assert (tally.sums["episodes"], tally.sums["length_sum"]) == (len(steps), steps.sum())
        assert tally.sums["return_sum"] == (steps * (steps + 1) / 2).sum() == tally.sums["info/cost"] / 2
        assert tally.sums["info/nested.time"] == ((steps + 1) / 2).sum()
        assert tally.sums["info/won"] == rollout.terminated[used].sum() < tally.sums["episodes"]
        assert tally.sums["episodes_with/info/won"] == tally.sums["info/won"]
        if kind == "NEXT_STEP":
            np.testing.assert_array_equal(~used[1:], ended[:-1])
        idle_steps += (~used).sum()
    assert (idle_steps > 0) == (kind == "NEXT_STEP")


@pytest.mark.parametrize("kind", ["copies", "NEXT_STEP"])
@pytest.mark.slow
def test_whole_episodes_are_played_out_and_none_is_begun_late(kind):
    config = jaxpg.Config(algo="reinforce", num_envs=3, rollout_length=2, hidden_sizes=[4])
    trainer = jaxpg.make_trainer(config, SOURCES[kind])
    state = trainer.init(jax.random.key(1))
    for _ in range(4):
        state, rollout, tally = jax.device_get(trainer.collect(state))
        length, time = np.moveaxis(rollout.obs, -1, 0)
        begun = rollout.used & (time == 0)
        assert begun[0].all() and not begun[2:].any()
        assert rollout.used.sum() == np.minimum(length, 4)[begun].sum() == tally.sums["length_sum"]
        assert tally.sums["episodes"] == begun.sum()


@pytest.mark.slow
def test_the_dummy_step_of_a_reset_is_harmless_where_a_final_observation_has_no_legal_action():
    config = TINY.replace(memory="gru", memory_size=4, frame_stack=2, epochs=1)
    trainer = jaxpg.make_trainer(config, vector(AutoresetMode.NEXT_STEP, cue))
    state, metrics = trainer.train(trainer.init(jax.random.key(0)), 2)
    assert state.fault.kind == 0 and (metrics.episode_length == 3).all()
    np.testing.assert_allclose(metrics.approx_kl, 0, atol=1e-6)  # every first ratio is 1


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 6), st.sampled_from([-1, 2, 3]))
def test_repeats_stacks_limits_and_divergence_are_those_of_plain_python(repeat, depth, limit, nan_at):
    config = TINY.replace(
        action_repeat=repeat,
        frame_stack=depth,
        on_divergence="reset",
        env_params={"max_steps_in_episode": limit},
    )
    episodes = opened(config, functools.partial(Corridor, nan_at=nan_at))
    seen = [(episodes.obs, episodes.step(np.full(3, 3))) for _ in range(12)]
    for row in range(3):
        env = Corridor(nan_at=nan_at)
        frames = [env.reset(seed=row)[0].copy()] * depth
        for obs, outcome in seen:
            np.testing.assert_array_equal(obs[row], np.concatenate(frames[-depth:]))
            total = 0
            for _ in range(repeat):
                frame, reward, terminated, _, _ = env.step(3)
                total, truncated = total + reward, frame[1] >= limit
                if terminated or truncated:
                    break
            diverged = np.isnan(total)
            frames.append(frame * (not diverged))
            np.testing.assert_array_equal(outcome.final_obs[row], np.concatenate(frames[-depth:]))
            assert (outcome.reward[row], outcome.info["diverged"][row]) == (np.nan_to_num(total), diverged)
            assert outcome.terminated[row] == (terminated or diverged)
            assert terminated or outcome.truncated[row] == truncated
            if terminated or truncated or diverged:
                frames = [env.reset()[0].copy()] * depth


def test_workers_change_no_result():
    def play(workers):
        episodes = opened(TINY.replace(env_workers=workers, log_info=INFO), corridor)
        with contextlib.closing(episodes.pool):
            return [episodes.step(np.full(3, 4), np.array([step % 3 > 0, True, True])) for step in range(20)]

    np.testing.assert_equal(*(jax.tree.leaves(play(workers)) for workers in (1, 2)))


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
        spaces.MultiBinary(3),
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=-1)]),
        spaces.Box(0.1, 0.3, (2, 2), np.float64),
        spaces.Box(-2, 2, (2,), np.int16),
    ],
    ids=str,
)
def test_the_environment_gets_actions_of_its_own_space(space):
    make = functools.partial(Echo, space)
    for source in (make, functools.partial(vector, AutoresetMode.SAME_STEP, make)):
        task = make_task(TINY, jaxpg.make_env(source, LIMIT))
        agent = jaxpg.make_trainer(TINY.replace(env_params=LIMIT), source).setup.agent
        episodes, size = task.open(3), getattr(agent.action_space, "sizes", None)
        episodes.begin(np.arange(3))
        extreme = np.array(size) - 1 if size else np.full(np.prod(space.shape), 9.0)
        actions = agent.environment_action(jax.numpy.asarray([extreme, -extreme * (not size), extreme]))
        assert episodes.step(np.asarray(actions)).reward.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("space", "obs", "dtype"),
    [
        (spaces.Box(0, 255, (2,), np.uint8), np.array([0, 255], np.uint8), "uint8"),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([0.5, 300]), "float32"),
        (spaces.Box(0, 2**40, (1,), np.int64), np.array([2**35]), "float32"),
        (spaces.MultiDiscrete([400, 2]), [399, 1], "int32"),
    ],
)
def test_an_observation_keeps_its_values_and_bytes_stay_bytes(space, obs, dtype):
    episodes = opened(TINY.replace(env_params=LIMIT), Echo(spaces.Discrete(2), space, obs))
    assert episodes.obs.dtype == dtype
    np.testing.assert_array_equal(episodes.obs[0], obs)


def test_the_time_limit_comes_from_the_spec_and_can_be_raised():
    assert jaxpg.make_env("gym/MountainCar-v0").time_limit == 200
    assert jaxpg.make_env(gymnasium.make_vec("CartPole-v1", 2)).time_limit == 500
    episodes = opened(TINY.replace(env_params={"max_steps_in_episode": 203}), "gym/MountainCar-v0")
    assert [episodes.step(np.ones(3, int)).truncated[0] for _ in range(203)] == [False] * 202 + [True]


def test_named_wrappers_apply_and_a_mask_can_come_from_the_info():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    env = jaxpg.make_env(f"gym/{taxi}", options={"wrappers": "MaskFromInfo"})
    obs, info = gymnasium.make(taxi).reset(seed=0)
    first = opened(TINY, env).obs
    assert first["obs"][0] == obs and (first["action_mask"][0] == info["action_mask"]).all()
    assert env.obs_categories == {"obs": 500}


def test_a_changed_object_whose_copies_would_lose_the_change_is_refused():
    class Rebuilt(Corridor, gymnasium.utils.EzPickle):
        def __init__(self):
            Corridor.__init__(self)
            gymnasium.utils.EzPickle.__init__(self)

    env = Rebuilt()
    jaxpg.make_env(env, LIMIT)
    env.nan_at = 1
    with pytest.raises(jaxpg.InputError, match="was changed after it was built"):
        jaxpg.make_env(env, LIMIT)


SAME = SOURCES["SAME_STEP"]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("gym/CartPol-v1", {}, "did you mean 'CartPole-v1'"),
        ("gym/CartPole-v1", {"env_options": {"colour": 1}}, "cannot build gym/CartPole-v1: .*'colour'"),
        ("gym/CartPole-v1", {"env_options": {"wrappers": "os.system"}}, "unknown wrapper"),
        (SAME, {"env_params": {"gravity": 1}}, "give gravity to its constructor"),
        (SAME, {"env_ranges": {"gravity": (1, 2)}}, "give gravity to its constructor"),
        (corridor, {"env_params": LIMIT}, "truncates its own episodes at step 4"),
        (corridor, {"log_info": {"nested": "last"}}, "names 'nested', which is {'time': 1}"),
        (corridor, {"log_info": {"x*": "last"}}, "its numbers are cost, nested.time, won"),
        (corridor, {"reset_pool": 4}, "reset_pool cannot go with"),
        (corridor, {"log_info": {"text": "last"}}, "names 'text', which is 'no number', not one number"),
        (SAME, {"num_envs": 6}, "num_envs is 6, but .* is a vector of 3"),
        (SAME, {"action_repeat": 2}, "action_repeat cannot go with a vector"),
        (SAME, {"env_workers": 2}, "env_workers cannot go with"),
        (SAME(), {"num_seeds": 2}, "cannot share one vector environment"),
        (Echo(spaces.Discrete(2), spaces.Dict(mission=spaces.Text(9))), {}, "the Text space at mission"),
        (Echo(spaces.Dict(a=spaces.Text(2))), {}, "cannot act in a Text space"),
        ("CartPole-v1", {"env_workers": 2}, "env_workers has no effect"),
    ],
)
def test_what_cannot_work_is_refused_by_name(source, settings, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.make_trainer(TINY.replace(**settings), source)


def test_collecting_under_jit_is_refused():
    trainer = jaxpg.make_trainer(TINY, corridor)
    with pytest.raises(jaxpg.InputError, match="cannot be under jit"):
        jax.eval_shape(lambda key: trainer.step(trainer.init(key)), jax.random.key(0))
