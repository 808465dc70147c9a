"""The score table can be continued, and gives no interval for one seed."""

import pytest

import jaxpg
from benchmarks import scores
from jaxpg.runs import launch
from jaxpg.studies.file import Request
from jaxpg.studies.folder import StudyFolder
from jaxpg.studies.planning import make_plan

TINY = {"total_steps": 64, "num_envs": 4, "rollout_length": 8, "hidden_sizes": (), "eval_episodes": 8}


def test_every_row_has_settings_and_a_folder_of_its_own():
    rows = [row for table in scores.TABLES.values() for row in table]
    assert len({row.name for row in rows}) == len(rows)
    assert all(row.config().eval_episodes >= 256 for row in rows)


def test_two_samples_have_a_standard_error_of_half_their_gap():
    assert scores.mean_and_error([1, 4]) == pytest.approx((2.5, 1.5))


def test_only_several_seeds_get_an_interval():
    assert scores.score_text([77.04]) == "77.0"
    assert scores.score_text([54, 77]) == "65.5 ± 11.5"


@pytest.mark.slow
def test_a_finished_row_is_read_again_unless_its_settings_changed(tmp_path, monkeypatch):
    row = scores.Row("CartPole-v1", 2, changes=TINY)
    (cells,) = scores.measure([row], tmp_path, against_random=False)
    assert " ± " in cells["Score"]
    monkeypatch.setattr(launch, "train", None)
    assert scores.measure([row], tmp_path, against_random=False) == [cells]
    retuned = row.config().replace(gamma=0.5)
    monkeypatch.setattr(scores.Row, "config", lambda row: retuned)
    with pytest.raises(jaxpg.InputError, match="other settings"):
        scores.measure([row], tmp_path, against_random=False)


def test_again_deletes_the_runs_of_the_chosen_rows_only(tmp_path, monkeypatch):
    rows, study = scores.TABLES["classic"][:2], StudyFolder(tmp_path / "classic")
    study.write_plan(plan := make_plan({row.pair: Request(row.config()) for row in rows}, study))
    for run in plan.runs:
        study.folder_of(run).path.mkdir(parents=True)
    monkeypatch.setattr(scores, "measure", lambda rows, out, against_random: [{"Score": "1"}])
    scores.report({"classic": rows[:1]}, tmp_path, again=True)
    assert [study.folder_of(run).path.exists() for run in plan.runs] == [False, True]
