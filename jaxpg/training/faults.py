"""Where a NaN or an infinity first arose."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.math.counter import StepCount

KINDS = ("", "observation", "reward", "loss", "gradient")
NONE, OBSERVATION, REWARD, LOSS, GRADIENT = range(len(KINDS))

CLEAN = 2**31 - 1
"""The rank of a rollout without a fault."""

_IN_ORDER = (OBSERVATION, LOSS, OBSERVATION, REWARD)  # seen, the policy's output, produced, paid


class Fault(NamedTuple):
    """An index into `KINDS`, 0 for none, and the step at which it arose."""

    kind: Array
    step: StepCount


def finite_observations(obs: Any) -> Array:
    """Whether each environment's observation is finite, `[B]`.

    A sum keeps any NaN or infinity, and is far cheaper than a test of every element.
    """
    leaves = jax.tree.leaves(obs)
    total = jnp.zeros(len(leaves[0]), jnp.float32)
    for leaf in leaves:
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            total += leaf.reshape(len(leaf), -1).sum(1, dtype=jnp.float32)
    return jnp.isfinite(total)


def first_in_rollout(
    obs_finite: Array, log_prob: Array, final_obs_finite: Array, reward: Array, used: Array | None
) -> Array:
    """From arrays `[T, B]`, the rank of the first fault in the order that things happen, or `CLEAN`."""
    checks = obs_finite, jnp.isfinite(log_prob), final_obs_finite, jnp.isfinite(reward)
    finite = jnp.stack([check.all(1, where=used) for check in checks], 1).ravel()
    return jnp.where(finite.all(), CLEAN, jnp.argmin(finite)).astype(jnp.int32)


def later_by(rank: Array, steps: Array) -> Array:
    """The rank in a longer rollout, where this one began after `steps` time steps."""
    return jnp.where(rank == CLEAN, CLEAN, rank + steps * len(_IN_ORDER))


def diagnose(
    earlier: Fault, rank: Array, loss: Array, gradient: Array, before: StepCount, taken: Array, num_envs: int
) -> Fault:
    """The first fault so far, given an iteration that took `taken` steps after `before`."""
    time, place = jnp.divmod(rank, len(_IN_ORDER))
    in_update = jnp.where(jnp.isfinite(loss), jnp.where(jnp.isfinite(gradient), NONE, GRADIENT), LOSS)
    kind = jnp.where(rank == CLEAN, in_update, jnp.array(_IN_ORDER)[place]).astype(jnp.int32)
    steps = jnp.where(rank == CLEAN, taken, jnp.minimum((time + 1) * num_envs, taken))
    return jax.tree.map(
        lambda old, new: jnp.where(earlier.kind == NONE, new, old), earlier, Fault(kind, before.plus(steps))
    )
