"""The adapter for MuJoCo Playground's raw environments, without the wrappers that replay one cached start."""

import copy
import subprocess
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from mujoco_playground import registry

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.physics import loading, physical_params, scaled
from jaxpg.envs.spaces import Box
from jaxpg.errors import InputError, describe, unknown


class PlaygroundEnvironment(Environment):
    """`env`, with the `episode_length` and `action_repeat` that its configuration asks of a trainer."""

    def __init__(self, env: Any, overrides: Mapping[str, Any]) -> None:
        self.env = env
        self.action_repeat = env._config.action_repeat
        if self.action_repeat < 1:
            raise InputError(f"action_repeat must be at least 1, not {self.action_repeat}")
        self.params = physical_params(env._config.episode_length // self.action_repeat, overrides)
        self.time_limit = int(self.params["max_steps_in_episode"])
        self.action_space = Box.between(-1.0, 1.0, (env.action_size,))

    def reset(self, key: Array, varied: Varied) -> tuple[Any, Any]:
        state = self._with_physics(varied).reset(jax.random.key_data(key))
        return state.obs, state

    def step(self, key: Array, state: Any, action: Array, varied: Varied) -> Transition:
        env = self._with_physics(varied)
        state = jax.tree.map(lambda leaf: leaf, state)  # Playground writes into the state's dictionaries
        if "rng" in state.info:
            # Otherwise two episodes from one pooled start would share all their noise.
            state.info["rng"] = jax.random.key_data(key)
        reward, terminated = jnp.float32(0), jnp.array(False)
        for _ in range(self.action_repeat):
            state = env.step(state, action)
            reward += jnp.where(terminated, 0.0, state.reward)
            terminated |= state.done > 0
        return Transition(state.obs, state, reward, terminated)

    def _with_physics(self, varied: Varied) -> Any:
        env = copy.copy(self.env)
        env._mjx_model = scaled(env.mjx_model, {**self.params, **varied})  # as its own randomiser does
        return env


def names() -> list[str]:
    """The control suite, then the robots, whose models Playground downloads on first use."""
    return list(registry.ALL_ENVS)


def make(name: str, params: Mapping[str, Any], options: Mapping[str, Any]) -> Environment:
    """The environment `name`; `options` replace entries of its configuration, by their dotted names."""
    if name not in names():
        raise unknown("playground environment", name, names())
    if options.get("impl", "jax") != "jax" or options.get("vision"):
        raise InputError(
            f"playground/{name} runs only with impl=jax and without vision: MuJoCo Warp keeps one buffer "
            "for a whole batch, and jaxpg resets each environment on its own"
        )
    try:
        with loading():
            env = registry.load(name, config_overrides={**options, "impl": "jax"})
    except (KeyError, AttributeError, TypeError, ValueError, OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"cannot build playground/{name}: {describe(error)}") from error
    return PlaygroundEnvironment(env, params)
