"""Callbacks, signals and NaNs between the chunks."""

import math
import os
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.cli.main import main
from jaxpg.config.settings import with_intervals
from jaxpg.envs.base import Environment, Transition
from jaxpg.runs import pacing
from jaxpg.runs.pacing import Pacer
from jaxpg.runs.session import Session
from jaxpg.spaces.discrete import Discrete
from jaxpg.store.folder import RunFolder
from tests.runs.tiny import BATCH, TINY, assert_same_run, config_file, newest, quick, rows, stop_at  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick")


def test_callbacks_get_every_row_as_it_is_then_logged(tmp_path):
    seen = []

    def note(row):
        assert RunFolder(tmp_path).rows() == seen
        seen.append(row)
        return "what a logger returns"

    summary = jaxpg.train(TINY, tmp_path, callbacks=[dict.clear, note])
    assert summary["finished"] and len(seen) == 10 and seen == RunFolder(tmp_path).rows()
    assert [row["step"] // BATCH for row in seen if "eval_return" in row] == [3, 6, 9, 10]


def test_a_callback_stops_the_run_saved_and_evaluated(tmp_path):
    summary = jaxpg.train(TINY, tmp_path, callbacks=[stop_at(3 * BATCH)])
    assert not summary["finished"] and summary["members"][0]["eval_return"] > 0
    assert summary["steps"] == newest(tmp_path).step == rows(tmp_path)[-1]["step"] == 3 * BATCH


def test_a_callback_s_own_error_comes_out_as_it_is(tmp_path):
    def fail(row):
        raise ConnectionError("the tracker is down")

    with pytest.raises(ConnectionError):
        jaxpg.train(TINY, tmp_path, callbacks=[fail])
    assert jaxpg.resume(tmp_path)["finished"]


@pytest.mark.parametrize(("sent_at", "saved_at"), [(2, 3), (10, 10)])
def test_ctrl_c_reaches_a_python_caller_after_the_save(tmp_path, sent_at, saved_at):
    def interrupt(row):
        if row["step"] == sent_at * BATCH:
            signal.raise_signal(signal.SIGINT)

    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        jaxpg.train(TINY, tmp_path, callbacks=[interrupt])
    assert newest(tmp_path).step == saved_at * BATCH
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == handlers


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    def interrupt_twice(row):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        jaxpg.train(TINY, tmp_path, callbacks=[interrupt_twice])
    assert newest(tmp_path) is None


def test_a_run_works_outside_the_main_thread(tmp_path):
    (thread := threading.Thread(target=jaxpg.train, args=(TINY, tmp_path))).start()
    thread.join()
    assert RunFolder(tmp_path).summary()["finished"]


class Spoiled(Environment):
    """Sound until its 20th step, which gives `obs` and `reward`."""

    action_space, time_limit = Discrete(2), 100

    def __init__(self, obs="1", reward="1"):
        self.obs, self.reward = float(obs), float(reward)

    def reset(self, key, varied):
        return jnp.ones(1), 0

    def step(self, key, time, action, varied):
        spoil = time + 1 == 20
        return Transition(
            jnp.where(spoil, self.obs, jnp.ones(1)), time + 1, jnp.where(spoil, self.reward, 1), False
        )


PLAIN = TINY.replace(
    algo="a2c",
    hidden_sizes=(),
    normalize_obs=False,
    normalize_reward=False,
    eval_every=0,
    checkpoint_every=BATCH,
)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"obs": "inf"}, "observation at step 80"),
        ({"reward": "nan"}, "reward at step 80"),
        ({"reward": "1e30"}, "loss at step 96"),
    ],
)
def test_a_nan_exits_1_names_its_place_and_keeps_the_last_good_checkpoint(tmp_path, capsys, options, cause):
    file = config_file(tmp_path, PLAIN.replace(env=f"{__name__}:Spoiled", env_options=options))
    assert main(["train", "--config", str(file), "--out", str(tmp_path / "run")]) == 1
    assert capsys.readouterr().err == (
        f"jaxpg: NaN or infinity in the {cause}; the last good checkpoint is at step 64\n"
    )
    saved = newest(tmp_path / "run")
    assert saved.step == rows(tmp_path / "run")[-1]["step"] == 64
    assert all(np.isfinite(a).all() for name, a in saved.arrays.items() if name.startswith("state."))


def test_a_nan_gradient_under_a_finite_loss_is_named(tmp_path):
    def apply(params, carry, obs, episode_start):  # √x has no slope at 0
        return carry, (obs * jnp.sqrt(params), obs[..., 0])

    network = jaxpg.Network(init=lambda key, obs: jnp.zeros(2), initial_carry=lambda size: (), apply=apply)
    with pytest.raises(jaxpg.RunError, match="gradient at step 32; nothing was saved"):
        jaxpg.train(PLAIN.replace(hidden_sizes=(64, 64)), tmp_path, network=network)


@pytest.mark.slow
def test_a_diverging_member_fails_alone(tmp_path, caplog):
    config = PLAIN.replace(sweep={"learning_rate": [1e30, 1e-3]}, devices=1, group_size=2, checkpoint_every=0)
    jaxpg.train(config, tmp_path, callbacks=[stop_at(5 * BATCH)])
    summary = jaxpg.resume(tmp_path)
    failed, sound = summary["members"]
    assert failed["failed"] and failed["eval_return"] is None and "loss at step 64" in failed["failure"]
    assert not sound["failed"] and sound["steps"] == 10 * BATCH and math.isfinite(sound["eval_return"])
    assert [(entry["failed"], entry["best"]) for entry in summary["settings"]] == [(1, False), (0, True)]
    assert [row["member"] for row in rows(tmp_path)] == [0] + [1] * 10
    assert caplog.text.count("member 0 failed") == 1
    with pytest.raises(jaxpg.InputError, match=r"member 0 .* failed"):
        jaxpg.load_policy(tmp_path, member=0)


def test_a_batch_that_cannot_fit_is_refused_before_anything_is_written(tmp_path):
    config = TINY.replace(
        num_envs=2**24, rollout_length=64, total_steps=2**30, num_seeds=4096, group_size=4096
    )
    with pytest.raises(jaxpg.InputError, match=r"GB of memory[^$]*lower num_envs, rollout_length"):
        jaxpg.train(config, tmp_path / "run")
    assert not os.listdir(tmp_path)


def test_a_long_run_logs_a_hundred_rows_and_evaluates_ten_times():
    config = with_intervals(jaxpg.Config(total_steps=10**8))
    assert (config.log_every, config.eval_every) == (10**6, 10**7)


def test_by_default_chunks_last_a_second_and_checkpoints_come_every_ten():
    pacer, position, chunks = Pacer(with_intervals(jaxpg.Config(total_steps=10**12))), 0, []
    while not pacer.checkpoint_due(0, position):
        chunks.append((stop := pacer.next_stops(position, 32)[-1]) - position)
        pacer.note_chunk(chunks[-1], chunks[-1] / 1e6)  # a million steps a second
        position = stop
    assert chunks[-1] == max(chunks) == pytest.approx(1e6, rel=0.01) and 10e6 <= position <= 11e6


@pytest.mark.parametrize("settings", [{}, {"algo": "reinforce", "num_seeds": 3, "devices": 1}])
@pytest.mark.slow
def test_rows_end_no_chunk_and_are_those_of_a_run_that_stops_for_each(tmp_path, monkeypatch, settings):
    config = TINY.replace(total_steps=40 * BATCH, eval_every=17 * BATCH, checkpoint_every=0, **settings)
    chunks, advance = [], Session.advance
    monkeypatch.setattr(pacing, "_CHUNK_SECONDS", 1e6)
    monkeypatch.setattr(Session, "advance", lambda *inputs: chunks.append(inputs[1]) or advance(*inputs))
    jaxpg.train(config, tmp_path / "few")
    assert len(chunks) <= 6 < 20 < len(rows(tmp_path / "few"))
    jaxpg.train(config, tmp_path / "many", callbacks=[lambda row: None])
    assert_same_run(tmp_path / "few", tmp_path / "many")
    seconds = [row["seconds"] for row in RunFolder(tmp_path / "few").rows()]
    assert seconds == sorted(seconds)


def test_the_rows_before_a_fault_in_their_chunk_are_kept(tmp_path):
    config = PLAIN.replace(env=f"{__name__}:Spoiled", env_options={"obs": "inf"}, checkpoint_every=0)
    with pytest.raises(jaxpg.RunError, match="observation at step 80"):
        jaxpg.train(config, tmp_path)
    assert [row["step"] for row in rows(tmp_path)] == [32, 64]


def test_a_resume_does_not_initialise_again(tmp_path, monkeypatch):
    jaxpg.train(TINY, tmp_path, callbacks=[stop_at(3 * BATCH)])
    compiled, compile_program = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda *inputs: compiled.append(inputs[0]) or compile_program(*inputs)
    )
    assert jaxpg.resume(tmp_path)["finished"]
    assert len(compiled) == 2 and not any("lapack" in program.as_text() for program in compiled)


class Hollow(Spoiled):
    """Its state has an array of no elements, as every MJX state has."""

    def reset(self, key, varied):
        return jnp.ones(1), jnp.zeros((0, 3))

    def step(self, key, state, action, varied):
        return Transition(jnp.ones(1), state, action, action == 1)


@pytest.mark.parametrize("layout", [{"shard": "envs"}, {"num_seeds": 2}])
@pytest.mark.slow
def test_a_state_with_an_empty_array_trains_and_resumes_on_two_devices(tmp_path, layout):
    config = PLAIN.replace(env=f"{__name__}:Hollow", devices=2, checkpoint_every=0, **layout)
    jaxpg.train(config, tmp_path, callbacks=[stop_at(3 * BATCH)])
    assert jaxpg.resume(tmp_path)["finished"]
