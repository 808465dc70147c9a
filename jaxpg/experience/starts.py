"""Where the episodes of a rollout start from."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.envs.base import Varied
from jaxpg.envs.vector import Start, VectorEnv
from jaxpg.errors import InputError
from jaxpg.math.keys import as_key, numbered_keys
from jaxpg.math.trees import at, size_in_bytes, take, where_each
from jaxpg.types import EnvState, PyTree

SMALL_START_BYTES = 256  # a larger start costs more to store than to draw inside the scan

Starts: TypeAlias = Array | tuple[PyTree, EnvState]
"""Keys to reset with, or `(obs, state)`: `[B]`, or `[T, B]` for the episode that begins at each step."""


class Resets(NamedTuple):
    """What each step's resets come from, `[T, B]`, and the function that turns one step's into starts."""

    sources: PyTree
    to_starts: Callable[[PyTree], Start]


def drawn_resets(vector: VectorEnv, keys: Array, varied: Varied, on_demand: bool = False) -> Resets:
    """From `keys[T, B]`. Small starts are all drawn before the scan, unless a step draws them `on_demand`."""
    is_small = size_in_bytes(vector.start_shapes) <= SMALL_START_BYTES and not vector.has_costly_reset
    if is_small and not on_demand:
        return Resets(jax.vmap(vector.starts, (0, None))(keys, varied), lambda starts: starts)
    return Resets(keys, lambda step_keys: vector.starts(step_keys, varied))


def pooled_resets(vector: VectorEnv, keys: Array, varied: Varied, pool_key: Array, size: int) -> Resets:
    """Each of `keys[T, B]` picks one of `size` starts."""
    shared = jax.tree.map(lambda leaf: jnp.full(size, leaf[0]), varied)  # a pool allows no others
    pool = vector.starts(numbered_keys(pool_key, jnp.arange(size)), shared)
    picks = jax.vmap(jax.vmap(lambda key: jax.random.randint(key, (), 0, size)))(keys)
    return Resets(picks, lambda pick: take(pool, pick))


def given_resets(
    vector: VectorEnv, starts: Starts, varied: Varied, shape: tuple[int, ...]
) -> tuple[Start, Resets]:
    """The starts of the episodes that begin at step 0, and the resets of a rollout of `shape`."""
    if are_keys := not isinstance(starts, tuple):
        given: PyTree = as_key(jnp.asarray(starts))
        batch = given.shape
    else:
        obs, like = (jax.tree.leaves(each)[0] for each in (starts[0], vector.start_shapes.obs))  # type: ignore[index]
        given, batch = tuple(starts), obs.shape[: obs.ndim - like.ndim]
    if batch not in (shape, shape[1:]):
        raise InputError(f"starts has the batch shape {batch}; give {shape[1:]}, or {shape} for each step")

    def to_starts(row: PyTree) -> Start:
        return vector.starts(row, varied) if are_keys else jax.vmap(vector.conform)(*row)

    if batch == shape[1:]:
        first = to_starts(given)
        return first, Resets(None, lambda _: first)
    # A step's reset is for the episode that begins at the next step. The next rollout replaces the last.
    following = at(given, jnp.minimum(jnp.arange(1, shape[0] + 1), shape[0] - 1))
    resets = drawn_resets(vector, following, varied) if are_keys else Resets(following, to_starts)
    return to_starts(at(given, 0)), resets


class Spare(NamedTuple):
    """The next start of each environment, which keeps a costly reset off the step.

    A batch of resets takes as long for one environment as for all. So when one needs a start that is not
    drawn yet, all draw theirs. A start follows from `key` and `varied`, and none is used twice.
    """

    key: Array
    varied: Varied
    start: Start
    is_drawn: Array

    @classmethod
    def of(cls, keys: Array, varied: Varied, like: Start) -> "Spare":
        """Not drawn yet."""
        return cls(jax.random.key_data(keys), varied, like, jnp.zeros(len(keys), bool))

    def following(self, varied: Varied) -> "Spare":
        """A start that was drawn with other parameters, before a schedule moved them, is drawn again."""
        is_drawn = self.is_drawn
        for name, values in varied.items():
            is_drawn &= (values == self.varied[name]).reshape(len(values), -1).all(1)
        return self._replace(varied=varied, is_drawn=is_drawn)

    def take(self, vector: VectorEnv, numbers: Array, ended: Array, keys: Array) -> tuple["Spare", Start]:
        """The starts for the environments that have `ended`, whose next ones then come from `keys`."""

        def draw(_: tuple[Start, Array]) -> tuple[Start, Array]:
            # The numbers keep the starts apart where a checkpoint had no keys for them.
            own_keys = jax.vmap(jax.random.fold_in)(
                jax.random.wrap_key_data(self.key, impl=jax.random.key_impl(keys)), numbers
            )
            return lax.stop_gradient(vector.starts(own_keys, self.varied)), jnp.ones_like(ended)

        # A loop of one turn or none. Under `vmap`, a branch would always be taken.
        start, is_drawn = lax.while_loop(
            lambda spare: (ended & ~spare[1]).any(), draw, lax.stop_gradient((self.start, self.is_drawn))
        )
        key = where_each(ended, jax.random.key_data(keys), self.key)
        return Spare(key, self.varied, start, is_drawn & ~ended), start
