"""Whole runs in environments on the host: seeds, resuming, evaluation, replays, failures and signals."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from PIL import Image
from scipy import stats

import jaxpg
from jaxpg.cli.main import main
from jaxpg.runs.loop import Loop
from jaxpg.store.folder import RunFolder
from tests.host.gym_probes import Cue, corridor

PROBES = "tests.host.gym_probes"
TINY = jaxpg.Config(
    env=f"{PROBES}:corridor",
    num_envs=4,
    rollout_length=8,
    minibatches=1,
    hidden_sizes=[4],
    total_steps=256,
    log_every=64,
    eval_every=128,
    periodic_episodes=3,
    eval_episodes=6,
    log_info={"cost": "sum"},
)


def rows(folder, member=0):
    return [row | {"seconds": 0, "member": 0} for row in RunFolder(folder).rows() if row["member"] == member]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host") / "run"
    return folder, jaxpg.train(TINY.replace(num_seeds=2, seed=4), folder)


def test_a_member_is_the_run_of_its_seed_whatever_the_chunks_and_the_workers(run, tmp_path):
    jaxpg.train(TINY.replace(seed=5, env_workers=2), tmp_path, callbacks=[lambda row: None])
    assert rows(tmp_path) == rows(run[0], 1) != rows(run[0], 0)
    assert [row["step"] for row in rows(tmp_path)] == [64, 128, 192, 256]
    assert not workers_of(psutil.Process())


def test_evaluating_repeats_the_final_score_with_its_info(run):
    folder, summary = run
    returns = jaxpg.evaluate(folder, 1)
    assert set(returns) <= {1, 3, 6, 10} and len(set(returns)) > 1
    assert (
        returns.mean() == summary["members"][1]["eval_return"] == summary["members"][1]["eval_info/cost"] / 2
    )
    np.testing.assert_array_equal(jaxpg.evaluate(folder, 1, episodes=3), returns[:3])


def test_a_replay_has_the_environments_own_pictures_to_the_last(run, tmp_path):
    last = jaxpg.render(run[0], tmp_path / "replay.gif", seed=1)
    assert last.ended and last.total == last.step * (last.step + 1) / 2
    with Image.open(tmp_path / "replay.gif") as gif:
        gif.seek(last.step)
        assert gif.n_frames == last.step + 1 and gif.convert("L").getpixel((99, 99)) == 40 * last.step


def test_a_resumed_run_keeps_what_is_ours_and_says_that_episodes_start_afresh(run, tmp_path, capsys):
    config = TINY.replace(num_seeds=2, seed=4)
    jaxpg.train(config, tmp_path, callbacks=[lambda row: row["step"] >= 128])
    assert rows(tmp_path) == rows(run[0])[:2]
    assert jaxpg.resume(tmp_path, progress=True)["steps"] == 256
    assert "episodes start afresh" in capsys.readouterr().out
    rates = [[row["learning_rate"] for row in rows(folder)] for folder in (tmp_path, run[0])]
    assert rates[0] == rates[1]


@pytest.mark.slow
def test_a_vector_object_sets_num_envs_and_is_left_open(tmp_path):
    env = gymnasium.vector.SyncVectorEnv([corridor] * 4)
    settings = {name: value for name, value in TINY.given().items() if name not in ("env", "num_envs")}
    summary = jaxpg.train(jaxpg.Config(**settings), tmp_path, env=env)
    assert RunFolder(tmp_path).config().num_envs == 4 and not env.closed
    assert jaxpg.evaluate(tmp_path, env=env).mean() == summary["members"][0]["eval_return"]


@pytest.mark.parametrize(
    ("options", "workers", "message"),
    [
        ({}, 1, r"step raised ValueError: the motor burnt out \(.*gym_probes.py:\d+\)"),
        ({"spare": os.getpid()}, 2, "step raised ValueError: the motor burnt out"),
        ({"spare": os.getpid(), "dies": True}, 2, "a worker process of the environment died of SIGKILL"),
    ],
    ids=["here", "in a worker", "death"],
)
def test_a_failure_ends_the_run_with_its_own_message_and_a_whole_checkpoint(
    options, workers, message, tmp_path
):
    config = TINY.replace(
        env=f"{PROBES}:Failing",
        env_options=options,
        env_params={"max_steps_in_episode": 4},
        env_workers=workers,
        checkpoint_every=64,
        eval_every=0,
    )
    with pytest.raises(jaxpg.RunError, match=f"{message}.*; the last good checkpoint is at step 192"):
        jaxpg.train(config, tmp_path)
    assert jaxpg.load_policy(tmp_path).act(np.ones(2)) in (3, 4)
    assert not workers_of(psutil.Process())


def workers_of(process):
    return [child for child in process.children() if "spawn_main" in " ".join(child.cmdline())]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_to_the_whole_group_saves_and_leaves_no_process(number, tmp_path):
    script = tmp_path / "unguarded.py"  # a worker must not run it again
    script.write_text(
        "import sys, jaxpg.cli.main as cli\n"
        f"sys.argv[1:] = 'train --env {PROBES}:corridor --env-workers 2'.split()\n"
        "sys.argv += ['--total-steps', '1e9', '--log-every', '1']\n"
        f"sys.argv += ['--hidden-sizes', '4', '--out', {str(tmp_path / 'run')!r}]\n"
        "cli.program()\n"
    )
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with psutil.Popen(
        [sys.executable, script], env=variables, start_new_session=True, stderr=subprocess.PIPE
    ) as run:
        while not (log := tmp_path / "run" / "metrics.jsonl").exists() or not log.read_text():
            assert run.poll() is None
            time.sleep(0.1)
        children = run.children()
        assert workers_of(run)
        (os.kill if number == signal.SIGKILL else os.killpg)(run.pid, number)
        errors = run.communicate()[1].decode()
    deadline = time.monotonic() + 20
    while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    if number != signal.SIGKILL:
        assert run.returncode == 128 + number and "Stopped and saved" in errors and "Traceback" not in errors
        jaxpg.load_policy(tmp_path / "run")


@pytest.mark.slow
def test_memory_masks_and_nested_observations_learn_and_the_policy_takes_gymnasiums_own(tmp_path):
    config = jaxpg.Config(
        env=f"{PROBES}:cue", memory="gru", memory_size=8, hidden_sizes=[16], rollout_length=12, minibatches=2
    ).replace(total_steps=15_000, learning_rate=1e-2, eval_episodes=32, scale_bytes=True, backend="gpu")
    assert jaxpg.train(config, tmp_path)["members"][0]["eval_return"] == 1
    policy, env = jaxpg.load_policy(tmp_path), Cue()
    for seed in range(4):
        obs, carry = env.reset(seed=seed)[0], policy.initial_carry()
        for _ in range(3):
            carry, action = policy.step(carry, obs)
            obs, reward, *_ = env.step(int(action))
        assert reward == 1


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["a2c", "reinforce", "trpo", "examples.rnd:rnd", "examples.pqn:pqn"])
def test_every_algorithm_trains_on_the_host(algo, tmp_path):
    config = jaxpg.Config(env=TINY.env, algo=algo, num_envs=8, rollout_length=16, hidden_sizes=[4])
    summary = jaxpg.train(config.replace(total_steps=512, eval_episodes=4, eval_every=0), tmp_path)
    assert summary["finished"] and all(1 <= row["episode_return"] <= 10 for row in rows(tmp_path))


@pytest.mark.slow
def test_gymnasiums_cartpole_gives_gymnaxs_curves(tmp_path):
    seeds = 48  # they put the last bound at four standard errors
    config = jaxpg.Config(num_seeds=seeds, num_envs=16, total_steps=12_288, log_every=2048, eval_every=0)
    curves = []
    for index, env in enumerate(("CartPole-v1", "gym/CartPole-v1")):
        jaxpg.train(config.replace(env=env, eval_episodes=1), tmp_path / str(index))
        curves.append(
            [[row["episode_return"] for row in rows(tmp_path / str(index), m)] for m in range(seeds)]
        )
    ours, theirs = np.log(np.array(curves, float))  # NaN where a row counts no episode
    assert np.nanmean(theirs[:, -1] - theirs[:, 0]) > 0.5
    assert stats.ttest_ind(ours, theirs, nan_policy="omit").pvalue.min() > 0.002
    assert abs((np.nanmean(ours, 0) - np.nanmean(theirs, 0)).mean()) < 0.06


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("pass", "--log-info can name cost, nested.time, won"),
        (
            "def reset(self, seed=None): return super().reset()",
            "the same seed and actions gave another episode",
        ),
        ("def step(self, action): return super().step(action)[:4]", "step must return five values"),
        ("def step(self, action): return [1, 2, 3], 0, True, False, {}", "not an array of the shape (2,)"),
        ("def step(self, action): return self.obs, 1e999, True, False, {}", "reward is NaN or infinite"),
        (
            "def step(self, action): return self.obs - 9, 0, False, False, {}",
            "outside the declared space [0, 9]",
        ),
        ("def step(self, action): return 1 / 0", "ZeroDivisionError: division by zero"),
    ],
)
def test_check_env_names_the_fault(body, said, tmp_path, monkeypatch, capsys):
    module = f"checked_{tmp_path.name}"
    (tmp_path / f"{module}.py").write_text(
        f"from {PROBES} import Corridor\nclass Env(Corridor):\n    {body}\n"
    )
    monkeypatch.chdir(tmp_path)
    code = main(["check-env", f"{module}:Env", "--env-params", "max_steps_in_episode=9"])
    assert said in "".join(capsys.readouterr())
    assert code == (0 if "--log-info" in said or "outside" in said else 2)


def test_the_summary_names_gymnasiums_version(run):
    assert json.loads((run[0] / "summary.json").read_text())["versions"]["gymnasium"] == gymnasium.__version__


def test_the_update_is_traced_before_the_first_step(monkeypatch):
    traces, run = [], Loop.run
    monkeypatch.setattr(Loop, "run", lambda *inputs: (traces.append("the loop"), run(*inputs)))

    class Counted(jaxpg.PPO):
        def estimate(self, *inputs):
            traces.append("a trace")
            return super().estimate(*inputs)

    config = jaxpg.Config(
        env="gym/CartPole-v1", num_envs=2, rollout_length=8, total_steps=48, eval_episodes=1
    )
    jaxpg.train(config.replace(hidden_sizes=[4]), False, algorithm=Counted)
    assert traces[-2:] == ["a trace", "the loop"]
