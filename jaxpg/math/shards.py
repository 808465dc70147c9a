"""Sums over the devices that share one agent's environments."""

from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

Tree = TypeVar("Tree")


class Shards(NamedTuple):
    """The mesh axis that environments are split over, and its size. The default is no split."""

    axis: str | None = None
    size: int = 1

    def indices(self, total: int) -> Array:
        """Which of `total` things, split in equal blocks, this device holds."""
        local = jnp.arange(total // self.size, dtype=jnp.int32)
        return local if self.axis is None else local + lax.axis_index(self.axis) * len(local)

    def sum(self, tree: Tree) -> Tree:
        """The sum over devices of leaves that share a dtype, in one exchange."""
        if self.axis is None:
            return tree
        flat, unravel = ravel_pytree(tree)
        return unravel(lax.psum(flat, self.axis))

    def min(self, value: Array) -> Array:
        return value if self.axis is None else lax.pmin(value, self.axis)


UNSHARDED = Shards()
