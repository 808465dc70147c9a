"""`train`, `resume` and `eval`, as typed."""

import argparse
import json
import re

import jax
import numpy as np
import pytest
import tomli_w

import jaxpg
from jaxpg.cli import train
from jaxpg.cli.main import main
from jaxpg.store import layering
from jaxpg.store.folder import RunFolder
from tests.runs.tiny import ROOT, TINY, assert_same_run, config_file, quick, rows  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick")

FORMAT_2 = ROOT / "tests" / "data" / "format-2"


def resolved(*words):
    train.add_arguments(parser := argparse.ArgumentParser())
    return train.resolve(parser.parse_args(list(map(str, words))))


def run(*words):
    assert main(list(map(str, words))) == 0


def test_flags_win_over_the_file_and_the_file_over_the_preset(tmp_path, monkeypatch):
    preset = {"gamma": 0.1, "epochs": 1, "seed": 1, "env_params": {"a": 1, "b": 1}}
    monkeypatch.setattr(layering, "preset_settings", lambda env, algo, variant: preset)
    (file := tmp_path / "file.toml").write_text("epochs = 2\nseed = 2\nnormalize_obs = true")
    config = resolved("--config", file, "--seed", 3, "--no-normalize-obs", "--env-params", "b=3")
    assert (config.gamma, config.epochs, config.seed, config.normalize_obs) == (0.1, 2, 3, False)
    assert config.env_params == {"a": 1, "b": 3}
    assert resolved("--no-preset") == jaxpg.Config()


def test_a_wider_batch_raises_only_a_budget_that_was_not_given():
    wide = "--env", "CartPole-v1", "--num-envs", "4096", "--rollout-length", "32"
    assert resolved(*wide).total_steps == 100 * 4096 * 32
    assert jaxpg.Config(num_envs=4096, rollout_length=32).total_steps == 100 * 4096 * 32
    assert resolved(*wide, "--total-steps", "2e5").total_steps == 200_000
    assert resolved("--no-preset", "--num-envs", "8").total_steps == 1_000_000


def test_a_sweep_is_the_same_from_flags_and_from_toml(tmp_path):
    (file := tmp_path / "file.toml").write_text(
        'num_seeds = 2\nsweep_draws = 3\n[sweep]\nclip_eps = [0.1, 0.2]\nlearning_rate = "log:1e-4:1e-2"'
    )
    flags = [
        "--num-seeds",
        2,
        "--sweep-draws",
        3,
        "--sweep",
        "clip_eps=0.1,0.2",
        "learning-rate=log:1e-4:1e-2",
    ]
    assert resolved("--config", file) == resolved(*flags)
    assert resolved(*flags).num_members == 12
    fixed = resolved("--config", file, "--clip-eps", 0.3)
    assert fixed.clip_eps == 0.3 and list(fixed.sweep) == ["learning_rate"]


def test_init_from_brings_the_task_and_the_shape_of_the_policy():
    config = resolved("--init-from", FORMAT_2 / "normalized", "--algo", "a2c")
    assert (config.env, config.hidden_sizes, config.normalize_obs) == ("Pendulum-v1", (4,), True)
    assert resolved("--init-from", FORMAT_2 / "defaults").normalize_obs is False


def test_init_from_brings_the_member_s_own_task(tmp_path, caplog):
    swept = FORMAT_2 / "reinforce"
    assert resolved("--init-from", swept, "--init-member", 1).env_params["g"] == 12
    assert resolved("--init-from", swept, "--init-member", 1, "--env-params", "g=3").env_params["g"] == 3
    assert "g" not in resolved("--init-from", swept, "--init-member", 1, "--env-ranges", "g=1:2").env_params
    with pytest.raises(jaxpg.InputError, match="--init-member"):
        resolved("--init-from", swept)
    assert resolved("--init-from", FORMAT_2 / "pbt").init_member == 2 and "the winner" in caplog.text

    trainer = jaxpg.make_trainer(jaxpg.Config(env="Pendulum-v1", schedules={"env_params.g": [1, 30]}))
    shapes = jax.eval_shape(trainer.init, jax.random.key(0))
    state = jax.tree.map(lambda like: jax.numpy.zeros(like.shape, like.dtype), shapes)
    jaxpg.save(trainer, state._replace(hyper=trainer.hyper), tmp_path)
    assert resolved("--init-from", tmp_path).env_params == {"g": 30}


def test_init_from_brings_the_whole_task_less_what_is_given(tmp_path):
    task = {"env_ranges": {"g": (8, 12), "m": (1, 2)}, "bootstrap_time_limit": False, "stagger_starts": True}
    RunFolder(tmp_path).create(jaxpg.Config(env="Pendulum-v1", env_params={"l": 2.0}, **task), {})
    config = resolved("--init-from", tmp_path)
    assert {name: getattr(config, name) for name in task} == task and config.env_params == {"l": 2.0}
    config = resolved("--init-from", tmp_path, "--env-params", "g=9")
    assert (config.env_params, config.env_ranges) == ({"l": 2.0, "g": 9}, {"m": (1, 2)})
    assert resolved("--init-from", tmp_path, "--env", "CartPole-v1").env_ranges == {}

    RunFolder(tmp_path).write_config(jaxpg.Config(env="Pendulum-v1", reset_pool=64))
    assert resolved("--init-from", tmp_path).reset_pool == 64
    assert resolved("--init-from", tmp_path, "--env-ranges", "g=8:12").reset_pool == 0


def test_eval_follows_the_run_s_eval_sample(capsys):
    reported = RunFolder(FORMAT_2 / "normalized").summary()["members"][0]["eval_return"]
    run("eval", FORMAT_2 / "normalized", "--json")
    assert json.loads(capsys.readouterr().out)["mean_return"] == pytest.approx(reported)
    run("eval", FORMAT_2 / "normalized", "--no-sample")
    assert "greedy" in (said := capsys.readouterr().out) and f"{reported:.5g}" not in said


def test_a_run_speaks_in_plain_lines_and_its_config_repeats_it(tmp_path, capsys):
    first, second = tmp_path / "run [bold] 実験", tmp_path / "second"
    run("train", "--config", config_file(tmp_path, TINY), "--total-steps", "3e2", "--seed", 4, "--out", first)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "Devices: 1 × cpu" and lines[1].endswith(f"320 steps, in {first}")
    assert lines[2].startswith("Preset: none")
    assert all(
        re.fullmatch(r"step +\d+  return +\S+  [\d,]+ steps/s  \S+ left", line) for line in lines[3:-2]
    )
    assert lines[-1].startswith("Final evaluation: ") and lines[-3].startswith("step 320 ")

    run("train", "--config", first / "config.toml", "--out", second)
    assert_same_run(second, first)
    run("resume", first)
    assert "is finished" in capsys.readouterr().out.splitlines()[-1]
    run("resume", first, "--total-steps", "3_84")
    assert rows(first)[-1]["step"] == 384


@pytest.mark.slow
def test_a_sweep_ends_with_its_table_and_its_members_evaluate(tmp_path, capsys):
    file, out = config_file(tmp_path, TINY.replace(algo="a2c", devices=2)), tmp_path / "run"
    run("train", "--config", file, "--sweep", "learning_rate=0,0.1", "--num-seeds", 4, "--out", out)
    lines = capsys.readouterr().out.splitlines()
    header, _, *table = lines[["IQM" in line for line in lines].index(True) :][:4]
    summary = RunFolder(out).summary()
    scores = np.reshape([member["eval_return"] for member in summary["members"]], (2, 4))
    assert [member["seed"] for member in summary["members"]] == [0, 1, 2, 3] * 2
    assert header.split() == ["learning_rate", "members", "failed", "mean", "IQM", "95", "%", "interval"]
    for entry, line, seeds in zip(summary["settings"], table, scores, strict=True):
        assert (entry["mean"], entry["iqm"]) == pytest.approx((seeds.mean(), np.sort(seeds)[1:3].mean()))
        assert entry["low"] < entry["iqm"] < entry["high"]
        assert f"{entry['iqm']:.5g}" in line and line.endswith("best") == entry["best"]
    assert table[1].split()[:2] == ["0.1", "4-7"] and summary["chosen"]["member"] == 4  # learning beats none

    run("eval", out, "--member", 5, "--json")
    result = json.loads(capsys.readouterr().out)
    assert (
        result.keys() == {"mean_return", "returns", "table"} and len(result["returns"]) == TINY.eval_episodes
    )
    assert result["mean_return"] == pytest.approx(np.mean(result["returns"])) == pytest.approx(scores[1, 1])
    run("eval", out, "--member", 5, "--json", "--seed", 9, "--episodes", "1.1e3", "--sample")
    returns = json.loads(capsys.readouterr().out)["returns"]
    assert len(set(returns)) > 1090 and len(returns) == 1100 and returns[:16] != result["returns"]


def test_eval_takes_other_environment_parameters(tmp_path, capsys):
    # The run of test_folder.py, so that it compiles once.
    settings = "--env tabular/three-state --algo a2c --num-envs 4 --rollout-length 8 --total-steps 32"
    run("train", *settings.split(), "--no-preset", "--hidden-sizes", "--out", tmp_path)
    capsys.readouterr()
    run("eval", tmp_path, "--episodes", 8, "--env-params", "max_steps_in_episode=1")
    shown = re.match(r"Mean return (\S+) over 8 greedy episodes", capsys.readouterr().out)
    assert abs(float(shown[1])) <= np.abs(jaxpg.exact.three_state_mdp().rewards).max()


def test_a_config_of_the_release_gets_no_newer_setting_from_a_preset(tmp_path):
    stored = jaxpg.Config(env="brax/reacher").settings()
    for newer in ("action_repeat", "on_divergence"):
        del stored[newer]
    (file := tmp_path / "old.toml").write_text(tomli_w.dumps(stored))
    assert resolved("--config", file) == jaxpg.Config(env="brax/reacher")
    assert resolved("--env", "brax/reacher").action_repeat == 4
