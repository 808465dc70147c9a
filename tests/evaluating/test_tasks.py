"""`eval_tasks`: variants of the task that every evaluation plays."""

import json
import shlex

import jax
import numpy as np
import pytest

import jaxpg
from jaxpg.cli.main import main
from jaxpg.envs.wrappers.parameters import Override
from jaxpg.reports.plots import draw
from jaxpg.store.folder import RunFolder
from tests.evaluating.plants import TINY

TASKS = {
    "rich": {"env_params": {"pay": 10}},
    "tipped": {"env_ranges": {"tip": [2, 3]}},
    "odd": {"env_params": {"level": 1_000_000_001}},
    "wide": {"env_params": {"width": 3, "pay": 2}},
    "taxed": {"env_options": {"fee": 0.5}},
    "other": {"env": "tests.evaluating.plants:Salary"},
}
CONFIG = TINY.replace(eval_tasks=TASKS, log_info={"odd": "last"}, num_seeds=2, best_by="rich/return")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks") / "run"
    jaxpg.train(CONFIG.replace(schedules={"env_params.pay": "3:5"}), folder)
    return folder


def test_rows_and_summary_have_each_tasks_own_return(run):
    rows = [row for row in RunFolder(run).rows() if "eval_return" in row]
    assert len(rows) == 4
    for entry in (*rows, *RunFolder(run).summary()["members"]):
        returns = {task: entry[f"eval/{task}/return"] / 4 for task in TASKS}
        assert 7 < returns.pop("tipped") < 8
        assert returns == {"rich": 10, "odd": 5, "wide": 6, "taxed": 4.5, "other": 100}
        assert (entry["eval_return"], entry["eval_info/odd"], entry["eval/odd/info/odd"]) == (20, 0, 1)
    assert RunFolder(run).summary()["members"][0]["best_score"] == 40
    assert RunFolder(run).summary()["settings"][0]["eval/other/return"]["iqm"] == 400


def test_evaluate_plays_a_tasks_final_episodes_again(run):
    final = RunFolder(run).summary()["members"][1]["eval/tipped/return"]
    assert jaxpg.evaluate(run, 1, task="tipped").mean() == pytest.approx(final)
    with pytest.raises(jaxpg.InputError, match="tipped"):
        jaxpg.evaluate(run, task="typped")


def test_those_that_differ_only_in_numbers_share_a_program():
    arenas = jaxpg.make_trainer(CONFIG).arenas
    assert [list(arena.variants) for arena in arenas] == [
        ["", "rich", "tipped", "odd"],
        ["wide"],
        ["taxed"],
        ["other"],
    ]


def test_plots_and_comparisons_show_them(run, tmp_path):
    assert "eval/rich/return" in [
        axes.get_ylabel() for axes in draw([run], "steps", "episode_return", False).axes
    ]
    by_statistic = {row["statistic"]: row["value"] for row in jaxpg.compare(run)}
    assert (by_statistic["iqm"], by_statistic["iqm on other"]) == (20, 400)
    assert jaxpg.compare(run, metric="eval/taxed/return")[0]["value"] == 18


def test_a_held_out_task_chooses_the_best_checkpoint_and_changes_no_other_number(tmp_path):
    """Training teaches action 1, which the held-out task punishes."""
    config = TINY.replace(
        env_params={"bonus": 1},
        env_ranges={"tip": [0, 1], "luck": [0, 1]},
        eval_sample=True,
        learning_rate=0.02,
        total_steps=640,
        periodic_episodes=32,
    )
    tasks = {"upside-down": {"env_params": {"bonus": -1, "luck": 0}}}
    jaxpg.train(config, tmp_path / "plain")
    (member,) = jaxpg.train(config.replace(eval_tasks=tasks, best_by="upside-down/return"), tmp_path / "a")[
        "members"
    ]
    assert member["best_step"] <= 128
    assert member["best_eval/upside-down/return"] > member["eval/upside-down/return"] + 0.5
    for plain, row in zip(*(RunFolder(tmp_path / name).rows() for name in ("plain", "a")), strict=True):
        numbers = {name: value for name, value in plain.items() if value is not None and name != "seconds"}
        assert {name: row[name] for name in numbers} == pytest.approx(numbers, rel=1e-5)


@pytest.mark.slow
def test_sharded_environments_and_the_host_are_evaluated_alike():
    tasks = {"host": {"env": "tests.evaluating.plants:HostUneven", "env_params": {"rate": -1}}}
    config = TINY.replace(env="tests.evaluating.plants:Uneven", eval_tasks=tasks, devices=2, shard="envs")
    (member,) = jaxpg.train(config, False)["members"]
    assert member["eval/host/return"] < -2 and member["eval_return"] > 2


@pytest.mark.slow
def test_a_host_run_has_them_too():
    tasks = {"unpaid": {"env_params": {"rate": 0}}, "drawn": {"env_ranges": {"rate": [2, 3]}}}
    (member,) = jaxpg.train(TINY.replace(env="tests.evaluating.plants:HostUneven", eval_tasks=tasks), False)[
        "members"
    ]
    assert member["eval/unpaid/return"] == 0
    assert 2 < member["eval/drawn/return"] / member["eval_return"] < 3


def test_a_derived_parameter_follows_in_every_task_that_does_not_set_it():
    tasks = {"long": {"env_params": {"length": 1.0}}, "odd": {"env_params": {"polemass_length": 0.2}}}
    arenas = jaxpg.make_trainer(jaxpg.Config(eval_tasks=tasks)).arenas
    assert [list(arena.variants) for arena in arenas] == [["", "long"], ["odd"]]


@pytest.mark.parametrize(
    ("ends", "flags", "expected"),
    [
        (np.int32([1, 4]), (False, True), [1, 2, 3, 4]),
        (np.float32([1, 4]), (False, True), [1, 2, 3, 4]),
        (np.int32([1, 3]), (True, True), [1, 2, 3]),
        (np.int32([2**30 + 1] * 2), (False, False), [2**30 + 1]),
        (np.float32([0, 0]), (False, False), [0]),
    ],
)
def test_an_override_draws_every_whole_number_of_its_range(ends, flags, expected):
    drawn = jax.vmap(Override(True, *map(np.asarray, ends), *flags).draw)(
        jax.random.split(jax.random.key(0), 200)
    )
    assert np.unique(drawn).tolist() == expected


def test_a_logarithmic_override_has_its_median_at_the_geometric_mean():
    override = Override(True, *map(np.asarray, np.float32([0.01, 100])), True, False)
    assert 0.7 < np.median(jax.vmap(override.draw)(jax.random.split(jax.random.key(0), 4000))) < 1.4


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({"a": {"env_params": {"pey": 1}}}, r"in eval_tasks.a: .*pey"),
        ({"a": {"env_ranges": {"pey": [1, 2]}}}, "pey"),
        ({"a": {"env_params": {"pay": "much"}}}, "must be like"),
        ({"a": {"env": "CartPole-v1"}}, r"in eval_tasks.a: the env gives observations"),
        ({"a": {"params": {}}}, "env_params"),
        ({"a": {}}, "changes nothing"),
        ({"a/b": {"env_params": {"pay": 1}}}, "name a task by letters"),
        ({"a": {"env_params": {"pay": 1}, "env_ranges": {"pay": [1, 2]}}}, "both"),
        ({"a": 3}, "must be a table"),
    ],
)
def test_a_bad_task_is_refused(tasks, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.make_trainer(TINY.replace(eval_tasks=tasks))


def test_flags_spell_tasks_with_dots():
    dotted = {"a.env_params.pay": 2, "a.env_ranges.tip": "1:2", "b.env": "x:y"}
    nested = {"a": {"env_params": {"pay": 2}, "env_ranges": {"tip": [1, 2]}}, "b": {"env": "x:y"}}
    assert jaxpg.Config(eval_tasks=dotted) == jaxpg.Config(eval_tasks=nested)


def test_a_received_run_does_not_import_its_tasks_code(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for command in (["eval", run, "--task", "other"], ["resume", run]):
        assert main([*map(str, command), "--env", CONFIG.env]) == 2
        said = capsys.readouterr().err
        assert "in eval_tasks, which you have not trained with" in said
    flags = shlex.split(said.partition("yourself: ")[2])
    assert main(["resume", str(run), "--env", CONFIG.env, *flags]) == 0
    assert json.loads((run / "summary.json").read_text())["finished"]
