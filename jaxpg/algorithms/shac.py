"""Short-horizon actor-critic (Xu et al., 2022).

The policy climbs the gradient of a short rollout's discounted rewards, taken through its actions and the
simulator itself. Over a whole episode that gradient would explode, so a critic's V(s) stands for all that
follows the rollout. The critic learns from λ-returns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxpg.algorithms.iteration import Iteration
from jaxpg.algorithms.learner import Learner
from jaxpg.algorithms.value_bins import ValueBins
from jaxpg.experience.records import Batch, Rollout, Samples
from jaxpg.types import Observation, Params


class SHACState(NamedTuple):
    actor_optimizer: optax.OptState
    critic: Params
    critic_optimizer: optax.OptState
    bins: ValueBins


class SHAC(Learner):
    """Short-horizon actor-critic, for smooth simulators in JAX.

    `rollout_length` is its horizon, and `epochs` are the critic's.

    Options:
        critic_sizes: The widths of the critic's layers.
        bins: The critic is a softmax over this many values.
    """

    default_settings = {
        "total_steps": 200_000,
        "num_envs": 16,
        "rollout_length": 8,
        "learning_rate": 5e-3,
        "epochs": 2,
        "minibatches": 2,
        "gae_lambda": 0.95,
        "max_grad_norm": 0.02,
        "stagger_starts": True,
        "activation": "relu",
        "initial_std": 0.6,
        "action_bounds": "tanh",
        "normalize_reward": False,
    }
    default_options = {"critic_sizes": [64, 64], "bins": 51}
    option_ranges = {"critic_sizes": (1, 2**30), "bins": (2, 4096)}
    fixed_settings = ("normalize_reward",)
    adam_decays = 0.7, 0.95  # its authors': the gradient's size and direction change quickly
    differentiates_env = keeps_next_obs = True

    def init(self, key: Array, params: Params, now: Iteration) -> SHACState:
        critic = now.mlp(self.options["critic_sizes"], self.options["bins"]).init(key, now.features())
        return SHACState(now.init_optimizer(params), critic, now.init_optimizer(critic), ValueBins.empty(now))

    def update(
        self, key: Array, params: Params, state: SHACState, rollout: Rollout, now: Iteration
    ) -> tuple[Params, SHACState, dict[str, Array]]:
        """`epochs` passes of the critic over the rollout, and then one step of the policy."""
        state = state._replace(bins=state.bins.after(rollout, now))
        state, fitted = self.fit_critic(key, state, rollout, now)
        policy_loss, gradient = jax.value_and_grad(self.policy_loss)(params, state, now)
        # No gradient comes back through a step that diverged. Any other NaN is a fault.
        is_kept = rollout.counts.all() | jnp.isfinite(optax.tree.norm(gradient))
        gradient = jax.tree.map(lambda part: jnp.where(is_kept, part, 0), gradient)
        params, optimizer = now.optimize(params, state.actor_optimizer, gradient)
        terms = {"policy_loss": policy_loss, "grad_norm": optax.tree.norm(gradient)}
        return params, state._replace(actor_optimizer=optimizer), fitted | terms

    def policy_loss(self, params: Params, state: SHACState, now: Iteration) -> Array:
        """−(Σ γᵗ r_t + γʰ V(s_h)) for each stretch of an episode in the rollout, as a mean over its steps."""
        rollout, gamma = now.replay(params), now.hyper.gamma
        # A time limit bootstraps as the rollout's end does, and a termination does not.
        closes = rollout.truncated.at[-1].set(True) & ~rollout.terminated
        later = jnp.where(closes, gamma * self.value(state.critic, rollout.next_obs, now), 0)
        steps_in = jnp.minimum(rollout.time, jnp.arange(len(rollout.time))[:, None]).astype(jnp.float32)
        return -jnp.where(
            rollout.counts, gamma**steps_in * (state.bins.scaled(rollout.reward) + later), 0
        ).mean()

    def fit_critic(
        self, key: Array, state: SHACState, rollout: Rollout, now: Iteration
    ) -> tuple[SHACState, dict[str, Array]]:
        value, next_value = (self.value(state.critic, obs, now) for obs in (rollout.obs, rollout.next_obs))
        valued = rollout._replace(
            reward=state.bins.scaled(rollout.reward), value=value, next_value=next_value
        )

        def loss(critic: Params, samples: Samples) -> tuple[Array, dict[str, Array]]:
            error = ValueBins.cross_entropy(self.logits(critic, samples.obs, now), samples.target)
            return error, {"value_loss": error}

        batch = Batch(valued, *now.advantages(valued))
        critic, optimizer, terms = now.descend(key, loss, state.critic, state.critic_optimizer, batch)
        return state._replace(critic=critic, critic_optimizer=optimizer), terms

    def value(self, critic: Params, obs: Observation, now: Iteration) -> Array:
        return ValueBins.mean(self.logits(critic, obs, now))

    def logits(self, critic: Params, obs: Observation, now: Iteration) -> Array:
        return now.mlp(self.options["critic_sizes"], self.options["bins"]).apply(critic, now.features(obs))  # type: ignore[return-value]
