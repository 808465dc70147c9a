"""Trees of arrays whose leaves share their first axes."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.types import PyTree, Tree


def where_each(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` along the first axes, which `condition` has alone, for every leaf of two trees."""

    def pick(first: Array, second: Array) -> Array:
        return jnp.where(
            condition.reshape(condition.shape + (1,) * (first.ndim - condition.ndim)), first, second
        )

    return jax.tree.map(pick, chosen, otherwise)


def at(tree: Tree, index: object) -> Tree:
    """Every leaf, indexed alike."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def merged(tree: Tree, axis: int = 0) -> Tree:
    """Every leaf with `axis` and the one after it as one."""
    return jax.tree.map(lambda leaf: lax.collapse(leaf, axis, axis + 2), tree)


def flatten_batch(tree: Tree, batch: tuple[int, ...]) -> Tree:
    """Every leaf with its `batch` axes as one, even where there are none."""
    return jax.tree.map(lambda leaf: leaf.reshape(math.prod(batch), *leaf.shape[len(batch) :]), tree)


def unflatten_batch(tree: Tree, batch: tuple[int, ...]) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape((*batch, *leaf.shape[1:])), tree)


def take(tree: Tree, indices: Array) -> Tree:
    """`at`, without the cost of handling indices out of range."""
    return jax.tree.map(
        lambda leaf: leaf.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False), tree
    )


def size_in_bytes(shapes: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
