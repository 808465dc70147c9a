"""Collecting experience: a fixed number of steps from every environment."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.algorithms.base import Rollout, Setup
from jaxpg.algorithms.minibatches import take
from jaxpg.envs.compact import as_rows, from_rows
from jaxpg.envs.spaces import Box, entries, policy_size
from jaxpg.envs.vector import Envs, Outcome, Start, VectorEnv
from jaxpg.math.distributions import correlate_noise, gumbel_from_normal
from jaxpg.math.moments import Moments
from jaxpg.networks.actions import independent_noise
from jaxpg.networks.agent import ObsMoments
from jaxpg.networks.base import Carry, Params
from jaxpg.training import faults
from jaxpg.training.keys import Stream, numbered_keys
from jaxpg.training.values import next_values, values_in_pieces

SMALL_START_BYTES = 256  # a larger start costs more to store than to draw inside the scan


class Actors(NamedTuple):
    """What each parallel environment carries from one rollout to the next."""

    envs: Envs
    carry: Carry
    noise: Array | None
    """The last exploration noise, where it is correlated in time."""


class Behaviour(NamedTuple):
    """What chooses the actions."""

    params: Params
    obs_moments: ObsMoments
    noise_correlation: Array | None


class Tally(NamedTuple):
    """What a rollout adds up to, on this device."""

    episodes: Array
    return_sum: Array
    length_sum: Array
    obs_moments: ObsMoments
    fault_rank: Array


class _Step(NamedTuple):
    obs: Any
    time: Array
    carry_after: Carry
    policy: Any
    action: Array
    value: Array | None
    outcome: Outcome
    finite: tuple[Array, Array]
    """Of the observation seen and the one produced, checked while they are still in cache."""


class Collector:
    """The rollout of one agent in one kind of environment."""

    def __init__(self, setup: Setup, vector: VectorEnv) -> None:
        self.setup, self.vector = setup, vector

    def begin(self, keys: Array, varied: Any, correlated: bool) -> Actors:
        """Actors at the start of a fresh episode."""
        agent, numbers = self.setup.agent, self.setup.shards.indices(self.setup.config.num_envs)
        starts = self.vector.starts(numbered_keys(keys[Stream.FIRST_START], numbers), varied)
        noise = (
            jnp.zeros((len(numbers), policy_size(agent.action_space)), jnp.float32) if correlated else None
        )
        return Actors(self.vector.begin(starts, varied), agent.network.initial_carry(len(numbers)), noise)

    def rollout(
        self,
        keys: Array,
        behaviour: Behaviour,
        actors: Actors,
        mark_used: Callable[[Array], Array] | None = None,
    ) -> tuple[Actors, Rollout, Tally]:
        """`rollout_length` steps. `mark_used` says, from `episode_start[T, B]`, which of them count."""
        config, agent = self.setup.config, self.setup.agent
        last, steps = self._scan(keys, behaviour, actors)
        outcome, episode_start = steps.outcome, steps.time == 0
        used = None if mark_used is None else mark_used(episode_start)
        log_prob = steps.policy.log_prob(steps.action)

        terminated, truncated = outcome.terminated, outcome.truncated
        if config.bootstrap_time_limit is False:
            # A staggered cut is no part of the task, and still bootstraps.
            terminated |= truncated & ~outcome.staggered

        def critic(carry: Carry, obs: Any) -> Array:
            no_reset = jnp.zeros(len(jax.tree.leaves(obs)[0]), bool)
            return agent.step(behaviour.params, behaviour.obs_moments, carry, obs, no_reset)[2]

        value = values_in_pieces(critic, steps.obs, self.setup.tuning) if steps.value is None else steps.value
        next_value = next_values(critic, value, steps.carry_after, outcome.final_obs, truncated & ~terminated)
        carry = jax.tree.map(
            lambda first, after: jnp.concatenate([first[None], after[:-1]])[:: config.steps_per_sequence],
            actors.carry,
            steps.carry_after,
        )
        rollout = Rollout(
            steps.obs, episode_start, steps.time, carry, steps.action, log_prob,
            value, next_value, outcome.reward, terminated, truncated, used,
        )  # fmt: skip
        return last, rollout, _tally(rollout, steps, behaviour.obs_moments)

    def _scan(self, keys: Array, behaviour: Behaviour, actors: Actors) -> tuple[Actors, _Step]:
        config, agent = self.setup.config, self.setup.agent
        times = jnp.arange(config.rollout_length, dtype=jnp.int32)[:, None]
        numbers = times * config.num_envs + self.setup.shards.indices(config.num_envs)
        tickets, redeem = self._starts(keys, numbers, actors.envs.varied)
        recurrent = agent.recurrent

        def step(actors: Actors, inputs: tuple[Array, Array, Any]) -> tuple[Actors, _Step]:
            (envs, carry, last_noise), (noise, step_keys, ticket) = actors, inputs
            carry, policy, value = agent.step(
                behaviour.params, behaviour.obs_moments, carry, envs.obs, envs.episode_start
            )
            if last_noise is not None and behaviour.noise_correlation is not None:
                last_noise = correlate_noise(
                    noise, last_noise, envs.episode_start, behaviour.noise_correlation
                )
                noise = last_noise if isinstance(agent.action_space, Box) else gumbel_from_normal(last_noise)
            action = policy.from_noise(noise)
            moved, outcome = self.vector.step(
                step_keys, envs, agent.environment_action(action), redeem(ticket)
            )
            # A feed-forward critic is cheaper outside the scan, on the whole rollout at once.
            kept_value = value if recurrent else None
            obs, final_obs = (as_rows(self.vector.compact(o)) for o in (envs.obs, outcome.final_obs))
            finite = faults.finite_observations(obs), faults.finite_observations(final_obs)
            outcome = outcome._replace(final_obs=final_obs)
            record = _Step(obs, envs.time, carry, policy, action, kept_value, outcome, finite)
            return Actors(moved, carry, last_noise), record

        noise = self._noise(numbered_keys(keys[Stream.NOISE], numbers), correlated=actors.noise is not None)
        inputs = noise, numbered_keys(keys[Stream.STEP], numbers), tickets
        last, steps = lax.scan(step, actors, inputs, unroll=self.setup.tuning.unroll)
        obs, final_obs = (from_rows(rows, agent.obs_spec) for rows in (steps.obs, steps.outcome.final_obs))
        return last, steps._replace(obs=obs, outcome=steps.outcome._replace(final_obs=final_obs))

    def _noise(self, keys: Array, correlated: bool) -> Array:
        """The exploration noise of the whole rollout, drawn before the scan."""
        space = self.setup.agent.action_space

        def draw(key: Array) -> Array:
            if correlated:
                return jax.random.normal(key, (policy_size(space),), jnp.float32)
            return independent_noise(space, key, policy_size(space))

        return jax.vmap(jax.vmap(draw))(keys)

    def _starts(self, keys: Array, numbers: Array, varied: Any) -> tuple[Any, Callable[[Any], Start]]:
        """A ticket for each step and environment, and how the scan turns one step's tickets into starts."""
        reset_keys = numbered_keys(keys[Stream.RESET], numbers)
        if size := self.setup.config.reset_pool:
            pool = self.vector.starts(numbered_keys(keys[Stream.POOL], jnp.arange(size)), varied)
            picks = jax.vmap(jax.vmap(lambda key: jax.random.randint(key, (), 0, size)))(reset_keys)
            return picks, lambda pick: jax.tree.map(lambda leaf: take(leaf, pick), pool)
        shapes = jax.tree.leaves(self.vector.start_shapes)
        if sum(math.prod(like.shape) * like.dtype.itemsize for like in shapes) <= SMALL_START_BYTES:
            return jax.vmap(self.vector.starts, (0, None))(reset_keys, varied), lambda starts: starts
        return reset_keys, lambda step_keys: self.vector.starts(step_keys, varied)


def _tally(rollout: Rollout, steps: _Step, normalised: ObsMoments) -> Tally:
    used, outcome = rollout.used, steps.outcome
    counted = (rollout.terminated | rollout.truncated) & ~outcome.staggered & (True if used is None else used)
    seen = entries(rollout.obs)
    return Tally(
        episodes=counted.sum(dtype=jnp.float32),
        return_sum=outcome.episode_return.sum(where=counted),
        length_sum=(rollout.time + 1).sum(where=counted, dtype=jnp.float32),
        obs_moments={
            name: Moments.of(lax.collapse(seen[name], 0, 2), None if used is None else used.ravel())
            for name in normalised
        },
        fault_rank=faults.first_in_rollout(
            steps.finite[0], rollout.log_prob, steps.finite[1], rollout.reward, used
        ),
    )
