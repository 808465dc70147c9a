"""Imitation: the likelihood of a teacher's actions.

A teacher labels the student's own rollouts, so the student also learns what to do after its own mistakes
(DAgger; Ross et al., 2011). Demonstrations are cloned as recorded, and the rollouts only score that.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.algorithms.actor_critic import Algorithm
from jaxpg.algorithms.iteration import Iteration
from jaxpg.algorithms.learner import PerEnv
from jaxpg.experience.faults import BAD_LABELS
from jaxpg.experience.records import Batch, Rollout, Samples
from jaxpg.math.distributions import Gaussian
from jaxpg.networks.base import Head, Outputs, actor_critic_heads
from jaxpg.types import Action, Params, PyTree

STRAYED = "strayed"
"""Among a labelled rollout's extras: where the teacher's action is not in the space."""


class Lessons(NamedTuple):
    """Where the labels come from. `training/teaching.py` makes them of a teacher or of a file."""

    init: Callable[[Array, Iteration], PyTree]
    """What is kept for each column, such as the teacher's memory."""
    label: Callable[[Array, Params, PyTree, Rollout, Iteration], tuple[PyTree, Rollout]]
    """From a key, the weights, that and the student's rollout, to a rollout with the right actions."""


class State(NamedTuple):
    optimizer: PyTree
    lessons: PerEnv


class Imitate(Algorithm):
    """A policy that is deployed greedily keeps its `initial_std`, to explore by now and in fine-tuning."""

    default_settings = {
        "teacher": "",
        "demonstrations": "",
        "total_steps": 500_000,
        "num_envs": 32,
        "rollout_length": 64,
        "learning_rate": 3e-3,
        "epochs": 4,
        "minibatches": 8,
        "max_grad_norm": 0.5,
        "initial_std": 0.25,
        "normalize_reward": False,
        "action_bounds": "clip",
        "eval_sample": False,
    }
    fixed_settings = ("normalize_reward",)
    lessons: Lessons

    def heads(self) -> dict[str, Head]:
        return actor_critic_heads(self.policy_size, critic=False)

    def init(self, key: Array, params: Params, now: Iteration) -> State:
        return State(now.init_optimizer(params), PerEnv(self.lessons.init(key, now)))

    def estimate(
        self, key: Array, params: Params, state: State, rollout: Rollout, now: Iteration
    ) -> tuple[State, Batch]:
        kept, labelled = self.lessons.label(key, params, state.lessons.value, rollout, now)
        samples = self.action_space.from_environment(
            labelled.action, self.settings["action_bounds"] == "tanh"
        )
        # A teacher may give NaN for a dead agent. That step does not count, but 0 · NaN is no gradient of 0.
        samples = jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, 0), samples)
        zeros = jnp.zeros_like(rollout.reward)
        extras = {BAD_LABELS: self._is_bad(labelled)}
        return state._replace(lessons=PerEnv(kept)), Batch(
            labelled._replace(action=samples), zeros, zeros, extras
        )

    def loss(self, outputs: Outputs, samples: Samples, now: Iteration) -> tuple[Array, dict[str, Array]]:
        """−log π(the teacher's action)."""
        policy, label = outputs.policy, samples.action
        if not self.settings["eval_sample"]:
            policy = jax.tree.map(_with_spread_held, policy, is_leaf=lambda part: isinstance(part, Gaussian))
            label = self._or_beyond_its_bound(label, lax.stop_gradient(policy.mode()))
        loss = -policy.log_prob(label)
        return loss, {
            "policy_loss": loss,
            "entropy": policy.entropy(),
            BAD_LABELS: samples.extras[BAD_LABELS],
        }

    def improve(
        self, key: Array, params: Params, state: State, batch: Batch, now: Iteration
    ) -> tuple[Params, State, dict[str, Array]]:
        params, optimizer, metrics = super().improve(key, params, state.optimizer, batch, now)
        return params, state._replace(optimizer=optimizer), metrics

    def _is_bad(self, labelled: Rollout) -> Array:
        """Where the teacher's action is NaN, is not in the space, or is one that a mask forbids."""
        features = self.action_space.features(labelled.action)
        legal = self.action_space.legal(labelled.obs, labelled.reward.shape)
        wrong = ~jnp.isfinite(features) | (False if legal is None else (features != 0) & ~legal)
        return wrong.any(-1) | labelled.extras.get(STRAYED, False)

    def _or_beyond_its_bound(self, label: Action, mean: Action) -> Action:
        """A mean that is clipped to the teacher's action is right already."""
        if self.settings["action_bounds"] == "tanh":
            return label
        taken = self.action_space.from_environment(self.action_space.to_environment(mean))
        return jax.tree.map(
            lambda ours, own, theirs: jnp.where(ours == theirs, own, theirs), taken, mean, label
        )


def _with_spread_held(part: PyTree) -> PyTree:
    return Gaussian(part.mean, lax.stop_gradient(part.log_std)) if isinstance(part, Gaussian) else part
