"""A user's own algorithm, through the examples: what it declares, and all that it gets for free."""

import ast
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpg
from examples.pqn import pqn
from examples.rnd import rnd
from examples.smooth_ppo import smooth_ppo
from jaxpg.algorithms.settings import BUILT_IN
from jaxpg.cli.main import main
from jaxpg.config.files import read_settings
from jaxpg.training.algorithms import resolve
from jaxpg.training.layout import Layout
from jaxpg.training.population import Population
from tests.data.walk import Walk
from tests.probes import BOX, Busy, Constant, Cue, assert_close, assert_same, on_host, shaken
from tests.runs.tiny import BATCH, assert_same_run, rows, stop_at
from tests.training.cases import advanced, initial

ROOT = Path(__file__).parents[2]
SMALL = {"num_envs": 4, "rollout_length": 8, "epochs": 2, "minibatches": 2, "hidden_sizes": [8]}
RUN = SMALL | {"env": "tests.data.walk:Walk", "total_steps": 6 * BATCH, "log_every": 2 * BATCH}
RUN |= {"periodic_episodes": 8, "eval_episodes": 8, "checkpoint_every": BATCH, "devices": 1}
slow = pytest.mark.slow


def imported_from_jaxpg(file):
    nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
    sources = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxpg")]
    attributes = [
        n.attr for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", "") == "jaxpg"
    ]
    return {alias.name for node in sources for alias in node.names} | set(attributes)


@pytest.mark.parametrize(
    "file",
    [f"jaxpg/algorithms/{name}.py" for name in BUILT_IN if name != "imitate"]  # which reports faults
    + [f"examples/{name}.py" for name in ("pqn", "rnd", "smooth_ppo")],
)
def test_an_algorithm_uses_only_public_names(file):
    type_aliases = {"Action", "Distribution", "Observation", "Params", "PyTree", "State"}
    assert set() < imported_from_jaxpg(ROOT / file) - type_aliases <= set(jaxpg.__all__)
    assert "now._" not in (ROOT / file).read_text("utf-8")


def test_its_defaults_fill_what_was_not_given_and_survive_a_file():
    config, found = resolve(
        jaxpg.Config(algo="examples.pqn:pqn", epochs=1, algo_options={"final_epsilon": 1})
    )
    assert found is pqn and (config.epochs, config.minibatches, config.activation) == (1, 8, "relu")
    assert config.algo_options == {"final_epsilon": 1.0, "decay_fraction": 0.2} and config.clip_eps is None
    assert resolve(jaxpg.Config(**config.settings()))[0] == config
    assert resolve(jaxpg.Config(num_envs=4096), pqn)[0].total_steps == 100 * 4096 * config.rollout_length
    assert resolve(jaxpg.Config(), jaxpg.A2C)[0] == jaxpg.Config(algo="a2c")


def test_a_sweep_of_its_options_may_be_a_dotted_name_in_toml(tmp_path):
    (file := tmp_path / "sweep.toml").write_text(
        'algo = "examples.rnd:rnd"\n[sweep]\nalgo_options.intrinsic_coef = [0, 1]'
    )
    members = jaxpg.Config(**read_settings(file)).members()
    assert [member.settings for member in members] == [{"algo_options.intrinsic_coef": x} for x in (0, 1)]


@pytest.mark.parametrize(
    ("settings", "algorithm", "message"),
    [
        ({"clip_eps": 0.1}, pqn, "clip_eps has no effect"),
        ({"sweep": {"entropy_coef": [0, 1]}}, pqn, "entropy_coef has no effect"),
        ({"algo_options": {"intrinsic_cof": 1}}, rnd, "did you mean 'intrinsic_coef'"),
        ({"algo_options": {"intrinsic_coef": "much"}}, rnd, "must be a number"),
        ({"sweep": {"algo_options.embedding_size": [1, 2]}}, rnd, "cannot be swept"),
        ({"algo_options": {"intrinsic_coef": 1}}, None, "no effect with algo ppo"),
        ({"sweep": {"algo_options.intrinsic_coef": [1]}}, None, "no effect with algo ppo"),
        ({"algo": "own", "estimator": "baseline"}, rnd, "estimator baseline is not"),
        ({"algo": "examples.rnd:State"}, None, "must be a subclass"),
        ({"algo": "examples.rnd:rdn"}, None, "did you mean"),
        ({"algo": "own"}, None, "give algorithm= again"),
    ],
)
def test_what_it_does_not_declare_is_refused(settings, algorithm, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.make_trainer(jaxpg.Config(**settings), Cue(), algorithm=algorithm)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"heads": lambda self: {"q": jaxpg.Head(5, "actor")}}, r"must be Head\(2, 'actor'\)"),
        (
            {"loss": lambda self, outputs, samples, now: (outputs.value.mean(), {})},
            "one number for each step",
        ),
        (
            {"loss": lambda self, outputs, samples, now: (outputs.value, {"step": outputs.value})},
            "the rows have",
        ),
        (
            {"improve": lambda self, key, params, state, batch, now: (params, state, {"x": batch.target})},
            "a scalar",
        ),
    ],
)
def test_its_own_mistakes_are_named(parts, message):
    with pytest.raises(jaxpg.InputError, match=message):
        trainer = jaxpg.make_trainer(
            jaxpg.Config(**SMALL), Constant(), algorithm=type("Mine", (jaxpg.PPO,), parts)
        )
        jax.eval_shape(lambda: trainer.step(trainer.init(jax.random.key(0))))


def test_ones_own_network_gives_the_further_heads_or_is_told_to():
    def network(others):
        def apply(params, carry, obs, episode_start):
            return carry, (obs * params[:2], obs[..., 0], *others(obs * params[2]))

        return jaxpg.Network(lambda key, obs: jnp.ones(3), lambda size: (), apply)

    def metrics(others):
        raw = {"normalize_reward": False, "normalize_obs": False}
        config = jaxpg.Config(num_envs=4, rollout_length=8, learning_rate=0, **raw)
        trainer = jaxpg.make_trainer(config, Constant(), network(others), algorithm=smooth_ppo)
        return trainer.step(trainer.init(jax.random.key(0)))[1]

    assert metrics(lambda ones: [{"reward": 3 * ones}]).own == {"reward_loss": 2.0}
    with pytest.raises(jaxpg.InputError, match="has a head reward"):
        metrics(lambda ones: [])


def test_pqn_explores_among_legal_actions_and_its_targets_are_q_lambdas():
    config = jaxpg.Config(**SMALL | {"num_envs": 64}, normalize_reward=False, gae_lambda=0.5, gamma=0.9)
    trainer = jaxpg.make_trainer(config, Busy(jaxpg.Discrete(4)), algorithm=pqn)
    state, rollout, _ = trainer.collect(trainer.init(jax.random.key(0)))
    rollout, _, target, *_ = on_host(trainer.estimate(state, rollout)[1])
    assert set(state.params) == {"actor", "q_head"}
    assert np.take_along_axis(rollout.obs["action_mask"], rollout.action[..., None], -1).all()
    assert_close(np.exp(rollout.log_prob), np.full(target.shape, 1 / 3))  # ε starts at 1
    continued = ~rollout.episode_start[1:]
    assert_close(rollout.next_heads["q"][:-1][continued], rollout.heads["q"][1:][continued])
    best, expected = rollout.next_heads["q"].max(-1), np.zeros_like(target)
    for t in reversed(range(8)):
        ahead = (
            best[t] if t == 7 else np.where(rollout.truncated[t], best[t], (best[t] + expected[t + 1]) / 2)
        )
        expected[t] = rollout.reward[t] + 0.9 * np.where(rollout.terminated[t], 0, ahead)
    assert_close(target, expected)
    with pytest.raises(jaxpg.InputError, match="one discrete choice"):
        jaxpg.make_trainer(config, Busy(BOX), algorithm=pqn)


@pytest.mark.slow
def test_a_run_from_the_command_line_logs_sweeps_plots_evaluates_and_exports(tmp_path, monkeypatch, capsys):
    shutil.copy(ROOT / "examples" / "pqn.py", tmp_path / "my_pqn.py")
    monkeypatch.chdir(tmp_path)
    flags = [
        word
        for name, value in RUN.items()
        for word in (f"--{name.replace('_', '-')}", str(value).strip("[]"))
    ]
    flags += ["--algo-options", "decay_fraction=0.01", "--sweep", "algo_options.final_epsilon=0.25,0.5"]
    assert main(["train", "--algo", "my_pqn:pqn", "--out", "run", *flags]) == 0
    assert [(row["member"], row["epsilon"], row["policy_loss"]) for row in rows("run")[-2:]] == [
        (0, 0.25, None),
        (1, 0.5, None),
    ]

    shutil.move("my_pqn.py", "run")  # a policy needs no code, and a folder may bring none
    assert main(["plot", "run", "--metric", "td_loss"]) == main(["export", "run"]) == 0
    capsys.readouterr()
    assert main(["eval", "run", "--member", "1", "--json"]) == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert json.loads(capsys.readouterr().out)["mean_return"] == pytest.approx(
        summary["members"][1]["eval_return"]
    )
    policy = jaxpg.load_policy("run", algorithm=pqn)
    obs = np.float32(np.random.default_rng(0).normal(size=(20, *policy.obs_spec.shape)))
    assert_same(jax.export.deserialize(Path("run/policy.jax").read_bytes()).call(obs), policy.act(obs))
    with pytest.raises(jaxpg.InputError, match="has the heads"):
        jaxpg.load_policy("run", algorithm=type("Other", (pqn,), {"heads": jaxpg.PPO.heads}))


def test_a_resume_imports_no_algorithm_that_the_folder_brings(tmp_path, monkeypatch, capsys):
    trainer = jaxpg.make_trainer(jaxpg.Config(**RUN, algo="examples.pqn:pqn"))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(trainer.init, jax.random.key(0)))
    folder = jaxpg.save(trainer, blank._replace(hyper=trainer.hyper), tmp_path)
    (folder / "brought.py").write_text("open('ran', 'w')")
    config = folder / "config.toml"
    config.write_text(config.read_text().replace("examples.pqn:pqn", "brought:pqn"))
    monkeypatch.chdir(folder)
    for command in (["resume", "."], ["train", "--config", "config.toml"]):
        assert main(command) == 2 and "--algo brought:pqn" in capsys.readouterr().err
    assert not Path("ran").exists()


@slow
def test_its_own_state_resumes_exactly(tmp_path):
    config = jaxpg.Config(**RUN | {"devices": 2}, shard="envs")
    jaxpg.train(config, tmp_path / "whole", algorithm=rnd)
    jaxpg.train(
        config.replace(log_every=2 * BATCH), tmp_path / "parts", algorithm=rnd, callbacks=[stop_at(BATCH)]
    )
    with pytest.raises(jaxpg.InputError, match="with algorithm="):
        jaxpg.resume(tmp_path / "parts")
    jaxpg.resume(tmp_path / "parts", algorithm=rnd)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
    assert rows(tmp_path / "whole")[0]["predictor_loss"] > rows(tmp_path / "whole")[-1]["predictor_loss"] > 0


@slow
@pytest.mark.parametrize("algorithm", [smooth_ppo, rnd, pqn])
def test_the_gpu_path_with_sharded_environments_equals_the_plain_one(algorithm):
    config = jaxpg.Config(**SMALL | {"num_envs": 128, "hidden_sizes": [12, 10]}, learning_rate=0.01)
    plain, tuned = (
        jaxpg.make_trainer(config, Walk(), None, optax.sgd, algorithm=algorithm, backend=path)
        for path in ("plain", "gpu")
    )
    population = Population(tuned, Layout(2, "envs", 1))
    state = on_host(initial(population))
    first = jax.tree.map(lambda leaf: leaf[0], state.train)
    first = first._replace(params=shaken(first.params))
    state = population.place(state._replace(train=jax.tree.map(lambda leaf: leaf[None], first)))
    state = jax.tree.map(lambda leaf: leaf[0], on_host(advanced(population, state, [1])[0]))
    expected, metrics = plain.step(first)
    assert_close((state.train, state.window.sums), (expected, metrics.by_name()), 5e-3, 5e-4)


def score(tmp_path, **settings):
    config = jaxpg.Config(seed=1000, eval_every=0, eval_episodes=64, devices=1, **settings)
    return jaxpg.train(config, tmp_path / config.algo.replace(":", "-"))["members"][0]["eval_return"]


@slow
@pytest.mark.parametrize(("env", "solved"), [("CartPole-v1", 475), ("Catch-bsuite", 0.95)])
def test_pqn_solves_with_its_defaults(tmp_path, env, solved):
    assert score(tmp_path, env=env, algo="examples.pqn:pqn") >= solved


@slow
def test_rnd_solves_a_deep_sea_that_ppo_does_not(tmp_path):
    task = {
        "env": "DeepSea-bsuite",
        "env_options": {"size": 20},
        "total_steps": rnd.default_settings["total_steps"],
    }
    assert score(tmp_path, **task, algo="ppo") < 0.1 < 0.9 < score(tmp_path, **task, algo="examples.rnd:rnd")
