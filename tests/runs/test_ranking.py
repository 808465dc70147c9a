"""Seeded simulations of what picks a best policy, a winner, and a verdict on random play."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import jaxpg
from jaxpg.config.results import Criterion
from jaxpg.runs.contest import contest, leader_among
from jaxpg.runs.hooks.best import Best
from jaxpg.runs.ranking import is_ahead, means_of, ranks
from jaxpg.runs.suggestions import suggestions
from jaxpg.runs.summary import baselines
from jaxpg.training.evaluation import FINAL, PERIODIC

RUNS = 400
"""Each member of a simulated population is an independent run."""
EVERYONE = np.ones(RUNS, bool)


class Simulated:
    """A session whose policy is a pair: its true score, and the share of its episodes that diverge.

    An episode adds the luck of its start, which all policies share, and some of its own. One that diverges
    gives 0, as with a cost for each step.
    """

    criterion = Criterion("eval_return", 1)

    def __init__(self, start_luck=10.0, own_luck=1.0, members=RUNS, **settings):
        config = jaxpg.Config(**{"num_seeds": members, "eval_episodes": 64} | settings)
        self.population, self._luck = SimpleNamespace(config=config), (start_luck, own_luck)
        self.policy, self.played, self.toll = (0.0, 0.0), 0, np.zeros(config.num_members)
        self._random = np.random.default_rng(0)

    def tasks(self):
        return [{"env_params.toll": toll} for toll in self.toll]

    def policy_arrays(self, prefix):
        return {f"{prefix}.params": np.broadcast_to(self.policy, (len(self.toll), 2))}

    def play(self, trial, episodes, members, leaders=None, tasks=(), only=None):
        score, share = (leaders or self.policy_arrays("best"))["best.params"].T[..., None] * (
            not trial.at_random
        )
        starts = np.random.default_rng([trial.stream, trial.number]).normal(size=(episodes, len(members))).T
        tolls = np.array([[task["env_params.toll"]] for task in tasks or self.tasks()])
        returns = (
            score - tolls + self._luck[0] * starts + self._luck[1] * self._random.normal(size=starts.shape)
        )
        diverged = self._random.random(starts.shape) < share
        self.played += episodes * members.sum()
        results = {"eval_return": np.where(diverged, 0, returns), "eval_diverged": diverged}
        return {name: np.where(members[:, None], values, np.nan) for name, values in results.items()}


def best_of(session, policies, between=lambda step, best: best):
    """The entries of the summary, after a run that passed through `policies`, and the last one's scores."""
    best = Best(session, {})
    for step, policy in enumerate(policies):
        session.policy, best = policy, between(step, best)
        best.consider(session.play(PERIODIC, 32, EVERYONE), steps := np.full(RUNS, step))
    best.settle(EVERYONE, steps)
    final = session.play(FINAL, 64, EVERYONE)
    entries = best.summaries(final, steps)
    return {name: np.array([entry[name] for entry in entries]) for name in entries[0]}, means_of(final)


@pytest.mark.parametrize("count", [2, 3, 8, 256])
def test_a_clear_lead_is_one_by_students_paired_test(count):
    for gains in np.random.default_rng(count).normal(1.5 / math.sqrt(count), size=(100, count)):
        p_value = stats.ttest_1samp(gains, 0, alternative="greater").pvalue
        assert is_ahead(gains, np.zeros(count)) == (p_value < 0.05)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"), [([2, 2], [1, 1], True), ([1, 5], [1, 5], False), ([9], [1], False)]
)
def test_leads_without_any_spread(ours, theirs, expected):
    assert is_ahead(np.array(ours, float), np.array(theirs, float)) == expected


def test_pure_noise_gives_no_earlier_best_and_no_inflated_score():
    best, _ = best_of(Simulated(start_luck=0), [(0, 0)] * 10)
    assert (best["best_step"] < 9).mean() < 0.07
    assert abs(best["best_eval_return"].mean()) < 3 / math.sqrt(64 * RUNS)  # the highest of ten gives 0.27


def test_the_luck_of_the_starts_does_not_hide_the_best():
    """On episodes of their own, these policies' means would have a standard error of 1.8."""
    best, last = best_of(Simulated(), [(score, 0) for score in (0, 1, 3, 1.5, 2, 1)])
    assert (best["best_step"] == 2).mean() > 0.99
    assert (best["best_eval_return"] - last["eval_return"]).mean() == pytest.approx(2, abs=0.05)


def test_the_best_is_seldom_worse_than_the_last():
    best, last = best_of(Simulated(), [(score, 0) for score in np.linspace(0, 0.5, 10)])
    is_last = best["best_step"] == 9
    assert is_last.mean() > 0.95 and (best["best_eval_return"] == last["eval_return"])[is_last].all()


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ([(-50, 1), (-50, 0), (-50, 0.9)], 1),
        ([(-50, 0), (-20, 0.6)], 0),  # its other episodes do not make up for them
        ([(-50, 0), (-50, 0.2)], 0),
        ([(-90, 0), (-20, 0.002), (-90, 0)], 1),  # but a rare accident does not outweigh all that was learned
    ],
)
def test_diverging_never_makes_a_policy_the_best(policies, expected):
    best, _ = best_of(Simulated(start_luck=0, own_luck=0), policies)
    assert (best["best_step"] == expected).mean() > 0.99


def test_the_leader_plays_again_on_a_new_task():
    session = Simulated()

    def harder(step, best):
        session.toll = np.full(RUNS, 100.0 * step)
        return best

    best, _ = best_of(session, [(0, 0), (5, 0), (2, 0)], harder)
    assert (best["best_step"] == 1).all() and best["best_eval_return"].mean() == pytest.approx(-195, abs=0.3)


def test_the_leader_plays_again_after_a_resume():
    """Its stored score may be from other episodes, or from another number of them."""
    session = Simulated()

    def resumed(step, best):
        return Best(session, best.arrays | {"best.score": np.full(RUNS, 1e3)}) if step else best

    assert (best_of(session, [(0, 0), (5, 0), (2, 0)], resumed)[0]["best_step"] == 1).all()


def test_an_episode_without_the_score_is_no_help():
    assert ranks(np.array([[30, np.nan], [30, 30], [np.nan, np.nan], [30, 30]])) == [1, 2, 0, 2]
    assert means_of({"eval_info/x": np.array([[30, np.nan]])})["eval_info/x"] == 30


@pytest.mark.parametrize(("lines", "seeds"), [(2, 1), (2, 2), (2, 5), (3, 2), (8, 3)])
def test_equal_settings_give_no_clear_winner_and_better_ones_do(lines, seeds):
    random, sound = np.random.default_rng(0), np.ones((lines, seeds), bool)
    of_seeds = random.normal(size=(RUNS, lines, seeds, 1)) * (seeds > 1)
    sweeps = of_seeds + random.normal(size=(RUNS, lines, seeds, 16))
    assert np.mean([leader_among(range(lines), scores, sound).is_clear for scores in sweeps]) < 0.07
    sweeps[:, 1] += 50
    assert {leader_among(range(lines), scores, sound) for scores in sweeps[:20]} == {(1, True)}


def test_the_line_with_fewer_failures_leads():
    scores, sound = (
        np.arange(3.0)[:, None, None] * np.ones((3, 2, 4)),
        np.array([[1, 0], [0, 1], [0, 0]], bool),
    )
    assert leader_among([0, 2], scores, sound) == (0, True)
    assert leader_among([0, 1, 2], scores, sound) == (1, False)  # they have no seed in common
    assert leader_among([2], scores, sound) is None


def test_rivals_on_different_tasks_each_play_all_of_them():
    session = Simulated(0, 0, members=2, sweep={"gamma": [0.1, 0.2, 0.3]})
    session.policy = np.array([[0, 0], [0, 0], [4, 0], [4, 0], [1, 0], [1, 0]])
    session.toll = np.array([0, 2, 10, 2, 0, 2])
    assert contest(session, np.ones(6, bool))[:, 0].tolist() == [-5, -2, -1, 2, -4, -1]


@pytest.mark.parametrize(("score", "low", "high"), [(0, 0, 0.07), (-1, 0, 0), (0.7, 0.97, 1), (3, 1, 1)])
def test_how_often_a_policy_is_said_to_beat_random_play(score, low, high):
    session = Simulated()
    session.policy = score, 0
    found = baselines(session, session.play(FINAL, 64, EVERYONE), EVERYONE)
    assert low <= np.mean([baseline.is_beaten for baseline in found.values()]) <= high
    if score == 3:  # a clear case costs one periodic evaluation
        assert session.played == (64 + 32) * RUNS


HEALTHY = {"entropy": 0.5, "approx_kl": 0.01, "explained_variance": 0.8, "learning_rate": 1e-3}


@pytest.mark.parametrize(
    ("entry", "last", "word"),
    [
        ({}, {}, "No logged number"),
        ({"eval_diverged": 0.25}, {}, "25.0% of its episodes diverged"),
        ({"steps": 1}, {}, "raise total_steps"),
        ({}, {"episode_return": 9}, "eval_sample"),
        ({}, {"approx_kl": 0.5}, "lower learning_rate"),
        ({}, {"entropy": 0.6999}, "raise learning_rate"),
        ({}, {"entropy": 0.001}, "stopped exploring"),
        ({}, {"action_std": 0.01, "entropy": -3}, "stopped exploring"),
        ({}, {"action_std": 5}, "lower entropy_coef"),
        ({}, {"clipped_actions": 0.9}, "90% of its actions"),
        ({}, {"explained_variance": 0.0}, "critic"),
    ],
)
def test_each_sign_gets_its_own_suggestion(entry, last, word):
    entry, first = {"eval_return": 1, "steps": 10**6} | entry, HEALTHY | {"entropy": 0.7, "action_std": 1}
    (found,) = suggestions(jaxpg.Config(), entry, first, HEALTHY | last, np.array([0.0, 2.0]))
    assert word in found
