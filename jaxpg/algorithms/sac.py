"""Soft actor-critic (Haarnoja et al., 2018), with normalised, categorical critics.

Two critics learn Q(s, a) from a replay buffer. The policy climbs the lower of them, through the action that
it samples: ∇ E[Q(s, a) − α log π(a|s)], for a = tanh(μ(s) + σ(s) ε). The temperature α is learned too, so
that the policy keeps a target entropy.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxpg.algorithms.iteration import Iteration
from jaxpg.algorithms.learner import Learner
from jaxpg.algorithms.replay_buffer import ReplayBuffer
from jaxpg.algorithms.value_bins import ValueBins
from jaxpg.experience.records import Rollout
from jaxpg.spaces.box import Box
from jaxpg.types import Observation, Params

_FIRST_TEMPERATURE = 0.01
_CRITIC_STEPS = 2  # for each of the actor's


class Step(NamedTuple):
    """An action, and what followed it for up to `n_steps`. Its target is reward + discount · V(next_obs)."""

    obs: Observation
    action: Array
    reward: Array
    discount: Array
    next_obs: Observation
    counts: Array


class Weights(NamedTuple):
    """What the gradient steps change, beside the policy's own weights."""

    log_temperature: Array
    actor_optimizer: optax.OptState
    critics: Params
    critic_optimizer: optax.OptState
    targets: Params
    """The critics' moving average."""


class SACState(NamedTuple):
    weights: Weights
    buffer: ReplayBuffer
    bins: ValueBins


class SAC(Learner):
    """Soft actor-critic. It is off-policy: few steps of the environment, and much arithmetic for each.

    Options:
        critic_sizes: The widths of the critic's layers.
        bins: The critic is a softmax over this many values.
        buffer_size: How many of the latest steps are kept.
        batch_size: The samples of a gradient step, rounded up to the same number from every environment.
        updates: The critics' steps for each step of the parallel environments. The policy takes half as many.
        warmup_steps: The steps before the weights first change.
        target_rate: How fast the critics' moving average follows them.
        target_entropy: What the temperature aims at, in nats for each element of the action.
    """

    default_settings = {
        "total_steps": 300_000,
        "num_envs": 4,
        "rollout_length": 32,
        "learning_rate": 1e-3,
        "n_steps": 1,
        "hidden_sizes": (128, 128),
        "activation": "relu",
        "layer_norm": True,
        "state_dependent_std": True,
        "action_bounds": "tanh",
        "normalize_reward": False,
    }
    default_options = {
        "critic_sizes": [256, 256],
        "bins": 51,
        "buffer_size": 500_000,
        "batch_size": 128,
        "updates": 1,
        "warmup_steps": 5000,
        "target_rate": 0.02,
        "target_entropy": -0.5,
    }
    option_ranges = {
        **dict.fromkeys(("critic_sizes", "buffer_size", "batch_size", "updates"), (1, 2**30)),
        "bins": (2, 4096),
        "warmup_steps": (0, 2**30),
        "target_rate": (0, 1),
    }
    fixed_settings = ("memory", "sequence_length", "action_bounds", "normalize_reward")
    action_spaces, keeps_next_obs = (Box,), True
    action_space: Box

    def init(self, key: Array, params: Params, now: Iteration) -> SACState:
        action, log_temperature = (
            jnp.zeros(self.policy_size, jnp.float32),
            jnp.float32(math.log(_FIRST_TEMPERATURE)),
        )
        network = now.mlp(self.options["critic_sizes"], self.options["bins"])
        critics = [network.init(each, jnp.append(now.features(), action)) for each in jax.random.split(key)]
        actor_optimizer = now.init_optimizer((params, log_temperature))
        example = Step(
            now.blank_obs(), action, jnp.float32(0), jnp.float32(0), now.blank_obs(), jnp.bool_(False)
        )
        return SACState(
            Weights(log_temperature, actor_optimizer, critics, now.init_optimizer(critics), critics),
            ReplayBuffer.empty(example, now.num_columns, self._for_each_column("buffer_size", now)),
            ValueBins.empty(now),
        )

    def update(
        self, key: Array, params: Params, state: SACState, rollout: Rollout, now: Iteration
    ) -> tuple[Params, SACState, dict[str, Array]]:
        """`updates` steps of the critics for each step of the parallel environments."""
        buffer, bins = state.buffer.add(self.steps_of(rollout, now)), state.bins.after(rollout, now)
        rounds = math.ceil(len(rollout.reward) * self.options["updates"] / _CRITIC_STEPS)

        def draw(key: Array) -> tuple[Array, Array]:
            shape = rounds, _CRITIC_STEPS + 1, self._for_each_column("batch_size", now)
            place_key, noise_key = jax.random.split(key)
            noise = jax.random.normal(noise_key, (*shape, self.policy_size), jnp.float32)
            return jax.random.uniform(place_key, shape, jnp.float32), noise

        def one_round(
            learned: tuple[Params, Weights], drawn: tuple[Array, Array]
        ) -> tuple[tuple[Params, Weights], dict[str, Array]]:
            (params, weights), (places, noise) = learned, drawn
            for index in range(_CRITIC_STEPS):
                steps = buffer.sample(places[index])
                steps = steps._replace(reward=bins.scaled(steps.reward))
                weights, value_loss = self.fit_critics(params, weights, steps, noise[index], now)
            params, weights, terms = self.improve_actor(params, weights, steps, noise[-1], now)
            return (params, weights), terms | {
                "value_loss": value_loss,
                "loss": value_loss + terms["policy_loss"],
            }

        before = params, state.weights
        after, terms = lax.scan(one_round, before, jax.vmap(draw, out_axes=2)(now.column_keys(key)))
        is_warm = buffer.filled >= min(self._for_each_column("warmup_steps", now), buffer.room)
        params, weights = jax.tree.map(lambda new, old: jnp.where(is_warm, new, old), after, before)
        return params, SACState(weights, buffer, bins), jax.tree.map(jnp.mean, terms)

    def steps_of(self, rollout: Rollout, now: Iteration) -> Step:
        """Each step with its next `n_steps` rewards, or as many as its episode and the rollout have."""
        (length, columns), gamma = rollout.reward.shape, now.hyper.gamma
        goes_on = (~rollout.terminated & ~rollout.truncated).at[-1].set(False)
        reward, discount = rollout.reward, jnp.full_like(rollout.reward, gamma)
        last, column = jnp.indices((length, columns))
        for _ in range(min(self.settings["n_steps"], length) - 1):
            further = goes_on[last, column]
            last += further
            reward += jnp.where(further, discount * rollout.reward[last, column], 0)
            discount = jnp.where(further, discount * gamma, discount)
        # A time limit bootstraps from the final observation, and a termination does not.
        discount = jnp.where(rollout.terminated[last, column], 0, discount)
        next_obs = jax.tree.map(lambda leaf: leaf[last, column], rollout.next_obs)
        return Step(rollout.obs, rollout.action, reward, discount, next_obs, rollout.counts)

    def fit_critics(
        self, params: Params, weights: Weights, steps: Step, noise: Array, now: Iteration
    ) -> tuple[Weights, Array]:
        """One step towards reward + discount · (Q(s′, a′) − α log π(a′|s′)), with the targets' Q."""
        policy = now.outputs_at(params, steps.next_obs).policy
        action = policy.from_noise(noise)
        bonus = -jnp.exp(weights.log_temperature) * policy.log_prob(action)
        target = steps.reward + steps.discount * (
            self.q(weights.targets, steps.next_obs, action, now) + bonus
        )

        def loss(critics: Params) -> Array:
            logits = self.logits(critics, steps.obs, steps.action, now)
            return sum(steps.counts * ValueBins.cross_entropy(each, target) for each in logits).mean()  # type: ignore[union-attr]

        value_loss, gradient = jax.value_and_grad(loss)(weights.critics)
        critics, optimizer = now.optimize(weights.critics, weights.critic_optimizer, gradient)
        targets = optax.incremental_update(critics, weights.targets, now.options["target_rate"])
        return weights._replace(critics=critics, critic_optimizer=optimizer, targets=targets), value_loss

    def improve_actor(
        self, params: Params, weights: Weights, steps: Step, noise: Array, now: Iteration
    ) -> tuple[Params, Weights, dict[str, Array]]:
        """One step of the policy up Q − α log π, and of α towards the target entropy."""

        def loss(trained: tuple[Params, Array]) -> tuple[Array, dict[str, Array]]:
            policy, log_temperature = now.outputs_at(trained[0], steps.obs).policy, trained[1]
            action, temperature = policy.from_noise(noise), lax.stop_gradient(jnp.exp(log_temperature))
            entropy = -policy.log_prob(action)
            policy_loss = -self.q(weights.critics, steps.obs, action, now) - temperature * entropy
            excess = lax.stop_gradient(entropy) - now.options["target_entropy"] * self.policy_size
            terms = {"policy_loss": policy_loss.mean(), "entropy": entropy.mean(), "temperature": temperature}
            return (steps.counts * (policy_loss + log_temperature * excess)).mean(), terms

        trained = params, weights.log_temperature
        gradient, terms = jax.grad(loss, has_aux=True)(trained)
        (params, log_temperature), optimizer = now.optimize(trained, weights.actor_optimizer, gradient)
        return params, weights._replace(log_temperature=log_temperature, actor_optimizer=optimizer), terms

    def q(self, critics: Params, obs: Observation, action: Array, now: Iteration) -> Array:
        """The lower of the two estimates, since the policy seeks out whatever a critic overrates."""
        return jnp.minimum(*map(ValueBins.mean, self.logits(critics, obs, action, now)))

    def logits(self, critics: Params, obs: Observation, action: Array, now: Iteration) -> list[Array]:
        network = now.mlp(self.options["critic_sizes"], self.options["bins"])
        inputs = jnp.concatenate([now.features(obs), self.action_space.squash(action)], -1)
        return [network.apply(critic, inputs) for critic in critics]  # type: ignore[misc]

    def _for_each_column(self, option: str, now: Iteration) -> int:
        """That many steps, shared evenly among the columns of all devices."""
        return math.ceil(self.options[option] / (now.num_columns * self.settings["num_envs"] // now.num_envs))
