"""Imitation and limits in teams whose agents come and go; demonstrations that are damaged or too large."""

import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.training import demonstrations
from tests.agents.tables import Posts
from tests.evaluating.plants import TINY, Uneven

STUDENT = TINY.replace(algo="imitate")


class Pair(jaxpg.Team):
    """The second agent dies in the first of 4 steps, each of which costs 1."""

    num_agents, time_limit, action_space = 2, 4, jaxpg.Box.between(-1, 1, ())

    def reset(self, key, varied):
        return {"arm/way": jnp.ones(2)}, ()

    def step(self, key, state, action, varied):
        return jaxpg.Transition(*self.reset(key, varied), action, jnp.arange(2) == 1, info={"cost": 1.0})


def read(file, env, **settings):
    trainer = jaxpg.make_trainer(STUDENT.replace(demonstrations=file, **settings), env)
    return demonstrations.read_demonstrations(trainer.config, trainer.vector, trainer.setup.agent)


def test_a_teachers_nan_for_a_dead_agent_does_not_count():
    trainer = jaxpg.make_trainer(STUDENT.replace(teacher=lambda obs: obs["arm/way"] / obs["arm/way"]), Pair)
    state, _ = trainer.step(trainer.init(jax.random.key(0)))
    assert state.fault.kind == 0


def test_a_teacher_without_agent_id_teaches_a_student_with_it_but_not_one_of_another_task():
    teacher = jaxpg.make_trainer(TINY, Posts)
    policy = teacher.policy(teacher.init(jax.random.key(0)))
    jaxpg.make_trainer(STUDENT.replace(teacher=policy, agent_id=True), Posts)
    with pytest.raises(jaxpg.InputError, match="takes one array, but the observation has own"):
        jaxpg.make_trainer(STUDENT.replace(teacher=policy))


def test_an_episode_costs_all_its_steps_though_its_last_agent_joined_late():
    trainer = jaxpg.make_trainer(TINY.replace(cost_limits={"cost": 1}), Pair)
    state, rollout, _ = trainer.collect(trainer.init(jax.random.key(0)))
    joiner = np.arange(8) % 2 == 1
    relay = rollout._replace(
        used=(rollout.time >= 2) == joiner,
        terminated=(rollout.time == 1) & ~joiner,
        episode_start=rollout.episode_start | ((rollout.time == 2) & joiner),
    )
    relay = relay._replace(used=relay.used | (rollout.time == 1))
    for steps in (rollout, relay):
        assert trainer.estimate(state, steps)[0].algorithm.constraints["cost"].means.tolist() == [4, 4]


def test_a_name_may_have_a_slash_and_an_agent_that_joins_again_starts_afresh(tmp_path):
    arrays = {"obs.arm/way": np.ones((4, 2)), "action": np.zeros((4, 2)), "episode": np.zeros(4)}
    np.savez(tmp_path / "a.npz", **arrays, alive=[[1, 1], [1, 0], [1, 1], [1, 1]])
    assert read(tmp_path / "a.npz", Pair).episode_start.tolist() == [1, 0, 0, 0, 1, 1, 0]
    np.savez(tmp_path / "a.npz", **arrays, alive=np.zeros((4, 2)))
    with pytest.raises(jaxpg.InputError, match="alive is false in every row"):
        read(tmp_path / "a.npz", Pair)


@pytest.mark.parametrize("damage", ["text", "header", "stream"])
def test_a_damaged_array_is_refused_by_name(damage, tmp_path):
    with zipfile.ZipFile(file := tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("obs.npy", "w") as entry:
            header = {"descr": "<f4", "fortran_order": False, "shape": (10**15, 2)}
            entry.write(b"1,2") if damage == "text" else np.lib.format.write_array_header_1_0(entry, header)
        start = 30 + len("obs.npy")
    if damage == "stream":
        file.write_bytes(file.read_bytes()[:start] + b"\xff" + file.read_bytes()[start + 1 :])
    with pytest.raises(jaxpg.InputError, match="cannot read obs"):
        read(file, Uneven)


@pytest.mark.parametrize(("rows", "more"), [(100, {}), (10, {"reward": np.zeros(1000)})])
def test_the_limit_on_size_counts_what_is_kept_and_every_array_that_is_read(
    rows, more, tmp_path, monkeypatch
):
    monkeypatch.setattr(demonstrations, "MOST_BYTES", 1000)
    np.savez(tmp_path / "a.npz", obs=np.ones((rows, 2), np.uint8), action=np.full(rows, 3, np.uint8), **more)
    with pytest.raises(jaxpg.InputError, match="past the limit"):
        read(tmp_path / "a.npz", Uneven)
