"""Relative entropy pathwise policy optimisation (Voelcker et al., 2025).

On-policy, with no buffer. A critic learns Q(s, a) from the soft λ-returns of the latest rollout, and the
policy climbs it through the action that it samples. That critic is right only near the policy that played, so
where the new policy has moved too far from it, it is pulled back instead. Two learned multipliers hold the
entropy and that KL to their targets.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxpg.algorithms.iteration import Iteration
from jaxpg.algorithms.learner import Learner
from jaxpg.algorithms.value_bins import ValueBins
from jaxpg.experience.records import Batch, Rollout, Samples
from jaxpg.math.distributions import Gaussian, TanhGaussian
from jaxpg.spaces.box import Box
from jaxpg.types import Observation, Params

_FIRST_MULTIPLIER = 0.01
_MULTIPLIER_PACE = 3.0  # they have orders of magnitude to go, at the weights' learning rate


class Weights(NamedTuple):
    """All that one descent trains."""

    actor: Params
    critic: Params
    multipliers: Array
    """The entropy's and the KL's, as `_multipliers` reads them."""


class REPPOState(NamedTuple):
    critic: Params
    multipliers: Array
    optimizer: optax.OptState
    bins: ValueBins


class REPPO(Learner):
    """Relative entropy pathwise policy optimisation: a critic's gradient in PPO's loop, for cheap steps.

    Options:
        critic_sizes: The widths of the critic's layers.
        bins: The critic is a softmax over this many values.
        target_entropy: What the temperature aims at, in nats for each element of the action.
        kl_bound: The KL from the policy that played, past which a sample only pulls back. It shrinks with
            the learning rate's schedule, so that the policy settles.
    """

    default_settings = {
        "num_envs": 128,
        "rollout_length": 32,
        "learning_rate": 1e-3,
        "epochs": 4,
        "minibatches": 16,
        "gae_lambda": 0.9,
        "max_grad_norm": 0.5,
        "hidden_sizes": (128, 128),
        "activation": "relu",
        "layer_norm": True,
        "state_dependent_std": True,
        "initial_std": 0.7,
        "action_bounds": "tanh",
        "normalize_reward": False,
    }
    default_options = {"critic_sizes": [128, 128], "bins": 51, "target_entropy": -0.5, "kl_bound": 0.04}
    option_ranges = {"critic_sizes": (1, 2**30), "bins": (2, 4096), "kl_bound": (0, 100)}
    fixed_settings = ("memory", "action_bounds", "normalize_reward")
    action_spaces, keeps_next_obs = (Box,), True
    action_space: Box

    def init(self, key: Array, params: Params, now: Iteration) -> REPPOState:
        network = now.mlp(self.options["critic_sizes"], self.options["bins"])
        critic = network.init(key, jnp.append(now.features(), jnp.zeros(self.policy_size, jnp.float32)))
        weights = Weights(params, critic, jnp.zeros(2, jnp.float32))
        return REPPOState(critic, weights.multipliers, now.init_optimizer(weights), ValueBins.empty(now))

    def update(
        self, key: Array, params: Params, state: REPPOState, rollout: Rollout, now: Iteration
    ) -> tuple[Params, REPPOState, dict[str, Array]]:
        """`epochs` passes over the rollout, which train the critic and the policy together."""
        weights, bins = Weights(params, state.critic, state.multipliers), state.bins.after(rollout, now)
        (noise_key, shuffle_key), shape = jax.random.split(key), (2, len(rollout.reward), self.policy_size)
        noise, next_noise = jax.vmap(lambda key: jax.random.normal(key, shape, jnp.float32), out_axes=2)(
            now.column_keys(noise_key)
        )
        target = self.targets(weights, rollout._replace(reward=bins.scaled(rollout.reward)), next_noise, now)
        old = now.outputs_at(params, rollout.obs).policy
        assert isinstance(old, TanhGaussian)
        extras = {"noise": noise, "mean": old.base.mean, "log_std": old.base.log_std}
        weights, optimizer, terms = now.descend(
            shuffle_key,
            lambda weights, samples: self.loss(weights, samples, now),
            weights,
            state.optimizer,
            Batch(rollout, jnp.zeros_like(target), target, extras),
        )
        terms["temperature"], terms["kl_multiplier"] = _multipliers(weights)
        return weights.actor, REPPOState(weights.critic, weights.multipliers, optimizer, bins), terms

    def targets(self, weights: Weights, rollout: Rollout, noise: Array, now: Iteration) -> Array:
        """G = r + γ (−α log π(a′|s′) + (1 − λ) Q(s′, a′) + λ G′), for an a′ that is drawn by `noise`."""
        policy = now.outputs_at(weights.actor, rollout.next_obs).policy
        action, gamma, lam = policy.from_noise(noise), now.hyper.gamma, now.hyper.gae_lambda
        bonus = -_multipliers(weights)[0] * policy.log_prob(action)
        # A time limit, or the rollout's end, has no G′ and bootstraps wholly. A termination does not at all.
        share = jnp.where(rollout.truncated.at[-1].set(True), 1, 1 - lam)
        later = bonus + share * self.q(weights.critic, rollout.next_obs, action, now)
        terms = rollout.reward + gamma * jnp.where(rollout.terminated, 0, later)
        return now.discounted_sums(terms, rollout, gamma * lam)

    def loss(self, weights: Weights, samples: Samples, now: Iteration) -> tuple[Array, dict[str, Array]]:
        """The critic's cross-entropy; −Q − α H within the KL's bound and β KL beyond it; and α's and β's."""
        policy = now.outputs(weights.actor, samples).policy
        assert isinstance(policy, TanhGaussian)
        action, bound = policy.from_noise(samples.extras["noise"]), _kl_bound(now)
        entropy = -policy.log_prob(action)
        kl = Gaussian(samples.extras["mean"], samples.extras["log_std"]).kl(policy.base)
        temperature, kl_multiplier = lax.stop_gradient(_multipliers(weights))
        q = self.q(lax.stop_gradient(weights.critic), samples.obs, action, now)
        terms = {
            "policy_loss": jnp.where(kl < bound, -q - temperature * entropy, kl_multiplier * kl),
            "value_loss": ValueBins.cross_entropy(
                self.logits(weights.critic, samples.obs, samples.action, now), samples.target
            ),
        }
        slack = jnp.stack([entropy - now.options["target_entropy"] * self.policy_size, bound - kl], -1)
        of_multipliers = (_multipliers(weights) * lax.stop_gradient(slack)).sum(-1)
        loss = terms["policy_loss"] + terms["value_loss"] + of_multipliers
        return loss, terms | {"entropy": entropy, "approx_kl": kl}

    def q(self, critic: Params, obs: Observation, action: Array, now: Iteration) -> Array:
        return ValueBins.mean(self.logits(critic, obs, action, now))

    def logits(self, critic: Params, obs: Observation, action: Array, now: Iteration) -> Array:
        inputs = jnp.concatenate([now.features(obs), self.action_space.squash(action)], -1)
        return now.mlp(self.options["critic_sizes"], self.options["bins"]).apply(critic, inputs)  # type: ignore[return-value]


def _multipliers(weights: Weights) -> Array:
    return jnp.exp(math.log(_FIRST_MULTIPLIER) + _MULTIPLIER_PACE * weights.multipliers)


def _kl_bound(now: Iteration) -> Array:
    """An iteration goes up to the bound at almost any rate, so a schedule has to lower the bound too."""
    full_rate = now.hyper.learning_rate
    return now.options["kl_bound"] * now.learning_rate / jnp.where(full_rate > 0, full_rate, 1)
