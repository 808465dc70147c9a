"""PettingZoo's parallel environments as teams, against a plain loop and the rules of a tiny one."""

import contextlib
import functools
import importlib

import jax
import numpy as np
import pytest
from PIL import Image

import jaxpg
from jaxpg.cli.main import main
from jaxpg.envs.check import check_env
from jaxpg.store.folder import RunFolder
from jaxpg.training.task import make_task
from tests.probes import stepped

pytestmark = pytest.mark.extras

PROBES, SPREAD, SEATS = "tests.host.zoo_probes", "mpe2.simple_spread_v4:parallel_env", 4
TINY = jaxpg.Config(
    env=f"{PROBES}:Relay",
    num_envs=3,
    rollout_length=12,
    minibatches=1,
    hidden_sizes=[4],
    normalize_reward=False,
)


@pytest.fixture
def probes():
    return importlib.import_module(PROBES)


@contextlib.contextmanager
def opened(config, source=None):
    env = jaxpg.make_env(source or config.env, config.env_params, config.env_options)
    episodes = make_task(config, env).open(config.num_envs)
    with contextlib.closing(episodes.pool):
        episodes.begin(np.arange(config.num_envs))
        yield episodes


def own(obs):
    return obs["observation"] if isinstance(obs, dict) else obs


@pytest.mark.parametrize(
    ("options", "workers"),
    [
        ({"mask": "obs"}, 1),
        ({"mask": "info", "curt": True}, 2),
        ({"mask": "undeclared"}, 1),
        ({"continuous": True}, 1),
    ],
)
def test_episodes_are_those_of_a_plain_loop(probes, options, workers):
    config = TINY.replace(
        env_options=options, env_workers=workers, critic_keys=["world_state"], agent_id=True
    )
    plain, ends = [probes.Relay(**options) for _ in range(3)], set()
    shown = [env.reset(seed=seed)[0] for seed, env in enumerate(plain)]
    with opened(config) as episodes:
        for step in range(15):
            obs, legal = episodes.obs, (step % 5 + 1 + np.arange(SEATS)) % 3
            actions = np.stack([legal[:, None] / 2 if "continuous" in options else legal] * 3)
            outcome = episodes.step(actions)
            for row, env in enumerate(plain):
                seats = {agent: probes.AGENTS.index(agent) for agent in env.agents}
                for agent, seat in seats.items():
                    np.testing.assert_array_equal(obs["observation"][row, seat], own(shown[row][agent]))
                    np.testing.assert_array_equal(obs["world_state"][row, seat], env.state())
                    assert obs["agent_id"][row, seat] == seat
                    if "mask" in options:
                        np.testing.assert_array_equal(obs["action_mask"][row, seat], env._legal(agent))
                shown[row], rewards, *_ = env.step(
                    {agent: actions[row, seat] for agent, seat in seats.items()}
                )
                paid = [rewards.get(agent, 0) if agent in seats else 0 for agent in probes.AGENTS]
                np.testing.assert_array_equal(outcome.reward[row], paid)
                flags = outcome.terminated[row], outcome.truncated[row]
                assert flags == ((False, False) if env.agents else (env.delay == 1, env.delay == 0))
                ends.add(flags)
                if not env.agents:
                    shown[row] = env.reset()[0]
    assert len(ends) == 3


@pytest.mark.parametrize("settings", [{"memory": "gru"}, {"algo": "reinforce"}])
def test_each_agent_has_its_own_start_end_bootstrap_and_memory(settings):
    config = TINY.replace(
        env_options={"mask": "info"}, gamma=0.5, log_info={"common.time": "last"}, **settings
    )
    trainer = jaxpg.make_trainer(config)
    state, rollout, tally = trainer.collect(trainer.init(jax.random.key(0)))
    batch = jax.device_get(trainer.estimate(state, rollout)[1])
    rollout, steps = batch.rollout, 12 if "memory" in settings else 15
    obs, used = rollout.obs["observation"][:steps], rollout.used[:steps]
    time, seat = rollout.time[:steps], np.arange(3 * SEATS) % SEATS
    delay = obs[..., 2].reshape(steps, 3, SEATS).max(2).repeat(SEATS, 1)
    first = np.choose(seat, [0, 0, 1 + delay, 9])
    last = np.choose(seat, [1 + delay, 2, 4, 9]) == time
    is_cut = last & ((seat == 1) | (seat == 2) & (delay == 0))

    np.testing.assert_array_equal(used, (first <= time) & (time <= np.choose(seat, [1 + delay, 2, 4, 9])))
    assert not rollout.used[steps:].any() and 0 < delay.mean() < 1
    expected = {
        "episode_start": time == first,
        "terminated": last & ~is_cut,
        "reward": 10 * seat + time + 1 + rollout.action[:steps],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(getattr(rollout, name)[:steps][used], values[used], name)
    np.testing.assert_array_equal((rollout.truncated & ~rollout.terminated)[:steps][used], is_cut[used])
    whole = steps // 5 * 5
    assert tally.sums["episodes"] == 3 * whole / 5 == tally.sums["info/common.time"] / 5
    assert tally.sums["return_sum"] == rollout.reward[:whole].sum() / SEATS
    if "memory" not in settings:
        return
    # Each agent alone, from a fresh memory at its own first step, up to the observation after its cut.
    agent, one = trainer.setup.agent, functools.partial(jax.tree.map, lambda leaf: np.asarray(leaf)[None])
    step = jax.jit(functools.partial(stepped, agent, state.params, state.obs_moments))
    for end, column in np.argwhere(is_cut):
        carry, own_steps = (
            agent.network.initial_carry(1),
            range(end - time[end, column] + int(first[end, column]), end + 1),
        )
        for at in own_steps:
            seen = {name: entry[at, column] for name, entry in rollout.obs.items()}
            carry, _, value = step(carry, one(seen), one(False))
            np.testing.assert_allclose(rollout.value[at, column], value[0], atol=1e-5)
        final = {
            "observation": seen["observation"] + np.float32([0, 1, 0]),
            "action_mask": np.ones(3, np.int8),
        }
        value = step(carry, one(final), one(False))[2]
        target = rollout.reward[end, column] + 0.5 * value[0]
        np.testing.assert_allclose(batch.target[end, column], target, rtol=1e-6)


def test_without_a_state_the_critic_sees_all_observations(probes):
    with opened(TINY.replace(critic_keys=["world_state"]), probes.Stateless()) as episodes:
        obs = episodes.obs
        assert episodes.task.obs_spec["world_state.observation"].shape == (3 * SEATS,)
    np.testing.assert_array_equal(obs["world_state.observation"][:, 3], obs["observation"].reshape(3, -1))


def test_stacks_and_repeats_begin_anew_for_an_agent_that_joins():
    with opened(TINY.replace(frame_stack=2, action_repeat=4, log_info={"seat": "last"})) as episodes:
        outcome = episodes.step(np.zeros((3, SEATS), int))
    delay = outcome.final_obs[:, 1, 2]
    np.testing.assert_array_equal(outcome.final_obs[:, 2], np.stack([0 * delay + 3, 1 + delay, delay] * 2, 1))
    np.testing.assert_array_equal(outcome.reward[:, 1], 11 + 12 * delay)
    np.testing.assert_array_equal(outcome.info["info/seat"], 1)


def test_a_run_is_evaluated_resumed_drawn_and_exported(probes, tmp_path):
    config = TINY.replace(
        env_options={"mask": "obs"},
        env_ranges={"pay": (1, 2)},
        redraw_ranges=True,
        critic_keys=["world_state"],
        memory="gru",
        total_steps=72,
        eval_episodes=8,
    )
    jaxpg.train(config, run := tmp_path / "run")
    assert jaxpg.resume(run, total_steps=108)["steps"] == 108
    assert jaxpg.evaluate(run).mean() == pytest.approx(RunFolder(run).summary()["members"][0]["eval_return"])

    policy, env, totals = jaxpg.load_policy(run), probes.Relay("obs", pay=0.5), {}
    for seed in range(6):
        (obs, _), memories, total = env.reset(seed=seed), {}, 0
        while env.agents:
            actions = {}
            for agent in env.agents:
                memories[agent], actions[agent] = policy.step(
                    memories.get(agent, policy.initial_carry()), obs[agent]
                )
            obs, rewards, *_ = env.step(actions)
            total += sum(rewards[agent] for agent in actions)
        totals[env.delay] = total / SEATS
    assert set(jaxpg.evaluate(run, env_params={"pay": 0.5})) == set(totals.values()) and len(totals) == 2

    assert main(["render", str(run), "--out", str(tmp_path / "team.gif")]) == 0
    with Image.open(tmp_path / "team.gif") as gif:
        assert gif.n_frames == 6
    assert main(["export", str(run), "--out", str(tmp_path / "team.onnx")]) == 0
    inputs = importlib.import_module("onnxruntime").InferenceSession(tmp_path / "team.onnx").get_inputs()
    names = " ".join(each.name for each in inputs)
    assert "action_mask" in names and "world_state" not in names


def test_the_unroll_plays_a_team():
    state, steps = jaxpg.rollout(
        TINY.env, lambda obs, key: (np.zeros((2, SEATS), int), {}), jax.random.key(0), 2, 3
    )
    state.close()
    np.testing.assert_array_equal(steps.reward[:, 0, 1], [11, 12, 13])


def test_the_checker_passes_a_sound_one_and_finds_shared_state(probes):
    assert check_env(jaxpg.make_env(probes.Relay("info", curt=True))) == []
    assert any("share anything" in finding.message for finding in check_env(jaxpg.make_env(probes.Sharing)))


def test_simple_spread_takes_parameters_and_is_copied_when_built():
    spread = importlib.import_module("mpe2.simple_spread_v4")
    plain = spread.parallel_env(local_ratio=0.25, max_cycles=4)
    plain.reset(seed=0)
    expected = [list(plain.step(dict.fromkeys(plain.agents, 1))[1].values()) for _ in range(4)]
    params = {"local_ratio": 0.25, "max_cycles": 4}
    for config, source in ((TINY.replace(env_params=params), SPREAD), (TINY, plain)):
        with opened(config, source) as episodes:
            outcomes = [episodes.step(np.ones((3, 3), int)) for _ in range(4)]
        np.testing.assert_array_equal([outcome.reward[0] for outcome in outcomes], expected)
        assert outcomes[-1].truncated.all() and episodes.task.env.time_limit == 4


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("mpe2.simple_spread_v4:env", {}, "is an AEC environment.*give its parallel_env"),
        ("mpe2.simple_adversary_v3:parallel_env", {}, "observations of adversary_0 are .* Pad them"),
        (f"{PROBES}:Unequal", {}, r"the actions of first are Discrete\(3\), and those of late are"),
        (f"{PROBES}:Unlisted", {}, "'late' .* is not in possible_agents"),
        (f"{PROBES}:Relay", {"mask": "info", "continuous": True}, "continuous actions cannot be masked"),
    ],
)
def test_what_cannot_be_a_team_is_refused_by_name(source, options, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.make_env(source, options=options)
