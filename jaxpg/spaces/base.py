"""What jaxpg asks of an action space. A new kind is one subclass of `ActionSpace`."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpg.errors import InputError
from jaxpg.math.distributions import Distribution, gumbel_from_normal
from jaxpg.spaces.observations import MASK_KEY, entries, is_mask
from jaxpg.types import Action, Observation

Stored: TypeAlias = dict[str, Any]
"""A space as JSON."""


class ActionSpace(ABC):
    """A frozen dataclass that says how a policy's outputs become an environment's action.

    A policy gives `policy_size` outputs: a logit for each value of each choice, and a mean for each real.
    What it draws from those is a *sample*, in which choices count from 0 and −1 and 1 stand for the bounds.

    A new kind defines `segments`, `distribution`, `to_environment`, `from_uniform` and `zero`. Their `squash`
    is whether `action_bounds` is tanh.
    """

    kinds: ClassVar[dict[str, type["ActionSpace"]]] = {}

    def __init_subclass__(cls) -> None:
        cls.kinds[cls.__name__] = cls

    @property
    @abstractmethod
    def segments(self) -> tuple[tuple[int, bool], ...]:
        """The outputs of each choice or box in turn: how many they are, and whether they are means."""

    @abstractmethod
    def distribution(self, outputs: Array, log_std: Array, squash: bool) -> Distribution:
        """The policy for `outputs[..., policy_size]` and `log_std[..., continuous_size]`."""

    @abstractmethod
    def to_environment(self, sample: Action, squash: bool = False) -> Action:
        """The one mapping for training, evaluation, and loaded and exported policies."""

    @abstractmethod
    def from_uniform(self, draws: Array) -> Action:
        """A random action, from uniform `draws[..., policy_size]`. NumPy's arrays stay NumPy's."""

    @abstractmethod
    def zero(self) -> Action:
        """An action of the shape and dtype that an environment gets: zeros, or each choice's first value."""

    def from_environment(self, action: Action, squash: bool = False) -> Action:
        """The sample that `to_environment` turns into `action`, for imitation and `previous_action`."""
        raise InputError(
            f"this needs the samples behind actions; give {type(self).__name__} a from_environment"
        )

    def nearest(self, action: Action) -> Action:
        """The action of this space that is closest to `action[...]`, which has the form of its actions."""
        return action

    def features(self, action: Action) -> Array:
        """An environment's `action` as inputs, `[..., policy_size]`: choices one-hot, and reals in ±1."""
        leaves, example = jax.tree.leaves(self.from_environment(action)), jax.tree.leaves(self.zero())[0]
        first, arrays = jax.tree.leaves(action)[0], leaves[0].__array_namespace__()
        batch, start, pieces = first.shape[: first.ndim - example.ndim], 0, []
        columns = [leaf.reshape(*batch, math.prod(leaf.shape[len(batch) :])) for leaf in leaves]
        flat = arrays.concatenate([column.astype(np.float32) for column in columns], -1)
        for size, is_real in self.segments:
            piece = flat[..., start : (start := start + (size if is_real else 1))]
            pieces.append(
                piece if is_real else (piece == np.arange(size, dtype=np.float32)).astype(np.float32)
            )
        return arrays.concatenate(pieces, -1)

    @property
    def parts(self) -> Mapping[str | int, "ActionSpace"]:
        """The spaces that it consists of, in the order of their outputs. Each may have a mask of its own."""
        return {}

    def clipped(self, sample: Action, squash: bool) -> list[Array]:
        """For each box, which elements of `sample` lie outside its bounds."""
        return []

    def covers(self, other: "ActionSpace") -> bool:
        """Whether it holds every action of `other`, in the same form."""
        return self == other

    def without_bounds(self) -> object:
        """What a policy's weights depend on. They serve any space in which that is equal."""
        return self

    def stored(self) -> Stored:
        return {"kind": type(self).__name__, **dataclasses.asdict(self)}  # type: ignore[call-overload]

    @classmethod
    def from_fields(cls, fields: Stored) -> Self:
        return cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()})

    @classmethod
    def from_stored(cls, stored: Stored) -> "ActionSpace":
        return cls.kinds[stored["kind"]].from_fields(
            {name: stored[name] for name in stored.keys() - {"kind"}}
        )

    @property
    def policy_size(self) -> int:
        """How many outputs of the network it takes."""
        return sum(size for size, _ in self.segments)

    @property
    def continuous_size(self) -> int:
        """How many of the outputs are means."""
        return sum(size for size, is_real in self.segments if is_real)

    @property
    def is_continuous(self) -> np.ndarray:
        """Which of the outputs are means."""
        return np.repeat([is_real for _, is_real in self.segments], [size for size, _ in self.segments])

    def noise(self, key: Array) -> Array:
        """What its distribution's `from_noise` takes: normal for a mean, and Gumbel for a logit."""
        if not self.continuous_size:
            return jax.random.gumbel(key, (self.policy_size,), jnp.float32)
        return self.noise_from_normal(jax.random.normal(key, (self.policy_size,), jnp.float32))

    def noise_from_normal(
        self, normal: Array, as_gumbel: Callable[[Array], Array] = gumbel_from_normal
    ) -> Array:
        if self.continuous_size == self.policy_size:
            return normal
        gumbel = as_gumbel(normal)
        return jnp.where(self.is_continuous, normal, gumbel) if self.continuous_size else gumbel

    def random(self, key: Array, obs: Observation) -> Action:
        """One action, uniform over those that `obs` allows."""
        return self.legal_from_uniform(jax.random.uniform(key, (self.policy_size,)), obs)

    def legal_from_uniform(self, draws: Array, obs: Observation) -> Action:
        legal = self.legal(obs, draws.shape[:-1])
        return self.from_uniform(
            draws if legal is None else draws.__array_namespace__().where(legal, draws, -1)
        )

    def legal(self, obs: Observation, batch: tuple[int, ...], name: str = MASK_KEY) -> Array | None:
        """Which outputs `obs[*batch]` allows, `[*batch, policy_size]`; None if it has no mask.

        The mask is one flat array over the values of every choice, or has an entry for some of the `parts`.
        """
        masks = {other: mask for other, mask in entries(obs).items() if f"{other}.".startswith(f"{name}.")}
        if not masks:
            return None
        arrays = next(iter(masks.values())).__array_namespace__()
        if name in masks:
            flat = masks.pop(name).reshape(*batch, self.policy_size - self.continuous_size).astype(bool)
            if not self.continuous_size:
                return flat
            start = 0
            for key, part in self.parts.items():
                if size := part.policy_size - part.continuous_size:
                    masks[f"{name}.{key}"] = flat[..., start : (start := start + size)]
        each = [(part, part.legal(masks, batch, f"{name}.{key}")) for key, part in self.parts.items()]
        return arrays.concatenate(
            [arrays.ones((*batch, part.policy_size), bool) if own is None else own for part, own in each], -1
        )

    def can_act(self, legal: Array) -> Array:
        """Whether `legal[..., policy_size]` leaves a value for every choice."""
        segments = lax.split(legal, [size for size, _ in self.segments], legal.ndim - 1)
        return jnp.stack([segment.any(-1) for segment in segments]).all(0)

    def mask_fault(self, shapes: Mapping[str, tuple[int, ...]]) -> str | None:
        """What is wrong with the masks among observation entries of these `shapes`, if anything."""
        for name in filter(is_mask, shapes):
            space = self
            for key in name.split(".")[1:]:
                if key not in (parts := {str(key): part for key, part in space.parts.items()}):
                    return f"{name} is the mask of no part of the action, which is a {self}"
                space = parts[key]
            if not (size := space.policy_size - space.continuous_size):
                return f"{name} cannot mask continuous actions"
            if math.prod(shapes[name]) != size:
                return f"{name} has shape {shapes[name]}, but the actions need {size} entries"
        return None
