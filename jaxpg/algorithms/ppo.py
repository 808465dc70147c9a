"""Proximal policy optimisation (Schulman et al., 2017).

Each iteration plays a rollout, estimates its advantages by GAE, and takes several epochs of minibatch
steps on it. The samples are then no longer the policy's own, so each is weighted by the ratio
ρ = π(a|s) / π_old(a|s), and the clip takes away any gain from moving ρ further than ε from 1.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxpg.algorithms.actor_critic import Algorithm
from jaxpg.algorithms.iteration import Iteration
from jaxpg.experience.records import Batch, Rollout, Samples
from jaxpg.math.distributions import Distribution
from jaxpg.math.losses import (
    approximate_kl,
    clipped_surrogate_loss,
    surrogate_loss,
    trajectory_log_weights,
    value_loss,
)
from jaxpg.networks.base import Outputs
from jaxpg.types import Params, State

_MAX_LOG_WEIGHT = 30.0  # a larger weight's squared gradient overflows float32


class PPO(Algorithm):
    """Proximal policy optimisation. Subclass it to change any of its methods."""

    default_settings = {
        "num_envs": 32,
        "rollout_length": 64,
        "learning_rate": 1e-3,
        "epochs": 4,
        "minibatches": 8,
        "estimator": "gae",
        "gae_lambda": 0.95,
        "n_steps": 5,
        "normalize_advantage": True,
        "discount_weight": False,
        "max_grad_norm": 0.5,
        "importance_weight": "clipped",
        "clip_eps": 0.2,
        "value_clip": math.inf,
        "target_kl": math.inf,
        "entropy_coef": 0.01,
        "value_coef": 0.5,
    }

    def explore(self, outputs: Outputs, state: State, now: Iteration) -> Distribution:
        """The rollout samples the policy itself, and records each action's log π_old and each V(s)."""
        return outputs.policy

    def estimate(
        self, key: Array, params: Params, state: State, rollout: Rollout, now: Iteration
    ) -> tuple[State, Batch]:
        """Each step's advantage by GAE, and the critic's target."""
        if self.settings.get("estimator") != "gae":
            return super().estimate(key, params, state, rollout, now)
        # A time limit bootstraps from the final observation's value, and a termination does not.
        next_value = jnp.where(rollout.terminated, 0, rollout.next_value)
        td_error = rollout.reward + now.hyper.gamma * next_value - rollout.value
        advantage = now.discounted_sums(td_error, rollout, now.hyper.gamma * now.hyper.gae_lambda)
        return state, Batch(rollout, now.weigh(advantage, rollout), target=advantage + rollout.value)

    def improve(
        self, key: Array, params: Params, state: State, batch: Batch, now: Iteration
    ) -> tuple[Params, State, dict[str, Array]]:
        """`epochs` passes over the batch in shuffled minibatches, with one step of Adam on each."""

        def loss(params: Params, samples: Samples) -> tuple[Array, dict[str, Array]]:
            return self.loss(now.outputs(params, samples), samples, now)

        return now.descend(key, loss, params, state, batch)

    def loss(self, outputs: Outputs, samples: Samples, now: Iteration) -> tuple[Array, dict[str, Array]]:
        """policy loss − entropy_coef · entropy + value_coef · ½ (V − target)²."""
        hyper, log_prob = now.hyper, outputs.policy.log_prob(samples.action)
        log_ratio = log_prob - samples.log_prob
        terms = {
            "policy_loss": self.policy_loss(log_prob, samples, now),
            "value_loss": value_loss(
                outputs.value, samples.target, samples.value, hyper.value_clip, stop_gradients=False
            ),
            "entropy": outputs.policy.entropy(),
            "approx_kl": approximate_kl(log_ratio),
        }
        if hyper.clip_eps is not None:
            terms["clip_fraction"] = jnp.abs(jnp.expm1(log_ratio)) > hyper.clip_eps
        if self.settings.get("importance_weight") == "trajectory":
            terms["log_weight"] = _log_weight(log_prob, samples)
        actor_loss = terms["policy_loss"] - hyper.entropy_coef * terms["entropy"]
        return actor_loss + hyper.value_coef * terms["value_loss"], terms

    def policy_loss(self, log_prob: Array, samples: Samples, now: Iteration) -> Array:
        """−min(ρÂ, clip(ρ, 1 − ε, 1 + ε) Â) for each step, from the new policy's `log_prob[L, N]`."""
        old, advantage = samples.log_prob, samples.advantage
        if self.settings["importance_weight"] == "clipped":
            return clipped_surrogate_loss(log_prob, old, advantage, now.hyper.clip_eps, stop_gradients=False)
        if self.settings["importance_weight"] == "per_step":
            return surrogate_loss(log_prob, old, advantage, stop_gradients=False)
        # The weight Π_{k≤t} ρ_k also corrects for the states that the new policy visits. It is held fixed.
        weight = lax.stop_gradient(jnp.exp(jnp.minimum(_log_weight(log_prob, samples), _MAX_LOG_WEIGHT)))
        return surrogate_loss(log_prob, lax.stop_gradient(log_prob), weight * advantage, stop_gradients=False)


def _log_weight(log_prob: Array, samples: Samples) -> Array:
    return trajectory_log_weights(log_prob - samples.log_prob, samples.episode_start, samples.log_weight)
