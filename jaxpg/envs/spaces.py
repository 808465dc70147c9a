"""What an environment takes and gives: action spaces, and the layout of observations."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

MASK_KEY = "action_mask"
"""The entry of a dictionary observation that marks the legal actions."""


@dataclass(frozen=True)
class Discrete:
    """One choice among `size`. A mask has shape `(size,)`."""

    size: int


@dataclass(frozen=True)
class MultiDiscrete:
    """Several independent choices, as an integer vector. A mask has shape `(sum(sizes),)`."""

    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Box:
    """Real actions of `shape`. The bounds are flat, one for each element, and may be infinite."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]

    @classmethod
    def between(cls, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...]) -> "Box":
        """A box from bounds that broadcast to `shape`."""
        bounds = (np.broadcast_to(np.asarray(bound, np.float32), shape) for bound in (low, high))
        lows, highs = (tuple(bound.ravel().tolist()) for bound in bounds)
        return cls(lows, highs, tuple(int(size) for size in shape))


ActionSpace: TypeAlias = Discrete | MultiDiscrete | Box


def policy_size(space: ActionSpace) -> int:
    """How many logits, or means, a policy over `space` needs."""
    if isinstance(space, Box):
        return math.prod(space.shape)
    return space.size if isinstance(space, Discrete) else sum(space.sizes)


def zero_action(space: ActionSpace) -> jax.Array:
    """Zeros of the shape and dtype that an environment gets."""
    if isinstance(space, Box):
        return jnp.zeros(space.shape, jnp.float32)
    return jnp.zeros(() if isinstance(space, Discrete) else len(space.sizes), jnp.int32)


@dataclass(frozen=True)
class Field:
    """One array of an observation. Integers with `categories` are labels, to be one-hot encoded."""

    shape: tuple[int, ...]
    dtype: str
    categories: int = 0


Observation: TypeAlias = Any
"""One array, or a flat dictionary of arrays."""

ObservationSpec: TypeAlias = Field | dict[str, Field]


def flatten_observation(obs: Any) -> Observation:
    """An array as it is; any other pytree as a flat dictionary, nested names joined by dots."""
    if jax.tree_util.all_leaves([obs]):
        return jnp.asarray(obs)
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): jnp.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(obs)
    }


def entries(obs: Any) -> dict[str, Any]:
    """An observation, or its spec, by name. A lone array is called `obs`."""
    return obs if isinstance(obs, dict) else {"obs": obs}
