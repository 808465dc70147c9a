"""Functions of one world that are computed for a whole batch, and so can know its size."""

import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpg.errors import InputError
from jaxpg.math.trees import at, merged
from jaxpg.types import PyTree

OfWorlds: TypeAlias = Callable[[PyTree], PyTree]


def gathered(of_batch: OfWorlds) -> OfWorlds:
    """A function of one world. Under any number of `vmap`s, it calls `of_batch` once with all the worlds."""

    @jax.jit
    def traced_once(inputs: PyTree) -> PyTree:
        with jax.default_matmul_precision("highest"):  # an outer `vmap` calls this after the caller has left
            return of_batch(inputs)

    batch = jax.custom_batching.custom_vmap(traced_once)

    @batch.def_vmap
    def several_batches(size: int, is_mapped: list[PyTree], inputs: PyTree) -> tuple[PyTree, PyTree]:
        def each(leaf: jax.Array, has_axis: bool) -> jax.Array:
            return leaf if has_axis else lax.broadcast(leaf, (size,))

        outputs = batch(merged(jax.tree.map(each, inputs, is_mapped[0])))
        apart = jax.tree.map(lambda leaf: leaf.reshape(size, len(leaf) // size, *leaf.shape[1:]), outputs)
        return apart, jax.tree.map(lambda _: True, apart)

    one = jax.custom_jvp(lambda inputs: at(batch(at(inputs, None)), 0))
    one.defjvp(_refuse_gradient)
    return lambda inputs: one(jax.tree.map(jnp.asarray, inputs))


def count_of(worlds: PyTree) -> int:
    return len(jax.tree.leaves(worlds)[0])


def in_batches(of_one: OfWorlds, worlds: PyTree, size: int) -> PyTree:
    """`of_one` for each of `worlds`, exactly `size` at a time. Copies fill the last batch."""
    if (count := count_of(worlds)) == size:
        return jax.vmap(of_one)(worlds)
    numbers = np.arange(math.ceil(count / size) * size).reshape(-1, size) % count
    return at(merged(lax.map(jax.vmap(of_one), at(worlds, numbers))), slice(count))


def _refuse_gradient(*_: PyTree) -> PyTree:
    raise InputError("MuJoCo Warp has no gradient; give the environment option impl=jax")
