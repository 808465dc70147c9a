"""The real packages: Box2D, MuJoCo, Atari and EnvPool."""

import contextlib
import os
import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from PIL import Image

import jaxpg
from jaxpg.cli.main import main
from jaxpg.training.task import make_task

pytestmark = pytest.mark.extras

TINY = {
    "num_envs": 2,
    "rollout_length": 8,
    "minibatches": 1,
    "epochs": 1,
    "total_steps": 32,
    "eval_episodes": 2,
}


@pytest.mark.parametrize(
    "env", ["gym/LunarLander-v3", "gym/Hopper-v5", "envpool/Hopper-v5", "gym/ALE/Pong-v5"]
)
def test_each_suite_passes_the_checker(env):
    assert main(["check-env", env, "--env-params", "max_steps_in_episode=60"]) == 0


def test_envpool_bootstraps_from_the_true_final_observation_and_takes_no_dummy_step():
    config = jaxpg.Config(env="envpool/CartPole-v1", num_envs=3, env_params={"max_steps_in_episode": 12})
    task, random = make_task(config, jaxpg.make_env(config.env, config.env_params)), np.random.default_rng(0)
    episodes, ends = task.open(3), np.zeros(2, int)
    episodes.begin(np.arange(3))
    for _ in range(100):
        obs, time = episodes.obs, episodes.time
        outcome = episodes.step(random.integers(2, size=3))
        # The position and the angle follow from the velocities of the step before, whatever the action.
        np.testing.assert_allclose(outcome.final_obs[:, ::2], obs[:, ::2] + 0.02 * obs[:, 1::2], atol=1e-6)
        np.testing.assert_array_equal(outcome.truncated, (time == 11) & ~outcome.terminated)
        np.testing.assert_array_equal(outcome.episode_return, time + 1)
        ended = outcome.terminated | outcome.truncated
        assert (np.abs(episodes.obs[ended]) <= 0.05).all()
        ends += outcome.terminated.sum(), outcome.truncated.sum()
    assert ends.all()


def test_envpool_repeats_a_run_on_any_number_of_threads_and_draws_it(tmp_path):
    config = jaxpg.Config(env="envpool/CartPole-v1", **TINY)
    for workers in (1, 2):
        summary = jaxpg.train(config.replace(env_workers=workers), tmp_path / str(workers))
    jax.tree.map(np.testing.assert_array_equal, *(jaxpg.load_policy(tmp_path / n).params for n in "12"))
    assert jaxpg.evaluate(tmp_path / "2").mean() == summary["members"][0]["eval_return"]
    assert jaxpg.render(tmp_path / "1", tmp_path / "replay.gif", max_steps=3).step == 3


def test_envpool_terminates_an_episode_that_fails_just_at_its_limit():
    def first_end(limit):
        episodes = make_task(
            jaxpg.Config(), jaxpg.make_env("envpool/CartPole-v1", {"max_steps_in_episode": limit})
        ).open(1)
        episodes.begin(np.arange(1))
        while not (outcome := episodes.step(np.ones(1, int))).ended[0]:
            pass
        return outcome.episode_return[0], outcome.terminated[0]

    length = first_end(500)[0]
    assert [first_end(int(length) - n) for n in (0, 1)] == [(length, True), (length - 1, False)]


def test_the_seed_reaches_a_built_envpool_which_keeps_its_settings():
    import envpool

    built = envpool.make_gymnasium("CartPole-v1", num_envs=3, max_episode_steps=7, render_mode="rgb_array")
    task, starts = make_task(jaxpg.Config(num_seeds=2), jaxpg.make_env(built)), []
    for seed in (1, 1, 9):
        (episodes := task.open(16)).begin(np.full(3, seed))
        starts.append(episodes.obs.tolist())
    assert starts[0] == starts[1] != starts[2] and (episodes.size, task.env.time_limit) == (3, 7)
    assert episodes.pool.render().ndim == 3


def test_ales_vector_environment_gives_the_games_score_and_has_its_own_limit():
    def make(**options):
        return gymnasium.make_vec("ale_py:ALE/Asterix-v5", 1, **options)

    assert jaxpg.make_env(make).time_limit == 27_000
    episodes = make_task(jaxpg.Config(), jaxpg.make_env(make(max_num_frames_per_episode=1200))).open(1)
    episodes.begin(np.arange(1))
    outcomes = [episodes.step(np.zeros(1, int)) for _ in range(300)]
    assert {outcome.reward[0] for outcome in outcomes} == {0, 50} and outcomes[-1].truncated[0]
    with pytest.raises(jaxpg.InputError, match="reward_clipping=False"):
        jaxpg.make_env(gymnasium.wrappers.vector.RecordEpisodeStatistics(make()))


def test_atari_has_the_standard_frames_as_bytes_and_the_standard_network():
    trainer = jaxpg.make_trainer(jaxpg.preset("gym/ALE/Pong-v5").replace(**TINY, env_workers=1))
    with contextlib.closing(trainer):
        state, rollout, _ = trainer.collect(trainer.init(jax.random.key(0)))
    assert (rollout.obs.shape, rollout.obs.dtype) == ((8, 2, 84, 84, 4), np.uint8)
    np.testing.assert_array_equal(rollout.obs[1:, ..., :3], rollout.obs[:-1, ..., 1:])
    torso = 8 * 8 * 4 * 32 + 32 + 4 * 4 * 32 * 64 + 64 + 3 * 3 * 64 * 64 + 64 + 7 * 7 * 64 * 512 + 512
    assert sum(leaf.size for leaf in jax.tree.leaves(state.params)) == torso + 513 * (6 + 1)


def test_a_worker_is_silent_about_the_ids_that_atari_registers_again(capfd):
    jaxpg.make_env("gym/ALE/Pong-v5").pool(2, workers=2).close()
    assert "Overriding" not in capfd.readouterr().err


def test_a_mujoco_object_is_copied_unless_it_was_changed():
    env = gymnasium.make("Hopper-v5")
    assert jaxpg.make_env(env).time_limit == 1000
    env.unwrapped.model.opt.gravity[2] = -1
    with pytest.raises(jaxpg.InputError, match="was changed after it was built"):
        jaxpg.make_env(env)


def test_mujoco_is_drawn_without_a_display(tmp_path):
    jaxpg.train(jaxpg.Config(env="gym/Hopper-v5", **TINY), tmp_path)
    variables = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "MUJOCO_GL")}
    command = [sys.executable, "-m", "jaxpg", "render", tmp_path, "--max-steps", "2"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if "needs OpenGL" in done.stderr:
        pytest.skip("there is no OpenGL here")
    assert done.returncode == 0, done.stderr
    with Image.open(tmp_path / "replay.gif") as gif:
        assert len(gif.getcolors()) > 50
