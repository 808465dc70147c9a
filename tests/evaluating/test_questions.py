"""What can be asked of a trained policy, or of a plain function."""

import csv
import json
import logging
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.cli.main import main
from jaxpg.reports.statistics import mean_estimate
from jaxpg.store.folder import RunFolder
from tests.agents.tables import Nim
from tests.evaluating.plants import TINY, HostUneven, Uneven, Wage, always_one

LUCKY = TINY.replace(env_params={"luck": 1, "bonus": 0.5}, checkpoint_every=64, frame_stack=2)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its callback gets the policy, and logs a weight of it."""
    folder = tmp_path_factory.mktemp("questions") / "run"

    def weigh(row, policy):
        row["weight"] = policy.params["policy_head"]["bias"][0]
        row["step"], row["object"] = -1, object()
        if row["episodes"] and "eval_return" in row:
            row["on_demand"] = jaxpg.evaluate(policy, episodes=4, env_params={"bonus": 0, "luck": 0}).mean()

    jaxpg.train(LUCKY.replace(env_ranges={"tip": [0, 1]}, redraw_ranges=True), folder, callbacks=[weigh])
    return folder


def test_a_callback_gets_the_current_policy_and_what_it_adds_is_logged(run):
    rows = {row["step"]: row for row in RunFolder(run).rows()}
    assert list(rows) == [32, 64, 96, 128] and "object" not in rows[32]
    for step in (64, 128):
        assert (
            rows[step]["weight"] == jaxpg.load_policy(run, checkpoint=step).params["policy_head"]["bias"][0]
        )
    assert (
        rows[128]["on_demand"] == jaxpg.evaluate(run, episodes=4, env_params={"bonus": 0, "luck": 0}).mean()
    )


def test_every_cell_of_a_sweep_meets_the_same_episodes_in_one_program(run, caplog):
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        grid = jaxpg.evaluate(
            run,
            sweep={"env_params": {"pay": [1, 2, 5], "level": [0, 1]}},
            metric=None,
            log_info={"odd": "last"},
        )
    assert caplog.text.count("Compiling jit(play)") == 1
    official = jaxpg.evaluate(run)
    assert official.std() > 0.5
    np.testing.assert_allclose(
        grid["eval_return"], np.broadcast_to(official + np.array([0, 4, 16])[:, None, None], (3, 2, 16)), 1e-5
    )
    assert grid["eval_info/odd"].mean((0, 2)).tolist() == [0, 1]


def test_a_sweep_of_a_shape_builds_each_cell(run):
    narrow, wide = jaxpg.evaluate(run, sweep={"env_params.width": [1, 3]})
    np.testing.assert_allclose(wide - narrow, 8, 1e-5)


def test_ranges_replace_the_runs(run):
    tips = jaxpg.evaluate(run, env_ranges={"tip": "log:10:20"}, log_info={"tip": "last"}, metric="tip")
    assert 10 <= tips.min() < tips.max() <= 20


RULES = {
    "python": lambda obs: 1 if obs["own"]["luck"] > 0.5 else 0,
    "jax": lambda obs: jnp.where(obs["own"]["luck"] > 0.5, 1.0, 0.0),
    "both": lambda obs: jnp.int32(1) if obs["own"]["luck"] > 0.5 else 0,
    "key": lambda obs, key: jax.random.bernoulli(key, jnp.float32(obs["own"]["luck"] > 0.5)),
}


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_rule_plays_the_official_episodes(run, rule):
    fixed = {"env_params": {"tip": 0, "pay": 0}}
    luck = jaxpg.evaluate(run, env_params={"tip": 0, "pay": 0, "bonus": 0}) / 4
    expected = 4 * luck + 2 * (luck > 0.5)
    np.testing.assert_allclose(jaxpg.evaluate(run, policy=rule, **fixed), expected, 1e-5)


def test_a_function_or_a_policy_needs_no_folder(run):
    official = jaxpg.evaluate(run)
    np.testing.assert_array_equal(jaxpg.evaluate(jaxpg.load_policy(run)), official)
    assert jaxpg.evaluate(always_one, env=Wage, env_params={"bonus": 2}, episodes=3).tolist() == [12] * 3
    config = RunFolder(run).config()
    np.testing.assert_array_equal(
        jaxpg.evaluate(always_one, config=config), jaxpg.evaluate(run, policy=always_one)
    )
    trainer = jaxpg.make_trainer(TINY.replace(env_params={"pay": 3}), Wage(fee=1))
    assert jaxpg.evaluate(trainer.policy(trainer.init(jax.random.key(0))), episodes=2).tolist() == [8, 8]


def test_pythons_random_draws_are_not_frozen():
    costs = jaxpg.evaluate(lambda obs: random.randrange(2), env=Wage, log_info={"cost": "sum"}, metric="cost")
    assert len(set(costs)) == 5


def test_a_rule_plays_on_the_host_and_in_a_game_and_is_clipped():
    for env in (Uneven, HostUneven):
        results = jaxpg.evaluate(
            lambda obs: [obs[1]], env=env, episodes=8, log_info={"t": "last"}, metric=None
        )
        steps = results["eval_info/t"]
        np.testing.assert_array_equal(results["eval_return"], steps * steps.clip(2, 6))
    wins = jaxpg.evaluate(lambda obs: 0, env=Nim(), episodes=64, metric="win_rate")
    assert 0 < wins.mean() < 1


def test_a_host_sweep_meets_the_same_episodes():
    once, thrice = jaxpg.evaluate(
        lambda obs: [3.0], env=HostUneven, episodes=8, sweep={"env_params.rate": [1, 3]}
    )
    assert once.std() > 0 and (thrice == 3 * once).all()


def test_a_function_is_rendered(tmp_path):
    last = jaxpg.render(lambda obs: [5.0], tmp_path / "a.gif", env=Uneven())
    assert last.ended and last.total == 5 * last.step


def test_two_policies_get_a_paired_difference(run, tmp_path, capsys):
    rule, out = "tests.evaluating.plants:always_one", [str(tmp_path / name) for name in ("a.csv", "a.png")]
    gains = jaxpg.evaluate(
        always_one,
        config=LUCKY,
        against=lambda obs: 0,
        sweep={"env_params.bonus": [1, 2]},
        out=tmp_path / "curve.png",
    )
    np.testing.assert_allclose(gains, [[4] * 16, [8] * 16], 1e-5)
    flags = ["--sweep", "env_params.bonus=0,1", "env_params.pay=1,2", "--log-info", "cost=sum", "--out", *out]
    assert main(["eval", str(run), "--checkpoint", "64", "--against", rule, *flags]) == 0
    assert "paired difference" in capsys.readouterr().out
    with open(out[0]) as file:
        table = {tuple(row.values())[:4]: row for row in csv.DictReader(file)}
    ours, gain = (table["0.0", "2.0", "return", label] for label in ("run", "paired difference"))
    assert float(ours["low"]) < float(ours["mean"]) < float(ours["high"]) and float(gain["mean"]) == 0
    assert float(table["1.0", "1.0", "info/cost", rule]["mean"]) == 8
    assert (tmp_path / "a.png").exists() and (tmp_path / "curve.png").exists()
    assert main(["eval", str(run), "--against", "64", "--json"]) == 0
    assert [row["policy"] for row in json.loads(capsys.readouterr().out)["table"]] == [
        "run",
        "64",
        "paired difference",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sweep": {"gamma": [0.9]}}, "cannot sweep gamma"),
        ({"sweep": {"env_params.pay": "uniform:0:1"}}, "use env_ranges"),
        ({"sweep": {"env_params.pey": [1]}}, "pey"),
        ({"sweep": {"env_params.pay": [1]}, "env_params": {"pay": 2}}, "is swept"),
        ({"sweep": {"env_params.pay": range(5000)}}, "past the limit"),
        ({"sweep": {"env_params.pay": [1]}, "record": "a.npz"}, "cannot go with a sweep"),
        ({"out": "a.png"}, "needs a sweep"),
        ({"record": "a.csv"}, "npz"),
        ({"log_info": {"cost": "sum"}}, "no effect"),
        ({"log_info": {"kost": "sum"}, "metric": None}, "kost"),
        ({"policy": lambda obs: 2}, "not in Discrete"),
        ({"policy": lambda obs: jnp.float32(0.5)}, "not in Discrete"),
        ({"policy": lambda obs: [0, 1]}, "must give one action"),
        ({"policy": lambda obs: obs["nothing"]}, "failed on one observation"),
        ({"policy": always_one, "sample": True}, "sample has no effect"),
        ({"config": TINY}, "config has no effect"),
    ],
)
def test_a_bad_question_is_refused(run, arguments, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.evaluate(run, **arguments)


DRAWS = {
    "normal": (lambda rng, n: rng.normal(size=n), 0),
    "skewed": (lambda rng, n: rng.lognormal(size=n), np.exp(0.5)),
    "rare share": (lambda rng, n: 1.0 * (rng.random(n) < 0.03), 0.03),
    "crashes": (lambda rng, n: rng.normal(size=n) - 100 * (rng.random(n) < 0.1), -10),
}


@pytest.mark.parametrize("episodes", [32, 256])
@pytest.mark.parametrize("kind", DRAWS)
def test_the_interval_of_a_mean_over_episodes_covers_it(kind, episodes):
    (draw, truth), rng = DRAWS[kind], np.random.default_rng(0)
    found = [mean_estimate(draw(rng, episodes)) for _ in range(600)]
    assert 0.93 <= np.mean([low <= truth <= high for _, low, high in found]) < 1
