"""The adapter for Brax's raw environments, without the wrappers that replay one cached start."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import jax
from brax import envs
from jax import Array

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.physics import loading, physical_params, scaled
from jaxpg.envs.spaces import Box
from jaxpg.errors import InputError, describe, unknown

_TIME_LIMIT = 1000  # the default of brax.envs.create

_OWN_FIELDS = {
    "gravity_scale": ("gravity",),
    "mass_scale": ("link.inertia.mass", "link.inertia.i"),
    "damping_scale": ("dof.damping",),
    "motor_scale": ("actuator.gain", "actuator.bias_q", "actuator.bias_qd"),
}
"""A Brax system is an MJX model with second copies of these values, which its own backends read."""


class BraxEnvironment(Environment):
    """`env`, whose actions lie in [-1, 1] and whose `done` is always a termination."""

    def __init__(self, env: Any, overrides: Mapping[str, Any]) -> None:
        self.env = env
        self.params = physical_params(_TIME_LIMIT, overrides)
        self.time_limit = int(self.params["max_steps_in_episode"])
        self.action_space = Box.between(-1.0, 1.0, (env.action_size,))

    def reset(self, key: Array, varied: Varied) -> tuple[Any, Any]:
        state = self._with_physics(varied).reset(key)
        return state.obs, state

    def step(self, key: Array, state: Any, action: Array, varied: Varied) -> Transition:
        state = jax.tree.map(lambda leaf: leaf, state)  # Brax writes into the state's dictionaries
        state = self._with_physics(varied).step(state, action)
        return Transition(state.obs, state, state.reward, state.done > 0)

    def _with_physics(self, varied: Varied) -> Any:
        env, params = copy.copy(self.env), {**self.params, **varied}
        env.sys = scaled(scaled(env.sys, params), params, _OWN_FIELDS)
        return env


def names() -> list[str]:
    """Brax's environments, without `fast`: that is a fixture of its tests, and has no physics."""
    return [name for name in envs._envs if name != "fast"]


def make(name: str, params: Mapping[str, Any], options: Mapping[str, Any]) -> Environment:
    """The environment `name`; `options`, such as `backend`, go to its constructor."""
    if name not in names():
        raise unknown("brax environment", name, names())
    try:
        with loading(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System")  # its notice of retirement, on every load
            env = envs.get_environment(name, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot build brax/{name}: {describe(error)}") from error
    return BraxEnvironment(env, params)
