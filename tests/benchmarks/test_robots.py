"""The benchmark beside Brax's PPO gives both sides the same steps, and reports a miss as a miss."""

import math

import pytest

import jaxpg
from benchmarks import robots, robots_report
from benchmarks.robots_job import Job, worker
from benchmarks.robots_report import Side, Timing
from benchmarks.robots_tasks import SIDES, TASKS

TINY = Job("tabular/three-state", {}, {"num_envs": 4, "rollout_length": 8, "hidden_sizes": []}, 0, 192, 3)
TIMINGS = {"brax": Timing(12, 20, [9, 10, 50]), "jaxpg": Timing(6, 20, [20, 20, 20])}
"""Brax starts in 10 s and takes 10 steps a second; jaxpg starts in 5 s and takes 20."""


def sides(our_curves):
    """Brax ends on a mean of 20."""
    return {"brax": Side([{500: 0, 1000: 10}, {500: 0, 1000: 30}]), "jaxpg": Side(our_curves)}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_neither_side_rounds_its_steps_up(task):
    for side in SIDES:
        for job in (task.curve_job(side, 0), task.pace_job(side, 7)):
            given = job.settings
            if side == "jaxpg":
                unit = jaxpg.Config(**given).batch_size
            else:
                unit = given["batch_size"] * given["num_minibatches"] * given["unroll_length"]
                unit *= given.get("num_resets_per_eval", 1)
            assert job.steps % (unit * job.stretches) == 0


def test_the_share_is_read_where_the_mean_of_the_seeds_reaches_braxs_final_return():
    reached = sides([{250: 35, 500: 25, 1000: 40}, {250: 0, 500: 15, 1000: 40}])
    assert robots_report.time_share(reached, TIMINGS, with_start_up=True) == pytest.approx(30 / 110)
    assert robots_report.time_share(reached, TIMINGS, with_start_up=False) == pytest.approx(25 / 100)


def test_one_task_that_is_never_reached_misses_both_targets(tmp_path, capsys):
    results = {"good": sides([{500: 20, 1000: 20}]), "bad": sides([{500: 1, 1000: 19}])}
    assert robots_report.time_share(results["bad"], TIMINGS, with_start_up=False) == math.inf
    robots_report.print_tables(results, dict.fromkeys(results, TIMINGS))
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].endswith(") | 500 |") and lines[3].endswith(") | never |")
    assert all(line.endswith("start-up: never") for line in lines[-2:])
    robots_report.print_tables(results, {"good": TIMINGS})
    assert capsys.readouterr().out.endswith("Not timed: bad\n")
    robots_report.draw(results, tmp_path / "robots.png")
    assert (tmp_path / "robots.png").read_bytes().startswith(b"\x89PNG")


def test_a_result_is_measured_again_only_for_other_settings(tmp_path):
    path = tmp_path / "result.json"
    assert robots.stored(path, [TINY], lambda: 1) == robots.stored(path, [TINY], lambda: 2) == 1
    assert robots.stored(path, [TINY._replace(steps=96)], lambda: 3) == 3
    assert robots.stored(path, [TINY], None) is None


def test_a_report_without_results_measures_nothing(tmp_path):
    with pytest.raises(SystemExit, match=r"ant-brax-2000\.json is missing"):
        robots.main(["--phases", "report", "--out", str(tmp_path)])


def test_a_worker_that_fails_is_an_error():
    with worker("absent", "curve", TINY, {}) as trainer, pytest.raises(RuntimeError, match="exited 1"):
        trainer.report()


@pytest.mark.slow
def test_jaxpgs_side_reports_each_stretch_and_takes_turns():
    job = TINY._replace(env="CartPole-v1")
    with worker("jaxpg", "curve", job, {}) as trainer:
        reports = list(trainer)
    assert [report["steps"] for report in reports] == [64, 128, 192]
    assert all(1 <= report["mean_return"] <= 1000 for report in reports)
    timed = robots.time_in_turn({"jaxpg": job}, rounds=1)["jaxpg"]
    assert timed["warm_up_steps"] == 128 and len(timed["rates"]) == 1
