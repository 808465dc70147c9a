"""What an algorithm is handed in each iteration: its numbers, and tools that are fast on every device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxpg.envs.base import Varied
from jaxpg.envs.vector import Start
from jaxpg.errors import InputError
from jaxpg.experience.minibatches import Minibatches
from jaxpg.experience.records import Batch, Rollout, Samples
from jaxpg.experience.setup import Setup
from jaxpg.learning import descent, estimators
from jaxpg.learning.hyper import Hyper
from jaxpg.learning.optimizer import (
    FlatOptimizer,
    Optimizer,
    OptimizerState,
    clip_norm,
    named_optimizer,
    scheduled_rate,
)
from jaxpg.learning.settings import LearningSettings
from jaxpg.math.counter import StepCount
from jaxpg.math.keys import as_key, numbered_keys
from jaxpg.math.moments import Moments
from jaxpg.math.returns import discounted_returns
from jaxpg.math.trees import flatten_batch, unflatten_batch
from jaxpg.math.trust_region import backtrack
from jaxpg.networks.agent import ObsMoments
from jaxpg.networks.base import Outputs
from jaxpg.networks.mlp import MLP
from jaxpg.spaces.observations import entries
from jaxpg.types import Carry, Observation, Params, Tree

_RETURN_SPREAD_FLOOR = 0.1  # of the mean: a return that barely varies must not blow rewards up


def reward_scale(return_moments: Moments | None) -> Array | float:
    return return_moments.spread(_RETURN_SPREAD_FLOOR) if return_moments else 1.0


class Snapshot(NamedTuple):
    """Internal: the arrays that an `Iteration` reads."""

    hyper: Hyper
    steps: StepCount
    obs_moments: ObsMoments
    varied: Varied
    return_moments: Moments | None = None

    @property
    def progress(self) -> Array:
        return self.steps.approximate() / self.hyper.total_steps


class Iteration:
    """The iteration under way, called `now`. Its sums and means take in every device's environments.

    Attributes:
        hyper: The traced settings, such as `hyper.gamma`.
        options: The algorithm's own floats, by name.
        progress: The fraction of the budget that was spent before this iteration.
        num_envs: How many environments this device has.
        num_columns: How many its rollouts have: one for each environment, or for each agent of a team.
    """

    def __init__(
        self,
        setup: Setup,
        settings: LearningSettings,
        optimizer: Optimizer | None,
        arrays: Snapshot,
        replay: Callable[[Params], Rollout] | None = None,
    ) -> None:
        self._setup, self._settings, self._replay = setup, settings, replay
        self.hyper, self._obs_moments, self._varied = arrays.hyper, arrays.obs_moments, arrays.varied
        self.progress, self._return_moments = arrays.progress, arrays.return_moments
        self.options: dict[str, Array] = dict(self.hyper.algo_options or {})
        self.num_envs: int = setup.settings.num_envs // setup.shards.size
        self.num_columns: int = self.num_envs * setup.columns_per_env
        self._optimizer = optimizer or named_optimizer(settings.optimizer, self.hyper.weight_decay)
        self._rate = scheduled_rate(settings.schedule, self.hyper.learning_rate, self.progress)
        self._used_numbers: dict[str, Array] = {}
        """For the trainer to log. The rate is among them only once something has asked for it."""

    @property
    def learning_rate(self) -> Array:
        """`hyper.learning_rate`, as the schedule has it now."""
        self._used_numbers["learning_rate"] = self._rate
        return self._rate

    @property
    def reward_scale(self) -> Array | float:
        """What the rollout's rewards have been divided by."""
        return reward_scale(self._return_moments)

    # The policy's network

    def outputs(self, params: Params, samples: Samples, *, all_heads: bool = True) -> Outputs:
        """The network on `samples`, `[L, N, ...]`.

        Args:
            params: Its weights.
            samples: What it sees, and the memory that it starts from.
            all_heads: Pass False if you use only the actor or only the critic, so that a GPU skips the other.
        """
        agent, params = self._setup.arranged(params, all_heads)
        return agent.outputs(params, self._obs_moments, samples.carry, samples.obs, samples.episode_start)[1]

    def memory_after(self, params: Params, carry: Carry, obs: Observation, episode_start: Array) -> Carry:
        """The network's, when it has seen raw `obs[T, B]` after `carry`."""
        agent, params = self._setup.arranged(params, all_heads=True)
        return agent.outputs(params, self._obs_moments, carry, obs, episode_start)[0]

    def outputs_at(self, params: Params, obs: Observation) -> Outputs:
        """A network without memory on raw `obs[...]`, such as those from a replay buffer."""
        agent, params = self._setup.arranged(params, all_heads=False)
        if agent.recurrent:
            raise InputError(
                "this algorithm asks the network about single observations, so it cannot have memory"
            )
        batch = self._batch_shape(obs)
        rows, starts = flatten_batch((obs, jnp.zeros(batch, bool)), batch)
        outputs = agent.step_outputs(params, self._obs_moments, (), rows, starts)[1]
        return unflatten_batch(outputs, batch)

    def features(self, obs: Observation | None = None) -> Array:
        """Raw `obs[...]` for a network of your own: normalised, one-hot and flat, `[..., F]`.

        Without `obs` it gives an example `[F]`, to initialise that network from.
        """
        obs = self.blank_obs() if obs is None else obs
        seen = entries(self._setup.agent.features(self._obs_moments, obs))
        return jnp.concatenate([seen[name].reshape(*self._batch_shape(obs), -1) for name in sorted(seen)], -1)

    def mlp(self, sizes: Sequence[int], outputs: int) -> MLP:
        """A Linen network with normalised layers of `sizes`, in this run's precision."""
        agent, cpu_products = self._setup.agent, self._setup.tuning.cpu_products
        return MLP(tuple(sizes), outputs, agent.settings.layer_dtype, cpu_products, agent.true_float32)

    def blank_obs(self) -> Observation:
        """One raw observation of zeros, for the shapes of a buffer."""
        return jax.tree.map(lambda field: jnp.zeros(field.shape, field.dtype), self._setup.agent.obs_spec)

    # Estimates

    def advantages(self, rollout: Rollout) -> tuple[Array, Array]:
        """`(advantage, target)`, each `[T, B]`, by the setting `estimator`; without one, by GAE.

        For another reward or value, pass `rollout._replace(reward=..., value=..., next_value=...)`.
        """
        return estimators.advantages(self._settings, rollout, self.hyper, self._setup.tuning.few_launches)

    def discounted_sums(self, terms: Array, rollout: Rollout, discount: Array) -> Array:
        """x_t + discount · x_{t+1} + … for `terms[T, B]`, up to the end of each episode or of the rollout."""
        ended = rollout.terminated | rollout.truncated
        return discounted_returns(terms, ended, discount, parallel=self._setup.tuning.few_launches)

    def weigh(self, advantage: Array, rollout: Rollout) -> Array:
        """`advantage[T, B]`, standardised and weighted by γᵗ as the settings ask."""
        if self._settings.normalize_advantage:
            advantage = self.moments(advantage, rollout).standardize(advantage)
        if self._settings.discount_weight:
            advantage = advantage * self.hyper.gamma ** rollout.time.astype(jnp.float32)
        return advantage

    def moments(self, values: Array, rollout: Rollout) -> Moments:
        """The mean and variance of `values[T, B]` over the steps that count."""
        return estimators.moments_of(values, rollout.used, self._setup.shards)

    # Gradient steps

    def init_optimizer(self, params: Params, optimizer: Optimizer | None = None) -> OptimizerState:
        """The first state of the optimiser that `descend` and `optimize` use, given the same `optimizer`."""
        return FlatOptimizer(optimizer or self._optimizer, params, self.hyper.learning_rate).init()

    def descend(
        self,
        key: Array,
        loss: descent.Loss,
        params: Params,
        optimizer_state: OptimizerState,
        batch: Batch,
        *,
        optimizer: Optimizer | None = None,
        keep_policy: bool = False,
    ) -> tuple[Params, OptimizerState, dict[str, Array]]:
        """Take `epochs` passes over `batch`, each in `minibatches` shuffled gradient steps.

        Gradients are clipped to `max_grad_norm`, and a term `approx_kl` past `target_kl` ends the descent.

        Args:
            key: For the shuffles.
            loss: From `(params, samples)` to each step's loss `[L, N]`, and a dictionary of such terms.
            params: Any tree of weights: the network's, or those of one of your own.
            optimizer_state: From `init_optimizer`, or from the last descent.
            batch: The experience.
            optimizer: In place of the run's: an optax transformation, or a function of the learning rate.
            keep_policy: Leave alone those of the network's weights that the policy reads.

        Returns:
            The new weights, the new optimiser state, and the mean of each term, `loss` and `grad_norm`.
        """
        frozen = self._setup.agent.policy_parameters() if keep_policy else None
        flat, epoch_keys = self._flat(optimizer, params), jax.random.split(key, self._settings.epochs or 1)
        return descent.descend(
            self._setup, loss, batch, flat, optimizer_state, epoch_keys, self.hyper, frozen
        )

    def optimize(
        self,
        params: Params,
        optimizer_state: OptimizerState,
        gradient: Params,
        *,
        optimizer: Optimizer | None = None,
    ) -> tuple[Params, OptimizerState]:
        """One step of the optimiser on the mean over devices of `gradient`, clipped to `max_grad_norm`."""
        flat, mean = self._flat(optimizer, params), self._setup.shards.mean(ravel_pytree(gradient)[0])
        moved, state = flat.step(
            flat.flat_params, optimizer_state, clip_norm(mean, self.hyper.max_grad_norm)[0]
        )
        return flat.unravel(moved), state

    def gradient(self, loss: descent.Loss, params: Params, batch: Batch) -> Params:
        """The gradient of `loss`, as `descend` takes it, summed over `batch` and divided by its size."""
        return descent.whole_gradient(self._setup, loss, params, batch)

    def batch_mean(self, batch: Batch) -> Callable[[Callable[[Samples], Tree]], Tree]:
        """A function that takes `measure(samples)`, a tree of sums, and gives their means over `batch`."""
        minibatches = Minibatches(self._setup, batch)
        return lambda measure: jax.tree.map(
            lambda total: total / minibatches.size, minibatches.sum(measure, minibatches.whole())
        )

    def line_search(self, acceptable: Callable[[Array], Array]) -> Array:
        """The first of the fractions 1, 0.8, 0.8², … that is `acceptable`, or 0 if none of 15 is."""
        return backtrack(acceptable, try_all=self._setup.tuning.fixed_loops)

    # The environments

    @property
    def env_numbers(self) -> Array:
        """Which of the run's environments this device has, `[num_envs]`."""
        return self._setup.shards.indices(self._setup.settings.num_envs)

    def env_keys(self, key: Array) -> Array:
        """A key for each environment, which does not depend on the device that has it."""
        return numbered_keys(key, self.env_numbers)

    def column_keys(self, key: Array) -> Array:
        """A key for each column of a rollout, which does not depend on the device that has it."""
        return numbered_keys(key, self._setup.shards.indices(self.num_columns * self._setup.shards.size))

    def max_over_devices(self, array: Array) -> Array:
        """The largest of what each device has worked out from its own environments."""
        return -self._setup.shards.min(-array)

    def sum_over_devices(self, tree: Tree) -> Tree:
        """The sum of what each device has worked out from its own environments."""
        return jax.tree.map(self._setup.shards.sum, tree)

    def reset(self, keys: Array) -> Start:
        """The `(obs, state)` that each of `keys[..., num_envs]` starts its environment from."""
        starts = self._setup.vector.starts
        for _ in as_key(keys).shape[1:]:
            starts = jax.vmap(starts, (0, None))
        return starts(as_key(keys), self._varied)

    def replay(self, params: Params) -> Rollout:
        """This iteration's rollout again, as a function of `params` that `grad` can follow."""
        if self._replay is None:
            raise InputError(
                "now.replay is for the update of an algorithm that sets differentiates_env = True"
            )
        return self._replay(params)

    def _flat(self, optimizer: Optimizer | None, params: Params) -> FlatOptimizer:
        optimizer = optimizer or self._optimizer
        rate = self.learning_rate if optimizer is None or callable(optimizer) else self._rate
        return FlatOptimizer(optimizer, params, rate, self._setup.tuning.differentiable)

    def _batch_shape(self, obs: Observation) -> tuple[int, ...]:
        leaf, field = (jax.tree.leaves(tree)[0] for tree in (obs, self._setup.agent.obs_spec))
        return leaf.shape[: leaf.ndim - len(field.shape)]
