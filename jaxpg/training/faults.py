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


def finite_steps(tree: Any, used: Array | None) -> Array:
    """For arrays `[T, B, ...]`, whether each time step is finite wherever it is used."""
    finite = jnp.array(True)
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            where = None if used is None else used.reshape(*used.shape, *[1] * (leaf.ndim - 2))
            finite &= jnp.isfinite(leaf).all(tuple(range(1, leaf.ndim)), where=where)
    return finite


def first_in_rollout(obs: Any, log_prob: Array, final_obs: Any, reward: Array, used: Array | None) -> Array:
    """The rank of the first fault in the order that things happen, or `CLEAN`."""
    checks = [finite_steps(tree, used) for tree in (obs, log_prob, final_obs, reward)]
    finite = jnp.stack(jnp.broadcast_arrays(*checks), 1).ravel()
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
