"""The path tuned for a GPU, run on the CPU against the plain one."""

import re

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import jaxpg
from jaxpg.math.trees import at
from jaxpg.training.evaluation import FINAL
from jaxpg.training.layout import Layout
from jaxpg.training.population import Population
from tests.data.walk import Walk
from tests.probes import BOX, MULTI, Busy, Cue, assert_close, assert_same, on_host, shaken
from tests.training.cases import advanced, evaluated, initial

BASE = {"num_envs": 128, "rollout_length": 6, "hidden_sizes": [12, 10], "learning_rate": 0.3}
BASE |= {"normalize_obs": True, "periodic_episodes": 8, "eval_episodes": 8, "eval_sample": True}
REUSE = {"epochs": 2, "minibatches": 2}
slow = pytest.mark.slow

CASES = {
    "ppo": (
        Cue(3),
        REUSE | {"stagger_starts": True, "layer_norm": True, "target_kl": 1e3, "value_clip": 0.2},
    ),
    "trpo": (Cue(3), REUSE | {"algo": "trpo", "cg_iterations": 3}),
    "reinforce": (Walk(), {"algo": "reinforce", "rollout_length": 3}),
    "a2c": (Busy(BOX), {"algo": "a2c", "estimator": "n_step", "shared_torso": True, "action_bounds": "tanh"}),
    "few envs": (Busy(MULTI), REUSE | {"num_envs": 6, "noise_correlation": 0.5, "reset_pool": 3}),
    "no critic": (Cue(3), {"algo": "reinforce", "estimator": "trajectory", "hidden_sizes": []}),
    "critic's keys": (Busy(BOX, side=17), REUSE | {"critic_keys": ["secret"], "precision": "highest"}),
    "cnn": (Busy(BOX, side=6), REUSE | {"encoder": "cnn", "conv_channels": [6, 5], "normalize_obs": False}),
    "gru": (Busy(BOX), REUSE | {"memory": "gru", "memory_size": 4, "sequence_length": 3}),
    "lstm": (Cue(3), {"algo": "a2c", "memory": "lstm", "memory_size": 4, "shared_torso": True}),
    "mingru": (Cue(3), REUSE | {"memory": "mingru", "memory_size": 4, "importance_weight": "trajectory"}),
}


class Residual(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, obs):
        hidden = nn.Dense(12)(obs)
        hidden += nn.Dense(12)(nn.relu(nn.LayerNorm()(hidden)))
        return nn.Dense(self.actions)(hidden), nn.Dense(1)(hidden)


def trainers(name, network=None, tuned="gpu", **changes):
    env, settings = CASES[name]
    config = jaxpg.Config(**BASE | settings | changes)
    # Adam would magnify rounding.
    return [jaxpg.make_trainer(config, env, network, optax.sgd, backend=path) for path in ("plain", tuned)]


def assert_same_steps(plain, tuned, tolerance=2e-3):
    first = on_host(plain.init(jax.random.key(0)))
    state = first._replace(params=shaken(first.params))
    assert jax.tree.structure(jax.eval_shape(tuned.init, jax.random.key(0))) == jax.tree.structure(first)
    for _ in range(2):
        expected = on_host(plain.step(state))
        assert_close(tuned.step(state), expected, rtol=tolerance, atol=tolerance / 10)
        moved = jax.tree.map(lambda new, old: np.abs(new - old).max(), expected[0].params, state.params)
        assert max(jax.tree.leaves(moved)) > tolerance
        state = expected[0]


@pytest.mark.parametrize("name", ["ppo", *(pytest.param(name, marks=slow) for name in list(CASES)[1:])])
def test_an_iteration_equals_the_plain_one(name):
    assert_same_steps(*trainers(name))


@slow
def test_an_iteration_with_ones_own_network_equals_the_plain_one():
    assert_same_steps(*trainers("ppo", Residual(2), hidden_sizes=(64, 64), layer_norm=False))


@pytest.mark.usual_compiler
@pytest.mark.parametrize("path", ["cpu", "gpu", "tpu"])
def test_a_large_odd_batch_equals_the_plain_one(path):
    """Some releases of XLA miscompile a batched product and a sum on the CPU, but only at such sizes."""
    assert_same_steps(
        *trainers(
            "ppo", tuned=path, num_envs=3 * 1367, rollout_length=9, minibatches=1, hidden_sizes=[33, 17]
        )
    )


@slow
@pytest.mark.parametrize("name", ["ppo", "trpo", "reinforce", "lstm"])  # the last is A2C
@pytest.mark.parametrize(
    "layout", [Layout(1, "members", 2), Layout(2, "envs", 1)], ids=["population", "sharded"]
)
def test_members_and_shards_equal_single_plain_runs(name, layout):
    plain, tuned = trainers(name, num_seeds=layout.group_size)
    population = Population(tuned, layout)
    state, _ = advanced(population, initial(population), [1])
    for member in range(layout.group_size):
        expected, _ = plain.step(plain.init(jax.random.key(member)))
        assert_close(at(on_host(state.train._replace(unreported=None)), member), expected, 2e-3, 2e-4)


@pytest.mark.slow
def test_evaluation_plays_every_episode_at_once_and_as_the_plain_path_does():
    plain, tuned = trainers("few envs", eval_episodes=40, periodic_episodes=20)
    reference, population = (Population(trainer, Layout(1, "envs", 1), 1000) for trainer in (plain, tuned))
    state = initial(reference)
    returns = evaluated(population, state, FINAL)
    assert returns.shape == (1, 40) and len(np.unique(returns)) > 3
    assert_same(returns[:, :20], evaluated(reference, state, FINAL))
    assert max(Population(tuned, Layout(1, "envs", 1), 25).widths[0]) == 25


def test_a_gpu_gets_the_tuned_path_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    paths = [jaxpg.make_trainer(jaxpg.Config(backend=name), Cue()).setup.tuning for name in ("auto", "plain")]
    assert [path.few_launches for path in paths] == [True, False]
    with pytest.raises(jaxpg.InputError, match="backend"):
        jaxpg.make_trainer(jaxpg.Config(), Cue(), backend="cuda")


@pytest.mark.parametrize(
    ("name", "precision", "expected"),
    [("ppo", "float32", {False}), ("ppo", "highest", {True}), ("trpo", "float32", {True})],
)
def test_products_are_true_float32_where_asked_and_throughout_trpo(name, precision, expected):
    _, tuned = trainers(name, precision=precision)
    program = str(jax.make_jaxpr(tuned.step)(jax.eval_shape(tuned.init, jax.random.key(0))))
    assert {"HIGHEST" in options for options in re.findall(r"(?s)dot_general\[(.*?)\] ", program)} == expected


@slow
def test_the_accelerator_preset_learns_on_the_tuned_path(tmp_path):
    summary = jaxpg.train(jaxpg.preset("CartPole-v1", variant="accelerator").replace(backend="gpu"), tmp_path)
    assert summary["members"][0]["eval_return"] >= 475
