"""Questions that are easily asked wrongly, and answers that could mislead."""

import argparse

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.cli.main import main
from jaxpg.cli.options import given_settings
from jaxpg.evaluating.scores import DIFFERENCE, Scores
from tests.agents.tables import Nim
from tests.evaluating.plants import TINY, HostUneven, Uneven, Wage, always_one


def saved(folder, config, env=None):
    trainer = jaxpg.make_trainer(config, env)
    return jaxpg.save(trainer, trainer.init(jax.random.key(0)), folder)


def never(obs):
    raise AssertionError("an episode was played")


class Capped(Wage):
    params = Wage.params | {"cap": 0.5}

    def step(self, key, state, action, varied):
        moved = super().step(key, state, action, varied)
        reward = jnp.minimum(moved.reward, (self.params | varied)["cap"])
        return moved._replace(reward=reward, info={"half": jnp.bfloat16(1.5)})


def test_a_parameter_may_be_infinite_and_bfloat16_is_recorded_as_numbers(tmp_path):
    uncapped = {"env_params": {"cap": np.inf}, "record": tmp_path / "a.npz", "out": None}
    assert jaxpg.evaluate(always_one, env=Capped, episodes=2, **uncapped).tolist() == [4, 4]
    assert np.load(tmp_path / "a.npz")["info.half"].tolist() == [1.5] * 8


def test_a_whole_number_past_32_bits_is_built_in_or_refused():
    class Seeded(Wage):
        def step(self, key, state, action, varied):
            level = (self.params | varied)["level"]
            return super().step(key, state, action, {**varied, "level": 0, "pay": level % 10})

    swept = jaxpg.evaluate(always_one, env=Seeded, episodes=1, sweep={"env_params.level": [3_000_000_007]})
    assert swept.item() == 28
    with pytest.raises(jaxpg.InputError, match="32 bits"):
        jaxpg.evaluate(never, env=Seeded, env_ranges={"level": [0, 3e9]})


@pytest.mark.parametrize("given", [{"config": {}}, {"task": ["a"]}, {"record": True}, {"out": [3]}])
def test_an_argument_of_the_wrong_type_is_refused_by_name(given):
    with pytest.raises(jaxpg.InputError, match=f"{min(given)} must be"):
        jaxpg.evaluate(never, env=Wage, **given)


@pytest.mark.parametrize("differences", [[0] * 16, [0] * 15 + [1], [1] * 16])
def test_swapping_two_policies_mirrors_the_interval_of_their_difference(differences):
    ours, theirs = ({"eval_return": 5.0 + np.array(more)} for more in (differences, [0] * 16))
    (mean, low, high), swapped = (
        Scores({}, pair).estimates()["return"][DIFFERENCE]
        for pair in ({"a": ours, "b": theirs}, {"b": theirs, "a": ours})
    )
    np.testing.assert_allclose(swapped, [-mean, -high, -low], atol=1e-12)


def test_a_table_tells_close_values_of_a_sweep_apart():
    scores = Scores({"level": (1000001.0, 1000002.0)}, {"a": {"eval_return": np.zeros((2, 4))}})
    assert [row[0] for row in scores.cells()[1:]] == ["1000001", "1000002"]


@pytest.mark.parametrize("out", ["folder.csv", "file/a.csv"])
def test_an_output_that_cannot_be_written_is_refused_before_any_episode(out, tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(jaxpg.InputError, match="cannot write"):
        jaxpg.evaluate(never, env=Wage, out=tmp_path / out)


@pytest.mark.parametrize(("env", "action"), [(Wage, None), (Wage, "left"), (Uneven, None)])
def test_a_function_that_gives_no_number_is_refused(env, action):
    with pytest.raises(jaxpg.InputError, match="is no number"):
        jaxpg.evaluate(lambda obs: action, env=env, episodes=1)


class Hyphened(HostUneven):
    def step(self, action):
        return *super().step(action)[:4], {"wear-cost": 1.0}


def test_a_recording_on_the_host_has_what_the_environment_gave_and_no_more(tmp_path):
    calls = []

    def scaling(obs):
        calls.append(1)
        obs *= 0
        return [3.0]

    asked = {"log_info": {"wear_cost": "sum"}, "record": tmp_path / "a.npz"}
    jaxpg.evaluate(scaling, env=Hyphened, episodes=1, **asked)
    steps = np.load(tmp_path / "a.npz")
    assert steps["obs"][:, 1].all() and [name for name in steps if "info" in name] == ["info.wear-cost"]
    assert len(calls) == 1 + len(steps["obs"])  # one environment, and not the num_envs of a run


def test_a_recording_does_not_replace_the_demonstrations(tmp_path):
    (file := tmp_path / "a.npz").write_text("dear")
    with pytest.raises(jaxpg.InputError, match="has the run's demonstrations"):
        jaxpg.evaluate(never, config=TINY.replace(algo="imitate", demonstrations=file), record=file)


def test_no_opponent_or_checkpoint_is_dropped_or_played_by_another_network(tmp_path):
    run = saved(tmp_path / "run", TINY, Nim())
    config = TINY.replace(eval_opponents=["random", run])
    with pytest.raises(jaxpg.InputError, match="record takes one opponent"):
        jaxpg.evaluate(never, config=config, env=Nim(), record=tmp_path / "a.npz")
    with pytest.raises(jaxpg.InputError, match="checkpoint has no effect with policy"):
        jaxpg.evaluate(run, env=Nim(), policy=run, checkpoint="best")
    other = saved(tmp_path / "other", TINY.replace(opponent_pool=2, activation="relu"), Nim())
    with pytest.raises(jaxpg.InputError, match="own policy can play its past"):
        jaxpg.evaluate(other, env=Nim(), policy=run, opponent="past")


def test_a_policy_in_training_does_not_reset_its_one_vector_environment():
    def vector():
        return gymnasium.vector.SyncVectorEnv([HostUneven] * 4)

    trainer = jaxpg.make_trainer(TINY, vector())
    policy = trainer.policy(trainer.init(jax.random.key(0)))
    with pytest.raises(jaxpg.InputError, match="is training in"):
        jaxpg.evaluate(policy)
    assert jaxpg.evaluate(policy, env=vector(), episodes=2).shape == (2,)


def test_a_received_runs_task_needs_trust_in_its_own_code_alone(tmp_path, monkeypatch, capsys):
    tasks = {"rich": {"env_params": {"pay": 10}}, "other": {"env": "tests.evaluating.plants:Salary"}}
    run = saved(tmp_path / "run", TINY.replace(algo="imitate", teacher=always_one, eval_tasks=tasks))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    command = ["eval", str(run), "--env", TINY.env, "--task"]
    assert main([*command, "rich", "--sweep", "env_params.tip=0,1"]) == 0
    assert "return 42 over 16 greedy episodes in each of 2 cells" in capsys.readouterr().out
    assert main([*command, "other"]) == 2 and "If you trust it, jaxpg resume" in capsys.readouterr().err


def test_dotted_and_nested_entries_of_a_task_are_merged():
    mixed = {"a.env_params.pay": 2, "a.env_params": {"tip": 1}, "a": {"env_ranges": {"luck": [0, 1]}}}
    whole = {"a": {"env_params": {"pay": 2, "tip": 1}, "env_ranges": {"luck": [0, 1]}}}
    assert jaxpg.Config(eval_tasks=mixed) == jaxpg.Config(eval_tasks=whole)
    with pytest.raises(jaxpg.InputError, match="did you mean 'env_params'"):
        jaxpg.Config(eval_tasks={"a.env_param.pay": 2})
    with pytest.raises(jaxpg.InputError, match="name a task by letters"):
        jaxpg.Config(eval_tasks={"v1.5": whole["a"]})


def test_a_rule_in_python_never_sees_a_finished_episode():
    def rule(obs):
        assert int(obs[0]) < int(obs[1])
        return np.float32([2])

    returns = jaxpg.evaluate(rule, env=HostUneven, episodes=8)
    assert len(set(returns.tolist())) > 1


def test_a_flag_keeps_the_hyphen_of_a_tasks_name():
    args = argparse.Namespace(eval_tasks=["any-mass.env-params.pole-mass=2"])
    assert given_settings(args) == {"eval_tasks": {"any-mass": {"env_params": {"pole_mass": 2}}}}


def test_one_nan_leaves_the_rest_of_a_repeated_actions_sum():
    class Patchy(Wage):
        def step(self, key, state, action, varied):
            moved = super().step(key, state, action, varied)
            return moved._replace(info={"cost": jnp.where(state[1] == 1, jnp.nan, 1.0)})

    class Keeping(jaxpg.PPO):
        keeps_info = {"cost": "sum"}

    trainer = jaxpg.make_trainer(TINY.replace(action_repeat=2), Patchy, algorithm=Keeping)
    rollout = trainer.collect(trainer.init(jax.random.key(0)))[1]
    assert rollout.info["cost"][:2, 0].tolist() == [1, 2]
