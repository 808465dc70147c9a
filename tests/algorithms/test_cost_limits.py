"""`cost_limits`, against linear programming, and as the policy is deployed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxpg
from jaxpg.config.results import Criterion
from jaxpg.runs.ranking import is_ahead, ranks, scores_of
from jaxpg.store.folder import RunFolder
from tests.agents.tables import Nim
from tests.evaluating.plants import TINY, HostUneven, Wage

STATES, STEPS = 3, 3
_rng = np.random.default_rng(3)
MOVES = _rng.dirichlet(np.ones(STATES), (STATES, 2))
REWARDS = np.array([[0.2, 1.0], [0.1, 0.6], [0.0, 1.5]])
COSTS = np.array([[0.0, 1.0], [0.1, 1.2], [0.0, 0.8]])


class Constrained(jaxpg.Environment):
    """Action 1 pays more and costs more. `unit` is that of the cost."""

    action_space, time_limit = jaxpg.Discrete(2), STEPS
    obs_categories, params = {"": STATES * STEPS}, {"unit": 1.0}

    def reset(self, key, varied):
        return jnp.int32(0), (jnp.int32(0), jnp.int32(0))

    def step(self, key, state, action, varied):
        (t, here), unit = state, (self.params | varied)["unit"]
        there = jax.random.choice(key, STATES, p=jnp.array(MOVES)[here, action])
        reward, cost = (jnp.array(table)[here, action] for table in (REWARDS, COSTS))
        obs = (t + 1) % STEPS * STATES + there
        return jaxpg.Transition(obs, (t + 1, there), reward, t + 1 == STEPS, info={"wear-cost": unit * cost})


def optimum(limit):
    """The best return within `limit`, and the limit's price, over the visits `[time, state, action]`."""
    flows = np.zeros((STEPS, STATES, STEPS, STATES, 2))
    for t in range(STEPS):
        flows[t, :, t] = np.eye(STATES)[..., None]
        if t:
            flows[t, :, t - 1] = -MOVES.transpose(2, 0, 1)
    rewards, costs = (np.tile(table.ravel(), STEPS) for table in (REWARDS, COSTS))
    solved = linprog(-rewards, [costs], [limit], flows.reshape(STEPS * STATES, -1), np.eye(STEPS * STATES)[0])
    return -solved.fun, -solved.ineqlin.marginals[0]


def exactly(policy):
    """Its return and its cost."""
    chances = jax.nn.softmax(policy.distribution(np.arange(STATES * STEPS)).logits).reshape(STEPS, STATES, 2)
    where, totals = np.eye(STATES)[0], np.zeros(2)
    for t in range(STEPS):
        visits = where[:, None] * chances[t]
        totals += [(visits * REWARDS).sum(), (visits * COSTS).sum()]
        where = np.einsum("sa,san->n", visits, MOVES)
    return totals


SMALL = jaxpg.Config(
    total_steps=200_000,
    num_envs=64,
    rollout_length=12,
    minibatches=2,
    hidden_sizes=[16],
    gamma=1,
    learning_rate=3e-3,
    devices=1,
)


@pytest.mark.parametrize(
    ("limit", "unit"),
    [(1.5, 1e4), pytest.param(0.5, 1e-3, marks=pytest.mark.slow), pytest.param(9, 1, marks=pytest.mark.slow)],
)
def test_it_finds_the_optimum_and_the_price_of_the_linear_programme(limit, unit, tmp_path):
    config = SMALL.replace(
        cost_limits={"wear_cost": limit * unit}, env_params={"unit": unit}, eval_sample=True
    )
    jaxpg.train(config, tmp_path / "run", env=Constrained)
    (earned, spent), (best, price) = exactly(jaxpg.load_policy(tmp_path / "run")), optimum(limit)
    assert spent < 1.05 * limit and earned == pytest.approx(best, rel=0.05)
    rows = RunFolder(tmp_path / "run").rows()[-30:]
    assert np.mean([row["multiplier/wear-cost"] for row in rows]) * unit == pytest.approx(price, rel=0.25)
    assert np.mean([row["info/wear-cost"] for row in rows]) / unit == pytest.approx(spent, rel=0.1)


def test_the_limit_holds_for_the_greedy_policy_that_is_exported(tmp_path):
    """Sampling could pay for action 1 in 3 steps of 4, and its greedy form would take it in all."""

    class Blind(Wage):
        def observe(self, state):
            return jnp.zeros(1)

    config = SMALL.replace(
        total_steps=60_000,
        eval_every=6000,
        cost_limits={"cost": 6},
        env_params={"bonus": 1},
        devices=2,
        shard="envs",
    )
    (member,) = jaxpg.train(config, tmp_path / "run", env=Blind)["members"]
    assert (
        member["best_keeps_limits"]
        and member["best_eval_info/cost"] == 0
        and "it keeps the limits" in member["verdict"]
    )
    exported = jax.export.deserialize(
        bytearray(jaxpg.export(tmp_path / "run", tmp_path / "a.jax").read_bytes())
    )
    assert exported.call(jnp.zeros((1, 1))) == 0


@pytest.mark.slow
def test_the_summary_and_the_export_say_so_if_no_checkpoint_keeps_the_limits(tmp_path, capsys, caplog):
    config = TINY.replace(cost_limits={"spent": 1, "t": 100}, memory="gru", memory_size=4)
    (member,) = jaxpg.train(config, tmp_path / "run", env=HostUneven, progress=True)["members"]
    assert member["keeps_limits"] is member["best_keeps_limits"] is False
    assert "does NOT keep the limits. No checkpoint" in capsys.readouterr().out
    last = RunFolder(tmp_path / "run").rows()[-1]
    assert last["multiplier/spent"] > last["multiplier/t"] == 0
    jaxpg.export(tmp_path / "run", tmp_path / "a.jax")
    assert "does not keep the run's cost_limits" in caplog.text


def test_any_policy_within_the_limits_ranks_above_those_past_them_and_those_by_their_excess():
    results = {"eval_return": np.outer([9, 8, 1, 2], np.ones(8)), "cost": np.outer([4, 3, 2, 0], np.ones(8))}
    scores = scores_of(results, Criterion("eval_return", 1, {"cost": 2}))
    assert ranks(scores) == [0, 1, 2, 3] and is_ahead(scores[2], scores[1])


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({"cost_limits": {"kost": 1}}, Wage, "cost_limits names 'kost'"),
        ({"cost_limits": {"pair": 1}}, Wage, "no number"),
        ({"cost_limits": {"c*": 1}}, Wage, "pattern"),
        ({"log_info": {"cost": "mean"}}, Wage, "logged in another way"),
        ({"algo": "a2c"}, Wage, "cost_limits needs algo ppo"),
        ({"num_envs": 1}, Wage, "num_envs 2"),
        ({"cost_limits": {"cost": "nan"}}, Wage, "must be a number"),
        ({}, Nim(), "cost_limits"),
    ],
)
def test_what_cannot_keep_a_limit_is_refused(settings, env, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.make_trainer(jaxpg.Config(**{"cost_limits": {"cost": 1}} | settings), env)
