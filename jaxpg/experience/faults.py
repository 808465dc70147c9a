"""Where a run first went wrong: a NaN, an infinity, no legal action, an overflow, or a spent budget."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxpg.envs.overflow import OVERFLOW, SIZES, describe_overflow
from jaxpg.experience.records import Rollout
from jaxpg.math.counter import StepCount
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.observations import MASK_KEY
from jaxpg.types import Observation, PyTree

KINDS = (
    "",
    "observation",
    "reward",
    "loss",
    "gradient",
    MASK_KEY,
    "total_steps",
    "simulator",
    "teacher",
    *SIZES,
)
"""Checkpoints store an index into this."""
(
    NONE,
    OBSERVATION,
    REWARD,
    LOSS,
    GRADIENT,
    NO_LEGAL_ACTION,
    PAST_BUDGET,
    NO_GRADIENT,
    BAD_LABEL,
    *_OVERFLOWS,
) = range(len(KINDS))

BAD_LABELS = "bad_labels"
"""Among an update's scalars: the share of a teacher's actions that no policy can take."""

CLEAN = 2**31 - 1
"""The rank of a rollout without a fault."""

# Within a step: the observation, its mask, the policy's output, the next observation, the reward.
# An overflow spoils the reward, and is named in place of whatever else that step shows.
_IN_ORDER = (OBSERVATION, NO_LEGAL_ACTION, LOSS, OBSERVATION, REWARD, *_OVERFLOWS)


class Fault(NamedTuple):
    """An index into `KINDS`, 0 for none, and the step at which it arose."""

    kind: Array
    step: StepCount


class StepChecks(NamedTuple):
    """Whether each environment's observations were sound. They are checked while still in cache."""

    obs_finite: Array
    can_act: Array | None
    """None where there is no mask."""
    final_obs_finite: Array


def describe(kind: int) -> str:
    if kind == NO_LEGAL_ACTION:
        return f"no legal action in the {MASK_KEY} of an episode that had not ended"
    if kind == BAD_LABEL:
        return "an action of the teacher that is NaN, is not in the action space, or is masked"
    if kind == PAST_BUDGET:
        return "an iteration past total_steps, where the schedule leaves a learning rate of 0"
    if kind == NO_GRADIENT:
        return "a gradient of exactly 0 through the simulator, which leaves nothing to learn from"
    if kind in _OVERFLOWS:
        return describe_overflow(1 + _OVERFLOWS.index(kind))
    return f"NaN or infinity in the {KINDS[kind]}"


def check_step(space: ActionSpace, obs: Observation, final_obs: Observation) -> StepChecks:
    """Of observations as rows."""
    obs_finite = finite_observations(obs)
    legal = space.legal(obs, obs_finite.shape)
    return StepChecks(
        obs_finite, None if legal is None else space.can_act(legal), finite_observations(final_obs)
    )


def finite_observations(obs: Observation) -> Array:
    """Whether each environment's observation is finite, `[B]`.

    A sum keeps any NaN or infinity, and is far cheaper than a test of every element.
    """
    leaves = jax.tree.leaves(obs)
    total = jnp.zeros(len(leaves[0]), jnp.float32)
    for leaf in leaves:
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            total += leaf.reshape(len(leaf), -1).sum(1, dtype=jnp.float32)
    return jnp.isfinite(total)


def first_in_rollout(sound: StepChecks, steps: Rollout) -> Array:
    """The rank of the first fault in the order that things happen, or `CLEAN`."""
    can_act = jnp.ones_like(steps.terminated) if sound.can_act is None else sound.can_act
    final_obs_finite = sound.final_obs_finite | steps.terminated  # nothing reads what a termination leaves
    reward = steps.reward.sum(-1) if steps.reward.ndim > 2 else steps.reward  # a game pays both players
    checks = sound.obs_finite, can_act, jnp.isfinite(steps.log_prob), final_obs_finite, jnp.isfinite(reward)
    finite = jnp.stack([check.all(1, where=steps.used) for check in checks], 1).ravel()
    time, place = jnp.divmod(jnp.argmin(finite), len(checks))
    if OVERFLOW in steps.info:
        overflow = steps.info[OVERFLOW][time].max().astype(place.dtype)
        place = jnp.where(overflow > 0, len(checks) - 1 + overflow, place)
    return jnp.where(finite.all(), CLEAN, time * len(_IN_ORDER) + place).astype(jnp.int32)


def later_by(rank: Array, steps: Array) -> Array:
    """The rank in a longer rollout, where this one began after `steps` time steps."""
    return jnp.where(rank == CLEAN, CLEAN, rank + steps * len(_IN_ORDER))


def all_finite(tree: PyTree) -> Array:
    return jnp.isfinite(ravel_pytree(tree)[0]).all()


def diagnose(
    rank: Array, sound_loss: Array, sound_update: Array, before: StepCount, taken: Array, num_envs: int
) -> Fault:
    """The first fault of an iteration that took `taken` steps after `before`."""
    time, place = jnp.divmod(rank, len(_IN_ORDER))
    in_update = jnp.where(sound_loss, jnp.where(sound_update, NONE, GRADIENT), LOSS)
    kind = jnp.where(rank == CLEAN, in_update, jnp.array(_IN_ORDER)[place]).astype(jnp.int32)
    steps = jnp.where(rank == CLEAN, taken, jnp.minimum((time + 1) * num_envs, taken))
    return Fault(kind, before.plus(steps))


def past_budget(before: StepCount, total_steps: Array, rate: Array | None) -> Fault:
    """The fault of an iteration that began after the budget was spent, if its learning `rate` is 0."""
    steps = before.approximate()
    # From 2²⁴ on, float32 may round a count just short of the budget up to it.
    spent = jnp.where(total_steps <= 2**24, steps >= total_steps, steps > total_steps * (1 + 2**-22))
    return Fault(jnp.where(spent & (rate == 0), PAST_BUDGET, NONE).astype(jnp.int32), before)


def earlier_of(old: Fault, new: Fault) -> Fault:
    return jax.tree.map(lambda kept, later: jnp.where(old.kind == NONE, later, kept), old, new)
