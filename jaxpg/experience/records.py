"""Experience in the forms that an algorithm meets: a step, a rollout, a batch, and a minibatch's samples."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpg.networks.agent import ObsMoments
from jaxpg.networks.base import Outputs
from jaxpg.types import Action, Carry, Observation, PyTree

_LATER: Any = None


class Situation(NamedTuple):
    """What an algorithm's `act` chooses from. Every array has a row for each environment."""

    obs: Observation
    """The raw observations."""
    episode_start: Array
    """Whether each is the first of an episode."""
    outputs: Outputs
    """The policy network's, whose memory jaxpg keeps."""
    noise: Array
    """For the `from_noise` of a distribution over the actions. It follows `noise_correlation`."""
    keys: Array
    """For any other draws. An environment's key does not depend on which device has it."""


class Rollout(NamedTuple):
    """What the environments did, `[T, B]` first. Where episodes are played out, T is the most they need.

    In a team, agent `a` of environment `e` is column `e * num_agents + a`. In a game, a column has one
    player's moves and then the other's, or with memory only one's. `jaxpg.rollout` gives no values or
    log-probabilities: put yours in `extras`.
    """

    obs: Observation
    """Raw. A trainer may store it in a narrower dtype that holds the same values."""
    time: Array
    """Steps since the episode's start."""
    action: Action
    """As the policy gave it. In a trainer that is the sample, before it is clipped or squashed."""
    reward: Array
    """Raw as collected, and scaled from `Trainer.estimate` on, if `normalize_reward` is on."""
    terminated: Array
    """Whether the action ended the task, so that no reward follows."""
    truncated: Array
    """Whether the episode was cut after the action, as at the time limit."""
    next_obs: Observation = None
    """What the action produced, before any reset. A trainer stores it if the algorithm `keeps_next_obs`."""
    episode_start: Array = _LATER
    """Whether the observation is the first of an episode."""
    episode_return: Array = _LATER
    """The episode's raw rewards up to and with this step's."""
    info: dict[str, Array] = {}
    """The environment's. A trainer stores the entries that the algorithm `keeps_info` of."""
    extras: PyTree = {}
    """What the policy gave beside each action."""
    used: Array | None = None
    """Which steps count. None is all."""

    # A trainer adds the rest.
    carry: Carry = ()
    """The memory before the first step of each sequence: `[T / sequence length, B]`."""
    log_prob: Array = _LATER
    """Of the action, under the distribution that the algorithm explores by."""
    value: Array = _LATER
    """The critic's V of the observation."""
    next_value: Array = _LATER
    """V of the observation that the action produced, before any reset; meaningless after a termination."""
    heads: dict[str, Array] = {}
    """The outputs `[T, B, size]` of each head that is `kept`."""
    next_heads: dict[str, Array] = {}
    """Those outputs for the observation that the action produced."""
    diverged: Array | None = None
    """The steps that were taken but do not count, where `on_divergence` is "reset"."""
    origin: PyTree = None
    """Internal: all that it takes to play it again, for an algorithm that `differentiates_env`."""

    @property
    def counts(self) -> Array:
        """`used`, as a mask even where all steps count."""
        return jnp.ones_like(self.terminated) if self.used is None else self.used

    @property
    def played(self) -> Array:
        """The steps that count, and those that diverged."""
        return self.counts if self.diverged is None else self.counts | self.diverged


class Batch(NamedTuple):
    """A rollout with what was estimated from it. Each array is `[T, B, ...]`."""

    rollout: Rollout
    """The experience."""
    advantage: Array
    """The weight on each step's score function."""
    target: Array
    """What the critic should have said."""
    extras: dict[str, Array] = {}
    """Anything else that the loss needs of each step."""
    obs_moments: ObsMoments = {}
    """Those that it was collected under. The trainer fills them in."""


class Samples(NamedTuple):
    """N sequences of L consecutive steps of a batch, `[L, N, ...]`. Without memory, L is 1.

    Attributes:
        obs: As in the rollout.
        episode_start: As in the rollout.
        action: As in the rollout.
        log_prob: The action's, under the policy that played.
        value: The critic's, before the update.
        advantage: As in the batch.
        target: As in the batch.
        used: Which steps count. None is all.
        extras: These steps' share of `Batch.extras`.
    """

    obs: Observation
    carry: Carry
    """The memory that each sequence starts from, `[N, ...]`."""
    episode_start: Array
    action: Action
    log_prob: Array
    value: Array
    advantage: Array
    target: Array
    used: Array | None
    extras: dict[str, Array]
    log_weight: Array | float = 0.0
    """`[N]`: the term of this name that the loss gave for the steps just before, in played-out episodes."""

    def total(self, per_step: Array) -> Array:
        """The sum of `per_step[L, N]` over the steps that count."""
        return per_step.sum(where=self.used)
