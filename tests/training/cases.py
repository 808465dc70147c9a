"""A few trainers that between them use every feature, each compiled once for all the tests that read it."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxpg
from jaxpg.algorithms.iteration import Snapshot
from jaxpg.algorithms.trpo import LocalModel
from jaxpg.backends.tuning import Tuning
from jaxpg.math.counter import StepCount
from jaxpg.spaces.discrete import Discrete
from jaxpg.training.evaluation import FINAL
from tests.probes import BOX, MULTI, Busy, on_host, shaken

ENVS, LENGTH, GAMMA = 16, 12, 0.9
_ALL = {
    "num_envs": ENVS,
    "rollout_length": LENGTH,
    "gamma": GAMMA,
    "hidden_sizes": [8],
    "normalize_obs": True,
}
_REUSE = {"epochs": 2, "minibatches": 2}
_PLANTED = {"nan_obs_at": [-1, -1], "nan_reward_at": [-1, -1]}

CASES = {
    "plain": (
        Busy(BOX, side=17),  # a costly reset, which is kept off the step
        _REUSE
        | {
            "target_kl": 1e6,
            "value_clip": 1e6,
            "normalize_advantage": False,
            "total_steps": 4 * ENVS * LENGTH,
        }
        | {"env_ranges": _PLANTED | {"pay": [1, 2]}, "discount_weight": True},
    ),
    "gru": (
        Busy(MULTI),
        _REUSE
        | {"memory": "gru", "memory_size": 4, "sequence_length": 4, "encoder": "cnn", "conv_channels": [6]}
        | {"layer_norm": True, "critic_keys": ["secret"], "noise_correlation": 0.9, "stagger_starts": True},
    ),
    "lstm": (
        Busy(BOX),
        {"algo": "a2c", "estimator": "n_step", "memory": "lstm", "memory_size": 4, "shared_torso": True}
        | {"memory_layers": 2}
        | {"action_bounds": "tanh", "noise_correlation": 0.9, "reset_pool": 3, "bootstrap_time_limit": False},
    ),
    "mingru": (
        Busy(Discrete(4)),
        _REUSE
        | {"importance_weight": "trajectory", "memory": "mingru", "memory_size": 4, "rollout_length": 3},
    ),
    "reinforce": (
        Busy(Discrete(4)),
        {"algo": "reinforce", "rollout_length": 3, "normalize_advantage": False, "normalize_reward": False}
        | {"env_ranges": _PLANTED},
    ),
    "trpo": (Busy(MULTI), _REUSE | {"algo": "trpo", "shared_torso": True}),
}


class Iteration(NamedTuple):
    before: Any
    after: Any
    metrics: Any
    batch: Any


def make_trainer(name):
    env, settings = CASES[name]
    return jaxpg.make_trainer(
        jaxpg.Config(**_ALL | settings), env=env, tuning=Tuning(cpu_products=True, piece_samples=64)
    )


class Case:
    """A trainer, and its first iterations from shaken parameters at a learning rate of 0."""

    def __init__(self, name):
        self.trainer = trainer = make_trainer(name)
        self.config, self.env, self.agent = trainer.config, trainer.vector.env, trainer.setup.agent

        @jax.jit
        def step_and_show_batch(state):
            state, rollout, tally = trainer.collect(state)
            state, batch = trainer.estimate(state, rollout)
            state, diagnostics = trainer.improve(state, batch)
            return *trainer.finish(state, batch, tally, diagnostics), batch

        self._step = step_and_show_batch
        first = trainer.init(jax.random.key(0))
        self.history = [self.step(first._replace(params=shaken(first.params)), learning_rate=0)]
        for _ in range(3):
            self.history.append(self.step(self.history[-1].after))
        self.last = self.history[-1]

    def step(self, state, **hyper):
        state = state._replace(hyper=state.hyper._replace(**{k: np.float32(v) for k, v in hyper.items()}))
        return Iteration(*on_host((state, *self._step(on_host(state)))))


case = functools.cache(Case)


def used_of(rollout):
    return np.ones(rollout.reward.shape, bool) if rollout.used is None else rollout.used


def joined(iterations):
    """Consecutive rollouts as one."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *(i.batch.rollout for i in iterations))


def initial(population):
    return population.init(*population.for_members(population.seeds_and_settings()))


def advanced(population, state, stops, new_window=True):
    state, packed = population.advance(state, *population.advance_inputs(stops, new_window))
    return state, population.unpack_report(np.asarray(packed), state.window.sums)


def evaluated(population, state, trial):
    width = (max if trial is FINAL else min)(population.widths[0])
    return population.evaluations[0, width](state, *population.evaluate_inputs(trial, 0, width, {}))["return"]


def local_model(trainer, params, batch):
    now = trainer._iteration(Snapshot(trainer.hyper, StepCount.of(0), batch.obs_moments, {}))
    return LocalModel(params, batch, now)
