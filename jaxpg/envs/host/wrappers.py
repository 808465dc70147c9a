"""The wrappers that a setting may name, and one that jaxpg adds itself."""

import copy
from collections.abc import Sequence
from typing import Any, SupportsFloat, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from jaxpg.envs.host.pool import EnvFailure
from jaxpg.errors import InputError, unknown
from jaxpg.types import Action, PyTree

_StepResult: TypeAlias = tuple[PyTree, SupportsFloat, bool, bool, dict[str, PyTree]]


class MaskFromInfo(gymnasium.Wrapper):
    """Observations become `{"obs": ..., "action_mask": ...}`, with the mask that `info` holds."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._size = mask_size(env.action_space)
        if not self._size:
            raise InputError("MaskFromInfo cannot mask continuous actions")
        self.observation_space = spaces.Dict(
            obs=env.observation_space, action_mask=spaces.MultiBinary(self._size)
        )

    def reset(self, **arguments: PyTree) -> tuple[PyTree, dict[str, PyTree]]:
        obs, info = self.env.reset(**arguments)
        return {"obs": obs, "action_mask": self._mask_in(info)}, info

    def step(self, action: Action) -> _StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        needs_none = terminated and "action_mask" not in info
        mask = np.ones(self._size, np.int8) if needs_none else self._mask_in(info)
        return {"obs": obs, "action_mask": mask}, reward, terminated, truncated, info

    def _mask_in(self, info: dict[str, PyTree]) -> np.ndarray:
        if "action_mask" not in info:
            raise EnvFailure("MaskFromInfo finds no action_mask in the info of a reset or a step")
        return checked_mask(info["action_mask"], self.action_space)


class OwnFinalObservation(gymnasium.Wrapper):
    """A vector environment that resets in the same step keeps the last observation without copying it."""

    def step(self, action: Action) -> _StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return copy.deepcopy(obs) if terminated or truncated else obs, reward, terminated, truncated, info


def wrapper_named(name: str) -> type:
    known = {"MaskFromInfo": MaskFromInfo} | {
        name: kind for name, kind in vars(gymnasium.wrappers).items() if isinstance(kind, type)
    }
    if name not in known:
        raise unknown("wrapper", name, known)
    return known[name]


def build(spec: EnvSpec, wrappers: Sequence[type], **options: PyTree) -> gymnasium.Env:
    """The first of `wrappers` is innermost."""
    env = gymnasium.make(spec, **{"disable_env_checker": True} | options)  # `check-env` does its work
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def checked_mask(given: PyTree, space: gymnasium.Space) -> np.ndarray:
    """The mask that is `given` in an info, with an entry for each value of each choice in `space`."""
    if (mask := _flat(given, space)).size != mask_size(space):
        raise EnvFailure(
            f"info['action_mask'] has {mask.size} entries, but {space} needs {mask_size(space)}: "
            "one for each value of each choice"
        )
    return (mask != 0).astype(np.int8)


def mask_size(space: gymnasium.Space) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(mask_size, space.values() if isinstance(space, spaces.Dict) else space))
    if isinstance(space, spaces.MultiBinary):
        return 2 * spaces.flatdim(space)
    if not isinstance(space, spaces.Box):
        return spaces.flatdim(space)
    return 0 if space.low.dtype.kind == "f" else int((space.high.astype(int) - space.low + 1).sum())


def _flat(mask: PyTree, space: Any) -> np.ndarray:
    """From a mask as `space.sample` takes it, or one that is flat already. None allows every value."""
    if mask is None:
        return np.ones(mask_size(space), np.int8)
    if isinstance(space, spaces.Dict) and isinstance(mask, dict):
        if strays := mask.keys() - space.keys():
            raise EnvFailure(f"info['action_mask'] names {strays.pop()!r}, which is no part of {space}")
        return np.concatenate([_flat(mask.get(key), space[key]) for key in sorted(space, key=str)])
    if isinstance(mask, tuple | list):
        parts = space if isinstance(space, spaces.Tuple) and len(space) == len(mask) else [None] * len(mask)
        return np.concatenate([_flat(own, part) for own, part in zip(mask, parts, strict=True)])
    mask = np.ravel(mask)
    if isinstance(space, spaces.MultiBinary) and 2 * mask.size == mask_size(space) and mask.dtype == np.int8:
        return np.stack([mask != 1, mask != 0], 1).ravel()  # 0 and 1 are forced, and 2 is free
    return mask
