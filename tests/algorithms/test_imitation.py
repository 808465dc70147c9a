"""`imitate`: from a function, a run or a file; and fine-tuning what it gives."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.cli.main import main
from jaxpg.experience.faults import describe
from jaxpg.store.folder import RunFolder
from jaxpg.training.demonstrations import read_demonstrations
from tests.agents.tables import Nim, Squad
from tests.evaluating.plants import HostUneven, Uneven


class Cue(jaxpg.Environment):
    """The first step shows a cue, which `secret` always does. Each step pays for naming it, twice over."""

    action_space = jaxpg.Dict(side=jaxpg.Discrete(2, 1), volts=jaxpg.Box.between(200, 240, ()))
    time_limit = 4

    def __init__(self, hint=False):
        self.hint = hint

    def reset(self, key, varied):
        cue = jnp.float32(jax.random.bernoulli(key))
        return self.observe(cue, 2 * cue - 1), cue

    def step(self, key, cue, action, varied):
        reward = (action["side"] == 1 + cue) - jnp.abs(action["volts"] - 210 - 30 * cue) / 20
        return jaxpg.Transition(self.observe(cue, 0.0), cue, reward, False)

    def observe(self, cue, shown):
        return {"shown": shown, "secret": cue} | ({"hint": jnp.full(2, cue)} if self.hint else {})


def knows(obs):
    return {"side": 1 + obs["secret"], "volts": 210 + 90 * obs["secret"]}


STUDENT = jaxpg.Config(
    env=f"{__name__}:Cue",
    algo="imitate",
    total_steps=8192,
    num_envs=16,
    rollout_length=8,
    minibatches=2,
    hidden_sizes=[16],
    learning_rate=0.01,
    eval_every=0,
    eval_episodes=32,
    devices=1,
)
REMEMBERING = STUDENT.replace(memory="gru", memory_size=8, critic_keys=["secret"])


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imitation") / "clone"
    jaxpg.train(REMEMBERING.replace(teacher=knows), folder)
    return folder


def score(summary):
    return summary["members"][0]["eval_return"]


def test_a_student_with_memory_learns_from_a_function_that_sees_more(clone):
    assert (
        score(RunFolder(clone).summary()) > 3.9 and RunFolder(clone).config().teacher == f"{__name__}:knows"
    )
    policy = jaxpg.load_policy(clone)
    assert list(policy.obs_spec) == ["shown"]
    np.testing.assert_allclose(np.exp(policy.params["log_std"]), 0.25, 1e-6)


def test_a_run_with_memory_teaches_over_devices_and_resumes_without_its_folder(clone, tmp_path):
    teacher = shutil.copytree(clone, tmp_path / "teacher")
    config = STUDENT.replace(teacher=teacher, rollout_length=3, total_steps=4800, devices=2, shard="envs")
    jaxpg.train(config, tmp_path / "run", callbacks=[lambda row: True])
    shutil.rmtree(teacher)
    assert score(jaxpg.resume(tmp_path / "run")) > 3.8


def test_recorded_episodes_teach_a_student_with_memory(tmp_path):
    jaxpg.evaluate(knows, env=Cue, episodes=21, record=tmp_path / "a.npz")
    config = REMEMBERING.replace(
        demonstrations=tmp_path / "a.npz", rollout_length=6, sequence_length=3, total_steps=9600
    )
    assert score(jaxpg.train(config, tmp_path / "run")) > 3.8
    jaxpg.evaluate(knows, env=Cue, episodes=20, record=tmp_path / "a.npz")
    with pytest.raises(jaxpg.InputError, match="is not the file"):
        jaxpg.resume(tmp_path / "run", total_steps=20_000)


def test_the_host_and_a_squashed_policy_learn_from_a_function():
    config = STUDENT.replace(teacher=lambda obs: 3 + obs[:1] / 3, action_bounds="tanh", total_steps=4096)
    trainer = jaxpg.make_trainer(config, HostUneven)
    state, _ = trainer.train(trainer.init(jax.random.key(0)), 32)
    np.testing.assert_allclose(trainer.policy(state).act([[0, 6], [3, 6]]), [[3], [4]], atol=0.2)


@pytest.mark.parametrize("env", [Uneven(), Squad()], ids=["one agent", "a team"])
def test_demonstrations_are_what_the_agent_would_have_seen(env, tmp_path):
    """With frames and the previous step, each recorded step is one that a rollout of the same rule has."""

    def rule(obs):
        return obs["action_mask"].argmax(-1) if isinstance(env, Squad) else jnp.full(1, 3.0)

    jaxpg.evaluate(rule, env=env, episodes=6, record=tmp_path / "a.npz")
    config = STUDENT.replace(
        demonstrations=tmp_path / "a.npz", frame_stack=3, previous_action=True, previous_reward=True
    )
    trainer = jaxpg.make_trainer(config, env)
    data = read_demonstrations(trainer.config, trainer.vector, trainer.setup.agent)

    agents, key = trainer.vector.agent_axis, jax.random.key(0)
    _, steps = jaxpg.rollout(trainer.vector.env, lambda obs, key: (jax.vmap(rule)(obs), {}), key, 512, 8)

    def rows(obs, batch):
        flat = [np.float32(leaf).reshape(np.prod(leaf.shape[:batch]), -1) for leaf in jax.tree.leaves(obs)]
        return set(map(tuple, np.concatenate(flat, 1).tolist()))

    assert len(rows(data.obs, 1)) > 3 and rows(data.obs, 1) <= rows(steps.obs, 2 + len(agents))
    assert data.episode_start.sum() == 6 * np.prod(agents)


def test_fine_tuning_takes_a_fresh_spread_and_a_new_secret_and_waits_for_its_critic(clone, tmp_path):
    policies = {}

    def keep(row, policy):
        policies[row["step"]] = policy.params

    config = REMEMBERING.replace(
        algo="ppo",
        init_from=clone,
        initial_std=0.1,
        critic_keys=["secret", "hint"],
        env_options={"hint": True},
        total_steps=1280,
        learning_rate=1e-3,
    )
    assert score(jaxpg.train(config, tmp_path / "run", callbacks=[keep])) > 3.7
    assert RunFolder(tmp_path / "run").config().critic_warmup == 256
    cloned = jaxpg.load_policy(clone).params

    def same(first, second):
        return jax.tree.all(jax.tree.map(np.array_equal, first, second))

    assert [same(policies[step]["actor"], cloned["actor"]) for step in (128, 256, 384)] == [True, True, False]
    assert not same(policies[128]["critic"], policies[256]["critic"])
    np.testing.assert_allclose(np.exp(policies[256]["log_std"]), 0.1, 1e-6)


def test_a_teacher_whose_action_is_not_in_the_space_stops_the_run():
    for wrong in ({"side": 3}, {"volts": jnp.nan}):
        trainer = jaxpg.make_trainer(STUDENT.replace(teacher=lambda obs, wrong=wrong: knows(obs) | wrong))
        state, _ = trainer.step(trainer.init(jax.random.key(0)))
        assert "teacher" in describe(int(state.fault.kind))


GOOD = {
    "obs.shown": np.zeros(5),
    "obs/secret": np.zeros(5),
    "action.side": np.ones(5),
    "action.volts": np.full(5, 240.0),
}


def spoilt(name, row, value):
    return {name: np.where(np.arange(5) >= row, value, GOOD.get(name, 0))}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (spoilt("obs.shown", 3, np.nan), "row 3 of obs.shown is NaN"),
        (spoilt("obs.shown", 1, 1e300), "row 1 of obs.shown is no float32"),
        (spoilt("reward", 2, np.inf), "row 2 of reward"),
        (spoilt("action.volts", 4, 240.5), "row 4 of action.volts is outside"),
        (spoilt("action.side", 2, 0), "row 2 of action.side is outside"),
        (spoilt("action.side", 1, 1.5), "row 1 of action.side is no int32"),
        ({"obs.shown": np.zeros((5, 2))}, r"obs.shown has shape \(5, 2\)"),
        ({"action.side": np.ones(4)}, r"action.side has shape \(4,\), and must have \(5,\)"),
        ({"action.side": None}, "lacks the array action.side"),
        ({"obs/secret": np.zeros(0)}, "no rows"),
        ({"obs.shown": np.array(["a"] * 5)}, "must hold numbers"),
        ({"obs.shown": np.array([{}] * 5)}, "cannot read"),
        ({}, "needs the array episode"),
    ],
)
def test_bad_demonstrations_are_refused_with_the_array_and_the_row(changes, message, tmp_path):
    np.savez(
        tmp_path / "a.npz", **{name: array for name, array in (GOOD | changes).items() if array is not None}
    )
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.make_trainer(STUDENT.replace(demonstrations=tmp_path / "a.npz", frame_stack=2))


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({}, Cue, "either a teacher or demonstrations"),
        ({"teacher": knows, "demonstrations": "a.npz"}, Cue, "not both"),
        ({"teacher": knows, "algo": "ppo"}, Cue, "teacher has no effect with algo ppo"),
        ({"teacher": lambda obs: knows(obs) if obs["secret"] else None}, Cue, "write it in jax.numpy"),
        ({"teacher": "no/such/run"}, Cue, "a teacher is a run folder"),
        ({"demonstrations": __file__}, Cue, "as an .npz file"),
        ({"teacher": knows}, Nim(), "a game of turns"),
    ],
)
def test_what_cannot_teach_is_refused(settings, env, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.train(jaxpg.Config(**{"algo": "imitate"} | settings), False, env=env)


def test_a_teacher_of_another_task_is_refused(clone):
    with pytest.raises(jaxpg.InputError, match="but the teacher gives"):
        jaxpg.train(STUDENT.replace(teacher=clone), False, env=Uneven)


def test_a_received_run_does_not_import_its_teacher(clone, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    command = ["resume", str(clone), "--env", STUDENT.env]
    assert main(command) == 2 and f"--teacher {__name__}:knows" in capsys.readouterr().err
    assert main([*command, "--teacher", f"{__name__}:knows"]) == 0
