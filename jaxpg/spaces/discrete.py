"""Choices among whole numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpg.errors import InputError
from jaxpg.math.distributions import Categorical, MultiCategorical
from jaxpg.spaces.base import ActionSpace

_MOST_VALUES = 2**24  # each value needs a logit, or a place in a one-hot vector


@dataclass(frozen=True)
class Discrete(ActionSpace):
    """One choice among the `size` integers from `start`. A mask has shape `(size,)`."""

    size: int
    start: int = 0

    def __post_init__(self) -> None:
        check_choices(self, [self.size], [self.start])

    @property
    def segments(self) -> tuple[tuple[int, bool], ...]:
        return ((self.size, False),)

    def distribution(self, outputs: Array, log_std: Array, squash: bool) -> Categorical:
        return Categorical(outputs)

    def to_environment(self, sample: Array, squash: bool = False) -> Array:
        return sample + self.start if self.start else sample

    def from_environment(self, action: Array, squash: bool = False) -> Array:
        return action.astype(np.int32) - self.start

    def nearest(self, action: Array) -> Array:
        return action.clip(self.start, self.start + self.size - 1)

    def from_uniform(self, draws: Array) -> Array:
        return self.to_environment(draws.argmax(-1).astype(np.int32))

    def zero(self) -> Array:
        return jnp.int32(self.start)


@dataclass(frozen=True)
class MultiDiscrete(ActionSpace):
    """Several independent choices, as an integer vector. A mask has shape `(sum(sizes),)`."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...] = ()
    """The lowest value of each choice. Left out, they are all 0."""
    array_shape: tuple[int, ...] | None = None
    """The shape in which the environment takes the choices, where that is not a vector."""
    dtype: str = "int32"
    """Or "bool", for choices that the environment takes as booleans."""

    def __post_init__(self) -> None:
        check_choices(self, self.sizes, self.starts)

    @property
    def segments(self) -> tuple[tuple[int, bool], ...]:
        return tuple((size, False) for size in self.sizes)

    @property
    def parts(self) -> Mapping[str | int, ActionSpace]:
        return dict(enumerate(map(Discrete, self.sizes)))

    def distribution(self, outputs: Array, log_std: Array, squash: bool) -> MultiCategorical:
        return MultiCategorical.split(outputs, self.sizes)

    def to_environment(self, sample: Array, squash: bool = False) -> Array:
        if self.starts:
            sample = sample + np.array(self.starts, np.int32)
        if self.array_shape is not None:
            sample = sample.reshape((*sample.shape[:-1], *self.array_shape))
        return sample != 0 if self.dtype == "bool" else sample

    def from_environment(self, action: Array, squash: bool = False) -> Array:
        batch = action.shape[: action.ndim - (1 if self.array_shape is None else len(self.array_shape))]
        return action.reshape(*batch, len(self.sizes)).astype(np.int32) - np.array(self.starts or 0, np.int32)

    def nearest(self, action: Array) -> Array:
        return self.to_environment(self.from_environment(action).clip(0, np.array(self.sizes, np.int32) - 1))

    def from_uniform(self, draws: Array) -> Array:
        arrays = draws.__array_namespace__()
        choices = arrays.split(draws, np.cumsum(self.sizes)[:-1], -1)
        return self.to_environment(arrays.stack([each.argmax(-1) for each in choices], -1).astype(np.int32))

    def zero(self) -> Array:
        return self.to_environment(jnp.zeros(len(self.sizes), jnp.int32))


def check_choices(space: object, sizes: ArrayLike | Sequence[int], starts: ArrayLike | Sequence[int]) -> None:
    """Refuse a discrete `space` that holds no value, or values that are not 32-bit integers."""
    counts, lowest = np.asarray(sizes, float), np.asarray(starts, float)
    if counts.size == 0 or not np.all((counts >= 1) & (counts == np.floor(counts))):
        raise InputError(
            f"{space} is empty or ill-formed: each choice needs a whole number of values, from 1"
        )
    if lowest.size not in (0, counts.size) or not np.all(lowest == np.floor(lowest)):
        raise InputError(f"{space} needs one whole number as the start of each choice")
    lowest = lowest if lowest.size else np.zeros_like(counts)
    if lowest.min() < -(2**31) or (lowest + counts).max() > 2**31 or counts.max() > _MOST_VALUES:
        raise InputError(
            f"{space} is too wide: a choice has at most {_MOST_VALUES:,} values, all 32-bit integers; "
            "narrow it, or use a Box of floats"
        )
