"""The adapter for gymnax's environments, and for a user's own in the same style."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.params import checked_params
from jaxpg.envs.spaces import ActionSpace, Box, Discrete, MultiDiscrete
from jaxpg.errors import InputError, describe, unknown


class GymnaxEnvironment(Environment):
    """`env` with the parameters `native_params`, of which `overrides` replaces some."""

    def __init__(self, env: Any, native_params: Any, overrides: Mapping[str, Any]) -> None:
        defaults = {f.name: getattr(native_params, f.name) for f in dataclasses.fields(native_params)}
        changes = checked_params(defaults, overrides)
        self.env = env
        self.params = defaults | changes
        self.native_params = dataclasses.replace(native_params, **changes)
        self.time_limit = int(self.params["max_steps_in_episode"])
        self.action_space = _action_space(env.action_space(self.native_params))
        self.obs_categories = _categories(self.observation_space())

    def observation_space(self) -> Any:
        """The declared space, or None: shapes come from `reset`, so an author may leave it out."""
        try:
            return self.env.observation_space(self.native_params)
        except NotImplementedError:
            return None

    def reset(self, key: Array, varied: Varied) -> tuple[Any, Any]:
        return self.env.reset_env(key, dataclasses.replace(self.native_params, **varied))

    def step(self, key: Array, state: Any, action: Array, varied: Varied) -> Transition:
        params = dataclasses.replace(self.native_params, **varied)
        obs, state, reward, terminated, _ = self.env.step_env(key, state, action, params)
        return Transition(obs, state, reward, terminated, self.env.is_truncated(state, params))


def names() -> list[str]:
    """Every id that gymnax knows."""
    import gymnax  # takes seconds, so only when asked

    return list(gymnax.registered_envs)


def make(name: str, params: Mapping[str, Any], options: Mapping[str, Any]) -> Environment:
    """The gymnax environment `name`; `options` go to its constructor."""
    import gymnax

    if name not in names():
        raise unknown("environment", name, names())
    try:
        env, native_params = gymnax.make(name, **options)
    except (TypeError, ValueError, OSError) as error:
        raise InputError(f"cannot build {name}: {describe(error)}") from error
    return GymnaxEnvironment(env, native_params, params)


def _action_space(space: Any) -> ActionSpace:
    # By attribute, not by class: Craftax and users bring their own copies of gymnax's spaces.
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if hasattr(space, "low") and not jnp.issubdtype(space.dtype, jnp.integer):
        return Box.between(space.low, space.high, space.shape)
    if hasattr(space, "low") and len(space.shape) == 1 and not np.any(space.low):
        return MultiDiscrete(tuple(int(high) + 1 for high in np.broadcast_to(space.high, space.shape)))
    parts = getattr(space, "spaces", None)
    if isinstance(parts, list | tuple) and all(hasattr(part, "n") for part in parts):
        return MultiDiscrete(tuple(int(part.n) for part in parts))
    raise InputError(
        f"cannot act in a {type(space).__name__} space: use Discrete, a Box of floats, "
        "a Tuple of Discrete, or a vector Box of integers from 0"
    )


def _categories(space: Any, path: tuple[str, ...] = ()) -> dict[str, int]:
    if hasattr(space, "n"):
        return {".".join(path): int(space.n)}
    parts = getattr(space, "spaces", {})
    found: dict[str, int] = {}
    for name, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
        found |= _categories(part, (*path, str(name)))
    return found
