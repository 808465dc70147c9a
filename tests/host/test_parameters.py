"""Parameters of environments on the host: fixed, drawn, swept and scheduled, and those that are refused."""

import contextlib
import functools
import logging

import gymnasium
import jax
import numpy as np
import pytest

import jaxpg
from jaxpg.envs.player import Deal, Player
from jaxpg.store.folder import RunFolder
from jaxpg.training.task import make_task
from tests.host.gym_probes import Dial, corridor, dial

TINY = jaxpg.Config(num_envs=4, rollout_length=6, minibatches=1, hidden_sizes=[4], normalize_reward=False)
PAY, WEIGHT, OFFSET, START = range(4)


def played(source, steps=8, **settings):
    """The observations of random play, `[time, env, ...]`, from the draws that a trainer starts with."""
    config = TINY.replace(**settings)
    task = make_task(config, jaxpg.make_env(source, config.env_params))
    episodes, seen = task.open(4), []
    with contextlib.closing(episodes.pool):
        episodes.varied = jax.device_get(task.draw_varied(jax.random.split(jax.random.key(0), 4)))
        episodes.begin(np.arange(4))
        for _ in range(steps):
            seen.append(episodes.obs)
            episodes.step(np.zeros((4, *task.env.action_space.zero().shape), int))
    return np.stack(seen)


@pytest.mark.parametrize("source", [Dial, dial, lambda: dial(), functools.partial(dial, pay=7.0)])
def test_arguments_and_attributes_are_set_and_what_a_constructor_works_out_follows(source):
    seen = played(source, env_params={"pay": 2.5, "mass": 3, "offset": 0.25})
    np.testing.assert_array_equal(seen[..., :START], np.broadcast_to([2.5, 30, 0.25], (8, 4, 3)))
    assert (Dial().pay, Dial().weight, Dial().offset) == (1, 10, 0) and "mass" not in vars(Dial)


def test_a_built_environment_takes_attributes_and_is_left_as_it_was():
    env = dial(pay=4.0)
    seen = played(env, env_params={"pay": 2}, env_ranges={"offset": (1, 2)})
    assert (seen[..., PAY] == 2).all() and len(set(seen[0, :, OFFSET])) == 4
    assert (env.unwrapped.pay, env.unwrapped.offset) == (4, 0)


@pytest.mark.parametrize(
    ("name", "params", "by_hand"),
    [
        ("Pendulum-v1", {"g": 3.7, "l": 2}, {"g": 3.7, "l": 2}),
        ("CartPole-v1", {"length": 2, "gravity": 3}, {"length": 2, "polemass_length": 0.2, "gravity": 3}),
        ("CartPole-v1", {"masscart": 3}, {"masscart": 3, "total_mass": 3.1}),
    ],
)
def test_an_id_plays_as_one_that_is_changed_by_hand(name, params, by_hand):
    env = gymnasium.make(name)
    vars(env.unwrapped).update(by_hand)
    action = np.zeros(env.action_space.shape, env.action_space.dtype)[()]
    expected = [env.reset(seed=1)[0], *(env.step(action)[0] for _ in range(5))]
    np.testing.assert_array_equal(played(f"gym/{name}", 6, env_params=params)[:, 1], expected)


def test_a_fixed_value_sets_the_actions_bounds():
    assert jaxpg.make_env("gym/Pendulum-v1", {"max_torque": 4}).action_space == jaxpg.Box.between(-4, 4, (1,))


@pytest.mark.parametrize("redraws", [False, True])
def test_draws_are_each_environments_own_whatever_the_workers(redraws):
    ranges = {"pay": (1, 2), "mass": "log:1:100", "offset": (-1, 0)}
    seen = played(dial, env_ranges=ranges, redraw_ranges=redraws, env_workers=1)
    np.testing.assert_array_equal(seen[0::2], seen[1::2])  # an episode has two steps
    for column, (low, high) in {PAY: (1, 2), WEIGHT: (10, 1000), OFFSET: (-1, 0)}.items():
        values = seen[..., column]
        assert len(np.unique(values)) == (16 if redraws else 4) and low <= values.min() < values.max() <= high
    assert len(np.unique(seen[..., START])) == 16
    if redraws:
        np.testing.assert_array_equal(
            played(dial, env_ranges=ranges, redraw_ranges=True, env_workers=2), seen
        )


def test_an_attribute_that_no_constructor_reads_is_redrawn_in_the_same_environment():
    seen = played(dial, env_ranges={"offset": (1, 2)}, redraw_ranges=True)
    np.testing.assert_array_equal(seen[..., START], played(dial)[..., START])


def test_every_variant_is_evaluated_from_the_same_starts():
    def starts(**settings):
        config = TINY.replace(**settings)
        with contextlib.closing(make_task(config, jaxpg.make_env(dial, config.env_params))) as task:
            player = Player(task, lambda weights, carry, envs, keys: (carry, np.zeros(4, int)))
            first, again = (next(player.watch(Deal(jax.random.key(3), np.arange(4))))[1].obs for _ in "12")
        np.testing.assert_array_equal(first, again)
        return first

    usual, drawn = starts(), starts(env_ranges={"mass": (2, 3)})
    for variant in (
        drawn,
        starts(env_params={"pay": 3}),
        starts(env_ranges={"pay": (2, 3)}, redraw_ranges=True),
    ):
        np.testing.assert_array_equal(variant[:, START], usual[:, START])
        assert (variant != usual).any(1).all()
    assert len(set(drawn[:, WEIGHT])) == 4


def test_the_unroll_takes_a_value_for_each_environment():
    state = jaxpg.reset(dial, jax.random.key(0), 2, varied={"mass": np.array([2.0, 5.0]), "pay": 0.5})
    np.testing.assert_array_equal(state.obs[:, :OFFSET], [[0.5, 20], [0.5, 50]])


@pytest.mark.slow
def test_a_run_sweeps_schedules_evaluates_and_resumes(tmp_path):
    config = TINY.replace(
        env="tests.host.gym_probes:dial",
        sweep={"env_params.pay": [1.5, 3]},
        schedules={"env_params.offset": [0, 8]},
        env_ranges={"mass": (1, 2)},
        log_info={"weight": "last"},
        total_steps=96,
        log_every=24,
        eval_episodes=4,
    )
    summary = jaxpg.train(config, tmp_path)
    assert [member["eval_return"] for member in summary["members"]] == [2 * (1.5 + 8), 2 * (3 + 8)]
    rows = [row for row in RunFolder(tmp_path).rows() if row["member"] == 1]
    # An episode that began in the iteration before keeps that one's value: one of three here.
    np.testing.assert_allclose(
        [row["episode_return"] for row in rows], 2 * (3 + np.array([0, 4, 10, 16]) / 3)
    )
    changed = jaxpg.evaluate(tmp_path, 0, env_params={"pay": 5, "mass": 7}, metric=["return", "info/weight"])
    assert set(changed["return"]) == {2 * (5 + 8)} and set(changed["info/weight"]) == {70}
    jaxpg.resume(tmp_path, total_steps=120)
    weights = [row["info/weight"] for row in RunFolder(tmp_path).rows() if row["member"] == 1]
    assert len(weights) == 5 and np.allclose(weights, weights[0]) and 10 < weights[0] < 20


def test_a_reward_that_play_does_not_reach_is_kept_with_a_warning(caplog):
    with caplog.at_level(logging.WARNING, "jaxpg"):
        assert jaxpg.make_env(dial, {"jackpot": 5}).params["jackpot"] == 5
    assert "the same with jackpot at 5" in caplog.text


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("gym/CartPole-v1", {"env_params": {"lenght": 1}}, "did you mean 'length'"),
        ("gym/CartPole-v1", {"env_ranges": {"gravty": (1, 2)}}, "did you mean 'gravity'"),
        ("gym/CartPole-v1", {"env_params": {"screen_width": 600}}, "screen_width has no effect"),
        ("gym/CartPole-v1", {"env_params": {"gravity": "low"}}, "gravity must be like 9.8"),
        ("gym/Pendulum-v1", {"env_ranges": {"max_torque": (1, 4)}}, "whose bounds are widest"),
        (dial, {"env_params": {"unused": 2}}, "unused has no effect"),
        (dial, {"sweep": {"env_params.unused": [1, 2]}}, "unused has no effect"),
        (dial, {"env_ranges": {"start": (1, 2)}}, "start has no effect: the reset .* overwrites it"),
        (dial, {"env_ranges": {"wind": (1, 2)}}, "wind has no effect unless windy is true"),
        (dial, {"env_ranges": {"windy": (0, 1)}}, "only numbers can vary"),
        (dial, {"env_ranges": {"padding": (0, 2)}}, "padding = 2 .* observations of another shape"),
        (dial, {"env_ranges": {"pay": (-1, 1)}}, "with pay = -1.0: .* nobody pays to work"),
        (dial, {"env_params": {"pay": 2}, "env_ranges": {"pay": (1, 2)}}, "env_ranges draws it"),
        (corridor, {"env_ranges": {"limit": (4, 8)}}, "limit sets the time limit"),
        (dial(), {"env_params": {"mass": 2}}, "worked out from mass would not follow"),
        (dial(), {"env_ranges": {"padding": (0, 1)}}, "worked out from padding would not follow"),
    ],
)
def test_a_parameter_that_cannot_work_is_refused_by_name(source, settings, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.make_trainer(TINY.replace(**settings), source)
